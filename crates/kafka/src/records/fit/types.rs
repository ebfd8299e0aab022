//! The BigQuery type of each of Connect's, and the form in which its values convert to an existing column.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, Decimal128Array, make_array},
    datatypes::{self as arrow_types, DataType, Date32Type, Int64Type, TimeUnit},
};
use bqferry_model::{Digits, Type, arrow_form};

use crate::records::{
    data::{
        Attempt, Column, Members, Node, Scalar, Ty, decimal_text,
        schema::{Clock, DEBEZIUM_TIMESTAMP, PROTOBUF_DECIMAL, VARIABLE_DECIMAL, ZONED_TIMESTAMP},
        unscaled,
    },
    settings::{Decimals, Settings},
};

/// `None` if the column is to be an array or a record.
pub fn leaf(settings: &Settings, column: &Column, held: Option<&Type>) -> Attempt<Option<(Type, ArrayRef)>> {
    let node = &column.node;
    let as_record = |mode| held.map_or(mode == Decimals::Record, |held| matches!(held, Type::Struct(_)));
    let ty = match &node.ty {
        Ty::Bool => Type::Bool,
        Ty::Int if let Some(clock) = node.clock() => return time(settings, column, clock, held).map(Some),
        Ty::Int => Type::Int64,
        Ty::Float32 | Ty::Float64 | Ty::Number => Type::Float64,
        Ty::String if node.is(ZONED_TIMESTAMP) => Type::Timestamp,
        Ty::String => Type::STRING,
        Ty::Decimal { .. } if as_record(settings.decimals) => return Ok(None),
        &Ty::Decimal { precision, scale } if !matches!(held, Some(Type::Bytes(_))) => {
            return Ok(Some((decimal_type(settings.decimals, precision, scale)?, decimals(column, scale)?)));
        }
        Ty::Bytes | Ty::Decimal { .. } => Type::BYTES,
        Ty::Json | Ty::Loose => Type::Json,
        Ty::Parsed(ty) => ty.clone(),
        Ty::Struct(_) if node.is(VARIABLE_DECIMAL) || node.is(PROTOBUF_DECIMAL) => {
            let mode = if node.is(VARIABLE_DECIMAL) { settings.variable_decimals } else { settings.decimals };
            let ty = if mode == Decimals::Exact { Type::BIGNUMERIC } else { decimal_type(mode, None, 0)? };
            return if as_record(mode) { Ok(None) } else { Ok(Some((ty, variable_decimals(column)?))) };
        }
        Ty::Array(_) | Ty::Map(_) | Ty::Struct(_) => return Ok(None),
    };
    Ok(Some((ty, column.array.clone())))
}

/// The fields of a struct, or of a decimal that is stored as a record.
pub fn record_members(column: &Column) -> Attempt<Members> {
    let Ty::Decimal { scale, .. } = column.node.ty else { return column.members() };
    let scales = column.map(Node::required(Ty::Int), |_| Ok(Scalar::Int(scale.into())))?;
    let values = Column { node: Node::required(Ty::Bytes), array: column.array.clone() };
    Ok(vec![("scale".into(), scales), ("value".into(), values)])
}

fn time(settings: &Settings, column: &Column, clock: Clock, held: Option<&Type>) -> Attempt<(Type, ArrayRef)> {
    use TimeUnit::*;
    let is_count = match (held, clock) {
        (Some(held), _) => matches!(held, Type::Int64 | Type::Float64 | Type::Numeric(_) | Type::BigNumeric(_)),
        (None, Clock::Time(Nanosecond) | Clock::Instant(Nanosecond) | Clock::Local(Nanosecond)) => true,
        (None, _) if column.node.is(DEBEZIUM_TIMESTAMP) => settings.debezium_integers,
        // Only Avro's own logical types have no package.
        (None, _) => settings.avro_integers && column.node.name.as_ref().is_some_and(|name| !name.contains('.')),
    };
    let ticks = column.array.as_primitive::<Int64Type>();
    let retyped = |array: &dyn Array, to| array.to_data().into_builder().data_type(to).build().map(make_array);
    Ok(match clock {
        _ if is_count => (Type::Int64, column.array.clone()),
        // What is out of range stays so, and is refused with the other dates that BigQuery lacks.
        Clock::Date => (
            Type::Date,
            Arc::new(ticks.unary::<_, Date32Type>(|days| days.clamp(i32::MIN.into(), i32::MAX.into()) as i32)),
        ),
        Clock::Time(Millisecond) => {
            let micros = ticks.unary::<_, Int64Type>(|millis| millis.saturating_mul(1000));
            (Type::Time, retyped(&micros, DataType::Time64(Microsecond))?)
        }
        Clock::Time(unit) => (Type::Time, retyped(ticks, DataType::Time64(unit))?),
        Clock::Instant(unit) if !matches!(held, Some(Type::DateTime | Type::Date)) => {
            (Type::Timestamp, retyped(ticks, DataType::Timestamp(unit, Some("UTC".into())))?)
        }
        Clock::Instant(unit) | Clock::Local(unit) => (Type::DateTime, retyped(ticks, DataType::Timestamp(unit, None))?),
    })
}

fn decimal_type(mode: Decimals, precision: Option<u32>, scale: i32) -> Attempt<Type> {
    // The declared digits become the column's parameters where BigQuery allows them.
    let digits = |plain: Digits, most_whole: u8| {
        let declared = Digits { precision: precision?.try_into().ok()?, scale: scale.try_into().ok()? };
        let whole = declared.precision.checked_sub(declared.scale)?;
        (declared.precision > 0 && declared.scale <= plain.scale && whole <= most_whole).then_some(declared)
    };
    Ok(match mode {
        Decimals::Float => Type::Float64,
        Decimals::Numeric => Type::Numeric(digits(Digits::NUMERIC, 29).unwrap_or(Digits::NUMERIC)),
        Decimals::BigNumeric => Type::BigNumeric(digits(Digits::BIGNUMERIC, 38).unwrap_or(Digits::BIGNUMERIC)),
        Decimals::Exact | Decimals::Record => {
            let declared = DataType::Decimal256(precision.unwrap_or(1).min(255) as u8, scale.clamp(-127, 127) as i8);
            arrow_form::field_from_arrow(&arrow_types::Field::new("", declared, true))?.ty
        }
    })
}

/// As Arrow's decimals where those hold them all, which is far quicker than text.
fn decimals(column: &Column, scale: i32) -> Attempt<ArrayRef> {
    let bytes = column.array.as_binary::<i32>();
    let (mut values, data) = (Vec::with_capacity(bytes.len()), bytes.value_data());
    for (row, ends) in bytes.value_offsets().windows(2).enumerate() {
        values.push(match &data[ends[0] as usize..ends[1] as usize] {
            [first, rest @ ..] if rest.len() < 8 => {
                rest.iter().fold(i64::from(first.cast_signed()), |value, &byte| value << 8 | i64::from(byte)).into()
            }
            long if let Some(wide) = unscaled(long) => i128::from_be_bytes(wide),
            _ if bytes.is_null(row) => 0,
            _ => break,
        });
    }
    if values.len() == bytes.len() && (0..=38).contains(&scale) {
        let values = Decimal128Array::new(values.into(), bytes.nulls().cloned());
        return Ok(Arc::new(values.with_data_type(DataType::Decimal128(38, scale as i8))));
    }
    let text = |value| decimal_text(value, scale.into()).map(|text| Scalar::Text(text.into()));
    Ok(Column::collect(Node::optional(Ty::String), bytes.iter().map(|value| value.map(text).transpose()))?.array)
}

fn variable_decimals(column: &Column) -> Attempt<ArrayRef> {
    let members = column.members()?;
    let part = |name: &str, row| members.iter().find(|member| *member.0 == *name).and_then(|member| member.1.get(row));
    let text = |row| match (part("scale", row), part("value", row)) {
        _ if column.array.is_null(row) => Ok(None),
        (Some(Scalar::Int(scale)), Some(Scalar::Bytes(value))) => {
            Ok(Some(Scalar::Text(decimal_text(value, scale)?.into())))
        }
        _ => Err("a decimal without its scale or its value".into()),
    };
    Ok(Column::collect(Node::optional(Ty::String), (0..column.len()).map(text))?.array)
}
