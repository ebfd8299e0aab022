//! Write streams: creating, finalizing and committing them.

use super::api::storage_error::StorageErrorCode as Cause;
use super::api::table_field_schema::{FieldElementType, Mode, Type as WireType};
use super::api::write_stream::Type as Kind;
use super::{Result, api, status, table_id, timestamp};
use crate::bigquery::quotas::Window;
use crate::bigquery::streaming::Target;
use crate::state::{Caller, DAY, HOUR, fresh_id};
use arrow::array::RecordBatch;
use bqferry_sandbox_sql::{Field, Origin, Schema, Type, Write};
use prost::Message;
use std::collections::HashMap;
use storage_api::google::rpc;
use tonic::{Code, Status};

const IDLE_LIFETIME: i64 = 3 * DAY;
const CREATIONS_PER_HOUR: usize = 10_000;

#[derive(Default)]
pub struct WriteStreams {
    streams: HashMap<String, Stream>,
    /// By project and location.
    creations: HashMap<(String, String), Window>,
}

pub struct Stream {
    pub kind: Kind,
    table_created: i64,
    created: i64,
    last_used: i64,
    pub rows: usize,
    pub pending: Vec<RecordBatch>,
    pub is_finalized: bool,
    committed: Option<i64>,
    /// The latest connection to append, which displaces earlier ones.
    pub connection: u64,
}

/// A status with the `StorageError` detail by which clients tell causes apart.
pub fn storage_error(code: Code, cause: Cause, entity: &str, message: &str) -> Status {
    let message = format!("{message} Entity: {entity}");
    let error = api::StorageError { code: cause.into(), entity: entity.to_owned(), error_message: message.clone() };
    let type_url = "type.googleapis.com/google.cloud.bigquery.storage.v1.StorageError".to_owned();
    let details = vec![prost_types::Any { type_url, value: error.encode_to_vec() }];
    let encoded = rpc::Status { code: code.into(), message: message.clone(), details }.encode_to_vec();
    Status::with_details(code, message, encoded.into())
}

pub fn is_default(name: &str) -> bool {
    name.ends_with("/_default")
}

/// The table of a stream, or the table itself. The service does not admit that one is missing.
pub fn target(caller: &Caller, name: &str) -> Result<Target> {
    let path = name.split('/').take(6).collect::<Vec<_>>().join("/");
    Target::find(caller, &table_id(&path)?).map_err(|error| match error.status {
        403 | 404 => Status::permission_denied(format!(
            "Permission 'TABLES_UPDATE_DATA' denied on resource '{path}' (or it may not exist)."
        )),
        _ => status(error),
    })
}

pub fn not_found(name: &str) -> Status {
    storage_error(Code::NotFound, Cause::StreamNotFound, name, "Requested entity was not found.")
}

impl WriteStreams {
    pub fn find(&mut self, caller: &Caller, name: &str, target: &Target) -> Result<&mut Stream> {
        let (now, pending_expire) = (caller.state.now(), caller.settings().pending_streams_expire);
        let is_alive = |stream: &&mut Stream| {
            let is_kept = now - stream.last_used <= IDLE_LIFETIME || (stream.kind == Kind::Pending && !pending_expire);
            is_kept && stream.table_created == target.table.created
        };
        self.streams.get_mut(name).filter(is_alive).ok_or_else(|| not_found(name))
    }
}

impl Stream {
    pub fn add(&mut self, rows: usize, now: i64) {
        self.rows += rows;
        self.last_used = now;
    }

    fn describe(&self, name: &str, target: &Target, with_schema: bool) -> api::WriteStream {
        let committed = if self.kind == Kind::Committed { Some(self.created) } else { self.committed };
        api::WriteStream {
            name: name.to_owned(),
            r#type: self.kind.into(),
            create_time: Some(timestamp(self.created)),
            commit_time: committed.map(timestamp),
            table_schema: with_schema.then(|| table_schema(&target.schema)),
            write_mode: api::write_stream::WriteMode::Insert.into(),
            location: target.table.location.to_lowercase(),
        }
    }

    fn new(kind: Kind, target: &Target, created: i64) -> Stream {
        Stream {
            kind,
            table_created: target.table.created,
            created,
            last_used: created,
            rows: 0,
            pending: Vec::new(),
            is_finalized: false,
            committed: None,
            connection: 0,
        }
    }
}

pub fn create(caller: &Caller, request: &api::CreateWriteStreamRequest) -> Result<api::WriteStream> {
    let (id, target, now) = (table_id(&request.parent)?, target(caller, &request.parent)?, caller.state.now());
    let kind = match request.write_stream.as_ref().map(api::WriteStream::r#type) {
        Some(kind @ (Kind::Committed | Kind::Pending)) => kind,
        Some(Kind::Buffered) => return Err(Status::unimplemented("The sandbox does not support BUFFERED streams")),
        _ => return Err(Status::invalid_argument("The stream's type must be specified")),
    };
    if target.is_stale {
        return Err(not_found(&request.parent));
    }
    let mut all = caller.state.write_streams.lock();
    if caller.settings().quotas {
        let creations = all.creations.entry((id.project, target.table.location.clone())).or_default();
        if creations.count_since(now - HOUR) >= CREATIONS_PER_HOUR {
            return Err(Status::resource_exhausted("Exceeds 'CreateWriteStream requests' quota"));
        }
        creations.add(now);
    }
    let name = format!("{}/streams/{}", request.parent, fresh_id());
    Ok(all.streams.entry(name.clone()).or_insert(Stream::new(kind, &target, now)).describe(&name, &target, true))
}

pub fn get(caller: &Caller, request: &api::GetWriteStreamRequest) -> Result<api::WriteStream> {
    let (name, is_full) = (&request.name, request.view() == api::WriteStreamView::Full);
    let target = target(caller, name)?;
    if is_default(name) {
        return Ok(Stream::new(Kind::Committed, &target, target.table.created).describe(name, &target, is_full));
    }
    Ok(caller.state.write_streams.lock().find(caller, name, &target)?.describe(name, &target, is_full))
}

pub fn finalized(name: &str) -> Status {
    storage_error(
        Code::InvalidArgument,
        Cause::StreamFinalized,
        name,
        "Stream has been finalized and cannot be appended.",
    )
}

pub fn finalize(caller: &Caller, name: &str) -> Result<api::FinalizeWriteStreamResponse> {
    let target = target(caller, name)?;
    if is_default(name) {
        return Err(storage_error(
            Code::InvalidArgument,
            Cause::InvalidStreamType,
            name,
            "The default stream cannot be finalized.",
        ));
    }
    let mut all = caller.state.write_streams.lock();
    let stream = all.find(caller, name, &target)?;
    if std::mem::replace(&mut stream.is_finalized, true) && !caller.settings().repeat_finalize {
        return Err(finalized(name));
    }
    Ok(api::FinalizeWriteStreamResponse { row_count: stream.rows as i64 })
}

pub fn commit(
    caller: &Caller,
    request: &api::BatchCommitWriteStreamsRequest,
) -> Result<api::BatchCommitWriteStreamsResponse> {
    let (target, names) = (target(caller, &request.parent)?, &request.write_streams);
    let prefix = format!("{}/streams/", request.parent);
    let is_distinct = names.iter().collect::<std::collections::HashSet<_>>().len() == names.len();
    if names.is_empty() || !is_distinct || !names.iter().all(|name| name.starts_with(&prefix)) {
        return Err(Status::invalid_argument(format!(
            "write_streams must name distinct streams of {}",
            request.parent
        )));
    }
    let mut all = caller.state.write_streams.lock();
    let (mut stream_errors, mut batches) = (Vec::new(), Vec::new());
    for name in names {
        let (cause, message) = match all.find(caller, name, &target) {
            Err(_) => (Cause::StreamNotFound, "Stream is not found."),
            Ok(stream) if stream.kind != Kind::Pending => {
                (Cause::InvalidStreamType, "Only PENDING streams can be committed.")
            }
            Ok(stream) if stream.committed.is_some() => (Cause::StreamAlreadyCommitted, "Stream is already committed."),
            Ok(stream) if !stream.is_finalized => (Cause::InvalidStreamState, "Stream is not finalized."),
            Ok(stream) => {
                batches.extend(stream.pending.iter().cloned());
                continue;
            }
        };
        stream_errors.push(api::StorageError {
            code: cause.into(),
            entity: name.clone(),
            error_message: message.to_owned(),
        });
    }
    if !stream_errors.is_empty() {
        return Ok(api::BatchCommitWriteStreamsResponse { commit_time: None, stream_errors });
    }
    let time = publish(caller, &target, batches)?;
    for name in names {
        let stream = all.find(caller, name, &target)?;
        (stream.committed, stream.pending) = (Some(time), Vec::new());
    }
    Ok(api::BatchCommitWriteStreamsResponse { commit_time: Some(timestamp(time)), stream_errors })
}

/// Makes rows visible, and says when.
pub fn publish(caller: &Caller, target: &Target, batches: Vec<RecordBatch>) -> Result<i64> {
    let write =
        Write { batches, origin: Origin::StorageWrite, partition: target.partition.clone(), ..Write::default() };
    caller
        .state
        .warehouse
        .change(|catalog| catalog.write(&target.table.id, write).map(|()| catalog.now()))
        .map_err(status)
}

pub fn table_schema(schema: &Schema) -> api::TableSchema {
    api::TableSchema { fields: schema.fields.iter().map(field_schema).collect() }
}

fn field_schema(field: &Field) -> api::TableFieldSchema {
    let wire_type = |ty: &Type| match ty {
        Type::Float64 => WireType::Double,
        Type::Struct(_) => WireType::Struct,
        Type::Range(_) => WireType::Range,
        scalar => WireType::from_str_name(&scalar.to_string()).unwrap_or_default(),
    };
    api::TableFieldSchema {
        name: field.name.clone(),
        r#type: wire_type(field.ty.element()).into(),
        mode: Mode::from_str_name(field.mode()).unwrap_or_default().into(),
        fields: field.ty.fields().iter().map(field_schema).collect(),
        max_length: field.max_length.unwrap_or(0) as i64,
        precision: field.precision.unwrap_or(0).into(),
        scale: field.scale.unwrap_or(0).into(),
        range_element_type: match field.ty.element() {
            Type::Range(bound) => Some(FieldElementType { r#type: wire_type(bound).into() }),
            _ => None,
        },
        ..Default::default()
    }
}
