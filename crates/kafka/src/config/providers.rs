//! Config providers: `${provider:path:key}` and `${provider:key}` in a value.

use std::{
    path::{Component, Path},
    sync::LazyLock,
};

use bqferry_model::{Error, Result};
use regex::Regex;

use super::{Properties, Secrets, files};

const PACKAGE: &str = "org.apache.kafka.common.config.provider";

pub(super) static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([^}]*?):(?:([^}]*?):)?([^}]*?)\}").expect("the pattern is ours"));

/// The worker's keys, which declare the providers.
pub(super) struct Providers(Properties);

impl Providers {
    pub fn declared_in(worker: &Properties) -> Self {
        Self(worker.clone())
    }

    /// The same keys with each reference replaced. `secrets` learns what must not be shown of them.
    pub fn resolve(&self, written: &Properties, secrets: &mut Secrets) -> Result<Properties> {
        let mut resolved = Properties::default();
        for (name, text) in written.iter() {
            let (mut value, mut copied) = (String::new(), 0);
            for found in REFERENCE.captures_iter(text) {
                let (reference, path) = (found.get_match(), found.get(2).map_or("", |path| path.as_str()));
                let given = self.look_up(&found[1], path, &found[3]).map_err(|error| error.at(name))?;
                secrets.add(&given, reference.as_str());
                value.extend([&text[copied..reference.start()], &given]);
                copied = reference.end();
            }
            value.push_str(&text[copied..]);
            secrets.add_setting(name, &value);
            resolved.set(name, value);
        }
        Ok(resolved)
    }

    fn look_up(&self, provider: &str, path: &str, key: &str) -> Result<String> {
        if !self.0.list("config.providers").contains(&provider) {
            return Err(Error::invalid(format!("the config provider `{provider}` is not declared")).remedy(format!(
                "give the worker config.providers={provider}, and config.providers.{provider}.class={PACKAGE}.\
                 FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider"
            )));
        }
        let settings = self.0.under(&format!("config.providers.{provider}."));
        let class = settings.get("class").ok_or_else(|| settings.error("class", "the worker lacks it"))?;
        let missing =
            |place: &str| Error::invalid(format!("the config provider `{provider}` finds no {key} in {place}"));
        match class.strip_prefix(PACKAGE).unwrap_or_default() {
            ".FileConfigProvider" => {
                let file = files::read_properties(allowed(&settings, Path::new(path))?)?;
                file.verbatim(key).map(String::from).ok_or_else(|| missing(path))
            }
            ".DirectoryConfigProvider" => {
                let file = allowed(&settings, Path::new(path))?.join(key);
                if key.contains('/') || !file.is_file() {
                    return Err(missing(path));
                }
                String::from_utf8(files::read(&file)?)
                    .map_err(|_| Error::invalid(format!("{} is not UTF-8 text", file.display())))
            }
            ".EnvVarConfigProvider" => {
                const ALLOWLIST: &str = "param.allowlist.pattern";
                let pattern = Regex::new(&format!("^(?:{})$", settings.get(ALLOWLIST).unwrap_or(".*")));
                if !pattern.map_err(|cause| settings.error(ALLOWLIST, cause))?.is_match(key) {
                    return Err(settings.error(ALLOWLIST, format_args!("it does not allow {key}")));
                }
                std::env::var(key).ok().filter(|_| path.is_empty()).ok_or_else(|| missing("the environment"))
            }
            _ => Err(settings.error("class", format_args!("{class} is not supported")).remedy(format!(
                "use FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider of {PACKAGE}"
            ))),
        }
    }
}

fn allowed<'a>(settings: &Properties, path: &'a Path) -> Result<&'a Path> {
    const ALLOWED: &str = "param.allowed.paths";
    let (roots, climbs) = (settings.list(ALLOWED), path.components().any(|part| part == Component::ParentDir));
    match roots.is_empty() || !climbs && roots.iter().any(|root| path.starts_with(root)) {
        true => Ok(path),
        false => Err(settings.error(ALLOWED, format_args!("it does not allow {}", path.display()))),
    }
}

pub fn has_reference(value: &str) -> bool {
    REFERENCE.is_match(value)
}
