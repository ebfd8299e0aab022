//! tabledata.insertAll.

use super::streaming::Target;
use super::tables;
use crate::error::{Error, Result};
use crate::faults::Fault;
use crate::files::{json::Dialect, rows};
use crate::rest::Call;
use crate::state::SECOND;
use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use bqferry_sandbox_sql::{Origin, Write};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::collections::BTreeMap;

const MAX_ROWS: usize = 50_000;
const MAX_INSERT_ID_CHARS: usize = 128;
const DEDUP_WINDOW: i64 = 60 * SECOND;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request<'a> {
    #[serde(borrow)]
    rows: Vec<Row<'a>>,
    skip_invalid_rows: Option<bool>,
    ignore_unknown_values: Option<bool>,
    template_suffix: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    insert_id: Option<String>,
    #[serde(borrow)]
    json: &'a RawValue,
}

/// With a fault, every other row fails inside a reply of 200, and the rest land.
pub fn insert(call: &Call, fault: Option<&Fault>) -> Result<Value> {
    let (caller, request) = (&call.caller, serde_json::from_slice::<Request>(&call.media).map_err(Error::invalid)?);
    let target = Target::find(caller, &tables::in_path(call))?;
    check_limits(&request)?;
    let mut reply = json!({"kind": "bigquery#tableDataInsertAllResponse"});
    if caller.settings().discard {
        caller.count(|stats| stats.rows_discarded += request.rows.len());
        caller.count(|stats| stats.bytes_discarded += call.media.len());
        return Ok(reply);
    }
    let dialect = Dialect { streamed: true, ignore_unknown: request.ignore_unknown_values == Some(true), ranges: true };
    let parsed = request.rows.iter().map(|row| dialect.record(&target.schema.fields, row.json.get())).collect();
    let (batch, mismatches) = rows::build(&target.schema, parsed)?;
    let mut good: Vec<_> = (0..request.rows.len()).filter(|row| !mismatches.contains_key(row)).collect();
    let error = |reason: &str, field: &str, message: &str| json!({"reason": reason, "location": field, "debugInfo": "", "message": message});
    let mut errors: BTreeMap<_, _> =
        mismatches.values().map(|bad| (bad.row, error("invalid", &bad.field, &bad.message))).collect();
    if !mismatches.is_empty() && request.skip_invalid_rows != Some(true) {
        errors.extend(good.drain(..).map(|row| (row, error("stopped", "", ""))));
    } else {
        // A row outside the partition window fails alone.
        let (id, now) = (&target.table.id, caller.state.now());
        let outside = target.table.check_streamed(&batch, now);
        errors.extend(outside.iter().map(|bad| (good[bad.row], error("invalid", &bad.field, &bad.message))));
        if let Some(failure) = fault.map(Fault::error) {
            errors.extend(good.iter().step_by(2).map(|row| (*row, error(&failure.reason, "", &failure.message))));
        }
        let mut lag = caller.state.lag.lock();
        lag.insert_ids.retain(|_, seen| *seen > now - DEDUP_WINDOW);
        let mut is_new =
            |key: &String| key.is_empty() || lag.insert_ids.insert((id.clone(), key.clone()), now).is_none();
        let keep =
            good.iter().map(|row| !errors.contains_key(row) && request.rows[*row].insert_id.iter().all(&mut is_new));
        let batches = vec![filter_record_batch(&batch, &BooleanArray::from(keep.collect::<Vec<_>>()))?];
        drop(lag);
        // Rows that are sent to a re-created table's predecessor are accepted, and vanish.
        if !target.is_stale {
            let write =
                Write { batches, origin: Origin::InsertAll, partition: target.partition.clone(), ..Write::default() };
            caller.state.warehouse.change(|catalog| catalog.write(id, write))?;
        }
    }
    if !errors.is_empty() {
        reply["insertErrors"] =
            errors.into_iter().map(|(index, error)| json!({"index": index, "errors": [error]})).collect();
    }
    Ok(reply)
}

fn check_limits(request: &Request) -> Result<()> {
    let mut ids = request.rows.iter().flat_map(|row| &row.insert_id);
    if request.template_suffix.is_some() {
        Err(Error::unsupported("templateSuffix"))
    } else if request.rows.is_empty() {
        Err(Error::invalid("No rows present in the request."))
    } else if request.rows.len() > MAX_ROWS {
        Err(Error::invalid(format!(
            "too many rows present in the request, limit: {MAX_ROWS} row count: {}.",
            request.rows.len()
        )))
    } else if ids.any(|id| id.chars().count() > MAX_INSERT_ID_CHARS) {
        Err(Error::invalid(format!("An insertId is too long. The maximum length is {MAX_INSERT_ID_CHARS}.")))
    } else {
        Ok(())
    }
}
