//! CAST and SAFE_CAST.

use super::typed::{Form, Typed, equivalent};
use crate::value::decimal;
use crate::value::time::DAY;
use crate::{Error, Result, Type, Value};

pub fn cast(value: Typed, to: &Type) -> Result<Typed> {
    match value.form {
        Form::Parts(parts) if value.ty != *to => Typed::compose(parts, to, cast),
        Form::Literal(ref text) if value.constant != Some(Value::Null) && is_read_from_text(&value.ty, to) => {
            let unreadable = |_| Error::invalid_query(format!("Could not cast literal \"{text}\" to type {to}"));
            Ok(Typed::constant(Value::parse(text, to).map_err(unreadable)?, to.clone()))
        }
        _ => convert_each(value, to, false),
    }
}

pub fn safe_cast(value: Typed, to: &Type) -> Result<Typed> {
    convert_each(value, to, true)
}

/// A literal is converted from its text: it fails at once, and a decimal never passes through a float.
fn is_read_from_text(from: &Type, to: &Type) -> bool {
    castable(from, to) && matches!((from, to), (Type::String, _) | (Type::Float64, Type::Numeric | Type::BigNumeric))
}

fn convert_each(value: Typed, to: &Type, safe: bool) -> Result<Typed> {
    if matches!(value.form, Form::Null) {
        // ERROR() takes any type, as NULL does.
        return Ok(match value.constant {
            Some(_) => Typed::constant(Value::Null, to.clone()),
            None => value.map("retype", to.clone(), |_| Ok(Value::Null)),
        });
    }
    if value.ty == *to {
        return Ok(Typed { form: Form::Computed, ..value });
    }
    if !castable(&value.ty, to) {
        return Err(Error::invalid_query(format!("Invalid cast from {} to {to}", value.ty)));
    }
    let target = to.clone();
    Ok(value.map(&format!("cast {to} {safe}"), to.clone(), move |value| match convert(value, &target) {
        Err(_) if safe => Ok(Value::Null),
        result => result,
    }))
}

fn castable(from: &Type, to: &Type) -> bool {
    use Type::*;
    match (from, to) {
        _ if equivalent(from, to) => true,
        (Struct(from), Struct(to)) => {
            from.len() == to.len() && from.iter().zip(to).all(|(a, b)| castable(&a.ty, &b.ty))
        }
        (String, other) | (other, String) => !matches!(other, Json | Geography | Array(_) | Struct(_)),
        (Int64 | Float64 | Numeric | BigNumeric, Int64 | Float64 | Numeric | BigNumeric) => true,
        (Bool, Int64) | (Int64, Bool) | (Date, Datetime | Timestamp) => true,
        (Datetime | Timestamp, Date | Time | Datetime | Timestamp) => true,
        _ => false,
    }
}

fn convert(value: &Value, to: &Type) -> Result<Value> {
    let overflow = || Error::invalid_query(format!("{to} out of range: {value}"));
    Ok(match (value, to) {
        (Value::Null, _) => Value::Null,
        (Value::Struct(members), Type::Struct(fields)) => Value::Struct(
            members.iter().zip(fields).map(|(member, field)| convert(member, &field.ty)).collect::<Result<_>>()?,
        ),
        (Value::String(text), _) => Value::parse(text, to)?,
        (Value::Bytes(bytes), Type::String) => {
            let invalid = |_| Error::invalid_query("Invalid cast of bytes to UTF8 string");
            Value::String(String::from_utf8(bytes.clone()).map_err(invalid)?)
        }
        (_, Type::String) => Value::String(value.to_string()),
        (Value::Bool(b), Type::Int64) => Value::Int64((*b).into()),
        (Value::Int64(n), Type::Bool) => Value::Bool(*n != 0),
        (Value::Int64(n), Type::Float64) => Value::Float64(*n as f64),
        (Value::Int64(n), Type::Numeric) => Value::Numeric(i128::from(*n) * 1_000_000_000),
        (_, Type::Float64) => Value::parse(&value.to_string(), to)?,
        (_, Type::Int64 | Type::Numeric | Type::BigNumeric) => {
            let digits = if let Value::Float64(x) = value { format!("{x:.60}") } else { value.to_string() };
            let whole = || decimal::parse(&digits, 0)?.to_i128()?.try_into().ok().map(Value::Int64);
            if *to == Type::Int64 { whole() } else { Value::parse(&digits, to).ok() }.ok_or_else(overflow)?
        }
        (Value::Date(days), Type::Datetime) => Value::Datetime(days * DAY),
        (Value::Date(days), Type::Timestamp) => Value::Timestamp(days * DAY),
        (Value::Datetime(micros) | Value::Timestamp(micros), _) => match to {
            Type::Date => Value::Date(micros.div_euclid(DAY)),
            Type::Time => Value::Time(micros.rem_euclid(DAY)),
            Type::Datetime => Value::Datetime(*micros),
            _ => Value::Timestamp(*micros),
        },
        _ => value.clone(),
    })
}
