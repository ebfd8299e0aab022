//! The four modes: how staged rows become the table's, in one step.

use bqferry_client::{
    Client, CreateDisposition, Destination, FileFormat, JobConfig, LoadJob, QueryJob, SchemaUpdate, WriteDisposition,
};
use bqferry_model::{Error, Field, Result, Schema, TableRef};
use serde::{Deserialize, Serialize};

use super::{
    Target, WriteMode,
    evolution::{self, Evolution},
    methods::Objects,
    screen::Seen,
    series::{Ending, Landed, Series, commit_streams},
    staging::{self, Leftovers},
    verdict::Role,
};
use crate::{
    Durable,
    sql::{
        self,
        publish::{self, Key, Staged},
    },
};

/// A cycle's rows, all staged and none yet shown.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prepared {
    pub(super) claim: Claim,
    pub(super) columns: Schema,
    pub(super) plan: Plan,
}

/// The part of [`Prepared`] that is enough to learn, after a crash, whether it was published.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Claim {
    pub series: Series,
    pub rows: u64,
    pub by: Step,
    pub leftovers: Leftovers,
}

/// What makes the rows show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Step {
    /// There are none, or they have shown already.
    Nothing,
    Job,
    Commit(Vec<String>),
}

/// Which job that is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Plan {
    NoJob,
    /// The writer that prepared it holds the end of the upload.
    Upload,
    Objects(Objects),
    Statement(Statement),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Statement {
    pub staging: TableRef,
    pub staging_schema: Schema,
    pub by_load: bool,
    pub may_repeat: bool,
    pub seen: Seen,
}

#[derive(Debug)]
pub struct Published {
    pub durable: Durable,
    /// In an upsert, the rows that were inserted, updated or deleted.
    pub rows_written: u64,
    /// Rows of an upsert that changed nothing: a later row had the same key, or they deleted a key that was absent.
    pub rows_superseded: u64,
}

impl Published {
    pub(super) fn new(rows_written: u64, rows_superseded: u64) -> Self {
        Self { durable: Durable::reached(), rows_written, rows_superseded }
    }
}

impl From<&Landed> for Published {
    fn from(landed: &Landed) -> Self {
        let sent = landed.rows_sent.or(landed.rows_affected).unwrap_or(0);
        // A swap also counts the rows that it removed.
        let written = landed.rows_affected.map_or(sent, |affected| affected.min(sent));
        Self::new(written, sent - written)
    }
}

impl Prepared {
    pub fn rows(&self) -> u64 {
        self.claim.rows
    }
}

impl Claim {
    /// Settles it for good: `None` if it has not been published, and now never can be.
    pub async fn settle(&self, client: &Client) -> Result<Option<Published>> {
        match &self.by {
            Step::Nothing => {}
            // A commit cannot be fenced, so it is completed.
            Step::Commit(streams) => commit_streams(client, &self.series.table, streams).await?,
            Step::Job => {
                return Ok(match self.series.fence(client).await? {
                    Ending::Landed(landed) => Some(Published::from(&landed)),
                    Ending::Fenced => None,
                });
            }
        }
        Ok(Some(Published::new(self.rows, 0)))
    }
}

/// The load that takes rows straight to the target. It creates or alters the table in the same step.
pub fn direct_load(target: &Target, columns: &Schema, format: FileFormat) -> Result<LoadJob> {
    let Evolution { table: mut schema, changes, .. } = target.evolution(columns)?;
    let write = match target.options.mode {
        WriteMode::Overwrite => WriteDisposition::WriteTruncateData,
        // The table is missing; this fails if somebody has filled it meanwhile.
        WriteMode::ReplacePartitions => WriteDisposition::WriteEmpty,
        WriteMode::Append | WriteMode::Upsert => WriteDisposition::WriteAppend,
    };
    let mut destination = Destination::new(target.table.clone(), write);
    match &target.existing {
        Some(table) => destination.encryption = table.encryption_configuration.clone(),
        None => {
            (destination.create, destination.layout) = (CreateDisposition::CreateIfNeeded, target.new_layout(&schema)?)
        }
    }
    if write == WriteDisposition::WriteAppend || (write != WriteDisposition::WriteEmpty && target.existing.is_some()) {
        let updates =
            [(changes.added, SchemaUpdate::AllowFieldAddition), (changes.relaxed, SchemaUpdate::AllowFieldRelaxation)];
        destination
            .schema_updates
            .extend(updates.iter().filter(|(paths, _)| !paths.is_empty()).map(|(_, update)| update));
    }
    // A column takes its default only if the load's schema leaves it out.
    // An append states no more than its file holds, as Google's clients do.
    let appends = write == WriteDisposition::WriteAppend;
    schema.fields.retain(|field| columns.index_of(&field.name).is_ok() || !(appends || evolution::has_default(field)));
    if let Some(held) = target.schema().filter(|_| appends) {
        evolution::omit_guards(&mut schema.fields, &held.fields);
    }
    Ok(LoadJob::new(destination, format, schema))
}

impl Statement {
    /// Checks the price, adds the new columns, and runs the mode's statement.
    pub async fn run(&self, target: &mut Target, columns: &Schema, claim: &Claim) -> Result<Landed> {
        let (context, client) = (target.context.clone(), target.context.client.clone());
        // The table is altered only if the statement has all that it needs.
        let (staged, refreshed) = tokio::join!(client.find_table(&self.staging), target.refresh());
        if staged?.is_none() {
            // An attempt that publishes the same run removes the staging of all.
            return match claim.series.look(&client).await? {
                Some(Ending::Landed(landed)) => Ok(landed),
                _ => Err(Error::failed(format!("the staging table {} is gone, so nothing was written", self.staging))
                    .remedy("run the command again")),
            };
        }
        refreshed?;
        let allowance = context.billing_allowance();
        if allowance.is_some() {
            target.check_cost(self.price(target, columns, claim.rows).await?)?;
        }
        target.make_room_for(columns).await?;
        let columns = target.evolution(columns)?.columns;
        let sql = self.text(target, &columns.fields, &self.catch_up(target, &columns).await?, claim.rows)?;
        let job = QueryJob { maximum_bytes_billed: allowance, ..QueryJob::new(sql) };
        let landed = claim.series.run(&client, Role::Rows, claim.rows, job.into()).await?;
        context.meter.bytes_billed.add(if landed.ours { landed.bytes_billed } else { 0 });
        Ok(landed)
    }

    async fn price(&self, target: &Target, columns: &Schema, rows: u64) -> Result<u64> {
        let Evolution { columns, changes, .. } = target.evolution(columns)?;
        // The statement cannot be planned before its columns exist, so it is taken to read the whole table.
        let (sql, unplanned) = match target.existing.as_ref().filter(|_| changes.added.is_empty()) {
            Some(_) => (self.text(target, &columns.fields, &self.catch_up(target, &columns).await?, rows)?, 0),
            None => {
                let held = target.existing.as_ref().filter(|_| target.options.mode != WriteMode::Append);
                (format!("SELECT * FROM {}", sql::table(&self.staging)), held.and_then(|t| t.num_bytes).unwrap_or(0))
            }
        };
        let (project, job) = (target.context.job_project(&target.table.project), JobConfig::from(QueryJob::new(sql)));
        let planned = target.context.client.dry_run(project, target.location.as_deref(), &job).await?;
        Ok(planned.bytes_processed + unplanned)
    }

    /// Gives staging the fields that others have added to the table's records during the run. Returns its schema.
    async fn catch_up(&self, target: &Target, columns: &Schema) -> Result<Schema> {
        let wanted = staging::schema(columns, self.by_load, target.options.mode == WriteMode::Upsert);
        let held = staging::grow(&target.context.client, &self.staging, &self.staging_schema, &wanted).await?;
        match evolution::misfit(&wanted.fields, &held.fields) {
            Some(field) => Err(target.changed_under_us(&field.name)),
            None => Ok(held),
        }
    }

    fn text(&self, target: &Target, columns: &[Field], held: &Schema, rows: u64) -> Result<String> {
        let (may_repeat, newest_by) = (self.may_repeat, target.options.extras.newest_by.as_deref());
        let staged = Staged { table: &self.staging, columns, held: &held.fields, rows, may_repeat, newest_by };
        Ok(match target.options.mode {
            WriteMode::Append => publish::insert(&target.table, &staged),
            WriteMode::Overwrite | WriteMode::ReplacePartitions => {
                publish::swap(&target.table, &staged, self.filter(target)?)
            }
            WriteMode::Upsert => {
                let has_null = |field: &Field| self.seen.keys_with_null.iter().any(|name| same_name(name, field));
                let keys = columns.iter().filter(|field| target.key().iter().any(|name| same_name(name, field)));
                let keys: Vec<Key> = keys.map(|field| Key { field, has_null: has_null(field) }).collect();
                publish::upsert(&target.table, &staged, &keys, self.filter(target)?)
            }
        })
    }

    /// The target's rows that the statement may touch; `None` for all.
    fn filter(&self, target: &Target) -> Result<Option<String>> {
        let table = target.existing.as_ref().expect("a statement is made for a table that exists");
        let noted = self.seen.partitioned_by.as_deref().map(Field::fold);
        let pruned = target.pruning_column().filter(|by| noted == Some(Field::fold(&by.column)));
        match (pruned, &target.partitioning) {
            (Some(by), _) => {
                let (column, touched) = (by.field(&table.schema)?, &self.seen.partitions);
                // A window may end inside a partition, whose other rows then stay.
                let window = target.window.conditions(&publish::in_target(&column.name), &column.ty)?;
                Ok(sql::all([publish::within(&column, &touched.runs(), touched.null)].into_iter().chain(window)))
            }
            _ if target.options.mode == WriteMode::ReplacePartitions => {
                Err(Error::invalid(format!("the partitioning of {} changed during the run", target.table)))
            }
            (None, Some(by)) if table.requires_partition_filter() => {
                Ok(Some(publish::within(&by.field(&table.schema)?, &[(i64::MIN, i64::MAX)], true)))
            }
            _ => Ok(None),
        }
    }
}

fn same_name(name: &str, field: &Field) -> bool {
    Field::fold(name) == Field::fold(&field.name)
}
