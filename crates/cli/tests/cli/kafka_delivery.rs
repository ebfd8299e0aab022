//! Streaming from Kafka: the group, crashes, and bad records.

use std::collections::BTreeMap;

use rdkafka::{
    Message,
    message::{Header, Headers, OwnedHeaders},
    producer::BaseRecord,
    types::{RDKafkaApiKey, RDKafkaRespErr},
};
use serde_json::{Value, json};

use crate::kafka_bed::{KafkaBed, avro, avro_long, avro_values, with};

const DAY_MS: i64 = 86_400_000;
const REPEATS: [&str; 3] = [r#"{"n":1}"#, r#"{"n":1}"#, r#"{"n":2}"#];

fn one_topic() -> (KafkaBed, Value) {
    (KafkaBed::new(&[("t", 1), ("letters", 1)]), json!({"topics": "t"}))
}

fn numbers(bed: &KafkaBed) -> Vec<String> {
    bed.cells("SELECT n FROM p.d.t ORDER BY n")
}

fn dead_letters() -> Value {
    json!({
        "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": "letters",
        "errors.deadletterqueue.context.headers.enable": "true",
    })
}

fn headers(letter: &impl Message) -> BTreeMap<String, String> {
    let text = |header: Header<&[u8]>| (header.key.into(), String::from_utf8_lossy(header.value.unwrap()).into());
    letter.headers().unwrap().iter().map(text).collect()
}

#[test]
fn topics_that_match_whole_go_on_from_connects_offsets_into_one_table() {
    let bed = KafkaBed::new(&[("doors_east", 1), ("doors_west", 1), ("doors_east_old", 1)]);
    for (topic, door) in [("doors_east", "e1"), ("doors_west", "w1"), ("doors_east_old", "x")] {
        bed.produce(topic, 0, &[r#"{"door":"written by Connect"}"#; 12]);
        bed.produce(topic, 0, &[json!({"door": door}).to_string()]);
    }
    bed.commit("doors_east", 12);
    bed.commit("doors_west", 12);
    let sink = bed.start(&json!({
        "topics.regex": r"doors_\p{Lower}{4}",
        "consumer.override.metadata.max.age.ms": "500",
        "transforms": "one",
        "transforms.one.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.one.regex": "(doors)_.*",
        "transforms.one.replacement": "$1",
    }));
    bed.wait_for(&sink, "doors_east", 0, 13);
    bed.wait_for(&sink, "doors_west", 0, 13);
    bed.produce("doors_back", 0, &[r#"{"door":"b1"}"#]);
    bed.wait_for(&sink, "doors_back", 0, 1);
    sink.stop().succeeds();
    assert_eq!(bed.cells("SELECT door FROM p.d.doors ORDER BY door"), ["b1", "e1", "w1"]);
}

#[test]
fn an_append_whose_reply_is_lost_or_whose_sender_dies_lands_once() {
    let (bed, keys) = one_topic();
    bed.produce("t", 0, &REPEATS);
    bed.fault(json!({"operation": "AppendRows", "kind": "lose_reply"}));
    bed.deliver(&keys, "t", 3);
    assert_eq!(numbers(&bed), ["1", "1", "2"]);

    bed.produce("t", 0, &[r#"{"n":3}"#]);
    bed.crash(&keys, json!({"operation": "AppendRows", "kind": "hold", "after_effect": true}));
    assert_eq!((bed.committed("t", 0).0, numbers(&bed).len()), (Some(3), 4));
    bed.release();
    bed.produce("t", 0, &[r#"{"n":4}"#]);
    bed.deliver(&keys, "t", 5);
    assert_eq!(numbers(&bed), ["1", "1", "2", "3", "4"]);
}

#[test]
fn a_crash_between_two_tables_of_one_partition_repeats_neither() {
    let (bed, keys) = one_topic();
    let values: Vec<String> = (0..4).map(|n| json!({"n": n}).to_string()).collect();
    let record = |n: usize| BaseRecord::to("t").payload(values[n].as_bytes()).timestamp(DAY_MS * (1 + n as i64 % 2));
    bed.send((0..4).map(record));
    let router = json!({
        "transforms": "day",
        "transforms.day.type": "org.apache.kafka.connect.transforms.TimestampRouter",
        "transforms.day.topic.format": "${topic}_${timestamp}",
    });
    bed.fault(json!({"operation": "AppendRows", "contains": "t_19700102", "kind": "stall"}));
    let sink = bed.start(&with(&keys, router.clone()));
    sink.until("one table's rows", || bed.committed("t", 0).1.contains("landed"));
    drop(sink);
    bed.clear_faults();
    bed.deliver(&with(&keys, router), "t", 4);
    assert_eq!(bed.cells("SELECT n FROM p.d.t_19700102 ORDER BY n"), ["0", "2"]);
    assert_eq!(bed.cells("SELECT n FROM p.d.t_19700103 ORDER BY n"), ["1", "3"]);
}

#[test]
fn a_paused_owner_is_fenced_and_then_shares_the_work() {
    let (bed, keys) = (KafkaBed::new(&[("t", 2)]), json!({"topics": "t"}));
    (0..2).for_each(|partition| bed.produce("t", partition, &[json!({"n": partition}).to_string()]));
    bed.fault(json!({"operation": "AppendRows", "kind": "hold"}));
    let first = bed.start(&keys);
    bed.wait_until_held();
    first.signal("STOP");
    let second = bed.start(&keys);
    (0..2).for_each(|partition| bed.wait_for(&second, "t", partition, 1));
    bed.release();
    first.signal("CONT");
    second.until("a partition each", || [&first, &second].iter().all(|sink| sink.metric("durable_offset") == 1));
    (0..2).for_each(|partition| bed.produce("t", partition, &[json!({"n": partition + 2}).to_string()]));
    (0..2).for_each(|partition| bed.wait_for(&first, "t", partition, 2));
    assert_eq!(numbers(&bed), ["0", "1", "2", "3"]);
}

#[test]
fn a_commit_that_was_resent_is_not_built_upon() {
    let (bed, keys) = one_topic();
    bed.produce("t", 0, &REPEATS);
    bed.cluster().request_errors(RDKafkaApiKey::OffsetCommit, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT]);
    bed.deliver(&keys, "t", 3).says(&["joining the group anew"]);
    assert_eq!(numbers(&bed), ["1", "1", "2"]);
}

#[test]
fn an_expired_stream_stops_the_connector_unless_the_table_or_the_user_tells() {
    for (more, after_effect) in [(json!({}), false), (json!({"kafkaDataFieldName": "at"}), true)] {
        let (bed, keys) = one_topic();
        let keys = with(&keys, more);
        bed.produce("t", 0, &REPEATS);
        bed.crash(&keys, json!({"operation": "AppendRows", "kind": "hold", "after_effect": after_effect}));
        bed.post("/sandbox/release", json!({"drop": true}));
        bed.advance_hours(4 * 24);
        if after_effect {
            bed.deliver(&keys, "t", 3);
        } else {
            bed.fail(&keys).exits(1).says(&["unknown whether the rows of t-0 0 to 2", "onUnknownOutcome"]);
            bed.deliver(&with(&keys, json!({"onUnknownOutcome": "resend"})), "t", 3);
        }
        assert_eq!(numbers(&bed), ["1", "1", "2"]);
    }
}

#[test]
fn a_new_column_waits_for_streams_to_hear_of_it() {
    let (bed, keys) = one_topic();
    bed.set(json!({"new_column_delay_seconds": 600}));
    let (id, hue) = (json!({"name": "id", "type": "long"}), json!({"name": "hue", "type": ["null", "string"]}));
    let versions =
        [json!([id]), json!([id, hue])].map(|fields| json!({"type": "record", "name": "r", "fields": fields}));
    let more = with(&dead_letters(), json!({"allowNewBigQueryFields": "true"}));
    let sink = bed.start(&with(&with(&keys, avro_values(versions.into())), more));
    bed.produce("t", 0, &[avro(1, &[&avro_long(1)])]);
    bed.wait_for(&sink, "t", 0, 1);
    bed.produce("t", 0, &[avro(2, &[&avro_long(2), b"\x02\x08teal"]), avro(1, &[&avro_long(3)])]);
    sink.until("a refusal", || sink.ask("GET", "/health").contains("hue"));
    bed.advance_hours(1);
    bed.wait_for(&sink, "t", 0, 3);
    assert_eq!(bed.cells("SELECT id, hue FROM p.d.t ORDER BY id"), ["1,NULL", "2,teal", "3,NULL"]);
    assert_eq!(bed.get("/sandbox/stats")["requests"]["tables.patch"], 1);
    sink.until("health", || sink.ask("GET", "/health").contains("healthy"));
}

#[test]
fn a_bad_record_stops_the_connector_there_or_becomes_a_dead_letter() {
    let (bed, keys) = one_topic();
    bed.produce("t", 0, &REPEATS);
    let own = OwnedHeaders::new().insert(Header { key: "trace", value: Some("abc") });
    bed.send([BaseRecord::to("t").key(&b"k"[..]).payload(&b"{\xff"[..]).headers(own).timestamp(1234)]);
    bed.produce("t", 0, &[r#"{"n":3}"#]);
    for _ in 0..2 {
        bed.fail(&keys).exits(2).says(&["topic t, partition 0, offset 3", "errors.tolerance"]);
        assert_eq!((bed.committed("t", 0), numbers(&bed).len()), ((Some(3), String::new()), 3));
    }
    bed.deliver(&with(&keys, dead_letters()), "t", 5);
    assert_eq!(numbers(&bed), ["1", "1", "2", "3"]);
    let letter = bed.consume("letters", 1).remove(0);
    assert_eq!((letter.key(), letter.payload()), (Some(&b"k"[..]), Some(&b"{\xff"[..])));
    assert_eq!(letter.timestamp().to_millis(), Some(1234));
    let headers = headers(&letter);
    let context = ["topic", "partition", "offset", "connector.name", "stage"];
    let context = context.map(|name| &headers[&format!("__connect.errors.{name}")]);
    assert_eq!(context, ["t", "0", "3", "sink", "VALUE_CONVERTER"]);
    assert_eq!((headers.len(), &*headers["trace"]), (11, "abc"));
}

#[test]
fn a_row_that_bigquery_refuses_becomes_a_dead_letter_with_every_streamed_method() {
    let batch_mode = json!({"useStorageWriteApi": "true", "enableBatchMode": "true", "commitInterval": "1"});
    for method in [json!({}), batch_mode, json!({"useInsertAll": "true"})] {
        let (bed, keys) = one_topic();
        bed.sql("CREATE TABLE p.d.t (n INT64, place GEOGRAPHY, day DATE) PARTITION BY day");
        let values = [r#"{"n":0,"place":"POINT(1 99)"}"#, r#"{"n":1}"#, r#"{"n":2,"place":"POINT(1 99)"}"#];
        bed.produce("t", 0, &[&values[..], &[r#"{"n":3,"day":"1999-01-01"}"#, r#"{"n":4}"#]].concat());
        let sink = bed.start(&with(&with(&keys, method), dead_letters()));
        bed.wait_for(&sink, "t", 0, 5);
        assert_eq!(numbers(&bed), ["1", "4"]);
        let letters = bed.consume("letters", sink.metric("records_rejected_total") as usize);
        let why = |letter| headers(letter)["__connect.errors.exception.message"].clone();
        let letters: BTreeMap<_, _> =
            letters.iter().map(|it| (headers(it)["__connect.errors.offset"].clone(), why(it))).collect();
        assert_eq!(letters.keys().collect::<Vec<_>>(), ["0", "2", "3"]);
        assert!(letters["2"].contains("BigQuery refused it") && letters["3"].contains("ten years"), "{letters:?}");
    }
}

#[test]
fn message_time_picks_the_partition() {
    let loads = json!({"gcsBucketName": "stage", "batchLoadIntervalSec": "1"});
    let upsert = json!({"upsertEnabled": "true", "kafkaKeyFieldName": "key", "mergeIntervalMs": "100"});
    for (method, takes_old_days) in [(json!({}), false), (loads, true), (upsert, true)] {
        let (bed, keys) = one_topic();
        let today = bed.get("/sandbox/clock")["now_micros"].as_i64().unwrap() / 1000 / DAY_MS;
        let values = [2, 3, 90].map(|ago: i64| (json!({"n": ago}).to_string(), (today - ago) * DAY_MS + 5));
        bed.send(
            values
                .iter()
                .map(|(it, time)| BaseRecord::to("t").key(it.as_bytes()).payload(it.as_bytes()).timestamp(*time)),
        );
        let more =
            json!({"bigQueryMessageTimePartitioning": "true", "errors.tolerance": "all", "errors.log.enable": "true"});
        let outcome = bed.deliver(&with(&with(&keys, method), more), "t", 3);
        bed.advance_hours(2);
        let days = bed.cells(&format!("SELECT n, {today} - UNIX_DATE(DATE(_PARTITIONTIME)) FROM p.d.t ORDER BY n"));
        assert_eq!(days, ["2,2", "3,3", "90,90"][..2 + usize::from(takes_old_days)]);
        assert_eq!(outcome.stderr.contains("31 days ago"), !takes_old_days);
    }
}

#[test]
fn a_pause_keeps_the_partitions_and_a_dropped_table_is_made_again() {
    let (bed, keys) = one_topic();
    bed.set(json!({"quotas": false}));
    bed.produce("t", 0, &REPEATS);
    let sink = bed.start(&keys);
    bed.wait_for(&sink, "t", 0, 3);
    sink.ask("PUT", "/connectors/sink/pause");
    sink.until("the pause", || sink.ask("GET", "/connectors/sink/status").contains("PAUSED"));
    bed.produce("t", 0, &[r#"{"n":3}"#]);
    sink.until("lag", || sink.metric("lag") == 1);
    assert_eq!(numbers(&bed).len(), 3);
    bed.sql("DROP TABLE p.d.t");
    sink.ask("PUT", "/connectors/sink/resume");
    bed.wait_for(&sink, "t", 0, 4);
    assert_eq!(numbers(&bed), ["3"]);
}

#[test]
fn a_group_without_offsets_needs_a_start_for_a_table_with_old_rows() {
    let (bed, keys) = one_topic();
    bed.sql("CREATE TABLE p.d.t AS SELECT 1 AS n");
    bed.advance_hours(8 * 24);
    bed.produce("t", 0, &[r#"{"n":2}"#]);
    bed.fail(&keys).exits(2).says(&["connect-sink has no offsets", "auto.offset.reset"]);
    assert_eq!(bed.committed("t", 0).0, None);
    bed.deliver(&with(&keys, json!({"consumer.override.auto.offset.reset": "earliest"})), "t", 1);
    assert_eq!(numbers(&bed), ["1", "2"]);
}

#[test]
fn each_topic_without_offsets_needs_a_start_for_its_old_table() {
    let (bed, keys) = (KafkaBed::new(&[("fresh", 1), ("t", 1)]), json!({"topics": "fresh,t"}));
    bed.sql("CREATE TABLE p.d.t AS SELECT 1 AS n");
    bed.advance_hours(8 * 24);
    bed.produce("fresh", 0, &[r#"{"n":1}"#]);
    let sink = bed.start_with(&keys, &["--set", "listeners="]);
    bed.wait_for(&sink, "fresh", 0, 1);
    bed.produce("t", 0, &[r#"{"n":1}"#]);
    sink.wait().exits(2).says(&["has no offsets for t,"]);
    bed.fail(&keys).exits(2).says(&["has no offsets for t,"]);
    assert_eq!(numbers(&bed), ["1"]);
}

#[test]
fn a_new_group_that_is_blocked_shows_its_lag() {
    let (bed, keys) = one_topic();
    bed.produce("t", 0, &REPEATS);
    bed.fault(json!({"operation": "tables.insert", "kind": "hold"}));
    let sink = bed.start(&keys);
    sink.until("the lag", || sink.metric("lag") == 3);
    assert_eq!(bed.committed("t", 0).0, None);
}

#[test]
fn a_bad_records_contents_are_logged_only_on_request() {
    for shown in [false, true] {
        let (bed, keys) = one_topic();
        bed.produce("t", 0, &[r#"{"n":1}"#, r#"{"n":2,"note":"private""#]);
        let log = json!({"errors.tolerance": "all", "errors.log.enable": "true", "errors.log.include.messages": shown});
        let outcome = bed.deliver(&with(&keys, log), "t", 2).says(&["passing over"]);
        assert_eq!(outcome.stderr.contains("private"), shown, "{outcome:?}");
    }
}

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    let (bed, keys) = one_topic();
    for (more, phrase) in [
        (json!({"topics.regex": "t.*"}), "exactly one of topics and topics.regex"),
        (json!({"topics": "^t.*"}), "is not a topic's name"),
        (json!({"useInsertAll": "true", "useStorageWriteApi": "true"}), "useInsertAll: "),
        (json!({"enableBatchLoad": "t"}), "needs gcsBucketName"),
        (json!({"gcsBucketName": "gs://b"}), "is not a bucket's name"),
        (json!({"upsertEnabled": "true"}), "kafkaKeyFieldName"),
        (json!({"deleteEnabled": "true", "kafkaKeyFieldName": "k", "mergeIntervalMs": "-1"}), "cannot both be -1"),
        (json!({"enableBatchMode": "true", "commitInterval": "60000"}), "it is in seconds"),
        (
            json!({"bigQueryMessageTimePartitioning": "true", "bigQueryPartitionDecorator": "false"}),
            "needs the partition decorator",
        ),
        (json!({"commitInterval": "0"}), "commitInterval: "),
        (json!({"errors.tolerance": "some"}), "not one of none, all"),
        (json!({"errors.deadletterqueue.topic.name": "t"}), "its own dead letters"),
    ] {
        bed.fail(&with(&keys, more)).exits(2).says(&[phrase]);
    }
}

#[test]
fn a_takeover_that_is_interrupted_needs_no_second_row_count() {
    let (bed, keys) = one_topic();
    bed.set(json!({"repeat_finalize": false}));
    bed.produce("t", 0, &REPEATS);
    bed.crash(&keys, json!({"operation": "AppendRows", "kind": "hold", "after_effect": true}));
    bed.release();
    let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION;
    bed.cluster().request_errors(RDKafkaApiKey::OffsetCommit, &[refusal]);
    bed.deliver(&keys, "t", 3);
    assert_eq!(numbers(&bed), ["1", "1", "2"]);
    assert_eq!(bed.get("/sandbox/stats")["requests"]["FinalizeWriteStream"], 2);
}
