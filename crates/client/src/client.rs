//! The handle that every call goes through.

use std::sync::Arc;

use bqferry_model::{Error, Result};

use crate::{Credentials, Endpoints, Labels, Settings, auth::Auth, grpc::Channels, rest::http::Http, retry::Gate};

/// Google's servers compress replies only for agents that mention gzip.
pub(crate) const USER_AGENT: &str = concat!("bqferry/", env!("CARGO_PKG_VERSION"), " (gzip)");

/// Clones share connections, tokens, the rate limit and the circuit breaker.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Shared>, pub(crate) Arc<Labels>);

pub(crate) struct Shared {
    pub endpoints: Endpoints,
    pub settings: Settings,
    pub auth: Auth,
    pub http: Http,
    pub channels: Channels,
    pub gate: Gate,
}

impl Client {
    /// Contacts nobody: connections and tokens come with the first call.
    pub fn new(credentials: Credentials, endpoints: Endpoints, settings: Settings) -> Result<Self> {
        if settings.rate_limit.is_some_and(|rate| rate.is_nan() || rate < 0.001) {
            return Err(Error::invalid("a rate limit must be at least 0.001 requests a second"));
        }
        Ok(Self(
            Arc::new(Shared {
                auth: Auth::new(credentials, &endpoints)?,
                http: Http::new(&endpoints, settings.request_timeout),
                channels: Channels::new(&endpoints, settings.request_timeout),
                gate: Gate::new(&settings),
                endpoints,
                settings,
            }),
            Arc::default(),
        ))
    }

    /// A clone that puts these labels on every job that it submits.
    #[must_use]
    pub fn with_job_labels(&self, labels: Labels) -> Self {
        Self(self.0.clone(), Arc::new(labels))
    }

    pub fn endpoints(&self) -> &Endpoints {
        &self.0.endpoints
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// The email that requests act as, where the credentials tell it. A metadata server's is known after the first call.
    pub fn account(&self) -> Option<String> {
        self.0.auth.account()
    }

    /// `GOOGLE_CLOUD_PROJECT`, else the project that the credentials belong to.
    pub async fn default_project(&self) -> Option<String> {
        self.0.auth.default_project(&self.0.http).await
    }

    /// The service's time to about a second, once it has replied. Expiries go by its clock, and ours may be wrong.
    pub fn now(&self) -> chrono::DateTime<chrono::Utc> {
        self.0.http.now()
    }

    /// Tells the user something through the settings' callback.
    pub fn notice(&self, text: &str) {
        (self.0.settings.on_notice)(text);
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("endpoints", &self.0.endpoints).finish_non_exhaustive()
    }
}
