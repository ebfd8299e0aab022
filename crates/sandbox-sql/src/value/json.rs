//! JSON as BigQuery keeps it: keys sorted, the first of equal keys kept, numbers in 64 bits.

use std::collections::BTreeMap;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::{Error, Result};

const MAX_DEPTH: usize = 500;

/// What becomes of a number that 64 bits cannot hold exactly.
#[derive(Clone, Copy, PartialEq)]
pub enum WideNumbers {
    Round,
    Refuse,
}

pub fn parse(text: &str, wide: WideNumbers) -> Result<Json> {
    tree(from_str(text)?, wide, 0)
}

fn from_str<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| Error::invalid(format!("syntax error while parsing JSON: {error}")))
}

/// Goes one level at a time, because serde_json's own tree stops at 128 levels and keeps the last of equal keys.
fn tree(raw: &RawValue, wide: WideNumbers, depth: usize) -> Result<Json> {
    let text = raw.get();
    if depth == MAX_DEPTH && text.starts_with(['{', '[']) {
        return Err(Error::invalid(format!(
            "Max nesting of {MAX_DEPTH} has been exceeded while parsing JSON document"
        )));
    }
    if text.starts_with('{') {
        let mut object = serde_json::Map::new();
        for (key, raw) in from_str::<Members>(text)?.0 {
            object.insert(key, tree(raw, wide, depth + 1)?);
        }
        return Ok(object.into());
    }
    if text.starts_with('[') {
        let mut array = Vec::new();
        for raw in from_str::<Vec<&RawValue>>(text)? {
            array.push(tree(raw, wide, depth + 1)?);
        }
        return Ok(array.into());
    }
    let scalar: Json = from_str(text)?;
    if wide == WideNumbers::Refuse && scalar.is_f64() && significant(text) != significant(&scalar.to_string()) {
        return Err(Error::invalid(format!("Input number: {text} cannot round-trip through string representation")));
    }
    Ok(scalar)
}

fn significant(number: &str) -> String {
    number.split(['e', 'E']).next().unwrap_or_default().replace(['.', '-'], "").trim_matches('0').into()
}

#[derive(Default)]
struct Members<'a>(BTreeMap<String, &'a RawValue>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry()? {
            self.0.entry(key).or_insert(value);
        }
        Ok(self)
    }
}
