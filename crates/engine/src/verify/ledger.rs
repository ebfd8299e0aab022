//! The hashes of any number of rows, kept on disk so that two sets can be compared in bounded memory.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
};

/// Entries are spread over this many files by key, and compared a file, or a slice of one, at a time.
const SHELVES: usize = 32;
const EXAMPLES: usize = 5;
const MEMORY_PER_ENTRY: u64 = 64;

/// The row hash of an entry that deletes its key.
pub const DELETED: u64 = 0;

#[derive(Default)]
pub struct Ledger {
    shelves: [Shelf; SHELVES],
}

#[derive(Default)]
struct Shelf {
    file: Option<BufWriter<File>>,
    entries: u64,
}

/// What it means for a destination to hold the expected rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Match {
    /// It holds them and no others.
    Exactly,
    /// It holds them among others.
    Among,
    /// For each key it holds the last expected row, once, or none after a delete.
    LastByKey,
    /// For each key it holds one of the expected rows.
    OneByKey,
}

/// Rows that one side has and the other lacks.
#[derive(Debug, Default, PartialEq)]
pub struct Surplus {
    pub rows: u64,
    /// The hashes of a few of them.
    pub examples: Vec<u64>,
}

impl Ledger {
    pub fn add(&mut self, key: u64, row: u64) -> io::Result<()> {
        let shelf = &mut self.shelves[key as usize % SHELVES];
        let file = match &mut shelf.file {
            Some(file) => file,
            none => none.insert(BufWriter::new(tempfile::tempfile()?)),
        };
        shelf.entries += 1;
        file.write_all([key.to_le_bytes(), row.to_le_bytes()].as_flattened())
    }

    /// The rows that are missing from `found`, and those that should not be there.
    pub fn compare(mut self, mut found: Self, rule: Match, memory: usize) -> io::Result<[Surplus; 2]> {
        let mut surplus = [Surplus::default(), Surplus::default()];
        for (expected, found) in self.shelves.iter_mut().zip(&mut found.shelves) {
            let slices = ((expected.entries + found.entries) * MEMORY_PER_ENTRY).div_ceil(memory as u64);
            for slice in 0..slices {
                let in_slice = |key: u64| key / SHELVES as u64 % slices == slice;
                let (mut balance, mut last_by_key) = (HashMap::<u64, i64>::new(), HashMap::new());
                let mut candidates = HashSet::new();
                expected.scan(in_slice, |key, row| match rule {
                    Match::OneByKey => drop((last_by_key.insert(key, row), candidates.insert(row))),
                    Match::LastByKey => drop(last_by_key.insert(key, row)),
                    _ => *balance.entry(row).or_default() += 1,
                })?;
                balance.extend(last_by_key.values().filter(|&&row| row != DELETED).map(|&row| (row, 1)));
                found.scan(in_slice, |key, row| {
                    let counts_as = match last_by_key.get(&key) {
                        Some(last) if candidates.contains(&row) => *last,
                        None if matches!(rule, Match::LastByKey | Match::OneByKey) => return,
                        _ => row,
                    };
                    *balance.entry(counts_as).or_default() -= 1;
                })?;
                for (row, count) in balance.into_iter().filter(|&(_, n)| n > 0 || (n < 0 && rule != Match::Among)) {
                    let side = &mut surplus[usize::from(count < 0)];
                    side.rows += count.unsigned_abs();
                    side.examples.extend((side.examples.len() < EXAMPLES).then_some(row));
                }
            }
        }
        Ok(surplus)
    }
}

impl Shelf {
    fn scan(&mut self, wanted: impl Fn(u64) -> bool, mut visit: impl FnMut(u64, u64)) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        file.rewind()?;
        let (mut reader, mut entry) = (BufReader::new(file.get_ref()), [[0; 8]; 2]);
        for _ in 0..self.entries {
            reader.read_exact(entry.as_flattened_mut())?;
            let [key, row] = entry.map(u64::from_le_bytes);
            if wanted(key) {
                visit(key, row);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(expected: &[(u64, u64)], found: &[(u64, u64)], rule: Match) -> [u64; 2] {
        let [expected, found] = [expected, found].map(|entries| {
            let mut ledger = Ledger::default();
            entries.iter().for_each(|&(key, row)| ledger.add(key, row).unwrap());
            ledger
        });
        // So little memory that every shelf is compared in slices.
        expected.compare(found, rule, 64).unwrap().map(|side| side.rows)
    }

    #[test]
    fn repeated_rows_count() {
        let (expected, found) = ([(1, 1), (1, 1), (33, 33)], [(1, 1), (33, 33), (65, 65)]);
        assert_eq!(counts(&expected, &found, Match::Exactly), [1, 1]);
        assert_eq!(counts(&expected, &found, Match::Among), [1, 0]);
    }

    #[test]
    fn the_last_entry_of_a_key_decides() {
        let expected = [(1, 10), (1, 11), (2, 20), (2, DELETED)];
        assert_eq!(counts(&expected, &[(1, 11), (3, 30)], Match::LastByKey), [0, 0]);
        assert_eq!(counts(&expected, &[(1, 10), (2, 20)], Match::LastByKey), [1, 2]);
    }
}
