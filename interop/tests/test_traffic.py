"""Google's analyzer and discovery documents accept all that bqferry has sent to the sandbox."""

import json
import random

import pytest

from interop import analyzer, discovery
from interop.tests import extremes
from interop.tests.bed import PROJECT, Bed, field
from interop.traffic import Traffic

# BigQuery bars backticks and backslashes from names, so only values can hold those.
TABLE, KEY = "odd table-é", "it's # key"
VALUES = ["'; DROP TABLE t; --", "\\", "\\' OR TRUE --", '`a` "b"', "line\nbreak", "it's \\u0041"]


def odd_rows(note: str, day: int = 1) -> list[dict]:
    rows = enumerate(sorted(VALUES))
    return [{"id": n, KEY: key, "day": f"2026-01-0{day}", "select": note} for n, key in rows]


def write_odd_names_and_values(bed: Bed):
    fields = [field("id", "INTEGER"), field(KEY, "STRING"), field("day", "DATE")]
    bed.create(
        TABLE,
        [*fields, field("select", "STRING")],
        timePartitioning={"type": "DAY", "field": "day"},
        tableConstraints={"primaryKey": {"columns": [KEY]}},
    )
    for note, options in [
        ("appended", "--write-via insert"),
        ("overwritten", "--mode overwrite --write-via storage"),
        ("replaced", "--mode replace-partitions"),
        ("merged", f"--mode upsert --write-via gcs --bucket {bed.bucket.name}"),
    ]:
        bed.write("in.jsonl", odd_rows(note))
        bed.run(f"copy in.jsonl '@{TABLE}' {options}")
        assert bed.printed(f"copy '@{TABLE}' -") == odd_rows(note)
    # These columns are named like their table and like the aliases of a MERGE.
    bed.write("in.jsonl", [{"id": 1, "t": 2, "s": 3, "found": 4}])
    for _ in range(2):
        bed.run("copy in.jsonl @found --mode upsert --key id,s")


def read_odd_names_and_values(bed: Bed):
    rows = odd_rows("merged")
    for options in ["--read-via query --range-size 40", "--read-via extract"]:
        assert bed.printed(f"copy '@{TABLE}' - {options}") == rows
    # Each value in turn becomes the cursor, and so a constant in the next read.
    for via in ["storage", "query"]:
        for row in rows:
            line = f"copy '@{TABLE}' - --read-via {via} --state {via}.json --where 'id >= 0'"
            bed.sql(f"DELETE FROM `@{TABLE}` WHERE id >= {row['id']}")
            bed.write("in.jsonl", [row])
            bed.run(f"copy in.jsonl '@{TABLE}'")
            assert bed.printed(line, "--cursor", KEY) == [row]


def read_changes_and_partitions(bed: Bed):
    bed.sql(
        "CREATE TABLE @log (id INT64, PRIMARY KEY (id) NOT ENFORCED) PARTITION BY _PARTITIONDATE"
        " OPTIONS (enable_change_history = TRUE)"
    )
    for number in [1, 2]:
        bed.sql(f"INSERT INTO @log (id) VALUES ({number})")
        for kind in ["all", "appends"]:
            changes = bed.printed(f"copy @log - --changes={kind} --state {kind}.json")
            assert [row["id"] for row in changes] == [number]
    for via in ["storage", "query"]:
        assert len(bed.printed(f"copy @log - --from 2020-01-01 --read-via {via}")) == 2


def merge_every_type(bed: Bed):
    bed.create("types", extremes.FIELDS)
    bed.write("types.jsonl", extremes.TEXT_ROWS)
    for key in ["id", "float64,timestamp"]:
        bed.run(f"copy types.jsonl @types --mode upsert --key {key}")
    assert extremes.read(bed, "types") == extremes.ROWS
    bed.run("verify @types types.jsonl")


def upload_in_pieces(bed: Bed):
    noise = random.Random(1).randbytes
    bed.write("large.jsonl", [{"id": n, "text": noise(5000).hex()} for n in range(1000)])
    for destination in ["@large", f"gs://{bed.bucket.name}/large.jsonl"]:
        bed.run(f"copy large.jsonl {destination} --memory 32MiB")


@pytest.fixture(scope="module")
def own_commands(sandbox, tmp_path_factory):
    """So that the main statements are checked even when nothing else has run."""
    bed = Bed(sandbox.environment(), tmp_path_factory.mktemp("commands"))
    write_odd_names_and_values(bed)
    read_odd_names_and_values(bed)
    read_changes_and_partitions(bed)
    merge_every_type(bed)
    upload_in_pieces(bed)
    bed.run("check @types")
    bed.run(f"ls bq://{PROJECT}")


@pytest.fixture(scope="module")
def traffic(own_commands, log_folder):
    return Traffic.read(log_folder)


def test_the_main_statements_and_requests_were_sent(traffic):
    sql = "\n".join(s["sql"] for s in traffic.statements if not s["refused"])
    marks = ["INSERT INTO", "NOT MATCHED BY SOURCE", "UPDATE SET", "QUALIFY", "APPROX_QUANTILES"]
    marks += ["FOR SYSTEM_TIME AS OF", "APPENDS(", "CHANGES(", "_PARTITION", "RANGE(", "\\\\"]
    assert [mark for mark in marks if mark not in sql] == []
    assert {statement["kind"] for statement in traffic.statements} == {"sql", "row_restriction"}
    operations = {"tables.insert", "tabledata.insertAll", "jobs.insert", "jobs.getQueryResults"}
    operations |= {"buckets.insert", "objects.list", "objects.download", "objects.delete"}
    operations |= {"rowAccessPolicies.list", "tables.testIamPermissions"}
    assert operations - {request["operation"] for request in traffic.requests} == set()
    resumable = [r["path"] for r in traffic.requests if r["operation"] == "upload.start"]
    assert {path.split("/")[2] for path in resumable} == {"bigquery", "storage"}


def test_the_analyzer_accepts_every_statement(traffic):
    found = [
        f"{objection}\n{statement['sql']}"
        for statement in traffic.statements
        if not statement["refused"]
        for objection in analyzer.objections(statement)
    ]
    assert not found, "\n\n".join(found)


def test_the_discovery_documents_accept_every_request(traffic):
    found = {f"{r['operation']}: {o}" for r in traffic.requests for o in discovery.objections(r)}
    assert not found, "\n".join(sorted(found))


def statement(sql: str, kind: str = "sql") -> dict:
    reference = {"projectId": "p", "datasetId": "d", "tableId": "t"}
    table = {"tableReference": reference, "schema": {"fields": extremes.FIELDS}}
    return {"kind": kind, "project": "p", "table": "p.d.t", "sql": sql, "tables": {"p.d.t": table}}


@pytest.mark.parametrize(
    ("wrong", "objection"),
    [
        (statement("SELECT 'it's' FROM p.d.t"), "Syntax error"),
        (statement("SELECT id FROM p.d.other"), "Table not found"),
        (statement("BEGIN TRANSACTION; SELECT ';', nope; COMMIT TRANSACTION"), "nope"),
        (statement("SELECT id FROM p.d.t WHERE json = json"), "JSON"),
        (statement("SELECT id FROM p.d.t WHERE `array` = `array`"), "ARRAY"),
        (statement("SELECT ROW_NUMBER() OVER (PARTITION BY float64) FROM p.d.t"), "FLOAT64"),
        (statement("INSERT INTO p.d.t (id) SELECT string FROM p.d.t"), "cannot be inserted"),
        (statement("SELECT nope FROM CHANGES(TABLE p.d.t, NULL, NULL)"), "nope"),
        (statement("SELECT id FROM APPENDS(TABLE p.d.t, 1, 2)"), "APPENDS"),
        (statement("date > DATE '2024-02-30'", "row_restriction"), "DATE"),
        (statement("_PARTITIONTIME IS NULL", "row_restriction"), "_PARTITIONTIME"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_analyzer_can_object(wrong, objection):
    (found,) = analyzer.objections(wrong)
    assert objection in found


@pytest.mark.parametrize(
    ("line", "query", "body", "objection"),
    [
        ("GET /bigquery/v2/projects/p/tables", {}, None, "no method"),
        ("GET /bigquery/v2/projects/p/jobs/j", {"region": "US"}, None, "?region is unknown"),
        ("GET /bigquery/v2/projects/p/jobs", {"stateFilter": "over"}, None, "not among"),
        ("GET /bigquery/v2/projects/p/jobs", {"maxResults": "-1"}, None, "no uint32"),
        ("GET /bigquery/v2/projects/p/jobs", {"allUsers": "yes"}, None, "no boolean"),
        ("GET /storage/v1/b", {}, None, "?project is missing"),
        ("DELETE /storage/v1/b/b/o/o", {}, {"force": True}, "no body"),
        ("POST /storage/v1/b", {"project": "p"}, {"labels": {"a": 1}}, "labels.a is 1"),
        (
            "POST /upload/bigquery/v2/projects/p/jobs",
            {"uploadType": "resumable"},
            {"configuration": {"load": {"schema": {"fields": [{"kind": "INT64"}]}}}},
            "fields[].kind is unknown",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_discovery_documents_can_object(line, query, body, objection):
    method, path = line.split()
    request = {"operation": "", "method": method, "path": path, "query": query, "body": body}
    (found,) = discovery.objections(request)
    assert objection in found


def test_only_a_statement_that_the_sandbox_found_wrong_is_excused(bed, sandbox):
    bed.sql("CREATE TABLE @t AS SELECT 1 AS id")
    sandbox.call("DELETE", "/sandbox/log")
    for via in ["storage", "query"]:
        assert bed.attempt(f"copy @t - --read-via {via} --where nope").returncode == 2
        bed.run(f"copy @t - --read-via {via} --where 'id = 1'")
    bed.sql("SELECT 'from another client'")
    sent = Traffic.of(sandbox.log()).statements
    assert {(s["kind"], s["refused"]) for s in sent if "nope" in s["sql"]} == {
        ("sql", True),
        ("row_restriction", True),
    }
    assert not any(s["refused"] for s in sent if "nope" not in s["sql"])
    assert "another client" not in json.dumps(sent)
