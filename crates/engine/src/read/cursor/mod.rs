//! Reading by a cursor column, so that no row is lost and none is repeated.
//!
//! Each run reads again from the *floor*: the highest value so far, less the lookback. The rows from the floor to
//! that value, with those that have no value, are the *edge*; late rows can still appear there. A mark remembers
//! the edge's rows by their hashes, or past a limit by a count and a checksum. If those no longer match, the edge
//! is read at the old snapshot and the new one, and compared.

mod foreign;
mod key;
mod sieve;
mod tally;

use std::sync::{Arc, Mutex};

use bqferry_model::{Chunk, Error, ErrorKind, Field, Mode, Result, Schema, Type, text};
use serde::{Deserialize, Serialize};

pub use self::{foreign::Bound, key::check_orderable, sieve::Seen};
use self::{
    sieve::{MOST_HASHES, Sieve},
    tally::{Expected, Tally},
};
use super::{Plan, query, reader::Reader};
use crate::{Context, Step, digest, pool, sql};

const MEMORY_PER_HASH: u64 = 48;
/// About 100 KB of state. Past it, a source without time travel repeats an edge that has changed, if it may.
const MOST_HASHES_BEFORE_REPEATING: u64 = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CursorMark {
    column: String,
    high: Option<String>,
    /// `None` is below every value.
    floor: Option<String>,
    edge: Tally,
    /// The columns that the edge's hashes cover.
    hashed: Vec<String>,
    snapshot: Option<String>,
}

pub struct CursorRead {
    context: Context,
    /// The columns that the user chose; the reader also fetches the cursor.
    pub schema: Schema,
    sieve: Arc<Mutex<Sieve>>,
    /// Reads the edge that the last run left.
    edge_plan: Plan,
    old_snapshot: Option<i64>,
    comparison: Option<Comparison>,
    /// The rows only set the mark.
    passes_over: bool,
}

/// Two snapshots of the edge, taken a slice of the hashes at a time so that any number fit in memory.
struct Comparison {
    slices: u64,
    slice: u64,
    old_rows: Expected,
    new_rows: Option<Reader>,
}

impl CursorRead {
    pub fn plan(
        context: &Context,
        mut plan: Plan,
        column: &str,
        lookback: Option<&str>,
        mark: Option<&CursorMark>,
        seen: Option<Seen>,
    ) -> Result<(Self, Plan)> {
        let facts = plan.facts().expect("only tables have cursors");
        let field = plan.cursor_field(column)?;
        let (schema, time_travel) = (plan.schema.clone(), facts.has_time_travel());
        if !schema.fields.contains(&field) {
            plan.schema.fields.push(field.clone());
        }
        plan.needs_snapshot = time_travel;
        // Without time travel there is no old snapshot to compare with.
        let most_hashes = match (time_travel, plan.conduct.may_repeat) {
            (true, _) => MOST_HASHES,
            (false, true) => MOST_HASHES_BEFORE_REPEATING,
            (false, false) => u64::MAX,
        };
        let sieve = Sieve::new(&plan.schema, &field, lookback, mark, seen, most_hashes)
            .map_err(|error| error.at(plan.name()))?;
        let high = mark.and_then(|mark| mark.high.as_ref());
        let plan = plan.narrowed(sieve.start_text().map(|floor| condition(&field, ">=", Some(&floor))));
        let edge_plan = plan.clone().narrowed(Some(condition(&field, "<=", high)));
        let old_snapshot = mark.and_then(|mark| text::parse_timestamp(mark.snapshot.as_ref()?.as_bytes()).ok());
        context.notice("a cursor sees no deletes, and no updates that leave it unchanged; --changes sees both");
        let (context, sieve) = (context.clone(), Arc::new(Mutex::new(sieve)));
        Ok((Self { context, schema, sieve, edge_plan, old_snapshot, comparison: None, passes_over: false }, plan))
    }

    /// Makes a first read deliver nothing. It still fetches the edge, so that the next one can tell late rows.
    pub async fn pass_over(&mut self, mut plan: Plan, column: &str) -> Result<Plan> {
        self.passes_over = true;
        let field = plan.cursor_field(column)?;
        // MAX gives NaN if there is one, and does not take a RANGE everywhere.
        if matches!(field.ty, Type::Float64 | Type::Range(_)) {
            return Ok(plan);
        }
        if plan.needs_snapshot && plan.snapshot.is_none() {
            plan.snapshot = Some(query::now(&self.context, &plan).await?);
        }
        let high = query::highest(&self.context, &plan, &field).await?;
        let floor = lock(&self.sieve).floor_text(&high)?;
        Ok(plan.narrowed(floor.map(|floor| condition(&field, ">=", Some(&floor)))))
    }

    pub async fn next(&mut self, reader: &mut Reader) -> Result<Step> {
        if self.comparison.is_none() {
            match reader.next().await? {
                Step::Rows(chunk) => {
                    let (sieve, read) = (self.sieve.clone(), chunk.rows());
                    let chunk = pool::run(move || lock(&sieve).sift(chunk)).await?;
                    return self.deliver(if self.passes_over { chunk.truncate(0) } else { chunk }, read);
                }
                Step::Restart => {
                    lock(&self.sieve).reset();
                    return Ok(Step::Restart);
                }
                Step::End => {
                    let Some(rows) = lock(&self.sieve).rows_to_compare() else { return Ok(Step::End) };
                    let slices = (rows * MEMORY_PER_HASH).div_ceil(self.context.budget.for_source() as u64).max(1);
                    self.comparison =
                        Some(Comparison { slices, slice: 0, old_rows: Expected::default(), new_rows: None });
                }
            }
        }
        self.next_late_rows(reader.progress().snapshot).await
    }

    pub fn seen(&self) -> Option<Seen> {
        self.comparison.is_none().then(|| lock(&self.sieve).seen())
    }

    pub fn mark(&self, snapshot: Option<i64>) -> CursorMark {
        lock(&self.sieve).mark(snapshot.map(|micros| text::to_string(micros, text::print_timestamp)))
    }

    pub async fn close(&mut self) {
        if let Some(mut reader) = self.comparison.as_mut().and_then(|comparison| comparison.new_rows.take()) {
            reader.close().await;
        }
    }

    fn deliver(&self, mut chunk: Chunk, read: usize) -> Result<Step> {
        let filtered = (read - chunk.rows()) as u64;
        self.context.meter.rows_read.add(filtered);
        self.context.meter.rows_filtered.add(filtered);
        chunk.batch = chunk.batch.project(&(0..self.schema.fields.len()).collect::<Vec<_>>())?;
        Ok(Step::Rows(chunk))
    }

    async fn next_late_rows(&mut self, new_snapshot: Option<i64>) -> Result<Step> {
        loop {
            let Comparison { slices, slice, new_rows, .. } = self.comparison.as_mut().expect("a comparison has begun");
            let (slices, slice) = (*slices, *slice);
            let Some(reader) = new_rows else {
                if slice == slices {
                    return Ok(Step::End);
                }
                let old_rows = match self.read_old_edge(|hash| hash % slices == slice).await {
                    Err(error) if error.kind == ErrorKind::Invalid && self.edge_plan.conduct.may_repeat => {
                        self.context.notice(format_args!("some rows come again, because {}", error.message));
                        Expected::default()
                    }
                    old_rows => old_rows?,
                };
                let new_rows = Some(self.open_edge(new_snapshot).await?);
                self.comparison = Some(Comparison { slices, slice, old_rows, new_rows });
                continue;
            };
            let Some(chunk) = next_chunk(reader).await? else {
                self.close().await;
                self.comparison =
                    Some(Comparison { slices, slice: slice + 1, old_rows: Expected::default(), new_rows: None });
                continue;
            };
            let hashes = self.hashes(&chunk).await;
            let old_rows = &mut self.comparison.as_mut().expect("a comparison has begun").old_rows;
            let late = hashes.iter().map(|&hash| hash % slices == slice && !old_rows.take(hash)).collect();
            let chunk = chunk.filter(&late)?;
            // The first read counted these among the rows already delivered.
            self.context.meter.rows_read.take(self.context.meter.rows_filtered.take(chunk.rows() as u64));
            let read = chunk.rows();
            return self.deliver(chunk, read);
        }
    }

    async fn read_old_edge(&self, in_slice: impl Fn(u64) -> bool) -> Result<Expected> {
        let lost = |error: Error| match error.kind {
            ErrorKind::Invalid | ErrorKind::NotFound => {
                Error::invalid(format!("late rows can no longer be told from delivered ones: {}", error.message))
                    .remedy("start afresh in a new destination, and run more often than the table's time travel lasts")
            }
            _ => error,
        };
        let snapshot = self.old_snapshot.ok_or_else(|| lost(Error::invalid("the source keeps no history")))?;
        let (mut reader, mut rows) = (self.open_edge(Some(snapshot)).await.map_err(lost)?, Expected::default());
        let read = async {
            while let Some(chunk) = next_chunk(&mut reader).await? {
                self.hashes(&chunk).await.into_iter().filter(|&hash| in_slice(hash)).for_each(|hash| rows.add(hash));
            }
            Ok(())
        };
        let outcome = read.await;
        reader.close().await;
        outcome.map(|()| rows).map_err(lost)
    }

    async fn open_edge(&self, snapshot: Option<i64>) -> Result<Reader> {
        Reader::open(&self.context, Plan { snapshot, ..self.edge_plan.clone() }, None).await
    }

    async fn hashes(&self, chunk: &Chunk) -> Vec<u64> {
        let (fields, batch) = (self.edge_plan.schema.fields.clone(), chunk.batch.clone());
        pool::run(move || digest::rows(&fields, &batch, &(0..fields.len()).collect::<Vec<_>>())).await
    }
}

fn lock(sieve: &Mutex<Sieve>) -> std::sync::MutexGuard<'_, Sieve> {
    sieve.lock().expect("a panic in the sieve has ended the run")
}

async fn next_chunk(reader: &mut Reader) -> Result<Option<Chunk>> {
    match reader.next().await? {
        Step::Rows(chunk) => Ok(Some(chunk)),
        Step::End => Ok(None),
        Step::Restart => Err(Error::new(ErrorKind::Transient, "a read broke off while two snapshots were compared")
            .remedy("run the command again")),
    }
}

/// The rows whose cursor meets the bound, and those whose cursor no comparison can find.
fn condition(field: &Field, operator: &str, value: Option<&String>) -> String {
    let name = sql::name(&field.name);
    let alternatives = [
        value.map(|value| format!("{name} {operator} {}", sql::literal(&field.ty, value))),
        (field.mode != Mode::Required || value.is_none()).then(|| format!("{name} IS NULL")),
        (field.ty == Type::Float64).then(|| format!("{name} != {name}")),
    ];
    alternatives.into_iter().flatten().collect::<Vec<_>>().join(" OR ")
}
