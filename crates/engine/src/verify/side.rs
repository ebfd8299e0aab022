//! One side of a comparison, reduced to counts and hashes.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bqferry_model::{Chunk, Error, Field, Reject, Result, Schema};
use futures::{StreamExt, stream::FuturesOrdered};

use super::ledger::{DELETED, Ledger, Match, Surplus};
use crate::{Context, Rows, Step, digest, pool};

const UNREADABLE_SHOWN: usize = 5;

pub struct Side {
    pub rows: u64,
    /// A few of the rows that do not fit the types of the comparison.
    pub unreadable: Vec<Reject>,
    column_sums: Vec<u64>,
    /// Over whole rows, because columns can each agree while their values sit in the wrong rows.
    row_sum: u64,
    ledger: Ledger,
}

pub fn cells(fields: &[Field], batch: &RecordBatch) -> Vec<Vec<u64>> {
    fields.iter().zip(batch.columns()).map(|(field, column)| digest::cells(field, column)).collect()
}

impl Side {
    pub fn new(schema: &Schema) -> Self {
        Self {
            rows: 0,
            unreadable: Vec::new(),
            column_sums: vec![0; schema.fields.len()],
            row_sum: 0,
            ledger: Ledger::default(),
        }
    }

    pub async fn read(mut rows: Rows, schema: &Schema, key: &[usize]) -> Result<Self> {
        let fields = Arc::new(schema.fields.clone());
        let read = async {
            rows.convert_to(schema.clone())?;
            let (mut side, mut hashing) = (Self::new(schema), FuturesOrdered::new());
            loop {
                let step = rows.next().await?;
                let depth = if matches!(step, Step::End) { 0 } else { pool::depth() };
                match step {
                    Step::Rows(mut chunk) => {
                        // The source must not wait for memory that only our next step would give back.
                        let (fields, share) = (fields.clone(), chunk.share.take());
                        hashing.push_back(pool::run(move || {
                            let cells = cells(&fields, &chunk.batch);
                            drop(share);
                            (
                                cells,
                                Chunk { batch: chunk.batch.project(&[]).expect("no column is out of range"), ..chunk },
                            )
                        }));
                    }
                    Step::Restart => {
                        rows.convert_to(schema.clone())?;
                        (side, hashing) = (Self::new(schema), FuturesOrdered::new());
                    }
                    Step::End => {}
                }
                while hashing.len() > depth
                    && let Some((cells, chunk)) = hashing.next().await
                {
                    side.add(&cells, &chunk, key)?;
                }
                if depth == 0 {
                    return Ok(side);
                }
            }
        };
        let outcome = read.await;
        rows.close().await;
        outcome
    }

    pub fn add(&mut self, cells: &[Vec<u64>], chunk: &Chunk, key: &[usize]) -> Result<()> {
        self.rows += chunk.rows() as u64;
        self.unreadable.extend(chunk.rejects.iter().take(UNREADABLE_SHOWN - self.unreadable.len()).cloned());
        for (sum, column) in self.column_sums.iter_mut().zip(cells) {
            *sum = column.iter().copied().fold(*sum, u64::wrapping_add);
        }
        let rows = digest::combine(chunk.rows(), cells);
        let keys = (!key.is_empty()).then(|| digest::combine(chunk.rows(), key.iter().map(|&index| &cells[index])));
        self.row_sum = rows.iter().copied().fold(self.row_sum, u64::wrapping_add);
        for (index, (&key, &row)) in keys.as_ref().unwrap_or(&rows).iter().zip(&rows).enumerate() {
            let deleted = chunk.deletes.as_ref().is_some_and(|deletes| deletes.value(index));
            self.ledger.add(key, if deleted { DELETED } else { row }).map_err(cannot_spill)?;
        }
        Ok(())
    }

    pub fn same_as(&self, other: &Self) -> bool {
        (self.rows, self.row_sum, &self.column_sums) == (other.rows, other.row_sum, &other.column_sums)
    }

    pub fn differing_columns([a, b]: &[Self; 2], schema: &Schema) -> Option<String> {
        let sums = schema.fields.iter().zip(a.column_sums.iter().zip(&b.column_sums));
        let names: Vec<_> = sums.filter(|(_, (a, b))| a != b).map(|(field, _)| format!("`{}`", field.name)).collect();
        (!names.is_empty() && a.rows == b.rows).then(|| format!("values differ in {}", names.join(", ")))
    }

    pub async fn surplus(context: &Context, [a, b]: [Self; 2], rule: Match) -> Result<[Surplus; 2]> {
        let memory = context.budget.for_destination();
        pool::blocking(move || a.ledger.compare(b.ledger, rule, memory)).await.map_err(cannot_spill)
    }
}

fn cannot_spill(cause: std::io::Error) -> Error {
    Error::io("cannot keep row hashes in the temporary folder", cause)
}
