//! Avro, Protobuf and JSON Schema through a Schema Registry. Upstream libraries encode the payloads.

use std::collections::HashMap;

use apache_avro::{Decimal, Schema, types::Value as Avro, writer::datum::GenericDatumWriter};
use bqferry_model::ErrorKind;
use prost::Message as _;
use prost_reflect::{DynamicMessage, MapKey, MessageDescriptor, Value as Proto};
use serde_json::{Value, json};

use crate::kafka_records_bed::{Message, Registry, Sink, bed, columns, framed, mangle, table, value};

const AVRO: &str = "avro.AvroConverter";

/// Registers a record's schema, and returns what encodes the values of its fields.
fn avro(registry: &Registry, id: u32, fields: Value) -> impl Fn(Vec<Avro>) -> Message + use<> {
    let text =
        json!({"type": "record", "name": "Row", "namespace": "shop", "doc": "Rows", "fields": fields}).to_string();
    registry.put(&format!("/schemas/ids/{id}"), json!({"schema": text}));
    let schema = Schema::parse_str(&text).unwrap();
    move |values| {
        let names = fields.as_array().unwrap().iter().map(|field| field["name"].as_str().unwrap().to_string());
        let writer = GenericDatumWriter::builder(&schema).build().unwrap();
        value(framed(id, &writer.write_value_to_vec(Avro::Record(names.zip(values).collect())).unwrap()))
    }
}

fn branch(index: u32, value: Avro) -> Avro {
    Avro::Union(index, value.into())
}

#[test]
fn avro_gives_every_type_its_column() {
    let (bed, registry) = (bed(), Registry::start());
    let logical =
        |name: &str, ty: &str, logical: &str| json!({"name": name, "type": {"type": ty, "logicalType": logical}});
    let row = avro(
        &registry,
        1,
        json!([
            {"name": "ok", "type": "boolean"},
            {"name": "f", "type": "float"},
            {"name": "note", "type": ["string", "null"], "default": "none"},
            {"name": "hue", "type": {"type": "enum", "name": "Hue", "symbols": ["RED", "TEAL"]}},
            {"name": "hash", "type": {"type": "fixed", "name": "Hash", "size": 2}},
            {"name": "any", "type": ["null", "long", "shop.Hue", {"type": "array", "items": "int"}]},
            {"name": "map", "type": {"type": "map", "values": ["null", "Hash"]}},
            logical("day", "int", "date"),
            logical("time", "long", "time-micros"),
            logical("local", "long", "local-timestamp-millis"),
        ]),
    );
    let with = |note, any| {
        let map = Avro::Map(HashMap::from([("k".into(), branch(1, Avro::Fixed(2, vec![1, 2])))]));
        let (hue, hash) = (Avro::Enum(1, "TEAL".into()), Avro::Fixed(2, vec![0, 255]));
        let times = [Avro::Date(1), Avro::TimeMicros(42), Avro::LocalTimestampMillis(7)];
        row([true.into(), Avro::Float(0.5), note, hue, hash, any, map].into_iter().chain(times).collect())
    };
    let good = with(branch(0, "größe".into()), branch(3, Avro::Array(vec![Avro::Int(-1)])));
    let sink = Sink::new(&bed, &registry.converter(AVRO));
    sink.check(&[
        (good.clone(), concat!(
            r#"{"ok":true,"f":0.5,"note":"größe","hue":"TEAL","hash":"AP8=","any":{"long":null,"Hue":null,"array":[-1]},"#,
            r#""map":[{"key":"k","value":"AQI="}],"day":"1970-01-02","time":"00:00:00.000042","#,
            r#""local":"1970-01-01T00:00:00.007000"}"#
        )),
        (with(branch(1, Avro::Null), branch(0, Avro::Null)), r#"..."note":null,..."any":null,..."#),
    ]);
    assert_eq!(
        columns(&bed, "t"),
        "ok BOOL!, f FLOAT64!, note STRING, hue STRING!, hash BYTES!, any <long INT64, Hue STRING, array INT64[]>, \
         map <key STRING!, value BYTES>[], day DATE!, time TIME!, local DATETIME!"
    );
    assert_eq!(table(&bed, "t")["description"], "Rows");
    Sink::new(&bed, &format!("{} value.converter.enhanced.avro.schema.support=true", registry.converter(AVRO)))
        .check(&[(good.clone().topic("u"), r#"..."any":{"long":null,"shop_Hue":null,..."#)]);
    mangle(&sink, &good);
}

#[test]
fn fractions_of_a_second_keep_their_zeros() {
    let (bed, registry) = (bed(), Registry::start());
    let row = avro(
        &registry,
        1,
        json!([
            {"name": "at", "type": {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}},
            {"name": "own", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        ]),
    );
    let at = |micros| row(vec![Avro::Long(micros), Avro::TimestampMicros(micros)]);
    let both = |text: &str| format!(r#"{{"at":"{text}","own":"{text}"}}"#);
    bed.sql("CREATE TABLE d.old (`at` DATETIME, own INT64)");
    Sink::new(&bed, &registry.converter(AVRO)).check(&[
        (at(1_741_508_130_007_000), &both("2025-03-09T08:15:30.007000Z")),
        (at(1_741_508_130_000_042), &both("2025-03-09T08:15:30.000042Z")),
        (at(-1), &both("1969-12-31T23:59:59.999999Z")),
        (at(i64::MAX), "TASK_PUT...outside the years 1 to 9999..."),
        (at(-1).topic("old"), r#"{"at":"1969-12-31T23:59:59.999999","own":-1}"#),
    ]);
    Sink::new(&bed, &format!("{} convertAvroMicrosToInteger=true", registry.converter(AVRO)))
        .shape(&[at(1).topic("u")])
        .unwrap();
    assert_eq!(columns(&bed, "u"), "at TIMESTAMP!, own INT64!");
}

#[test]
fn exact_and_odd_numbers_stay_as_they_are() {
    let (bed, registry) = (bed(), Registry::start());
    let posting = avro(
        &registry,
        1,
        json!([
            {"name": "ref", "type": "long"},
            {"name": "amt", "type": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 18}},
        ]),
    );
    let amount =
        |reference: i64, bytes: &[u8]| posting(vec![reference.into(), Avro::Decimal(Decimal::new(bytes).unwrap())]);
    let reading = avro(&registry, 2, json!([{"name": "x", "type": "double"}]));
    let x = |x: f64| reading(vec![x.into()]).topic("u");
    Sink::new(&bed, &format!("{} convertDoubleSpecialValues=true", registry.converter(AVRO))).check(&[
        (
            amount(9007199254740993, &0x0949b0f6f0023313c4499050de38f34e_i128.to_be_bytes()),
            r#"{"ref":9007199254740993,"amt":12345678901234567890.123456789012345678}"#,
        ),
        (amount(9007199254740992, &[0xFF]), r#"{"ref":9007199254740992,"amt":-0.000000000000000001}"#),
        (
            amount(1, &[[1].as_slice(), &[0; 16]].concat()),
            r#"{"ref":1,"amt":340282366920938463463.374607431768211456}"#,
        ),
        (amount(1, &[1; 40]), "TASK_PUT...column `amt`..."),
        (x(f64::INFINITY), r#"{"x":"Infinity"}"#),
        (x(f64::NEG_INFINITY), r#"{"x":"-Infinity"}"#),
        (x(f64::NAN), r#"{"x":"NaN"}"#),
        (value(framed(2, &[1, 2, 3])).topic("u"), "VALUE_CONVERTER: field `x`: the datum ends too early"),
        (x(2.5), r#"{"x":2.5}"#),
    ]);
    assert_eq!(columns(&bed, "t"), "ref INT64!, amt BIGNUMERIC!");
}

#[test]
fn a_new_column_alters_the_table_once() {
    let (bed, registry) = (bed(), Registry::start());
    let first = avro(&registry, 1, json!([{"name": "id", "type": "long"}]));
    let second =
        avro(&registry, 2, json!([{"name": "id", "type": "long"}, {"name": "hue", "type": ["null", "string"]}]));
    let sink = Sink::new(&bed, &format!("{} allowNewBigQueryFields=true", registry.converter(AVRO)));
    sink.check(&[(first(vec![1_i64.into()]), r#"{"id":1}"#)]);
    for _ in 0..2 {
        sink.check(&[
            (first(vec![1_i64.into()]), r#"{"id":1,"hue":null}"#),
            (second(vec![2_i64.into(), branch(1, "teal".into())]), r#"{"id":2,"hue":"teal"}"#),
            (first(vec![3_i64.into()]), r#"{"id":3,"hue":null}"#),
        ]);
    }
    assert_eq!(bed.get("/sandbox/stats")["requests"]["tables.patch"], 1);
    assert_eq!(registry.state.lock().unwrap().requests, 2);
}

#[test]
fn only_a_schema_that_the_registry_lacks_fails_a_record() {
    let (bed, registry) = (bed(), Registry::start());
    let good = avro(&registry, 1, json!([{"name": "id", "type": "long"}]))(vec![1_i64.into()]);
    let list = json!({"type": "record", "name": "List", "fields": [{"name": "next", "type": ["null", "List"]}]});
    registry.put("/schemas/ids/2", json!({"schema": list.to_string()}));
    registry.put("/schemas/ids/3", json!({"schema": "{}", "schemaType": "JSON"}));
    let sink = Sink::new(&bed, &registry.converter(AVRO));
    for (status, kind) in
        [(503, ErrorKind::Transient), (429, ErrorKind::Transient), (404, ErrorKind::Invalid), (403, ErrorKind::Denied)]
    {
        registry.state.lock().unwrap().outage = Some(status);
        assert_eq!(sink.shape(std::slice::from_ref(&good)).unwrap_err().kind, kind);
    }
    registry.state.lock().unwrap().outage = None;
    sink.check(&[
        (good.clone(), r#"{"id":1}"#),
        (value(framed(9, &[2])), "VALUE_CONVERTER: schema 9: the registry does not have it"),
        (value(framed(2, &[0])), "VALUE_CONVERTER: schema 2: `List` contains itself..."),
        (value(framed(3, &[0])), "VALUE_CONVERTER: schema 3: it is of type JSON..."),
        (value(framed(1, &[2, 2])), "VALUE_CONVERTER: 1 bytes follow the datum"),
        (value("{}"), "VALUE_CONVERTER: it does not start with the id of a registered schema"),
    ]);

    // A server of our own that hangs up on everybody.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let dead = format!("http://user:hunter2@{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let at = |urls: &str| {
        Sink::new(&bed, &format!("{} value.converter.schema.registry.url={urls}", registry.converter(AVRO)))
    };
    let error = at(&dead).shape(std::slice::from_ref(&good)).unwrap_err();
    assert!(error.kind == ErrorKind::Transient && !format!("{error:?}").contains("hunter2"), "{error}");
    at(&format!("{dead},{}", registry.url)).check(&[(good, r#"{"id":1}"#)]);
}

#[test]
fn references_guids_and_each_way_to_give_a_password() {
    let (bed, registry) = (bed(), Registry::start());
    let record = |name: &str, ty: &str| {
        json!({"type": "record", "name": name, "fields": [{"name": "in", "type": ty}]}).to_string()
    };
    let refer = |name: &str| json!([{"name": name, "subject": format!("{name}/value"), "version": 4}]);
    let entry = json!({"schema": record("a.Outer", "b.Middle"), "references": refer("b.Middle")});
    registry.put("/schemas/guids/00000000-0000-0000-0000-0000000000ff", entry);
    registry.put(
        "/subjects/b.Middle%2Fvalue/versions/4",
        json!({"schema": record("b.Middle", "Inner"), "references": refer("b.Inner")}),
    );
    registry.put("/subjects/b.Inner%2Fvalue/versions/4", json!({"schema": record("b.Inner", "int")}));
    registry.state.lock().unwrap().authorization = Some("Basic dTpwQHc=");
    let header = ("__value_schema_id".into(), Some([&[1][..], &255_u128.to_be_bytes()].concat()));
    let message = Message { headers: vec![header], ..value([14]) };
    let (converter, url) = (registry.converter(AVRO), &registry.url);
    assert_eq!(Sink::new(&bed, &converter).shape(std::slice::from_ref(&message)).unwrap_err().kind, ErrorKind::Denied);
    for settings in [
        format!(
            "{converter} value.converter.basic.auth.credentials.source=USER_INFO value.converter.basic.auth.user.info=u:p@w"
        ),
        format!("{converter} value.converter.schema.registry.basic.auth.user.info=u:p@w"),
        format!("{} value.converter.basic.auth.credentials.source=URL", converter.replace("://", "://u:p%40w@")),
        format!(
            "value.converter=io.confluent.connect.{AVRO} schemaRegistryLocation={url} schemaRegistryClient.basic.auth.user.info=u:p@w"
        ),
    ] {
        Sink::new(&bed, &settings).check(&[(message.clone(), r#"{"in":{"in":{"in":7}}}"#)]);
    }
}

fn message(of: &MessageDescriptor, fields: Vec<(&str, Proto)>) -> DynamicMessage {
    let mut message = DynamicMessage::new(of.clone());
    fields.into_iter().for_each(|(name, value)| message.set_field_by_name(name, value));
    message
}

#[test]
fn protobuf_gives_every_type_its_column() {
    let (bed, registry) = (bed(), Registry::start());
    let part = r#"syntax = "proto3"; package parts; message Part { string sku = 1; }"#;
    let order = r#"syntax = "proto3"; package shop;
        import "part.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
        message Other { int32 n = 1; }
        message Outer {
          map<string, string> labels = 1;
          message Order {
            enum Hue { RED = 0; TEAL = 1; }
            sint64 id = 9; uint64 big = 2; optional int32 maybe = 3; Hue hue = 4; repeated sfixed32 packed = 5;
            oneof pay { string card = 6; double cash = 7; }
            repeated parts.Part parts = 8; map<string, int32> counts = 1;
            google.protobuf.Timestamp at = 10; google.protobuf.BoolValue gift = 11;
          }
        }"#;
    bed.write("part.proto", part);
    bed.write("order.proto", order);
    let pool = protox::Compiler::new([bed.path("")]).unwrap().open_file("order.proto").unwrap().descriptor_pool();
    let of = |name: &str, fields| message(&pool.get_message_by_name(name).unwrap(), fields);
    let references = json!([{"name": "part.proto", "subject": "part", "version": 1}]);
    registry.put("/schemas/ids/1", json!({"schemaType": "PROTOBUF", "schema": order, "references": references}));
    registry.put("/subjects/part/versions/1", json!({"schemaType": "PROTOBUF", "schema": part}));
    // Two indexes: the second message, and the first inside it.
    let record = |fields| value(framed(1, &[vec![4, 2, 0], of("shop.Outer.Order", fields).encode_to_vec()].concat()));
    let good = record(vec![
        ("id", Proto::I64(-5)),
        ("maybe", Proto::I32(0)),
        ("hue", Proto::EnumNumber(1)),
        ("packed", Proto::List(vec![Proto::I32(-1), Proto::I32(2)])),
        ("cash", Proto::F64(1.5)),
        ("parts", Proto::List(vec![Proto::Message(of("parts.Part", vec![("sku", Proto::String("a".into()))]))])),
        ("counts", Proto::Map(HashMap::from([(MapKey::String("k".into()), Proto::I32(0))]))),
        (
            "at",
            Proto::Message(of(
                "google.protobuf.Timestamp",
                vec![("seconds", Proto::I64(-1)), ("nanos", Proto::I32(42_999))],
            )),
        ),
        ("gift", Proto::Message(of("google.protobuf.BoolValue", vec![]))),
    ]);
    let settings = registry.converter("protobuf.ProtobufConverter");
    let sink = Sink::new(&bed, &settings);
    sink.check(&[
        (good.clone(), concat!(
            r#"{"pay_0":{"card":null,"cash":1.5},"id":-5,"big":0,"maybe":0,"hue":"TEAL","packed":[-1,2],"parts":[{"sku":"a"}],"#,
            r#""counts":[{"key":"k","value":0}],"at":"1969-12-31T23:59:59.000042Z","gift":{"value":false}}"#
        )),
        (record(vec![]), r#"{"pay_0":null,"id":0,"big":0,"maybe":null,"hue":"RED","packed":[],"parts":[],"counts":[],"at":null,"gift":null}"#),
        (record(vec![("big", Proto::U64(u64::MAX))]), "VALUE_CONVERTER: field `big`: 18446744073709551615 is more than INT64 holds"),
        (value(framed(1, &[0, 8, 7])).topic("other"), r#"{"n":7}"#),
        (value(framed(1, &[2, 18])), "VALUE_CONVERTER: schema 1: it has no message at the record's indexes"),
    ]);
    Sink::new(&bed, &format!("{settings} value.converter.wrapper.for.nullables=true"))
        .check(&[(good.clone().topic("u"), r#"..."gift":false}"#)]);
    Sink::new(&bed, &format!("{settings} value.converter.int.for.enums=true"))
        .check(&[(record(vec![]).topic("v"), r#"..."hue":0,..."#)]);
    mangle(&sink, &good);
}

#[test]
fn protobuf_knows_the_types_that_a_registry_has_built_in() {
    let (bed, registry) = (bed(), Registry::start());
    let schema = r#"syntax = "proto3"; import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        import "google/type/date.proto"; import "google/type/timeofday.proto";
        message Fee {
          confluent.type.Decimal amt = 1 [(confluent.field_meta) = { params: [{ key: "scale", value: "2" }] }];
          google.type.Date day = 2; google.type.TimeOfDay time = 3;
        }"#;
    registry.put("/schemas/ids/1", json!({"schemaType": "PROTOBUF", "schema": schema}));
    let fee =
        [&[0][..], &[10, 6, 10, 2, 0x30, 0x39, 24, 2], &[18, 7, 8, 0xE8, 0x0F, 16, 2, 24, 29], &[26, 4, 8, 23, 24, 59]];
    Sink::new(&bed, &registry.converter("protobuf.ProtobufConverter"))
        .check(&[(value(framed(1, &fee.concat())), r#"{"amt":123.45,"day":"2024-02-29","time":"23:00:59"}"#)]);
}

#[test]
fn json_schema_gives_every_type_its_column() {
    let (bed, registry) = (bed(), Registry::start());
    let object = |name: &str| json!({"type": "object", "properties": {name: {"type": "integer"}}});
    let schema = json!({
        "type": "object", "required": ["id", "note"], "$defs": {"hue": {"enum": ["red", "teal"]}},
        "properties": {
            "id": {"type": "integer"},
            "note": {"type": ["string", "null"]},
            "pay": {"type": "number"},
            "hue": {"$ref": "#/$defs/hue"},
            "parts": {"type": "array", "items": {"$ref": "part.json"}},
            "either": {"oneOf": [{"type": "null"}, object("a"), object("b")]},
            "at": {"type": "integer", "title": "org.apache.kafka.connect.data.Timestamp"},
            "open": {"type": "object"},
        },
    });
    let references = json!([{"name": "part.json", "subject": "part", "version": 1}]);
    registry
        .put("/schemas/ids/1", json!({"schemaType": "JSON", "schema": schema.to_string(), "references": references}));
    registry.put("/subjects/part/versions/1", json!({"schemaType": "JSON", "schema": object("n").to_string()}));
    let record = |text: &str| value(framed(1, text.as_bytes()));
    let good = record(
        r#"{"id":1,"note":null,"pay":0.5,"hue":"red","parts":[{"n":2}],"either":{"b":3},"at":7,"open":{"x":[1]}}"#,
    );
    bed.sql("CREATE TABLE d.exact (id INT64, pay NUMERIC)");
    let sink = Sink::new(&bed, &format!("{} sanitizeFieldNames=true", registry.converter("json.JsonSchemaConverter")));
    sink.check(&[
        (good.clone(), r#"{"id":1,"note":null,"pay":0.5,"hue":"red","parts":[{"n":2}],"either":{..._0":null,..._1":{"b":3}},"at":"1970-01-01T00:00:00.007000Z","open":{"x":[1]}}"#),
        (record(r#"{"pay":1}"#), "VALUE_CONVERTER: field `id`: no value..."),
        (record(r#"{"id":1,"pay":90071992547409.93}"#).topic("exact"), r#"{"id":1,"pay":90071992547409.93}"#),
    ]);
    let branch = "io_confluent_connect_json_OneOf_field";
    assert_eq!(
        columns(&bed, "t"),
        format!(
            "id INT64!, note STRING, pay FLOAT64, hue STRING, parts <n INT64>[], either <{branch}_0 <a INT64>, {branch}_1 <b INT64>>, at TIMESTAMP, open JSON"
        )
    );
    mangle(&sink, &good);
}
