use arrow::ipc::{
    CompressionType,
    writer::{IpcWriteOptions, StreamWriter},
};
use bqferry_model::RangeOf;
use bytes::Bytes;

use super::*;

#[test]
fn read_replies_decode_with_every_codec_in_the_order_asked_for() {
    let (schema, batch) = samples::all_types();
    let batch = concat_batches(&batch.schema(), std::iter::repeat_n(&batch, 300)).unwrap();
    let reversed = Schema::new(schema.fields.iter().rev().cloned().collect());
    let expected = batch.project(&(0..schema.fields.len()).rev().collect::<Vec<_>>()).unwrap();
    for codec in [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)] {
        let options = IpcWriteOptions::default().try_with_compression(codec).unwrap();
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
        let schema_message = std::mem::replace(writer.get_mut(), vec![0]);
        writer.write(&batch).unwrap();
        let unaligned = Bytes::from(writer.get_ref().clone()).slice(1..);
        let decoder = ReadSessionDecoder::new(&schema_message, &reversed).unwrap();
        assert!(decoder.decode(unaligned.clone()).unwrap() == expected, "{codec:?}");
        assert!(decoder.decode(unaligned.slice(..unaligned.len() / 2)).is_err());
    }
}

#[test]
fn rest_pages_decode_by_position() {
    let mut schema = schema([
        ("at", Type::Timestamp),
        ("span", Type::Range(RangeOf::Timestamp)),
        ("doc", Type::Json),
        ("r", Type::Struct(vec![Field::new("b", Type::BYTES)])),
    ]);
    schema.fields.push(repeated("ns", Type::Int64));
    let body = br#"{"kind":"x","rows":[
        {"f":[{"v":null},{"v":null},{"v":null},{"v":null},{"v":null}]},
        {"f":[{"v":"-1"},{"v":"[1741508130007000, UNBOUNDED)"},{"v":"{\"a\":1}"},{"v":{"f":[{"v":"AQI="}]}},{"v":[{"v":"1"},{"v":"2"}]}]}
    ],"totalRows":"2"}"#;
    assert_eq!(
        rows(&schema, &decode_rest_page(body, &schema).unwrap()),
        [
            "-|-|-|-|[]",
            r#"1969-12-31T23:59:59.999999Z|[2025-03-09T08:15:30.007000Z, UNBOUNDED)|{"a":1}|{"b":"AQI="}|[1,2]"#
        ]
    );
    assert_eq!(decode_rest_page(b"{}", &schema).unwrap().num_rows(), 0);
    assert!(decode_rest_page(br#"{"rows":[{"f":[{"v":"1.7E9"}]}]}"#, &schema).is_err());
}
