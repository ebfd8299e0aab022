//! Reads settings from JSON and from Java's .properties. No error quotes a file, which may hold secrets.

use std::{fs::File, io::Read, path::Path};

use bqferry_model::{Error, Result};
use java_properties::PropertiesIter;
use serde_json::Value;

use super::Properties;

const LARGEST_FILE: u64 = 4 << 20;

/// A file of settings, keys or certificates.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::io(format_args!("cannot read {}", path.display()), cause))?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(Error::invalid(format!("{} is too large to hold settings", path.display())));
    }
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

pub(super) fn read_properties(path: &Path) -> Result<Properties> {
    let bytes = read(path)?;
    let encoding = if str::from_utf8(&bytes).is_ok() { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
    let mut properties = Properties::default();
    let read =
        PropertiesIter::new_with_encoding(&bytes[..], encoding).read_into(|key, value| properties.set(key, value));
    read.map_err(|cause| {
        let line = cause.line_number().map_or(String::new(), |line| format!(", line {line}"));
        Error::invalid(format!("{}{line}: it is not a valid property", path.display()))
            .remedy("write KEY=VALUE, and double each backslash")
    })?;
    Ok(properties)
}

/// JSON, or the .properties of a standalone Connect worker.
pub fn read_connector(path: &Path) -> Result<Properties> {
    if path.extension().is_some_and(|extension| extension == "properties") {
        return read_properties(path);
    }
    connector_from_json(&read(path)?).map_err(|error| error.at(path.display()))
}

/// A flat object, or `{"name": ..., "config": {...}}`.
pub fn connector_from_json(text: &[u8]) -> Result<Properties> {
    let remedy = r#"write the connector's config as {"name": "...", "topics": "...", ...}"#;
    let document: Value = serde_json::from_slice(text).map_err(|cause| {
        Error::invalid(format!("it is not valid JSON at line {}, column {}", cause.line(), cause.column()))
            .remedy(remedy)
    })?;
    let config = document.get("config").unwrap_or(&document).as_object();
    let config = config.ok_or_else(|| Error::invalid("the config is not a JSON object").remedy(remedy))?;
    let mut properties: Properties =
        config.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, text_of(value))).collect();
    match (document["name"].as_str(), properties.verbatim("name")) {
        (Some(outer), Some(inner)) if outer != inner => {
            return Err(properties.error("name", format_args!("it is {outer:?} outside `config` and {inner:?} inside")));
        }
        (Some(outer), _) => properties.set("name", outer),
        (None, _) => {}
    }
    Ok(properties)
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text_of).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
