//! The order of cursor values, as BigQuery sorts them.

use std::{borrow::Cow, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, StringArray},
    datatypes::*,
};
use bqferry_formats::{decode::Conformer, encode::cell_text};
use bqferry_model::{
    Chunk, Error, Field, Mode, Positions, Result, Schema, Type, Unit,
    text::{self, Interval, MICROS_PER_DAY},
};

use crate::Span;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key<'a> {
    Number(i128),
    Big(i256),
    Text(Cow<'a, [u8]>),
}

impl Key<'_> {
    pub fn into_owned(self) -> Key<'static> {
        match self {
            Self::Number(number) => Key::Number(number),
            Self::Big(number) => Key::Big(number),
            Self::Text(text) => Key::Text(text.into_owned().into()),
        }
    }
}

/// Refuses a column that cannot be a cursor.
pub fn check_orderable(field: &Field) -> Result<()> {
    let collated = field.settings.get("collation").and_then(|name| name.as_str()).is_some_and(|name| !name.is_empty());
    let cause = match field.ty {
        _ if collated => "its collation orders it by language rules".into(),
        _ if field.mode == Mode::Repeated => "an ARRAY has no order".into(),
        Type::Json | Type::Geography | Type::Struct(_) => format!("a {} has no order", field.ty),
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("column `{}` cannot be a cursor: {cause}", field.name))
        .remedy("choose a column that grows with each new row, or use --changes"))
}

/// The key of each row. NULL and NaN, which no comparison finds, have none.
pub fn keys<'a>(ty: &Type, array: &'a ArrayRef) -> Vec<Option<Key<'a>>> {
    fn numbers<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &ArrayRef) -> Vec<Option<Key<'static>>> {
        array.as_primitive::<T>().iter().map(|value| Some(Key::Number(value?.into()))).collect()
    }
    let strings = || array.as_string::<i32>().iter().map(|text| text.map(str::as_bytes));
    match ty {
        Type::Bool => array.as_boolean().iter().map(|value| Some(Key::Number(value?.into()))).collect(),
        Type::Int64 => numbers::<Int64Type>(array),
        Type::Float64 => array.as_primitive::<Float64Type>().iter().map(|value| float_key(value?)).collect(),
        Type::Numeric(_) => numbers::<Decimal128Type>(array),
        Type::BigNumeric(_) => array.as_primitive::<Decimal256Type>().iter().map(|value| value.map(Key::Big)).collect(),
        Type::Date => numbers::<Date32Type>(array),
        Type::Time => numbers::<Time64MicrosecondType>(array),
        Type::DateTime | Type::Timestamp => numbers::<TimestampMicrosecondType>(array),
        Type::Bytes(_) => array.as_binary::<i32>().iter().map(|bytes| Some(Key::Text(bytes?.into()))).collect(),
        Type::Interval => strings().map(|text| Interval::parse(text?).ok().map(interval_key)).collect(),
        Type::Range(of) => {
            let [starts, ends] = [0, 1].map(|bound| keys(&of.element(), array.as_struct().column(bound)));
            let or = |bound, unbounded: i64| if let Some(Key::Number(at)) = bound { at } else { unbounded.into() };
            let key = |start, end| Key::Number((or(start, i64::MIN / 2) << 64) + or(end, i64::MAX));
            let bounds = starts.into_iter().zip(ends).enumerate();
            bounds.map(|(row, (start, end))| array.is_valid(row).then(|| key(start, end))).collect()
        }
        _ => strings().map(|text| Some(Key::Text(text?.into()))).collect(),
    }
}

fn float_key(value: f64) -> Option<Key<'static>> {
    let magnitude = i128::from(value.abs().to_bits());
    (!value.is_nan()).then_some(Key::Number(if value < 0.0 { -magnitude } else { magnitude }))
}

/// BigQuery compares intervals with months of 30 days.
fn interval_key(interval: Interval) -> Key<'static> {
    let days = i128::from(interval.months) * 30 + i128::from(interval.days);
    Key::Number(days * i128::from(MICROS_PER_DAY) + i128::from(interval.micros))
}

/// The key of a value that a state holds as text.
pub fn parse(field: &Field, value: &str) -> Result<Key<'static>> {
    typed(field, value).map(|(key, _)| key)
}

/// Such a value as we would have printed it.
pub fn canonical(field: &Field, value: &str) -> Result<String> {
    typed(field, value).map(|(_, array)| cell_text(field, &array, 0).expect("a value with a key is not NULL"))
}

fn typed(field: &Field, value: &str) -> Result<(Key<'static>, ArrayRef)> {
    let text = RecordBatch::try_from_iter([(&field.name, Arc::new(StringArray::from(vec![value])) as ArrayRef)])?;
    let conformer = Conformer::new(&text.schema(), &Schema::new(vec![field.clone()]))?;
    let typed = conformer.apply(Chunk::new(text, Positions::counting("the state".into(), Unit::Row, 1)))?;
    let key = keys(&field.ty, typed.batch.column(0)).pop().flatten().map(Key::into_owned);
    let key = key.ok_or_else(|| Error::invalid(format!("the saved cursor {value:?} is no {}", field.ty)))?;
    Ok((key, typed.batch.column(0).clone()))
}

/// `--lookback` in the units of the column's keys.
pub fn distance(field: &Field, lookback: &str) -> Result<i128> {
    let micros = || lookback.parse::<Span>().map(|span| span.0.as_micros());
    let amount = |parsed: text::Parsed<i128>| match parsed {
        Ok(amount) if amount >= 0 => Ok(amount),
        _ => Err(Error::invalid(format!("--lookback {lookback} is no distance between values of `{}`", field.name))
            .remedy("give a plain number, such as 1000")),
    };
    match field.ty {
        Type::Time | Type::DateTime | Type::Timestamp => Ok(micros()? as i128),
        Type::Date => Ok(micros()?.div_ceil(MICROS_PER_DAY as u128) as i128),
        Type::Int64 => amount(text::parse_int(lookback.as_bytes()).map(i128::from)),
        Type::Numeric(digits) => amount(text::parse_numeric(lookback.as_bytes(), digits)),
        _ => Err(Error::invalid(format!("--lookback cannot step back along the {} column `{}`", field.ty, field.name))
            .remedy("use it with a date, a time, an INT64 or a NUMERIC")),
    }
}

/// The text of a key of a type that has a [`distance`], or `None` if it lies below every value of the type.
pub fn print(ty: &Type, key: i128) -> Option<String> {
    let small = || i64::try_from(key).ok();
    let moment = || small().filter(|micros| text::MICROS_RANGE.contains(micros));
    Some(match ty {
        Type::Numeric(digits) if text::fits_numeric(key, *digits) => {
            text::to_string(key, |value, out| text::print_numeric(value, digits.scale, out))
        }
        Type::Int64 => small()?.to_string(),
        Type::Date => {
            text::to_string(key.try_into().ok().filter(|day| text::DATE_RANGE.contains(day))?, text::print_date)
        }
        Type::Time if key >= 0 => text::to_string(small()?, text::print_time),
        Type::DateTime => text::to_string(moment()?, text::print_datetime),
        Type::Timestamp => text::to_string(moment()?, text::print_timestamp),
        _ => return None,
    })
}
