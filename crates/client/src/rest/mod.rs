//! The JSON APIs of BigQuery and Cloud Storage.

pub mod gcs;
pub mod http;
pub mod job_config;
pub mod jobs;
pub mod resources;
pub mod rows;
mod tables;
pub mod upload;

/// The APIs spell 64-bit integers as strings, and some emulators as numbers.
mod int64 {
    use std::{fmt::Display, str::FromStr};

    use serde::{Deserialize, Deserializer, Serializer, de::Error};
    use serde_json::Value;

    pub fn of<T: FromStr>(value: &Value) -> Option<T> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).ok()
    }

    pub fn serialize<S: Serializer>(number: &Option<impl Display>, to: S) -> Result<S::Ok, S::Error> {
        match number {
            Some(number) => to.collect_str(number),
            None => to.serialize_none(),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: FromStr>(from: D) -> Result<Option<T>, D::Error> {
        let value = Option::<Value>::deserialize(from)?;
        value.map(|value| of(&value).ok_or_else(|| D::Error::custom(format!("{value} is not an integer")))).transpose()
    }
}

/// 32 hex digits that no other run has. They come from the system's randomness, by way of the hasher's keys:
/// a generator seeded by the clock would give the same digits to machines that start together.
pub fn unique() -> String {
    use std::hash::{BuildHasher, RandomState};
    let state = RandomState::new();
    format!("{:016x}{:016x}", state.hash_one(0), state.hash_one(1))
}
