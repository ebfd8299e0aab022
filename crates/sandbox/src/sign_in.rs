//! Keys, the consent page, and the endpoints that issue tokens.

use crate::error::{Error, Result};
use crate::rest::{self, Call, Reply};
use crate::state::{SECOND, State, fresh_id};
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::prelude::*;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};

const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const CLOUD_PLATFORM: &str = "https://www.googleapis.com/auth/cloud-platform";
const CLOCK_SKEW_SECONDS: i64 = 300;
/// Whoever agrees on the consent page.
const USER: &str = "user@example.com";

#[derive(Default)]
pub struct Accounts {
    /// Each service account's email with one of its public keys.
    keys: Vec<(String, Vec<u8>)>,
    /// The secrets of OAuth clients, by id.
    clients: HashMap<String, String>,
    /// The parameters of the consent page, by the code that it gave.
    codes: HashMap<String, BTreeMap<String, String>>,
    /// Client id and scopes, by refresh token.
    users: HashMap<String, (String, String)>,
    /// The audience of each workload's token.
    workloads: HashMap<String, String>,
    /// The holder of each access token, and when it expires.
    tokens: HashMap<String, (String, i64)>,
    pub issued: Vec<SignIn>,
}

#[derive(Clone, serde::Serialize)]
pub struct SignIn {
    account: String,
    scope: String,
    /// The account that acts as it.
    by: Option<String>,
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
    let (id, secret, token) = (fresh_id(), fresh_id(), fresh_id());
    match request.r#type.as_deref() {
        Some("oauth_client") => {
            state.accounts.lock().clients.insert(id.clone(), secret.clone());
            Ok(json!({"installed": {"client_id": id, "client_secret": secret, "token_uri": token_uri}}))
        }
        Some("authorized_user") => {
            let mut accounts = state.accounts.lock();
            accounts.clients.insert(id.clone(), secret.clone());
            accounts.users.insert(token.clone(), (id.clone(), CLOUD_PLATFORM.into()));
            Ok(json!({
                "type": "authorized_user", "client_id": id, "client_secret": secret, "refresh_token": token,
                "token_uri": token_uri,
            }))
        }
        Some("external_account") => {
            let audience =
                format!("//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/{id}/providers/p");
            state.accounts.lock().workloads.insert(token.clone(), audience.clone());
            Ok(json!({
                "type": "external_account", "audience": audience, "token_url": token_uri, "subject_token": token,
                "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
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
        Some(other) => Err(Error::invalid(format!("The sandbox makes no key of the type {other}"))),
    }
}

/// The consent page, where the user agrees at once.
pub fn consent(call: &Call) -> Result<Reply> {
    let parameter = |name| call.text(name).unwrap_or_default();
    let mut accounts = call.caller.state.accounts.lock();
    if !accounts.clients.contains_key(parameter("client_id")) {
        return Err(Error::new(401, "invalid_client", "The OAuth client was not found."));
    }
    if !parameter("redirect_uri").starts_with("http://127.0.0.1:") {
        return Err(Error::new(400, "redirect_uri_mismatch", "A desktop client is sent back to loopback."));
    }
    if parameter("response_type") != "code" || parameter("scope").is_empty() {
        return Err(Error::new(400, "invalid_request", "Required parameter is missing: response_type or scope"));
    }
    let (code, state) = (fresh_id(), utf8_percent_encode(parameter("state"), NON_ALPHANUMERIC));
    accounts.codes.insert(code.clone(), call.query.clone());
    Ok(rest::reply(302, &[("location", &format!("{}?state={state}&code={code}", parameter("redirect_uri")))], ""))
}

/// OAuth's error code and its description.
type Refusal = (&'static str, &'static str);

/// The token endpoint.
pub fn grant(call: &Call) -> Reply {
    match try_grant(call) {
        Ok(reply) => rest::ok(reply),
        Err((code, description)) => {
            let status = if code == "invalid_client" { 401 } else { 400 };
            rest::json_reply(status, &json!({"error": code, "error_description": description}))
        }
    }
}

fn try_grant(call: &Call) -> std::result::Result<Value, Refusal> {
    let state = &call.caller.state;
    let form =
        serde_json::from_slice(&call.media).unwrap_or_else(|_| rest::form(&String::from_utf8_lossy(&call.media)));
    let field = |name: &str| form.get(name).map_or("", String::as_str);
    let mut accounts = state.accounts.lock();
    let is_client = accounts.clients.get(field("client_id")).is_some_and(|secret| secret == field("client_secret"));
    let mut reply = json!({"token_type": "Bearer"});
    let of = |account: &str, scope: &str| SignIn { account: account.into(), scope: scope.into(), by: None };
    let sign_in = match field("grant_type") {
        "urn:ietf:params:oauth:grant-type:jwt-bearer" => {
            let claims = accounts.verify(field("assertion"))?;
            check(&claims, state)?;
            let [issuer, scope] = ["iss", "scope"].map(|name| claims[name].as_str().unwrap_or_default());
            let user = claims["sub"].as_str().filter(|user| *user != issuer);
            SignIn { by: user.map(|_| issuer.into()), ..of(user.unwrap_or(issuer), scope) }
        }
        "refresh_token" | "authorization_code" if !is_client => return Err(("invalid_client", "Unauthorized")),
        "refresh_token" => match accounts.users.get(field("refresh_token")) {
            Some((id, scope)) if id == field("client_id") => of(USER, scope),
            _ => return Err(("invalid_grant", "Token has been expired or revoked.")),
        },
        "authorization_code" => {
            let asked = accounts.codes.remove(field("code")).ok_or(("invalid_grant", "Malformed auth code."))?;
            let asked = |name: &str| asked.get(name).map_or("", String::as_str);
            let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, field("code_verifier").as_bytes()));
            if ["client_id", "redirect_uri"].iter().any(|name| asked(name) != field(name)) {
                return Err(("invalid_grant", "Bad Request"));
            } else if (asked("code_challenge_method"), asked("code_challenge")) != ("S256", &challenge) {
                return Err(("invalid_grant", "Invalid code verifier."));
            }
            let token = fresh_id();
            accounts.users.insert(token.clone(), (asked("client_id").into(), asked("scope").into()));
            reply["refresh_token"] = token.into();
            of(USER, asked("scope"))
        }
        "urn:ietf:params:oauth:grant-type:token-exchange" => match accounts.workloads.get(field("subject_token")) {
            Some(audience) if audience == field("audience") => {
                reply["issued_token_type"] = "urn:ietf:params:oauth:token-type:access_token".into();
                of(audience, field("scope"))
            }
            _ => return Err(("invalid_grant", "The subject token is not valid for this audience.")),
        },
        _ => return Err(("unsupported_grant_type", "Invalid grant_type")),
    };
    let lifetime = call.caller.settings().token_lifetime_seconds;
    (reply["scope"], reply["expires_in"]) = (sign_in.scope.clone().into(), lifetime.into());
    reply["access_token"] = accounts.issue(sign_in, state.now() + i64::from(lifetime) * SECOND).into();
    Ok(reply)
}

/// IAM's generateAccessToken.
pub fn impersonate(call: &Call) -> Result<Value> {
    let (state, account) = (&call.caller.state, &call.names[0]);
    call.caller.require("iam.serviceAccounts.getAccessToken", "Resource", account)?;
    let scopes: Vec<_> = rest::items(&call.json["scope"]).iter().filter_map(Value::as_str).collect();
    if scopes.is_empty() {
        return Err(Error::invalid("Scope required."));
    }
    let mut accounts = state.accounts.lock();
    let by = crate::auth::bearer(&call.headers).and_then(|token| accounts.holder(token, state.now()));
    let by = by.ok_or_else(|| Error::new(401, "authError", "Request had invalid authentication credentials."))?;
    let lifetime = i64::from(call.caller.settings().token_lifetime_seconds);
    let sign_in = SignIn { account: account.clone(), scope: scopes.join(" "), by: Some(by) };
    let token = accounts.issue(sign_in, state.now() + lifetime * SECOND);
    let end = chrono::Utc::now() + chrono::TimeDelta::seconds(lifetime);
    Ok(json!({"accessToken": token, "expireTime": end.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)}))
}

impl Accounts {
    fn issue(&mut self, sign_in: SignIn, expiry: i64) -> String {
        let token = format!("ya29.{}", fresh_id());
        self.tokens.insert(token.clone(), (sign_in.account.clone(), expiry));
        self.issued.push(sign_in);
        token
    }

    /// The account behind a live token. Google's APIs also take a JWT that a service account signed for itself.
    pub fn holder(&self, token: &str, now: i64) -> Option<String> {
        if let Some((account, expiry)) = self.tokens.get(token) {
            return (*expiry > now).then(|| account.clone());
        }
        let claims = self.verify(token).ok().filter(|claims| claims["exp"].as_i64() > Some(now / SECOND))?;
        claims["iss"].as_str().map(String::from)
    }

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
