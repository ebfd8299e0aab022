//! What a running connector shows of itself.

use std::{
    collections::BTreeMap,
    fmt::Display,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{sync::watch, time::timeout};

use crate::batch::Partition;

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// Why rows are not moving although the connector runs.
    pub blocked: Option<String>,
    /// The partitions that this process owns.
    pub partitions: BTreeMap<Partition, Progress>,
    pub records_read: u64,
    pub rows_written: u64,
    /// Dead letters, and records that `errors.tolerance` let pass.
    pub records_rejected: u64,
    /// Filtered by a transform, or tombstones that delete nothing.
    pub records_skipped: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Every record before this offset is in its table.
    pub durable: Option<i64>,
    /// The partition's first offset, while nothing is committed.
    pub start: Option<i64>,
    /// The offset that the next record to be produced will have.
    pub end: Option<i64>,
}

/// Where every part of a connector posts its status.
#[derive(Clone, Default)]
pub(crate) struct Board {
    status: watch::Sender<Status>,
    /// Every present reason to be blocked, the oldest first.
    reasons: Arc<Mutex<Vec<Arc<str>>>>,
}

/// The connector shows as blocked for as long as this lives.
pub(crate) struct Blocked {
    board: Board,
    reason: Arc<str>,
}

impl Board {
    pub fn subscribe(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    pub fn update(&self, change: impl FnOnce(&mut Status)) {
        self.status.send_modify(change);
    }

    pub fn rows_written(&self) -> u64 {
        self.status.borrow().rows_written
    }

    #[must_use]
    pub fn block(&self, reason: impl Display) -> Blocked {
        let reason = Arc::<str>::from(reason.to_string());
        self.change_reasons(|reasons| reasons.push(reason.clone()));
        Blocked { board: self.clone(), reason }
    }

    /// Shows as blocked once `work` has taken longer than `usual`, as it does while the client retries.
    pub async fn watch<T>(&self, usual: Duration, what: impl Fn() -> String, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Ok(outcome) = timeout(usual, &mut work).await {
            return outcome;
        }
        let _blocked = self.block(format_args!("{} is taking more than {} s", what(), usual.as_secs()));
        work.await
    }

    fn change_reasons(&self, change: impl FnOnce(&mut Vec<Arc<str>>)) {
        let mut reasons = self.reasons.lock().expect("no holder panics");
        change(&mut reasons);
        self.update(|status| status.blocked = reasons.first().map(|reason| reason.to_string()));
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        self.board.change_reasons(|reasons| reasons.retain(|reason| !Arc::ptr_eq(reason, &self.reason)));
    }
}
