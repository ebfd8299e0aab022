//! The keys that say what is consumed, how it is written, and what happens to a bad record.

use std::time::Duration;

use bqferry_engine::write::{MergeRule, ShipVia, digest};
use bqferry_model::{GcsPath, Result, TableRef};
use rdkafka::ClientConfig;
use regex::Regex;

use crate::{
    config::{Connector, Key, Properties, Role},
    records::whole_match,
};

const TOPICS: Key = Key::new("topics", "", "The topics to consume, separated by commas");
const PATTERN: Key = Key::new("topics.regex", "", "Consume the topics whose whole name matches this");
const STORAGE: Key = Key::new("useStorageWriteApi", "false", "Use Storage Write even if a bucket is named");
const BATCH_MODE: Key = Key::new("enableBatchMode", "false", "Show Storage Write's rows once in each commitInterval");
const INTERVAL: Key = Key::new(
    "commitInterval",
    "",
    "How long records are gathered: milliseconds when streaming (200), seconds in batch mode (60)",
);
const INSERT_ALL: Key = Key::new("useInsertAll", "false", "Write by insertAll, which can repeat rows");
const BUCKET: Key = Key::new("gcsBucketName", "", "Stage files in this bucket, and load them");
const FOLDER: Key = Key::new("gcsFolderName", "", "The folder for staged files");
const LOADED: Key = Key::new("enableBatchLoad", "", "Load only these topics from the bucket, and stream the others");
const LOAD_INTERVAL: Key = Key::new("batchLoadIntervalSec", "120", "Seconds between a table's loads");
const CREATE_BUCKET: Key = Key::new("autoCreateBucket", "true", "Create the bucket if it is missing");
const UPSERT: Key = Key::new("upsertEnabled", "false", "A record replaces the row with its key");
const DELETE: Key = Key::new("deleteEnabled", "false", "A tombstone removes the rows with its key");
const MERGE_INTERVAL: Key = Key::new("mergeIntervalMs", "60000", "Milliseconds between a table's merges, or -1");
const MERGE_RECORDS: Key = Key::new("mergeRecordsThreshold", "-1", "Merge once this many records wait, or -1");
const DECORATOR: Key = Key::new("bigQueryPartitionDecorator", "true", "Let a row name its ingestion-time partition");
const MESSAGE_TIME: Key =
    Key::new("bigQueryMessageTimePartitioning", "false", "Put a row in the partition of its record's timestamp");
pub const UNKNOWN_OUTCOME: Key =
    Key::new("onUnknownOutcome", "stop", "For rows that may or may not have been written: stop, resend or skip");
const TOLERANCE: Key = Key::new("errors.tolerance", "none", "Whether bad records are passed over: none or all");
const LOG: Key = Key::new("errors.log.enable", "false", "Log each bad record");
const LOG_MESSAGES: Key = Key::new("errors.log.include.messages", "false", "Log its key and value too");
const LETTER_TOPIC: Key = Key::new("errors.deadletterqueue.topic.name", "", "The topic that gets bad records");
const LETTER_REPLICAS: Key =
    Key::new("errors.deadletterqueue.topic.replication.factor", "3", "For that topic, if it has to be created");
const LETTER_HEADERS: Key =
    Key::new("errors.deadletterqueue.context.headers.enable", "false", "Add headers that say where and why");

/// Every plain key that delivery obeys.
pub const KEYS: &[Key] = &[
    TOPICS,
    PATTERN,
    STORAGE,
    BATCH_MODE,
    INTERVAL,
    INSERT_ALL,
    BUCKET,
    FOLDER,
    LOADED,
    LOAD_INTERVAL,
    CREATE_BUCKET,
    UPSERT,
    DELETE,
    MERGE_INTERVAL,
    MERGE_RECORDS,
    DECORATOR,
    MESSAGE_TIME,
    UNKNOWN_OUTCOME,
    TOLERANCE,
    LOG,
    LOG_MESSAGES,
    LETTER_TOPIC,
    LETTER_REPLICAS,
    LETTER_HEADERS,
];

const USUAL_LINGER: Duration = Duration::from_millis(200);

pub struct Settings {
    pub name: String,
    pub consumer: ClientConfig,
    pub group: String,
    pub subscription: Subscription,
    /// Whether the config says where a group without offsets starts.
    pub names_start: bool,
    /// How long a batch waits for more records.
    pub linger: Duration,
    /// For what is not loaded.
    pub method: Method,
    pub loads: Option<Loads>,
    pub merging: Option<Merging>,
    pub by_message_time: bool,
    pub on_unknown: OnUnknown,
    /// The record column that holds each row's own topic, partition and offset.
    pub coordinates: Option<String>,
    pub errors: Errors,
}

pub enum Subscription {
    List(Vec<String>),
    Pattern(Regex),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Method {
    Streaming,
    Shipping { via: ShipVia, interval: Duration },
}

pub struct Loads {
    pub folder: GcsPath,
    /// The part of the folder that only this group uses.
    pub own: GcsPath,
    /// Empty for all.
    pub topics: Vec<String>,
    pub creates_bucket: bool,
    method: Method,
}

pub struct Merging {
    pub rule: MergeRule,
    pub interval: Option<Duration>,
    pub records: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnUnknown {
    Stop,
    Resend,
    Skip,
}

pub struct Errors {
    pub tolerates: bool,
    pub logs: bool,
    pub logs_messages: bool,
    pub letters: Option<Letters>,
}

pub struct Letters {
    pub topic: String,
    pub replicas: i32,
    pub with_context: bool,
    pub producer: ClientConfig,
    pub admin: ClientConfig,
}

impl Settings {
    pub fn new(connector: &Connector) -> Result<Self> {
        let (config, consumer) = (&connector.properties, connector.client_config(Role::Consumer)?);
        let group = consumer.get("group.id").unwrap_or_default().to_owned();
        let (subscription, by_message_time) = (subscription(config)?, config.flag(MESSAGE_TIME)?);
        if by_message_time && (!config.flag(DECORATOR)? || config.flag(BATCH_MODE)?) {
            let cause = "it needs the partition decorator, which is off, as it always is in batch mode";
            return Err(config.error(MESSAGE_TIME.name, cause).remedy("partition by timestampPartitionFieldName"));
        }
        let (method, linger) = method(config)?;
        let keeps_topic = config.list("transforms").is_empty()
            || config.get("preserveKafkaTopicPartitionOffset").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        let start = config.get("consumer.override.auto.offset.reset");
        let on_unknown = [("stop", OnUnknown::Stop), ("resend", OnUnknown::Resend), ("skip", OnUnknown::Skip)];
        Ok(Self {
            name: connector.name.clone(),
            names_start: start.or(connector.worker.get("consumer.auto.offset.reset")).is_some(),
            loads: loads(config, &group)?,
            merging: merging(config, &group, by_message_time)?,
            on_unknown: choice(config, UNKNOWN_OUTCOME, &on_unknown)?,
            coordinates: config.get("kafkaDataFieldName").filter(|_| keeps_topic).map(String::from),
            errors: errors(connector, &subscription)?,
            consumer,
            group,
            subscription,
            linger,
            method,
            by_message_time,
        })
    }

    /// A renamed topic is also known by its table's name.
    pub fn is_loaded(&self, topic: &str, table: &TableRef) -> bool {
        let is_named = |name: &String| name == topic || *name == table.table;
        self.loads.as_ref().is_some_and(|loads| loads.topics.is_empty() || loads.topics.iter().any(is_named))
    }

    pub fn method(&self, is_loaded: bool) -> &Method {
        self.loads.as_ref().filter(|_| is_loaded).map_or(&self.method, |loads| &loads.method)
    }

    pub fn may_repeat_rows(&self) -> bool {
        self.merging.is_none() && matches!(self.method, Method::Shipping { via: ShipVia::Insert, .. })
    }
}

impl Subscription {
    pub fn covers(&self, topic: &str) -> bool {
        const INTERNAL: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];
        match self {
            Self::List(topics) => topics.iter().any(|listed| listed == topic),
            Self::Pattern(pattern) => pattern.is_match(topic) && !INTERNAL.contains(&topic),
        }
    }
}

fn subscription(config: &Properties) -> Result<Subscription> {
    match (&config.list(TOPICS.name)[..], config.get(PATTERN.name)) {
        ([], Some(pattern)) => whole_match(config, PATTERN.name, pattern).map(Subscription::Pattern),
        ([], None) | (_, Some(_)) => Err(config.error(TOPICS.name, "give exactly one of topics and topics.regex")),
        (topics, None) => {
            topics.iter().try_for_each(|topic| check_topic(config, TOPICS, topic))?;
            let distinct: std::collections::BTreeSet<String> = topics.iter().map(|&topic| topic.into()).collect();
            Ok(Subscription::List(distinct.into_iter().collect()))
        }
    }
}

fn check_topic(config: &Properties, key: Key, topic: &str) -> Result<()> {
    if topic.len() > 249 || !topic.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
        let error = config.error(key.name, format_args!("{topic:?} is not a topic's name"));
        return Err(error.remedy("one has up to 249 letters, digits, dots, underscores and hyphens"));
    }
    Ok(())
}

fn method(config: &Properties) -> Result<(Method, Duration)> {
    let (storage, batch_mode) = (config.flag(STORAGE)?, config.flag(BATCH_MODE)?);
    let interval = config.get(INTERVAL.name).map(|_| positive(config, INTERVAL)).transpose()?;
    let linger = interval.map_or(USUAL_LINGER, Duration::from_millis);
    match (config.flag(INSERT_ALL)?, batch_mode) {
        (true, _) if storage || batch_mode => {
            Err(config.error(INSERT_ALL.name, "the config asks for Storage Write too").remedy("choose one"))
        }
        (true, _) => Ok((Method::Shipping { via: ShipVia::Insert, interval: USUAL_LINGER }, linger)),
        (false, true) if interval > Some(14_400) => {
            Err(config.error(INTERVAL.name, "in batch mode it is in seconds, and at most 14400"))
        }
        (false, true) => {
            let interval = Duration::from_secs(interval.unwrap_or(60));
            Ok((Method::Shipping { via: ShipVia::Storage, interval }, USUAL_LINGER))
        }
        (false, false) => Ok((Method::Streaming, linger)),
    }
}

fn loads(config: &Properties, group: &str) -> Result<Option<Loads>> {
    let topics: Vec<String> = config.list(LOADED.name).into_iter().map(String::from).collect();
    let has_other_method = config.flag(STORAGE)? || config.flag(BATCH_MODE)? || config.flag(INSERT_ALL)?;
    let bucket = match config.get(BUCKET.name) {
        None if !topics.is_empty() => return Err(config.error(LOADED.name, "it needs gcsBucketName")),
        Some(bucket) if !topics.is_empty() || !has_other_method => bucket,
        _ => return Ok(None),
    };
    if !bucket.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c)) {
        let error = config.error(BUCKET.name, format_args!("{bucket:?} is not a bucket's name"));
        return Err(error.remedy("leave out gs://, and give a folder as gcsFolderName"));
    }
    let folder = config.get(FOLDER.name).unwrap_or_default().trim_matches('/');
    if folder.contains('*') {
        return Err(config.error(FOLDER.name, "a load would take its * for a wildcard"));
    }
    let name = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    let own = GcsPath { bucket: bucket.into(), name: format!("{name}bqferry/{}/", &digest(&[group])[..16]) };
    let interval = Duration::from_secs(positive(config, LOAD_INTERVAL)?);
    Ok(Some(Loads {
        folder: GcsPath { bucket: bucket.into(), name },
        method: Method::Shipping { via: ShipVia::Load(own.clone()), interval },
        own,
        topics,
        creates_bucket: config.flag(CREATE_BUCKET)?,
    }))
}

fn merging(config: &Properties, group: &str, dated: bool) -> Result<Option<Merging>> {
    let replaces = config.flag(UPSERT)?;
    if !replaces && !config.flag(DELETE)? {
        return Ok(None);
    }
    let keyless = || config.error("kafkaKeyFieldName", "upsertEnabled and deleteEnabled need it");
    let key = config.get("kafkaKeyFieldName").ok_or_else(keyless)?.into();
    let unless_off = |key| (config.text(key) != Some("-1")).then(|| positive(config, key)).transpose();
    let (interval, records) = (unless_off(MERGE_INTERVAL)?.map(Duration::from_millis), unless_off(MERGE_RECORDS)?);
    if interval.is_none() && records.is_none() {
        return Err(config.error(MERGE_INTERVAL.name, "it and mergeRecordsThreshold cannot both be -1"));
    }
    Ok(Some(Merging { rule: MergeRule { key, replaces, dated, reader: group.into() }, interval, records }))
}

fn errors(connector: &Connector, subscription: &Subscription) -> Result<Errors> {
    let config = &connector.properties;
    let letters = |topic: &str| {
        check_topic(config, LETTER_TOPIC, topic)?;
        if subscription.covers(topic) {
            let error = config.error(LETTER_TOPIC.name, "the connector would consume its own dead letters");
            return Err(error.remedy("choose another topic"));
        }
        Ok(Letters {
            topic: topic.into(),
            replicas: config.parse::<i16>(LETTER_REPLICAS)?.into(),
            with_context: config.flag(LETTER_HEADERS)?,
            producer: connector.client_config(Role::Producer)?,
            admin: connector.client_config(Role::Admin)?,
        })
    };
    Ok(Errors {
        tolerates: choice(config, TOLERANCE, &[("none", false), ("all", true)])?,
        logs: config.flag(LOG)?,
        logs_messages: config.flag(LOG_MESSAGES)?,
        letters: config.get(LETTER_TOPIC.name).map(letters).transpose()?,
    })
}

fn positive(config: &Properties, key: Key) -> Result<u64> {
    config.parse::<std::num::NonZeroU32>(key).map(|number| number.get().into())
}

fn choice<T: Copy>(config: &Properties, key: Key, choices: &[(&str, T)]) -> Result<T> {
    let text = config.text(key).unwrap_or_default();
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, chosen)| *chosen).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        config.error(key.name, format_args!("{text:?} is not one of {}", names.join(", ")))
    })
}
