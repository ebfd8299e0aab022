//! `check`: can these settings list tables, run a query and use Storage Read?

use std::path::Path;

use bqferry_client::{ApiResult, DEFAULT_READ_WINDOW, QueryJob, ReadRequest, TableKind};
use bqferry_engine::Context;
use bqferry_model::{Error, Result, TableRef};
use serde_json::json;

use crate::{config::Config, message};

/// The verdict is a message, so a failed check is no failure of the program.
pub async fn run(config: &Path) -> Result<()> {
    let status = match check(config).await {
        Ok(()) => json!({"status": "SUCCEEDED"}),
        Err(error) => {
            message::report(&error, None);
            let text = message::reworded(&format!("Could not connect with provided configuration. Error: {error}"));
            json!({"status": "FAILED", "message": text})
        }
    };
    message::print(&json!({"type": "CONNECTION_STATUS", "connectionStatus": status}))
}

async fn check(config: &Path) -> Result<()> {
    let config = Config::load(config)?;
    let context = config.connect()?;
    find_a_table(&context, &config).await?;
    config.check_filters(&context, &[]).await?;
    let project = context.job_project(&config.project);
    let job = context.client.run_job(project, None, &QueryJob::new("SELECT 1 AS probe").into()).await?;
    if config.storage_read == Some(false) {
        return Ok(());
    }
    let probed = match job.destination {
        Some(result) => read_first_reply(&context, project, result).await.map_err(Error::from),
        None => Err(Error::failed("the trial query named no table for its result")),
    };
    let Err(cause) = probed else { return Ok(()) };
    let account = context.client.account().unwrap_or_else(|| "the signed-in account".into());
    let text = format!("{account} cannot use the Storage Read API in project {project}: {}", cause.message);
    let grant =
        format!("grant it roles/bigquery.readSessionUser on {project}, with bigquerystorage.googleapis.com enabled");
    if config.storage_read == Some(true) {
        return Err(Error::new(cause.kind, text).remedy(format!("{grant}, or set use_storage_read_api to false")));
    }
    message::warn(&format!("{text} (syncs will use queries, which are slower and cost more; {grant})"));
    Ok(())
}

async fn find_a_table(context: &Context, config: &Config) -> Result<()> {
    for dataset in config.datasets(context).await? {
        if context.client.list_tables(&dataset).await?.iter().any(|table| table.kind != TableKind::Model) {
            return Ok(());
        }
    }
    Err(Error::invalid("Discovered zero tables.")
        .remedy("check project_id and dataset_id, and that the account has roles/bigquery.dataViewer"))
}

/// Opening a session and reading from it are separate permissions.
async fn read_first_reply(context: &Context, project: &str, table: TableRef) -> ApiResult<()> {
    let session =
        context.client.create_read_session(&ReadRequest { max_streams: 1, ..ReadRequest::new(project, table) }).await?;
    match session.streams.first() {
        Some(stream) => context.client.read_rows(stream, 0, DEFAULT_READ_WINDOW).next().await.map(drop),
        None => Ok(()),
    }
}
