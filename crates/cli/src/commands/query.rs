//! `bqferry query`.

use std::io::IsTerminal;

use bqferry_engine::{
    Context, Demand, Place, Rows, Source, SourceOptions, Step,
    copy::{CopyJob, CopyOptions, CopySource},
    read::Origin,
    write::WriteOptions,
};
use bqferry_formats::{FileKind, encode::cell_text};
use bqferry_model::{DatasetRef, Error, Mode, Result, Type};
use serde_json::json;

use super::copy;
use crate::{
    Exit,
    grid::Grid,
    report::{self, Report},
    session,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The statement or script; - reads it from stdin
    #[arg(allow_hyphen_values = true)]
    sql: String,
    /// Where the rows go, as for `copy` [default: stdout, as a table on a terminal]
    #[arg(value_name = "DEST")]
    destination: Option<Place>,
    /// The format of a destination that has no extension
    #[arg(long)]
    format: Option<FileKind>,
    /// At most this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Where a result too large for BigQuery's own cache waits to be read
    #[arg(long, value_name = "bq://P/D")]
    temp_dataset: Option<DatasetRef>,
    /// Make a repeat of this run harmless to its destination, from any machine
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// Print the bytes and the price, and run nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten, next_help_heading = "How to write")]
    write: WriteOptions,
}

impl Args {
    pub async fn run(self, context: &Context, report: &Report) -> Result<Exit> {
        let sql = match self.sql.as_str() {
            "-" => std::io::read_to_string(std::io::stdin()).map_err(|cause| Error::io("cannot read stdin", cause))?,
            _ => self.sql,
        };
        let project = session::query_project(context, self.destination.as_ref()).await?;
        let mut source = SourceOptions { format: self.format, ..SourceOptions::default() };
        (source.read.rows.limit, source.read.temp_dataset) = (self.limit, self.temp_dataset);
        if self.destination.is_none() && self.format.is_none() && !self.dry_run && std::io::stdout().is_terminal() {
            let planned = Source::plan(context, Origin::Query { sql, project }, &source).await?;
            let mut rows = planned.open(context, &source, Demand::default()).await?;
            let shown = show(context, &mut rows).await;
            rows.close().await;
            shown?;
            report.summary(
                &context.meter,
                &format!("Got {}", report::rows(context.meter.rows_written.get())),
                json!({}),
            );
            return Ok(Exit::Done);
        }
        let options = CopyOptions { source, write: self.write, run_id: self.run_id, ..CopyOptions::default() };
        let job = CopyJob {
            source: CopySource::Query { sql, project },
            destination: self.destination.unwrap_or(Place::Pipe),
            options,
        };
        if self.dry_run { copy::preview(&job, context, report).await } else { copy::run(&job, context, report).await }
    }
}

async fn show(context: &Context, rows: &mut Rows) -> Result<()> {
    let fields = rows.schema().fields.clone();
    if fields.is_empty() {
        return Ok(());
    }
    let is_number = |ty: &Type| matches!(ty, Type::Int64 | Type::Float64 | Type::Numeric(_) | Type::BigNumeric(_));
    let mut grid = Grid::new(fields.iter().map(|f| (f.name.as_str(), is_number(&f.ty) && f.mode != Mode::Repeated)));
    while let Step::Rows(chunk) = rows.next().await? {
        let cells = |row| {
            let columns = fields.iter().zip(chunk.batch.columns());
            columns.map(|(field, column)| cell_text(field, column, row).unwrap_or_else(|| "NULL".into())).collect()
        };
        grid.print((0..chunk.rows()).map(cells))?;
        context.meter.rows_written.add(chunk.rows() as u64);
    }
    grid.print([])
}
