//! Pages of rows: jobs.query, jobs.getQueryResults and tabledata.list.

use super::jobs::{self, Job};
use super::{pick, tables};
use crate::error::{Error, Result};
use crate::rest::{self, Call, Reply};
use crate::state::SECOND;
use bqferry_sandbox_sql::{Rows, Scan, TableKind};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::block_in_place;

const PAGE_BYTES: usize = 10 << 20;
const DEFAULT_TIMEOUT_MS: u64 = 10_000;
const REQUEST_ID_LIFETIME: i64 = 15 * 60 * SECOND;

struct Page {
    start: usize,
    max_rows: usize,
    int64_timestamps: bool,
}

impl Page {
    fn from_parameters(call: &Call) -> Result<Page> {
        let token = call.text("pageToken").filter(|token| !token.is_empty());
        let parse = |token: &str| token.strip_prefix("row-")?.parse().ok();
        let start = match token {
            Some(token) => parse(token).ok_or_else(|| Error::invalid(format!("Invalid paging token: {token}")))?,
            None => call.number("startIndex")?.unwrap_or(0),
        };
        let max_rows = call.number("maxResults")?.unwrap_or(usize::MAX);
        Ok(Page { start, max_rows, int64_timestamps: call.flag("formatOptions.useInt64Timestamp") })
    }

    /// `head` with a page of `rows` added.
    fn reply(&self, call: &Call, mut head: Value, rows: &Rows) -> Reply {
        let max_rows = self.max_rows.min(call.caller.settings().rows_page_size.max(1));
        let (mut text, mut next) = (String::new(), self.start);
        for row in rows.to_rest(self.start, self.int64_timestamps).take(max_rows) {
            text += if text.is_empty() { "" } else { "," };
            text += &row.to_string();
            next += 1;
            if text.len() > PAGE_BYTES && !call.caller.admin {
                break;
            }
        }
        head["totalRows"] = rows.len().to_string().into();
        if next < rows.len() {
            head["pageToken"] = format!("row-{next}").into();
        }
        let mut reply = rest::ok(head);
        if !text.is_empty() {
            let unclosed = &reply.body()[..reply.body().len() - 1];
            *reply.body_mut() = [unclosed, b",\"rows\":[", text.as_bytes(), b"]}"].concat().into();
        }
        reply
    }
}

pub fn table_data(call: &Call) -> Result<Reply> {
    let (table, catalog) = (tables::in_path(call), call.caller.catalog());
    call.caller.require("bigquery.tables.getData", "Table", &table)?;
    if table.split_decorator().1.is_some() {
        return Err(Error::unsupported("listing one partition"));
    }
    if let kind @ (TableKind::View | TableKind::MaterializedView | TableKind::External) = catalog.table(&table)?.kind {
        return Err(Error::invalid(format!("Cannot list a table of type {}.", kind.as_str())));
    }
    let fields = call.text("selectedFields").unwrap_or_default().split_terminator(',').map(str::to_owned).collect();
    let scanned = catalog.scan(&Scan { table, fields, ignore_required_filter: true, ..Scan::default() })?;
    Ok(Page::from_parameters(call)?.reply(call, json!({"kind": "bigquery#tableDataList"}), &scanned.rows))
}

pub async fn query(call: &Call) -> Result<Reply> {
    let job = block_in_place(|| start_query(call))?;
    let number = |key: &str| rest::integer(&call.json[key]).map(i64::unsigned_abs);
    let page = Page {
        start: 0,
        max_rows: number("maxResults").map_or(usize::MAX, |rows| rows as usize),
        int64_timestamps: call.json["formatOptions"]["useInt64Timestamp"] == true,
    };
    results(call, "bigquery#queryResponse", &job, page, number("timeoutMs")).await
}

fn start_query(call: &Call) -> Result<Arc<Job>> {
    let (state, project, request) = (&call.caller.state, &call.names[0], &call.json);
    let key = request["requestId"].as_str().filter(|id| !id.is_empty()).map(|id| [project.clone(), id.to_owned()]);
    if key.as_ref().is_some_and(|[_, id]| id.len() > 36) {
        return Err(Error::invalid("Invalid requestId: it can have at most 36 characters"));
    }
    let earlier = key.as_ref().and_then(|key| state.jobs.lock().by_request.get(key).cloned());
    if let Some(job) = earlier.filter(|job| job.created > state.now() - REQUEST_ID_LIFETIME) {
        return Ok(job);
    }
    let mut configuration = pick(request, &["dryRun", "labels", "jobTimeoutMs"]);
    let keys = [
        "query",
        "useLegacySql",
        "defaultDataset",
        "parameterMode",
        "queryParameters",
        "maximumBytesBilled",
        "useQueryCache",
    ];
    configuration["query"] = pick(request, &keys);
    let resource = json!({"jobReference": pick(request, &["location"]), "configuration": configuration});
    let job = jobs::submit(&call.caller, project, resource, None)?;
    state.jobs.lock().by_request.extend(key.filter(|_| !job.is_dry_run()).map(|key| (key, job.clone())));
    Ok(job)
}

pub async fn query_results(call: &Call) -> Result<Reply> {
    let job = jobs::addressed(call)?;
    if job.config()["query"].is_null() {
        return Err(Error::invalid(format!("Job {} is not a query job", call.names[1])));
    }
    results(call, "bigquery#getQueryResultsResponse", &job, Page::from_parameters(call)?, call.number("timeoutMs")?)
        .await
}

async fn results(call: &Call, kind: &str, job: &Job, page: Page, timeout_ms: Option<u64>) -> Result<Reply> {
    let end = job.wait(Duration::from_millis(timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS))).await;
    let mut head = json!({"kind": kind, "jobReference": job.reference(), "jobComplete": end.is_some()});
    let Some(end) = end else { return Ok(rest::ok(head)) };
    let done = end.outcome.as_ref().map_err(Error::clone)?;
    rest::merge(&mut head, &pick(&done.statistics, &["totalBytesProcessed", "cacheHit", "numDmlAffectedRows"]));
    if kind == "bigquery#queryResponse" {
        rest::merge(&mut head, &pick(&done.statistics, &["totalBytesBilled", "dmlStats"]));
        head["location"] = job.location.clone().into();
    }
    let Some(rows) = &done.rows else { return Ok(rest::ok(head)) };
    head["schema"] = rows.schema.to_json();
    block_in_place(|| {
        // Results last only as long as their table.
        if let Some(table) = &done.table {
            call.caller.catalog().table(table)?;
        }
        Ok(page.reply(call, head, rows))
    })
}
