//! Who is writing: one command that must land once however often it is started, or a long-lived caller.

use std::sync::{
    Arc, Mutex, MutexGuard,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bqferry_model::{Error, Result, TableRef};
use serde::{Deserialize, Serialize};

use super::{
    Published, Target, WriteMode,
    record::{self, Commit, RecordFile},
    route::Habits,
    series::{Ending, Series, commit_streams},
    staging::Leftovers,
    verdict::{Earlier, Rerun, rerun},
};
use crate::Context;

#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// The resolved sources, destination and options.
    pub command: String,
    pub fingerprint: Option<Fingerprint>,
    pub run_id: Option<String>,
    /// False for a pipe, whose next content is another's.
    pub repeatable: bool,
    pub continuous: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// What is the same on every machine: names and sizes.
    pub portable: String,
    /// Times or object generations.
    pub local: String,
}

/// How a [`Writer`](super::Writer) publishes. Writers opened from clones of one session share the memory for buffers.
#[derive(Clone, Default)]
pub struct Session {
    pub(super) habits: Habits,
    pub(super) attempt: Option<Arc<Attempt>>,
    pub(super) writers: Arc<()>,
    pub(super) expected_writers: usize,
}

impl Session {
    /// Each cycle lands whole or not at all, and nothing is remembered between processes.
    pub fn plain() -> Self {
        Self::default()
    }

    /// For a source that does not end; `auto` then means Storage Write.
    #[must_use]
    pub fn continuous(mut self, continuous: bool) -> Self {
        self.habits.continuous = continuous;
        self
    }

    /// For a caller that promises only at-least-once. Appended rows go straight to the table and may show before
    /// they are published, and the schema may evolve at any time.
    #[must_use]
    pub fn eager(mut self) -> Self {
        self.habits.eager = true;
        self
    }

    /// Keeps the first writers from taking the memory that later ones will need.
    #[must_use]
    pub fn expecting(self, expected_writers: usize) -> Self {
        Self { expected_writers, ..self }
    }

    /// Lets the schema evolve in the middle of a cycle that still lands whole, at the price of staging.
    #[must_use]
    pub fn growing(mut self) -> Self {
        self.habits.growing = true;
        self
    }
}

impl From<&Run> for Session {
    fn from(run: &Run) -> Self {
        run.session.clone()
    }
}

/// One attempt at a run that others may have made, or may make.
pub(super) struct Attempt {
    pub series: Series,
    /// Another attempt may exist, so only a job ID can settle who publishes.
    pub contested: bool,
    record: Mutex<Option<RecordFile>>,
    /// Rows may have landed, or may yet, so the record must outlive a failure.
    at_stake: AtomicBool,
}

impl Attempt {
    fn session(series: Series, record: Option<RecordFile>, contested: bool) -> Session {
        let attempt = Self { series, contested, record: Mutex::new(record), at_stake: contested.into() };
        Session { attempt: Some(Arc::new(attempt)), ..Session::plain() }
    }

    pub fn record(&self) -> MutexGuard<'_, Option<RecordFile>> {
        self.record.lock().expect("no holder panics")
    }

    pub fn set_at_stake(&self, at_stake: bool) {
        self.at_stake.store(at_stake || self.contested, Relaxed);
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(record) = self.record().take().filter(|_| !self.at_stake.load(Relaxed)) {
            // A record that stays only makes the next run look for a job that is not there.
            record.delete().ok();
        }
    }
}

pub struct Run {
    session: Session,
    /// The rows written and superseded by an earlier attempt.
    published: Option<(u64, u64)>,
}

/// What an earlier attempt published.
struct Found {
    rows: (u64, u64),
    same_input: bool,
}

impl Run {
    /// Finds out what became of an earlier attempt, and records this one before anything is written.
    pub async fn begin(context: &Context, target: &Target, identity: Identity) -> Result<Self> {
        let input = identity.fingerprint.as_ref().map(|fingerprint| fingerprint.portable.as_str());
        match &identity.run_id {
            // Its cycles hold whatever has arrived, so no two attempts have the same.
            _ if identity.continuous => Ok(Self { session: Session::plain().continuous(true), published: None }),
            Some(run_id) if run_id.trim().is_empty() => {
                Err(Error::invalid("--run-id is empty").remedy("give each run an ID of its own, or leave it out"))
            }
            Some(run_id) => Self::named(context, target, run_id, input).await,
            None if identity.repeatable => Self::recorded(context, target, &identity, input).await,
            None => Ok(Self { session: Session::plain(), published: None }),
        }
    }

    async fn named(context: &Context, target: &Target, run_id: &str, input: Option<&str>) -> Result<Self> {
        let series = Series::of_run(target, run_id, input);
        let (found, fenced) = summed_up(series.look(&context.client).await?);
        match rerun(earlier(target, found.as_ref(), fenced, true)) {
            Rerun::Resume => {}
            Rerun::Skip => Leftovers::sweep(target, &series).await,
            Rerun::Refuse => return Err(other_input(target, &format!("run {run_id}"), found, "use a new --run-id")),
            Rerun::StartAnew => {
                return Err(Error::invalid(format!("run {run_id} was called off")).remedy("use a new --run-id"));
            }
        }
        Ok(Self { session: Attempt::session(series, None, true), published: found.map(|found| found.rows) })
    }

    async fn recorded(context: &Context, target: &Target, identity: &Identity, input: Option<&str>) -> Result<Self> {
        let folder = record::folder()?;
        let command = scoped(context, &target.table, &identity.command);
        if let Some(mut file) = RecordFile::take_over(&folder, &command)? {
            let series = Series::of_run(target, &file.record.run_id, input);
            let unchanged = file.record.fingerprint == identity.fingerprint;
            let (mut found, fenced) = match finish_commit(context, target, &mut file).await? {
                Some(rows) => (Some(Found { rows: (rows, 0), same_input: true }), false),
                None if unchanged => summed_up(series.look(&context.client).await?),
                None => summed_up(Some(series.fence(&context.client).await?)),
            };
            found.iter_mut().for_each(|found| found.same_input &= unchanged);
            let verdict = rerun(earlier(target, found.as_ref(), fenced, false));
            // A job of the killed attempt may still be on its way to its staging, until the series is over.
            if verdict != Rerun::Resume {
                Leftovers::sweep(target, &series).await;
            }
            if matches!(verdict, Rerun::Resume | Rerun::Skip) {
                let session = Attempt::session(series, Some(file), true);
                return Ok(Self { session, published: found.map(|found| found.rows) });
            }
            file.delete()?;
            if verdict == Rerun::Refuse {
                let remedy = "run the command again to append today's input as well";
                return Err(other_input(target, "an interrupted run of this command", found, remedy));
            }
        }
        let file = RecordFile::create(&folder, &command, identity.fingerprint.clone())?;
        let series = Series::of_run(target, &file.record.run_id, input);
        Ok(Self { session: Attempt::session(series, Some(file), false), published: None })
    }

    /// `Some` if an earlier attempt did the work.
    pub fn already_published(&self) -> Option<Published> {
        self.published.map(|(written, superseded)| Published::new(written, superseded))
    }

    /// As [`finish`](Self::finish), for a run whose process has died.
    pub(crate) fn forget(context: &Context, table: &TableRef, command: &str) -> Result<()> {
        RecordFile::take_over(&record::folder()?, &scoped(context, table, command))?.map_or(Ok(()), RecordFile::delete)
    }

    /// Forgets the run, so that the same command does its work again.
    pub fn finish(self) -> Result<()> {
        let record = self.session.attempt.as_ref().and_then(|attempt| attempt.record().take());
        record.map_or(Ok(()), RecordFile::delete)
    }
}

/// Job IDs mean something only in one project of one service.
fn scoped(context: &Context, table: &TableRef, command: &str) -> String {
    format!("{}\n{}\n{command}", context.client.endpoints().token_url(), context.job_project(&table.project))
}

/// Completes a commit of streams that the record announces, and returns its rows. Such a commit cannot be fenced.
async fn finish_commit(context: &Context, target: &Target, file: &mut RecordFile) -> Result<Option<u64>> {
    let created = target.existing.as_ref().map(|table| table.creation_time);
    let Some(Commit { streams, rows, .. }) = file.record.commit.clone().filter(|c| created == Some(c.table_created))
    else {
        return Ok(None);
    };
    if !file.record.committed {
        commit_streams(&context.client, &target.table, &streams).await.map_err(|error| {
            let remedy = format!("to give that run up and start anew, delete {}", file.path().display());
            Error {
                remedy: Some(error.remedy.iter().fold(remedy, |ours, theirs| format!("{theirs}; {ours}"))),
                ..error
            }
        })?;
        file.update(|record| record.committed = true)?;
    }
    Ok(Some(rows))
}

/// What was published, and whether the series was fenced instead.
fn summed_up(ending: Option<Ending>) -> (Option<Found>, bool) {
    match ending {
        Some(Ending::Landed(landed)) => {
            let Published { rows_written, rows_superseded, .. } = Published::from(&landed);
            (Some(Found { rows: (rows_written, rows_superseded), same_input: landed.same_input }), false)
        }
        other => (None, other.is_some()),
    }
}

fn earlier(target: &Target, found: Option<&Found>, fenced: bool, named: bool) -> Earlier {
    let (published, same_input) = (found.is_some(), found.is_none_or(|found| found.same_input));
    Earlier { published, fenced, same_input, named, appends: target.options.mode == WriteMode::Append }
}

fn other_input(target: &Target, run: &str, found: Option<Found>, remedy: &str) -> Error {
    let rows = found.map_or(0, |found| found.rows.0);
    let landed = format!("{run} has already written {rows} rows to {}", target.table);
    Error::invalid(format!("{landed}, and the input has changed since; nothing more was written")).remedy(remedy)
}
