"""What Confluent's serializers write arrives with every value equal."""

import json
import math
from datetime import UTC, date, datetime, time
from decimal import Decimal
from importlib import resources

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

from interop import kafka_registry
from interop.tests import kafka
from interop.tests.kafka import SCHEMALESS, Sink, connector, produce

MOMENT = datetime(2025, 3, 9, 8, 15, 30, 7000, UTC)
PROTOS = {
    "place.proto": """
        syntax = "proto3";
        package geo;
        message Place { string city = 1; }
    """,
    "order.proto": """
        syntax = "proto3";
        package shop;
        import "google/protobuf/timestamp.proto";
        import "place.proto";
        message Unused { bool x = 1; }
        message Shop {
          message Order {
            enum State { NEW = 0; PAID = 1; }
            int64 id = 1;
            sint32 change = 2;
            fixed32 code = 3;
            State state = 4;
            repeated double weights = 5;
            map<string, int32> counts = 6;
            geo.Place place = 7;
            google.protobuf.Timestamp placed = 8;
            bytes blob = 9;
            oneof payment { string card = 10; int32 voucher = 11; }
          }
        }
    """,
}


@pytest.fixture(scope="module")
def url():
    with kafka_registry.registry(PROTOS) as running:
        yield running


@pytest.fixture
def client(url):
    return SchemaRegistryClient({"url": url, "basic.auth.user.info": kafka_registry.USER_INFO})


def deliver(bed, broker, url, converter: str, values: list[tuple], **more: str) -> list[dict]:
    """The rows that come of these values, each with its serializer."""
    topic = kafka.new_topic(broker, "registry")
    context = SerializationContext(topic, MessageField.VALUE)
    produce(broker, topic, ({"value": serialize(value, context)} for serialize, value in values))
    settings = {
        "key.converter": SCHEMALESS["key.converter"],
        "value.converter": f"io.confluent.connect.{converter}",
        "value.converter.schema.registry.url": url,
        "value.converter.basic.auth.credentials.source": "USER_INFO",
        "value.converter.basic.auth.user.info": kafka_registry.USER_INFO,
    }
    with Sink(bed, broker, connector(bed, topic, settings | more)) as sink:
        sink.until(lambda: kafka.count(bed, topic) >= len(values))
        sink.drain()
    return bed.rows(topic)


def avro_record(name: str, **fields: object) -> dict:
    declared = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": declared}


def test_avro_with_a_reference_and_a_second_version(bed, broker, url, client):
    place = json.dumps(avro_record("geo.Place", city="string"))
    client.register_schema("place", Schema(place, "AVRO"))
    fields = {
        "id": "long",
        "amount": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 18},
        "at": {"type": "long", "logicalType": "timestamp-micros"},
        "day": {"type": "int", "logicalType": "date"},
        "clock": {"type": "int", "logicalType": "time-millis"},
        "state": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
        "code": {"type": "fixed", "name": "Code", "size": 2},
        "tags": {"type": "array", "items": "string"},
        "counts": {"type": "map", "values": "int"},
        "either": ["null", "string", "long"],
        "place": ["null", "geo.Place"],
        "x": "double",
    }

    def serializer(**added: object) -> AvroSerializer:
        text = json.dumps(avro_record("Order", **fields, **added))
        references = [SchemaReference("geo.Place", "place", 1)]
        return AvroSerializer(client, Schema(text, "AVRO", references))

    value = {
        "id": 2**53 + 1,
        "amount": Decimal("-1234567890.123456789012345678"),
        "at": datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),
        "day": date(2025, 3, 9),
        "clock": time(8, 15, 30, 7000),
        "state": "PAID",
        "code": b"\0\xff",
        "tags": ["é", ""],
        "counts": {"a": 1},
        "either": 7,
        "place": {"city": "Oslo"},
        "x": -math.inf,
    }
    old, new = serializer(), serializer(hue=["null", "string"])
    second, third = {"id": 2**53 + 2, "hue": "teal"}, {"id": 2**53 + 3, "place": None}
    values = [(old, value), (new, value | second), (old, value | third)]
    rows = deliver(bed, broker, url, "avro.AvroConverter", values, allowNewBigQueryFields="true")
    row = value | {"counts": [{"key": "a", "value": 1}], "either": {"string": None, "long": 7}}
    assert rows == [row | {"hue": None}, row | second, row | {"hue": None} | third]


def test_a_nested_protobuf_message_with_an_import(bed, broker, url, client, tmp_path):
    for name, text in PROTOS.items():
        (tmp_path / name).write_text(text)
    paths = [f"-I{folder}" for folder in (tmp_path, resources.files("grpc_tools") / "_proto")]
    output = ["--include_imports", f"--descriptor_set_out={tmp_path / 'set'}"]
    assert protoc.main(["protoc", *paths, *output, "order.proto"]) == 0
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file:
        pool.Add(file)
    order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Shop.Order"))
    same = {"id": 2**53 + 1, "change": -5, "code": 2**32 - 1, "state": "PAID", "blob": b"\0\xff"}
    same |= {"weights": [0.5, -1e300], "place": {"city": "Oslo"}, "placed": MOMENT}
    serialize = ProtobufSerializer(order, client)
    values = [(serialize, order(**same, counts={"a": 1}, voucher=0)), (serialize, order(id=1))]
    sparse, full = deliver(bed, broker, url, "protobuf.ProtobufConverter", values)
    payment = {"card": None, "voucher": 0}
    assert full == same | {"counts": [{"key": "a", "value": 1}], "payment_0": payment}
    defaults = {"id": 1, "change": 0, "code": 0, "state": "NEW", "blob": b""}
    assert sparse == dict.fromkeys(full) | defaults | {"weights": [], "counts": []}


def test_json_schema_with_a_reference(bed, broker, url, client):
    place = {"type": "object", "properties": {"city": {"type": "string"}}}
    client.register_schema("place.json", Schema(json.dumps(place), "JSON"))
    properties = {
        "id": {"type": "integer"},
        "price": {"type": "number"},
        "paid": {"type": "boolean"},
        "note": {"oneOf": [{"type": "null"}, {"type": "string"}]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "place": {"$ref": "place.json"},
    }
    text = json.dumps({"title": "Order", "type": "object", "properties": properties})
    schema = Schema(text, "JSON", [SchemaReference("place.json", "place.json", 1)])
    serialize = JSONSerializer(schema, client)
    value = {"id": 2**53 + 1, "price": 0.1, "paid": True, "note": "é", "tags": ["a"]}
    value["place"] = {"city": "Oslo"}
    values = [(serialize, {"id": 1, "note": None}), (serialize, value)]
    rows = deliver(bed, broker, url, "json.JsonSchemaConverter", values)
    assert rows == [dict.fromkeys(value) | {"id": 1, "tags": []}, value]
