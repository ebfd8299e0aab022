//! `bqferry verify`.

use bqferry_engine::{Context, Place, SourceOptions, verify};
use bqferry_model::Result;
use serde_json::json;

use crate::{
    Exit, grid,
    report::{self, Report},
    session,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A table, a file, a pattern, a folder, gs://bucket/path, or - for stdin
    a: Place,
    /// The place to compare it with
    b: Place,
    #[command(flatten, next_help_heading = "What to read")]
    options: SourceOptions,
}

impl Args {
    pub async fn run(self, context: &Context, report: &Report) -> Result<Exit> {
        report.show_progress(context.meter.clone());
        session::stop_on_signal(context)?;
        let verify::Comparison { rows, difference } = verify::compare(context, [self.a, self.b], &self.options).await?;
        let details = json!({"equal": difference.is_none(), "rows": rows});
        let Some(difference) = difference else {
            report.summary(&context.meter, &format!("Found the same {} in both", report::rows(rows[0])), details);
            return Ok(Exit::Done);
        };
        report.summary(&context.meter, "Found a difference", details);
        // The verdict stands even if nobody reads the examples.
        let _ = grid::print(&difference.to_string());
        Ok(Exit::Different)
    }
}
