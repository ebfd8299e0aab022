//! Connections to the Storage API, and the calls and errors common to reading and writing.

pub mod append;
pub mod proxy;
pub mod read;
pub mod write;

use std::{
    sync::{Mutex, OnceLock, PoisonError},
    time::Duration,
};

use bqferry_model::TableRef;
use futures::Stream;
use http::{HeaderMap, HeaderValue};
use hyper_util::client::proxy::matcher::Matcher;
use prost::Message;
use prost_types::{Any, Timestamp};
use storage_api::google::cloud::bigquery::storage::v1::StorageError;
use tokio::time::{Instant, timeout};
use tonic::{
    Code, Status, Streaming,
    client::Grpc,
    metadata::MetadataMap,
    transport::{Channel, ClientTlsConfig, Endpoint},
};
use tonic_prost::ProstCodec;
use tonic_types::pb;

use self::proxy::{Proxy, proxy_for};
use crate::{
    ApiError, ApiResult, Client, DEFAULT_READ_WINDOW, Endpoints,
    client::USER_AGENT,
    error::{Origin, with_causes},
    rest::http::escape,
    retry::{Effect, Retry},
};

/// A reply holds up to 128 MB of rows.
const LARGEST_REPLY: usize = 256 << 20;
/// Large frames save system calls, but tonic copies the first frame of each message twice.
const LARGEST_FRAME: u32 = 256 << 10;
/// An unused connection is not trusted for longer: routers drop them without a word.
const LONGEST_IDLE: Duration = Duration::from_secs(60);
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// Lends each call a connection of its own. No call can then use up another's flow-control window, and a
/// connection that fell silent is simply not given back.
pub(crate) struct Channels {
    url: String,
    pub(crate) proxy: Option<Proxy>,
    connect_timeout: Duration,
    endpoint: OnceLock<Result<Endpoint, String>>,
    idle: Mutex<Vec<(Connection, Instant)>>,
}

struct Connection {
    grpc: Grpc<Channel>,
    window: u32,
}

impl Channels {
    pub fn new(endpoints: &Endpoints, connect_timeout: Duration) -> Self {
        let proxy = if endpoints.emulated { None } else { proxy_for(&endpoints.grpc, &Matcher::from_env()) };
        Self { url: endpoints.grpc.clone(), proxy, connect_timeout, endpoint: OnceLock::new(), idle: Mutex::default() }
    }

    fn take(&self, window: u32) -> ApiResult<Connection> {
        let window = window.clamp(64 << 10, 1 << 30);
        {
            let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
            idle.retain(|(_, since)| since.elapsed() < LONGEST_IDLE);
            if let Some(place) = idle.iter().rposition(|(connection, _)| connection.window == window) {
                return Ok(idle.remove(place).0);
            }
        }
        let endpoint = self.endpoint.get_or_init(|| self.describe().map_err(|error| with_causes(&error)));
        let endpoint = (endpoint.clone().map_err(|cause| ApiError::without_reply(Origin::Local, cause))?)
            .initial_stream_window_size(window)
            .initial_connection_window_size(window)
            .max_frame_size((window / 4).min(LARGEST_FRAME));
        let channel = match &self.proxy {
            Some(proxy) => endpoint.connect_with_connector_lazy(proxy.clone()),
            None => endpoint.connect_lazy(),
        };
        Ok(Connection { grpc: Grpc::new(channel).max_decoding_message_size(LARGEST_REPLY), window })
    }

    fn give_back(&self, connection: Connection) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push((connection, Instant::now()));
    }

    fn describe(&self) -> Result<Endpoint, tonic::transport::Error> {
        let endpoint = Endpoint::from_shared(self.url.clone())?
            .user_agent(USER_AGENT)?
            .connect_timeout(self.connect_timeout)
            .tcp_keepalive(Some(KEEP_ALIVE));
        if self.url.starts_with("https:") {
            return endpoint.tls_config(ClientTlsConfig::new().with_native_roots());
        }
        Ok(endpoint)
    }
}

/// A method, and the header by which Google sends a call to the resource's region.
struct Route {
    method: &'static str,
    parameters: String,
}

impl Route {
    fn new(method: &'static str, key: &str, resource: &str) -> Self {
        Self { method, parameters: format!("{key}={}", escape(resource)) }
    }
}

impl Connection {
    /// On the wire every kind of gRPC call is a stream each way.
    async fn call<Q, R>(
        &mut self,
        route: &Route,
        mut headers: HeaderMap,
        messages: impl Stream<Item = Q> + Send + 'static,
    ) -> ApiResult<Streaming<R>>
    where
        Q: Message + 'static,
        R: Message + Default + 'static,
    {
        headers.insert("x-goog-request-params", HeaderValue::from_str(&route.parameters).map_err(ApiError::invalid)?);
        let request = tonic::Request::from_parts(MetadataMap::from_headers(headers), Default::default(), messages);
        let path = format!("/google.cloud.bigquery.storage.v1.{}", route.method).parse().map_err(ApiError::invalid)?;
        self.grpc.ready().await.map_err(|error| ApiError::without_reply(Origin::Unsent, with_causes(&error)))?;
        Ok(self.grpc.streaming(request, path, ProstCodec::default()).await?.into_inner())
    }
}

impl Client {
    async fn unary<Q, R>(&self, action: String, effect: Effect, route: Route, message: Q) -> ApiResult<R>
    where
        Q: Message + Clone + 'static,
        R: Message + Default + 'static,
    {
        let (route, message) = (&route, &message);
        let attempt = |headers, limit| {
            within(limit, async move {
                let mut connection = self.0.channels.take(DEFAULT_READ_WINDOW)?;
                let mut replies = connection.call(route, headers, tokio_stream::once(message.clone())).await?;
                let reply = replies.message().await?;
                replies.trailers().await?;
                self.0.channels.give_back(connection);
                reply.ok_or_else(|| ApiError::without_reply(Origin::Lost, "the call ended without a reply"))
            })
        };
        Retry::new(self, action, effect).run(attempt).await
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = ApiResult<T>>) -> ApiResult<T> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(ApiError::silence(limit)))
}

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        // Only a status that tonic made up from a transport error has a source.
        if let Some(cause) = std::error::Error::source(&status) {
            let unsent =
                std::iter::successors(Some(cause), |cause| cause.source()).any(|e| e.is::<tonic::ConnectError>());
            return Self::without_reply(if unsent { Origin::Unsent } else { Origin::Lost }, with_causes(cause));
        }
        let details = pb::Status::decode(status.details()).unwrap_or_default().details;
        status_error(status.code(), status.message(), &details)
    }
}

fn status_error(code: Code, message: &str, details: &[Any]) -> ApiError {
    let (status, name) = match code {
        Code::Cancelled => (499, "CANCELLED"),
        Code::InvalidArgument => (400, "INVALID_ARGUMENT"),
        Code::DeadlineExceeded => (504, "DEADLINE_EXCEEDED"),
        Code::NotFound => (404, "NOT_FOUND"),
        Code::AlreadyExists => (409, "ALREADY_EXISTS"),
        Code::PermissionDenied => (403, "PERMISSION_DENIED"),
        Code::ResourceExhausted => (429, "RESOURCE_EXHAUSTED"),
        Code::FailedPrecondition => (400, "FAILED_PRECONDITION"),
        Code::Aborted => (409, "ABORTED"),
        Code::OutOfRange => (400, "OUT_OF_RANGE"),
        Code::Unimplemented => (501, "UNIMPLEMENTED"),
        Code::Internal => (500, "INTERNAL"),
        Code::Unavailable => (503, "UNAVAILABLE"),
        Code::DataLoss => (500, "DATA_LOSS"),
        Code::Unauthenticated => (401, "UNAUTHENTICATED"),
        Code::Ok | Code::Unknown => (500, "UNKNOWN"),
    };
    let storage_code = detail::<StorageError>(details, ".StorageError").filter(|error| error.code != 0);
    let reason = storage_code.map_or(name, |error| error.code().as_str_name());
    let delay = detail::<pb::RetryInfo>(details, ".RetryInfo").and_then(|info| info.retry_delay?.try_into().ok());
    let message = if message.is_empty() { name } else { message };
    ApiError::new(Origin::Reply, status, reason, message).with_retry_after(delay)
}

fn detail<T: Message + Default>(details: &[Any], type_name: &str) -> Option<T> {
    T::decode(&*details.iter().find(|detail| detail.type_url.ends_with(type_name))?.value).ok()
}

fn table_path(TableRef { project, dataset, table }: &TableRef) -> String {
    format!("projects/{project}/datasets/{dataset}/tables/{table}")
}

fn from_micros(micros: i64) -> Timestamp {
    Timestamp { seconds: micros.div_euclid(1_000_000), nanos: micros.rem_euclid(1_000_000) as i32 * 1000 }
}

fn to_micros(time: Timestamp) -> i64 {
    time.seconds.saturating_mul(1_000_000).saturating_add(i64::from(time.nanos / 1000))
}
