//! Copy jobs, which also make snapshots and clones.

use super::destination::{Destination, LAYOUT, same_layout};
use super::jobs::{Done, Job};
use super::pick;
use crate::error::{Error, Result};
use crate::rest::{self, choice};
use crate::state::Caller;
use bqferry_sandbox_sql::{Rows, Scan, TableId, TableKind};
use serde_json::json;

const MAX_SOURCES: usize = 1200;

pub fn run(caller: &Caller, job: &Job) -> Result<Done> {
    let (config, catalog) = (job.config(), caller.catalog());
    let mut destination = Destination::open(caller, job, "WRITE_EMPTY")?;
    if destination.disposition == "WRITE_TRUNCATE_DATA" {
        return Err(Error::invalid("WRITE_TRUNCATE_DATA is not supported for copy jobs"));
    }
    let references = rest::items(&config["sourceTables"]).iter().chain(config.get("sourceTable"));
    let sources = references.map(TableId::from_json).collect::<Result<Vec<_>, _>>()?;
    if !(1..=MAX_SOURCES).contains(&sources.len()) {
        return Err(Error::invalid(format!("A copy job needs from 1 to {MAX_SOURCES} source tables")));
    }
    if sources.iter().any(|id| id.table.contains(['$', '@'])) {
        return Err(Error::unsupported("a decorator on the source of a copy"));
    }
    let first = catalog.table(&sources[0])?;
    let mut rows = Rows { schema: first.schema.clone(), batches: Vec::new() };
    for id in sources {
        job.check_location(&catalog, &id)?;
        caller.require("bigquery.tables.getData", "Table", &id)?;
        let table = catalog.table(&id)?;
        if !matches!(table.kind, TableKind::Table | TableKind::Snapshot) {
            return Err(super::wrong_kind(&id, table.kind));
        }
        if table.schema.arrow() != first.schema.arrow() || !same_layout(table.settings(), first.settings()) {
            return Err(Error::invalid(format!(
                "Table {id} differs from {} in schema, partitioning or clustering",
                first.id
            )));
        }
        let scan = Scan { table: id, ignore_required_filter: true, settled_only: true, ..Scan::default() };
        rows.batches.extend(catalog.scan(&scan)?.rows.batches);
    }
    let is_whole_table = !config["destinationTable"]["tableId"].as_str().is_some_and(|name| name.contains('$'));
    if is_whole_table
        && catalog.table(&destination.id).is_ok_and(|table| !same_layout(table.settings(), first.settings()))
    {
        return Err(Error::invalid(
            "Incompatible table partitioning specification: the source and the destination differ",
        ));
    }
    rest::merge(&mut destination.settings, &pick(first.settings(), &LAYOUT));
    rest::merge(&mut destination.settings, &pick(first.settings(), &["tableConstraints"]));
    if choice(config, "operationType", &["COPY", "CLONE", "RESTORE", "SNAPSHOT"])? == "SNAPSHOT" {
        let time = chrono::DateTime::from_timestamp_micros(catalog.now());
        destination.settings["snapshotDefinition"] =
            json!({"baseTableReference": first.id.to_json(), "snapshotTime": time});
    }
    destination.commit(&rows, true)?;
    let statistics =
        json!({"copiedRows": rows.len().to_string(), "copiedLogicalBytes": rows.logical_bytes().to_string()});
    Ok(Done { statistics, ..Done::default() })
}
