"""The timed paths. To add one, add a `Route` to `ROUTES`.

A new peer is a module and a requirements file in `peers/`. A new kind of output needs a reader in
`reference/check.py`, and a new kind of input a file from `reference/prepare.py`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from bench import airbyte, kafka, singer
from bench.lab import BUCKET, Command, Job, python
from bench.shapes import KEYS

Program = Callable[[Job], Command]
TABLE = "table"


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
    """`TABLE`, a file's format, or None if the exit code tells whether the rows are right."""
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

    without = {"github": "CSV has no nesting"} if format == "csv" else {}
    return Route(title, program, TABLE, peer, without=without)


def google(writer: str, format: str, goal: float) -> Peer:
    def program(job: Job) -> Command:
        return python("google", "peers.google_read", job.source, job.output(format))

    return Peer(f"Google's client + {writer}", program, goal)


def dlt(format: str, goal: float) -> Peer:
    def program(job: Job) -> Command:
        return python("dlt", "peers.dlt_load", job.input(format), job.target)

    return Peer("dlt, pyarrow reader", program, goal)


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


def verify(job: Job) -> Command:
    return job.lab.bqferry("verify", f"bq://{job.source}", job.input("parquet"))


def singer_target(title: str, method: str, goal: float, **cannot: str) -> Route:
    peer = Peer("z3-target-bigquery", singer.z3(method), goal, cannot)
    return Route(title, singer.ours(method), TABLE, peer, share=0.3)


def slow(route: Route) -> Route:
    return replace(route, share=0.1)


STAGED = ("--bucket", BUCKET)
ROUTES = {
    "to-parquet": export("Table to Parquet", "parquet", peer=google("pyarrow", "parquet", goal=2)),
    "to-jsonl": export("Table to JSONL", "jsonl", peer=google("polars", "jsonl", goal=3)),
    "to-csv": export("Table to CSV", "csv", peer=google("polars", "csv", goal=3)),
    "airbyte": Route(
        "Table to Airbyte records", airbyte.read, "jsonl", google("polars", "jsonl", goal=3)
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
    ),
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
    "verify": Route("Verify a table against Parquet", verify, None),
}
