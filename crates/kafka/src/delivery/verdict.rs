//! What a commit's answer and a fenced carrier mean. These are pure functions over observed facts.

use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode;

use super::state::{Carrier, Mark, State, Step};

#[derive(Clone, Copy, Debug)]
pub struct Answer {
    /// The error of any one partition.
    pub error: Option<RDKafkaErrorCode>,
    pub took: Duration,
    /// The consumer's `retry.backoff.ms`.
    pub resend_after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterCommit {
    /// Every partition has it, and no other copy of it is under way.
    Proceed,
    /// The group is rebalancing. Some partitions may have it, so take over again.
    TakeOver,
    /// A copy of it may still arrive, and would undo any later commit. Only a new membership bars that.
    Rejoin,
    /// Trying again is of no use.
    Stop,
}

/// librdkafka resends a commit without saying so, but never before four fifths of its backoff have passed. An
/// answer that came sooner is therefore the answer to the only copy.
pub fn after_commit(Answer { error, took, resend_after }: Answer) -> AfterCommit {
    use RDKafkaErrorCode::*;
    match error {
        Some(
            GroupAuthorizationFailed
            | TopicAuthorizationFailed
            | OffsetMetadataTooLarge
            | InvalidCommitOffsetSize
            | FencedInstanceId
            | Fatal,
        ) => AfterCommit::Stop,
        _ if took >= resend_after * 4 / 5 => AfterCommit::Rejoin,
        None => AfterCommit::Proceed,
        Some(RebalanceInProgress | IllegalGeneration | UnknownMemberId | AssignmentLost) => AfterCommit::TakeOver,
        Some(_) => AfterCommit::Rejoin,
    }
}

/// What BigQuery says of a carrier once it is fenced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Count(u64),
    /// The table has been dropped, and with it whatever had landed.
    TableGone,
    /// It has expired, or does not tell its count.
    Unknown,
}

#[derive(Debug, Default, PartialEq)]
pub struct Settled<'a> {
    /// What a replay from the committed offset leaves out.
    pub landed: Vec<Mark>,
    /// What may have landed. Nothing may be written until each is decided.
    pub doubtful: Vec<(&'a Carrier, Mark)>,
}

pub fn settle<'a>(state: &'a State, find: impl Fn(&Carrier) -> Finding) -> Settled<'a> {
    let mut settled = Settled { landed: state.landed.clone(), doubtful: Vec::new() };
    for intent in &state.open {
        let finding = find(&intent.carrier);
        for &Step(count, from, to) in &intent.steps {
            let mark = Mark(intent.lane.clone(), from, to);
            match finding {
                Finding::Count(reached) if reached >= count => settled.landed.push(mark),
                Finding::Count(_) | Finding::TableGone => {}
                Finding::Unknown => settled.doubtful.push((&intent.carrier, mark)),
            }
        }
    }
    settled
}

/// Whether PENDING streams whose seal was finalized with this many rows are to be committed.
pub fn is_sealed(rows: u64) -> bool {
    rows > 0
}

/// Whether a replay leaves this record's row out.
pub fn has_landed(marks: &[Mark], lane: &str, offset: i64) -> bool {
    marks.iter().any(|mark| mark.offsets().contains(&offset) && mark.0 == lane)
}
