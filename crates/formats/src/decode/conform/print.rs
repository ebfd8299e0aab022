//! The text of any Arrow value, also of one that no BigQuery type holds, so that a parser can say why not.

use std::fmt::Write;

use arrow::{
    array::{Array, ArrayRef, AsArray},
    compute::cast,
    datatypes::{
        DataType, Date32Type, Decimal128Type, Decimal256Type, Field, Fields, Float64Type, Int64Type,
        IntervalDayTimeType, IntervalMonthDayNanoType, IntervalUnit, IntervalYearMonthType, TimeUnit,
    },
};
use bqferry_model::{
    Result, Type, arrow_form,
    text::{self, Interval},
};

use super::{
    changed_type, list_parts,
    whole::{nanos_in, unpack},
};

/// A scalar in its text form, and anything else as JSON. The array must be unpacked, and the value not NULL.
pub fn text(field: &Field, array: &ArrayRef, row: usize, out: &mut Vec<u8>) -> Result<()> {
    let nanos = |unit: &TimeUnit| -> Result<i128> {
        let ticks = cast(&array.slice(row, 1), &DataType::Int64)?.as_primitive::<Int64Type>().value(0);
        Ok(i128::from(ticks) * i128::from(nanos_in(unit)))
    };
    match array.data_type() {
        DataType::Boolean => text::print_bool(array.as_boolean().value(row), out),
        DataType::Int64 => text::print_int(array.as_primitive::<Int64Type>().value(row), out),
        DataType::Float64 => text::print_float(array.as_primitive::<Float64Type>().value(row), out),
        DataType::Decimal128(_, scale) => {
            decimal(array.as_primitive::<Decimal128Type>().value(row), *scale, text::print_numeric, out);
        }
        DataType::Decimal256(_, scale) => {
            decimal(array.as_primitive::<Decimal256Type>().value(row), *scale, text::print_bignumeric, out);
        }
        DataType::Utf8 => out.extend_from_slice(array.as_string::<i32>().value(row).as_bytes()),
        DataType::Binary if stands_for(field, &Type::STRING) => {
            let start = out.len();
            hex(array, row, out);
            [20, 16, 12, 8].into_iter().for_each(|at| out.insert(start + at, b'-'));
        }
        DataType::Binary => text::print_bytes(array.as_binary::<i32>().value(row), out),
        DataType::Date32 => match array.as_primitive::<Date32Type>().value(row) {
            days if text::DATE_RANGE.contains(&days) => text::print_date(days, out),
            days => out.extend(format!("day {days} from 1970, outside the years 1 to 9999").bytes()),
        },
        DataType::Date64 => {
            moment(nanos(&TimeUnit::Millisecond)?, out);
            out.truncate(out.strip_suffix(b"T00:00:00").map_or(out.len(), <[u8]>::len));
        }
        DataType::Time32(unit) | DataType::Time64(unit) => match nanos(unit)? {
            nanos if (0..i128::from(text::MICROS_PER_DAY) * 1000).contains(&nanos) => {
                with_nanos(nanos, text::print_time, out);
            }
            nanos => out.extend(format!("{nanos} ns after midnight").bytes()),
        },
        DataType::Timestamp(unit, zone) => {
            if moment(nanos(unit)?, out) && zone.is_some() {
                out.push(b'Z');
            }
        }
        DataType::Duration(unit) => interval(0, 0, nanos(unit)?, out),
        DataType::Interval(IntervalUnit::YearMonth) => {
            interval(array.as_primitive::<IntervalYearMonthType>().value(row), 0, 0, out);
        }
        DataType::Interval(IntervalUnit::DayTime) => {
            let value = array.as_primitive::<IntervalDayTimeType>().value(row);
            interval(0, value.days, i128::from(value.milliseconds) * 1_000_000, out);
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let value = array.as_primitive::<IntervalMonthDayNanoType>().value(row);
            interval(value.months, value.days, value.nanoseconds.into(), out);
        }
        other if other.is_nested() => json(field, array, row, out)?,
        _ => return Err(changed_type()),
    }
    Ok(())
}

pub fn json(field: &Field, array: &ArrayRef, row: usize, out: &mut Vec<u8>) -> Result<()> {
    let value = unpack(&array.slice(row, 1))?;
    match (field.data_type(), arrow_form::element_of(field.data_type())) {
        _ if value.logical_null_count() > 0 => out.extend_from_slice(b"null"),
        (DataType::Struct(fields), _) => {
            object(fields, value.as_struct_opt().ok_or_else(changed_type)?.columns(), 0, out)?;
        }
        (DataType::Union(fields, _), _) => {
            let union = value.as_union_opt().ok_or_else(changed_type)?;
            let (_, branch) = fields.iter().find(|(id, _)| *id == union.type_id(0)).ok_or_else(changed_type)?;
            json(branch, &union.value(0), 0, out)?;
        }
        (DataType::Map(entries, _), _) => {
            let (DataType::Struct(fields), Some(map)) = (entries.data_type(), value.as_map_opt()) else {
                return Err(changed_type());
            };
            let entries = map.value(0);
            let keys = unpack(entries.column(0))?;
            enclose(*b"{}", entries.len(), out, |index, out| {
                quoted(&fields[0], &keys, index, out)?;
                out.push(b':');
                json(&fields[1], entries.column(1), index, out)
            })?;
        }
        (_, Some(item)) => {
            let (_, items) = list_parts(&value)?;
            enclose(*b"[]", items.len(), out, |index, out| json(item, &items, index, out))?;
        }
        _ => match value.data_type() {
            DataType::Float64 if !value.as_primitive::<Float64Type>().value(0).is_finite() => {
                quoted(field, &value, 0, out)?;
            }
            ty if ty.is_numeric() || *ty == DataType::Boolean || stands_for(field, &Type::Json) => {
                text(field, &value, 0, out)?;
            }
            ty if ty.is_nested() => return Err(changed_type()),
            _ => quoted(field, &value, 0, out)?,
        },
    }
    Ok(())
}

pub fn object(fields: &Fields, columns: &[ArrayRef], row: usize, out: &mut Vec<u8>) -> Result<()> {
    enclose(*b"{}", fields.len(), out, |index, out| {
        quote(fields[index].name(), out);
        out.push(b':');
        json(&fields[index], columns.get(index).ok_or_else(changed_type)?, row, out)
    })
}

pub fn hex(array: &ArrayRef, row: usize, out: &mut Vec<u8>) {
    let mut digits = String::new();
    array.as_binary::<i32>().value(row).iter().for_each(|byte| _ = write!(digits, "{byte:02x}"));
    out.extend_from_slice(digits.as_bytes());
}

fn stands_for(field: &Field, ty: &Type) -> bool {
    !field.metadata().is_empty() && arrow_form::field_from_arrow(field).is_ok_and(|field| field.ty == *ty)
}

fn enclose(
    [open, close]: [u8; 2],
    count: usize,
    out: &mut Vec<u8>,
    mut print: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for index in 0..count {
        out.extend((index > 0).then_some(b','));
        print(index, out)?;
    }
    out.push(close);
    Ok(())
}

fn quoted(field: &Field, array: &ArrayRef, row: usize, out: &mut Vec<u8>) -> Result<()> {
    let mut plain = Vec::new();
    text(field, array, row, &mut plain)?;
    quote(&String::from_utf8_lossy(&plain), out);
    Ok(())
}

fn quote(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a vector takes any write");
}

fn decimal<T>(value: T, scale: i8, print: fn(T, u8, &mut Vec<u8>), out: &mut Vec<u8>) {
    print(value, scale.max(0) as u8, out);
    if scale < 0 {
        out.extend(format!("e{}", scale.unsigned_abs()).bytes());
    }
}

/// Returns whether it lies within BigQuery's years.
fn moment(nanos: i128, out: &mut Vec<u8>) -> bool {
    let valid = i64::try_from(nanos.div_euclid(1000)).is_ok_and(|micros| text::MICROS_RANGE.contains(&micros));
    if valid {
        with_nanos(nanos, text::print_datetime, out);
    } else {
        out.extend(format!("second {} from 1970, outside the years 1 to 9999", nanos / 1_000_000_000).bytes());
    }
    valid
}

fn with_nanos(nanos: i128, print: fn(i64, &mut Vec<u8>), out: &mut Vec<u8>) {
    if nanos % 1000 == 0 {
        return print((nanos / 1000) as i64, out);
    }
    print(nanos.div_euclid(1_000_000_000) as i64 * 1_000_000, out);
    out.extend(format!(".{:09}", nanos.rem_euclid(1_000_000_000)).bytes());
}

fn interval(months: i32, days: i32, nanos: i128, out: &mut Vec<u8>) {
    match Interval::new(months.into(), days.into(), nanos / 1000) {
        Ok(interval) if nanos % 1000 == 0 => interval.print(out),
        _ => {
            out.extend(format!("P{months}M{days}DT").bytes());
            text::print_numeric(nanos, 9, out);
            out.push(b'S');
        }
    }
}
