//! What a partition's commit says beside its offset. `docs/stored-formats.md` describes the format.

use std::ops::Range;

use bqferry_model::{Error, Result};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const OPENING: &str = r#"{"bqferry":"#;

/// Everything before the committed offset is in its table. This is what is known of the records from there on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub landed: Vec<Mark>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open: Vec<Intent>,
}

/// A digest of a table's name, with its partition decorator if it has one.
pub type LaneId = String;

/// A lane has all of its rows from the first offset up to the second.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark(pub LaneId, pub i64, pub i64);

/// Writes that may or may not have landed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub lane: LaneId,
    #[serde(flatten)]
    pub carrier: Carrier,
    pub steps: Vec<Step>,
}

/// Once the carrier's count has reached the first number, the lane has its rows between the two offsets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step(pub u64, pub i64, pub i64);

/// Something in BigQuery that can be fenced, and then has a count that never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Carrier {
    /// A COMMITTED stream, which counts its rows.
    Stream(StreamRef),
    /// PENDING streams, to be committed together if the `seal` has its one row. That row is sent only when every
    /// partition has this intent, so all of their next owners decide alike.
    Batch { seal: StreamRef, others: Vec<String> },
    /// The receipt of a load or a merge, which counts 1 if it has succeeded.
    Job(serde_json::Value),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamRef {
    pub name: String,
    /// When its table was created, in milliseconds.
    pub table_created: i64,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    bqferry: u32,
    #[serde(flatten)]
    state: T,
}

impl Mark {
    pub fn offsets(&self) -> Range<i64> {
        self.1..self.2
    }
}

impl State {
    /// Empty, as Connect's own commits are, if there is nothing to say.
    pub fn encode(&self) -> String {
        if *self == Self::default() {
            return String::new();
        }
        serde_json::to_string(&Versioned { bqferry: VERSION, state: self }).expect("it has only strings for keys")
    }

    /// Another program's metadata says nothing.
    pub fn decode(metadata: &str) -> Result<Self> {
        if !metadata.starts_with(OPENING) {
            return Ok(Self::default());
        }
        let damaged = |cause| {
            Error::invalid(format!("the metadata of its committed offset is damaged: {cause}"))
                .remedy("reset the group's offset for this partition")
        };
        let Versioned::<serde_json::Value> { bqferry, state } = serde_json::from_str(metadata).map_err(damaged)?;
        if bqferry > VERSION {
            return Err(Error::invalid("its offset was committed by a newer bqferry").remedy("upgrade this process"));
        }
        Self::deserialize(state).map_err(damaged)
    }
}

#[cfg(test)]
mod tests {
    use bqferry_engine::write::Receipt;

    use super::*;

    #[test]
    fn the_first_version_opens() {
        let saved = include_str!("state-v1.json").trim();
        let state = State::decode(saved).unwrap();
        assert_eq!(state.landed, [Mark("5d1f0c9a77b2".into(), 40, 55)]);
        let [stream, batch, job] = &state.open[..] else { panic!("{state:?}") };
        assert_eq!(stream.steps, [Step(120, 38, 50), Step(131, 50, 61)]);
        assert!(matches!(&batch.carrier, Carrier::Batch { others, .. } if others.len() == 1));
        let Carrier::Job(receipt) = &job.carrier else { panic!("{job:?}") };
        assert_eq!(Receipt::deserialize(receipt).unwrap().table().table, "c");
        assert_eq!(state.encode(), saved);
    }

    #[test]
    fn only_our_own_metadata_is_read() {
        for foreign in ["", "AgAAAX", r#"{"other":1}"#] {
            assert_eq!(State::decode(foreign).unwrap(), State::default());
        }
        assert!(State::decode(r#"{"bqferry":2,"open":7}"#).unwrap_err().message.contains("newer"));
        assert!(State::decode(r#"{"bqferry":1,"open":7}"#).unwrap_err().message.contains("damaged"));
    }

    #[test]
    fn fuzz_metadata() {
        bqferry_model::fuzz::text(3000, &[include_str!("state-v1.json")], |text| {
            let Ok(state) = State::decode(text) else { return false };
            assert_eq!(State::decode(&state.encode()).unwrap(), state);
            true
        });
    }
}
