//! What a read will fetch and by which path. Planning looks at metadata only, and bills nothing.

use bqferry_client::{DryRun, QueryJob, Table, TableKind};
use bqferry_model::{DatasetRef, Error, Field, Result, Schema, TableRef, Type, text};
use serde::{Deserialize, Serialize};

use super::{Increment, ReadOptions, ReadVia, check_orderable, extract, job::Awaited, query, storage};
use crate::{ByteSize, Context, sql};

pub enum Origin {
    Table(TableRef),
    Query { sql: String, project: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub(super) subject: Subject,
    /// The columns to read; empty where only the result of a query will tell.
    pub(super) schema: Schema,
    /// Microseconds since 1970.
    pub(super) snapshot: Option<i64>,
    /// Whether the reader must learn its snapshot's time, even at the cost of a request.
    pub(super) needs_snapshot: bool,
    pub(super) via: ReadVia,
    /// False once the Storage Read API has been denied.
    pub(super) may_stream: bool,
    pub(super) options: ReadOptions,
    pub(super) conduct: Conduct,
    /// Other processes read the session's other streams, so this one cannot start again.
    #[serde(default)]
    pub(super) is_piece: bool,
    #[serde(skip)]
    pub(super) awaited: Awaited,
}

/// What the host of a read forbids or allows.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Conduct {
    /// No table is created, even for a result that is too large without one.
    pub read_only: bool,
    /// Queries and REST pages only.
    pub without_storage_read: bool,
    /// The most streams or pages to fetch at once; the memory budget may allow fewer.
    pub most_streams: Option<usize>,
    /// Rows come again where it cannot be told whether they were delivered, and the read does not stop.
    pub may_repeat: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Subject {
    Table {
        facts: Box<Facts>,
        conditions: Vec<String>,
    },
    /// Their results, one after another.
    Statements {
        sql: Vec<String>,
        project: String,
        location: Option<String>,
        ordered: bool,
    },
}

/// What the reader needs to know of a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Facts {
    pub table: TableRef,
    pub kind: TableKind,
    pub location: Option<String>,
    pub columns: Schema,
    pub key: Vec<String>,
    /// The columns by which BigQuery can skip parts of the table.
    pub pruned_by: Vec<String>,
    pub partition_column: Option<Field>,
    pub requires_partition_filter: bool,
    pub streams: bool,
    pub bytes: u64,
    pub created: Option<i64>,
}

pub struct Estimate {
    pub lines: Vec<String>,
    pub bytes: u64,
    pub dollars: f64,
}

impl Facts {
    fn of(table: Table) -> Self {
        let layout = &table.layout;
        let by_time = layout.time_partitioning.as_ref().map(|by| by.field.as_deref().unwrap_or("_PARTITIONTIME"));
        let partition_name = by_time.or(layout.range_partitioning.as_ref().map(|by| by.field.as_str()));
        let partition_column = partition_name.map(|name| match Field::position(&table.schema.fields, name) {
            Some(index) => table.schema.fields[index].clone(),
            None => Field::new(name, Type::Timestamp),
        });
        let clustered_by = layout.clustering.as_ref().and_then(|by| by.fields.first()).map(String::as_str);
        Self {
            key: table.primary_key(),
            pruned_by: partition_name.into_iter().chain(clustered_by).map(Field::fold).collect(),
            partition_column,
            requires_partition_filter: table.requires_partition_filter(),
            streams: matches!(table.kind, TableKind::Table | TableKind::Snapshot) || table.is_biglake(),
            bytes: table.num_bytes.unwrap_or(0),
            created: table.creation_time,
            table: table.reference,
            kind: table.kind,
            location: table.location,
            columns: table.schema,
        }
    }

    pub fn has_time_travel(&self) -> bool {
        self.kind == TableKind::Table
    }

    pub fn path(&self, asked: ReadVia, option: &str) -> Result<ReadVia> {
        match (asked, self.streams) {
            (ReadVia::Auto, false) => Ok(ReadVia::Query),
            (ReadVia::Storage, false) => {
                Err(Error::invalid(format!("Storage Read serves only stored tables, which {} is not", self.table))
                    .remedy(format!("leave out {option}")))
            }
            (via, _) => Ok(via),
        }
    }

    /// The SQL for the partition column, which may be a pseudo-column.
    fn partition_sql(&self) -> Option<(String, &Type)> {
        let Field { name, ty, .. } = self.partition_column.as_ref()?;
        Some((if name == "_PARTITIONTIME" { name.clone() } else { sql::name(name) }, ty))
    }

    fn conditions(&self, options: &ReadOptions) -> Result<Vec<String>> {
        let (table, window) = (&self.table, &options.rows.window);
        let mut conditions = match self.partition_sql() {
            _ if window.is_open() => Vec::new(),
            Some((column, ty)) if *ty != Type::Int64 => window.conditions(&column, ty)?,
            _ => {
                return Err(Error::invalid(format!(
                    "--from and --until choose partitions by time, and {table} has none"
                ))
                .remedy("filter on a column with --where"));
            }
        };
        conditions.extend(options.rows.filter.as_deref().map(sql::users_condition).transpose()?);
        Ok(conditions)
    }

    pub fn explain_partition_filter(&self, error: Error) -> Error {
        match &self.partition_column {
            Some(Field { name, ty: Type::Int64, .. }) => error.remedy(format!("filter on `{name}` with --where")),
            Some(Field { name, .. }) => {
                error.remedy(format!("give --from and --until, or filter on `{name}` with --where"))
            }
            None => error.remedy("filter on that column with --where"),
        }
    }

    fn select(&self, names: &[String]) -> Result<Schema> {
        let mut fields: Vec<Field> = Vec::new();
        for name in names {
            let field = &self.columns.fields[self.columns.index_of(name.trim())?];
            if fields.contains(field) {
                return Err(Error::invalid(format!("--select names `{name}` twice")).remedy("name it once"));
            }
            fields.push(field.clone());
        }
        let schema = if names.is_empty() { self.columns.clone() } else { Schema::new(fields) };
        let in_picoseconds =
            |field: &Field| field.settings.get("timestampPrecision").is_some_and(|p| p == "12" || p == 12);
        match schema.fields.iter().find(|field| field.any(&in_picoseconds)) {
            Some(field) => {
                Err(Error::invalid(format!("column `{}` holds picoseconds, and reads keep microseconds", field.name))
                    .remedy("leave it out with --select, or cast it to STRING with `bqferry query`"))
            }
            None if schema.fields.is_empty() => {
                Err(Error::invalid("it has no columns").remedy("give it a schema first"))
            }
            None => Ok(schema),
        }
    }
}

impl Plan {
    pub async fn new(context: &Context, origin: Origin, options: &ReadOptions) -> Result<Self> {
        let as_of = |time: &String| {
            text::parse_timestamp(time.as_bytes()).map_err(|cause| Error::invalid(format!("--as-of {time} is {cause}")))
        };
        let snapshot = options.rows.as_of.as_ref().map(as_of).transpose()?;
        let (subject, schema, via) = match origin {
            Origin::Table(table) => {
                let facts = Facts::of(context.client.get_table(&table).await?);
                if snapshot.is_some() && !facts.has_time_travel() {
                    return Err(Error::invalid(format!(
                        "--as-of cannot apply: {table} is not a plain table, and keeps no history"
                    ))
                    .remedy("leave it out"));
                }
                let schema = facts.select(&options.rows.select).map_err(|error| error.at(&table))?;
                let via = facts.path(options.read_via, "--read-via")?;
                facts.path(options.poll_via.unwrap_or_default(), "--poll-via")?;
                (Subject::Table { conditions: facts.conditions(options)?, facts: Box::new(facts) }, schema, via)
            }
            Origin::Query { sql, project } => {
                let ordered = sql.split(|c: char| !c.is_alphanumeric()).any(|word| word.eq_ignore_ascii_case("ORDER"));
                (
                    Subject::Statements { sql: vec![sql], project, location: None, ordered },
                    Schema::default(),
                    ReadVia::Query,
                )
            }
        };
        Ok(Self {
            subject,
            schema,
            snapshot,
            needs_snapshot: false,
            via,
            may_stream: true,
            options: options.clone(),
            conduct: Conduct::default(),
            is_piece: false,
            awaited: Awaited::default(),
        })
    }

    /// Every row of some columns, even of a table that requires a partition filter.
    pub async fn of_whole_table(context: &Context, table: &TableRef, columns: &Schema) -> Result<Self> {
        let facts = Facts::of(context.client.get_table(table).await?);
        let everything = facts.partition_sql().filter(|_| facts.requires_partition_filter).map(|(column, ty)| {
            let lowest = if *ty == Type::Int64 { i64::MIN.to_string() } else { "0001-01-01".into() };
            format!("{column} >= {} OR {column} IS NULL", sql::literal(ty, &lowest))
        });
        let mut options = ReadOptions::default();
        (options.rows.filter, options.rows.select) =
            (everything, columns.fields.iter().map(|f| f.name.clone()).collect());
        Self::new(context, Origin::Table(table.clone()), &options).await
    }

    /// The columns that the read will give, found without running it.
    pub async fn columns(&self, context: &Context) -> Result<Schema> {
        Ok(self.rehearse(context).await?.map_or_else(|| self.schema.clone(), |dry| dry.schema))
    }

    /// False for a statement that only changes things. Only running a script would tell.
    pub async fn has_result(&self, context: &Context) -> Result<bool> {
        let dry = self.rehearse(context).await?;
        Ok(dry
            .and_then(|dry| dry.statement_type)
            .is_none_or(|kind| ["SELECT", "SCRIPT", "CALL"].contains(&kind.as_str())))
    }

    async fn rehearse(&self, context: &Context) -> Result<Option<DryRun>> {
        let Subject::Statements { sql, .. } = &self.subject else { return Ok(None) };
        let query = QueryJob::new(sql.concat()).into();
        Ok(Some(context.client.dry_run(self.project(context), self.location(), &query).await?))
    }

    #[must_use]
    pub fn with_conduct(mut self, conduct: Conduct) -> Self {
        if conduct.without_storage_read {
            (self.via, self.may_stream) = (ReadVia::Query, false);
        }
        Self { conduct, ..self }
    }

    /// Where the table is read by query, cuts it by its key as `--range-size` does.
    #[must_use]
    pub fn in_ranges(mut self, size: ByteSize) -> Self {
        self.options.range_size = Some(size);
        self
    }

    /// For a read that follows the first snapshot.
    pub(super) fn polling(mut self, context: &Context) -> Result<Self> {
        if let Some((facts, asked)) = self.facts().zip(self.options.poll_via) {
            self.via = facts.path(asked, "--poll-via")?;
            self = self.without_restarts(context);
        }
        Ok(self)
    }

    /// For pricing: an incremental copy's first read is of a snapshot, which no export job can take by itself.
    pub fn as_first_read(&self, context: &Context, increment: &Increment) -> Result<Self> {
        let needs_snapshot = increment.is_on() && self.facts().is_some_and(Facts::has_time_travel);
        let plan = Self { needs_snapshot, ..self.clone() };
        if increment.from_now { plan.polling(context) } else { Ok(plan) }
    }

    /// Refuses a cursor that the source lacks, or that has no order.
    pub fn cursor_field(&self, column: &str) -> Result<Field> {
        let columns = &self.facts().expect("only tables have cursors").columns;
        let field = columns.fields[columns.index_of(column).map_err(|error| error.at("--cursor"))?].clone();
        check_orderable(&field).map(|()| field)
    }

    /// The size of the table, if the source is one that has a size.
    pub fn stored_bytes(&self) -> Option<u64> {
        self.facts().filter(|facts| facts.streams).map(|facts| facts.bytes)
    }

    /// The source's primary key, if it has one.
    pub fn key(&self) -> &[String] {
        self.facts().map_or(&[], |facts| &facts.key)
    }

    pub(super) fn facts(&self) -> Option<&Facts> {
        if let Subject::Table { facts, .. } = &self.subject { Some(facts) } else { None }
    }

    pub(super) fn is_users_query(&self) -> bool {
        matches!(self.subject, Subject::Statements { location: None, .. })
    }

    /// The choice of rows that an incremental position depends on. A window on the cursor itself is no part of it:
    /// the cursor cannot pass its end.
    pub fn scope(&self, cursor: Option<&str>) -> String {
        let (rows, column) = (&self.options.rows, self.facts().and_then(|facts| facts.partition_column.as_ref()));
        let on_cursor = column.zip(cursor).is_some_and(|(field, name)| Field::fold(&field.name) == Field::fold(name));
        let until = rows.window.until.iter().filter(|_| !on_cursor).map(|until| format!("--until {until}"));
        rows.filter.iter().map(|filter| format!("--where {filter:?}")).chain(until).collect::<Vec<_>>().join(" ")
    }

    pub(super) fn name(&self) -> String {
        self.facts().map_or("the query's result".into(), |facts| facts.table.to_string())
    }

    pub(super) fn project<'a>(&'a self, context: &'a Context) -> &'a str {
        context.job_project(match &self.subject {
            Subject::Table { facts, .. } => &facts.table.project,
            Subject::Statements { project, .. } => project,
        })
    }

    pub(super) fn location(&self) -> Option<&str> {
        match &self.subject {
            Subject::Table { facts, .. } => facts.location.as_deref(),
            Subject::Statements { location, .. } => location.as_deref(),
        }
    }

    pub(super) fn temp_dataset(&self) -> Option<DatasetRef> {
        self.options.temp_dataset.clone().or_else(|| Some(self.facts()?.table.dataset_ref()))
    }

    #[must_use]
    pub fn narrowed(mut self, condition: Option<String>) -> Self {
        if let Subject::Table { conditions, .. } = &mut self.subject {
            conditions.extend(condition);
        }
        self
    }

    pub(super) fn has_interval(&self) -> bool {
        self.schema.any(|field| field.ty == Type::Interval)
    }

    /// For a consumer that cannot take rows back: avoids the one path that can fail on a value halfway.
    #[must_use]
    pub fn without_restarts(mut self, context: &Context) -> Self {
        if self.via == ReadVia::Auto && self.has_interval() {
            context.notice(format_args!(
                "reading {} by query, because Storage Read cannot carry every INTERVAL",
                self.name()
            ));
            self.via = ReadVia::Query;
        }
        self
    }

    /// The path, the bytes that it bills and their list price. Fails if they pass `--max-bytes-billed`.
    pub async fn estimate(&self, context: &Context) -> Result<Estimate> {
        let mut plan = self.clone();
        let streamed = match plan.via {
            ReadVia::Auto | ReadVia::Storage => storage::open_table(context, &mut plan).await?,
            _ => None,
        };
        let (path, statement, bytes, dollars_per_tib) = match streamed {
            Some(session) => ("Storage Read", None, session.estimated_bytes, 1.10),
            None if plan.via == ReadVia::Extract && extract::is_direct(&plan) => ("an export job", None, 0, 0.0),
            None => {
                let path = if plan.via == ReadVia::Extract { "a query and an export job" } else { "a query" };
                let (statement, bytes) = query::price(context, &plan).await?;
                (path, Some(statement), bytes, 6.25)
            }
        };
        context.check_cost(format_args!("reading {}", plan.name()), bytes)?;
        let dollars = bytes as f64 / (1_u64 << 40) as f64 * dollars_per_tib;
        let mut lines = vec![format!("read {} by {path}", plan.name())];
        lines.extend(statement.map(|statement| format!("  {statement}")));
        lines.push(format!("bill {} ({bytes} bytes): ${dollars:.2} at ${dollars_per_tib:.2} a TiB", ByteSize(bytes)));
        Ok(Estimate { lines, bytes, dollars })
    }
}
