//! Resumable uploads, for load jobs and Cloud Storage objects alike.

use crate::bigquery::jobs;
use crate::error::{Error, Result};
use crate::faults::{Fault, Kind};
use crate::gcs::NewObject;
use crate::rest::{self, Call, Reply};
use crate::state::{Caller, DAY, Shared, fresh_id};
use serde_json::Value;
use std::sync::Arc;

const CHUNK_UNIT: usize = 256 << 10;
const LIFETIME: i64 = 7 * DAY;

enum Target {
    Job { project: String, resource: Value },
    Object(NewObject),
}

pub struct Upload {
    caller: Caller,
    target: Target,
    started: i64,
    discard: bool,
    received: usize,
    bytes: Vec<u8>,
    outcome: Option<Result<Value>>,
}

pub fn start(call: &Call) -> Result<Reply> {
    let caller = call.caller.clone();
    let name = &call.names[0];
    let (target, path) = if call.json.get("configuration").is_some() {
        jobs::admit(&caller, name, &call.json)?;
        (
            Target::Job { project: name.clone(), resource: call.json.clone() },
            format!("bigquery/v2/projects/{name}/jobs"),
        )
    } else {
        (Target::Object(NewObject::from_call(call)?), format!("storage/v1/b/{name}/o"))
    };
    let (id, state) = (fresh_id(), &call.caller.state);
    let discard = caller.settings().discard && matches!(target, Target::Job { .. });
    let upload =
        Upload { caller, target, started: state.now(), discard, received: 0, bytes: Vec::new(), outcome: None };
    state.uploads.lock().insert(id.clone(), Arc::new(Shared::new(upload)));
    let origin = call.header("host").map_or(state.url.clone(), |host| format!("http://{host}"));
    Ok(rest::reply(200, &[("location", &format!("{origin}/upload/{path}?uploadType=resumable&upload_id={id}"))], ""))
}

pub fn is_status_query(call: &Call) -> bool {
    call.media.is_empty() && call.header("content-range").is_some_and(|range| range.ends_with("*/*"))
}

/// Where the chunk starts, if it has bytes, and the upload's size, if that is known.
fn content_range(call: &Call) -> Result<(Option<usize>, Option<usize>)> {
    let Some(header) = call.header("content-range") else { return Ok((Some(0), Some(call.media.len()))) };
    let parse = || {
        let (span, total) = header.trim_start_matches("bytes ").split_once('/')?;
        let total = if total == "*" { None } else { Some(total.parse().ok()?) };
        if span == "*" {
            return call.media.is_empty().then_some((None, total));
        }
        let (first, last) = span.split_once('-')?;
        let (first, last) = (first.parse::<usize>().ok()?, last.parse::<i128>().ok()?);
        (last.checked_add(1)? == first.checked_add(call.media.len())? as i128).then_some((Some(first), total))
    };
    parse().ok_or_else(|| {
        Error::invalid(format!("Content-Range {header:?} does not describe a body of {} bytes", call.media.len()))
    })
}

pub fn receive(call: &Call, fault: Option<&Fault>) -> Result<Reply> {
    let state = &call.caller.state;
    let upload = state.uploads.lock().get(call.text("upload_id").unwrap_or_default()).cloned();
    let upload = upload.ok_or_else(|| Error::not_found("No such upload"))?;
    let mut upload = upload.lock();
    if state.now() > upload.started + LIFETIME {
        return Err(Error::new(410, "gone", "The upload has expired"));
    }
    if upload.outcome.is_none() {
        let (first, total) = content_range(call)?;
        let kept = fault.filter(|fault| fault.kind == Kind::Partial);
        let kept = kept.map(|fault| fault.bytes.unwrap_or(call.media.len() / 2 / CHUNK_UNIT * CHUNK_UNIT));
        let first = first.unwrap_or(upload.received);
        upload.add(first, &call.media, total, kept)?;
        if total == Some(upload.received) {
            upload.finish();
        }
    }
    match (&upload.outcome, upload.received) {
        (Some(outcome), _) => outcome.clone().map(rest::ok),
        (None, 0) => Ok(rest::reply(308, &[], "")),
        (None, received) => Ok(rest::reply(308, &[("range", &format!("bytes=0-{}", received - 1))], "")),
    }
}

impl Upload {
    fn add(&mut self, first: usize, chunk: &[u8], total: Option<usize>, kept: Option<usize>) -> Result<()> {
        let (received, end) = (self.received, first + chunk.len());
        if first > received {
            return Err(Error::invalid(format!(
                "The chunk starts at byte {first}, but only {received} bytes were received"
            )));
        }
        if let Some(total) = total.filter(|total| *total < end.max(received)) {
            return Err(Error::invalid(format!("The upload is longer than its stated size of {total} bytes")));
        }
        if total != Some(end) && !chunk.len().is_multiple_of(CHUNK_UNIT) && !end.is_multiple_of(CHUNK_UNIT) {
            let length = chunk.len();
            return Err(Error::invalid(format!(
                "Every chunk but the last must be a multiple of {CHUNK_UNIT} bytes, not {length}"
            )));
        }
        let fresh = chunk.get(received - first..kept.unwrap_or(usize::MAX).min(chunk.len())).unwrap_or_default();
        self.received += fresh.len();
        if self.discard {
            self.caller.count(|stats| stats.bytes_discarded += fresh.len());
        } else {
            self.bytes.extend_from_slice(fresh);
        }
        Ok(())
    }

    fn finish(&mut self) {
        let bytes = std::mem::take(&mut self.bytes).into();
        self.outcome = Some(match &self.target {
            Target::Job { project, resource } => {
                jobs::submit(&self.caller, project, resource.clone(), Some(bytes)).map(|job| job.first_reply())
            }
            Target::Object(object) => object.store(&self.caller, bytes),
        });
    }
}
