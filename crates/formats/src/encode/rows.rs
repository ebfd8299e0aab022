//! The formats whose files are a header and then rows, so that batches can be encoded apart and joined.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use bqferry_model::{Error, Field, Result};
use bytes::Bytes;

use super::{
    JsonDialect, JsonEncoder,
    avro::{AvroCodec, AvroEncoder},
    compress::Compressed,
    csv::CsvEncoder,
};
use crate::Compression;

/// How much text goes to a compressor at a time.
const TEXT_BLOCK_BYTES: usize = 128 << 10;

pub(super) struct RowEncoder {
    layout: Layout,
    compression: Option<Compression>,
    header: Bytes,
}

enum Layout {
    Json(JsonEncoder),
    Csv(CsvEncoder),
    Avro(AvroEncoder),
}

impl RowEncoder {
    pub fn json(fields: &[Field], dialect: JsonDialect, compression: Option<Compression>) -> Self {
        Self::new(Layout::Json(JsonEncoder::new(fields, dialect)), &[], compression)
    }

    pub fn csv(fields: &[Field], separator: u8, compression: Option<Compression>) -> Self {
        let csv = CsvEncoder::new(fields, separator);
        let header = csv.header(fields);
        Self::new(Layout::Csv(csv), &header, compression)
    }

    pub fn avro(fields: &[Field], codec: AvroCodec, compression: Option<Compression>) -> Self {
        let avro = AvroEncoder::new(fields, codec);
        let header = avro.header();
        Self::new(Layout::Avro(avro), &header, compression)
    }

    fn new(layout: Layout, header: &[u8], compression: Option<Compression>) -> Self {
        // Even an empty header is compressed, so that a file without rows is valid.
        let mut packed = Vec::new();
        compress(compression, &mut packed, |out| out.write_all(header).map_err(cannot_compress))
            .expect("compressing into memory cannot fail");
        Self { layout, compression, header: packed.into() }
    }

    pub fn header(&self) -> Bytes {
        self.header.clone()
    }

    pub fn encode(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let rows = batch.num_rows();
        match &self.layout {
            _ if rows == 0 => Ok(()),
            Layout::Json(json) => {
                let bound = json.bind(batch);
                let write_line = |row, out: &mut Vec<u8>| {
                    bound.write_row(row, out);
                    out.push(b'\n');
                };
                self.encode_lines(rows, write_line, out)
            }
            Layout::Csv(csv) => {
                let mut bound = csv.bind(batch);
                self.encode_lines(rows, |row, out| bound.write_row(row, out), out)
            }
            Layout::Avro(avro) if self.compression.is_none() => avro.encode(batch, out),
            Layout::Avro(avro) => {
                let mut blocks = Vec::new();
                avro.encode(batch, &mut blocks)?;
                compress(self.compression, out, |out| out.write_all(&blocks).map_err(cannot_compress))
            }
        }
    }

    fn encode_lines(
        &self,
        rows: usize,
        mut write_line: impl FnMut(usize, &mut Vec<u8>),
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if self.compression.is_some() {
            return compress(self.compression, out, |out| {
                in_blocks(rows, TEXT_BLOCK_BYTES, write_line, |block, _| out.write_all(block).map_err(cannot_compress))
            });
        }
        // The first rows tell how much room the rest need, which saves growing by copying.
        const MOST_RESERVED: usize = 64 << 20;
        let sample = rows.div_ceil(32);
        for row in 0..rows {
            if row == sample {
                out.reserve((out.len() * 35).min(MOST_RESERVED));
            }
            write_line(row, out);
        }
        Ok(())
    }
}

/// Appends what `write` writes as one gzip member or zstd frame.
fn compress(
    compression: Option<Compression>,
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut compressed = Compressed::new(compression, out).map_err(cannot_compress)?;
    write(&mut compressed)?;
    compressed.finish().map(drop).map_err(cannot_compress)
}

fn cannot_compress(cause: io::Error) -> Error {
    Error::io("cannot compress the output", cause)
}

/// Hands over whole rows and their number, each time that they reach `block_bytes`.
pub(super) fn in_blocks(
    rows: usize,
    block_bytes: usize,
    mut write_row: impl FnMut(usize, &mut Vec<u8>),
    mut take: impl FnMut(&[u8], usize) -> Result<()>,
) -> Result<()> {
    let (mut block, mut first) = (Vec::with_capacity(2 * block_bytes), 0);
    for row in 0..rows {
        write_row(row, &mut block);
        if block.len() >= block_bytes || row + 1 == rows {
            take(&block, row + 1 - first)?;
            block.clear();
            first = row + 1;
        }
    }
    Ok(())
}
