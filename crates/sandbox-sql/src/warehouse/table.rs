//! A table's identity and settings.

use std::fmt;

use serde_json::{Value as Json, json};

use super::catalog::merged;
use super::storage::Storage;
use super::{Catalog, Partitioning};
use crate::schema::json_int;
use crate::{Error, Result, Schema, Type};

/// Displays as the service's messages name a table: `project:dataset.table`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId {
    pub project: String,
    pub dataset: String,
    pub table: String,
}

impl TableId {
    pub fn new(project: impl Into<String>, dataset: impl Into<String>, table: impl Into<String>) -> Self {
        Self { project: project.into(), dataset: dataset.into(), table: table.into() }
    }

    /// Reads a `tableReference`.
    pub fn from_json(json: &Json) -> Result<Self> {
        let part =
            |key| json[key].as_str().ok_or_else(|| Error::invalid(format!("Required parameter is missing: {key}")));
        Ok(Self::new(part("projectId")?, part("datasetId")?, part("tableId")?))
    }

    pub fn to_json(&self) -> Json {
        json!({ "projectId": self.project, "datasetId": self.dataset, "tableId": self.table })
    }

    /// Splits `t$20250101` into the table and the partition.
    pub fn split_decorator(&self) -> (Self, Option<String>) {
        match self.table.split_once('$') {
            Some((table, partition)) => (Self::new(&self.project, &self.dataset, table), Some(partition.into())),
            None => (self.clone(), None),
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let allowed = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | ' ' | '\u{300}'..='\u{36f}');
        if (1..=1024).contains(&self.table.len()) && self.table.chars().all(allowed) {
            return Ok(());
        }
        Err(Error::invalid(format!("Invalid table ID \"{}\".", self.table)))
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}.{}", self.project, self.dataset, self.table)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    Table,
    View,
    MaterializedView,
    External,
    Snapshot,
}

impl TableKind {
    pub(super) fn of(resource: &Json) -> Self {
        let marks = [
            ("view", Self::View),
            ("materializedView", Self::MaterializedView),
            ("externalDataConfiguration", Self::External),
            ("snapshotDefinition", Self::Snapshot),
        ];
        marks.into_iter().find(|(key, _)| resource[key].is_object()).map_or(Self::Table, |(_, kind)| kind)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Table => "TABLE",
            Self::View => "VIEW",
            Self::MaterializedView => "MATERIALIZED_VIEW",
            Self::External => "EXTERNAL",
            Self::Snapshot => "SNAPSHOT",
        }
    }
}

pub(super) fn view_query(resource: &Json) -> Option<&str> {
    resource["view"]["query"].as_str().or(resource["materializedView"]["query"].as_str())
}

#[derive(Clone, Debug)]
pub struct Table {
    pub id: TableId,
    pub kind: TableKind,
    pub location: String,
    pub schema: Schema,
    pub partitioning: Option<Partitioning>,
    /// Tells a table from an earlier one of the same name.
    pub created: i64,
    pub modified: i64,
    /// Since when CHANGES can be asked for. Only DDL sets it.
    pub(crate) change_history_since: Option<i64>,
    pub(crate) storage: Storage,
    settings: Json,
}

impl Table {
    pub(super) fn new(id: TableId, location: String, now: i64, resource: &Json) -> Self {
        Self {
            id,
            kind: TableKind::of(resource),
            location,
            schema: Schema::default(),
            partitioning: None,
            created: now,
            modified: now,
            change_history_since: None,
            storage: Storage::default(),
            settings: Json::Null,
        }
    }

    /// The resource as its owner set it, with `schema`, `clustering` and the rest.
    pub fn settings(&self) -> &Json {
        &self.settings
    }

    pub fn etag(&self) -> String {
        format!("{:x}", self.modified)
    }

    /// The SQL of a view or a materialized view.
    pub fn query(&self) -> Option<&str> {
        view_query(&self.settings)
    }

    pub fn primary_key(&self) -> Vec<&str> {
        strings(&self.settings["tableConstraints"]["primaryKey"]["columns"])
    }

    pub fn clustering(&self) -> Vec<&str> {
        strings(&self.settings["clustering"]["fields"])
    }

    pub fn requires_partition_filter(&self) -> bool {
        let deprecated = &self.settings["timePartitioning"]["requirePartitionFilter"];
        self.settings["requirePartitionFilter"].as_bool().or(deprecated.as_bool()).unwrap_or(false)
    }

    pub(super) fn is_expired(&self, now: i64) -> bool {
        json_int(&self.settings["expirationTime"]).is_some_and(|millis| millis <= now / 1000)
    }

    pub(super) fn check_schema_change(&self, new: &Schema) -> Result<()> {
        if self.schema.fields.is_empty() {
            return Ok(());
        }
        let mismatch = |error| Error::invalid(format!("Provided Schema does not match Table {}. {error}", self.id));
        self.schema.check_patch(new).map_err(mismatch)
    }

    /// Takes on `settings` if they are legal in themselves.
    pub(super) fn configure(&mut self, mut settings: Json) -> Result<()> {
        let Some(keys) = settings.as_object_mut() else { return Err(Error::invalid("A table must be an object")) };
        keys.shift_remove("streamingBuffer");
        self.schema = Schema::from_json(&settings["schema"])?;
        let is_anonymous = self.id.dataset.starts_with('_');
        if is_anonymous { self.schema.validate_result() } else { self.schema.validate() }?;
        self.partitioning = Partitioning::from_resource(&settings, &self.schema)?;
        if let Some(expiry) = settings.get_mut("expirationTime") {
            let millis = json_int(expiry).ok_or_else(|| Error::invalid(format!("Invalid expirationTime: {expiry}")))?;
            *expiry = millis.to_string().into();
        }
        if settings["description"].as_str().is_some_and(|text| text.chars().count() > 16_384) {
            return Err(Error::invalid(
                "The description for table is too long. The maximum length is 16384 characters.",
            ));
        }
        self.settings = settings;
        if self.requires_partition_filter() && self.partitioning.is_none() {
            return Err(Error::invalid("Cannot set require_partition_filter on a table that is not partitioned"));
        }
        self.check_columns("clustering", &self.clustering(), 4, |ty| {
            !matches!(ty, Type::Float64 | Type::Bytes | Type::Time | Type::Interval)
        })?;
        self.check_columns("a primary key", &self.primary_key(), 16, |ty| {
            !matches!(ty, Type::Float64 | Type::Geography | Type::Interval | Type::Range(_))
        })
    }

    fn check_columns(&self, purpose: &str, names: &[&str], most: usize, allowed: fn(&Type) -> bool) -> Result<()> {
        if names.len() > most {
            return Err(Error::invalid(format!(
                "Too many fields for {purpose}: {}, exceeding the limit of {most}",
                names.len()
            )));
        }
        for name in names {
            let missing =
                || Error::invalid(format!("The field specified for {purpose} cannot be found in the schema: {name}"));
            let ty = &self.schema.field(name).ok_or_else(missing)?.ty;
            if !allowed(ty) || matches!(ty, Type::Json | Type::Array(_) | Type::Struct(_)) {
                return Err(Error::invalid(format!(
                    "Field {name} has type {ty}, which is not supported for {purpose}."
                )));
            }
        }
        Ok(())
    }

    pub(super) fn resource(&self, catalog: &Catalog) -> Json {
        let blocks = self.storage.blocks_at(catalog.now);
        let (buffered, settled): (Vec<_>, Vec<_>) = blocks.partition(|block| block.is_buffered(catalog));
        let size = |blocks: &[&super::storage::Block]| {
            let rows: usize = blocks.iter().map(|block| block.batch.num_rows()).sum();
            let bytes: u64 =
                blocks.iter().map(|block| super::scan::logical_bytes(&self.schema.fields, &block.batch)).sum();
            (rows.to_string(), bytes.to_string())
        };
        let (rows, bytes) = size(&settled);
        let mut own = json!({
            "kind": "bigquery#table",
            "etag": self.etag(),
            "id": self.id.to_string(),
            "tableReference": self.id.to_json(),
            "type": self.kind.as_str(),
            "location": self.location,
            "schema": if self.schema.fields.is_empty() { Json::Null } else { self.schema.to_json() },
            "creationTime": (self.created / 1000).to_string(),
            "lastModifiedTime": (self.modified / 1000).to_string(),
            "numRows": rows,
            "numBytes": bytes,
            "numTotalLogicalBytes": bytes,
        });
        if let Some(oldest) = buffered.iter().map(|block| block.arrived).min() {
            let ((rows, bytes), oldest) = (size(&buffered), (oldest / 1000).to_string());
            own["streamingBuffer"] =
                json!({ "estimatedRows": rows, "estimatedBytes": bytes, "oldestEntryTime": oldest });
        }
        merged(&self.settings, &own)
    }
}

fn strings(list: &Json) -> Vec<&str> {
    list.as_array().into_iter().flatten().filter_map(Json::as_str).collect()
}
