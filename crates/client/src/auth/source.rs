//! Getting one access token, by each kind of credentials. Retrying is left to the call that needs the token.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use chrono::{DateTime, Utc};
use futures::{FutureExt, future::BoxFuture};
use google_cloud_auth::credentials::{external_account, external_account_authorized_user};
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::SCOPE_CLOUD_PLATFORM;
use crate::{
    ApiError, ApiResult, Endpoints,
    error::Origin,
    rest::http::{Http, Request, escape},
};

/// Google wants this audience whichever address takes the assertion.
const AUDIENCE: &str = "https://oauth2.googleapis.com/token";
/// For a token that does not say. If it ends sooner, the 401 renews it.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(900);
/// How long a host may take to show that it is a metadata server.
const METADATA_PROBE: Duration = Duration::from_secs(10);

/// An address of `None` means the endpoints' own.
#[derive(Clone)]
pub(super) enum Source {
    Anonymous,
    ServiceAccount {
        email: String,
        key: Arc<RsaKeyPair>,
        key_id: Option<String>,
        token_url: Option<String>,
        subject: Option<String>,
    },
    User {
        client_id: String,
        client_secret: SecretString,
        refresh_token: SecretString,
        token_url: Option<String>,
        email: Option<String>,
    },
    External {
        config: SecretString,
        email: Option<String>,
    },
    Impersonated {
        base: Box<Source>,
        email: String,
        delegates: Vec<String>,
        url: Option<String>,
    },
    Metadata {
        url: String,
        /// Set once the server has answered.
        email: Arc<OnceLock<String>>,
    },
}

pub(super) struct Token {
    pub headers: HeaderMap,
    pub lifetime: Duration,
}

impl Token {
    fn new(secret: Option<&str>, lifetime: Option<Duration>) -> ApiResult<Self> {
        let bearer = secret.and_then(|secret| HeaderValue::from_str(&format!("Bearer {secret}")).ok());
        let mut bearer = bearer.ok_or_else(|| ApiError::unreadable("it holds no access token"))?;
        bearer.set_sensitive(true);
        Ok(Self {
            headers: HeaderMap::from_iter([(AUTHORIZATION, bearer)]),
            lifetime: lifetime.unwrap_or(ASSUMED_LIFETIME),
        })
    }

    fn from_oauth(body: &[u8]) -> ApiResult<Self> {
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        Self::new(reply["access_token"].as_str(), reply["expires_in"].as_u64().map(Duration::from_secs))
    }
}

/// What every exchange needs.
#[derive(Clone, Copy)]
pub(super) struct Exchange<'a> {
    pub http: &'a Http,
    pub endpoints: &'a Endpoints,
    /// Empty for the default.
    pub scopes: &'a [String],
}

impl Source {
    pub fn account(&self) -> Option<String> {
        match self {
            Self::Anonymous => None,
            Self::ServiceAccount { email, subject, .. } => Some(subject.as_ref().unwrap_or(email).clone()),
            Self::User { email, .. } | Self::External { email, .. } => email.clone(),
            Self::Impersonated { email, .. } => Some(email.clone()),
            Self::Metadata { email, .. } => email.get().cloned(),
        }
    }

    pub fn token<'a>(&'a self, exchange: Exchange<'a>) -> BoxFuture<'a, ApiResult<Token>> {
        async move {
            match self {
                Self::Anonymous => Ok(Token { headers: HeaderMap::new(), lifetime: ASSUMED_LIFETIME }),
                Self::ServiceAccount { email, key, key_id, token_url, subject } => {
                    let now = Utc::now().timestamp();
                    let scope = exchange.scopes().join(" ");
                    let mut claims =
                        json!({"iss": email, "scope": scope, "aud": AUDIENCE, "iat": now, "exp": now + 3600});
                    if let Some(subject) = subject {
                        claims["sub"] = subject.as_str().into();
                    }
                    let assertion = sign(key, key_id.as_deref(), &claims)?;
                    let form =
                        [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)];
                    exchange.grant(token_url.as_deref(), &form, &[&assertion]).await
                }
                // A refresh token keeps the scopes that the user agreed to.
                Self::User { client_id, client_secret, refresh_token, token_url, .. } => {
                    let secrets = [client_secret.expose_secret(), refresh_token.expose_secret()];
                    let form = [
                        ("grant_type", "refresh_token"),
                        ("client_id", client_id),
                        ("client_secret", secrets[0]),
                        ("refresh_token", secrets[1]),
                    ];
                    exchange.grant(token_url.as_deref(), &form, &secrets).await
                }
                Self::External { config, .. } => exchange.federate(config).await,
                Self::Impersonated { base, email, delegates, url } => {
                    let base = base.token(Exchange { scopes: &[], ..exchange }).await?;
                    exchange.impersonate(base, email, delegates, url.as_deref()).await
                }
                Self::Metadata { url, email } => exchange.ask_metadata_server(url, email).await,
            }
        }
        .boxed()
    }
}

impl Exchange<'_> {
    fn scopes(&self) -> Vec<&str> {
        if self.scopes.is_empty() {
            vec![SCOPE_CLOUD_PLATFORM]
        } else {
            self.scopes.iter().map(String::as_str).collect()
        }
    }

    async fn grant(&self, url: Option<&str>, form: &[(&str, &str)], secrets: &[&str]) -> ApiResult<Token> {
        let request = Request::new(Method::POST, url.unwrap_or(&self.endpoints.token).into(), String::new());
        let reply = self.http.exchange(&request.form(form), HeaderMap::new()).await;
        Token::from_oauth(&reply.map_err(|error| error.without_secrets(secrets))?.body)
    }

    async fn impersonate(&self, base: Token, email: &str, delegates: &[String], url: Option<&str>) -> ApiResult<Token> {
        let usual =
            format!("{}/v1/projects/-/serviceAccounts/{}:generateAccessToken", self.endpoints.iam, escape(email));
        let resource = |delegate: &String| match delegate.contains('/') {
            true => delegate.clone(),
            false => format!("projects/-/serviceAccounts/{delegate}"),
        };
        let delegates: Vec<_> = delegates.iter().map(resource).collect();
        let body = json!({"scope": self.scopes(), "lifetime": "3600s", "delegates": delegates});
        let request = Request::new(Method::POST, url.map_or(usual, String::from), String::new()).json(&body);
        let reply = self.http.exchange(&request, base.headers).await.map_err(|error| match error.is_transient() {
            true => error,
            false => {
                let role = "roles/iam.serviceAccountTokenCreator";
                ApiError::invalid(format!("acting as {email} needs the role {role} on it: {}", error.message))
            }
        })?;
        let reply: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let end = reply["expireTime"].as_str().and_then(|time| DateTime::parse_from_rfc3339(time).ok());
        Token::new(reply["accessToken"].as_str(), end.and_then(|end| (end.to_utc() - Utc::now()).to_std().ok()))
    }

    /// The library's credentials are built anew each time, because its own cache cannot be told of a 401.
    async fn federate(&self, config: &SecretString) -> ApiResult<Token> {
        let config: Value = serde_json::from_str(config.expose_secret()).unwrap_or_default();
        let credentials = if config["type"] == "external_account" {
            external_account::Builder::new(config).with_scopes(self.scopes()).build_access_token_credentials()
        } else {
            external_account_authorized_user::Builder::new(config).build_access_token_credentials()
        };
        // The library's message can quote the file.
        let credentials = credentials.map_err(|_| ApiError::invalid("the external account's file is incomplete"))?;
        let limit = self.http.timeout;
        match timeout(limit, credentials.access_token()).await.map_err(|_| ApiError::silence(limit))? {
            Ok(token) => Token::new(Some(&token.token), None),
            Err(error) if error.is_transient() => Err(ApiError::without_reply(Origin::Unsent, error)),
            Err(error) => Err(ApiError::invalid(error)),
        }
    }

    async fn ask_metadata_server(&self, url: &str, email: &OnceLock<String>) -> ApiResult<Token> {
        let account = format!("{url}/instance/service-accounts/default");
        if email.get().is_none() {
            // Off Google Cloud nothing answers, and waiting would not help.
            match metadata(self.http, format!("{account}/email")).await {
                Ok(text) => drop(email.set(text)),
                Err(error) if error.origin == Origin::Reply && error.is_transient() => return Err(error),
                Err(_) => {
                    return Err(ApiError::invalid("no credentials were found, and no metadata server offers any"));
                }
            }
        }
        let scopes =
            if self.scopes.is_empty() { String::new() } else { format!("?scopes={}", escape(&self.scopes.join(","))) };
        Token::from_oauth(metadata(self.http, format!("{account}/token{scopes}")).await?.as_bytes())
    }
}

pub(super) async fn metadata(http: &Http, url: String) -> ApiResult<String> {
    let request = Request::new(Method::GET, url, String::new()).header("metadata-flavor", "Google");
    let reply = timeout(METADATA_PROBE, http.exchange(&request, HeaderMap::new())).await;
    Ok(String::from_utf8_lossy(&reply.map_err(|_| ApiError::silence(METADATA_PROBE))??.body).trim().into())
}

fn sign(key: &RsaKeyPair, key_id: Option<&str>, claims: &Value) -> ApiResult<String> {
    let mut header = json!({"alg": "RS256", "typ": "JWT"});
    if let Some(id) = key_id {
        header["kid"] = id.into();
    }
    let text = [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), text.as_bytes(), &mut signature)
        .map_err(|_| ApiError::invalid("the private key cannot sign"))?;
    Ok(format!("{text}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
