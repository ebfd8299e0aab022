//! Keeps secrets out of messages and out of the REST API.

use std::sync::LazyLock;

use bqferry_model::Error;
use regex::Regex;

use super::{Properties, providers::REFERENCE, sasl};

const HIDDEN: &str = "[hidden]";
/// A shorter text is part of too many words, so it is replaced only where it is quoted.
const DISTINCTIVE_LENGTH: usize = 6;

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let words = r"pass(word|wd|phrase)|secret|token|jaas|user\.info|keyfile|authorization|(api|private|access).?key";
    Regex::new(&format!(r"(?i){words}|credentials?$|keystore\.key$|key\.pem$|oauthbearer\.config"))
        .expect("the pattern is ours")
});
static USER_INFO: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"://([^\s,]*)@").expect("the pattern is ours"));

/// Texts that may not be shown, each with what stands in for it. The longest come first.
#[derive(Clone, Default)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub(super) fn add(&mut self, secret: &str, stand_in: &str) {
        let secret = secret.trim();
        let mut spellings = vec![(format!("{secret:?}"), format!("{stand_in:?}"))];
        if secret.len() >= DISTINCTIVE_LENGTH {
            spellings.push((secret.into(), stand_in.into()));
        }
        if !secret.is_empty() {
            self.0.extend(spellings);
            self.0.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
        }
    }

    pub(super) fn add_setting(&mut self, name: &str, value: &str) {
        // An error about a key file has to name it.
        let is_path = name == "keyfile" && !value.contains(['{', '\n']);
        if SECRET_NAME.is_match(name) && !is_path {
            self.add(value, HIDDEN);
        }
        if name.ends_with(sasl::JAAS)
            && let Some(password) = sasl::Login::parse(value).and_then(|login| login.password)
        {
            self.add(&password, HIDDEN);
        }
        let in_urls = USER_INFO.captures_iter(value).filter_map(|found| Some(found.get(1)?.as_str()));
        for user_info in in_urls.chain(name.ends_with("user.info").then_some(value)) {
            self.add(user_info.split_once(':').map_or(user_info, |(_, password)| password), HIDDEN);
        }
    }

    pub fn scrub(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (secret, stand_in)| text.replace(secret, stand_in))
    }

    pub fn scrub_error(&self, Error { kind, message, remedy }: Error) -> Error {
        Error { kind, message: self.scrub(&message), remedy: remedy.map(|remedy| self.scrub(&remedy)) }
    }
}

/// The settings without their secrets. A reference to a provider is not one.
pub fn hide(written: &Properties) -> Properties {
    let shown = |name: &str, value: &str| {
        let is_reference = REFERENCE.find(value).is_some_and(|found| found.len() == value.len());
        match (SECRET_NAME.is_match(name) || value.contains("PRIVATE KEY")) && !is_reference && !value.is_empty() {
            true => HIDDEN.to_owned(),
            false => USER_INFO.replace_all(value, format!("://{HIDDEN}@")).into_owned(),
        }
    };
    written.iter().map(|(name, value)| (name, shown(name, value))).collect()
}
