//! The one Arrow form of each type, which every [`Chunk`](crate::Chunk) holds.
//!
//! It is the form that Storage Read delivers, with one exception: INTERVAL is its canonical text, because
//! Arrow's interval overflows at about 2.5 million hours and BigQuery's goes on to 87.8 million.

use std::{collections::HashMap, sync::Arc};

use arrow::datatypes::{self as arrow_types, DataType, Fields, SchemaRef, TimeUnit};

use crate::{Digits, Error, Field, Mode, RangeOf, Result, Schema, Type};

pub const EXTENSION_KEY: &str = "ARROW:extension:name";
const RANGE_KEY: &str = "google:sqlType";

pub fn schema(schema: &Schema) -> SchemaRef {
    Arc::new(arrow_types::Schema::new(fields(&schema.fields)))
}

pub fn fields(fields: &[Field]) -> Fields {
    fields.iter().map(field).collect()
}

pub fn field(field: &Field) -> arrow_types::Field {
    match field.mode {
        Mode::Repeated => arrow_types::Field::new_list(&field.name, item(&field.ty), false),
        mode => tagged(&field.name, &field.ty, mode == Mode::Nullable),
    }
}

/// The element of an ARRAY of this type.
pub fn item(ty: &Type) -> arrow_types::Field {
    tagged("item", ty, true)
}

/// The two bounds of a RANGE, each NULL when unbounded.
pub fn range_bounds(of: RangeOf) -> [Field; 2] {
    ["start", "end"].map(|name| Field::new(name, of.element()))
}

pub fn data_type(ty: &Type) -> DataType {
    match ty {
        Type::Bool => DataType::Boolean,
        Type::Int64 => DataType::Int64,
        Type::Float64 => DataType::Float64,
        Type::Numeric(digits) => DataType::Decimal128(digits.precision, digits.scale as i8),
        // Arrow declares at most 76 digits, but its 256 bits hold every BIGNUMERIC. Never validate these arrays.
        Type::BigNumeric(digits) => DataType::Decimal256(digits.precision.min(76), digits.scale as i8),
        Type::String(_) | Type::Geography | Type::Json | Type::Interval => DataType::Utf8,
        Type::Bytes(_) => DataType::Binary,
        Type::Date => DataType::Date32,
        Type::Time => DataType::Time64(TimeUnit::Microsecond),
        Type::DateTime => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Type::Range(of) => DataType::Struct(fields(&range_bounds(*of))),
        Type::Struct(children) => DataType::Struct(fields(children)),
    }
}

/// Marks the types that share an Arrow type with another, as BigQuery marks them.
fn tagged(name: &str, ty: &Type, nullable: bool) -> arrow_types::Field {
    let tag = match ty {
        Type::Geography => Some((EXTENSION_KEY, "google:sqlType:geography")),
        Type::Json => Some((EXTENSION_KEY, "google:sqlType:json")),
        Type::Interval => Some((EXTENSION_KEY, "google:sqlType:interval")),
        Type::Range(_) => Some((RANGE_KEY, "range")),
        _ => None,
    };
    let metadata: HashMap<String, String> = tag.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    arrow_types::Field::new(name, data_type(ty), nullable).with_metadata(metadata)
}

/// The BigQuery schema that holds the values of any Arrow schema exactly.
pub fn from_arrow(schema: &arrow_types::Schema) -> Result<Schema> {
    fields_from_arrow(schema.fields()).map(Schema::new)
}

fn fields_from_arrow(fields: &Fields) -> Result<Vec<Field>> {
    fields.iter().map(|field| field_from_arrow(field)).collect()
}

pub fn field_from_arrow(field: &arrow_types::Field) -> Result<Field> {
    let (ty, mode) = match element_of(field.data_type()) {
        // BigQuery has no array of arrays, but JSON holds one.
        Some(element) if element_of(element.data_type()).is_some() => (Ok(Type::Json), Mode::Repeated),
        Some(element) => (type_from_arrow(element, element.data_type()), Mode::Repeated),
        None if field.is_nullable() => (type_from_arrow(field, field.data_type()), Mode::Nullable),
        None => (type_from_arrow(field, field.data_type()), Mode::Required),
    };
    let ty = ty.map_err(|error| error.at(format!("column `{}`", field.name())))?;
    Ok(Field::new(field.name(), ty).with_mode(mode))
}

/// The items of any kind of list, or the entries of a map.
pub fn element_of(data_type: &DataType) -> Option<&arrow_types::Field> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => Some(item),
        FixedSizeList(item, _) | Map(item, _) => Some(item),
        _ => None,
    }
}

fn type_from_arrow(field: &arrow_types::Field, data_type: &DataType) -> Result<Type> {
    use DataType::*;
    let tag = |key: &str| field.metadata().get(key).map(String::as_str);
    // Their stored form says nothing without the program that made it.
    if let (Some(name @ "pandas.period"), _)
    | (Some(name @ "arrow.opaque"), Binary | LargeBinary | FixedSizeBinary(_)) = (tag(EXTENSION_KEY), data_type)
    {
        return Err(Error::invalid(format!("BigQuery has no type for {name}"))
            .remedy("convert the column to a time, a number or text in the program that made it"));
    }
    Ok(match data_type {
        Null => Type::STRING,
        Boolean => Type::Bool,
        Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => Type::Int64,
        UInt64 => Type::NUMERIC,
        Float16 | Float32 | Float64 => Type::Float64,
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale) => {
            decimal_holding(*precision, *scale)
        }
        Decimal256(precision, scale) => decimal_holding(*precision, *scale),
        Utf8 | LargeUtf8 | Utf8View => match tag(EXTENSION_KEY) {
            Some("google:sqlType:geography") => Type::Geography,
            Some("google:sqlType:json" | "arrow.json") => Type::Json,
            Some("google:sqlType:interval") => Type::Interval,
            Some("google:sqlType:datetime") => Type::DateTime,
            _ => Type::STRING,
        },
        FixedSizeBinary(16) if tag(EXTENSION_KEY) == Some("arrow.uuid") => Type::STRING,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Type::BYTES,
        Date32 | Date64 => Type::Date,
        Time32(_) | Time64(_) => Type::Time,
        Timestamp(_, None) => Type::DateTime,
        Timestamp(_, Some(_)) => Type::Timestamp,
        Duration(_) | Interval(_) => Type::Interval,
        Union(..) => Type::Json,
        Struct(children) if children.is_empty() => Type::Json,
        Struct(children) => {
            let children = fields_from_arrow(children)?;
            match children.first().and_then(|start| RangeOf::of(&start.ty)) {
                Some(of) if tag(RANGE_KEY) == Some("range") && children.len() == 2 => Type::Range(of),
                _ => Type::Struct(children),
            }
        }
        Dictionary(_, values) => type_from_arrow(field, values)?,
        RunEndEncoded(_, values) => type_from_arrow(field, values.data_type())?,
        other => {
            return Err(Error::invalid(format!("BigQuery has no type for {other}"))
                .remedy("convert the column, or leave it out with --select"));
        }
    })
}

/// Where even BIGNUMERIC is narrower than the declaration, each value is checked as it is converted.
fn decimal_holding(precision: u8, scale: i8) -> Type {
    let Digits { precision: most, scale: most_scale } = Digits::NUMERIC;
    let whole_digits = i16::from(precision) - i16::from(scale);
    if scale <= most_scale as i8 && whole_digits <= (most - most_scale).into() {
        Type::NUMERIC
    } else {
        Type::BIGNUMERIC
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_survives_its_arrow_form() {
        use Type::*;
        let inner = Struct(vec![Field::new("doc", Json).with_mode(Mode::Required)]);
        let types = [Bool, Int64, Float64, Type::NUMERIC, Type::BIGNUMERIC, Type::STRING, Type::BYTES, Date, Time]
            .into_iter()
            .chain([DateTime, Timestamp, Geography, Json, Interval, Range(RangeOf::DateTime), inner]);
        let modes = [Mode::Nullable, Mode::Required, Mode::Repeated];
        let original =
            Schema::new(types.flat_map(|ty| modes.map(|m| Field::new("f", ty.clone()).with_mode(m))).collect());
        assert_eq!(from_arrow(&schema(&original)).unwrap(), original);
    }

    #[test]
    fn foreign_types_get_a_type_that_holds_them() {
        let ty = |data_type| field_from_arrow(&arrow_types::Field::new("f", data_type, true)).unwrap().ty;
        assert_eq!(ty(DataType::UInt64), Type::NUMERIC);
        assert_eq!(ty(DataType::Decimal128(15, 2)), Type::NUMERIC);
        assert_eq!(ty(DataType::Decimal128(38, 0)), Type::BIGNUMERIC);
        assert_eq!(ty(DataType::Decimal128(20, 10)), Type::BIGNUMERIC);
    }
}
