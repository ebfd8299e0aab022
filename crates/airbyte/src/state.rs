//! A stream's saved state. Ours is a stored format; see `docs/stored-formats.md`.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use bqferry_engine::read::{Bound, Mark, Pass};
use bqferry_model::{Error, Field, Result, Schema, Type};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};

use crate::{message::Descriptor, read_json};

const VERSION: u64 = 1;

/// Where a stream goes on from.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Position {
    pub mark: Option<Mark>,
    pub pass: Option<Pass>,
    /// Whether the pass is the rest of a first read that Airbyte's connector began. The mark applies after it.
    pub backlog: bool,
}

/// What a position depends on.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    /// The cursor's name and type, or the change history; a mark holds while this and the filter do.
    pub follows: Option<String>,
    pub filter: Option<String>,
    /// A hash of the columns and the lookback, on which a pass depends as well.
    pub shape: String,
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    version: u64,
    pub scope: Scope,
    pub position: Position,
}

/// `primary_key` and `cursors` are what Airbyte's connector would have written.
#[derive(Serialize)]
pub struct StreamState {
    #[serde(skip_serializing_if = "Option::is_none")]
    primary_key: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursors: Option<BTreeMap<String, Box<RawValue>>>,
    /// [`Saved`] as a string, because the platform may pass numbers through a double.
    #[serde(skip_serializing_if = "Option::is_none")]
    bqferry: Option<String>,
}

/// The last state of each stream.
pub fn load(path: Option<&Path>) -> Result<HashMap<Descriptor, Value>> {
    let entries = match path.map(|path| read_json("state", path)).transpose()?.unwrap_or_default() {
        Value::Null => Vec::new(),
        Value::Object(keys) if keys.is_empty() => Vec::new(),
        Value::Array(entries) => entries,
        single => vec![single],
    };
    let of_stream = |entry: Value| {
        let is_stream = entry["type"].is_null() || entry["type"] == "STREAM";
        let stream = Descriptor::of(&entry["stream"]["stream_descriptor"]).filter(|_| is_stream).ok_or_else(|| {
            Error::invalid("the state must list STREAM states; a GLOBAL or LEGACY one is not supported")
                .remedy("clear the connection's state")
        })?;
        Ok((stream, entry["stream"]["stream_state"].clone()))
    };
    entries.into_iter().map(of_stream).collect()
}

impl Saved {
    /// `None` if the state is not ours, or if somebody has edited its cursor by hand.
    pub fn of(state: &Value, table: &Schema) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let Some(text) = state["bqferry"].as_str() else { return Ok(None) };
        let damaged = |cause| Error::invalid(format!("its state is damaged: {cause}")).remedy("refresh the stream");
        if serde_json::from_str::<Versioned>(text).map_err(damaged)?.version > VERSION {
            return Err(Error::invalid("its state is from a newer release").remedy("upgrade the connector"));
        }
        let saved: Self = serde_json::from_str(text).map_err(damaged)?;
        let is_shown = |(column, ours): (String, Box<RawValue>)| {
            let (ours, shown) = (serde_json::from_str(ours.get()).unwrap_or(Value::Null), &state["cursors"][column]);
            ours == *shown || ours.as_f64().is_some_and(|number| Some(number) == shown.as_f64())
        };
        Ok(cursors(&saved.position, table).into_iter().all(is_shown).then_some(saved))
    }
}

impl StreamState {
    pub fn new(scope: &Scope, position: &Position, table: &Schema) -> Self {
        let cursors = cursors(position, table);
        // Both of them empty says that a full refresh is done.
        let shown = position.pass.is_none() || !cursors.is_empty();
        let saved = (position.mark.is_some() || position.pass.is_some()).then(|| Saved {
            version: VERSION,
            scope: scope.clone(),
            position: position.clone(),
        });
        Self {
            primary_key: shown.then(Map::new),
            cursors: shown.then_some(cursors),
            bqferry: saved.map(|saved| serde_json::to_string(&saved).expect("a position is plain data")),
        }
    }
}

/// The value below which every row has been delivered.
fn cursors(position: &Position, table: &Schema) -> BTreeMap<String, Box<RawValue>> {
    let highest = position.mark.as_ref().filter(|_| !position.backlog).and_then(Mark::highest);
    let shown = |Bound { column, value }| {
        let field = &table.fields[Field::position(&table.fields, &column)?];
        Some((column, as_in_a_record(&field.ty, value)))
    };
    highest.and_then(shown).into_iter().collect()
}

fn as_in_a_record(ty: &Type, mut text: String) -> Box<RawValue> {
    match ty {
        Type::Int64 | Type::Float64 | Type::Numeric(_) | Type::BigNumeric(_)
            if let Ok(number) = RawValue::from_string(text.clone()) =>
        {
            return number;
        }
        Type::Time | Type::DateTime | Type::Timestamp if !text.contains('.') => {
            text.insert_str(text.trim_end_matches('Z').len(), ".000000");
        }
        _ => {}
    }
    RawValue::from_string(json!(text).to_string()).expect("a string is JSON")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_states() {
        let saved: Value = serde_json::from_str(include_str!("../../cli/tests/cli/airbyte-state-v1.json")).unwrap();
        let tables = [Type::Int64, Type::Timestamp].map(|ty| Schema::new(vec![Field::new("id", ty)]));
        bqferry_model::fuzz::text(3000, &[saved[0]["stream"]["stream_state"].to_string()], |text| {
            let Ok(state) = serde_json::from_str::<Value>(text) else { return false };
            let opens = |table: &&Schema| {
                let Ok(Some(saved)) = Saved::of(&state, table) else { return false };
                // A `Value` cannot hold every number of JSON.
                let Ok(next) = serde_json::to_value(StreamState::new(&saved.scope, &saved.position, table)) else {
                    return false;
                };
                let is_empty = saved.position.mark.is_none() && saved.position.pass.is_none();
                assert_eq!(Saved::of(&next, table).unwrap().is_none(), is_empty);
                true
            };
            tables.iter().filter(opens).count() > 0
        });
    }
}
