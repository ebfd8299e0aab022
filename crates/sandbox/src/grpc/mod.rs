//! The Storage APIs. Replies are framed here rather than by tonic, so that a cached one goes out without a copy.

mod append;
mod arrow_rows;
mod proto_rows;
mod read;
mod replies;
mod streams;

pub use read::Sessions;
pub use streams::WriteStreams;

use crate::error::Error;
use crate::faults::{Break, Fault};
use crate::rest::{self, Body};
use crate::state::{Caller, SECOND};
use bqferry_sandbox_sql::TableId;
use bytes::Bytes;
use futures::StreamExt;
use http::request::Parts;
use http::{HeaderMap, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use prost::Message;
use serde_json::{Value, json};
use std::time::Duration;
use storage_api::google::cloud::bigquery::storage::v1 as api;
use tokio::sync::mpsc;
use tokio::task::block_in_place;
use tonic::codec::{CompressionEncoding, Streaming};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

type Result<T, E = Status> = std::result::Result<T, E>;

pub const OPERATIONS: [&str; 7] = [
    "CreateReadSession",
    "ReadRows",
    "CreateWriteStream",
    "AppendRows",
    "GetWriteStream",
    "FinalizeWriteStream",
    "BatchCommitWriteStreams",
];

/// Each code's name and HTTP status, the usual code for a status first.
const CODES: [(Code, &str, u16); 16] = [
    (Code::InvalidArgument, "INVALID_ARGUMENT", 400),
    (Code::Unauthenticated, "UNAUTHENTICATED", 401),
    (Code::PermissionDenied, "PERMISSION_DENIED", 403),
    (Code::NotFound, "NOT_FOUND", 404),
    (Code::AlreadyExists, "ALREADY_EXISTS", 409),
    (Code::FailedPrecondition, "FAILED_PRECONDITION", 412),
    (Code::ResourceExhausted, "RESOURCE_EXHAUSTED", 429),
    (Code::Cancelled, "CANCELLED", 499),
    (Code::Internal, "INTERNAL", 500),
    (Code::Unimplemented, "UNIMPLEMENTED", 501),
    (Code::Unavailable, "UNAVAILABLE", 503),
    (Code::DeadlineExceeded, "DEADLINE_EXCEEDED", 504),
    (Code::Aborted, "ABORTED", 409),
    (Code::OutOfRange, "OUT_OF_RANGE", 400),
    (Code::DataLoss, "DATA_LOSS", 500),
    (Code::Unknown, "UNKNOWN", 500),
];

fn code_for(http_status: u16) -> (Code, &'static str, u16) {
    CODES.into_iter().find(|code| code.2 == http_status).unwrap_or((Code::Unknown, "UNKNOWN", 500))
}

pub fn code_name(http_status: u16) -> &'static str {
    code_for(http_status).1
}

pub fn code_named(name: &str) -> Option<Code> {
    CODES.iter().find(|code| code.1 == name).map(|code| code.0)
}

fn status(error: impl Into<Error>) -> Status {
    let error = error.into();
    Status::new(code_for(error.status).0, error.message)
}

fn broken(cause: Break) -> Status {
    let Break::Error(fault) = cause else { return Status::unavailable("The connection was reset") };
    let error = fault.error();
    let code = fault.code.as_deref().and_then(code_named).unwrap_or(code_for(error.status).0);
    match fault.retry_after_ms.map(Duration::from_millis) {
        None => Status::new(code, error.message),
        delay => Status::with_error_details(code, error.message, ErrorDetails::with_retry_info(delay)),
    }
}

/// One call, and the way back to its client.
struct Rpc {
    caller: Caller,
    operation: &'static str,
    head: Parts,
    replies: mpsc::Sender<Frame<Bytes>>,
}

pub async fn answer(caller: Caller, head: Parts, body: Body) -> Response<Body> {
    let (replies, frames) = mpsc::channel(1);
    let method = head
        .uri
        .path()
        .strip_prefix("/google.cloud.bigquery.storage.v1.BigQuery")
        .and_then(|path| path.split_once('/'));
    let is_served = |name: &&str| method == Some((if name.contains("Read") { "Read" } else { "Write" }, name));
    let rpc = Rpc { caller, operation: OPERATIONS.into_iter().find(is_served).unwrap_or_default(), head, replies };
    tokio::spawn(async move {
        let mut trailers = HeaderMap::new();
        let _ = rpc.serve(body).await.err().unwrap_or(Status::ok("")).add_header(&mut trailers);
        let _ = rpc.replies.send(Frame::trailers(trailers)).await;
    });
    let mut frames = tokio_stream::wrappers::ReceiverStream::new(frames).peekable();
    let response = rest::reply(200, &[("content-type", "application/grpc"), ("grpc-accept-encoding", "gzip")], "");
    // An error before any message travels in the headers, as it does from Google.
    let first = std::pin::Pin::new(&mut frames).peek().await;
    match first
        .and_then(Frame::trailers_ref)
        .filter(|trailers| trailers.get("grpc-status").is_some_and(|code| code != "0"))
    {
        Some(trailers) => {
            let mut response = response.map(rest::body);
            response.headers_mut().extend(trailers.clone());
            response
        }
        None => response.map(|_| StreamBody::new(frames.map(Ok)).boxed_unsync()),
    }
}

/// What precedes a message: a compression flag and the length.
fn frame_header(length: usize) -> [u8; 5] {
    let [a, b, c, d] = (length as u32).to_be_bytes();
    [0, a, b, c, d]
}

fn frame(message: &impl Message) -> Bytes {
    [&frame_header(message.encoded_len())[..], &message.encode_to_vec()].concat().into()
}

impl Rpc {
    async fn serve(&self, body: Body) -> Result<()> {
        match self.operation {
            "CreateReadSession" => {
                let request: api::CreateReadSessionRequest = self.only(body).await?;
                let table = request.read_session.as_ref().map_or("", |session| &session.table);
                self.unary("read_session.table", table, read::summary(&request), || {
                    read::create(&self.caller, &request)
                })
                .await
            }
            "ReadRows" => read::rows(self, self.only(body).await?).await,
            "CreateWriteStream" => {
                let request: api::CreateWriteStreamRequest = self.only(body).await?;
                let summary =
                    json!({"type": request.write_stream.as_ref().map(|stream| stream.r#type().as_str_name())});
                self.unary("parent", &request.parent, summary, || streams::create(&self.caller, &request)).await
            }
            "AppendRows" => append::serve(self, body).await,
            "GetWriteStream" => {
                let request: api::GetWriteStreamRequest = self.only(body).await?;
                self.unary("name", &request.name, json!({}), || streams::get(&self.caller, &request)).await
            }
            "FinalizeWriteStream" => {
                let request: api::FinalizeWriteStreamRequest = self.only(body).await?;
                self.unary("name", &request.name, json!({}), || streams::finalize(&self.caller, &request.name)).await
            }
            "BatchCommitWriteStreams" => {
                let request: api::BatchCommitWriteStreamsRequest = self.only(body).await?;
                let summary = json!({"write_streams": request.write_streams});
                self.unary("parent", &request.parent, summary, || streams::commit(&self.caller, &request)).await
            }
            _ => Err(Status::unimplemented(format!("The sandbox does not support {}", self.head.uri.path()))),
        }
    }

    fn requests<T: Message + Default + 'static>(&self, body: Body, max_bytes: usize) -> Streaming<T> {
        let gzip =
            self.head.headers.get("grpc-encoding").filter(|name| *name == "gzip").map(|_| CompressionEncoding::Gzip);
        Streaming::new_request(tonic_prost::ProstDecoder::new(Default::default()), body, gzip, Some(max_bytes))
    }

    async fn only<T: Message + Default + 'static>(&self, body: Body) -> Result<T> {
        self.requests(body, 4 << 20).message().await?.ok_or_else(|| Status::invalid_argument("The request is missing"))
    }

    async fn unary<T: Message>(
        &self,
        key: &str,
        name: &str,
        summary: Value,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<()> {
        let fault = self.admit(key, name, summary);
        self.check_access(key, name)?;
        let reply =
            self.caller.state.faults.around(fault.as_ref(), async { block_in_place(work) }).await.map_err(broken)??;
        self.send(frame(&reply)).await
    }

    /// Logs a request about the resource `name`, and returns the fault that is due.
    fn admit(&self, key: &str, name: &str, mut summary: Value) -> Option<Fault> {
        summary[key] = name.into();
        self.caller.log_request(self.operation, &self.head, || summary);
        self.caller.fault(self.operation, || name.to_owned()).map(|fault| fault.meeting(&self.head, &[]))
    }

    /// Checks the token and the routing header. Without the header a call lands in the US.
    fn check_access(&self, key: &str, name: &str) -> Result<()> {
        self.caller.authenticate(&self.head.headers).map_err(status)?;
        let headers =
            self.head.headers.get_all("x-goog-request-params").into_iter().filter_map(|value| value.to_str().ok());
        let routed = headers.filter_map(|header| rest::form(header).remove(key)).next_back();
        let location = match name.split('/').collect::<Vec<_>>()[..] {
            ["projects", _, "locations", location, ..] => Some(location.to_owned()),
            ["projects", project, "datasets", dataset, ..] if routed.is_none() => {
                block_in_place(|| crate::bigquery::location_of(&self.caller, project, dataset))
            }
            _ => None,
        };
        match routed {
            // An append connection may go on to other streams than the one that it was routed by.
            Some(routed) if routed != name && self.operation != "AppendRows" => Err(Status::invalid_argument(format!(
                "x-goog-request-params routes to {routed}, but the request is for {name}"
            ))),
            None if location.is_some_and(|location| !location.eq_ignore_ascii_case("US")) => Err(Status::not_found(
                format!("Requested entity was not found in US; x-goog-request-params lacks {key}={name}"),
            )),
            _ => Ok(()),
        }
    }

    async fn send(&self, frame: Bytes) -> Result<()> {
        self.replies.send(Frame::data(frame)).await.map_err(|_| Status::cancelled("The client has gone"))
    }
}

/// Reads `projects/P/datasets/D/tables/T`.
fn table_id(path: &str) -> Result<TableId> {
    match path.split('/').collect::<Vec<_>>()[..] {
        ["projects", project, "datasets", dataset, "tables", table] => Ok(TableId::new(project, dataset, table)),
        _ => Err(Status::invalid_argument(format!(
            "Invalid table name {path:?}: expected projects/P/datasets/D/tables/T"
        ))),
    }
}

fn timestamp(micros: i64) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: micros.div_euclid(SECOND), nanos: micros.rem_euclid(SECOND) as i32 * 1000 }
}
