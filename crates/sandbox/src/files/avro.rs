//! Avro container files.

use super::columns::{Decoded, Source};
use super::rows::extracted;
use super::{BATCH_ROWS, unreadable};
use crate::error::{Error, Result};
use crate::rest::choice;
use apache_avro::types::Value as Avro;
use apache_avro::{Codec, Decimal, Writer};
use arrow_avro::reader::ReaderBuilder;
use bqferry_sandbox_sql::{Field, Rows, Type, Value};
use bytes::{Buf, Bytes};
use prost::encoding::{decode_varint, encode_varint};
use serde_json::{Value as Json, json};
use std::io::{BufReader, Read};

const MAX_BLOCK_BYTES: usize = 16 << 20;
const MARKER_BYTES: usize = 16;
/// Arrow's widest decimal. The 77-digit values of a BIGNUMERIC fit its 256 bits all the same.
const MAX_PRECISION: u64 = 76;

pub fn read(config: &Json, sources: &[Bytes]) -> Result<Decoded> {
    let mut decoded =
        Decoded { source: Source::Avro, schema: arrow::datatypes::Schema::empty().into(), batches: Vec::new() };
    for file in sources {
        let info = arrow_avro::reader::read_header_info(&file[..]).map_err(unreadable)?;
        let blocks = &file[info.header_len() as usize..];
        let expected =
            count_rows(blocks).ok_or_else(|| unreadable("An Avro block is cut short or larger than 16 MB"))?;
        let text = info.writer_schema().map_err(unreadable)?.json_string;
        // This parser is the stricter one: it refuses names that Avro does not allow.
        apache_avro::Schema::parse_str(&text).map_err(unreadable)?;
        let mut schema = serde_json::from_str(&text).map_err(unreadable)?;
        as_the_service_reads(&mut schema, config["useAvroLogicalTypes"] == true);
        let codec =
            info.compression().map_err(unreadable)?.map_or("null".into(), |codec| format!("{codec:?}").to_lowercase());
        let header = header(&schema, &codec, info.sync());
        let file = BufReader::with_capacity(1 << 20, Read::chain(&header[..], blocks));
        let reader = ReaderBuilder::new().with_batch_size(BATCH_ROWS).build(file).map_err(unreadable)?;
        decoded.schema = reader.schema();
        let batches = reader.collect::<Result<Vec<_>, _>>().map_err(unreadable)?;
        if batches.iter().map(|batch| batch.num_rows()).sum::<usize>() != expected {
            return Err(unreadable("An Avro block does not hold the number of rows that it states"));
        }
        decoded.batches.extend(batches);
    }
    Ok(decoded)
}

/// The decoder takes a truncated file for a shorter one, so the blocks are measured first.
fn count_rows(mut blocks: &[u8]) -> Option<usize> {
    let length = |bytes: &mut &[u8]| {
        decode_varint(bytes).ok().filter(|zigzag| zigzag % 2 == 0).map(|zigzag| (zigzag / 2) as usize)
    };
    let mut rows = 0usize;
    while blocks.has_remaining() {
        rows = rows.checked_add(length(&mut blocks)?)?;
        let size = length(&mut blocks).filter(|size| *size <= MAX_BLOCK_BYTES)?;
        blocks = blocks.get(size + MARKER_BYTES..)?;
    }
    Some(rows)
}

/// Removes the logical types that the service ignores.
fn as_the_service_reads(schema: &mut Json, uses_logical_types: bool) {
    let children: Vec<_> = match schema {
        Json::Array(items) => items.iter_mut().collect(),
        Json::Object(keys) => {
            match keys.get("logicalType").and_then(Json::as_str).unwrap_or_default() {
                "decimal" if keys.get("precision").and_then(Json::as_u64) > Some(MAX_PRECISION) => {
                    keys["precision"] = MAX_PRECISION.into()
                }
                "decimal" => {}
                name if uses_logical_types
                    && (name == "date" || name.ends_with("-millis") || name.ends_with("-micros")) => {}
                _ => drop(keys.shift_remove("logicalType")),
            }
            keys.values_mut().collect()
        }
        _ => Vec::new(),
    };
    children.into_iter().for_each(|child| as_the_service_reads(child, uses_logical_types));
}

/// Written here because the libraries drop attributes such as `sqlType`.
fn header(schema: &Json, codec: &str, marker: [u8; MARKER_BYTES]) -> Vec<u8> {
    let mut header = b"Obj\x01\x04".to_vec();
    for text in ["avro.schema", &schema.to_string(), "avro.codec", codec] {
        encode_varint(2 * text.len() as u64, &mut header);
        header.extend(text.as_bytes());
    }
    header.push(0);
    header.extend(marker);
    header
}

pub fn write(config: &Json, rows: &Rows) -> Result<Vec<u8>> {
    let (name, codec) = match choice(config, "compression", &["NONE", "DEFLATE", "SNAPPY"])? {
        "NONE" => ("null", Codec::Null),
        "DEFLATE" => ("deflate", Codec::Deflate(Default::default())),
        _ => ("snappy", Codec::Snappy),
    };
    let extract = Extract { logical: config["useAvroLogicalTypes"] == true };
    let json = extract.record_schema("Root", &rows.schema.fields)?;
    let (schema, marker) =
        (apache_avro::Schema::parse(json.clone()).map_err(Error::invalid)?, fastrand::u128(..).to_le_bytes());
    let mut writer =
        Writer::append_to_with_codec(&schema, header(&json, name, marker), codec, marker).map_err(Error::invalid)?;
    for row in rows.values(0) {
        writer.unvalidated_append_value(extract.record(&rows.schema.fields, row)).map_err(Error::invalid)?;
    }
    writer.into_inner().map_err(Error::invalid)
}

#[derive(Clone, Copy)]
struct Extract {
    logical: bool,
}

impl Extract {
    fn record_schema(self, name: &str, fields: &[Field]) -> Result<Json> {
        let member = |(at, field): (usize, &Field)| {
            let element = self.schema(&format!("{name}_{at}"), field)?;
            Ok(match field.mode() {
                "REPEATED" => json!({"name": field.name, "type": {"type": "array", "items": element}}),
                "REQUIRED" => json!({"name": field.name, "type": element}),
                _ => json!({"name": field.name, "type": ["null", element], "default": null}),
            })
        };
        Ok(
            json!({"type": "record", "name": name, "fields": fields.iter().enumerate().map(member).collect::<Result<Json>>()?}),
        )
    }

    fn schema(self, record_name: &str, field: &Field) -> Result<Json> {
        let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
        let decimal = |precision: u8, scale: u8| json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale});
        Ok(match field.ty.element() {
            Type::Bool => json!("boolean"),
            Type::Int64 => json!("long"),
            Type::Float64 => json!("double"),
            Type::String => json!("string"),
            Type::Bytes => json!("bytes"),
            Type::Numeric => decimal(38, 9),
            Type::BigNumeric => decimal(77, 38),
            Type::Timestamp => logical("long", "timestamp-micros"),
            Type::Date if self.logical => logical("int", "date"),
            Type::Time if self.logical => logical("long", "time-micros"),
            Type::Datetime if self.logical => logical("string", "datetime"),
            Type::Struct(fields) => self.record_schema(record_name, fields)?,
            ty @ (Type::Interval | Type::Range(_)) => {
                return Err(Error::invalid(format!(
                    "Field {} has type {ty}, which cannot be exported to Avro",
                    field.name
                )));
            }
            ty => json!({"type": "string", "sqlType": ty.to_string()}),
        })
    }

    fn record(self, fields: &[Field], values: Vec<Value>) -> Avro {
        let member = |(field, value): (&Field, Value)| {
            let (branch, value) = (u32::from(!value.is_null()), self.value(&field.ty, value));
            (field.name.clone(), if field.mode() == "NULLABLE" { Avro::Union(branch, Box::new(value)) } else { value })
        };
        Avro::Record(fields.iter().zip(values).map(member).collect())
    }

    fn value(self, ty: &Type, value: Value) -> Avro {
        let decimal = |bytes: &[u8]| Avro::Decimal(Decimal::new(bytes).expect("an integer has bytes"));
        match value {
            Value::Null => Avro::Null,
            Value::Bool(truth) => Avro::Boolean(truth),
            Value::Int64(number) => Avro::Long(number),
            Value::Float64(number) => Avro::Double(number),
            Value::Bytes(bytes) => Avro::Bytes(bytes),
            Value::Numeric(scaled) => decimal(&scaled.to_be_bytes()),
            Value::BigNumeric(scaled) => decimal(&scaled.to_be_bytes()),
            Value::Timestamp(micros) => Avro::TimestampMicros(micros),
            Value::Date(days) if self.logical => Avro::Date(days as i32),
            Value::Time(micros) if self.logical => Avro::TimeMicros(micros),
            Value::Array(items) => Avro::Array(items.into_iter().map(|item| self.value(ty, item)).collect()),
            Value::Struct(members) => self.record(ty.fields(), members),
            other => Avro::String(extracted(&other)),
        }
    }
}
