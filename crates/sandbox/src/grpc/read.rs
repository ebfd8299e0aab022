//! Storage Read.

use super::api::arrow_serialization_options::CompressionCodec;
use super::api::read_session::TableReadOptions;
use super::api::read_session::table_read_options::OutputFormatSerializationOptions;
use super::replies::{Cache, Replies};
use super::{Result, Rpc, api, broken, frame_header, status, table_id, timestamp};
use crate::faults::Kind;
use crate::network::Pacer;
use crate::state::{Caller, HOUR, SECOND, fresh_id};
use arrow::array::UInt32Array;
use arrow::compute::{concat_batches, take_record_batch};
use arrow::ipc::CompressionType;
use bqferry_sandbox_sql::{Rows, Scan};
use prost::Message;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use tokio::task::block_in_place;
use tonic::Status;

const LIFETIME: i64 = 6 * HOUR;
const MAX_IDLE: i64 = HOUR;
const MAX_STREAMS: usize = 1000;
const STREAM_BYTES: u64 = 16 << 20;
const MAX_RESTRICTION_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Sessions {
    streams: HashMap<String, Stream>,
    cache: Cache,
    created: u64,
}

#[derive(Clone)]
struct Stream {
    project: String,
    expiry: i64,
    /// Gone once the session has expired.
    replies: Option<Arc<Replies>>,
    span: Range<usize>,
}

fn options(request: &api::CreateReadSessionRequest) -> TableReadOptions {
    request.read_session.as_ref().and_then(|session| session.read_options.clone()).unwrap_or_default()
}

fn snapshot(request: &api::CreateReadSessionRequest) -> Option<i64> {
    let time = request.read_session.as_ref()?.table_modifiers?.snapshot_time?;
    Some(time.seconds.saturating_mul(SECOND).saturating_add(i64::from(time.nanos / 1000)))
}

fn compression(options: &TableReadOptions) -> Option<CompressionType> {
    let Some(OutputFormatSerializationOptions::ArrowSerializationOptions(arrow)) =
        &options.output_format_serialization_options
    else {
        return None;
    };
    match arrow.buffer_compression() {
        CompressionCodec::CompressionUnspecified => None,
        CompressionCodec::Lz4Frame => Some(CompressionType::LZ4_FRAME),
        CompressionCodec::Zstd => Some(CompressionType::ZSTD),
    }
}

pub fn summary(request: &api::CreateReadSessionRequest) -> Value {
    let options = options(request);
    json!({
        "parent": request.parent, "selected_fields": options.selected_fields, "row_restriction": options.row_restriction,
        "snapshot_micros": snapshot(request), "compression": compression(&options).and_then(CompressionType::variant_name),
        "max_stream_count": request.max_stream_count, "preferred_min_stream_count": request.preferred_min_stream_count,
    })
}

fn check(
    request: &api::CreateReadSessionRequest,
    session: &api::ReadSession,
    options: &TableReadOptions,
) -> Result<()> {
    let (most, least) = (request.max_stream_count, request.preferred_min_stream_count);
    if session.data_format() != api::DataFormat::Arrow || options.sample_percentage.is_some() {
        Err(Status::unimplemented("The sandbox reads whole tables in Arrow only"))
    } else if most < 0 || least < 0 || (most > 0 && least > most) {
        Err(Status::invalid_argument("preferred_min_stream_count must lie between 0 and max_stream_count"))
    } else if options.response_compression_codec.unwrap_or(0) != 0 && compression(options).is_some() {
        Err(Status::invalid_argument("response_compression_codec cannot be combined with buffer_compression"))
    } else if options.row_restriction.len() > MAX_RESTRICTION_BYTES {
        Err(Status::invalid_argument("row_restriction is longer than 1 MB"))
    } else {
        Ok(())
    }
}

pub fn create(caller: &Caller, request: &api::CreateReadSessionRequest) -> Result<api::ReadSession> {
    let (session, options, settings) =
        (request.read_session.clone().unwrap_or_default(), options(request), caller.settings());
    let project = request
        .parent
        .strip_prefix("projects/")
        .ok_or_else(|| Status::invalid_argument("parent must be projects/P"))?;
    let id = table_id(&session.table)?;
    check(request, &session, &options)?;
    caller.require("bigquery.readsessions.create", "Project", project).map_err(status)?;
    caller.require("bigquery.tables.getData", "Table", &id).map_err(status)?;
    if !options.row_restriction.is_empty() {
        let table = format!("{}.{}.{}", id.project, id.dataset, id.table);
        caller.log_sql(json!({"kind": "row_restriction", "table": table, "sql": options.row_restriction}), &id.table);
    }
    let (catalog, compression) = (caller.catalog(), compression(&options));
    let (fields, restriction) = (options.selected_fields, options.row_restriction);
    let scan = Scan { table: id.clone(), snapshot: snapshot(request), fields, restriction, ..Scan::default() };
    let scanned =
        catalog.scan(&scan).inspect_err(|error| caller.log_refusal(&scan.restriction, error)).map_err(status)?;
    let (mut rows, is_result) = (scanned.rows, id.table.starts_with("anon") && id.dataset.starts_with('_'));
    caller.count(|stats| stats.read_bytes_billed += if is_result { 0 } else { scanned.bytes_billed });
    let (row_count, bytes) = (rows.len(), rows.logical_bytes());
    let most = Some(request.max_stream_count as usize).filter(|most| *most > 0).unwrap_or(MAX_STREAMS);

    let mut sessions = caller.state.sessions.lock();
    sessions.created += 1;
    if settings.shuffle_streams && !is_result {
        rows = shuffled(rows, sessions.created).map_err(status)?;
    }
    let even_share = (row_count / settings.read_streams.clamp(1, most)).max(1);
    let max_rows = if settings.rows_per_reply > 0 { settings.rows_per_reply.min(even_share) } else { even_share };
    let replies = sessions.cache.replies(rows, max_rows, compression);
    let count = match settings.read_streams {
        _ if row_count == 0 => 0,
        0 => (bytes.div_ceil(STREAM_BYTES) as usize)
            .max(request.preferred_min_stream_count as usize)
            .clamp(1, replies.count()),
        count => count,
    }
    .min(most);

    let location = catalog.table(&id).map_err(status)?.location.to_lowercase();
    let (name, expiry) =
        (format!("projects/{project}/locations/{location}/sessions/{}", fresh_id()), catalog.now() + LIFETIME);
    sessions
        .streams
        .values_mut()
        .filter(|stream| stream.expiry < catalog.now())
        .for_each(|stream| stream.replies = None);
    let streams = (0..count).map(|number| {
        let (name, span) = (
            format!("{name}/streams/{number}"),
            number * replies.count() / count..(number + 1) * replies.count() / count,
        );
        sessions
            .streams
            .insert(name.clone(), Stream { project: project.to_owned(), expiry, replies: Some(replies.clone()), span });
        api::ReadStream { name }
    });
    Ok(api::ReadSession {
        streams: streams.collect(),
        name,
        expire_time: Some(timestamp(expiry)),
        schema: Some(api::read_session::Schema::ArrowSchema(replies.schema_message().map_err(status)?)),
        table_modifiers: Some(api::read_session::TableModifiers {
            snapshot_time: Some(timestamp(scan.snapshot.unwrap_or(catalog.now()))),
        }),
        estimated_total_bytes_scanned: scanned.bytes_billed as i64,
        estimated_row_count: row_count as i64,
        ..session
    })
}

fn shuffled(rows: Rows, seed: u64) -> crate::error::Result<Rows> {
    let all = concat_batches(&rows.schema.arrow(), &rows.batches)?;
    let mut order: Vec<_> = (0..all.num_rows() as u32).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut order);
    Ok(Rows { batches: vec![take_record_batch(&all, &UInt32Array::from(order))?], ..rows })
}

impl Stream {
    fn live(&self, now: i64) -> Result<&Replies> {
        self.replies.as_deref().filter(|_| now <= self.expiry).ok_or_else(|| {
            let time = chrono::DateTime::from_timestamp_micros(self.expiry).unwrap_or_default();
            Status::failed_precondition(format!("request failed: session expired at {}", time.to_rfc3339()))
        })
    }
}

pub async fn rows(rpc: &Rpc, request: api::ReadRowsRequest) -> Result<()> {
    let (caller, state, name) = (&rpc.caller, &rpc.caller.state, &request.read_stream);
    let mut fault = rpc.admit("read_stream", name, json!({"offset": request.offset}));
    rpc.check_access("read_stream", name)?;
    let stream = block_in_place(|| state.sessions.lock().streams.get(name).cloned());
    let stream = stream.ok_or_else(|| Status::not_found(format!("Stream {name} was not found")))?;
    caller.require("bigquery.readsessions.getData", "Project", &stream.project).map_err(status)?;
    let replies = stream.live(state.now())?;
    let total: usize = stream.span.clone().map(|reply| replies.rows(reply)).sum();
    let offset =
        usize::try_from(request.offset).map_err(|_| Status::invalid_argument("offset must not be negative"))?;
    if offset > total {
        return Err(Status::failed_precondition(format!("request failed: offset {offset} has not been allocated yet")));
    }
    let mut schema = Some(api::read_rows_response::Schema::ArrowSchema(replies.schema_message().map_err(status)?));
    let (pacer, mut sent, mut end, mut last_read) = (Pacer::default(), 0, 0, state.now());
    for reply in stream.span.clone() {
        let start = end;
        end += replies.rows(reply);
        if end <= offset {
            continue;
        }
        if let Some(fault) = fault.take_if(|fault| fault.after_messages == sent && fault.kind != Kind::LoseReply) {
            state.faults.strike(&fault).await.map_err(broken)?;
        }
        stream.live(state.now())?;
        if state.now() - last_read > MAX_IDLE {
            return Err(Status::unavailable("The stream was closed because it was not read for an hour"));
        }
        last_read = state.now();
        let skipped = offset.saturating_sub(start);
        let cached = replies.cached(reply).filter(|_| skipped == 0);
        let rows = cached.unwrap_or_else(|| block_in_place(|| replies.encode(reply, skipped))).map_err(status)?;
        // Two encoded messages side by side read as one with the fields of both.
        let [at_response_start, at_response_end] = [start + skipped, end].map(|row| row as f64 / total as f64);
        let stats = Some(api::StreamStats {
            progress: Some(api::stream_stats::Progress { at_response_start, at_response_end }),
        });
        let extras = api::ReadRowsResponse { schema: schema.take(), stats, ..Default::default() }.encode_to_vec();
        pacer.pass(rows.len(), caller.settings().read_stream_mbps).await;
        rpc.send([&frame_header(extras.len() + rows.len())[..], &extras].concat().into()).await?;
        rpc.send(rows).await?;
        sent += 1;
    }
    match fault {
        Some(fault) => state.faults.strike(&fault).await.map_err(broken),
        None => Ok(()),
    }
}
