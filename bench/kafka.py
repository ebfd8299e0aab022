"""The Kafka sink and its peers, each draining a topic that was filled beforehand."""

import functools
import json
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from bench.lab import Command, Job, Lab, python
from testbed import kafka
from testbed.serving import HOST

PARTITIONS = 8
# As bin/connect-standalone.sh starts it.
CONNECT_FLAGS = ["-Xms256M", "-Xmx2G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"]
JSON = {
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": kafka.JSON_CONVERTER,
    "value.converter.schemas.enable": "false",
}


@dataclass(frozen=True)
class Cluster:
    brokers: str
    folder: Path
    registry: str
    """Serves the files of `folder`. Each Avro topic has a registry of its own under its name."""


class _QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


@functools.cache
def _cluster(lab: Lab) -> Cluster:
    folder = lab.sandbox.scratch / "kafka"
    folder.mkdir()
    brokers = lab.servers.enter_context(kafka.broker(folder))["PLAINTEXT"]
    registry = ThreadingHTTPServer((HOST, 0), functools.partial(_QuietFiles, directory=str(folder)))
    threading.Thread(target=registry.serve_forever, daemon=True).start()
    lab.servers.callback(registry.shutdown)
    return Cluster(brokers, folder, f"http://{HOST}:{registry.server_port}")


def _topic(job: Job, format: str, partitions: int) -> str:
    cluster, name = _cluster(job.lab), f"{job.data.name}_{format}_{partitions}"
    if not (own := cluster.folder / name).exists():
        (own / "schemas" / "ids").mkdir(parents=True)
        files = job.input(format), own / "schemas" / "ids" / "1"
        job.lab.run(_client("fill", cluster.brokers, name, str(partitions), *files))
    return name


def _client(*arguments: str | Path) -> Command:
    return python("kafka", "peers.kafka_client", *arguments)


def _draining(job: Job, topic: str, settings: dict[str, str]) -> tuple[Path, Command]:
    """The file of a connector with a new group, and what ends when that has committed it all."""
    name, file = secrets.token_hex(4), job.folder / "connector.json"
    file.write_text(json.dumps({"name": name, "topics": topic} | settings))
    return file, _client("drained", _cluster(job.lab).brokers, topic, f"connect-{name}")


def _sink(job: Job, topic: str, converter: dict[str, str]) -> Command:
    project, dataset, table = job.target.split(".")
    place = {"project": project, "defaultDataset": dataset, "topic2TableMap": f"{topic}:{table}"}
    file, drained = _draining(job, topic, JSON | converter | place)
    brokers = f"--set=bootstrap.servers={_cluster(job.lab).brokers}"
    return replace(job.lab.bqferry("kafka", file, brokers, "--set=listeners="), until=drained)


def ours(format: str, partitions: int = PARTITIONS) -> Callable[[Job], Command]:
    def program(job: Job) -> Command:
        job.create_target()
        topic = _topic(job, format, partitions)
        avro = {
            "value.converter": "io.confluent.connect.avro.AvroConverter",
            "value.converter.schema.registry.url": f"{_cluster(job.lab).registry}/{topic}",
        }
        return _sink(job, topic, avro if format == "avro" else {})

    return program


def connect(job: Job) -> Command:
    settings = JSON | {"connector.class": kafka.SINK}
    file, drained = _draining(job, _topic(job, "jsonl", PARTITIONS), settings)
    worker = kafka.worker_file(job.folder, _cluster(job.lab).brokers)
    return Command(kafka.worker(worker, file, flags=CONNECT_FLAGS), until=drained, discards=True)


def fastavro(job: Job) -> Command:
    return replace(python("kafka", "peers.fastavro_read", job.input("avro")), discards=True)


def delays(job: Job, partitions: int, rate: int, seconds: int) -> list[float]:
    """For each record of a steady flow, the seconds until a query saw its row, in order."""
    topic, file = f"flow_{secrets.token_hex(4)}", job.folder / "delays.json"
    fields = [{"name": name, "type": "INTEGER"} for name in ("part", "n")]
    job.lab.create_table(job.target, {"fields": fields})
    flow = map(str, (partitions, rate, seconds, job.target, file))
    watcher = _client("delays", _cluster(job.lab).brokers, topic, *flow)
    job.lab.run(replace(_sink(job, topic, {}), until=watcher))
    return sorted(json.loads(file.read_text()))
