"""The installed package, with pyarrow, polars, pandas and DuckDB."""

import datetime
import decimal
import io
import os
import pickle
import re
import sqlite3
import uuid

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from interop.tests import extremes
from interop.tests.bed import Bed, field
from testbed import ROOT, data

SMALL = pa.table({"id": [1, 2, 3], "name": ["a", None, "雪"]})


def place(bed: Bed, table: str = "t") -> str:
    return f"bq://{bed.id(table)}"


def by_id(table: pa.Table) -> list[dict]:
    return table.sort_by("id").to_pylist()


@pytest.fixture(scope="module")
def flights():
    types = {"time_hour": pa.timestamp("us", "UTC")}
    options = pyarrow.csv.ConvertOptions(column_types=types, null_values=["NA"])
    table = pyarrow.csv.read_csv(data.flights(), convert_options=options).slice(7, 60_000)
    return table.append_column("id", pa.array(range(table.num_rows)))


@pytest.mark.parametrize(
    ("there", "back"),
    [
        (lambda table: table, pa.table),
        (pl.DataFrame, lambda stream: pl.DataFrame(stream).to_arrow()),
        (
            lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
            lambda stream: pa.table(stream.to_pandas()),
        ),
        (
            lambda table: duckdb.connect().from_arrow(table),
            lambda stream: pa.table(duckdb.connect().sql("SELECT * FROM stream")),
        ),
    ],
    ids=["pyarrow", "polars", "pandas", "duckdb"],
)
def test_real_data_goes_there_and_back(bqferry, bed, flights, there, back):
    summary = bqferry.write(there(flights), place(bed))
    assert (summary.rows_read, summary.rows_written) == (60_000, 60_000)
    assert bed.arrow("t").sort_by("id").equals(flights)
    stream = bqferry.read(place(bed))
    assert back(stream).cast(flights.schema).sort_by("id").equals(flights)
    assert stream.summary.rows_written == 60_000
    assert stream.summary.bytes_billed > 0


@pytest.mark.parametrize("via", ["load", "storage"])
def test_the_extremes_of_every_type_survive(bqferry, bed, via):
    bed.create("a", extremes.FIELDS)
    bed.write("a.jsonl", extremes.TEXT_ROWS)
    bqferry.copy(bed.folder / "a.jsonl", place(bed, "a"))
    table = bqferry.read(place(bed, "a")).to_arrow()
    assert bqferry.write(table, place(bed), write_via=via, verify=True).verified
    assert extremes.read(bed, "t") == extremes.ROWS
    assert [f["type"] for f in bed.fields("t")] == [f["type"] for f in extremes.FIELDS]


def test_the_manuals_examples_run(bqferry):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    assert len(examples) == 2
    exec("\n".join(examples), {})


def test_options_are_those_of_copy(bqferry, bed):
    days = [datetime.date(2025, 5, day) for day in (1, 2, 3)]
    bqferry.write(SMALL.append_column("day", pa.array(days)), place(bed), partition_by="day")
    later = pl.DataFrame({"key": [2, 2, 4], "name": ["x", "b", "d"], "extra": [0, 0, 0]})
    summary = bqferry.write(
        later, place(bed), mode="upsert", key="id", rename={"key": "id"}, select=["key", "name"]
    )
    assert (summary.rows_written, summary.rows_superseded) == (2, 1)
    rows = bqferry.read(
        place(bed), select=["name", "id"], from_=days[1], where="id != 3", limit=None
    )
    assert rows.to_polars().rows() == [("b", 2)]

    new = pa.table({"id": [9], "day": days[:1]})
    bqferry.write(new, place(bed), mode="replace-partitions", from_=days[0], until=days[1])
    assert [row["id"] for row in bed.rows("t")] == [2, 3, 4, 9]
    bqferry.write(SMALL.slice(0, 0), place(bed), mode="overwrite", allow_empty=True)
    assert bqferry.read(place(bed)).to_arrow().shape == (0, 3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mod": "upsert"}, "no option `mod` here .did you mean `mode`"),
        ({"mod": None}, "no option `mod`"),
        ({"mode": "merge"}, "invalid value 'merge'.*replace-partitions"),
        ({"mode": "upsert"}, "no primary key"),
        ({"where": "id = 1"}, "applies to a table"),
        ({"cursor": "id"}, "need one table"),
        ({"memory": "lots"}, "not a size"),
        ({"verify": "perhaps"}, "unexpected value 'perhaps'"),
    ],
)
def test_a_wrong_option_is_named(bqferry, bed, options, words):
    with pytest.raises(bqferry.InvalidError, match=words):
        bqferry.write(SMALL, place(bed), **options)
    assert bed.tables() == []


def test_what_is_no_table_is_refused(bqferry, bed):
    for wrong in [None, {"id": [1]}, [{"id": 1}], "rows.csv"]:
        with pytest.raises(TypeError, match="cannot write a"):
            bqferry.write(wrong, place(bed))
    for wrong in [[], pl.Series([1]), pa.table({}), [SMALL, SMALL.select(["name", "id"])]]:
        with pytest.raises(bqferry.InvalidError):
            bqferry.write(wrong, place(bed))
    assert bed.tables() == []


def test_a_dry_run_and_a_repeated_run_write_nothing(bqferry, bed, caplog):
    assert "create the table with id INT64" in bqferry.write(SMALL, place(bed), dry_run=True).plan
    assert bed.tables() == []
    written = [bqferry.write(SMALL, place(bed), run_id=id).rows_written for id in ("a", "a", None)]
    assert (written, len(bed.rows("t"))) == ([3, 0, 3], 6)
    assert "has already written" in caplog.text


def test_a_bad_row_stops_the_write_or_is_set_aside(bqferry, bed):
    bed.create("t", [field("id", "INTEGER"), field("at", "DATETIME")])
    frame = pd.DataFrame({"id": [1, 2], "at": pd.to_datetime([1000, 1001], unit="ns")})
    with pytest.raises(bqferry.InvalidError, match="the data, row 2, column `at`"):
        bqferry.write(frame, place(bed))
    assert bed.rows("t") == []
    summary = bqferry.write(frame, place(bed), rejects=bed.folder / "bad.jsonl")
    assert (summary.rows_written, summary.rows_rejected) == (1, 1)
    assert '"row":2' in (bed.folder / "bad.jsonl").read_text()


def test_only_a_named_index_of_pandas_is_a_column(bqferry, bed):
    frame = pd.DataFrame({"id": [5, 6, 7, 8], "kind": pd.Categorical(list("abab"))})
    bqferry.write(frame[frame.id != 6], place(bed, "filtered"))
    bqferry.write(frame.set_index("id").head(1), place(bed, "indexed"))
    assert bed.rows("filtered") == [{"id": n, "kind": k} for n, k in [(5, "a"), (7, "a"), (8, "b")]]
    assert bed.rows("indexed") == [{"id": 5, "kind": "a"}]


def test_an_index_with_a_columns_name_must_have_its_values(bqferry, bed):
    frame = pd.DataFrame({"id": [5, 5, 6]})
    with pytest.raises(bqferry.InvalidError, match="`id` names both the index and a column"):
        bqferry.write(frame.groupby(frame.id * 2).count(), place(bed))
    bqferry.write(frame.set_index("id", drop=False), place(bed))
    assert bed.rows("t") == [{"id": 5}, {"id": 5}, {"id": 6}]


def test_a_column_whose_stored_form_is_not_its_value_is_refused(bqferry, bed):
    for frame in [
        pl.DataFrame({"odd": pl.Series([uuid.uuid4()], dtype=pl.Object)}),
        pd.DataFrame({"odd": pd.period_range("2024-01", periods=1, freq="M")}),
        duckdb.connect().sql("SELECT 1::BIGNUM AS odd"),
    ]:
        with pytest.raises(bqferry.InvalidError, match="column `odd`"):
            bqferry.write(frame, place(bed))
    assert bed.tables() == []


def test_later_frames_take_the_types_of_the_first_if_no_value_changes(bqferry, bed):
    def chunks(last: str):
        text = io.StringIO(f"id,n,word\n1,1,a\n2,2,b\n3,,\n4,{last},\n")
        return pd.read_csv(text, chunksize=2)

    for inexact in "4.5", str(2**53 + 1):
        with pytest.raises(bqferry.InvalidError, match="a later frame has `n` as Float64"):
            bqferry.write(chunks(inexact), place(bed))
    bqferry.write(chunks("4"), place(bed))
    rows = sorted(tuple(row.values()) for row in bed.rows("t"))
    assert rows == [(1, 1, "a"), (2, 2, "b"), (3, None, None), (4, 4, None)]

    kinds = [pd.DataFrame({"kind": pd.Categorical(map(str, range(n)))}) for n in (2, 300)]
    assert bqferry.write(kinds, place(bed, "kinds")).rows_written == 302


def test_wide_integers_of_polars_and_bins_of_pandas(bqferry, bed):
    bqferry.write(pl.DataFrame({"id": pl.Series([2**100], dtype=pl.Int128)}), place(bed))
    bqferry.write(pd.DataFrame({"id": pd.cut([3], [0, 5, 10])}), place(bed, "bins"))
    assert bed.rows("t") == [{"id": 2**100}]
    assert bed.rows("bins") == [{"id": {"left": 0, "right": 5}}]


def test_a_refused_call_takes_nothing_from_an_iterator(bqferry, bed):
    frames = iter([SMALL, SMALL])
    for options in {"dry_run": True}, {"locaton": "US"}:
        with pytest.raises(bqferry.InvalidError):
            bqferry.write(frames, place(bed), **options)
    assert bqferry.write(frames, place(bed)).rows_written == 6


def test_nested_and_untyped_columns_of_polars(bqferry, bed):
    columns = {"id": [1, 2], "tags": [["a"], []], "at": [{"x": 1.5}, None], "none": [None, None]}
    columns |= {"empty": [[], []], "inner": [{"a": None}, {"a": None}]}
    frame = pl.DataFrame(columns | {"fee": [decimal.Decimal("90071992547409.93"), None]})
    bqferry.write(frame, place(bed))
    # polars declares 38 digits, which with this scale only a BIGNUMERIC is sure to hold.
    with pytest.raises(bqferry.InvalidError, match="`fee` holds a BIGNUMERIC"):
        bqferry.read(place(bed)).to_polars()
    back = bqferry.read(place(bed), cast={"fee": "NUMERIC"}).to_polars()
    assert back.sort("id").rows() == frame.rows()


@pytest.mark.parametrize("as_reader", [False, True])
def test_a_generator_keeps_its_thread_and_its_exception(bqferry, bed, as_reader):
    # A connection of SQLite refuses any thread but its own.
    database = sqlite3.connect(":memory:")

    def frames(last: str):
        def batches():
            for sql in ["SELECT 1", "SELECT 2", last]:
                yield pa.record_batch({"id": list(database.execute(sql).fetchone())})

        schema = pa.schema({"id": pa.int64()})
        return pa.RecordBatchReader.from_batches(schema, batches()) if as_reader else batches()

    with pytest.raises(sqlite3.OperationalError):
        bqferry.write(frames("SELECT nothing"), place(bed), mode="upsert", key="id")
    assert bed.tables() == []
    bqferry.write(frames("SELECT 3"), place(bed))
    assert bed.rows("t") == [{"id": 1}, {"id": 2}, {"id": 3}]


def test_files_and_streams_are_places_and_data_too(bqferry, bed):
    bqferry.write(SMALL, bed.folder / "t.parquet")
    assert pyarrow.parquet.read_table(bed.folder / "t.parquet").equals(SMALL)
    bqferry.write(bqferry.read([bed.folder / "t.parquet"]), place(bed))
    assert by_id(pa.Table.from_batches(bqferry.read(place(bed)))) == SMALL.to_pylist()


def test_queries(bqferry, bed):
    bqferry.write(SMALL, place(bed))
    ordered = bqferry.query(f"SELECT id FROM {bed.id('t')} ORDER BY id DESC", limit=2)
    assert pd.DataFrame.from_arrow(ordered).id.tolist() == [3, 2]
    assert bqferry.query(f"DELETE FROM {bed.id('t')} WHERE id > 1").summary.rows_changed == 2
    assert bed.rows("t") == [{"id": 1, "name": "a"}]
    with pytest.raises(bqferry.InvalidError, match="nothing"):
        bqferry.query(f"SELECT nothing FROM {bed.id('t')}")
    with pytest.raises(bqferry.InvalidError, match="say it in the SQL"):
        bqferry.query("SELECT 1", where="FALSE")


def test_a_stream_is_never_silently_empty(bqferry, bed):
    bqferry.write(SMALL, place(bed))
    stream = bqferry.read(place(bed))
    assert pa.schema(stream) == SMALL.schema
    early = pa.RecordBatchReader.from_stream(stream)
    assert pa.table(stream).num_rows == 3
    with pytest.raises(bqferry.InvalidError, match="has been read"):
        pa.table(stream)
    with pytest.raises(pa.ArrowInvalid, match="has been read"):
        early.read_all()
    with bqferry.read(place(bed)) as stream:
        reader = pa.RecordBatchReader.from_stream(stream)
        reader.read_next_batch()
    with bqferry.read(place(bed)) as stream:
        reader = pa.RecordBatchReader.from_stream(stream)
    with pytest.raises(pa.ArrowInvalid, match="closed"):
        reader.read_all()


def test_errors_have_types_also_in_the_middle_of_a_stream(bqferry):
    outer, table = os.environ["BIGQUERY_EMULATOR_HOST"], "bq://p/d/t"
    with bqferry.sandbox() as sandbox:
        assert os.environ["BIGQUERY_EMULATOR_HOST"] == sandbox.url != outer
        with pytest.raises(bqferry.NotFoundError) as missing:
            bqferry.write(SMALL, table)
        again = pickle.loads(pickle.dumps(missing.value))
        assert (type(again), "--location" in again.remedy) == (bqferry.NotFoundError, True)

        bqferry.write(SMALL, table, location="US")
        sandbox.call("POST", "/sandbox/settings", {"rows_per_reply": 1, "read_streams": 1})
        fault = {"operation": "ReadRows", "kind": "error", "after_messages": 2}
        expired = {"code": "FAILED_PRECONDITION", "message": "session expired at noon"}
        sandbox.call("POST", "/sandbox/faults", fault | expired | {"times": 1})
        with pytest.raises(bqferry.TransientError, match="without repeating rows"):
            bqferry.read(table).to_polars()

        sandbox.call("POST", "/sandbox/deny", {"permissions": ["bigquery.tables.getData"]})
        with pytest.raises(bqferry.DeniedError):
            bqferry.read(table)
    assert os.environ["BIGQUERY_EMULATOR_HOST"] == outer
