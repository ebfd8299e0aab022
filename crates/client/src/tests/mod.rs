//! The client against small scripted servers on loopback.

mod auth;
mod calls;
mod errors;
mod streams;
mod transfers;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    extract::Request,
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use bqferry_model::TableRef;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::{Client, Credentials, Endpoints, Settings};

#[derive(Clone)]
struct Seen {
    method: String,
    uri: String,
    headers: HeaderMap,
    body: Bytes,
}

impl Seen {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

struct Mock {
    url: String,
    log: Arc<Mutex<Vec<Seen>>>,
}

impl Mock {
    /// `script` gets the requests so far, the newest last. `None` leaves that one unanswered for ever.
    async fn start(script: impl FnMut(&[Seen]) -> Option<Response> + Send + 'static) -> Self {
        let (log, script) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(script)));
        let written = log.clone();
        let url = serve(Router::new().fallback(move |request: Request| async move {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
            let seen = Seen { method: head.method.to_string(), uri: head.uri.to_string(), headers: head.headers, body };
            written.lock().unwrap().push(seen);
            let reply = script.lock().unwrap()(&written.lock().unwrap());
            match reply {
                Some(reply) => reply,
                None => std::future::pending().await,
            }
        }));
        Self { url: url.await, log }
    }

    fn seen(&self) -> Vec<Seen> {
        self.log.lock().unwrap().clone()
    }

    fn client(&self) -> Client {
        client(&self.url, Credentials::default(), patient())
    }
}

async fn serve(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener.tap_io(|socket| socket.set_nodelay(true).unwrap()), router).into_future());
    url
}

fn client(url: &str, credentials: Credentials, settings: Settings) -> Client {
    Client::new(credentials, Endpoints::emulator(url).unwrap(), settings).unwrap()
}

fn patient() -> Settings {
    Settings { retry_time: Duration::from_secs(20), ..Settings::default() }
}

fn quick_timeout() -> Settings {
    Settings { request_timeout: Duration::from_millis(700), ..patient() }
}

fn table() -> TableRef {
    "bq://p/d/t".parse().unwrap()
}

fn ok(body: Value) -> Option<Response> {
    Some(body.to_string().into_response())
}

fn error_body(reason: &str, message: &str) -> String {
    json!({"error": {"message": message, "errors": [{"reason": reason, "message": message}]}}).to_string()
}

fn refuse(status: u16, reason: &str, message: &str) -> Option<Response> {
    Some((StatusCode::from_u16(status).unwrap(), error_body(reason, message)).into_response())
}
