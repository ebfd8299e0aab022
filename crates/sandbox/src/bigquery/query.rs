//! Query jobs: permissions, quotas and billing around the warehouse's SQL, and where results go.

use super::destination::Destination;
use super::jobs::{Done, Job};
use super::quotas::Use;
use super::{location_of, millis, streaming};
use crate::error::{Error, Result};
use crate::rest::{self, required};
use crate::state::{Caller, DAY, fresh_id};
use bqferry_sandbox_sql::{Outcome, Parameter, Query, Rows, TableId, Write};
use serde_json::{Value, json};

const MAX_SQL_BYTES: usize = 1 << 20;
const MAX_PARAMETERS: usize = 10_000;

fn read_query(project: &str, config: &Value) -> Result<Query> {
    let (sql, parameters) = (required(config, "query")?, rest::items(&config["queryParameters"]));
    if config["useLegacySql"] != false {
        return Err(Error::unsupported("legacy SQL, which is the default; set useLegacySql to false"));
    }
    if sql.len() > MAX_SQL_BYTES || parameters.len() > MAX_PARAMETERS {
        return Err(Error::invalid("The query is too large. The maximum is 1024.00K characters and 10000 parameters."));
    }
    let default = &config["defaultDataset"];
    let default_project = default["projectId"].as_str().unwrap_or(project);
    Ok(Query {
        sql: sql.to_owned(),
        project: project.to_owned(),
        default_dataset: default["datasetId"].as_str().map(|dataset| (default_project.to_owned(), dataset.to_owned())),
        parameters: parameters.iter().map(Parameter::from_json).collect::<Result<_, _>>()?,
        dry_run: false,
        maximum_bytes_billed: rest::integer(&config["maximumBytesBilled"])
            .filter(|bytes| *bytes > 0)
            .map(i64::unsigned_abs),
    })
}

/// What the query would touch. One that fails here will fail again, with its own error, when it runs.
fn preview(caller: &Caller, query: &Query) -> Outcome {
    caller
        .state
        .warehouse
        .run(&Query { dry_run: true, maximum_bytes_billed: None, ..query.clone() })
        .unwrap_or_default()
}

fn has_data_outside(caller: &Caller, location: &str) -> bool {
    caller.state.datasets(&caller.catalog()).iter().any(|dataset| dataset.location != location)
}

/// Where the query's tables are, unless everything is in the US.
pub fn location(caller: &Caller, project: &str, config: &Value) -> Option<String> {
    let query = read_query(project, config).ok().filter(|_| has_data_outside(caller, "US"))?;
    let Outcome { referenced_tables, changed_tables, .. } = preview(caller, &query);
    changed_tables
        .iter()
        .chain(&referenced_tables)
        .find_map(|table| location_of(caller, &table.project, &table.dataset))
}

fn kind_of_use(outcome: &Outcome) -> Use {
    if ["CREATE", "ALTER", "DROP"].iter().any(|verb| outcome.statement_type.starts_with(verb)) {
        Use::Ddl
    } else {
        Use::Dml
    }
}

/// Refuses the query before it has any effect. That takes a dry run, which is spared when nothing could refuse it.
fn check(caller: &Caller, job: &Job, query: &Query) -> Result<()> {
    let state = &caller.state;
    let is_restricted = !state.denials.lock().is_empty();
    let is_busy = state.quotas.lock().is_any_busy(state.now());
    if !(is_restricted || is_busy || has_data_outside(caller, &job.location)) {
        return Ok(());
    }
    let (outcome, catalog) = (preview(caller, query), caller.catalog());
    // A script's own datasets and temporary tables do not exist yet.
    let exists = |table: &&TableId| catalog.dataset(&table.project, &table.dataset).is_ok();
    for table in outcome.referenced_tables.iter().filter(exists) {
        job.check_location(&catalog, table)?;
        caller.require("bigquery.tables.getData", "Table", table)?;
    }
    for table in outcome.changed_tables.iter().filter(exists) {
        job.check_location(&catalog, table)?;
        let permission = match outcome.statement_type.split('_').next() {
            _ if catalog.table(table).is_err() => "bigquery.tables.create",
            Some("ALTER") => "bigquery.tables.update",
            Some("DROP") => "bigquery.tables.delete",
            _ => "bigquery.tables.updateData",
        };
        caller.require(permission, "Table", table)?;
        if !query.dry_run {
            caller.check_quota(&catalog, table, kind_of_use(&outcome))?;
        }
    }
    Ok(())
}

pub fn run(caller: &Caller, job: &Job) -> Result<Done> {
    let config = job.config();
    let query = Query { dry_run: job.is_dry_run(), ..read_query(&job.project, config)? };
    let entry = json!({
        "kind": "sql", "project": job.project, "sql": query.sql,
        "default_dataset": config["defaultDataset"], "parameters": config["queryParameters"],
    });
    caller.log_sql(entry, &query.sql);
    check(caller, job, &query)?;
    let destination =
        config["destinationTable"].is_object().then(|| Destination::open(caller, job, "WRITE_EMPTY")).transpose()?;
    if destination.is_some() && !matches!(preview(caller, &query).statement_type, "SELECT" | "") {
        return Err(Error::invalid("Cannot set destination table in jobs with DML, DDL or scripts"));
    }
    let before = caller.catalog();
    let outcome = caller.state.warehouse.run(&query).inspect_err(|error| caller.log_refusal(&query.sql, error))?;
    let mut done = Done { statistics: statistics(&outcome, query.dry_run), ..Done::default() };
    if query.dry_run {
        return Ok(Done { rows: outcome.rows, ..done });
    }
    caller.count(|stats| stats.bytes_billed += outcome.bytes_billed);
    for table in &outcome.changed_tables {
        caller.state.projects.lock().insert(table.project.clone());
        caller.record_use(table, kind_of_use(&outcome));
        if let Ok(earlier) = before.table(table) {
            streaming::note_change(caller, earlier, &caller.catalog());
        }
    }
    done.table = match (&outcome.rows, destination) {
        (Some(rows), Some(destination)) => Some(destination.commit(rows, false).map(|()| destination.id)?),
        (Some(rows), None) => Some(keep_anonymously(caller, job, rows)?),
        (None, _) => outcome.changed_tables.first().filter(|_| outcome.dml.is_some()).cloned(),
    };
    Ok(Done { rows: outcome.rows, ..done })
}

fn keep_anonymously(caller: &Caller, job: &Job, rows: &Rows) -> Result<TableId> {
    if rows.logical_bytes() > caller.settings().max_response_bytes {
        let message =
            "Response too large to return. Consider specifying a destination table in your job configuration.";
        return Err(Error::new(403, "responseTooLarge", message));
    }
    let dataset = format!("_results_{}", job.location.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    let id = TableId::new(&job.project, dataset, format!("anon{}", fresh_id()));
    caller.state.warehouse.change(|catalog| {
        if catalog.dataset(&id.project, &id.dataset).is_err() {
            catalog.create_dataset(&id.project, &id.dataset, &json!({"location": job.location}))?;
        }
        catalog.create_table(&id, &json!({"schema": rows.schema, "expirationTime": millis(catalog.now() + DAY)}))?;
        catalog.write(&id, Write { batches: rows.batches.clone(), ..Write::default() })
    })?;
    Ok(id)
}

fn statistics(outcome: &Outcome, dry_run: bool) -> Value {
    let mut statistics = json!({
        "statementType": outcome.statement_type, "cacheHit": false,
        "totalBytesProcessed": outcome.bytes_processed.to_string(),
        "totalBytesBilled": if dry_run { 0 } else { outcome.bytes_billed }.to_string(),
    });
    if !outcome.referenced_tables.is_empty() {
        statistics["referencedTables"] = outcome.referenced_tables.iter().map(TableId::to_json).collect();
    }
    match (&outcome.rows, outcome.dml) {
        (Some(rows), _) if dry_run => statistics["schema"] = rows.schema.to_json(),
        (_, Some(dml)) if !dry_run => {
            statistics["numDmlAffectedRows"] = (dml.inserted + dml.updated + dml.deleted).to_string().into();
            let counts = [
                ("insertedRowCount", dml.inserted),
                ("updatedRowCount", dml.updated),
                ("deletedRowCount", dml.deleted),
            ];
            statistics["dmlStats"] = counts
                .into_iter()
                .filter(|(_, count)| *count > 0)
                .map(|(key, count)| (key, count.to_string()))
                .collect();
        }
        _ => {}
    }
    statistics
}
