//! Chunks of one schema as chunks of another.

use bqferry_formats::decode::Conformer;
use bqferry_model::{Chunk, Field, Result, Schema, arrow_form};

/// Columns that the target lacks are left out, those that the source lacks are NULL, and rows that do not fit
/// become rejects.
pub struct Conversion {
    pub schema: Schema,
    columns: Vec<usize>,
    /// `None` where the columns already have the target's types.
    conformer: Option<Conformer>,
}

impl Conversion {
    pub fn new(from: &Schema, to: Schema) -> Result<Self> {
        let wanted = |index: &usize| Field::position(&to.fields, &from.fields[*index].name).is_some();
        let columns: Vec<_> = (0..from.fields.len()).filter(wanted).collect();
        let from = Schema::new(columns.iter().map(|&index| from.fields[index].clone()).collect());
        let conformer = (from != to).then(|| Conformer::new(&arrow_form::schema(&from), &to)).transpose()?;
        Ok(Self { schema: to, columns, conformer })
    }

    pub fn apply(&self, mut chunk: Chunk) -> Result<Chunk> {
        chunk.batch = chunk.batch.project(&self.columns)?;
        match &self.conformer {
            Some(conformer) => conformer.apply(chunk),
            None => Ok(chunk),
        }
    }
}
