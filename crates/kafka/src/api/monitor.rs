//! `/health` and `/metrics`.

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use serde_json::json;

use super::{Api, connectors::state_name};
use crate::supervisor;

type Labels = Vec<(&'static str, String)>;

/// A connector that was paused or stopped on request is healthy.
pub async fn health(State(api): State<Api>) -> impl IntoResponse {
    let (mut failed, mut blocked) = (Vec::new(), Vec::new());
    for handle in &api.supervisor.connectors {
        let view = handle.view();
        match &view.state {
            supervisor::State::Failed(error) => failed.push(error.to_string()),
            _ => blocked.extend(view.status().blocked.map(|why| format!("{}: {why}", handle.name))),
        }
    }
    let (code, status, message) = match (failed.is_empty(), blocked.is_empty()) {
        (true, true) => (StatusCode::OK, "healthy", "No connector is failed or blocked".into()),
        (true, false) => (StatusCode::SERVICE_UNAVAILABLE, "blocked", blocked.join("; ")),
        (false, _) => (StatusCode::SERVICE_UNAVAILABLE, "failed", [failed, blocked].concat().join("; ")),
    };
    (code, Json(json!({"status": status, "message": message})))
}

pub async fn metrics(State(api): State<Api>) -> impl IntoResponse {
    let mut registry = Registry::with_prefix("bqferry_kafka");
    let [read, written, rejected, skipped] = [
        ("records_read", "Records consumed"),
        ("rows_written", "Rows that are safe in BigQuery"),
        ("records_rejected", "Dead letters, and records that errors.tolerance let pass"),
        ("records_skipped", "Filtered records, and tombstones that delete nothing"),
    ]
    .map(|(name, help)| {
        let family = Family::<Labels, Counter>::default();
        registry.register(name, help, family.clone());
        family
    });
    let [state, blocked, lag, offset] = [
        ("connector_state", "1 for the state that the connector is in"),
        ("blocked", "1 while the connector runs but cannot deliver"),
        ("lag", "Offsets of a partition that are not yet safe in BigQuery"),
        ("durable_offset", "Every record before this offset is safe in BigQuery"),
    ]
    .map(|(name, help)| {
        let family = Family::<Labels, Gauge>::default();
        registry.register(name, help, family.clone());
        family
    });
    for handle in &api.supervisor.connectors {
        let (view, connector) = (handle.view(), vec![("connector", escape(&handle.name))]);
        let (status, with) = (view.status(), |more: &[(&'static str, String)]| [&connector[..], more].concat());
        read.get_or_create(&connector).inc_by(status.records_read);
        written.get_or_create(&connector).inc_by(status.rows_written);
        rejected.get_or_create(&connector).inc_by(status.records_rejected);
        skipped.get_or_create(&connector).inc_by(status.records_skipped);
        state.get_or_create(&with(&[("state", state_name(&view.state).into())])).set(1);
        blocked.get_or_create(&connector).set(status.blocked.is_some().into());
        for (partition, progress) in status.partitions {
            let labels = with(&[("topic", escape(&partition.topic)), ("partition", partition.number.to_string())]);
            if let Some(durable) = progress.durable {
                offset.get_or_create(&labels).set(durable);
            }
            if let (Some(durable), Some(end)) = (progress.durable.or(progress.start), progress.end) {
                lag.get_or_create(&labels).set((end - durable).max(0));
            }
        }
    }
    let mut page = String::new();
    text::encode(&mut page, &registry).expect("a string takes any text");
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page)
}

/// The library writes a label's value as it is.
fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}
