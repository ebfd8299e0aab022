//! Runs a job's copies side by side. One copy's failure is only its own.

use std::{
    cell::Cell,
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bqferry_engine::{Meter, Purse, copy::Copied, pool, state_folder};
use bqferry_model::{Error, ErrorKind, Result};
use chrono::Utc;
use futures::{StreamExt, stream};

use crate::{
    Job, Outcome, Status,
    expand::Task,
    journal::{Journal, Line},
    secrets::Secrets,
    turns::Turns,
};

/// A notice is shown for this many copies, and again only after [`NOTICE_PAUSE`].
const NOTICE_COPIES: usize = 3;
const NOTICE_PAUSE: Duration = Duration::from_secs(3600);

/// A job whose copies have all ended. Until [`Ended::finish`], running it again finds them done.
#[must_use]
pub struct Ended {
    /// In the order of the file.
    pub outcomes: Vec<Outcome>,
    run: Option<Arc<Run>>,
    /// Whether a copy has landed that must not be repeated.
    pub remembers: bool,
    /// A job with a live copy is only ever paused.
    is_live: bool,
}

struct Run {
    journal: Journal,
    turns: Turns,
}

impl Ended {
    /// Deletes the journal, if nothing is left to do. It is the last act, so the caller reports first.
    pub fn finish(self) -> Result<()> {
        let Some(run) = &self.run else { return Ok(()) };
        let any = |test: fn(&Status) -> bool| self.outcomes.iter().any(|outcome| test(&outcome.status));
        if any(|status| matches!(status, Status::Interrupted)) {
            Ok(())
        } else if self.remembers && (self.is_live || any(|status| matches!(status, Status::Failed(_)))) {
            run.journal.add(&Line::Ended(Utc::now().timestamp()))
        } else {
            run.journal.delete()
        }
    }
}

impl Job {
    pub fn meters(&self) -> Vec<Arc<Meter>> {
        self.tasks.iter().map(|task| task.context.meter.clone()).collect()
    }

    /// With `restart`, copies that an earlier attempt has done are done again. `on_end` hears of each as it ends.
    pub async fn run(mut self, restart: bool, on_end: impl Fn(&Outcome)) -> Result<Ended> {
        let mut journal = Journal::open(&state_folder()?.join("jobs"), &self.identity, Utc::now().timestamp())?;
        if restart {
            for task in self.tasks.iter().filter(|task| journal.earlier.landed.contains_key(&task.job.key())) {
                task.job.forget(&task.context).await?;
            }
            journal.clear()?;
        }
        let run = Arc::new(Run { journal, turns: self.prepare() });
        let minds: Vec<_> = self.tasks.iter().map(|task| task.job.minds_a_repeat()).collect();
        let is_live = self.tasks.iter().any(|task| task.job.options.follow);
        let had_landed = !run.journal.earlier.landed.is_empty();
        let outcomes = self.each(run.turns.slots, on_end, async |task| run.copy(task).await).await;
        let has_landed = |outcome: &Outcome| !matches!(outcome.status, Status::Failed(_) | Status::Interrupted);
        let remembers =
            had_landed || minds.into_iter().zip(&outcomes).any(|(minds, outcome)| minds && has_landed(outcome));
        Ok(Ended { outcomes, run: Some(run), remembers, is_live })
    }

    /// Checks and prices each copy, and changes nothing.
    pub async fn preview(mut self, on_end: impl Fn(&Outcome)) -> Ended {
        let turns = self.prepare();
        let preview = async |task: &Task| {
            let (context, _share) = turns.take(task, 1).await;
            let preview = context.unless_stopped(task.job.preview(&context)).await?;
            // So that the job's cap is checked against the sum.
            context.meter.bytes_billed.add(preview.bytes_billed);
            Ok(Status::Planned(preview))
        };
        Ended { outcomes: self.each(turns.slots, on_end, preview).await, run: None, remembers: false, is_live: false }
    }

    /// Gives each task its part of the billing cap, and its name on notices.
    fn prepare(&mut self) -> Turns {
        let (purse, said) = (self.max_bytes_billed.map(Purse::new), Arc::new(Mutex::new(HashMap::new())));
        for Task { name, context, .. } in &mut self.tasks {
            context.account = purse.as_ref().map(|purse| purse.account(context.meter.clone()));
            let (name, said, secrets, notice) =
                (name.clone(), said.clone(), self.secrets.clone(), context.on_notice.clone());
            context.on_notice = Arc::new(move |message| {
                if is_news(&mut said.lock().expect("no holder panics"), &name, message) {
                    notice(&secrets.hide(&format!("{name}: {message}")));
                }
            });
        }
        let turns = Turns::new(self.memory, self.parallel, &self.tasks);
        if self.parallel.is_some_and(|asked| turns.slots < asked.min(self.tasks.len() as u32)) {
            self.base.notice(format_args!("{} of memory has room for {} copies at a time", self.memory, turns.slots));
        }
        turns
    }

    /// Only `at_once` of the copies that end wait for a turn at a time, so that a poll never queues behind them all.
    async fn each(
        self,
        at_once: u32,
        on_end: impl Fn(&Outcome),
        work: impl AsyncFn(&Task) -> Result<Status>,
    ) -> Vec<Outcome> {
        self.failures.iter().for_each(&on_end);
        let one = async |(index, task): (usize, Task)| {
            let started = Instant::now();
            let status = match task.context.stop.is_cancelled() {
                true => Ok(Status::Interrupted),
                false => Box::pin(work(&task)).await,
            };
            let outcome = outcome(&task, status, started, &self.secrets);
            on_end(&outcome);
            (index, outcome)
        };
        let (live, ending): (Vec<_>, Vec<_>) =
            self.tasks.into_iter().enumerate().partition(|(_, task)| task.job.options.follow);
        let live = stream::iter(live).map(&one).buffer_unordered(usize::MAX);
        let ending = stream::iter(ending).map(&one).buffer_unordered(at_once as usize);
        let mut outcomes: Vec<_> = stream::select(ending, live).collect().await;
        outcomes.sort_by_key(|(index, _)| *index);
        outcomes.into_iter().map(|(_, outcome)| outcome).chain(self.failures).collect()
    }
}

impl Run {
    async fn copy(self: &Arc<Self>, task: &Task) -> Result<Status> {
        let (Task { job, context, .. }, key, earlier) = (task, task.job.key(), &self.journal.earlier);
        let input = job.input_hash(context).await;
        let landed = || Line::Landed { copy: key.clone(), at: Utc::now().timestamp(), input: input.clone() };
        if let Some(earlier_input) = earlier.landed.get(&key) {
            job.forget(context).await?;
            let has_changed = input.as_ref().zip(earlier_input.as_ref()).is_some_and(|(now, then)| now != then);
            if has_changed && job.minds_a_repeat() {
                self.note(Line::Released(key)).await?;
                return Err(Error::invalid(
                    "an unfinished run of this job has already written its rows, and the input has changed since",
                )
                .remedy("nothing more was written; run the job again to append today's input as well"));
            } else if job.minds_a_repeat() || (earlier.just_landed.contains(&key) && !has_changed) {
                return Ok(Status::DoneEarlier);
            }
        }
        // A file keeps no record of its own, and shows only when it is whole.
        match job.has_its_file(context).await? {
            Some(true) if earlier.making.contains(&key) => {
                return self.note(landed()).await.map(|()| Status::DoneEarlier);
            }
            Some(false) => self.note(Line::Making(key.clone())).await?,
            _ => {}
        }
        let copied = self.passes(task).await?;
        if job.can_be_done() {
            self.note(landed()).await?;
        }
        let status = match &copied.difference {
            Some(difference) => Status::Different(difference.to_string()),
            None => Status::Done { verified: copied.checked },
        };
        copied.finish().await.map(|()| status)
    }

    async fn passes(&self, task: &Task) -> Result<Copied> {
        let Task { job, context, .. } = task;
        loop {
            let width = Cell::new(context.unless_stopped(async { Ok(self.turns.width(task).await) }).await?);
            match job.run_in_turns(context, || self.turns.take(task, width.replace(1))).await {
                Err(error)
                    if job.options.follow && matches!(error.kind, ErrorKind::Transient | ErrorKind::UnknownOutcome) =>
                {
                    context.notice(format_args!("the first read failed, and will be tried again: {}", error.message));
                    context.stop.run_until_cancelled(tokio::time::sleep(job.interval())).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn note(self: &Arc<Self>, line: Line) -> Result<()> {
        let run = self.clone();
        pool::blocking(move || run.journal.add(&line)).await
    }
}

fn outcome(task: &Task, status: Result<Status>, started: Instant, secrets: &Secrets) -> Outcome {
    let status = match status {
        Err(error) if error.kind == ErrorKind::OutputClosed => Status::Done { verified: false },
        Err(error) if task.context.stop.is_cancelled() && error.kind == ErrorKind::Failed => Status::Interrupted,
        Err(error) => Status::Failed(secrets.hide_in(error)),
        Ok(Status::Planned(mut preview)) => {
            preview.lines.iter_mut().for_each(|line| *line = secrets.hide(line));
            Status::Planned(preview)
        }
        Ok(status) => status,
    };
    let (name, destination) = (secrets.hide(&task.name), Some(secrets.hide(&task.job.destination.to_string())));
    Outcome {
        name,
        at: task.at.clone(),
        destination,
        status,
        meter: task.context.meter.clone(),
        took: started.elapsed(),
    }
}

/// Each poll, and each table of a wildcard, would say the same things again.
fn is_news(said: &mut HashMap<String, (Instant, Vec<String>)>, name: &str, message: &str) -> bool {
    said.retain(|_, (since, _)| since.elapsed() < NOTICE_PAUSE);
    let (_, names) = said.entry(message.into()).or_insert_with(|| (Instant::now(), Vec::new()));
    let is_news = names.len() < NOTICE_COPIES && names.iter().all(|known| known != name);
    names.extend(is_news.then(|| name.into()));
    is_news
}
