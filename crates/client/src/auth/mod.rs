//! Signing in, and keeping a token fresh.

mod credentials;
mod login;
mod source;

use std::time::Duration;

use bqferry_model::{Error, Result};
pub use credentials::{Credentials, SCOPE_CLOUD_PLATFORM, login_file};
use http::{HeaderMap, HeaderValue};
pub use login::{Grant, Login, OAuthClient};
use source::{Exchange, Source, Token};
use tokio::{sync::Mutex, time::Instant};

use crate::{ApiError, ApiResult, Endpoints, rest::http::Http, settings::variable};

/// How long before its end a token is replaced.
const RENEWAL_MARGIN: Duration = Duration::from_secs(225);

pub(crate) struct Auth {
    source: Source,
    scopes: Vec<String>,
    project: Option<String>,
    quota_project: Option<HeaderValue>,
    endpoints: Endpoints,
    /// Locked during a renewal, so that many calls cause one exchange.
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    token: Option<(Token, Instant)>,
    /// Counts the tokens, so that a late 401 does not discard a newer one.
    serial: u64,
    last_failure: Option<(ApiError, Instant)>,
}

impl Auth {
    pub fn new(asked: Credentials, endpoints: &Endpoints) -> Result<Self> {
        let found =
            if asked.source.is_none() && !endpoints.emulated { Credentials::discover()? } else { asked.clone() };
        let mut source = found.source.unwrap_or(Source::Anonymous);
        match (&mut source, asked.subject) {
            (Source::ServiceAccount { subject, .. }, user) => *subject = user,
            (Source::Anonymous, _) | (_, None) => {}
            (_, Some(user)) => return Err(Error::invalid(format!("only a service account's key can act as {user}"))),
        }
        // With nobody signed in, which only an emulator allows, there is nobody to ask for another account's token.
        if let Some((email, delegates)) =
            asked.impersonate.split_last().filter(|_| !matches!(source, Source::Anonymous))
        {
            let (email, delegates) = (email.clone(), delegates.to_vec());
            source = Source::Impersonated { base: Box::new(source), email, delegates, url: None };
        }
        let quota_project = asked.quota_project.or(found.quota_project);
        let quota_project = variable("GOOGLE_CLOUD_QUOTA_PROJECT").or(quota_project);
        let header = quota_project.as_deref().map(HeaderValue::from_str).transpose();
        Ok(Self {
            source,
            scopes: asked.scopes,
            quota_project: header.map_err(|_| Error::invalid("the quota project is not a project id"))?,
            project: variable("GOOGLE_CLOUD_PROJECT").or(found.project).or(quota_project),
            endpoints: endpoints.clone(),
            cache: Mutex::default(),
        })
    }

    pub fn account(&self) -> Option<String> {
        self.source.account()
    }

    pub async fn default_project(&self, http: &Http) -> Option<String> {
        let source = if let Source::Impersonated { base, .. } = &self.source { base } else { &self.source };
        match (&self.project, source) {
            (None, Source::Metadata { url, .. }) => {
                source::metadata(http, format!("{url}/project/project-id")).await.ok()
            }
            (project, _) => project.clone(),
        }
    }

    /// The headers that sign a request in, and the serial number of their token.
    pub async fn headers(&self, http: &Http) -> ApiResult<(HeaderMap, u64)> {
        let asked = Instant::now();
        let mut cache = self.cache.lock().await;
        let fresh = |(token, issued): &(Token, Instant)| {
            issued.elapsed() < token.lifetime - RENEWAL_MARGIN.min(token.lifetime / 2)
        };
        // Calls that queued behind a failed exchange share its failure, instead of each waiting for its own.
        let just_failed = cache.last_failure.as_ref().is_some_and(|(_, when)| *when > asked);
        if !cache.token.as_ref().is_some_and(fresh) && !just_failed {
            cache.token.take_if(|(token, issued)| issued.elapsed() >= token.lifetime);
            match self.source.token(Exchange { http, endpoints: &self.endpoints, scopes: &self.scopes }).await {
                Ok(token) => (cache.token, cache.serial) = (Some((token, Instant::now())), cache.serial + 1),
                Err(error) => cache.last_failure = Some((error, Instant::now())),
            }
        }
        // The old token serves for as long as it lasts.
        let Some((token, _)) = &cache.token else {
            let failure = cache.last_failure.as_ref().map(|(error, _)| error.clone());
            return Err(failure.unwrap_or_else(|| ApiError::invalid("there is no token")));
        };
        let mut headers = token.headers.clone();
        if let Some(project) = &self.quota_project {
            headers.insert("x-goog-user-project", project.clone());
        }
        Ok((headers, cache.serial))
    }

    /// Forgets a token that the server refused.
    pub async fn discard(&self, serial: u64) {
        let mut cache = self.cache.lock().await;
        if cache.serial == serial {
            cache.token = None;
        }
    }
}
