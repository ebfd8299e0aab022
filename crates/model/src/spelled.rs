//! An option's value as people write it, or as serde stores it.

use std::str::FromStr;

use serde::Deserialize;

use crate::{Error, Result};

#[derive(Deserialize)]
#[serde(untagged, expecting = "text, as on the command line")]
pub enum Spelled<Stored> {
    Text(String),
    Stored(Stored),
}

impl<Stored> Spelled<Stored> {
    pub fn read<T: FromStr<Err = Error>>(self, restore: impl FnOnce(Stored) -> T) -> Result<T> {
        match self {
            Self::Text(text) => text.parse(),
            Self::Stored(stored) => Ok(restore(stored)),
        }
    }
}
