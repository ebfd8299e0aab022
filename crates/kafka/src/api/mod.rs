//! Connect's REST API for the connectors of this process, with metrics and health.

mod access;
mod connectors;
mod monitor;
mod plugins;

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use axum::{
    Json, Router,
    http::StatusCode,
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post, put},
};
use bqferry_model::{Error, Result};
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};

use self::access::Password;
use crate::{
    config::Properties,
    supervisor::{Patience, Supervisor},
};

const LISTENERS: &str = "listeners";
const PASSWORD: &str = "rest.password";
const EXTENSIONS: &str = "rest.extension.classes";
const USUAL_PORT: u16 = 8083;

pub struct Listeners {
    /// Hosts and ports; `None` if the worker says nothing of them.
    asked: Option<Vec<(String, u16)>>,
    password: Option<Password>,
}

#[derive(Clone)]
struct Api {
    supervisor: Arc<Supervisor>,
    /// The address that is served.
    worker_id: String,
}

/// Connect's form of an error.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error_code": self.0.as_u16(), "message": self.1}))).into_response()
    }
}

impl Listeners {
    pub fn of(worker: &Properties) -> Result<Self> {
        let password = worker.get(PASSWORD).map(Password::new);
        let parse = |listener: &str| {
            let address = listener.to_ascii_lowercase();
            let address = address.strip_prefix("http://").and_then(|rest| rest.trim_end_matches('/').rsplit_once(':'));
            let Some((host, Ok(port))) = address.map(|(host, port)| (host.trim_matches(['[', ']']), port.parse()))
            else {
                return Err(worker
                    .error(LISTENERS, format_args!("{listener:?} is not http://HOST:PORT"))
                    .remedy("for HTTPS, listen on loopback behind a proxy"));
            };
            if !is_loopback(host) && password.is_none() {
                return Err(worker
                    .error(LISTENERS, format_args!("{listener} can be reached from other machines"))
                    .remedy(format!("give the worker a {PASSWORD}, or listen on http://127.0.0.1:{port}")));
            }
            Ok((if host.is_empty() { "0.0.0.0" } else { host }.to_owned(), port))
        };
        let asked = worker.verbatim(LISTENERS).map(|_| worker.list(LISTENERS).into_iter().map(parse).collect());
        let listeners = Self { asked: asked.transpose()?, password };
        let guarded = listeners.password.is_some() || listeners.patience() == Patience::None;
        if worker.get(EXTENSIONS).is_some() && !guarded {
            return Err(worker
                .error(EXTENSIONS, "no extension can guard the API here")
                .remedy(format!("set {PASSWORD}")));
        }
        Ok(listeners)
    }

    pub fn patience(&self) -> Patience {
        match self.asked.as_deref() {
            Some([]) => Patience::None,
            Some(_) => Patience::Endless,
            None => Patience::WhileOneRuns,
        }
    }

    /// The servers end when the result is dropped.
    pub async fn serve(self, supervisor: &Arc<Supervisor>) -> Result<JoinSet<io::Result<()>>> {
        let mut servers = JoinSet::new();
        for socket in self.bind().await? {
            let address = socket.local_addr().map_err(|cause| Error::io(LISTENERS, cause))?;
            supervisor.host.context.notice(format_args!("the REST API is at http://{address}"));
            let api = Api { supervisor: supervisor.clone(), worker_id: address.to_string() };
            let guard = middleware::from_fn_with_state(self.password.clone(), access::guard);
            servers.spawn(axum::serve(socket, routes().with_state(api).layer(guard)).into_future());
        }
        Ok(servers)
    }

    async fn bind(&self) -> Result<Vec<TcpListener>> {
        let Some(asked) = &self.asked else {
            // Another process of the group, or Connect itself, may have the usual port.
            let socket = match TcpListener::bind((Ipv4Addr::LOCALHOST, USUAL_PORT)).await {
                Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await,
                usual => usual,
            };
            return Ok(vec![socket.map_err(|cause| Error::io("cannot listen on loopback", cause))?]);
        };
        let mut sockets = Vec::new();
        for (host, port) in asked {
            sockets.push(TcpListener::bind((host.as_str(), *port)).await.map_err(|cause| {
                Error::invalid(format!("{LISTENERS}: cannot listen on {host}:{port}: {cause}"))
                    .remedy(format!("choose another port, or do without the API: --set {LISTENERS}="))
            })?);
        }
        Ok(sockets)
    }
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn routes() -> Router<Api> {
    let version = json!({"version": env!("CARGO_PKG_VERSION"), "commit": "bqferry", "kafka_cluster_id": null});
    Router::new()
        .route("/", get(async || Json(version)))
        .route("/health", get(monitor::health))
        .route("/metrics", get(monitor::metrics))
        .route("/connectors", get(connectors::list))
        .route("/connectors/", get(connectors::list))
        .route("/connectors/{name}", get(connectors::info))
        .route("/connectors/{name}/config", get(connectors::config))
        .route("/connectors/{name}/status", get(connectors::status))
        .route("/connectors/{name}/topics", get(connectors::topics))
        .route("/connectors/{name}/offsets", get(connectors::offsets))
        .route("/connectors/{name}/pause", put(connectors::pause))
        .route("/connectors/{name}/resume", put(connectors::resume))
        .route("/connectors/{name}/stop", put(connectors::stop))
        .route("/connectors/{name}/restart", post(connectors::restart))
        .route("/connectors/{name}/tasks", get(connectors::tasks))
        .route("/connectors/{name}/tasks/0/status", get(connectors::task_status))
        .route("/connectors/{name}/tasks/0/restart", post(connectors::restart))
        .route("/connector-plugins", get(plugins::list))
        .route("/connector-plugins/{class}/config", get(plugins::definitions))
        .route("/connector-plugins/{class}/config/validate", put(plugins::validate))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "HTTP 404 Not Found".into()))
        .method_not_allowed_fallback(async || {
            let message =
                "This method is not allowed. Connectors come from files: edit one, then restart its connector";
            Refusal(StatusCode::METHOD_NOT_ALLOWED, message.into())
        })
}
