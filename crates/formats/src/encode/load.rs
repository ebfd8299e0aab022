//! The file that a load job reads.

use arrow::array::RecordBatch;
use bqferry_model::{Result, Schema, Type, is_classic_name};
use bytes::Bytes;

use super::{JsonDialect, avro::AvroCodec, rows::RowEncoder};
use crate::{Compression, Format};

/// The header and any number of encoded batches, in any order, make a valid file.
pub struct LoadEncoder {
    rows: RowEncoder,
    format: Format,
}

impl LoadEncoder {
    /// Picks Avro, which is quicker for us and for BigQuery, unless a column needs NDJSON.
    pub fn new(schema: &Schema) -> Self {
        if schema.any(|field| matches!(field.ty, Type::Interval | Type::Range(_)) || !is_classic_name(&field.name)) {
            Self::json(schema)
        } else {
            Self { rows: RowEncoder::avro(&schema.fields, AvroCodec::Zstd, None), format: Format::Avro }
        }
    }

    /// Whether BigQuery documents that a Parquet load keeps every value and name of these columns.
    pub fn parquet_carries(schema: &Schema) -> bool {
        use Type::*;
        let is_doubtful = |ty: &Type| matches!(ty, BigNumeric(_) | Geography | Json | Interval | Range(_));
        !schema.any(|field| is_doubtful(&field.ty) || !is_classic_name(&field.name))
    }

    /// JSONL inside gzip, whatever the columns.
    pub fn json(schema: &Schema) -> Self {
        let rows = RowEncoder::json(&schema.fields, JsonDialect::Load, Some(Compression::Gzip));
        Self { rows, format: Format::Jsonl }
    }

    /// Avro, for which the job must set `useAvroLogicalTypes`, or JSONL inside gzip.
    pub fn format(&self) -> Format {
        self.format
    }

    pub fn header(&self) -> Bytes {
        self.rows.header()
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Bytes> {
        let mut out = Vec::new();
        self.rows.encode(batch, &mut out)?;
        Ok(out.into())
    }
}
