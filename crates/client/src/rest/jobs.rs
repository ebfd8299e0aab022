//! Submitting jobs exactly once, and learning how they ended.

use std::{fmt, time::Duration};

use bqferry_model::{Schema, TableRef};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    http::{Request, parse},
    int64, unique,
};
use crate::{
    ApiError, ApiResult, Client, JobConfig, Labels, Problem, Upload,
    error::{Origin, optional},
};

/// Holds a random value, by which a call that meets its job id in use can tell whether it made that job itself.
const CALL_LABEL: &str = "bqferry_call";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRef {
    #[serde(rename = "projectId")]
    pub project: String,
    #[serde(rename = "jobId")]
    pub id: String,
    /// BigQuery infers it for a new job, but needs it to find one outside the US and the EU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
}

impl JobRef {
    pub fn new(project: &str, location: Option<&str>, id: impl Into<String>) -> Self {
        Self { project: project.into(), id: id.into(), location: location.map(String::from) }
    }

    /// An id that nobody has used.
    pub fn fresh(project: &str, location: Option<&str>) -> Self {
        Self::new(project, location, format!("bqferry_{}", unique()))
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Some(location) => write!(f, "{}:{location}.{}", self.project, self.id),
            None => write!(f, "{}:{}", self.project, self.id),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    Load,
    Query,
    Copy,
    Extract,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub reference: JobRef,
    pub kind: Option<JobKind>,
    pub labels: Labels,
    /// A query's text.
    pub sql: Option<String>,
    /// Done is not success: see `failure`.
    pub done: bool,
    pub failure: Option<ApiError>,
    /// The table written; for a plain query, the anonymous one that holds the result.
    pub destination: Option<TableRef>,
    /// Rows loaded, copied or changed by DML.
    pub rows_written: Option<u64>,
    pub bytes_billed: u64,
    /// The files that an extract wrote.
    pub file_count: Option<u64>,
    /// The whole `statistics` object, for the rarer figures.
    pub statistics: Value,
}

impl Job {
    pub fn succeeded(&self) -> bool {
        self.done && self.failure.is_none()
    }

    /// When the job began to run, in milliseconds since the epoch by BigQuery's clock.
    pub fn start_time(&self) -> Option<i64> {
        int64::of(&self.statistics["startTime"])
    }

    /// When it ended, likewise.
    pub fn end_time(&self) -> Option<i64> {
        int64::of(&self.statistics["endTime"])
    }

    /// Such as `SELECT`, `MERGE` or `SCRIPT`.
    pub fn statement_type(&self) -> Option<&str> {
        self.statistics["query"]["statementType"].as_str()
    }
}

/// A job under the id that the caller chose.
#[derive(Clone, Debug)]
pub struct Submitted {
    pub job: Job,
    /// True if this call made the job, even where a reply was lost. False if the id was taken: the job is
    /// then somebody else's, and may be of any kind.
    pub created: bool,
}

#[derive(Clone, Debug)]
pub struct DryRun {
    /// Empty for a statement without a result.
    pub schema: Schema,
    pub bytes_processed: u64,
    /// Where the job would run.
    pub location: Option<String>,
    pub statement_type: Option<String>,
}

impl Client {
    /// Submits a job, or fetches the one that already has this id. It does not wait.
    pub async fn insert_job(&self, job: &JobRef, config: &JobConfig) -> ApiResult<Submitted> {
        let (body, mark) = marked(job, config, &self.1);
        let request = self.bigquery(Method::POST, &[&job.project, "jobs"], format!("submit job {job}"));
        let reply = self.fetch(request.json(&body)).await;
        self.submitted(job, &mark, reply).await
    }

    /// Starts uploading the data of a load job. The job exists only once the upload finishes, and is not waited for.
    /// `buffer` bounds the bytes held; see [`Upload`].
    pub fn upload_job(&self, job: &JobRef, config: &JobConfig, buffer: usize) -> Upload<Submitted> {
        let (body, mark) = marked(job, config, &self.1);
        let base = format!("{}/upload/bigquery/v2/projects", self.endpoints().bigquery);
        let request = Request::new(Method::POST, base, format!("upload the data of job {job}"));
        let (client, job) = (self.clone(), job.clone());
        self.upload(request.path(&[&job.project, "jobs"]), body, buffer, move |reply| async move {
            client.submitted(&job, &mark, reply.and_then(|body| parse(&body))).await
        })
    }

    async fn submitted(&self, job: &JobRef, mark: &str, reply: ApiResult<Value>) -> ApiResult<Submitted> {
        let found = match reply {
            Ok(resource) => {
                let job = self.read_job(&resource).map_err(|error| error.with_unknown_outcome(true))?;
                return Ok(Submitted { job, created: true });
            }
            Err(error) if error.is_duplicate() => {
                let location = job.location.as_deref().or(error.location_of_job(&job.id));
                match self.get_known_job(&JobRef::new(&job.project, location, &job.id)).await {
                    Ok(found) => found,
                    // A load can also be a duplicate because its table exists.
                    Err(missing) if missing.is_not_found() => return Err(error.with_unknown_outcome(true)),
                    Err(other) => return Err(other.with_unknown_outcome(true)),
                }
            }
            // A lost attempt may have made the job before a later one was refused.
            Err(error) if error.is_outcome_unknown() && (!error.is_transient() || error.is_upload_lost()) => {
                self.find_job(job).await.ok().flatten().ok_or(error)?
            }
            Err(error) => return Err(error),
        };
        Ok(Submitted { created: found.labels.get(CALL_LABEL).is_some_and(|label| label == mark), job: found })
    }

    pub(super) fn on_job(&self, method: Method, collection: &str, job: &JobRef, verb: &str) -> Request {
        let request = self.bigquery(method, &[&job.project, collection, &job.id], format!("{verb} job {job}"));
        job.location.iter().fold(request, |request, location| request.query("location", location))
    }

    pub async fn get_job(&self, job: &JobRef) -> ApiResult<Job> {
        self.read_job(&self.fetch(self.on_job(Method::GET, "jobs", job, "look up")).await?)
    }

    /// `None` fences nothing: a request that is still under way can create the job later.
    pub async fn find_job(&self, job: &JobRef) -> ApiResult<Option<Job>> {
        optional(self.get_job(job).await)
    }

    /// A job that has only just been made can be missing for a moment.
    async fn get_known_job(&self, job: &JobRef) -> ApiResult<Job> {
        let patience = self.settings().retry_time / 10;
        self.retry_within(patience, ApiError::is_not_found, || self.get_job(job)).await
    }

    /// Asks BigQuery to stop the job, which may succeed all the same.
    pub async fn cancel_job(&self, job: &JobRef) -> ApiResult<()> {
        self.send(&self.on_job(Method::POST, "jobs", job, "cancel").path(&["cancel"])).await.map(drop)
    }

    /// Waits until the job has succeeded. Any error either [`is_job_failure`](ApiError::is_job_failure) or
    /// [`is_outcome_unknown`](ApiError::is_outcome_unknown).
    pub async fn wait_job(&self, job: Job) -> ApiResult<Job> {
        let job = self.wait_done(job).await?;
        job.failure.clone().map_or(Ok(job), Err)
    }

    /// Waits until the job has ended, well or badly.
    pub async fn wait_done(&self, mut job: Job) -> ApiResult<Job> {
        let start = Instant::now();
        while !job.done {
            let waited = start.elapsed();
            if waited > self.settings().job_timeout {
                let cause = format!("it has not ended after {} s, the BQFERRY_JOB_TIMEOUT", waited.as_secs());
                let error = ApiError::without_reply(Origin::Local, cause).with_unknown_outcome(true);
                return Err(error.during(&format!("wait for job {}", job.reference), None));
            }
            // Pausing for a share of the time so far keeps the delay small next to the job's own.
            sleep((waited / 8).clamp(Duration::from_millis(1), Duration::from_secs(2))).await;
            job = self.get_known_job(&job.reference).await.map_err(|error| error.with_unknown_outcome(true))?;
        }
        Ok(job)
    }

    /// Runs a job to success under a fresh id, and again under another while it fails in a way that
    /// [`is_rerunnable`](ApiError::is_rerunnable). A script must therefore be one transaction, or safe to repeat.
    pub async fn run_job(&self, project: &str, location: Option<&str>, config: &JobConfig) -> ApiResult<Job> {
        self.retry_while(ApiError::is_rerunnable, || async {
            let submitted = self.insert_job(&JobRef::fresh(project, location), config).await?;
            self.wait_job(submitted.job).await
        })
        .await
    }

    /// Checks and prices a query without running it.
    pub async fn dry_run(&self, project: &str, location: Option<&str>, config: &JobConfig) -> ApiResult<DryRun> {
        let mut body = json!({"jobReference": JobRef::fresh(project, location), "configuration": config.to_json()});
        body["configuration"]["dryRun"] = true.into();
        let request = self.bigquery(Method::POST, &[project, "jobs"], "plan the query".into());
        let reply: Value = self.fetch(request.json(&body).read_only()).await?;
        if let Some(failure) = failure(&reply) {
            return Err(failure.during("plan the query", self.account()));
        }
        let (statistics, text) = (&reply["statistics"], |value: &Value| value.as_str().map(String::from));
        let query = &statistics["query"];
        let bytes = int64::of(&query["totalBytesProcessed"]).or(int64::of(&statistics["totalBytesProcessed"]));
        Ok(DryRun {
            schema: Option::deserialize(&query["schema"]).map_err(ApiError::unreadable)?.unwrap_or_default(),
            bytes_processed: bytes.unwrap_or(0),
            location: text(&reply["jobReference"]["location"]),
            statement_type: text(&query["statementType"]),
        })
    }

    fn read_job(&self, resource: &Value) -> ApiResult<Job> {
        let reference = JobRef::deserialize(&resource["jobReference"]).map_err(ApiError::unreadable)?;
        let (config, statistics) = (&resource["configuration"], &resource["statistics"]);
        let kinds = [
            ("load", JobKind::Load),
            ("query", JobKind::Query),
            ("copy", JobKind::Copy),
            ("extract", JobKind::Extract),
        ];
        let work = kinds.into_iter().find(|(key, _)| config[key].is_object());
        let figure = |pointer| statistics.pointer(pointer).and_then(int64::of::<u64>);
        Ok(Job {
            kind: work.map(|(_, kind)| kind),
            labels: Labels::deserialize(&config["labels"]).unwrap_or_default(),
            sql: config["query"]["query"].as_str().map(String::from),
            done: resource["status"]["state"] == "DONE",
            failure: failure(resource).map(|error| error.during(&format!("run job {reference}"), self.account())),
            destination: work.and_then(|(key, _)| TableRef::deserialize(&config[key]["destinationTable"]).ok()),
            rows_written: ["/load/outputRows", "/copy/copiedRows", "/query/numDmlAffectedRows"]
                .into_iter()
                .find_map(figure),
            bytes_billed: figure("/query/totalBytesBilled").unwrap_or(0),
            file_count: figure("/extract/destinationUriFileCounts/0"),
            statistics: statistics.clone(),
            reference,
        })
    }
}

/// The job's resource, and the value of its [`CALL_LABEL`].
fn marked(job: &JobRef, config: &JobConfig, labels: &Labels) -> (Value, String) {
    let (mut configuration, mark) = (config.to_json(), unique());
    labels.iter().for_each(|(key, value)| configuration["labels"][key] = value.as_str().into());
    configuration["labels"][CALL_LABEL] = mark.as_str().into();
    (json!({"jobReference": job, "configuration": configuration}), mark)
}

/// Only `errorResult` means failure; `errors` may come with a success.
fn failure(resource: &Value) -> Option<ApiError> {
    let status = &resource["status"];
    let result = Some(&status["errorResult"]).filter(|result| !result.is_null())?;
    let problems = Vec::deserialize(&status["errors"]).unwrap_or_default();
    Some(ApiError::from_job(&Problem::deserialize(result).unwrap_or_default(), &problems))
}
