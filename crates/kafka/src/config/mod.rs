//! Connector and worker files.

mod clients;
mod files;
mod google;
mod properties;
mod providers;
mod sasl;
mod secrets;
#[cfg(test)]
mod tests;
mod tls;
mod truststore;

use std::path::Path;

use bqferry_model::Result;
pub use clients::Role;
pub use files::{connector_from_json, read_connector};
pub use properties::{Key, Properties};
pub use providers::has_reference;
pub use secrets::{Secrets, hide};

use self::providers::Providers;

pub const CLASS: &str = "com.wepay.kafka.connect.bigquery.BigQuerySinkConnector";

const NAME: Key = Key::new("name", "", "The connector's name; its consumer group is connect-NAME");
const CONNECTOR_CLASS: Key = Key::new("connector.class", CLASS, "The connector whose place is taken");

pub const KEYS: &[Key] = &[
    NAME,
    CONNECTOR_CLASS,
    google::KEY_SOURCE,
    google::KEYFILE,
    google::USE_CREDENTIALS_PROJECT,
    google::RETRIES,
    google::RETRY_WAIT,
];

/// A connector's settings, with `--set` applied and config providers resolved.
#[derive(Clone)]
pub struct Connector {
    pub name: String,
    /// The connector's keys. The worker's converter, with its options, stands in for one that it does not name.
    pub properties: Properties,
    /// The worker's keys.
    pub worker: Properties,
}

/// A connector, and what may be told of it.
#[derive(Clone)]
pub struct Definition {
    pub connector: Connector,
    /// Its keys as they were written, without secrets.
    pub shown: Properties,
    pub secrets: Secrets,
    /// What its author may not expect.
    pub notices: Vec<String>,
}

/// What all connectors of a process share.
pub struct Worker {
    pub properties: Properties,
    pub secrets: Secrets,
    /// `--set`, which wins over the worker's file and over each connector's.
    overrides: Vec<(String, String)>,
    providers: Providers,
}

impl Worker {
    pub fn load(file: Option<&Path>, overrides: Vec<(String, String)>) -> Result<Self> {
        let mut written = file.map(files::read_properties).transpose()?.unwrap_or_default();
        overrides.iter().for_each(|(name, value)| written.set(name, value));
        let (providers, mut secrets) = (Providers::declared_in(&written), Secrets::default());
        let properties = providers.resolve(&written, &mut secrets)?;
        Ok(Self { properties, secrets, overrides, providers })
    }

    /// Completes the keys that were written for a connector.
    pub fn define(&self, mut written: Properties) -> Result<Definition> {
        self.overrides.iter().for_each(|(name, value)| written.set(name, value));
        let (mut secrets, mut notices) = (self.secrets.clone(), Vec::new());
        let mut properties = self.providers.resolve(&written, &mut secrets)?;
        for converter in ["key.converter", "value.converter"] {
            if properties.get(converter).is_none() && self.properties.get(converter).is_some() {
                properties = self.lend(converter, &properties, &mut notices);
            }
        }
        let name = properties.require(NAME.name)?.to_owned();
        if name.contains(char::is_control) {
            return Err(properties.error(NAME.name, "it holds a control character"));
        }
        if let Some(class) = properties.get(CONNECTOR_CLASS.name).filter(|class| !is_our_class(class)) {
            let error = properties.error(CONNECTOR_CLASS.name, format_args!("{class:?} is not the BigQuery sink"));
            return Err(secrets.scrub_error(error.remedy(format_args!("bqferry takes the place of {CLASS} alone"))));
        }
        let connector = Connector { name, properties, worker: self.properties.clone() };
        Ok(Definition { connector, shown: hide(&written), secrets, notices })
    }

    /// As in Connect, a converter's options come from the file that names the converter.
    fn lend(&self, converter: &str, own: &Properties, notices: &mut Vec<String>) -> Properties {
        let belongs = |name: &str| name.strip_prefix(converter).is_some_and(|x| x.is_empty() || x.starts_with('.'));
        for (name, value) in own.iter() {
            if name != converter && belongs(name) && self.properties.verbatim(name) != Some(value) {
                notices.push(format!("{name} is ignored, as Connect ignores it, because {converter} is the worker's"));
            }
        }
        let lent = self.properties.iter().filter(|(name, _)| belongs(name));
        own.iter().filter(|(name, _)| !belongs(name)).chain(lent).collect()
    }
}

/// Connect also knows a class by its last word, with or without `Connector`.
pub fn is_our_class(class: &str) -> bool {
    matches!(class.rsplit('.').next(), Some("BigQuerySinkConnector" | "BigQuerySink"))
}
