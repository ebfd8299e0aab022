//! Consumed records, copied out of librdkafka's buffers into one allocation.

use std::{fmt, ops::Range, sync::Arc};

/// Records of any topics and partitions. Those of one partition are in the order of their offsets.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// Each stretch of records from one partition, with the index of its first.
    runs: Vec<(Partition, usize)>,
    headers: Vec<Header>,
    header_bytes: usize,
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

/// Its key and then its value stand at `start`. Kafka's own limits keep each part below 2 GiB.
struct Entry {
    offset: i64,
    timestamp: Option<i64>,
    start: usize,
    /// The lengths; negative for none.
    key: i32,
    value: i32,
    run: u32,
    headers: Range<u32>,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.number)
    }
}

impl Batch {
    /// With room for as much as `other` holds.
    pub fn sized_like(other: &Self) -> Self {
        let (bytes, entries) = (other.bytes.len(), other.entries.len());
        let (bytes, entries) = (Vec::with_capacity(bytes + bytes / 16), Vec::with_capacity(entries + entries / 16));
        Self { bytes, entries, ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, Record { partition, offset, timestamp, key, value, headers }: Record<'_>) {
        if self.runs.last().is_none_or(|(last, _)| last != partition) {
            self.runs.push((partition.clone(), self.entries.len()));
        }
        let (start, run, first_header) = (self.bytes.len(), self.runs.len() as u32 - 1, self.headers.len() as u32);
        let mut append = |part: Option<&[u8]>| {
            part.map_or(-1, |part| {
                self.bytes.extend_from_slice(part);
                part.len() as i32
            })
        };
        let (key, value) = (append(key), append(value));
        for header in headers {
            self.header_bytes += size_of::<Header>() + header.0.len() + header.1.as_ref().map_or(0, Vec::len);
            self.headers.push(header.clone());
        }
        let headers = first_header..self.headers.len() as u32;
        self.entries.push(Entry { offset, timestamp, start, key, value, run, headers });
    }

    #[inline]
    pub fn get(&self, index: usize) -> Record<'_> {
        let Entry { offset, timestamp, start, key, value, run, ref headers } = self.entries[index];
        let part = |start: usize, length| usize::try_from(length).ok().map(|length| &self.bytes[start..start + length]);
        Record {
            partition: &self.runs[run as usize].0,
            offset,
            timestamp,
            key: part(start, key),
            value: part(start + key.max(0) as usize, value),
            headers: &self.headers[headers.start as usize..headers.end as usize],
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The indexes of each stretch of records from one partition. A partition can have several.
    pub fn runs(&self) -> impl Iterator<Item = (&Partition, Range<usize>)> {
        let ends = self.runs.iter().skip(1).map(|(_, first)| *first).chain([self.len()]);
        self.runs.iter().zip(ends).map(|((partition, first), end)| (partition, *first..end))
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The memory that it holds.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.entries.len() * size_of::<Entry>() + self.header_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_as_they_were_pushed() {
        let [east, west] = ["east", "west"].map(|topic| Partition { topic: topic.into(), number: 0 });
        let headers = [("h".to_string(), None)];
        let plain = Record { partition: &east, offset: 4, timestamp: None, key: None, value: Some(b""), headers: &[] };
        let records = [
            plain,
            Record { offset: 7, key: Some(b"k"), value: None, headers: &headers, ..plain },
            Record { partition: &west, timestamp: Some(-5), key: Some(b"key"), value: Some(b"value"), ..plain },
        ];
        let mut batch = Batch::default();
        records.iter().for_each(|record| batch.push(*record));
        for (a, b) in batch.iter().zip(records) {
            assert_eq!((a.partition, a.offset, a.timestamp), (b.partition, b.offset, b.timestamp));
            assert_eq!((a.key, a.value, a.headers), (b.key, b.value, b.headers));
        }
        assert_eq!(batch.runs().collect::<Vec<_>>(), [(&east, 0..2), (&west, 2..3)]);
    }
}
