//! What an owner knows of its partitions: which records are on their way, and what may be committed. No I/O.
//!
//! A write is *held* when its records have been read, *announced* with its carrier, *cleared* when a commit has
//! recorded that for every partition in it, and *landed* when BigQuery has confirmed it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::state::{Carrier, Intent, LaneId, Mark, State, Step};
use crate::batch::Partition;

/// A broker takes 4,096 bytes by default. The rest is for the oldest write, which never waits.
const ROOM: usize = 3000;

pub type WriteId = u64;
/// From each partition's first record in a write to just past its last.
pub type Spans = BTreeMap<Partition, Range<i64>>;

#[derive(Default)]
pub struct Ledger {
    places: BTreeMap<Partition, Place>,
    writes: BTreeMap<WriteId, Write>,
    next_id: WriteId,
    /// What has changed since the last commit began.
    changed: BTreeSet<Partition>,
    announced: Vec<WriteId>,
}

#[derive(Default)]
struct Place {
    /// Every record before this is in a write, or needs none.
    read: Option<i64>,
    landed: Vec<Mark>,
    writes: BTreeSet<WriteId>,
}

struct Write {
    lane: LaneId,
    spans: Spans,
    /// With the count that the carrier will have reached.
    carrier: Option<(Carrier, u64)>,
    is_cleared: bool,
}

pub struct Commit {
    /// Each partition's offset and metadata.
    pub offsets: Vec<(Partition, i64, String)>,
    clears: Vec<WriteId>,
}

impl Ledger {
    /// Takes a partition over, once its earlier intents are settled.
    pub fn resume(&mut self, partition: Partition, offset: Option<i64>, landed: Vec<Mark>, was_open: bool) {
        self.changed.extend(was_open.then(|| partition.clone()));
        self.places.insert(partition, Place { read: offset, landed, writes: BTreeSet::new() });
    }

    /// Every record of a partition has to be held before [`Self::advance`] passes it.
    pub fn hold(&mut self, lane: LaneId, spans: Spans) -> WriteId {
        self.next_id += 1;
        for partition in spans.keys() {
            self.places.entry(partition.clone()).or_default().writes.insert(self.next_id);
        }
        self.writes.insert(self.next_id, Write { lane, spans, carrier: None, is_cleared: false });
        self.next_id
    }

    pub fn advance(&mut self, partition: &Partition, next: i64) {
        let place = self.places.entry(partition.clone()).or_default();
        if place.read < Some(next) {
            place.read = Some(next);
            self.changed.insert(partition.clone());
        }
    }

    /// Makes one write of two that follow each other in a lane, and are not announced.
    pub fn join(&mut self, first: WriteId, second: WriteId) {
        for (partition, span) in self.remove(second).spans {
            self.places.entry(partition.clone()).or_default().writes.insert(first);
            let spans = &mut self.writes.get_mut(&first).expect("the write is held").spans;
            spans.entry(partition).and_modify(|held| held.end = span.end).or_insert(span);
        }
    }

    /// False if a commit has no room for it until other writes have landed.
    pub fn announce(&mut self, id: WriteId, carrier: &Carrier, count: u64) -> bool {
        self.write(id).carrier = Some((carrier.clone(), count));
        let partitions: Vec<Partition> = self.writes[&id].spans.keys().cloned().collect();
        let is_oldest = self.writes.keys().next() == Some(&id);
        if !is_oldest && partitions.iter().any(|partition| self.state(partition).encode().len() > ROOM) {
            self.write(id).carrier = None;
            return false;
        }
        self.changed.extend(partitions);
        self.announced.push(id);
        true
    }

    /// Whether a write waits for a commit.
    pub fn is_awaited(&self) -> bool {
        !self.announced.is_empty()
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// One at a time. Unless it is confirmed, the ledger is of no more use.
    pub fn begin_commit(&mut self) -> Commit {
        let entry = |partition: Partition| {
            let (offset, metadata) = (self.durable(&partition)?, self.state(&partition).encode());
            Some((partition, offset, metadata))
        };
        let offsets = self.changed.iter().cloned().filter_map(entry).collect();
        self.changed.clear();
        Commit { offsets, clears: std::mem::take(&mut self.announced) }
    }

    pub fn confirm(&mut self, commit: &Commit) {
        for id in &commit.clears {
            self.writes.entry(*id).and_modify(|write| write.is_cleared = true);
        }
    }

    /// Whether its rows may be sent.
    pub fn is_cleared(&self, id: WriteId) -> bool {
        self.writes[&id].is_cleared
    }

    pub fn land(&mut self, id: WriteId) {
        let Write { lane, spans, .. } = self.remove(id);
        for (partition, span) in spans {
            self.places.entry(partition.clone()).or_default().landed.push(Mark(lane.clone(), span.start, span.end));
            self.tidy(&partition);
            self.changed.insert(partition);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.writes.is_empty()
    }

    /// Every record before this offset is in its table.
    fn durable(&self, partition: &Partition) -> Option<i64> {
        self.writes_of(partition).map(|(_, span)| span.start).chain(self.places[partition].read).min()
    }

    fn state(&self, partition: &Partition) -> State {
        let durable = self.durable(partition);
        let landed = self.places[partition].landed.iter().filter(|mark| Some(mark.2) > durable).cloned().collect();
        let mut open: Vec<Intent> = Vec::new();
        for (write, span) in self.writes_of(partition) {
            let Some((carrier, count)) = &write.carrier else { continue };
            let step = Step(*count, span.start, span.end);
            match open.iter_mut().find(|intent| intent.carrier == *carrier) {
                Some(intent) => intent.steps.push(step),
                None => open.push(Intent { lane: write.lane.clone(), carrier: carrier.clone(), steps: vec![step] }),
            }
        }
        State { landed, open }
    }

    /// Drops the marks that the offset has passed, and joins those that no row of their lane can lie between.
    fn tidy(&mut self, partition: &Partition) {
        let (durable, read) = (self.durable(partition), self.places[partition].read);
        let mut marks = self.places[partition].landed.clone();
        marks.retain(|mark| Some(mark.2) > durable);
        marks.sort();
        marks.dedup_by(|later, earlier| {
            let is_between = |(write, span): (&Write, &Range<i64>)| {
                write.lane == later.0 && span.start < later.1 && span.end > earlier.2
            };
            let is_gap_empty = || Some(later.1) <= read && !self.writes_of(partition).any(is_between);
            let joins = later.0 == earlier.0 && (later.1 <= earlier.2 || is_gap_empty());
            if joins {
                earlier.2 = earlier.2.max(later.2);
            }
            joins
        });
        self.places.entry(partition.clone()).or_default().landed = marks;
    }

    fn writes_of<'a>(&'a self, partition: &'a Partition) -> impl Iterator<Item = (&'a Write, &'a Range<i64>)> {
        self.places[partition].writes.iter().map(|id| &self.writes[id]).map(|write| (write, &write.spans[partition]))
    }

    fn write(&mut self, id: WriteId) -> &mut Write {
        self.writes.get_mut(&id).expect("the write is held")
    }

    fn remove(&mut self, id: WriteId) -> Write {
        let write = self.writes.remove(&id).expect("the write is held");
        for partition in write.spans.keys() {
            self.places.entry(partition.clone()).or_default().writes.remove(&id);
        }
        write
    }
}

#[cfg(test)]
mod tests {
    use super::{super::state::StreamRef, *};

    #[test]
    fn metadata_stays_within_a_brokers_limit_however_many_tables_wait() {
        let (partition, mut ledger) = (Partition { topic: "t".into(), number: 0 }, Ledger::default());
        let hold = |day: i64| ledger.hold(format!("{day:012}"), [(partition.clone(), day * 10..day * 10 + 25)].into());
        let mut waiting: Vec<WriteId> = (0..180).map(hold).collect();
        ledger.advance(&partition, 4000);
        while !waiting.is_empty() {
            let stream = |id| Carrier::Stream(StreamRef { name: format!("{id:0>120}"), table_created: 1 });
            // The newest try first, which leaves the most behind.
            let announced: Vec<_> = waiting.iter().rev().filter(|&&id| ledger.announce(id, &stream(id), 1)).collect();
            let commit = ledger.begin_commit();
            assert!(commit.offsets[0].2.len() <= 4096 && !announced.is_empty());
            ledger.confirm(&commit);
            waiting.retain(|&id| !ledger.is_cleared(id));
            commit.clears.iter().for_each(|&id| ledger.land(id));
        }
        assert_eq!(ledger.begin_commit().offsets, [(partition, 4000, String::new())]);
    }
}
