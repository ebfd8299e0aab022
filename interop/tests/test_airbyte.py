"""PyAirbyte runs source-bigquery on real flights, and its cache holds the right rows."""

import csv
import json
import shlex
import subprocess
import sys
from datetime import UTC, datetime

import duckdb
import pytest

from interop import parts
from interop.tests.bed import PROJECT, Bed
from testbed import ROOT, bqferry, data

ROWS = 6000


class Host:
    """Drives `interop/airbyte_host.py`."""

    def __init__(self, bed: Bed, process: subprocess.Popen):
        self.bed, self.process = bed, process

    def ask(self, *step):
        print(json.dumps(step), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"PyAirbyte failed at {step}"
        return json.loads(answer)

    def cached(self, cache: str, stream: str) -> list[tuple]:
        with duckdb.connect(self.bed.folder / cache, read_only=True) as database:
            rows = database.sql(f"SELECT {', '.join(flights()[0])} FROM {stream}").fetchall()
        return sorted(tuple(map(as_published, row)) for row in rows)


def flights() -> list[dict]:
    with data.flights(ROWS).open() as file:
        return list(csv.DictReader(file))


def published(rows: list[dict]) -> list[tuple]:
    return sorted(tuple(row.values()) for row in rows)


def as_published(value) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return "NA" if value is None else str(value)


def load(bed: Bed, table: str, rows: list[dict]) -> None:
    with (bed.folder / "flights.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    bed.run(f"copy flights.csv @{table}")


@pytest.fixture(scope="module")
def host(sandbox, tmp_path_factory):
    bed = Bed(sandbox.environment(), tmp_path_factory.mktemp("airbyte"))
    load(bed, "flights", flights())
    bed.sql("CREATE TABLE @growing AS SELECT * FROM @flights WHERE FALSE")
    # PyAirbyte passes over a line that it cannot parse, so every line is kept for the models.
    connector, program = bed.folder / "connector", bqferry().with_name("source-bigquery")
    tee = f'{shlex.quote(str(program))} "$@" | tee -a transcript.jsonl'
    connector.write_text(f"#!/usr/bin/env bash\nset -o pipefail\n{tee}\n")
    connector.chmod(0o755)
    config = {
        "project_id": PROJECT,
        "dataset_id": bed.dataset,
        "credentials_json": sandbox.key_file().read_text(),
        "use_storage_read_api": True,
    }
    with subprocess.Popen(
        [parts.airbyte().python, "-m", "interop.airbyte_host", connector, json.dumps(config)],
        cwd=bed.folder,
        env=bed.environment | {"PYTHONPATH": str(ROOT), "HOME": str(bed.folder), "TZ": "UTC"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=sys.stderr,
        text=True,
    ) as process:
        yield Host(bed, process)


def test_check_and_discover(host):
    host.ask("check")
    assert host.ask("discover") == ["flights", "growing"]


def test_a_full_refresh(host):
    assert host.ask("read", "flights", "full.duckdb") == ROWS
    assert host.cached("full.duckdb", "flights") == published(flights())


def test_two_incremental_syncs_that_split_an_hour(host):
    rows = sorted(flights(), key=lambda row: row["time_hour"])
    half = ROWS // 2
    assert rows[half - 1]["time_hour"] == rows[half]["time_hour"]
    for start, end in (0, half), (half, ROWS):
        load(host.bed, "growing", rows[start:end])
        assert host.ask("read", "growing", "growing.duckdb", "time_hour") == end - start
        assert host.cached("growing.duckdb", "growing") == published(rows[:end])


def test_every_message_fits_the_protocols_models(host):
    folder = host.bed.folder
    (folder / "config.json").write_text(json.dumps({"project_id": PROJECT}))
    (folder / "catalog.json").write_text(
        json.dumps(
            {
                "streams": [
                    {
                        "stream": {"name": name, "namespace": host.bed.dataset},
                        "sync_mode": "incremental",
                    }
                    for name in ["flights", "missing"]
                ]
            }
        )
    )
    with (folder / "transcript.jsonl").open("a") as transcript:
        for line in [
            "spec",
            "check --config none",
            "discover --config config.json",
            "read --config config.json --catalog catalog.json",
        ]:
            transcript.write(host.bed.attempt(f"airbyte {line}").stdout)
    messages = ["CATALOG", "CONNECTION_STATUS", "LOG", "RECORD", "SPEC", "STATE"]
    traces = ["ERROR", "ESTIMATE", "STREAM_STATUS"]
    assert host.ask("validate", "transcript.jsonl") == sorted(messages + traces)
