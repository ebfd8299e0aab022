//! Reads files of any of the formats as one table.
//!
//! Opening looks at the start of every file and settles the schema. Text columns get their types from a sample;
//! if a later value does not fit, the caller has everything surveyed and starts again.

mod block;
mod csv;
mod cutter;
mod framing;
mod input;
mod options;
mod plan;
mod survey;
mod text;
mod typed;

use std::sync::{Arc, atomic::Ordering};

use bqferry_model::{Result, Schema};

use self::{
    block::Work,
    input::{Progress, Source},
    plan::Plan,
    survey::{Inputs, Open},
    text::Form,
};
pub use self::{
    block::{Block, Decoded},
    input::{Input, Opened},
    options::{DateOrder, DecimalMark, RowAction, TextOptions},
};

const MOST_NOTES: usize = 40;

pub struct Files {
    inputs: Inputs,
    plan: Arc<Plan>,
    /// The input after the open one.
    next: usize,
    open: Option<Open>,
    progress: Progress,
    plan_notes: Vec<String>,
    file_notes: Vec<String>,
}

impl Files {
    /// `known` gives the names, types and modes of the columns that it has.
    pub fn open(inputs: Vec<Input>, options: TextOptions, known: Option<&Schema>, select: &[String]) -> Result<Self> {
        let mut inputs = Inputs::open(inputs, options, known, select)?;
        let sample = inputs.survey(false)?;
        let (plan, plan_notes) = match inputs.plan(&sample) {
            // The rest may hold the selected column, or the value that settles a spelling.
            Err(_) if !sample.is_complete => inputs.survey(true).and_then(|survey| inputs.plan(&survey))?,
            planned => planned?,
        };
        if !plan.has_guessed_types() && !inputs.forms.iter().any(|form| matches!(form, Some(Form::Json(_)))) {
            inputs.sources.iter().for_each(Source::stop_recording);
        }
        let (plan, progress) = (Arc::new(plan), Progress::default());
        Ok(Self { inputs, plan, next: 0, open: None, progress, plan_notes, file_notes: Vec::new() })
    }

    /// The columns that the inputs have.
    pub fn schema(&self) -> &Schema {
        &self.plan.schema
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        loop {
            let work = match &mut self.open {
                Some(Open::Text(reader, mapping)) => {
                    let piece = reader.next(self.plan.block_bytes(self.inputs.bytes_per_row))?;
                    let name = self.inputs.sources[self.next - 1].name();
                    self.file_notes.extend(reader.notes.drain(..).map(|note| format!("{name}: {note}")));
                    piece.and_then(|piece| match reader.form {
                        Form::Json(framing) => Some(Work::Json(piece, framing)),
                        Form::Csv(_) => Some(Work::Csv(piece, mapping.clone()?)),
                    })
                }
                Some(Open::Typed(reader, next_row, conformer)) => reader.next()?.map(|part| {
                    let first_row = *next_row;
                    *next_row += part.rows as u64;
                    Work::Typed(part, first_row, conformer.clone())
                }),
                None => None,
            };
            if let Some(work) = work {
                let source = self.inputs.sources[self.next - 1].name().clone();
                return Ok(Some(Block { source, plan: self.plan.clone(), work }));
            }
            self.open = None;
            if self.next == self.inputs.sources.len() {
                return Ok(None);
            }
            self.open = Some(self.inputs.open_one(self.next, &self.plan, &self.progress)?);
            self.next += 1;
        }
    }

    /// Surveys all of the input on the current thread pool, and rewinds. After it no block is a misfit.
    pub fn widen(&mut self) -> Result<()> {
        self.open = None;
        let survey = self.inputs.survey(true)?;
        let (plan, notes) = self.inputs.plan(&survey)?;
        (self.plan, self.plan_notes) = (Arc::new(plan), notes);
        self.rewind();
        Ok(())
    }

    /// Starts again with the same schema. A long pipe whose types were all known has not been kept, and will fail.
    pub fn rewind(&mut self) {
        (self.next, self.open) = (0, None);
        self.progress.store(0, Ordering::Relaxed);
        self.plan.forget_markers();
        self.file_notes.clear();
    }

    /// Of this pass, before decompression.
    pub fn bytes_read(&self) -> u64 {
        self.progress.load(Ordering::Relaxed)
    }

    /// What was skipped, renamed or read as NULL.
    pub fn notes(&self) -> Vec<String> {
        let notes = self.plan_notes.iter().chain(&self.file_notes);
        let more = notes.clone().count().saturating_sub(MOST_NOTES);
        let more = (more > 0).then(|| format!("and {more} more notes like these"));
        notes.take(MOST_NOTES).cloned().chain(more).chain(self.plan.marker_note()).collect()
    }
}
