//! Flat settings, as Connect has them.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use bqferry_model::{Error, Result};

/// A setting, declared once by the module that obeys it.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub name: &'static str,
    /// Empty if there is none.
    pub default: &'static str,
    pub help: &'static str,
}

/// Not `Debug`, because values can be secrets.
#[derive(Clone, Default)]
pub struct Properties {
    /// What was cut from the front of the keys; errors put it back.
    prefix: String,
    values: BTreeMap<String, String>,
}

impl Key {
    pub const fn new(name: &'static str, default: &'static str, help: &'static str) -> Self {
        Self { name, default, help }
    }
}

impl Properties {
    /// The trimmed value; `None` if it is absent or empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The value as it was written, for keys where spaces or emptiness mean something.
    pub fn verbatim(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn require(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| self.error(name, "it is missing").remedy("add it to the connector's config"))
    }

    /// The value, else the key's default.
    pub fn text(&self, key: Key) -> Option<&str> {
        self.get(key.name).or(Some(key.default).filter(|default| !default.is_empty()))
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, key: Key) -> Result<T> {
        let text = self.text(key).map_or_else(|| self.require(key.name), Ok)?;
        text.parse().map_err(|cause| self.error(key.name, format_args!("{text:?} is not valid: {cause}")))
    }

    pub fn flag(&self, key: Key) -> Result<bool> {
        let text = self.text(key).unwrap_or("false");
        let neither = |_| self.error(key.name, format_args!("{text:?} is neither true nor false"));
        text.to_ascii_lowercase().parse().map_err(neither)
    }

    /// The items of a comma-separated value.
    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
    }

    /// The keys that start with `prefix`, without it.
    #[must_use]
    pub fn under(&self, prefix: &str) -> Self {
        let inside = self.iter().filter_map(|(name, value)| Some((name.strip_prefix(prefix)?, value)));
        Self { prefix: format!("{}{prefix}", self.prefix), ..inside.collect() }
    }

    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.values.insert(name.into(), value.into());
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// An error that starts with the key's full name.
    pub fn error(&self, name: &str, cause: impl Display) -> Error {
        Error::invalid(format!("{}{name}: {cause}", self.prefix))
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self { prefix: String::new(), values: pairs.into_iter().map(|(k, v)| (k.into(), v.into())).collect() }
    }
}
