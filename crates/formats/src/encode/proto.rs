//! Rows as protobuf messages for the Storage Write API.
//!
//! Decimals, TIME and DATETIME travel as text, which is no longer than their packed forms for everyday values.

use arrow::array::RecordBatch;
use bqferry_model::{Field, Mode, Schema, Type, arrow_form};
use bytes::Bytes;
use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type as ProtoType};

use super::{
    cell::write_scalar,
    column::{Column, Values},
    wire::{classic_names, write_varint},
};

// The wire types.
const VARINT: u64 = 0;
const EIGHT_BYTES: u64 = 1;
const DELIMITED: u64 = 2;

pub struct ProtoEncoder {
    fields: Vec<Field>,
    descriptor: Bytes,
}

/// The rows of one request.
#[derive(Clone, Debug)]
pub struct ProtoRows {
    /// The wire form of the API's `ProtoRows` message.
    pub bytes: Bytes,
    pub rows: usize,
}

impl ProtoEncoder {
    pub fn new(schema: &Schema) -> Self {
        // Fields and nested types share one scope, so the types get a prefix that starts no field's name.
        let (names, mut prefix) = (classic_names(&schema.fields), String::from("Record"));
        while names.iter().any(|name| name.starts_with(&prefix)) {
            prefix.push('_');
        }
        let mut nested_types = Vec::new();
        let fields = describe(&schema.fields, &prefix, &mut nested_types);
        let descriptor = Descriptor { name: "Row".into(), fields, nested_types }.encode_to_vec().into();
        Self { fields: schema.fields.clone(), descriptor }
    }

    /// An encoded, self-contained `DescriptorProto`. Decoding it with `prost_types` would lose the flexible names.
    pub fn descriptor(&self) -> Bytes {
        self.descriptor.clone()
    }

    /// Cuts the batch into requests of at most `max_bytes`. A larger row gets a request of its own.
    pub fn encode(&self, batch: &RecordBatch, max_bytes: usize) -> Vec<ProtoRows> {
        let columns = Column::all(&self.fields, batch.columns());
        let (mut out, mut cuts) = (Vec::new(), Vec::new());
        let (mut first_byte, mut first_row) = (0, 0);
        for row in 0..batch.num_rows() {
            let before = out.len();
            write_delimited(1, |out| write_message(&columns, row, out), &mut out);
            if out.len() - first_byte > max_bytes && row > first_row {
                cuts.push((first_byte..before, row - first_row));
                (first_byte, first_row) = (before, row);
            }
        }
        if !out.is_empty() {
            cuts.push((first_byte..out.len(), batch.num_rows() - first_row));
        }
        let all = Bytes::from(out);
        cuts.into_iter().map(|(range, rows)| ProtoRows { bytes: all.slice(range), rows }).collect()
    }
}

/// The parts of `DescriptorProto` that we fill, with room for BigQuery's option.
#[derive(Message)]
struct Descriptor {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    fields: Vec<FieldDescriptor>,
    #[prost(message, repeated, tag = "3")]
    nested_types: Vec<Descriptor>,
}

#[derive(Message)]
struct FieldDescriptor {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, tag = "3")]
    number: i32,
    #[prost(int32, tag = "4")]
    label: i32,
    #[prost(int32, tag = "5")]
    ty: i32,
    #[prost(string, optional, tag = "6")]
    type_name: Option<String>,
    #[prost(message, optional, tag = "8")]
    options: Option<FieldOptions>,
}

#[derive(Message)]
struct FieldOptions {
    #[prost(string, tag = "454943157")]
    column_name: String,
}

fn describe(fields: &[Field], prefix: &str, types: &mut Vec<Descriptor>) -> Vec<FieldDescriptor> {
    let describe_field = |((field, name), number): ((&Field, String), i32)| {
        let mut message = |fields: &[Field]| {
            let fields = describe(fields, prefix, types);
            let name = format!("{prefix}{}", types.len() + 1);
            types.push(Descriptor { name: name.clone(), fields, nested_types: Vec::new() });
            (ProtoType::Message, Some(name))
        };
        let (ty, type_name) = match &field.ty {
            Type::Bool => (ProtoType::Bool, None),
            Type::Int64 | Type::Timestamp => (ProtoType::Int64, None),
            Type::Float64 => (ProtoType::Double, None),
            Type::Date => (ProtoType::Int32, None),
            Type::Bytes(_) => (ProtoType::Bytes, None),
            Type::Range(of) => message(&arrow_form::range_bounds(*of)),
            Type::Struct(children) => message(children),
            _ => (ProtoType::String, None),
        };
        let label = if field.mode == Mode::Repeated { Label::Repeated } else { Label::Optional };
        let options = (name != field.name).then(|| FieldOptions { column_name: field.name.clone() });
        FieldDescriptor { name, number, label: label.into(), ty: ty.into(), type_name, options }
    };
    fields.iter().zip(classic_names(fields)).zip(1..).map(describe_field).collect()
}

/// An absent field is NULL, so zeros and empty strings are written out.
fn write_message(columns: &[Column], row: usize, out: &mut Vec<u8>) {
    for (column, number) in columns.iter().zip(1..) {
        if !column.is_null(row) {
            write_field(number, column, row, out);
        }
    }
}

#[inline(always)]
fn write_field(number: u64, column: &Column, row: usize, out: &mut Vec<u8>) {
    match &column.values {
        Values::Bool(values) => write_number(number, values.value(row).into(), out),
        Values::Int(values) | Values::Timestamp(values) => write_number(number, values[row], out),
        Values::Date(values) => write_number(number, values[row].into(), out),
        Values::Float(values) => {
            write_tag(number, EIGHT_BYTES, out);
            out.extend_from_slice(&values[row].to_le_bytes());
        }
        Values::Text(strings) | Values::Json(strings) | Values::Interval(strings) | Values::Bytes(strings) => {
            let span = strings.get(row);
            write_tag(number, DELIMITED, out);
            write_varint(span.length as u64, out);
            span.append_to(out);
        }
        Values::Numeric(..) | Values::BigNumeric(..) | Values::Time(_) | Values::DateTime(_) => {
            write_delimited(number, |out| write_scalar(column, row, out), out);
        }
        Values::Range(children) | Values::Struct(children) => {
            write_delimited(number, |out| write_message(children, row, out), out);
        }
        Values::List(offsets, items) => write_repeated(number, items, offsets.of(row), out),
    }
}

#[inline(never)]
fn write_repeated(number: u64, items: &Column, range: std::ops::Range<usize>, out: &mut Vec<u8>) {
    range.for_each(|item| write_field(number, items, item, out));
}

#[inline(always)]
fn write_tag(number: u64, wire_type: u64, out: &mut Vec<u8>) {
    match number << 3 | wire_type {
        short @ ..0x80 => out.push(short as u8),
        long => write_varint(long, out),
    }
}

#[inline(always)]
fn write_number(number: u64, value: i64, out: &mut Vec<u8>) {
    write_tag(number, VARINT, out);
    write_varint(value as u64, out);
}

/// The length comes first but is known last, so it gets one byte, and longer contents move up.
#[inline(always)]
fn write_delimited(number: u64, write: impl FnOnce(&mut Vec<u8>), out: &mut Vec<u8>) {
    write_tag(number, DELIMITED, out);
    out.push(0);
    let start = out.len();
    write(out);
    let length = out.len() - start;
    if length < 0x80 {
        out[start - 1] = length as u8;
        return;
    }
    let extra = prost::length_delimiter_len(length) - 1;
    out.resize(start + extra + length, 0);
    out.copy_within(start..start + length, start + extra);
    prost::encoding::encode_varint(length as u64, &mut &mut out[start - 1..]);
}
