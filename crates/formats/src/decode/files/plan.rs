//! What every block of one pass over the inputs shares.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering},
};

use bqferry_model::{Result, Schema};

use super::TextOptions;
use crate::decode::{
    JsonRules, UnknownKeys,
    column::row_width,
    infer::{Guess, Inferred, Locale, Spelling},
    rows::Rows,
};

const BLOCK_BYTES: usize = 1 << 20;

pub struct Plan {
    pub schema: Schema,
    pub options: Arc<TextOptions>,
    pub locale: Locale,
    /// For each column.
    pub spellings: Vec<Option<Spelling>>,
    /// Empty once every row has been surveyed.
    guesses: Vec<Guess>,
    pub json_rules: JsonRules,
    pub outer_keys: UnknownKeys,
    pub row_width: usize,
    markers: Vec<AtomicU64>,
    /// Builders keep what they have learnt of keys and sizes from block to block.
    idle: Mutex<Vec<Rows>>,
}

impl Plan {
    pub fn new(
        columns: Vec<Inferred>,
        settled: bool,
        selects: bool,
        options: Arc<TextOptions>,
        locale: Locale,
    ) -> Self {
        let unknown_keys = if settled { UnknownKeys::Reject } else { UnknownKeys::Misfit };
        let spellings = columns.iter().map(|column| column.spelling).collect();
        let (fields, guesses): (Vec<_>, _) = columns.into_iter().map(|column| (column.field, column.guess)).unzip();
        Self {
            options,
            locale,
            spellings,
            guesses: if settled { Vec::new() } else { guesses },
            json_rules: JsonRules { unknown_keys, json_null: true },
            outer_keys: if selects { UnknownKeys::Ignore } else { unknown_keys },
            row_width: row_width(&fields),
            markers: fields.iter().map(|_| AtomicU64::new(0)).collect(),
            idle: Mutex::default(),
            schema: Schema::new(fields),
        }
    }

    pub fn has_guessed_types(&self) -> bool {
        self.guesses.iter().any(|guess| guess.evidence.is_some())
    }

    /// More for many columns, which cost something in each block, and less where short rows become wide ones.
    pub fn block_bytes(&self, bytes_per_row: usize) -> usize {
        let wanted = (self.row_width << 9).clamp(BLOCK_BYTES, 4 * BLOCK_BYTES);
        let most_rows = 4 * wanted / (self.row_width + 8);
        wanted.min(most_rows.saturating_mul(bytes_per_row)).max(1 << 12)
    }

    /// Lends a builder, and keeps it if the work succeeds and leaves it empty.
    pub fn with_rows<T>(&self, work: impl FnOnce(&mut Rows) -> Result<Option<T>>) -> Result<Option<T>> {
        let idle = self.idle.lock().expect("no holder panics").pop();
        let mut rows = idle.unwrap_or_else(|| Rows::new(&self.schema, &self.guesses));
        let result = work(&mut rows)?;
        self.idle.lock().expect("no holder panics").extend(result.is_some().then_some(rows));
        Ok(result)
    }

    pub fn count_markers(&self, columns: &mut [usize]) {
        columns.sort_unstable();
        for same in columns.chunk_by(|a, b| a == b) {
            self.markers[same[0]].fetch_add(same.len() as u64, Ordering::Relaxed);
        }
    }

    pub fn forget_markers(&self) {
        self.markers.iter().for_each(|total| total.store(0, Ordering::Relaxed));
    }

    pub fn marker_note(&self) -> Option<String> {
        let counts = self.schema.fields.iter().zip(&self.markers).map(|(field, n)| (field, n.load(Ordering::Relaxed)));
        let counts: Vec<_> =
            counts.filter(|(_, n)| *n > 0).map(|(field, n)| format!("{n} in `{}`", field.name)).collect();
        (!counts.is_empty()).then(|| format!("markers such as NA were read as NULL: {}", counts.join(", ")))
    }
}
