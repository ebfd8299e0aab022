//! HTTP requests: one attempt under a deadline, and the calls that retry it.

use std::{
    convert::Infallible,
    fmt::Display,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use chrono::{DateTime, TimeDelta, Utc};
use futures::StreamExt;
use http::HeaderMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Body, Method, Response};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    ApiError, ApiResult, Client, Endpoints,
    client::USER_AGENT,
    error::{Origin, with_causes},
    retry::{Effect, Retry},
};

/// A body goes out in steps of this size, each of which counts as progress.
const STEP: usize = 512 << 10;

/// Makes text safe as one part of a path or as a query value.
pub(crate) fn escape(text: &str) -> impl Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

/// JSON without the keys that are null, since a null in a patch deletes.
pub(super) fn to_json(value: &impl Serialize) -> Value {
    fn drop_nulls(value: &mut Value) {
        if let Value::Object(object) = value {
            object.retain(|_, value| !value.is_null());
            object.values_mut().for_each(drop_nulls);
        }
    }
    let mut json = serde_json::to_value(value).expect("requests have only text keys");
    drop_nulls(&mut json);
    json
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> ApiResult<T> {
    serde_json::from_slice(body).map_err(ApiError::unreadable)
}

#[derive(Clone)]
pub(crate) struct Request {
    method: Method,
    pub(super) url: String,
    headers: Vec<(&'static str, String)>,
    body: Vec<Bytes>,
    /// Completes "cannot ..." in an error.
    pub(super) action: String,
    effect: Effect,
    /// A part of the path would name something else: `..` is the parent, and nothing at all the collection.
    misleading_path: bool,
    /// How long the reply may take to begin, if not the usual time.
    timeout: Option<Duration>,
}

impl Request {
    pub fn new(method: Method, url: String, action: String) -> Self {
        let effect = if method == Method::GET { Effect::None } else { Effect::Write };
        Self {
            method,
            url,
            headers: Vec::new(),
            body: Vec::new(),
            action,
            effect,
            misleading_path: false,
            timeout: None,
        }
    }

    pub fn path(mut self, parts: &[&str]) -> Self {
        self.misleading_path |= parts.iter().any(|part| matches!(*part, "" | "." | ".."));
        let end = self.url.find('?').unwrap_or(self.url.len());
        self.url.insert_str(end, &parts.iter().map(|part| format!("/{}", escape(part))).collect::<String>());
        self
    }

    pub fn query(mut self, key: &str, value: impl Display) -> Self {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        self.url += &format!("{separator}{key}={}", escape(&value.to_string()));
        self
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn body(self, content_type: &str, body: Vec<Bytes>) -> Self {
        Self { body, ..self }.header("content-type", content_type)
    }

    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", vec![body.to_string().into()])
    }

    pub fn form(self, fields: &[(&str, &str)]) -> Self {
        let fields: Vec<_> = fields.iter().map(|(key, value)| format!("{key}={}", escape(value))).collect();
        self.body("application/x-www-form-urlencoded", vec![fields.join("&").into()])
    }

    pub fn within(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Marks a POST that changes nothing.
    pub fn read_only(self) -> Self {
        Self { effect: Effect::None, ..self }
    }
}

pub(crate) struct Reply {
    pub status: u16,
    headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// Connection pools, made on first use: loading the system's certificates takes longer than a small local copy.
pub(crate) struct Http {
    plain: OnceLock<Result<reqwest::Client, String>>,
    secure: OnceLock<Result<reqwest::Client, String>>,
    emulated: bool,
    pub timeout: Duration,
    /// How many seconds the service's clock is ahead of ours.
    skew: AtomicI64,
}

impl Http {
    pub fn new(endpoints: &Endpoints, timeout: Duration) -> Self {
        Self { plain: OnceLock::new(), secure: OnceLock::new(), emulated: endpoints.emulated, timeout, skew: 0.into() }
    }

    pub fn now(&self) -> DateTime<Utc> {
        Utc::now() + TimeDelta::seconds(self.skew.load(Relaxed))
    }

    fn pool(&self, secure: bool) -> ApiResult<&reqwest::Client> {
        let build = || {
            // With HTTP/2 a retry would share the connection that fell silent, and uploads its small window.
            let mut builder = reqwest::Client::builder()
                .http1_only()
                .user_agent(USER_AGENT)
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(self.timeout.mul_f32(0.9));
            if !secure {
                builder = builder.tls_certs_only([]);
            }
            if !secure || self.emulated {
                builder = builder.no_proxy();
            }
            builder.build().map_err(|error| with_causes(&error))
        };
        let pool = if secure { &self.secure } else { &self.plain };
        pool.get_or_init(build).as_ref().map_err(|cause| ApiError::without_reply(Origin::Local, cause))
    }

    /// Sends the request and waits for the head of a good reply. 308 is one: uploads report their progress with it.
    pub async fn open(&self, request: &Request, headers: HeaderMap) -> ApiResult<Response> {
        if request.misleading_path {
            return Err(ApiError::invalid("a name cannot be empty, `.` or `..`"));
        }
        let pool = self.pool(request.url.starts_with("https:"))?;
        let mut builder = pool.request(request.method.clone(), &request.url).headers(headers);
        for (name, value) in &request.headers {
            builder = builder.header(*name, value);
        }
        let progress = Arc::new(Notify::new());
        if request.method != Method::GET {
            let length: usize = request.body.iter().map(Bytes::len).sum();
            builder = builder.header("content-length", length).body(watched(&request.body, progress.clone()));
        }
        let limit = request.timeout.unwrap_or(self.timeout);
        let mut sending = std::pin::pin!(builder.send());
        let response = loop {
            tokio::select! {
                biased;
                response = &mut sending => break response.map_err(|error| transport_error(error, &request.url))?,
                () = progress.notified() => {}
                () = sleep(limit) => return Err(ApiError::silence(limit)),
            }
        };
        if let Some(date) = response.headers().get("date").and_then(|date| parse_date(date.to_str().ok()?)) {
            self.skew.store((date - Utc::now()).num_seconds(), Relaxed);
        }
        let status = response.status();
        if status.is_success() || (status == 308 && request.method == Method::PUT) {
            return Ok(response);
        }
        let reply = self.read(response).await?;
        let retry_after = reply.header("retry-after").and_then(parse_retry_after);
        Err(ApiError::from_http(reply.status, &reply.body).with_retry_after(retry_after))
    }

    pub async fn next_piece(&self, response: &mut Response) -> ApiResult<Option<Bytes>> {
        let piece = timeout(self.timeout, response.chunk()).await.map_err(|_| ApiError::silence(self.timeout))?;
        piece.map_err(|error| transport_error(error, response.url().as_str()))
    }

    async fn read(&self, mut response: Response) -> ApiResult<Reply> {
        let mut body = BytesMut::with_capacity(response.content_length().unwrap_or(0).min(32 << 20) as usize);
        while let Some(piece) = self.next_piece(&mut response).await? {
            body.extend_from_slice(&piece);
        }
        let headers = std::mem::take(response.headers_mut());
        Ok(Reply { status: response.status().as_u16(), headers, body: body.freeze() })
    }

    /// One attempt, with its whole reply.
    pub async fn exchange(&self, request: &Request, headers: HeaderMap) -> ApiResult<Reply> {
        self.read(self.open(request, headers).await?).await
    }
}

/// A body that reports each step, so that a slow link is not taken for a silent one.
fn watched(pieces: &[Bytes], progress: Arc<Notify>) -> Body {
    let steps = pieces.iter().flat_map(|piece| piece.chunks(STEP).map(|step| piece.slice_ref(step)));
    Body::wrap_stream(futures::stream::iter(steps.collect::<Vec<_>>()).map(move |step| {
        progress.notify_one();
        Ok::<_, Infallible>(step)
    }))
}

/// Names only the host: the rest of an upload's address is a credential.
fn transport_error(error: reqwest::Error, url: &str) -> ApiError {
    let origin = match &error {
        error if error.is_builder() => Origin::Local,
        error if error.is_connect() => Origin::Unsent,
        _ => Origin::Lost,
    };
    let host = url.split('/').nth(2).unwrap_or_default();
    ApiError::without_reply(origin, format!("{host}: {}", with_causes(&error.without_url())))
}

fn parse_date(text: &str) -> Option<DateTime<Utc>> {
    Some(DateTime::parse_from_rfc2822(text).ok()?.to_utc())
}

fn parse_retry_after(text: &str) -> Option<Duration> {
    let until = || (parse_date(text)? - Utc::now()).to_std().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

impl Client {
    pub(super) async fn exchange(&self, request: &Request) -> ApiResult<Reply> {
        let retry = Retry::new(self, request.action.clone(), request.effect);
        let attempt =
            |headers, limit| async move { self.0.http.exchange(&request.clone().within(limit), headers).await };
        retry.run(attempt).await
    }

    pub(super) async fn send(&self, request: &Request) -> ApiResult<Bytes> {
        Ok(self.exchange(request).await?.body)
    }

    pub(super) async fn fetch<T: DeserializeOwned>(&self, request: Request) -> ApiResult<T> {
        let wrote = request.effect == Effect::Write;
        parse(&self.send(&request).await?)
            .map_err(|error| error.during(&request.action, None).with_unknown_outcome(wrote))
    }

    /// For the methods whose page size is called `maxResults`.
    pub(super) async fn list<T: DeserializeOwned>(&self, request: Request, key: &str) -> ApiResult<Vec<T>> {
        self.all_pages(request.query("maxResults", 1000), key).await
    }

    /// Gathers the items under `key` from every page.
    pub(super) async fn all_pages<T: DeserializeOwned>(&self, request: Request, key: &str) -> ApiResult<Vec<T>> {
        let unreadable = |cause: &dyn Display| ApiError::unreadable(cause.to_string()).during(&request.action, None);
        let (mut items, mut token) = (Vec::new(), None::<String>);
        loop {
            let paged = token.iter().fold(request.clone(), |request, token| request.query("pageToken", token));
            let page: Value = self.fetch(paged).await?;
            let found: Option<Vec<T>> = serde::Deserialize::deserialize(&page[key]).map_err(|e| unreadable(&e))?;
            items.extend(found.into_iter().flatten());
            match page["nextPageToken"].as_str() {
                None | Some("") => return Ok(items),
                next if next == token.as_deref() => return Err(unreadable(&"a page names itself as the next one")),
                next => token = next.map(String::from),
            }
        }
    }
}
