"""The main paths on other readings of the APIs: local-bigquery and fake-gcs-server."""

import io
import json

import pyarrow.parquet
import pytest

from interop.tests import extremes, readers
from interop.tests.bed import field
from interop.tests.values import plain_rows

FIELDS = [field("id", "INTEGER"), field("day", "DATE"), field("name", "STRING")]
METHODS = ["load", "gcs", "storage", "insert"]


def row(id: int, day: int, name: str | None) -> dict:
    return {"id": id, "day": f"2026-01-{day:02}", "name": name}


OLD = [row(1, 1, "kept"), row(2, 2, "it's `old` \\"), row(3, 2, None)]
NEW = [row(2, 2, "first"), row(4, 3, "added"), row(2, 2, 'the "last"')]


def holds(bed, table: str, expected: list[dict]):
    assert sorted(bed.rows(table), key=repr) == sorted(plain_rows(FIELDS, expected), key=repr)


@pytest.fixture
def old(outside):
    """A table that Google's client has made and filled."""
    table = outside.create("t", FIELDS, timePartitioning={"type": "DAY", "field": "day"})
    assert outside.bigquery.insert_rows_json(table, OLD) == []
    return outside


def test_a_round_trip(outside):
    # local-bigquery lacks the first three, and takes Avro's bytes for base64.
    lacking = ("BIGNUMERIC", "INTERVAL", "RANGE", "BYTES")
    fields = [field for field in extremes.FIELDS if field["type"] not in lacking]
    rows = [
        {f["name"]: row[f["name"]] for f in fields if f["name"] in row}
        for row in extremes.TEXT_ROWS
    ]
    outside.write("in.jsonl", rows)
    (outside.folder / "schema.json").write_text(json.dumps(fields))
    outside.run("copy in.jsonl @t --schema schema.json")
    expected = plain_rows(fields, rows)
    assert plain_rows(fields, outside.rows("t")) == expected
    for via in ["storage", "query"]:
        outside.run(f"copy @t {via}.parquet --read-via {via}")
        assert readers.rows(outside.folder / f"{via}.parquet", fields) == expected


@pytest.mark.parametrize("method", METHODS)
def test_each_method_appends(old, method):
    old.write("new.jsonl", NEW)
    old.run(f"copy new.jsonl @t --write-via {method} --bucket {old.bucket.name}")
    holds(old, "t", OLD + NEW)
    assert old.tables() == ["t"]
    assert list(old.bucket.list_blobs()) == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--mode overwrite", NEW),
        ("--mode overwrite --write-via storage", NEW),
        ("--mode upsert --key id", [OLD[0], OLD[2], *NEW[1:]]),
        ("--mode upsert --key id --write-via storage", [OLD[0], OLD[2], *NEW[1:]]),
        ("--mode replace-partitions", [OLD[0], *NEW]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_mode(old, options, expected):
    old.write("new.jsonl", NEW)
    old.run(f"copy new.jsonl @t {options}")
    holds(old, "t", expected)
    assert old.tables() == ["t"]


def test_an_extract_through_a_named_bucket_leaves_it_empty(old):
    assert old.printed(f"copy @t - --read-via extract --bucket {old.bucket.name}") == OLD
    assert list(old.bucket.list_blobs()) == []


def test_an_extract_removes_its_temporary_bucket(old):
    before = [bucket.name for bucket in old.gcs.list_buckets()]
    assert old.printed("copy @t - --read-via extract") == OLD
    assert [bucket.name for bucket in old.gcs.list_buckets()] == before


def test_objects_as_sources(outside):
    for number, line in enumerate(OLD):
        outside.bucket.blob(f"in put/{number}é.jsonl").upload_from_string(json.dumps(line))
    outside.bucket.blob("in put/notes.txt").upload_from_string("not rows")
    outside.run(f"copy 'gs://{outside.bucket.name}/in put/*.jsonl' @t")
    holds(outside, "t", OLD)


def test_an_object_is_replaced_only_on_request(old):
    address, blob = f"gs://{old.bucket.name}/t.csv", old.bucket.blob("t.csv")
    blob.upload_from_string("theirs")
    assert old.attempt(f"copy @t {address}").returncode == 2
    assert blob.download_as_text() == "theirs"
    old.run(f"copy @t {address} --mode overwrite --select id --where 'id = 2'")
    assert old.bucket.blob("t.csv").download_as_text() == "id\n2\n"


def test_a_folder_in_a_bucket_gains_parts(old):
    for _ in range(2):
        old.run(f"copy @t gs://{old.bucket.name}/out/")
    parts = [blob for blob in old.bucket.list_blobs() if blob.name.endswith(".parquet")]
    tables = [pyarrow.parquet.read_table(io.BytesIO(part.download_as_bytes())) for part in parts]
    assert [plain_rows(FIELDS, t.to_pylist()) for t in tables] == [plain_rows(FIELDS, OLD)] * 2


def test_a_large_object_goes_up_in_pieces_and_comes_back(outside):
    content = "id,name\n" + "".join(f"{n},{f'row {n} ' * 400}.\n" for n in range(3000))
    (outside.folder / "large.csv").write_text(content)
    address = f"gs://{outside.bucket.name}/large.csv"
    outside.run(f"copy large.csv {address} --memory 32MiB")
    uploaded = outside.bucket.blob("large.csv").download_as_text()
    assert [uploaded == content, outside.run(f"copy {address} - --format csv") == content] == [
        True
    ] * 2
