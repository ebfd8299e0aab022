//! The Storage Read API.

use bqferry_model::TableRef;
use bytes::Bytes;
use storage_api::google::cloud::bigquery::storage::v1::{
    self as api, read_rows_response::Rows, read_session::table_read_options::OutputFormatSerializationOptions,
};
use tonic::Streaming;

use super::{Connection, Route, from_micros, table_path, to_micros, within};
use crate::{
    ApiError, ApiResult, Client,
    retry::{Effect, Retry},
};

/// Lets one stream carry about 40 MB/s at a round trip of 50 ms.
pub const DEFAULT_READ_WINDOW: u32 = 4 << 20;

/// How the buffers inside each record batch are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    None = 0,
    #[default]
    Lz4Frame = 1,
    Zstd = 2,
}

#[derive(Clone, Debug)]
pub struct ReadRequest {
    /// The project that is billed.
    pub project: String,
    pub table: TableRef,
    /// Empty means all. They arrive in the table's order, not in this one.
    pub fields: Vec<String>,
    pub restriction: Option<String>,
    pub snapshot_micros: Option<i64>,
    /// 0 lets the server choose.
    pub max_streams: u32,
    pub preferred_min_streams: u32,
    pub compression: Compression,
}

impl ReadRequest {
    pub fn new(project: &str, table: TableRef) -> Self {
        Self {
            project: project.into(),
            table,
            fields: Vec::new(),
            restriction: None,
            snapshot_micros: None,
            max_streams: 0,
            preferred_min_streams: 0,
            compression: Compression::default(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct ReadSession {
    pub name: String,
    /// None at all for an empty table.
    pub streams: Vec<String>,
    /// An Arrow IPC schema message.
    pub schema: Bytes,
    pub estimated_rows: u64,
    /// The bytes that reading every stream would bill.
    pub estimated_bytes: u64,
    /// Where the server reports it, or the request set it.
    pub snapshot_micros: Option<i64>,
    pub expire_micros: Option<i64>,
}

impl Client {
    pub async fn create_read_session(&self, request: &ReadRequest) -> ApiResult<ReadSession> {
        let table = table_path(&request.table);
        let arrow =
            api::ArrowSerializationOptions { buffer_compression: request.compression as i32, ..Default::default() };
        let options = api::read_session::TableReadOptions {
            selected_fields: request.fields.clone(),
            row_restriction: request.restriction.clone().unwrap_or_default(),
            output_format_serialization_options: Some(OutputFormatSerializationOptions::ArrowSerializationOptions(
                arrow,
            )),
            ..Default::default()
        };
        let snapshot = request.snapshot_micros.map(from_micros);
        let max_stream_count = request.max_streams.min(1000) as i32;
        let ceiling = if max_stream_count == 0 { 1000 } else { max_stream_count };
        let message = api::CreateReadSessionRequest {
            parent: format!("projects/{}", request.project),
            read_session: Some(api::ReadSession {
                table: table.clone(),
                data_format: api::DataFormat::Arrow.into(),
                read_options: Some(options),
                table_modifiers: snapshot.map(|time| api::read_session::TableModifiers { snapshot_time: Some(time) }),
                ..Default::default()
            }),
            max_stream_count,
            preferred_min_stream_count: request.preferred_min_streams.min(ceiling as u32) as i32,
        };
        let route = Route::new("BigQueryRead/CreateReadSession", "read_session.table", &table);
        let session: api::ReadSession =
            self.unary(format!("read {}", request.table), Effect::None, route, message).await?;
        let reported = session.table_modifiers.and_then(|modifiers| modifiers.snapshot_time);
        Ok(ReadSession {
            name: session.name,
            streams: session.streams.into_iter().map(|stream| stream.name).collect(),
            schema: match session.schema {
                Some(api::read_session::Schema::ArrowSchema(schema)) => schema.serialized_schema,
                _ => Bytes::new(),
            },
            estimated_rows: session.estimated_row_count.max(0) as u64,
            estimated_bytes: session.estimated_total_bytes_scanned.max(0) as u64,
            snapshot_micros: reported.map(to_micros).or(request.snapshot_micros),
            expire_micros: session.expire_time.map(to_micros),
        })
    }

    /// Reads a stream from row `offset` on, over a connection of its own, so that a stalled stream holds up no other.
    ///
    /// `window` is how many bytes the server may send ahead of the caller. The reader holds that much and one
    /// message at most, and carries at least half a window in each round trip.
    pub fn read_rows(&self, stream: &str, offset: u64, window: u32) -> RowReader {
        RowReader {
            client: self.clone(),
            stream: stream.into(),
            offset,
            window,
            schema: None,
            open: None,
            ended: false,
        }
    }
}

/// One stream of a read session. It resumes by itself after a break, silence or an expired token.
pub struct RowReader {
    client: Client,
    stream: String,
    offset: u64,
    window: u32,
    schema: Option<Bytes>,
    open: Option<(Connection, Streaming<api::ReadRowsResponse>)>,
    ended: bool,
}

impl RowReader {
    /// The rows delivered so far, counted from the start of the stream.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The session's Arrow IPC schema message, which comes with the first reply.
    pub fn schema(&self) -> Option<&Bytes> {
        self.schema.as_ref()
    }

    /// An Arrow IPC record batch message and its row count, or `None` at the end. No deadline runs between calls,
    /// and a call that is dropped loses nothing.
    pub async fn next(&mut self) -> ApiResult<Option<(Bytes, u64)>> {
        let client = self.client.clone();
        let mut retry = Retry::new(&client, format!("read the stream {}", self.stream), Effect::None);
        while !self.ended {
            let headers = if self.open.is_none() { retry.begin().await? } else { http::HeaderMap::new() };
            match within(retry.timeout(), self.receive(headers)).await {
                Ok(Some(api::ReadRowsResponse { row_count: count @ 1.., rows, .. })) => {
                    let Some(Rows::ArrowRecordBatch(batch)) = rows else {
                        return Err(retry.give_up(ApiError::unreadable("it counts rows but holds no Arrow batch")));
                    };
                    retry.succeeded();
                    self.offset += count as u64;
                    return Ok(Some((batch.serialized_record_batch, count as u64)));
                }
                Ok(Some(_)) => {}
                Ok(None) => {
                    retry.succeeded();
                    self.ended = true;
                    if let Some((connection, _)) = self.open.take() {
                        client.0.channels.give_back(connection);
                    }
                }
                Err(error) => {
                    self.open = None;
                    retry.failed(error).await?;
                }
            }
        }
        Ok(None)
    }

    async fn receive(&mut self, headers: http::HeaderMap) -> ApiResult<Option<api::ReadRowsResponse>> {
        let (_, replies) = match &mut self.open {
            Some(open) => open,
            closed => {
                let mut connection = self.client.0.channels.take(self.window)?;
                let route = Route::new("BigQueryRead/ReadRows", "read_stream", &self.stream);
                let request = api::ReadRowsRequest { read_stream: self.stream.clone(), offset: self.offset as i64 };
                let replies = connection.call(&route, headers, tokio_stream::once(request)).await?;
                closed.insert((connection, replies))
            }
        };
        let mut reply = replies.message().await?;
        if let Some(api::read_rows_response::Schema::ArrowSchema(sent)) = reply.as_mut().and_then(|r| r.schema.take()) {
            self.schema = Some(sent.serialized_schema);
        }
        Ok(reply)
    }
}
