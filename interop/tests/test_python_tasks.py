"""The steps that Spark calls, called by hand: quicker than a cluster, and with no luck in it."""

import datetime

import pyarrow as pa
import pytest

from interop.tests.bed import field

OLD, NEW = datetime.date(1999, 1, 1), datetime.date(2025, 1, 1)
COLUMNS = pa.schema({"id": pa.int64(), "day": pa.date32(), "n": pa.string()})


@pytest.fixture(params=["storage", "gcs"])
def write(request, bqferry, bed):
    """Writes each list of rows as a task, of which a second attempt also runs to its end."""

    def run(*tasks, **options):
        options |= {"bucket": bed.bucket.name, "write_via": request.param}
        given = [(name, [str(value)]) for name, value in options.items()]

        def step(rows=()):
            frame = pa.Table.from_pylist(
                [dict(zip(COLUMNS.names, r, strict=True)) for r in rows], COLUMNS
            )
            return bqferry._native.PartsWrite(iter([frame]), f"bq://{bed.id('t')}", given)

        plan = step().plan()
        try:
            attempts = [step(rows).stage(plan, n) for n, rows in enumerate(tasks) for _ in range(2)]
            return step().publish(plan, attempts[1::2])
        except bqferry.Error:
            step().abort(plan)
            raise
        finally:
            assert (bed.tables(), list(bed.bucket.list_blobs())) == (["t"], [])

    return run


def held(bed):
    return [tuple(row.values()) for row in bed.rows("t")]


def test_every_mode_shows_one_attempt_of_each_task(bqferry, bed, write):
    write([(1, OLD, "a")], [], [(2, NEW, "b"), (3, None, "c")], partition_by="day")
    write([(4, OLD, "d")])
    assert held(bed) == [(1, OLD, "a"), (2, NEW, "b"), (3, None, "c"), (4, OLD, "d")]

    write([(5, OLD, "e")], [(6, None, "f")], mode="replace-partitions")
    assert held(bed) == [(2, NEW, "b"), (5, OLD, "e"), (6, None, "f")]

    counts = write([(7, NEW, "x"), (2, NEW, "x")], [(2, NEW, "y")], mode="upsert", key="id")
    assert (counts["rows_written"], counts["rows_superseded"]) == (2, 1)
    assert [row[2] for row in held(bed)] == ["y", "e", "f", "x"]

    write([(8, NEW, "g")], [(9, NEW, "h")], mode="overwrite")
    with pytest.raises(bqferry.InvalidError, match="would be emptied"):
        write([], mode="overwrite")
    assert held(bed) == [(8, NEW, "g"), (9, NEW, "h")]
    write(mode="overwrite", allow_empty=True)
    assert held(bed) == []


def test_bad_rows_are_counted_over_all_tasks(bqferry, bed, write):
    bed.create("t", [field("id", "INTEGER"), field("day", "DATE"), field("n", "INTEGER")])
    tasks = [(1, NEW, "10"), (2, NEW, "two")], [(3, NEW, "three")]
    with pytest.raises(bqferry.InvalidError, match="row 2, column `n`"):
        write(*tasks)
    with pytest.raises(bqferry.InvalidError, match="2 bad rows in all"):
        write(*tasks, max_rejects=1)
    assert held(bed) == []
    for _ in range(2):
        write(*tasks, max_rejects=2, run_id="once")
    assert held(bed) == [(1, NEW, 10)]


def test_pieces_keep_their_snapshot_and_never_start_again(bqferry, bed, sandbox):
    bqferry.write(pa.table({"id": range(100_000)}), f"bq://{bed.id('t')}")
    bed.sql("CREATE VIEW @v AS SELECT * FROM @t")
    before = sandbox.settings()["rows_per_reply"]
    sandbox.settings(rows_per_reply=10_000)
    try:
        split = lambda name: bqferry._native.SplitRead(f"bq://{bed.id(name)}", False, [])  # noqa: E731
        plans = [split(name).split(3, []) for name in ("t", "v")]
    finally:
        sandbox.settings(rows_per_reply=before)
    bed.sql("DELETE FROM @t WHERE id >= 10")

    def ids(piece):
        return bqferry.Stream(bqferry._native.read_piece(piece, [])).to_arrow()["id"].to_pylist()

    for pieces in plans:
        assert len(pieces) == 3
        assert sorted(id for piece in pieces for id in ids(piece)) == list(range(100_000))
    expired = {"code": "FAILED_PRECONDITION", "message": "session expired at noon"}
    sandbox.call("POST", "/sandbox/faults", {"operation": "ReadRows", "kind": "error", **expired})
    with pytest.raises(bqferry.Error, match="session expired"):
        ids(plans[0][0])
    with pytest.raises(bqferry.InvalidError, match="one release"):
        ids(plans[0][0].replace(bqferry.__version__, "0.0.0", 1))
