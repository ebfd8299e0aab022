//! A job's life: admission, running in the background, and its resource.

use super::{check_labels, copy, extract, load, location_of, millis, query};
use crate::error::{Error, Result};
use crate::faults::Break;
use crate::rest::{self, Call};
use crate::state::{Caller, DAY, fresh_id};
use bqferry_sandbox_sql::{Catalog, Rows, TableId};
use bytes::Bytes;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, watch};

const KINDS: [&str; 4] = ["query", "load", "copy", "extract"];
const HISTORY: i64 = 183 * DAY;

#[derive(Default)]
pub struct Jobs {
    /// By project, location and id.
    all: HashMap<[String; 3], Arc<Job>>,
    /// By the project and `requestId` of jobs.query.
    pub by_request: HashMap<[String; 2], Arc<Job>>,
}

pub struct Job {
    pub project: String,
    id: String,
    pub location: String,
    kind: &'static str,
    configuration: Value,
    pub created: i64,
    cancelled: Notify,
    end: watch::Sender<Option<Arc<End>>>,
}

pub struct End {
    time: i64,
    pub outcome: Result<Done>,
}

/// What a job that succeeded has to show.
#[derive(Default)]
pub struct Done {
    /// Its kind's part of the statistics.
    pub statistics: Value,
    pub warnings: Vec<Error>,
    /// The table that a query wrote to or changed.
    pub table: Option<TableId>,
    pub rows: Option<Rows>,
}

impl Job {
    /// Its kind's part of the configuration.
    pub fn config(&self) -> &Value {
        &self.configuration[self.kind]
    }

    pub fn is_dry_run(&self) -> bool {
        self.configuration["dryRun"] == true
    }

    pub fn reference(&self) -> Value {
        let mut reference = json!({"projectId": self.project, "location": self.location});
        if !self.is_dry_run() {
            reference["jobId"] = self.id.clone().into();
        }
        reference
    }

    /// A job sees only the datasets in its own location.
    pub fn check_location(&self, catalog: &Catalog, table: &TableId) -> Result<()> {
        let TableId { project, dataset, .. } = table;
        if catalog.dataset(project, dataset)?.location == self.location {
            return Ok(());
        }
        Err(Error::not_found(format!(
            "Not found: Dataset {project}:{dataset} was not found in location {}",
            self.location
        )))
    }

    pub async fn wait(&self, patience: Duration) -> Option<Arc<End>> {
        let _ = tokio::time::timeout(patience, self.end.subscribe().wait_for(Option::is_some)).await;
        self.end.borrow().clone()
    }

    /// The reply to its submission. However quick the job, the client has to ask again.
    pub fn first_reply(&self) -> Value {
        if self.is_dry_run() { self.resource() } else { self.resource_at(None) }
    }

    fn resource(&self) -> Value {
        self.resource_at(self.end.borrow().as_deref())
    }

    fn resource_at(&self, end: Option<&End>) -> Value {
        let mut job = json!({
            "kind": "bigquery#job", "id": format!("{}:{}.{}", self.project, self.location, self.id),
            "jobReference": self.reference(), "configuration": self.configuration,
            "status": {"state": if end.is_some() { "DONE" } else { "RUNNING" }},
            "statistics": {"creationTime": millis(self.created), "startTime": millis(self.created)},
        });
        job["configuration"]["jobType"] = self.kind.to_uppercase().into();
        let Some(End { time, outcome }) = end else { return job };
        let ending = match outcome {
            Err(error) => json!({"status": {"errorResult": error.to_json(), "errors": [error.to_json()]}}),
            Ok(done) => json!({
                "status": {"errors": (!done.warnings.is_empty()).then(|| done.warnings.iter().map(Error::to_json).collect::<Value>())},
                "statistics": {self.kind: done.statistics, "totalBytesProcessed": done.statistics["totalBytesProcessed"]},
            }),
        };
        rest::merge(&mut job, &ending);
        job["statistics"]["endTime"] = millis(*time).into();
        if let Ok(Done { table: Some(table), .. }) = outcome {
            job["configuration"]["query"]["destinationTable"] = table.to_json();
        }
        job
    }

    fn execute(&self, caller: &Caller, upload: Option<Bytes>) -> Result<Done> {
        match self.kind {
            "query" => query::run(caller, self),
            _ if self.is_dry_run() => Err(Error::unsupported(format!("a dry run of a {} job", self.kind))),
            "load" => load::run(caller, self, upload),
            "copy" => copy::run(caller, self),
            _ => extract::run(caller, self),
        }
    }

    async fn run(self: Arc<Self>, caller: Caller, upload: Option<Bytes>) -> Result<Done> {
        let fault = caller.fault(&format!("job.{}", self.kind), || format!("{} {}", self.id, self.configuration));
        let delay = Duration::from_millis(caller.settings().job_ms.into());
        let pause = async {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
        };
        tokio::select! {
            waited = caller.state.faults.around(fault.as_ref(), pause) => waited.map_err(|cause| match cause {
                Break::Error(fault) => fault.error(),
                Break::Disconnect => Error::new(400, "jobBackendError", "The job encountered an error during execution."),
            })?,
            () = self.cancelled.notified() => {
                return Err(Error::new(499, "stopped", "Job execution was cancelled: User requested cancellation"));
            }
        }
        let work = tokio::task::spawn_blocking(move || self.execute(&caller, upload));
        work.await.map_err(|panic| Error::new(500, "internalError", panic))?
    }
}

/// Checks what can be checked before an upload begins, and returns the job's kind.
pub fn admit(caller: &Caller, project: &str, resource: &Value) -> Result<&'static str> {
    caller.require("bigquery.jobs.create", "Project", project)?;
    let is_legal =
        |id: &str| id.len() <= 1024 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if let Some(id) = resource["jobReference"]["jobId"].as_str().filter(|id| !is_legal(id)) {
        return Err(Error::invalid(format!(
            "Invalid job ID \"{id}\". Job IDs must be alphanumeric (plus underscores and dashes) and must be at most 1024 characters long."
        )));
    }
    check_labels(&resource["configuration"]["labels"])?;
    match KINDS.into_iter().filter(|kind| resource["configuration"][kind].is_object()).collect::<Vec<_>>()[..] {
        [kind] => Ok(kind),
        _ => Err(Error::invalid("Job configuration must contain exactly one job-specific configuration object")),
    }
}

fn spelling(location: &str) -> String {
    if location.len() == 2 { location.to_uppercase() } else { location.to_lowercase() }
}

fn infer_location(caller: &Caller, project: &str, kind: &str, config: &Value) -> Result<String> {
    if kind != "query" {
        let table = TableId::from_json(&config[if kind == "extract" { "sourceTable" } else { "destinationTable" }])?;
        return Ok(caller.catalog().dataset(&table.project, &table.dataset)?.location.clone());
    }
    let named = |key: &str| {
        location_of(caller, config[key]["projectId"].as_str().unwrap_or(project), config[key]["datasetId"].as_str()?)
    };
    let found = named("destinationTable")
        .or_else(|| query::location(caller, project, config))
        .or_else(|| named("defaultDataset"));
    Ok(found.unwrap_or_else(|| "US".to_owned()))
}

/// Starts a job. A dry run is done at once, fails as a call, and is not kept.
pub fn submit(caller: &Caller, project: &str, mut resource: Value, upload: Option<Bytes>) -> Result<Arc<Job>> {
    let (state, kind) = (&caller.state, admit(caller, project, &resource)?);
    state.projects.lock().insert(project.to_owned());
    let configuration = resource["configuration"].take();
    let given = |key: &str| resource["jobReference"][key].as_str().filter(|text| !text.is_empty());
    let location = match given("location") {
        Some(location) => spelling(location),
        None => infer_location(caller, project, kind, &configuration[kind])?,
    };
    let job = Arc::new(Job {
        project: project.to_owned(),
        id: given("jobId").map_or_else(|| format!("job_{}", fresh_id()), str::to_owned),
        location,
        kind,
        configuration,
        created: state.now(),
        cancelled: Notify::new(),
        end: watch::Sender::new(None),
    });
    if job.is_dry_run() {
        job.end.send_replace(Some(Arc::new(End { outcome: Ok(job.execute(caller, upload)?), time: state.now() })));
        return Ok(job);
    }
    let (key, mut jobs) = ([job.project.clone(), job.location.clone(), job.id.clone()], state.jobs.lock());
    if jobs.all.get(&key).is_some_and(|earlier| earlier.created > job.created - HISTORY) {
        return Err(Error::new(409, "duplicate", format!("Already Exists: Job {project}:{}.{}", job.location, job.id)));
    }
    jobs.all.insert(key, job.clone());
    caller.count(|stats| *stats.jobs.entry(kind).or_default() += 1);
    let (running, caller) = (job.clone(), caller.clone());
    tokio::spawn(async move {
        let outcome = running.clone().run(caller.clone(), upload).await;
        running.end.send_replace(Some(Arc::new(End { time: caller.state.now(), outcome })));
    });
    Ok(job)
}

pub fn insert(call: &Call) -> Result<Value> {
    let upload = (call.text("uploadType") == Some("multipart")).then(|| call.media.clone());
    if let Some(bytes) = upload.as_ref().filter(|_| call.caller.settings().discard) {
        call.caller.count(|stats| stats.bytes_discarded += bytes.len());
    }
    Ok(submit(&call.caller, &call.names[0], call.json.clone(), upload)?.first_reply())
}

/// The job in the path. Outside the US and the EU its location must be given.
pub fn addressed(call: &Call) -> Result<Arc<Job>> {
    let (state, project, id) = (&call.caller.state, &call.names[0], &call.names[1]);
    let given = call.text("location").filter(|location| !location.is_empty());
    let locations = given.map_or(vec!["US".to_owned(), "EU".to_owned()], |location| vec![spelling(location)]);
    let jobs = state.jobs.lock();
    let job = locations.into_iter().find_map(|location| jobs.all.get(&[project.clone(), location, id.clone()]));
    let job = job.filter(|job| job.created > state.now() - HISTORY).cloned();
    job.ok_or_else(|| Error::not_found(format!("Not found: Job {project}:{id}")))
}

pub fn get(call: &Call) -> Result<Value> {
    call.caller.require("bigquery.jobs.get", "Project", &call.names[0])?;
    Ok(addressed(call)?.resource())
}

pub fn cancel(call: &Call) -> Result<Value> {
    call.caller.require("bigquery.jobs.update", "Project", &call.names[0])?;
    let job = addressed(call)?;
    job.cancelled.notify_one();
    Ok(json!({"kind": "bigquery#jobCancelResponse", "job": job.resource()}))
}

pub fn list(call: &Call) -> Result<Value> {
    call.caller.require("bigquery.jobs.list", "Project", &call.names[0])?;
    let span = call.number("minCreationTime")?.unwrap_or(0)..=call.number("maxCreationTime")?.unwrap_or(i64::MAX);
    let item = |job: &Arc<Job>| {
        let mut item = job.resource();
        let status = item["status"].clone();
        rest::merge(&mut item, &json!({"state": status["state"], "errorResult": status["errorResult"]}));
        if !call.text("projection").is_some_and(|projection| projection.eq_ignore_ascii_case("full")) {
            rest::merge(&mut item, &json!({"configuration": null}));
        }
        let is_wanted = call.text("stateFilter").is_none_or(|state| status["state"] == state.to_uppercase());
        // The key sorts the newest first.
        is_wanted.then(|| ((i64::MAX - job.created).to_string(), item))
    };
    let jobs = call.caller.state.jobs.lock();
    let listed = jobs.all.values().filter(|job| job.project == call.names[0] && span.contains(&(job.created / 1000)));
    // A script has no child jobs here.
    let listed = listed.filter(|_| call.text("parentJobId").is_none());
    call.page("bigquery#jobList", "jobs", listed.filter_map(item).collect())
}
