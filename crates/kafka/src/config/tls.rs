//! Java's `ssl.*` settings. A store's format is told from its bytes, since a `.jks` file is often PKCS12.

use std::{path::Path, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD};
use bqferry_model::Result;
use rdkafka::ClientConfig;
use regex::Regex;

use super::{
    clients::{Layers, Setting},
    files,
    truststore::{self, JKS_MAGIC},
};

/// These choose among the JVM's implementations, or belong to Connect's REST server.
const WITHOUT_BEARING: [&str; 7] = [
    "ssl.client.auth",
    "ssl.keymanager.algorithm",
    "ssl.keystore.type",
    "ssl.protocol",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
    "ssl.truststore.type",
];

static PEM_BLOCK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"-----BEGIN ([A-Z0-9 ]+)-----([^-]+)-----END").expect("the pattern is ours"));

pub(super) fn translate(layers: &mut Layers, config: &mut ClientConfig) -> Result<()> {
    for name in WITHOUT_BEARING {
        layers.take(name);
    }
    if let Some(versions) = layers.take("ssl.enabled.protocols").filter(|it| !it.value.contains("TLSv1.2")) {
        let remedy = "remove it, and limit the versions at the broker or in openssl.cnf";
        return Err(versions.error("the versions of TLS cannot be chosen").remedy(remedy));
    }
    if let Some(suites) = layers.take("ssl.cipher.suites") {
        if suites.value.contains('_') {
            return Err(suites.error("Java's names are not understood").remedy("give OpenSSL's cipher list"));
        }
        suites.put(config, "ssl.cipher.suites", &suites.value)?;
    }
    const CHECK: &str = "ssl.endpoint.identification.algorithm";
    if let Some(check) = layers.take_even_empty(CHECK) {
        check.put(config, CHECK, if check.value.is_empty() { "none" } else { &check.value })?;
    }
    let inline = [
        ("ssl.truststore.certificates", "ssl.ca.pem"),
        ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
        ("ssl.keystore.key", "ssl.key.pem"),
    ];
    for (java, ours) in inline {
        if let Some(setting) = layers.take(java) {
            setting.put(config, ours, &with_line_ends(&setting)?)?;
        }
    }
    let password = layers.take("ssl.truststore.password").map(|password| password.value);
    if let Some(store) = layers.take("ssl.truststore.location") {
        trust(&store, &password.unwrap_or_default(), config)?;
    }
    let password = layers.take("ssl.keystore.password");
    layers.take("ssl.keystore.location").map_or(Ok(()), |store| identify(&store, password, config))
}

fn trust(store: &Setting, password: &str, config: &mut ClientConfig) -> Result<()> {
    let (bytes, path) = (read(store)?, &store.value);
    if is_pem(&bytes) {
        return store.put(config, "ssl.ca.location", path);
    }
    let certificates =
        truststore::certificates(&bytes, password).filter(|found| !found.is_empty()).ok_or_else(|| {
            store.error(format_args!("no certificate can be read from {path}")).remedy(format!(
            "check the store's password, or run `keytool -list -rfc -keystore {path} > ca.pem` and name ca.pem instead"
        ))
        })?;
    let pem: String = certificates.iter().map(|der| pem_block("CERTIFICATE", &STANDARD.encode(der))).collect();
    store.put(config, "ssl.ca.pem", &pem)
}

fn identify(store: &Setting, password: Option<Setting>, config: &mut ClientConfig) -> Result<()> {
    let (bytes, path) = (read(store)?, &store.value);
    if bytes.starts_with(&JKS_MAGIC) {
        return Err(store.error(format_args!("the key in the JKS store {path} cannot be read")).remedy(format!(
            "run `keytool -importkeystore -srckeystore {path} -destkeystore client.p12 -deststoretype PKCS12` \
             and name client.p12 instead"
        )));
    }
    if is_pem(&bytes) {
        store.put(config, "ssl.certificate.location", path)?;
        return store.put(config, "ssl.key.location", path);
    }
    let password = password.ok_or_else(|| store.error("a PKCS12 store needs ssl.keystore.password"))?;
    password.put(config, "ssl.keystore.password", &password.value)?;
    store.put(config, "ssl.keystore.location", path)
}

fn read(store: &Setting) -> Result<Vec<u8>> {
    if store.value.contains("-----BEGIN") {
        return Err(store.error("it holds PEM text, not a path").remedy("save the text in a file, and name that"));
    }
    files::read(Path::new(&store.value)).map_err(|error| error.at(&store.key))
}

fn is_pem(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).contains("-----BEGIN ")
}

/// A .properties file joins continued lines, and OpenSSL needs them apart.
fn with_line_ends(setting: &Setting) -> Result<String> {
    let block = |found: regex::Captures| pem_block(&found[1], &found[2].split_whitespace().collect::<String>());
    let pem: String = PEM_BLOCK.captures_iter(&setting.value).map(block).collect();
    if pem.is_empty() { Err(setting.error("it holds no PEM text")) } else { Ok(pem) }
}

fn pem_block(label: &str, base64: &str) -> String {
    let lines: Vec<_> = base64.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}
