"""Fails unless each file or table holds the expected rows: `check EXPECTED.parquet OUTPUT...`.

Row order is free. Values are cast to the expected types first, because loaders infer their own.
"""

import io
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa
from pyarrow import compute, csv, json, parquet

from bench.reference.types import retyped


def read_jsonl(source: Path | io.BytesIO, schema: pa.Schema) -> pa.Table:
    as_text = retyped(schema, lambda leaf: pa.string() if pa.types.is_temporal(leaf) else leaf)
    parse = json.ParseOptions(explicit_schema=as_text, unexpected_field_behavior="error")
    return json.read_json(source, json.ReadOptions(block_size=16 << 20), parse)


def read_airbyte(path: Path, schema: pa.Schema) -> pa.Table:
    with path.open("rb") as file:
        records = (line for line in file if line.startswith(b'{"type":"RECORD"'))
        rows = b"\n".join(line.partition(b',"data":')[2].removesuffix(b"}}\n") for line in records)
    return read_jsonl(io.BytesIO(rows), schema)


def read_csv(path: Path, schema: pa.Schema) -> pa.Table:
    nested = [field for field in schema if pa.types.is_nested(field.type)]
    types = {field.name: pa.string() if field in nested else field.type for field in schema}
    convert = csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    table = csv.read_csv(path, csv.ReadOptions(block_size=16 << 20), convert_options=convert)
    for field in nested:
        cells = table[field.name].to_pylist()
        lines = "".join(f'{{"{field.name}":{cell or "null"}}}\n' for cell in cells)
        parsed = read_jsonl(io.BytesIO(lines.encode()), pa.schema([field]))
        table = table.drop_columns(field.name).append_column(field.name, parsed[0])
    return table


def read_avro(path: Path, _: pa.Schema) -> pa.Table:
    return pl.read_avro(path).to_arrow(compat_level=pl.CompatLevel.oldest())


READERS: dict[str, Callable[[Path, pa.Schema], pa.Table]] = {
    ".parquet": lambda path, _: parquet.read_table(path),
    ".arrow": lambda path, _: pa.ipc.open_file(path).read_all(),
    ".avro": read_avro,
    ".jsonl": read_jsonl,
    ".airbyte": read_airbyte,
    ".csv": read_csv,
}


def read(place: str, schema: pa.Schema) -> pa.Table:
    if place.startswith("bq://"):
        from bench.peers import google_read

        return pa.Table.from_batches(google_read.read(place.removeprefix("bq://")))
    return READERS[Path(place).suffix](Path(place), schema)


def leaves(name: str, column: pa.ChunkedArray, kind: pa.DataType) -> Iterator[pl.Series]:
    if pa.types.is_struct(kind):
        children = dict(zip(column.type.names, column.flatten(), strict=True))
        for field in kind:
            yield from leaves(f"{name}.{field.name}", children[field.name], field.type)
    elif pa.types.is_list(kind):
        # BigQuery knows no NULL array, only an empty one.
        yield pl.Series(name, compute.list_value_length(column).cast("int64").fill_null(0))
        yield from leaves(f"{name}[]", compute.list_flatten(column), kind.value_type)
    elif pa.types.is_decimal256(kind):
        # polars has no such type. dlt's doubles would differ, so it is not run on them.
        yield pl.Series(name, column.cast(kind).cast("string"))
    else:
        # A decimal reaches its nearest double only by way of its text.
        exact = column.cast("string") if pa.types.is_floating(kind) else column
        yield pl.Series(name, exact.cast(kind))


def digests(table: pa.Table, schema: pa.Schema) -> dict[str, object]:
    columns = [
        leaf for field in schema for leaf in leaves(field.name, table[field.name], field.type)
    ]
    rows = pl.DataFrame([column for column in columns if "[]" not in column.name])
    return {
        "the row count": table.num_rows,
        **{column.name: column.hash().sum() for column in columns},
        "whole rows": rows.hash_rows().sum(),
    }


if __name__ == "__main__":
    expected = parquet.read_table(sys.argv[1])
    wanted = digests(expected, expected.schema)
    for place in sys.argv[2:]:
        found = digests(read(place, expected.schema), expected.schema)
        if wrong := [name for name in wanted if found[name] != wanted[name]]:
            sys.exit(f"{place} differs from {sys.argv[1]} in {', '.join(wrong[:5])}")
