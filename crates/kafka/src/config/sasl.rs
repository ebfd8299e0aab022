//! SASL's mechanism, and the user and password in `sasl.jaas.config`.

use std::sync::LazyLock;

use bqferry_model::{Error, Result};
use rdkafka::ClientConfig;
use regex::Regex;

use super::clients::Layers;

pub(super) const JAAS: &str = "sasl.jaas.config";
const MECHANISM: &str = "sasl.mechanism";
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
const EXAMPLE: &str = r#"org.apache.kafka.common.security.plain.PlainLoginModule required username="U" password="P";"#;

const OPTION: &str = r#"([\w.$-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"']+))"#;
static OPTIONS: LazyLock<Regex> = LazyLock::new(|| Regex::new(OPTION).expect("the pattern is ours"));
static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = format!(r"^\s*([\w.$]+)\s+(?i:required|requisite|sufficient|optional)((?:\s+{OPTION})*)\s*;?\s*$");
    Regex::new(&pattern).expect("the pattern is ours")
});

pub(super) struct Login {
    module: String,
    username: Option<String>,
    pub password: Option<String>,
    is_token: bool,
}

impl Login {
    pub fn parse(jaas: &str) -> Option<Self> {
        let entry = ENTRY.captures(jaas)?;
        let option = |name: &str| {
            let found = OPTIONS.captures_iter(&entry[2]).filter(|option| &option[1] == name).last()?;
            (2..=4).find_map(|group| found.get(group)).map(|value| unescape(value.as_str()))
        };
        Some(Self {
            module: entry[1].rsplit('.').next()?.into(),
            username: option("username"),
            password: option("password"),
            is_token: option("tokenauth").is_some_and(|value| value.eq_ignore_ascii_case("true")),
        })
    }
}

fn unescape(quoted: &str) -> String {
    let mut characters = quoted.chars();
    let next = || match characters.next()? {
        '\\' => characters.next().map(|escaped| match escaped {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            itself => itself,
        }),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}

pub(super) fn translate(layers: &mut Layers, config: &mut ClientConfig) -> Result<()> {
    let supported = format!("use one of {}", MECHANISMS.join(", "));
    let named = [MECHANISM, "sasl.mechanisms"].map(|name| layers.take(name)).into_iter().flatten().next();
    if let Some(named) = named.as_ref().filter(|named| !MECHANISMS.contains(&named.value.as_str())) {
        return Err(named.error(format_args!("{} is not supported", named.value)).remedy(supported));
    }
    let mut mechanism = named.as_ref().map(|named| named.value.as_str());
    match (layers.take(JAAS), layers.take("sasl.username"), layers.take("sasl.password")) {
        (_, Some(username), Some(password)) => {
            username.put(config, "sasl.username", &username.value)?;
            password.put(config, "sasl.password", &password.value)?;
        }
        (Some(jaas), ..) => {
            let malformed = |cause| jaas.error(cause).remedy(format_args!("write it like {EXAMPLE}"));
            let login = Login::parse(&jaas.value).ok_or_else(|| malformed("it is not one JAAS entry"))?;
            match login.module.as_str() {
                _ if login.is_token => return Err(jaas.error("delegation tokens are not supported").remedy(supported)),
                "PlainLoginModule" => mechanism = mechanism.or(Some("PLAIN")),
                "ScramLoginModule" => {}
                other => return Err(jaas.error(format_args!("{other} is not supported")).remedy(supported)),
            }
            jaas.put(config, "sasl.username", &login.username.ok_or_else(|| malformed("it has no username"))?)?;
            jaas.put(config, "sasl.password", &login.password.ok_or_else(|| malformed("it has no password"))?)?;
        }
        _ => {
            return Err(
                Error::invalid(format!("{JAAS}: it is missing")).remedy(format_args!("write it like {EXAMPLE}"))
            );
        }
    }
    let missing = || Error::invalid(format!("{MECHANISM}: it is missing")).remedy(&supported);
    config.set(MECHANISM, mechanism.ok_or_else(missing)?);
    // It means nothing to these mechanisms, yet many files have it.
    layers.take("sasl.kerberos.service.name");
    Ok(())
}
