//! From the settings of Java's Kafka clients to librdkafka's.

use std::{collections::BTreeMap, fmt::Display};

use bqferry_model::{Error, Result};
use rdkafka::{ClientConfig, error::KafkaError};

use super::{Connector, sasl, tls};

const BROKERS: &str = "bootstrap.servers";
const PROTOCOL: &str = "security.protocol";

const RENAMED: &[(&str, &str)] = &[
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.request.size", "message.max.bytes"),
    ("metadata.max.age.ms", "topic.metadata.refresh.interval.ms"),
];

/// These size the buffers and metrics of Java's clients, and change no result.
const TUNING: &[&str] = &[
    "auto.commit.interval.ms",
    "auto.include.jmx.reporter",
    "buffer.memory",
    "config.providers",
    "default.api.timeout.ms",
    "exclude.internal.topics",
    "max.block.ms",
    "max.poll.records",
    "metadata.max.idle.ms",
    "metric.reporters",
    "metrics.",
    "partitioner.",
    "socket.connection.setup.timeout.max.ms",
];

/// These would load code.
const PLUGINS: &[&str] = &["interceptor.classes", "plugin.library.paths", "ssl.engine.", "ssl.providers"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Consumer,
    /// For dead letters.
    Producer,
    Admin,
}

/// One client's settings under Java's names, each with the key that gave it.
#[derive(Default)]
pub(super) struct Layers(BTreeMap<String, Setting>);

pub(super) struct Setting {
    pub key: String,
    pub value: String,
}

impl Connector {
    /// Reads trust stores, and contacts nobody. Its `Debug` form holds secrets.
    pub fn client_config(&self, role: Role) -> Result<ClientConfig> {
        let (mut layers, mut config, name) = (self.layers(role), ClientConfig::new(), &self.name);
        let brokers = layers.take(BROKERS).ok_or_else(|| {
            Error::invalid(format!("{BROKERS}: it is missing"))
                .remedy(format!("give --worker FILE, or --set {BROKERS}=HOST:PORT"))
        })?;
        // Java ignores a protocol in front of a broker, and librdkafka would obey it.
        let brokers: Vec<_> =
            brokers.value.split(',').filter_map(|broker| broker.trim().rsplit("://").next()).collect();
        config.set(BROKERS, brokers.join(","));
        match role {
            Role::Consumer => config
                .set("client.id", format!("connector-consumer-{name}-0"))
                .set("group.id", format!("connect-{name}"))
                .set("auto.offset.reset", "earliest")
                .set("enable.auto.commit", "false"),
            Role::Producer => config.set("client.id", format!("connector-dlq-producer-{name}-0")),
            Role::Admin => config.set("client.id", format!("connector-dlq-adminclient-{name}-0")),
        };
        let protocol = layers.take(PROTOCOL).map_or(Ok("PLAINTEXT".into()), |protocol| {
            protocol.put(&mut config, PROTOCOL, &protocol.value).map(|()| protocol.value.to_ascii_uppercase())
        })?;
        match protocol.ends_with("SSL") {
            true => tls::translate(&mut layers, &mut config)?,
            false => layers.0.retain(|name, _| !name.starts_with("ssl.")),
        }
        match protocol.starts_with("SASL") {
            true => sasl::translate(&mut layers, &mut config)?,
            false => layers.0.retain(|name, _| !name.starts_with("sasl.")),
        }
        for (name, setting) in layers.0.iter().filter(|(_, setting)| !setting.value.is_empty()) {
            if let Some((name, value)) = translate(name, setting, role)? {
                setting.put(&mut config, name, &value)?;
            }
        }
        // An OpenSSL that is compiled in does not know where this system keeps its certificates.
        let trusts_some = ["ssl.ca.location", "ssl.ca.pem"].iter().any(|name| config.get(name).is_some());
        if cfg!(feature = "ssl-vendored") && protocol.ends_with("SSL") && !trusts_some {
            config.set("ssl.ca.location", "probe");
        }
        Ok(config)
    }

    /// The worker's connection, then its `consumer.*` or the like, then the connector's `consumer.override.*`.
    fn layers(&self, role: Role) -> Layers {
        let prefix = match role {
            Role::Consumer => "consumer.",
            Role::Producer => "producer.",
            Role::Admin => "admin.",
        };
        let mut layers = Layers::default();
        layers.add("", self.worker.iter().filter(|(name, _)| is_connection(name)));
        // `--set` puts the connector's keys among the worker's too, and `admin.listeners` is the REST server's.
        let is_client = |name: &str| !name.starts_with("override.") && !name.starts_with("listeners");
        layers.add(prefix, self.worker.under(prefix).iter().filter(|(name, _)| is_client(name)));
        let overrides = format!("{prefix}override.");
        layers.add(&overrides, self.properties.under(&overrides).iter());
        if role != Role::Consumer && layers.get(PROTOCOL).is_none() {
            // A config that tells only the consumer how to reach the cluster can still have dead letters.
            let consumer = self.layers(Role::Consumer);
            if layers.get(BROKERS).is_none_or(|brokers| Some(brokers) == consumer.get(BROKERS)) {
                layers.0.extend(consumer.0.into_iter().filter(|(name, _)| is_connection(name)));
            }
        }
        layers
    }
}

fn is_connection(name: &str) -> bool {
    name == BROKERS || name == PROTOCOL || name.starts_with("sasl.") || name.starts_with("ssl.")
}

/// librdkafka's name and value, if the setting has any bearing. Names that Java lacks are taken for librdkafka's own.
fn translate<'a>(name: &'a str, setting: &Setting, role: Role) -> Result<Option<(&'a str, String)>> {
    let among = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let value = setting.value.as_str();
    let (name, value) = match (name, value.to_ascii_lowercase().as_str()) {
        _ if among(TUNING) => return Ok(None),
        _ if among(PLUGINS) => return Err(setting.error("bqferry loads no plugins").remedy("remove it")),
        ("key.deserializer" | "value.deserializer" | "key.serializer" | "value.serializer", class)
            if class.starts_with("org.apache.kafka.common.serialization.bytearray") =>
        {
            return Ok(None);
        }
        ("enable.auto.commit" | "auto.commit.enable" | "enable.auto.offset.store", "false") => return Ok(None),
        ("enable.auto.commit" | "auto.commit.enable" | "enable.auto.offset.store", _) => {
            return Err(setting.error("offsets would move before their rows are safe").remedy("remove it"));
        }
        ("acks" | "request.required.acks", "0") => {
            return Err(setting.error("dead letters would be lost unnoticed").remedy("remove it"));
        }
        ("group.protocol", protocol) if protocol != "classic" => {
            return Err(setting.error("only the classic protocol is supported").remedy("remove it"));
        }
        ("partition.assignment.strategy", _) => return Ok(Some((name, assignors(setting)?))),
        ("auto.offset.reset", "none") => (name, "error"),
        ("send.buffer.bytes", _) => ("socket.send.buffer.bytes", if value == "-1" { "0" } else { value }),
        ("receive.buffer.bytes", _) => ("socket.receive.buffer.bytes", if value == "-1" { "0" } else { value }),
        ("connections.max.idle.ms", "-1") => (name, "0"),
        ("request.timeout.ms", _) if role != Role::Producer => ("socket.timeout.ms", value),
        _ => (RENAMED.iter().find(|(java, _)| *java == name).map_or(name, |(_, ours)| ours), value),
    };
    Ok(Some((name, value.into())))
}

/// librdkafka cannot mix the cooperative assignor with the others. In such a list Java does not cooperate either.
fn assignors(setting: &Setting) -> Result<String> {
    let named = setting.value.split(',').map(|class| match class.trim().rsplit('.').next().unwrap_or_default() {
        "RangeAssignor" | "range" => Ok("range"),
        "RoundRobinAssignor" | "roundrobin" => Ok("roundrobin"),
        "CooperativeStickyAssignor" | "cooperative-sticky" => Ok("cooperative-sticky"),
        other => Err(setting.error(format_args!("{other} is not supported")).remedy("remove it")),
    });
    let (cooperative, eager): (Vec<_>, Vec<_>) =
        named.collect::<Result<Vec<_>>>()?.into_iter().partition(|name| name.starts_with("cooperative"));
    Ok(if eager.is_empty() { cooperative } else { eager }.join(","))
}

impl Layers {
    fn add<'a>(&mut self, prefix: &str, settings: impl Iterator<Item = (&'a str, &'a str)>) {
        let setting = |name, value: &str| Setting { key: format!("{prefix}{name}"), value: value.trim().into() };
        self.0.extend(settings.map(|(name, value)| (name.to_owned(), setting(name, value))));
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|setting| setting.value.as_str()).filter(|value| !value.is_empty())
    }

    /// Removes a setting, and returns it unless it is empty.
    pub fn take(&mut self, name: &str) -> Option<Setting> {
        self.take_even_empty(name).filter(|setting| !setting.value.is_empty())
    }

    pub fn take_even_empty(&mut self, name: &str) -> Option<Setting> {
        self.0.remove(name)
    }
}

impl Setting {
    pub fn error(&self, cause: impl Display) -> Error {
        Error::invalid(format!("{}: {cause}", self.key))
    }

    /// Sets `name` on this setting's behalf, if librdkafka takes it.
    pub fn put(&self, config: &mut ClientConfig, name: &str, value: &str) -> Result<()> {
        match ClientConfig::new().set(name, value).create_native_config() {
            Ok(_) => {
                config.set(name, value);
                Ok(())
            }
            // The error's own text would add the value.
            Err(KafkaError::ClientConfig(_, cause, ..)) => {
                Err(self.error(format_args!("it cannot be honoured: {}", cause.trim())).remedy("change or remove it"))
            }
            Err(_) => Err(self.error("it holds a NUL character")),
        }
    }
}
