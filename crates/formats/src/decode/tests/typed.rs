use apache_avro::types::Value;
use arrow::{
    array::{ArrayRef, ListBuilder, StringBuilder},
    datatypes::{DataType, Field as ArrowField},
    ipc::writer::StreamWriter,
};
use parquet::{
    arrow::ArrowWriter,
    data_type::{ByteArrayType, Int96, Int96Type},
    file::writer::SerializedFileWriter,
    schema::parser::parse_message_type,
};

use super::*;

#[test]
fn typed_files_carry_all_types_to_a_new_table() {
    let (schema, batch) = samples::all_types();
    let mut stream = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    stream.write(&batch).unwrap();
    let files = ["t.parquet", "t.avro", "t.arrow"].map(|name| (name, write(name, &schema, &batch)));
    for (name, bytes) in files.into_iter().chain([("t.arrows", stream.into_inner().unwrap())]) {
        let table = read(name, &bytes, "", None).unwrap();
        let plain = arrow_form::from_arrow(&batch.schema()).unwrap();
        assert_eq!((table.columns(), table.rows()), (describe(&plain.fields), rows(&schema, &batch)), "{name}");
        let cut = read(name, &bytes[..bytes.len() - 30], "", None).unwrap_err();
        assert!(cut.needs_user() && cut.message.starts_with(name), "{cut}");
    }
}

#[test]
fn parquet_lists_arrive_under_any_inner_name() {
    for inner in ["element", "item"] {
        let mut tags = ListBuilder::new(StringBuilder::new()).with_field(ArrowField::new(inner, DataType::Utf8, true));
        tags.extend([vec![Some("red"), Some("blue")], vec![], vec![Some("red"), None]].map(Some));
        let batch = RecordBatch::try_from_iter([("tags", Arc::new(tags.finish()) as ArrayRef)]).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        let table = read("t.parquet", writer.into_inner().unwrap(), "", None).unwrap();
        assert_eq!(table.columns(), "tags ARRAY<STRING>");
        assert_eq!(table.rows(), [r#"["red","blue"]"#, "[]"]);
        assert_eq!((table.refused(), table.rejects[0].row.as_str()), (vec![(3, "tags")], r#"{"tags":["red",null]}"#));
    }
}

#[test]
fn parquet_int96_and_json_are_exact() {
    let file = |nanos: u32, julian_day: u32| {
        let schema = parse_message_type("message m { required int96 at; required binary doc (JSON); }").unwrap();
        let mut writer = SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int96Type>().write_batch(&[Int96::from(vec![nanos, 0, julian_day])], None, None).unwrap();
        column.close().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(&["[1]".into()], None, None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
        read("t.parquet", writer.into_inner().unwrap(), "", None).unwrap()
    };
    let far = file(1000, 5_373_484);
    assert_eq!(
        (far.columns().as_str(), &far.rows()[0][..]),
        ("at TIMESTAMP, doc JSON", "9999-12-31T00:00:00.000001Z|[1]")
    );
    assert_eq!(file(1, 2_440_588).refused(), [(1, "at")]);
}

#[test]
fn avro_from_other_writers_is_exact() {
    let declared = r#"{"type":"record","name":"Posting","fields":[
        {"name":"ref","type":"long"},
        {"name":"amt","type":{"type":"bytes","logicalType":"decimal","precision":38,"scale":18}},
        {"name":"at","type":{"type":"long","logicalType":"timestamp-micros"}},
        {"name":"local","type":"string","sqlType":"DATETIME"},
        {"name":"doc","type":["null","string"],"sqlType":"JSON"},
        {"name":"mixed","type":["long","string"]}]}"#;
    let declared = apache_avro::Schema::parse_str(declared).unwrap();
    let amount = 0x0949_b0f6_f002_3313_c449_9050_de38_f34e_u128.to_be_bytes();
    for codec in ["null", "deflate", "snappy", "zstandard"] {
        let mut writer = apache_avro::Writer::with_codec(&declared, Vec::new(), codec.parse().unwrap()).unwrap();
        for (id, amount, at) in [(9_007_199_254_740_993, &amount[..], 1_741_508_130_000_042), (2, &[0xFF], -1)] {
            let fields = [
                ("ref", Value::Long(id)),
                ("amt", Value::Decimal(apache_avro::Decimal::new(amount).unwrap())),
                ("at", Value::TimestampMicros(at)),
                ("local", "2024-01-31T01:02:03".into()),
                ("doc", Value::Union(1, Box::new("{}".into()))),
                ("mixed", Value::Union(1, Box::new("x".into()))),
            ];
            writer.append_value(Value::Record(fields.map(|(name, value)| (name.into(), value)).into())).unwrap();
            writer.flush().unwrap();
        }
        let table = read("t.avro", writer.into_inner().unwrap(), "", None).unwrap();
        assert_eq!(table.columns(), "ref INT64, amt BIGNUMERIC, at TIMESTAMP, local DATETIME, doc JSON, mixed JSON");
        assert_eq!(
            table.rows(),
            [
                r#"9007199254740993|12345678901234567890.123456789012345678|2025-03-09T08:15:30.000042Z|2024-01-31T01:02:03|{}|"x""#,
                r#"2|-0.000000000000000001|1969-12-31T23:59:59.999999Z|2024-01-31T01:02:03|{}|"x""#
            ]
        );
    }
}

#[test]
fn typed_files_widen_each_other_or_name_the_conflict() {
    let file = |name: &str, text: &str| {
        let table = read("t.csv", text, "", None).unwrap();
        input(name, write(name, &table.schema, &table.batch))
    };
    let table = read_all(vec![file("a.avro", "n\n1\n"), file("b.parquet", "N,s\n0.5,x\n")], "", None, &[]).unwrap();
    assert_eq!((table.columns().as_str(), table.rows()), ("n NUMERIC, s STRING", vec!["1|-".into(), "0.5|x".into()]));
    let conflict = read_all(vec![file("a.avro", "n\n1\n"), file("b.avro", "n\ntrue\n")], "", None, &[]).unwrap_err();
    assert_eq!(conflict.message, "b.avro: column `n` is BOOL here, and INT64 in an earlier file");
}
