//! Keys, tokens and denied permissions.

use crate::error::{Error, Result};
use crate::rest::{self, Call, Reply};
use crate::state::{Caller, SECOND, State, fresh_id};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::prelude::*;
use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::HashMap;

pub const ADMIN_TOKEN: &str = "sandbox-admin";
const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const CLOCK_SKEW_SECONDS: i64 = 300;

#[derive(Default)]
pub struct Accounts {
    /// Each service account's email with one of its public keys.
    keys: Vec<(String, Vec<u8>)>,
    /// Client id and secret, by refresh token.
    users: HashMap<String, (String, String)>,
    /// When each access token expires.
    tokens: HashMap<String, i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Denial {
    permissions: Vec<String>,
    resource: Option<String>,
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    headers.get("authorization")?.to_str().ok()?.strip_prefix("Bearer ")
}

impl Caller {
    pub fn authenticate(&self, headers: &HeaderMap) -> Result<()> {
        if self.admin || !self.settings().require_auth {
            return Ok(());
        }
        let Some(token) = bearer(headers) else {
            return Err(Error::new(401, "required", "Request is missing required authentication credential."));
        };
        let accounts = self.state.accounts.lock();
        let is_live = accounts.tokens.get(token).is_some_and(|expiry| *expiry > self.state.now());
        // Google's APIs also take a JWT that a service account signed for itself.
        let is_self_signed =
            || accounts.verify(token).is_ok_and(|claims| claims["exp"].as_i64() > Some(self.state.now() / SECOND));
        if is_live || is_self_signed() {
            return Ok(());
        }
        Err(Error::new(
            401,
            "authError",
            "Request had invalid authentication credentials. Expected OAuth 2 access token.",
        ))
    }

    /// `resource` is `project`, `project:dataset`, `project:dataset.table` or a bucket.
    pub fn may(&self, permission: &str, resource: &str) -> bool {
        let covers = |scope: &String| {
            resource.strip_prefix(scope).is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '.']))
        };
        let denies = |denial: &Denial| {
            denial.permissions.iter().any(|name| name == permission) && denial.resource.iter().all(covers)
        };
        self.admin || !self.state.denials.lock().iter().any(denies)
    }

    /// `kind` is `Project`, `Dataset`, `Table` or `Bucket`.
    pub fn require(&self, permission: &str, kind: &str, resource: impl ToString) -> Result<()> {
        let resource = resource.to_string();
        if self.may(permission, &resource) {
            return Ok(());
        }
        let denied =
            format!("Permission {permission} denied on {} {resource} (or it may not exist).", kind.to_lowercase());
        Err(match kind {
            "Bucket" => Error::new(403, "forbidden", denied),
            "Project" => {
                let cause = format!("User does not have {permission} permission in project {resource}.");
                Error::new(403, "accessDenied", format!("Access Denied: Project {resource}: {cause}"))
            }
            _ => Error::new(403, "accessDenied", format!("Access Denied: {kind} {resource}: {denied}")),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyRequest {
    r#type: Option<String>,
    project_id: Option<String>,
    client_email: Option<String>,
}

pub fn mint_key(call: &Call) -> Result<Value> {
    let (state, request) = (&call.caller.state, call.parse::<KeyRequest>()?);
    let token_uri = format!("{}/token", state.url);
    match request.r#type.as_deref() {
        Some("authorized_user") => {
            let (id, secret, token) = (fresh_id(), fresh_id(), fresh_id());
            state.accounts.lock().users.insert(token.clone(), (id.clone(), secret.clone()));
            Ok(json!({
                "type": "authorized_user", "client_id": id, "client_secret": secret, "refresh_token": token,
                "token_uri": token_uri,
            }))
        }
        None | Some("service_account") => {
            let project = request.project_id.as_deref().unwrap_or("sandbox");
            let email = request.client_email.unwrap_or_else(|| format!("tester@{project}.iam.gserviceaccount.com"));
            let failed = |_| Error::new(500, "internalError", "Could not make an RSA key");
            let pair = KeyPair::generate(KeySize::Rsa2048).map_err(failed)?;
            let der = pair.as_der().map_err(failed)?;
            let lines: String = der.as_ref().chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
            state.accounts.lock().keys.push((email.clone(), pair.public_key().as_ref().to_vec()));
            Ok(json!({
                "type": "service_account", "project_id": project, "private_key_id": fresh_id(),
                "private_key": format!("-----BEGIN PRIVATE KEY-----\n{lines}-----END PRIVATE KEY-----\n"),
                "client_email": email, "client_id": fastrand::u64(..).to_string(), "token_uri": token_uri,
            }))
        }
        Some(other) => Err(Error::invalid(format!("type is service_account or authorized_user, not {other}"))),
    }
}

/// OAuth's error code and its description.
type Refusal = (&'static str, &'static str);

/// The token endpoint.
pub fn grant(call: &Call) -> Reply {
    let state = &call.caller.state;
    let form =
        serde_json::from_slice(&call.media).unwrap_or_else(|_| rest::form(&String::from_utf8_lossy(&call.media)));
    let field = |name: &str| form.get(name).map_or("", String::as_str);
    let mut accounts = state.accounts.lock();
    let verdict = match field("grant_type") {
        "urn:ietf:params:oauth:grant-type:jwt-bearer" => {
            accounts.verify(field("assertion")).and_then(|claims| check(&claims, state))
        }
        "refresh_token" => match accounts.users.get(field("refresh_token")) {
            Some((id, secret)) if id == field("client_id") && secret == field("client_secret") => Ok(()),
            Some(_) => Err(("invalid_client", "Unauthorized")),
            None => Err(("invalid_grant", "Token has been expired or revoked.")),
        },
        _ => Err(("unsupported_grant_type", "Invalid grant_type")),
    };
    if let Err((code, description)) = verdict {
        let status = if code == "invalid_client" { 401 } else { 400 };
        return rest::json_reply(status, &json!({"error": code, "error_description": description}));
    }
    let (token, lifetime) = (format!("ya29.{}", fresh_id()), call.caller.settings().token_lifetime_seconds);
    accounts.tokens.insert(token.clone(), state.now() + i64::from(lifetime) * SECOND);
    rest::ok(json!({"access_token": token, "expires_in": lifetime, "token_type": "Bearer"}))
}

impl Accounts {
    /// The claims of a JWT that its issuer signed.
    fn verify(&self, jwt: &str) -> std::result::Result<Value, Refusal> {
        let read = || {
            let (signed, signature) = jwt.rsplit_once('.')?;
            let (header, claims) = signed.split_once('.')?;
            let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok();
            let parse = |part| serde_json::from_slice::<Value>(&decode(part)?).ok();
            (parse(header)?["alg"] == "RS256").then_some((signed, decode(signature)?, parse(claims)?))
        };
        let (signed, signature, claims) = read().ok_or(("invalid_request", "The assertion is not an RS256 JWT."))?;
        let mut keys = self.keys.iter().filter(|(email, _)| claims["iss"] == **email).peekable();
        keys.peek().ok_or(("invalid_grant", "Invalid grant: account not found"))?;
        let fits = keys.any(|(_, key)| {
            UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key).verify(signed.as_bytes(), &signature).is_ok()
        });
        if fits { Ok(claims) } else { Err(("invalid_grant", "Invalid JWT Signature.")) }
    }
}

fn check(claims: &Value, state: &State) -> std::result::Result<(), Refusal> {
    // Clients sign by the machine's clock, which does not move with the sandbox's.
    let now = chrono::Utc::now().timestamp();
    let is_timely = claims["iat"].as_i64().zip(claims["exp"].as_i64()).is_some_and(|(issued, expiry)| {
        issued <= now + CLOCK_SKEW_SECONDS && expiry > now && expiry.saturating_sub(issued) <= 3600 + CLOCK_SKEW_SECONDS
    });
    if !is_timely {
        Err((
            "invalid_grant",
            "Invalid JWT: Token must be a short-lived token (60 minutes) and in a reasonable timeframe.",
        ))
    } else if claims["aud"] != GOOGLE_TOKEN_URL && claims["aud"] != format!("{}/token", state.url) {
        Err(("invalid_grant", "Invalid JWT: Failed audience check."))
    } else if claims["scope"].as_str().is_none_or(str::is_empty) {
        Err(("invalid_scope", "Invalid OAuth scope or ID token audience provided."))
    } else {
        Ok(())
    }
}
