//! Which Arrow columns fit which BigQuery types, for Avro and Parquet loads and Arrow appends.

use super::rows::range_fields;
use super::unreadable;
use crate::error::{Error, Result};
use crate::rest;
use crate::settings::Settings;
use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options, filter, is_not_null};
use arrow::datatypes::{DataType, Field as ArrowField, Fields, IntervalUnit, SchemaRef, TimeUnit};
use bqferry_sandbox_sql::{Field, Rows, Schema, Type, Value, build_column};
use serde_json::Value as Json;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Avro,
    Parquet { list_inference: bool, has_int96: bool },
    Append,
}

/// Files as their library decoded them.
pub struct Decoded {
    pub source: Source,
    /// That of the last file.
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

/// Without a `stated` schema the files give their own, which takes its scalar types from the `table` if there is one.
pub fn load(
    decoded: Decoded,
    config: &Json,
    stated: Option<Schema>,
    table: Option<&Schema>,
    settings: Settings,
) -> Result<Rows> {
    let rules = Rules { source: decoded.source, settings };
    let decimals: Vec<_> =
        rest::items(&config["decimalTargetTypes"]).iter().filter_map(|name| Type::scalar(name.as_str()?)).collect();
    let inferred = || rules.infer(decoded.schema.fields(), table.map_or(&[], |table| &table.fields), &decimals);
    let schema = stated.map_or_else(|| inferred().map(|fields| Schema { fields }), Ok)?;
    schema.validate()?;
    let batches = std::iter::once(RecordBatch::new_empty(decoded.schema.clone())).chain(decoded.batches);
    let batches = batches.map(|batch| {
        schema.conform(&rules.fit(&schema, batch)?).map_err(|error| unreadable(Error::from(error).message))
    });
    Ok(Rows { batches: batches.collect::<Result<_>>()?, schema })
}

#[derive(Clone, Copy)]
pub struct Rules {
    pub source: Source,
    pub settings: Settings,
}

fn is_json(field: &ArrowField) -> bool {
    field.metadata().get("sqlType").is_some_and(|name| name == "\"JSON\"")
}

fn list_of(items: ArrayRef, offsets: OffsetBuffer<i32>, like: &dyn Array) -> Result<ArrayRef> {
    let item = Arc::new(ArrowField::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, offsets, items, like.nulls().cloned())?))
}

fn record_of(name: &str, column: ArrayRef) -> ArrayRef {
    Arc::new(StructArray::from(vec![(Arc::new(ArrowField::new(name, column.data_type().clone(), true)), column)]))
}

impl Rules {
    fn sees_list_wrappers(self) -> bool {
        matches!(self.source, Source::Parquet { list_inference: false, .. })
    }

    fn has_int96(self) -> bool {
        matches!(self.source, Source::Parquet { has_int96: true, .. })
    }

    fn infer(self, columns: &Fields, table: &[Field], decimals: &[Type]) -> Result<Vec<Field>> {
        let field = |column: &Arc<ArrowField>| {
            let known = table.iter().find(|field| field.is_named(column.name())).map(|field| field.ty.element());
            let ty = self.infer_type(column, known, decimals)?;
            Ok(Field {
                required: !column.is_nullable() && !matches!(ty, Type::Array(_)),
                ..Field::new(column.name(), ty)
            })
        };
        columns.iter().map(field).collect()
    }

    fn infer_type(self, column: &ArrowField, known: Option<&Type>, decimals: &[Type]) -> Result<Type> {
        use DataType as D;
        let members = |fields| self.infer(fields, known.map_or(&[], Type::fields), decimals).map(Type::Struct);
        Ok(match (column.data_type(), known) {
            (D::Struct(fields), _) => members(fields)?,
            (D::List(item), _) if self.sees_list_wrappers() => {
                let repeated = Type::Array(Box::new(members(&vec![item.clone()].into())?));
                Type::Struct(vec![Field::new("list", repeated)])
            }
            (D::List(item) | D::Map(item, _), _) => Type::Array(Box::new(self.infer_type(item, known, decimals)?)),
            (_, Some(known)) => known.clone(),
            (D::Boolean, _) => Type::Bool,
            (D::Utf8, _) if is_json(column) => Type::Json,
            (D::Utf8 | D::Dictionary(..), _) => Type::String,
            (D::Binary | D::FixedSizeBinary(_), _) => Type::Bytes,
            (D::Date32, _) => Type::Date,
            (D::Timestamp(TimeUnit::Nanosecond, _), _) if self.has_int96() => Type::Timestamp,
            (D::Timestamp(TimeUnit::Nanosecond, _) | D::Time64(TimeUnit::Nanosecond) | D::Null, _) => Type::Int64,
            (D::Time32(_) | D::Time64(_), _) => Type::Time,
            (D::Timestamp(_, None), _) if self.source == Source::Avro => Type::Datetime,
            (D::Timestamp(..), _) => Type::Timestamp,
            (D::Decimal128(precision, scale) | D::Decimal256(precision, scale), _) => {
                let (whole, scale) = (i16::from(*precision) - i16::from(*scale), *scale);
                let widths = [(Type::Numeric, 29, 9), (Type::BigNumeric, 38, 38), (Type::String, i16::MAX, i8::MAX)];
                let mut listed = widths.into_iter().filter(|(ty, ..)| decimals.contains(ty));
                let fitting =
                    listed.clone().find(|(_, most_whole, most_scale)| whole <= *most_whole && scale <= *most_scale);
                fitting.or(listed.next_back()).map_or(Type::Numeric, |(ty, ..)| ty)
            }
            (other, _) if other.is_integer() => Type::Int64,
            (other, _) if other.is_floating() => Type::Float64,
            (other, _) => return Err(unreadable(format!("Field {} has the unsupported type {other}", column.name()))),
        })
    }

    /// The batch with the Arrow types that `Schema::conform` takes. Columns that the schema lacks are dropped.
    pub fn fit(self, schema: &Schema, batch: RecordBatch) -> Result<RecordBatch> {
        Ok(self.record(&schema.fields, &batch.into())?.into())
    }

    fn record(self, fields: &[Field], record: &StructArray) -> Result<StructArray> {
        let (mut names, mut columns) = (Vec::new(), Vec::new());
        for (given, column) in record.fields().iter().zip(record.columns()) {
            if let Some(field) = fields.iter().find(|field| field.is_named(given.name())) {
                let column = self.column(&field.name, &field.ty, given, column)?;
                names.push(ArrowField::new(&field.name, column.data_type().clone(), true));
                columns.push(column);
            }
        }
        Ok(StructArray::try_new_with_length(names.into(), columns, record.nulls().cloned(), record.len())?)
    }

    fn column(self, name: &str, ty: &Type, given: &ArrowField, column: &ArrayRef) -> Result<ArrayRef> {
        use DataType as D;
        let checked = |column: &ArrayRef, to: &DataType| {
            let options = CastOptions { safe: false, ..CastOptions::default() };
            cast_with_options(column, to, &options).map_err(|error| unreadable(format!("Field {name}: {error}")))
        };
        match (ty, column.data_type()) {
            (_, D::Null) => Ok(new_null_array(&ty.arrow(), column.len())),
            // The schema's field is looked for above the file's wrapper records, and is not found.
            (Type::Array(_), D::List(_)) if self.sees_list_wrappers() => Ok(new_null_array(&ty.arrow(), column.len())),
            (Type::Struct(wrapper), D::List(item)) if self.sees_list_wrappers() && wrapper[0].is_named("list") => {
                let list = column.as_list::<i32>();
                let items =
                    self.column(name, wrapper[0].ty.element(), item, &record_of(item.name(), list.values().clone()))?;
                Ok(record_of("list", list_of(items, list.offsets().clone(), column)?))
            }
            (Type::Array(element), D::List(item)) => {
                let list = column.as_list::<i32>();
                let items = self.column(name, element, item, list.values())?;
                if !self.settings.drop_null_elements || self.source == Source::Append {
                    return list_of(items, list.offsets().clone(), column);
                }
                let span = list.value_offsets()[0] as usize..list.value_offsets()[list.len()] as usize;
                let lengths =
                    (0..list.len()).map(|row| list.value(row)).map(|row| row.len() - row.logical_null_count());
                let items = items.slice(span.start, span.len());
                list_of(filter(&items, &is_not_null(&items)?)?, OffsetBuffer::from_lengths(lengths), column)
            }
            (Type::Array(element), D::Map(entry, _)) => {
                let map = column.as_map();
                let entries: ArrayRef = Arc::new(map.entries().clone());
                list_of(self.column(name, element, entry, &entries)?, map.offsets().clone(), column)
            }
            (Type::Struct(fields), D::Struct(_)) => Ok(Arc::new(self.record(fields, column.as_struct())?)),
            (Type::Range(bound), D::Struct(_)) if self.source == Source::Append => {
                Ok(Arc::new(self.record(&range_fields(bound), column.as_struct())?))
            }
            (Type::Geography, D::Binary) if matches!(self.source, Source::Parquet { .. }) => {
                let shapes = column.as_binary::<i32>().iter().map(|wkb| wkb.map_or(Ok(Value::Null), Value::from_wkb));
                Ok(build_column(ty, shapes.collect::<Result<_, _>>()?))
            }
            (Type::Numeric | Type::BigNumeric, D::Decimal128(..) | D::Decimal256(..)) => Ok(column.clone()),
            (Type::Interval, D::Interval(IntervalUnit::MonthDayNano)) if self.source == Source::Append => {
                Ok(column.clone())
            }
            (_, D::Timestamp(unit, _)) if self.accepts(ty, given) && *ty != Type::Int64 => {
                // By way of an integer, so that no time zone shifts the value.
                let naive = checked(&checked(column, &D::Int64)?, &D::Timestamp(*unit, None))?;
                checked(&naive, &D::Timestamp(TimeUnit::Microsecond, None))
            }
            _ if self.accepts(ty, given) => checked(column, &ty.arrow()),
            (_, other) => {
                Err(unreadable(format!("Field {name} has incompatible types. Configured schema: {ty}; given: {other}")))
            }
        }
    }

    fn accepts(self, ty: &Type, given: &ArrowField) -> bool {
        use DataType as D;
        let (is_avro, is_append) = (self.source == Source::Avro, self.source == Source::Append);
        let is_lenient = is_append && self.settings.lenient_arrow_appends;
        match (ty, given.data_type()) {
            (Type::Bool, D::Boolean) | (Type::Date, D::Date32) => true,
            (Type::Int64, D::Timestamp(TimeUnit::Nanosecond, _) | D::Time64(TimeUnit::Nanosecond)) => !is_append,
            (Type::Int64, other) => other.is_integer(),
            (Type::Float64, other) => other.is_floating(),
            (Type::String | Type::Geography, D::Utf8) | (Type::Bytes, D::Binary) => true,
            (Type::String | Type::Geography | Type::Json, D::LargeUtf8 | D::Utf8View) => is_lenient,
            (Type::Bytes, D::LargeBinary | D::BinaryView) => is_lenient,
            (Type::String, D::Dictionary(..) | D::Decimal128(..) | D::Decimal256(..)) => !is_append,
            (Type::Bytes, D::FixedSizeBinary(_)) => !is_append,
            (Type::String, D::Binary) | (Type::Bytes, D::Utf8) => !is_append && !is_avro,
            (Type::Json, D::Utf8) => is_append || if is_avro { is_json(given) } else { self.settings.parquet_json },
            (Type::Time, D::Time32(_)) => !is_append,
            (Type::Time, D::Time64(unit)) => *unit == TimeUnit::Microsecond,
            (Type::Timestamp | Type::Datetime, D::Timestamp(unit, zone)) => {
                let is_mapped = match unit {
                    TimeUnit::Microsecond => true,
                    TimeUnit::Nanosecond => self.has_int96(),
                    _ => !is_append,
                };
                is_mapped && (!is_avro || zone.is_some() == (*ty == Type::Timestamp))
            }
            _ => false,
        }
    }
}
