//! The JSON Schema of a job file, derived from the declarations of its options.

use clap::{Arg, Args};
use serde_json::{Map, Value, json};

use crate::{
    connection::ConnectionOptions,
    entry::EntryOptions,
    file::JobOptions,
    options::{Declared, Shape},
};

pub fn json_schema() -> Value {
    let mut top = properties::<JobOptions>();
    top.extend([
        ("connections".into(), json!({"description": "Connections by name", "type": ["object", "null"], "additionalProperties": definition("connection")})),
        ("defaults".into(), json!({"description": "Options for every copy", "allOf": [definition("copy")]})),
        ("copies".into(), json!({"description": "What to copy", "type": "array", "minItems": 1, "items": definition("copy")})),
    ]);
    let object =
        |properties| json!({"type": ["object", "null"], "properties": properties, "additionalProperties": false});
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A job file for bqferry run",
        "type": "object",
        "required": ["copies"],
        "properties": top,
        "patternProperties": {"^x-": {"description": "A place for anchors"}},
        "additionalProperties": false,
        "definitions": {
            // An editor's YAML parser gives types to what bqferry reads as text.
            "text": {"type": ["string", "number", "boolean", "null"]},
            "variable": {"type": "string", "pattern": "\\$\\{"},
            "flag": {"anyOf": [{"enum": [true, false, "true", "false", "yes", "no", "on", "off", null]}, definition("variable")]},
            "list": {"anyOf": [{"type": "array", "items": definition("text")}, definition("text")]},
            "rules": {"anyOf": [{"type": "object", "additionalProperties": definition("text")}, definition("list")]},
            "connection": object(properties::<ConnectionOptions>()),
            "copy": object(properties::<EntryOptions>()),
        },
    })
}

fn definition(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

fn properties<T: Args>() -> Map<String, Value> {
    Declared::<T>::new().args().map(|(name, arg)| (name.into(), property(arg))).collect()
}

fn property(arg: &Arg) -> Value {
    let values = arg.get_possible_values();
    let choices: Vec<_> = values.iter().flat_map(|value| value.get_name_and_aliases()).collect();
    let forms = match Shape::of(arg) {
        Shape::Flag => json!([definition("flag")]),
        Shape::FlagOrValue => json!([{"enum": choices}, definition("flag")]),
        Shape::Value if choices.is_empty() => json!([definition("text")]),
        Shape::Value => json!([{"enum": choices}, definition("variable"), {"type": "null"}]),
        Shape::List => json!([definition("list")]),
        Shape::Rules => json!([definition("rules")]),
    };
    json!({"description": arg.get_help().map(ToString::to_string), "anyOf": forms})
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_published_schema_is_current() {
        let (path, current) =
            (concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/job.schema.json"), super::json_schema());
        let published: Option<serde_json::Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).ok();
        assert!(published == Some(current), "renew it: bqferry run --json-schema > docs/job.schema.json");
    }
}
