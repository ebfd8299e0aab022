//! Rows as JSON: the lines of loads and extracts, and the rows of insertAll.

use super::rows::{Parsed, bad, extracted, range, range_fields, within};
use crate::settings::Settings;
use bqferry_sandbox_sql::{Field, RowError, Rows, Schema, Type, Value};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

const MAX_ROW_BYTES: usize = 100 << 20;
const LARGEST_EXACT_INTEGER: u64 = 1 << 53;

#[derive(Clone, Copy)]
pub struct Dialect {
    /// insertAll takes a JSON column as a string, and a load as a nested value.
    pub streamed: bool,
    pub ignore_unknown: bool,
    pub ranges: bool,
}

pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim_ascii().is_empty())
}

pub fn read<'a>(
    config: &Json,
    schema: &'a Schema,
    text: &'a str,
    settings: Settings,
) -> impl Iterator<Item = Parsed> + use<'a> {
    let dialect = Dialect {
        streamed: false,
        ignore_unknown: config["ignoreUnknownValues"] == true,
        ranges: settings.ndjson_range,
    };
    lines(text).map(move |line| match line.len() {
        ..=MAX_ROW_BYTES => dialect.record(&schema.fields, line),
        _ => Err(bad(format!("Row size is larger than: {MAX_ROW_BYTES}"))),
    })
}

impl Dialect {
    pub fn record(self, fields: &[Field], text: &str) -> Parsed {
        self.members(fields, text).map(Value::Struct)
    }

    fn members(self, fields: &[Field], text: &str) -> Result<Vec<Value>, RowError> {
        let Members(members) = parse(text)?;
        let mut values = vec![None; fields.len()];
        for (place, (name, member)) in members.into_iter().enumerate() {
            let in_place = fields.get(place).filter(|field| field.name == name).map(|_| place);
            match in_place.or_else(|| fields.iter().position(|field| field.is_named(&name))) {
                Some(at) if values[at].is_some() => return Err(within(&name, bad("Multiple definitions of field"))),
                Some(at) => {
                    values[at] = Some(self.value(&fields[at].ty, member.get()).map_err(|error| within(&name, error))?)
                }
                None if self.ignore_unknown => {}
                None => return Err(within(&name, bad(format!("no such field: {name}.")))),
            }
        }
        Ok(values.into_iter().map(|value| value.unwrap_or(Value::Null)).collect())
    }

    fn value(self, ty: &Type, text: &str) -> Parsed {
        match (ty, text.as_bytes()[0]) {
            // A load keeps JSON's own null; only an absent key is SQL's.
            (Type::Json, b'n') if !self.streamed => Ok(Value::Json("null".into())),
            (_, b'n') => Ok(Value::Null),
            (Type::Array(element), b'[') => {
                let items = parse::<Vec<&RawValue>>(text)?.into_iter().map(|item| self.value(element, item.get()));
                items.collect::<Result<_, _>>().map(Value::Array)
            }
            (Type::Array(_), _) => Err(bad("Repeated field must be imported as a JSON array")),
            (Type::Json, _) if !self.streamed => Value::parse(text, ty).map_err(bad),
            (Type::Range(_), _) if !self.ranges => Err(bad("RANGE cannot be loaded from JSON")),
            (Type::Range(bound), b'{') => self.members(&range_fields(bound), text).map(range),
            (Type::Struct(fields), b'{') => self.record(fields, text),
            (_, b'[') => Err(bad("Array specified for non-repeated field")),
            (_, b'{') => Err(bad("This field is not a record")),
            (Type::Struct(_) | Type::Range(_), _) => Err(bad("Flat value specified for record field")),
            (_, b'"') => Value::parse_loaded(&parse::<String>(text)?, ty).map_err(bad),
            _ => self.unquoted(ty, text),
        }
    }

    /// Where the documentation says to quote a number, an unquoted one passes through a double.
    fn unquoted(self, ty: &Type, text: &str) -> Parsed {
        let is_lossy = match ty {
            Type::Int64 => !text.parse::<i64>().is_ok_and(|number| number.unsigned_abs() <= LARGEST_EXACT_INTEGER),
            Type::Numeric => self.streamed,
            Type::BigNumeric => true,
            _ => false,
        };
        match text.parse::<f64>() {
            Ok(double) if is_lossy => Value::parse_loaded(&double.to_string(), ty),
            _ => Value::parse_loaded(text, ty),
        }
        .map_err(bad)
    }
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, RowError> {
    serde_json::from_str(text).map_err(|error| bad(format!("JSON parsing error: {error}")))
}

/// An object's members in order, with repeats, and with numbers still as text.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

pub fn write(rows: &Rows) -> String {
    rows.values(0).map(|row| object(&rows.schema.fields, &row) + "\n").collect()
}

/// NULLs are left out.
fn object(fields: &[Field], values: &[Value]) -> String {
    let present = fields.iter().zip(values).filter(|(_, value)| !value.is_null());
    let members: Vec<_> =
        present.map(|(field, value)| format!("{}:{}", json!(field.name), text(&field.ty, value))).collect();
    format!("{{{}}}", members.join(","))
}

fn text(ty: &Type, value: &Value) -> String {
    match (ty, value) {
        (_, Value::Array(items)) => {
            format!("[{}]", items.iter().map(|item| text(ty.element(), item)).collect::<Vec<_>>().join(","))
        }
        (_, Value::Struct(members)) => object(ty.fields(), members),
        (Type::Range(bound), Value::Range(bounds)) => object(&range_fields(bound), &**bounds),
        (_, Value::Bool(_) | Value::Json(_)) => value.to_string(),
        (_, Value::Float64(number)) if number.is_finite() => value.to_string(),
        _ => json!(extracted(value)).to_string(),
    }
}
