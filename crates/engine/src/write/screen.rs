//! What happens to a chunk before it is encoded: the checks that a mode needs, and the columns that staging adds.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch},
    buffer::BooleanBuffer,
    datatypes::SchemaRef,
};
use bqferry_formats::encode::{JsonDialect, JsonEncoder, cell_text};
use bqferry_model::{Chunk, Error, Field, Mode, Reject, Result, Schema, arrow_form};
use serde::{Deserialize, Serialize};

use super::{
    Target, WriteMode,
    partitions::{self, Step, Touched},
    route::Route,
    staging,
};
use crate::sql::publish::ORDINAL;

/// What the publishing statement has to know about a cycle's rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    /// How many rows were sent, which is also the next ordinal.
    pub rows: u64,
    /// The column that `partitions` speaks of, if they were noted.
    pub partitioned_by: Option<String>,
    pub partitions: Touched,
    pub keys_with_null: Vec<String>,
}

impl Seen {
    pub fn unite(&mut self, other: Self) -> Result<()> {
        self.rows += other.rows;
        self.partitioned_by = self.partitioned_by.take().or(other.partitioned_by);
        self.keys_with_null.extend(other.keys_with_null);
        self.partitions.unite(other.partitions)
    }
}

/// Compiled for one schema and one route. Columns are named by their place in a chunk.
pub struct Screen {
    fields: Vec<Field>,
    expected: SchemaRef,
    marker: Option<usize>,
    keys: Vec<usize>,
    /// REQUIRED in the table, but NULL in the rows that delete.
    required: Vec<usize>,
    partition: Option<(usize, Step)>,
    window: [Option<i64>; 2],
    upserts: bool,
    staged: bool,
    /// The columns that leave.
    pub sent: Schema,
    sent_form: SchemaRef,
}

impl Screen {
    pub fn new(target: &Target, chunks: &Schema, route: Route) -> Result<Self> {
        let marker = target.options.delete_when.as_deref().map(|name| chunks.index_of(name)).transpose()?;
        let upserts = target.options.mode == WriteMode::Upsert;
        let in_table = target.evolution(chunks)?.columns.fields;
        let is_required = |at: &usize| {
            let Field { name, mode, .. } = &chunks.fields[*at];
            *mode == Mode::Nullable && in_table.iter().any(|held| held.name == *name && held.mode == Mode::Required)
        };
        let required = (0..chunks.fields.len()).filter(|_| marker.is_some()).filter(is_required).collect();
        let columns = target.without_marker(chunks);
        let leaving =
            |by_load| if route.is_staged() { staging::schema(&columns, by_load, upserts) } else { columns.clone() };
        let partition = target.pruning_column().map(|by| chunks.index_of(&by.column).map(|at| (at, by.step)));
        Ok(Self {
            fields: chunks.fields.clone(),
            expected: arrow_form::schema(chunks),
            marker,
            keys: target.key().iter().map(|name| chunks.index_of(name)).collect::<Result<_>>()?,
            required,
            partition: partition.transpose()?,
            window: target.window.bounds()?,
            upserts,
            staged: route.is_staged(),
            // A RANGE's arrays are those of a record already.
            sent_form: arrow_form::schema(&leaving(false)),
            sent: leaving(route.method.is_load()),
        })
    }

    /// Returns the rows to send, with the columns of [`Self::sent`] and with any refused rows in `rejects`.
    pub fn pass(&self, mut chunk: Chunk, seen: &mut Seen) -> Result<Chunk> {
        let (given, expected) = (chunk.batch.schema_ref().fields(), self.expected.fields());
        if !given.iter().map(|field| field.data_type()).eq(expected.iter().map(|field| field.data_type())) {
            return Err(Error::failed("a chunk does not have the schema that its writer was given"));
        }
        if let Some(marks) = self.marker.map(|at| chunk.batch.column(at).as_boolean()) {
            chunk.deletes = Some(marks.iter().map(|mark| mark == Some(true)).collect());
        }
        if !self.upserts && chunk.deletes.as_ref().is_some_and(|deletes| deletes.count_set_bits() > 0) {
            return Err(
                Error::invalid("the input deletes rows, which only an upsert can do").remedy("use --mode upsert")
            );
        }
        for &at in &self.required {
            let (column, deletes) = (chunk.batch.column(at).clone(), chunk.deletes.clone());
            let fits = |row| column.is_valid(row) || deletes.as_ref().is_some_and(|deletes| deletes.value(row));
            chunk = self.keep(chunk, at, fits, "the column is REQUIRED")?;
        }
        if let Some((at, step)) = self.partition {
            if let [from, until] = self.window
                && from.or(until).is_some()
            {
                let values = partitions::numbers(chunk.batch.column(at))?;
                let window = from.unwrap_or(i64::MIN)..until.unwrap_or(i64::MAX);
                let fits = |row| values.is_valid(row) && window.contains(&values.value(row));
                chunk = self.keep(chunk, at, fits, "it is outside --from and --until")?;
            }
            seen.partitioned_by.get_or_insert_with(|| self.fields[at].name.clone());
            seen.partitions.add(step, &partitions::numbers(chunk.batch.column(at))?)?;
        }
        for &at in self.keys.iter().filter(|&&at| chunk.batch.column(at).null_count() > 0) {
            if !seen.keys_with_null.contains(&self.fields[at].name) {
                seen.keys_with_null.push(self.fields[at].name.clone());
            }
        }
        chunk.batch = RecordBatch::try_new(self.sent_form.clone(), self.columns(&chunk, seen.rows))?;
        seen.rows += chunk.rows() as u64;
        Ok(chunk)
    }

    fn columns(&self, chunk: &Chunk, first_ordinal: u64) -> Vec<ArrayRef> {
        let (mut columns, rows) = (chunk.batch.columns().to_vec(), chunk.rows());
        if let Some(at) = self.marker {
            columns.remove(at);
        }
        if self.staged {
            columns
                .push(Arc::new(Int64Array::from_iter_values((0..rows as i64).map(|row| first_ordinal as i64 + row))));
        }
        if self.upserts {
            let deletes = chunk.deletes.clone().unwrap_or_else(|| BooleanBuffer::new_unset(rows));
            columns.push(Arc::new(BooleanArray::new(deletes, None)));
        }
        columns
    }

    fn keep(&self, mut chunk: Chunk, column: usize, fits: impl Fn(usize) -> bool, reason: &str) -> Result<Chunk> {
        let (kept, field) = (BooleanBuffer::collect_bool(chunk.rows(), fits), &self.fields[column]);
        for row in (!&kept).set_indices() {
            let (column, value) = (Some(field.name.clone()), cell_text(field, chunk.batch.column(column), row));
            chunk.rejects.push(Reject { column, value, ..refused(&self.fields, &chunk, row, reason) });
        }
        chunk.filter(&kept)
    }
}

/// A row as a reject, without the columns that staging added.
pub fn refused(fields: &[Field], chunk: &Chunk, row: usize, reason: impl Into<String>) -> Reject {
    let own: Vec<usize> = (0..fields.iter().position(|field| field.name == ORDINAL).unwrap_or(fields.len())).collect();
    let (batch, mut text) = (chunk.batch.slice(row, 1).project(&own).expect("the columns exist"), Vec::new());
    JsonEncoder::new(&fields[..own.len()], JsonDialect::File).bind(&batch).write_row(0, &mut text);
    let (position, row) = (chunk.positions.of(row), String::from_utf8_lossy(&text).into_owned());
    Reject { position, column: None, value: None, reason: reason.into(), row }
}
