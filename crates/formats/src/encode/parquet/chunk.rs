//! One leaf column's pages in the open row group, and the choice of their encoding.

use std::{cell::RefCell, io::Write, mem};

use bytes::Bytes;
use parquet::{
    basic::{Compression, Encoding},
    column::{
        page::{CompressedPage, Page, PageWriter},
        writer::ColumnCloseResult,
    },
    errors::Result,
    file::{
        metadata::ColumnChunkMetaData,
        writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite},
    },
    schema::types::ColumnDescPtr,
};

use super::{
    dictionary::Dictionary,
    levels::Levels,
    packing::{bit_width, write_hybrid},
    store::Store,
};
use crate::encode::compress::snappy_in;

const PAGE_BYTES: usize = 512 << 10;
const DICTIONARY_BYTES: usize = 1 << 20;
/// After a dictionary has failed, so many row groups go without trying one.
const GROUPS_BETWEEN_TRIALS: usize = 8;

#[derive(Clone, Copy)]
pub struct PageRules {
    /// A page ends once it has this many.
    pub values: usize,
    /// Keeps to the encodings of Parquet's first version.
    pub classic: bool,
}

pub struct ChunkWriter<S: Store> {
    column: ColumnDescPtr,
    page_values: usize,
    /// For pages without a dictionary.
    encoding: Encoding,
    groups_until_trial: usize,
    /// Present while new values go into it.
    dictionary: Option<Dictionary<S>>,
    bounds: S::Bounds,
    open: OpenPage<S>,
    done: Pages,
}

#[derive(Default)]
struct OpenPage<S> {
    slots: usize,
    definitions: Vec<u8>,
    repetitions: Vec<u8>,
    /// The values are here while there is a dictionary, and in `values` otherwise.
    indices: Vec<u32>,
    values: S,
}

#[derive(Default)]
struct Pages {
    pages: Vec<CompressedPage>,
    bytes: usize,
    slots: usize,
    values: usize,
}

/// A column chunk that lacks only its place in the file.
pub struct Chunk {
    column: ColumnDescPtr,
    done: Pages,
    statistics: parquet::file::statistics::Statistics,
}

/// What a row group needs of a leaf, whatever its type.
pub trait AnyChunkWriter: Send {
    fn memory(&self) -> usize;
    fn finished_bytes(&self) -> usize;
    /// Ends this row group's chunk and starts the next.
    fn close(&mut self) -> Result<Chunk>;
}

impl<S: Store> ChunkWriter<S> {
    pub fn new(column: ColumnDescPtr, rules: PageRules) -> Self {
        let encoding = if rules.classic { Encoding::PLAIN } else { S::ENCODING };
        let dictionary = S::SUITS_DICTIONARY.then(Dictionary::new);
        let (bounds, open, done) = Default::default();
        Self { column, page_values: rules.values, encoding, groups_until_trial: 0, dictionary, bounds, open, done }
    }

    /// Adds whole rows; `values` gives those of a stretch of the column.
    #[inline]
    pub fn write<'a, I: Iterator<Item = S::Value<'a>>>(
        &mut self,
        levels: &Levels,
        values: impl Fn(std::ops::Range<usize>) -> I,
    ) -> Result<()> {
        let open = &mut self.open;
        open.slots += levels.definitions.len();
        if levels.max_definition > 0 {
            write_hybrid(&levels.definitions, bit_width(levels.max_definition.into()), &mut open.definitions);
        }
        write_hybrid(&levels.repetitions, bit_width(levels.max_repetition.into()), &mut open.repetitions);
        for stretch in &levels.present {
            let values = values(stretch.rows.clone());
            match &mut self.dictionary {
                Some(dictionary) => open.indices.extend(values.map(|value| dictionary.intern(value))),
                None => open.values.extend(values),
            }
        }
        let is_full = open.indices.len() + open.values.len() >= self.page_values
            || open.values.bytes() + open.definitions.len() >= PAGE_BYTES
            || self.dictionary_is_full();
        if is_full { self.end_page() } else { Ok(()) }
    }

    fn dictionary_is_full(&self) -> bool {
        self.dictionary.as_ref().is_some_and(|dictionary| dictionary.entries.bytes() > DICTIONARY_BYTES)
    }

    fn end_page(&mut self) -> Result<()> {
        if self.open.slots == 0 {
            return Ok(());
        }
        if self.done.pages.is_empty() {
            self.judge_dictionary();
        }
        let (open, column) = (&mut self.open, &self.column);
        let (buf, size) = compress(|body| {
            for levels in [&open.repetitions, &open.definitions].into_iter().filter(|levels| !levels.is_empty()) {
                body.extend_from_slice(&(levels.len() as u32).to_le_bytes());
                body.extend_from_slice(levels);
            }
            match &self.dictionary {
                Some(dictionary) => write_indices(&open.indices, dictionary.entries.len(), body),
                None if self.encoding == Encoding::PLAIN => open.values.write_plain(column, body),
                None => open.values.write_page(column, body),
            }
        })?;
        let page = Page::DataPage {
            buf,
            num_values: open.slots as u32,
            encoding: if self.dictionary.is_some() { Encoding::RLE_DICTIONARY } else { self.encoding },
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.done.bytes += page.buffer().len();
        self.done.pages.push(CompressedPage::new(page, size));
        self.done.slots += mem::take(&mut open.slots);
        self.done.values += open.indices.len() + open.values.len();
        open.values.widen(&mut self.bounds);
        open.values.clear();
        open.indices.clear();
        open.definitions.clear();
        open.repetitions.clear();
        if self.dictionary_is_full() { self.end_dictionary() } else { Ok(()) }
    }

    /// Drops the dictionary if the first page shows that it does not pay.
    fn judge_dictionary(&mut self) {
        let Some(Dictionary { entries, .. }) = &self.dictionary else { return };
        let OpenPage { indices, values, .. } = &mut self.open;
        let hardly_repeats = entries.len() * 16 >= indices.len() * 15;
        if !hardly_repeats && self.encoding == Encoding::PLAIN {
            return;
        }
        values.extend(indices.iter().map(|&index| entries.get(index as usize)));
        let deltas_are_smaller = || {
            let (mut direct, mut indexed) = (Vec::new(), Vec::new());
            values.write_page(&self.column, &mut direct);
            write_indices(indices, entries.len(), &mut indexed);
            // Later pages will share the entries, so this one is charged only a part.
            direct.len() <= indexed.len() + entries.bytes() / 16
        };
        if hardly_repeats || deltas_are_smaller() {
            self.groups_until_trial = if indices.is_empty() { 0 } else { GROUPS_BETWEEN_TRIALS };
            self.dictionary = None;
            *indices = Vec::new();
        } else {
            *values = S::default();
        }
    }

    /// Puts the dictionary before the pages that use it. Any later page of this chunk goes without.
    fn end_dictionary(&mut self) -> Result<()> {
        let Some(Dictionary { entries, .. }) = self.dictionary.take() else { return Ok(()) };
        entries.widen(&mut self.bounds);
        let (buf, size) = compress(|body| entries.write_plain(&self.column, body))?;
        self.done.bytes += buf.len();
        let num_values = entries.len() as u32;
        let page = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
        self.done.pages.insert(0, CompressedPage::new(page, size));
        Ok(())
    }
}

impl<S: Store> AnyChunkWriter for ChunkWriter<S> {
    fn memory(&self) -> usize {
        let OpenPage { definitions, repetitions, indices, values, .. } = &self.open;
        // Growing vectors may have twice the room that they use.
        let open = 2 * (definitions.len() + repetitions.len() + values.bytes()) + 4 * indices.capacity();
        self.done.bytes + open + self.dictionary.as_ref().map_or(0, Dictionary::memory)
    }

    fn finished_bytes(&self) -> usize {
        self.done.bytes
    }

    fn close(&mut self) -> Result<Chunk> {
        self.end_page()?;
        self.end_dictionary()?;
        self.open = OpenPage::default();
        self.dictionary = (S::SUITS_DICTIONARY && self.groups_until_trial == 0).then(Dictionary::new);
        self.groups_until_trial = self.groups_until_trial.saturating_sub(1);
        let done = mem::take(&mut self.done);
        let statistics = S::statistics(mem::take(&mut self.bounds), (done.slots - done.values) as u64, &self.column);
        Ok(Chunk { column: self.column.clone(), done, statistics })
    }
}

impl Chunk {
    pub fn append_to<W: Write + Send>(self, group: &mut SerializedRowGroupWriter<W>, rows: usize) -> Result<()> {
        const HEADER_BYTES: usize = 32;
        let Pages { pages, bytes, slots, .. } = self.done;
        let mut sink = TrackedWrite::new(Vec::with_capacity(bytes + pages.len() * HEADER_BYTES));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let encodings = pages.iter().map(CompressedPage::encoding).chain([Encoding::RLE]).collect();
        let (mut uncompressed, mut data_offset) = (0, 0);
        for page in pages {
            let is_dictionary = page.compressed_page().is_dictionary_page();
            let written = writer.write_page(page)?;
            uncompressed += written.uncompressed_size as i64;
            if is_dictionary {
                data_offset = written.bytes_written as i64;
            }
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(self.column)
            .set_compression(Compression::SNAPPY)
            .set_encodings(encodings)
            .set_num_values(slots as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed)
            .set_dictionary_page_offset((data_offset > 0).then_some(0))
            .set_data_page_offset(data_offset)
            .set_statistics(self.statistics)
            .build()?;
        let (bytes_written, rows_written) = (bytes.len() as u64, rows as u64);
        let (bloom_filter, column_index, offset_index) = (None, None, None);
        let close =
            ColumnCloseResult { bytes_written, rows_written, metadata, bloom_filter, column_index, offset_index };
        group.append_column(&bytes, close)
    }
}

fn write_indices(indices: &[u32], entries: usize, out: &mut Vec<u8>) {
    let width = bit_width(entries.saturating_sub(1) as u64).max(1);
    out.push(width as u8);
    write_hybrid(indices, width, out);
}

/// Compresses what `write` writes, and tells how long it was.
fn compress(write: impl FnOnce(&mut Vec<u8>)) -> Result<(Bytes, usize)> {
    thread_local! {
        static SCRATCH: RefCell<(snap::raw::Encoder, Vec<u8>, Vec<u8>)> =
            RefCell::new((snap::raw::Encoder::new(), Vec::new(), Vec::new()));
    }
    SCRATCH.with_borrow_mut(|(snappy, body, room)| {
        body.clear();
        write(body);
        let page = (Bytes::copy_from_slice(snappy_in(snappy, body, room)?), body.len());
        if body.len() > 4 * DICTIONARY_BYTES {
            (*body, *room) = Default::default();
        }
        Ok(page)
    })
}
