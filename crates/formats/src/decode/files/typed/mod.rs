//! The formats that carry their own types.

mod avro;
mod ipc;
mod parquet;
mod union;

use std::{
    fmt::Display,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use arrow::{
    array::{Array, RecordBatch},
    datatypes::{DataType, Field, FieldRef, Schema},
};
use bqferry_model::{Error, Result, Type, arrow_form};

pub use self::union::Union;
use super::input::{Progress, Source};
use crate::{Format, decode::infer::Scope};

/// About how much decoded data makes a part.
const PART_BYTES: usize = 2 << 20;

pub struct TypedReader {
    name: Arc<str>,
    /// The selected columns, with the names and marks that the file gives them in ways of its own.
    pub schema: Schema,
    pub all_names: Vec<String>,
    parts: Parts,
}

type Parts = Box<dyn Iterator<Item = Result<Part>> + Send>;

/// Rows of a file, and the work that is left to make them a batch.
pub struct Part {
    pub rows: usize,
    pub bytes: usize,
    finish: Box<dyn FnOnce() -> Result<RecordBatch> + Send>,
}

impl Part {
    fn ready(batch: RecordBatch) -> Self {
        Self { rows: batch.num_rows(), bytes: memory(&batch), finish: Box::new(|| Ok(batch)) }
    }

    pub fn decode(self) -> Result<RecordBatch> {
        guarded(self.finish)
    }
}

impl TypedReader {
    pub fn open(source: &mut Source, scope: &Scope, progress: &Progress) -> Result<Self> {
        let select = |schema: &Schema| -> Vec<usize> {
            (0..schema.fields().len()).filter(|&index| scope.selects(schema.field(index).name())).collect()
        };
        let name = source.name().clone();
        let opened = guarded(|| match source.kind().format {
            Format::Parquet => parquet::open(source.file()?, &select, progress.clone()),
            Format::Avro => avro::open(source.stream(progress)?, &select),
            _ => ipc::open(source, &select, progress),
        });
        let (whole, parts) = opened.map_err(|error| naming(error, &name))?;
        let all_names = whole.fields().iter().map(|field| field.name().clone()).collect();
        Ok(Self { name, schema: whole.project(&select(&whole))?, all_names, parts })
    }

    pub fn next(&mut self) -> Result<Option<Part>> {
        guarded(|| self.parts.next().transpose()).map_err(|error| naming(error, &self.name))
    }
}

/// Picks the indices of the columns to read.
type Select<'a> = &'a dyn Fn(&Schema) -> Vec<usize>;

fn naming(error: Error, name: &str) -> Error {
    if error.message.contains(&format!("read {name}")) { error } else { error.at(name) }
}

/// The libraries panic on some damaged files.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(damaged("its contents contradict each other")))
}

fn damaged(cause: impl Display) -> Error {
    Error::invalid(format!("the file cannot be read: {cause}"))
        .remedy("check that it is whole, and in the format that its extension or --format names")
}

fn memory(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

/// Marks a field as holding a BigQuery type that Arrow has no type of its own for.
fn marked(field: Field, ty: &Type) -> Field {
    field.with_metadata(arrow_form::item(ty).metadata().clone())
}

fn marked_uuid(field: Field) -> Field {
    field.with_metadata([(arrow_form::EXTENSION_KEY, "arrow.uuid")])
}

/// The same nested type, with each of its fields replaced.
fn map_children(data_type: &DataType, mut replace: impl FnMut(&FieldRef) -> Field) -> Option<DataType> {
    use DataType::*;
    Some(match data_type {
        Struct(fields) => Struct(fields.iter().map(replace).collect()),
        List(item) => List(replace(item).into()),
        LargeList(item) => LargeList(replace(item).into()),
        ListView(item) => ListView(replace(item).into()),
        LargeListView(item) => LargeListView(replace(item).into()),
        FixedSizeList(item, size) => FixedSizeList(replace(item).into(), *size),
        Map(entries, sorted) => Map(replace(entries).into(), *sorted),
        _ => return None,
    })
}
