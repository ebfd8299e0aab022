//! How load, copy and query jobs write to their destination table.

use super::jobs::Job;
use super::quotas::Use;
use super::{pick, streaming};
use crate::error::{Error, Result};
use crate::rest::{self, choice};
use crate::state::Caller;
use bqferry_sandbox_sql::{Catalog, Field, Rows, Schema, Table, TableId, TableKind, Type, Write};
use serde_json::{Value, json};

pub const LAYOUT: [&str; 3] = ["timePartitioning", "rangePartitioning", "clustering"];

pub struct Destination<'a> {
    caller: &'a Caller,
    config: &'a Value,
    pub id: TableId,
    partition: Option<String>,
    pub disposition: &'static str,
    /// The settings of a new table. An existing one must agree with any layout in them.
    pub settings: Value,
}

impl<'a> Destination<'a> {
    /// Checks the permissions and spends the quota, which a job that fails later does not get back.
    pub fn open(caller: &'a Caller, job: &'a Job, default_disposition: &'static str) -> Result<Self> {
        let (config, catalog) = (job.config(), caller.catalog());
        let (id, partition) = TableId::from_json(&config["destinationTable"])?.split_decorator();
        let dispositions =
            [default_disposition, "WRITE_APPEND", "WRITE_EMPTY", "WRITE_TRUNCATE", "WRITE_TRUNCATE_DATA"];
        let disposition = choice(config, "writeDisposition", &dispositions)?;
        let mut settings = pick(config, &LAYOUT);
        rest::merge(&mut settings, &json!({"encryptionConfiguration": config["destinationEncryptionConfiguration"]}));
        rest::merge(&mut settings, &config["destinationTableProperties"]);
        let destination = Destination { caller, config, id, partition, disposition, settings };
        if !rest::items(&config["schemaUpdateOptions"]).is_empty()
            && (destination.replaces_schema() || disposition == "WRITE_EMPTY")
        {
            return Err(Error::invalid(
                "Schema update options should only be specified with WRITE_APPEND or WRITE_TRUNCATE_DATA disposition, or with WRITE_TRUNCATE disposition on a table partition.",
            ));
        }
        let id = &destination.id;
        job.check_location(&catalog, id)?;
        if catalog.table(id).is_err() {
            caller.require("bigquery.tables.create", "Dataset", format!("{}:{}", id.project, id.dataset))?;
        }
        caller.require("bigquery.tables.updateData", "Table", id)?;
        if !job.is_dry_run() {
            caller.spend(&catalog, id, Use::Job)?;
        }
        Ok(destination)
    }

    pub fn replaces_schema(&self) -> bool {
        self.disposition == "WRITE_TRUNCATE" && self.partition.is_none()
    }

    /// Writes all the rows at one instant. `is_stated` says that the job gave their schema itself.
    pub fn commit(&self, rows: &Rows, is_stated: bool) -> Result<()> {
        let (state, id) = (&self.caller.state, &self.id);
        let may_create =
            choice(self.config, "createDisposition", &["CREATE_IF_NEEDED", "CREATE_NEVER"])? == "CREATE_IF_NEEDED";
        let created = state.warehouse.change(|catalog| {
            let before = catalog.table(id).cloned();
            let mut write =
                Write { batches: rows.batches.clone(), partition: self.partition.clone(), ..Write::default() };
            if before.is_err() && may_create {
                let mut settings = self.settings.clone();
                settings["schema"] = rows.schema.to_json();
                catalog.create_table(id, &settings)?;
                catalog.write(id, write)?;
                return Ok(None);
            }
            let before = before?;
            self.check_existing(catalog, &before)?;
            let schema = if self.replaces_schema() || before.schema.fields.is_empty() {
                rows.schema.clone()
            } else {
                let mismatch =
                    |problem| Error::invalid(format!("Provided Schema does not match Table {id}. {problem}"));
                Schema {
                    fields: self.evolve(&before.schema.fields, &rows.schema.fields, "", is_stated).map_err(mismatch)?,
                }
            };
            if schema != rows.schema {
                write.batches = rows.batches.iter().map(|batch| schema.conform(batch)).collect::<Result<_, _>>()?;
            }
            if self.replaces_schema() {
                let dropped = json!({"tableConstraints": null, "encryptionConfiguration": null});
                catalog.patch_table(id, &dropped)?;
            }
            catalog.write(
                id,
                Write { replace: self.disposition.starts_with("WRITE_TRUNCATE"), schema: Some(schema), ..write },
            )?;
            if self.replaces_schema() {
                catalog.patch_table(id, &pick(&self.settings, &["tableConstraints", "encryptionConfiguration"]))?;
            }
            streaming::note_change(self.caller, &before, catalog);
            Ok::<_, Error>(Some(before.created))
        })?;
        let drops_policies = self.replaces_schema()
            || (self.disposition == "WRITE_TRUNCATE_DATA" && self.caller.settings().truncate_data_drops_row_policies);
        if let Some(created) = created.filter(|_| drops_policies) {
            state.grants.lock().entry((id.clone(), created)).or_default().row_policies.clear();
        }
        Ok(())
    }

    fn check_existing(&self, catalog: &Catalog, table: &Table) -> Result<()> {
        let id = &self.id;
        if table.kind != TableKind::Table {
            return Err(super::wrong_kind(id, table.kind));
        }
        if LAYOUT.iter().any(|key| self.settings[key].is_object()) && !same_layout(&self.settings, table.settings()) {
            let (expected, given) = (pick(table.settings(), &LAYOUT), pick(&self.settings, &LAYOUT));
            return Err(Error::invalid(format!(
                "Incompatible table partitioning specification. Expects {expected}, but input is {given}"
            )));
        }
        if self.disposition == "WRITE_EMPTY" {
            let resource = catalog.table_resource(id)?;
            if resource["numRows"] != "0" || resource["streamingBuffer"].is_object() {
                return Err(Error::new(409, "duplicate", format!("Already Exists: Table {id}")));
            }
        }
        Ok(())
    }

    /// The table's fields once it takes rows with the `given` ones.
    fn evolve(&self, current: &[Field], given: &[Field], path: &str, is_stated: bool) -> Result<Vec<Field>, String> {
        let allows =
            |option: &str| rest::items(&self.config["schemaUpdateOptions"]).iter().any(|allowed| allowed == option);
        let mut fields = current.to_vec();
        for field in &mut fields {
            let name = format!("{path}{}", field.name);
            let Some(new) = given.iter().find(|new| new.is_named(&field.name)) else {
                if field.required {
                    return Err(format!("Field {name} is missing in new schema"));
                }
                continue;
            };
            let relaxes = field.required && !new.required;
            let tightens = !field.required && new.required && is_stated;
            if field.is_repeated() != new.is_repeated() || tightens || (relaxes && !allows("ALLOW_FIELD_RELAXATION")) {
                return Err(format!("Field {name} has changed mode from {} to {}", field.mode(), new.mode()));
            }
            field.required &= !relaxes;
            match (field.ty.element(), new.ty.element()) {
                (Type::Struct(old), Type::Struct(members)) => {
                    let record = Type::Struct(self.evolve(old, members, &format!("{name}."), is_stated)?);
                    field.ty = if field.is_repeated() { Type::Array(Box::new(record)) } else { record };
                }
                (old, new) if old == new => {}
                (old, new) => {
                    return Err(format!(
                        "Field {name} has changed type from {} to {}",
                        old.rest_name(),
                        new.rest_name()
                    ));
                }
            }
        }
        for new in given.iter().filter(|new| !current.iter().any(|field| field.is_named(&new.name))) {
            if !allows("ALLOW_FIELD_ADDITION") {
                return Err(format!("Cannot add fields (field: {path}{})", new.name));
            }
            fields.push(new.clone());
        }
        Ok(fields)
    }
}

pub fn same_layout(a: &Value, b: &Value) -> bool {
    let essence = |settings: &Value| {
        let (time, range) = (&settings["timePartitioning"], &settings["rangePartitioning"]);
        let period = time.is_object().then(|| time["type"].as_str().unwrap_or("DAY"));
        let bounds = ["start", "end", "interval"].map(|key| rest::integer(&range["range"][key]));
        json!([period, time["field"], range["field"], bounds, settings["clustering"]["fields"]])
            .to_string()
            .to_lowercase()
    };
    essence(a) == essence(b)
}
