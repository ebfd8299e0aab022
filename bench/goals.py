"""The goals that are not ratios. All are measured on lineitem, and on bqferry alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from bench import kafka, singer
from bench.growth import DIMENSIONS, load_repeated, read_repeated
from bench.lab import PROJECT, Lab, RunFailed, Sample
from bench.measure import median, timed
from bench.paths import ROUTES, Program
from bench.report import mebibytes
from bench.shapes import Data

LINK_MBPS = 200
NETWORK = {"latency_ms": 50, "read_stream_mbps": 25, "append_mbps": 6, "link_mbps": LINK_MBPS}
CORES = 2
TABLES = 5000
STREAMS = 50
PARTITIONS = 100
RECORDS_A_SECOND = 2000


@dataclass(frozen=True)
class Finding:
    what: str
    figure: str
    goal: str
    met: bool


def _sample(lab: Lab, program: Program, data: Data, repeats: int = 1) -> Sample:
    return median([timed(lab, program, data)[0] for _ in range(repeats)])


def network(lab: Lab, data: Data, _: int) -> Iterator[Finding]:
    paths = {
        "table to Parquet": (read_repeated(10), read_repeated(1)),
        "CSV to table": (load_repeated(20), load_repeated(1)),
        "CSV by Storage Write": tuple(load_repeated(n, "--write-via=storage") for n in (20, 1)),
    }
    # The sandbox encodes its replies on the first read, and replays them afterwards.
    _sample(lab, read_repeated(10), data)
    for title, (long, short) in paths.items():
        with lab.settings(**NETWORK):
            full, small = _sample(lab, long, data), _sample(lab, short, data.small)
        wall = full.wall - small.wall
        mbps = max(full.sent, full.received) / 1e6 / wall
        link, cpu = mbps / LINK_MBPS, (full.cpu + full.server_cpu) / CORES / wall
        figure = f"{mbps:.0f} MB/s: {link:.0%} of the link, {cpu:.0%} of the CPU"
        yield Finding(f"A real network, {title}", figure, "90% of either", max(link, cpu) >= 0.9)


def upload(lab: Lab, data: Data, _: int) -> Iterator[Finding]:
    per_row = _sample(lab, ROUTES["from-csv"].program, data).sent / data.rows
    yield Finding("Bytes uploaded by a load job", f"{per_row:.1f} a row", "57", per_row <= 57)


def cores(lab: Lab, data: Data, repeats: int) -> Iterator[Finding]:
    cases: list[tuple[str, Program, dict[str, int]]] = [
        ("one stream to Parquet", read_repeated(10), {"read_streams": 1}),
        ("one stream to JSONL", read_repeated(10, "jsonl"), {"read_streams": 1}),
        ("one CSV file to a table", ROUTES["from-csv"].program, {}),
        ("one JSONL file to a table", ROUTES["from-jsonl"].program, {}),
    ]
    for title, program, settings in cases:
        rows = data if settings else Data(data.shape, 5 * data.rows)
        with lab.settings(**settings):
            _sample(lab, program, rows)
            sample = _sample(lab, program, rows, repeats)
        busy = (sample.cpu + sample.server_cpu) / sample.wall
        yield Finding(f"Both cores, {title}", f"{busy:.2f} x wall time", "1.7", busy >= 1.7)


def growth(lab: Lab, data: Data, repeats: int) -> Iterator[Finding]:
    for title, scaled in DIMENSIONS.items():
        once, tenfold = (_sample(lab, scaled(factor), data, repeats) for factor in (1, 10))
        times, peaks = tenfold.cpu / once.cpu, [mebibytes(s.memory) for s in (once, tenfold)]
        figure = f"{times:.1f}x the CPU; {peaks[0]} MiB, then {peaks[1]} MiB"
        met = times <= 12 and max(once.memory, tenfold.memory) < 256 << 20
        yield Finding(f"Ten times the {title}", figure, "12x at most, under 256", met)


def singer_streams(lab: Lab, data: Data, _: int) -> Iterator[Finding]:
    for title, method in ("load jobs", "batch_job"), ("Storage Write", "storage_write_api"):
        mixed, in_turn = (
            _sample(lab, singer.ours(method, STREAMS, run_length), data).memory
            for run_length in (1, data.rows // STREAMS)
        )
        what = f"Peak memory, {STREAMS} Singer streams by {title}"
        figure = f"{mebibytes(mixed)} MiB mixed; {mebibytes(in_turn)} MiB one after another"
        yield Finding(what, figure, "under 256", max(mixed, in_turn) < 256 << 20)


def kafka_memory(lab: Lab, data: Data, _: int) -> Iterator[Finding]:
    for title, format in ("JSON", "jsonl"), ("Avro", "avro"):
        peak = _sample(lab, kafka.ours(format, PARTITIONS), data).memory
        what = f"Peak memory, Kafka {title} from {PARTITIONS} partitions"
        yield Finding(what, f"{mebibytes(peak)} MiB", "under 256", peak < 256 << 20)


def kafka_delay(lab: Lab, data: Data, _: int) -> Iterator[Finding]:
    with lab.job(data) as job, lab.settings(**NETWORK):
        delays = kafka.delays(job, PARTITIONS, RECORDS_A_SECOND, seconds=20)
    usual, slow = (delays[len(delays) * percent // 100] for percent in (50, 99))
    what = f"Kafka record to visible row, {RECORDS_A_SECOND:,} a second on a real network"
    yield Finding(what, f"{slow:.2f} s at the 99th percentile; median {usual:.2f}", "2 s", slow < 2)


def ten_rows(lab: Lab, data: Data, repeats: int) -> Iterator[Finding]:
    for route in ROUTES["to-parquet"], ROUTES["from-csv"]:
        wall = _sample(lab, route.program, Data(data.shape, 10), 5 * repeats).wall
        yield Finding(f"Ten rows, {route.title}", f"{wall * 1000:.0f} ms", "30 ms", wall < 0.03)


def discovery(lab: Lab, data: Data, _: int) -> Iterator[Finding]:
    lab.create_dataset("many")
    schema = lab.schema(data)
    for number in range(TABLES):
        lab.create_table(f"{PROJECT}.many.t{number}", schema)
    listing = lab.sandbox.scratch / "tables.jsonl"
    with lab.settings(latency_ms=50):
        ls = lab.bqferry("ls", f"bq://{PROJECT}/many", "--json")
        wall = lab.run(replace(ls, stdout=listing)).wall
    if (found := len(listing.read_bytes().splitlines())) != TABLES:
        raise RunFailed(f"ls printed {found} of {TABLES} tables")
    yield Finding(f"Discovery of {TABLES:,} tables at 50 ms", f"{wall:.1f} s", "15 s", wall < 15)


GOALS: dict[str, Callable[[Lab, Data, int], Iterator[Finding]]] = {
    "upload": upload,
    "cores": cores,
    "ten-rows": ten_rows,
    "growth": growth,
    "singer-streams": singer_streams,
    "kafka-memory": kafka_memory,
    "kafka-delay": kafka_delay,
    "network": network,
    "discovery": discovery,
}
