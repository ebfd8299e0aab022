//! The protocol's messages, other than records and states.

use std::io::{self, Write};

use bqferry_model::{Error, ErrorKind, Result};
use serde::Serialize;
use serde_json::{Value, json};

/// The engine's sentences name the command line's options. These are the connector's words for them.
const WORDING: [(&str, &str); 14] = [
    ("give --from and --until, or ", ""),
    ("; one with a subquery needs --read-via query", "; one with a subquery needs use_storage_read_api set to false"),
    (", or read only inserts with --changes=appends", ", or set update_method to cursor"),
    ("leave it out with --select, or cast it to STRING with `bqferry query`", "deselect it, or cast it in a view"),
    ("run `bqferry login`, or name a valid key file with --credentials", "put a valid key into credentials_json"),
    ("copy into a new destination, or remove this one and its state", "refresh the stream"),
    ("start afresh in a new destination", "refresh the stream"),
    ("run the command again", "sync again"),
    ("a --where", "row_filters"),
    ("--where", "row_filters"),
    ("--changes", "change_history"),
    ("--lookback", "cursor_lookback"),
    ("--cursor", "the cursor"),
    ("--job-project", "job_project_id"),
];

/// Names a stream.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Descriptor {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

impl Descriptor {
    pub fn of(named: &Value) -> Option<Self> {
        Some(Self { name: named["name"].as_str()?.into(), namespace: named["namespace"].as_str().map(String::from) })
    }
}

impl std::fmt::Display for Descriptor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.namespace.iter().try_for_each(|namespace| write!(f, "{namespace}."))?;
        f.write_str(&self.name)
    }
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages have string keys");
    line.push(b'\n');
    line
}

pub fn print(message: &Value) -> Result<()> {
    print_line(&line(message))
}

/// One write holds stdout's lock throughout, so lines never mix.
pub fn print_line(line: &[u8]) -> Result<()> {
    io::stdout().write_all(line).map_err(|cause| Error::io("cannot write to stdout", cause))
}

pub fn warn(text: &str) {
    // A closed stdout fails the next message that matters.
    let _ = print(&json!({"type": "LOG", "log": {"level": "WARN", "message": reworded(text)}}));
}

pub fn report(error: &Error, stream: Option<&Descriptor>) {
    let failure_type = match error.kind {
        _ if error.needs_user() => "config_error",
        ErrorKind::Transient => "transient_error",
        _ => "system_error",
    };
    let mut details = json!({"message": reworded(&error.to_string()), "failure_type": failure_type});
    if let Some(stream) = stream {
        details["stream_descriptor"] = json!(stream);
    }
    if print(&trace("ERROR", "error", details)).is_err() {
        let _ = writeln!(io::stderr(), "{error}");
    }
}

pub fn status(stream: &Descriptor, status: &str) -> Value {
    trace("STREAM_STATUS", "stream_status", json!({"stream_descriptor": stream, "status": status}))
}

pub fn estimate(stream: &Descriptor, rows: u64, bytes: u64) -> Value {
    let (name, namespace) = (&stream.name, &stream.namespace);
    let sizes =
        json!({"name": name, "namespace": namespace, "type": "STREAM", "row_estimate": rows, "byte_estimate": bytes});
    trace("ESTIMATE", "estimate", sizes)
}

fn trace(kind: &str, key: &str, details: Value) -> Value {
    json!({"type": "TRACE", "trace": {"type": kind, "emitted_at": now_millis(), key: details}})
}

pub fn now_millis() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

pub fn reworded(text: &str) -> String {
    WORDING.iter().fold(text.into(), |text, (ours, theirs)| text.replace(ours, theirs))
}
