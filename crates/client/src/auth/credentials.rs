//! Who to sign in as: key files, their parts, and the search for default credentials.

use std::{
    fmt,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use aws_lc_rs::signature::RsaKeyPair;
use base64::{Engine, engine::general_purpose::STANDARD};
use bqferry_model::{Error, Result};
use reqwest::Url;
use secrecy::SecretString;
use serde_json::Value;

use super::source::Source;
use crate::settings::variable;

pub const SCOPE_CLOUD_PLATFORM: &str = "https://www.googleapis.com/auth/cloud-platform";

const LARGEST_KEY_FILE: u64 = 1 << 20;

/// The default value stands for default credentials, which with an emulator means none.
#[derive(Clone, Default)]
pub struct Credentials {
    pub(super) source: Option<Source>,
    pub(super) project: Option<String>,
    pub(super) quota_project: Option<String>,
    pub(super) scopes: Vec<String>,
    pub(super) subject: Option<String>,
    pub(super) impersonate: Vec<String>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let account = self.source.as_ref().and_then(Source::account);
        f.debug_struct("Credentials").field("account", &account).finish_non_exhaustive()
    }
}

impl Credentials {
    fn of(source: Source) -> Self {
        Self { source: Some(source), ..Self::default() }
    }

    pub fn anonymous() -> Self {
        Self::of(Source::Anonymous)
    }

    /// A key file of any type that [`from_json`](Self::from_json) takes.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_json(&read_key_file(path)?).map_err(|error| error.at(path.display()))
    }

    /// The text of a service account's key, an authorized user, an external account or an impersonation.
    pub fn from_json(text: &str) -> Result<Self> {
        // The parser's own message can quote the input.
        let key: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|cause| {
            bad_key(format!("it is not valid JSON at line {}, column {}", cause.line(), cause.column()))
        })?;
        Ok(Self {
            project: optional(&key, "project_id"),
            quota_project: optional(&key, "quota_project_id"),
            ..Self::of(parse(&key)?)
        })
    }

    /// The project that the key itself names.
    pub fn project(&self) -> Option<&str> {
        self.project.as_deref()
    }

    /// A service account from its email and its private key in PEM form.
    pub fn service_account(email: &str, private_key: &str) -> Result<Self> {
        let key = parse_private_key(private_key)?;
        let source = Source::ServiceAccount { email: email.into(), key, key_id: None, token_url: None, subject: None };
        let project = email.split_once('@').and_then(|(_, host)| host.strip_suffix(".iam.gserviceaccount.com"));
        Ok(Self { project: project.map(String::from), ..Self::of(source) })
    }

    pub fn refresh_token(client_id: &str, client_secret: &str, refresh_token: &str) -> Self {
        Self::of(Source::User {
            client_id: client_id.into(),
            client_secret: client_secret.into(),
            refresh_token: refresh_token.into(),
            token_url: None,
            email: None,
        })
    }

    /// Replaces the default, `cloud-platform`. A name without a slash is one of Google's, such as `drive`.
    #[must_use]
    pub fn with_scopes(self, scopes: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { scopes: scopes.into_iter().map(|scope| full_scope(scope.as_ref())).collect(), ..self }
    }

    /// Has a service account act as this user, by domain-wide delegation.
    #[must_use]
    pub fn with_subject(self, email: &str) -> Self {
        Self { subject: Some(email.into()), ..self }
    }

    /// Acts as this service account. In a list with commas, the last is the target and the others are delegates.
    #[must_use]
    pub fn impersonating(self, accounts: &str) -> Self {
        Self { impersonate: accounts.split(',').map(|email| email.trim().to_owned()).collect(), ..self }
    }

    /// The project whose API quota is used.
    #[must_use]
    pub fn with_quota_project(self, project: &str) -> Self {
        Self { quota_project: Some(project.into()), ..self }
    }

    /// Looks in the usual places, the metadata server last.
    pub(super) fn discover() -> Result<Self> {
        if let Some(path) = variable("GOOGLE_APPLICATION_CREDENTIALS") {
            return Self::from_file(path).map_err(|error| error.at("GOOGLE_APPLICATION_CREDENTIALS"));
        }
        let gcloud = variable("CLOUDSDK_CONFIG").map(PathBuf::from).or_else(|| Some(config_home()?.join("gcloud")));
        let files = [login_file(), gcloud.map(|folder| folder.join("application_default_credentials.json"))];
        if let Some(path) = files.into_iter().flatten().find(|path| path.exists()) {
            return Self::from_file(path);
        }
        let host = variable("GCE_METADATA_HOST").unwrap_or_else(|| "metadata.google.internal".into());
        Ok(Self::metadata_server(&host))
    }

    pub(crate) fn metadata_server(host: &str) -> Self {
        Self::of(Source::Metadata { url: format!("http://{host}/computeMetadata/v1"), email: Arc::default() })
    }
}

pub(super) fn read_key_file(path: &Path) -> Result<String> {
    let name = path.to_string_lossy();
    // People paste the key where its path belongs, and the error would then print it.
    if name.len() > 1024 || name.contains(['"', '\n']) || name.contains("PRIVATE KEY") {
        return Err(Error::invalid("the path of the key file looks like a key").remedy("give the file's path"));
    }
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_KEY_FILE).read_to_string(&mut text))
        .map_err(|cause| Error::io(format!("cannot read the key file {name}"), cause))?;
    Ok(text)
}

pub(super) fn full_scope(scope: &str) -> String {
    if scope.contains('/') || scope == "openid" {
        scope.into()
    } else {
        format!("https://www.googleapis.com/auth/{scope}")
    }
}

/// Where `bqferry login` keeps its `authorized_user` file.
pub fn login_file() -> Option<PathBuf> {
    let home = variable("XDG_CONFIG_HOME").map(PathBuf::from).or_else(config_home)?;
    Some(home.join("bqferry").join("credentials.json"))
}

fn config_home() -> Option<PathBuf> {
    if cfg!(windows) { variable("APPDATA").map(PathBuf::from) } else { Some(std::env::home_dir()?.join(".config")) }
}

fn bad_key(cause: impl fmt::Display) -> Error {
    Error::invalid(format!("the credentials are unusable: {cause}"))
        .remedy("use the JSON key exactly as Google Cloud issued it")
}

fn optional(key: &Value, name: &str) -> Option<String> {
    key[name].as_str().filter(|text| !text.is_empty()).map(String::from)
}

fn required(key: &Value, name: &str) -> Result<String> {
    optional(key, name).ok_or_else(|| bad_key(format!("`{name}` is missing")))
}

fn parse(key: &Value) -> Result<Source> {
    match key["type"].as_str() {
        Some("service_account") => Ok(Source::ServiceAccount {
            email: required(key, "client_email")?,
            key: parse_private_key(&required(key, "private_key")?)?,
            key_id: optional(key, "private_key_id"),
            token_url: address(key, "token_uri", |_| true)?,
            subject: None,
        }),
        Some("authorized_user") => Ok(Source::User {
            client_id: required(key, "client_id")?,
            client_secret: required(key, "client_secret")?.into(),
            refresh_token: required(key, "refresh_token")?.into(),
            token_url: address(key, "token_uri", |_| true)?,
            email: optional(key, "account"),
        }),
        Some("external_account" | "external_account_authorized_user") => {
            // Such a file can read any local file or URL, so it may send what it reads only to Google.
            address(key, "token_url", is_google)?.ok_or_else(|| bad_key("`token_url` is missing"))?;
            let url = address(key, "service_account_impersonation_url", is_google)?;
            Ok(Source::External {
                config: SecretString::from(key.to_string()),
                email: url.as_deref().and_then(target_of),
            })
        }
        Some("impersonated_service_account") => {
            let url = address(key, "service_account_impersonation_url", is_google)?;
            let missing = || bad_key("`service_account_impersonation_url` names no account");
            Ok(Source::Impersonated {
                base: Box::new(parse(&key["source_credentials"])?),
                email: url.as_deref().and_then(target_of).ok_or_else(missing)?,
                delegates: serde::Deserialize::deserialize(&key["delegates"]).unwrap_or_default(),
                url,
            })
        }
        _ if key["installed"].is_object() || key["web"].is_object() => {
            Err(Error::invalid("this is an OAuth client, not a key").remedy("sign in with `bqferry login`"))
        }
        _ => Err(bad_key("`type` is not service_account, authorized_user, external_account or an impersonation")),
    }
}

fn is_google(host: &str) -> bool {
    host.ends_with(".googleapis.com")
}

/// An address that secrets will be sent to: HTTPS to a trusted host, or this machine.
fn address(key: &Value, name: &str, trusted: fn(&str) -> bool) -> Result<Option<String>> {
    let Some(text) = optional(key, name) else { return Ok(None) };
    let url = Url::parse(&text).map_err(|_| bad_key(format!("`{name}` is not a URL")))?;
    let host = url.host_str().unwrap_or_default();
    let local =
        matches!(host, "localhost" | "[::1]") || host.parse().is_ok_and(|ip: std::net::Ipv4Addr| ip.is_loopback());
    match url.scheme() {
        "https" if local || trusted(host) => Ok(Some(url.into())),
        "http" if local => Ok(Some(url.into())),
        scheme => Err(bad_key(format!("`{name}` would send secrets to {scheme}://{host}"))),
    }
}

/// The account in `.../serviceAccounts/EMAIL:generateAccessToken`.
fn target_of(url: &str) -> Option<String> {
    Some(url.rsplit('/').next()?.strip_suffix(":generateAccessToken")?.replace("%40", "@"))
}

/// A key that was pasted into a form or a variable often has `\n` spelled out, or spaces for its line ends.
fn parse_private_key(pem: &str) -> Result<Arc<RsaKeyPair>> {
    let body = pem.split("-----").nth(2).unwrap_or(pem).replace("\\n", "").replace("\\r", "");
    let der = STANDARD.decode(body.split_whitespace().collect::<String>()).unwrap_or_default();
    let key = RsaKeyPair::from_pkcs8(&der).or_else(|_| RsaKeyPair::from_der(&der));
    key.map(Arc::new).map_err(|_| bad_key("the private key is not a whole RSA key in PEM form"))
}
