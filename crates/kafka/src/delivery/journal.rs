//! The ledger as its owner's tasks share it, and the loop that commits it.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use bqferry_engine::pool;
use tokio::{sync::Notify, time::timeout};

use super::{
    Shared,
    fault::Fault,
    group::Term,
    ledger::{Commit, Ledger, WriteId},
    state::Carrier,
    topics::{self, TopicIds},
};
use crate::batch::Partition;

/// How long a commit that no write waits for is put off, in case one soon does.
const LEISURE: Duration = Duration::from_millis(300);

pub struct Journal {
    ledger: Mutex<Ledger>,
    changed: Notify,
    term: Term,
    /// As they were before the first record was read.
    topic_ids: TopicIds,
}

impl Journal {
    pub fn new(ledger: Ledger, term: Term, topic_ids: TopicIds) -> Self {
        Self { ledger: Mutex::new(ledger), changed: Notify::new(), term, topic_ids }
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let outcome = change(&mut self.ledger());
        self.changed.notify_waiters();
        outcome
    }

    /// Waits while a commit has no room for it.
    pub async fn announce(&self, id: WriteId, carrier: &Carrier, count: u64) {
        self.until(|ledger| ledger.announce(id, carrier, count)).await;
        self.changed.notify_waiters();
    }

    /// Waits until the write may be sent.
    pub async fn cleared(&self, id: WriteId) {
        self.until(|ledger| ledger.is_cleared(id)).await;
    }

    /// Commits until `finished` has resolved and every write has landed, and then once more.
    pub async fn keep(&self, shared: &Shared, finished: impl Future<Output = ()>) -> Result<(), Fault> {
        let mut idle = std::pin::pin!(async {
            finished.await;
            self.until(|ledger| ledger.is_idle()).await;
        });
        loop {
            let due = async {
                self.until(|ledger| ledger.has_changed()).await;
                timeout(LEISURE, self.until(|ledger| ledger.is_awaited())).await.ok();
            };
            tokio::select! {
                () = due => self.commit(shared).await?,
                () = &mut idle => return self.commit(shared).await,
            }
        }
    }

    async fn commit(&self, shared: &Shared) -> Result<(), Fault> {
        let commit = self.ledger().begin_commit();
        if !commit.offsets.is_empty() {
            shared.watch("describing topics", self.check_topics(&commit)).await?;
            shared.watch("committing offsets", self.term.commit(&commit.offsets)).await?;
        }
        self.change(|ledger| ledger.confirm(&commit));
        shared.board.update(|status| {
            for (partition, offset, _) in &commit.offsets {
                let progress = status.partitions.entry(partition.clone()).or_default();
                (progress.durable, progress.end) = (Some(*offset), progress.end.max(Some(*offset)));
            }
        });
        Ok(())
    }

    /// librdkafka reads a topic that was made again from the old one's offset, past its first records. Every write
    /// waits for a commit, so this comes in time.
    async fn check_topics(&self, commit: &Commit) -> Result<(), Fault> {
        let names: BTreeSet<_> = commit.offsets.iter().map(|(partition, ..)| partition.topic.clone()).collect();
        let (member, asked) = (self.term.member.clone(), names.clone());
        let now = pool::blocking(move || topics::ids(&member, &asked.iter().map(|name| &**name).collect::<Vec<_>>()));
        let now = now.await?;
        let remade = names.iter().find(|name| now.get(&***name) != self.topic_ids.get(&***name));
        remade.map_or(Ok(()), |name| Err(Fault::Remade(name.to_string())))
    }

    /// The name of a partition's log, by which a merge knows the records that it has seen.
    pub fn log_name(&self, partition: &Partition) -> String {
        format!("{partition}@{:x}", self.topic_ids.get(&*partition.topic).unwrap_or(&0))
    }

    async fn until(&self, mut holds: impl FnMut(&mut Ledger) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&mut self.ledger()) {
                return;
            }
            changed.await;
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().expect("no holder panics")
    }
}
