"""Topics on the real broker, and `bqferry kafka` as a running process."""

import functools
import json
import re
import secrets
import subprocess
import time
from collections.abc import Callable, Iterable

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from interop.kafka_servers import Api, Broker
from interop.tests.bed import PROJECT, Bed
from testbed import bqferry
from testbed.kafka import JSON_CONVERTER

WAIT_SECONDS = 180
SCHEMALESS = {
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": JSON_CONVERTER,
    "value.converter.schemas.enable": "false",
}


def wait_for(condition: Callable[[], object], what: Callable[[], object]):
    deadline = time.monotonic() + WAIT_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, what()
        time.sleep(0.1)
    return found


@functools.cache
def _clients(address: str) -> tuple[AdminClient, Producer]:
    settings = {"bootstrap.servers": address, "log_level": 0}
    return AdminClient(settings), Producer(settings | {"enable.idempotence": True})


def admin(broker: Broker) -> AdminClient:
    return _clients(broker.address)[0]


def new_topic(broker: Broker, stem: str, partitions: int = 1) -> str:
    name = f"{stem}_{secrets.token_hex(3)}"
    admin(broker).create_topics([NewTopic(name, partitions, 1)])[name].result()
    return name


def produce(broker: Broker, topic: str, records: Iterable[dict]) -> None:
    """Each has a `value`, and perhaps a `key`, `headers` and a `timestamp`. A dict becomes JSON."""
    producer, errors = _clients(broker.address)[1], []
    for record in records:
        parts = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in record.items()}
        producer.produce(topic, **parts, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(WAIT_SECONDS) == 0 and not any(errors)


def committed(broker: Broker, connector: str, topic: str, partitions: int = 1) -> int:
    """The sum of the offsets of a connector's group."""
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": f"connect-{connector}"})
    try:
        asked = [TopicPartition(topic, number) for number in range(partitions)]
        return sum(max(found.offset, 0) for found in consumer.committed(asked, WAIT_SECONDS))
    finally:
        consumer.close()


def connector(bed: Bed, name: str, settings: dict) -> dict:
    """A config whose topic, unless it names others, has the connector's name."""
    usual = {
        "name": name,
        "connector.class": "com.wepay.kafka.connect.bigquery.BigQuerySinkConnector",
        "project": PROJECT,
        "defaultDataset": bed.dataset,
    }
    return usual | ({} if "topics.regex" in settings else {"topics": name}) | settings


def count(bed: Bed, table: str) -> int:
    return bed.sql(f"SELECT COUNT(*) FROM `@{table}`")[0][0] if table in bed.tables() else 0


class Sink:
    """`bqferry kafka` on these configs, with `--worker` if `brokers` is a path."""

    def __init__(self, bed: Bed, brokers: object, *connectors: dict, options: Iterable[str] = ()):
        folder = bed.folder / f"sink-{secrets.token_hex(3)}"
        folder.mkdir()
        for config in connectors:
            (folder / f"{config['name']}.json").write_text(json.dumps(config))
        is_broker = isinstance(brokers, Broker)
        reach = f"--set=bootstrap.servers={brokers.address}" if is_broker else f"--worker={brokers}"
        command = [bqferry(), "kafka", *sorted(folder.iterdir()), reach]
        command += ["--set=listeners=http://127.0.0.1:0", *options]
        self._log = folder / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, env=bed.environment, stdout=log, stderr=log)

    def __enter__(self) -> Sink:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def log(self) -> str:
        return self._log.read_text()

    @functools.cached_property
    def api(self) -> Api:
        def address():
            assert self.process.poll() is None, self.log
            return re.search(r"REST API is at (\S+)\n", self.log)

        return Api(wait_for(address, lambda: self.log)[1])

    def task(self, name: str) -> dict:
        return self.api.call("GET", f"/connectors/{name}/tasks/0/status")

    def until(self, condition: Callable[[], object]):
        """Waits for the condition, while no connector may fail."""

        def holds():
            statuses = self.api.call("GET", "/connectors?expand=status")
            assert "FAILED" not in json.dumps(statuses), self.log
            return condition()

        return wait_for(holds, lambda: self.log)

    def exit_code(self) -> int:
        return self.process.wait(WAIT_SECONDS)

    def drain(self) -> None:
        self.process.terminate()
        assert self.exit_code() == 0, self.log

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
