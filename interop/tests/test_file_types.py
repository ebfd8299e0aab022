"""All 17 types: files that pyarrow, DuckDB and fastavro wrote load here, and ours open there."""

import json

import fastavro
import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet
import pytest

from interop.tests import extremes, readers
from interop.tests.bed import Bed
from interop.tests.extremes import FIELDS, ROWS, TEXT_ROWS
from interop.tests.values import plain_rows

# These are text in every file. Where a writer cannot mark a type, --schema names it.
AS_TEXT = {
    "geography": [row.get("geography") for row in TEXT_ROWS],
    "interval": [row.get("interval") for row in TEXT_ROWS],
    "json": [json.dumps(row["json"]) if "json" in row else None for row in TEXT_ROWS],
}
TYPED_ROWS = [row | {name: AS_TEXT[name][n] for name in AS_TEXT} for n, row in enumerate(ROWS)]

ARROW_TYPES = {
    "id": pa.int32(),
    "bool": pa.bool_(),
    "int64": pa.int64(),
    "float64": pa.float64(),
    "nonfinite": pa.float64(),
    "numeric": pa.decimal128(38, 9),
    "bignumeric": pa.decimal256(76, 38),
    "string": pa.large_string(),
    "bytes": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "datetime": pa.timestamp("us"),
    "timestamp": pa.timestamp("us", "UTC"),
    "geography": pa.string(),
    "json": pa.json_(),
    "interval": pa.string(),
    "range": pa.struct({"start": pa.date32(), "end": pa.date32()}),
    "struct": pa.struct({"n": pa.int64(), "tags": pa.list_(pa.string())}),
    "array": pa.list_(pa.int64()),
}


def arrow_table() -> pa.Table:
    def column(name, kind):
        values = [row[name] for row in TYPED_ROWS]
        if name != "bignumeric":
            return pa.array(values, kind)
        # pyarrow builds no decimal of 77 digits, but it keeps one.
        ratios = (value and value.as_integer_ratio() for value in values)
        raw = [r and (r[0] * 10**38 // r[1]).to_bytes(32, "little", signed=True) for r in ratios]
        return pa.array(raw, pa.binary(32)).view(kind)

    return pa.table({name: column(name, kind) for name, kind in ARROW_TYPES.items()})


def pyarrow_parquet(path):
    pyarrow.parquet.write_table(arrow_table(), path, compression="zstd")


def pyarrow_arrow(path):
    table, options = arrow_table(), pyarrow.ipc.IpcWriteOptions(compression="lz4")
    with pyarrow.ipc.new_file(path, table.schema, options=options) as file:
        file.write_table(table)


def duckdb_writes(path, options, unwritable):
    """A column that it has no type for goes as text."""
    source = arrow_table()
    for name in unwritable:
        text = [row.get(name) for row in TEXT_ROWS]
        source = source.set_column(source.column_names.index(name), name, [text])
    readers.duck().register("source", source).execute(f"COPY source TO '{path}' ({options})")


def duckdb_parquet(path):
    duckdb_writes(path, "FORMAT parquet", ["bignumeric"])


def duckdb_avro(path):
    duckdb_writes(path, "FORMAT avro", ["bignumeric", "datetime"])


def fastavro_avro(path):
    def logical(base, meaning, **more):
        return {"type": base, "logicalType": meaning, **more}

    def record(name, members):
        fields = [{"name": key, "type": ["null", kind]} for key, kind in members.items()]
        return {"type": "record", "name": name, "fields": fields}

    day = logical("int", "date")
    members = dict.fromkeys(ARROW_TYPES, "string") | {
        "id": "int",
        "bool": "boolean",
        "int64": "long",
        "float64": "double",
        "nonfinite": "double",
        "numeric": logical("fixed", "decimal", precision=38, scale=9, name="money", size=16),
        "bignumeric": logical("bytes", "decimal", precision=77, scale=38),
        "bytes": "bytes",
        "date": day,
        "time": logical("long", "time-micros"),
        "datetime": logical("long", "local-timestamp-micros"),
        "timestamp": logical("long", "timestamp-micros"),
        "range": record("bounds", {"start": day, "end": day}),
        "struct": record("inner", {"n": "long", "tags": {"type": "array", "items": "string"}}),
        "array": {"type": "array", "items": "long"},
    }
    with path.open("wb") as file:
        fastavro.writer(file, record("row", members), TYPED_ROWS, codec="deflate")


@pytest.mark.parametrize(
    ("write", "unmarked"),
    [
        (pyarrow_parquet, []),
        (pyarrow_arrow, []),
        (duckdb_parquet, ["bignumeric"]),
        (duckdb_avro, ["bignumeric", "datetime", "json"]),
        (fastavro_avro, ["json"]),
    ],
)
def test_their_files_load_here(bed, write, unmarked):
    path = bed.folder / write.__name__.replace("_", ".")
    write(path)
    named = [f for f in FIELDS if f["name"] in ("geography", "interval", "range", *unmarked)]
    (bed.folder / "schema.json").write_text(json.dumps(named))
    bed.run(f"copy {path.name} @t --schema schema.json")
    kinds = {field["name"]: (field["type"], field["mode"]) for field in bed.fields("t")}
    assert kinds == {field["name"]: (field["type"], field["mode"]) for field in FIELDS}
    assert extremes.read(bed, "t") == ROWS


@pytest.fixture(scope="module")
def filled(sandbox, tmp_path_factory):
    """The table, written by Google's client."""
    bed = Bed(sandbox.environment(), tmp_path_factory.mktemp("filled"))
    rows = [row | {"json": text} for row, text in zip(TEXT_ROWS, AS_TEXT["json"], strict=True)]
    # insertAll reads an unquoted number as a double.
    rows = json.loads(json.dumps(rows), parse_int=str)
    assert bed.bigquery.insert_rows_json(bed.create("t", FIELDS), rows) == []
    assert extremes.read(bed, "t") == ROWS
    return bed


@pytest.mark.parametrize("extension", readers.FORMATS)
def test_our_files_open_in_pyarrow_or_fastavro(filled, extension):
    path = filled.folder / f"t.{extension}"
    filled.run("copy @t", path)
    assert readers.rows(path, FIELDS) == ROWS


# DuckDB's decimals end at 38 digits, and it does not know Avro's local-timestamp-micros.
@pytest.mark.parametrize(
    ("extension", "lacking"), [("parquet", ["BIGNUMERIC"]), ("avro", ["BIGNUMERIC", "DATETIME"])]
)
def test_our_files_open_in_duckdb(filled, extension, lacking):
    path = filled.folder / f"duckdb.{extension}"
    fields = [field for field in FIELDS if field["type"] not in lacking]
    filled.run("copy @t", path, "--select", ",".join(field["name"] for field in fields))
    found = readers.with_duckdb(path)
    expected = [{field["name"]: row[field["name"]] for field in fields} for row in ROWS]
    assert plain_rows(fields, found.to_pylist(), json_as_text=True) == expected
