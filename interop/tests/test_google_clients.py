"""The sandbox speaks the real protocols: Google's own clients work against it."""

import io
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet
import pytest
from google.api_core import exceptions
from google.cloud import bigquery
from google.cloud.bigquery_storage_v1 import types, writer
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from interop.tests.bed import PROJECT, field

FIELDS = [
    field("id", "INTEGER"),
    field("name", "STRING"),
    field("price", "NUMERIC"),
    field("day", "DATE"),
    field("seen", "TIMESTAMP"),
]
SEEN = datetime(2024, 2, 29, 23, 59, 59, 999999, UTC)
ROWS = [
    {"id": 1, "name": 'é,"', "price": Decimal("1.25"), "day": date(2024, 2, 29), "seen": SEEN},
    {"id": 2, "name": None, "price": None, "day": None, "seen": None},
]


def test_datasets(bed):
    client = bed.bigquery
    with pytest.raises(exceptions.Conflict):
        client.create_dataset(bed.dataset)
    dataset = client.get_dataset(bed.dataset)
    dataset.labels = {"team": "ferry"}
    client.update_dataset(dataset, ["labels"])
    assert client.get_dataset(bed.dataset).labels == {"team": "ferry"}
    assert bed.dataset in [listed.dataset_id for listed in client.list_datasets(page_size=1)]

    bed.create("t", FIELDS)
    with pytest.raises(exceptions.BadRequest):
        client.delete_dataset(bed.dataset)
    client.delete_dataset(bed.dataset, delete_contents=True)
    with pytest.raises(exceptions.NotFound):
        client.get_dataset(bed.dataset)


def test_tables(bed):
    client = bed.bigquery
    table = bed.create("t", FIELDS, timePartitioning={"type": "DAY", "field": "day"})
    assert client.insert_rows(table, ROWS) == []
    assert bed.rows("t") == ROWS

    stale, table = client.get_table(table), client.get_table(table)
    table.schema = [*table.schema, bigquery.SchemaField("added", "BOOL")]
    assert client.update_table(table, ["schema"]).schema[-1].name == "added"
    stale.description = "too late"
    with pytest.raises(exceptions.PreconditionFailed):
        client.update_table(stale, ["description"])
    assert client.get_table(table).time_partitioning.field == "day"
    assert bed.tables() == ["t"]
    client.delete_table(table)
    assert bed.tables() == []


def test_queries(bed):
    bed.sql("CREATE TABLE @t AS SELECT id FROM UNNEST(GENERATE_ARRAY(1, 25)) AS id")
    config = bigquery.QueryJobConfig(
        query_parameters=[bigquery.ScalarQueryParameter("least", "INT64", 3)]
    )
    job = bed.bigquery.query(f"SELECT id FROM {bed.id('t')} WHERE id >= @least ORDER BY id", config)
    assert [row.id for row in job.result(page_size=10)] == list(range(3, 26))
    assert sorted(job.to_arrow(bqstorage_client=bed.reader)["id"].to_pylist()) == list(range(3, 26))

    deletion = bed.bigquery.query(f"DELETE FROM {bed.id('t')} WHERE id > 20")
    assert deletion.result().num_dml_affected_rows == 5
    dry = bed.bigquery.query(f"SELECT * FROM {bed.id('t')}", bigquery.QueryJobConfig(dry_run=True))
    assert dry.total_bytes_processed == 20 * 8
    with pytest.raises(exceptions.BadRequest, match="nope"):
        bed.sql("SELECT nope FROM @t")


def avro_file() -> bytes:
    kinds = {
        "id": "long",
        "name": "string",
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9},
        "day": {"type": "int", "logicalType": "date"},
        "seen": {"type": "long", "logicalType": "timestamp-micros"},
    }
    fields = [{"name": name, "type": ["null", kind]} for name, kind in kinds.items()]
    file = io.BytesIO()
    fastavro.writer(file, {"type": "record", "name": "row", "fields": fields}, ROWS, "snappy")
    return file.getvalue()


def parquet_file() -> bytes:
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.Table.from_pylist(ROWS), file)
    return file.getvalue()


LOADS = {
    "NEWLINE_DELIMITED_JSON": (
        b'{"id": 1, "name": "\\u00e9,\\"", "price": "1.25", "day": "2024-02-29",'
        b' "seen": "2024-02-29T23:59:59.999999Z"}\n{"id": 2}\n',
        {"schema": FIELDS},
    ),
    "CSV": (
        'a,b,c,d,e\n1,"é,""",1.25,2024-02-29,2024-02-29 23:59:59.999999\n2,,,,\n'.encode(),
        {"schema": FIELDS, "skip_leading_rows": 1},
    ),
    "AVRO": (avro_file(), {"use_avro_logical_types": True}),
    "PARQUET": (parquet_file(), {}),
}


@pytest.mark.parametrize("upload", ["multipart", "resumable"])
@pytest.mark.parametrize("source_format", LOADS)
def test_loads(bed, source_format, upload):
    content, settings = LOADS[source_format]
    config = bigquery.LoadJobConfig(source_format=source_format, **settings)
    size = len(content) if upload == "multipart" else None
    job = bed.bigquery.load_table_from_file(
        io.BytesIO(content), bed.id("t"), size=size, job_config=config
    )
    assert job.result().output_rows == 2
    assert [field["type"] for field in bed.fields("t")] == [field["type"] for field in FIELDS]
    assert bed.rows("t") == ROWS


def test_a_load_with_a_bad_row_fails_whole(bed):
    bed.create("t", FIELDS)
    config = bigquery.LoadJobConfig(schema=FIELDS)
    job = bed.bigquery.load_table_from_json(
        [{"id": 1}, {"id": "x"}], bed.id("t"), job_config=config
    )
    with pytest.raises(exceptions.BadRequest):
        job.result()
    assert bed.rows("t") == []


def test_copy_extract_and_load_from_a_bucket(bed):
    client, address = bed.bigquery, f"gs://{bed.bucket.name}/t-*.avro"
    client.load_table_from_file(
        io.BytesIO(parquet_file()),
        bed.id("t"),
        job_config=bigquery.LoadJobConfig(source_format="PARQUET"),
    ).result()
    client.copy_table(bed.id("t"), bed.id("copied")).result()
    extract = bigquery.ExtractJobConfig(destination_format="AVRO", use_avro_logical_types=True)
    client.extract_table(bed.id("copied"), address, job_config=extract).result()
    files = [io.BytesIO(blob.download_as_bytes()) for blob in bed.bucket.list_blobs()]
    assert [row for file in files for row in fastavro.reader(file)] == ROWS

    load = bigquery.LoadJobConfig(source_format="AVRO", use_avro_logical_types=True)
    client.load_table_from_uri(address, bed.id("loaded"), job_config=load).result()
    assert bed.rows("loaded") == ROWS


@pytest.mark.parametrize("compression", ["COMPRESSION_UNSPECIFIED", "LZ4_FRAME", "ZSTD"])
def test_storage_read(bed, compression):
    bed.sql("CREATE TABLE @t AS SELECT id, -id AS other FROM UNNEST(GENERATE_ARRAY(1, 50)) AS id")
    options = {
        "selected_fields": ["id"],
        "row_restriction": "other < -10",
        "arrow_serialization_options": {"buffer_compression": compression},
    }
    session = bed.reader.create_read_session(
        parent=f"projects/{PROJECT}",
        read_session={"table": path(bed), "data_format": "ARROW", "read_options": options},
        max_stream_count=1,
    )
    (stream,) = session.streams
    found = bed.reader.read_rows(stream.name).to_arrow()
    assert found.to_pydict() == {"id": list(range(11, 51))}
    assert bed.reader.read_rows(stream.name, offset=38).to_arrow().to_pydict() == {"id": [49, 50]}


def path(bed) -> str:
    return bed.writer.table_path(PROJECT, bed.dataset, "t")


class Appender:
    """Sends rows of one `id` each as protocol buffers."""

    def __init__(self, bed, stream: str):
        row = {"name": "Row", "field": [{"name": "id", "number": 1, "type": "TYPE_INT64"}]}
        file = descriptor_pb2.FileDescriptorProto(name="row.proto", message_type=[row])
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        self.row = message_factory.GetMessageClass(pool.FindMessageTypeByName("Row"))
        schema = {"writer_schema": {"proto_descriptor": file.message_type[0]}}
        template = types.AppendRowsRequest(write_stream=stream, proto_rows=schema)
        self.connection = writer.AppendRowsStream(bed.writer, template)

    def send(self, ids, **more):
        rows = {"serialized_rows": [self.row(id=id).SerializeToString() for id in ids]}
        request = types.AppendRowsRequest(proto_rows={"rows": rows}, **more)
        return self.connection.send(request).result(timeout=60)


def ids(bed) -> list[int]:
    return [row["id"] for row in bed.rows("t")]


def test_storage_write_on_a_pending_stream(bed):
    bed.create("t", FIELDS)
    stream = bed.writer.create_write_stream(parent=path(bed), write_stream={"type_": "PENDING"})
    appender = Appender(bed, stream.name)
    appender.send([1, 2], offset=0)
    assert appender.send([3], offset=2).append_result.offset == 2
    appender.connection.close()
    assert bed.writer.finalize_write_stream(name=stream.name).row_count == 3
    assert ids(bed) == []
    commit = {"parent": path(bed), "write_streams": [stream.name]}
    assert bed.writer.batch_commit_write_streams(commit).commit_time
    assert ids(bed) == [1, 2, 3]


def test_storage_write_on_a_committed_stream(bed):
    bed.create("t", FIELDS)
    stream = bed.writer.create_write_stream(parent=path(bed), write_stream={"type_": "COMMITTED"})
    appender = Appender(bed, stream.name)
    appender.send([1, 2], offset=0)
    with pytest.raises(exceptions.AlreadyExists):
        appender.send([1, 2], offset=0)
    with pytest.raises(exceptions.OutOfRange):
        appender.send([9], offset=9)
    appender.connection.close()
    assert ids(bed) == [1, 2]


def test_storage_write_of_arrow_on_the_default_stream(bed):
    bed.create("t", FIELDS)
    batch = pa.RecordBatch.from_pylist(ROWS)
    batch = batch.set_column(2, "price", batch["price"].cast(pa.decimal128(38, 9)))
    rows = {
        "writer_schema": {"serialized_schema": batch.schema.serialize().to_pybytes()},
        "rows": {"serialized_record_batch": batch.serialize().to_pybytes()},
    }
    request = types.AppendRowsRequest(write_stream=f"{path(bed)}/streams/_default", arrow_rows=rows)
    (reply,) = bed.writer.append_rows(iter([request]))
    assert not reply.error.code
    assert bed.rows("t") == ROWS


def test_cloud_storage(bed):
    bucket, large = bed.bucket, bytes(range(256)) * 3000
    bucket.blob("a/small é?.txt").upload_from_string("hello", if_generation_match=0)
    with pytest.raises(exceptions.PreconditionFailed):
        bucket.blob("a/small é?.txt").upload_from_string("again", if_generation_match=0)
    with bucket.blob("a/large", chunk_size=256 << 10).open("wb") as upload:
        upload.write(large)
    bucket.blob("b").upload_from_string("")

    listed = list(bucket.list_blobs(prefix="a/", page_size=1))
    assert [(blob.name, blob.size) for blob in listed] == [
        ("a/large", 768_000),
        ("a/small é?.txt", 5),
    ]
    assert [blob.download_as_bytes() for blob in listed] == [large, b"hello"]
    assert listed[0].download_as_bytes(start=1000, end=1009) == large[1000:1010]

    with pytest.raises(exceptions.Conflict):
        bucket.delete()
    bucket.delete(force=True)
    assert bed.gcs.lookup_bucket(bucket.name) is None
