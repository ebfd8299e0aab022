"""Spark with two executors, each a JVM of its own."""

import os
import sys
from contextlib import contextmanager
from unittest import mock

import pyarrow as pa
import pyarrow.csv
import pytest

from interop import parts
from interop.tests import extremes
from interop.tests.bed import Bed
from testbed import data

SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.task.maxFailures": "2",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.session.timeZone": "Asia/Kolkata",
    # A busy machine is no dead executor.
    "spark.network.timeout": "900s",
    "spark.python.authenticate.socketTimeout": "300s",
    # These JVMs live too briefly to gain from the optimizing compiler.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


@pytest.fixture(scope="module")
def spark(bqferry, installed, tmp_path_factory):
    packages, folder = parts.spark().site_packages, tmp_path_factory.mktemp("spark")
    # The workers of a local cluster keep their files under Spark's home.
    home = folder / "home"
    home.mkdir()
    for name in "bin", "jars", "python":
        (home / name).symlink_to(packages / "pyspark" / name)
    variables = {
        "SPARK_HOME": str(home),
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(folder),
        "PYSPARK_PYTHON": str(installed.python),
    }
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(sys, "path", [*sys.path, str(packages)]),
    ):
        from pyspark.sql import SparkSession

        from bqferry.spark import register

        settings = SETTINGS | {"spark.sql.warehouse.dir": str(folder / "warehouse")}
        builder = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings)
        session = builder.getOrCreate()
        driver = session.sparkContext._gateway.proc
        try:
            register(session)
            yield session
        finally:
            session.stop()
            driver.stdin.close()
            driver.wait(300)


def load(spark, bed: Bed, table: str, **options):
    return spark.read.format("bqferry").options(**options).load(f"bq://{bed.id(table)}")


def save(frame, bed: Bed, table: str, mode: str = "append", /, **options):
    frame.write.format("bqferry").mode(mode).options(**options).save(f"bq://{bed.id(table)}")


@contextmanager
def failing_once(spark, sandbox, **fault):
    """One of the job's four tasks meets an error that bqferry does not try again by itself."""
    sandbox.call("POST", "/sandbox/faults", {"kind": "error", "code": "INVALID_ARGUMENT", **fault})
    context = spark.sparkContext
    context.setJobGroup(fault["operation"], "a task fails")
    try:
        yield
    finally:
        sandbox.call("DELETE", "/sandbox/faults")
    context._jsc.sc().listenerBus().waitUntilEmpty(300_000)
    tracker = context.statusTracker()
    (job,) = tracker.getJobIdsForGroup(fault["operation"])
    stage = tracker.getStageInfo(tracker.getJobInfo(job).stageIds[0])
    assert (stage.numTasks, stage.numFailedTasks) == (4, 1)


def test_each_row_is_there_once_though_a_read_and_a_write_fail(spark, bed, sandbox):
    options = pyarrow.csv.ConvertOptions(
        column_types={"time_hour": pa.timestamp("us", "UTC")}, null_values=["NA"]
    )
    order = [(name, "ascending") for name in ("time_hour", "carrier", "flight")]
    expected = pyarrow.csv.read_csv(data.flights(), convert_options=options).sort_by(order)
    bed.run(f"copy '{data.flights()}' @flights")
    bed.create("t", bed.fields("flights"))
    sandbox.reset_stats()
    with failing_once(spark, sandbox, operation="ReadRows", after_messages=2):
        flights = load(spark, bed, "flights", streams=4).localCheckpoint()
    # By then the task has sent all of its rows.
    with failing_once(spark, sandbox, operation="FinalizeWriteStream"):
        save(flights, bed, "t")

    requests = sandbox.stats()["requests"]
    assert (requests["CreateReadSession"], requests["BatchCommitWriteStreams"]) == (1, 1)
    assert len(spark.sparkContext._jsc.sc().statusTracker().getExecutorInfos()) == 1 + 2
    assert bed.arrow("t").sort_by(order).equals(expected)


def test_every_type_comes_back_and_a_later_task_wins_a_key(spark, bed):
    bed.create("a", extremes.FIELDS)
    bed.create("t", extremes.FIELDS)
    bed.write("a.jsonl", extremes.TEXT_ROWS)
    bed.run("copy a.jsonl @a")
    # Each task has each key, and only the last one the right values.
    right = load(spark, bed, "a").localCheckpoint()
    wrong = right.withColumn("int64", right.id)
    save(wrong.union(right), bed, "t", mode="upsert", key="id", bucket=bed.bucket.name)
    assert extremes.read(bed, "t") == extremes.ROWS
    assert (bed.tables(), list(bed.bucket.list_blobs())) == (["a", "t"], [])


def test_a_failed_job_leaves_nothing_and_a_named_one_lands_once(spark, bed):
    numbers = spark.range(0, 6, numPartitions=2)
    with pytest.raises(Exception, match="not five"):
        save(numbers.selectExpr("IF(id = 5, raise_error('not five'), id) AS id"), bed, "t")
    assert bed.tables() == []
    for _ in range(2):
        save(numbers, bed, "t", run_id="first")
    assert [row["id"] for row in bed.rows("t")] == [0, 1, 2, 3, 4, 5]
    save(numbers.where("id > 3"), bed, "t", "overwrite", bucket=bed.bucket.name)
    assert (bed.tables(), bed.rows("t")) == (["t"], [{"id": 4}, {"id": 5}])


def test_filters_reach_bigquery_and_lose_no_row(spark, bed, sandbox):
    names = ["50%", "50x", "it's", None]
    moment = "2025-01-01T00:00:00.000001Z"
    rows = [{"id": n, "name": name, "at": moment, "x": "NaN"} for n, name in enumerate(names)]
    types = {"id": "INTEGER", "name": "STRING", "at": "TIMESTAMP", "x": "FLOAT"}
    bed.create("t", [{"name": name, "type": kind} for name, kind in types.items()])
    bed.write("t.jsonl", rows)
    bed.run("copy t.jsonl @t")
    # To Spark, and not to BigQuery, NaN is above 0.
    chosen = (
        "id IN (0, 1, 2) AND NOT name <=> 'it\\'s' AND startswith(name, '50%') AND x > 0 "
        "AND at > TIMESTAMP '2025-01-01 05:30:00'"
    )
    pushing = load(spark, bed, "t", push_filters=True, where="id >= 0")
    assert [row.id for row in pushing.where(chosen).collect()] == [0]
    sent = [entry["sql"] for entry in sandbox.log() if entry["kind"] == "row_restriction"][-1]
    for part in "id >= 0", "`id` IN (0, 1, 2)", r"LIKE '50\\%%'", "`at` > TIMESTAMP", r"'it\'s'":
        assert part in sent
    # Spark keeps the filtered plan for the whole frame, which is why pushing must be asked for.
    assert pushing.count() == 1
    plain = load(spark, bed, "t")
    assert (plain.where(chosen).count(), plain.count()) == (1, 4)


def test_a_query_is_a_source(spark, bed):
    bed.write("t.jsonl", [{"id": 1}, {"id": 2}])
    bed.run("copy t.jsonl @t")
    query = lambda sql: spark.read.format("bqferry").option("query", sql).load()  # noqa: E731
    assert query(f"SELECT SUM(id) AS total FROM {bed.id('t')}").first().total == 3
    assert load(spark, bed, "t", where="id > 2").collect() == []
    with pytest.raises(Exception, match="only a single SELECT"):
        query(f"DELETE FROM {bed.id('t')} WHERE TRUE")
    assert len(bed.rows("t")) == 2
