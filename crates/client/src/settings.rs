//! Where the APIs are, and how long to wait for them.

use std::{sync::Arc, time::Duration};

use bqferry_model::{Error, Result};
use reqwest::Url;

/// The address of each API, without a closing slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoints {
    pub(crate) bigquery: String,
    pub(crate) grpc: String,
    pub(crate) gcs: String,
    pub(crate) token: String,
    pub(crate) consent: String,
    pub(crate) iam: String,
    pub(crate) emulated: bool,
}

impl Endpoints {
    /// Google's hosts, unless an emulator variable is set: then none of them.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(variable)
    }

    pub(crate) fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let address = |name| lookup(name).map(|text| base_url(&text).map_err(|error| error.at(name))).transpose();
        let all = address("BIGQUERY_EMULATOR_HOST")?;
        let grpc = address("BIGQUERY_STORAGE_EMULATOR_HOST")?;
        let gcs = address("STORAGE_EMULATOR_HOST")?;
        let Some(base) = all.as_ref().or(grpc.as_ref()).or(gcs.as_ref()) else { return Ok(Self::google()) };
        let base = Self::emulator(base)?;
        Ok(Self { grpc: grpc.unwrap_or(base.grpc), gcs: gcs.unwrap_or(base.gcs), ..base })
    }

    /// Every API at one address. Without a scheme it is plain HTTP.
    pub fn emulator(url: &str) -> Result<Self> {
        let base = base_url(url)?;
        Ok(Self {
            bigquery: base.clone(),
            grpc: base.clone(),
            gcs: base.clone(),
            token: format!("{base}/token"),
            consent: format!("{base}/o/oauth2/v2/auth"),
            iam: base,
            emulated: true,
        })
    }

    fn google() -> Self {
        Self {
            bigquery: "https://bigquery.googleapis.com".into(),
            grpc: "https://bigquerystorage.googleapis.com".into(),
            gcs: "https://storage.googleapis.com".into(),
            token: "https://oauth2.googleapis.com/token".into(),
            consent: "https://accounts.google.com/o/oauth2/v2/auth".into(),
            iam: "https://iamcredentials.googleapis.com".into(),
            emulated: false,
        }
    }

    pub fn is_emulator(&self) -> bool {
        self.emulated
    }

    /// Where OAuth codes and refresh tokens are exchanged.
    pub fn token_url(&self) -> &str {
        &self.token
    }
}

fn base_url(text: &str) -> Result<String> {
    let text = text.trim();
    let full = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    match Url::parse(&full) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url.origin().ascii_serialization()),
        _ => Err(Error::invalid(format!("{text} is not an emulator's address")).remedy("write http://HOST:PORT")),
    }
}

/// After `failures` failed requests in a row, only one request is sent in each `pause`, until one succeeds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CircuitBreaker {
    pub failures: u32,
    pub pause: Duration,
}

#[derive(Clone)]
pub struct Settings {
    /// How long a request or a stream may make no progress.
    pub request_timeout: Duration,
    /// How long one call keeps failing before it gives up. The pauses between attempts scale with it.
    pub retry_time: Duration,
    /// How long a job may stay unfinished.
    pub job_timeout: Duration,
    /// The most requests a second, over all clones of the client. Opening a stream counts as one.
    pub rate_limit: Option<f64>,
    pub circuit_breaker: Option<CircuitBreaker>,
    /// Hears of waits that the user should know about.
    pub on_notice: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            request_timeout: Duration::from_secs(60),
            retry_time: Duration::from_secs(600),
            // A job may queue for six hours and then run for six.
            job_timeout: Duration::from_secs(13 * 3600),
            rate_limit: None,
            circuit_breaker: None,
            on_notice: Arc::new(|_| ()),
        }
    }
}

impl Settings {
    /// The defaults, changed by `BQFERRY_REQUEST_TIMEOUT`, `BQFERRY_RETRY_TIME` and `BQFERRY_JOB_TIMEOUT` (seconds).
    pub fn from_env() -> Result<Self> {
        let defaults = Self::default();
        Ok(Self {
            request_timeout: seconds("BQFERRY_REQUEST_TIMEOUT")?.unwrap_or(defaults.request_timeout),
            retry_time: seconds("BQFERRY_RETRY_TIME")?.unwrap_or(defaults.retry_time),
            job_timeout: seconds("BQFERRY_JOB_TIMEOUT")?.unwrap_or(defaults.job_timeout),
            ..defaults
        })
    }
}

fn seconds(name: &str) -> Result<Option<Duration>> {
    let Some(text) = variable(name) else { return Ok(None) };
    match text.trim().parse::<f64>() {
        Ok(seconds) if (0.001..=1e9).contains(&seconds) => Ok(Some(Duration::from_secs_f64(seconds))),
        _ => Err(Error::invalid(format!("{name} is {text}")).remedy("give a number of seconds, such as 90 or 0.5")),
    }
}

/// An empty variable counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()).filter(|value| !value.trim().is_empty())
}
