//! The set of datasets and tables at one instant, and the calls that create, alter and remove them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::{Table, TableId, TableKind};
use crate::schema::json_int;
use crate::value::time::MINUTE;
use crate::{Error, Reason, Result, sql};

#[derive(Clone, Debug)]
pub struct Dataset {
    pub project: String,
    pub name: String,
    pub location: String,
    created: i64,
    modified: i64,
    settings: Json,
}

impl Dataset {
    pub fn etag(&self) -> String {
        format!("{:x}", self.modified)
    }

    /// The reply to datasets.get.
    pub fn resource(&self) -> Json {
        let own = json!({
            "kind": "bigquery#dataset",
            "etag": self.etag(),
            "id": format!("{}:{}", self.project, self.name),
            "datasetReference": { "projectId": self.project, "datasetId": self.name },
            "location": self.location,
            "creationTime": (self.created / 1000).to_string(),
            "lastModifiedTime": (self.modified / 1000).to_string(),
        });
        merged(&self.settings, &own)
    }
}

/// `base` after a PATCH: objects merge, `null` removes, and anything else replaces.
pub(crate) fn merged(base: &Json, patch: &Json) -> Json {
    let Json::Object(patch) = patch else { return patch.clone() };
    let mut result = base.as_object().cloned().unwrap_or_default();
    for (key, value) in patch {
        match value {
            Json::Null => result.shift_remove(key),
            _ => result.insert(key.clone(), merged(&base[key], value)),
        };
    }
    result.into()
}

#[derive(Clone, Debug)]
pub struct Catalog {
    pub(crate) now: i64,
    /// How long streamed rows stay in the streaming buffer, in microseconds: 30 minutes unless changed.
    pub streaming_buffer: i64,
    datasets: Arc<BTreeMap<(String, String), Dataset>>,
    tables: Arc<BTreeMap<TableId, Arc<Table>>>,
}

impl Default for Catalog {
    fn default() -> Self {
        Self { now: 0, streaming_buffer: 30 * MINUTE, datasets: Arc::default(), tables: Arc::default() }
    }
}

impl Catalog {
    /// The instant of this snapshot, which is also the commit time of changes made to it.
    pub fn now(&self) -> i64 {
        self.now
    }

    pub fn dataset(&self, project: &str, name: &str) -> Result<&Dataset> {
        let found = self.datasets.get(&(project.into(), name.into()));
        found.ok_or_else(|| Error::not_found(format!("Dataset {project}:{name}")))
    }

    /// In order of name, hidden ones included.
    pub fn datasets(&self, project: &str) -> Vec<&Dataset> {
        self.datasets.values().filter(|dataset| dataset.project == project).collect()
    }

    /// `resource` is the body of datasets.insert; the location defaults to US.
    pub fn create_dataset(&mut self, project: &str, name: &str, resource: &Json) -> Result<&Dataset> {
        if !(1..=1024).contains(&name.len()) || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(Error::invalid(format!(
                "Invalid dataset ID \"{name}\". Dataset IDs must be alphanumeric (plus underscores) and must be at most 1024 characters long."
            )));
        }
        if self.dataset(project, name).is_ok() {
            return Err(Error::duplicate(format!("Dataset {project}:{name}")));
        }
        let location = resource["location"].as_str().unwrap_or("US");
        let location = if location.len() == 2 { location.to_uppercase() } else { location.to_lowercase() };
        let (created, settings) = (self.now, merged(&Json::Null, resource));
        let dataset =
            Dataset { project: project.into(), name: name.into(), location, created, modified: created, settings };
        Arc::make_mut(&mut self.datasets).insert((project.into(), name.into()), dataset);
        self.dataset(project, name)
    }

    pub fn patch_dataset(&mut self, project: &str, name: &str, patch: &Json) -> Result<&Dataset> {
        let old = self.dataset(project, name)?;
        let new = Dataset { modified: self.now, settings: merged(&old.settings, patch), ..old.clone() };
        Arc::make_mut(&mut self.datasets).insert((project.into(), name.into()), new);
        self.dataset(project, name)
    }

    pub fn delete_dataset(&mut self, project: &str, name: &str, delete_contents: bool) -> Result<()> {
        if !self.tables(project, name)?.is_empty() && !delete_contents {
            return Err(Error::new(Reason::ResourceInUse, format!("Dataset {project}:{name} is still in use")));
        }
        Arc::make_mut(&mut self.tables).retain(|id, _| id.project != project || id.dataset != name);
        Arc::make_mut(&mut self.datasets).remove(&(project.into(), name.into()));
        Ok(())
    }

    pub fn table(&self, id: &TableId) -> Result<&Arc<Table>> {
        self.dataset(&id.project, &id.dataset)?;
        let found = self.tables.get(id).filter(|table| !table.is_expired(self.now));
        found.ok_or_else(|| Error::not_found(format!("Table {id}")))
    }

    /// In order of name.
    pub fn tables(&self, project: &str, dataset: &str) -> Result<Vec<&Arc<Table>>> {
        self.dataset(project, dataset)?;
        let tables = self.tables.range(TableId::new(project, dataset, "")..).map(|(_, table)| table);
        let tables = tables.take_while(|table| table.id.project == project && table.id.dataset == dataset);
        Ok(tables.filter(|table| !table.is_expired(self.now)).collect())
    }

    /// The reply to tables.get.
    pub fn table_resource(&self, id: &TableId) -> Result<Json> {
        Ok(self.table(id)?.resource(self))
    }

    /// `resource` is the body of tables.insert. Its `view`, `materializedView`, `externalDataConfiguration` or
    /// `snapshotDefinition` decides the kind. An external table or a snapshot gets its rows from [`Self::write`].
    pub fn create_table(&mut self, id: &TableId, resource: &Json) -> Result<&Arc<Table>> {
        let dataset = self.dataset(&id.project, &id.dataset)?;
        id.validate()?;
        if self.table(id).is_ok() {
            return Err(Error::duplicate(format!("Table {id}")));
        }
        let lifetime = json_int(&dataset.settings["defaultTableExpirationMs"]);
        let mut settings = merged(&Json::Null, resource);
        if let (Some(lifetime), Some(settings)) = (lifetime, settings.as_object_mut()) {
            settings.entry("expirationTime").or_insert((self.now / 1000).saturating_add(lifetime).to_string().into());
        }
        let mut table = Table::new(id.clone(), dataset.location.clone(), self.now, &settings);
        table.configure(self.with_view_schema(id, settings)?)?;
        self.put(table);
        self.table(id)
    }

    /// tables.patch. Compare `If-Match` with [`Table::etag`] in the same change.
    pub fn patch_table(&mut self, id: &TableId, patch: &Json) -> Result<&Arc<Table>> {
        let settings = merged(self.table(id)?.settings(), patch);
        self.update_table(id, &settings)
    }

    /// tables.update: settings that `resource` lacks are removed.
    pub fn update_table(&mut self, id: &TableId, resource: &Json) -> Result<&Arc<Table>> {
        let old = self.table(id)?;
        let mut new = Table::clone(old);
        new.configure(self.with_view_schema(id, merged(&Json::Null, resource))?)?;
        if old.query().is_none() {
            old.check_schema_change(&new.schema)?;
        }
        if new.partitioning != old.partitioning || TableKind::of(resource) != old.kind {
            return Err(Error::invalid(format!("Cannot change the type or the partitioning of table {id}")));
        }
        new.modified = self.now;
        self.put(new);
        self.table(id)
    }

    pub fn delete_table(&mut self, id: &TableId) -> Result<()> {
        self.table(id)?;
        Arc::make_mut(&mut self.tables).remove(id);
        Ok(())
    }

    pub(crate) fn put(&mut self, table: Table) {
        let now = self.now;
        let tables = Arc::make_mut(&mut self.tables);
        if tables.insert(table.id.clone(), Arc::new(table)).is_none() {
            tables.retain(|_, table| !table.is_expired(now));
        }
    }

    fn with_view_schema(&self, id: &TableId, mut settings: Json) -> Result<Json> {
        if settings["view"].is_object() && settings["view"]["useLegacySql"] != false {
            return Err(Error::unsupported("a view in legacy SQL; set view.useLegacySql to false"));
        }
        if let Some(query) = super::table::view_query(&settings) {
            settings["schema"] = sql::describe(self, &id.project, query)?.to_json();
        }
        Ok(settings)
    }
}
