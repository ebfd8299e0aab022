//! Avro container files.

use arrow::{array::RecordBatch, datatypes::i256};
use bqferry_model::{Digits, Error, Field, Mode, Result, Type, arrow_form, text::append_prefix};
use serde_json::{Value, json};

use super::{
    column::{Column, Values},
    compress::snappy_in,
    rows::in_blocks,
    wire::{classic_names, write_zigzag},
};

/// The field attribute that holds a column's name where Avro cannot spell it.
const REAL_NAME: &str = "bqferry.name";
/// Snappy looks no further back than this.
const SNAPPY_BLOCK_BYTES: usize = 63 << 10;
/// Small enough to stay in the processor's cache.
const ZSTD_BLOCK_BYTES: usize = 512 << 10;
/// About as quick as snappy, with a smaller result.
const ZSTD_LEVEL: i32 = -3;

#[derive(Clone, Copy)]
pub(super) enum AvroCodec {
    /// Every reader has it.
    Snappy,
    Zstd,
}

pub(super) struct AvroEncoder {
    fields: Vec<Field>,
    codec: AvroCodec,
    sync_marker: [u8; 16],
}

impl AvroEncoder {
    pub fn new(fields: &[Field], codec: AvroCodec) -> Self {
        Self { fields: fields.to_vec(), codec, sync_marker: fastrand::u128(..).to_le_bytes() }
    }

    pub fn header(&self) -> Vec<u8> {
        let schema = record_schema(&self.fields, &mut 0).to_string();
        let codec = match self.codec {
            AvroCodec::Snappy => "snappy",
            AvroCodec::Zstd => "zstandard",
        };
        let metadata = [["avro.schema", &schema], ["avro.codec", codec]];
        let mut out = b"Obj\x01".to_vec();
        write_zigzag(metadata.len() as i64, &mut out);
        for text in metadata.as_flattened() {
            write_zigzag(text.len() as i64, &mut out);
            out.extend_from_slice(text.as_bytes());
        }
        out.push(0);
        out.extend_from_slice(&self.sync_marker);
        out
    }

    /// Appends whole blocks.
    pub fn encode(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let columns = Column::all(&self.fields, batch.columns());
        let write_row = |row, block: &mut Vec<u8>| write_record(&columns, row, block);
        let mut append = |rows: usize, compressed: &[u8], checksum: &[u8]| {
            write_zigzag(rows as i64, out);
            write_zigzag((compressed.len() + checksum.len()) as i64, out);
            [compressed, checksum, &self.sync_marker].iter().for_each(|part| out.extend_from_slice(part));
        };
        let mut room = Vec::new();
        match self.codec {
            AvroCodec::Snappy => {
                let mut snappy = snap::raw::Encoder::new();
                in_blocks(batch.num_rows(), SNAPPY_BLOCK_BYTES, write_row, |block, rows| {
                    let compressed = snappy_in(&mut snappy, block, &mut room).map_err(Error::failed)?;
                    append(rows, compressed, &crc32fast::hash(block).to_be_bytes());
                    Ok(())
                })
            }
            AvroCodec::Zstd => {
                let mut zstd = zstd::bulk::Compressor::new(ZSTD_LEVEL).map_err(Error::failed)?;
                in_blocks(batch.num_rows(), ZSTD_BLOCK_BYTES, write_row, |block, rows| {
                    room.clear();
                    room.reserve(zstd::zstd_safe::compress_bound(block.len()));
                    zstd.compress_to_buffer(block, &mut room).map_err(Error::failed)?;
                    append(rows, &room, &[]);
                    Ok(())
                })
            }
        }
    }
}

/// `records` counts the records so far, because each needs a name of its own.
fn record_schema(fields: &[Field], records: &mut usize) -> Value {
    let name = if *records == 0 { "Root".into() } else { format!("Record{records}") };
    *records += 1;
    let field_schema = |(field, name): (&Field, String)| {
        let ty = type_schema(&field.ty, records);
        let mut schema = match field.mode {
            Mode::Required => json!({"name": name, "type": ty}),
            Mode::Nullable => json!({"name": name, "type": ["null", ty], "default": null}),
            Mode::Repeated => json!({"name": name, "type": {"type": "array", "items": ty}}),
        };
        if name != field.name {
            schema[REAL_NAME] = field.name.as_str().into();
        }
        schema
    };
    let fields: Vec<Value> = fields.iter().zip(classic_names(fields)).map(field_schema).collect();
    json!({"type": "record", "name": name, "fields": fields})
}

fn type_schema(ty: &Type, records: &mut usize) -> Value {
    let logical = |ty, logical| json!({"type": ty, "logicalType": logical});
    match ty {
        Type::Bool => json!("boolean"),
        Type::Int64 => json!("long"),
        Type::Float64 => json!("double"),
        Type::Numeric(Digits { precision, scale }) | Type::BigNumeric(Digits { precision, scale }) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        Type::String(_) => json!("string"),
        Type::Bytes(_) => json!("bytes"),
        Type::Date => logical("int", "date"),
        Type::Time => logical("long", "time-micros"),
        Type::DateTime => logical("long", "local-timestamp-micros"),
        Type::Timestamp => logical("long", "timestamp-micros"),
        Type::Geography | Type::Json | Type::Interval => json!({"type": "string", "sqlType": ty.name()}),
        Type::Range(of) => {
            let mut schema = record_schema(&arrow_form::range_bounds(*of), records);
            schema["sqlType"] = ty.name().into();
            schema
        }
        Type::Struct(fields) => record_schema(fields, records),
    }
}

fn write_record(columns: &[Column], row: usize, out: &mut Vec<u8>) {
    for column in columns {
        if column.nullable {
            // The branch of the union, as a zigzag number.
            if column.is_null(row) {
                out.push(0);
                continue;
            }
            out.push(2);
        }
        write_value(column, row, out);
    }
}

#[inline(always)]
fn write_value(column: &Column, row: usize, out: &mut Vec<u8>) {
    match &column.values {
        Values::Bool(values) => out.push(values.value(row).into()),
        Values::Int(values) | Values::Time(values) | Values::DateTime(values) | Values::Timestamp(values) => {
            write_zigzag(values[row], out);
        }
        Values::Date(values) => write_zigzag(values[row].into(), out),
        Values::Float(values) => out.extend_from_slice(&values[row].to_le_bytes()),
        Values::Numeric(values, _) => match i64::try_from(values[row]) {
            Ok(small) => write_small_decimal(small, out),
            Err(_) => write_decimal(i256::from_i128(values[row]), out),
        },
        Values::BigNumeric(values, _) => write_decimal(values[row], out),
        Values::Text(strings) | Values::Json(strings) | Values::Interval(strings) | Values::Bytes(strings) => {
            let span = strings.get(row);
            if span.length < 64 {
                out.push(span.length as u8 * 2);
            } else {
                write_zigzag(span.length as i64, out);
            }
            span.append_to(out);
        }
        Values::Range(children) | Values::Struct(children) => write_record(children, row, out),
        Values::List(offsets, items) => write_array(items, offsets.of(row), out),
    }
}

#[inline(never)]
fn write_array(items: &Column, range: std::ops::Range<usize>, out: &mut Vec<u8>) {
    if !range.is_empty() {
        write_zigzag(range.len() as i64, out);
        range.for_each(|item| write_value(items, item, out));
    }
    out.push(0);
}

/// The same bytes as [`write_decimal`], without a loop.
#[inline(always)]
fn write_small_decimal(value: i64, out: &mut Vec<u8>) {
    let spare = ((value ^ (value >> 63)) << 1 | 1).leading_zeros() as usize / 8;
    out.push((8 - spare as u8) * 2);
    append_prefix(&(value << (8 * spare)).to_be_bytes(), 8 - spare, out);
}

/// Big-endian two's complement, in the fewest bytes that keep the sign.
fn write_decimal(value: i256, out: &mut Vec<u8>) {
    let bytes = value.to_be_bytes();
    let spare = bytes.windows(2).take_while(|pair| pair[0] as i8 == pair[1] as i8 >> 7).count();
    out.push((bytes.len() - spare) as u8 * 2);
    out.extend_from_slice(&bytes[spare..]);
}
