//! The life of a Storage Write stream: create, finalize, commit.

use bqferry_model::TableRef;
use storage_api::google::cloud::bigquery::storage::v1::{self as api, storage_error::StorageErrorCode};

use super::{Route, table_path, to_micros};
use crate::{ApiError, ApiResult, Client, error::Origin, retry::Effect};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    /// Rows show as soon as they are acknowledged.
    Committed = 1,
    /// Rows show when the stream is finalized and committed.
    Pending = 2,
}

#[derive(Clone, Debug)]
pub struct WriteStream {
    pub name: String,
    /// Set once a PENDING stream is committed.
    pub commit_micros: Option<i64>,
}

impl From<api::WriteStream> for WriteStream {
    fn from(stream: api::WriteStream) -> Self {
        Self { name: stream.name, commit_micros: stream.commit_time.map(to_micros) }
    }
}

/// The name of the stream that every table has. It takes no offsets, so rows arrive at least once.
pub fn default_stream(table: &TableRef) -> String {
    format!("{}/streams/_default", table_path(table))
}

impl Client {
    /// A table that was only just created can give an error that [`is_table_unseen`](ApiError::is_table_unseen).
    pub async fn create_write_stream(&self, table: &TableRef, kind: StreamKind) -> ApiResult<WriteStream> {
        let parent = table_path(table);
        let route = Route::new("BigQueryWrite/CreateWriteStream", "parent", &parent);
        let write_stream = Some(api::WriteStream { r#type: kind as i32, ..Default::default() });
        let message = api::CreateWriteStreamRequest { parent, write_stream };
        // A stream that a lost attempt made stays empty.
        let stream: api::WriteStream =
            self.unary(format!("open a write stream to {table}"), Effect::None, route, message).await?;
        Ok(stream.into())
    }

    pub async fn get_write_stream(&self, stream: &str) -> ApiResult<WriteStream> {
        let route = Route::new("BigQueryWrite/GetWriteStream", "name", stream);
        let message = api::GetWriteStreamRequest { name: stream.into(), ..Default::default() };
        let stream: api::WriteStream = self.unary(format!("look up {stream}"), Effect::None, route, message).await?;
        Ok(stream.into())
    }

    /// Bars further appends and returns the stream's row count. Doing it twice may instead give an error that
    /// [`is_stream_finalized`](ApiError::is_stream_finalized).
    pub async fn finalize_write_stream(&self, stream: &str) -> ApiResult<u64> {
        let route = Route::new("BigQueryWrite/FinalizeWriteStream", "name", stream);
        let message = api::FinalizeWriteStreamRequest { name: stream.into() };
        let reply: api::FinalizeWriteStreamResponse =
            self.unary(format!("finalize {stream}"), Effect::None, route, message).await?;
        Ok(reply.row_count.max(0) as u64)
    }

    /// Shows the rows of finalized PENDING streams, all or none. It succeeds too if all were committed before.
    pub async fn commit_write_streams(&self, table: &TableRef, streams: &[String]) -> ApiResult<()> {
        let (parent, action) = (table_path(table), format!("commit the rows streamed to {table}"));
        let route = Route::new("BigQueryWrite/BatchCommitWriteStreams", "parent", &parent);
        let message = api::BatchCommitWriteStreamsRequest { parent, write_streams: streams.to_vec() };
        let reply: api::BatchCommitWriteStreamsResponse =
            self.unary(action.clone(), Effect::Write, route, message).await?;
        let errors = reply.stream_errors;
        let refusal = errors.iter().find(|error| error.code() != StorageErrorCode::StreamAlreadyCommitted);
        if let Some(error) = refusal {
            let missing = matches!(error.code(), StorageErrorCode::TableNotFound | StorageErrorCode::StreamNotFound);
            let (status, reason) = (if missing { 404 } else { 400 }, error.code().as_str_name());
            let message = format!("{}: {}", error.entity, error.error_message);
            return Err(ApiError::new(Origin::Reply, status, reason, message).during(&action, self.account()));
        }
        if reply.commit_time.is_none() {
            for stream in streams.iter().filter(|stream| errors.iter().all(|error| error.entity != **stream)) {
                let found = self.get_write_stream(stream).await.map_err(|error| error.with_unknown_outcome(true))?;
                if found.commit_micros.is_none() {
                    let cause = format!("{stream} was not committed with the other streams");
                    return Err(ApiError::without_reply(Origin::Local, cause).during(&action, None));
                }
            }
        }
        Ok(())
    }
}
