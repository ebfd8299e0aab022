//! The column type that holds every value of a JSON Schema.

use bqferry_formats::decode::column_name;
use bqferry_model::{Field, MAX_DEPTH, Mode, Type};
use serde_json::{Map, Value};

#[derive(Clone, Copy, Default)]
pub struct Resolver {
    /// The original's second resolver: what has no clear type is JSON instead of STRING.
    pub prefers_json: bool,
}

/// A type, and whether the value is an array of it.
type Shape = (Type, bool);

impl Resolver {
    /// The fields of records are named as the properties are, but for characters that BigQuery bars.
    pub fn field(self, name: &str, schema: &Value) -> Field {
        self.field_at(name, schema, 0)
    }

    fn field_at(self, name: &str, schema: &Value, depth: usize) -> Field {
        let unclear = (if self.prefers_json { Type::Json } else { Type::STRING }, false);
        let (ty, is_array) = self.shape(schema, depth).unwrap_or(unclear);
        Field::new(name, ty).with_mode(if is_array { Mode::Repeated } else { Mode::Nullable })
    }

    /// `None` if the schema allows any value, or only null.
    fn shape(self, schema: &Value, depth: usize) -> Option<Shape> {
        let kinds = kinds(schema);
        let branches = ["anyOf", "oneOf"].iter().find_map(|key| schema[key].as_array());
        if let Some(branches) = branches.filter(|_| kinds.is_empty()) {
            let shapes = branches.iter().filter(|branch| self::kinds(branch) != ["null"]);
            return shapes
                .map(|branch| self.shape(branch, depth))
                .collect::<Option<Vec<_>>>()?
                .into_iter()
                .reduce(either);
        }
        let is_decimal = schema["format"] == "singer.decimal";
        let shape = |kind: &&str| match *kind {
            "array" => Some(match self.shape(&schema["items"], depth) {
                Some((ty, false)) => (ty, true),
                Some((_, true)) => (Type::STRING, true),
                None => (Type::Json, true),
            }),
            "object" => Some((self.object(schema, depth), false)),
            "null" => None,
            "integer" if kinds.contains(&"number") => None,
            "number" | "string" if is_decimal => Some((decimal(schema).unwrap_or(Type::BIGNUMERIC), false)),
            kind => Some((scalar(kind, schema), false)),
        };
        kinds.iter().filter_map(shape).reduce(either)
    }

    fn object(self, schema: &Value, depth: usize) -> Type {
        let is_open = self.prefers_json && schema.get("patternProperties").is_some();
        match properties(schema).filter(|_| !is_open && depth < MAX_DEPTH) {
            Some(properties) => Type::Struct(
                properties.iter().map(|(name, schema)| self.field_at(&column_name(name), schema, depth + 1)).collect(),
            ),
            None => Type::Json,
        }
    }
}

/// The names under `type`.
pub fn kinds(schema: &Value) -> Vec<&str> {
    match &schema["type"] {
        Value::Array(kinds) => kinds.iter().filter_map(Value::as_str).collect(),
        kind => kind.as_str().into_iter().collect(),
    }
}

/// `None` if there are none.
pub fn properties(schema: &Value) -> Option<&Map<String, Value>> {
    schema["properties"].as_object().filter(|properties| !properties.is_empty())
}

fn scalar(kind: &str, schema: &Value) -> Type {
    match (kind, schema["format"].as_str()) {
        ("string", Some("date-time")) => Type::Timestamp,
        ("string", Some("date")) => Type::Date,
        ("string", Some("time")) => Type::Time,
        ("number", _) => decimal(schema).unwrap_or(Type::Float64),
        ("integer", _) if reach(schema) > 1e29 => Type::BIGNUMERIC,
        ("integer", _) if reach(schema) > i64::MAX as f64 => Type::NUMERIC,
        ("integer", _) => Type::Int64,
        ("boolean", _) => Type::Bool,
        _ => Type::STRING,
    }
}

fn decimal(schema: &Value) -> Option<Type> {
    // A double is displayed in its shortest digits, without an exponent.
    let step = schema["multipleOf"].as_f64()?.to_string();
    let scale = step.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    Some(if scale <= 9 && reach(schema) <= 1e29 { Type::NUMERIC } else { Type::BIGNUMERIC })
}

/// The greatest magnitude that the bounds mention.
fn reach(schema: &Value) -> f64 {
    let bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
    bounds.iter().filter_map(|bound| schema[bound].as_f64()).fold(0.0, |most, bound| bound.abs().max(most))
}

/// The shape that keeps the values of both.
fn either((one, one_is_array): Shape, (other, other_is_array): Shape) -> Shape {
    use Type::*;
    let ty = match (one, other) {
        _ if one_is_array != other_is_array => return (Json, false),
        (one, other) if one == other => one,
        (Json | Struct(_), _) | (_, Json | Struct(_)) => Json,
        (Int64 | Numeric(_), Int64 | Numeric(_)) => Type::NUMERIC,
        (Int64 | Float64 | Numeric(_) | BigNumeric(_), Int64 | Float64 | Numeric(_) | BigNumeric(_)) => {
            Type::BIGNUMERIC
        }
        _ => Type::STRING,
    };
    (ty, one_is_array)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_type_keeps_every_value_of_its_schema() {
        let moment = json!({"type": "string", "format": "date-time"});
        for (schema, expected) in [
            (json!({"type": ["null", "integer"], "maximum": i64::MAX, "minimum": i64::MIN}), "INT64"),
            (json!({"type": "integer", "maximum": u64::MAX}), "NUMERIC"),
            (json!({"type": ["integer", "number"]}), "FLOAT64"),
            (json!({"type": "number", "multipleOf": 1e-9}), "NUMERIC"),
            (json!({"type": "number", "multipleOf": 0.01, "exclusiveMaximum": 1e36}), "BIGNUMERIC"),
            (json!({"type": "number", "multipleOf": 1e-18}), "BIGNUMERIC"),
            (json!({"type": ["null", "string", "number"], "format": "singer.decimal"}), "BIGNUMERIC"),
            (json!({"type": ["number", "string"]}), "STRING"),
            (json!({"type": ["boolean", "string"]}), "STRING"),
            (json!({"anyOf": [{"type": "null"}, moment]}), "TIMESTAMP"),
            (json!({"anyOf": [moment, {"type": ["string", "null"]}]}), "STRING"),
            (json!({"anyOf": [{"type": "integer"}, {"type": "number"}]}), "BIGNUMERIC"),
            (json!({"oneOf": [{"type": "boolean"}, {"type": "null"}]}), "BOOL"),
            (json!({"anyOf": [{"type": "array", "items": moment}, {"type": "string"}]}), "JSON"),
            (json!({"anyOf": [{"type": "array", "items": moment}, {"type": "null"}]}), "ARRAY<TIMESTAMP>"),
            (json!({"type": "array", "items": {}}), "ARRAY<JSON>"),
            (json!({"type": "array", "items": {"type": "array"}}), "ARRAY<STRING>"),
            (json!({"type": "object", "properties": {}}), "JSON"),
            (json!({"type": "object", "properties": {"a": moment}}), "STRUCT"),
            (json!({}), "STRING"),
            (json!(true), "STRING"),
        ] {
            assert_eq!(Resolver::default().field("x", &schema).type_text(), expected, "{schema}");
        }
        let second = Resolver { prefers_json: true };
        assert_eq!(second.field("x", &json!({})).ty, Type::Json);
        let open = json!({"type": "object", "properties": {"a": {}}, "patternProperties": {}});
        assert_eq!(second.field("x", &open).ty, Type::Json);
    }
}
