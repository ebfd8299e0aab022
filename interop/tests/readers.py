"""Our five formats, as other programs read them."""

import json
from pathlib import Path

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.csv
import pyarrow.ipc
import pyarrow.json
import pyarrow.parquet

from interop import parts
from interop.tests.values import parse_json, plain_rows

FORMATS = ["parquet", "csv", "jsonl", "avro", "arrow"]


def duck() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for extension in parts.duckdb_extensions(parts.clients()):
        connection.load_extension(str(extension))
    return connection.execute("SET TimeZone = 'UTC'")


def with_duckdb(path: Path) -> pa.Table:
    found = duck().execute(f"FROM read_{path.suffix[1:]}(?)", [str(path)]).to_arrow_table()
    if path.suffix != ".avro":
        return found
    # It leaves Avro's decimals as bytes and its timestamps without a zone.
    with path.open("rb") as file:
        fields = fastavro.reader(file).writer_schema["fields"]
    for place, field in enumerate(fields):
        kind = field["type"][-1] if isinstance(field["type"], list) else field["type"]
        match kind:
            case {"logicalType": "timestamp-micros"}:
                column = found[place].cast(pa.timestamp("us", "UTC"))
            case {"logicalType": "decimal", "precision": precision, "scale": scale}:
                column = _decimals(found[place]).view(pa.decimal128(precision, scale))
            case _:
                continue
        found = found.set_column(place, field["name"], column)
    return found


def _decimals(column: pa.ChunkedArray) -> pa.Array:
    """From big-endian integers of any length to little-endian ones of 16 bytes."""
    encoded = column.combine_chunks().dictionary_encode()
    numbers = (int.from_bytes(raw, signed=True) for raw in encoded.dictionary.to_pylist())
    wide = [number.to_bytes(16, "little", signed=True) for number in numbers]
    return pa.array(wide, pa.binary(16)).take(encoded.indices)


def columns(path: Path, schema: pa.Schema) -> pa.Table:
    """A large flat file. `schema` gives the types of text; typed files must have them already."""
    match path.suffix:
        case ".parquet":
            return pyarrow.parquet.read_table(path)
        case ".arrow":
            return pyarrow.ipc.open_file(path).read_all()
        case ".avro":
            return with_duckdb(path)
        case ".csv":
            return _csv(path, schema)
    # pyarrow's JSON reader has no dates.
    text = [f.with_type(pa.string()) if pa.types.is_temporal(f.type) else f for f in schema]
    options = pyarrow.json.ParseOptions(pa.schema(text), unexpected_field_behavior="error")
    return pyarrow.json.read_json(path, parse_options=options).cast(schema)


def rows(path: Path, fields: list[dict]) -> list[dict]:
    """A small file of any types, in the plain form."""
    match path.suffix:
        case ".parquet" | ".arrow":
            return plain_rows(fields, columns(path, None).to_pylist(), json_as_text=True)
        case ".avro":
            return plain_rows(fields, _avro(path), json_as_text=True)
        case ".csv":
            found = _csv(path, pa.schema((f["name"], pa.string()) for f in fields)).to_pylist()
            nested = [
                f for f in fields if f["type"] in ("JSON", "RECORD") or f["mode"] == "REPEATED"
            ]
            for row in found:
                row |= {f["name"]: parse_json(row[f["name"]] or "null") for f in nested}
            return plain_rows(fields, found)
    return plain_rows(fields, map(parse_json, path.read_bytes().splitlines()))


def _avro(path: Path) -> list[dict]:
    """Under the real names of the fields that Avro cannot spell."""

    def rename(part: dict) -> dict:
        real = part.get("bqferry.name")
        return part | {"name": real, "aliases": [part["name"]]} if real else part

    with path.open("rb") as file:
        schema = json.loads(fastavro.reader(file).metadata["avro.schema"], object_hook=rename)
        file.seek(0)
        return list(fastavro.reader(file, schema))


def _csv(path: Path, schema: pa.Schema) -> pa.Table:
    return pyarrow.csv.read_csv(
        path,
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
