//! Values into and out of Arrow columns.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, PrimitiveArray, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Decimal256Type, Field as ArrowField, Float64Type, Int64Type,
    IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType, i256,
};

use super::{Interval, Value};
use crate::{Field, Result, RowError, Type};

impl Value {
    /// One cell of a column of type `ty`, in its stored, wire or [`Type::arrow`] form.
    pub fn at(column: &dyn Array, row: usize, ty: &Type) -> Self {
        if column.is_null(row) {
            return Self::Null;
        }
        let text = || column.as_string::<i32>().value(row);
        let micros = || column.as_primitive::<TimestampMicrosecondType>().value(row);
        let member = |at: usize, ty: &Type| Self::at(column.as_struct().column(at), row, ty);
        match ty {
            Type::Bool => Self::Bool(column.as_boolean().value(row)),
            Type::Int64 => Self::Int64(column.as_primitive::<Int64Type>().value(row)),
            Type::Float64 => Self::Float64(column.as_primitive::<Float64Type>().value(row)),
            Type::Numeric => {
                let column = column.as_primitive::<Decimal128Type>();
                Self::Numeric(column.value(row).saturating_mul(10i128.pow((9 - column.scale()) as u32)))
            }
            Type::BigNumeric => {
                let column = column.as_primitive::<Decimal256Type>();
                let factor = i256::from_i128(10i128.pow((38 - column.scale()) as u32));
                Self::BigNumeric(column.value(row).checked_mul(factor).unwrap_or(i256::MAX))
            }
            Type::String => Self::String(text().into()),
            Type::Bytes => Self::Bytes(column.as_binary::<i32>().value(row).into()),
            Type::Date => Self::Date(column.as_primitive::<Date32Type>().value(row).into()),
            Type::Time => Self::Time(column.as_primitive::<Time64MicrosecondType>().value(row)),
            Type::Datetime => Self::Datetime(micros()),
            Type::Timestamp => Self::Timestamp(micros()),
            Type::Geography => Self::Geography(text().into()),
            Type::Json => Self::Json(text().into()),
            Type::Interval => match column.as_primitive_opt::<IntervalMonthDayNanoType>().map(|c| c.value(row)) {
                Some(v) => Self::Interval(Interval {
                    months: v.months.into(),
                    days: v.days.into(),
                    micros: v.nanoseconds / 1000,
                }),
                None => Interval::parse(text()).map_or_else(|_| Self::String(text().into()), Self::Interval),
            },
            Type::Range(bound) => Self::Range(Box::new([member(0, bound), member(1, bound)])),
            Type::Array(element) => Self::Array(values(&column.as_list::<i32>().value(row), element)),
            Type::Struct(fields) => Self::Struct(fields.iter().enumerate().map(|(at, f)| member(at, &f.ty)).collect()),
        }
    }
}

pub fn values(column: &dyn Array, ty: &Type) -> Vec<Value> {
    (0..column.len()).map(|row| Value::at(column, row, ty)).collect()
}

/// A column in the form of [`Type::arrow`], ready for [`Schema::conform`](crate::Schema::conform).
///
/// # Panics
/// If a value is neither NULL nor of type `ty`.
pub fn build_column(ty: &Type, values: Vec<Value>) -> ArrayRef {
    macro_rules! cells {
        ($pattern:pat => $cell:expr) => {
            values.into_iter().map(|value| match value {
                Value::Null => None,
                $pattern => Some($cell),
                other => panic!("{other:?} is not of type {ty}"),
            })
        };
    }
    macro_rules! primitive {
        ($arrow:ty, $pattern:pat => $cell:expr) => {
            Arc::new(cells!($pattern => $cell).collect::<PrimitiveArray<$arrow>>().with_data_type(ty.arrow()))
        };
    }
    match ty {
        Type::Bool => Arc::new(cells!(Value::Bool(b) => b).collect::<BooleanArray>()),
        Type::Int64 => primitive!(Int64Type, Value::Int64(n) => n),
        Type::Float64 => primitive!(Float64Type, Value::Float64(x) => x),
        Type::Numeric => primitive!(Decimal128Type, Value::Numeric(n) => n),
        Type::BigNumeric => primitive!(Decimal256Type, Value::BigNumeric(n) => n),
        Type::Date => primitive!(Date32Type, Value::Date(days) => i32::try_from(days).unwrap_or(i32::MAX)),
        Type::Time => primitive!(Time64MicrosecondType, Value::Time(n) => n),
        Type::Datetime => primitive!(TimestampMicrosecondType, Value::Datetime(n) => n),
        Type::Timestamp => primitive!(TimestampMicrosecondType, Value::Timestamp(n) => n),
        Type::String | Type::Geography | Type::Json => {
            Arc::new(cells!(Value::String(s) | Value::Geography(s) | Value::Json(s) => s).collect::<StringArray>())
        }
        Type::Interval => Arc::new(cells!(Value::Interval(i) => i.to_string()).collect::<StringArray>()),
        Type::Bytes => Arc::new(cells!(Value::Bytes(bytes) => bytes).collect::<BinaryArray>()),
        Type::Range(bound) => build_struct(ty, &[bound, bound], cells!(Value::Range(r) => Vec::from(*r)).collect()),
        Type::Struct(fields) => {
            let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
            build_struct(ty, &types, cells!(Value::Struct(members) => members).collect())
        }
        Type::Array(element) => {
            let rows: Vec<_> = cells!(Value::Array(items) => items).collect();
            let nulls: NullBuffer = rows.iter().map(Option::is_some).collect();
            let offsets = OffsetBuffer::from_lengths(rows.iter().map(|row| row.as_ref().map_or(0, Vec::len)));
            let items = build_column(element, rows.into_iter().flatten().flatten().collect());
            let item = Arc::new(ArrowField::new("item", element.arrow(), true));
            Arc::new(ListArray::new(item, offsets, items, Some(nulls)))
        }
    }
}

fn build_struct(ty: &Type, types: &[&Type], rows: Vec<Option<Vec<Value>>>) -> ArrayRef {
    let DataType::Struct(fields) = ty.arrow() else { unreachable!("{ty} is stored as a struct") };
    let nulls: NullBuffer = rows.iter().map(Option::is_some).collect();
    let mut rows: Vec<_> = rows.into_iter().map(|row| row.unwrap_or_default().into_iter()).collect();
    let child = |ty: &&Type| build_column(ty, rows.iter_mut().map(|row| row.next().unwrap_or(Value::Null)).collect());
    Arc::new(StructArray::new(fields, types.iter().map(child).collect(), Some(nulls)))
}

/// Reads each text by [`Value::parse_loaded`] as the field's type, or as its element type if it is repeated.
pub fn parse_column(texts: &StringArray, field: &Field) -> Result<ArrayRef, RowError> {
    let ty = field.ty.element();
    if *ty == Type::String {
        return Ok(Arc::new(texts.clone()));
    }
    let parse = |(row, text): (usize, Option<&str>)| {
        let value = text.map_or(Ok(Value::Null), |text| Value::parse_loaded(text, ty));
        value.map_err(|error| RowError { row, field: field.name.clone(), message: error.message })
    };
    Ok(build_column(ty, texts.iter().enumerate().map(parse).collect::<Result<_, _>>()?))
}
