"""The place where runs happen: a sandbox with the shapes' tables, and a meter for one process."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import testbed
from bench.shapes import Data

PROJECT = "bench"
BUCKET = "bench"
API = f"/bigquery/v2/projects/{PROJECT}"
DEADLINE_SECONDS = 900


class RunFailed(Exception):
    """A program failed, or gave the wrong rows."""


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    stdin: Path | None = None
    stdout: Path | None = None
    counts_rows: bool = False
    """It checks a staging table's row count, so the sandbox must keep its writes."""
    until: Command | None = None
    """It would run for ever, so it gets SIGTERM when this other command has ended."""
    discards: bool = False
    """It is a peer that does part of the work, and leaves no rows to check."""
    variables: Mapping[str, str] = field(default_factory=dict)
    beside: Callable[[], None] | None = None
    """Runs on a thread while the process does, and is not counted."""


@dataclass(frozen=True)
class Sample:
    """What one process used. Times are in seconds and sizes in bytes."""

    cpu: float
    wall: float
    server_cpu: float
    memory: float
    sent: float
    received: float


def python(environment: str, module: str, *arguments: str | Path) -> Command:
    """Runs one of this package's modules in the environment that `peers/ENVIRONMENT.txt` pins."""
    requirements = Path(__file__).parent / "peers" / f"{environment}.txt"
    venv = testbed.venv(f"bench-{environment}", requirements)
    return Command([venv.python, "-m", f"bench.{module}", *arguments])


class Lab:
    def __init__(self, sandbox: testbed.Sandbox, binary: Path, servers: ExitStack) -> None:
        self.sandbox = sandbox
        self.binary = binary
        self.servers = servers
        self._numbers = itertools.count()
        self._tables: set[str] = set()
        self.create_dataset("source")
        sandbox.call("POST", f"/storage/v1/b?project={PROJECT}", {"name": BUCKET})

    def bqferry(self, *arguments: str | Path) -> Command:
        return Command([self.binary, *arguments])

    def run(self, command: Command) -> Sample:
        self.sandbox.reset_stats()
        with (
            open(command.stdin or os.devnull, "rb") as stdin,
            open(command.stdout or os.devnull, "wb") as stdout,
            tempfile.TemporaryFile() as stderr,
        ):
            environment = self.sandbox.environment(
                PYTHONPATH=str(testbed.ROOT), **command.variables
            )
            # A child's peak memory starts at this process's peak, so that is reset.
            Path("/proc/self/clear_refs").write_text("5")
            server_cpu, started = self._server_cpu(), time.perf_counter()
            child = subprocess.Popen(
                command.arguments, stdin=stdin, stdout=stdout, stderr=stderr, env=environment
            )
            deadline = threading.Timer(DEADLINE_SECONDS, child.kill)
            deadline.daemon = True
            deadline.start()
            beside = threading.Thread(target=command.beside)
            beside.start()
            finished = not command.until or _end_after(child.pid, command.until, environment)
            _, status, usage = os.wait4(child.pid, 0)
            wall = time.perf_counter() - started
            deadline.cancel()
            beside.join()
            child.returncode = os.waitstatus_to_exitcode(status)
            # The JVM reports a clean stop as 128 and the signal.
            if child.returncode not in (0, 128 + signal.SIGTERM) or not finished:
                stderr.seek(0)
                words = " ".join(map(str, command.arguments))
                said = stderr.read()[-3000:].decode(errors="replace")
                raise RunFailed(f"`{words}` ended with {child.returncode}:\n{said}")
        stats = self.sandbox.stats()
        return Sample(
            cpu=usage.ru_utime + usage.ru_stime,
            wall=wall,
            server_cpu=self._server_cpu() - server_cpu,
            memory=usage.ru_maxrss * 1024,
            sent=stats["bytes_in"],
            received=stats["bytes_out"],
        )

    def _server_cpu(self) -> float:
        fields = Path(f"/proc/{self.sandbox.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @contextmanager
    def settings(self, **changes: object) -> Iterator[None]:
        before = self.sandbox.settings()
        self.sandbox.settings(**changes)
        try:
            yield
        finally:
            self.sandbox.settings(**{name: before[name] for name in changes})

    @contextmanager
    def job(self, data: Data) -> Iterator[Job]:
        """An empty folder and dataset for one run, removed afterwards."""
        # In a hidden dataset dlt does without INFORMATION_SCHEMA, which the sandbox lacks.
        name = f"_run_{next(self._numbers)}"
        folder = self.sandbox.scratch / name
        folder.mkdir()
        self.create_dataset(name)
        try:
            yield Job(self, data, folder, f"{PROJECT}.{name}.target")
        finally:
            shutil.rmtree(folder)
            self.sandbox.call("DELETE", f"{API}/datasets/{name}?deleteContents=true")

    def create_dataset(self, name: str) -> None:
        body = {"datasetReference": {"projectId": PROJECT, "datasetId": name}}
        self.sandbox.call("POST", f"{API}/datasets", body)

    def create_table(self, table: str, schema: object) -> None:
        body = {"tableReference": _reference(table), "schema": schema}
        self.sandbox.call("POST", f"{API}/datasets/{table.split('.')[1]}/tables", body)

    def schema(self, data: Data) -> Any:
        _, dataset, table = self.table(data.small).split(".")
        return self.sandbox.call("GET", f"{API}/datasets/{dataset}/tables/{table}")["schema"]

    def count(self, table: str) -> int:
        _, dataset, name = table.split(".")
        return int(self.sandbox.call("GET", f"{API}/datasets/{dataset}/tables/{name}")["numRows"])

    def file(self, data: Data, format: str) -> Path:
        """The rows as a file. Formats that pyarrow did not write are exported by bqferry."""

        def prepare(folder: Path) -> None:
            self.run(python("google", "reference.prepare", data.shape, str(data.rows), folder))

        prepared = testbed.cached(f"bench/{data.name}", prepare) / f"rows.{format}"
        if prepared.exists():
            return prepared
        exported = self.sandbox.scratch / f"{data.name}.{format}"
        if not exported.exists():
            self.run(self.bqferry("copy", f"bq://{self.table(data)}", exported))
        return exported

    def table(self, data: Data, times: int = 1) -> str:
        """A table that holds the rows `times` over, made by the sandbox alone."""
        table = f"{PROJECT}.source.{data.name}_{times}"
        if table not in self._tables:
            if times == 1:
                self._load(self.file(data, "parquet"), table)
            else:
                self.copy_tables([self.table(data)] * times, table)
            self._tables.add(table)
        return table

    def _load(self, parquet: Path, table: str) -> None:
        upload = f"/upload/storage/v1/b/{BUCKET}/o?uploadType=media&name={table}"
        self.sandbox.call("POST", upload, parquet)
        load = {
            "sourceUris": [f"gs://{BUCKET}/{table}"],
            "sourceFormat": "PARQUET",
            "parquetOptions": {"enableListInference": True},
            "decimalTargetTypes": ["NUMERIC", "BIGNUMERIC"],
            "destinationTable": _reference(table),
        }
        self._run_job({"load": load})

    def copy_tables(self, sources: list[str], target: str) -> None:
        tables = [_reference(source) for source in sources]
        self._run_job({"copy": {"sourceTables": tables, "destinationTable": _reference(target)}})

    def _run_job(self, configuration: object) -> None:
        jobs = f"{API}/jobs"
        job = self.sandbox.call("POST", jobs, {"configuration": configuration})
        while job["status"]["state"] != "DONE":
            time.sleep(0.05)
            job = self.sandbox.call("GET", f"{jobs}/{job['jobReference']['jobId']}")
        if error := job["status"].get("errorResult"):
            raise RunFailed(f"the sandbox refused {configuration}: {error['message']}")


@dataclass(frozen=True)
class Job:
    """One run's input, and the places for its output."""

    lab: Lab
    data: Data
    folder: Path
    target: str
    """A table that does not exist yet, as project.dataset.table."""
    checked: bool = False
    """The run is not timed, so a program that keeps its rows in memory has to write them out."""

    @property
    def source(self) -> str:
        return self.lab.table(self.data)

    def create_target(self) -> None:
        """Makes the target an empty table with the shape's columns."""
        self.lab.create_table(self.target, self.lab.schema(self.data))

    def input(self, format: str) -> Path:
        return self.lab.file(self.data, format)

    def output(self, format: str) -> Path:
        return self.folder / f"out.{format}"


def _end_after(pid: int, other: Command, environment: dict[str, str]) -> bool:
    """Terminates the child when `other` ends, and tells whether that succeeded first."""
    with subprocess.Popen(other.arguments, env=environment) as watcher:
        while watcher.poll() is None:
            if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                watcher.kill()
            time.sleep(0.02)
    os.kill(pid, signal.SIGTERM)
    return watcher.returncode == 0


def _reference(table: str) -> dict[str, str]:
    return dict(zip(["projectId", "datasetId", "tableId"], table.split("."), strict=True))
