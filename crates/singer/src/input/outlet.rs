//! The way from one stream's records to one table's chunks.
//!
//! Records are decoded under their own keys and nesting, with the types of their columns. Renaming and flattening
//! then only pick arrays.

use std::{ops::Range, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch},
    buffer::BooleanBuffer,
    compute::cast,
    datatypes::SchemaRef,
};
use bqferry_formats::decode::{JsonDecoder, JsonRules, Pushed, UnknownKeys};
use bqferry_model::{Chunk, Field, Position, Reject, Result, Schema, Type, Unit, arrow_form};
use jiter::JiterError;

use super::{
    fixed::Fixed,
    lines::Block,
    message::{Envelope, members},
};
use crate::{
    maps::Transform,
    schema::{Column, Metadata},
};

/// What a SCHEMA settles about one of its stream's tables.
#[derive(Clone)]
pub struct Recipe {
    pub sink: usize,
    pub columns: Vec<Column>,
    /// The properties that a record has to have, though they may be null.
    pub keys: Vec<String>,
    pub transform: Option<Arc<Transform>>,
    pub fixed: Option<Fixed>,
    /// Whether a stream map leaves out properties on purpose.
    pub drops_properties: bool,
    /// Whether other streams may write to the same table.
    pub shares_table: bool,
}

/// A recipe, compiled for the columns that its table has now.
pub struct Outlet {
    pub recipe: Recipe,
    decoded: Schema,
    picks: Vec<Pick>,
    form: SchemaRef,
    started_ms: i64,
}

enum Pick {
    /// The indexes that lead to a decoded array.
    Decoded(Vec<usize>),
    Stamp(Metadata),
}

/// One outlet's rows from one block.
pub struct Rows {
    outlet: Arc<Outlet>,
    decoder: JsonDecoder,
    notes: Vec<Note>,
    refused: Vec<(u64, Option<String>, String, String)>,
    rewritten: [Vec<u8>; 2],
}

/// Where a decoded row came from.
pub struct Note {
    pub line: u64,
    pub envelope: Envelope,
    /// Its record in the block; empty if that was rewritten.
    pub record: Range<usize>,
}

impl Outlet {
    pub fn new(recipe: Recipe, table: &Schema, started_ms: i64) -> Self {
        let mut decoded = Vec::new();
        let paths: std::collections::HashMap<_, _> =
            recipe.columns.iter().map(|column| (Field::fold(&column.field.name), &column.path)).collect();
        let pick = |field: &Field| match (paths.get(&Field::fold(&field.name)), Metadata::named(&field.name)) {
            (Some(path), _) => Pick::Decoded(place(&mut decoded, path, field)),
            (None, Some(column)) => Pick::Stamp(column),
            // An earlier SCHEMA had it. No key has this name, so the decoder leaves it empty.
            (None, None) => {
                Pick::Decoded(place(&mut decoded, &[format!("{} (no longer declared)", field.name)], field))
            }
        };
        let picks = table.fields.iter().map(pick).collect();
        Self { decoded: Schema::new(decoded), picks, form: arrow_form::schema(table), started_ms, recipe }
    }

    fn missing_key(&self, record: &[u8]) -> Option<&String> {
        let members = if self.recipe.keys.is_empty() { Vec::new() } else { members(record).ok()? };
        self.recipe.keys.iter().find(|key| members.iter().all(|(name, _)| name != *key))
    }
}

/// Adds a field at the end of a path of records, and returns the indexes that lead to it.
fn place(fields: &mut Vec<Field>, path: &[String], column: &Field) -> Vec<usize> {
    let (key, rest) = path.split_first().expect("a path has a key");
    let known = if rest.is_empty() { None } else { fields.iter().rposition(|field| field.name == *key) };
    let at = known.unwrap_or_else(|| {
        let field = if rest.is_empty() { column.clone() } else { Field::new("", Type::Struct(Vec::new())) };
        fields.push(Field { name: key.clone(), ..field });
        fields.len() - 1
    });
    match &mut fields[at].ty {
        Type::Struct(inner) if !rest.is_empty() => [vec![at], place(inner, rest, column)].concat(),
        _ => vec![at],
    }
}

impl Rows {
    pub fn new(outlet: Arc<Outlet>) -> Self {
        let decoder =
            JsonDecoder::new(&outlet.decoded, JsonRules { unknown_keys: UnknownKeys::Ignore, json_null: false });
        Self { outlet, decoder, notes: Vec::new(), refused: Vec::new(), rewritten: Default::default() }
    }

    pub fn sink(&self) -> usize {
        self.outlet.recipe.sink
    }

    /// Whether its records can be decoded where they lie.
    pub fn is_direct(&self) -> bool {
        self.outlet.recipe.transform.is_none() && self.outlet.recipe.fixed.is_none()
    }

    /// Decodes the record that starts the text, for a direct outlet. Returns its length, and whether it became a row,
    /// which must then be [noted](Self::note).
    #[inline]
    pub fn push_direct(&mut self, text: &[u8], line: u64) -> Result<(usize, bool), JiterError> {
        self.decoder.push_prefix(text, line).map(|(pushed, length)| (length, pushed == Pushed::Row))
    }

    #[inline]
    pub fn note(&mut self, note: Note) {
        self.notes.push(note);
    }

    /// Takes a record that is valid JSON, by way of the stream map and the fixed layout.
    pub fn push(&mut self, record: &[u8], line: u64, envelope: Envelope) {
        let (Outlet { recipe, started_ms, .. }, [mapped, fixed]) = (&*self.outlet, &mut self.rewritten);
        let mut refuse =
            |column, reason| self.refused.push((line, column, reason, String::from_utf8_lossy(record).into()));
        let mut row = record;
        if !record.starts_with(b"{") {
            return refuse(None, "not a JSON object".into());
        }
        if let Some(transform) = &recipe.transform {
            mapped.clear();
            match transform.apply(record, mapped) {
                Ok(true) => row = mapped,
                Ok(false) => return,
                Err((property, reason)) => return refuse(property, reason),
            }
        }
        if let Some(key) = self.outlet.missing_key(row) {
            return refuse(Some(key.clone()), MISSING_KEY.into());
        }
        if let Some(layout) = &recipe.fixed {
            fixed.clear();
            match layout.write(row, *started_ms, fixed) {
                Ok(()) => row = fixed,
                Err(cause) => return refuse(None, format!("not valid JSON: {}", cause.error_type)),
            }
        }
        if self.decoder.push(row, line) == Pushed::Row {
            self.notes.push(Note { line, envelope, record: 0..0 });
        }
    }

    /// The paths of the properties that records had and their SCHEMA did not.
    pub fn undeclared(&self) -> Vec<String> {
        let mut paths = self.decoder.ignored_keys();
        paths.retain(|path| Metadata::named(path).is_none() && !self.outlet.recipe.drops_properties);
        paths
    }

    pub fn flush(&mut self, block: &Block, source: &Arc<str>) -> Result<Chunk> {
        let mut chunk = self.decoder.flush(source, Unit::Line)?;
        // A row whose line broke off after its record has no note.
        let rows = self.notes.len();
        chunk.batch = chunk.batch.slice(0, rows);
        let has_key = self.check_keys(&chunk.batch, block);
        let column = |(pick, field): (&Pick, &arrow::datatypes::FieldRef)| match pick {
            Pick::Decoded(path) => {
                let inner = |array: ArrayRef, &at: &usize| array.as_struct().column(at).clone();
                Ok(path[1..].iter().fold(chunk.batch.column(path[0]).clone(), inner))
            }
            Pick::Stamp(column) => {
                let stamps = cast(&self.stamps(*column, block), &arrow_form::data_type(&column.field().ty))?;
                cast(&stamps, field.data_type())
            }
        };
        let columns = self.outlet.picks.iter().zip(self.outlet.form.fields()).map(column).collect::<Result<_, _>>()?;
        chunk.batch = RecordBatch::try_new(self.outlet.form.clone(), columns)?;
        self.notes.clear();
        chunk.rejects.extend(self.refused.drain(..).map(|(number, column, reason, row)| {
            let position = Position { source: source.clone(), unit: Unit::Line, number };
            Reject { position, column, value: None, reason, row }
        }));
        chunk.filter(&has_key)
    }

    /// An absent key is decoded as NULL, so only those rows need a second look.
    fn check_keys(&mut self, decoded: &RecordBatch, block: &Block) -> BooleanBuffer {
        let keys = self.outlet.recipe.keys.iter().filter_map(|key| decoded.column_by_name(key));
        let doubtful: Vec<_> = keys.filter(|column| column.null_count() > 0).collect();
        BooleanBuffer::collect_bool(decoded.num_rows(), |row| {
            let Note { line, record, .. } = &self.notes[row];
            let record = &block.text[record.clone()];
            let is_doubtful = doubtful.iter().any(|column| column.is_null(row));
            let Some(key) = is_doubtful.then(|| self.outlet.missing_key(record)).flatten() else { return true };
            self.refused.push((*line, Some(key.clone()), MISSING_KEY.into(), String::from_utf8_lossy(record).into()));
            false
        })
    }

    fn stamps(&self, column: Metadata, block: &Block) -> Int64Array {
        let notes = self.notes.iter();
        let received = notes.clone().map(|note| block.time + (note.line - block.first_line) as i64);
        match column {
            Metadata::ExtractedAt => notes.map(|note| note.envelope.extracted_at).collect(),
            Metadata::TableVersion => notes.map(|note| note.envelope.version).collect(),
            Metadata::ReceivedAt => Int64Array::from_iter_values(received),
            Metadata::Sequence => Int64Array::from_iter_values(received.map(|micros| micros / 1000)),
            Metadata::BatchedAt => Int64Array::from_value(block.time, notes.len()),
            Metadata::SyncStartedAt => Int64Array::from_value(self.outlet.started_ms, notes.len()),
            Metadata::DeletedAt => Int64Array::new_null(notes.len()),
        }
    }
}

const MISSING_KEY: &str = "the record lacks this key property";
