//! Any source as one flow of chunks, limited, changed, converted and counted.

use std::sync::Arc;

use bqferry_formats::{
    FileKind,
    columns::{ColumnOptions, Columns},
    decode::TextOptions,
};
use bqferry_model::{Chunk, Error, Result, Schema};
use serde::{Deserialize, Serialize};

use crate::{
    Context, Place,
    conversion::Conversion,
    files::{FileSource, Inputs},
    pool,
    read::{Checkpoint, Feed, Increment, Origin, Plan, ReadOptions},
};

/// What a source hands out next.
pub enum Step {
    Rows(Chunk),
    /// Everything since the start is void and comes again, perhaps with wider types.
    Restart,
    End,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "kebab-case")]
pub struct SourceOptions {
    /// The format of a side that has no extension: parquet, csv, tsv, jsonl, avro or arrow, with .gz or .zst to
    /// compress [default: parquet for a folder, jsonl for a pipe]
    #[arg(long)]
    pub format: Option<FileKind>,
    #[command(flatten)]
    #[serde(flatten)]
    pub read: ReadOptions,
    #[command(flatten, next_help_heading = "Reading text files")]
    #[serde(flatten)]
    pub text: TextOptions,
}

/// A source that has been looked up, and of which nothing has been read or billed yet.
#[derive(Clone)]
pub enum Source {
    BigQuery(Box<Plan>),
    Files(Inputs),
}

/// What the consumer of a source needs from it.
#[derive(Default)]
pub struct Demand<'a> {
    /// Text is read as these types, where they name its columns.
    pub known: Option<&'a Schema>,
    /// Whether a [`Step::Restart`] can be honoured.
    pub can_restart: bool,
    pub increment: Increment,
    /// What identifies a row whose changes are read; by default the source's primary key.
    pub key: &'a [String],
    pub resume: Checkpoint,
    /// `known` and `key` speak of the columns after these operations.
    pub columns: ColumnOptions,
}

pub struct Rows {
    context: Context,
    flow: Flow,
    limit: Option<u64>,
    left: Option<u64>,
    /// With the destination's types.
    operations: (ColumnOptions, Option<Schema>),
    columns: Option<Arc<Columns>>,
    conversion: Option<Arc<Conversion>>,
    /// This flow's part of the meter, to take back on a restart.
    counted: u64,
}

enum Flow {
    BigQuery(Box<Feed>),
    Files(Box<FileSource>),
}

impl Source {
    pub async fn find(context: &Context, places: &[Place], options: &SourceOptions) -> Result<Self> {
        if let [Place::Table(table)] = places {
            return Self::plan(context, Origin::Table(table.clone()), options).await;
        }
        if let Some(option) = options.read.table_option() {
            return Err(Error::invalid(format!("{option} applies to a table, and the source is {}", places[0]))
                .remedy("leave it out; only --select and --limit apply to files"));
        }
        Inputs::find(context, places, options.format).await.map(Self::Files)
    }

    pub async fn plan(context: &Context, origin: Origin, options: &SourceOptions) -> Result<Self> {
        Ok(Self::BigQuery(Box::new(Plan::new(context, origin, &options.read).await?)))
    }

    /// The same source, able to be opened more than once.
    pub async fn repeatable(self) -> Result<Self> {
        match self {
            Self::Files(inputs) => pool::blocking(move || inputs.spooled()).await.map(Self::Files),
            table => Ok(table),
        }
    }

    /// How much the source knows of its types: a table most, and text nothing.
    pub fn typed_rank(&self) -> u8 {
        match self {
            Self::BigQuery(_) => 2,
            Self::Files(inputs) => u8::from(!inputs.has_text()),
        }
    }

    pub async fn open(self, context: &Context, options: &SourceOptions, demand: Demand<'_>) -> Result<Rows> {
        let (limit, mut delivered) = (options.read.rows.limit, 0);
        let flow = match self {
            Self::BigQuery(plan) => {
                let plan = if demand.can_restart { *plan } else { plan.without_restarts(context) };
                let key: Vec<_> = demand.key.iter().map(|name| demand.columns.old_name(name)).collect();
                let feed = Feed::open(context, plan, &demand.increment, &key, demand.resume).await?;
                delivered = feed.rows_delivered();
                Flow::BigQuery(Box::new(feed))
            }
            Self::Files(inputs) => {
                let (select, survey) = (&options.read.rows.select, !demand.can_restart);
                let known = demand.columns.source_types(demand.known);
                let text =
                    TextOptions { known_are_hints: demand.known.is_none() && known.is_some(), ..options.text.clone() };
                Flow::Files(Box::new(FileSource::open(context, inputs, &text, known.as_ref(), select, survey).await?))
            }
        };
        let left = limit.map(|limit| limit.saturating_sub(delivered));
        let (context, operations) = (context.clone(), (demand.columns, demand.known.cloned()));
        let mut rows = Rows { context, flow, limit, left, operations, columns: None, conversion: None, counted: 0 };
        match rows.plan_columns() {
            Ok(()) => Ok(rows),
            Err(error) => {
                rows.close().await;
                Err(error)
            }
        }
    }
}

impl Rows {
    /// The schema of the chunks.
    pub fn schema(&self) -> &Schema {
        match (&self.conversion, &self.columns, &self.flow) {
            (Some(conversion), ..) => &conversion.schema,
            (_, Some(columns), _) => columns.schema(),
            (.., Flow::BigQuery(feed)) => feed.schema(),
            (.., Flow::Files(files)) => files.schema(),
        }
    }

    pub fn feed(&self) -> Option<&Feed> {
        if let Flow::BigQuery(feed) = &self.flow { Some(feed) } else { None }
    }

    /// Applies a [`Conversion`] until the next restart.
    pub fn convert_to(&mut self, schema: Schema) -> Result<()> {
        self.conversion = None;
        if *self.schema() != schema {
            self.conversion = Some(Arc::new(Conversion::new(self.schema(), schema)?));
        }
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Step> {
        let step = match &mut self.flow {
            _ if self.left == Some(0) => Step::End,
            Flow::BigQuery(feed) => self.context.unless_stopped(feed.next()).await?,
            Flow::Files(files) => self.context.unless_stopped(files.next()).await?,
        };
        match step {
            Step::Rows(chunk) => return self.admit(chunk).await.map(Step::Rows),
            Step::Restart => {
                self.context.meter.rows_read.take(std::mem::take(&mut self.counted));
                (self.left, self.conversion) = (self.limit, None);
                self.plan_columns()?;
            }
            Step::End => {}
        }
        Ok(step)
    }

    /// Removes what the source staged. Called after success and after failure.
    pub async fn close(self) {
        if let Flow::BigQuery(mut feed) = self.flow {
            feed.close().await;
        }
    }

    fn plan_columns(&mut self) -> Result<()> {
        self.columns = None;
        let (options, destination) = &self.operations;
        if !options.is_empty() && !self.schema().fields.is_empty() {
            self.columns = Some(Arc::new(Columns::towards(options, self.schema(), destination.as_ref())?));
        }
        Ok(())
    }

    async fn admit(&mut self, mut chunk: Chunk) -> Result<Chunk> {
        if let Some(left) = &mut self.left {
            chunk = chunk.truncate(usize::try_from(*left).unwrap_or(usize::MAX));
            *left -= chunk.rows() as u64;
        }
        let read = (chunk.rows() + chunk.rejects.len()) as u64;
        self.counted += read;
        self.context.meter.rows_read.add(read);
        if let Some(columns) = self.columns.clone() {
            chunk = pool::run(move || columns.apply(chunk)).await?;
        }
        match self.conversion.clone() {
            Some(conversion) => pool::run(move || conversion.apply(chunk)).await,
            None => Ok(chunk),
        }
    }
}
