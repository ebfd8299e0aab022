//! Tells new rows from those that the last run delivered, and tallies the edge for the next.

use std::collections::BTreeMap;

use arrow::{array::BooleanArray, buffer::BooleanBuffer, compute::filter_record_batch};
use bqferry_formats::encode::cell_text;
use bqferry_model::{Chunk, Error, Field, Result, Schema};
use serde::{Deserialize, Serialize};

use super::{
    CursorMark,
    key::{self, Key},
    tally::{Expected, Tally},
};
use crate::digest;

/// Keeps a mark within the 16 KB of a table's description.
pub const MOST_HASHES: u64 = 1000;
/// The floor is known only when the read ends, so rows are tallied in this many steps of the lookback, and the floor
/// is rounded down to one.
const STEPS: i128 = 64;

/// What a read has met so far. Part of a checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    high: Option<String>,
    /// The new edge by steps of the lookback; without one, a single step for the highest value.
    steps: BTreeMap<i128, Tally>,
    valueless: Tally,
    /// The rows now in the old edge.
    old_edge: Tally,
    /// The old edge's rows that have not turned up yet, where the mark lists them.
    awaited: Option<Expected>,
}

pub struct Sieve {
    fields: Vec<Field>,
    cursor: usize,
    lookback: Option<i128>,
    most_hashes: u64,
    old: Option<OldEdge>,
    seen: Seen,
    high: Option<Key<'static>>,
}

struct OldEdge {
    mark: CursorMark,
    high: Option<Key<'static>>,
    hashed: Vec<usize>,
    /// Where this read starts.
    floor: Option<Key<'static>>,
    /// A longer lookback reaches rows that the mark knows nothing of.
    widened: bool,
}

impl Sieve {
    pub fn new(
        schema: &Schema,
        cursor: &Field,
        lookback: Option<&str>,
        mark: Option<&CursorMark>,
        resumed: Option<Seen>,
        most_hashes: u64,
    ) -> Result<Self> {
        let mut sieve = Self {
            fields: schema.fields.clone(),
            cursor: schema.index_of(&cursor.name)?,
            lookback: lookback.map(|span| key::distance(cursor, span)).transpose()?.filter(|&distance| distance > 0),
            most_hashes,
            old: None,
            seen: Seen::default(),
            high: None,
        };
        sieve.old = mark.map(|mark| sieve.old_edge(schema, mark)).transpose()?;
        sieve.reset();
        if let Some(seen) = resumed {
            (sieve.high, sieve.seen) = (sieve.parse(&seen.high)?, seen);
        }
        Ok(sieve)
    }

    fn old_edge(&self, schema: &Schema, mark: &CursorMark) -> Result<OldEdge> {
        if Field::fold(&mark.column) != Field::fold(&self.field().name) {
            return Err(Error::invalid(format!("earlier runs had the cursor `{}`", mark.column))
                .remedy("keep to it, or start afresh in a new destination"));
        }
        let hashed: Option<Vec<_>> = mark.hashed.iter().map(|name| Field::position(&schema.fields, name)).collect();
        let (high, floor) = (self.parse(&mark.high)?, self.parse(&mark.floor)?);
        let wanted = high.as_ref().and_then(|high| self.floor_below(high));
        let widened = wanted < floor && mark.snapshot.is_some();
        let floor = if widened { wanted } else { floor };
        // With a column gone the old hashes are useless too, and only the old snapshot can tell.
        let unknown = hashed.is_none() && mark.edge.count > 0;
        Ok(OldEdge { mark: mark.clone(), high, floor, widened: widened || unknown, hashed: hashed.unwrap_or_default() })
    }

    pub fn reset(&mut self) {
        let old = self.old.as_ref();
        let awaited = old.filter(|old| !old.widened).and_then(|old| old.mark.edge.expected());
        self.seen = Seen { high: old.and_then(|old| old.mark.high.clone()), awaited, ..Seen::default() };
        self.high = old.and_then(|old| old.high.clone());
    }

    /// The lowest value that this read must fetch.
    pub fn start_text(&self) -> Option<String> {
        let old = self.old.as_ref()?;
        self.print(old.floor.as_ref()?, &old.high, &old.mark.high).or(old.mark.floor.clone().filter(|_| !old.widened))
    }

    /// Where the edge would start, if this were the highest value.
    pub fn floor_text(&self, high_text: &Option<String>) -> Result<Option<String>> {
        let high = self.parse(high_text)?;
        let floor = high.as_ref().and_then(|high| self.floor_below(high));
        Ok(floor.and_then(|floor| self.print(&floor, &high, high_text)))
    }

    /// Keeps the rows that are certainly new.
    pub fn sift(&mut self, chunk: Chunk) -> Result<Chunk> {
        let column = chunk.batch.column(self.cursor).clone();
        let keys = key::keys(&self.field().ty, &column);
        let highest = keys.iter().enumerate().filter_map(|(row, key)| Some((key.as_ref()?, row))).max();
        if let Some((key, row)) = highest.filter(|(key, _)| self.high.as_ref().is_none_or(|high| *key > high)) {
            (self.high, self.seen.high) = (Some(key.clone().into_owned()), cell_text(self.field(), &column, row));
            let lowest_step =
                self.lookback.and_then(|_| self.floor_below(key)).map_or(i128::MIN, |floor| self.step_of(&floor));
            self.seen.steps.retain(|&step, _| self.lookback.is_some() && step >= lowest_step);
        }
        let hashes = |rows: &BooleanBuffer, columns: &[usize]| -> Result<_> {
            let batch = filter_record_batch(&chunk.batch, &BooleanArray::new(rows.clone(), None))?;
            Ok(rows.set_indices().zip(digest::rows(&self.fields, &batch, columns)).collect::<Vec<_>>())
        };
        let floor = self.high.as_ref().and_then(|high| self.floor_below(high));
        let in_new_edge = keys.iter().map(|key| key.is_none() || *key >= floor).collect();
        for (row, hash) in hashes(&in_new_edge, &(0..self.fields.len()).collect::<Vec<_>>())? {
            let tally = match keys[row].as_ref().map(|key| self.step_of(key)) {
                Some(step) => self.seen.steps.entry(step).or_default(),
                None => &mut self.seen.valueless,
            };
            tally.add(hash, self.most_hashes);
        }
        let Some(old) = &self.old else { return Ok(chunk) };
        let mut keep: Vec<_> = keys.iter().map(|key| *key > old.high).collect();
        for (row, hash) in hashes(&keep.iter().map(|new| !new).collect(), &old.hashed)? {
            self.seen.old_edge.add(hash, 0);
            keep[row] = self.seen.awaited.as_mut().is_some_and(|awaited| !awaited.take(hash));
        }
        chunk.filter(&keep.into())
    }

    /// After the read: roughly how many rows the old edge has, if only a comparison of snapshots can find its new ones.
    pub fn rows_to_compare(&self) -> Option<u64> {
        let (old, now) = (self.old.as_ref()?, &self.seen.old_edge);
        let unsure = self.seen.awaited.is_none() && now.count > 0 && (old.widened || !old.mark.edge.same_rows(now));
        unsure.then_some(now.count.max(old.mark.edge.count))
    }

    pub fn seen(&self) -> Seen {
        self.seen.clone()
    }

    pub fn mark(&self, snapshot: Option<String>) -> CursorMark {
        let mut edge = self.seen.valueless.clone();
        self.seen.steps.values().for_each(|step| edge.merge(step, self.most_hashes));
        // Rows below where this read started were not tallied.
        let floor = self.high.as_ref().and_then(|high| self.floor_below(high));
        let floor = match self.old.as_ref().filter(|old| old.floor > floor) {
            Some(_) => self.start_text(),
            None => floor.and_then(|floor| self.print(&floor, &self.high, &self.seen.high)),
        };
        let hashed = self.fields.iter().map(|field| field.name.clone()).collect();
        CursorMark { column: self.field().name.clone(), high: self.seen.high.clone(), floor, edge, hashed, snapshot }
    }

    fn field(&self) -> &Field {
        &self.fields[self.cursor]
    }

    fn parse(&self, text: &Option<String>) -> Result<Option<Key<'static>>> {
        text.as_ref().map(|text| key::parse(self.field(), text)).transpose()
    }

    /// The text of a floor, which is either the highest value itself or a number that a lookback gave.
    fn print(&self, floor: &Key, high: &Option<Key>, high_text: &Option<String>) -> Option<String> {
        match floor {
            _ if Some(floor) == high.as_ref() => high_text.clone(),
            Key::Number(number) => key::print(&self.field().ty, *number),
            _ => None,
        }
    }

    fn step_width(&self) -> i128 {
        self.lookback.map_or(1, |lookback| (lookback / STEPS).max(1))
    }

    fn step_of(&self, key: &Key) -> i128 {
        if let (Key::Number(number), Some(_)) = (key, self.lookback) { number.div_euclid(self.step_width()) } else { 0 }
    }

    /// `None` if the lookback reaches below every value of the type.
    fn floor_below(&self, high: &Key) -> Option<Key<'static>> {
        let (Key::Number(number), Some(lookback)) = (high, self.lookback) else {
            return Some(high.clone().into_owned());
        };
        let floor = number.checked_sub(lookback)?.div_euclid(self.step_width()).checked_mul(self.step_width())?;
        key::print(&self.field().ty, floor).map(|_| Key::Number(floor))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Date32Array, RecordBatch};
    use bqferry_model::{Positions, Type, Unit, fuzz};

    use super::*;

    #[test]
    fn fuzz_marks_and_passes() {
        let tally = r#"{"count":1,"checksum":"8869142353590004603","hashes":"e6sa2PqFFXs="}"#;
        let sample = format!(
            r#"[{{"column":"day","high":"2025-01-02","floor":"2025-01-01","edge":{tally},"hashed":["day"],
            "snapshot":"2025-01-03T00:00:00Z"}},{{"high":"2025-01-02","steps":{{"20090":{tally}}},"valueless":{tally},
            "old_edge":{tally},"awaited":{{"7":1}}}},"1d"]"#
        );
        let schema = Schema::new(vec![Field::new("day", Type::Date)]);
        let days: ArrayRef = Arc::new(Date32Array::from(vec![None, Some(20_089), Some(20_090), Some(20_091)]));
        let rows = RecordBatch::try_from_iter([("day", days)]).unwrap();
        fuzz::text(5000, &[sample], |text| {
            let Ok((mark, seen, lookback)) = serde_json::from_str::<(CursorMark, Seen, String)>(text) else {
                return false;
            };
            let open =
                |mark, seen| Sieve::new(&schema, &schema.fields[0], Some(&lookback), Some(mark), seen, MOST_HASHES);
            let Ok(mut sieve) = open(&mark, Some(seen)) else { return false };
            sieve.sift(Chunk::new(rows.clone(), Positions::counting("t".into(), Unit::Row, 1))).unwrap();
            sieve.rows_to_compare().map(|rows| rows * super::super::MEMORY_PER_HASH);
            open(&sieve.mark(None), None).unwrap();
            true
        });
    }
}
