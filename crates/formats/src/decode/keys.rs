//! Finds the keys of JSON objects by their bytes. Objects mostly repeat their order, so each key predicts the next.

use std::collections::HashMap;

use bqferry_model::MAX_COLUMNS;
use jiter::Jiter;

use super::fault::Checked;

/// Keys that are data, such as ids, must not fill the memory.
const MOST_REMEMBERED: usize = 2 * MAX_COLUMNS;

#[derive(Clone)]
pub struct Keys<T> {
    /// The first entry stands for the opening brace.
    entries: Vec<Entry<T>>,
    by_bytes: HashMap<Box<[u8]>, usize, foldhash::fast::RandomState>,
    last: usize,
}

#[derive(Clone)]
struct Entry<T> {
    bytes: Box<[u8]>,
    /// Its first bytes with the closing quote, and which bits of a word they fill.
    head: [u128; 2],
    mask: [u128; 2],
    meaning: T,
    next: usize,
}

impl<T> Entry<T> {
    fn new(bytes: &[u8], meaning: T) -> Self {
        let (mut head, mut mask) = ([0; 32], [0; 32]);
        for (at, &byte) in bytes.iter().chain(b"\"").take(head.len()).enumerate() {
            (head[at], mask[at]) = (byte, 0xFF);
        }
        Self { bytes: bytes.into(), head: words(&head), mask: words(&mask), meaning, next: 0 }
    }
}

#[inline(always)]
fn words(bytes: &[u8; 32]) -> [u128; 2] {
    let halves = bytes.as_chunks().0;
    [u128::from_le_bytes(halves[0]), u128::from_le_bytes(halves[1])]
}

impl<T: Default> Default for Keys<T> {
    fn default() -> Self {
        // No key is spelled as a lone quote.
        let opening = Entry::new(b"\"", T::default());
        Self { entries: vec![opening], by_bytes: HashMap::default(), last: 0 }
    }
}

impl<T: Copy> Keys<T> {
    #[inline]
    pub fn start_object(&mut self) {
        self.last = 0;
    }

    /// The meaning and length of the key that usually comes next, if the text starts with it and its closing quote.
    #[inline(always)]
    pub fn predict(&mut self, text: &[u8]) -> Option<(T, usize)> {
        let index = self.entries[self.last].next;
        let Entry { bytes, head, mask, meaning, .. } = &self.entries[index];
        let matches = match text.first_chunk().map(words) {
            Some(found) if bytes.len() < 32 => (found[0] ^ head[0]) & mask[0] | (found[1] ^ head[1]) & mask[1] == 0,
            _ => text.strip_prefix(&**bytes).is_some_and(|rest| rest.starts_with(b"\"")),
        };
        (matches && index != 0).then(|| {
            self.last = index;
            (*meaning, bytes.len())
        })
    }

    /// `bytes` is the text between the key's quotes. `learn` gets the unescaped key, the first time that it is met.
    #[inline]
    pub fn find(&mut self, bytes: &[u8], learn: impl FnOnce(&str) -> T) -> Checked<T> {
        let mut index = self.entries[self.last].next;
        if *self.entries[index].bytes != *bytes {
            let Some(&found) = self.by_bytes.get(bytes) else { return self.add(bytes, learn) };
            self.entries[self.last].next = found;
            index = found;
        }
        self.last = index;
        Ok(self.entries[index].meaning)
    }

    #[cold]
    fn add(&mut self, bytes: &[u8], learn: impl FnOnce(&str) -> T) -> Checked<T> {
        let meaning = learn(&unescape(bytes)?);
        let index = self.entries.len();
        if index < MOST_REMEMBERED {
            self.entries.push(Entry::new(bytes, meaning));
            self.by_bytes.insert(bytes.into(), index);
            self.entries[self.last].next = index;
            self.last = index;
        }
        Ok(meaning)
    }
}

impl<T> Keys<Option<T>> {
    /// The keys that have been met and mean nothing.
    pub fn meaningless(&self) -> impl Iterator<Item = String> {
        self.entries[1..].iter().filter(|entry| entry.meaning.is_none()).filter_map(|entry| unescape(&entry.bytes).ok())
    }
}

pub fn unescape(bytes: &[u8]) -> Checked<String> {
    Ok(Jiter::new(&[b"\"", bytes, b"\""].concat()).next_str()?.into())
}
