//! The rows of a read session cut into replies, and a cache of their encoded form.

use super::api::{self, read_rows_response};
use crate::error::Result;
use crate::files::rows::regroup;
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use bqferry_sandbox_sql::{Rows, Schema};
use bytes::Bytes;
use prost::Message;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};

const REPLY_BYTES: u64 = 2 << 20;
const CACHED_READS: usize = 16;
const CACHED_BYTES: u64 = 2 << 30;

type Encoded = Vec<OnceLock<Result<Bytes>>>;

pub struct Replies {
    schema: Schema,
    compression: Option<CompressionType>,
    /// The rows of each reply.
    parts: Vec<Vec<RecordBatch>>,
    encoded: Weak<Encoded>,
}

/// The latest reads, newest first. A read of the very same stored batches replays their bytes.
#[derive(Default)]
pub struct Cache(VecDeque<Entry>);

struct Entry {
    rows: Rows,
    bytes: u64,
    max_rows: usize,
    replies: Arc<Replies>,
    _encoded: Arc<Encoded>,
}

fn is_same(a: &Rows, b: &Rows) -> bool {
    let columns = |rows: &Rows| -> Vec<_> {
        rows.batches.iter().flat_map(RecordBatch::columns).map(|column| Arc::as_ptr(column).addr()).collect()
    };
    a.schema == b.schema && columns(a) == columns(b)
}

impl Cache {
    pub fn replies(&mut self, rows: Rows, max_rows: usize, compression: Option<CompressionType>) -> Arc<Replies> {
        let fits = |entry: &Entry| {
            entry.max_rows == max_rows && entry.replies.compression == compression && is_same(&entry.rows, &rows)
        };
        let entry = self.0.iter().position(fits).and_then(|at| self.0.remove(at)).unwrap_or_else(|| {
            let parts = regroup(&rows.batches, |batch| rows_per_reply(&rows.schema, batch).min(max_rows));
            let encoded = Arc::new(vec![OnceLock::new(); parts.len()]);
            let replies = Arc::new(Replies {
                schema: rows.schema.clone(),
                compression,
                parts,
                encoded: Arc::downgrade(&encoded),
            });
            Entry { bytes: rows.logical_bytes(), rows, max_rows, replies, _encoded: encoded }
        });
        let replies = entry.replies.clone();
        self.0.push_front(entry);
        while self.0.len() > CACHED_READS || self.0.iter().map(|entry| entry.bytes).sum::<u64>() > CACHED_BYTES {
            self.0.pop_back();
        }
        replies
    }
}

fn rows_per_reply(schema: &Schema, batch: &RecordBatch) -> usize {
    let bytes = Rows { schema: schema.clone(), batches: vec![batch.clone()] }.logical_bytes();
    // A NULL is not billed, but takes room in Arrow.
    let per_row = (bytes / batch.num_rows() as u64).max(8 * batch.num_columns() as u64).max(1);
    (REPLY_BYTES / per_row) as usize
}

impl Replies {
    pub fn count(&self) -> usize {
        self.parts.len()
    }

    pub fn rows(&self, reply: usize) -> usize {
        self.parts[reply].iter().map(RecordBatch::num_rows).sum()
    }

    /// A writer whose buffer holds the schema message.
    fn writer(&self) -> Result<StreamWriter<Vec<u8>>> {
        let options = IpcWriteOptions::default().try_with_compression(self.compression)?;
        Ok(StreamWriter::try_new_with_options(Vec::new(), &self.schema.wire_arrow(), options)?)
    }

    pub fn schema_message(&self) -> Result<api::ArrowSchema> {
        Ok(api::ArrowSchema { serialized_schema: self.writer()?.get_ref().clone().into() })
    }

    pub fn cached(&self, reply: usize) -> Option<Result<Bytes>> {
        self.encoded.upgrade()?[reply].get().cloned()
    }

    /// A `ReadRowsResponse` with the rows of this reply, less the first `skipped`.
    pub fn encode(&self, reply: usize, skipped: usize) -> Result<Bytes> {
        let encode = || {
            let batch = concat_batches(&self.schema.arrow(), &self.parts[reply])?;
            let batch = self.schema.to_wire(&batch.slice(skipped, batch.num_rows() - skipped))?;
            let mut writer = self.writer()?;
            writer.get_mut().clear();
            writer.write(&batch)?;
            let rows = api::ArrowRecordBatch {
                serialized_record_batch: std::mem::take(writer.get_mut()).into(),
                ..Default::default()
            };
            let rows = Some(read_rows_response::Rows::ArrowRecordBatch(rows));
            Ok(api::ReadRowsResponse { row_count: batch.num_rows() as i64, rows, ..Default::default() }
                .encode_to_vec()
                .into())
        };
        match self.encoded.upgrade().filter(|_| skipped == 0) {
            Some(encoded) => encoded[reply].get_or_init(encode).clone(),
            None => encode(),
        }
    }
}
