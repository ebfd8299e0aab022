//! `bqferry copy`.

use std::io::IsTerminal;

use bqferry_engine::{
    Context, Place,
    copy::{CopyJob, CopyOptions, CopySource},
};
use bqferry_formats::Format;
use bqferry_model::{Error, Result};
use serde_json::json;

use crate::{
    Exit, grid,
    report::{self, Report},
    session,
};

#[derive(clap::Args)]
#[group(skip)]
#[command(override_usage = "bqferry copy [OPTIONS] <SOURCE>... <DEST>")]
pub struct Args {
    /// The sources, then the destination. Each is bq://project/dataset/table, a file, a folder that ends with /,
    /// gs://bucket/path, or - for a pipe; a source can also be a pattern
    // One list, so that options may stand between the places.
    #[arg(value_name = "PLACE", required = true)]
    places: Vec<Place>,
    /// Print the plan, the bytes and the price, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: CopyOptions,
}

impl Args {
    pub async fn run(mut self, context: &Context, report: &Report) -> Result<Exit> {
        let Some(destination) = self.places.pop().filter(|_| !self.places.is_empty()) else {
            return Err(Error::invalid("copy needs a source and a destination").remedy("add - to write to stdout"));
        };
        let job = CopyJob { source: CopySource::Places(self.places), destination, options: self.options };
        if self.dry_run { preview(&job, context, report).await } else { run(&job, context, report).await }
    }
}

pub async fn run(job: &CopyJob, context: &Context, report: &Report) -> Result<Exit> {
    if job.destination == Place::Pipe && std::io::stdout().is_terminal() {
        let kind = job.destination.kind(job.options.source.format)?;
        if kind.compression.is_some() || matches!(kind.format, Format::Parquet | Format::Avro | Format::Arrow) {
            return Err(
                Error::invalid(format!("{kind} is not fit for a terminal")).remedy("redirect stdout, or name a file")
            );
        }
    } else {
        report.show_progress(context.meter.clone());
    }
    session::stop_on_signal(context)?;
    let copied = job.run(context).await?;
    let (rows, verify) = (report::rows(context.meter.rows_written.get()), job.options.verify);
    let mut sentence = match &job.destination {
        Place::Pipe => format!("Done with {rows}"),
        destination => format!("Copied {rows} to {destination}"),
    };
    match &copied.difference {
        Some(difference) => report.error(&Error::failed(format!("--verify found a difference: {difference}"))),
        None if copied.checked => sentence += " and verified them",
        None if verify => {
            report.notice("this attempt wrote nothing for --verify to check; `bqferry verify` compares two places")
        }
        None => {}
    }
    let exit = if copied.difference.is_some() { Exit::Different } else { Exit::Done };
    report.summary(
        &context.meter,
        &sentence,
        if verify { json!({"verified": copied.checked && exit == Exit::Done}) } else { json!({}) },
    );
    copied.finish().await.map(|()| exit)
}

pub async fn preview(job: &CopyJob, context: &Context, report: &Report) -> Result<Exit> {
    let preview = job.preview(context).await?;
    grid::print(&preview.lines.join("\n"))?;
    let details =
        json!({"dry_run": true, "bytes_estimated": preview.bytes_billed, "dollars_estimated": preview.dollars});
    report.summary(&context.meter, "Planned, and changed nothing,", details);
    Ok(Exit::Done)
}
