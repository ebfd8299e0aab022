//! Pipelined appends to one write stream, over a connection that is replaced when it breaks.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream::BoxStream};
use storage_api::google::cloud::bigquery::storage::v1::{
    self as api, append_rows_request::MissingValueInterpretation, append_rows_response::Response,
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::{Route, status_error};
use crate::{
    ApiError, ApiResult, Client, DEFAULT_READ_WINDOW, RowError,
    error::Origin,
    retry::{Effect, Retry},
};

/// The most bytes of rows in one append. It leaves room for the descriptor in the API's 20 MB.
pub const MAX_APPEND_BYTES: usize = 19_000_000;

#[derive(Clone, Debug)]
pub struct AppendOptions {
    pub stream: String,
    /// An encoded `DescriptorProto`: self-contained, with proto2 semantics.
    pub descriptor: Bytes,
    /// Whether a field that a row omits takes the column's default instead of NULL.
    pub use_column_defaults: bool,
}

/// The rows are in the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    /// The server reports that the table has a newer schema.
    pub schema_changed: bool,
}

#[derive(Clone, Debug)]
pub enum AppendError {
    /// These rows are bad, and nothing of the request was written.
    Rows(Vec<RowError>),
    /// Not written, because an earlier append failed.
    Skipped,
    /// Not written, unless the error [`is_outcome_unknown`](ApiError::is_outcome_unknown).
    Failed(ApiError),
}

impl From<AppendError> for bqferry_model::Error {
    fn from(error: AppendError) -> Self {
        match error {
            AppendError::Rows(rows) => {
                let cause = rows.first().map_or("", |row| &row.message);
                Self::invalid(format!("BigQuery refused {} of the rows: {cause}", rows.len()))
            }
            AppendError::Skipped => Self::failed("the rows were not written, because an earlier append failed"),
            AppendError::Failed(error) => error.into(),
        }
    }
}

type Outcome = Result<Appended, AppendError>;

/// Appends stop once this and all its [`Ack`]s are dropped.
///
/// When an append with an offset fails, every later one fails too: go on with a new appender, from the failed
/// offset. Without offsets, a refusal concerns only its own request.
pub struct Appender {
    queue: mpsc::UnboundedSender<Append>,
    task: Arc<AbortOnDropHandle<()>>,
}

/// The outcome of one append. They resolve in order, and make progress whether or not they are polled.
pub struct Ack {
    outcome: oneshot::Receiver<Outcome>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl Future for Ack {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        let stopped = || ApiError::without_reply(Origin::Local, "the appender stopped").with_unknown_outcome(true);
        Pin::new(&mut self.outcome)
            .poll(context)
            .map(|sent| sent.unwrap_or_else(|_| Err(AppendError::Failed(stopped()))))
    }
}

impl Appender {
    /// Sends rows at once. They are held until the [`Ack`] resolves, so the caller bounds memory by awaiting acks.
    ///
    /// `rows` is the wire form of `ProtoRows`: for each row the byte 0x0A, its length as a varint, and the row.
    /// `offset` is the count of rows that the stream must hold before these, which makes resending exact; the default
    /// stream takes `None`.
    pub fn append(&self, rows: Bytes, offset: Option<u64>) -> Ack {
        let (reply, outcome) = oneshot::channel();
        // If the task is gone, the dropped sender fails the ack.
        self.queue.send(Append { rows, offset, maybe_written: false, reply }).ok();
        Ack { outcome, _task: self.task.clone() }
    }
}

impl Client {
    /// Connects with the first append.
    pub fn appender(&self, options: AppendOptions) -> Appender {
        let (queue, incoming) = mpsc::unbounded_channel();
        let pipeline = Pipeline { client: self.clone(), options, incoming, unanswered: VecDeque::new() };
        Appender { queue, task: Arc::new(AbortOnDropHandle::new(tokio::spawn(pipeline.run()))) }
    }
}

struct Append {
    rows: Bytes,
    offset: Option<u64>,
    /// It was sent on a connection that ended without answering it.
    maybe_written: bool,
    reply: oneshot::Sender<Outcome>,
}

/// `AppendRowsRequest`, with the rows as one encoded field instead of a list.
#[derive(Clone, PartialEq, prost::Message)]
struct WireRequest {
    #[prost(string, tag = "1")]
    write_stream: String,
    #[prost(message, optional, tag = "2")]
    offset: Option<i64>,
    #[prost(message, optional, tag = "4")]
    proto_rows: Option<WireData>,
    #[prost(int32, tag = "8")]
    default_missing_value_interpretation: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
struct WireData {
    #[prost(message, optional, tag = "1")]
    writer_schema: Option<WireSchema>,
    #[prost(bytes = "bytes", tag = "2")]
    rows: Bytes,
}

/// The descriptor stays encoded, because decoding it would lose the option that holds a flexible column name.
#[derive(Clone, PartialEq, prost::Message)]
struct WireSchema {
    #[prost(bytes = "bytes", tag = "1")]
    descriptor: Bytes,
}

/// One AppendRows call.
struct Call {
    requests: mpsc::UnboundedSender<WireRequest>,
    replies: BoxStream<'static, ApiResult<api::AppendRowsResponse>>,
    /// How many of the unanswered appends it has been given.
    sent: usize,
    described: bool,
    answered: bool,
}

struct Pipeline {
    client: Client,
    options: AppendOptions,
    incoming: mpsc::UnboundedReceiver<Append>,
    unanswered: VecDeque<Append>,
}

impl Pipeline {
    async fn run(mut self) {
        let client = self.client.clone();
        let mut retry = Retry::new(&client, format!("append to {}", self.options.stream), Effect::None);
        let Err(failure) = self.pump(&mut retry).await else { return };
        // After a failure, offsets further on could come to mean other rows, so nothing more is sent.
        let mut first = Some(failure.clone());
        for append in self.unanswered.drain(..) {
            let error = match (first.take(), &failure) {
                (_, AppendError::Failed(error)) if append.maybe_written => {
                    AppendError::Failed(error.clone().with_unknown_outcome(true))
                }
                (first, _) => first.unwrap_or(AppendError::Skipped),
            };
            append.reply.send(Err(error)).ok();
        }
        while let Some(append) = self.incoming.recv().await {
            append.reply.send(Err(AppendError::Skipped)).ok();
        }
    }

    /// Runs until the caller is done, or until the oldest unanswered append fails in a way that ends all.
    async fn pump(&mut self, retry: &mut Retry<'_>) -> Result<(), AppendError> {
        loop {
            if self.unanswered.is_empty() {
                let Some(append) = self.incoming.recv().await else { return Ok(()) };
                self.unanswered.push_back(append);
            }
            let headers = retry.begin().await.map_err(AppendError::Failed)?;
            let mut call = self.connect(headers).map_err(|error| AppendError::Failed(retry.give_up(error)))?;
            let Some(error) = self.converse(&mut call, retry).await? else { continue };
            // A firm refusal answers the oldest append, and later offsets cannot land without it. A call that is shed,
            // or whose token expires, may have written more than it answered.
            let doubtful = (error.is_transient() && error.origin != Origin::Unsent)
                || (error.is_unauthenticated() && call.answered);
            for (place, append) in self.unanswered.iter_mut().take(call.sent).enumerate() {
                append.maybe_written |= doubtful || (place > 0 && append.offset.is_none());
            }
            drop(call);
            retry.failed(error).await.map_err(AppendError::Failed)?;
        }
    }

    fn connect(&self, headers: http::HeaderMap) -> ApiResult<Call> {
        let mut connection = self.client.0.channels.take(DEFAULT_READ_WINDOW)?;
        let route = Route::new("BigQueryWrite/AppendRows", "write_stream", &self.options.stream);
        let (requests, outgoing) = mpsc::unbounded_channel();
        let replies = async move {
            let replies = connection.call(&route, headers, UnboundedReceiverStream::new(outgoing)).await?;
            // The connection has to live as long as its replies.
            ApiResult::Ok(replies.map_err(move |status| {
                let _ = &connection;
                ApiError::from(status)
            }))
        };
        Ok(Call { requests, replies: replies.try_flatten_stream().boxed(), sent: 0, described: false, answered: false })
    }

    /// Sends and settles appends until the call ends. Returns what broke it, or `None` if nothing was unanswered.
    async fn converse(&mut self, call: &mut Call, retry: &mut Retry<'_>) -> Result<Option<ApiError>, AppendError> {
        let timeout = retry.timeout();
        let mut deadline = Instant::now() + timeout;
        loop {
            while let Some(append) = self.unanswered.get(call.sent) {
                if append.rows.len() > MAX_APPEND_BYTES {
                    if call.sent > 0 {
                        break;
                    }
                    let cause = format!("{} bytes of rows are over the limit of {MAX_APPEND_BYTES}", append.rows.len());
                    self.settle(Err(AppendError::Failed(retry.give_up(ApiError::invalid(cause)))))?;
                    continue;
                }
                // If the call has ended, its replies say why.
                call.requests.send(self.request(append, !call.described)).ok();
                (call.sent, call.described) = (call.sent + 1, true);
            }
            let idle = self.unanswered.is_empty();
            tokio::select! {
                Some(append) = self.incoming.recv() => {
                    if idle {
                        deadline = Instant::now() + timeout;
                    }
                    self.unanswered.push_back(append);
                }
                reply = call.replies.next() => match reply {
                    // The server closes idle connections.
                    _ if idle => return Ok(None),
                    Some(Ok(reply)) => {
                        match judge(reply, self.unanswered[0].maybe_written) {
                            Err(AppendError::Failed(error)) if error.is_transient() || error.is_unauthenticated() => {
                                return Ok(Some(error));
                            }
                            Err(AppendError::Failed(error)) => {
                                // The stream is further on than we knew, so a later offset may happen to fit it.
                                if error.is_duplicate() || error.is_outcome_unknown() {
                                    self.unanswered.range_mut(1..call.sent).for_each(|later| later.maybe_written = true);
                                }
                                self.settle(Err(AppendError::Failed(retry.give_up(error))))?;
                            }
                            outcome => self.settle(outcome)?,
                        }
                        retry.succeeded();
                        (call.sent, call.answered, deadline) = (call.sent - 1, true, Instant::now() + timeout);
                    }
                    Some(Err(error)) => return Ok(Some(error)),
                    None => return Ok(Some(ApiError::without_reply(Origin::Lost, "the server ended the call"))),
                },
                () = sleep_until(deadline), if !idle => return Ok(Some(ApiError::silence(timeout))),
            }
        }
    }

    /// Answers the oldest append, unless its failure has to end them all.
    fn settle(&mut self, outcome: Outcome) -> Result<(), AppendError> {
        if outcome.is_err() && self.unanswered.front().is_some_and(|append| append.offset.is_some()) {
            return outcome.map(drop);
        }
        if let Some(append) = self.unanswered.pop_front() {
            let outcome = outcome.map_err(|error| match error {
                AppendError::Failed(error) => AppendError::Failed(error.with_unknown_outcome(append.maybe_written)),
                other => other,
            });
            append.reply.send(outcome).ok();
        }
        Ok(())
    }

    fn request(&self, append: &Append, describe: bool) -> WireRequest {
        let AppendOptions { stream, descriptor, use_column_defaults } = &self.options;
        let writer_schema = describe.then(|| WireSchema { descriptor: descriptor.clone() });
        let missing = use_column_defaults.then_some(MissingValueInterpretation::DefaultValue);
        WireRequest {
            write_stream: stream.clone(),
            offset: append.offset.map(|offset| offset as i64),
            proto_rows: Some(WireData { writer_schema, rows: append.rows.clone() }),
            default_missing_value_interpretation: missing.unwrap_or_default().into(),
        }
    }
}

fn judge(reply: api::AppendRowsResponse, resent: bool) -> Outcome {
    let appended = Appended { schema_changed: reply.updated_schema.is_some() };
    if !reply.row_errors.is_empty() {
        let row = |row: api::RowError| RowError {
            index: row.index as usize,
            reason: "invalid".into(),
            location: String::new(),
            message: row.message,
        };
        return Err(AppendError::Rows(reply.row_errors.into_iter().map(row).collect()));
    }
    match reply.response {
        Some(Response::AppendResult(_)) => Ok(appended),
        // On a first sending it means that other rows are at this offset.
        Some(Response::Error(status)) if resent && status.code == tonic::Code::AlreadyExists as i32 => Ok(appended),
        Some(Response::Error(status)) => {
            Err(AppendError::Failed(status_error(status.code.into(), &status.message, &status.details)))
        }
        None => Err(AppendError::Failed(ApiError::unreadable("it holds no result").with_unknown_outcome(true))),
    }
}
