//! The table to write, with the options checked against it.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use bqferry_client::{Clustering, Layout, Table, TableKind};
use bqferry_model::{Error, ErrorKind, Field, Mode, Result, Schema, TableRef, Type};

use super::{
    WriteMode, WriteOptions, WriteVia,
    evolution::{self, Evolution},
    partitions::Partitioning,
    route::{Facts, Habits, Route},
};
use crate::{Context, Window};

const MOST_CLUSTERING_COLUMNS: usize = 4;
const LEAST_BILLED_PER_TABLE: u64 = 10 << 20;

#[derive(Clone)]
pub struct Target {
    pub(super) context: Context,
    pub(super) table: TableRef,
    pub(super) options: WriteOptions,
    /// Open in every mode but replace-partitions: elsewhere it speaks of the source.
    pub(super) window: Window,
    pub(super) existing: Option<Table>,
    pub(super) location: Option<String>,
    pub(super) dataset_exists: bool,
    pub(super) partitioning: Option<Partitioning>,
    key: Vec<String>,
    may_have_row_policies: bool,
    told: Arc<Mutex<HashSet<String>>>,
}

impl Target {
    pub async fn find(context: &Context, table: TableRef, options: &WriteOptions, window: &Window) -> Result<Self> {
        check_options(context, options)?;
        let mut target = Self {
            context: context.clone(),
            table,
            options: options.clone(),
            window: if options.mode == WriteMode::ReplacePartitions { window.clone() } else { Window::default() },
            existing: None,
            location: options.location.clone(),
            dataset_exists: false,
            partitioning: options.partition_by.as_deref().map(str::parse).transpose()?,
            key: options.key.clone(),
            may_have_row_policies: false,
            told: Arc::default(),
        };
        target.refresh().await?;
        if !target.dataset_exists {
            target.find_dataset().await?;
        }
        target.check_mode()?;
        Ok(target)
    }

    pub fn table(&self) -> &TableRef {
        &self.table
    }

    /// `None` if the table is missing or has no columns.
    pub fn schema(&self) -> Option<&Schema> {
        self.existing.as_ref().map(|table| &table.schema).filter(|schema| !schema.fields.is_empty())
    }

    /// The table's columns as an input without types of its own is to be read.
    pub fn input_types(&self) -> Option<Schema> {
        self.schema().cloned().map(|schema| self.allowing_deletes(schema))
    }

    /// A row that deletes needs only its key.
    fn allowing_deletes(&self, mut columns: Schema) -> Schema {
        if self.options.delete_when.is_some() {
            columns.fields.iter_mut().for_each(|field| field.mode = evolution::relaxed(field.mode));
        }
        columns
    }

    /// An upsert's key; empty in the other modes.
    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// The schema that chunks must have: the incoming columns as the table holds them, or will.
    pub fn columns_for(&self, incoming: &Schema) -> Result<Schema> {
        let Evolution { columns, changes, .. } = self.evolution(incoming)?;
        let mut columns = self.allowing_deletes(columns);
        if !changes.ignored.is_empty() {
            self.tell(format!("leaving out what {} has no column for: {}", self.table, listed(&changes.ignored)));
        }
        if !changes.relaxed.is_empty() {
            let relaxed = listed(&changes.relaxed);
            self.tell(format!(
                "the input allows NULL in {relaxed}, so {} will too; --new-columns refuse prevents that",
                self.table
            ));
        }
        if let Some(marker) = &self.options.delete_when {
            let at = incoming.index_of(marker).map_err(|error| error.at("--delete-when"))?;
            columns.fields.insert(at.min(columns.fields.len()), Field::new(&incoming.fields[at].name, Type::Bool));
        }
        Ok(columns)
    }

    /// What a copy of these columns would do, for a dry run.
    pub fn describe(&self, incoming: &Schema) -> Result<String> {
        let columns = self.columns_for(incoming)?;
        let (route, changes) = (self.route(&columns, Habits::default(), false)?, self.evolution(&columns)?.changes);
        let key = if self.key.is_empty() { String::new() } else { format!(" on {}", listed(&self.key)) };
        let mut lines = vec![format!("{}{key} into {}, by {route}", self.options.mode, self.table)];
        if !self.dataset_exists {
            lines.push(format!("create the dataset in {}", self.location.as_deref().unwrap_or_default()));
        }
        if self.existing.is_none() {
            let fields = self.without_marker(&columns).fields;
            let fields: Vec<_> = fields.iter().map(|field| format!("{} {}", field.name, field.type_text())).collect();
            lines.push(format!("create the table with {}", fields.join(", ")));
        } else if !changes.added.is_empty() {
            lines.push(format!("add {}", listed(&changes.added)));
        }
        if !changes.relaxed.is_empty() {
            lines.push(format!("allow NULL in {}", listed(&changes.relaxed)));
        }
        Ok(lines.join("\n"))
    }

    /// Looks the table up again.
    pub(super) async fn refresh(&mut self) -> Result<()> {
        let client = &self.context.client;
        let found = client.find_table(&self.table).await?;
        if found.is_some() && self.options.mode == WriteMode::Overwrite {
            self.may_have_row_policies = match client.list_row_policies(&self.table).await {
                Ok(policies) => !policies.is_empty(),
                Err(error) if error.is_denied() => true,
                // Emulators have neither the call nor the policies.
                Err(error) if error.is_not_found() || error.status == 501 => false,
                Err(error) => return Err(error.into()),
            };
        }
        self.adopt(found)
    }

    pub(super) fn adopt(&mut self, found: Option<Table>) -> Result<()> {
        if let Some(table) = &found {
            if table.kind != TableKind::Table {
                return Err(Error::invalid(format!("{} is a view or another kind that takes no rows", self.table))
                    .remedy("write to an ordinary table"));
            }
            if self.existing.is_none() {
                self.mention_unused_layout(table);
            }
            if self.options.mode == WriteMode::Upsert && self.key.is_empty() {
                self.key = table.primary_key();
            }
            self.partitioning = Partitioning::of(&table.layout);
            (self.dataset_exists, self.location) = (true, table.location.clone());
        }
        self.existing = found;
        Ok(())
    }

    fn mention_unused_layout(&self, table: &Table) {
        let folded = |names: &[String]| names.iter().map(|name| Field::fold(name)).collect::<Vec<_>>();
        let step_and_column = |by: &Partitioning| (by.step, Field::fold(&by.column));
        let (asked, held) = (self.partitioning.as_ref(), Partitioning::of(&table.layout));
        let clustering = table.layout.clustering.clone().unwrap_or_default().fields;
        if (asked.is_some() && asked.map(step_and_column) != held.as_ref().map(step_and_column))
            || (!self.options.cluster_by.is_empty() && folded(&self.options.cluster_by) != folded(&clustering))
        {
            self.tell(format!("{} exists, so it keeps its own partitioning and clustering", self.table));
        }
    }

    async fn find_dataset(&mut self) -> Result<()> {
        let dataset = self.table.dataset_ref();
        match self.context.client.find_dataset(&dataset).await? {
            Some(found) => (self.dataset_exists, self.location) = (true, found.location),
            None if self.location.is_some() => {}
            None => {
                return Err(Error::new(ErrorKind::NotFound, format!("there is no dataset {dataset}"))
                    .remedy("check its name, or create it by saying where, such as --location US"));
            }
        }
        Ok(())
    }

    fn check_mode(&self) -> Result<()> {
        let refuse = |cause: &str, remedy| Err(Error::invalid(format!("{} {cause}", self.table)).remedy(remedy));
        match (self.options.mode, &self.partitioning) {
            (WriteMode::Upsert, _) if self.key.is_empty() => {
                refuse("has no primary key to upsert on", "name the columns with --key")
            }
            (WriteMode::ReplacePartitions, None) if self.existing.is_none() => {
                refuse("does not exist, so it has no partitions to replace", "create it with --partition-by")
            }
            (WriteMode::ReplacePartitions, None) => {
                refuse("is not partitioned, so it has no partitions to replace", "use --mode overwrite or upsert")
            }
            (WriteMode::ReplacePartitions, Some(by)) if by.is_by_arrival() => refuse(
                "is partitioned by time of arrival, so rows do not say which partitions they replace",
                "use --mode overwrite or upsert, or a table that is partitioned by a column",
            ),
            (_, Some(by)) if !by.is_by_time() && !self.window.is_open() => {
                refuse("is partitioned by integers, and --from and --until are times", "leave them out")
            }
            _ => self.window.bounds().map(drop),
        }
    }

    /// Shows a notice, once.
    pub(super) fn tell(&self, notice: String) {
        if self.told.lock().expect("no holder panics").insert(notice.clone()) {
            self.context.notice(notice);
        }
    }

    pub(super) fn may_be_emptied(&self) -> bool {
        self.options.mode == WriteMode::Overwrite && self.options.allow_empty
    }

    /// Checks the price of a statement that reads this much of staging and, unless it appends, of the table.
    pub(super) fn check_cost(&self, bytes: u64) -> Result<()> {
        let tables = if self.options.mode == WriteMode::Append { 1 } else { 2 };
        let bytes = bytes.max(tables * LEAST_BILLED_PER_TABLE);
        self.context.check_cost(format_args!("the statement that publishes to {}", self.table), bytes)
    }

    pub(super) fn without_marker(&self, chunks: &Schema) -> Schema {
        let mut columns = chunks.clone();
        if let Some(at) = self.options.delete_when.as_ref().and_then(|name| Field::position(&chunks.fields, name)) {
            columns.fields.remove(at);
        }
        columns
    }

    pub(super) fn evolution(&self, incoming: &Schema) -> Result<Evolution> {
        let mut incoming = self.without_marker(incoming);
        // With a marker the columns are NULLABLE for the sake of the rows that delete, which is no reason to relax.
        if let Some(held) = self.schema().filter(|_| self.options.delete_when.is_some()) {
            for field in incoming.fields.iter_mut().filter(|field| field.mode == Mode::Nullable) {
                if held.index_of(&field.name).is_ok_and(|at| held.fields[at].mode == Mode::Required) {
                    field.mode = Mode::Required;
                }
            }
        }
        evolution::evolve(self.schema(), &incoming, self.options.new_columns).map_err(|error| error.at(&self.table))
    }

    /// Checks that chunks of this schema can be written, and chooses their way.
    pub(super) fn route(&self, chunks: &Schema, habits: Habits, distant_dates: bool) -> Result<Route> {
        let Evolution { table, changes, .. } = self.evolution(chunks)?;
        let columns = self.without_marker(chunks);
        if let Some(field) = evolution::misfit(&columns.fields, &table.fields) {
            return Err(self.changed_under_us(&field.name));
        }
        // An upsert can do without a top-level column for as long as it only updates.
        let is_fatal = |path: &&String| self.options.mode != WriteMode::Upsert || path.contains('.');
        if let Some(path) = changes.unfilled.iter().find(is_fatal) {
            return Err(Error::invalid(format!("{}: column `{path}` is REQUIRED, and the input lacks it", self.table))
                .remedy("add it to the input, or make it NULLABLE in the table"));
        }
        self.key.iter().try_for_each(|name| check_key(&columns, name).map_err(|error| error.at("the key")))?;
        if let Some(by) = self.pruning_column() {
            columns.index_of(&by.column).map_err(|error| error.at("the input needs the partitioning column"))?;
        }
        if self.existing.is_none() {
            self.new_layout(&columns)?;
        }
        let streamed_to = self.existing.as_ref().is_some_and(|table| table.streaming_buffer.is_some());
        let is_guarded = self.schema().is_some_and(|held| held.any(evolution::is_guarded));
        let facts = Facts {
            table_exists: self.existing.is_some(),
            alters_table: changes.alter_table(),
            unsafe_to_truncate: streamed_to || is_guarded || self.may_have_row_policies,
            distant_dates,
        };
        Ok(Route::choose(&self.options, habits, &columns, facts))
    }

    pub(super) fn changed_under_us(&self, column: &str) -> Error {
        let message = format!("column `{column}` of {} no longer has the type that this run found", self.table);
        Error::new(ErrorKind::Transient, message).remedy("run the command again")
    }

    /// The partitioning, if a statement may keep to the partitions that the input touches. An upsert may only when
    /// the column is part of the key: otherwise a key's old row can be in any partition.
    pub(super) fn pruning_column(&self) -> Option<&Partitioning> {
        self.partitioning.as_ref().filter(|by| {
            self.options.mode == WriteMode::ReplacePartitions
                || self.key.iter().any(|name| Field::fold(name) == Field::fold(&by.column))
        })
    }

    pub(super) fn new_layout(&self, schema: &Schema) -> Result<Layout> {
        let named = |by: &Partitioning| by.field(schema).map(|field| Partitioning { column: field.name, ..*by });
        let mut layout = self.partitioning.as_ref().map(named).transpose()?.map(|by| by.layout()).unwrap_or_default();
        if let Some(by_time) = &mut layout.time_partitioning {
            by_time.expiration_ms = self.options.extras.partition_expiry.map(|expiry| expiry.as_millis() as i64);
        }
        let field = |name: &String| schema.index_of(name).map(|at| &schema.fields[at]);
        let mut fields = Vec::new();
        for name in &self.options.cluster_by {
            let field = field(name).map_err(|error| error.at("--cluster-by"))?;
            if !can_cluster(field) {
                return Err(Error::invalid(format!("cannot cluster by `{name}`, which is {}", field.type_text()))
                    .remedy("choose a column of text, exact numbers, dates or truth values"));
            }
            fields.push(field.name.clone());
        }
        if fields.is_empty() {
            let keys = self.key.iter().filter_map(|name| field(name).ok()).filter(|field| can_cluster(field));
            fields.extend(keys.take(MOST_CLUSTERING_COLUMNS).map(|field| field.name.clone()));
        }
        Ok(Layout { clustering: (!fields.is_empty()).then_some(Clustering { fields }), ..layout })
    }
}

fn check_options(context: &Context, options: &WriteOptions) -> Result<()> {
    let (cause, remedy) = match options {
        WriteOptions { mode, key, delete_when, .. }
            if *mode != WriteMode::Upsert && (!key.is_empty() || delete_when.is_some()) =>
        {
            ("--key and --delete-when belong to an upsert", "add --mode upsert, or leave them out")
        }
        WriteOptions { write_via: WriteVia::Gcs, .. } if context.bucket.is_none() => {
            ("--write-via gcs needs a bucket to stage in", "name one with --bucket")
        }
        WriteOptions { write_via: WriteVia::Load | WriteVia::Gcs | WriteVia::Insert, stream_type: Some(_), .. } => {
            ("--stream-type belongs to Storage Write", "use --write-via storage, or leave it out")
        }
        WriteOptions { cluster_by, .. } if cluster_by.len() > MOST_CLUSTERING_COLUMNS => {
            ("BigQuery clusters by at most four columns", "give --cluster-by fewer")
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(cause).remedy(remedy))
}

fn check_key(columns: &Schema, name: &str) -> Result<()> {
    let field = &columns.fields[columns.index_of(name)?];
    if field.mode == Mode::Repeated || matches!(field.ty, Type::Json | Type::Geography | Type::Struct(_)) {
        return Err(Error::invalid(format!("BigQuery cannot match rows on `{name}`, which is {}", field.type_text()))
            .remedy("choose other columns with --key"));
    }
    Ok(())
}

pub fn can_cluster(field: &Field) -> bool {
    use Type::*;
    field.mode != Mode::Repeated && !matches!(field.ty, Float64 | Bytes(_) | Time | Interval | Json | Struct(_))
}

fn listed(names: &[String]) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
