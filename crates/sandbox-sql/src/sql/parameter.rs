//! Query parameters as the REST API spells them.

use serde_json::Value as Json;

use crate::{Error, Field, Result, Type, Value};

#[derive(Clone, Debug)]
pub struct Parameter {
    /// `None` for `?`.
    pub name: Option<String>,
    pub ty: Type,
    pub value: Value,
}

impl Parameter {
    /// Reads one of a job's `queryParameters`.
    pub fn from_json(json: &Json) -> Result<Self> {
        let ty = read_type(&json["parameterType"])?;
        let name = json["name"].as_str().filter(|name| !name.is_empty()).map(String::from);
        Ok(Self { name, value: read_value(&json["parameterValue"], &ty)?, ty })
    }
}

fn read_type(json: &Json) -> Result<Type> {
    let invalid = || Error::invalid(format!("Invalid query parameter type: {json}"));
    let member = |json: &Json| Ok(Field::new(json["name"].as_str().unwrap_or_default(), read_type(&json["type"])?));
    Ok(match json["type"].as_str().unwrap_or_default() {
        "ARRAY" => Type::Array(Box::new(read_type(&json["arrayType"])?)),
        "RANGE" => Type::Range(Box::new(read_type(&json["rangeElementType"])?)),
        "STRUCT" => {
            Type::Struct(json["structTypes"].as_array().ok_or_else(invalid)?.iter().map(member).collect::<Result<_>>()?)
        }
        scalar => Type::scalar(scalar).ok_or_else(invalid)?,
    })
}

fn read_value(json: &Json, ty: &Type) -> Result<Value> {
    match (ty, &json["value"]) {
        (Type::Array(element), _) => {
            let items = json["arrayValues"].as_array().into_iter().flatten();
            Ok(Value::Array(items.map(|item| read_value(item, element)).collect::<Result<_>>()?))
        }
        (Type::Struct(fields), _) if json["structValues"].is_object() => {
            let members = fields.iter().map(|field| read_value(&json["structValues"][&field.name], &field.ty));
            Ok(Value::Struct(members.collect::<Result<_>>()?))
        }
        (Type::Range(bound), _) if json["rangeValue"].is_object() => {
            let bound = |side| read_value(&json["rangeValue"][side], bound);
            Value::Range(Box::new([bound("start")?, bound("end")?])).checked()
        }
        (_, Json::Null) => Ok(Value::Null),
        (Type::Bytes, Json::String(text)) => Value::parse_loaded(text, ty),
        (_, Json::String(text)) => Value::parse(text, ty),
        (_, other) => Value::parse(&other.to_string(), ty),
    }
}
