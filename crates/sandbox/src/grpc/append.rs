//! An AppendRows connection.

use super::api::append_rows_request::{ArrowData, MissingValueInterpretation};
use super::api::append_rows_response::{AppendResult, Response};
use super::api::storage_error::StorageErrorCode as Cause;
use super::proto_rows::ProtoRows;
use super::streams::{self, storage_error};
use super::{Result, Rpc, api, arrow_rows, broken, frame};
use crate::bigquery::streaming::Target;
use crate::faults::Break;
use crate::network::Pacer;
use crate::rest::Body;
use crate::state::Caller;
use arrow::array::RecordBatch;
use bqferry_sandbox_sql::{RowError, Schema};
use bytes::Bytes;
use prost::Message;
use serde_json::json;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use storage_api::google::rpc;
use tokio::task::block_in_place;
use tonic::{Code, Status};

const MAX_REQUEST_BYTES: usize = 20_000_000;

static CONNECTIONS: AtomicU64 = AtomicU64::new(1);

/// `AppendRowsRequest`, but with the descriptor left as bytes: prost would drop its `column_name` options.
#[derive(Message)]
struct Request {
    #[prost(string, tag = "1")]
    write_stream: String,
    #[prost(message, optional, tag = "2")]
    offset: Option<i64>,
    #[prost(message, optional, tag = "4")]
    proto: Option<ProtoData>,
    #[prost(message, optional, tag = "5")]
    arrow: Option<ArrowData>,
    #[prost(int32, tag = "8")]
    default_missing_value_interpretation: i32,
}

#[derive(Message)]
struct ProtoData {
    #[prost(message, optional, tag = "1")]
    writer_schema: Option<ProtoSchema>,
    #[prost(message, optional, tag = "2")]
    rows: Option<api::ProtoRows>,
}

#[derive(Message)]
struct ProtoSchema {
    #[prost(bytes = "bytes", tag = "1")]
    descriptor: Bytes,
}

impl Request {
    fn proto_rows(&self) -> &[Bytes] {
        self.proto.as_ref().and_then(|proto| proto.rows.as_ref()).map_or(&[], |rows| &rows.serialized_rows)
    }

    fn arrow_rows(&self) -> Option<&Bytes> {
        Some(&self.arrow.as_ref()?.rows.as_ref()?.serialized_record_batch)
    }
}

enum Decoder {
    Proto(ProtoRows),
    /// The schema message.
    Arrow(Bytes),
}

struct Connection<'a> {
    caller: &'a Caller,
    number: u64,
    stream: String,
    decoder: Option<Decoder>,
    /// Each stream's table schema when this connection first wrote to it. Newer columns need a new connection.
    schemas: HashMap<String, Schema>,
    /// The latest schema that the client has been told of.
    announced: HashMap<String, Schema>,
}

pub async fn serve(rpc: &Rpc, body: Body) -> Result<()> {
    let (caller, number) = (&rpc.caller, CONNECTIONS.fetch_add(1, Ordering::Relaxed));
    let mut connection = Connection {
        caller,
        number,
        stream: String::new(),
        decoder: None,
        schemas: HashMap::new(),
        announced: HashMap::new(),
    };
    let (mut requests, pacer) = (rpc.requests::<Request>(body, MAX_REQUEST_BYTES), Pacer::default());
    let too_large = |error: Status| match error.code() {
        Code::OutOfRange => {
            Status::invalid_argument(format!("MessageSize is too large. Max allow: {MAX_REQUEST_BYTES}"))
        }
        _ => error,
    };
    while let Some(request) = requests.message().await.map_err(too_large)? {
        let (is_first, size) = (connection.stream.is_empty(), request.encoded_len());
        connection.choose_stream(&request.write_stream)?;
        let summary = json!({"offset": request.offset, "bytes": size, "format": if request.arrow.is_some() { "arrow" } else { "proto" }});
        let fault = rpc.admit("write_stream", &connection.stream, summary);
        if is_first {
            rpc.check_access("write_stream", &connection.stream)?;
        }
        pacer.pass(size, caller.settings().append_mbps).await;
        let work = async { block_in_place(|| connection.append(&request, size)) };
        let mut reply = match caller.state.faults.around(fault.as_ref(), work).await {
            Ok(reply) => reply?,
            Err(Break::Error(fault)) if fault.in_band => refusal(broken(Break::Error(fault))),
            Err(cause) => return Err(broken(cause)),
        };
        reply.write_stream = connection.stream.clone();
        rpc.send(frame(&reply)).await?;
    }
    Ok(())
}

/// An error that leaves the connection usable.
fn refusal(status: Status) -> api::AppendRowsResponse {
    let details = rpc::Status::decode(status.details()).unwrap_or_default().details;
    let error = rpc::Status { code: status.code().into(), message: status.message().to_owned(), details };
    api::AppendRowsResponse { response: Some(Response::Error(error)), ..Default::default() }
}

pub fn extra_field(path: &str, stream: &str) -> Status {
    let message = format!("Input schema has more fields than BigQuery schema, extra fields: '{path}'");
    storage_error(Code::InvalidArgument, Cause::SchemaMismatchExtraFields, stream, &message)
}

impl Connection<'_> {
    fn choose_stream(&mut self, name: &str) -> Result<()> {
        if name.is_empty() && self.stream.is_empty() {
            return Err(Status::invalid_argument("The first request of a connection must name its write_stream"));
        }
        if name.is_empty() || name == self.stream {
            return Ok(());
        }
        if !(self.stream.is_empty() || (streams::is_default(name) && streams::is_default(&self.stream))) {
            return Err(Status::invalid_argument("Only default streams can share a connection"));
        }
        (self.stream, self.decoder) = (name.to_owned(), None);
        Ok(())
    }

    /// An error ends the connection.
    fn append(&mut self, request: &Request, size: usize) -> Result<api::AppendRowsResponse> {
        let (caller, target) = (self.caller, streams::target(self.caller, &self.stream)?);
        if target.is_stale {
            return Err(streams::not_found(&self.stream));
        }
        let has_defaults =
            || target.schema.fields.iter().any(|field| field.extra.contains_key("defaultValueExpression"));
        if request.default_missing_value_interpretation == MissingValueInterpretation::DefaultValue as i32
            && has_defaults()
        {
            return Err(Status::unimplemented("The sandbox does not fill in column defaults"));
        }
        self.schemas.entry(self.stream.clone()).or_insert_with(|| target.schema.clone());
        self.take_writer_schema(request)?;
        let count = request
            .arrow_rows()
            .map_or(Ok(request.proto_rows().len()), |rows| arrow_rows::count(rows, caller.settings()))?;
        if count == 0 {
            return Err(Status::invalid_argument("Rows must be specified."));
        }
        let rows = if caller.settings().discard { Ok(None) } else { self.decode(request, &target)?.map(Some) };
        let mut reply = self.store(request.offset, count, size, rows, &target)?;
        let announced = self.announced.entry(self.stream.clone()).or_insert_with(|| target.schema.clone());
        if *announced != target.schema {
            reply.updated_schema = Some(streams::table_schema(&target.schema));
            *announced = target.schema;
        }
        Ok(reply)
    }

    fn take_writer_schema(&mut self, request: &Request) -> Result<()> {
        let schema = &self.schemas[&self.stream];
        if let Some(proto) = request.proto.as_ref().and_then(|proto| proto.writer_schema.as_ref())
            && !matches!(&self.decoder, Some(Decoder::Proto(rows)) if rows.descriptor == proto.descriptor)
        {
            self.decoder = Some(Decoder::Proto(ProtoRows::new(&proto.descriptor, schema, &self.stream)?));
        }
        match (request.arrow.as_ref().and_then(|arrow| arrow.writer_schema.as_ref()), &self.decoder) {
            (Some(new), None) => {
                arrow_rows::check_schema(&new.serialized_schema, schema, &self.stream, self.caller.settings())?;
                self.decoder = Some(Decoder::Arrow(new.serialized_schema.clone()));
                Ok(())
            }
            (Some(new), Some(Decoder::Arrow(old))) if *old == new.serialized_schema => Ok(()),
            (Some(_), Some(_)) => Err(Status::invalid_argument("A new Arrow schema needs a new connection")),
            (None, None) => Err(Status::invalid_argument("The first request for a stream must carry a writer_schema")),
            (None, Some(_)) => Ok(()),
        }
    }

    fn decode(&self, request: &Request, target: &Target) -> Result<Result<RecordBatch, Vec<RowError>>> {
        let schema = &self.schemas[&self.stream];
        let decoded = match (&self.decoder, request.arrow_rows()) {
            (Some(Decoder::Proto(decoder)), None) => decoder.decode(schema, request.proto_rows())?,
            (Some(Decoder::Arrow(message)), Some(rows)) => {
                arrow_rows::decode(message, rows, schema, self.caller.settings())?
            }
            _ => return Err(Status::invalid_argument("The rows are not in the format of the writer_schema")),
        };
        Ok(decoded.and_then(|batch| {
            let outside = target.table.check_streamed(&batch, self.caller.state.now());
            if outside.is_empty() { Ok(batch) } else { Err(outside) }
        }))
    }

    /// `rows` has no batch when writes are discarded.
    fn store(
        &self,
        offset: Option<i64>,
        count: usize,
        size: usize,
        rows: Result<Option<RecordBatch>, Vec<RowError>>,
        target: &Target,
    ) -> Result<api::AppendRowsResponse> {
        let (caller, name) = (self.caller, &self.stream);
        let mut all = caller.state.write_streams.lock();
        let mut stream = (!streams::is_default(name)).then(|| all.find(caller, name, target)).transpose()?;
        let end = stream.as_ref().map(|stream| stream.rows as i64);
        if let Some(stream) = &mut stream {
            if stream.is_finalized {
                return Ok(refusal(streams::finalized(name)));
            }
            if stream.connection > self.number {
                return Err(Status::aborted(format!("Another connection has been opened to {name}")));
            }
            stream.connection = self.number;
        }
        match (offset, end) {
            (Some(_), None) => return Err(Status::invalid_argument("The default stream does not take offsets")),
            (Some(offset), Some(end)) if offset != end => {
                let (code, cause, place) = match offset < end {
                    true => (Code::AlreadyExists, Cause::OffsetAlreadyExists, "within"),
                    false => (Code::OutOfRange, Cause::OffsetOutOfRange, "beyond the end of the"),
                };
                let message = format!("The offset is {place} stream, expected offset {end}, received {offset}");
                return Ok(refusal(storage_error(code, cause, name, &message)));
            }
            _ => {}
        }
        match (rows, &mut stream) {
            (Err(errors), _) => return Ok(bad_rows(errors)),
            (Ok(None), _) => caller.count(|stats| {
                stats.rows_discarded += count;
                stats.bytes_discarded += size;
            }),
            (Ok(Some(batch)), Some(stream)) if stream.kind == api::write_stream::Type::Pending => {
                stream.pending.push(batch)
            }
            (Ok(Some(batch)), _) => drop(streams::publish(caller, target, vec![batch])?),
        }
        if let Some(stream) = stream {
            stream.add(count, caller.state.now());
        }
        Ok(api::AppendRowsResponse {
            response: Some(Response::AppendResult(AppendResult { offset: end })),
            ..Default::default()
        })
    }
}

fn bad_rows(errors: Vec<RowError>) -> api::AppendRowsResponse {
    let row_error = |error: RowError| api::RowError {
        index: error.row as i64,
        code: api::row_error::RowErrorCode::FieldsError.into(),
        message: format!("Field {}: {}", error.field, error.message),
    };
    let status = Status::invalid_argument(
        "Errors found while processing rows. Please refer to the row_errors field for details.",
    );
    api::AppendRowsResponse { row_errors: errors.into_iter().map(row_error).collect(), ..refusal(status) }
}
