//! The tables that records go to: their names, creation, key and metadata columns, and evolution.

use bqferry_model::ErrorKind;
use serde_json::{Value, json};

use crate::kafka_records_bed::{Sink, batch, bed, columns, envelope, table, tombstone, value};

const ADD: &str = "allowNewBigQueryFields=true";
const RELAX: &str = "allowBigQueryRequiredFieldRelaxation=true";
const DELETE: &str = "kafkaKeyFieldName=k upsertEnabled=true deleteEnabled=true";

fn int(name: &str, optional: bool) -> Value {
    json!({"field": name, "type": "int64", "optional": optional})
}

#[test]
fn topics_name_their_tables() {
    let bed = bed();
    bed.sql("CREATE SCHEMA other");
    let name = |settings: &str, topic| {
        let shaped = Sink::new(&bed, settings).shape(&[value(r#"{"n":1}"#).topic(topic)]);
        shaped.map_or_else(|error| error.to_string(), |shaped| shaped.tables[0].name.to_string())
    };
    assert_eq!(name("defaultDataset=other", "My-t"), "bq://p/other/My-t");
    assert_eq!(name("sanitizeTopics=true", "1db.my-t"), "bq://p/d/_1db_my_t");
    assert_eq!(name("sanitizeTopics=true", "other:a.b"), "bq://p/other/a_b");
    assert_eq!(name("sanitizeTopics=true topic2TableMap=a.b:x-y", "a.b"), "bq://p/d/x-y");
    assert_eq!(name("sanitizeTopics=true topic2TableMap=a.b:x-y", "c-d"), "bq://p/d/c-d");
    assert!(name("", "a.b").contains("set sanitizeTopics"));
    assert!(name("sanitizeTopics=true", "a:b:c").contains("neither a table's name nor dataset:table"));
    assert!(name("", "missing:t").contains("there is no dataset bq://p/missing"));
    assert!(name("autoCreateTables=false", "new").contains("set autoCreateTables"));

    let sink = Sink::new(&bed, "");
    let describe = |topic| sink.runtime.block_on(sink.shaper.describe(topic)).unwrap();
    assert_eq!(describe("c-d"), "c-d goes to bq://p/d/c-d, which exists with 1 column");
    assert_eq!(describe("new"), "new goes to bq://p/d/new, which will be created");
    assert!(!bed.tables().contains(&"new".into()));
}

#[test]
fn two_topics_with_one_table_keep_their_rows_and_order() {
    let bed = bed();
    let settings =
        "topic2TableMap=east:doors,west:doors kafkaDataFieldName=m trackPutAttempts=true kafkaKeyFieldName=k";
    let (sink, door) = (Sink::new(&bed, settings), |name: &str| value(format!(r#"{{"door":"{name}"}}"#)));
    let records = [door("e1").topic("east"), door("w1").topic("west").key(r#"{"id":7}"#), door("e2").topic("east")];
    let rows: Vec<Value> = sink.outcomes(&records).iter().map(|row| serde_json::from_str(row).unwrap()).collect();
    let seen: Vec<_> =
        rows.iter().map(|row| json!([row["door"], row["m"]["topic"], row["m"]["offset"], row["k"]])).collect();
    assert_eq!(json!(seen), json!([["e1", "east", 10, null], ["w1", "west", 11, {"id": 7}], ["e2", "east", 12, null]]));
    assert_eq!(
        columns(&bed, "doors"),
        "door STRING, m <topic STRING, partition INT64, offset INT64, insertTime TIMESTAMP, putAttemptId STRING>, k <id INT64>"
    );
    let attempt = rows[0]["m"]["putAttemptId"].as_str().unwrap();
    assert!(attempt.len() == 26 && rows[2]["m"]["putAttemptId"] == attempt);
    assert!(!sink.outcomes(&records)[0].contains(attempt));
    sink.check(&[
        (value(r#"{"door":"x","M":1}"#).topic("east"), "TASK_PUT...`M`..."),
        (door("x").topic("east").key("7"), "TASK_PUT...kafkaKeyFieldName: not a struct..."),
        (door("x").topic("east").key("{"), "KEY_CONVERTER: not valid JSON..."),
        (door("x").topic("east"), r#"{"door":"x",..."#),
    ]);
}

#[test]
fn a_new_table_is_partitioned_and_clustered() {
    let bed = bed();
    let record = |topic| value(r#"{"at":"2025-01-31T00:00:00Z","shop":"a","n":1.5e300}"#).topic(topic);
    let create = |topic, settings| Sink::new(&bed, settings).shape(&[record(topic)]).map(|_| table(&bed, topic));
    assert_eq!(create("a", "").unwrap()["timePartitioning"], json!({"type": "DAY"}));
    assert_eq!(create("b", "timePartitioningType=NONE").unwrap()["timePartitioning"], Value::Null);
    let settings = "timePartitioningType=MONTH timestampPartitionFieldName=at partitionExpirationMs=86400000 clusteringPartitionFieldNames=shop";
    let made = create("c", settings).unwrap();
    assert_eq!(made["timePartitioning"], json!({"type": "MONTH", "field": "at", "expirationMs": "86400000"}));
    assert_eq!(made["clustering"]["fields"], json!(["shop"]));
    let refusal = |settings| create("e", settings).unwrap_err().message;
    assert!(
        refusal("timestampPartitionFieldName=shop").contains("timestampPartitionFieldName: BigQuery cannot use `shop`")
    );
    assert!(refusal("clusteringPartitionFieldNames=nope").contains("there is no column `nope`"));
}

#[test]
fn each_switch_allows_its_own_change() {
    let bed = bed();
    let optional = envelope(json!([int("id", false), int("new", true)]), r#"{"id":1,"new":2}"#);
    let unused = envelope(json!([int("id", true), int("new", true)]), r#"{"id":1,"new":null}"#);
    let required = envelope(json!([int("id", false), int("new", false)]), r#"{"id":1,"new":2}"#);
    let null = envelope(json!([int("ID", true)]), r#"{"ID":null}"#);
    let removed = envelope(json!([int("n", true)]), r#"{"n":1}"#);
    let retyped = envelope(
        json!([int("id", false), {"field": "n", "type": "array", "items": {"type": "int8"}}]),
        r#"{"id":1,"n":[1]}"#,
    );
    let (same, added, relaxed) = ("id INT64!, n INT64", "id INT64!, n INT64, new INT64", "id INT64, n INT64");
    let all = format!("{ADD} {RELAX} allowSchemaUnionization=true");
    for (settings, record, outcome, after) in [
        ("", &optional, "TASK_PUT...no column `new`...allowNewBigQueryFields...", same),
        (RELAX, &unused, r#"{"id":1,"n":null}"#, same),
        ("ignoreUnknownFields=true", &required, r#"{"id":1,"n":null}"#, same),
        (ADD, &optional, r#"{"id":1,"n":null,"new":2}"#, added),
        (ADD, &required, "TASK_PUT...needs allowBigQueryRequiredFieldRelaxation...", same),
        (&format!("{ADD} allBQFieldsNullable=true"), &required, r#"{"id":1,"n":null,"new":2}"#, added),
        (&format!("{ADD} {RELAX}"), &required, r#"{"id":1,"n":null,"new":2}"#, added),
        (ADD, &null, "TASK_PUT...REQUIRED...", same),
        (RELAX, &null, r#"{"id":null,"n":null}"#, relaxed),
        (RELAX, &value(r#"{"n":1}"#), r#"{"id":null,"n":1}"#, relaxed),
        (RELAX, &removed, "TASK_PUT...allowSchemaUnionization...", same),
        (&all, &removed, r#"{"id":null,"n":1}"#, relaxed),
        (&all, &retyped, "TASK_PUT...column `n` is ARRAY<INT64> in the input and INT64 in the table", same),
    ] {
        bed.sql("CREATE OR REPLACE TABLE d.t (id INT64 NOT NULL, n INT64)");
        Sink::new(&bed, settings).check(&[(record.clone(), outcome)]);
        assert_eq!(columns(&bed, "t"), after, "{settings}");
    }
}

#[test]
fn sanitized_names_hold_inside_arrays_and_never_collide() {
    let bed = bed();
    let list =
        json!([{"field": "1-list", "type": "array", "items": {"type": "struct", "fields": [int("a-b", false)]}}]);
    Sink::new(&bed, "sanitizeFieldNames=true").check(&[
        (envelope(list, r#"{"1-list":[{"a-b":1}]}"#), r#"{"_1_list":[{"a_b":1}]}"#),
        (
            envelope(json!([int("a.b", false), int("a_b", false)]), r#"{"a.b":1,"a_b":2}"#),
            "TASK_PUT...`a.b` and `a_b` would both be column `a_b`...",
        ),
    ]);
}

#[test]
fn a_column_that_the_owner_adds_is_found_before_a_record_fails() {
    let bed = bed();
    let sink = Sink::new(&bed, "");
    sink.check(&[(value(r#"{"a":1}"#), r#"{"a":1}"#)]);
    bed.sql("ALTER TABLE d.t ADD COLUMN b INT64");
    sink.check(&[(value(r#"{"b":2}"#), r#"{"a":null,"b":2}"#)]);
    bed.sql("DROP TABLE d.t");
    sink.shaper.forget(&"bq://p/d/t".parse().unwrap());
    sink.check(&[(value(r#"{"c":3}"#), r#"{"c":3}"#)]);
}

#[test]
fn a_column_with_a_default_is_left_to_bigquery() {
    let bed = bed();
    let fields = json!([{"name": "a", "type": "INT64"}, {"name": "b", "type": "INT64", "mode": "REQUIRED", "defaultValueExpression": "7"}]);
    bed.post(
        "/bigquery/v2/projects/p/datasets/d/tables",
        json!({"tableReference": {"tableId": "t"}, "schema": {"fields": fields}}),
    );
    let sink = Sink::new(&bed, "");
    sink.check(&[(value(r#"{"a":1}"#), r#"{"a":1}"#)]);
    sink.check(&[(value(r#"{"a":1,"b":2}"#), r#"{"a":1,"b":2}"#)]);
}

#[test]
fn an_explicit_null_is_not_replaced_by_a_columns_default() {
    let bed = bed();
    bed.sql("CREATE TABLE p.d.t (a INT64, note STRING DEFAULT 'none')");
    let renaming = "transforms=x transforms.x.type=org.apache.kafka.connect.transforms.ReplaceField$Value \
                    transforms.x.renames=z:a";
    for settings in ["", renaming] {
        let sink = Sink::new(&bed, settings);
        sink.check(&[(value(r#"{"a":1,"Note":null}"#), r#"{"a":1,"note":null}"#)]);
        sink.check(&[(value(r#"{"a":1}"#), r#"{"a":1}"#)]);
    }
}

#[test]
fn concurrent_updates_lose_no_column() {
    let bed = bed();
    let (ours, theirs) = (Sink::new(&bed, ADD), Sink::new(&bed, ADD));
    ours.check(&[(value(r#"{"a":1}"#), r#"{"a":1}"#)]);
    theirs.check(&[(value(r#"{"b":1}"#), r#"{"a":null,"b":1}"#)]);
    let shape = || ours.shaper.shape(batch(&[value(r#"{"c":1}"#)]));
    let (first, second) = ours.runtime.block_on(async { tokio::join!(shape(), shape()) });
    assert_eq!(first.unwrap().tables[0].schema, second.unwrap().tables[0].schema);
    assert_eq!(columns(&bed, "t"), "a INT64, b INT64, c INT64");

    let refuse = |times: u32| {
        bed.clear_faults();
        bed.fault(
            json!({"operation": "tables.patch", "kind": "error", "status": 400, "reason": "invalid", "times": times}),
        );
    };
    let mediation =
        "mediateConcurrentSchemaUpdates=true concurrentSchemaUpdateRetryWaitMs=1 concurrentSchemaUpdateMaxRetries=2";
    let (mediating, record) = (Sink::new(&bed, &format!("{ADD} {mediation}")), [value(r#"{"d":1}"#)]);
    refuse(1);
    assert_eq!(ours.shape(&record).unwrap_err().kind, ErrorKind::Invalid);
    refuse(3);
    assert_eq!(mediating.shape(&record).unwrap_err().kind, ErrorKind::Invalid);
    refuse(2);
    assert_eq!(mediating.outcomes(&record), [r#"{"a":null,"b":null,"c":null,"d":1}"#]);
}

#[test]
fn tombstones_delete_by_their_whole_key() {
    let bed = bed();
    let row = envelope(json!([int("n", false)]), r#"{"n":1}"#);
    let key = r#"{"ref":9007199254740993}"#;
    Sink::new(&bed, DELETE).check(&[
        (tombstone().key(key), r#"delete {"n":null,"k":{"ref":9007199254740993}}"#),
        (row.clone().key(r#"{"ref":9007199254740992}"#), r#"{"n":1,"k":{"ref":9007199254740992}}"#),
        (row.clone(), "TASK_PUT...the key is null..."),
        (tombstone(), "TASK_PUT...the key is null..."),
    ]);
    assert_eq!(columns(&bed, "t"), "n INT64!, k <ref INT64>");
    Sink::new(&bed, &format!("{DELETE} ignoreUnknownFields=true"))
        .check(&[(row.key(r#"{"ref":1,"shop":2}"#), "TASK_PUT...no column `k.shop`...")]);
    Sink::new(&bed, "kafkaKeyFieldName=k upsertEnabled=true").check(&[(tombstone().key(key), "skipped")]);
}

#[test]
fn a_table_that_a_tombstone_made_takes_its_columns_from_the_first_value() {
    let bed = bed();
    let sink = Sink::new(&bed, &format!("{DELETE} timestampPartitionFieldName=at clusteringPartitionFieldNames=n"));
    sink.check(&[(tombstone().key(r#"{"id":1}"#), r#"delete {"at":null,"k":{"id":1}}"#)]);
    sink.check(&[(
        value(r#"{"at":"2025-01-31","n":1}"#).key(r#"{"id":1}"#),
        r#"{"at":"2025-01-31T00:00:00Z","k":{"id":1},"n":1}"#,
    )]);
    assert_eq!(table(&bed, "t")["clustering"]["fields"], json!(["n"]));
    sink.check(&[(value(r#"{"more":1}"#).key(r#"{"id":1}"#), "TASK_PUT...allowNewBigQueryFields...")]);
}

#[test]
fn a_setting_that_cannot_be_honoured_is_named() {
    let bed = bed();
    let avro = "value.converter=io.confluent.connect.avro.AvroConverter";
    let transform = |rest: &str| format!("transforms=x transforms.x.type={}", rest.replace(' ', " transforms.x."));
    for (settings, start) in [
        ("defaultDataset=a.b".into(), "project and defaultDataset"),
        ("topic2TableMap=a:x,a:y".into(), "topic2TableMap"),
        ("decimalHandlingMode=DOUBLE".into(), "decimalHandlingMode"),
        ("upsertEnabled=true".into(), "kafkaKeyFieldName"),
        ("clusteringPartitionFieldNames=a,b,c,d,e".into(), "clusteringPartitionFieldNames"),
        ("concurrentSchemaUpdateMaxRetries=0".into(), "concurrentSchemaUpdateMaxRetries"),
        ("schemaRetriever=com.example.Mine".into(), "schemaRetriever"),
        ("value.converter=com.example.Mine".into(), "value.converter: com.example.Mine"),
        (avro.into(), "value.converter.schema.registry.url"),
        (format!("{avro} value.converter.use.latest.version=true"), "value.converter.use.latest.version"),
        (transform("com.example.Mine"), "transforms.x.type: com.example.Mine"),
        (transform("Filter predicate=p"), "predicates: it lacks `p`"),
        (transform("RegexRouter regex=(?<=a)b replacement=c"), "transforms.x.regex"),
        (transform("RegexRouter regex=(a) replacement=$2"), "transforms.x.replacement"),
        (transform("Cast$Value spec=a:decimal"), "transforms.x.spec"),
        (transform("TimestampRouter timestamp.format=YYYY-ww"), "transforms.x.timestamp.format: `YYYY`"),
        (
            transform("io.debezium.transforms.ExtractNewRecordState drop.fields.header.name=h"),
            "transforms.x.drop.fields.header.name",
        ),
    ] {
        let error = Sink::try_new(&bed, &settings).err().unwrap_or_else(|| panic!("{settings}"));
        assert!(error.kind == ErrorKind::Invalid && error.message.starts_with(start), "{settings}: {error}");
    }
}
