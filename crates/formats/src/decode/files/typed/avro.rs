//! Avro container files.
//!
//! `arrow-avro` decodes the rows, but the container is read here: the library takes a truncated file for a whole one,
//! refuses BigQuery's 77-digit decimals, and decompresses on one thread.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Cursor, Read},
    sync::Arc,
};

use arrow::{
    array::RecordBatch,
    datatypes::{DataType, Field, Schema},
};
use arrow_avro::reader::ReaderBuilder;
use bqferry_model::{Error, MAX_ROW_BYTES, RangeOf, Result, Type, arrow_form};
use serde_json::Value;

use super::{PART_BYTES, Part, Parts, Select, damaged, map_children, marked, marked_uuid};
use crate::decode::files::input::Reader;

const MAGIC: &[u8; 4] = b"Obj\x01";
/// The marker between blocks in the containers that are put together for the library.
const SYNC: [u8; 16] = [0; 16];
const LARGEST_BLOCK: usize = 4 * MAX_ROW_BYTES;
/// A rough guess, for the memory budget.
const COMPRESSION_RATIO: usize = 4;
const DATETIME_TAG: &str = "google:sqlType:datetime";
const MOST_ROWS: usize = 32 << 10;

struct Container {
    codec: String,
    sync: [u8; 16],
    /// A header without compression, and with a schema that the library takes.
    plain_header: Vec<u8>,
    columns: Vec<usize>,
}

pub fn open(stream: Reader, select: Select) -> Result<(Schema, Parts)> {
    let mut stream = BufReader::new(stream);
    let (mut metadata, sync) = read_header(&mut stream).map_err(unreadable)?;
    let mut declared: Value =
        serde_json::from_slice(&metadata.remove("avro.schema").unwrap_or_default()).map_err(damaged)?;
    adapt(&mut declared);
    let mut plain_header = [&MAGIC[..], &long(1)].concat();
    for part in ["avro.schema", &declared.to_string()] {
        plain_header.extend([&long(part.len()), part.as_bytes()].concat());
    }
    plain_header.extend([&long(0), &SYNC[..]].concat());

    let read = ReaderBuilder::new().build(&plain_header[..]).map_err(damaged)?.schema();
    let root = annotate(&Field::new_struct("", read.fields().clone(), false), &declared, &mut HashMap::new());
    let DataType::Struct(fields) = root.data_type() else { return Err(damaged("its rows are not records")) };
    let schema = Schema::new(fields.clone());
    let codec = metadata.get("avro.codec").map_or("null".into(), |codec| String::from_utf8_lossy(codec).into());
    let container = Arc::new(Container { codec, sync, plain_header, columns: select(&schema) });
    let parts = std::iter::from_fn(move || container.next_part(&mut stream).map_err(unreadable).transpose());
    Ok((schema, Box::new(parts)))
}

fn unreadable(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => damaged("it is cut short"),
        io::ErrorKind::InvalidData => damaged(cause),
        _ => Error::io("cannot read it", cause),
    }
}

fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

impl Container {
    fn next_part(self: &Arc<Self>, stream: &mut impl BufRead) -> io::Result<Option<Part>> {
        let ratio = if self.codec == "null" { 1 } else { COMPRESSION_RATIO };
        let (mut blocks, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while (rows == 0 || bytes < PART_BYTES / 2 && rows < MOST_ROWS) && !stream.fill_buf()?.is_empty() {
            rows += read_length(stream)?;
            let block = read_bytes(stream)?;
            if read_array(stream)? != self.sync {
                return Err(invalid("a block does not end with the file's marker"));
            }
            bytes += ratio * block.len();
            blocks.push(block);
        }
        let container = self.clone();
        Ok((rows > 0).then(|| Part { rows, bytes, finish: Box::new(move || container.decode(&blocks, rows)) }))
    }

    fn decode(&self, blocks: &[Vec<u8>], rows: usize) -> Result<RecordBatch> {
        let mut data = Vec::new();
        blocks.iter().try_for_each(|block| self.decompress(block, &mut data)).map_err(damaged)?;
        if rows > data.len().max(MOST_ROWS) {
            return Err(damaged("a block claims more rows than it holds"));
        }
        let header = [&self.plain_header[..], &long(rows), &long(data.len())].concat();
        let container = Cursor::new(header).chain(&data[..]).chain(&SYNC[..]);
        let mut reader = ReaderBuilder::new().with_batch_size(rows).build(container).map_err(damaged)?;
        match reader.next().transpose().map_err(damaged)? {
            Some(batch) if batch.num_rows() == rows => Ok(batch.project(&self.columns)?),
            _ => Err(damaged("a block is cut short")),
        }
    }

    fn decompress(&self, block: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let mut limited = |reader: &mut dyn Read| match reader.take(LARGEST_BLOCK as u64).read_to_end(out)? {
            LARGEST_BLOCK => Err(invalid("a block is too large")),
            _ => Ok(()),
        };
        match self.codec.as_str() {
            "null" => limited(&mut &*block),
            "deflate" => limited(&mut flate2::bufread::DeflateDecoder::new(block)),
            "zstandard" => limited(&mut zstd::Decoder::with_buffer(block)?),
            "snappy" => {
                let (packed, checksum) = block.split_last_chunk().ok_or_else(|| invalid("a block is cut short"))?;
                let data = snap::raw::Decoder::new().decompress_vec(packed)?;
                if crc32fast::hash(&data) != u32::from_be_bytes(*checksum) {
                    return Err(invalid("a block's checksum is wrong"));
                }
                limited(&mut &data[..])
            }
            other => Err(invalid(format!("its codec is {other}, not deflate, snappy or zstandard"))),
        }
    }
}

type Metadata = HashMap<String, Vec<u8>>;

fn read_header(stream: &mut impl Read) -> io::Result<(Metadata, [u8; 16])> {
    if read_array(stream)? != *MAGIC {
        return Err(invalid("it is not Avro"));
    }
    let mut metadata = HashMap::new();
    loop {
        let entries = match read_long(stream)? {
            0 => return Ok((metadata, read_array(stream)?)),
            // A negative count is followed by the size of the entries.
            count if count < 0 => read_long(stream).map(|_| count.unsigned_abs())?,
            count => count as u64,
        };
        for _ in 0..entries {
            metadata.insert(String::from_utf8_lossy(&read_bytes(stream)?).into(), read_bytes(stream)?);
        }
    }
}

fn read_array<const N: usize>(stream: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn read_long(stream: &mut impl Read) -> io::Result<i64> {
    let mut zigzag = 0_u64;
    for shift in (0..64).step_by(7) {
        let [byte] = read_array(stream)?;
        zigzag |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(invalid("a number is too long"))
}

fn read_length(stream: &mut impl Read) -> io::Result<usize> {
    let length = usize::try_from(read_long(stream)?).ok().filter(|&length| length <= LARGEST_BLOCK);
    length.ok_or_else(|| invalid("a block's size is out of range"))
}

fn read_bytes(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; read_length(stream)?];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn long(value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(value as u64 * 2, &mut bytes);
    bytes
}

/// Arrow declares at most 76 digits but holds all 77, and a UUID should stay the text that it is.
fn adapt(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(adapt),
        Value::Object(attributes) => {
            if let Some(precision) = attributes.get_mut("precision").filter(|digits| digits.as_u64() > Some(76)) {
                *precision = 76.into();
            }
            if attributes.get("type").is_some_and(|ty| ty == "string") {
                attributes.retain(|key, value| key != "logicalType" || value != "uuid");
            }
            attributes.values_mut().for_each(adapt);
        }
        _ => {}
    }
}

/// Gives a field what its Avro type says and the library drops: BigQuery's types, and names that Avro cannot spell.
fn annotate(field: &Field, declared: &Value, named: &mut HashMap<String, Field>) -> Field {
    let short = |name: &str| name.rsplit('.').next().unwrap_or(name).to_owned();
    let mut result = field.clone();
    match declared {
        Value::Array(branches) if !matches!(field.data_type(), DataType::Union(..)) => {
            return branches.iter().find(|branch| *branch != "null").map_or(result, |ty| annotate(field, ty, named));
        }
        Value::String(name) => {
            let same = |earlier: &&Field| earlier.data_type().is_nested() == field.data_type().is_nested();
            if let Some(earlier) = named.get(&short(name)).filter(same) {
                result = earlier.clone().with_name(field.name()).with_nullable(field.is_nullable());
            }
            return result;
        }
        _ => {}
    }
    let mut members = declared["fields"].as_array().into_iter().flatten();
    let children = map_children(field.data_type(), |child| match (field.data_type(), child.data_type()) {
        (DataType::Map(..), DataType::Struct(entry)) => {
            let entry = vec![Field::clone(&entry[0]), annotate(&entry[1], &declared["values"], named)];
            Field::clone(child).with_data_type(DataType::Struct(entry.into()))
        }
        (DataType::Struct(_), _) => {
            let member = members.next().unwrap_or(&Value::Null);
            let child = with_sql_type(annotate(child, &member["type"], named), member);
            member["bqferry.name"].as_str().map_or(child.clone(), |name| child.with_name(name))
        }
        _ => annotate(child, &declared["items"], named),
    });
    result = with_sql_type(result.with_data_type(children.unwrap_or_else(|| field.data_type().clone())), declared);
    named.extend(declared["name"].as_str().map(|name| (short(name), result.clone())));
    result
}

fn with_sql_type(field: Field, attributes: &Value) -> Field {
    let name = attributes["sqlType"].as_str().or(attributes["logicalType"].as_str()).unwrap_or_default();
    match (name.to_ascii_uppercase().as_str(), field.data_type()) {
        (_, DataType::List(item)) if !name.is_empty() => {
            let item = with_sql_type(Field::clone(item), attributes);
            field.with_data_type(DataType::List(item.into()))
        }
        ("JSON", DataType::Utf8) => marked(field, &Type::Json),
        ("GEOGRAPHY", DataType::Utf8) => marked(field, &Type::Geography),
        ("INTERVAL", DataType::Utf8) => marked(field, &Type::Interval),
        ("DATETIME", DataType::Utf8) => field.with_metadata([(arrow_form::EXTENSION_KEY, DATETIME_TAG)]),
        ("RANGE", DataType::Struct(_)) => marked(field, &Type::Range(RangeOf::Date)),
        ("UUID", DataType::FixedSizeBinary(16)) => marked_uuid(field),
        _ => field,
    }
}
