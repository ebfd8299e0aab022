//! The settings of a run, from files and the environment.

mod about;
mod settings;

use std::{collections::HashMap, path::PathBuf};

use bqferry_model::{DatasetRef, Error, Result};
use serde_json::{Map, Value};

pub use self::about::{AboutFormat, about};
use self::settings::{IGNORED, REQUIRED, SETTINGS, Setting};

const ENVIRONMENT_PREFIX: &str = "TARGET_BIGQUERY_";

/// The values that the user gave, checked. Accessors take a name from the list of settings.
#[derive(Clone, Default)]
pub struct Config {
    given: HashMap<&'static str, Value>,
    pub unknown: Vec<String>,
}

impl Config {
    /// Later files replace earlier ones' top-level keys. `ENV` among them puts the environment over all.
    pub fn load(sources: &[PathBuf]) -> Result<Self> {
        let (environment, files): (Vec<_>, Vec<_>) = sources.iter().partition(|path| path.as_os_str() == "ENV");
        let mut keys = Map::new();
        for path in files {
            let text = std::fs::read_to_string(path)
                .map_err(|cause| Error::io(format_args!("cannot read the config {}", path.display()), cause))?;
            let refuse = |cause| Error::invalid(format!("the config {} is not a JSON object{cause}", path.display()));
            match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
                Ok(Value::Object(object)) => keys.extend(object),
                Ok(_) => return Err(refuse(String::new())),
                Err(cause) => return Err(refuse(format!(": {cause}"))),
            }
        }
        if !environment.is_empty() {
            keys.extend(from_environment()?);
        }
        Self::of(keys)
    }

    pub fn of(keys: Map<String, Value>) -> Result<Self> {
        let mut config = Self::default();
        keys.into_iter().try_for_each(|(name, value)| config.set(name, value))?;
        match REQUIRED.iter().find(|name| !config.given.contains_key(*name)) {
            Some(name) => Err(Error::invalid(format!("the setting `{name}` is missing")).remedy(format!(
                "put it in the file that --config names, or set {ENVIRONMENT_PREFIX}{} and pass --config ENV",
                name.to_uppercase()
            ))),
            None => Ok(config),
        }
    }

    fn set(&mut self, name: String, value: Value) -> Result<()> {
        // The value is not shown, since it may be a secret.
        let refuse = |expected| Error::invalid(format!("the setting `{name}` must be {expected}"));
        if value.is_null() || value == "" || IGNORED.contains(&&*name) {
            return Ok(());
        }
        if let Some(setting) = Setting::named(&name) {
            self.given.insert(setting.name, setting.kind.check(value).map_err(refuse)?);
        } else if SETTINGS.iter().any(|setting| setting.name.starts_with(&format!("{name}."))) {
            let members = settings::Kind::Object.check(value).map_err(refuse)?;
            for (member, value) in members.as_object().into_iter().flatten() {
                self.set(format!("{name}.{member}"), value.clone())?;
            }
        } else {
            self.unknown.push(name);
        }
        Ok(())
    }

    pub fn is_given(&self, name: &str) -> bool {
        self.given.contains_key(declared(name).name)
    }

    /// What was given, else the default, else null.
    pub fn value(&self, name: &str) -> Value {
        self.given.get(name).cloned().or_else(|| declared(name).default()).unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.value(name) == true
    }

    pub fn given_flag(&self, name: &str) -> Option<bool> {
        self.is_given(name).then(|| self.flag(name))
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.value(name).as_str().map(String::from)
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.value(name).as_u64().map(|number| number as usize)
    }

    pub fn names(&self, name: &str) -> Vec<String> {
        serde_json::from_value(self.value(name)).unwrap_or_default()
    }

    /// The last pattern that matches decides, and `!` negates it.
    pub fn selects(&self, name: &str, stream: &str) -> bool {
        let verdict = |pattern: &String| match pattern.strip_prefix('!') {
            Some(pattern) => matches(pattern, stream).then_some(false),
            None => matches(pattern, stream).then_some(true),
        };
        self.names(name).iter().rev().find_map(verdict).unwrap_or_else(|| self.flag(name))
    }

    pub fn dataset(&self) -> Result<DatasetRef> {
        let [project, dataset] = REQUIRED.map(|name| self.text(name).unwrap_or_default());
        let parsed = format!("bq://{project}/{dataset}").parse::<DatasetRef>();
        parsed.map_err(|error| error.remedy("check the settings `project` and `dataset`"))
    }
}

fn declared(name: &str) -> &'static Setting {
    Setting::named(name).expect("the code names only declared settings")
}

/// Python's fnmatch, where two stars are as good as one and a broken pattern is plain text.
pub fn matches(pattern: &str, name: &str) -> bool {
    let mut chars: Vec<char> = pattern.chars().collect();
    chars.dedup_by(|one, other| (*one, *other) == ('*', '*'));
    pattern == name || glob::Pattern::new(&String::from_iter(chars)).is_ok_and(|pattern| pattern.matches(name))
}

/// Top-level keys, from the variables or else from `.env`.
fn from_environment() -> Result<Map<String, Value>> {
    let in_file: HashMap<String, String> = match dotenvy::dotenv_iter().and_then(Iterator::collect) {
        Err(error) if error.not_found() => HashMap::new(),
        // The library's message would quote the line.
        read => read.map_err(|_| Error::invalid("cannot read .env").remedy("write each line as NAME='value'"))?,
    };
    let entry = |setting: &Setting| {
        let key = setting.name.split('.').next()?;
        let variable = format!("{ENVIRONMENT_PREFIX}{}", key.to_uppercase());
        let value = std::env::var(&variable).ok().or_else(|| in_file.get(&variable).cloned())?;
        Some((key.into(), value.into()))
    };
    Ok(SETTINGS.iter().filter_map(entry).collect())
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    pub fn config(mut keys: Value) -> Result<Config> {
        (keys["project"], keys["dataset"]) = ("p".into(), "d".into());
        Config::of(serde_json::from_value(keys).unwrap())
    }

    #[test]
    fn a_selection_is_a_flag_a_list_or_their_text() {
        let streams = ["ab", "ac", "log_a"];
        for (upsert, expected) in [
            (json!(null), [true; 3]),
            (json!("False"), [false; 3]),
            (json!([]), [false; 3]),
            (json!(["*", "!log_*"]), [true, true, false]),
            (json!(["!log_*", "**"]), [true; 3]),
            (json!("a*, !ab"), [false, true, false]),
            (json!(r#"["a[b]"]"#), [true, false, false]),
        ] {
            let config = config(json!({"upsert": upsert})).unwrap();
            assert_eq!(streams.map(|stream| config.selects("upsert", stream)), expected, "{upsert}");
        }
    }

    #[test]
    fn a_wrong_value_is_named_but_not_shown() {
        let refusal = |keys| config(keys).err().unwrap().message;
        assert_eq!(refusal(json!({"credentials_json": ["hush"]})), "the setting `credentials_json` must be JSON text");
        assert!(refusal(json!({"options": {"max_workers": 0}})).starts_with("the setting `options.max_workers` must"));
        assert!(refusal(json!({"method": "fast"})).contains("one of batch_job, storage_write_api"));
        assert_eq!(config(json!({"upsrt": true, "load_method": "x"})).unwrap().unknown, ["upsrt"]);
    }
}
