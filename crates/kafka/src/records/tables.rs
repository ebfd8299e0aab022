//! Looks tables up, creates them and alters them, in the face of others who do the same.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use bqferry_client::{Clustering, Layout, Table, TableKind, TableSpec, TimePartitioning};
use bqferry_engine::{Context, write::can_cluster};
use bqferry_model::{Error, ErrorKind, Field, Mode, Result, Schema, TableRef, Type};

use super::{
    fit::{self, Wanted},
    settings::{CLUSTERING, CREATE_TABLES, PARTITION_FIELD, Settings},
};
use crate::config::Key;

/// After this long a column that somebody else added is noticed, even if no record fails without it.
const TRUSTED_FOR: Duration = Duration::from_secs(300);
/// With `ignoreUnknownFields` no record fails, and the new column's values are lost until it is noticed.
const TRUSTED_WHILE_IGNORING: Duration = Duration::from_secs(5);

pub struct Tables {
    context: Context,
    settings: Arc<Settings>,
    known: Mutex<HashMap<TableRef, Known>>,
    /// Overlapping batches that need the same column would otherwise each spend an update of the table's quota.
    altering: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
pub struct Known {
    pub table: Arc<Table>,
    pub seen: Instant,
}

impl Tables {
    pub fn new(context: &Context, settings: Arc<Settings>) -> Self {
        Self { context: context.clone(), settings, known: Mutex::default(), altering: tokio::sync::Mutex::default() }
    }

    fn known(&self) -> MutexGuard<'_, HashMap<TableRef, Known>> {
        self.known.lock().expect("no holder panics")
    }

    pub fn forget(&self, name: &TableRef) {
        self.known().remove(name);
    }

    fn remember(&self, name: &TableRef, table: Table) -> Known {
        let (known, mut all) = (Known { table: table.into(), seen: Instant::now() }, self.known());
        // A TimestampRouter leaves its tables behind.
        all.retain(|_, known| known.seen.elapsed() < TRUSTED_FOR);
        all.insert(name.clone(), known.clone());
        known
    }

    pub async fn find(&self, name: &TableRef) -> Result<Option<Known>> {
        let trusted_for = if self.settings.switches.ignore { TRUSTED_WHILE_IGNORING } else { TRUSTED_FOR };
        if let Some(known) = self.known().get(name).filter(|known| known.seen.elapsed() < trusted_for) {
            return Ok(Some(known.clone()));
        }
        match self.context.client.find_table(name).await? {
            Some(table) if table.kind != TableKind::Table => {
                Err(Error::invalid(format!("{name} is a view or another kind that takes no rows"))
                    .remedy("route the topic to an ordinary table"))
            }
            found => Ok(found.map(|table| self.remember(name, table))),
        }
    }

    /// Whether the table can be created, if it is missing.
    pub async fn check_creation(&self, name: &TableRef) -> Result<()> {
        let missing = |what: String| Error::new(ErrorKind::NotFound, format!("there is no {what}"));
        if !self.settings.create_tables {
            return Err(missing(format!("table {name}")).remedy(format!("create it, or set {}", CREATE_TABLES.name)));
        }
        let found = self.context.client.find_dataset(&name.dataset_ref()).await?;
        found.map(drop).ok_or_else(|| missing(format!("dataset {}", name.dataset_ref())).remedy("create it"))
    }

    /// Tries once to give the table that schema. Whether it won or lost a race, the caller is to look again.
    /// `retries` counts those of mediation.
    pub async fn alter(&self, name: &TableRef, from: Option<&Table>, wanted: Wanted, retries: &mut u32) -> Result<()> {
        let turn = self.altering.lock().await;
        if self.known().get(name).is_some_and(|known| Some(&*known.table) != from) {
            return Ok(());
        }
        let (client, mut spec) = (&self.context.client, TableSpec::default());
        if from.is_none_or(|table| fit::awaits_values(&self.settings, &table.schema)) {
            (spec.layout, spec.description) =
                (self.layout(&wanted.schema).map_err(|e| e.at(name))?, wanted.description);
        }
        spec.schema = Some(wanted.schema);
        let outcome = match from {
            Some(table) => {
                spec.layout.time_partitioning = None;
                client.patch_table(name, &spec, table.etag.as_deref()).await
            }
            None if self.settings.create_tables => client.create_table(name, &spec).await,
            None => return self.check_creation(name).await,
        };
        let error = match outcome {
            Ok(table) => {
                self.context
                    .notice(format!("{} {name}", if from.is_some() { "altered the columns of" } else { "created" }));
                self.remember(name, table);
                return Ok(());
            }
            Err(error) => error,
        };
        self.forget(name);
        drop(turn);
        if error.is_duplicate() || error.is_precondition_failed() || (error.is_not_found() && from.is_some()) {
            return Ok(());
        }
        if from.is_some() && *retries < self.settings.mediation_retries {
            *retries += 1;
            self.context.notice(format!("{error}; looking at the table again after a pause"));
            tokio::time::sleep(self.settings.mediation_wait).await;
            return Ok(());
        }
        if error.is_not_found() {
            self.check_creation(name).await?;
        }
        // Whatever became of the request, asking again is safe.
        let passes = error.is_transient() || error.is_outcome_unknown() || error.is_quota_exceeded();
        let error = Error::from(error);
        Err(if passes { Error { kind: ErrorKind::Transient, ..error } } else { error })
    }

    fn layout(&self, schema: &Schema) -> Result<Layout> {
        let Settings { partition_unit, partition_column, partition_expiry_ms, clustering, .. } = &*self.settings;
        let column = |key: Key, name: &String, suits: fn(&Field) -> bool| {
            let field = &schema.fields[schema.index_of(name).map_err(|error| error.at(key.name))?];
            let unsuited = || {
                Error::invalid(format!("{}: BigQuery cannot use `{name}`, which is {}", key.name, field.type_text()))
                    .remedy("choose another field, or convert it with a transform such as TimestampConverter or Cast")
            };
            suits(field).then(|| field.name.clone()).ok_or_else(unsuited)
        };
        let is_time = |field: &Field| {
            field.mode != Mode::Repeated && matches!(field.ty, Type::Date | Type::DateTime | Type::Timestamp)
        };
        let field = partition_column.as_ref().map(|name| column(PARTITION_FIELD, name, is_time)).transpose()?;
        let clustering = if fit::awaits_values(&self.settings, schema) { &[][..] } else { clustering };
        let fields = clustering.iter().map(|name| column(CLUSTERING, name, can_cluster)).collect::<Result<Vec<_>>>()?;
        let by_time =
            |unit| TimePartitioning { unit, field, expiration_ms: *partition_expiry_ms, ..Default::default() };
        Ok(Layout {
            time_partitioning: partition_unit.map(by_time),
            clustering: (!fields.is_empty()).then_some(Clustering { fields }),
            range_partitioning: None,
        })
    }
}
