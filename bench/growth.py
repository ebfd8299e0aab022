"""Programs whose input grows in one dimension. Each takes the factor, 1 or 10."""

from collections.abc import Callable
from dataclasses import replace

from bench import singer
from bench.lab import Command, Job
from bench.paths import Program, many_files
from bench.shapes import Data


def read_repeated(times: int, format: str = "parquet") -> Program:
    """Reads a table that holds the rows `times` over."""

    def program(job: Job) -> Command:
        table = job.lab.table(job.data, times)
        return job.lab.bqferry("copy", f"bq://{table}", job.output(format))

    return program


def load_repeated(times: int, *options: str, format: str = "csv") -> Program:
    """Loads the same file under `times` names, into a table that exists."""

    def program(job: Job) -> Command:
        job.create_target()
        files = [job.folder / f"in-{number}.{format}" for number in range(times)]
        for file in files:
            file.symlink_to(job.input(format))
        return job.lab.bqferry("copy", *files, f"bq://{job.target}", *options)

    return program


def _columns(factor: int) -> Program:
    def program(job: Job) -> Command:
        wide = Data.scaled("wide", job.data.rows / 1e6)
        fields = job.lab.schema(wide)["fields"][: 50 * factor]
        select = ",".join(field["name"] for field in fields)
        source = f"bq://{job.lab.table(wide)}"
        return job.lab.bqferry("copy", source, job.output("parquet"), "--select", select)

    return program


def _tenth_or_all(factor: int, program: Program) -> Program:
    return lambda job: program(
        replace(job, data=Data(job.data.shape, job.data.rows * factor // 10))
    )


def _folders(factor: int) -> Program:
    """The ship dates of lineitem span seven years, and the rows come in no order."""

    def program(job: Job) -> Command:
        until = "1992-04-01" if factor == 1 else "1993-05-01"
        options = ["--where", f"l_shipdate < '{until}'", "--partition-by", "l_shipdate"]
        return job.lab.bqferry("copy", f"bq://{job.source}", f"{job.folder}/lake/", *options)

    return program


DIMENSIONS: dict[str, Callable[[int], Program]] = {
    "rows, table to Parquet": read_repeated,
    "rows, CSV to table": load_repeated,
    "columns, table to Parquet": _columns,
    "files, JSONL to table": lambda factor: _tenth_or_all(factor, many_files),
    "Singer streams, one after another": lambda factor: _tenth_or_all(
        factor, singer.ours("batch_job", streams=50 * factor, run_length=2000)
    ),
    "Singer streams, mixed row by row": lambda factor: _tenth_or_all(
        factor, singer.ours("batch_job", streams=50 * factor)
    ),
    "rows, in five times the partitions of a folder": _folders,
}
