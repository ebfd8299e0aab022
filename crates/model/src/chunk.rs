//! The only form in which rows cross from one part of the program to another.

use std::{any::Any, fmt, sync::Arc};

use arrow::{
    array::{BooleanArray, RecordBatch},
    buffer::BooleanBuffer,
    compute::filter_record_batch,
};

use crate::{Error, Result};

/// Rows in their [Arrow form](crate::arrow_form), with where they came from and the rows refused among them.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub batch: RecordBatch,
    pub positions: Positions,
    /// The rows that delete their key instead of writing it.
    pub deletes: Option<BooleanBuffer>,
    pub rejects: Vec<Reject>,
    pub share: Share,
}

/// A share of the memory budget, given back when the last clone is dropped.
pub type Share = Option<Arc<dyn Any + Send + Sync>>;

/// Where each row of a chunk stands in its source.
#[derive(Clone, Debug)]
pub struct Positions {
    source: Arc<str>,
    unit: Unit,
    numbers: Numbers,
}

#[derive(Clone, Debug)]
enum Numbers {
    From(u64),
    Each(Vec<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Line,
    Row,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub source: Arc<str>,
    pub unit: Unit,
    /// Counted from 1.
    pub number: u64,
}

/// A row that we or BigQuery refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reject {
    pub position: Position,
    /// The path of the column at fault, if one is.
    pub column: Option<String>,
    pub value: Option<String>,
    pub reason: String,
    /// The row as the source had it, or as JSON where the source is not text.
    pub row: String,
}

impl Chunk {
    pub fn new(batch: RecordBatch, positions: Positions) -> Self {
        Self { batch, positions, deletes: None, rejects: Vec::new(), share: None }
    }

    pub fn rows(&self) -> usize {
        self.batch.num_rows()
    }

    /// Keeps the marked rows, with their positions and delete flags.
    pub fn filter(mut self, keep: &BooleanBuffer) -> Result<Self> {
        if keep.count_set_bits() < self.rows() {
            self.batch = filter_record_batch(&self.batch, &BooleanArray::new(keep.clone(), None))?;
            self.positions.numbers = Numbers::Each(keep.set_indices().map(|row| self.positions.number(row)).collect());
            self.deletes = self.deletes.map(|deletes| keep.set_indices().map(|row| deletes.value(row)).collect());
        }
        Ok(self)
    }

    /// Keeps at most the first `rows` rows. If there are that many, the rejects after them go too.
    #[must_use]
    pub fn truncate(mut self, rows: usize) -> Self {
        if rows <= self.rows() {
            let last = rows.checked_sub(1).map_or(0, |row| self.positions.number(row));
            self.rejects.retain(|reject| reject.position.number < last);
            self.batch = self.batch.slice(0, rows);
            self.deletes = self.deletes.map(|deletes| deletes.slice(0, rows));
        }
        self
    }
}

impl Unit {
    pub fn name(self) -> &'static str {
        if self == Self::Line { "line" } else { "row" }
    }
}

impl Positions {
    /// Rows numbered one after another from `first`.
    pub fn counting(source: Arc<str>, unit: Unit, first: u64) -> Self {
        Self { source, unit, numbers: Numbers::From(first) }
    }

    pub fn listed(source: Arc<str>, unit: Unit, numbers: Vec<u64>) -> Self {
        Self { source, unit, numbers: Numbers::Each(numbers) }
    }

    pub fn of(&self, row: usize) -> Position {
        Position { source: self.source.clone(), unit: self.unit, number: self.number(row) }
    }

    fn number(&self, row: usize) -> u64 {
        match &self.numbers {
            Numbers::From(first) => first + row as u64,
            Numbers::Each(numbers) => numbers[row],
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} {}", self.source, self.unit.name(), self.number)
    }
}

impl fmt::Display for Reject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_CHARS: usize = 80;
        write!(f, "{}", self.position)?;
        if let Some(column) = &self.column {
            write!(f, ", column `{column}`")?;
        }
        if let Some(value) = &self.value {
            let shown: String = value.chars().take(SHOWN_CHARS).collect();
            write!(f, ", value {shown:?}{}", if shown.len() < value.len() { "..." } else { "" })?;
        }
        write!(f, ": {}", self.reason)
    }
}

impl From<&Reject> for Error {
    fn from(reject: &Reject) -> Self {
        Error::invalid(reject).remedy("mend the row, or set bad rows aside with --rejects FILE")
    }
}
