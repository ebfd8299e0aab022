//! `copy`: one source, one destination, each row once.

mod batch;
mod check;
mod in_parts;
pub(crate) mod state;
mod to_files;
mod to_table;

use std::{collections::BTreeMap, fs, path::PathBuf, time::Duration};

use bqferry_formats::columns::{ColumnOptions, Columns};
use bqferry_model::{Error, ErrorKind, Field, Result, Schema, Share};
use futures::{FutureExt, future::BoxFuture};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::in_parts::PartsPlan;
use self::state::Position;
use crate::{
    Batches, ByteSize, Context, Demand, Place, Source, SourceOptions, Span, Window,
    files::Inputs,
    read::{Increment, Origin},
    rejects::{RejectOptions, Rejects},
    verify::Difference,
    write::{WriteMode, WriteOptions},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "kebab-case")]
pub struct CopyOptions {
    #[command(flatten, next_help_heading = "What to read")]
    #[serde(flatten)]
    pub source: SourceOptions,
    #[command(flatten, next_help_heading = "Only what is new")]
    #[serde(flatten)]
    pub increment: Increment,
    /// Keep polling for new rows until interrupted
    #[arg(long)]
    pub follow: bool,
    /// How long --follow waits between polls [default: 1m]
    #[arg(long, value_name = "TIME", requires = "follow")]
    pub interval: Option<Span>,
    /// Keep the position in this file or gs:// object, instead of with the destination
    #[arg(long, value_name = "FILE")]
    pub state: Option<String>,
    /// Name the position, to keep several for one source or to go on from one with another --where [default: main]
    #[arg(long, value_name = "NAME")]
    pub position: Option<String>,
    #[command(flatten, next_help_heading = "Changing columns")]
    #[serde(flatten)]
    pub columns: ColumnOptions,
    #[command(flatten, next_help_heading = "How to write")]
    #[serde(flatten)]
    pub write: WriteOptions,
    /// The types of new columns, as a file of BigQuery's JSON schema
    #[arg(long, value_name = "FILE")]
    pub schema: Option<PathBuf>,
    /// Rows for each part of a folder, measured before encoding; each part is a checkpoint [default: 512MiB]
    #[arg(long, value_name = "SIZE")]
    pub part_size: Option<ByteSize>,
    /// Make a repeat of this run harmless, from any machine
    #[arg(long, value_name = "ID")]
    pub run_id: Option<String>,
    #[command(flatten, next_help_heading = "Bad rows")]
    #[serde(flatten)]
    pub rejects: RejectOptions,
    /// Read back what this run wrote, and exit with 3 if it differs
    #[arg(long)]
    pub verify: bool,
}

#[derive(Clone, Debug)]
pub enum CopySource {
    Places(Vec<Place>),
    Query { sql: String, project: String },
    Arrow(Batches),
}

#[derive(Clone, Debug)]
pub struct CopyJob {
    pub source: CopySource,
    pub destination: Place,
    pub options: CopyOptions,
}

/// A copy whose rows have all landed. Until [`Copied::finish`], running it again finds it done.
#[derive(Default)]
#[must_use]
pub struct Copied {
    /// Whether `--verify` had rows of this run to read back.
    pub checked: bool,
    /// What it found.
    pub difference: Option<Difference>,
    /// The rows are those of an interrupted run's snapshot.
    continued: bool,
    forget: Option<BoxFuture<'static, Result<()>>>,
}

/// What a copy would do, and what it would bill.
pub struct Preview {
    pub lines: Vec<String>,
    pub bytes_billed: u64,
    pub dollars: f64,
}

impl Copied {
    /// Deletes the run's record. It is the last act, so the caller reports first.
    pub async fn finish(self) -> Result<()> {
        match self.forget {
            Some(forget) => forget.await,
            None => Ok(()),
        }
    }
}

impl CopyJob {
    pub async fn run(&self, context: &Context) -> Result<Copied> {
        self.run_in_turns(context, || std::future::ready((context.clone(), None))).await
    }

    /// Waits for a `turn` before each pass over the source, works in its context, and holds its share meanwhile.
    pub async fn run_in_turns<F>(&self, context: &Context, turn: impl Fn() -> F) -> Result<Copied>
    where
        F: Future<Output = (Context, Share)>,
    {
        self.check()?;
        let pass = || async {
            let (context, _share) = context.unless_stopped(turn().map(Ok)).await?;
            self.once(&context).await
        };
        let mut copied = pass().await?;
        if copied.continued && copied.difference.is_none() && self.options.increment.is_on() && !self.refreshes() {
            copied.finish().await?;
            copied = pass().await?;
        }
        while self.options.follow && copied.difference.is_none() {
            let checked = copied.checked;
            std::mem::replace(&mut copied, Copied { checked, ..Copied::default() }).finish().await?;
            if context.stop.run_until_cancelled(tokio::time::sleep(self.interval())).await.is_none() {
                break;
            }
            match pass().await {
                Ok(poll) => copied = poll,
                Err(_) if context.stop.is_cancelled() => break,
                Err(error) if matches!(error.kind, ErrorKind::Transient | ErrorKind::UnknownOutcome) => {
                    context
                        .notice(format_args!("this poll failed, and the next will make up for it: {}", error.message));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(copied)
    }

    /// The pause between polls.
    pub fn interval(&self) -> Duration {
        self.options.interval.map_or(Duration::from_secs(60), |span| span.0)
    }

    /// Checks and prices the copy without reading a table or writing anything.
    pub async fn preview(&self, context: &Context) -> Result<Preview> {
        self.check()?;
        let source = self.find_source(context).await?;
        self.check_source(context, &source).await?;
        let mut preview = match &source {
            Source::BigQuery(plan) => {
                let estimate = plan.as_first_read(context, &self.options.increment)?.estimate(context).await?;
                Preview { lines: estimate.lines, bytes_billed: estimate.bytes, dollars: estimate.dollars }
            }
            Source::Files(inputs) => Preview { lines: vec![format!("read {inputs}")], bytes_billed: 0, dollars: 0.0 },
        };
        if self.options.increment.from_now {
            preview.lines.push("that is the price of all rows, of which --from-now reads only the newest".into());
        } else if self.options.increment.is_on() {
            preview.lines.push("that is the first run's read; a later one reads only what is new".into());
        }
        preview.lines.push(match &self.destination {
            Place::Table(table) => to_table::describe(self, context, source, table).await?,
            _ => to_files::describe(self, context, source).await?,
        });
        Ok(preview)
    }

    async fn once(&self, context: &Context) -> Result<Copied> {
        let source = self.find_source(context).await?;
        self.check_source(context, &source).await?;
        let mut rejects = Rejects::open(context, &self.options.rejects)?;
        match &self.destination {
            Place::Table(table) => to_table::copy(self, context, source, table, &mut rejects).await,
            _ => to_files::copy(self, context, source, &mut rejects).await,
        }
    }

    /// Whether the destination adds each run's rows to the earlier ones.
    fn keeps_rows(&self) -> bool {
        self.destination.is_folder() || matches!(self.destination, Place::Table(_))
    }

    /// Whether it replaces all that earlier runs have copied, so that their positions no longer hold.
    fn refreshes(&self) -> bool {
        self.keeps_rows() && self.options.write.mode == WriteMode::Overwrite
    }

    /// A position already makes a repeat harmless.
    fn run_id(&self) -> Option<&str> {
        self.options.run_id.as_deref().filter(|_| !self.options.increment.is_on())
    }

    async fn find_source(&self, context: &Context) -> Result<Source> {
        match &self.source {
            CopySource::Places(places) => {
                // Beside files, --from and --until speak of the destination's partitions.
                let mut options = self.options.source.clone();
                if self.options.write.mode == WriteMode::ReplacePartitions && !matches!(places[..], [Place::Table(_)]) {
                    options.read.rows.window = Window::default();
                }
                Source::find(context, places, &options).await
            }
            CopySource::Query { sql, project } => {
                let origin = Origin::Query { sql: sql.clone(), project: project.clone() };
                Source::plan(context, origin, &self.options.source).await
            }
            CopySource::Arrow(batches) => {
                let mut options = self.options.source.read.clone();
                if self.options.write.mode == WriteMode::ReplacePartitions {
                    options.rows.window = Window::default();
                }
                match options.table_option() {
                    Some(option) => Err(Error::invalid(format!("{option} applies to a table as the source"))
                        .remedy("leave it out; only --select and --limit apply to data in memory")),
                    None => Ok(Source::Files(Inputs::of_batches(batches.clone()))),
                }
            }
        }
    }

    /// Under which name, and for which rows, an incremental copy keeps its mark.
    fn position(&self, source: &Source) -> Position {
        let given = self.options.position.as_deref();
        let scope = match source {
            Source::BigQuery(plan) => plan.scope(self.options.increment.cursor.as_deref()),
            Source::Files(_) => String::new(),
        };
        let suffix = given.filter(|&name| name != "main").map(|name| format!(" {name}")).unwrap_or_default();
        Position { name: self.source_name() + &suffix, scope, may_change_scope: given.is_some() }
    }

    fn source_name(&self) -> String {
        match &self.source {
            CopySource::Places(places) => places.iter().map(|p| p.absolute().to_string()).collect::<Vec<_>>().join(" "),
            CopySource::Query { sql, project } => format!("{project}: {sql}"),
            CopySource::Arrow(batches) => format!("Arrow data {}", self.run_id().unwrap_or(&batches.id)),
        }
    }

    /// The same for two runs exactly when they move the same rows to the same place. Options that only say how
    /// are left out, so that a run can be finished with other ones, and so are options that were not given, so
    /// that a later release still knows the run.
    fn identity(&self) -> String {
        let CopyOptions { source, increment, columns, write, schema, run_id, position, .. } = &self.options;
        let main = json!({
            "source": self.source_name(),
            "table": matches!(self.destination, Place::Table(_)).then(|| self.destination.to_string()),
            "format": source.format.map(|kind| kind.to_string()),
            "mode": write.mode, "key": write.key, "delete-when": write.delete_when,
            "partition-by": write.partition_by, "schema": schema, "run-id": run_id, "position": position,
        });
        let groups = [main, json!(source.read.rows), json!(source.text), json!(increment), json!(columns)];
        let is_given = |value: &Value| ![Value::Null, false.into(), json!([])].contains(value);
        let given = groups.iter().filter_map(Value::as_object).flatten().filter(|(_, value)| is_given(value));
        json!(given.collect::<BTreeMap<_, _>>()).to_string()
    }

    /// What a checkpoint keeps of the identity, since a filter may hold a secret.
    fn command(&self) -> String {
        crate::write::digest(&[&self.identity()])
    }

    /// The columns that the destination would get. Of files, it reads enough to know them.
    async fn incoming(&self, context: &Context, source: Source, known: Option<&Schema>) -> Result<Schema> {
        let columns = self.options.columns.clone();
        match source {
            Source::BigQuery(plan) => {
                Ok(Columns::towards(&columns, &plan.columns(context).await?, known)?.schema().clone())
            }
            files => {
                let demand = Demand { known, can_restart: true, columns, ..Demand::default() };
                Ok(files.open(context, &self.options.source, demand).await?.schema().clone())
            }
        }
    }

    fn declared_schema(&self) -> Result<Option<Schema>> {
        let Some(path) = &self.options.schema else { return Ok(None) };
        let text =
            fs::read_to_string(path).map_err(|cause| Error::io(format!("cannot read {}", path.display()), cause))?;
        let schema = Schema::from_json(&text).and_then(|schema| schema.check().map(|()| schema));
        schema.map(Some).map_err(|error| error.at(path.display()))
    }
}

/// The columns of `first`, then those of `second` that it lacks.
fn united(first: Option<&Schema>, second: &Schema) -> Schema {
    let first = first.map_or(&[][..], |schema| &schema.fields);
    let added = second.fields.iter().filter(|field| Field::position(first, &field.name).is_none());
    Schema::new(first.iter().chain(added).cloned().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_deserialize_as_people_write_them_and_as_they_are_stored() {
        let given = json!({
            "format": "csv.gz", "interval": "90s", "part-size": "1KiB", "temp-dataset": "bq://p/d", "mask": ["a=hash"],
        });
        let options: CopyOptions = serde_json::from_value(given).unwrap();
        assert_eq!(options.source.format, "csv.gz".parse().ok());
        assert_eq!((options.interval, options.part_size), (Some(Span(Duration::from_secs(90))), Some(ByteSize(1024))));
        let again: CopyOptions = serde_json::from_value(json!(options)).unwrap();
        assert_eq!(json!(again), json!(options));
        assert_eq!(again.source.read.temp_dataset.unwrap().dataset, "d");
    }
}
