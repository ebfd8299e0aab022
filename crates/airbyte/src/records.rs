//! Rows as RECORD lines.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use bqferry_formats::encode::{JsonDialect, JsonEncoder};
use bqferry_model::Field;
use serde_json::json;

use crate::message::{self, Descriptor};

/// The text of a reply can be many times its size, so it is made in pieces. Smaller ones cost more in thread switches.
pub const PIECE_BYTES: usize = 2 << 20;

pub struct RecordEncoder {
    json: JsonEncoder,
    /// A record's line up to the value of `emitted_at`.
    opening: String,
    /// Of the latest piece: the best guess for the next.
    bytes_per_row: AtomicUsize,
}

impl RecordEncoder {
    pub fn new(stream: &Descriptor, fields: &[Field]) -> Self {
        let namespace = stream.namespace.as_ref().map(|name| format!(r#""namespace":{},"#, json!(name)));
        let (namespace, name) = (namespace.unwrap_or_default(), json!(stream.name));
        Self {
            json: JsonEncoder::new(fields, JsonDialect::Airbyte),
            opening: format!(r#"{{"type":"RECORD","record":{{{namespace}"stream":{name},"emitted_at":"#),
            bytes_per_row: AtomicUsize::new(PIECE_BYTES / 128),
        }
    }

    pub fn rows_per_piece(&self) -> usize {
        PIECE_BYTES.div_ceil(self.bytes_per_row.load(Relaxed))
    }

    pub fn encode(&self, batch: &RecordBatch, partition: Option<&str>, mut out: Vec<u8>) -> Vec<u8> {
        let partition = partition.map(|id| format!(r#","partition_id":"{id}""#)).unwrap_or_default();
        let opening = format!(r#"{}{}{partition},"data":"#, self.opening, message::now_millis());
        let rows = self.json.bind(batch);
        out.reserve(PIECE_BYTES + PIECE_BYTES / 4);
        for row in 0..batch.num_rows() {
            out.extend_from_slice(opening.as_bytes());
            rows.write_row(row, &mut out);
            out.extend_from_slice(b"}}\n");
        }
        self.bytes_per_row.store((out.len() / batch.num_rows().max(1)).max(1), Relaxed);
        out
    }
}
