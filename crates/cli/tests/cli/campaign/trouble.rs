//! What goes wrong in one attempt.

use fastrand::Rng;
use serde_json::{Value, json};

/// Requests that a scenario is known to make, so that faults are aimed where they can strike.
pub type Operations = Vec<&'static str>;

#[derive(Clone, Debug, Default)]
pub struct Exposure {
    pub operations: Operations,
    /// The rows go to stdout, and there are more than a pipe holds.
    pub has_consumer: bool,
    /// Nothing can fence this destination's writes, so a dead run's request has to end before the rerun starts.
    pub unfenced: bool,
    /// The upload is too large to be kept, so a load that fails needs a rerun.
    pub is_large: bool,
    /// It never gives up, so an outage has to end.
    pub is_endless: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Trouble {
    /// For the sandbox, each with the name of its kind.
    pub faults: Vec<(&'static str, Value)>,
    /// What happens once the run is stuck at a held request or at its consumer.
    pub blow: Option<Blow>,
    pub stalled_consumer: bool,
    pub disk: Option<Disk>,
    /// What passes before the next attempt.
    pub hours_after: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blow {
    /// It only waits.
    Delay,
    Kill(Fate),
    /// It goes on for some microseconds, so that the kill falls between two requests.
    KillSoon(u64),
    Terminate,
    /// Tokens end after 1 hour, read sessions after 6, query results after 24 and staging tables after 48.
    HoursPass(u64),
}

/// Of the request that a killed run had under way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Dropped,
    Lands,
    LandsLate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disk {
    /// No file may grow past this many blocks of 512 bytes.
    Blocks(u32),
    StdoutFull,
}

/// The kinds that a run has to get over without being started again.
const PASSING: [&str; 6] = ["429 or 5xx", "lost reply", "cut", "short upload", "failure inside a 200", "failed job"];

impl Trouble {
    pub fn draw(rng: &mut Rng, exposure: &Exposure) -> Self {
        let mut trouble = Self::default();
        match rng.u8(..20) {
            0..3 if exposure.has_consumer => {
                trouble.stalled_consumer = true;
                trouble.blow = Some(blow(rng, exposure));
            }
            3 if exposure.has_consumer => trouble.disk = Some(Disk::StdoutFull),
            0..10 => {
                let hold = json!({"kind": "hold", "after_effect": rng.bool()});
                trouble.faults.push(("held request", aim(rng, &exposure.operations, hold)));
                trouble.blow = Some(blow(rng, exposure));
            }
            10..12 => trouble.disk = Some(Disk::Blocks(pick(rng, &[0, 1, 1, 2, 4]))),
            12..15 => trouble.faults.push(lasting(rng, exposure)),
            _ => trouble.faults.push(passing(rng, exposure)),
        }
        trouble.faults.extend((0..rng.u8(..4)).map(|_| passing(rng, exposure)));
        trouble.hours_after = pick(rng, &[0, 0, 0, 0, 0, 2, 7, 25, 49]);
        trouble
    }

    pub fn has(&self, kind: &str) -> bool {
        self.faults.iter().any(|(name, _)| *name == kind)
    }

    pub fn is_passing(&self) -> bool {
        let is_light = matches!(self.blow, None | Some(Blow::Delay | Blow::HoursPass(..6)));
        let passes = |(name, _): &(&str, _)| PASSING.contains(name) || *name == "held request";
        is_light && self.disk.is_none() && self.faults.iter().all(passes)
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn blow(rng: &mut Rng, exposure: &Exposure) -> Blow {
    let fates = [Fate::Dropped, Fate::Lands, if exposure.unfenced { Fate::Lands } else { Fate::LandsLate }];
    match rng.u8(..12) {
        0 => Blow::Delay,
        1 => Blow::Terminate,
        2..5 => Blow::HoursPass(pick(rng, &[2, 7, 7, 25, 49])),
        5..7 => Blow::KillSoon(rng.u64(..8000)),
        _ => Blow::Kill(pick(rng, &fates)),
    }
}

/// Points a fault at one of the scenario's operations, or at the nth request of any kind.
fn aim(rng: &mut Rng, operations: &[&str], mut fault: Value) -> Value {
    let may_hit_jobs = fault["kind"] == "hold";
    let named: Vec<_> = operations.iter().copied().filter(|name| may_hit_jobs || !name.starts_with("job.")).collect();
    let operation = if rng.u8(..5) < 2 { "any" } else { pick(rng, &named) };
    fault["operation"] = operation.into();
    fault["skip"] = if operation == "any" { rng.u8(..14) } else { pick(rng, &[0, 0, 0, 0, 1, 1, 2]) }.into();
    if operation == "ReadRows" {
        fault["after_messages"] = rng.u8(..4).into();
    }
    fault
}

fn passing(rng: &mut Rng, exposure: &Exposure) -> (&'static str, Value) {
    let operations = &exposure.operations;
    let jobs: Vec<_> = operations.iter().copied().filter(|name| name.starts_with("job.")).collect();
    let streamed = operations.iter().find(|name| ["AppendRows", "tabledata.insertAll"].contains(name));
    let times = pick(rng, &[1, 1, 2, 3]);
    let (name, fault) = match rng.u8(..20) {
        0..3 if !jobs.is_empty() => {
            let reason = pick(rng, &["backendError", "internalError", "rateLimitExceeded"]);
            let fault = json!({"operation": pick(rng, &jobs), "kind": "job_error", "reason": reason, "times": times});
            return (if exposure.is_large { "failed job, too large to send again" } else { "failed job" }, fault);
        }
        3..6 if streamed.is_some() => {
            let (status, after_effect) = (pick(rng, &[500, 503]), rng.bool());
            let fault = json!({
                "operation": streamed, "kind": "error", "in_band": true, "status": status, "times": times,
                "after_effect": after_effect,
            });
            return ("failure inside a 200", fault);
        }
        3..7 if exposure.is_large => return ("short upload", json!({"kind": "partial"})),
        7 => ("silence", json!({"kind": "silence", "after_effect": rng.bool()})),
        8..11 => ("cut", json!({"kind": "cut", "times": times})),
        11..15 => ("lost reply", json!({"kind": "lose_reply", "times": times})),
        _ => {
            let status = pick(rng, &[429, 500, 502, 503, 504]);
            let after_effect = status != 429 && rng.bool();
            let fault = json!({
                "kind": "error", "status": status, "times": times, "after_effect": after_effect, "retry_after_ms": 1,
            });
            ("429 or 5xx", fault)
        }
    };
    (name, aim(rng, operations, fault))
}

/// A fault that outlasts the retries.
fn lasting(rng: &mut Rng, exposure: &Exposure) -> (&'static str, Value) {
    let operation = pick(rng, &exposure.operations);
    let mut fault = match rng.u8(..6) {
        0 | 1 => {
            let kind = if operation.starts_with("job.") { "job_error" } else { "error" };
            let fault = json!({
                "operation": operation, "kind": kind, "reason": "quotaExceeded", "code": "RESOURCE_EXHAUSTED",
                "message": "Quota exceeded: too much for one day.", "skip": rng.u8(..2),
                "times": if exposure.is_endless { 2 } else { 1_000_000 },
            });
            return ("quota", fault);
        }
        2 => json!({"kind": "lose_reply"}),
        3 => json!({"kind": "cut"}),
        _ => json!({"kind": "error", "status": 503, "after_effect": rng.bool()}),
    };
    fault["times"] = if exposure.is_endless { 30 } else { 1_000_000 }.into();
    ("outage", aim(rng, &exposure.operations, fault))
}
