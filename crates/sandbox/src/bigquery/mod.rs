//! BigQuery's REST API.

mod copy;
pub mod datasets;
mod destination;
mod extract;
pub mod insert_all;
pub mod jobs;
mod load;
mod query;
pub mod quotas;
pub mod results;
pub mod streaming;
pub mod tables;

use crate::error::{Error, Result};
use crate::rest::Call;
use crate::state::Caller;
use bqferry_sandbox_sql::{TableId, TableKind};
use serde_json::Value;

pub fn location_of(caller: &Caller, project: &str, dataset: &str) -> Option<String> {
    caller.catalog().dataset(project, dataset).ok().map(|dataset| dataset.location.clone())
}

/// A null value removes a label.
pub fn check_labels(labels: &Value) -> Result<()> {
    let labels = labels.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let is_letter = |letter: char| letter.is_alphabetic() && !letter.is_uppercase();
    let is_legal = |text: &str| {
        text.chars().count() <= 63 && text.chars().all(|c| is_letter(c) || c.is_numeric() || "_-".contains(c))
    };
    for (count, (key, value)) in labels.enumerate() {
        if count == 64 || !key.starts_with(is_letter) || !is_legal(key) || !value.as_str().is_some_and(is_legal) {
            return Err(Error::invalid(format!(
                "Label {key:?} with value {value} is invalid. There can be 64 labels, each part of at most 63 lowercase letters, digits, underscores and dashes."
            )));
        }
    }
    Ok(())
}

fn check_etag(call: &Call, etag: &str) -> Result<()> {
    match call.header("if-match").map(|given| given.trim_matches('"')) {
        Some(given) if given != etag && given != "*" => {
            Err(Error::new(412, "conditionNotMet", "Precondition check failed."))
        }
        _ => Ok(()),
    }
}

fn wrong_kind(id: &TableId, kind: TableKind) -> Error {
    Error::invalid(format!("{id} is not allowed for this operation because it is currently a {}.", kind.as_str()))
}

/// A copy of `resource` with only these keys.
fn pick(resource: &Value, keys: &[&str]) -> Value {
    let present = keys.iter().filter(|key| !resource[key].is_null());
    Value::Object(present.map(|key| (key.to_string(), resource[key].clone())).collect())
}

/// A time as REST carries it.
fn millis(micros: i64) -> String {
    (micros / 1000).to_string()
}
