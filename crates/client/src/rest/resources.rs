//! Datasets and tables as the REST API describes them. Times are milliseconds since the epoch.

use std::collections::BTreeMap;

use bqferry_model::{DatasetRef, Schema, TableRef};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::int64;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dataset {
    #[serde(rename = "datasetReference")]
    pub reference: DatasetRef,
    pub location: Option<String>,
    pub description: Option<String>,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default, with = "int64")]
    pub default_table_expiration_ms: Option<i64>,
    #[serde(default, with = "int64")]
    pub default_partition_expiration_ms: Option<i64>,
    #[serde(default, with = "int64")]
    pub max_time_travel_hours: Option<u64>,
}

impl Dataset {
    pub fn new(reference: DatasetRef, location: Option<String>) -> Self {
        Self {
            reference,
            location,
            description: None,
            labels: Labels::new(),
            default_table_expiration_ms: None,
            default_partition_expiration_ms: None,
            max_time_travel_hours: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TableKind {
    #[default]
    Table,
    View,
    MaterializedView,
    External,
    Snapshot,
    Model,
    #[serde(other)]
    Other,
}

/// A listing fills in only the reference, kind, times, labels, partitioning and clustering.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    #[serde(rename = "tableReference")]
    pub reference: TableRef,
    #[serde(default, rename = "type")]
    pub kind: TableKind,
    #[serde(default)]
    pub schema: Schema,
    pub etag: Option<String>,
    pub location: Option<String>,
    /// Without the streaming buffer.
    #[serde(default, with = "int64")]
    pub num_rows: Option<u64>,
    #[serde(default, with = "int64")]
    pub num_bytes: Option<u64>,
    #[serde(default, with = "int64")]
    pub creation_time: Option<i64>,
    #[serde(default, with = "int64")]
    pub last_modified_time: Option<i64>,
    #[serde(default, with = "int64")]
    pub expiration_time: Option<i64>,
    pub description: Option<String>,
    #[serde(default)]
    pub labels: Labels,
    #[serde(flatten)]
    pub layout: Layout,
    require_partition_filter: Option<bool>,
    table_constraints: Option<Value>,
    pub streaming_buffer: Option<StreamingBuffer>,
    pub encryption_configuration: Option<Encryption>,
    /// Set on tables that take change data capture.
    pub max_staleness: Option<String>,
    external_data_configuration: Option<Value>,
    biglake_configuration: Option<Value>,
}

impl Table {
    pub fn requires_partition_filter(&self) -> bool {
        let older_place = self.layout.time_partitioning.as_ref().and_then(|by| by.require_partition_filter);
        self.require_partition_filter.or(older_place).unwrap_or(false)
    }

    /// Empty if the table has none.
    pub fn primary_key(&self) -> Vec<String> {
        let columns = self.table_constraints.as_ref().map(|constraints| &constraints["primaryKey"]["columns"]);
        columns.and_then(|columns| Vec::deserialize(columns).ok()).unwrap_or_default()
    }

    /// BigLake tables are the only external ones that Storage Read serves.
    pub fn is_biglake(&self) -> bool {
        self.biglake_configuration.is_some()
            || self.external_data_configuration.as_ref().is_some_and(|external| external["connectionId"].is_string())
    }
}

/// How a table's rows are arranged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Layout {
    pub time_partitioning: Option<TimePartitioning>,
    pub range_partitioning: Option<RangePartitioning>,
    pub clustering: Option<Clustering>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TimePartitioning {
    #[serde(rename = "type")]
    pub unit: PartitionUnit,
    /// `None` partitions by ingestion time.
    pub field: Option<String>,
    #[serde(with = "int64")]
    pub expiration_ms: Option<i64>,
    /// Superseded; see [`Table::requires_partition_filter`].
    #[serde(skip_serializing)]
    pub require_partition_filter: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum PartitionUnit {
    Hour,
    #[default]
    Day,
    Month,
    Year,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RangePartitioning {
    pub field: String,
    pub range: PartitionRange,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionRange {
    #[serde(with = "int64")]
    pub start: Option<i64>,
    #[serde(with = "int64")]
    pub end: Option<i64>,
    #[serde(with = "int64")]
    pub interval: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Clustering {
    pub fields: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StreamingBuffer {
    #[serde(with = "int64")]
    pub estimated_rows: Option<u64>,
    #[serde(with = "int64")]
    pub estimated_bytes: Option<u64>,
    #[serde(with = "int64")]
    pub oldest_entry_time: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Encryption {
    pub kms_key_name: Option<String>,
}

/// What to set when creating or patching a table. A patch leaves alone whatever is `None` or empty.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TableSpec {
    /// A patch needs the whole schema, with every field's settings.
    pub schema: Option<Schema>,
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(with = "int64")]
    pub expiration_time: Option<i64>,
    /// In a patch, removes the expiry that a dataset's default gave the table.
    #[serde(skip)]
    pub never_expire: bool,
    #[serde(flatten)]
    pub layout: Layout,
    pub require_partition_filter: Option<bool>,
    #[serde(skip)]
    pub primary_key: Vec<String>,
    pub encryption_configuration: Option<Encryption>,
    /// Makes it a view of this GoogleSQL query.
    #[serde(skip)]
    pub view: Option<String>,
}
