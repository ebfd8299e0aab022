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
    /// What last stood between the value before and this key's value, such as `,"key":`.
    lead: Lead,
    meaning: T,
    next: usize,
}

/// Up to 32 bytes, compared without a loop.
#[derive(Clone, Default)]
struct Lead {
    bytes: [u128; 2],
    mask: [u128; 2],
    /// 0 if there is none.
    len: usize,
}

impl<T> Entry<T> {
    fn new(bytes: &[u8], meaning: T) -> Self {
        Self { bytes: bytes.into(), lead: Lead::default(), meaning, next: 0 }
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

    /// The meaning of the key that usually comes next and the length of its lead, if the text starts with that.
    #[inline(always)]
    pub fn predict(&mut self, text: &[u8]) -> Option<(T, usize)> {
        let index = self.entries[self.last].next;
        let Entry { lead: Lead { bytes, mask, len }, meaning, .. } = &self.entries[index];
        let found = words(text.first_chunk()?);
        ((found[0] ^ bytes[0]) & mask[0] | (found[1] ^ bytes[1]) & mask[1] == 0 && *len != 0).then(|| {
            self.last = index;
            (*meaning, *len)
        })
    }

    /// Notes the lead of `key`, which has just been found.
    #[inline]
    pub fn remember_lead(&mut self, key: &[u8], lead: &[u8]) {
        let entry = &mut self.entries[self.last];
        let is_new = (entry.lead.len, entry.lead.bytes[0] as u8) != (lead.len(), lead[0]);
        if is_new && lead.len() <= 32 && *entry.bytes == *key {
            let (mut bytes, mut mask) = ([0; 32], [0; 32]);
            bytes[..lead.len()].copy_from_slice(lead);
            mask[..lead.len()].fill(0xFF);
            entry.lead = Lead { bytes: words(&bytes), mask: words(&mask), len: lead.len() };
        }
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
