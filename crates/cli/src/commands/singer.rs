//! `bqferry singer`.

use std::sync::Arc;

use bqferry_model::{Error, Result};
use serde_json::Value;

use crate::{
    grid,
    report::{Report, rows},
    session::{Connection, stop_on_signal},
};

pub async fn run(args: bqferry_singer::Args, connection: &Connection, report: &Report) -> Result<()> {
    if let Some(about) = args.about() {
        return grid::print(about.trim_end());
    }
    let memory = connection.memory_alone().ok_or_else(|| {
        Error::invalid("but for --memory, the target takes its settings from --config alone").remedy("move them there")
    })?;
    let notices = report.clone();
    let target = args.target(memory, Arc::new(move |message: &str| notices.notice(message)))?;
    let meter = target.context().meter.clone();
    stop_on_signal(target.context())?;
    target.load().await?;
    report.summary(&meter, &format!("wrote {}", rows(meter.rows_written.get())), Value::Null);
    Ok(())
}
