//! Converts a whole array of scalars, or declines when any value needs a closer look.

use std::{ops::RangeInclusive, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, PrimitiveArray, new_null_array},
    compute::{CastOptions, cast_with_options},
    datatypes::{ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Decimal256Type, Int64Type, TimeUnit, i256},
};
use bqferry_model::{Digits, Result, Type, arrow_form, text};

/// Undoes the encodings and widens the types that lose nothing by it.
pub fn unpack(array: &ArrayRef) -> Result<ArrayRef> {
    use DataType::*;
    let wider = match array.data_type() {
        Dictionary(_, values) => return unpack(&cast(array, values)?),
        RunEndEncoded(_, values) => return unpack(&cast(array, values.data_type())?),
        Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 | Float32 => Float64,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        _ => return Ok(array.clone()),
    };
    cast(array, &wider)
}

/// Arrow's default makes NULL of what it cannot cast.
fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

pub fn nanos_in(unit: &TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}

/// `from` is the BigQuery type that the array stands for.
pub fn convert(array: &ArrayRef, from: &Type, to: &Type, trusted: bool) -> Option<ArrayRef> {
    let form = arrow_form::data_type(to);
    let unlimited = !matches!(to, Type::String(Some(_)) | Type::Bytes(Some(_)));
    let needs_no_check = matches!(to, Type::Bool | Type::Int64 | Type::Float64 | Type::String(_) | Type::Bytes(_))
        || *to == Type::BIGNUMERIC
        || trusted && (from == to || form.is_primitive());
    if *array.data_type() == form && unlimited && needs_no_check {
        return Some(array.clone());
    }
    match (array.data_type(), to) {
        (DataType::Null, _) => Some(new_null_array(&form, array.len())),
        (DataType::Int64, Type::Float64) => cast(array, &form).ok(),
        (DataType::Int64, Type::Numeric(_) | Type::BigNumeric(_)) => {
            convert(&cast(array, &DataType::Decimal128(19, 0)).ok()?, from, to, false)
        }
        (DataType::Decimal128(_, scale), Type::Numeric(digits)) => {
            let factor = 10_i128.checked_pow(extra_scale(*scale, *digits)?)?;
            let largest = (10_i128.pow(digits.precision.into()) - 1) / factor;
            let values = within(array.as_primitive::<Decimal128Type>(), -largest..=largest)?;
            let values = if factor == 1 { values.clone() } else { values.unary(|value| value.wrapping_mul(factor)) };
            Some(Arc::new(values.with_data_type(form)))
        }
        (DataType::Decimal128(_, scale), Type::BigNumeric(digits)) => {
            let values = array.as_primitive::<Decimal128Type>().unary(i256::from_i128);
            to_bignumeric(&values, *scale, *digits, form)
        }
        (DataType::Decimal256(_, scale), Type::BigNumeric(digits)) => {
            to_bignumeric(array.as_primitive(), *scale, *digits, form)
        }
        (DataType::Date32, Type::Date) => {
            within(array.as_primitive::<Date32Type>(), text::DATE_RANGE).map(|_| array.clone())
        }
        (DataType::Time32(unit) | DataType::Time64(unit), Type::Time) => {
            to_micros(array, unit, 0..=text::MICROS_PER_DAY - 1, &form)
        }
        (DataType::Timestamp(unit, _), Type::DateTime | Type::Timestamp) => {
            to_micros(array, unit, text::MICROS_RANGE, &form)
        }
        _ => None,
    }
}

fn within<T: ArrowPrimitiveType>(
    array: &PrimitiveArray<T>,
    range: RangeInclusive<T::Native>,
) -> Option<&PrimitiveArray<T>> {
    let all_slots = array.values().iter().fold(true, |all, value| all & range.contains(value));
    (all_slots || array.iter().flatten().all(|value| range.contains(&value))).then_some(array)
}

fn extra_scale(scale: i8, digits: Digits) -> Option<u32> {
    (i32::from(digits.scale) - i32::from(scale)).try_into().ok()
}

fn to_bignumeric(
    array: &PrimitiveArray<Decimal256Type>,
    scale: i8,
    digits: Digits,
    form: DataType,
) -> Option<ArrayRef> {
    let factor = i256::from(10).checked_pow(extra_scale(scale, digits)?)?;
    let limit = i256::from(10).checked_pow(digits.precision.into());
    let largest = limit.map_or(i256::MAX, |limit| limit - i256::ONE) / factor;
    let values = within(array, -largest..=largest)?.unary::<_, Decimal256Type>(|value| value.wrapping_mul(factor));
    Some(Arc::new(values.with_data_type(form)))
}

fn to_micros(array: &ArrayRef, unit: &TimeUnit, range: RangeInclusive<i64>, form: &DataType) -> Option<ArrayRef> {
    let ticks = cast(array, &DataType::Int64).ok()?;
    let ticks = ticks.as_primitive::<Int64Type>();
    let micros: PrimitiveArray<Int64Type> = match nanos_in(unit) / 1000 {
        0 => ticks.try_unary(|nanos| if nanos % 1000 == 0 { Ok(nanos / 1000) } else { Err(()) }).ok()?,
        1 => ticks.clone(),
        factor => ticks.unary(|ticks| ticks.saturating_mul(factor)),
    };
    cast(&(Arc::new(within(&micros, range)?.clone()) as ArrayRef), form).ok()
}
