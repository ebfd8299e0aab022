//! Consumed records, copied out of librdkafka's buffers into one allocation.

use std::{ops::Range, sync::Arc};

/// Records of any topics and partitions. Those of one partition are in the order of their offsets.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Partition {
    pub topic: Arc<str>,
    pub number: i32,
}

pub type Header = (String, Option<Vec<u8>>);

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub partition: &'a Partition,
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header],
}

struct Entry {
    partition: Partition,
    offset: i64,
    timestamp: Option<i64>,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    headers: Vec<Header>,
}

impl Batch {
    pub fn push(&mut self, Record { partition, offset, timestamp, key, value, headers }: Record<'_>) {
        let [key, value] = [key, value].map(|part| {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(part?);
            Some(start..self.bytes.len())
        });
        let (partition, headers) = (partition.clone(), headers.to_vec());
        self.entries.push(Entry { partition, offset, timestamp, key, value, headers });
    }

    pub fn get(&self, index: usize) -> Record<'_> {
        let Entry { partition, offset, timestamp, key, value, headers } = &self.entries[index];
        let [key, value] = [key, value].map(|part| part.clone().map(|range| &self.bytes[range]));
        Record { partition, offset: *offset, timestamp: *timestamp, key, value, headers }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.entries.len() * size_of::<Entry>()
    }
}
