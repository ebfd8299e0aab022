//! `${name}` in a job file's values, from `--arg` and the environment.

use std::{collections::BTreeMap, sync::Mutex};

use bqferry_model::{Error, Result};

use crate::secrets::Secrets;

pub struct Variables {
    args: BTreeMap<String, String>,
    /// What has been taken from the environment for options that say what to copy.
    taken: Mutex<BTreeMap<String, String>>,
    /// All that has been taken from it. A mistake in the file shows such a value by its name.
    pub from_environment: Secrets,
}

impl Variables {
    pub fn new(args: &[(String, String)]) -> Self {
        Self { args: args.iter().cloned().collect(), taken: Mutex::default(), from_environment: Secrets::default() }
    }

    pub fn arg(&self, name: &str) -> Option<&str> {
        self.args.get(name).map(String::as_str)
    }

    /// An empty variable counts as unset. Values that only say how to connect may change between attempts at a run.
    pub fn get(&self, name: &str, connects: bool) -> Option<String> {
        if let Some(value) = self.arg(name) {
            return Some(value.into());
        }
        let value = environment(name)?;
        self.from_environment.add(&value, &format!("${{{name}}}"));
        if !connects {
            self.taken.lock().expect("no holder panics").insert(name.into(), value.clone());
        }
        Some(value)
    }

    /// Tells this run from one of the same file with other values.
    pub fn identity(&self) -> String {
        serde_json::json!([self.args, *self.taken.lock().expect("no holder panics")]).to_string()
    }

    /// A value is put in as text, and not searched again.
    pub fn expand(&self, text: &str, connects: bool) -> Result<String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                rest = after;
                continue;
            }
            let malformed = || {
                Error::invalid("a ${ starts no variable")
                    .remedy("write ${name} or ${name:-default}, or $${ for the two characters")
            };
            let (inside, after) = after.split_once('}').ok_or_else(malformed)?;
            let (name, default) =
                inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
            let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
            if !is_name || inside.contains("${") {
                return Err(malformed());
            }
            let value = self.get(name, connects).or(default.map(String::from)).ok_or_else(|| unset(name))?;
            expanded.extend([before, &value]);
            rest = after;
        }
        Ok(expanded + rest)
    }
}

pub fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn unset(name: &str) -> Error {
    Error::invalid(format!("${{{name}}} has no value"))
        .remedy(format!("add --arg {name}=VALUE, or set it in the environment"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_go_in_as_text() {
        let variables = Variables::new(&[("a".into(), "${a}: [x]".into())]);
        let expand = |text| variables.expand(text, false);
        assert_eq!(expand("<${a}> ${no.such:-1:2} $${a} $5").unwrap(), "<${a}: [x]> 1:2 ${a} $5");
        for text in ["${no.such}", "${a", "${}", "${a b}", "${no.such:-${a}}"] {
            assert!(expand(text).is_err(), "{text}");
        }
    }
}
