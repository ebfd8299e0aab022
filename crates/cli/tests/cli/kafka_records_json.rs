//! JSON with and without schemas, and the converters for plain text and bytes.

use serde_json::json;

use crate::kafka_records_bed::{Sink, bed, columns, envelope, mangle, table, tombstone, value};

const SCHEMALESS: &str =
    "value.converter=org.apache.kafka.connect.json.JsonConverter value.converter.schemas.enable=false";
const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

#[test]
fn schemaless_json_creates_and_grows_its_table() {
    let bed = bed();
    let sink = Sink::new(&bed, &format!("{SCHEMALESS} allowNewBigQueryFields=true"));
    sink.check(&[
        (
            value(r#"{"id":9007199254740993,"later":null,"tags":[],"pay":1}"#),
            r#"{"id":9007199254740993,"pay":1,"at":null}"#,
        ),
        (
            value(r#"{"ID":2,"pay":90071992547409.93,"at":"2025-03-09T08:15:30.000042Z"}"#),
            r#"{"id":2,"pay":90071992547409.93,"at":"2025-03-09T08:15:30.000042Z"}"#,
        ),
        (value(r#"{"id":3,"cut":"#), "VALUE_CONVERTER: not valid JSON..."),
        (value("[1]"), "TASK_PUT: bq://p/d/t: the value: not a struct or a JSON object..."),
        (value(" null "), "skipped"),
        (tombstone(), "skipped"),
    ]);
    assert_eq!(columns(&bed, "t"), "id INT64, pay BIGNUMERIC, at TIMESTAMP");
    sink.check(&[
        (
            value(r#"{"pay":0.30000000000000004,"later":5,"tags":["a"],"home":{"zip":"01"}}"#),
            r#"{"id":null,"pay":0.30000000000000004,"at":null,"later":5,"tags":["a"],"home":{"zip":"01"}}"#,
        ),
        (value(r#"{"id":1.5,"innocent":1}"#), r#"TASK_PUT: bq://p/d/t: column `id`, value "1.5": ..."#),
    ]);
    sink.check(&[(
        value(r#"{"home":{"town":"x"},"grid":[[1],[2]]}"#),
        r#"..."home":{"zip":null,"town":"x"},"grid":[[1],[2]]}"#,
    )]);
    let grown =
        "id INT64, pay BIGNUMERIC, at TIMESTAMP, later INT64, tags STRING[], home <zip STRING, town STRING>, grid JSON";
    assert_eq!(columns(&bed, "t"), grown);
}

#[test]
fn schemaless_json_takes_an_existing_tables_types() {
    let bed = bed();
    bed.sql("CREATE TABLE d.t (Id INT64 NOT NULL, pay NUMERIC(10, 2), doc JSON, my_list ARRAY<STRUCT<a_b INT64>>)");
    Sink::new(&bed, &format!("{SCHEMALESS} sanitizeFieldNames=true")).check(&[
        (
            value(r#"{"id":"7","pay":1.25,"doc":{"a-b":1},"my-list":[{"a-b":2}],"x":null}"#),
            r#"{"Id":7,"pay":1.25,"doc":{"a-b":1},"my_list":[{"a_b":2}]}"#,
        ),
        (value(r#"{"id":1,"pay":1.255}"#), "TASK_PUT...column `pay`..."),
        (value(r#"{"pay":1}"#), "TASK_PUT...column `Id`...REQUIRED...allowBigQueryRequiredFieldRelaxation..."),
        (value(r#"{"id":1,"my_list":[{"c":1}]}"#), "TASK_PUT...no column `my_list.c`...allowNewBigQueryFields..."),
        (value(r#"{"id":1,"my_list":[{"a.b":1,"a_b":2}]}"#), "TASK_PUT...a second value..."),
    ]);
    Sink::new(&bed, &format!("{SCHEMALESS} ignoreUnknownFields=true"))
        .check(&[(value(r#"{"id":1,"x":2}"#), r#"{"Id":1,"pay":null,"my_list":[]}"#)]);
}

#[test]
fn an_envelope_gives_every_type_its_column() {
    let bed = bed();
    let named = |field: &str, ty: &str, name: &str| json!({"field": field, "type": ty, "name": name});
    let fields = json!([
        {"field": "i", "type": "int8", "doc": "small"},
        {"field": "f", "type": "double", "optional": true},
        {"field": "b", "type": "bytes"},
        {"field": "amt", "type": "bytes", "name": DECIMAL, "parameters": {"scale": "2"}},
        named("day", "int32", "org.apache.kafka.connect.data.Date"),
        named("time", "int32", "org.apache.kafka.connect.data.Time"),
        named("at", "int64", "org.apache.kafka.connect.data.Timestamp"),
        {"field": "list", "type": "array", "optional": true, "items": {"type": "boolean", "optional": true}},
        {"field": "by_name", "type": "map", "keys": {"type": "string"}, "values": {"type": "int32", "optional": true}},
        {"field": "by_id", "type": "map", "keys": {"type": "int32"}, "values": {"type": "string"}},
        {"field": "grid", "type": "array", "items": {"type": "array", "items": {"type": "int32"}}},
        {"field": "empty", "type": "struct", "fields": []},
    ]);
    let payload = r#"{"i":1,"f":"NaN","b":"AP8=","amt":"/w==","day":-1,"time":1500,"at":-1,"list":null,
        "by_name":{"a":null},"by_id":[[1,"x"]],"grid":[[1,2]],"empty":{}}"#;
    let with = |old: &str, new: &str| envelope(fields.clone(), &payload.replace(old, new));
    let sink = Sink::new(&bed, "value.converter=org.apache.kafka.connect.json.JsonConverter");
    sink.check(&[
        (
            with("", ""),
            concat!(
                r#"{"i":1,"f":"NaN","b":"AP8=","amt":-0.01,"day":"1969-12-31","time":"00:00:01.500000","#,
                r#""at":"1969-12-31T23:59:59.999000Z","list":[],"by_name":[{"key":"a","value":null}],"#,
                r#""by_id":[{"key":1,"value":"x"}],"grid":[[1,2]]}"#
            ),
        ),
        (with(r#""/w==""#, "90071992547409.93"), r#"..."amt":90071992547409.93,..."#),
        (with(r#""/w==""#, "0.001"), "VALUE_CONVERTER: field `amt`..."),
        (with(r#""i":1"#, r#""i":"1""#), "VALUE_CONVERTER: field `i`: a value of another type..."),
        (with(r#""i":1,"#, ""), "VALUE_CONVERTER: field `i`: no value..."),
        (with(r#""list":null"#, r#""list":[true,null]"#), "TASK_PUT...a NULL inside an array..."),
        (with(r#""day":-1"#, r#""day":9999999999"#), "TASK_PUT...column `day`..."),
        (envelope(fields.clone(), "1,\"third\":2"), "VALUE_CONVERTER..."),
        (value(r#"{"i":1}"#), "VALUE_CONVERTER...set schemas.enable to false"),
        (value(r#"{"payload":null,"schema":null}"#), "skipped"),
    ]);
    assert_eq!(
        columns(&bed, "t"),
        "i INT64!, f FLOAT64, b BYTES!, amt NUMERIC!, day DATE!, time TIME!, at TIMESTAMP!, list BOOL[], \
         by_name <key STRING!, value INT64>[], by_id <key INT64!, value STRING!>[], grid JSON[]"
    );
    assert_eq!(table(&bed, "t")["schema"]["fields"][0]["description"], "small");
    mangle(&sink, &with("", ""));
}

#[test]
fn an_explicit_null_stays_null_unless_the_config_asks_for_the_default() {
    let bed = bed();
    let record = |payload| envelope(json!([{"field": "n", "type": "int32", "optional": true, "default": 5}]), payload);
    Sink::new(&bed, "").check(&[(record(r#"{"n":null}"#), r#"{"n":null}"#), (record("{}"), r#"{"n":5}"#)]);
    Sink::new(&bed, "value.converter.replace.null.with.default=true").check(&[(record(r#"{"n":null}"#), r#"{"n":5}"#)]);
}

#[test]
fn decimal_modes_choose_new_columns_and_existing_ones_keep_their_type() {
    let bed = bed();
    let fields = json!([
        {"field": "a", "type": "bytes", "name": DECIMAL, "parameters": {"scale": "2", "connect.decimal.precision": "10"}},
        {"field": "v", "type": "struct", "name": "io.debezium.data.VariableScaleDecimal",
         "fields": [{"field": "scale", "type": "int32"}, {"field": "value", "type": "bytes"}]},
    ]);
    let record = envelope(fields, r#"{"a":"MDk=","v":{"scale":3,"value":"z8c="}}"#);
    let (numbers, record_type) = (r#"{"a":123.45,"v":-12.345}"#, "<scale INT64!, value BYTES!>!");
    let both = |mode| format!("decimalHandlingMode={mode} variableScaleDecimalHandlingMode={mode}");
    for (topic, settings, types, row) in [
        (
            "exact",
            String::new(),
            format!("a NUMERIC!, v {record_type}"),
            r#"{"a":123.45,"v":{"scale":3,"value":"z8c="}}"#,
        ),
        ("older", "convertDebeziumVariableScaleDecimal=true".into(), "a NUMERIC!, v NUMERIC!".into(), numbers),
        ("float", both("FLOAT"), "a FLOAT64!, v FLOAT64!".into(), numbers),
        ("big", both("BIGNUMERIC"), "a BIGNUMERIC(10, 2)!, v BIGNUMERIC!".into(), numbers),
        (
            "record",
            both("RECORD"),
            format!("a {record_type}, v {record_type}"),
            r#"{"a":{"scale":2,"value":"MDk="},..."#,
        ),
    ] {
        for settings in [&settings, ""] {
            Sink::new(&bed, settings).check(&[(record.clone().topic(topic), row)]);
            assert_eq!(columns(&bed, topic), types);
        }
    }
}

#[test]
fn debeziums_times_are_exact_and_each_connector_has_its_own_options() {
    let bed = bed();
    let field = |name: &str| {
        let ty = if name.starts_with("Zoned") { "string" } else { "int64" };
        json!({"field": name, "type": ty, "name": format!("io.debezium.time.{name}")})
    };
    let names = ["Date", "Time", "MicroTime", "Timestamp", "MicroTimestamp", "ZonedTimestamp", "NanoTimestamp"];
    let record = envelope(
        json!(names.map(field)),
        r#"{"Date":1,"Time":7,"MicroTime":42,"Timestamp":7,"MicroTimestamp":-1,
            "ZonedTimestamp":"2025-03-09T09:15:30.000042+01:00","NanoTimestamp":1}"#,
    );
    let (plain, integers) = (Sink::new(&bed, ""), Sink::new(&bed, "convertDebeziumTimestampToInteger=true"));
    plain.check(&[(
        record.clone(),
        concat!(
            r#"{"Date":"1970-01-02","Time":"00:00:00.007000","MicroTime":"00:00:00.000042","#,
            r#""Timestamp":"1970-01-01T00:00:00.007000Z","MicroTimestamp":"1969-12-31T23:59:59.999999Z","#,
            r#""ZonedTimestamp":"2025-03-09T08:15:30.000042Z","NanoTimestamp":1}"#
        ),
    )]);
    integers.check(&[(record.topic("u"), r#"..."Timestamp":7,"MicroTimestamp":"1969..."#)]);
}

#[test]
fn text_and_bytes_need_hoisting() {
    let bed = bed();
    let hoist =
        "transforms=h transforms.h.type=org.apache.kafka.connect.transforms.HoistField$Value transforms.h.field=line";
    let text = "value.converter=org.apache.kafka.connect.storage.StringConverter";
    Sink::new(&bed, text).check(&[(value("x"), "TASK_PUT...HoistField...")]);
    Sink::new(&bed, &format!("{text} {hoist}"))
        .check(&[(value("größe"), r#"{"line":"größe"}"#), (value([0xFF]), "VALUE_CONVERTER: text that is not UTF-8")]);
    Sink::new(&bed, &format!("value.converter=org.apache.kafka.connect.converters.ByteArrayConverter {hoist}"))
        .check(&[(value([0, 0xFF]).topic("u"), r#"{"line":"AP8="}"#)]);
}

#[test]
fn keys_that_are_data_cost_only_their_own_record() {
    let bed = bed();
    let keys = (0..10_001).map(|n| format!(r#""k{n}":1"#)).collect::<Vec<_>>().join(",");
    let sink = Sink::new(&bed, &format!("{SCHEMALESS} allowNewBigQueryFields=true"));
    sink.check(&[
        (value(format!("{{{keys}}}")), "TASK_PUT...BigQuery allows 10000"),
        (value(r#"{"in":{"a":1}}"#), r#"{"in":{"a":1}}"#),
    ]);
    sink.check(&[
        (value(format!(r#"{{"in":{{{keys}}}}}"#)), "TASK_PUT...`in.k0`..."),
        (value(r#"{"in":{"a":2}}"#), r#"{"in":{"a":2}}"#),
    ]);
}

#[test]
fn mangled_schemaless_json_spoils_no_neighbour() {
    let bed = bed();
    let good = value(r#"{"id":1,"name":"größe","pay":1.5,"home":{"zip":"01","in":[{"a":true}]},"on":"2025-01-31"}"#);
    mangle(&Sink::new(&bed, SCHEMALESS), &good);
    let flatten = "transforms=f transforms.f.type=Flatten$Value";
    mangle(&Sink::new(&bed, &format!("{SCHEMALESS} {flatten}")), &good.topic("u"));
}
