//! One schedule under way: it runs each attempt in its trouble, and then calm ones, as a scheduler would.

use std::{
    rc::Rc,
    thread::sleep,
    time::{Duration, Instant},
};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    process::{Goal, Process},
    trouble::{Blow, Exposure, Fate, Trouble, pick},
};
use crate::bed::{Bed, Outcome};

/// Write streams that expire around their commit leave an outcome that only a person can settle.
const MOST_HOURS: u64 = 70;
const POLL: Duration = Duration::from_millis(15);
/// How long a dead run's request stays on its way if the rerun waits for it.
const LATE: Duration = Duration::from_millis(500);

pub struct Trial {
    pub bed: Rc<Bed>,
    /// Never drawn from between two attempts, whose number depends on timing.
    pub rng: Rng,
    pub story: Vec<String>,
    /// For the tally: each attempt, and each kind of fault that struck it.
    pub events: Vec<String>,
    troubles: Vec<Trouble>,
    hours: u64,
}

impl Trial {
    pub fn new(mut rng: Rng) -> Self {
        let bed = Rc::new(Bed::new());
        let mut settings = json!({
            "require_auth": true, "quotas": false, "new_column_delay_seconds": 0,
            "read_streams": rng.u8(1..4), "rows_per_reply": rng.u8(3..9), "rows_page_size": rng.u8(5..30),
            "extract_shard_rows": rng.u8(5..20), "list_page_size": pick(&mut rng, &[2, 1000]),
        });
        for either_way in ["shuffle_streams", "omit_empty_lists", "repeat_finalize", "rowless_files"] {
            settings[either_way] = rng.bool().into();
        }
        let story = vec![format!("sandbox: {settings}")];
        bed.set(settings);
        bed.post("/storage/v1/b?project=p", json!({"name": "lake"}));
        bed.write("key.json", bed.call("POST", "/sandbox/keys", json!({"type": "authorized_user"})).to_string());
        Self { bed, rng, story, events: Vec::new(), troubles: Vec::new(), hours: 0 }
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        pick(&mut self.rng, items)
    }

    pub fn one_in(&mut self, times: u8) -> bool {
        self.rng.u8(..times) == 0
    }

    /// Draws the troubles of the next attempts.
    pub fn expose(&mut self, exposure: &Exposure) {
        self.troubles = (0..self.rng.u8(1..4)).map(|_| Trouble::draw(&mut self.rng, exposure)).collect();
    }

    /// One attempt. It may fail only for a reason, and only in a way that tells a scheduler to try again.
    pub fn attempt(&mut self, line: &str, input: &str) -> Outcome {
        self.run(line, input, None)
    }

    /// One attempt by a command that runs until it is stopped.
    pub fn attempt_until(&mut self, line: &str, goal: Goal) -> Outcome {
        self.run(line, "", Some(goal))
    }

    fn run(&mut self, line: &str, input: &str, goal: Option<Goal>) -> Outcome {
        let (trouble, is_haunted) = (self.troubles.pop().unwrap_or_default(), self.held() > 0);
        self.story.push(format!("$ bqferry {line}\n  {}", describe(&trouble)));
        trouble.faults.iter().for_each(|(_, fault)| self.bed.fault(fault.clone()));
        let mut process = Process::start(&self.bed, line, input, &trouble);
        process.goal = goal;
        let blow = trouble.blow.filter(|_| self.gets_stuck(&mut process));
        if let Some(blow) = blow {
            self.strike(blow, &mut process, &trouble);
        } else if is_haunted && !process.ends_within(LATE) {
            self.release(false);
        }
        let outcome = process.finish();
        self.note(&trouble, &outcome);
        self.bed.clear_faults();
        if blow != Some(Blow::Kill(Fate::LandsLate)) {
            self.settle();
        }
        assert!(!outcome.stderr.contains("panicked"));
        match outcome.code {
            Some(0) => {}
            // Stopping has a deadline, which a starved machine can miss.
            Some(1) if goal.is_some_and(|is_reached| is_reached()) => {}
            _ if trouble.is_passing() && !is_haunted => panic!("it failed with nothing but passing faults"),
            Some(1) | None => self.pass(trouble.hours_after),
            // Somebody has to make room.
            Some(2) if trouble.disk.is_some() => {}
            Some(code) => panic!("exit {code} tells a scheduler not to try again"),
        }
        outcome
    }

    /// Drops the troubles that no attempt has met.
    pub fn calm_down(&mut self) {
        self.troubles.clear();
    }

    /// A command that is no part of the schedule.
    pub fn calmly(&mut self, line: &str) -> Outcome {
        self.story.push(format!("$ bqferry {line}"));
        Process::start(&self.bed, line, "", &Trouble::default()).finish().succeeds()
    }

    /// Lets every request and job that is still under way come to its end.
    pub fn settle(&self) {
        loop {
            self.release(false);
            let running = self.bed.get("/bigquery/v2/projects/p/jobs?stateFilter=running");
            if running["jobs"].as_array().is_none_or(Vec::is_empty) {
                return;
            }
            sleep(POLL);
        }
    }

    fn held(&self) -> u64 {
        self.bed.get("/sandbox/held")["held"].as_u64().unwrap()
    }

    fn release(&self, drop: bool) {
        self.bed.post("/sandbox/release", json!({"drop": drop}));
    }

    /// Waits until the run meets its hold or its stalled consumer, or ends without.
    fn gets_stuck(&self, process: &mut Process) -> bool {
        let (mut late, started) = (self.held(), Instant::now());
        while !process.ends_within(POLL) {
            if process.has_met_the_stall() {
                process.ends_within(Duration::from_millis(100));
                return true;
            }
            if self.held() > late {
                return true;
            }
            if late > 0 && started.elapsed() > LATE {
                // This may let the run's own request go as well, which only spares it the blow.
                self.release(false);
                late = 0;
            }
        }
        false
    }

    fn strike(&mut self, blow: Blow, process: &mut Process, trouble: &Trouble) {
        let event = match blow {
            Blow::Delay => "delay",
            Blow::Kill(Fate::LandsLate) => "kill -9, and its request lands late",
            Blow::Kill(_) | Blow::KillSoon(_) => "kill -9",
            Blow::Terminate => "SIGTERM",
            Blow::HoursPass(_) => "expiry during a run",
        };
        self.struck(event);
        if trouble.stalled_consumer {
            self.struck("stalled consumer");
        }
        match blow {
            Blow::Kill(_) => {
                process.kill();
                while !process.ends_within(POLL) {}
            }
            Blow::Terminate => process.terminate(),
            Blow::HoursPass(hours) => self.pass(hours),
            Blow::Delay | Blow::KillSoon(_) => {}
        }
        if blow != Blow::Kill(Fate::LandsLate) {
            // A stream that is open outlives its token, so a read is cut as well.
            let is_read = trouble.faults.first().is_some_and(|(_, hold)| hold["operation"] == "ReadRows");
            self.release(blow == Blow::Kill(Fate::Dropped) || (is_read && matches!(blow, Blow::HoursPass(_))));
        }
        process.resume_consumer();
        if let Blow::KillSoon(microseconds) = blow {
            sleep(Duration::from_micros(microseconds));
            process.kill();
        }
    }

    fn pass(&mut self, hours: u64) {
        if hours > 0 && self.hours + hours <= MOST_HOURS {
            self.hours += hours;
            self.bed.advance_hours(hours);
            self.story.push(format!("  {hours} hours pass"));
            self.events.push(format!("clock: {hours:2} hours pass"));
        }
    }

    fn struck(&mut self, kind: &str) {
        self.story.push(format!("  struck: {kind}"));
        self.events.push(format!("struck: {kind}"));
    }

    fn note(&mut self, trouble: &Trouble, outcome: &Outcome) {
        let faults = self.bed.get("/sandbox/faults");
        for ((kind, _), fault) in trouble.faults.iter().zip(faults["faults"].as_array().unwrap()) {
            if fault["fired"] != 0 && *kind != "held request" {
                self.struck(kind);
            }
        }
        if trouble.disk.is_some() && outcome.code != Some(0) {
            self.struck("full disk");
        }
        self.events.push("attempts".into());
        // Airbyte's errors are messages on stdout.
        let errors = outcome.stdout.lines().filter(|line| line.contains("failure_type") || line.contains(r#""LOG""#));
        let said: String = outcome.stderr.lines().chain(errors).map(|line| format!("\n  | {line}")).collect();
        self.story.push(format!("  exit {:?}{said}", outcome.code));
    }
}

fn describe(trouble: &Trouble) -> String {
    let faults: Vec<Value> = trouble.faults.iter().map(|(_, fault)| fault.clone()).collect();
    let Trouble { blow, stalled_consumer, disk, .. } = trouble;
    format!("blow: {blow:?}, disk: {disk:?}, stalled consumer: {stalled_consumer}, faults: {}", json!(faults))
}
