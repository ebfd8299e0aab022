//! Consumes, writes and commits, so that each record is in its table once. `docs/kafka-delivery.md` has the protocol.
//!
//! A `membership` of the `group` serves each assignment in a `tenure`. That begins with a `takeover`; then the `reader`
//! makes batches, `sorting` turns them into rows for each `lane`, and `streams` or `cycles` write those. Every write
//! is first recorded in a commit by way of the `journal`. The `ledger` and `verdict` decide, and do no I/O.

mod bucket;
mod connection;
mod cycles;
mod dead_letters;
mod fault;
mod first_start;
mod group;
mod journal;
mod lane;
mod ledger;
mod membership;
mod native;
mod pace;
mod reader;
mod rehearsal;
mod settings;
#[cfg(test)]
mod simulation;
mod sorting;
mod state;
mod streams;
mod takeover;
mod tenure;
mod topics;
mod verdict;

use std::{
    collections::HashSet,
    fmt::Display,
    sync::{Arc, Mutex},
    time::Duration,
};

use bqferry_engine::Context;
use bqferry_model::{Error, Result};
use tokio::{
    sync::{OnceCell, watch},
    time::{Instant, sleep},
};

pub use self::settings::KEYS;
use self::{
    dead_letters::Postbox,
    fault::may_pass,
    pace::{Pacer, Quota},
    settings::Settings,
    takeover::Counts,
};
use crate::{
    config::Connector,
    records::Shaper,
    status::{Blocked, Board, Status},
};

/// A step that takes longer shows as blocked.
const USUAL_WAIT: Duration = Duration::from_secs(10);
/// A commit has to be answered in four fifths of this.
const FIRST_RESEND_AFTER: Duration = Duration::from_millis(2500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// One connector.
pub struct Sink(Arc<Shared>);

struct Shared {
    context: Context,
    settings: Settings,
    shaper: Shaper,
    board: Board,
    pacer: Pacer,
    postbox: Postbox,
    counts: Counts,
    bucket: OnceCell<()>,
    /// The quotas whose pacing the user has been told of.
    told: Mutex<HashSet<Quota>>,
}

/// Growing pauses between attempts. The connector shows as blocked from the first until this is dropped.
#[derive(Default)]
struct Pause {
    failures: u32,
    blocked: Option<Blocked>,
}

impl Sink {
    /// Checks the whole config, and calls no service.
    pub fn new(context: Context, connector: Connector) -> Result<Self> {
        let (settings, shaper) = (Settings::new(&connector)?, Shaper::new(&context, &connector)?);
        let (board, pacer, postbox, counts, bucket, told) = Default::default();
        Ok(Self(Arc::new(Shared { context, settings, shaper, board, pacer, postbox, counts, bucket, told })))
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.0.board.subscribe()
    }

    /// Reads the group's state and offsets and the tables without joining or writing. Returns sentences for the
    /// user, or an error if a takeover is unsafe.
    pub async fn rehearse(&self) -> Result<Vec<String>> {
        rehearsal::rehearse(&self.0).await
    }

    /// Runs until the context's `stop` is cancelled, and then drains, commits and leaves the group; or until a fatal
    /// error. While `paused` is true it keeps its partitions and consumes nothing.
    pub async fn run(self, paused: watch::Receiver<bool>) -> Result<()> {
        self.0.context.notice(rehearsal::describe_method(&self.0.settings));
        membership::run(&self.0, paused).await
    }
}

impl Shared {
    /// Repeats `work` for as long as its error may pass.
    async fn persist<T, F: Future<Output = Result<T>>>(&self, work: impl Fn() -> F) -> Result<T> {
        let mut pause = Pause::default();
        loop {
            match work().await {
                Err(error) if may_pass(&error) => pause.after(self, &error).await,
                outcome => return outcome,
            }
        }
    }

    async fn watch<T>(&self, what: impl Display, work: impl Future<Output = T>) -> T {
        let what = what.to_string();
        self.board.watch(USUAL_WAIT, || what.clone(), work).await
    }

    fn quota_wait(&self, quota: &Quota) -> Duration {
        let wait = self.pacer.wait(quota, Instant::now());
        if wait > USUAL_WAIT && self.told.lock().expect("no holder panics").insert(quota.clone()) {
            self.context
                .notice(format_args!("writing less often, to keep the group within BigQuery's quota of {quota}"));
        }
        wait
    }
}

impl Pause {
    async fn after(&mut self, shared: &Shared, error: &Error) {
        let pause = (Duration::from_millis(500) * (1 << self.failures.min(7))).min(LONGEST_PAUSE);
        shared.context.notice(format_args!("blocked, and trying again in {pause:?}: {}", error.message));
        (self.failures, self.blocked) = (self.failures + 1, Some(shared.board.block(&error.message)));
        sleep(pause).await;
    }
}
