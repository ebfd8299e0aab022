//! From Kafka by batch mode, loads and insertAll, and upserts by each method.

use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::BaseRecord,
};
use serde_json::{Value, json};

use crate::kafka_bed::{KafkaBed, avro, avro_long, avro_values, with};

const REPEATS: [&str; 3] = [r#"{"n":1}"#, r#"{"n":1}"#, r#"{"n":2}"#];

fn batch_mode() -> Value {
    json!({"topics": "t", "useStorageWriteApi": "true", "enableBatchMode": "true", "commitInterval": "1"})
}

fn loads() -> Value {
    json!({"topics": "t", "gcsBucketName": "stage", "gcsFolderName": "in", "batchLoadIntervalSec": "1"})
}

fn insert_all() -> Value {
    json!({"topics": "t", "useInsertAll": "true"})
}

fn upsert() -> Value {
    json!({"topics": "t", "upsertEnabled": "true", "deleteEnabled": "true", "kafkaKeyFieldName": "key", "mergeIntervalMs": "100"})
}

fn numbers(bed: &KafkaBed) -> Vec<String> {
    bed.cells("SELECT n FROM p.d.t ORDER BY n")
}

fn objects(bed: &KafkaBed) -> Vec<String> {
    let list = bed.get("/storage/v1/b/stage/o");
    list["items"].as_array().into_iter().flatten().map(|object| object["name"].as_str().unwrap().into()).collect()
}

#[test]
fn odd_values_are_exact_with_every_method() {
    let fields = json!([
        {"name": "ref", "type": "long"},
        {"name": "x", "type": "double"},
        {"name": "at", "type": {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}},
    ]);
    let converter = avro_values(vec![json!({"type": "record", "name": "r", "fields": fields})]);
    let rows = [
        (1, f64::INFINITY, 1741508130007000),
        (2, f64::NEG_INFINITY, 1741508130000042),
        (9007199254740993, f64::NAN, -1),
    ];
    for method in [json!({"topics": "t"}), batch_mode(), loads(), insert_all()] {
        let bed = KafkaBed::new(&[("t", 1)]);
        bed.produce("t", 0, &rows.map(|(id, x, at)| avro(1, &[&avro_long(id), &x.to_le_bytes(), &avro_long(at)])));
        let outcome = bed.deliver(&with(&method, converter.clone()), "t", 3);
        let expected = ["1,inf,1741508130007000", "2,-inf,1741508130000042", "9007199254740993,nan,-1"];
        assert_eq!(bed.cells("SELECT ref, CAST(x AS STRING), `at` FROM p.d.t ORDER BY ref"), expected, "{method}");
        outcome.says(&[if method == insert_all() { "at least once" } else { "exactly once" }]);
    }
}

#[test]
fn avros_decimals_and_microseconds_are_exact_with_every_method() {
    let fields = json!([
        {"name": "amt", "type": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 18}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    ]);
    let converter = avro_values(vec![json!({"type": "record", "name": "r", "fields": fields})]);
    let large = 0x0949b0f6f0023313c4499050de38f34e_u128.to_be_bytes();
    let rows = [(&large[..], 1741508130007000), (&[0], 1741508130000042), (&[0xff], -1)];
    for method in [json!({"topics": "t"}), batch_mode(), loads(), insert_all()] {
        let bed = KafkaBed::new(&[("t", 1)]);
        bed.produce("t", 0, &rows.map(|(amt, at)| avro(1, &[&avro_long(amt.len() as i64), amt, &avro_long(at)])));
        bed.deliver(&with(&method, converter.clone()), "t", 3);
        let expected = [
            "-0.000000000000000001,-1",
            "0,1741508130000042",
            "12345678901234567890.123456789012345678,1741508130007000",
        ];
        assert_eq!(bed.cells("SELECT amt, `at` FROM p.d.t ORDER BY `at`"), expected, "{method}");
    }
}

#[test]
fn a_load_names_a_new_field_or_adds_it() {
    let bed = KafkaBed::new(&[("t", 1)]);
    bed.sql("CREATE TABLE p.d.t (n INT64)");
    bed.produce("t", 0, &[r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3,"hue":"teal"}"#]);
    bed.fail(&loads()).exits(2).says(&["offset 2", "no column `hue`"]);
    bed.deliver(&with(&loads(), json!({"allowNewBigQueryFields": "true"})), "t", 3);
    assert_eq!(bed.cells("SELECT n, IFNULL(hue, '-') FROM p.d.t ORDER BY n"), ["1,-", "2,-", "3,teal"]);
}

#[test]
fn a_missing_bucket_is_created_unless_the_config_forbids_it() {
    let bed = KafkaBed::new(&[("t", 1)]);
    bed.produce("t", 0, &REPEATS);
    bed.fail(&with(&loads(), json!({"autoCreateBucket": "false"}))).exits(2).says(&["there is no bucket gs://stage"]);
    bed.deliver(&loads(), "t", 3);
    assert_eq!(numbers(&bed), ["1", "1", "2"]);
}

#[test]
fn jobs_run_in_the_keys_project_on_request() {
    for (switch, project) in [("false", "p"), ("true", "payer")] {
        let bed = KafkaBed::new(&[("t", 1)]);
        bed.produce("t", 0, &REPEATS);
        let key = bed.call("POST", "/sandbox/keys", json!({"project_id": "payer"})).to_string();
        let more = json!({"keySource": "JSON", "keyfile": key, "useCredentialsProjectId": switch});
        bed.deliver(&with(&loads(), more), "t", 3);
        assert_eq!(bed.request_bodies("jobs.insert").pop().unwrap()["jobReference"]["projectId"], project);
        assert_eq!(numbers(&bed), ["1", "1", "2"]);
    }
}

#[test]
fn batch_mode_shows_all_partitions_rows_or_none_and_a_stop_does_not_wait_for_the_interval() {
    let bed = KafkaBed::new(&[("t", 2)]);
    (0..2).for_each(|partition| bed.produce("t", partition, &REPEATS));
    // The first dies before its seal, and the second after it.
    bed.crash(&batch_mode(), json!({"operation": "AppendRows", "kind": "hold", "skip": 1}));
    bed.post("/sandbox/release", json!({"drop": true}));
    bed.crash(&batch_mode(), json!({"operation": "BatchCommitWriteStreams", "kind": "hold"}));
    assert_eq!(numbers(&bed), [""; 0]);
    bed.produce("t", 0, &[r#"{"n":3}"#]);
    let sink = bed.start(&with(&batch_mode(), json!({"commitInterval": "3600"})));
    sink.until("the records", || sink.metric("records_read_total") >= 7);
    bed.release();
    assert!(!numbers(&bed).contains(&"3".into()));
    sink.stop().succeeds();
    assert_eq!(numbers(&bed), ["1", "1", "1", "1", "2", "2", "3"]);
}

#[test]
fn a_load_that_is_done_but_failed_keeps_its_files_and_its_offsets() {
    let bed = KafkaBed::new(&[("t", 1)]);
    bed.produce("t", 0, &REPEATS);
    let quota = json!({"kind": "job_error", "reason": "quotaExceeded", "message": "limit reached", "times": 99});
    bed.fault(with(&quota, json!({"operation": "job.load"})));
    let sink = bed.start(&loads());
    sink.until("blocked", || sink.ask("GET", "/health").contains("limit reached"));
    assert_eq!((bed.committed("t", 0).0, objects(&bed).len(), numbers(&bed).len()), (Some(0), 1, 0));
    // The submission that works is answered with an error.
    bed.clear_faults();
    bed.fault(json!({"operation": "jobs.insert", "kind": "error", "after_effect": true}));
    bed.wait_for(&sink, "t", 0, 3);
    assert_eq!((numbers(&bed), objects(&bed)), (vec!["1".into(), "1".into(), "2".into()], vec![]));
}

#[test]
fn a_dead_owners_load_is_fenced_or_awaited_and_other_files_are_left_alone() {
    let bed = KafkaBed::new(&[("t", 2)]);
    bed.produce("t", 0, &[r#"{"n":1}"#, r#"{"n":2}"#]);
    bed.produce("t", 1, &[r#"{"n":3}"#]);
    let other = with(&loads(), json!({"name": "other", "topic2TableMap": "t:other"}));
    bed.crash(&other, json!({"operation": "jobs.insert", "kind": "hold"}));
    bed.post("/sandbox/release", json!({"drop": true}));
    let others_files = objects(&bed);
    assert!(others_files[0].starts_with("in/bqferry/"), "{others_files:?}");

    bed.crash(&loads(), json!({"operation": "jobs.insert", "contains": "sourceUris", "kind": "hold"}));
    let sink = bed.start(&loads());
    bed.wait_for(&sink, "t", 0, 2);
    bed.wait_for(&sink, "t", 1, 1);
    bed.release();
    bed.fault(json!({"operation": "job.load", "kind": "hold"}));
    bed.produce("t", 0, &[r#"{"n":4}"#]);
    bed.wait_until_held();
    drop(sink);
    let sink = bed.start(&loads());
    sink.until("the takeover", || sink.metric("durable_offset") > 0);
    bed.release();
    bed.wait_for(&sink, "t", 0, 3);
    assert_eq!(numbers(&bed), ["1", "2", "3", "4"]);
    assert_eq!(objects(&bed), others_files);
}

#[test]
fn only_the_listed_topics_are_loaded_and_insert_ids_name_the_topic() {
    let bed = KafkaBed::new(&[("a", 1), ("b", 1), ("t", 1)]);
    ["a", "b", "t"].iter().zip(1..).for_each(|(topic, n)| bed.produce(topic, 0, &[json!({"n": n}).to_string()]));
    bed.fault(json!({"operation": "tabledata.insertAll", "kind": "lose_reply"}));
    let more =
        json!({"topics": "a,b,t", "topic2TableMap": "a:t,b:t,t:t", "enableBatchLoad": "a", "useInsertAll": "true"});
    let sink = bed.start(&with(&loads(), more));
    ["a", "b", "t"].iter().for_each(|topic| bed.wait_for(&sink, topic, 0, 1));
    assert_eq!(numbers(&bed), ["1", "2", "3"]);
    assert_eq!(bed.get("/sandbox/stats")["jobs"]["load"], 1);
}

#[test]
fn every_method_upserts_and_deletes_in_offset_order() {
    let key = |id: i64| json!({"id": id, "shop": null}).to_string();
    let [a, b, c] = [9007199254740993, 9007199254740992, 1].map(key);
    for method in [json!({}), batch_mode(), loads(), insert_all()] {
        let bed = KafkaBed::new(&[("t", 1)]);
        bed.sql("CREATE TABLE p.d.t (n INT64 NOT NULL, key STRUCT<shop STRING, id INT64>)");
        bed.produce_keyed("t", &[(&a, r#"{"n":1}"#), (&b, r#"{"n":2}"#), (&a, r#"{"n":3}"#), (&c, r#"{"n":4}"#)]);
        let sink = bed.start(&with(&method, upsert()));
        bed.wait_for(&sink, "t", 0, 4);
        assert_eq!(numbers(&bed), ["2", "3", "4"]);
        bed.produce_keyed("t", &[(&a, ""), (&b, ""), (&b, r#"{"n":5}"#), (&c, r#"{"n":6}"#), (&key(2), "")]);
        bed.wait_for(&sink, "t", 0, 9);
        assert_eq!(bed.cells("SELECT n, key.id FROM p.d.t ORDER BY n"), ["5,9007199254740992", "6,1"], "{method}");
        assert!(!bed.tables().iter().any(|table| table.contains("staging")));
    }
}

#[test]
fn a_replay_brings_back_neither_an_old_value_nor_a_deleted_row() {
    let bed = KafkaBed::new(&[("t", 1)]);
    let (seven, eight) = (r#"{"id":7}"#, r#"{"id":8}"#);
    bed.produce_keyed("t", &[(seven, r#"{"stage":"packed"}"#), (eight, r#"{"stage":"packed"}"#)]);
    let late = OwnedHeaders::new().insert(Header { key: "late", value: Some("") });
    bed.send([BaseRecord::to("t").key(seven.as_bytes()).payload(&br#"{"stage":"delivered"}"#[..]).headers(late)]);
    bed.produce_keyed("t", &[(eight, "")]);
    bed.deliver(&upsert(), "t", 4);
    bed.commit("t", 0);
    // This run reads the first two alone: the third stops it.
    let stops = json!({
        "transforms": "cast",
        "transforms.cast.type": "org.apache.kafka.connect.transforms.Cast$Value",
        "transforms.cast.spec": "stage:int32",
        "transforms.cast.predicate": "late",
        "predicates": "late",
        "predicates.late.type": "org.apache.kafka.connect.transforms.predicates.HasHeaderKey",
        "predicates.late.name": "late",
    });
    bed.fail(&with(&upsert(), stops)).exits(2).says(&["offset 2"]);
    assert_eq!(bed.committed("t", 0).0, Some(2));
    assert_eq!(bed.cells("SELECT key.id, stage FROM p.d.t"), ["7,delivered"]);
}

#[test]
fn a_merge_that_fails_for_quota_blocks_visibly_and_keeps_the_order() {
    let bed = KafkaBed::new(&[("t", 1)]);
    let quota = json!({"kind": "job_error", "reason": "quotaExceeded", "message": "limit reached", "times": 99});
    bed.fault(with(&quota, json!({"operation": "job.query"})));
    bed.produce_keyed("t", &[(r#"{"id":1}"#, r#"{"v":"a"}"#)]);
    let sink = bed.start(&with(&upsert(), json!({"mergeIntervalMs": "-1", "mergeRecordsThreshold": "1"})));
    sink.until("blocked", || ["blocked", "limit reached"].iter().all(|it| sink.ask("GET", "/health").contains(it)));
    bed.produce_keyed("t", &[(r#"{"id":1}"#, r#"{"v":"b"}"#)]);
    sink.until("lag", || sink.metric("lag") == 2);
    assert_eq!(bed.committed("t", 0).0, Some(0));
    bed.clear_faults();
    bed.wait_for(&sink, "t", 0, 2);
    assert_eq!(bed.cells("SELECT key.id, v FROM p.d.t"), ["1,b"]);
    sink.until("health", || sink.ask("GET", "/health").contains("healthy"));
}

#[test]
fn without_upsert_a_tombstone_removes_the_earlier_rows_once_and_a_key_is_needed() {
    let bed = KafkaBed::new(&[("t", 1)]);
    let keys =
        with(&upsert(), json!({"upsertEnabled": "false", "errors.tolerance": "all", "errors.log.enable": "true"}));
    let (a, b) = (r#"{"id":1}"#, r#"{"id":2}"#);
    bed.produce_keyed("t", &[(a, r#"{"n":1}"#), (b, r#"{"n":2}"#), (b, r#"{"n":3}"#)]);
    bed.crash(&keys, json!({"operation": "jobs.insert", "kind": "hold", "after_effect": true}));
    bed.release();
    bed.produce_keyed("t", &[(a, r#"{"n":4}"#), (a, ""), (a, r#"{"n":5}"#), (a, r#"{"n":6}"#), (b, r#"{"n":7}"#)]);
    bed.produce("t", 0, &[r#"{"n":8}"#]);
    bed.deliver(&keys, "t", 9).says(&["offset 8"]);
    assert_eq!(numbers(&bed), ["2", "3", "5", "6", "7"]);
}

#[test]
fn a_dry_run_finds_connects_files_under_the_routed_name() {
    let bed = KafkaBed::new(&[("t", 1)]);
    bed.post("/storage/v1/b?project=p", json!({"name": "stage"}));
    let dry_run = |class: &str, options: Value| {
        let router =
            json!({"transforms": "x", "transforms.x.type": format!("org.apache.kafka.connect.transforms.{class}")});
        bed.start_with(&with(&with(&loads(), router), options), &["--dry-run"]).wait()
    };
    let renamed = || dry_run("RegexRouter", json!({"transforms.x.regex": "t", "transforms.x.replacement": "orders"}));
    let upload =
        |name: &str| bed.post(&format!("/upload/storage/v1/b/stage/o?uploadType=media&name=in/{name}"), json!({}));
    ["orders_notes.txt", "other_01HX5Z3K9QWERTYASDFGHJKZXC_1741508130007_5"].into_iter().for_each(upload);
    renamed().succeeds();
    dry_run("TimestampRouter", json!({})).exits(2).says(&["Connect has left 1 unloaded", "in/other_"]);
    upload("orders_01HX5Z3K9QWERTYASDFGHJKZXC_1741508130007_5");
    renamed().exits(2).says(&["Connect has left 1 unloaded", "in/orders_01"]);
}
