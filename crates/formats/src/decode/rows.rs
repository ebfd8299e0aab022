//! Collects good and refused rows into a chunk.

use std::{mem, sync::Arc};

use arrow::{
    array::{RecordBatch, RecordBatchOptions},
    datatypes::SchemaRef,
};
use bqferry_model::{Chunk, Position, Positions, Result, Schema, Unit, arrow_form};

use super::{
    column::Record,
    fault::{Cause, Checked, Fault},
    infer::Guess,
};

/// What became of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pushed {
    Row,
    /// It will be among the chunk's rejects.
    Rejected,
    /// It needs a wider schema, and has left no trace.
    Misfit,
}

pub struct Rows {
    pub record: Record,
    schema: SchemaRef,
    numbers: Vec<u64>,
    refused: Vec<(u64, Box<Fault>, String)>,
}

impl Rows {
    pub fn new(schema: &Schema, guesses: &[Guess]) -> Self {
        let record = Record::new(&schema.fields, guesses);
        Self { record, schema: arrow_form::schema(schema), numbers: Vec::new(), refused: Vec::new() }
    }

    /// The index of the row being built.
    #[inline]
    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    /// Keeps the row being built, or takes it back.
    #[inline]
    pub fn end_row(&mut self, outcome: Checked, number: u64, text: &[u8]) -> Pushed {
        match outcome {
            Ok(()) => {
                self.numbers.push(number);
                Pushed::Row
            }
            Err(fault) => self.refuse(fault, number, text),
        }
    }

    #[cold]
    fn refuse(&mut self, fault: Box<Fault>, number: u64, text: &[u8]) -> Pushed {
        self.record.truncate(self.len());
        if fault.cause == Cause::Misfit {
            return Pushed::Misfit;
        }
        // Bytes that are not UTF-8 are the cause of whatever else went wrong, and are kept as escapes.
        let (fault, text) = match str::from_utf8(text) {
            Ok(text) => (fault, text.into()),
            Err(_) => {
                let parts = text.utf8_chunks().map(|part| format!("{}{}", part.valid(), part.invalid().escape_ascii()));
                (Fault::new("not UTF-8; name a file's encoding with --encoding, such as windows-1252"), parts.collect())
            }
        };
        self.refused.push((number, fault, text));
        Pushed::Rejected
    }

    pub fn flush(&mut self, source: &Arc<str>, unit: Unit) -> Result<Chunk> {
        let rows = self.len();
        let numbers = mem::replace(&mut self.numbers, Vec::with_capacity(rows + rows / 8));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), self.record.finish(rows)?, &options)?;
        let mut chunk = Chunk::new(batch, Positions::listed(source.clone(), unit, numbers));
        let position = |number| Position { source: source.clone(), unit, number };
        chunk.rejects =
            self.refused.drain(..).map(|(number, fault, row)| fault.reject(position(number), row)).collect();
        Ok(chunk)
    }
}
