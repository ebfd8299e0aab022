//! The connector's keys that decide what tables look like.

use std::time::Duration;

use bqferry_client::PartitionUnit;
use bqferry_formats::decode::{Naming, column_name};
use bqferry_model::Result;

use super::naming::sanitize;
use crate::config::{Key, Properties};

macro_rules! keys {
    ($($constant:ident = $name:literal, $default:literal, $help:literal;)*) => {
        $(pub const $constant: Key = Key::new($name, $default, $help);)*
        /// Every plain key that this module obeys. Converters, transforms and predicates have more under their prefixes.
        pub const KEYS: &[Key] = &[$($constant),*];
    };
}

keys! {
    PROJECT = "project", "", "The project that holds the tables";
    DATASET = "defaultDataset", "", "The dataset of the tables, as NAME or .*=NAME";
    TABLE_MAP = "topic2TableMap", "", "Tables for topics, as topic:table,...";
    SANITIZE_TOPICS = "sanitizeTopics", "false", "Keep table names to letters, digits and underscores";
    SANITIZE_FIELDS = "sanitizeFieldNames", "false", "Keep column names to letters, digits and underscores";
    KEY_CONVERTER = "key.converter", "", "The class that reads keys";
    VALUE_CONVERTER = "value.converter", "", "The class that reads values";
    REGISTRY = "schemaRegistryLocation", "", "The Schema Registry of a converter that names none";
    RETRIEVER = "schemaRetriever", "com.wepay.kafka.connect.bigquery.retrieve.IdentitySchemaRetriever",
        "Only this class: a table follows its records' own schemas";
    TRANSFORMS = "transforms", "", "The names of the transforms, in order";
    PREDICATES = "predicates", "", "The names of the predicates that transforms refer to";
    CREATE_TABLES = "autoCreateTables", "true", "Create a missing table";
    ALL_NULLABLE = "allBQFieldsNullable", "false", "Make no column REQUIRED";
    NEW_FIELDS = "allowNewBigQueryFields", "false", "Add a column for a field that the table lacks";
    RELAXATION = "allowBigQueryRequiredFieldRelaxation", "false", "Make a REQUIRED column NULLABLE when a NULL comes";
    UNIONIZATION = "allowSchemaUnionization", "false", "Also relax a REQUIRED column that a record's schema lacks";
    IGNORE_UNKNOWN = "ignoreUnknownFields", "false", "Leave out the fields that the table lacks";
    MEDIATE = "mediateConcurrentSchemaUpdates", "false", "When a table's update fails, wait, look again and retry";
    MEDIATION_WAIT = "concurrentSchemaUpdateRetryWaitMs", "10000", "That wait, from 0 to 300000";
    MEDIATION_RETRIES = "concurrentSchemaUpdateMaxRetries", "3", "The most such retries";
    KEY_FIELD = "kafkaKeyFieldName", "", "The RECORD column for the key";
    DATA_FIELD = "kafkaDataFieldName", "", "The RECORD column for topic, partition, offset and insertTime";
    TRACK_ATTEMPTS = "trackPutAttempts", "false", "Add putAttemptId to that column";
    ORIGINAL_TOPIC = "preserveKafkaTopicPartitionOffset", "false", "Give that column the topic from before the transforms";
    PARTITION_TYPE = "timePartitioningType", "DAY", "A new table's partitions: HOUR, DAY, MONTH, YEAR or NONE";
    PARTITION_FIELD = "timestampPartitionFieldName", "", "The column that partitions a new table, instead of ingestion time";
    PARTITION_EXPIRY = "partitionExpirationMs", "", "How long a new table keeps a partition";
    CLUSTERING = "clusteringPartitionFieldNames", "", "Up to four columns that cluster a new table";
    DECIMALS = "decimalHandlingMode", "", "A new decimal column: NUMERIC, BIGNUMERIC, FLOAT or RECORD; by default an exact one";
    VARIABLE_DECIMALS = "variableScaleDecimalHandlingMode", "RECORD", "The same for Debezium's VariableScaleDecimal";
    VARIABLE_AS_NUMERIC = "convertDebeziumVariableScaleDecimal", "false", "The older way to choose NUMERIC for it";
    DEBEZIUM_INTEGERS = "convertDebeziumTimestampToInteger", "false", "A new column for Debezium's Timestamp is INTEGER";
    AVRO_INTEGERS = "convertAvroMicrosToInteger", "false",
        "A new column for Avro's time-micros, timestamp-micros or local-timestamp-* is INTEGER";
    SPECIAL_DOUBLES = "convertDoubleSpecialValues", "false", "No effect: NaN and the infinities are stored as they are";
    CACHE_SIZE = "avroDataCacheSize", "100", "No effect";
}

/// An option of converters and transforms.
pub const NULL_DEFAULTS: &str = "replace.null.with.default";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimals {
    Exact,
    Numeric,
    BigNumeric,
    Float,
    Record,
}

/// What may be done to a table so that a record fits.
#[derive(Clone, Copy)]
pub struct Switches {
    pub add: bool,
    pub relax: bool,
    pub unionize: bool,
    pub ignore: bool,
}

pub struct Settings {
    pub naming: Naming,
    pub all_nullable: bool,
    pub switches: Switches,
    pub decimals: Decimals,
    pub variable_decimals: Decimals,
    pub debezium_integers: bool,
    pub avro_integers: bool,
    pub key_column: Option<String>,
    pub data_column: Option<String>,
    pub track_attempts: bool,
    pub original_topic: bool,
    pub deletes: bool,
    /// Whether rows are matched by their keys.
    pub keyed: bool,
    pub create_tables: bool,
    pub partition_unit: Option<PartitionUnit>,
    pub partition_column: Option<String>,
    pub partition_expiry_ms: Option<i64>,
    pub clustering: Vec<String>,
    pub mediation_wait: Duration,
    /// 0 without mediation.
    pub mediation_retries: u32,
}

impl Settings {
    pub fn new(config: &Properties) -> Result<Self> {
        let naming: Naming =
            if config.flag(SANITIZE_FIELDS)? { |name| column_name(&sanitize(name)) } else { column_name };
        let column = |key: Key| config.text(key).map(naming);
        let within = |key: Key, least: i64, most: i64| match config.parse(key)? {
            number if (least..=most).contains(&number) => Ok(number),
            number => Err(config.error(key.name, format_args!("{number} is not between {least} and {most}"))),
        };
        let [deletes, upserts] = ["deleteEnabled", "upsertEnabled"].map(|name| config.flag(Key::new(name, "", "")));
        let (deletes, upserts) = (deletes?, upserts?);
        let retries = within(MEDIATION_RETRIES, 1, i32::MAX.into())? as u32;
        let older_numeric = config.flag(VARIABLE_AS_NUMERIC)? && config.get(VARIABLE_DECIMALS.name).is_none();
        let units = [
            ("HOUR", Some(PartitionUnit::Hour)),
            ("DAY", Some(PartitionUnit::Day)),
            ("MONTH", Some(PartitionUnit::Month)),
            ("YEAR", Some(PartitionUnit::Year)),
            ("NONE", None),
        ];
        let modes = [
            ("NUMERIC", Decimals::Numeric),
            ("BIGNUMERIC", Decimals::BigNumeric),
            ("FLOAT", Decimals::Float),
            ("RECORD", Decimals::Record),
        ];
        let settings = Self {
            naming,
            all_nullable: config.flag(ALL_NULLABLE)?,
            switches: Switches {
                add: config.flag(NEW_FIELDS)?,
                relax: config.flag(RELAXATION)?,
                unionize: config.flag(UNIONIZATION)?,
                ignore: config.flag(IGNORE_UNKNOWN)?,
            },
            decimals: choice(config, DECIMALS.name, &modes)?.unwrap_or(Decimals::Exact),
            variable_decimals: (choice(config, VARIABLE_DECIMALS.name, &modes)?).unwrap_or(if older_numeric {
                Decimals::Numeric
            } else {
                Decimals::Record
            }),
            debezium_integers: config.flag(DEBEZIUM_INTEGERS)?,
            avro_integers: config.flag(AVRO_INTEGERS)?,
            key_column: column(KEY_FIELD),
            data_column: column(DATA_FIELD),
            track_attempts: config.flag(TRACK_ATTEMPTS)?,
            original_topic: config.flag(ORIGINAL_TOPIC)?,
            deletes,
            keyed: deletes || upserts,
            create_tables: config.flag(CREATE_TABLES)?,
            partition_unit: choice(config, PARTITION_TYPE.name, &units)?.unwrap_or(Some(PartitionUnit::Day)),
            partition_column: column(PARTITION_FIELD),
            partition_expiry_ms: config
                .text(PARTITION_EXPIRY)
                .map(|_| within(PARTITION_EXPIRY, 1, i64::MAX))
                .transpose()?,
            clustering: config.list(CLUSTERING.name).into_iter().map(naming).collect(),
            mediation_wait: Duration::from_millis(within(MEDIATION_WAIT, 0, 300_000)? as u64),
            mediation_retries: if config.flag(MEDIATE)? { retries } else { 0 },
        };
        settings.check(config).map(|()| settings)
    }

    fn check(&self, config: &Properties) -> Result<()> {
        let unpartitioned = self.partition_unit.is_none();
        let (key, cause, remedy) = match self {
            Self { keyed: true, key_column: None, .. } => {
                (KEY_FIELD, "upsert and delete need a column for the key", "name one, such as kafkaKey")
            }
            Self { key_column: Some(key), data_column: Some(data), .. } if key.eq_ignore_ascii_case(data) => {
                (DATA_FIELD, "it is the key's column too", "choose another name")
            }
            Self { partition_column: Some(_), .. } if unpartitioned => {
                (PARTITION_FIELD, "timePartitioningType is NONE", "choose a type, or leave the field out")
            }
            Self { partition_expiry_ms: Some(_), .. } if unpartitioned => {
                (PARTITION_EXPIRY, "timePartitioningType is NONE", "choose a type, or leave the expiry out")
            }
            _ if self.clustering.len() > 4 => (CLUSTERING, "BigQuery clusters by at most four columns", "name fewer"),
            _ if !config.text(RETRIEVER).is_some_and(|class| class.ends_with("IdentitySchemaRetriever")) => {
                (RETRIEVER, "only IdentitySchemaRetriever is supported", "leave the key out")
            }
            _ => return Ok(()),
        };
        Err(config.error(key.name, cause).remedy(remedy))
    }
}

/// The meaning of a key's value, in any letter case; `None` if it has no value.
pub fn choice<T: Copy>(config: &Properties, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let meaning = |text: &str| {
        choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|choice| choice.1).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|choice| choice.0).collect();
            config
                .error(name, format_args!("{text:?} is not supported"))
                .remedy(format!("choose from {}", words.join(", ")))
        })
    };
    config.get(name).map(meaning).transpose()
}

/// An option of a converter or a transform that is true, false or not given.
pub fn switch(config: &Properties, name: &str) -> Result<Option<bool>> {
    choice(config, name, &[("true", true), ("false", false)])
}

/// A pattern that must match the whole text, as Java's `matches` has it.
pub fn whole_match(config: &Properties, name: &str, pattern: &str) -> Result<regex::Regex> {
    // Alone first, so that a stray parenthesis cannot close the group around it.
    regex::Regex::new(pattern).and_then(|_| regex::Regex::new(&format!("^(?:{pattern})$"))).map_err(|cause| {
        let cause = cause.to_string();
        let reason = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        config.error(name, format_args!("{pattern:?} is not a supported pattern: {reason}"))
    })
}
