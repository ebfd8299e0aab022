//! Kafka and BigQuery, as far as the protocol can tell them apart from anything else.

use std::collections::BTreeMap;

use super::super::{
    state::{Carrier, StreamRef},
    verdict::Finding,
};
use crate::batch::Partition;

pub type Row = (Partition, i64);
pub type Offsets = Vec<(Partition, i64, String)>;

/// A lane for each way of writing, and a second stream so that one partition feeds two.
pub const LANES: [&str; 4] = ["stream", "stream2", "batch", "job"];

#[derive(Default)]
pub struct World {
    /// Each record's lane. One without is skipped.
    pub log: BTreeMap<Row, Option<&'static str>>,
    pub generation: u32,
    pub committed: BTreeMap<Partition, (i64, String)>,
    pub table: Vec<Row>,
    pub carriers: Vec<Held>,
    /// Requests that can still arrive, at any time.
    pub late: Vec<Request>,
}

/// A stream, or a job's ID.
#[derive(Default)]
pub struct Held {
    pub count: u64,
    pub is_fenced: bool,
    pub is_expired: bool,
    /// The rows of PENDING streams.
    pub hidden: Vec<Row>,
}

#[derive(Clone)]
pub enum Request {
    Commit {
        generation: u32,
        offsets: Offsets,
    },
    /// Lands if the carrier's count is `at`.
    Write {
        carrier: Carrier,
        at: u64,
        adds: u64,
        rows: Vec<Row>,
    },
}

impl World {
    pub fn open(&mut self, lane: &str, hidden: &[Row]) -> Carrier {
        let (number, mut held) = (self.carriers.len(), Held::default());
        let stream = StreamRef { name: number.to_string(), table_created: 0 };
        let carrier = match lane {
            "batch" => {
                held.hidden = hidden.to_vec();
                Carrier::Batch { seal: stream, others: Vec::new() }
            }
            "job" => Carrier::Job(number.into()),
            _ => Carrier::Stream(stream),
        };
        self.carriers.push(held);
        carrier
    }

    pub fn held(&mut self, carrier: &Carrier) -> &mut Held {
        &mut self.carriers[match carrier {
            Carrier::Stream(stream) | Carrier::Batch { seal: stream, .. } => stream.name.parse().unwrap(),
            Carrier::Job(number) => number.as_u64().unwrap() as usize,
        }]
    }

    /// Whether it had its effect.
    pub fn deliver(&mut self, request: Request) -> bool {
        match request {
            Request::Commit { generation, .. } if generation != self.generation => return false,
            Request::Commit { offsets, .. } => {
                self.committed.extend(offsets.into_iter().map(|(partition, at, state)| (partition, (at, state))));
            }
            Request::Write { carrier, at, adds, rows } => {
                let held = self.held(&carrier);
                if held.is_fenced || held.is_expired || held.count != at {
                    return false;
                }
                held.count += adds;
                if !matches!(carrier, Carrier::Batch { .. }) {
                    self.table.extend(rows);
                }
            }
        }
        true
    }

    pub fn look(&mut self, carrier: &Carrier) -> Finding {
        let held = self.held(carrier);
        if held.is_expired { Finding::Unknown } else { Finding::Count(held.count) }
    }

    /// It can be repeated.
    pub fn commit_streams(&mut self, carrier: &Carrier) -> bool {
        if self.held(carrier).is_expired {
            return false;
        }
        let rows = std::mem::take(&mut self.held(carrier).hidden);
        self.table.extend(rows);
        true
    }

    /// No record is in the table twice, and none that a commit has passed is missing.
    pub fn check(&self) -> Result<(), String> {
        let mut rows: Vec<&Row> = self.table.iter().collect();
        rows.sort();
        if let Some(pair) = rows.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(format!("repeated {:?}", pair[0]));
        }
        let is_passed = |(partition, offset): &Row| self.committed.get(partition).is_some_and(|(at, _)| offset < at);
        let mut due = self.log.iter().filter(|(row, lane)| lane.is_some() && is_passed(row));
        due.find(|(row, _)| rows.binary_search(row).is_err()).map_or(Ok(()), |(row, _)| Err(format!("lost {row:?}")))
    }
}
