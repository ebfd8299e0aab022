//! Applying a log of keyed changes: each goes to a staging table, and one transaction merges them.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, BooleanArray, Int64Array, RecordBatch},
    buffer::BooleanBuffer,
    datatypes::SchemaRef,
};
use bqferry_client::{JobConfig, QueryJob, TableSpec};
use bqferry_model::{Chunk, Field, Result, Schema, TableRef, Type, arrow_form};

use super::{
    Target, ids,
    series::Series,
    staging::{self, Leftovers, StagingTable},
};
use crate::sql::{
    changes::{self, Changes, LOG, OFFSET, TIME},
    publish::within,
};

/// How changes are applied. Chunks then end with three more columns: the name of each row's log, its offset there,
/// and its time in milliseconds.
#[derive(Clone, Debug)]
pub struct MergeRule {
    /// The column that identifies a row. It can be a record.
    pub key: String,
    /// Whether a row replaces the one with its key. Otherwise it is added, and only deletions look at keys.
    pub replaces: bool,
    /// Whether a new row goes to the ingestion-time partition of its change's day.
    pub dated: bool,
    /// Who reads the logs. Each reader has watermarks of its own.
    pub reader: String,
}

pub(super) struct LogMerge {
    rule: MergeRule,
    pub staging: StagingTable,
    by_load: bool,
    form: SchemaRef,
    next_ordinal: i64,
}

impl LogMerge {
    pub async fn begin(
        target: &Target,
        series: &Series,
        columns: &Schema,
        rule: MergeRule,
        by_load: bool,
        leftovers: &mut Leftovers,
    ) -> Result<Self> {
        columns.index_of(&rule.key).map_err(|error| error.at(format_args!("the key of {}", target.table)))?;
        let staging = StagingTable::create(target, series, staged(columns, by_load), leftovers).await?;
        Ok(Self { rule, staging, by_load, form: arrow_form::schema(&staged(columns, false)), next_ordinal: 0 })
    }

    /// Adds the columns that order the changes and mark the deletions.
    pub fn stage(&mut self, mut chunk: Chunk) -> Result<Chunk> {
        let (rows, first) = (chunk.rows(), self.next_ordinal);
        self.next_ordinal += rows as i64;
        let deletes = chunk.deletes.take().unwrap_or_else(|| BooleanBuffer::new_unset(rows));
        let added: [ArrayRef; 2] = [
            Arc::new(Int64Array::from_iter_values(first..self.next_ordinal)),
            Arc::new(BooleanArray::new(deletes, None)),
        ];
        chunk.batch = RecordBatch::try_new(self.form.clone(), [chunk.batch.columns(), &added].concat())?;
        Ok(chunk)
    }

    /// The job for the table as it is now: others may have added fields to its records.
    pub async fn job(&mut self, target: &Target, columns: &Schema, rows: u64) -> Result<JobConfig> {
        let (client, columns) = (&target.context.client, target.evolution(columns)?.columns);
        let (table, wanted) = (&self.staging.table, staged(&columns, self.by_load));
        self.staging.schema = staging::grow(client, table, &self.staging.schema, &wanted).await?;
        let changes = Changes {
            staging: table,
            held: &self.staging.schema.fields,
            rows,
            columns: &columns.fields,
            key: &columns.fields[columns.index_of(&self.rule.key)?],
            replaces: self.rule.replaces,
            dated: self.rule.dated,
            watermarks: &watermarks(target, &self.rule.reader).await?,
        };
        let needs_filter = target.existing.as_ref().filter(|table| table.requires_partition_filter());
        let column = needs_filter.zip(target.partitioning.as_ref()).map(|(table, by)| by.field(&table.schema));
        let filter = column.transpose()?.map(|column| within(&column, &[(i64::MIN, i64::MAX)], true));
        Ok(QueryJob::new(changes::apply(&target.table, &changes, filter)).into())
    }
}

fn staged(columns: &Schema, by_load: bool) -> Schema {
    let origin = [Field::new(LOG, Type::STRING), Field::new(OFFSET, Type::Int64), Field::new(TIME, Type::Int64)];
    staging::schema(&Schema::new([&columns.fields[..], &origin].concat()), by_load, true)
}

/// Makes the table if it is missing. Its name stands for the target's creation too, so a new target starts afresh.
async fn watermarks(target: &Target, reader: &str) -> Result<TableRef> {
    let (client, existing) = (&target.context.client, target.existing.as_ref());
    let created = existing.and_then(|table| table.creation_time).unwrap_or(0).to_string();
    let name = format!("_bqferry_merged_{}", ids::digest(&[&target.table.to_string(), &created, reader]));
    let table = target.table.dataset_ref().table(name);
    let found = match client.find_table(&table).await? {
        Some(found) => found,
        None => {
            let numbers = ["next_offset", "newest_time"].map(|name| Field::new(name, Type::Int64));
            let spec = TableSpec {
                schema: Some(Schema::new([Field::new("log", Type::STRING)].into_iter().chain(numbers).collect())),
                description: Some(format!("How far {reader} has been merged into {}.", target.table)),
                encryption_configuration: existing.and_then(|table| table.encryption_configuration.clone()),
                ..TableSpec::default()
            };
            match client.create_table(&table, &spec).await {
                Err(error) if error.is_duplicate() => client.get_table(&table).await?,
                created => created?,
            }
        }
    };
    if found.expiration_time.is_some() {
        client.patch_table(&table, &TableSpec { never_expire: true, ..TableSpec::default() }, None).await?;
    }
    Ok(table)
}
