//! Where a cycle's rows wait: a table and objects that belong to one attempt, and go when it ends.

use std::time::Duration;

use bqferry_client::{ApiResult, Client, Object, TableSpec};
use bqferry_model::{DatasetRef, Error, ErrorKind, Field, GcsPath, Result, Schema, TableRef, Type, arrow_form};
use chrono::TimeDelta;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{
    NewColumns, Target,
    evolution::{bare, evolve, rebuilt, relaxed},
    ids,
    series::Series,
};
use crate::{
    Context,
    sql::publish::{DELETES, ORDINAL},
};

/// How long a staging table outlives a run that was killed and never repeated.
const LIFETIME_MS: i64 = 48 * 3600 * 1000;
const RENEWAL: Duration = Duration::from_secs(3600);
const OBJECTS: &str = "bqferry-staging/";
/// Objects have no expiry, so whoever next stages in the bucket removes those of this age.
const ABANDONED_AFTER: TimeDelta = TimeDelta::days(7);

/// The schema of a staging table for these columns. Any of them can be NULL there, as in a row that deletes.
///
/// No load format is known to carry both RANGE and records, so a load stages a RANGE as a record of its bounds.
pub fn schema(columns: &Schema, by_load: bool, upserts: bool) -> Schema {
    let range_as_record = |field: &mut Field| {
        if let (Type::Range(of), true) = (&field.ty, by_load) {
            field.ty = Type::Struct(arrow_form::range_bounds(*of).into());
        }
    };
    let staged = |field: &Field| rebuilt(&bare(field), &range_as_record).with_mode(relaxed(field.mode));
    let own = [Some(Field::new(ORDINAL, Type::Int64)), upserts.then(|| Field::new(DELETES, Type::Bool))];
    Schema::new(columns.fields.iter().map(staged).chain(own.into_iter().flatten()).collect())
}

/// A staging table, kept from expiring for as long as this lives.
pub struct StagingTable {
    pub table: TableRef,
    pub schema: Schema,
    _renewal: AbortOnDropHandle<()>,
}

impl StagingTable {
    /// Notes the table in `leftovers` first, since a call that fails may still have made it.
    pub async fn create(target: &Target, series: &Series, schema: Schema, leftovers: &mut Leftovers) -> Result<Self> {
        let client = &target.context.client;
        let spec = TableSpec {
            schema: Some(schema.clone()),
            description: Some(format!("Rows on their way to {}. bqferry removes this table.", target.table)),
            encryption_configuration: target.existing.as_ref().and_then(|table| table.encryption_configuration.clone()),
            ..expiry(client)
        };
        let table = target.table.dataset_ref().table(format!("{}{}", table_prefix(series), &ids::random()[..16]));
        leftovers.tables.push(table.clone());
        match client.create_table(&table, &spec).await {
            // Nobody else knows the name, so a duplicate means that a reply was lost.
            Err(error) if !error.is_duplicate() => return Err(error.into()),
            _ => {}
        }
        let renewal = tokio::spawn(renew(target.context.clone(), table.clone()));
        Ok(Self { table, schema, _renewal: AbortOnDropHandle::new(renewal) })
    }
}

/// Adds to a staging table what `wanted` has and it lacks. Returns its schema.
pub async fn grow(client: &Client, table: &TableRef, held: &Schema, wanted: &Schema) -> Result<Schema> {
    let evolution = evolve(Some(held), wanted, NewColumns::Add)?;
    if evolution.changes.alter_table() {
        let spec = TableSpec { schema: Some(evolution.table.clone()), ..TableSpec::default() };
        client.patch_table(table, &spec, None).await?;
    }
    Ok(evolution.table)
}

fn expiry(client: &Client) -> TableSpec {
    TableSpec { expiration_time: Some(client.now().timestamp_millis() + LIFETIME_MS), ..TableSpec::default() }
}

async fn renew(context: Context, table: TableRef) {
    loop {
        sleep(RENEWAL).await;
        if let Err(error) = context.client.patch_table(&table, &expiry(&context.client), None).await {
            context.notice(format!("the staging table's expiry was not extended; trying again in an hour: {error}"));
        }
    }
}

fn table_prefix(series: &Series) -> String {
    format!("_bqferry_staging_{}_", series.stem())
}

fn object_prefix(context: &Context, series: &Series) -> Option<GcsPath> {
    Some(GcsPath { bucket: context.bucket.clone()?, name: format!("{OBJECTS}{}/", series.stem()) })
}

/// What to remove when a cycle has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Leftovers {
    tables: Vec<TableRef>,
    folders: Vec<GcsPath>,
}

impl Leftovers {
    /// A prefix in the bucket that nobody else uses. A lake's files are not noted, so they stay.
    pub fn new_folder(&mut self, target: &Target, series: &Series) -> Result<GcsPath> {
        let context = &target.context;
        let mut folder = object_prefix(context, series).ok_or_else(|| Error::invalid("there is no --bucket"))?;
        if let Some(lake) = &target.options.extras.lake_folder {
            let name = format!("{lake}/extracted_date={}/{}-", context.client.now().date_naive(), ids::random());
            return Ok(GcsPath { name, ..folder });
        }
        folder.name += &format!("{}/", &ids::random()[..16]);
        self.folders.push(folder.clone());
        Ok(folder)
    }

    pub fn add_folder(&mut self, folder: GcsPath) {
        self.folders.push(folder);
    }

    /// Staging that has expired is no wrong name, and nothing for the user to change.
    pub fn explain(&self, error: Error) -> Error {
        // Past the action, which names the table even where the dataset is what is missing.
        let cause = error.message.split_once(": ").map_or("", |(_, cause)| cause);
        let is_ours = self.tables.iter().any(|table| cause.contains(&table.table));
        match error.kind {
            ErrorKind::NotFound if is_ours => Error {
                kind: ErrorKind::Transient,
                ..error.remedy("the staging table has expired or was removed; run the command again")
            },
            _ => error,
        }
    }

    /// Removes what any attempt of this series staged. Only for a series that is over, or has no other live attempt.
    pub async fn sweep(target: &Target, series: &Series) {
        let (context, dataset) = (&target.context, target.table.dataset_ref());
        let tables = staging_tables(&context.client, &dataset, series).await;
        let folders = object_prefix(context, series).into_iter().collect();
        // An account that may not list tables leaves them to expire.
        Self { tables: tables.unwrap_or_default(), folders }.remove(context).await;
    }

    /// A failure here loses no rows, so it is only mentioned.
    pub async fn remove(&self, context: &Context) {
        let client = &context.client;
        let remove = async {
            for table in &self.tables {
                client.delete_table(table).await?;
            }
            for folder in &self.folders {
                // Under a prefix of the user's, only this folder is known to be ours.
                let ours = if folder.name.starts_with(OBJECTS) { OBJECTS } else { &folder.name };
                let objects = match client.list_objects(&GcsPath { name: ours.into(), ..folder.clone() }).await {
                    Err(error) if error.is_not_found() => Vec::new(),
                    objects => objects?,
                };
                let delete = |path| async move { client.delete_object(&path).await };
                let is_abandoned =
                    |object: &Object| object.time_created.is_some_and(|t| client.now() - t > ABANDONED_AFTER);
                let done_with =
                    objects.iter().filter(|object| object.name.starts_with(&folder.name) || is_abandoned(object));
                let paths: Vec<GcsPath> = done_with.map(Object::path).collect();
                stream::iter(paths).map(Ok).try_for_each_concurrent(32, delete).await?;
            }
            ApiResult::Ok(())
        };
        // When the service is down, the error that ended the run should not wait for a second round of retries.
        let patience = client.settings().retry_time.min(Duration::from_secs(120));
        match tokio::time::timeout(patience.max(Duration::from_secs(1)), remove).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => context.notice(format!("some staged data is left behind: {error}")),
            Err(_) => context.notice("some staged data is left behind, because removing it took too long"),
        }
    }
}

async fn staging_tables(client: &Client, dataset: &DatasetRef, series: &Series) -> ApiResult<Vec<TableRef>> {
    let (tables, prefix) = (client.list_tables(dataset).await?, table_prefix(series));
    Ok(tables.into_iter().map(|table| table.reference).filter(|table| table.table.starts_with(&prefix)).collect())
}
