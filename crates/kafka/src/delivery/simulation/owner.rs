//! A process, which takes one step at a time. The ledger and the verdicts are the real ones.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use fastrand::Rng;
use rdkafka::error::RDKafkaErrorCode::{IllegalGeneration, RebalanceInProgress, RequestTimedOut};

use super::{
    super::{
        ledger::{Ledger, Spans, WriteId},
        state::{Carrier, Mark, State},
        verdict::{AfterCommit, Answer, Finding, after_commit, has_landed, is_sealed, settle},
    },
    Flaw,
    world::{LANES, Request, Row, World},
};
use crate::batch::Partition;

const BACKOFF: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Owner {
    pub generation: u32,
    pub partitions: Vec<Partition>,
    pub flaw: Option<Flaw>,
    phase: Phase,
    ledger: Ledger,
    positions: BTreeMap<Partition, i64>,
    hindsight: BTreeMap<Partition, Vec<Mark>>,
    writes: VecDeque<Write>,
    /// Each lane's stream, with the rows that have a place in it.
    streams: BTreeMap<&'static str, (Carrier, u64)>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Assigned,
    Fencing(Vec<(Partition, Option<i64>, State)>, Vec<(Carrier, Finding)>),
    Working,
}

struct Write {
    id: WriteId,
    lane: &'static str,
    rows: Vec<Row>,
    request: Option<Request>,
    /// PENDING streams that have their seal, and wait for their commit.
    is_sealed: bool,
}

#[derive(PartialEq)]
pub enum Wish {
    GoOn,
    Rejoin,
    /// An outcome cannot be known.
    Halt,
}

impl Owner {
    pub fn new(generation: u32, partitions: Vec<Partition>, flaw: Option<Flaw>) -> Self {
        Self { generation, partitions, flaw, ..Self::default() }
    }

    /// `trouble` is the chance in 100 that a request goes wrong.
    pub fn step(&mut self, world: &mut World, rng: &mut Rng, trouble: u8) -> Wish {
        let goes_wrong = rng.u8(..100) < trouble;
        match self.phase {
            Phase::Working => match rng.u8(..8) {
                0 if self.writes.len() < 6 => self.read(world, rng),
                1 | 2 => self.announce(world, rng),
                3 | 4 => return self.commit(world, rng, goes_wrong),
                _ => self.send(world, rng, goes_wrong),
            },
            _ => return self.take_over(world),
        }
        Wish::GoOn
    }

    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn start_again(&mut self, world: &mut World) {
        let mut streams = std::mem::take(&mut self.streams);
        *self = Self::new(self.generation, self.partitions.clone(), self.flaw);
        if self.has(Flaw::ReplansItsStream) {
            streams.values_mut().for_each(|(stream, planned)| *planned = world.held(stream).count);
            streams.retain(|_, (stream, _)| !world.held(stream).is_fenced);
            self.streams = streams;
        }
    }

    fn take_over(&mut self, world: &mut World) -> Wish {
        let Phase::Fencing(states, findings) = &mut self.phase else {
            let read = |partition: &Partition| {
                let (offset, metadata) = world.committed.get(partition).cloned().unzip();
                (partition.clone(), offset, State::decode(&metadata.unwrap_or_default()).unwrap())
            };
            self.phase = Phase::Fencing(self.partitions.iter().map(read).collect(), Vec::new());
            return Wish::GoOn;
        };
        let find = |carrier: &Carrier| findings.iter().find(|(found, _)| found == carrier).map(|found| found.1);
        let mut named = states.iter().flat_map(|(.., state)| &state.open).map(|intent| &intent.carrier);
        if let Some(carrier) = named.find(|carrier| find(carrier).is_none()) {
            let is_kept = self.streams.values().any(|(stream, _)| stream == carrier);
            world.held(carrier).is_fenced |= self.flaw != Some(Flaw::LooksWithoutFencing) && !is_kept;
            let finding = match (carrier, world.look(carrier)) {
                (_, Finding::Unknown) if self.flaw == Some(Flaw::GuessesAfterExpiry) => Finding::Count(0),
                (Carrier::Batch { .. }, Finding::Count(rows))
                    if is_sealed(rows) || self.flaw == Some(Flaw::CommitsUnsealedStreams) =>
                {
                    world.commit_streams(carrier);
                    Finding::Count(1)
                }
                (_, finding) => finding,
            };
            findings.push((carrier.clone(), finding));
            return Wish::GoOn;
        }
        for (partition, offset, state) in states.iter() {
            let settled = settle(state, |carrier| find(carrier).unwrap());
            if !settled.doubtful.is_empty() {
                return Wish::Halt;
            }
            let rewrites = !state.open.is_empty() && self.flaw != Some(Flaw::ReplansItsStream);
            self.ledger.resume(partition.clone(), *offset, settled.landed.clone(), rewrites);
            self.positions.insert(partition.clone(), offset.unwrap_or(0));
            self.hindsight.insert(partition.clone(), settled.landed);
        }
        self.phase = Phase::Working;
        Wish::GoOn
    }

    /// A replay is cut into other batches than the first reading was.
    fn read(&mut self, world: &World, rng: &mut Rng) {
        let mut records = Vec::new();
        for (partition, position) in &mut self.positions {
            let rest = world.log.range((partition.clone(), *position)..(partition.clone(), i64::MAX));
            let taken: Vec<_> = rest.take(rng.usize(..4)).collect();
            *position = taken.last().map_or(*position, |(row, _)| row.1 + 1);
            records.extend(taken);
        }
        for lane in LANES {
            let is_due = |row: &Row| !has_landed(&self.hindsight[&row.0], lane, row.1);
            let own = records.iter().filter(|(row, to)| **to == Some(lane) && is_due(row));
            let (rows, mut spans) = (own.map(|(row, _)| Row::clone(row)).collect::<Vec<_>>(), Spans::new());
            for (partition, offset) in &rows {
                spans.entry(partition.clone()).or_insert(*offset..0).end = offset + 1;
            }
            if rows.is_empty() {
                continue;
            }
            let id = self.ledger.hold(lane.into(), spans);
            let gathers = |write: &&mut Write| write.lane == lane && write.request.is_none();
            match self.writes.iter_mut().find(gathers).filter(|_| !lane.starts_with("stream")) {
                Some(cycle) => {
                    self.ledger.join(cycle.id, id);
                    cycle.rows.extend(rows);
                }
                None => self.writes.push_back(Write { id, lane, rows, request: None, is_sealed: false }),
            }
        }
        records.iter().for_each(|((partition, offset), _)| self.ledger.advance(partition, offset + 1));
    }

    fn announce(&mut self, world: &mut World, rng: &mut Rng) {
        let Some(write) = self.writes.iter_mut().find(|write| write.request.is_none()) else { return };
        let (carrier, at, adds) = if write.lane.starts_with("stream") {
            // A busy lane has several streams.
            if rng.u8(..8) == 0 {
                self.streams.remove(write.lane);
            }
            let (stream, planned) = self.streams.entry(write.lane).or_insert_with(|| (world.open(write.lane, &[]), 0));
            let adds = write.rows.len() as u64;
            (stream.clone(), std::mem::replace(planned, *planned + adds), adds)
        } else {
            (world.open(write.lane, &write.rows), 0, 1)
        };
        assert!(self.ledger.announce(write.id, &carrier, at + adds));
        write.request = Some(Request::Write { carrier, at, adds, rows: write.rows.clone() });
    }

    fn commit(&mut self, world: &mut World, rng: &mut Rng, goes_wrong: bool) -> Wish {
        if !self.ledger.has_changed() {
            return Wish::GoOn;
        }
        let commit = self.ledger.begin_commit();
        let request = |offsets: &[_]| Request::Commit { generation: self.generation, offsets: offsets.to_vec() };
        let (whole, quick) = (request(&commit.offsets), Duration::from_millis(5));
        let (error, took) = match rng.u8(..3) {
            _ if !goes_wrong => ((!world.deliver(whole)).then_some(IllegalGeneration), quick),
            0 => {
                let some: Vec<_> = commit.offsets.iter().filter(|_| rng.bool()).cloned().collect();
                world.deliver(request(&some));
                ((!self.has(Flaw::IgnoresPartialCommits)).then_some(RebalanceInProgress), quick)
            }
            1 => {
                world.late.push(whole);
                (Some(RequestTimedOut), if rng.bool() { quick } else { BACKOFF })
            }
            // The first copy is held up, and librdkafka reports the answer to the second.
            _ => {
                world.late.push(whole.clone());
                let took = if self.has(Flaw::TrustsResentCommits) { quick } else { BACKOFF * 4 / 5 };
                ((!world.deliver(whole)).then_some(IllegalGeneration), took)
            }
        };
        match after_commit(Answer { error, took, resend_after: BACKOFF }) {
            AfterCommit::Proceed => self.ledger.confirm(&commit),
            AfterCommit::TakeOver => self.start_again(world),
            AfterCommit::Rejoin if self.has(Flaw::StaysAfterATimeout) => self.start_again(world),
            AfterCommit::Rejoin => return Wish::Rejoin,
            AfterCommit::Stop => unreachable!("no such answer is given"),
        }
        Wish::GoOn
    }

    fn send(&mut self, world: &mut World, rng: &mut Rng, goes_wrong: bool) {
        let lane = LANES[rng.usize(..LANES.len())];
        let Some(place) = self.writes.iter().position(|write| write.lane == lane) else { return };
        let is_rash = self.has(Flaw::SendsBeforeCommitting);
        let write = &mut self.writes[place];
        let Some(request) = write.request.clone().filter(|_| is_rash || self.ledger.is_cleared(write.id)) else {
            return;
        };
        let Request::Write { carrier, .. } = &request else { unreachable!("it is a write") };
        let has_worked = if goes_wrong {
            // It is refused, or it lands at some time and nobody says so.
            world.late.extend((rng.u8(..3) > 0 && !write.is_sealed).then_some(request));
            false
        } else if write.is_sealed {
            world.commit_streams(carrier)
        } else {
            world.deliver(request)
        };
        if !has_worked {
            self.start_again(world);
        } else if lane == "batch" && !write.is_sealed {
            write.is_sealed = true;
        } else {
            self.ledger.land(write.id);
            self.writes.remove(place);
        }
    }
}
