"""Our five formats, as other programs read them."""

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


def columns(path: Path, schema: pa.Schema) -> pa.Table:
    """A large flat file. `schema` gives the types of text; typed files must have them already."""
    match path.suffix:
        case ".parquet":
            return pyarrow.parquet.read_table(path)
        case ".arrow":
            return pyarrow.ipc.open_file(path).read_all()
        case ".avro":
            return duck().execute("FROM read_avro(?)", [str(path)]).to_arrow_table()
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
            with path.open("rb") as file:
                return plain_rows(fields, fastavro.reader(file), json_as_text=True)
        case ".csv":
            found = _csv(path, pa.schema((f["name"], pa.string()) for f in fields)).to_pylist()
            nested = [
                f for f in fields if f["type"] in ("JSON", "RECORD") or f["mode"] == "REPEATED"
            ]
            for row in found:
                row |= {f["name"]: parse_json(row[f["name"]] or "null") for f in nested}
            return plain_rows(fields, found)
    return plain_rows(fields, map(parse_json, path.read_bytes().splitlines()))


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
