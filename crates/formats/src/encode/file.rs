//! Files in every format: batches are encoded side by side, and then appended in order.

use std::{
    io::{self, BufWriter, Write},
    sync::{Arc, Mutex, PoisonError},
};

use arrow::{array::RecordBatch, error::ArrowError, ipc};
use bqferry_model::{Error, Result, Schema, arrow_form};

use super::{JsonDialect, avro::AvroCodec, compress::Compressed, parquet::ParquetWriter, rows::RowEncoder};
use crate::{FileKind, Format};

/// Written pieces keep their memory for the next ones up to this size, since fresh pages cost as much as filling them.
const SPARE_BYTES: usize = 16 << 20;
const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// Encodes the batches of one schema, for any number of files and from many threads at once.
pub struct Encoder {
    kind: FileKind,
    schema: Schema,
    /// Absent for the formats that store columns, whose writers take whole batches.
    rows: Option<RowEncoder>,
    spare_buffers: Mutex<Vec<Vec<u8>>>,
    classic: bool,
}

/// A batch on its way into a file.
pub struct Piece(Contents);

enum Contents {
    Bytes(Vec<u8>),
    Batch(RecordBatch),
}

impl Encoder {
    pub fn new(kind: FileKind, schema: &Schema) -> Result<Self> {
        let (fields, compression) = (&schema.fields, kind.compression);
        if fields.is_empty() {
            return Err(Error::invalid("there are no columns to write")
                .remedy("if the input is empty, declare them with --schema"));
        }
        let rows = match kind.format {
            Format::Jsonl => Some(RowEncoder::json(fields, JsonDialect::File, compression)),
            Format::Csv => Some(RowEncoder::csv(fields, b',', compression)),
            Format::Tsv => Some(RowEncoder::csv(fields, b'\t', compression)),
            Format::Avro => Some(RowEncoder::avro(fields, AvroCodec::Snappy, compression)),
            Format::Parquet | Format::Arrow => None,
        };
        Ok(Self { kind, schema: schema.clone(), rows, spare_buffers: Mutex::default(), classic: false })
    }

    /// Parquet without delta encoding, on which BigQuery's documentation is silent.
    pub fn parquet_for_load(schema: &Schema) -> Result<Self> {
        Ok(Self { classic: true, ..Self::new(Format::Parquet.into(), schema)? })
    }

    /// The batch must be in the Arrow form of the encoder's schema.
    pub fn encode(&self, batch: &RecordBatch) -> Result<Piece> {
        let Some(rows) = &self.rows else { return Ok(Piece(Contents::Batch(batch.clone()))) };
        let mut out = self.spare_buffers.lock().unwrap_or_else(PoisonError::into_inner).pop().unwrap_or_default();
        rows.encode(batch, &mut out)?;
        Ok(Piece(Contents::Bytes(out)))
    }

    fn recycle(&self, mut buffer: Vec<u8>) {
        let mut spares = self.spare_buffers.lock().unwrap_or_else(PoisonError::into_inner);
        if spares.iter().map(Vec::capacity).sum::<usize>() < SPARE_BYTES && buffer.capacity() <= 2 * SPARE_BYTES {
            buffer.clear();
            spares.push(buffer);
        }
    }
}

impl Piece {
    /// The bytes that it holds in memory.
    pub fn size(&self) -> usize {
        match &self.0 {
            Contents::Bytes(bytes) => bytes.len(),
            // Columns often share one buffer, so their capacities would count it many times.
            Contents::Batch(batch) => {
                batch.columns().iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0)).sum()
            }
        }
    }
}

pub struct FileWriter<W: Write + Send> {
    encoder: Arc<Encoder>,
    writer: Writer<W>,
}

enum Writer<W: Write + Send> {
    Rows(Counted<W>),
    Parquet(Box<ParquetWriter<Sink<W>>>),
    Arrow(Box<ipc::writer::FileWriter<Sink<W>>>),
}

/// Where a library's writer puts its many small writes.
type Sink<W> = Counted<Compressed<BufWriter<W>>>;

struct Counted<W> {
    out: W,
    bytes: u64,
}

impl<W: Write + Send> FileWriter<W> {
    /// `memory` bounds what is held back for a Parquet row group.
    pub fn new(encoder: Arc<Encoder>, out: W, memory: usize) -> Result<Self> {
        let sink = |out| {
            let out = Compressed::new(encoder.kind.compression, BufWriter::with_capacity(WRITE_BUFFER_BYTES, out));
            out.map(|out| Counted { out, bytes: 0 }).map_err(cannot_write)
        };
        let writer = match &encoder.rows {
            Some(rows) => {
                let mut out = Counted { out, bytes: 0 };
                out.write_all(&rows.header()).map_err(cannot_write)?;
                Writer::Rows(out)
            }
            None if encoder.kind.format == Format::Parquet => {
                Writer::Parquet(Box::new(ParquetWriter::new(&encoder.schema, sink(out)?, memory, encoder.classic)?))
            }
            None => {
                let writer = ipc::writer::FileWriter::try_new(sink(out)?, &arrow_form::schema(&encoder.schema));
                Writer::Arrow(Box::new(writer.map_err(arrow_error)?))
            }
        };
        Ok(Self { encoder, writer })
    }

    /// The piece must come from this writer's encoder.
    pub fn append(&mut self, piece: Piece) -> Result<()> {
        match (&mut self.writer, piece.0) {
            (Writer::Rows(out), Contents::Bytes(bytes)) => {
                out.write_all(&bytes).map_err(cannot_write)?;
                self.encoder.recycle(bytes);
                Ok(())
            }
            (Writer::Parquet(writer), Contents::Batch(batch)) => writer.append(&batch),
            (Writer::Arrow(writer), Contents::Batch(batch)) => writer.write(&batch).map_err(arrow_error),
            _ => Err(Error::failed(format!("rows in another format cannot join a {} file", self.encoder.kind))),
        }
    }

    /// The size of the file so far. For Parquet it counts the finished pages of the open row group.
    pub fn bytes_written(&self) -> u64 {
        match &self.writer {
            Writer::Rows(out) => out.bytes,
            Writer::Parquet(writer) => writer.bytes_written(),
            Writer::Arrow(writer) => writer.get_ref().bytes,
        }
    }

    /// Ends the file and flushes it.
    pub fn finish(self) -> Result<W> {
        let close = |sink: &mut Sink<W>| sink.out.finish()?.into_inner().map_err(io::IntoInnerError::into_error);
        match self.writer {
            Writer::Rows(mut out) => out.flush().map(|()| out.out),
            Writer::Parquet(mut writer) => close(writer.finish()?),
            Writer::Arrow(writer) => close(&mut writer.into_inner().map_err(arrow_error)?),
        }
        .map_err(cannot_write)
    }
}

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).inspect(|&written| self.bytes += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

pub(super) fn cannot_write(cause: io::Error) -> Error {
    Error::io("cannot write", cause)
}

fn arrow_error(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, cause) => cannot_write(cause),
        other => other.into(),
    }
}
