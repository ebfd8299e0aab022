"""Seeded shapes that are far from the usual tables. Each gives its types and a maker of rows."""

import datetime
import decimal
import itertools
import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

Row = dict[str, Any]
Shape = tuple[pa.Schema, Callable[[], Row]]
DISTINCT_ROWS = 50_000
WORDS = [
    "größe",
    "naïve",
    "東京",
    "данные",
    "😀",
    '"quoted"',
    "C:\\temp",
    "line\nbreak",
    "tab\t",
    "a,b",
]
WORDS += ["plain", "words", "between", "them", "and", "some", "more", "of", "those"] * 3


def deep(dice: random.Random) -> Shape:
    """Twelve levels of records, every fourth an array."""

    def kind(level: int) -> pa.DataType:
        inner = [("next", kind(level + 1))] if level < 12 else []
        record = pa.struct([("n", pa.int64()), ("tag", pa.string()), *inner])
        return pa.list_(record) if level % 4 == 0 else record

    def value(level: int) -> Any:
        def record() -> Row:
            inner = {"next": value(level + 1)} if level < 12 else {}
            return {"n": dice.randrange(10**6), "tag": f"t{dice.randrange(1000)}", **inner}

        return [record() for _ in range(dice.randint(1, 2))] if level % 4 == 0 else record()

    return pa.schema([("tree", kind(1))]), lambda: {"tree": value(1)}


def sparse(dice: random.Random) -> Shape:
    """200 columns, of which a row has five."""
    schema = pa.schema([(f"c{n:03}", pa.string() if n % 2 else pa.int64()) for n in range(200)])

    def row() -> Row:
        chosen = ((n, dice.randrange(10**6)) for n in sorted(dice.sample(range(200), 5)))
        return {f"c{n:03}": f"v{value}" if n % 2 else value for n, value in chosen}

    return schema, row


def text(dice: random.Random) -> Shape:
    """About a kilobyte of prose in several scripts, with quotes and line breaks."""
    schema = pa.schema([("title", pa.string()), ("body", pa.string())])

    def prose(most: int) -> str:
        return " ".join(dice.choices(WORDS, k=dice.randint(2, most)))

    return schema, lambda: {"title": prose(8), "body": prose(300)}


def exact(dice: random.Random) -> Shape:
    """BIGNUMERIC with 50 digits, and timestamps with microseconds."""
    amounts = [(f"amount{n}", pa.decimal256(76, 38)) for n in range(3)]
    times = [(f"time{n}", pa.timestamp("us", "UTC")) for n in range(3)]
    epoch = datetime.datetime.fromtimestamp(0, datetime.UTC)

    def row() -> Row:
        row: Row = {n: decimal.Decimal(f"{dice.randrange(10**50)}e-20") for n, _ in amounts}
        return row | {n: epoch + datetime.timedelta(0, 0, dice.getrandbits(51)) for n, _ in times}

    return pa.schema(amounts + times), row


def shuffled(dice: random.Random) -> Shape:
    """Sixteen keys, in a new order in each row."""
    schema = pa.schema([(f"key_{n}", pa.string() if n % 2 else pa.int64()) for n in range(16)])

    def row() -> Row:
        values = ((n, dice.randrange(10**6)) for n in dice.sample(range(16), 16))
        return {f"key_{n}": f"v{value}" if n % 2 else value for n, value in values}

    return schema, row


SHAPES = {shape.__name__: shape for shape in (deep, sparse, text, exact, shuffled)}


def write(shape: str, rows: int, jsonl: Path) -> pa.Table:
    schema, row = SHAPES[shape](random.Random(shape))
    distinct = [row() for _ in range(min(rows, DISTINCT_ROWS))]
    lines = [_members(row) for row in distinct]
    with jsonl.open("w", encoding="utf-8") as out:
        for number, line in zip(range(rows), itertools.cycle(lines)):
            print(f'{{"id":{number},{line}}}', file=out)
    table = pa.Table.from_pylist(distinct, schema)
    table = pa.concat_tables([table] * -(-rows // len(distinct))).slice(0, rows)
    return table.add_column(0, "id", pa.array(range(rows)))


def _members(row: Row) -> str:
    def members() -> Iterator[str]:
        for key, value in row.items():
            if isinstance(value, decimal.Decimal):
                yield f'"{key}":{value:f}'
            else:
                text = value.isoformat() if isinstance(value, datetime.datetime) else value
                yield f'"{key}":{json.dumps(text, ensure_ascii=False, separators=(",", ":"))}'

    return ",".join(members())
