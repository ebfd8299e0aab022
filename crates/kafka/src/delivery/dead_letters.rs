//! What happens to a bad record: it stops the connector, or is logged, sent to a topic and passed over.

use bqferry_engine::{Context, pool};
use bqferry_model::{Error, ErrorKind, Result};
use futures::{StreamExt, TryStreamExt, stream};
use rdkafka::{
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    error::{KafkaError, RDKafkaErrorCode},
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
    util::Timeout,
};
use tokio::sync::OnceCell;

use super::{
    Shared,
    group::cannot_start,
    settings::{Errors, Letters},
    topics::TIMEOUT,
};
use crate::{
    batch::{Batch, Record},
    records::{Failure, SINK_CLASS, Stage},
};

const AT_ONCE: usize = 1000;
const SHOWN_BYTES: usize = 500;

/// The producer, which is started for the first dead letter.
#[derive(Default)]
pub struct Postbox(OnceCell<FutureProducer>);

pub fn refused(index: u32, message: String) -> Failure {
    Failure { index, stage: Stage::TaskPut, class: SINK_CLASS.into(), message }
}

impl Errors {
    /// A row that the sink refuses is passed over only if it leaves a trace.
    pub fn lets_pass(&self, stage: Stage) -> bool {
        self.tolerates && (stage != Stage::TaskPut || self.logs || self.letters.is_some())
    }
}

/// The error that stops the connector at a record.
pub fn halt(record: Record, failure: &Failure) -> Error {
    Error::invalid(describe(record, failure))
        .remedy("to pass over bad records, set errors.tolerance=all and errors.deadletterqueue.topic.name")
}

fn describe(Record { partition, offset, .. }: Record, Failure { stage, message, .. }: &Failure) -> String {
    format!(
        "topic {}, partition {}, offset {offset}: {} failed: {message}",
        partition.topic,
        partition.number,
        stage.name()
    )
}

impl Shared {
    /// Returns once each record is in the dead-letter topic, if there is one.
    pub(super) async fn set_aside(&self, batch: &Batch, failures: &[Failure]) -> Result<()> {
        let errors = &self.settings.errors;
        for failure in failures.iter().filter(|_| errors.logs) {
            let record = batch.get(failure.index as usize);
            let [key, value] = [record.key, record.value].map(|part| match part {
                Some(bytes) => format!("\"{}\"", bytes[..bytes.len().min(SHOWN_BYTES)].escape_ascii()),
                None => "null".into(),
            });
            let contents = if errors.logs_messages { format!("; key {key}, value {value}") } else { String::new() };
            self.context.notice(format_args!("passing over {}{contents}", describe(record, failure)));
        }
        if let Some(letters) = errors.letters.as_ref().filter(|_| !failures.is_empty()) {
            let producer = self.postbox.0.get_or_try_init(|| open(&self.context, letters)).await?;
            let post = |at: usize| self.post(producer, letters, batch, &failures[at]);
            let posted = stream::iter(0..failures.len()).map(post).buffered(AT_ONCE).try_collect::<()>();
            self.board.watch(TIMEOUT, || format!("sending dead letters to {}", letters.topic), posted).await?;
        }
        self.board.update(|status| status.records_rejected += failures.len() as u64);
        Ok(())
    }

    async fn post(&self, producer: &FutureProducer, letters: &Letters, batch: &Batch, failure: &Failure) -> Result<()> {
        let record = batch.get(failure.index as usize);
        let add = |headers: OwnedHeaders, key: &str, value: Option<&[u8]>| headers.insert(Header { key, value });
        let own = record.headers.iter();
        let mut headers = own.fold(OwnedHeaders::new(), |headers, (key, value)| add(headers, key, value.as_deref()));
        for (name, value) in context(&self.settings.name, record, failure).iter().filter(|_| letters.with_context) {
            headers = add(headers, &format!("__connect.errors.{name}"), Some(value.as_bytes()));
        }
        let Record { key, value: payload, timestamp, .. } = record;
        let letter = FutureRecord { key, payload, timestamp, ..FutureRecord::to(&letters.topic) }.headers(headers);
        let cannot = |(error, _): (KafkaError, _)| {
            let (place, topic) = (format!("offset {} of {}", record.offset, record.partition), &letters.topic);
            let (kind, remedy) = match error.rdkafka_error_code() {
                Some(RDKafkaErrorCode::MessageSizeTooLarge) => (ErrorKind::Invalid, "raise its max.message.bytes"),
                Some(RDKafkaErrorCode::TopicAuthorizationFailed) => (ErrorKind::Denied, "grant WRITE on it"),
                _ => (ErrorKind::Transient, "check that the topic exists"),
            };
            Error::new(kind, format!("cannot send {place} to the dead-letter topic {topic}: {error}")).remedy(remedy)
        };
        producer.send(letter, Timeout::Never).await.map(drop).map_err(cannot)
    }
}

fn context(connector: &str, record: Record, failure: &Failure) -> [(&'static str, String); 10] {
    let exception = match failure.stage {
        Stage::TaskPut => "com.wepay.kafka.connect.bigquery.exception.BigQueryConnectException",
        _ => "org.apache.kafka.connect.errors.DataException",
    };
    [
        ("topic", record.partition.topic.to_string()),
        ("partition", record.partition.number.to_string()),
        ("offset", record.offset.to_string()),
        ("connector.name", connector.into()),
        ("task.id", "0".into()),
        ("stage", failure.stage.name().into()),
        ("class.name", failure.class.clone()),
        ("exception.class.name", exception.into()),
        ("exception.message", failure.message.clone()),
        ("exception.stacktrace", format!("{exception}: {}\n", failure.message)),
    ]
}

async fn open(context: &Context, letters: &Letters) -> Result<FutureProducer> {
    if let Err(cause) = create_topic(letters).await {
        context.notice(format_args!("cannot create the dead-letter topic {}: {cause}", letters.topic));
    }
    let mut config = letters.producer.clone();
    // The brokers decide how large a record may be.
    for (name, value) in [("message.max.bytes", "104857600"), ("queue.buffering.max.kbytes", "102400")] {
        if config.get(name).is_none() {
            config.set(name, value);
        }
    }
    config.create().map_err(cannot_start)
}

async fn create_topic(letters: &Letters) -> Result<()> {
    let (mut config, topic) = (letters.admin.clone(), letters.topic.clone());
    let admin: AdminClient<DefaultClientContext> =
        config.set("allow.auto.create.topics", "false").create().map_err(cannot_start)?;
    let (admin, metadata) = pool::blocking(move || {
        let metadata = admin.inner().fetch_metadata(Some(&topic), TIMEOUT);
        (admin, metadata)
    })
    .await;
    if metadata.map_err(Error::failed)?.topics().iter().any(|topic| !topic.partitions().is_empty()) {
        return Ok(());
    }
    let topic = NewTopic::new(&letters.topic, 1, TopicReplication::Fixed(letters.replicas));
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
    match admin.create_topics([&topic], &options).await.map_err(Error::failed)?.pop() {
        Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => Err(Error::failed(code)),
        _ => Ok(()),
    }
}
