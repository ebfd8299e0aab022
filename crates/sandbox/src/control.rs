//! The control API under `/sandbox/`.

use crate::auth::Denial;
use crate::error::{Error, Result};
use crate::faults::Fault;
use crate::rest::{self, Call, Reply};
use crate::sign_in;
use crate::{grpc, routes};
use http::request::Parts;
use serde::Deserialize;
use serde_json::json;
use std::time::Duration;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Advance {
    advance_seconds: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Release {
    #[serde(default)]
    drop: bool,
}

const CENTURY_SECONDS: f64 = 3.2e9;

pub async fn answer(head: &Parts, call: &Call) -> Result<Reply> {
    let state = &call.caller.state;
    let (method, name) = (head.method.as_str(), head.uri.path().trim_start_matches("/sandbox/"));
    match (method, name) {
        ("POST", "settings") => {
            let mut settings = state.settings.lock();
            let mut merged = json!(*settings);
            for (key, value) in call.json.as_object().into_iter().flatten() {
                merged[key] = value.clone();
            }
            *settings = serde_json::from_value(merged).map_err(|error| Error::invalid(error.to_string()))?;
        }
        ("POST", "clock") => match call.parse::<Advance>()?.advance_seconds {
            seconds @ 0.0..CENTURY_SECONDS => state.warehouse.clock.advance((seconds * 1e6) as i64),
            _ => return Err(Error::invalid("advance_seconds must lie between zero and a century")),
        },
        ("POST", "deny") => state.denials.lock().push(call.parse::<Denial>()?),
        ("POST", "faults") => state.faults.list.lock().push(read_fault(call)?),
        ("POST", "release") => state.faults.release(!call.parse::<Release>()?.drop),
        ("POST", "keys") => return sign_in::mint_key(call).map(rest::ok),
        ("GET", "sign-ins") => return Ok(rest::ok(json!(state.accounts.lock().issued))),
        ("DELETE", "deny") => state.denials.lock().clear(),
        ("DELETE", "faults") => state.faults.list.lock().clear(),
        ("DELETE", "stats") => *state.stats.lock() = Default::default(),
        ("DELETE", "log") => state.log.entries.lock().clear(),
        ("GET", "settings" | "clock" | "faults" | "held" | "stats" | "log") => {}
        _ => return Err(Error::not_found(format!("The control API has no {method} /sandbox/{name}"))),
    }
    Ok(rest::ok(match name {
        "settings" => json!(*state.settings.lock()),
        "clock" => json!({"now_micros": state.now()}),
        "faults" => json!({"faults": *state.faults.list.lock()}),
        "held" => {
            let patience = Duration::from_secs(call.number::<u32>("wait_seconds")?.unwrap_or(0).into());
            json!({"held": state.faults.held(patience).await})
        }
        "stats" => json!(*state.stats.lock()),
        "log" => json!({"entries": *state.log.entries.lock()}),
        _ => json!({}),
    }))
}

/// A misspelt fault would never strike, and its test would pass for nothing.
fn read_fault(call: &Call) -> Result<Fault> {
    let fault: Fault = call.parse()?;
    if !routes::is_operation(|operation| fault.names(operation)) {
        return Err(Error::invalid(format!("No operation is named {}", fault.operation.unwrap_or_default())));
    }
    match &fault.code {
        Some(name) if grpc::code_named(name).is_none() => Err(Error::invalid(format!("No gRPC code is named {name}"))),
        _ => Ok(fault),
    }
}
