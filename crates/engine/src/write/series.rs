//! A series of job IDs, of which at most one ever publishes.
//!
//! BigQuery gives an ID to the first job that asks for it. Every attempt at the same publication walks the same IDs
//! in order, and goes on to the next only past a job that has failed, so no two can both succeed.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use bqferry_client::{ApiError, ApiResult, Client, Job, JobConfig, JobRef, Labels, QueryJob, Submitted};
use bqferry_model::{Error, ErrorKind, Result, TableRef};
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{
    Target, ids,
    verdict::{Observed, Role, State, Verdict, judge},
};

const ROLE_LABEL: &str = "bqferry_role";
const INPUT_LABEL: &str = "bqferry_input";
const ROWS_LABEL: &str = "bqferry_rows";
const STREAMS_COMMENT: &str = "SELECT 1 -- streams ";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Series {
    project: String,
    location: Option<String>,
    pub table: TableRef,
    stem: String,
    /// A digest of the input's fingerprint.
    input: Option<String>,
    /// Every ID before this one has been passed.
    #[serde(skip)]
    next: Arc<AtomicU32>,
}

/// The publication of a series.
#[derive(Clone, Debug)]
pub struct Landed {
    pub job: JobRef,
    /// How many rows were sent, and how many BigQuery says that the job wrote, changed or deleted.
    pub rows_sent: Option<u64>,
    pub rows_affected: Option<u64>,
    pub bytes_billed: u64,
    pub same_input: bool,
    /// Made by this attempt, and not found.
    pub ours: bool,
}

impl Landed {
    /// A load never skips rows quietly, so this is a last defence.
    pub fn check_count(&self) -> Result<()> {
        match (self.rows_sent, self.rows_affected) {
            (Some(sent), Some(loaded)) if sent != loaded => {
                let message = format!("job {} loaded {loaded} rows, and {sent} were sent", self.job);
                Err(Error::new(ErrorKind::UnknownOutcome, message).remedy("compare the table with its source"))
            }
            _ => Ok(()),
        }
    }
}

pub enum Ending {
    Landed(Landed),
    Fenced,
}

/// Submits the publishing job under an ID, with some labels. `None` if its data cannot be sent again.
pub type Submit<'a> = dyn FnMut(JobRef, Labels) -> Option<BoxFuture<'static, ApiResult<Submitted>>> + Send + 'a;

impl Series {
    pub fn of_run(target: &Target, run_id: &str, input: Option<&str>) -> Self {
        Self {
            project: target.context.job_project(&target.table.project).into(),
            location: target.location.clone(),
            table: target.table.clone(),
            stem: ids::digest(&[run_id, &target.table.to_string()]),
            input: input.map(|input| ids::digest(&[input])),
            next: Arc::default(),
        }
    }

    /// A series that nobody else knows, for a table in the target's dataset.
    pub fn fresh(target: &Target, table: &TableRef) -> Self {
        Self { table: table.clone(), ..Self::of_run(target, &ids::random(), None) }
    }

    pub fn stem(&self) -> &str {
        &self.stem
    }

    fn job(&self, suffix: impl std::fmt::Display) -> JobRef {
        JobRef::new(&self.project, self.location.as_deref(), format!("bqferry_{}_{suffix}", self.stem))
    }

    /// The first ID that may be free.
    pub fn next_job(&self) -> JobRef {
        self.job(self.next.load(Relaxed))
    }

    pub fn labels(&self, role: Role, rows: Option<u64>) -> Labels {
        let role = Some(role_name(role).to_string());
        let labels = [(ROLE_LABEL, role), (INPUT_LABEL, self.input.clone()), (ROWS_LABEL, rows.map(|n| n.to_string()))];
        labels.into_iter().filter_map(|(key, value)| Some((key.to_string(), value?))).collect()
    }

    /// Walks to the first free ID. `None` promises nothing: a request that is under way can still take it.
    pub async fn look(&self, client: &Client) -> Result<Option<Ending>> {
        while let Some(job) = client.find_job(&self.next_job()).await? {
            if let Some(ending) = self.inspect(client, job).await? {
                return Ok(Some(ending));
            }
        }
        Ok(None)
    }

    /// Ends the series, so that what has not landed never will.
    pub async fn fence(&self, client: &Client) -> Result<Ending> {
        let fence = no_op("SELECT 1".into()).with_labels(self.labels(Role::Fence, None));
        loop {
            let found = client.insert_job(&self.next_job(), &fence).await?.job;
            if let Some(ending) = self.inspect(client, found).await? {
                return Ok(ending);
            }
        }
    }

    /// Publishes under the first free ID, unless another attempt has.
    pub async fn claim(&self, client: &Client, role: Role, rows: u64, submit: &mut Submit<'_>) -> Result<Landed> {
        let (mut patience, mut failure) = (client.patience(client.settings().retry_time), None::<ApiError>);
        loop {
            let Some(submission) = submit(self.next_job(), self.labels(role, Some(rows))) else {
                return Err(failure.map_or_else(|| self.taken(), Error::from));
            };
            let Submitted { job, created } = match submission.await {
                Err(error) if error.is_rerunnable() => {
                    patience.wait(error.clone()).await?;
                    failure = Some(error);
                    continue;
                }
                submitted => submitted?,
            };
            if !created {
                match self.inspect(client, job).await.map_err(unknown)? {
                    Some(Ending::Landed(landed)) => return Ok(landed),
                    Some(Ending::Fenced) => return Err(self.taken()),
                    None => continue,
                }
            }
            let job = client.wait_done(job).await?;
            let Some(error) = job.failure.clone() else {
                if role == Role::Streams {
                    self.commit_named(client, &job).await?;
                }
                return Ok(Landed { rows_sent: Some(rows), ..landed(&job, true, true) });
            };
            self.next.fetch_add(1, Relaxed);
            if !error.is_rerunnable() {
                return Err(error.into());
            }
            patience.wait(error.clone()).await?;
            failure = Some(error);
        }
    }

    /// Publishes a job that can be submitted any number of times.
    pub async fn run(&self, client: &Client, role: Role, rows: u64, config: JobConfig) -> Result<Landed> {
        let mut submit = |job: JobRef, labels| {
            let (client, config) = (client.clone(), config.clone().with_labels(labels));
            Some(Box::pin(async move { client.insert_job(&job, &config).await }) as BoxFuture<_>)
        };
        self.claim(client, role, rows, &mut submit).await
    }

    /// A commit of streams has no job ID, so a no-op job that names them takes one for it.
    pub async fn commit(&self, client: &Client, streams: &[String], rows: u64) -> Result<Landed> {
        let sql = format!("{STREAMS_COMMENT}{}", serde_json::json!(streams));
        self.run(client, Role::Streams, rows, no_op(sql)).await
    }

    async fn commit_named(&self, client: &Client, job: &Job) -> Result<()> {
        let done = JobRef { id: format!("{}_done", job.reference.id), ..job.reference.clone() };
        let commit = async {
            if client.find_job(&done).await?.is_none() {
                let named = job.sql.as_deref().and_then(|sql| sql.strip_prefix(STREAMS_COMMENT));
                let streams: Vec<String> = serde_json::from_str(named.unwrap_or_default())
                    .map_err(|_| Error::failed(format!("job {} names no streams", job.reference)))?;
                commit_streams(client, &self.table, &streams).await?;
                // Streams expire within days, and jobs are remembered for months.
                client.insert_job(&done, &no_op("SELECT 1".into())).await?;
            }
            Ok(())
        };
        commit.await.map_err(unknown)
    }

    /// What somebody's job under the next ID means. `None` if it has been passed.
    async fn inspect(&self, client: &Client, mut job: Job) -> Result<Option<Ending>> {
        let label = job.labels.get(ROLE_LABEL).map(String::as_str);
        let role = [Role::Streams, Role::Fence].into_iter().find(|&role| label == Some(role_name(role)));
        let (role, same_input) = (role.unwrap_or(Role::Rows), job.labels.get(INPUT_LABEL) == self.input.as_ref());
        loop {
            let (state, table_created) = match (job.done, &job.failure) {
                (false, _) => (State::Running, None),
                (true, Some(_)) => (State::Failed, None),
                (true, None) => {
                    let created = client.find_table(&self.table).await?.map(|table| table.creation_time.unwrap_or(0));
                    (State::Succeeded(job.end_time().unwrap_or(i64::MAX)), created)
                }
            };
            match judge(Observed { role, state, same_input, table_created }) {
                Verdict::Await => job = client.wait_done(job).await?,
                Verdict::Fenced => return Ok(Some(Ending::Fenced)),
                Verdict::Pass => {
                    self.next.fetch_add(1, Relaxed);
                    return Ok(None);
                }
                Verdict::Published { needs_commit, same_input } => {
                    if needs_commit {
                        self.commit_named(client, &job).await?;
                    }
                    return Ok(Some(Ending::Landed(landed(&job, same_input, false))));
                }
            }
        }
    }

    fn taken(&self) -> Error {
        let message = format!("another run has taken job {}, so this one wrote nothing", self.next_job());
        Error::new(ErrorKind::Transient, message).remedy("let it finish, and run the command again")
    }
}

/// Commits finalized streams, which may have been committed before.
pub async fn commit_streams(client: &Client, table: &TableRef, streams: &[String]) -> Result<()> {
    match client.commit_write_streams(table, streams).await {
        Err(error) if error.is_not_found() => {
            let message = format!("it is unknown whether an earlier run's rows reached {table}: {error}");
            Err(Error::new(ErrorKind::UnknownOutcome, message).remedy("write streams expire; look in the table"))
        }
        committed => Ok(committed?),
    }
}

fn landed(job: &Job, same_input: bool, ours: bool) -> Landed {
    let rows_sent = job.labels.get(ROWS_LABEL).and_then(|rows| rows.parse().ok());
    let (rows_affected, bytes_billed) = (job.rows_written, job.bytes_billed);
    Landed { job: job.reference.clone(), rows_sent, rows_affected, bytes_billed, same_input, ours }
}

fn role_name(role: Role) -> &'static str {
    match role {
        Role::Rows => "rows",
        Role::Streams => "streams",
        Role::Fence => "fence",
    }
}

fn no_op(sql: String) -> JobConfig {
    QueryJob::new(sql).into()
}

/// For a failure after the ID was taken, when the rows may have landed or may yet.
fn unknown(error: Error) -> Error {
    Error { kind: ErrorKind::UnknownOutcome, ..error }
}
