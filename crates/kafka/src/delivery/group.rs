//! One membership of the consumer group, with commits kept in step with rebalances.
//!
//! Kafka checks a commit's generation and not who owns the partition, and librdkafka stamps a commit as it sends it.
//! So every rebalance revokes everything, and the member rejoins only when no commit is under way and none can follow.

use std::{
    sync::{Arc, Mutex, MutexGuard, mpsc as blocking},
    time::{Duration, Instant},
};

use bqferry_engine::{Context, pool};
use bqferry_model::{Error, ErrorKind, Result};
use rdkafka::{
    ClientConfig, ClientContext, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode},
    types::RDKafkaRespErr,
};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    fault::Fault,
    native::{self, Inbox},
    topics::{self, Committed},
    verdict::{AfterCommit, Answer, after_commit},
};
use crate::batch::Partition;

/// A message costs librdkafka some 400 bytes besides its own, and a fetch can unpack to many times its size.
const DEFAULTS: [(&str, &str); 8] = [
    ("queued.min.messages", "40000"),
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.max.bytes", "1048576"),
    ("fetch.queue.backoff.ms", "5"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    ("topic.metadata.refresh.fast.interval.ms", "100"),
    ("isolation.level", "read_committed"),
    // Java checks by default, and librdkafka does not.
    ("check.crcs", "true"),
];

pub type Member = Arc<BaseConsumer<Hooks>>;

pub struct Group {
    pub member: Member,
    pub events: mpsc::UnboundedReceiver<Result<Assignment>>,
    leaving: DropGuard,
    left: oneshot::Receiver<()>,
}

/// The partitions stay this member's until this is dropped, unless they are lost.
pub struct Assignment {
    pub partitions: Vec<Partition>,
    pub revoked: CancellationToken,
    number: u64,
    _release: blocking::Sender<()>,
}

/// The right to read and commit an assignment's partitions, until it is revoked or a later term begins.
#[derive(Clone)]
pub struct Term {
    pub member: Member,
    number: u64,
}

pub struct Hooks {
    context: Context,
    events: mpsc::UnboundedSender<Result<Assignment>>,
    /// Locked for the whole of each commit.
    gate: Mutex<Gate>,
    revocation: Mutex<Option<(CancellationToken, blocking::Receiver<()>)>>,
    resend_after: Duration,
    last_error: Mutex<Option<String>>,
}

#[derive(Default)]
struct Gate {
    /// These count up, and a revocation passes both.
    assignment: u64,
    term: u64,
    /// Why this member must never commit again.
    spoiled: Option<Fault>,
}

/// A consumer that has not subscribed, and so is in no group.
pub fn connect(
    context: &Context,
    config: &ClientConfig,
    resend_after: Duration,
) -> Result<(Member, mpsc::UnboundedReceiver<Result<Assignment>>)> {
    let ((events, receiver), (gate, revocation, last_error)) = (mpsc::unbounded_channel(), Default::default());
    let hooks = Hooks { context: context.clone(), events, gate, revocation, resend_after, last_error };
    Ok((Arc::new(completed(config, resend_after).create_with_context(hooks).map_err(cannot_start)?), receiver))
}

/// The user's settings, with our defaults and those that the protocol depends on.
fn completed(config: &ClientConfig, resend_after: Duration) -> ClientConfig {
    let (mut config, backoff) = (config.clone(), resend_after.as_millis().to_string());
    for (name, value) in DEFAULTS {
        if config.get(name).is_none() {
            config.set(name, value);
        }
    }
    if config.get("partition.assignment.strategy").is_none_or(|strategy| strategy.contains("cooperative")) {
        config.set("partition.assignment.strategy", "roundrobin,range");
    }
    config.set("retry.backoff.ms", &backoff).set("retry.backoff.max.ms", &backoff).set("group.protocol", "classic");
    config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
    config.set("enable.partition.eof", "true").set_log_level(RDKafkaLogLevel::Warning);
    config
}

pub fn cannot_start(error: KafkaError) -> Error {
    match error {
        // The error's own text would add the value, which can be a secret.
        KafkaError::ClientConfig(_, cause, name, _) => Error::invalid(format!("{name}: {cause}")),
        other => Error::invalid(format!("cannot start a Kafka client: {other}")),
    }
}

impl Group {
    /// It joins once the member subscribes.
    pub fn start(context: &Context, config: &ClientConfig, resend_after: Duration) -> Result<Self> {
        let (member, events) = connect(context, config, resend_after)?;
        let (leaving, (has_left, left)) = (CancellationToken::new(), oneshot::channel());
        let (polled, is_leaving) = (member.clone(), leaving.clone());
        std::thread::spawn(move || {
            while !is_leaving.is_cancelled() {
                serve_events(&polled, Duration::from_millis(100));
            }
            if polled.close_queue().is_ok() {
                while !polled.closed() {
                    serve_events(&polled, Duration::from_millis(10));
                }
            }
            has_left.send(()).ok();
        });
        Ok(Self { member, events, leaving: leaving.drop_guard(), left })
    }

    /// A coordinator that does not answer will drop the member by itself.
    pub async fn leave(self) {
        drop((self.events, self.leaving, self.member));
        tokio::time::timeout(Duration::from_secs(10), self.left).await.ok();
    }
}

pub fn serve_events(member: &Member, wait: Duration) {
    if let Some(Ok(_)) = member.poll(wait) {
        member.context().events.send(Err(Error::failed("a record has passed its queue by"))).ok();
    }
}

impl Assignment {
    /// Ends any earlier term, and then reads the committed offsets.
    pub async fn begin_term(&self, member: &Member) -> Result<(Term, Vec<Committed>), Fault> {
        let (member, assignment, partitions) = (member.clone(), self.number, self.partitions.clone());
        pool::blocking(move || {
            let number = {
                let mut gate = member.context().gate();
                gate.spoiled.clone().map_or(Ok(()), Err)?;
                if gate.assignment != assignment || member.assignment_lost() {
                    return Err(Fault::Rebalancing);
                }
                member.assign(&TopicPartitionList::new()).map_err(|error| topics::failed(&member, "stop", error))?;
                gate.term += 1;
                gate.term
            };
            let committed = topics::committed(&member, &partitions)?;
            Ok((Term { member, number }, committed))
        })
        .await
    }
}

impl Term {
    /// Without an offset, a partition starts where `auto.offset.reset` says.
    pub fn start_reading(&self, starts: &[(Partition, Option<i64>)]) -> Result<Inbox<Hooks>, Fault> {
        let (_gate, inbox) = (self.enter()?, Inbox::new(self.member.clone()));
        let offsets = starts.iter().map(|(partition, at)| (partition, at.map_or(Offset::Stored, Offset::Offset)));
        // Before, so that no record goes elsewhere; and after, because stopping an earlier fetch undoes it.
        starts.iter().for_each(|(partition, _)| inbox.claim(partition));
        self.member.assign(&topics::list(offsets)).map_err(|error| topics::failed(&self.member, "read", error))?;
        starts.iter().for_each(|(partition, _)| inbox.claim(partition));
        Ok(inbox)
    }

    /// Succeeds only if every partition has it, and no stray copy of it can arrive later.
    pub async fn commit(&self, offsets: &[(Partition, i64, String)]) -> Result<(), Fault> {
        let (term, mut list) = (self.clone(), TopicPartitionList::with_capacity(offsets.len()));
        for (partition, offset, metadata) in offsets {
            let mut entry = list.add_partition(&partition.topic, partition.number);
            entry.set_offset(Offset::Offset(*offset)).map_err(Error::failed)?;
            if !metadata.is_empty() {
                entry.set_metadata(metadata);
            }
        }
        pool::blocking(move || {
            let (mut gate, start) = (term.enter()?, Instant::now());
            let error = native::commit(&term.member, &list);
            let (took, resend_after) = (start.elapsed(), term.member.context().resend_after);
            let cause = error.map_or_else(|| format!("it took {took:.1?}"), |error| error.to_string());
            let fault = match after_commit(Answer { error, took, resend_after }) {
                AfterCommit::Proceed if !term.member.assignment_lost() => return Ok(()),
                AfterCommit::Proceed | AfterCommit::TakeOver => return Err(Fault::Rebalancing),
                AfterCommit::Rejoin => Fault::Rejoin { cause, was_slow: error.is_none() },
                AfterCommit::Stop => Fault::Error(topics::refusal("commit offsets", error, &cause)),
            };
            Err(gate.spoiled.insert(fault).clone())
        })
        .await
    }

    fn enter(&self) -> Result<MutexGuard<'_, Gate>, Fault> {
        let gate = self.member.context().gate();
        gate.spoiled.clone().map_or(Ok(()), Err)?;
        if gate.term == self.number && !self.member.assignment_lost() { Ok(gate) } else { Err(Fault::Rebalancing) }
    }
}

impl Hooks {
    /// What librdkafka last complained of, which says more than a timeout does.
    pub fn take_last_error(&self) -> Option<String> {
        self.last_error.lock().expect("no holder panics").take()
    }

    fn gate(&self) -> MutexGuard<'_, Gate> {
        self.gate.lock().expect("no holder panics")
    }
}

impl ClientContext for Hooks {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        // Records that were deleted unread, and why partitions were lost.
        if ["OFFSET", "SESSTMOUT", "MAXPOLL"].contains(&facility) {
            self.context
                .notice(message.split_once("]: ").filter(|_| message.starts_with('[')).map_or(message, |m| m.1));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::*;
        let kind = match error.rdkafka_error_code() {
            Some(Authentication | GroupAuthorizationFailed | TopicAuthorizationFailed) => ErrorKind::Denied,
            Some(InvalidSessionTimeout | InconsistentGroupProtocol | InvalidGroupId) => ErrorKind::Invalid,
            Some(Fatal | FencedInstanceId) => ErrorKind::Failed,
            Some(AllBrokersDown | PartitionEOF) => return,
            _ => return *self.last_error.lock().expect("no holder panics") = Some(reason.into()),
        };
        // A broker that goes down in the middle of a handshake is reported as a failure to sign in.
        let kind = if reason.contains("transport failure") { ErrorKind::Transient } else { kind };
        if kind != ErrorKind::Transient {
            self.events.send(Err(Error::new(kind, format!("Kafka refuses this consumer: {reason}")))).ok();
        }
    }
}

impl ConsumerContext for Hooks {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let mut revocation = self.revocation.lock().expect("no holder panics");
        if let Some((revoked, released)) = revocation.take() {
            revoked.cancel();
            released.recv().ok();
        }
        let mut gate = self.gate();
        (gate.assignment, gate.term) = (gate.assignment + 1, gate.term + 1);
        if kind != RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            consumer.unassign().ok();
            return;
        }
        // Fetching starts when the earlier owners' writes have been settled.
        consumer.assign(&TopicPartitionList::new()).ok();
        let (revoked, (_release, released)) = (CancellationToken::new(), blocking::channel());
        *revocation = Some((revoked.clone(), released));
        let partitions = list.elements().iter().map(topics::partition).collect();
        self.events.send(Ok(Assignment { partitions, revoked, number: gate.assignment, _release })).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checksums_are_checked_unless_the_config_says_otherwise() {
        let checks = |config: &ClientConfig| {
            completed(config, Duration::from_secs(1)).create_native_config().unwrap().get("check.crcs").unwrap()
        };
        assert_eq!(checks(&ClientConfig::new()).trim_end_matches('\0'), "true");
        assert_eq!(checks(ClientConfig::new().set("check.crcs", "false")).trim_end_matches('\0'), "false");
    }
}
