//! One spell of work on an assignment: take over, read and write, and drain. Any fault ends it, and all of its tasks.

use std::{
    collections::{BTreeMap, HashMap},
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bqferry_engine::pool;
use bqferry_model::{Error, ErrorKind};
use futures::{FutureExt, StreamExt, stream};
use rdkafka::Offset;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::sleep,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Shared, cycles,
    fault::Fault,
    first_start::FirstStart,
    group::{Assignment, Member},
    journal::Journal,
    ledger::{Ledger, WriteId},
    pace::Quota,
    reader::{Polled, Reader},
    sorting::{Hindsight, Parcel, Sorted, sort},
    streams::Streams,
    takeover,
    topics::{self, Census, Committed, TopicIds},
};
use crate::{batch::Partition, status::Progress};

const LAG_INTERVAL: Duration = Duration::from_secs(2);

pub struct Tenure {
    pub shared: Arc<Shared>,
    pub journal: Journal,
    /// Asks for a drain.
    pub leaving: CancellationToken,
    ended: CancellationToken,
    faults: mpsc::UnboundedSender<Fault>,
    /// For each topic, how many partitions this process has, and how many there are.
    shares: BTreeMap<Arc<str>, (usize, usize)>,
    lanes: AtomicUsize,
}

/// What a process remembers from one tenure to the next.
pub struct Memory {
    pub streams: Streams,
    pub refused: BTreeMap<Partition, BTreeMap<i64, String>>,
    /// The topics that were there at the first assignment.
    pub first_topics: Option<TopicIds>,
    pub paused: watch::Receiver<bool>,
}

/// Returns when `leaving` has been cancelled and everything that was read is committed.
pub async fn serve(
    shared: &Arc<Shared>,
    member: &Member,
    assignment: &Assignment,
    leaving: &CancellationToken,
    memory: &mut Memory,
) -> Result<(), Fault> {
    let take_over = async {
        // The IDs come before the offsets, so that an old topic's offset is never taken for a new one's.
        let (census, ids) = survey(shared, member).await?;
        let (term, committed) = assignment.begin_term(member).await?;
        let progress = |it: &Committed| (it.partition.clone(), Progress { durable: it.offset, ..Progress::default() });
        shared.board.update(|status| status.partitions = committed.iter().map(progress).collect());
        let landed =
            shared.watch("settling an earlier owner's writes", takeover::landed(shared, &term, &committed)).await?;
        let first_topics = memory.first_topics.get_or_insert_with(|| ids.clone());
        let mut old_topics = census.clone();
        old_topics.retain(|topic, _| first_topics.get(topic) == ids.get(topic));
        let first_start = FirstStart::find(shared, member, old_topics, &committed).await?;
        Ok::<_, Fault>((term, committed, landed, census, ids, first_start))
    };
    let _lag = AbortOnDropHandle::new(tokio::spawn(watch_ends(shared.clone(), member.clone())));
    let Some(taken) = leaving.run_until_cancelled(take_over).await else { return Ok(()) };
    let (term, committed, landed, census, ids, first_start) = taken?;

    let (mut ledger, mut shares) = (Ledger::default(), BTreeMap::<_, (usize, usize)>::new());
    for Committed { partition, offset, state } in &committed {
        ledger.resume(partition.clone(), *offset, landed[partition].clone(), !state.open.is_empty());
        let share = shares.entry(partition.topic.clone()).or_default();
        *share = (share.0 + 1, census.get(&*partition.topic).map_or(0, |&all| all as usize).max(share.0 + 1));
        if let Some(refused) = memory.refused.get_mut(partition) {
            refused.retain(|at, _| Some(*at) >= *offset);
        }
    }
    memory.refused.retain(|partition, refused| !refused.is_empty() && landed.contains_key(partition));
    let ((faults, mut failed), ended, enough) =
        (mpsc::unbounded_channel(), CancellationToken::new(), leaving.child_token());
    let _guards = (ended.clone().drop_guard(), enough.clone().drop_guard());
    let (journal, leaving, lanes) = (Journal::new(ledger, term.clone(), ids), leaving.clone(), AtomicUsize::new(0));
    let tenure = Arc::new(Tenure { shared: shared.clone(), journal, leaving, ended, faults, shares, lanes });

    let starts = committed.into_iter().map(|committed| (committed.partition, committed.offset)).collect();
    let (context, linger, paused) = (shared.context.clone(), shared.settings.linger, memory.paused.clone());
    let batches = Reader { context, term, starts, linger, paused, enough: enough.clone() }.start();
    let hindsight = Arc::new(Hindsight { landed, refused: memory.refused.clone() });
    let (mut streams, (finish, finished)) = (std::mem::take(&mut memory.streams), oneshot::channel());
    let dispatch = async {
        let halt = tenure.dispatch(batches, hindsight, &mut streams, first_start).await?;
        enough.cancel();
        finish.send(()).ok();
        Ok(halt)
    };
    let overdue = async {
        enough.cancelled().await;
        sleep(shared.context.client.settings().request_timeout).await;
    };
    let halt = tokio::select! {
        done = async { tokio::try_join!(dispatch, tenure.journal.keep(shared, finished.map(drop))) } => done?.0,
        Some(fault) = failed.recv() => return Err(fault),
        () = overdue => {
            return Err(Error::new(ErrorKind::Transient, "the last writes have not landed in time").into());
        }
    };
    streams.disconnect();
    memory.streams = streams;
    halt.map_or(Ok(()), |error| Err(Fault::Halt(error)))
}

async fn survey(shared: &Arc<Shared>, member: &Member) -> Result<(Census, TopicIds), Error> {
    let (shared, member) = (shared.clone(), member.clone());
    pool::blocking(move || {
        let census = topics::census(&member, &shared.settings.subscription)?;
        let ids = topics::ids(&member, &census.keys().map(String::as_str).collect::<Vec<_>>())?;
        Ok((census, ids))
    })
    .await
}

/// Asks the brokers, because nothing is fetched while the connector is blocked or paused.
async fn watch_ends(shared: Arc<Shared>, member: Member) {
    let (mut blocked, mut pause) = (None, LAG_INTERVAL / 10);
    loop {
        sleep(std::mem::replace(&mut pause, LAG_INTERVAL)).await;
        let (owned, member) = (shared.board.subscribe().borrow().partitions.clone(), member.clone());
        let bounds = move || {
            let uncommitted: Vec<_> = owned.iter().filter(|it| it.1.durable.is_none()).map(|it| it.0.clone()).collect();
            let starts = topics::bounds(&member, &uncommitted, Offset::Beginning)?;
            Ok::<_, Error>((starts, topics::bounds(&member, &owned.into_keys().collect::<Vec<_>>(), Offset::End)?))
        };
        match pool::blocking(bounds).await {
            Ok((starts, ends)) => {
                blocked.take();
                shared.board.update(|status| {
                    for (partition, progress) in &mut status.partitions {
                        progress.start = starts.get(partition).copied();
                        progress.end = ends.get(partition).copied().max(progress.end).max(progress.durable);
                    }
                });
            }
            Err(error) => blocked = Some(shared.board.block(error)),
        }
    }
}

impl Tenure {
    /// Hands out rows until the reader has had enough. Returns the error of a record that stops the connector.
    async fn dispatch(
        self: &Arc<Self>,
        mut batches: mpsc::Receiver<Result<Polled, Fault>>,
        hindsight: Arc<Hindsight>,
        streams: &mut Streams,
        mut first_start: FirstStart,
    ) -> Result<Option<Error>, Fault> {
        let start = |polled: Result<Polled, Fault>| {
            let (shared, hindsight) = (self.shared.clone(), hindsight.clone());
            let task =
                AbortOnDropHandle::new(tokio::spawn(async { Ok::<_, Fault>(sort(shared, hindsight, polled?).await?) }));
            task.map(pool::joined)
        };
        let mut sorted = stream::poll_fn(|context| batches.poll_recv(context)).map(start).buffered(pool::depth());
        let (mut lanes, mut reached) = (HashMap::new(), Vec::new());
        // A batch that is dropped here has not been counted anywhere.
        while let Some(Some(sorted)) = self.leaving.run_until_cancelled(sorted.next()).await {
            let Sorted { batch, parcels, failures, reached: ends, records, skipped, halt } = match sorted {
                Err(Fault::Error(error)) if !super::fault::may_pass(&error) => return Ok(Some(error)),
                sorted => sorted?,
            };
            first_start.check(&self.shared, &batch, &parcels).await?;
            reached.extend(ends);
            self.shared.set_aside(&batch, &failures).await?;
            self.shared.board.update(|status| {
                status.records_read += records as u64;
                status.records_skipped += skipped as u64;
            });
            let spans: Vec<_> = parcels.iter().map(Parcel::parts).map(|(lane, it)| (lane.id(), it.spans())).collect();
            let ids: Vec<WriteId> = self.journal.change(|ledger| {
                let ids = spans.into_iter().map(|(lane, spans)| ledger.hold(lane, spans)).collect();
                let passed = reached.extract_if(.., |(partition, _)| !first_start.is_unchecked(partition));
                passed.for_each(|(partition, next)| ledger.advance(&partition, next));
                ids
            });
            for (id, parcel) in ids.into_iter().zip(parcels) {
                match parcel {
                    Parcel::Streamed(request) => streams.send(self, id, request).await?,
                    Parcel::Shipped(portion) => {
                        let queue = lanes.entry(portion.lane.clone()).or_insert_with(|| {
                            let (queue, portions) = mpsc::channel(1);
                            self.lanes.fetch_add(1, Relaxed);
                            self.spawn(cycles::run(self.clone(), portions));
                            queue
                        });
                        // A lane that has ended has reported why.
                        queue.send((id, portion)).await.ok();
                    }
                }
            }
            if halt.is_some() {
                return Ok(halt);
            }
        }
        Ok(None)
    }

    pub fn spawn(&self, work: impl Future<Output = Result<(), Fault>> + Send + 'static) {
        let (ended, faults) = (self.ended.clone(), self.faults.clone());
        tokio::spawn(async move {
            let fault = match ended.run_until_cancelled(AssertUnwindSafe(work).catch_unwind()).await {
                Some(Ok(Err(fault))) => fault,
                Some(Err(_)) => Fault::Halt(Error::failed("a task has panicked")),
                _ => return,
            };
            faults.send(fault).ok();
        });
    }

    pub fn land(&self, id: WriteId, rows: u64) {
        self.journal.change(|ledger| ledger.land(id));
        self.shared.board.update(|status| status.rows_written += rows);
    }

    /// The part that this process has of these topics' partitions.
    pub fn share(&self, counts: impl Fn(&str) -> bool) -> f64 {
        let shares = self.shares.iter().filter(|(topic, _)| counts(topic));
        let (own, all) = shares.fold((0, 0), |(own, all), (_, share)| (own + share.0, all + share.1));
        own.max(1) as f64 / all.max(1) as f64
    }

    /// A drain does not wait: it needs each quota once.
    pub async fn wait_for(&self, quota: &Quota) {
        let wait = self.shared.quota_wait(quota);
        if !wait.is_zero() {
            self.leaving.run_until_cancelled(self.shared.watch("waiting for BigQuery's quota", sleep(wait))).await;
        }
    }

    /// The memory for one shipment. A lane can have two.
    pub fn room(&self) -> usize {
        self.shared.context.budget.for_destination() / (2 * self.lanes.load(Relaxed).max(self.shares.len()).max(2))
    }
}
