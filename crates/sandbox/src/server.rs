//! Accepts connections, and takes each request through logging, sign-in and faults to its handler.

use crate::error::{Error, Result};
use crate::faults::{Break, Kind};
use crate::rest::{self, Body, Call, Reply};
use crate::state::{Caller, State};
use crate::{auth, control, grpc, network, routes};
use bytes::Bytes;
use futures::StreamExt;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

const MAX_JSON_BYTES: usize = 10 << 20;

pub async fn accept(listener: TcpListener, state: Arc<State>) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Most likely out of file descriptors, until some connection ends.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let settings = *state.settings.lock();
        if settings.latency_ms > 0 || settings.link_mbps > 0.0 {
            tokio::spawn(converse(network::shape(socket, state.clone()), state.clone()));
        } else {
            tokio::spawn(converse(socket, state.clone()));
        }
    }
}

async fn converse(socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, state: Arc<State>) {
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        // A task of its own, because a request takes effect even if its client dies meanwhile.
        let task =
            tokio::spawn(answer(state.clone(), request.map(|body| body.map_err(io::Error::other).boxed_unsync())));
        async { task.await? }
    });
    let mut builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    builder
        .http2()
        .initial_stream_window_size(8 << 20)
        .initial_connection_window_size(64 << 20)
        .max_frame_size(1 << 20);
    // A broken connection is the client's concern.
    let _ = builder.serve_connection(TokioIo::new(socket), service).await;
}

/// An error drops the connection.
pub async fn answer(state: Arc<State>, request: Request<Body>) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let is_control = head.uri.path().starts_with("/sandbox/");
    let caller = Caller { state, admin: is_control || auth::bearer(&head.headers) == Some(auth::ADMIN_TOKEN) };
    let body = counted(body, caller.clone(), |stats| &mut stats.bytes_in);
    let mut response = if head.uri.path().starts_with("/google.cloud.") {
        grpc::answer(caller.clone(), head, body).await
    } else {
        let body = body.collect().await?.to_bytes();
        match read_call(caller.clone(), &head, body) {
            Ok(call) if is_control => finish(control::answer(&head, &call).await),
            Ok(call) => answer_rest(&head, call).await?,
            Err(error) => finish(Err(error)),
        }
    };
    let now = chrono::DateTime::from_timestamp_micros(caller.state.now()).unwrap_or_default();
    let date = now.format("%a, %d %b %Y %H:%M:%S GMT").to_string();
    response.headers_mut().insert("date", date.parse().map_err(io::Error::other)?);
    Ok(response.map(|body| counted(body, caller, |stats| &mut stats.bytes_out)))
}

fn counted(body: Body, caller: Caller, counter: fn(&mut crate::journal::Stats) -> &mut usize) -> Body {
    body.inspect_frame(move |frame| caller.count(|stats| *counter(stats) += frame.data_ref().map_or(0, Bytes::len)))
        .boxed_unsync()
}

fn finish(reply: Result<Reply>) -> Response<Body> {
    let reply = reply.unwrap_or_else(|error| rest::error_reply(&error));
    reply.map(rest::body)
}

fn read_call(caller: Caller, head: &Parts, body: Bytes) -> Result<Call> {
    let query = rest::form(head.uri.query().unwrap_or_default());
    let mut call =
        Call { caller, names: Vec::new(), query, headers: head.headers.clone(), json: Value::Null, media: body };
    if call.header("content-encoding") == Some("gzip") {
        call.media = crate::files::gunzip(&call.media)?;
    }
    let is_media =
        call.text("upload_id").is_some() || call.text("uploadType") == Some("media") || head.uri.path() == "/token";
    let mut text = if is_media { Bytes::new() } else { call.media.clone() };
    if call.text("uploadType") == Some("multipart") {
        (text, call.media) = rest::multipart(call.header("content-type").unwrap_or_default(), &call.media)?;
    }
    if text.len() > MAX_JSON_BYTES {
        return Err(Error::new(
            400,
            "badRequest",
            format!("Request payload size exceeds the limit: {MAX_JSON_BYTES} bytes."),
        ));
    }
    if !text.is_empty() {
        let object = serde_json::from_slice(&text).map(Value::Object);
        call.json =
            object.map_err(|error| Error::new(400, "parseError", format!("Invalid JSON payload received. {error}")))?;
    }
    Ok(call)
}

async fn answer_rest(head: &Parts, mut call: Call) -> io::Result<Response<Body>> {
    let Some((operation, names)) = routes::find(head, &call) else {
        let message = format!("The sandbox does not serve {} {}", head.method, head.uri.path());
        return Ok(finish(Err(Error::not_found(message))));
    };
    call.names = names;
    let caller = call.caller.clone();
    caller.log_request(operation, head, || match operation {
        // The rows would swamp the log; the first shows the request's shape.
        "tabledata.insertAll" if call.json.is_object() => {
            let shorten = |(key, value): (&String, &Value)| {
                (key.clone(), value.get(0).map_or_else(|| value.clone(), |row| json!([row])))
            };
            call.json.as_object().into_iter().flatten().map(shorten).collect()
        }
        _ => call.json.clone(),
    });
    // An upload's address is its own proof of access.
    let is_open = matches!(operation, "token" | "consent" | "upload.chunk" | "upload.status");
    if let (false, Err(error)) = (is_open, caller.authenticate(&head.headers)) {
        return Ok(finish(Err(error)));
    }
    let fault = caller.fault(operation, || format!("{} {} {}", head.uri, call.names.join("/"), call.json));
    let fault = fault.map(|fault| fault.meeting(head, &call.media));
    let work = routes::handle(operation, &call, fault.as_ref());
    if operation == "objects.download" && fault.as_ref().is_some_and(|fault| fault.kind == Kind::Cut) {
        return Ok(work.await.map_or_else(|error| finish(Err(error)), cut_halfway));
    }
    let around = fault.as_ref().filter(|fault| !(fault.in_band && operation == "tabledata.insertAll"));
    match caller.state.faults.around(around, work).await {
        Ok(reply) => Ok(finish(reply)),
        Err(Break::Error(fault)) => Ok(finish(Err(fault.error()))),
        Err(Break::Disconnect) => Err(io::ErrorKind::ConnectionReset.into()),
    }
}

fn cut_halfway(mut reply: Reply) -> Response<Body> {
    let length = reply.body().len();
    reply.headers_mut().insert("content-length", length.into());
    reply.map(|bytes| {
        let first_half = futures::stream::iter([Ok(Frame::data(bytes.slice(..length / 2)))]);
        let cut = futures::stream::once(async {
            // Lets the first half reach the client.
            tokio::time::sleep(Duration::from_millis(20)).await;
            Err(io::ErrorKind::ConnectionReset.into())
        });
        StreamBody::new(first_half.chain(cut)).boxed_unsync()
    })
}
