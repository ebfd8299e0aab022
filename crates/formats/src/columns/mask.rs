//! Ways to hide a value. Under each of them a NULL stays NULL.

use std::{fmt, str::FromStr, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, RecordBatch, StringArray, StringBuilder, UInt32Array, new_null_array},
    compute::take,
};
use aws_lc_rs::digest::{SHA256, digest};
use bqferry_model::{Chunk, Error, Field, Positions, Result, Schema, Type, Unit, arrow_form};

use crate::{decode::Conformer, encode::column_text};

#[derive(Clone, Debug, PartialEq)]
pub enum Mask {
    Null,
    /// The type's empty value: 0, false, no text, the start of 1970.
    Blank,
    /// The SHA-256 of the value's text, in hex. Equal values stay equal.
    Hash,
    /// Stars, but for so many characters at the end.
    Last(usize),
    /// This value, written as in CSV.
    Value(String),
}

pub(super) enum Masker {
    Null,
    /// An array of one value.
    Constant(ArrayRef),
    Hash(Field),
    Last(Field, usize),
}

impl Mask {
    /// Whether the result is a STRING, whatever the column was.
    pub(super) fn makes_text(&self) -> bool {
        matches!(self, Self::Hash | Self::Last(_))
    }
}

impl FromStr for Mask {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mask = match text.split_once(':').unwrap_or((text, "")) {
            ("null", "") => Some(Self::Null),
            ("blank", "") => Some(Self::Blank),
            ("hash", "") => Some(Self::Hash),
            ("last", count) => count.parse().ok().map(Self::Last),
            ("value", value) => Some(Self::Value(value.into())),
            _ => None,
        };
        mask.ok_or_else(|| {
            Error::invalid(format!("`{text}` is not a way to mask"))
                .remedy("choose null, blank, hash, last:N or value:TEXT")
        })
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Blank => f.write_str("blank"),
            Self::Hash => f.write_str("hash"),
            Self::Last(count) => write!(f, "last:{count}"),
            Self::Value(value) => write!(f, "value:{value}"),
        }
    }
}

impl Masker {
    /// With the type of its result.
    pub fn new(mask: &Mask, ty: &Type) -> Result<(Self, Type)> {
        let field = Field::new("value", ty.clone());
        Ok(match mask {
            Mask::Null => (Self::Null, field.ty),
            Mask::Blank => (Self::Constant(constant(blank(ty), &field)?), field.ty),
            Mask::Value(value) => (Self::Constant(constant(value, &field)?), field.ty),
            Mask::Hash => (Self::Hash(field), Type::STRING),
            Mask::Last(count) => (Self::Last(field, *count), Type::STRING),
        })
    }

    pub fn apply(&self, array: &ArrayRef) -> Result<ArrayRef> {
        Ok(match self {
            Self::Null => new_null_array(array.data_type(), array.len()),
            Self::Constant(value) => {
                take(value, &UInt32Array::new(vec![0; array.len()].into(), array.nulls().cloned()), None)?
            }
            Self::Hash(field) => map_text(&column_text(field, array), |text, out| {
                let hex = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
                out.extend(
                    digest(&SHA256, text.as_bytes()).as_ref().iter().flat_map(|byte| [hex(byte >> 4), hex(byte & 15)]),
                );
            }),
            Self::Last(field, shown) => map_text(&column_text(field, array), |text, out| {
                // A value that is no longer than its visible end would not be hidden at all.
                let length = text.chars().count();
                let hidden = if length > *shown { length - shown } else { length };
                out.extend(std::iter::repeat_n('*', hidden).chain(text.chars().skip(hidden)));
            }),
        })
    }
}

pub(super) fn map_text(texts: &StringArray, write: impl Fn(&str, &mut String)) -> ArrayRef {
    let (mut results, mut result) = (StringBuilder::with_capacity(texts.len(), texts.values().len()), String::new());
    for text in texts {
        result.clear();
        text.inspect(|text| write(text, &mut result));
        results.append_option(text.map(|_| &result));
    }
    Arc::new(results.finish())
}

fn blank(ty: &Type) -> &'static str {
    match ty {
        Type::Bool => "false",
        Type::Int64 | Type::Float64 | Type::Numeric(_) | Type::BigNumeric(_) => "0",
        Type::String(_) | Type::Bytes(_) => "",
        Type::Date => "1970-01-01",
        Type::Time => "00:00:00",
        Type::DateTime | Type::Timestamp => "1970-01-01T00:00:00",
        Type::Geography => "GEOMETRYCOLLECTION EMPTY",
        Type::Json | Type::Struct(_) => "{}",
        Type::Interval => "0-0 0 0:0:0",
        Type::Range(_) => "[UNBOUNDED, UNBOUNDED)",
    }
}

fn constant(text: &str, field: &Field) -> Result<ArrayRef> {
    let from = arrow_form::schema(&Schema::new(vec![Field::new(&field.name, Type::STRING)]));
    let batch = RecordBatch::try_new(from.clone(), vec![Arc::new(StringArray::from(vec![text]))])?;
    let conformer = Conformer::new(&from, &Schema::new(vec![field.clone()]))?;
    let chunk = conformer.apply(Chunk::new(batch, Positions::counting("".into(), Unit::Row, 1)))?;
    match chunk.rejects.first() {
        Some(reject) => Err(Error::invalid(format!("`{text}` is {}", reject.reason))
            .remedy(format!("give a value of the column's type, {}", field.ty))),
        None => Ok(chunk.batch.column(0).clone()),
    }
}
