//! Transforms and predicates, on records with and without schemas.

use serde_json::{Value, json};

use crate::{
    bed::Bed,
    kafka_records_bed::{Message, RECORD_TIME, Sink, bed, columns, envelope, tombstone, value},
};

const UNWRAP: &str = "io.debezium.transforms.ExtractNewRecordState";

/// Each transform is its class and its options, apart by spaces. The table is dropped first.
fn sink(bed: &Bed, transforms: &[&str], settings: &str) -> Sink {
    bed.sql("DROP TABLE IF EXISTS d.t");
    let package =
        |transform: &str| if transform.starts_with("io.") { "" } else { "org.apache.kafka.connect.transforms." };
    let options = transforms.iter().enumerate().map(|(at, transform)| {
        format!("transforms.{at}.type={}{}", package(transform), transform.replace(' ', &format!(" transforms.{at}.")))
    });
    let names: Vec<_> = (0..transforms.len()).map(|at| at.to_string()).collect();
    Sink::new(bed, &format!("transforms={} {} {settings}", names.join(","), options.collect::<Vec<_>>().join(" ")))
}

/// The schema that Connect would give a value.
fn schema_of(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let field = |(name, value): (&String, &Value)| {
                let mut schema = schema_of(value);
                schema["field"] = json!(name);
                schema
            };
            json!({"type": "struct", "optional": true, "fields": fields.iter().map(field).collect::<Vec<_>>()})
        }
        Value::Array(items) => json!({"type": "array", "items": schema_of(&items[0])}),
        Value::Number(number) => json!({"type": if number.is_i64() { "int64" } else { "double" }}),
        _ => json!({"type": if value.is_boolean() { "boolean" } else { "string" }}),
    }
}

#[test]
fn fields_move_and_change_alike_with_and_without_a_schema() {
    let bed = bed();
    let nested = r#"{"id":7,"home":{"zip":"01","geo":{"x":1}},"tags":["a"]}"#;
    let mixed = r#"{"i":300,"f":-2.75,"s":"12","b":true}"#;
    let time = |options: &str| format!("TimestampConverter$Value field=at {options}");
    let zoned = "format=yyyy-MM-dd'T'HH:mm:ss.SSSXXX";
    for (transform, payload, expected) in [
        ("ExtractField$Value field=home", nested, r#"{"zip":"01","geo":{"x":1}}"#),
        ("ExtractField$Value field=home.geo field.syntax.version=V2", nested, r#"{"x":1}"#),
        ("HoistField$Value field=all", r#"{"id":7}"#, r#"{"all":{"id":7}}"#),
        ("ReplaceField$Value exclude=home renames=id:key", nested, r#"{"key":7,"tags":["a"]}"#),
        ("ReplaceField$Value include=id,home blacklist=home", nested, r#"{"id":7}"#),
        ("Flatten$Value delimiter=__", nested, r#"{"id":7,"home__zip":"01","home__geo__x":1,"tags":["a"]}"#),
        ("Flatten$Value", nested, r#"{"id":7,"home_zip":"01","home_geo_x":1,"tags":["a"]}"#),
        (
            "InsertField$Value topic.field=t! partition.field=p? offset.field=o static.field=s static.value=x",
            r#"{"id":7}"#,
            r#"{"id":7,"t":"t","p":3,"o":10,"s":"x"}"#,
        ),
        ("MaskField$Value fields=i,f,s,b", mixed, r#"{"i":0,"f":0...,"s":"","b":false}"#),
        ("MaskField$Value fields=tags", nested, r#"{"id":7,"home":{"zip":"01","geo":{"x":1}}..."#),
        ("MaskField$Value fields=i,s replacement=9", mixed, r#"{"i":9,"f":-2.75,"s":"9","b":true}"#),
        ("MaskField$Value fields=b replacement=9", mixed, "TRANSFORMATION: transform `0`: field `b`..."),
        ("Cast$Value spec=i:string,f:int32,s:float64,b:int8", mixed, r#"{"i":"300","f":-2,"s":12.0,"b":1}"#),
        (
            "Cast$Value spec=i:boolean,f:string,s:int16,b:string,absent:int8",
            mixed,
            r#"{"i":true,"f":"-2.75","s":12,"b":"true"}"#,
        ),
        (
            "Cast$Value spec=a:string,b:string,c:float32",
            r#"{"a":1e10,"b":5.0,"c":0.123456789}"#,
            r#"{"a":"1.0E10","b":"5.0","c":0.12345679}"#,
        ),
        ("Cast$Value spec=i:int8", mixed, "TRANSFORMATION...field `i`: a number that does not fit in int8"),
        (&time("target.type=Timestamp unix.precision=seconds"), r#"{"at":-1}"#, r#"{"at":"1969-12-31T23:59:59Z"}"#),
        (&time("target.type=Date"), r#"{"at":-1}"#, r#"{"at":"1969-12-31"}"#),
        (&time("target.type=Time"), r#"{"at":1741508130007}"#, r#"{"at":"08:15:30.007000"}"#),
        (&time(&format!("target.type=string {zoned}")), r#"{"at":7}"#, r#"{"at":"1970-01-01T00:00:00.007Z"}"#),
        (&time(&format!("target.type=unix {zoned}")), r#"{"at":"1970-01-01T01:00:00.007+01:00"}"#, r#"{"at":7}"#),
        (&time(&format!("target.type=unix {zoned}")), r#"{"at":"1970-01-01T13:00:00.000Z"}"#, r#"{"at":46800000}"#),
        (&time("target.type=Timestamp format=d/MMM/yy"), r#"{"at":"9/Mar/25"}"#, r#"{"at":"2025-03-09T00:00:00Z"}"#),
        (&time("target.type=Date format=yyyyMMdd"), r#"{"at":"20250309"}"#, r#"{"at":"2025-03-09"}"#),
        (
            &time("target.type=Date format=yyyyMMdd"),
            r#"{"at":"20250230"}"#,
            "TRANSFORMATION...not a time in that format",
        ),
    ] {
        let typed = envelope(schema_of(&serde_json::from_str(payload).unwrap())["fields"].clone(), payload);
        for record in [typed, value(payload)] {
            let hoists = transform.starts_with("Hoist");
            let cases = [(record, expected), (tombstone(), "skipped")];
            sink(&bed, &[transform], "").check(&cases[..if hoists { 1 } else { 2 }]);
        }
    }
}

#[test]
fn an_inserted_timestamp_is_a_number_where_there_is_no_schema() {
    let (bed, insert, payload) = (bed(), ["InsertField$Value timestamp.field=at"], r#"{"id":7}"#);
    let typed = envelope(json!([{"field": "id", "type": "int64"}]), payload);
    sink(&bed, &insert, "").check(&[(typed, r#"{"id":7,"at":"2025-03-09T08:15:30.007000Z"}"#)]);
    sink(&bed, &insert, "").check(&[(value(payload), r#"{"id":7,"at":1741508130007}"#)]);
}

#[test]
fn a_transform_fails_only_the_records_that_it_cannot_take() {
    let bed = bed();
    let chain = ["Flatten$Value delimiter=_", "Cast$Value spec=n:int32"];
    sink(&bed, &chain, "").check(&[
        (value(r#"{"n":"1","a":{"b":2}}"#), r#"{"n":1,"a":null,"a_b":2}"#),
        (value(r#"{"n":"one"}"#), r#"TRANSFORMATION: transform `1`: field `n`: "one" is not a number of that type"#),
        (value("5"), "TRANSFORMATION: transform `0`: it is not a struct..."),
        (value(r#"{"a":3,"n":null}"#), r#"{"n":null,"a":3,"a_b":null}"#),
        (value(r#"{"A":4}"#), r#"{"n":null,"a":4,"a_b":null}"#),
        (value(r#"{"a_b":5}"#), r#"{"n":null,"a":null,"a_b":5}"#),
        (value(r#"{"a_b":5,"a":{"b":6}}"#), "TASK_PUT...would both be column `a_b`..."),
    ]);
}

#[test]
fn keys_are_made_and_reshaped() {
    let bed = bed();
    sink(&bed, &["ValueToKey fields=id", "Cast$Key spec=id:string"], "kafkaKeyFieldName=k").check(&[
        (value(r#"{"id":7,"n":1}"#).key("not JSON"), r#"{"id":7,"n":1,"k":{"id":"7"}}"#),
        (tombstone(), "TRANSFORMATION...a tombstone has no fields..."),
    ]);
    let text_keys = "kafkaKeyFieldName=k key.converter=org.apache.kafka.connect.storage.StringConverter";
    sink(&bed, &["HoistField$Key field=id"], text_keys)
        .check(&[(value(r#"{"n":1}"#).key("a"), r#"{"n":1,"k":{"id":"a"}}"#)]);
    // A null that is hoisted must not pass for a key, which all such records would share.
    sink(&bed, &["HoistField$Key field=id"], &format!("{text_keys} upsertEnabled=true"))
        .check(&[(value(r#"{"n":1}"#).key("a"), "{..."), (value(r#"{"n":2}"#), "TASK_PUT...the key is null...")]);
}

#[test]
fn routers_rename_topics() {
    let bed = bed();
    let row = || value(r#"{"n":1}"#);
    let router = r"RegexRouter regex=db\.(\w+)\.(?<table>\w+) replacement=$1_${table}$10";
    let routed = sink(&bed, &[router], "kafkaDataFieldName=m");
    routed.check(&[
        (row().topic("db.a.b"), r#"..."topic":"a_ba0"..."#),
        (row().topic("other"), r#"..."topic":"other"..."#),
    ]);
    assert!(
        routed.runtime.block_on(routed.shaper.describe("db.a.b")).unwrap().contains("bq://p/d/a_ba0, which exists")
    );
    sink(&bed, &[router], "kafkaDataFieldName=m preserveKafkaTopicPartitionOffset=true")
        .check(&[(row().topic("db.a.b"), r#"..."topic":"db.a.b"..."#)]);

    let at = |timestamp| Message { timestamp, ..row() };
    let records = [at(Some(RECORD_TIME)), at(Some(0)), at(None), at(Some(RECORD_TIME + 1))];
    let shaped = sink(&bed, &["TimestampRouter"], "").shape(&records).unwrap();
    let tables: Vec<_> = shaped.tables.iter().map(|table| (table.name.table.as_str(), &table.indexes[..])).collect();
    assert_eq!(tables, [("t-19700101", &[1][..]), ("t-20250309", &[0, 3])]);
    assert_eq!(
        (shaped.failures[0].index, &*shaped.failures[0].class),
        (2, "org.apache.kafka.connect.transforms.TimestampRouter")
    );
}

#[test]
fn predicates_choose_the_records() {
    let bed = bed();
    let predicates = "predicates=topic,header,null kafkaKeyFieldName=k deleteEnabled=true
        predicates.topic.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches predicates.topic.pattern=t|u
        predicates.header.type=org.apache.kafka.connect.transforms.predicates.HasHeaderKey predicates.header.name=secret
        predicates.null.type=org.apache.kafka.connect.transforms.predicates.RecordIsTombstone";
    let chain =
        ["Filter predicate=topic negate=true", "MaskField$Value fields=n predicate=header", "Filter predicate=null"];
    let row = || value(r#"{"n":1}"#).key(r#"{"id":1}"#);
    sink(&bed, &chain, predicates).check(&[
        (row(), r#"{"n":1,"k":{"id":1}}"#),
        (Message { headers: vec![("secret".into(), None)], ..row() }, r#"{"n":0,"k":{"id":1}}"#),
        (row().topic("tt"), "skipped"),
        (tombstone().key(r#"{"id":1}"#), "skipped"),
    ]);
}

#[test]
fn debeziums_envelopes_are_unwrapped() {
    let bed = bed();
    let sample =
        json!({"before": {"id": 1}, "after": {"id": 1}, "source": {"table": "", "lsn": 1}, "op": "", "ts_ms": 1});
    let mut schema = schema_of(&sample);
    schema["name"] = json!("db.shop.orders.Envelope");
    for typed in [true, false] {
        let event = |op: &str, before: Value, after: Value| {
            let payload = json!({"before": before, "after": after, "source": {"table": "orders", "lsn": 5}, "op": op, "ts_ms": 9});
            value(if typed { json!({"schema": schema, "payload": payload}) } else { payload }.to_string())
                .key(r#"{"id":1}"#)
        };
        let events = [
            event("u", json!({"id": 0}), json!({"id": 1})),
            event("d", json!({"id": 1}), Value::Null),
            tombstone().key(r#"{"id":1}"#),
            event("t", Value::Null, Value::Null),
        ];
        let (row, delete, skip) = (r#"{"id":1,"k":{"id":1}}"#, r#"delete {"id":null,..."k":{"id":1}}"#, "skipped");
        let (kept, marked) = (r#"{"id":1,"__deleted":"false",..."#, r#"{"id":1,"__deleted":"true",..."#);
        let added = r#"{"id":1,"__op":"u","__table":"orders","__source_lsn":5,"__at":9,"k":{"id":1}}"#;
        for (options, expected) in [
            ("", [row, delete, skip, skip]),
            (" drop.tombstones=false", [row, skip, delete, skip]),
            (" delete.handling.mode=none", [row, delete, skip, skip]),
            (" delete.handling.mode=rewrite", [kept, marked, skip, skip]),
            (" delete.tombstone.handling.mode=drop add.fields=op,table,source.lsn,ts_ms:at", [added, skip, skip, skip]),
            (" delete.tombstone.handling.mode=rewrite-with-tombstone", [kept, marked, delete, skip]),
        ] {
            let unwrap = sink(
                &bed,
                &[&format!("{UNWRAP}{options}")],
                "kafkaKeyFieldName=k upsertEnabled=true deleteEnabled=true",
            );
            unwrap.check(&events.iter().cloned().zip(expected).collect::<Vec<_>>());
        }
        assert!(columns(&bed, "t").starts_with(if typed { "id INT64!," } else { "id INT64," }));
    }
    sink(&bed, &[&format!("{UNWRAP} route.by.field=to")], "").check(&[
        (value(r#"{"op":"c","after":{"to":"north"}}"#), r#"{"to":"north"}"#),
        (value(r#"{"ts_ms":1}"#), r#"{"ts_ms":1}"#),
    ]);
    assert_eq!(bed.tables(), ["north", "t"]);
}
