//! A Schema Registry's client.

use std::{collections::HashSet, fmt, time::Duration};

use bqferry_model::{Error, ErrorKind, Result};
use reqwest::{Certificate, Url, header::ACCEPT};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::{
    config::Properties,
    records::{
        data::Read,
        settings::{REGISTRY, choice},
    },
};

const DEADLINE: Duration = Duration::from_secs(30);
const MOST_REFERENCES: usize = 1000;

#[derive(Clone, Copy)]
pub enum SchemaId {
    Number(i32),
    Guid(u128),
}

pub struct Source {
    /// AVRO, PROTOBUF or JSON.
    pub kind: String,
    pub text: String,
    /// The names and texts of all schemas that it refers to, also through others.
    pub references: Vec<(String, String)>,
}

pub struct Registry {
    http: reqwest::Client,
    /// Any that answers will do. They may hold a password, which the HTTP client sends as basic authentication.
    urls: Vec<Url>,
    sign_in: Option<SignIn>,
}

enum SignIn {
    Basic(SecretString),
    Bearer(SecretString),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

impl SchemaId {
    /// The id that starts the bytes, and what follows it.
    #[inline]
    pub fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        match bytes {
            [0, rest @ ..] => rest.split_first_chunk().map(|(id, rest)| (Self::Number(i32::from_be_bytes(*id)), rest)),
            [1, rest @ ..] => rest.split_first_chunk().map(|(id, rest)| (Self::Guid(u128::from_be_bytes(*id)), rest)),
            _ => None,
        }
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Guid(guid) => {
                let hex = format!("{guid:032x}");
                write!(f, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
            }
        }
    }
}

impl Registry {
    /// `converter` holds the converter's own options. The connector's keys serve if those name no registry.
    pub fn new(converter: &Properties, connector: &Properties) -> Result<Self> {
        const URL: &str = "schema.registry.url";
        let is_own = converter.get(URL).is_some() || connector.get(REGISTRY.name).is_none();
        let (owner, key) = if is_own { (converter, URL) } else { (connector, REGISTRY.name) };
        owner.require(key)?;
        let parse = |url: &str| Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let urls: Option<Vec<_>> = owner.list(key).into_iter().map(parse).collect();
        let urls =
            urls.filter(|urls| !urls.is_empty()).ok_or_else(|| owner.error(key, "it is not a list of HTTP URLs"))?;

        let mut places = vec![converter.clone(), converter.under("schema.registry.")];
        if !is_own {
            places
                .extend(["schemaRegistryClient.", "schemaRegistryClient.schema.registry."].map(|p| connector.under(p)));
        }
        let place_of = |name: &str| places.iter().find(|place| place.get(name).is_some()).unwrap_or(converter);
        let option = |name: &str| place_of(name).get(name);
        let supported = |name: &str, values: &[&str]| {
            choice(place_of(name), name, &values.iter().map(|&value| (value, ())).collect::<Vec<_>>())
        };
        supported("basic.auth.credentials.source", &["USER_INFO", "URL"])?;
        supported("bearer.auth.credentials.source", &["STATIC_TOKEN"])?;
        if let Some(name) =
            ["ssl.keystore.location", "ssl.keystore.key"].into_iter().find(|name| option(name).is_some())
        {
            return Err(place_of(name).error(name, "client certificates are not supported").remedy("use a password"));
        }
        let sign_in = (option("basic.auth.user.info").map(|info| SignIn::Basic(info.into())))
            .or_else(|| option("bearer.auth.token").map(|token| SignIn::Bearer(token.into())));

        let mut http = reqwest::Client::builder().timeout(DEADLINE).redirect(reqwest::redirect::Policy::none());
        if urls.iter().all(|url| url.scheme() == "http") {
            http = http.tls_certs_only([]).no_proxy();
        } else if let Some(certificates) = trusted_certificates(&places)? {
            http = http.tls_certs_only(certificates);
        }
        let http = http.build().map_err(|cause| owner.error(key, causes(&cause)))?;
        Ok(Self { http, urls, sign_in })
    }

    /// The inner error is the record's: the registry itself says that there is no such schema.
    pub async fn fetch(&self, id: SchemaId) -> Result<Read<Source>> {
        let collection = if matches!(id, SchemaId::Number(_)) { "ids" } else { "guids" };
        let Some(entry) = self.get(&["schemas", collection, &id.to_string()]).await? else {
            return Ok(Err("the registry does not have it".into()));
        };
        let kind = entry.schema_type.unwrap_or_else(|| "AVRO".into());
        let mut source = Source { kind, text: entry.schema, references: Vec::new() };
        let (mut waiting, mut seen) = (entry.references.unwrap_or_default(), HashSet::new());
        while let Some(Reference { name, subject, version }) = waiting.pop() {
            if !seen.insert(name.clone()) {
                continue;
            }
            if seen.len() > MOST_REFERENCES {
                return Ok(Err(format!("it refers to more than {MOST_REFERENCES} others")));
            }
            let Some(entry) = self.get(&["subjects", &subject, "versions", &version.to_string()]).await? else {
                return Ok(Err(format!(
                    "it refers to version {version} of {subject}, which the registry does not have"
                )));
            };
            waiting.extend(entry.references.unwrap_or_default());
            source.references.push((name, entry.schema));
        }
        Ok(Ok(source))
    }

    async fn get(&self, path: &[&str]) -> Result<Option<Entry>> {
        let mut outcome = Ok(None);
        for base in &self.urls {
            let place = format!("the Schema Registry at {}", base.origin().ascii_serialization());
            outcome = self.get_from(base.clone(), path).await.map_err(|error| error.at(place));
            if !outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Transient) {
                break;
            }
        }
        outcome
    }

    async fn get_from(&self, mut url: Url, path: &[&str]) -> Result<Option<Entry>> {
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        // Records can outlive the subjects that their schemas refer to.
        url.set_query((path[0] == "subjects").then_some("deleted=true"));
        let has_own_password = !url.username().is_empty();
        let request = self.http.get(url).header(ACCEPT, "application/vnd.schemaregistry.v1+json, application/json");
        let request = match self.sign_in.as_ref().filter(|_| !has_own_password) {
            Some(SignIn::Basic(info)) => {
                let (user, password) = info.expose_secret().split_once(':').unwrap_or((info.expose_secret(), ""));
                request.basic_auth(user, Some(password))
            }
            Some(SignIn::Bearer(token)) => request.bearer_auth(token.expose_secret()),
            None => request,
        };
        let unreachable = |cause: reqwest::Error| Error::new(ErrorKind::Transient, causes(&cause.without_url()));
        let reply = request.send().await.map_err(unreachable)?;
        let (status, body) = (reply.status(), reply.bytes().await.map_err(unreachable)?);
        let code = serde_json::from_slice::<serde_json::Value>(&body).ok().and_then(|body| body["error_code"].as_u64());
        let answer = format!("it answered {status} for /{}", path.join("/"));
        match status.as_u16() {
            200 if let Ok(entry) = serde_json::from_slice(&body) => Ok(Some(entry)),
            // Any other 404 comes from a wrong address, and must not make dead letters of good records.
            404 if code.is_some_and(|code| code / 100 == 404) => Ok(None),
            401 | 403 => Err(Error::new(ErrorKind::Denied, answer).remedy("check basic.auth.user.info")),
            408 | 429 | 500.. => Err(Error::new(ErrorKind::Transient, answer)),
            _ => Err(Error::invalid(format!("{answer}, without a schema")).remedy("check the registry's URL")),
        }
    }
}

fn trusted_certificates(places: &[Properties]) -> Result<Option<Vec<Certificate>>> {
    const INLINE: &str = "ssl.truststore.certificates";
    const FILE: &str = "ssl.truststore.location";
    let mut given = places.iter().flat_map(|place| [INLINE, FILE].map(|name| Some((place, name, place.get(name)?))));
    let Some((place, name, value)) = given.find_map(|found| found) else { return Ok(None) };
    let pem = if name == FILE { std::fs::read(value).map_err(|cause| place.error(name, cause))? } else { value.into() };
    let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|certificates| !certificates.is_empty());
    let not_pem = || place.error(name, "it holds no certificate in PEM").remedy("convert it with keytool -list -rfc");
    certificates.map(Some).ok_or_else(not_pem)
}

fn causes(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
