//! Load jobs.

use super::destination::Destination;
use super::jobs::{Done, Job};
use crate::error::{Error, Result};
use crate::state::Caller;
use crate::{files, gcs, rest};
use bqferry_sandbox_sql::{Rows, Schema};
use bytes::Bytes;
use serde_json::{Value, json};

const MAX_URIS: usize = 10_000;
const MAX_GZIP_BYTES: u64 = 4 << 30;

pub fn run(caller: &Caller, job: &Job, upload: Option<Bytes>) -> Result<Done> {
    let (config, settings) = (job.config(), caller.settings());
    let destination = Destination::open(caller, job, "WRITE_APPEND")?;
    let is_upload = upload.is_some();
    let sources = upload.map_or_else(|| download(caller, job), |bytes| Ok(vec![bytes]))?;
    let input_bytes: usize = sources.iter().map(Bytes::len).sum();
    let table = caller.catalog().table(&destination.id).ok().cloned();
    let current = table.as_ref().map(|table| &table.schema).filter(|schema| !schema.fields.is_empty());
    let stated = Schema::from_json(&config["schema"])?;
    let is_stated = !stated.fields.is_empty();
    if has_policy_tags(&config["schema"]) {
        caller.require("bigquery.tables.setCategory", "Table", &destination.id)?;
    }
    if sources.iter().any(|file| file.starts_with(b"\x1f\x8b") && file.len() as u64 > MAX_GZIP_BYTES) {
        return Err(Error::invalid(format!(
            "A compressed file is not splittable, and may hold {MAX_GZIP_BYTES} bytes"
        )));
    }
    if settings.discard {
        // An upload was counted as it came.
        caller.count(|stats| stats.bytes_discarded += if is_upload { 0 } else { input_bytes });
        let schema = current.filter(|_| !is_stated).cloned().unwrap_or(stated);
        destination.commit(&Rows { schema, batches: Vec::new() }, is_stated)?;
        return Ok(Done { statistics: json!({"inputFiles": sources.len().to_string()}), ..Done::default() });
    }
    let existing = current.map(|schema| files::Existing { schema, is_replaced: destination.replaces_schema() });
    let files::Loaded { rows, bad_rows } = files::read(config, &sources, existing, settings)?;
    destination.commit(&rows, is_stated)?;
    let statistics = json!({
        "inputFiles": sources.len().to_string(), "inputFileBytes": input_bytes.to_string(),
        "outputRows": rows.len().to_string(), "outputBytes": rows.logical_bytes().to_string(),
        "badRecords": bad_rows.len().to_string(),
    });
    // The service lists only the first few bad rows.
    Ok(Done { statistics, warnings: bad_rows.into_iter().take(5).collect(), ..Done::default() })
}

/// Stating a tag counts as setting it, even if the column has it already.
fn has_policy_tags(record: &Value) -> bool {
    rest::items(&record["fields"]).iter().any(|field| field["policyTags"].is_object() || has_policy_tags(field))
}

fn download(caller: &Caller, job: &Job) -> Result<Vec<Bytes>> {
    let uris = rest::items(&job.config()["sourceUris"]);
    if !(1..=MAX_URIS).contains(&uris.len()) {
        return Err(Error::invalid(format!("Load configuration must specify from 1 to {MAX_URIS} source URIs")));
    }
    let files = uris.iter().map(|uri| gcs::read_uri(caller, uri.as_str().unwrap_or_default(), &job.location));
    Ok(files.collect::<Result<Vec<_>>>()?.concat())
}
