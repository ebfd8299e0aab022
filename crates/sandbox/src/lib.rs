//! An in-memory BigQuery on one loopback port: REST, the Storage APIs, Cloud Storage and a token endpoint.
//!
//! It judges bqferry, so it shares no code with it. `docs/sandbox.md` describes the control API.

mod auth;
mod bigquery;
mod control;
mod error;
mod faults;
mod files;
mod gcs;
mod grpc;
mod journal;
mod network;
mod rest;
mod routes;
mod server;
mod settings;
mod sign_in;
mod state;
#[cfg(test)]
mod tests;
mod upload;

use serde_json::{Value, json};
use settings::Settings;
use state::{Shared, State};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use tokio::runtime::{Builder, Handle, Runtime};

/// The SQL engine recurses deeply, and is built without optimization.
const STACK_BYTES: usize = 32 << 20;

/// How a sandbox starts. `Options::default()` picks a free port; the command line's default is 9050.
#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "sandbox")]
pub struct Options {
    /// Loopback port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 9050)]
    pub port: u16,
    /// Accept and count writes without decoding or keeping them
    #[arg(long)]
    pub discard: bool,
    /// Lift BigQuery's table quotas and rate limits, and its delay before a new column is accepted
    #[arg(long)]
    pub no_quotas: bool,
    /// Round trip to imitate, in milliseconds
    #[arg(long, default_value_t = 0, value_name = "MS")]
    pub latency_ms: u32,
    /// Megabytes a second for each read stream; 0 is no cap
    #[arg(long, default_value_t = 0, value_name = "MB")]
    pub read_stream_mbps: u32,
    /// Megabytes a second for each append connection; 0 is no cap
    #[arg(long, default_value_t = 0, value_name = "MB")]
    pub append_mbps: u32,
    /// Megabytes a second for all connections together; 0 is no cap
    #[arg(long, default_value_t = 0, value_name = "MB")]
    pub link_mbps: u32,
}

/// A running sandbox. It stops when dropped.
pub struct Sandbox {
    state: Arc<State>,
    handle: Handle,
    /// Its own threads keep it serving while the owner blocks or pauses its runtime.
    runtime: Option<Runtime>,
}

impl Sandbox {
    pub async fn start(options: Options) -> io::Result<Sandbox> {
        let port = options.port;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on port {port}: {error}; choose another with --port"))
        })?;
        listener.set_nonblocking(true)?;
        let state = Arc::new(State {
            url: format!("http://{}", listener.local_addr()?),
            settings: Shared::new(Settings::from(&options)),
            log: journal::Log::open()?,
            ..State::default()
        });
        let runtime =
            Builder::new_multi_thread().thread_name("sandbox").thread_stack_size(STACK_BYTES).enable_all().build()?;
        let handle = runtime.handle().clone();
        let sandbox = Sandbox { state, handle, runtime: Some(runtime) };
        let listener = {
            let _inside = sandbox.handle.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        sandbox.handle.spawn(server::accept(listener, sandbox.state.clone()));
        Ok(sandbox)
    }

    /// Such as `http://127.0.0.1:9050`.
    pub fn url(&self) -> &str {
        &self.state.url
    }

    /// Makes one REST or control call as the administrator. A reply other than 2xx is an error that quotes it.
    pub async fn call(&self, method: &str, path: &str, body: Value) -> io::Result<Value> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("authorization", format!("Bearer {}", auth::ADMIN_TOKEN))
            .body(rest::body(if body.is_null() { String::new() } else { body.to_string() }))
            .map_err(io::Error::other)?;
        let reply = self.handle.spawn(server::answer(self.state.clone(), request)).await??;
        let status = reply.status();
        let bytes = http_body_util::BodyExt::collect(reply.into_body()).await?.to_bytes();
        if !status.is_success() {
            return Err(io::Error::other(format!("{method} {path}: {status}: {}", String::from_utf8_lossy(&bytes))));
        }
        Ok(if bytes.is_empty() { Value::Null } else { serde_json::from_slice(&bytes)? })
    }

    /// Runs SQL as the administrator and returns all rows as REST cells, with TIMESTAMP in microseconds.
    pub async fn sql(&self, project: &str, sql: &str) -> io::Result<Vec<Vec<Value>>> {
        let request = json!({
            "query": sql, "useLegacySql": false, "timeoutMs": 600_000, "formatOptions": {"useInt64Timestamp": true},
        });
        let reply = self.call("POST", &format!("/bigquery/v2/projects/{project}/queries"), request).await?;
        let cells = |row: &Value| rest::items(&row["f"]).iter().map(|cell| cell["v"].clone()).collect();
        Ok(rest::items(&reply["rows"]).iter().map(cells).collect())
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Prints the URL as the first line of stdout and serves until interrupted.
pub async fn serve(options: Options) -> io::Result<()> {
    let sandbox = Sandbox::start(options).await?;
    let url = sandbox.url();
    writeln!(io::stdout(), "{url}")?;
    // Whoever wanted only the URL may have closed stderr.
    let _ = writeln!(
        io::stderr(),
        "An in-memory BigQuery is running. Any project id works, and Ctrl-C discards everything.\n\
         In another terminal:\n\n    export BIGQUERY_EMULATOR_HOST={url}\n    \
         bqferry copy data.csv bq://demo/sales/orders --location US\n"
    );
    tokio::signal::ctrl_c().await
}
