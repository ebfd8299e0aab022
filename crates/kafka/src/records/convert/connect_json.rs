//! JsonConverter's envelope, and the schemas in it.

use std::{collections::HashMap, ops::Range};

use jiter::{Jiter, JiterError};
use serde_json::{Value, value::RawValue};

use crate::records::data::{Node, Read, Ty, schema::DECIMAL};

pub struct Envelope {
    pub schema: Range<usize>,
    pub payload: Range<usize>,
}

pub fn open(bytes: &[u8]) -> Option<Envelope> {
    let find = || -> Result<_, JiterError> {
        let (mut jiter, mut parts) = (Jiter::new(bytes).with_allow_inf_nan(), [None, None]);
        let mut next = jiter.next_object()?;
        while let Some(key) = next {
            let Some(part) = ["schema", "payload"].iter().position(|name| *name == key) else {
                return Ok([None, None]);
            };
            let peek = jiter.peek()?;
            let start = jiter.current_index();
            jiter.known_skip(peek)?;
            parts[part] = Some(start..jiter.current_index());
            next = jiter.next_key()?;
        }
        jiter.finish().map(|()| parts)
    };
    let [schema, payload] = find().ok()?;
    Some(Envelope { schema: schema?, payload: payload? })
}

/// `None` for the schema `null`.
pub fn compile(text: &[u8]) -> Read<Option<Node>> {
    // Parsing it whole first also bounds the depth.
    match serde_json::from_slice(text).map_err(|cause| cause.to_string())? {
        Value::Null => Ok(None),
        schema => node(&schema, &String::from_utf8_lossy(text)).map(Some),
    }
}

/// `text` is the same schema as it was written, for the sake of the digits of defaults.
fn node(schema: &Value, text: &str) -> Read<Node> {
    let written: HashMap<String, &RawValue> = serde_json::from_str(text).map_err(|_| "a type is not an object")?;
    let text_of = |key: &str| written.get(key).map(|raw| raw.get()).ok_or_else(|| format!("`{key}` is missing"));
    let inner = |key: &str| node(&schema[key], text_of(key)?);
    let name = schema["name"].as_str();
    let ty = match schema["type"].as_str().ok_or("`type` is missing")? {
        "boolean" => Ty::Bool,
        "int8" | "int16" | "int32" | "int64" => Ty::Int,
        "float" => Ty::Float32,
        "double" => Ty::Float64,
        "string" => Ty::String,
        "bytes" if name == Some(DECIMAL) => decimal_of(&schema["parameters"])?,
        "bytes" => Ty::Bytes,
        "array" => Ty::Array(inner("items")?.into()),
        "map" => Node::map(inner("keys")?, inner("values")?).ty,
        "struct" => {
            let texts: Vec<&RawValue> =
                serde_json::from_str(text_of("fields")?).map_err(|_| "`fields` is not a list")?;
            let field = |(at, text): (usize, &RawValue)| {
                let field = &schema["fields"][at];
                Ok((field["field"].as_str().ok_or("a field has no name")?, node(field, text.get())?))
            };
            Node::record(texts.into_iter().enumerate().map(field).collect::<Read<Vec<_>>>()?).ty
        }
        other => return Err(format!("{other:?} is not one of Connect's types")),
    };
    Ok(Node {
        ty,
        optional: schema["optional"] == true,
        name: name.map(Into::into),
        doc: schema["doc"].as_str().map(Into::into),
        default: text_of("default").ok().filter(|text| *text != "null").map(Into::into),
    })
}

/// From the parameters of Connect's Decimal.
pub fn decimal_of(parameters: &Value) -> Read<Ty> {
    let number = |key: &str| parameters[key].as_i64().or_else(|| parameters[key].as_str()?.parse().ok());
    let scale = number("scale").and_then(|scale| scale.try_into().ok()).ok_or("a Decimal has no scale")?;
    Ok(Ty::Decimal { precision: number("connect.decimal.precision").and_then(|p| p.try_into().ok()), scale })
}
