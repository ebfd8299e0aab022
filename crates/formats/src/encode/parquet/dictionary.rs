//! The distinct values of a column chunk.

use super::store::Store;

const VACANT: u32 = u32::MAX;

pub struct Dictionary<S> {
    pub entries: S,
    keys: Vec<u128>,
    /// Indices of entries, by open addressing. At most a quarter are taken, so that most searches end at once.
    slots: Vec<u32>,
}

impl<S: Store> Dictionary<S> {
    pub fn new() -> Self {
        Self { entries: S::default(), keys: Vec::new(), slots: vec![VACANT; 256] }
    }

    /// The value's index, after adding it if it is new.
    #[inline(always)]
    pub fn intern(&mut self, value: S::Value<'_>) -> u32 {
        let key = S::key(value);
        let mut slot = self.home(key);
        loop {
            let index = self.slots[slot];
            match self.keys.get(index as usize) {
                None => return self.insert(slot, key, value),
                Some(&known) if known == key && self.entries.confirm(index as usize, value) => return index,
                Some(_) => slot = (slot + 1) & (self.slots.len() - 1),
            }
        }
    }

    pub fn memory(&self) -> usize {
        self.entries.bytes() + self.keys.capacity() * size_of::<u128>() + size_of_val(self.slots.as_slice())
    }

    /// Multiplying by the golden ratio spreads neighbouring numbers evenly.
    #[inline(always)]
    fn home(&self, key: u128) -> usize {
        let folded = (key as u64).wrapping_add(((key >> 64) as u64).wrapping_mul(0xd6e8_feb8_6659_fd93));
        (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (self.slots.len() as u64 - 1).leading_zeros()) as usize
    }

    #[inline(never)]
    fn insert(&mut self, slot: usize, key: u128, value: S::Value<'_>) -> u32 {
        let index = self.keys.len() as u32;
        self.slots[slot] = index;
        self.keys.push(key);
        self.entries.extend(std::iter::once(value));
        if self.keys.len() * 4 > self.slots.len() {
            self.slots = vec![VACANT; self.slots.len() * 4];
            for (index, &key) in (0..).zip(&self.keys) {
                let mut slot = self.home(key);
                while self.slots[slot] != VACANT {
                    slot = (slot + 1) & (self.slots.len() - 1);
                }
                self.slots[slot] = index;
            }
        }
        index
    }
}
