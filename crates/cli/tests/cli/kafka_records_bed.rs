//! The Kafka sink's records module without a broker: batches in, rows and tables out.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use bqferry_client::{Client, Credentials, Endpoints, Settings};
use bqferry_engine::{Budget, Context};
use bqferry_formats::encode::{JsonDialect, JsonEncoder};
use bqferry_kafka::{
    batch::{Batch, Header, Partition, Record},
    config::Connector,
    records::{Shaped, Shaper},
};
use bqferry_model::{Field, Mode, Result, Schema};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::bed::Bed;

/// 2025-03-09 08:15:30.007 UTC.
pub const RECORD_TIME: i64 = 1_741_508_130_007;

pub struct Sink {
    pub shaper: Shaper,
    pub runtime: Runtime,
}

#[derive(Clone)]
pub struct Message {
    pub topic: &'static str,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<Header>,
    pub timestamp: Option<i64>,
}

/// A record of the topic `t`.
pub fn value(bytes: impl AsRef<[u8]>) -> Message {
    Message { value: Some(bytes.as_ref().into()), ..tombstone() }
}

pub fn tombstone() -> Message {
    Message { topic: "t", key: None, value: None, headers: Vec::new(), timestamp: Some(RECORD_TIME) }
}

/// JsonConverter's envelope for a struct. The payload is text, so that its numbers keep their digits.
pub fn envelope(fields: Value, payload: &str) -> Message {
    value(format!(r#"{{"schema":{},"payload":{payload}}}"#, json!({"type": "struct", "fields": fields})))
}

impl Message {
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(key.as_ref().into()), ..self }
    }

    pub fn topic(self, topic: &'static str) -> Self {
        Self { topic, ..self }
    }
}

/// Offsets count from 10.
pub fn batch(messages: &[Message]) -> Arc<Batch> {
    let mut batch = Batch::default();
    for (offset, Message { topic, key, value, headers, timestamp }) in (10..).zip(messages) {
        let (partition, timestamp) = (&Partition { topic: (*topic).into(), number: 3 }, *timestamp);
        batch.push(Record { partition, offset, timestamp, key: key.as_deref(), value: value.as_deref(), headers });
    }
    batch.into()
}

/// A sandbox without quotas, since the tests alter tables quickly.
pub fn bed() -> Bed {
    let bed = Bed::new();
    bed.set(json!({"quotas": false}));
    bed
}

impl Sink {
    /// The settings are `key=value`, apart by white space. Without a converter, JSON may have an envelope or not.
    pub fn new(bed: &Bed, settings: &str) -> Self {
        Self::try_new(bed, settings).unwrap()
    }

    pub fn try_new(bed: &Bed, settings: &str) -> Result<Self> {
        let pairs = ["project=p", "defaultDataset=.*=d"].into_iter().chain(settings.split_whitespace());
        let properties = pairs.map(|pair| pair.split_once('=').unwrap()).collect();
        let client = Client::new(Credentials::anonymous(), Endpoints::emulator(&bed.url())?, Settings::default())?;
        let context = Context::new(client, Budget::DEFAULT, Arc::new(|_| {}));
        let shaper = Shaper::new(&context, &Connector { name: "test".into(), properties, worker: Default::default() })?;
        Ok(Self { shaper, runtime: Builder::new_current_thread().enable_all().build().unwrap() })
    }

    pub fn shape(&self, messages: &[Message]) -> Result<Shaped> {
        self.runtime.block_on(self.shaper.shape(batch(messages)))
    }

    /// What became of each record: its row as JSON, the same after `delete`, `skipped`, or a stage and its message.
    pub fn outcomes(&self, messages: &[Message]) -> Vec<String> {
        let shaped = self.shape(messages).unwrap();
        let mut outcomes = vec![None; messages.len()];
        let mut note = |index: u32, outcome| assert_eq!(outcomes[index as usize].replace(outcome), None);
        for table in &shaped.tables {
            assert!(table.indexes.is_sorted() && table.indexes.len() == table.rows.num_rows());
            let encoder = JsonEncoder::new(&table.schema.fields, JsonDialect::File);
            for (row, &index) in table.indexes.iter().enumerate() {
                let deletes = table.deletes.as_ref().is_some_and(|deletes| deletes.value(row));
                let mut text = if deletes { b"delete ".to_vec() } else { Vec::new() };
                encoder.bind(&table.rows).write_row(row, &mut text);
                note(index, String::from_utf8(text).unwrap());
            }
        }
        for failure in &shaped.failures {
            note(failure.index, format!("{}: {}", failure.stage.name(), failure.message));
        }
        outcomes.into_iter().map(|outcome| outcome.unwrap_or("skipped".into())).collect()
    }

    /// In an expected outcome, `...` stands for any text.
    #[track_caller]
    pub fn check(&self, cases: &[(Message, &str)]) {
        let outcomes = self.outcomes(&cases.iter().map(|case| case.0.clone()).collect::<Vec<_>>());
        for (index, (outcome, (_, expected))) in outcomes.iter().zip(cases).enumerate() {
            let framed = format!("<{outcome}>");
            let rest =
                format!("<{expected}>").split("...").try_fold(&*framed, |rest, part| Some(rest.split_once(part)?.1));
            assert!(rest.is_some(), "record {index}:\n     got {outcome}\nexpected {expected}");
        }
    }
}

pub fn table(bed: &Bed, name: &str) -> Value {
    bed.get(&format!("/bigquery/v2/projects/p/datasets/d/tables/{name}"))
}

/// A table's columns on one line; `!` marks REQUIRED and `[]` REPEATED.
pub fn columns(bed: &Bed, name: &str) -> String {
    fn listed(fields: &[Field]) -> String {
        let field = |field: &Field| {
            let ty = if field.ty.fields().is_empty() {
                field.ty.to_string()
            } else {
                format!("<{}>", listed(field.ty.fields()))
            };
            let mark = match field.mode {
                Mode::Nullable => "",
                Mode::Required => "!",
                Mode::Repeated => "[]",
            };
            format!("{} {ty}{mark}", field.name)
        };
        fields.iter().map(field).collect::<Vec<_>>().join(", ")
    }
    listed(&Schema::from_json(&table(bed, name)["schema"].to_string()).unwrap().fields)
}

/// A Schema Registry that serves what it is given.
pub struct Registry {
    pub url: String,
    pub state: Arc<Mutex<RegistryState>>,
}

#[derive(Default)]
pub struct RegistryState {
    pub entries: HashMap<String, Value>,
    /// The status of every reply, in place of the right one.
    pub outage: Option<u16>,
    /// The header that each request must have.
    pub authorization: Option<&'static str>,
    pub requests: usize,
}

impl Registry {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = registry.state.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<_> =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
                let path = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default();
                let mut state = state.lock().unwrap();
                state.requests += 1;
                let is_known =
                    state.authorization.is_none_or(|wanted| head.contains(&format!("authorization: {wanted}")));
                let (status, body) = match (state.outage, state.entries.get(path)) {
                    (Some(status), _) => (status, "<html></html>".into()),
                    _ if !is_known => (401, json!({"error_code": 401}).to_string()),
                    (_, Some(entry)) => (200, entry.to_string()),
                    (_, None) => (404, json!({"error_code": 40403}).to_string()),
                };
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        });
        registry
    }

    pub fn put(&self, path: &str, entry: Value) {
        self.state.lock().unwrap().entries.insert(path.into(), entry);
    }

    /// The settings for a converter of values, such as `avro.AvroConverter`.
    pub fn converter(&self, class: &str) -> String {
        format!("value.converter=io.confluent.connect.{class} value.converter.schema.registry.url={}", self.url)
    }
}

pub fn framed(id: u32, payload: &[u8]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], payload].concat()
}

/// No mangled copy of the record may panic, or change what becomes of the good copies around it.
pub fn mangle(sink: &Sink, good: &Message) {
    let expected = sink.outcomes(std::slice::from_ref(good)).remove(0);
    assert!(expected.starts_with('{'), "{expected}");
    let (mut random, mut messages) = (fastrand::Rng::with_seed(7), Vec::new());
    for _ in 0..300 {
        let mut bytes = good.value.clone().unwrap();
        for _ in 0..random.usize(1..4) {
            // An id that the registry lacks only costs a request, so the first bytes are mostly spared.
            let at = random.usize(5.min(bytes.len() - 1)..bytes.len());
            match random.u8(..5) {
                0 => bytes.truncate(at + 1),
                1 => bytes[at] = random.u8(..),
                2 => bytes[at] ^= 1 << random.u8(..8),
                3 => drop(bytes.splice(at..at, vec![0xFF; random.usize(1..12)])),
                _ => bytes.insert(at, random.choice(*b"\0\x01\x7F{}[]\",:-e9").unwrap()),
            }
        }
        messages.extend([Message { value: Some(bytes), ..good.clone() }, good.clone()]);
    }
    let outcomes = sink.outcomes(&messages);
    outcomes.iter().skip(1).step_by(2).for_each(|outcome| assert_eq!(*outcome, expected));
    assert!(outcomes.iter().filter(|outcome| outcome.starts_with("VALUE_CONVERTER")).count() > 100);
}
