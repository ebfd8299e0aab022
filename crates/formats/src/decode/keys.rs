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
    meaning: T,
    next: usize,
}

impl<T: Default> Default for Keys<T> {
    fn default() -> Self {
        // No key is spelled as a lone quote.
        let opening = Entry { bytes: b"\"".as_slice().into(), meaning: T::default(), next: 0 };
        Self { entries: vec![opening], by_bytes: HashMap::default(), last: 0 }
    }
}

impl<T: Copy> Keys<T> {
    #[inline]
    pub fn start_object(&mut self) {
        self.last = 0;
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
            self.entries.push(Entry { bytes: bytes.into(), meaning, next: 0 });
            self.by_bytes.insert(bytes.into(), index);
            self.entries[self.last].next = index;
            self.last = index;
        }
        Ok(meaning)
    }
}

pub fn unescape(bytes: &[u8]) -> Checked<String> {
    Ok(Jiter::new(&[b"\"", bytes, b"\""].concat()).next_str()?.into())
}
