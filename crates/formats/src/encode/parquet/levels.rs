//! Definition and repetition levels: where a leaf's values stand among NULLs and arrays.

use std::ops::Range;

use arrow::{buffer::NullBuffer, util::bit_iterator::BitSliceIterator};

use crate::encode::column::Offsets;

/// One slot for each value of a column, and one for each NULL or empty array on the way down to it.
pub struct Levels {
    pub definitions: Vec<u8>,
    /// Empty outside any array.
    pub repetitions: Vec<u8>,
    pub max_definition: u8,
    pub max_repetition: u8,
    /// The slots that hold a value.
    pub present: Vec<Stretch>,
}

/// Neighbouring slots, from `slot` on, that hold the column's `rows`.
pub struct Stretch {
    slot: usize,
    pub rows: Range<usize>,
}

impl Levels {
    pub fn top(rows: Range<usize>) -> Self {
        let definitions = vec![0; rows.len()];
        let present = vec![Stretch { slot: 0, rows }];
        Self { definitions, repetitions: Vec::new(), max_definition: 0, max_repetition: 0, present }
    }

    /// Steps into a field that may be NULL.
    pub fn optional(&self, nulls: Option<&NullBuffer>) -> Self {
        let max_definition = self.max_definition + 1;
        let (mut definitions, mut present) = (self.definitions.clone(), Vec::new());
        for Stretch { slot, rows } in &self.present {
            let mut keep = |(start, end): (usize, usize)| {
                definitions[slot + start..slot + end].fill(max_definition);
                present.push(Stretch { slot: slot + start, rows: rows.start + start..rows.start + end });
            };
            match nulls {
                None => keep((0, rows.len())),
                Some(nulls) => {
                    BitSliceIterator::new(nulls.validity(), nulls.offset() + rows.start, rows.len()).for_each(keep);
                }
            }
        }
        Self { definitions, repetitions: self.repetitions.clone(), max_definition, present, ..*self }
    }

    /// Steps into an array's items, which the schema declares optional although none is NULL.
    pub fn repeated(&self, offsets: Offsets) -> Self {
        let (max_definition, max_repetition) = (self.max_definition + 2, self.max_repetition + 1);
        let (mut definitions, mut repetitions, mut present) = (Vec::new(), Vec::new(), Vec::<Stretch>::new());
        let mut values = self.present.iter().flat_map(|stretch| stretch.rows.clone());
        for (slot, &definition) in self.definitions.iter().enumerate() {
            repetitions.push(self.repetitions.get(slot).copied().unwrap_or(0));
            let row = if definition == self.max_definition { values.next() } else { None };
            let Some(items) = row.map(|row| offsets.of(row)).filter(|items| !items.is_empty()) else {
                definitions.push(definition);
                continue;
            };
            let first = definitions.len();
            definitions.resize(first + items.len(), max_definition);
            repetitions.resize(first + items.len(), max_repetition);
            match present.last_mut() {
                Some(last) if last.slot + last.rows.len() == first && last.rows.end == items.start => {
                    last.rows.end = items.end;
                }
                _ => present.push(Stretch { slot: first, rows: items }),
            }
        }
        Self { definitions, repetitions, max_definition, max_repetition, present }
    }
}
