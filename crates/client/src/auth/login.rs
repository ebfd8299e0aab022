//! OAuth in a browser: the authorization-code flow with PKCE, which ends at a port on loopback.

use std::{collections::HashMap, fs, io::Write, net::Ipv4Addr, path::Path, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use axum::{Router, extract::Query, http::StatusCode, routing::get};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bqferry_model::{Error, ErrorKind, Result};
use http::HeaderMap;
use reqwest::{Method, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc, time::timeout};

use super::credentials::{SCOPE_CLOUD_PLATFORM, full_scope, read_key_file};
use crate::{
    Endpoints, Settings,
    rest::http::{Http, Request},
};

/// How long the user may take over the consent page.
const PATIENCE: Duration = Duration::from_secs(600);

/// The user's own OAuth client, of the type "Desktop app".
pub struct OAuthClient {
    pub id: String,
    pub secret: SecretString,
}

pub struct Login {
    client: OAuthClient,
    endpoints: Endpoints,
    scopes: Vec<String>,
    listener: TcpListener,
    redirect: String,
    /// Tells our browser's answer from any other request to the port.
    state: String,
    verifier: SecretString,
}

/// The text of an `authorized_user` file.
pub struct Grant(SecretString);

impl OAuthClient {
    /// The file that the Google Cloud console offers for download.
    pub fn from_file(path: &Path) -> Result<Self> {
        let file: Value = serde_json::from_str(read_key_file(path)?.trim_start_matches('\u{feff}')).unwrap_or_default();
        let client = file.get("installed").or(file.get("web")).unwrap_or(&Value::Null);
        match (client["client_id"].as_str(), client["client_secret"].as_str()) {
            (Some(id), Some(secret)) => Ok(Self { id: id.into(), secret: secret.into() }),
            _ => Err(Error::invalid(format!("{} is not an OAuth client's file", path.display()))
                .remedy("download one of the type \"Desktop app\" from the console's Credentials page")),
        }
    }
}

impl Login {
    /// Listens for the browser's answer. Port 0 is any free one, and no scopes are `cloud-platform`.
    pub async fn start(client: OAuthClient, scopes: &[String], port: u16, endpoints: Endpoints) -> Result<Self> {
        let cannot_listen = |cause| Error::io(format!("cannot listen on port {port}"), cause).remedy("choose another");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(cannot_listen)?;
        let redirect = format!("http://{}/", listener.local_addr().map_err(cannot_listen)?);
        let scopes = match scopes {
            [] => vec![SCOPE_CLOUD_PLATFORM.into()],
            chosen => chosen.iter().map(|scope| full_scope(scope)).collect(),
        };
        Ok(Self { client, endpoints, scopes, listener, redirect, state: random()?, verifier: random()?.into() })
    }

    /// The consent page. Its address holds no secret.
    pub fn url(&self) -> String {
        let challenge = URL_SAFE_NO_PAD.encode(digest(&SHA256, self.verifier.expose_secret().as_bytes()));
        let parameters = [
            ("response_type", "code"),
            ("client_id", &self.client.id),
            ("redirect_uri", &self.redirect),
            ("scope", &self.scopes.join(" ")),
            ("state", &self.state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
            // Without these two, a second sign-in gets no refresh token.
            ("access_type", "offline"),
            ("prompt", "consent"),
        ];
        Url::parse_with_params(&self.endpoints.consent, parameters).expect("endpoints are URLs").into()
    }

    /// Waits for the user's consent, and trades it for a refresh token.
    pub async fn finish(self, settings: &Settings) -> Result<Grant> {
        let Self { client, endpoints, scopes, listener, redirect, state, verifier } = self;
        let code = await_code(listener, state).await?;
        let secrets = [client.secret.expose_secret(), &code, verifier.expose_secret()];
        let form = [
            ("grant_type", "authorization_code"),
            ("client_id", &client.id),
            ("client_secret", secrets[0]),
            ("code", secrets[1]),
            ("code_verifier", secrets[2]),
            ("redirect_uri", &redirect),
        ];
        // A code works once, so there is no retry.
        let request = Request::new(Method::POST, endpoints.token.clone(), String::new()).form(&form);
        let reply = Http::new(&endpoints, settings.request_timeout).exchange(&request, HeaderMap::new()).await;
        let reply = reply.map_err(|error| refused(&error.without_secrets(&secrets).message))?;
        let reply: Value = serde_json::from_slice(&reply.body).unwrap_or_default();

        // The consent page lets the user untick scopes.
        let granted: Vec<_> = reply["scope"].as_str().unwrap_or_default().split(' ').collect();
        if let Some(scope) = scopes.iter().find(|scope| !granted.contains(&scope.as_str())) {
            return Err(refused(&format!("the scope {scope} was not granted")));
        }
        let token = reply["refresh_token"].as_str().ok_or_else(|| refused("the reply holds no refresh token"))?;
        let file = json!({
            "type": "authorized_user", "client_id": client.id, "client_secret": secrets[0], "refresh_token": token,
            "token_uri": endpoints.token,
        });
        Ok(Grant(format!("{file:#}\n").into()))
    }
}

impl Grant {
    /// Replaces the file in one step. Only its owner can read it, from the moment it exists.
    pub fn save(&self, path: &Path) -> Result<()> {
        let save = || {
            let path = std::path::absolute(path)?;
            let folder = path.parent().unwrap_or(&path);
            fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(self.0.expose_secret().as_bytes())?;
            file.as_file().sync_all()?;
            Ok(file.persist(&path).map(drop)?)
        };
        save().map_err(|cause| Error::io(format!("cannot write {}", path.display()), cause))
    }
}

async fn await_code(listener: TcpListener, state: String) -> Result<String> {
    let (answers, mut answer) = mpsc::channel(1);
    let receive = move |Query(mut query): Query<HashMap<String, String>>| async move {
        if query.get("state") != Some(&state) {
            return (StatusCode::BAD_REQUEST, "This is not the sign-in that bqferry is waiting for.");
        }
        let reason = query.remove("error").unwrap_or_else(|| "no code came back".into());
        let _ = answers.try_send(query.remove("code").ok_or_else(|| refused(&reason.escape_debug().to_string())));
        (StatusCode::OK, "You can close this page and go back to the terminal.")
    };
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let server = axum::serve(listener, Router::new().route("/", get(receive)));
    let server = tokio::spawn(server.with_graceful_shutdown(async { drop(stopped.await) }).into_future());
    let answer = timeout(PATIENCE, answer.recv()).await.ok().flatten();
    drop(stop);
    // The page should reach the browser before we exit, but browsers also hold idle connections open.
    let _ = timeout(Duration::from_secs(1), server).await;
    answer.unwrap_or_else(|| Err(refused("no answer came from the browser in ten minutes")))
}

fn refused(cause: &str) -> Error {
    Error::new(ErrorKind::Denied, format!("signing in failed: {cause}"))
        .remedy("check the client's id and secret, run `bqferry login` again, and allow all that it asks for")
}

fn random() -> Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::failed("the system gave no random bytes"))?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}
