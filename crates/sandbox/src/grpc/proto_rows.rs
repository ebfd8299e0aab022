//! Appended rows as protobuf messages.

use super::append::extra_field;
use super::{Result, status};
use crate::files::rows::{self, Parsed, bad, within};
use crate::state::SECOND;
use arrow::array::RecordBatch;
use arrow::datatypes::i256;
use bqferry_sandbox_sql::{Field, RowError, Schema, Type, Value};
use bytes::Bytes;
use chrono::{NaiveDate, NaiveTime, Timelike};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value as Proto};
use tonic::Status;

/// A proto2 file that holds one message.
#[derive(Message)]
struct File {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes = "bytes", tag = "4")]
    message_type: Bytes,
}

#[derive(Message)]
struct FieldOptions {
    #[prost(string, optional, tag = "454943157")]
    column_name: Option<String>,
}

pub struct ProtoRows {
    pub descriptor: Bytes,
    message: MessageDescriptor,
    columns: Vec<Option<Column>>,
}

/// Where one of the table's fields comes from.
struct Column {
    field: Field,
    source: FieldDescriptor,
    members: Vec<Option<Column>>,
}

impl ProtoRows {
    pub fn new(descriptor: &Bytes, table: &Schema, stream: &str) -> Result<ProtoRows> {
        let (mut pool, file) =
            (DescriptorPool::new(), File { name: "rows.proto".into(), message_type: descriptor.clone() });
        let invalid = |cause: String| Status::invalid_argument(format!("Invalid proto schema: {cause}"));
        pool.decode_file_descriptor_proto(&file.encode_to_vec()[..]).map_err(|error| invalid(error.to_string()))?;
        let message = pool.all_messages().find(|message| message.parent_message().is_none());
        let message = message.ok_or_else(|| invalid("there is no message".into()))?;
        Ok(ProtoRows { descriptor: descriptor.clone(), columns: plan(&message, &table.fields, "", stream)?, message })
    }

    pub fn decode(&self, table: &Schema, rows: &[Bytes]) -> Result<Result<RecordBatch, Vec<RowError>>> {
        let parse = |row: &Bytes| {
            let message = DynamicMessage::decode(self.message.clone(), row.clone()).map_err(bad)?;
            members(&self.columns, &message).map(Value::Struct)
        };
        let (batch, errors) = rows::build(table, rows.iter().map(parse).collect()).map_err(status)?;
        Ok(if errors.is_empty() { Ok(batch) } else { Err(errors.into_values().collect()) })
    }
}

fn plan(message: &MessageDescriptor, fields: &[Field], path: &str, stream: &str) -> Result<Vec<Option<Column>>> {
    let mut columns: Vec<_> = fields.iter().map(|_| None).collect();
    for source in message.fields() {
        let options = FieldOptions::decode(&source.options().encode_to_vec()[..]).unwrap_or_default();
        let name = options.column_name.unwrap_or_else(|| source.name().to_owned());
        let path = format!("{path}{name}");
        if name.eq_ignore_ascii_case("_CHANGE_TYPE") {
            return Err(Status::unimplemented("The sandbox does not support change data capture"));
        }
        let at = fields.iter().position(|field| field.is_named(&name)).ok_or_else(|| extra_field(&path, stream))?;
        let (field, kind) = (&fields[at], source.kind());
        if source.is_list() != field.is_repeated() || !accepts(field.ty.element(), &kind) || columns[at].is_some() {
            let ty = &field.ty;
            return Err(Status::invalid_argument(format!(
                "The proto field mismatched with BigQuery field at {path}: {kind:?} against {ty}"
            )));
        }
        let members = match (kind.as_message(), field.ty.element()) {
            (Some(nested), Type::Range(bound)) => {
                plan(nested, &rows::range_fields(bound), &format!("{path}."), stream)?
            }
            (Some(nested), ty) => plan(nested, ty.fields(), &format!("{path}."), stream)?,
            (None, _) => Vec::new(),
        };
        columns[at] = Some(Column { field: field.clone(), source, members });
    }
    match fields.iter().zip(&columns).find(|(field, column)| field.required && column.is_none()) {
        Some((field, _)) => Err(Status::invalid_argument(format!(
            "The required field {path}{} is missing in the proto schema",
            field.name
        ))),
        None => Ok(columns),
    }
}

fn accepts(ty: &Type, kind: &Kind) -> bool {
    let is_long = matches!(kind, Kind::Int64 | Kind::Sint64 | Kind::Sfixed64);
    let is_integer =
        is_long || matches!(kind, Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 | Kind::Uint32 | Kind::Fixed32);
    let (is_float, is_text) = (matches!(kind, Kind::Double | Kind::Float), *kind == Kind::String);
    match ty {
        Type::Bool => *kind == Kind::Bool || is_integer,
        Type::Int64 => is_integer || kind.as_enum().is_some(),
        Type::Float64 => is_float,
        Type::Numeric | Type::BigNumeric => is_text || is_integer || is_float || *kind == Kind::Bytes,
        Type::Bytes => is_text || *kind == Kind::Bytes,
        Type::Date | Type::Timestamp => is_text || is_integer,
        Type::Time | Type::Datetime => is_text || is_long,
        Type::Range(_) | Type::Struct(_) => kind.as_message().is_some(),
        _ => is_text,
    }
}

/// An omitted field is NULL.
fn members(columns: &[Option<Column>], message: &DynamicMessage) -> Result<Vec<Value>, RowError> {
    let member = |column: &Option<Column>| match column {
        Some(column) if message.has_field(&column.source) => {
            column.value(&message.get_field(&column.source)).map_err(|error| within(&column.field.name, error))
        }
        _ => Ok(Value::Null),
    };
    columns.iter().map(member).collect()
}

impl Column {
    fn value(&self, value: &Proto) -> Parsed {
        let ty = self.field.ty.element();
        match (ty, value) {
            (_, Proto::List(items)) => {
                items.iter().map(|item| self.value(item)).collect::<Result<_, _>>().map(Value::Array)
            }
            (Type::Range(_), Proto::Message(message)) => members(&self.members, message).map(rows::range),
            (_, Proto::Message(message)) => members(&self.members, message).map(Value::Struct),
            (_, Proto::String(text)) => Value::parse(text, ty).map_err(bad),
            (_, Proto::Bool(truth)) => Ok(Value::Bool(*truth)),
            (Type::Bytes, Proto::Bytes(bytes)) => Ok(Value::Bytes(bytes.to_vec())),
            (_, Proto::Bytes(bytes)) => decimal(ty, bytes).ok_or_else(|| bad(format!("Invalid {ty} encoding"))),
            (_, Proto::F64(number)) => float(ty, *number),
            (_, Proto::F32(number)) => float(ty, (*number).into()),
            (_, Proto::I64(number)) => integer(ty, *number),
            (_, Proto::I32(number) | Proto::EnumNumber(number)) => integer(ty, (*number).into()),
            (_, Proto::U32(number)) => integer(ty, (*number).into()),
            (_, Proto::U64(_) | Proto::Map(_)) => Err(bad("This protobuf type has no mapping")),
        }
    }
}

fn float(ty: &Type, number: f64) -> Parsed {
    if *ty == Type::Float64 { Ok(Value::Float64(number)) } else { Value::parse(&number.to_string(), ty).map_err(bad) }
}

fn integer(ty: &Type, number: i64) -> Parsed {
    let invalid = || bad(format!("{number} is not a packed {ty}"));
    match ty {
        Type::Int64 => Ok(Value::Int64(number)),
        Type::Bool => Ok(Value::Bool(number != 0)),
        Type::Date => Ok(Value::Date(number)),
        Type::Timestamp => Ok(Value::Timestamp(number)),
        Type::Time => packed_time(number).filter(|_| number >> 37 == 0).map(Value::Time).ok_or_else(invalid),
        Type::Datetime => {
            let date = NaiveDate::from_ymd_opt((number >> 46) as i32, bits(number, 42, 4), bits(number, 37, 5));
            let midnight = date.map(|date| date.and_time(NaiveTime::MIN).and_utc().timestamp_micros());
            midnight
                .zip(packed_time(number))
                .map(|(midnight, time)| Value::Datetime(midnight + time))
                .ok_or_else(invalid)
        }
        _ => Value::parse(&number.to_string(), ty).map_err(bad),
    }
}

fn bits(number: i64, shift: u32, width: u32) -> u32 {
    (number >> shift) as u32 & ((1 << width) - 1)
}

/// Microseconds since midnight.
fn packed_time(number: i64) -> Option<i64> {
    let time = NaiveTime::from_hms_opt(bits(number, 32, 5), bits(number, 26, 6), bits(number, 20, 6))?;
    let micros = Some(i64::from(bits(number, 0, 20))).filter(|micros| *micros < SECOND)?;
    Some(i64::from(time.num_seconds_from_midnight()) * SECOND + micros)
}

/// The scaled number in little-endian two's complement, of any length that its type can hold.
fn decimal(ty: &Type, bytes: &[u8]) -> Option<Value> {
    let mut wide = [if *bytes.last()? >= 0x80 { 0xff } else { 0 }; 32];
    wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
    let scaled = i256::from_le_bytes(wide);
    if *ty == Type::Numeric {
        scaled.to_i128().filter(|_| bytes.len() <= 16).map(Value::Numeric)
    } else {
        Some(Value::BigNumeric(scaled))
    }
}
