//! `bqferry kafka`.

use bqferry_model::Result;

use crate::{
    grid,
    report::Report,
    session::{Connection, stop_on_signal},
};

pub async fn run(args: bqferry_kafka::Args, connection: &Connection, report: &Report) -> Result<()> {
    let (context, dry_run) = (connection.open(report)?, args.dry_run);
    stop_on_signal(&context)?;
    let process = args.check(context, connection.credentials()?)?;
    if dry_run { process.rehearse(grid::print).await } else { process.run().await }
}
