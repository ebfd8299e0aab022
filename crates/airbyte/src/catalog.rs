//! The streams on offer, and what a configured catalog asks of one.

use std::path::Path;

use bqferry_client::Table;
use bqferry_engine::{
    Context, discover,
    read::{Changes, Increment, check_orderable},
};
use bqferry_model::{Error, Field, Result, TableRef, Type};
use serde_json::{Map, Value, json};

use crate::{cdc, config::Config, message::Descriptor, read_json, schema};

const REFRESH_SCHEMA: &str = "refresh the source schema in the connection";

/// A stream of a configured catalog.
pub struct Configured {
    pub descriptor: Descriptor,
    pub incremental: bool,
    pub key: Vec<String>,
    cursor: Option<String>,
    properties: Map<String, Value>,
}

pub async fn discover(context: &Context, config: &Config) -> Result<Vec<Value>> {
    let tables = discover::tables(context, &config.datasets(context).await?).await?;
    Ok(tables.iter().filter(|table| !table.schema.fields.is_empty()).map(|table| offer(config, table)).collect())
}

fn offer(config: &Config, table: &Table) -> Value {
    let follows_changes = config.change_history && cdc::can_follow(table);
    let mut fields = table.schema.fields.clone();
    fields.extend(follows_changes.then(cdc::fields).into_iter().flatten());
    let mut modes = vec!["full_refresh"];
    modes.extend(fields.iter().any(can_be_cursor).then_some("incremental"));
    let key: Vec<_> = table.primary_key().into_iter().map(|column| [column]).collect();
    json!({
        "name": table.reference.table,
        "namespace": table.reference.dataset,
        "json_schema": schema::of_object(&fields),
        "supported_sync_modes": modes,
        "source_defined_cursor": follows_changes,
        "default_cursor_field": follows_changes.then_some(cdc::CURSOR).as_slice(),
        "source_defined_primary_key": key,
        "is_resumable": !key.is_empty(),
    })
}

fn can_be_cursor(field: &Field) -> bool {
    !matches!(field.ty, Type::Bool | Type::Bytes(_)) && check_orderable(field).is_ok()
}

pub fn load(path: &Path) -> Result<Vec<Configured>> {
    let streams =
        read_json("catalog", path)?["streams"].as_array().and_then(|all| all.iter().map(Configured::of).collect());
    streams.ok_or_else(|| {
        Error::invalid(format!("{} is no configured catalog", path.display()))
            .remedy(r#"write {"streams": [{"stream": {"name": ..., "namespace": ...}, "sync_mode": ...}]}"#)
    })
}

impl Configured {
    fn of(entry: &Value) -> Option<Self> {
        // BigQuery has no nested keys or cursors, so a longer path names no column.
        let column = |path: &Value| {
            let parts: Vec<_> = path.as_array()?.iter().filter_map(Value::as_str).collect();
            (!parts.is_empty()).then(|| parts.join("."))
        };
        let stream = &entry["stream"];
        Some(Self {
            descriptor: Descriptor::of(stream)?,
            incremental: entry["sync_mode"] == "incremental",
            key: entry["primary_key"].as_array().into_iter().flatten().filter_map(column).collect(),
            cursor: column(&entry["cursor_field"]).or_else(|| column(&stream["default_cursor_field"])),
            properties: stream["json_schema"]["properties"].as_object().cloned().unwrap_or_default(),
        })
    }

    pub fn table(&self, config: &Config) -> Result<TableRef> {
        let dataset = match (&self.descriptor.namespace, &config.dataset) {
            (Some(namespace), Some(dataset)) if namespace != dataset => {
                return Err(Error::invalid(format!("it is not in the dataset_id {dataset}")).remedy(REFRESH_SCHEMA));
            }
            (Some(dataset), _) | (None, Some(dataset)) => dataset.clone(),
            (None, None) => {
                return Err(Error::invalid("it has no namespace to name its dataset").remedy(REFRESH_SCHEMA));
            }
        };
        Ok(TableRef { project: config.project.clone(), dataset, table: self.descriptor.name.clone() })
    }

    /// The selected columns, in the table's order.
    pub fn columns(&self, table: &Table) -> Result<Vec<Field>> {
        let mut fields = table.schema.fields.clone();
        for (name, declared) in &self.properties {
            let cause = match fields.iter().find(|field| field.name == *name) {
                Some(field) if !schema::describes(declared, field) => {
                    format!("is now {}, which is not the type that the catalog declares", field.type_text())
                }
                None if !cdc::is_column(name) => "is no longer in the table".into(),
                _ => continue,
            };
            return Err(Error::invalid(format!("the selected column `{name}` {cause}")).remedy(REFRESH_SCHEMA));
        }
        fields.retain(|field| self.properties.is_empty() || self.properties.contains_key(&field.name));
        if fields.is_empty() {
            return Err(Error::invalid("none of the table's columns is selected").remedy("select at least one"));
        }
        Ok(fields)
    }

    /// How to find what is new. It is off for a full refresh, and for a stream that has no usable cursor.
    pub fn increment(&self, config: &Config, table: &Table) -> Increment {
        if !self.incremental {
            return Increment::default();
        }
        if cdc::can_follow(table) && self.cursor.as_ref().map_or(config.change_history, |name| name == cdc::CURSOR) {
            return Increment { changes: Some(Changes::All), ..Increment::default() };
        }
        let fields = &table.schema.fields;
        let cursor = self.cursor.as_ref().and_then(|name| Field::position(fields, name)).map(|index| &fields[index]);
        cursor.filter(|field| can_be_cursor(field)).map_or_else(Increment::default, |field| Increment {
            cursor: Some(field.name.clone()),
            lookback: config.lookback(&field.ty),
            ..Increment::default()
        })
    }
}
