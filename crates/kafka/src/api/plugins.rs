//! `/connector-plugins`: the settings, and the validation of a config that is not running.

use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
};
use bqferry_model::Error;
use serde_json::{Value, json};

use super::{Api, Refusal};
use crate::{
    config::{self, CLASS, Key, Properties},
    delivery, records,
};

const CLASS_KEY: &str = "connector.class";
const GROUP: &str = "Common";

fn keys() -> impl Iterator<Item = &'static Key> {
    [config::KEYS, delivery::KEYS, records::KEYS].into_iter().flatten()
}

fn definition(key: &Key) -> Value {
    let kind = match key.default {
        "true" | "false" => "BOOLEAN",
        number if number.parse::<i64>().is_ok() => "LONG",
        _ => "STRING",
    };
    let default = Some(key.default).filter(|default| !default.is_empty());
    json!({"name": key.name, "type": kind, "default_value": default, "documentation": key.help, "group": GROUP})
}

fn check_class(class: &str) -> Result<(), Refusal> {
    let unknown = || Refusal(StatusCode::NOT_FOUND, format!("Unknown plugin {class}"));
    config::is_our_class(class).then_some(()).ok_or_else(unknown)
}

pub async fn list() -> Json<Value> {
    Json(json!([{"class": CLASS, "type": "sink", "version": env!("CARGO_PKG_VERSION")}]))
}

pub async fn definitions(Path(class): Path<String>) -> Result<Json<Value>, Refusal> {
    check_class(&class).map(|()| Json(keys().map(definition).collect()))
}

/// Makes the checks of start-up, which end at the first fault.
pub async fn validate(State(api): State<Api>, Path(class): Path<String>, body: Bytes) -> Result<Json<Value>, Refusal> {
    check_class(&class)?;
    let written =
        config::connector_from_json(&body).map_err(|error| Refusal(StatusCode::BAD_REQUEST, error.to_string()))?;
    let (host, shown, posted) = (api.supervisor.host.clone(), config::hide(&written), written.clone());
    let check = move || host.worker.define(posted).and_then(|definition| host.check(&definition)).err();
    let error = tokio::task::spawn_blocking(check).await;
    let error = error.map_err(|_| Refusal(StatusCode::INTERNAL_SERVER_ERROR, "The check failed".into()))?;
    let fault = error.map(|error| blame(&error, &written));
    let undeclared = fault.iter().map(|(name, _)| name).filter(|name| keys().all(|key| key.name != *name));
    let entry = |name: &str, definition: Value| {
        let errors: Vec<_> = fault.iter().filter(|(at, _)| at == name).map(|(_, message)| message).collect();
        let value = json!({"name": name, "value": shown.verbatim(name), "recommended_values": [], "errors": errors, "visible": true});
        json!({"definition": definition, "value": value})
    };
    let declared = keys().map(|key| entry(key.name, definition(key)));
    let configs: Value =
        declared.chain(undeclared.map(|name| entry(name, json!({"name": name, "group": GROUP})))).collect();
    Ok(Json(json!({"name": CLASS, "error_count": fault.iter().count(), "groups": [GROUP], "configs": configs})))
}

/// The key that the error starts with, else the class; and the message.
fn blame(error: &Error, written: &Properties) -> (String, String) {
    let name = error.message.split_once(": ").map(|(name, _)| name).filter(|name| !name.contains(' '));
    // A message may quote a part of a value, even inside a key such as `transforms.PART.type`. That would let any
    // caller read what a provider holds.
    let provided = || written.iter().filter(|(_, value)| config::has_reference(value)).map(|(key, _)| key);
    let is_about = |key: &&str| error.message.strip_prefix(key).is_some_and(|rest| rest.starts_with(['.', ':']));
    let is_plain = |name| written.verbatim(name).is_some() || keys().any(|key| key.name == name);
    match (provided().find(is_about), name) {
        (Some(key), _) => (key.into(), format!("{key}: its config provider gives no valid value")),
        (None, Some(name)) if is_plain(name) => (name.into(), error.to_string()),
        _ if provided().next().is_none() => (name.unwrap_or(CLASS_KEY).into(), error.to_string()),
        _ => (CLASS_KEY.into(), "the fault could quote a provider's value; bqferry kafka --dry-run shows it".into()),
    }
}
