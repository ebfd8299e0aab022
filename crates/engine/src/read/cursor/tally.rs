//! A set of rows in little space.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// A count and a checksum of some rows, and their hashes while they are few.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    #[serde(deserialize_with = "possible_count")]
    pub count: u64,
    #[serde(with = "as_text")]
    checksum: u64,
    hashes: Option<Hashes>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Hashes(Vec<u64>);

/// How many times each row is still expected.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Expected(HashMap<u64, u64>);

impl Default for Tally {
    fn default() -> Self {
        Self { count: 0, checksum: 0, hashes: Some(Hashes::default()) }
    }
}

impl Tally {
    pub fn add(&mut self, hash: u64, most_hashes: u64) {
        self.count += 1;
        self.checksum = self.checksum.wrapping_add(hash);
        match &mut self.hashes {
            Some(hashes) if self.count <= most_hashes => hashes.0.push(hash),
            hashes => *hashes = None,
        }
    }

    pub fn merge(&mut self, other: &Self, most_hashes: u64) {
        self.count += other.count;
        self.checksum = self.checksum.wrapping_add(other.checksum);
        match (&mut self.hashes, &other.hashes) {
            (Some(ours), Some(theirs)) if self.count <= most_hashes => ours.0.extend(&theirs.0),
            (hashes, _) => *hashes = None,
        }
    }

    pub fn same_rows(&self, other: &Self) -> bool {
        (self.count, self.checksum) == (other.count, other.checksum)
    }

    /// The rows one by one, if they were few enough to keep.
    pub fn expected(&self) -> Option<Expected> {
        let mut expected = Expected::default();
        self.hashes.as_ref()?.0.iter().for_each(|&hash| expected.add(hash));
        Some(expected)
    }
}

impl Expected {
    pub fn add(&mut self, hash: u64) {
        *self.0.entry(hash).or_default() += 1;
    }

    /// Whether the row was expected. Identical rows are expected once each.
    pub fn take(&mut self, hash: u64) -> bool {
        self.0.get_mut(&hash).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }
}

impl Serialize for Hashes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        STANDARD.encode(self.0.iter().flat_map(|hash| hash.to_le_bytes()).collect::<Vec<u8>>()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Hashes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        Ok(Self(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()))
    }
}

/// No table has so many rows, and sums of such counts cannot overflow.
fn possible_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let count = u64::deserialize(deserializer)?;
    if count < 1 << 48 { Ok(count) } else { Err(D::Error::custom(format!("{count} is no count of rows"))) }
}

/// Hosts that store a state for us may pass its numbers through a double.
mod as_text {
    use super::*;

    pub fn serialize<S: Serializer>(number: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(number)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_count_is_damage() {
        let saved = |count: u64| serde_json::from_str::<Tally>(&format!(r#"{{"count":{count},"checksum":"1"}}"#));
        assert!(saved(1 << 40).is_ok() && saved(u64::MAX).is_err());
    }
}
