//! Appended rows in Arrow's IPC form.

use super::append::extra_field;
use super::{Result, status};
use crate::files::columns::{Rules, Source};
use crate::settings::Settings;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields};
use arrow::ipc::reader::StreamReader;
use bqferry_sandbox_sql::{Field, RowError, Schema, Type};
use std::io::Read;
use tonic::Status;

pub fn check_schema(message: &[u8], table: &Schema, stream: &str, settings: Settings) -> Result<()> {
    let given = StreamReader::try_new(message, None).map_err(status)?.schema();
    if let Some(path) = first_extra(given.fields(), &table.fields) {
        return Err(extra_field(&path, stream));
    }
    Rules { source: Source::Append, settings }.fit(table, RecordBatch::new_empty(given)).map(drop).map_err(status)
}

fn first_extra(given: &Fields, table: &[Field]) -> Option<String> {
    given.iter().find_map(|column| {
        let Some(field) = table.iter().find(|field| field.is_named(column.name())) else {
            return Some(column.name().clone());
        };
        let element = if let DataType::List(item) = column.data_type() { item } else { column };
        let (DataType::Struct(members), Type::Struct(fields)) = (element.data_type(), field.ty.element()) else {
            return None;
        };
        first_extra(members, fields).map(|path| format!("{}.{path}", column.name()))
    })
}

/// Reads only the message's header.
pub fn count(message: &[u8], settings: Settings) -> Result<usize> {
    let header = message.strip_prefix(&[0xff; 4]).and_then(|rest| arrow::ipc::root_as_message(rest.get(4..)?).ok());
    match header.and_then(|header| header.header_as_record_batch()) {
        None => Err(Status::invalid_argument("serialized_record_batch is not an Arrow record batch message")),
        Some(batch) if batch.compression().is_some() && !settings.lenient_arrow_appends => {
            Err(Status::invalid_argument("Compressed Arrow buffers are not supported"))
        }
        Some(batch) => Ok(batch.length().max(0) as usize),
    }
}

pub fn decode(
    schema: &[u8],
    rows: &[u8],
    table: &Schema,
    settings: Settings,
) -> Result<Result<RecordBatch, Vec<RowError>>> {
    let batches = StreamReader::try_new(schema.chain(rows), None)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .map_err(status)?;
    let Ok([batch]) = <[RecordBatch; 1]>::try_from(batches) else {
        return Err(Status::invalid_argument("A request must hold one schema message and one record batch message"));
    };
    let batch = Rules { source: Source::Append, settings }.fit(table, batch).map_err(status)?;
    Ok(table.conform(&batch).map_err(|_| table.row_errors(&batch)))
}
