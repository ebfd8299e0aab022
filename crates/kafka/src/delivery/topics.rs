//! What the cluster knows: topics, committed offsets and the ends of partitions. These calls block.

use std::{collections::BTreeMap, time::Duration};

use bqferry_model::{Error, ErrorKind, Result};
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode},
    topic_partition_list::TopicPartitionListElem,
};

use super::{group::Member, native, settings::Subscription, state::State};
use crate::batch::Partition;

pub const TIMEOUT: Duration = Duration::from_secs(10);

/// How many partitions each of the subscribed topics has.
pub type Census = BTreeMap<String, i32>;

/// A topic that is deleted and made again gets a new ID. Before Kafka 2.8 every ID is zero.
pub type TopicIds = BTreeMap<String, u128>;

pub struct Committed {
    pub partition: Partition,
    pub offset: Option<i64>,
    pub state: State,
}

pub fn census(member: &Member, subscription: &Subscription) -> Result<Census> {
    let only = match subscription {
        Subscription::List(topics) if topics.len() == 1 => Some(topics[0].as_str()),
        _ => None,
    };
    let metadata = member.fetch_metadata(only, TIMEOUT).map_err(|error| failed(member, "list topics", error))?;
    let topics = metadata.topics().iter().filter(|topic| subscription.covers(topic.name()));
    let counts = topics.map(|topic| (topic.name().to_owned(), topic.partitions().len() as i32));
    Ok(counts.filter(|(_, count)| *count > 0).collect())
}

/// Of those among the distinct `topics` that exist.
pub fn ids(member: &Member, topics: &[&str]) -> Result<TopicIds> {
    let Some(first) = topics.first() else { return Ok(TopicIds::new()) };
    let cannot = |error| failed(member, "describe topics", error);
    // Any live broker will do. librdkafka would wait for the controller.
    let metadata = member.fetch_metadata(Some(first), TIMEOUT).map_err(cannot)?;
    let broker = metadata.brokers().first().map_or(metadata.orig_broker_id(), |broker| broker.id());
    let ids = native::topic_ids(member, broker, topics, TIMEOUT);
    Ok(ids.map_err(|code| cannot(KafkaError::AdminOp(code)))?.into_iter().collect())
}

pub fn partitions(census: &Census) -> Vec<Partition> {
    let of_topic = |(topic, &count): (&String, &i32)| {
        let topic = std::sync::Arc::<str>::from(topic.as_str());
        (0..count).map(move |number| Partition { topic: topic.clone(), number })
    };
    census.iter().flat_map(of_topic).collect()
}

pub fn committed(member: &Member, partitions: &[Partition]) -> Result<Vec<Committed>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let asked = list(partitions.iter().map(|partition| (partition, Offset::Invalid)));
    let cannot = |error| failed(member, "read the committed offsets", error);
    let answer = member.committed_offsets(asked, TIMEOUT).map_err(cannot)?;
    let read = |entry: &TopicPartitionListElem| {
        entry.error().map_err(cannot)?;
        let partition = partition(entry);
        let state = State::decode(entry.metadata()).map_err(|error| error.at(&partition))?;
        Ok(Committed { partition, offset: absolute(entry), state })
    };
    answer.elements().iter().map(read).collect()
}

/// The offsets at the `Beginning` or the `End` of those partitions whose leaders answer.
pub fn bounds(member: &Member, partitions: &[Partition], which: Offset) -> Result<BTreeMap<Partition, i64>> {
    if partitions.is_empty() {
        return Ok(BTreeMap::new());
    }
    let asked = list(partitions.iter().map(|partition| (partition, which)));
    let answer = member.offsets_for_times(asked, TIMEOUT).map_err(|error| failed(member, "list offsets", error))?;
    Ok(answer.elements().iter().filter_map(|entry| Some((partition(entry), absolute(entry)?))).collect())
}

pub fn list<'a>(offsets: impl Iterator<Item = (&'a Partition, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.number).set_offset(offset).expect("no offset is negative");
    }
    list
}

pub fn partition(entry: &TopicPartitionListElem) -> Partition {
    Partition { topic: entry.topic().into(), number: entry.partition() }
}

fn absolute(entry: &TopicPartitionListElem) -> Option<i64> {
    if let Offset::Offset(offset) = entry.offset() { Some(offset) } else { None }
}

pub fn failed(member: &Member, action: &str, error: KafkaError) -> Error {
    use RDKafkaErrorCode::{GroupAuthorizationFailed, TopicAuthorizationFailed};
    let code = error.rdkafka_error_code();
    let cause = code.map_or_else(|| error.to_string(), |code| code.to_string());
    if matches!(code, Some(GroupAuthorizationFailed | TopicAuthorizationFailed)) {
        return refusal(action, code, &cause);
    }
    let detail = member.context().take_last_error().map(|detail| format!("; {detail}")).unwrap_or_default();
    Error::new(ErrorKind::Transient, format!("cannot {action} in Kafka: {cause}{detail}"))
        .remedy("check bootstrap.servers and the security settings")
}

/// An answer that will be the same next time.
pub fn refusal(action: &str, code: Option<RDKafkaErrorCode>, cause: &str) -> Error {
    use RDKafkaErrorCode::*;
    let (kind, remedy) = match code {
        Some(GroupAuthorizationFailed | TopicAuthorizationFailed) => {
            (ErrorKind::Denied, "grant READ on the group and its topics")
        }
        Some(OffsetMetadataTooLarge) => (ErrorKind::Invalid, "raise the brokers' offset.metadata.max.bytes"),
        Some(FencedInstanceId) => (ErrorKind::Invalid, "give each process a group.instance.id of its own"),
        Some(AutoOffsetReset) => (ErrorKind::Invalid, "set the group's offsets, or auto.offset.reset"),
        _ => (ErrorKind::Failed, "look in the brokers' logs"),
    };
    Error::new(kind, format!("cannot {action} in Kafka: {cause}")).remedy(remedy)
}
