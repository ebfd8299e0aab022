//! Bringing Arrow data into a schema's stored form, and from there to the form on the wire.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, IntervalMonthDayNanoArray, ListArray, RecordBatch, RecordBatchOptions, StructArray,
    new_empty_array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast, cast_with_options, max, min};
use arrow::datatypes::{
    DataType, Field as ArrowField, FieldRef, Fields, Int64Type, IntervalMonthDayNano, IntervalUnit,
    Schema as ArrowSchema, SchemaRef,
};

use crate::schema::same_name;
use crate::value::{bounds, values};
use crate::{Error, Field, Interval, Result, RowError, Schema, Type, Value, build_column};

impl Schema {
    /// Checks new rows and returns them in the stored form, or names the first fault.
    ///
    /// Columns match by name at every depth. A missing one is NULL (an empty array), an unknown one is a fault.
    /// Each must have the Arrow type of [`Type::arrow`], give or take nullability, metadata, time zone, decimal
    /// width (excess scale is rounded) and INTERVAL as MonthDayNano. JSON, GEOGRAPHY and INTERVAL are normalised.
    pub fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch, RowError> {
        let columns = conform_fields(&self.fields, &StructArray::from(batch.clone()))?;
        new_batch(self.arrow(), columns, batch.num_rows()).map_err(|error| fault(0, error))
    }

    /// [`Self::conform`] for rows that SQL computed, whose JSON, GEOGRAPHY and INTERVAL text is normal already.
    pub(crate) fn store(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        fn as_text(ty: &Type) -> Type {
            match ty {
                Type::Json | Type::Geography | Type::Interval => Type::String,
                Type::Array(element) => Type::Array(Box::new(as_text(element))),
                Type::Struct(fields) => Type::Struct(all_as_text(fields)),
                other => other.clone(),
            }
        }
        fn all_as_text(fields: &[Field]) -> Vec<Field> {
            fields.iter().map(|field| Field { ty: as_text(&field.ty), ..field.clone() }).collect()
        }
        self.adapt(&Self { fields: all_as_text(&self.fields) }.conform(batch)?)
    }

    /// One fault for each row that [`Self::conform`] would refuse.
    pub fn row_errors(&self, batch: &RecordBatch) -> Vec<RowError> {
        if self.conform(batch).is_ok() {
            return Vec::new();
        }
        let check = |row| self.conform(&batch.slice(row, 1)).err().map(|error| RowError { row, ..error });
        (0..batch.num_rows()).filter_map(check).collect()
    }

    /// Rows that were stored under an earlier or wider schema, under this one. Nothing is checked or copied.
    pub fn adapt(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        adapt(batch, &self.arrow())
    }

    /// The Arrow schema that Storage Read announces.
    pub fn wire_arrow(&self) -> SchemaRef {
        Arc::new(ArrowSchema::new(self.fields.iter().map(wire_field).collect::<Vec<_>>()))
    }

    /// Stored rows as Storage Read sends them. Fails on an INTERVAL that MonthDayNano cannot hold.
    pub fn to_wire(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.fields.iter().zip(batch.columns()).map(|(field, column)| wire_column(field, column));
        new_batch(self.wire_arrow(), columns.collect::<Result<_>>()?, batch.num_rows())
    }
}

pub(crate) fn new_batch(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

pub(crate) fn adapt(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if batch.schema_ref() == schema {
        return Ok(batch.clone());
    }
    let columns = adapt_fields(&StructArray::from(batch.clone()), schema.fields())?;
    new_batch(schema.clone(), columns, batch.num_rows())
}

fn child<'a>(record: &'a StructArray, name: &str, likely_at: usize) -> Option<&'a ArrayRef> {
    let fields = record.fields();
    let in_place = fields.get(likely_at).is_some_and(|field| field.name() == name).then_some(likely_at);
    Some(record.column(in_place.or_else(|| fields.iter().position(|field| same_name(field.name(), name)))?))
}

fn adapt_fields(record: &StructArray, fields: &Fields) -> Result<Vec<ArrayRef>> {
    let column = |(at, field): (usize, &FieldRef)| match child(record, field.name(), at) {
        Some(column) => adapt_column(column, field.data_type()),
        None => Ok(absent(field.data_type(), record.len())),
    };
    fields.iter().enumerate().map(column).collect()
}

fn adapt_column(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(match (column.data_type(), to) {
        (from, to) if from == to => column.clone(),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let children = adapt_fields(column.as_struct(), fields)?;
            Arc::new(StructArray::try_new(fields.clone(), children, column.nulls().cloned())?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let list = column.as_list::<i32>();
            let items = adapt_column(list.values(), item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), items, list.nulls().cloned())?)
        }
        _ => cast_with_options(column, to, &CastOptions { safe: false, ..Default::default() })?,
    })
}

/// The column of a field that the rows do not have.
fn absent(data_type: &DataType, rows: usize) -> ArrayRef {
    match data_type {
        DataType::List(item) => Arc::new(ListArray::new(
            item.clone(),
            OffsetBuffer::new_zeroed(rows),
            new_empty_array(item.data_type()),
            None,
        )),
        other => new_null_array(other, rows),
    }
}

/// The items that a list's rows refer to; a slice of a list shares the items of the whole.
pub(crate) fn list_items(list: &ListArray) -> ArrayRef {
    let offsets = list.value_offsets();
    list.values().slice(offsets[0] as usize, (offsets[list.len()] - offsets[0]) as usize)
}

fn fault(row: usize, message: impl ToString) -> RowError {
    RowError { row, field: String::new(), message: message.to_string() }
}

fn conform_fields(fields: &[Field], record: &StructArray) -> Result<Vec<ArrayRef>, RowError> {
    for (at, given) in record.fields().iter().enumerate() {
        if !fields.get(at).into_iter().chain(fields).any(|field| field.is_named(given.name())) {
            return Err(RowError {
                field: given.name().clone(),
                ..fault(0, format!("no such field: {}", given.name()))
            });
        }
    }
    let column = |(at, field): (usize, &Field)| {
        let stored = field.arrow();
        let given = child(record, &field.name, at).filter(|column| !column.data_type().is_null()).cloned();
        let column = given.unwrap_or_else(|| absent(stored.data_type(), record.len()));
        conform_column(field, stored.data_type(), &column, record.nulls()).map_err(|error| {
            let dot = if error.field.is_empty() { "" } else { "." };
            RowError { field: format!("{}{dot}{}", field.name, error.field), ..error }
        })
    };
    fields.iter().enumerate().map(column).collect()
}

fn conform_column(
    field: &Field,
    stored: &DataType,
    column: &ArrayRef,
    parent: Option<&NullBuffer>,
) -> Result<ArrayRef, RowError> {
    // Whatever lies under a NULL parent is not data, so it must not be judged.
    let column = match parent.filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => {
            let hidden = arrow::array::BooleanArray::new(!nulls.inner(), None);
            arrow::compute::nullif(column, &hidden).map_err(|error| fault(0, error))?
        }
        None => column.clone(),
    };
    let DataType::List(item) = stored else {
        if field.required && column.null_count() > parent.map_or(0, NullBuffer::null_count) {
            let row = (0..column.len()).find(|&row| column.is_null(row) && parent.is_none_or(|p| p.is_valid(row)));
            return Err(fault(row.unwrap_or(0), format!("Required field {} cannot be null", field.name)));
        }
        return conform_values(field, stored, &column);
    };
    if column.as_list_opt::<i32>().is_none() {
        return Err(fault(0, "This field is repeated, but its value is not an array"));
    }
    let column = empty_null_lists(&column).map_err(|error| fault(0, error))?;
    let list = column.as_list::<i32>();
    let offsets = OffsetBuffer::<i32>::from_lengths(list.offsets().lengths());
    let row_of = |item: usize| offsets.partition_point(|&offset| offset as usize <= item).saturating_sub(1);
    let items = list_items(list);
    if let Some(at) = items.logical_nulls().and_then(|nulls| nulls.iter().position(|valid| !valid)) {
        return Err(fault(row_of(at), "Array cannot have a null element"));
    }
    let items = conform_values(field, item.data_type(), &items)
        .map_err(|error| RowError { row: row_of(error.row), ..error })?;
    Ok(Arc::new(ListArray::try_new(item.clone(), offsets, items, None).map_err(|error| fault(0, error))?))
}

/// Arrow lets a NULL list span items, and `take` drops them.
pub(crate) fn empty_null_lists(column: &ArrayRef) -> Result<ArrayRef> {
    if column.null_count() == 0 {
        return Ok(column.clone());
    }
    Ok(arrow::compute::take(column, &arrow::array::UInt32Array::from_iter_values(0..column.len() as u32), None)?)
}

fn conform_values(field: &Field, stored: &DataType, column: &ArrayRef) -> Result<ArrayRef, RowError> {
    let ty = field.ty.element();
    let whole = |error: arrow::error::ArrowError| fault(0, error);
    let record = |fields: &[Field], arrow_fields: &Fields| -> Result<ArrayRef, RowError> {
        let children = conform_fields(fields, column.as_struct())?;
        Ok(Arc::new(StructArray::try_new(arrow_fields.clone(), children, column.nulls().cloned()).map_err(whole)?))
    };
    let column = match (ty, column.data_type(), stored) {
        _ if column.null_count() == column.len() => return Ok(new_null_array(stored, column.len())),
        (Type::Struct(fields), DataType::Struct(_), DataType::Struct(to)) => record(fields, to)?,
        (Type::Range(bound), DataType::Struct(_), DataType::Struct(to)) => {
            record(&["start", "end"].map(|name| Field::new(name, (**bound).clone())), to)?
        }
        (Type::Interval, DataType::Interval(IntervalUnit::MonthDayNano), _) => column.clone(),
        (_, from, to) if from == to => column.clone(),
        (_, DataType::Timestamp(from, _), DataType::Timestamp(to, _)) if from == to => {
            cast(&cast(column, &DataType::Int64).map_err(whole)?, stored).map_err(whole)?
        }
        (Type::Numeric | Type::BigNumeric, DataType::Decimal128(..) | DataType::Decimal256(..), _) => {
            let narrowed = cast(column, stored).map_err(whole)?;
            if narrowed.null_count() > column.null_count() {
                let row = (0..column.len()).find(|&row| narrowed.is_null(row) && column.is_valid(row));
                return Err(fault(row.unwrap_or(0), format!("Value is out of range for its {ty} column")));
            }
            narrowed
        }
        (_, from, _) => return Err(fault(0, format!("Cannot store Arrow type {from} in a column of type {ty}"))),
    };
    if !needs_each_value_checked(field, &column).map_err(|error| fault(0, error))? {
        return Ok(column);
    }
    let checked = values(&column, ty).into_iter().enumerate();
    let checked = checked.map(|(row, value)| check_value(field, value).map_err(|error| fault(row, error)));
    let checked = checked.collect::<Result<Vec<_>, _>>()?;
    Ok(if matches!(ty, Type::Json | Type::Geography | Type::Interval) { build_column(ty, checked) } else { column })
}

/// Clears most columns with Arrow's kernels alone.
fn needs_each_value_checked(field: &Field, column: &ArrayRef) -> Result<bool> {
    let ty = field.ty.element();
    if let Some(range) = bounds(ty) {
        let numbers = cast(column, &DataType::Int64)?;
        let numbers = numbers.as_primitive::<Int64Type>();
        return Ok([min(numbers), max(numbers)].into_iter().flatten().any(|number| !range.contains(&number)));
    }
    Ok(match column.data_type() {
        DataType::Decimal128(precision, _) => {
            column.as_primitive::<arrow::datatypes::Decimal128Type>().validate_decimal_precision(*precision).is_err()
        }
        DataType::Decimal256(..) => field.precision.is_some(),
        _ => field.max_length.is_some() || matches!(ty, Type::Json | Type::Geography | Type::Interval | Type::Range(_)),
    })
}

fn check_value(field: &Field, value: Value) -> Result<Value> {
    let length = match &value {
        Value::Json(text) | Value::Geography(text) => return Value::parse(text, field.ty.element()),
        // An INTERVAL whose text cannot be read comes as a string.
        Value::String(text) if *field.ty.element() == Type::Interval => return Value::parse(text, &Type::Interval),
        Value::String(text) => text.chars().count(),
        Value::Bytes(bytes) => bytes.len(),
        _ => 0,
    };
    if let Some(max) = field.max_length.filter(|&max| length as u64 > max) {
        let ty = field.ty.element();
        return Err(Error::invalid(format!(
            "{ty}({max}) has maximum length {max} but got a value with length {length}"
        )));
    }
    if let (Some(precision), false) = (field.precision, value.is_null()) {
        let text = value.to_string();
        let whole = text.trim_start_matches(['-', '0']).split('.').next().unwrap_or_default();
        if whole.len() > usize::from(precision - field.scale.unwrap_or(0)) {
            return Err(Error::invalid(format!("Value {text} is out of range for precision {precision}")));
        }
    }
    value.checked()
}

fn wire_field(field: &Field) -> ArrowField {
    let element = match field.ty.element() {
        Type::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
        Type::Struct(fields) => DataType::Struct(fields.iter().map(wire_field).collect()),
        _ => return field.arrow(),
    };
    field.arrow().with_data_type(if field.is_repeated() { DataType::new_list(element, true) } else { element })
}

fn wire_column(field: &Field, column: &ArrayRef) -> Result<ArrayRef> {
    Ok(match (field.ty.element(), column.data_type()) {
        (Type::Interval | Type::Struct(_), DataType::List(_)) => {
            let list = column.as_list::<i32>();
            let items = wire_column(field, &list_items(list))?;
            let item = Arc::new(ArrowField::new("item", items.data_type().clone(), true));
            let offsets = OffsetBuffer::from_lengths(list.offsets().lengths());
            Arc::new(ListArray::try_new(item, offsets, items, list.nulls().cloned())?)
        }
        (Type::Struct(fields), _) => {
            let children = fields.iter().zip(column.as_struct().columns()).map(|(f, child)| wire_column(f, child));
            let (fields, nulls) = (fields.iter().map(wire_field).collect(), column.nulls().cloned());
            Arc::new(StructArray::try_new(fields, children.collect::<Result<_>>()?, nulls)?)
        }
        (Type::Interval, _) => {
            let convert = |text: &str| {
                let Interval { months, days, micros } = Interval::parse(text)?;
                let too_large = || Error::invalid(format!("INTERVAL value {text} cannot be represented in Arrow"));
                Ok(IntervalMonthDayNano::new(
                    months as i32,
                    days as i32,
                    micros.checked_mul(1000).ok_or_else(too_large)?,
                ))
            };
            let intervals = column.as_string::<i32>().iter().map(|text| text.map(convert).transpose());
            Arc::new(intervals.collect::<Result<IntervalMonthDayNanoArray>>()?)
        }
        _ => column.clone(),
    })
}
