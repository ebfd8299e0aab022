//! A field as BigQuery's JSON spells it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Digits, Field, Mode, RangeOf, Type};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WireField {
    name: String,
    #[serde(rename = "type")]
    ty: String,
    #[serde(default)]
    mode: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fields: Option<Vec<Field>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    precision: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    scale: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_length: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    range_element_type: Option<WireElement>,
    #[serde(flatten)]
    settings: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct WireElement {
    #[serde(rename = "type")]
    ty: String,
}

impl WireField {
    fn digits(&self, plain: Digits, most_whole: u64) -> Result<Digits, String> {
        let Some(precision) = whole_number(&self.precision)? else { return Ok(plain) };
        let scale = whole_number(&self.scale)?.unwrap_or(0);
        if scale > plain.scale.into() || precision < scale.max(1) || precision - scale > most_whole {
            return Err(format!("{}({precision}, {scale}) is out of range", self.ty));
        }
        Ok(Digits { precision: precision as u8, scale: scale as u8 })
    }

    fn take_type(&mut self) -> Result<Type, String> {
        Ok(match self.ty.to_ascii_uppercase().as_str() {
            "BOOL" | "BOOLEAN" => Type::Bool,
            "INT64" | "INTEGER" => Type::Int64,
            "FLOAT64" | "FLOAT" => Type::Float64,
            "NUMERIC" | "DECIMAL" => Type::Numeric(self.digits(Digits::NUMERIC, 29)?),
            "BIGNUMERIC" | "BIGDECIMAL" => Type::BigNumeric(self.digits(Digits::BIGNUMERIC, 38)?),
            "STRING" => Type::String(whole_number(&self.max_length)?),
            "BYTES" => Type::Bytes(whole_number(&self.max_length)?),
            "DATE" => Type::Date,
            "TIME" => Type::Time,
            "DATETIME" => Type::DateTime,
            "TIMESTAMP" => Type::Timestamp,
            "GEOGRAPHY" => Type::Geography,
            "JSON" => Type::Json,
            "INTERVAL" => Type::Interval,
            "RECORD" | "STRUCT" => Type::Struct(self.fields.take().unwrap_or_default()),
            "RANGE" => match self.range_element_type.as_ref().map(|of| of.ty.to_ascii_uppercase()).as_deref() {
                Some("DATE") => Type::Range(RangeOf::Date),
                Some("DATETIME") => Type::Range(RangeOf::DateTime),
                Some("TIMESTAMP") => Type::Range(RangeOf::Timestamp),
                _ => return Err("RANGE needs a rangeElementType of DATE, DATETIME or TIMESTAMP".into()),
            },
            _ => return Err(format!("{} is not a BigQuery type", self.ty)),
        })
    }
}

/// The API sends 64-bit integers as strings; people write them as numbers.
fn whole_number(value: &Option<Value>) -> Result<Option<u64>, String> {
    let read = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok());
    value.as_ref().map(|value| read(value).ok_or(format!("{value} is not a whole number"))).transpose()
}

impl TryFrom<WireField> for Field {
    type Error = String;

    fn try_from(mut wire: WireField) -> Result<Self, String> {
        let ty = wire.take_type().map_err(|cause| format!("column `{}`: {cause}", wire.name))?;
        let mode = match wire.mode.unwrap_or_default().to_ascii_uppercase().as_str() {
            "" | "NULLABLE" => Mode::Nullable,
            "REQUIRED" => Mode::Required,
            "REPEATED" => Mode::Repeated,
            other => return Err(format!("column `{}`: mode {other} is not NULLABLE, REQUIRED or REPEATED", wire.name)),
        };
        Ok(Self { name: wire.name, ty, mode, settings: wire.settings })
    }
}

impl From<Field> for WireField {
    fn from(field: Field) -> Self {
        let number = |n: u64| Value::String(n.to_string());
        let mode = match field.mode {
            Mode::Nullable => "NULLABLE",
            Mode::Required => "REQUIRED",
            Mode::Repeated => "REPEATED",
        };
        // The API's own spellings, which every client library understands.
        let ty = match &field.ty {
            Type::Bool => "BOOLEAN",
            Type::Int64 => "INTEGER",
            Type::Float64 => "FLOAT",
            Type::Struct(_) => "RECORD",
            other => other.name(),
        };
        let digits = field.ty.parameters();
        let mut wire = Self {
            name: field.name,
            ty: ty.into(),
            mode: Some(mode.into()),
            precision: digits.map(|digits| number(digits.precision.into())),
            scale: digits.map(|digits| number(digits.scale.into())),
            settings: field.settings,
            ..Self::default()
        };
        match field.ty {
            Type::String(length) | Type::Bytes(length) => wire.max_length = length.map(number),
            Type::Range(of) => wire.range_element_type = Some(WireElement { ty: of.element().name().into() }),
            Type::Struct(fields) => wire.fields = Some(fields),
            _ => {}
        }
        wire
    }
}
