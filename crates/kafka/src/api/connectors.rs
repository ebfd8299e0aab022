//! `/connectors`. In each process a connector has one task, number 0.

use std::{collections::BTreeSet, sync::Arc};

use axum::{
    Json,
    extract::{FromRequestParts, Path, Query, State},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use serde_json::{Map, Value, json};

use super::{Api, Refusal};
use crate::supervisor::{self, Handle, View};

type Parameters = Query<Vec<(String, String)>>;

/// The connector that the path names.
pub struct Named {
    handle: Arc<Handle>,
    view: View,
    worker_id: String,
}

impl FromRequestParts<Api> for Named {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Refusal> {
        let path = Path::<String>::from_request_parts(parts, api).await;
        let Path(name) = path.map_err(|cause| Refusal(StatusCode::BAD_REQUEST, cause.body_text()))?;
        let handle = api.supervisor.connectors.iter().find(|handle| handle.name == name);
        let handle = handle.ok_or_else(|| Refusal(StatusCode::NOT_FOUND, format!("Connector {name} not found")))?;
        Ok(Self::new(api, handle))
    }
}

impl Named {
    fn new(api: &Api, handle: &Arc<Handle>) -> Self {
        Self { handle: handle.clone(), view: handle.view(), worker_id: api.worker_id.clone() }
    }

    fn config(&self) -> Value {
        self.view.config.iter().collect()
    }

    fn for_each_task(&self, describe: impl FnOnce(Value) -> Value) -> Vec<Value> {
        let id = json!({"connector": self.handle.name, "task": 0});
        if matches!(self.view.state, supervisor::State::Stopped) { Vec::new() } else { vec![describe(id)] }
    }

    fn info(&self) -> Value {
        json!({"name": self.handle.name, "config": self.config(), "tasks": self.for_each_task(|id| id), "type": "sink"})
    }

    fn task_status(&self) -> Value {
        let mut task = json!({"id": 0, "state": state_name(&self.view.state), "worker_id": self.worker_id});
        if let supervisor::State::Failed(error) = &self.view.state {
            task["trace"] = error.to_string().into();
        }
        if let Some(why) = self.view.status().blocked {
            task["blocked"] = why.into();
        }
        task
    }

    fn status(&self) -> Value {
        let connector = json!({"state": state_name(&self.view.state), "worker_id": self.worker_id});
        let tasks = self.for_each_task(|_| self.task_status());
        json!({"name": self.handle.name, "connector": connector, "tasks": tasks, "type": "sink"})
    }
}

pub fn state_name(state: &supervisor::State) -> &'static str {
    use supervisor::State::*;
    match state {
        Starting => "RESTARTING",
        Running => "RUNNING",
        Paused => "PAUSED",
        Stopped => "STOPPED",
        Failed(_) => "FAILED",
    }
}

pub async fn list(State(api): State<Api>, Query(parameters): Parameters) -> Json<Value> {
    let expansions: Vec<_> = parameters.iter().filter(|(name, _)| name == "expand").map(|(_, what)| what).collect();
    let connectors = api.supervisor.connectors.iter();
    if expansions.is_empty() {
        return Json(connectors.map(|handle| handle.name.as_str()).collect());
    }
    let expand = |named: Named| -> Map<_, _> {
        let parts = expansions.iter().filter_map(|&what| match what.as_str() {
            "status" => Some((what.clone(), named.status())),
            "info" => Some((what.clone(), named.info())),
            _ => None,
        });
        parts.collect()
    };
    Json(connectors.map(|handle| (&handle.name, expand(Named::new(&api, handle)))).collect())
}

pub async fn info(named: Named) -> Json<Value> {
    Json(named.info())
}

pub async fn config(named: Named) -> Json<Value> {
    Json(named.config())
}

pub async fn status(named: Named) -> Json<Value> {
    Json(named.status())
}

pub async fn tasks(named: Named) -> Json<Vec<Value>> {
    Json(named.for_each_task(|id| json!({"id": id, "config": named.config()})))
}

pub async fn task_status(named: Named) -> Json<Value> {
    Json(named.task_status())
}

pub async fn topics(named: Named) -> Json<Value> {
    let topics: BTreeSet<_> = named.view.status().partitions.into_keys().map(|partition| partition.topic).collect();
    Json(json!({&named.handle.name: {"topics": topics}}))
}

pub async fn offsets(named: Named) -> Json<Value> {
    let offsets = named.view.status().partitions.into_iter().filter_map(|(partition, progress)| {
        let partition = json!({"kafka_topic": partition.topic, "kafka_partition": partition.number});
        Some(json!({"partition": partition, "offset": {"kafka_offset": progress.durable?}}))
    });
    Json(json!({"offsets": offsets.collect::<Value>()}))
}

pub async fn pause(named: Named) -> StatusCode {
    named.handle.set_paused(true);
    StatusCode::ACCEPTED
}

pub async fn resume(named: Named) -> StatusCode {
    named.handle.set_paused(false);
    StatusCode::ACCEPTED
}

pub async fn stop(named: Named) -> StatusCode {
    named.handle.stop();
    StatusCode::NO_CONTENT
}

pub async fn restart(mut named: Named, Query(parameters): Parameters) -> Response {
    let asked =
        |flag: &str| parameters.iter().any(|(name, value)| name == flag && !value.eq_ignore_ascii_case("false"));
    if !asked("onlyFailed") || matches!(named.view.state, supervisor::State::Failed(_)) {
        named.handle.restart();
    }
    named.view = named.handle.view();
    match asked("includeTasks") || asked("onlyFailed") {
        true => (StatusCode::ACCEPTED, Json(named.status())).into_response(),
        false => StatusCode::NO_CONTENT.into_response(),
    }
}
