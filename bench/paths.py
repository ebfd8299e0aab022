"""The timed paths. To add one, add a `Route` to `ROUTES`.

A new peer is a module and a requirements file in `peers/`. A new kind of output needs a reader in
`reference/check.py`, and a new kind of input a file from `reference/prepare.py`.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from bench import airbyte, frames, kafka, singer
from bench.lab import BUCKET, Command, Job, python
from bench.shapes import KEYS

Program = Callable[[Job], Command]
TABLE = "table"
ROW_COUNT = "row count"


@dataclass(frozen=True)
class Peer:
    name: str
    program: Program
    goal: float
    """The ratio to reach."""
    cannot: Mapping[str, str] = field(default_factory=dict)
    """The shapes that it cannot do, each with the reason."""


@dataclass(frozen=True)
class Route:
    title: str
    program: Program
    output: str | None
    """`TABLE`, `ROW_COUNT` for a table of another layout, a file's format, or None if the exit
    code tells whether the rows are right."""
    peer: Peer | None = None
    share: float = 1
    """The part of a shape's rows to use, where the sandbox or the peer is slow."""
    without: Mapping[str, str] = field(default_factory=dict)
    """The shapes that make no sense here, each with the reason."""


def export(title: str, format: str, *options: str, peer: Peer | None = None) -> Route:
    def program(job: Job) -> Command:
        return job.lab.bqferry("copy", f"bq://{job.source}", job.output(format), *options)

    return Route(title, program, format, peer)


def load(title: str, format: str, *options: str, peer: Peer | None = None) -> Route:
    def program(job: Job) -> Command:
        return job.lab.bqferry("copy", job.input(format), f"bq://{job.target}", *options)

    without = dict.fromkeys(["github", "deep"], "CSV has no nesting") if format == "csv" else {}
    return Route(title, program, TABLE, peer, without=without)


def google(writer: str, format: str, goal: float) -> Peer:
    def program(job: Job) -> Command:
        return python("google", "peers.google_read", job.source, job.output(format))

    cannot = {"exact": "polars has no BIGNUMERIC"} if writer == "polars" else {}
    return Peer(f"Google's client + {writer}", program, goal, cannot)


def dlt(format: str, goal: float) -> Peer:
    def program(job: Job) -> Command:
        return python("dlt", "peers.dlt_load", job.input(format), job.target)

    return Peer("dlt, pyarrow reader", program, goal, {"exact": "it reads decimals as doubles"})


def storage_write(job: Job) -> Command:
    # A new table would be filled by way of a staging table and a query.
    job.create_target()
    return job.lab.bqferry(
        "copy", job.input("parquet"), f"bq://{job.target}", "--write-via=storage"
    )


def insert_all(job: Job) -> Command:
    copy = job.lab.bqferry("copy", job.input("parquet"), f"bq://{job.target}", "--write-via=insert")
    return replace(copy, counts_rows=True)


def upsert(job: Job) -> Command:
    job.lab.copy_tables([job.lab.table(job.data.small)], job.target)
    options = ["--mode", "upsert", "--key", KEYS[job.data.shape]]
    copy = job.lab.bqferry("copy", job.input("parquet"), f"bq://{job.target}", *options)
    return replace(copy, counts_rows=True)


def replacing(mode: str) -> Program:
    def program(job: Job) -> Command:
        options = ["--mode", mode, "--partition-by", "l_shipdate:month"]
        copy = job.lab.bqferry("copy", job.input("parquet"), f"bq://{job.target}", *options)
        first = job.lab.file(job.data.small, "parquet")
        job.lab.run(job.lab.bqferry("copy", first, f"bq://{job.target}", *options[2:]))
        return replace(copy, counts_rows=True)

    return program


def with_cursor(job: Job) -> Command:
    options = ["--cursor=l_shipdate", f"--state={job.folder}/state.json"]
    return job.lab.bqferry("copy", f"bq://{job.source}", job.output("parquet"), *options)


def many_files(job: Job) -> Command:
    """A folder of files with 200 rows each."""
    folder = job.lab.sandbox.scratch / f"{job.data.name}-parts"
    if not folder.exists():
        folder.mkdir()
        with job.input("jsonl").open("rb") as lines:
            for number, part in enumerate(iter(lambda: list(islice(lines, 200)), [])):
                (folder / f"{number:05}.jsonl").write_bytes(b"".join(part))
    return job.lab.bqferry("copy", f"{folder}/", f"bq://{job.target}")


def singer_with(title: str, output: str, **settings: object) -> Route:
    return Route(f"Singer, {title}", singer.ours("batch_job", settings=settings), output, share=0.3)


def verify(job: Job) -> Command:
    return job.lab.bqferry("verify", f"bq://{job.source}", job.input("parquet"))


def job_file(job: Job) -> Command:
    copy = {"source": f"bq://{job.source}", "destination": str(job.output("parquet"))}
    file = job.folder / "job.yaml"
    file.write_text(json.dumps({"copies": [copy]}))
    return job.lab.bqferry("run", file)


def singer_target(title: str, method: str, goal: float, **cannot: str) -> Route:
    peer = Peer("z3-target-bigquery", singer.z3(method), goal, cannot)
    return Route(title, singer.ours(method), TABLE, peer, share=0.3)


def slow(route: Route) -> Route:
    return replace(route, share=0.1)


MAP = {"__filter__": "l_orderkey > 0", "mode": "l_shipmode.lower()", "key": "md5(l_comment)"}
STAGED = ("--bucket", BUCKET)
ROUTES = {
    "to-parquet": export("Table to Parquet", "parquet", peer=google("pyarrow", "parquet", goal=2)),
    "to-jsonl": export("Table to JSONL", "jsonl", peer=google("polars", "jsonl", goal=3)),
    "to-csv": export("Table to CSV", "csv", peer=google("polars", "csv", goal=3)),
    "airbyte": Route(
        "Table to Airbyte records", airbyte.read, "jsonl", google("polars", "jsonl", goal=3)
    ),
    "to-python": Route(
        "Table to Arrow, in Python",
        frames.read(frames.OURS),
        "arrow",
        Peer("Google's client", frames.read(frames.GOOGLE), goal=2),
    ),
    "from-python": Route(
        "Dataframe to table",
        frames.write(frames.OURS),
        TABLE,
        Peer("Google's client", frames.write(frames.GOOGLE), goal=1),
    ),
    "from-jsonl": load("JSONL to table", "jsonl", peer=dlt("jsonl", goal=3)),
    "from-csv": load("CSV to table", "csv", peer=dlt("csv", goal=2)),
    "singer": singer_target("Singer, load jobs", "batch_job", goal=15),
    "singer-storage": singer_target(
        "Singer, Storage Write",
        "storage_write_api",
        goal=40,
        github="protobuf has no field named +1",
    ),
    "kafka-json": Route(
        "Kafka JSON to table",
        kafka.ours("jsonl"),
        TABLE,
        Peer("Kafka Connect, discarding", kafka.connect, goal=3),
    ),
    "kafka-avro": Route(
        "Kafka Avro to table",
        kafka.ours("avro"),
        TABLE,
        Peer("fastavro, decoding only", kafka.fastavro, goal=5),
        without={"github": "Avro has no field named +1"},
    ),
    "job": Route("Table to Parquet, by a job file", job_file, "parquet"),
    "to-avro": export("Table to Avro", "avro"),
    "to-arrow": export("Table to Arrow", "arrow"),
    "query": slow(export("Table to Parquet, by query", "parquet", "--read-via=query")),
    "extract": slow(
        export("Table to Parquet, by extract", "parquet", "--read-via=extract", *STAGED)
    ),
    "from-avro": load("Avro to table", "avro"),
    "from-arrow": load("Arrow to table", "arrow"),
    "from-parquet": load("Parquet to table", "parquet"),
    "gcs": load("Parquet to table, by Cloud Storage", "parquet", "--write-via=gcs", *STAGED),
    "storage": Route("Parquet to table, by Storage Write", storage_write, TABLE),
    "insert": slow(Route("Parquet to table, by insertAll", insert_all, TABLE)),
    "upsert": slow(Route("Upsert from Parquet", upsert, TABLE, without={"flights": "no key"})),
    "overwrite": slow(Route("Overwrite from Parquet", replacing("overwrite"), TABLE)),
    "partitions": slow(
        Route("Replace partitions from Parquet", replacing("replace-partitions"), TABLE)
    ),
    "cursor": Route("Table to Parquet, with a cursor", with_cursor, "parquet"),
    "many-files": Route("5,000 JSONL files to table", many_files, TABLE),
    "airbyte-socket": Route(
        "Table to Airbyte records on a socket", airbyte.read_on_a_socket, "airbyte"
    ),
    "singer-flat": singer_with("flattening", ROW_COUNT, flattening_enabled=True),
    "singer-maps": singer_with("stream maps", TABLE, stream_maps={"target": MAP}),
    "singer-fixed": singer_with("fixed schema", ROW_COUNT, denormalized=False),
    "singer-jsonl": Route("Singer, BATCH of JSONL", singer.batch("jsonl"), TABLE, share=0.3),
    "singer-parquet": Route("Singer, BATCH of Parquet", singer.batch("parquet"), TABLE, share=0.3),
    "verify": Route("Verify a table against Parquet", verify, None),
}
NEAREST = {
    "to-parquet": ["to-avro", "to-arrow", "query", "extract", "cursor", "verify", "job"],
    "from-csv": ["from-avro", "from-arrow", "from-parquet"],
    "from-parquet": ["gcs", "storage", "insert", "upsert", "overwrite", "partitions"],
    "from-jsonl": ["many-files"],
    "airbyte": ["airbyte-socket"],
    "singer": ["singer-flat", "singer-maps", "singer-fixed", "singer-jsonl", "singer-parquet"],
}
"""Our own paths, each with those that have no peer and should be within three times of it."""
