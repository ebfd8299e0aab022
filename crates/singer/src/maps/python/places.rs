//! Finds a key among many without comparing it with each.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::Value;

/// Keys by their hashes, each with its place.
#[derive(Default)]
pub struct Places(HashMap<u64, Vec<(Value, usize)>>);

impl Places {
    pub fn of<'a>(keys: impl Iterator<Item = &'a Value>) -> Self {
        let mut places = Self::default();
        keys.enumerate().for_each(|(place, key)| places.add(key, place));
        places
    }

    pub fn add(&mut self, key: &Value, place: usize) {
        self.0.entry(hash(key)).or_default().push((key.clone(), place));
    }

    /// Of equal keys, the last.
    pub fn find(&self, key: &Value) -> Option<usize> {
        self.0.get(&hash(key))?.iter().rfind(|(known, _)| known.equals(key)).map(|(_, place)| *place)
    }
}

/// The same for equal values, such as `1`, `1.0` and `True`.
fn hash(value: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    match value {
        Value::Str(text) => text.hash(&mut hasher),
        Value::Tuple(items) => items.iter().for_each(|item| hash(item).hash(&mut hasher)),
        _ => value.as_float().map(|number| number.abs().to_bits()).hash(&mut hasher),
    }
    hasher.finish()
}
