//! Functions of JSON values and of JSON text.

use serde_json::Value as Json;

use super::Overload;
use crate::sql::typed::Typed;
use crate::value::json::{WideNumbers, parse};
use crate::{Error, Result, Type, Value};

pub fn overloads(name: &str) -> Vec<Overload> {
    let mut found = overloads! { name;
        "PARSE_JSON" (String s) -> Json = parse(s, WideNumbers::Refuse)?.to_string();
        "PARSE_JSON" (String s, String mode) -> Json = parse(s, wide_numbers(mode)?)?.to_string();
        "JSON_VALUE" | "JSON_EXTRACT_SCALAR" (Json j) -> String = or_null!(find(j, "$")?.as_ref().and_then(scalar));
        "JSON_VALUE" | "JSON_EXTRACT_SCALAR" (Json j, String path) -> String = or_null!(find(j, path)?.as_ref().and_then(scalar));
        "JSON_VALUE" | "JSON_EXTRACT_SCALAR" (String s) -> String = or_null!(find(s, "$")?.as_ref().and_then(scalar));
        "JSON_VALUE" | "JSON_EXTRACT_SCALAR" (String s, String path) -> String = or_null!(find(s, path)?.as_ref().and_then(scalar));
        "JSON_QUERY" | "JSON_EXTRACT" (Json j, String path) -> Json = or_null!(find(j, path)?).to_string();
        "JSON_QUERY" | "JSON_EXTRACT" (String s, String path) -> String = or_null!(find(s, path)?.filter(|found| !found.is_null())).to_string();
        "[]" (Json j, String key) -> Json = or_null!(tree(j)?.get(key)).to_string();
        "[]" (Json j, Int64 at) -> Json = or_null!(tree(j)?.get(*at as usize)).to_string();
        "JSON_TYPE" (Json j) -> String = kind(&tree(j)?).into();
        "STRING" (Json j) -> String = expect(tree(j)?.as_str().map(String::from), "a string")?;
        "BOOL" (Json j) -> Bool = expect(tree(j)?.as_bool(), "a boolean")?;
        "INT64" (Json j) -> Int64 = expect(integer(&tree(j)?), "an integer")?;
        "FLOAT64" (Json j) -> Float64 = expect(tree(j)?.as_f64(), "a number")?;
    };
    let mut add = |input: Type, element: Type, body| {
        let result = Type::Array(Box::new(element));
        let signatures = [vec![input.clone()], vec![input, Type::String]];
        found.extend(signatures.map(|parameters| Overload { parameters, result: result.clone(), body }));
    };
    match name {
        "JSON_QUERY_ARRAY" | "JSON_EXTRACT_ARRAY" => {
            add(Type::Json, Type::Json, |args| elements(args, |item| Some(Value::Json(item.to_string()))));
            add(Type::String, Type::String, |args| elements(args, |item| Some(Value::String(item.to_string()))));
        }
        "JSON_VALUE_ARRAY" | "JSON_EXTRACT_STRING_ARRAY" => {
            for input in [Type::Json, Type::String] {
                add(input, Type::String, |args| {
                    elements(args, |item| scalar(item).map(Value::String).or(item.is_null().then_some(Value::Null)))
                });
            }
        }
        _ => {}
    }
    found
}

fn tree(text: &str) -> Result<Json> {
    parse(text, WideNumbers::Round)
}

fn wide_numbers(mode: &str) -> Result<WideNumbers> {
    match mode {
        "exact" => Ok(WideNumbers::Refuse),
        "round" => Ok(WideNumbers::Round),
        _ => Err(Error::invalid_query(format!("Invalid `wide_number_mode` specified: {mode}"))),
    }
}

fn expect<T>(value: Option<T>, kind: &str) -> Result<T> {
    value.ok_or_else(|| Error::invalid_query(format!("The provided JSON input is not {kind}")))
}

fn integer(json: &Json) -> Option<i64> {
    json.as_i64().or_else(|| json.as_f64().filter(|x| x.fract() == 0.0 && x.abs() < 2f64.powi(63)).map(|x| x as i64))
}

fn kind(json: &Json) -> &'static str {
    match json {
        Json::Null => "null",
        Json::Bool(_) => "boolean",
        Json::Number(_) => "number",
        Json::String(_) => "string",
        Json::Array(_) => "array",
        Json::Object(_) => "object",
    }
}

fn scalar(json: &Json) -> Option<String> {
    match json {
        Json::String(text) => Some(text.clone()),
        Json::Bool(_) | Json::Number(_) => Some(json.to_string()),
        _ => None,
    }
}

/// The value at a path such as `$.a."b c"[0]`. Text that is not JSON has none.
fn find(text: &str, path: &str) -> Result<Option<Json>> {
    let invalid = || Error::invalid_query(format!("Invalid JSON Path: {path}"));
    let root = tree(text).ok();
    let (mut found, mut rest) = (root.as_ref(), path.strip_prefix('$').ok_or_else(invalid)?);
    while !rest.is_empty() {
        let enclosed = |open, close| rest.strip_prefix(open).and_then(|inside: &str| inside.split_once(close));
        let bare = || rest.strip_prefix('.').map(|key| key.split_at(key.find(['.', '[']).unwrap_or(key.len())));
        if let Some((key, after)) = enclosed(".\"", "\"").or_else(|| enclosed("['", "']")).or_else(bare) {
            (found, rest) = (found.and_then(|json| json.get(key)), after);
        } else {
            let (index, after) = enclosed("[", "]").ok_or_else(invalid)?;
            let index: usize = index.parse().map_err(|_| invalid())?;
            (found, rest) = (found.and_then(|json| json.get(index)), after);
        }
    }
    Ok(found.cloned())
}

/// The converted items of the array that a document and an optional path name; NULL if any cannot be converted.
fn elements(args: &[Value], convert: fn(&Json) -> Option<Value>) -> Result<Value> {
    if args.iter().any(Value::is_null) {
        return Ok(Value::Null);
    }
    let found = find(&args[0].to_string(), &args.get(1).map_or("$".into(), Value::to_string))?;
    Ok(Value::Array(or_null!(or_null!(found.as_ref().and_then(Json::as_array)).iter().map(convert).collect())))
}

/// TO_JSON_STRING, or TO_JSON.
pub fn encode(value: Typed, as_text: bool) -> Typed {
    let (ty, result) = (value.ty.clone(), if as_text { Type::String } else { Type::Json });
    Typed::call(&format!("to {result}"), vec![value], result, move |args| {
        let text = json_text(&args[0], &ty, as_text)?;
        Ok(if as_text { Value::String(text) } else { Value::Json(tree(&text)?.to_string()) })
    })
}

fn json_text(value: &Value, ty: &Type, quotes_wide_numbers: bool) -> Result<String> {
    let quoted = |text: String| Json::from(text).to_string();
    let nested = |value, ty| json_text(value, ty, quotes_wide_numbers);
    Ok(match value {
        Value::Null => "null".into(),
        Value::Bool(_) | Value::Json(_) => value.to_string(),
        Value::Int64(_) | Value::Numeric(_) | Value::BigNumeric(_) => {
            let is_narrow = value.to_string().parse::<i64>().is_ok_and(|n| n.unsigned_abs() <= 1 << 53);
            if is_narrow || !quotes_wide_numbers { value.to_string() } else { quoted(value.to_string()) }
        }
        Value::Float64(x) if x.is_finite() => value.to_string(),
        Value::Float64(_) => quoted(value.rest_text(false)),
        Value::Datetime(_) => quoted(value.to_string().replace(' ', "T")),
        Value::Timestamp(_) => quoted(value.to_string().replace(' ', "T").replace("+00", "Z")),
        Value::Interval(_) | Value::Range(_) => return Err(Error::unsupported(format!("{ty} to JSON"))),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| nested(item, ty.element())).collect::<Result<Vec<_>>>()?.join(","))
        }
        Value::Struct(members) => {
            let members = members
                .iter()
                .zip(ty.fields())
                .map(|(member, field)| Ok(format!("{}:{}", quoted(field.name.clone()), nested(member, &field.ty)?)));
            format!("{{{}}}", members.collect::<Result<Vec<_>>>()?.join(","))
        }
        _ => quoted(value.to_string()),
    })
}
