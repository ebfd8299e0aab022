//! Gives later frames the types of the first. pandas types each chunk of a file by itself, so one blank turns integers
//! into floats, and more categories take wider codes.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, new_null_array},
    compute::cast,
    datatypes::{DataType, Field, FieldRef, Float64Type, Schema, SchemaRef},
};
use bqferry_model::{Error, Result};

/// The first frame's, with values in place of categories.
pub fn schema(first: &Schema) -> SchemaRef {
    let plain = |field: &FieldRef| Field::clone(field).with_data_type(values_of(field.data_type()).clone());
    Arc::new(Schema::new_with_metadata(first.fields().iter().map(plain).collect::<Vec<_>>(), first.metadata().clone()))
}

pub fn check_names(first: &Schema, later: &Schema) -> Result<()> {
    let name = |schema: &Schema, at| {
        schema.fields().get(at).map_or("nothing".into(), |it: &FieldRef| format!("`{}`", it.name()))
    };
    match (0..first.fields().len().max(later.fields().len())).find(|&at| name(first, at) != name(later, at)) {
        Some(at) => Err(differs(&name(later, at), &name(first, at))),
        None => Ok(()),
    }
}

pub fn batch(first: &Schema, batch: &RecordBatch) -> Result<RecordBatch> {
    let convert = |(field, column): (&FieldRef, &ArrayRef)| {
        let shown = |ty: &DataType| format!("`{}` as {ty}", field.name());
        exactly(column, field.data_type()).ok_or_else(|| differs(&shown(column.data_type()), &shown(field.data_type())))
    };
    let columns = first.fields().iter().zip(batch.columns()).map(convert).collect::<Result<_>>()?;
    // A NULL where the first frame allows none is the engine's to refuse, with its row.
    let fields: Vec<_> = first.fields().iter().map(|field| Field::clone(field).with_nullable(true)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options)?)
}

/// `None` unless every value stays as it is.
fn exactly(column: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let column = cast(column, values_of(column.data_type())).ok()?;
    let from = column.data_type();
    if from == to {
        return Some(column);
    } else if column.logical_null_count() == column.len() {
        return Some(new_null_array(to, column.len()));
    }
    let is_number = |ty: &DataType| ty.is_integer() || ty.is_floating();
    let converted = cast(&column, to).ok().filter(|_| is_number(from) && is_number(to))?;
    // From 2^53 on, a float that looks whole may already have lost digits.
    let is_small =
        |floats: ArrayRef| floats.as_primitive::<Float64Type>().iter().flatten().all(|it| it.abs() < 2_f64.powi(53));
    let is_exact = cast(&converted, from).ok()? == column.clone()
        && (from.is_integer() == to.is_integer() || is_small(cast(&column, &DataType::Float64).ok()?));
    is_exact.then_some(converted)
}

fn values_of(ty: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = ty { values } else { ty }
}

fn differs(later: &str, first: &str) -> Error {
    Error::invalid(format!("a later frame has {later} where the first has {first}"))
        .remedy("give all frames the same columns and types")
}
