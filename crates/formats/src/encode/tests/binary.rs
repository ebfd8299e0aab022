use apache_avro::types::Value as Avro;
use prost::{Message, bytes::Bytes};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, Value as Proto};
use serde_json::json;

use super::*;
use crate::encode::{LoadEncoder, ProtoEncoder};

fn avro_cell(value: Avro) -> Cell {
    match value {
        Avro::Null => Cell::Null,
        Avro::Boolean(value) => Cell::whole(value),
        Avro::Date(days) => Cell::whole(days),
        Avro::Long(n) | Avro::TimeMicros(n) | Avro::TimestampMicros(n) | Avro::LocalTimestampMicros(n) => {
            Cell::whole(n)
        }
        Avro::Double(value) => Cell::FloatBits(value.to_bits()),
        Avro::Bytes(bytes) => Cell::Bytes(bytes),
        Avro::String(text) => Cell::Bytes(text.into()),
        Avro::Decimal(decimal) => {
            let bytes = Vec::try_from(decimal).unwrap();
            let mut wide = [(bytes[0] as i8 >> 7) as u8; 32];
            wide[32 - bytes.len()..].copy_from_slice(&bytes);
            Cell::Whole(i256::from_be_bytes(wide))
        }
        Avro::Union(_, value) => avro_cell(*value),
        Avro::Array(items) => Cell::Parts(items.into_iter().map(avro_cell).collect()),
        Avro::Record(fields) => Cell::Parts(fields.into_iter().map(|(_, value)| avro_cell(value)).collect()),
        other => panic!("we never write {other:?}"),
    }
}

fn avro_rows(bytes: &[u8]) -> impl Iterator<Item = Cell> {
    apache_avro::Reader::new(bytes).unwrap().map(|row| avro_cell(row.unwrap()))
}

#[test]
fn avro_holds_every_value() {
    for (schema, batch) in tables() {
        assert_rows(avro_rows(&file("avro", &schema, &batch)), &batch);
    }
    let (schema, batch) = samples::all_types();
    assert_rows(avro_rows(&gunzip(&file("avro.gz", &schema, &batch))), &batch);
}

#[test]
fn the_parts_of_a_load_join_into_one_avro_file() {
    let schema = Schema::new(vec![Field::new("a", Type::STRING), Field::new("b", Type::NUMERIC)]);
    let batch = samples::random_batch(&schema, 30_000, &mut fastrand::Rng::with_seed(2));
    let encoder = LoadEncoder::new(&schema);
    let [first, second] = [batch.slice(0, 7), batch.slice(7, 29_993)].map(|part| encoder.encode(&part).unwrap());
    assert_rows(avro_rows(&[encoder.header(), first, second].concat()), &batch);
}

#[test]
fn the_avro_schema_keeps_names_and_types() {
    let fields = [("a b", Type::Json), ("a_b", Type::DateTime), ("1", Type::BIGNUMERIC)];
    let schema = Schema::new(fields.map(|(name, ty)| Field::new(name, ty).with_mode(Mode::Required)).into());
    let header = file("avro", &schema, &RecordBatch::new_empty(arrow_form::schema(&schema)));
    let start = memchr::memmem::find(&header, b"{\"type\":").unwrap();
    let written: serde_json::Value =
        serde_json::Deserializer::from_slice(&header[start..]).into_iter().next().unwrap().unwrap();
    let expected = json!([
        {"name": "a_b_2", "type": {"type": "string", "sqlType": "JSON"}, "bqferry.name": "a b"},
        {"name": "a_b", "type": {"type": "long", "logicalType": "local-timestamp-micros"}},
        {"name": "col_1", "type": {"type": "bytes", "logicalType": "decimal", "precision": 77, "scale": 38},
         "bqferry.name": "1"},
    ]);
    assert_eq!(written["fields"], expected);
}

#[derive(Message)]
struct SerializedRows {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    rows: Vec<Bytes>,
}

fn row_descriptor(encoder: &ProtoEncoder) -> MessageDescriptor {
    let message_type = vec![prost_types::DescriptorProto::decode(encoder.descriptor()).unwrap()];
    let file = prost_types::FileDescriptorProto { name: Some("row.proto".into()), message_type, ..Default::default() };
    let mut pool = DescriptorPool::new();
    pool.add_file_descriptor_proto(file).unwrap();
    pool.get_message_by_name("Row").unwrap()
}

fn proto_record(fields: &[Field], message: &DynamicMessage) -> Cell {
    let cell = |(field, number): (&Field, u32)| match message.has_field_by_number(number) {
        false if field.mode != Mode::Repeated => Cell::Null,
        _ => proto_cell(&field.ty, &message.get_field_by_number(number).unwrap()),
    };
    Cell::Parts(fields.iter().zip(1..).map(cell).collect())
}

fn proto_cell(ty: &Type, value: &Proto) -> Cell {
    match value {
        Proto::Bool(value) => Cell::whole(*value),
        Proto::I32(value) => Cell::whole(*value),
        Proto::I64(value) => Cell::whole(*value),
        Proto::F64(value) => Cell::FloatBits(value.to_bits()),
        Proto::String(text) => Cell::parse(ty, text),
        Proto::Bytes(bytes) => Cell::Bytes(bytes.to_vec()),
        Proto::Message(message) => proto_record(&inner_fields(ty), message),
        Proto::List(items) => Cell::Parts(items.iter().map(|item| proto_cell(ty, item)).collect()),
        other => panic!("we never write {other:?}"),
    }
}

#[test]
fn proto_requests_hold_every_value_and_keep_to_their_size() {
    const MAX_BYTES: usize = 500;
    for (schema, batch) in tables() {
        let encoder = ProtoEncoder::new(&schema);
        let (descriptor, mut read) = (row_descriptor(&encoder), Vec::new());
        for request in encoder.encode(&batch, MAX_BYTES) {
            assert!(request.rows == 1 || (request.rows > 1 && request.bytes.len() <= MAX_BYTES));
            let SerializedRows { rows } = SerializedRows::decode(request.bytes).unwrap();
            assert_eq!(rows.len(), request.rows);
            let cells = |row| proto_record(&schema.fields, &DynamicMessage::decode(descriptor.clone(), row).unwrap());
            read.extend(rows.into_iter().map(cells));
        }
        assert_rows(read, &batch);
    }
}

#[test]
fn a_flexible_name_travels_in_a_field_option() {
    let record = Field::new("Record1", Type::Struct(vec![Field::new("größe", Type::Int64)]));
    let encoder = ProtoEncoder::new(&Schema::new(vec![record]));
    let inner = row_descriptor(&encoder).get_field(1).unwrap().kind();
    assert_eq!(inner.as_message().unwrap().get_field(1).unwrap().name(), "gr__e");
    let mut option = Vec::new();
    prost::encoding::string::encode(454_943_157, &"größe".to_owned(), &mut option);
    assert!(memchr::memmem::find(&encoder.descriptor(), &option).is_some());
}
