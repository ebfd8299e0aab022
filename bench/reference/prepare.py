"""Writes a shape's input files: `prepare SHAPE ROWS FOLDER`.

`rows.parquet` has the table's types, and is the truth that every output is compared with.
"""

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import csv, parquet
from pyarrow import json as arrow_json

from bench.reference import unusual
from bench.reference.types import csv_nulls, retyped
from testbed import data

CSV_SOURCES = {"lineitem": data.lineitem, "flights": data.flights, "wide": data.wide}
MONEY = ["l_quantity", "l_extendedprice", "l_discount", "l_tax"]
GITHUB_EVENTS = ("issue", "pull_request")


def from_csv(source: Path, folder: Path) -> pa.Table:
    (folder / "rows.csv").hardlink_to(source)
    options = csv_nulls(source)
    options.column_types = dict.fromkeys(MONEY, pa.decimal128(38, 9))
    table = csv.read_csv(source, convert_options=options)
    # polars would quote decimals. Each of these prints the same as a double.
    frame = pl.DataFrame(table).with_columns(pl.selectors.decimal().cast(str).cast(float))
    frame.write_ndjson(folder / "rows.jsonl")
    return table


def from_github(rows: int, folder: Path) -> pa.Table:
    events = [json.loads(line) for line in data.github().read_bytes().splitlines()]
    events = [event for event in events if event["event"].startswith(GITHUB_EVENTS)]
    typed = {path for event in events for path in _paths_with_values(event)}
    events = [_keep(event, typed) for event in events]
    with (folder / "rows.jsonl").open("w", encoding="utf-8") as out:
        for number, event in zip(range(rows), itertools.cycle(events)):
            line = json.dumps(event | {"id": number}, ensure_ascii=False, separators=(",", ":"))
            print(line, file=out)
    return arrow_json.read_json(folder / "rows.jsonl", arrow_json.ReadOptions(block_size=16 << 20))


def _paths_with_values(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _paths_with_values(child, (*path, key))
    elif isinstance(value, list):
        for child in value:
            yield from _paths_with_values(child, path)
    elif value is not None:
        yield from (path[: end + 1] for end in range(len(path)))


def _keep(value: Any, typed: set[tuple[str, ...]], path: tuple[str, ...] = ()) -> Any:
    """Leaves out keys that never have a value: pyarrow finds no type for them."""
    if isinstance(value, dict):
        return {k: _keep(v, typed, (*path, k)) for k, v in value.items() if (*path, k) in typed}
    if isinstance(value, list):
        return [_keep(child, typed, path) for child in value]
    return value


def _in_utc(leaf: pa.DataType) -> pa.DataType:
    return pa.timestamp("us", "UTC") if pa.types.is_timestamp(leaf) else leaf


if __name__ == "__main__":
    shape, rows, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    folder.mkdir()
    if shape == "github":
        table = from_github(rows, folder)
    elif shape in unusual.SHAPES:
        table = unusual.write(shape, rows, folder / "rows.jsonl")
    else:
        table = from_csv(CSV_SOURCES[shape](rows), folder)
    parquet.write_table(table.cast(retyped(table.schema, _in_utc)), folder / "rows.parquet")
