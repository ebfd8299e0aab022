//! BigQuery's change history as Airbyte's change columns.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch},
    buffer::BooleanBuffer,
    compute::nullif,
    datatypes::TimestampMicrosecondType,
};
use bqferry_client::{Table, TableKind};
use bqferry_engine::read::CHANGE_COLUMNS;
use bqferry_model::{Chunk, Field, Result, Type};

pub const CURSOR: &str = "_ab_cdc_cursor";

pub fn fields() -> [Field; 3] {
    [("_ab_cdc_updated_at", Type::Timestamp), ("_ab_cdc_deleted_at", Type::Timestamp), (CURSOR, Type::Int64)]
        .map(|(name, ty)| Field::new(name, ty))
}

pub fn is_column(name: &str) -> bool {
    fields().iter().any(|field| field.name == name)
}

/// A table that Airbyte itself fills may have change columns of its own, which are data.
pub fn can_follow(table: &Table) -> bool {
    table.kind == TableKind::Table && !table.schema.fields.iter().any(|field| is_column(&field.name))
}

/// The chunk's rows with [`fields`] in place of the engine's change columns.
pub fn labelled(chunk: &Chunk) -> Result<RecordBatch> {
    let mut columns = chunk.batch.columns().to_vec();
    let times = columns.split_off(columns.len() - CHANGE_COLUMNS.len()).remove(1);
    let deletes = chunk.deletes.clone().unwrap_or_else(|| BooleanBuffer::new_unset(chunk.rows()));
    // Destinations keep the record with the highest cursor. A row that replaces a deleted one has the same time.
    let micros = times.as_primitive::<TimestampMicrosecondType>().values();
    let order = micros.iter().zip(&deletes).map(|(micros, deleted)| micros * 2 + i64::from(!deleted));
    let order: ArrayRef = Arc::new(Int64Array::from_iter_values(order));
    let deleted_at = nullif(&times, &BooleanArray::new(!&deletes, None))?;
    columns.extend([times, deleted_at, order]);
    // The encoder goes by position.
    Ok(RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column)))?)
}
