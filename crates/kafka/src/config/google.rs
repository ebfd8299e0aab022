//! A connector's credentials for BigQuery, and how long it retries.

use std::{path::Path, time::Duration};

use bqferry_client::{Credentials, Settings};
use bqferry_model::{Error, Result};
use reqwest::Url;
use serde_json::Value;

use super::{Connector, Key, files};

pub(super) const KEY_SOURCE: Key = Key::new("keySource", "FILE", "What keyfile is: FILE, JSON or APPLICATION_DEFAULT");
pub(super) const KEYFILE: Key = Key::new("keyfile", "", "The path of a key, or its JSON text");
pub(super) const USE_CREDENTIALS_PROJECT: Key =
    Key::new("useCredentialsProjectId", "false", "Run jobs in the key's project; tables stay in `project`");
pub(super) const RETRIES: Key = Key::new("bigQueryRetry", "0", "Retry a call at least as long as this many waits take");
pub(super) const RETRY_WAIT: Key = Key::new("bigQueryRetryWait", "1000", "The length of such a wait, in milliseconds");

const ALLOWED_URLS: &str = "gcp_auth_allowed_urls";
/// With `files`, `cmd` or `uri`, a variable that lists what a `credential_source` may use.
const ALLOWING_VARIABLE: &str = "io.aiven.commons.envcheck.";
const LONGEST_RETRY_TIME: Duration = Duration::from_secs(30 * 24 * 3600);

impl Connector {
    /// `None` if it names no key.
    pub fn credentials(&self) -> Result<Option<Credentials>> {
        let properties = &self.properties;
        let source = properties.get(KEY_SOURCE.name).map(str::to_ascii_uppercase);
        let text = match (source.as_deref(), properties.get(KEYFILE.name)) {
            (None | Some("FILE" | "APPLICATION_DEFAULT"), None) => return Ok(None),
            (Some("APPLICATION_DEFAULT"), Some(_)) => {
                let error = properties.error(KEYFILE.name, "keySource APPLICATION_DEFAULT takes no key");
                return Err(error.remedy("remove one of the two"));
            }
            (Some("JSON"), _) => Ok(properties.require(KEYFILE.name)?.to_owned()),
            (None | Some("FILE"), Some(key)) if key.starts_with('{') => Ok(key.to_owned()),
            (None | Some("FILE"), Some(path)) => read_key(path),
            (Some(_), _) => {
                return Err(properties.error(KEY_SOURCE.name, "it is not FILE, JSON or APPLICATION_DEFAULT"));
            }
        };
        let checked = text.and_then(|text| {
            self.check_source(&serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default())?;
            Credentials::from_json(&text)
        });
        checked.map(Some).map_err(|error| error.at(KEYFILE.name))
    }

    /// Whether jobs run in the project of the credentials.
    pub fn uses_credentials_project(&self) -> Result<bool> {
        self.properties.flag(USE_CREDENTIALS_PROJECT)
    }

    /// The connector can lengthen the usual retries. Its own default, none, would only make it fail sooner.
    pub fn client_settings(&self, usual: Settings) -> Result<Settings> {
        let wait = Duration::from_millis(self.properties.parse(RETRY_WAIT)?);
        let asked = wait.saturating_mul(self.properties.parse(RETRIES)?).min(LONGEST_RETRY_TIME);
        Ok(Settings { retry_time: usual.retry_time.max(asked), ..usual })
    }

    /// An external account could read any file, run any program or call any address on its author's behalf.
    fn check_source(&self, key: &Value) -> Result<()> {
        let source = &key["credential_source"];
        let listed = |kind: &str, value: &Value| {
            let list = std::env::var(format!("{ALLOWING_VARIABLE}{kind}")).unwrap_or_default();
            list.split(',').map(str::trim).any(|item| !item.is_empty() && value == item)
        };
        // The library would also read a list as these objects' fields in order, and no name below would match.
        let executable = &source["executable"];
        if [key, source, executable].iter().any(|part| part.is_array()) {
            return Err(Error::invalid("the key, its credential_source and its executable must be JSON objects")
                .remedy("use the key as gcloud writes it"));
        }
        let local = [
            ("file", "files", &source["file"]),
            ("executable.command", "cmd", &executable["command"]),
            ("executable.output_file", "files", &executable["output_file"]),
        ];
        for (name, kind, value) in local {
            if !value.is_null() && !listed(kind, value) {
                return Err(Error::invalid(format!("credential_source.{name} is not allowed in a connector's key"))
                    .remedy(format!(
                        "give the key to --credentials, or list the value in the variable {ALLOWING_VARIABLE}{kind}"
                    )));
            }
        }
        let allowed: Vec<_> = self.worker.list(ALLOWED_URLS).into_iter().filter_map(allowed_origin).collect();
        for name in ["url", "region_url", "imdsv2_session_token_url"] {
            let value = &source[name];
            let origin = value.as_str().and_then(https_origin);
            if !value.is_null() && !listed("uri", value) && !origin.as_ref().is_some_and(|it| allowed.contains(it)) {
                let origin = origin.unwrap_or_else(|| "not an HTTPS address".into());
                return Err(Error::invalid(format!("credential_source.{name} ({origin}) is not allowed"))
                    .remedy(format!("list its HTTPS origin in the worker's {ALLOWED_URLS}")));
            }
        }
        key.get("source_credentials").map_or(Ok(()), |inner| self.check_source(inner))
    }
}

fn read_key(path: &str) -> Result<String> {
    // The client's error knows not to quote a key that was pasted in place of its path.
    let bytes = files::read(Path::new(path)).map_err(|error| Credentials::from_file(path).err().unwrap_or(error))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// An item of the list may be a bare host, and the list may be written as JSON.
fn allowed_origin(item: &str) -> Option<String> {
    let item = item.trim_start_matches(['[', '"', ' ']).trim_end_matches([']', '"', ' ']);
    if item.contains("://") { https_origin(item) } else { https_origin(&format!("https://{item}")) }
}

fn https_origin(url: &str) -> Option<String> {
    Url::parse(url).ok().filter(|url| url.scheme() == "https").map(|url| url.origin().ascii_serialization())
}
