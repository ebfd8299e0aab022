//! What a job is asked to do.

use bqferry_model::{DatasetRef, Schema, TableRef};
use serde::Serialize;
use serde_json::{Value, json};

use super::{http::to_json, int64};
use crate::{Encryption, Labels, Layout};

/// Each kind of work converts into one with `.into()`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobConfig {
    #[serde(flatten)]
    pub work: Work,
    pub labels: Labels,
    /// BigQuery tries to stop the job after this long.
    #[serde(with = "int64")]
    pub job_timeout_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    Load(LoadJob),
    Query(QueryJob),
    Copy(CopyJob),
    Extract(ExtractJob),
}

impl JobConfig {
    #[must_use]
    pub fn with_labels(mut self, labels: Labels) -> Self {
        self.labels.extend(labels);
        self
    }

    pub(super) fn to_json(&self) -> Value {
        let mut json = to_json(self);
        if let Work::Query(query) = &self.work {
            json["query"]["useLegacySql"] = false.into();
            if !query.query_parameters.is_empty() {
                json["query"]["parameterMode"] = "NAMED".into();
            }
        }
        json
    }
}

macro_rules! into_config {
    ($($variant:ident($job:ty)),*) => {$(
        impl From<$job> for JobConfig {
            fn from(job: $job) -> Self {
                Self { work: Work::$variant(job), labels: Labels::new(), job_timeout_ms: None }
            }
        }
    )*};
}
into_config!(Load(LoadJob), Query(QueryJob), Copy(CopyJob), Extract(ExtractJob));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum WriteDisposition {
    WriteAppend,
    WriteEmpty,
    /// Also replaces the schema and drops constraints and row access policies.
    WriteTruncate,
    /// Replaces only the rows. Not for copy jobs.
    WriteTruncateData,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum CreateDisposition {
    CreateIfNeeded,
    CreateNever,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum SchemaUpdate {
    AllowFieldAddition,
    AllowFieldRelaxation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum FileFormat {
    Avro,
    Csv,
    NewlineDelimitedJson,
    Parquet,
}

/// The table that a job writes, and how.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    #[serde(rename = "destinationTable")]
    pub table: TableRef,
    #[serde(rename = "writeDisposition")]
    pub write: WriteDisposition,
    #[serde(rename = "createDisposition")]
    pub create: CreateDisposition,
    /// Not for copy jobs.
    #[serde(rename = "schemaUpdateOptions", skip_serializing_if = "Vec::is_empty")]
    pub schema_updates: Vec<SchemaUpdate>,
    /// For a table that the job creates. Not for copy jobs.
    #[serde(flatten)]
    pub layout: Layout,
    #[serde(rename = "destinationEncryptionConfiguration")]
    pub encryption: Option<Encryption>,
}

impl Destination {
    /// A table that must exist already.
    pub fn new(table: TableRef, write: WriteDisposition) -> Self {
        let create = CreateDisposition::CreateNever;
        Self { table, write, create, schema_updates: Vec::new(), layout: Layout::default(), encryption: None }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadJob {
    #[serde(flatten)]
    pub destination: Destination,
    pub source_format: FileFormat,
    pub schema: Schema,
    /// Empty when the data is uploaded with the job.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub source_uris: Vec<String>,
    pub use_avro_logical_types: Option<bool>,
    pub parquet_options: Option<Value>,
    pub decimal_target_types: Option<Vec<String>>,
    pub ignore_unknown_values: Option<bool>,
}

impl LoadJob {
    /// Sets the options without which the format silently loses types or lists.
    pub fn new(destination: Destination, source_format: FileFormat, schema: Schema) -> Self {
        let (avro, parquet) = (source_format == FileFormat::Avro, source_format == FileFormat::Parquet);
        Self {
            destination,
            source_format,
            schema,
            source_uris: Vec::new(),
            use_avro_logical_types: avro.then_some(true),
            parquet_options: parquet.then(|| json!({"enableListInference": true})),
            decimal_target_types: (avro || parquet).then(|| vec!["NUMERIC".into(), "BIGNUMERIC".into()]),
            ignore_unknown_values: None,
        }
    }
}

/// Always GoogleSQL.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueryJob {
    pub query: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub query_parameters: Vec<Parameter>,
    /// `None` leaves a result in an anonymous table, which the finished job names.
    #[serde(flatten)]
    pub destination: Option<Destination>,
    pub default_dataset: Option<DatasetRef>,
    #[serde(with = "int64")]
    pub maximum_bytes_billed: Option<u64>,
    pub use_query_cache: Option<bool>,
    /// `INTERACTIVE` or `BATCH`.
    pub priority: Option<String>,
}

impl QueryJob {
    pub fn new(sql: impl Into<String>) -> Self {
        Self { query: sql.into(), ..Self::default() }
    }
}

/// The value of `@name`. BigQuery takes no NULL parameters.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Parameter {
    name: String,
    parameter_type: Value,
    parameter_value: Value,
}

impl Parameter {
    /// `ty` is a type's name in SQL, and `value` its text.
    pub fn scalar(name: &str, ty: &str, value: &str) -> Self {
        Self { name: name.into(), parameter_type: json!({"type": ty}), parameter_value: json!({"value": value}) }
    }

    pub fn array(name: &str, element_type: &str, values: &[String]) -> Self {
        let values: Vec<_> = values.iter().map(|value| json!({"value": value})).collect();
        Self {
            name: name.into(),
            parameter_type: json!({"type": "ARRAY", "arrayType": {"type": element_type}}),
            parameter_value: json!({"arrayValues": values}),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CopyJob {
    pub source_tables: Vec<TableRef>,
    #[serde(flatten)]
    pub destination: Destination,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExtractJob {
    pub source_table: TableRef,
    pub destination_uris: Vec<String>,
    pub destination_format: FileFormat,
    /// `GZIP`, `DEFLATE`, `SNAPPY` or `ZSTD`, as the format allows.
    pub compression: Option<String>,
    pub use_avro_logical_types: Option<bool>,
}

impl ExtractJob {
    pub fn new(source_table: TableRef, uri: String, destination_format: FileFormat) -> Self {
        let use_avro_logical_types = (destination_format == FileFormat::Avro).then_some(true);
        Self {
            source_table,
            destination_uris: vec![uri],
            destination_format,
            compression: None,
            use_avro_logical_types,
        }
    }
}
