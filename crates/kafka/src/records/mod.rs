//! From consumed records to rows of tables: converters, transforms, table names, creation and evolution.
//! `docs/kafka-records.md` describes the behaviour.
//!
//! `convert` decodes a batch into groups of records that share their schemas (`data`), `transform` changes each
//! group a column at a time, and `fit` turns a table's groups into its rows, or asks `tables` for more columns.

mod convert;
mod data;
mod fit;
#[cfg(test)]
mod fuzz;
mod naming;
mod settings;
mod tables;
mod transform;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use arrow::{array::RecordBatch, buffer::BooleanBuffer};
use bqferry_client::Table;
use bqferry_engine::{Context, pool};
use bqferry_model::{Error, ErrorKind, Result, Schema, TableRef};

pub use self::settings::KEYS;
pub(crate) use self::settings::whole_match;
use self::{
    convert::{Converters, Schemas},
    data::Group,
    fit::{Fitted, Fitter},
    naming::TableNames,
    settings::Settings,
    tables::Tables,
    transform::Chain,
};
use crate::{batch::Batch, config::Connector};

pub(crate) const SINK_CLASS: &str = "com.wepay.kafka.connect.bigquery.BigQuerySinkConnector";

/// Calls of [`shape`](Self::shape) may overlap.
pub struct Shaper {
    steps: Arc<Steps>,
    tables: Tables,
}

/// What runs on the pool.
struct Steps {
    converters: Converters,
    transforms: Chain,
    names: TableNames,
    settings: Arc<Settings>,
}

/// A record that is in neither list was skipped: by a transform, or as a tombstone without `deleteEnabled`.
#[derive(Debug, Default)]
pub struct Shaped {
    /// One entry for each table that gets rows.
    pub tables: Vec<TableRows>,
    /// In the order of the batch.
    pub failures: Vec<Failure>,
}

#[derive(Clone, Debug)]
pub struct TableRows {
    pub name: TableRef,
    /// As BigQuery has it now.
    pub table: Arc<Table>,
    /// The columns of `rows`: the table's, less those with a default value that no record fills.
    pub schema: Arc<Schema>,
    /// With `deleteEnabled` every column is nullable, and a row that deletes has only its key and metadata.
    pub rows: RecordBatch,
    /// Each row's record in the batch, ascending.
    pub indexes: Vec<u32>,
    /// `None` if no row deletes.
    pub deletes: Option<BooleanBuffer>,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub index: u32,
    pub stage: Stage,
    /// Of the converter, the transform or the sink.
    pub class: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    KeyConverter,
    ValueConverter,
    Transformation,
    TaskPut,
}

impl Stage {
    /// As Connect spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::KeyConverter => "KEY_CONVERTER",
            Self::ValueConverter => "VALUE_CONVERTER",
            Self::Transformation => "TRANSFORMATION",
            Self::TaskPut => "TASK_PUT",
        }
    }
}

impl Shaper {
    /// Checks the config, and calls no service.
    pub fn new(context: &Context, connector: &Connector) -> Result<Self> {
        let config = &connector.properties;
        let (settings, transforms) = (Arc::new(Settings::new(config)?), Chain::new(config)?);
        let reads_keys = settings.key_column.is_some() && !transforms.replaces_keys();
        let converters = Converters::new(config, reads_keys, transforms.reads_values())?;
        let tables = Tables::new(context, settings.clone());
        Ok(Self { steps: Steps { converters, transforms, names: TableNames::new(config)?, settings }.into(), tables })
    }

    /// Decodes on the engine's pool, and creates or evolves the tables so that the rows fit. After an error that is
    /// [`Transient`](ErrorKind::Transient), call it again with the same batch; any other is fatal.
    pub async fn shape(&self, batch: Arc<Batch>) -> Result<Shaped> {
        let schemas = self.steps.converters.fetch_schemas(&batch).await?;
        let (steps, records) = (self.steps.clone(), batch.clone());
        let (routed, failures) = pool::run(move || steps.route(&records, &schemas)).await?;
        let mut shaped = Shaped { tables: Vec::new(), failures };
        let fitted = routed.into_iter().map(|(name, groups)| self.fit(name, groups.into(), &batch));
        for (rows, failures) in futures::future::try_join_all(fitted).await? {
            shaped.tables.extend(rows);
            shaped.failures.extend(failures);
        }
        shaped.failures.sort_by_key(|failure| failure.index);
        Ok(shaped)
    }

    async fn fit(
        &self,
        name: TableRef,
        groups: Arc<[Group]>,
        batch: &Arc<Batch>,
    ) -> Result<(Option<TableRows>, Vec<Failure>)> {
        // Each lost race means that somebody else made progress.
        const MOST_RACES: u32 = 50;
        let (started, mut retries, mut rounds) = (Instant::now(), 0, 0);
        while rounds < MOST_RACES + retries {
            rounds += 1;
            let known = self.tables.find(&name).await?;
            let table = known.as_ref().map(|known| known.table.clone());
            let (steps, groups, records, held) = (self.steps.clone(), groups.clone(), batch.clone(), table.clone());
            let work = move || {
                let (fitted, flaws) = Fitter::new(&steps.settings, &records).fit(&groups, held.as_deref())?;
                Ok::<_, Error>((
                    fitted,
                    flaws.into_iter().map(|flaw| steps.failure(&records, flaw)).collect::<Vec<_>>(),
                ))
            };
            let (fitted, mut failures) = pool::run(work).await?;
            let mut refused = failures.iter_mut().filter(|failure| failure.stage == Stage::TaskPut).peekable();
            match (fitted, &table) {
                (Fitted::Wanted(wanted), _) => self.tables.alter(&name, table.as_deref(), wanted, &mut retries).await?,
                // No record fails on the word of a remembered table.
                _ if refused.peek().is_some() && known.is_some_and(|known| known.seen < started) => self.forget(&name),
                (fitted, table) => {
                    refused.for_each(|failure| failure.message = format!("{name}: {}", failure.message));
                    let (Fitted::Rows { schema, rows, indexes, deletes }, Some(table)) = (fitted, table.clone()) else {
                        return Ok((None, failures));
                    };
                    return Ok((Some(TableRows { name, table, schema, rows, indexes, deletes }), failures));
                }
            }
        }
        Err(Error::new(ErrorKind::Transient, format!("{name} keeps changing while its columns are added")))
    }

    /// Forgets the cached table, after BigQuery refused rows for its schema or said that it is missing.
    pub fn forget(&self, table: &TableRef) {
        self.tables.forget(table);
    }

    /// The topic's name after the transforms, if that is the same for every record.
    pub fn routed(&self, topic: &str) -> Option<String> {
        self.steps.transforms.route(topic).ok()
    }

    /// A sentence on the table that a topic goes to, and whether it exists. Changes nothing.
    pub async fn describe(&self, topic: &str) -> Result<String> {
        let routed = match self.steps.transforms.route(topic) {
            Ok(routed) => routed,
            Err(sentence) => return Ok(format!("{topic} {sentence}")),
        };
        let name = self.steps.names.of(&routed)?;
        Ok(match self.tables.find(&name).await? {
            Some(known) => {
                let count = known.table.schema.fields.len();
                format!("{topic} goes to {name}, which exists with {count} column{}", if count == 1 { "" } else { "s" })
            }
            None => {
                self.tables.check_creation(&name).await?;
                format!("{topic} goes to {name}, which will be created")
            }
        })
    }
}

type Routed = BTreeMap<TableRef, Vec<Group>>;

impl Steps {
    fn route(&self, batch: &Batch, schemas: &Schemas) -> Result<(Routed, Vec<Failure>)> {
        let (mut routed, mut failures) = (Routed::new(), Vec::new());
        let groups = self.converters.decode(batch, schemas, &mut failures)?;
        for group in self.transforms.apply(groups, batch, &mut failures) {
            if self.settings.deletes || !group.value.is_absent() {
                routed.entry(self.names.of(&group.topic)?).or_default().push(group);
            }
        }
        Ok((routed, failures))
    }

    fn failure(&self, batch: &Batch, (index, message): (u32, String)) -> Failure {
        let of_the_sink = || Failure { index, stage: Stage::TaskPut, class: SINK_CLASS.into(), message };
        self.converters.late_failure(batch, index).unwrap_or_else(of_the_sink)
    }
}
