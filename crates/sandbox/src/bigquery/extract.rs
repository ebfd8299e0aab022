//! Extract jobs.

use super::jobs::{Done, Job};
use crate::error::{Error, Result};
use crate::files::{self, rows};
use crate::state::Caller;
use crate::{gcs, rest};
use bqferry_sandbox_sql::{Query, Rows, Scan, TableId, TableKind};
use serde_json::{Value, json};

const MAX_SINGLE_FILE_BYTES: u64 = 1 << 30;

pub fn run(caller: &Caller, job: &Job) -> Result<Done> {
    let (config, settings) = (job.config(), caller.settings());
    let uris = rest::items(&config["destinationUris"]).iter().chain(config.get("destinationUri"));
    let [uri] = uris.filter_map(Value::as_str).collect::<Vec<_>>()[..] else {
        return Err(Error::unsupported("an extract without exactly one destination URI"));
    };
    let all = source_rows(caller, job)?;
    let is_sharded = uri.contains('*');
    if !is_sharded && all.logical_bytes() > MAX_SINGLE_FILE_BYTES {
        return Err(Error::invalid(
            "Table too large to be exported to a single file. Specify a uri including a * to shard export.",
        ));
    }
    let mut shards = rows::regroup(&all.batches, |_| if is_sharded { settings.extract_shard_rows } else { usize::MAX });
    if shards.is_empty() || (is_sharded && settings.rowless_files) {
        shards.push(Vec::new());
    }
    let count = shards.len();
    for (number, batches) in shards.into_iter().enumerate() {
        let file = files::write(config, &Rows { schema: all.schema.clone(), batches }, settings)?;
        gcs::write_uri(caller, &uri.replacen('*', &format!("{number:012}"), 1), &job.location, file.into())?;
    }
    let statistics =
        json!({"destinationUriFileCounts": [count.to_string()], "inputBytes": all.logical_bytes().to_string()});
    Ok(Done { statistics, ..Done::default() })
}

fn source_rows(caller: &Caller, job: &Job) -> Result<Rows> {
    let (id, catalog) = (TableId::from_json(&job.config()["sourceTable"])?, caller.catalog());
    if id.table.contains(['$', '@']) {
        return Err(Error::unsupported("a decorator on the source of an extract"));
    }
    job.check_location(&catalog, &id)?;
    caller.require("bigquery.tables.export", "Table", &id)?;
    match catalog.table(&id)?.kind {
        TableKind::Table | TableKind::Snapshot => Ok(catalog
            .scan(&Scan { table: id, ignore_required_filter: true, settled_only: true, ..Scan::default() })?
            .rows),
        TableKind::View if caller.settings().extract_views => {
            let sql = catalog.table(&id)?.query().unwrap_or_default().to_owned();
            Ok(caller
                .state
                .warehouse
                .run(&Query { sql, project: id.project, ..Query::default() })?
                .rows
                .unwrap_or_default())
        }
        kind => Err(super::wrong_kind(&id, kind)),
    }
}
