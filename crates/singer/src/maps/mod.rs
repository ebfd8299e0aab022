//! Stream maps, as the Singer SDK defines them.

mod python;
mod transform;

use std::sync::Arc;

use bqferry_model::{Error, Result};
use serde_json::{Map, Value as Json};

use self::python::{Expression, Value};
pub use self::transform::Transform;
use crate::config::{Config, matches};

const ELSE: &str = "__else__";
const SOURCE: &str = "__source__";
const ALIAS: &str = "__alias__";

pub struct Maps {
    entries: Vec<Entry>,
    drops_unlisted: bool,
    config: Json,
}

struct Entry {
    /// The streams that it applies to.
    pattern: String,
    /// What it names them, unless they keep their names.
    alias: Option<Alias>,
    is_copy: bool,
    /// `None` drops the records.
    rules: Option<Map<String, Json>>,
}

enum Alias {
    Text(String),
    Computed(String, Expression),
}

/// A stream as it leaves the maps.
pub struct Mapped {
    pub name: String,
    pub schema: Json,
    pub keys: Vec<String>,
    pub transform: Option<Arc<Transform>>,
    pub is_dropped: bool,
    /// Whether the maps could give another stream the same name.
    pub shares_table: bool,
}

fn is_null(value: &Json) -> bool {
    value.is_null() || value == "__NULL__"
}

impl Maps {
    /// Every expression is parsed here, so that a mistake stops the run before it writes.
    pub fn new(config: &Config) -> Result<Self> {
        let mut maps = Self { entries: Vec::new(), drops_unlisted: false, config: config.value("stream_map_config") };
        for (key, definition) in config.value("stream_maps").as_object().into_iter().flatten() {
            match key.as_str() {
                ELSE if is_null(definition) => maps.drops_unlisted = true,
                _ => maps.entries.push(Entry::new(key, definition).map_err(|error| in_map(error, key))?),
            }
        }
        Ok(maps)
    }

    /// The stream itself, by the last entry that matches it, and then its copies.
    pub fn apply(&self, name: &str, schema: &Json, keys: &[String]) -> Result<Vec<Mapped>> {
        let unchanged = |name: String, is_dropped| Mapped {
            shares_table: self.may_share(&name, None),
            name,
            schema: schema.clone(),
            keys: keys.to_vec(),
            transform: None,
            is_dropped,
        };
        let matching = self.entries.iter().filter(|entry| matches(&entry.pattern, name));
        let own = matching.clone().rfind(|entry| !entry.is_copy);
        let mut streams = Vec::from_iter(own.is_none().then(|| unchanged(name.into(), self.drops_unlisted)));
        for entry in own.into_iter().chain(matching.filter(|entry| entry.is_copy)) {
            let mut stream = unchanged(entry.name_for(name)?, entry.rules.is_none());
            stream.shares_table = self.may_share(&stream.name, Some((entry, name)));
            if let Some(rules) = &entry.rules {
                let transform = Transform::new(rules, [&stream.name, name], &self.config)?;
                transform.reshape(&mut stream).map_err(|error| in_map(error, &entry.pattern))?;
                stream.transform = Some(Arc::new(transform));
            }
            streams.push(stream);
        }
        Ok(streams)
    }

    /// Whether an entry other than `own` gives some stream this name, or `own` gives it to many.
    fn may_share(&self, name: &str, own: Option<(&Entry, &str)>) -> bool {
        self.entries.iter().filter(|entry| entry.alias.is_some()).any(|entry| {
            let is_own = own.is_some_and(|(own, source)| std::ptr::eq(own, entry) && own.pattern == source);
            !is_own && entry.name_for(&entry.pattern).is_ok_and(|given| given == name)
        })
    }
}

impl Entry {
    fn new(key: &str, definition: &Json) -> Result<Self> {
        let mut entry = Self { pattern: key.into(), alias: None, is_copy: false, rules: None };
        let mut rules = match definition {
            _ if key.starts_with("__") => return Err(Error::invalid("the only option here is `\"__else__\": null`")),
            Json::Object(rules) => rules.clone(),
            _ if is_null(definition) => return Ok(entry),
            _ => return Err(Error::invalid("it is neither an object nor null")),
        };
        let mut take = |option| match rules.shift_remove(option) {
            Some(Json::String(text)) => Ok(Some(text)),
            None => Ok(None),
            Some(_) => Err(Error::invalid(format!("`{option}` is not text"))),
        };
        match (take(SOURCE)?, take(ALIAS)?) {
            (Some(source), _) => {
                entry = Self {
                    alias: (source != key).then(|| Alias::Text(key.into())),
                    pattern: source,
                    is_copy: true,
                    rules: None,
                };
            }
            (None, Some(alias)) => {
                entry.alias = Some(match Expression::parse(&alias) {
                    Ok(expression) => Alias::Computed(alias, expression),
                    Err(_) => Alias::Text(alias),
                });
            }
            (None, None) => {}
        }
        Transform::new(&rules, [key, key], &Json::Null)?;
        Ok(Self { rules: Some(rules), ..entry })
    }

    fn name_for(&self, stream: &str) -> Result<String> {
        let names = |name: &str| (name == "__stream_name__").then(|| Value::from(stream));
        match &self.alias {
            None => Ok(stream.into()),
            Some(Alias::Text(name)) => Ok(name.clone()),
            Some(Alias::Computed(text, expression)) => match expression.evaluate(&names) {
                Ok(Value::Str(name)) => Ok(name.to_string()),
                Err(cause) if text.contains("__stream_name__") => {
                    Err(in_map(Error::invalid(format!("`{ALIAS}` fails: {cause}")), &self.pattern))
                }
                // A plain name, which Python takes for an undefined one.
                _ => Ok(text.clone()),
            },
        }
    }
}

fn in_map(error: Error, key: &str) -> Error {
    error.at(format_args!("`stream_maps`, entry `{key}`"))
}
