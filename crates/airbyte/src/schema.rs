//! BigQuery's types as Airbyte's JSON schemas.

use bqferry_model::{Field, Mode, Type};
use serde_json::{Map, Value, json};

pub fn of_object(fields: &[Field]) -> Value {
    let properties: Map<_, _> = fields.iter().map(|field| (field.name.clone(), of_field(field))).collect();
    json!({"type": "object", "properties": properties})
}

fn of_field(field: &Field) -> Value {
    let single = of_type(&field.ty);
    if field.mode == Mode::Repeated { json!({"type": "array", "items": single}) } else { single }
}

fn of_type(ty: &Type) -> Value {
    let time = |format, kind| json!({"type": "string", "format": format, "airbyte_type": kind});
    match ty {
        Type::Bool => json!({"type": "boolean"}),
        Type::Int64 => json!({"type": "number", "airbyte_type": "integer"}),
        Type::Float64 | Type::Numeric(_) | Type::BigNumeric(_) => json!({"type": "number"}),
        Type::String(_) | Type::Geography | Type::Interval | Type::Range(_) => json!({"type": "string"}),
        Type::Bytes(_) => json!({"type": "string", "contentEncoding": "base64"}),
        Type::Date => json!({"type": "string", "format": "date"}),
        Type::Time => time("time", "time_without_timezone"),
        Type::DateTime => time("date-time", "timestamp_without_timezone"),
        Type::Timestamp => time("date-time", "timestamp_with_timezone"),
        Type::Json => {
            let kinds = ["array", "object", "number", "string", "boolean"].map(|kind| json!({"type": kind}));
            json!({"type": "object", "airbyte_type": "json", "oneOf": kinds})
        }
        Type::Struct(fields) => of_object(fields),
    }
}

/// Whether the column's values are what a catalog says of them. A catalog may say less than we would.
pub fn describes(declared: &Value, field: &Field) -> bool {
    agrees(declared, &of_field(field))
}

fn agrees(declared: &Value, actual: &Value) -> bool {
    let is_ours = |kind: &Value| *kind == actual["type"] || *kind == actual["airbyte_type"];
    let same_type = match &declared["type"] {
        Value::Null => true,
        Value::Array(kinds) => kinds.iter().any(is_ours),
        kind => is_ours(kind),
    };
    let same = |key: &str| declared[key].is_null() || declared[key] == actual[key];
    let mut members = declared["properties"].as_object().into_iter().flatten();
    same_type
        && same("format")
        && same("airbyte_type")
        && (actual["items"].is_null() || agrees(&declared["items"], &actual["items"]))
        && members.all(|(name, member)| actual["properties"].get(name).is_none_or(|ours| agrees(member, ours)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_catalog_may_say_less_but_nothing_else() {
        let list = Field::new("c", Type::Struct(vec![Field::new("n", Type::STRING)])).with_mode(Mode::Repeated);
        let column = |ty| Field::new("c", ty);
        for (declared, field, fits) in [
            (json!({"type": ["null", "integer"]}), column(Type::Int64), true),
            (json!({"type": "string"}), column(Type::Timestamp), true),
            (json!({"type": "array"}), list.clone(), true),
            (json!({}), column(Type::Json), true),
            (of_type(&Type::Int64), column(Type::Float64), false),
            (of_type(&Type::Date), column(Type::Timestamp), false),
            (json!({"type": "string"}), column(Type::Json), false),
            (json!({"type": "array", "items": {"properties": {"n": {"type": "number"}}}}), list, false),
        ] {
            assert_eq!(describes(&declared, &field), fits, "{declared}");
        }
    }
}
