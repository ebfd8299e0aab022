use std::sync::{Arc, Mutex};

use bqferry_client::{Client, Credentials, Endpoints, Settings, Table};
use bqferry_engine::{Budget, Context};
use bqferry_model::fuzz;
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

use super::{Fitted, Fitter, Shaper};
use crate::{
    batch::{Batch, Partition, Record},
    config::{Connector, Worker, connector_from_json},
    delivery::Sink,
};

const OBJECT: &str = r#"{"id":1,"at":"2024-01-31 01:02:03","ms":1706662923000,"price":2.50,"home":{"zip":"5"},"tags":["a"],"pairs":{"k":1}}"#;
const ENVELOPE: &str = r#"{"schema":{"type":"struct","fields":[{"field":"id","type":"int32"},
    {"field":"ms","type":"int64","name":"org.apache.kafka.connect.data.Timestamp","optional":true},
    {"field":"price","type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}},
    {"field":"at","type":"string","default":"2024-01-31 01:02:03"},{"field":"tags","type":"array","items":{"type":"float"}},
    {"field":"pairs","type":"map","keys":{"type":"int8"},"values":{"type":"boolean"}}]},
    "payload":{"id":1,"ms":1706662923000,"price":"APo=","tags":[1.5],"pairs":[[1,true]]}}"#;
const CHANGE: &str =
    r#"{"before":null,"after":{"id":1,"at":"2024-01-31 01:02:03"},"op":"c","ts_ms":5,"source":{"table":"t"}}"#;
const AVRO: &str = r#"{"type":"record","name":"R","namespace":"n","fields":[{"name":"id","type":"long"},
    {"name":"s","type":["null","string"]},{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
    {"name":"day","type":{"type":"int","logicalType":"date"}},{"name":"e","type":{"type":"enum","name":"E","symbols":["A","B"]}},
    {"name":"es","type":{"type":"array","items":"E"}},{"name":"m","type":{"type":"map","values":["null","int","boolean"]}},
    {"name":"f","type":{"type":"fixed","name":"F","size":2}},{"name":"at","type":{"type":"long","logicalType":"timestamp-micros"}}]}"#;
const PROTOBUF: &str = r#"syntax = "proto3"; import "google/protobuf/timestamp.proto";
    message R { sint64 id = 1; optional string s = 2; repeated int32 ns = 3; message I { E e = 1; } I inner = 4;
    oneof either { bool b = 5; I i = 6; } map<string, int32> m = 7; google.protobuf.Timestamp at = 8; enum E { A = 0; } }"#;
const JSON_SCHEMA: &str = r##"{"type":"object","required":["id"],"definitions":{"z":{"type":["string","null"]}},"properties":{
    "id":{"type":"integer"},"price":{"oneOf":[{"type":"number"},{"type":"string"}]},"tags":{"type":"array","items":{"enum":["a"]}},
    "home":{"allOf":[{"properties":{"zip":{"$ref":"#/definitions/z"}}}]},"pairs":{},"late":{"type":"boolean","default":true}}}"##;

/// Each converter with the kind and text of a schema, and a payload after its id.
const REGISTERED: [(&str, &str, &str, &[u8]); 3] = [
    ("AvroConverter", "AVRO", AVRO, b"\x02\x02\x04hi\x04\x00\xfa\x14\x02\x04\x00\x02\x00\x02\x02k\x02\x06\x00xy\x80\x01"),
    (
        "ProtobufConverter",
        "PROTOBUF",
        PROTOBUF,
        b"\x00\x08\x02\x12\x02hi\x1a\x02\x01\x02\x22\x02\x08\x00\x28\x01\x3a\x05\x0a\x01k\x10\x03\x42\x04\x08\x05\x10\x00",
    ),
    ("JsonSchemaConverter", "JSON", JSON_SCHEMA, OBJECT.as_bytes()),
];

/// Settings beside the usual ones, with a record that they take.
fn connectors() -> Vec<(String, &'static str)> {
    let chain = json!({
        "transforms": "t,c,f,i,r,m", "kafkaDataFieldName": "kafka", "sanitizeFieldNames": "true",
        "transforms.t.type": "TimestampConverter$Value", "transforms.t.field": "at",
        "transforms.t.target.type": "Timestamp", "transforms.t.format": "yyyy-MM-dd' 'HH:mm:ss",
        "transforms.c.type": "Cast$Value", "transforms.c.spec": "id:float32,ms:string",
        "transforms.f.type": "Flatten$Value", "transforms.f.delimiter": "_",
        "transforms.i.type": "InsertField$Value", "transforms.i.offset.field": "o!",
        "transforms.r.type": "ReplaceField$Value", "transforms.r.renames": "ms:millis", "transforms.r.exclude": "tags,pairs",
        "transforms.m.type": "RegexRouter", "transforms.m.regex": "(t)(.*)", "transforms.m.replacement": "$1_x",
    });
    let unwrap = json!({
        "transforms": "u,k,d", "transforms.u.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.u.add.fields": "op,source.table", "transforms.k.type": "ValueToKey", "transforms.k.fields": "id",
        "transforms.d.type": "TimestampRouter", "transforms.d.timestamp.format": "yyyyMMdd",
        "kafkaKeyFieldName": "key", "upsertEnabled": "true", "mergeIntervalMs": "1000",
    });
    let mut all = vec![(json!({}), OBJECT), (json!({}), ENVELOPE), (chain.clone(), OBJECT), (chain, ENVELOPE)];
    all.push((unwrap, CHANGE));
    all.into_iter().map(|(keys, record)| (keys.to_string(), record)).collect()
}

fn connector(keys: &[u8]) -> Option<Connector> {
    let usual = [("name", "n"), ("topics", "t"), ("project", "p"), ("defaultDataset", "d"), ("bootstrap.servers", "k")];
    let worker = Worker::load(None, usual.map(|(name, value)| (name.into(), value.into())).into()).unwrap();
    Some(worker.define(connector_from_json(keys).ok()?).ok()?.connector)
}

/// Nothing here calls BigQuery or Kafka.
fn context() -> Context {
    let client = Client::new(Credentials::default(), Endpoints::emulator("127.0.0.1:0").unwrap(), Settings::default());
    Context::new(client.unwrap(), Budget::DEFAULT, Arc::new(|_| ()))
}

/// Which of the records become rows of a new table. None may be both a row and a failure, or either twice.
fn rows(shaper: &Shaper, runtime: &Runtime, values: &[&[u8]]) -> Vec<u32> {
    let (steps, partition, mut batch) = (&shaper.steps, Partition { topic: "t".into(), number: 0 }, Batch::default());
    for (offset, &value) in (0..).zip(values) {
        batch.push(Record {
            partition: &partition,
            offset,
            timestamp: Some(1),
            key: None,
            value: Some(value),
            headers: &[],
        });
    }
    let schemas = runtime.block_on(steps.converters.fetch_schemas(&batch)).unwrap();
    let Ok((routed, failures)) = steps.route(&batch, &schemas).inspect_err(|error| assert!(error.needs_user())) else {
        return Vec::new();
    };
    let (mut rows, mut failed) = (Vec::new(), Vec::from_iter(failures.iter().map(|failure| failure.index)));
    for (name, groups) in routed {
        let mut table = None::<Table>;
        for round in 0.. {
            assert!(round < 5, "the table never fits");
            let (fitted, flaws) = Fitter::new(&steps.settings, &batch).fit(&groups, table.as_ref()).unwrap();
            match fitted {
                Fitted::Wanted(wanted) => {
                    wanted.schema.check().unwrap();
                    table = serde_json::from_value(json!({"tableReference": name, "schema": wanted.schema})).unwrap();
                    continue;
                }
                Fitted::Rows { indexes, .. } => rows.extend(indexes),
                Fitted::Nothing => {}
            }
            failed.extend(flaws.iter().map(|(index, _)| index));
            break;
        }
    }
    for index in 0..values.len() as u32 {
        let times = rows.iter().chain(&failed).filter(|&&found| found == index).count();
        let may_be_null = values[index as usize].windows(4).any(|word| word == b"null")
            || values[index as usize].trim_ascii().is_empty();
        assert!(times == 1 || (times == 0 && may_be_null), "record {index} is there {times} times");
    }
    rows
}

/// A registry on loopback that has one schema under every id, and a connector that uses it.
fn with_registry(runtime: &Runtime, converter: &str, entry: Arc<Mutex<Value>>) -> Shaper {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let registry = axum::Router::new().fallback(move || async move { entry.lock().unwrap().to_string() });
    runtime.spawn(axum::serve(listener, registry).into_future());
    let keys = json!({"value.converter": converter, "value.converter.schema.registry.url": url});
    Shaper::new(&context(), &connector(keys.to_string().as_bytes()).unwrap()).unwrap()
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn framed(id: u32, payload: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), payload].concat()
}

#[test]
fn registered_payloads() {
    let runtime = runtime();
    for (converter, kind, schema, payload) in REGISTERED {
        let shaper = with_registry(&runtime, converter, Arc::new(json!({"schemaType": kind, "schema": schema}).into()));
        let good = framed(1, payload);
        fuzz::bytes(500, &[&good], |input| {
            let rows = rows(&shaper, &runtime, &[&good, input, &good]);
            assert!(rows.contains(&0) && rows.contains(&2));
            rows.contains(&1)
        });
    }
}

#[test]
fn registered_schemas() {
    let (runtime, ids) = (runtime(), Mutex::new(0..));
    for (converter, kind, schema, payload) in REGISTERED {
        let entry = Arc::new(Mutex::default());
        let shaper = with_registry(&runtime, converter, entry.clone());
        fuzz::text(500, &[schema], |schema| {
            *entry.lock().unwrap() = json!({"schemaType": kind, "schema": schema});
            let id = ids.lock().unwrap().next().unwrap();
            !rows(&shaper, &runtime, &[&framed(id, payload)]).is_empty()
        });
    }
}

#[test]
fn json_through_transforms() {
    let runtime = runtime();
    for (keys, good) in connectors() {
        let shaper = Shaper::new(&context(), &connector(keys.as_bytes()).unwrap()).unwrap();
        fuzz::bytes(150, &[good], |input| {
            let rows = rows(&shaper, &runtime, &[good.as_bytes(), input]);
            rows.contains(&0) && rows.contains(&1)
        });
    }
}

#[test]
fn connector_configs() {
    let delivery = json!({
        "useStorageWriteApi": "true", "enableBatchMode": "true", "commitInterval": "60", "partitionExpirationMs": "1000",
        "errors.tolerance": "all", "errors.deadletterqueue.topic.name": "dead", "consumer.override.fetch.max.wait.ms": "5",
        "consumer.override.security.protocol": "SASL_PLAINTEXT", "consumer.override.sasl.mechanism": "PLAIN",
        "consumer.override.sasl.jaas.config": r#"a.PlainLoginModule required username="u" password='p\'q';"#,
    });
    let samples: Vec<String> = connectors().into_iter().map(|(keys, _)| keys).chain([delivery.to_string()]).collect();
    let (runtime, context) = (runtime(), context());
    fuzz::bytes(1000, &samples[2..], |keys| {
        let Some(connector) = connector(keys) else { return false };
        let checked = Sink::new(context.clone(), connector.clone());
        if checked.inspect_err(|error| assert!(error.needs_user(), "{error}")).is_err() {
            return false;
        }
        rows(&Shaper::new(&context, &connector).unwrap(), &runtime, &[OBJECT, ENVELOPE, CHANGE].map(str::as_bytes));
        true
    });
}

/// Mutants are seldom this deep or this repetitive.
#[test]
fn a_schema_or_a_datum_that_explodes_fails_its_record() {
    let arrays = |inner: String| format!("{}{inner}{}", r#"{"type":"array","items":"#.repeat(100), "}".repeat(100));
    let definitions = (0..60).map(|n| format!(r#""{n}":{}"#, arrays(format!(r##"{{"$ref":"#/d/{}"}}"##, n + 1))));
    let record =
        |n: usize, ty: String| format!(r#"{{"type":"record","name":"R{n}","fields":[{{"name":"f","type":{ty}}}]}}"#);
    let records = (0..60).map(|n| record(n, arrays(format!(r#""R{}""#, n + 1))));
    let nothings = record(0, r#"{"type":"array","items":{"type":"array","items":"null"}}"#.into());
    // 50,000 arrays, each of 8,000 items that take no bytes.
    let many = [&b"\xa0\x8d\x06"[..], &b"\x80\x7d\x00".repeat(50_000), &[0; 9000]].concat();
    let runtime = runtime();
    for (converter, schema, payload) in [
        (0, format!("[{}]", records.collect::<Vec<_>>().join(",")), &b""[..]),
        (0, nothings, &many),
        (1, format!("{}{}", "message M {".repeat(20_000), "}".repeat(20_000)), b"\0"),
        (2, format!(r##"{{"$ref":"#/d/0","d":{{{}}}}}"##, definitions.collect::<Vec<_>>().join(",")), b"[]"),
    ] {
        let (converter, kind, ..) = REGISTERED[converter];
        let shaper = with_registry(&runtime, converter, Arc::new(json!({"schemaType": kind, "schema": schema}).into()));
        assert_eq!(rows(&shaper, &runtime, &[&framed(1, payload)]), [0; 0]);
    }
}
