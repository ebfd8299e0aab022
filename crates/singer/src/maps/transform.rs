//! What one stream map does to a schema and to each record.

use bqferry_model::{Error, Result};
use serde_json::{Map, Value as Json, json};

use super::{
    ELSE, Mapped, is_null,
    python::{Expression, Value},
};
use crate::input::{fixed::write_string, message::members};

const FILTER: &str = "__filter__";
const KEYS: &str = "__key_properties__";

pub struct Transform {
    filter: Option<Formula>,
    /// Each property's new value, or `None` to remove it.
    properties: Vec<(String, Option<Formula>)>,
    keys: Option<Vec<String>>,
    keeps_unlisted: bool,
    /// The names that mean the same for every record.
    constants: [(&'static str, Value); 3],
}

struct Formula {
    text: String,
    expression: Expression,
}

/// Why a record cannot be mapped, with the property at fault.
type Failure = (Option<String>, String);

impl Transform {
    /// `names` are the stream's, after and before its alias.
    pub(super) fn new(rules: &Map<String, Json>, names: [&str; 2], config: &Json) -> Result<Self> {
        let config = if config.is_null() { "{}".into() } else { config.to_string() };
        let constants = [
            ("__stream_name__", names[0].into()),
            ("__original_stream_name__", names[1].into()),
            ("config", Value::from_json(config.as_bytes(), false).map_err(Error::invalid)?),
        ];
        let mut transform = Self { filter: None, properties: Vec::new(), keys: None, keeps_unlisted: true, constants };
        for (key, rule) in rules {
            let refuse = |cause: &str| Error::invalid(format!("`{key}` {cause}"));
            let formula = match rule {
                _ if is_null(rule) => None,
                Json::String(text) => Some(Formula {
                    text: text.clone(),
                    expression: Expression::parse(text).map_err(|cause| refuse(&format!("is `{text}`: {cause}")))?,
                }),
                _ if key == KEYS => None,
                _ => return Err(refuse("is neither an expression in a string nor null")),
            };
            match key.as_str() {
                KEYS if is_null(rule) => transform.keys = Some(Vec::new()),
                KEYS => {
                    transform.keys =
                        Some(serde_json::from_value(rule.clone()).map_err(|_| refuse("is not a list of names"))?)
                }
                ELSE if formula.is_none() => transform.keeps_unlisted = false,
                ELSE => return Err(refuse("can only be null")),
                FILTER => transform.filter = formula,
                _ => transform.properties.push((key.clone(), formula)),
            }
        }
        Ok(transform)
    }

    /// Without any, leaving the removed properties out of the schema is all that there is to do.
    pub fn has_expressions(&self) -> bool {
        self.filter.is_some() || self.properties.iter().any(|(_, formula)| formula.is_some())
    }

    pub fn drops_properties(&self) -> bool {
        !self.keeps_unlisted || self.properties.iter().any(|(_, formula)| formula.is_none())
    }

    pub(super) fn reshape(&self, stream: &mut Mapped) -> Result<()> {
        let original = stream.schema["properties"].as_object().cloned().unwrap_or_default();
        let mut properties = if self.keeps_unlisted { original.clone() } else { Map::new() };
        stream.keys = self.keys.clone().unwrap_or_else(|| stream.keys.clone());
        for (name, formula) in &self.properties {
            let Some(Formula { text, .. }) = formula else {
                properties.shift_remove(name);
                continue;
            };
            let declared = |schema: &&Json| schema.as_object().is_some_and(|schema| !schema.is_empty());
            let known = properties.get(name).filter(declared).or(original.get(text).filter(declared));
            let schema = match text.as_str() {
                "record" => Some(stream.schema.clone()),
                text => stated_type(text).or(known.cloned()),
            };
            properties.insert(name.clone(), schema.unwrap_or_else(|| json!({"type": "string"})));
        }
        if let Some(key) = stream.keys.iter().find(|key| !properties.contains_key(*key)) {
            return Err(Error::invalid(format!("the key property `{key}` is not among the mapped properties"))
                .remedy(format!("keep it, or name other keys with `{KEYS}`")));
        }
        stream.schema["properties"] = properties.into();
        Ok(())
    }

    /// Writes the mapped record, unless it is filtered out. Untouched values keep their text.
    pub fn apply(&self, record: &[u8], out: &mut Vec<u8>) -> Result<bool, Failure> {
        let members = members(record).map_err(|cause| (None, format!("not valid JSON: {}", cause.error_type)))?;
        let member = |name: &str| members.iter().rfind(|(key, _)| key == name).map(|(_, text)| *text);
        let evaluate = |Formula { text, expression }: &Formula, property: Option<&String>| {
            let names = |name: &str| {
                let text = match name {
                    "_" | "record" => Some(record),
                    "self" => property.and_then(|property| member(property)).or_else(|| member(name)),
                    _ => match self.constants.iter().find(|(constant, _)| *constant == name) {
                        Some((_, value)) => return Some(value.clone()),
                        None => member(name),
                    },
                };
                Value::from_json(text?, true).ok()
            };
            let outcome = expression.evaluate(&names);
            outcome.map_err(|cause| (property.cloned(), format!("the stream map's `{text}` fails: {cause}")))
        };
        if let Some(filter) = &self.filter
            && !evaluate(filter, None)?.is_true()
        {
            return Ok(false);
        }
        let start_member = |key: &str, out: &mut Vec<u8>| {
            out.push(if out.is_empty() { b'{' } else { b',' });
            write_string(key, out);
            out.push(b':');
        };
        for (key, text) in members.iter().filter(|_| self.keeps_unlisted) {
            if self.properties.iter().all(|(name, _)| name != key) {
                start_member(key, out);
                out.extend_from_slice(text);
            }
        }
        for (name, formula) in &self.properties {
            if let Some(formula) = formula {
                start_member(name, out);
                let json =
                    evaluate(formula, Some(name))?.to_record_json().map_err(|cause| (Some(name.clone()), cause))?;
                out.extend_from_slice(json.as_bytes());
            }
        }
        // The SDK drops a record of which nothing is left.
        let is_kept = !out.is_empty();
        out.push(b'}');
        Ok(is_kept)
    }
}

/// The SDK tells a result's type from how its expression is written.
fn stated_type(text: &str) -> Option<Json> {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    Some(match text {
        _ if starts(&["float("]) => json!({"type": "number"}),
        _ if starts(&["int("]) => json!({"type": "integer"}),
        _ if starts(&["bool("]) => json!({"type": "boolean"}),
        _ if starts(&["str(", "json.dumps("]) => json!({"type": "string"}),
        _ if starts(&["datetime.date.", "datetime.date("]) || text.ends_with(".date()") => {
            json!({"type": "string", "format": "date"})
        }
        _ if starts(&["datetime.datetime.", "datetime.datetime("]) => json!({"type": "string", "format": "date-time"}),
        _ if starts(&["'"]) && text.ends_with('\'') => json!({"type": "string"}),
        _ => return None,
    })
}
