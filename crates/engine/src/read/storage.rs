//! The Storage Read path.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use bqferry_client::{ApiError, GrantOn, ReadRequest, ReadSession, grant_command};
use bqferry_formats::decode::ReadSessionDecoder;
use bqferry_model::{Error, Result, Schema, TableRef};
use futures::FutureExt;

use super::{
    Plan, ReadVia,
    plan::Subject,
    progress::{Carrier, Task, Tasks},
    query,
    reader::{Failure, Outlet},
};
use crate::{Context, files::size_of_rows, pool, sql};

/// The HTTP/2 window of a stream: enough for 25 MB/s at a round trip of 50 ms.
const WINDOW: u32 = 5 << 19;
/// A stream holds its window, the reply that it is receiving and the one that waits to be decoded.
const MEMORY_PER_STREAM: usize = 7 << 20;
const FEW_ROWS: u64 = 100_000;

/// How many streams the memory budget has room for. Reads that run side by side must share them.
pub fn streams_in_budget(context: &Context) -> usize {
    (context.budget.for_source() / MEMORY_PER_STREAM).clamp(1, 1000)
}

pub fn streams_at_once(context: &Context, plan: &Plan) -> usize {
    plan.conduct.most_streams.unwrap_or(usize::MAX).clamp(1, streams_in_budget(context))
}

/// Asks for no more streams than will be read at once, because the server closes those that wait too long.
pub fn request(context: &Context, plan: &Plan, table: TableRef, one_stream: bool) -> ReadRequest {
    let streams = if one_stream { 1 } else { streams_at_once(context, plan) as u32 };
    ReadRequest {
        max_streams: streams,
        preferred_min_streams: streams,
        ..ReadRequest::new(plan.project(context), table)
    }
}

/// Opens a session on the plan's table. `None` means that the plan has been changed to read by query.
pub async fn open_table(context: &Context, plan: &mut Plan) -> Result<Option<ReadSession>> {
    let Subject::Table { facts, conditions } = plan.subject.clone() else { return Ok(None) };
    let one_stream = conditions.is_empty() && plan.options.rows.limit.is_some_and(|limit| limit <= FEW_ROWS);
    let mut request = request(context, plan, facts.table.clone(), one_stream);
    if plan.schema.fields.len() < facts.columns.fields.len() {
        request.fields = plan.schema.fields.iter().map(|field| field.name.clone()).collect();
    }
    (request.restriction, request.snapshot_micros) = (sql::all(conditions), plan.snapshot);
    let mut session = context.client.create_read_session(&request).await;
    if plan.needs_snapshot && session.as_ref().is_ok_and(|session| session.snapshot_micros.is_none()) {
        request.snapshot_micros = Some(query::now(context, plan).await?);
        session = context.client.create_read_session(&request).await;
    }
    match session {
        Ok(session) => Ok(Some(session)),
        Err(error) if error.needs_partition_filter() => Err(facts.explain_partition_filter(error.into())),
        Err(error) if fall_back(context, plan, &error) => Ok(None),
        Err(error) if request.restriction.is_some() && error.status == 400 && !error.is_invalid_snapshot() => {
            Err(Error::from(error).remedy("check --where; one with a subquery needs --read-via query"))
        }
        Err(error) => Err(error.into()),
    }
}

/// Changes the plan to do without Storage Read, and says so, if that cures the error and the user lets us choose.
pub fn fall_back(context: &Context, plan: &mut Plan, error: &ApiError) -> bool {
    let denied = error.is_denied() && error.permission().is_none_or(|name| name.starts_with("bigquery.readsessions."));
    if plan.via == ReadVia::Storage || !plan.may_stream || !(denied || error.is_unreadable_by_storage()) {
        return false;
    }
    let instead =
        if plan.via == ReadVia::Auto { "by query, which costs more" } else { "in REST pages, which is slower" };
    if denied {
        const ROLE: &str = "roles/bigquery.readSessionUser";
        let (account, project) = (context.client.account(), plan.project(context));
        context.notice(format_args!(
            "{} may not use the Storage Read API in project {project}, so {} is read {instead}. BigQuery said: {} \
             To grant {ROLE}: {}",
            account.as_deref().unwrap_or("this account"),
            plan.name(),
            error.message,
            grant_command(ROLE, account.as_deref(), GrantOn::Project(project)),
        ));
    } else {
        context.notice(format_args!(
            "{} is read {instead}, because Storage Read refused it: {}",
            plan.name(),
            error.message
        ));
    }
    (plan.may_stream, plan.via) = (!denied && plan.via == ReadVia::Auto, ReadVia::Query);
    true
}

pub fn tasks(session: ReadSession) -> Tasks {
    let carrier = Carrier::Streams { arrow_schema: STANDARD.encode(&session.schema) };
    Tasks { unbilled_bytes: session.estimated_bytes, ..Tasks::new(carrier, session.streams, session.estimated_rows) }
}

/// The rest of a session that another program opened, if it still lives and has the plan's columns.
pub async fn adopt(context: &Context, plan: &Plan, open: Vec<Task>) -> Result<Tasks> {
    let mut arrow_schema = String::new();
    if let Some(first) = open.first() {
        let mut stream = context.client.read_rows(&first.name, 0, WINDOW);
        stream.next().await?;
        let sent = stream.schema().ok_or_else(|| Error::invalid("its first stream sent no schema"))?;
        let decoder = ReadSessionDecoder::new(sent, &plan.schema)?;
        if let Some(field) = plan.schema.fields.iter().find(|field| !decoder.is_sent(&field.name)) {
            return Err(Error::invalid(format!("its session lacks the column `{}`", field.name)));
        }
        arrow_schema = STANDARD.encode(sent);
    }
    Ok(Tasks { carrier: Carrier::Streams { arrow_schema }, open, expected_rows: 0, unbilled_bytes: 0 })
}

/// Reads the streams of one session.
pub struct Streams {
    decoder: ReadSessionDecoder,
    /// Of the latest reply, once decoded: the best guess for the next.
    bytes_per_row: AtomicUsize,
}

impl Streams {
    pub fn new(arrow_schema: &str, schema: &Schema) -> Result<Self> {
        let arrow_schema = STANDARD.decode(arrow_schema).map_err(Error::failed)?;
        Ok(Self { decoder: ReadSessionDecoder::new(&arrow_schema, schema)?, bytes_per_row: AtomicUsize::new(0) })
    }

    pub async fn read(self: Arc<Self>, context: &Context, task: &Task, outlet: &Outlet) -> Result<(), Failure> {
        let mut stream = context.client.read_rows(&task.name, task.offset, WINDOW);
        while let Some((message, rows)) = stream.next().await? {
            let decoded_size = (self.bytes_per_row.load(Relaxed) * rows as usize).max(message.len() * 2);
            let slot = outlet.slot(context, message.len() + decoded_size).await?;
            let streams = self.clone();
            let decode = move || {
                let batch = streams.decoder.decode(message)?;
                if batch.num_rows() as u64 != rows {
                    return Err(Error::failed(format!("a reply counts {rows} rows and holds {}", batch.num_rows())));
                }
                streams.bytes_per_row.store(size_of_rows(&batch).div_ceil(batch.num_rows()), Relaxed);
                Ok(batch)
            };
            slot.fill(pool::run(decode).boxed());
        }
        Ok(())
    }
}
