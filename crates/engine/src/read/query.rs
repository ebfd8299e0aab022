//! The query path: one query or a range of keys at a time, with results by Storage Read or in REST pages.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use bqferry_client::{ApiError, Destination, Job, JobRef, QueryJob, RowSource, TableSpec, WriteDisposition};
use bqferry_formats::{decode::decode_rest_page, encode::cell_text};
use bqferry_model::{Error, ErrorKind, Field, Mode, Result, Schema, TableRef, Type};
use futures::{FutureExt, StreamExt, future, stream};

use super::{
    Plan, job,
    plan::{Facts, Subject},
    progress::{Carrier, Progress, Tasks},
    reader::{Failure, Outlet},
    storage,
};
use crate::{Context, files::size_of_rows, pool, sql};

const RANGE_BYTES: u64 = 32 << 30;
const MOST_RANGES: u64 = 1000;
const LEAST_BYTES_BILLED: u64 = 10 << 20;
const TEMP_TABLE_LIFE: chrono::TimeDelta = chrono::TimeDelta::hours(24);
/// A user's query with no more rows than this is back sooner without a read session.
const ONE_PAGE_OF_ROWS: u64 = 1000;
const PAGE_BYTES: usize = 2 << 20;

/// The statement that reads the plan's rows that also meet `range`. INTERVAL comes as text, which Arrow can carry whole.
pub fn statement(plan: &Plan, range: Option<String>) -> String {
    let column = |field: &Field| match sql::name(&field.name) {
        name if field.ty == Type::Interval && field.mode != Mode::Repeated => {
            format!("CAST({name} AS STRING) AS {name}")
        }
        name => name,
    };
    let select = over_table(plan, &plan.schema.fields.iter().map(column).collect::<Vec<_>>().join(", "), range);
    plan.options
        .rows
        .limit
        .iter()
        .fold(select, |select, limit| format!("{select} LIMIT {}", limit.min(&(i64::MAX as u64))))
}

fn over_table(plan: &Plan, columns: &str, range: Option<String>) -> String {
    let Subject::Table { facts, conditions } = &plan.subject else { unreachable!("only tables have conditions") };
    let mut statement = format!("SELECT {columns} FROM {}", sql::table(&facts.table));
    // Without an alias, a column that is named like its table would mean the whole row.
    if Field::position(&facts.columns.fields, &facts.table.table).is_some() {
        statement += " AS bqferry_source";
    }
    if let Some(snapshot) = plan.snapshot {
        statement += &format!(" FOR SYSTEM_TIME AS OF {}", sql::timestamp(snapshot));
    }
    sql::all(conditions.iter().cloned().chain(range)).iter().fold(statement, |s, all| format!("{s} WHERE {all}"))
}

/// The key to cut by, the number of ranges, and whether each range scans only its own rows.
fn ranges(plan: &Plan) -> Option<(&Field, u64, bool)> {
    let facts @ Facts { key, columns, .. } = plan.facts().filter(|facts| facts.has_time_travel())?;
    let [key] = &key[..] else { return None };
    let field = &columns.fields[Field::position(&columns.fields, key)?];
    let pruned = facts.pruned_by.contains(&Field::fold(key));
    // Ranges that each scan the whole table multiply the bill, so only the user can choose them.
    let size = plan.options.range_size.map(|size| size.0.max(1)).or(pruned.then_some(RANGE_BYTES))?;
    let count = facts.bytes.div_ceil(size).min(MOST_RANGES);
    (count > 1 && field.ty != Type::Float64 && plan.options.rows.limit.is_none()).then_some((field, count, pruned))
}

fn quantiles(plan: &Plan, key: &Field, count: u64) -> String {
    over_table(plan, &format!("APPROX_QUANTILES({}, {count}) AS bounds", sql::name(&key.name)), None)
}

/// The statements of the plan, and the bytes that they will bill.
pub async fn price(context: &Context, plan: &Plan) -> Result<(String, u64)> {
    let statements = match &plan.subject {
        Subject::Table { .. } => vec![statement(plan, None)],
        Subject::Statements { sql, .. } => sql.clone(),
    };
    let mut bytes = 0;
    for statement in &statements {
        bytes += dry_run(context, plan, statement).await?;
    }
    if let Some((key, count, pruned)) = ranges(plan) {
        let all_ranges = if pruned { bytes + count * LEAST_BYTES_BILLED } else { bytes * count };
        bytes = all_ranges + dry_run(context, plan, &quantiles(plan, key, count)).await?;
    }
    Ok((statements.join("; "), bytes))
}

pub async fn dry_run(context: &Context, plan: &Plan, statement: &str) -> Result<u64> {
    let dry = context.client.dry_run(plan.project(context), plan.location(), &QueryJob::new(statement).into()).await;
    let bytes = dry.map_err(|error| explain(plan, error))?.bytes_processed;
    Ok(if bytes == 0 { 0 } else { bytes.max(LEAST_BYTES_BILLED) })
}

fn explain(plan: &Plan, error: ApiError) -> Error {
    match plan.facts() {
        Some(facts) if error.needs_partition_filter() => facts.explain_partition_filter(error.into()),
        _ => error.into(),
    }
}

/// For the result of a job that has succeeded: if that is missing, no name of the user's is wrong.
fn lapsed(error: ApiError) -> Error {
    match error.is_not_found() {
        true => Error::new(ErrorKind::Transient, error).remedy("a query's result lasts a day; run the command again"),
        false => error.into(),
    }
}

/// Refuses a plan that passes `--max-bytes-billed`, and fixes its snapshot where one is needed.
pub async fn prepare(context: &Context, plan: &mut Plan) -> Result<()> {
    if context.billing_allowance().is_some() {
        let (_, bytes) = price(context, plan).await?;
        context.check_cost(format_args!("reading {}", plan.name()), bytes)?;
    }
    if plan.snapshot.is_none() && (plan.needs_snapshot || ranges(plan).is_some()) {
        plan.snapshot = Some(now(context, plan).await?);
    }
    Ok(())
}

/// The queries whose results together are the plan's rows.
pub async fn statements(context: &Context, plan: &Plan) -> Result<Vec<String>> {
    if let Subject::Statements { sql, .. } = &plan.subject {
        return Ok(sql.clone());
    }
    let Some((key, count, _)) = ranges(plan) else { return Ok(vec![statement(plan, None)]) };
    let row = first_row(context, plan, quantiles(plan, key, count)).await?;
    let quantiles = row.1.column(0).as_list::<i32>().value(0);
    let element = row.0.fields[0].clone().with_mode(Mode::Nullable);
    let inner = (1..quantiles.len().saturating_sub(1)).filter_map(|index| cell_text(&element, &quantiles, index));
    let mut bounds: Vec<_> = inner.map(|bound| Some(sql::literal(&key.ty, &bound))).collect();
    bounds.dedup();
    let (name, bounds) = (sql::name(&key.name), [vec![None], bounds, vec![None]].concat());
    let range = |pair: &[Option<String>]| match pair {
        [Some(low), Some(high)] => Some(format!("{name} > {low} AND {name} <= {high}")),
        [None, Some(high)] => Some(format!("{name} <= {high} OR {name} IS NULL")),
        [Some(low), None] => Some(format!("{name} > {low}")),
        _ => None,
    };
    Ok(bounds.windows(2).map(|pair| statement(plan, range(pair))).collect())
}

/// BigQuery's clock. Ours may run ahead, which a snapshot refuses, or behind, which would miss the latest rows.
pub async fn now(context: &Context, plan: &Plan) -> Result<i64> {
    let (_, row) = first_row(context, plan, "SELECT CURRENT_TIMESTAMP() AS now".into()).await?;
    Ok(row.column(0).as_primitive::<TimestampMicrosecondType>().value(0))
}

/// The highest value of a column among the plan's rows, as text.
pub async fn highest(context: &Context, plan: &Plan, field: &Field) -> Result<Option<String>> {
    let statement = over_table(plan, &format!("MAX({}) AS highest", sql::name(&field.name)), None);
    let (schema, row) = first_row(context, plan, statement).await?;
    Ok(cell_text(&schema.fields[0], row.column(0), 0))
}

async fn first_row(context: &Context, plan: &Plan, statement: String) -> Result<(Schema, RecordBatch)> {
    let job = run_job(context, plan, QueryJob::new(statement)).await.map_err(|error| explain(plan, error))?;
    let (schema, _) = context.client.result_shape(&job.reference).await.map_err(lapsed)?;
    let row = decode_rest_page(
        &context.client.row_page(RowSource::Job(&job.reference), 0, 1).await.map_err(lapsed)?,
        &schema,
    )?;
    if row.num_rows() == 1 {
        Ok((schema, row))
    } else {
        Err(Error::failed(format!("job {} gave no row", job.reference)))
    }
}

async fn run_job(context: &Context, plan: &Plan, query: QueryJob) -> Result<Job, ApiError> {
    // BigQuery reads a cap of 0 as none.
    let query = QueryJob { maximum_bytes_billed: context.billing_allowance().map(|bytes| bytes.max(1)), ..query };
    // A user's script may have changed rows before it failed, so it is never run again unasked.
    let (config, again) = (query.into(), |error: &ApiError| error.is_rerunnable() && !plan.is_users_query());
    let job = context.client.retry_while(again, || job::run(context, plan, &config)).await?;
    context.meter.bytes_billed.add(job.bytes_billed);
    Ok(job)
}

/// Runs a query into BigQuery's own cache, or into a table that expires if the result is too large for that.
pub async fn run(context: &Context, plan: &Plan, statement: &str, progress: &mut Progress) -> Result<Job> {
    match run_job(context, plan, QueryJob::new(statement)).await {
        Err(error) if error.is_response_too_large() && plan.conduct.read_only => Err(Error::from(error)
            .remedy("this read may create no table to hold it; allow Storage Read, or read less with --where")),
        Err(error) if error.is_response_too_large() => {
            let remedy = "name a dataset that you can write to with --temp-dataset";
            let dataset = plan.temp_dataset().ok_or_else(|| Error::from(error).remedy(remedy))?;
            let table: TableRef = dataset.table(format!("bqferry_result_{}", bqferry_client::unique()));
            let expiration_time = Some((context.client.now() + TEMP_TABLE_LIFE).timestamp_millis());
            progress.temp_table = Some(table.clone());
            match context.client.create_table(&table, &TableSpec { expiration_time, ..TableSpec::default() }).await {
                Err(error) if !error.is_duplicate() => return Err(Error::from(error).remedy(remedy)),
                _ => {
                    context.notice(format_args!("the result is large, so it goes through the temporary table {table}"))
                }
            }
            let destination = Some(Destination::new(table, WriteDisposition::WriteTruncate));
            Ok(run_job(context, plan, QueryJob { destination, ..QueryJob::new(statement) }).await?)
        }
        outcome => outcome.map_err(|error| explain(plan, error)),
    }
}

/// The tasks that fetch a finished query's rows.
pub async fn tasks(context: &Context, plan: &mut Plan, job: Job, progress: &mut Progress) -> Result<Tasks> {
    let (result, rows) = context.client.result_shape(&job.reference).await.map_err(lapsed)?;
    let users_query = progress.schema.fields.is_empty();
    if users_query {
        progress.schema = result.clone();
    }
    if let Some(changed) = job.rows_written {
        context.meter.rows_changed.add(changed);
        return Ok(Tasks::new(Carrier::Pages { job: job.reference, rows: 0 }, [], 0));
    }
    // Only REST carries every INTERVAL.
    let worth_a_session =
        rows > if users_query { ONE_PAGE_OF_ROWS } else { 0 } && !result.any(|f| f.ty == Type::Interval);
    if let Some(table) = job.destination.filter(|_| worth_a_session && plan.may_stream) {
        let ordered = matches!(plan.subject, Subject::Statements { ordered: true, .. });
        match context.client.create_read_session(&storage::request(context, plan, table, ordered)).await {
            Ok(session) => {
                let bytes = if progress.temp_table.is_some() { session.estimated_bytes } else { 0 };
                context.check_cost("reading the temporary table", bytes)?;
                return Ok(Tasks { expected_rows: rows, unbilled_bytes: bytes, ..storage::tasks(session) });
            }
            Err(error) if storage::fall_back(context, plan, &error) => {}
            Err(error) => return Err(lapsed(error)),
        }
    }
    Ok(Tasks::new(Carrier::Pages { job: job.reference, rows }, (rows > 0).then(String::new), rows))
}

/// Fetches rows `start..end` several pages at a time, and hands them out in order.
pub async fn read_pages(
    context: &Context,
    job: &JobRef,
    schema: &Arc<Schema>,
    (start, end): (u64, u64),
    at_once: usize,
    outlet: &Outlet,
) -> Result<(), Failure> {
    // The service cuts a page short at its size limit, so a span can take several requests.
    let fetch = |mut from: u64, until: u64| async move {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while from < until {
            let (page, schema) =
                (context.client.row_page(RowSource::Job(job), from, until - from).await?, schema.clone());
            bytes += page.len();
            let batch = pool::run(move || decode_rest_page(&page, &schema)).await?;
            if !(1..=until - from).contains(&(batch.num_rows() as u64)) {
                return Err(Error::failed(format!(
                    "job {job} sent {} rows for rows {from} to {until}",
                    batch.num_rows()
                ))
                .into());
            }
            from += batch.num_rows() as u64;
            batches.push(batch);
        }
        Ok::<_, Failure>((batches, bytes))
    };
    let trial_end = end.min(start + 100);
    let trial = fetch(start, trial_end).await?;
    let step = (PAGE_BYTES * (trial_end - start) as usize / trial.1.max(1)).max(1);
    let spans = (trial_end..end).step_by(step).map(|from| fetch(from, end.min(from + step as u64)));
    let mut pages = stream::once(future::ok(trial)).chain(stream::iter(spans).buffered(at_once)).boxed();
    while let Some(page) = pages.next().await {
        for batch in page?.0 {
            outlet.slot(context, size_of_rows(&batch)).await?.fill(future::ok(batch).boxed());
        }
    }
    Ok(())
}
