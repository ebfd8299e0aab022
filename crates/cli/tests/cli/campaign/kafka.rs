//! The Kafka sink, restarted until its group has reached the end of two partitions that grow meanwhile.

use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use super::{
    to_table::{GCS, INSERT, STAGED, STORAGE},
    trial::Trial,
    trouble::{Exposure, Operations},
    world::{self, Row, assert_one_of, distinct, ordered, table_rows, upserted},
};
use crate::kafka_bed::{KafkaBed, with};

const RUN: &str = "kafka sink.json --worker worker.properties";
const STAGED_FILES: &str = "gs://lake/in/";

pub fn play(trial: &mut Trial) {
    let (cluster, upserts) = (KafkaBed::new(&[("t", 2)]), trial.one_in(3));
    let (method, operations) = method(trial, upserts);
    configure(trial, &cluster, &method);
    let may_repeat = !upserts && method["useInsertAll"] == "true";
    let (mut rng, mut logs) = (trial.rng.fork(), [Vec::new(), Vec::new()]);
    trial.expose(&Exposure { operations, is_endless: true, ..Exposure::default() });

    let offsets = || [0, 1].map(|partition| cluster.committed("t", partition).0.unwrap_or(0) as usize);
    for round in 0.. {
        if round < 3 {
            produce(&cluster, &mut logs, world::rows(&mut rng, round * 4..round * 4 + 6, 0));
        }
        let is_drained = || offsets() == logs.each_ref().map(Vec::len);
        trial.attempt_until(RUN, &is_drained);
        // The offsets are read first, since a dead owner's rows may still be landing.
        let (offsets, found) = (offsets(), table_rows(&trial.bed, "t"));
        let (safe, sent) = ([&logs[0][..offsets[0]], &logs[1][..offsets[1]]].concat(), logs.concat());
        if upserts {
            assert_one_of(&found, &[&upserted(found.clone())]);
        } else {
            let expected = ordered(sent.iter().filter(|row| safe.contains(row) || found.contains(row)).cloned());
            assert_one_of(&if may_repeat { distinct(found.clone()) } else { found.clone() }, &[&expected]);
        }
        if safe.len() == sent.len() {
            break;
        }
    }
    trial.settle();
    let found = table_rows(&trial.bed, "t");
    let expected = if upserts { upserted(logs.concat()) } else { ordered(logs.concat()) };
    assert_one_of(&if may_repeat { distinct(found) } else { found }, &[&expected]);
    world::assert_nothing_stays(trial);
    if !world::files(&trial.bed, STAGED_FILES).is_empty() {
        trial.events.push("staged files waited for a later run".into());
        trial.bed.advance_hours(8 * 24);
        trial.calm_down();
        produce(&cluster, &mut logs, world::rows(&mut rng, [98, 99], 0));
        trial.attempt_until(RUN, &|| offsets() == logs.each_ref().map(Vec::len));
        assert_eq!(world::files(&trial.bed, STAGED_FILES), [""; 0], "these would stay for ever");
    }
}

fn method(trial: &mut Trial, upserts: bool) -> (Value, Operations) {
    let (keys, operations) = match trial.rng.u8(..5) {
        0 | 1 => (json!({"commitInterval": "20"}), &STORAGE[..3]),
        2 => (json!({"useStorageWriteApi": "true", "enableBatchMode": "true", "commitInterval": "1"}), STORAGE),
        3 => (json!({"gcsBucketName": "lake", "gcsFolderName": "in", "batchLoadIntervalSec": "1"}), GCS),
        _ => (json!({"useInsertAll": "true"}), INSERT),
    };
    let merging = json!({"upsertEnabled": "true", "kafkaKeyFieldName": "key", "mergeIntervalMs": "100"});
    if upserts { (with(&keys, merging), [operations, STAGED].concat()) } else { (keys, operations.into()) }
}

fn configure(trial: &mut Trial, cluster: &KafkaBed, method: &Value) {
    // Without this, the outcome of a stream that two owners inherit is documented to be unknown.
    trial.bed.set(json!({"repeat_finalize": true}));
    let sink = json!({"name": "sink", "topics": "t", "project": "p", "defaultDataset": "d", "keyfile": "key.json"});
    trial.bed.write("sink.json", with(&sink, method.clone()).to_string());
    trial.story.push(format!("method: {method}"));
    let worker = format!(
        "bootstrap.servers={}
         listeners=
         key.converter=org.apache.kafka.connect.json.JsonConverter
         key.converter.schemas.enable=false
         value.converter=org.apache.kafka.connect.json.JsonConverter
         value.converter.schemas.enable=false
         consumer.auto.offset.reset=earliest
         consumer.session.timeout.ms=2000
         consumer.heartbeat.interval.ms=200
         consumer.fetch.max.wait.ms=50",
        cluster.cluster().bootstrap_servers()
    );
    trial.bed.write("worker.properties", worker);
}

/// A key keeps to its partition.
fn produce(cluster: &KafkaBed, logs: &mut [Vec<Row>; 2], rows: Vec<Row>) {
    for row in rows {
        let (partition, key, value) = (row.0 % 2, json!({"id": row.0}).to_string(), world::to_json(&row).to_string());
        cluster.send([BaseRecord::to("t").partition(partition as i32).key(key.as_bytes()).payload(value.as_bytes())]);
        logs[partition as usize].push(row);
    }
}
