"""What the benchmark does to a broker: `kafka_client fill|drained|delays BROKERS TOPIC ...`."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import fastavro
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from testbed import Sandbox

TIMEOUT_SECONDS = 120
POLL_SECONDS = 0.1
SCHEMA_ONE = b"\0\0\0\0\1"
RUN = 100
"""Records in a row that go to one partition, as a producer's own batches would."""


def new_topic(brokers: str, topic: str, partitions: int) -> Producer:
    admin = AdminClient({"bootstrap.servers": brokers})
    admin.create_topics([NewTopic(topic, partitions, 1)])[topic].result()
    return Producer({"bootstrap.servers": brokers, "enable.idempotence": True, "log_level": 0})


def values(rows: Path, registered: Path) -> Iterator[bytes]:
    with rows.open("rb") as file:
        if rows.suffix == ".jsonl":
            yield from (line.rstrip() for line in file)
            return
        blocks = fastavro.block_reader(file)
        registered.write_text(json.dumps({"schema": blocks.metadata["avro.schema"]}))
        for block in blocks:
            data, start = block.bytes_.getvalue(), 0
            for _ in block:
                end = block.bytes_.tell()
                yield SCHEMA_ONE + data[start:end]
                start = end


def fill(brokers: str, topic: str, partitions: str, rows: str, registered: str) -> None:
    """A record for each row of a JSONL or Avro file. Avro's schema is saved as `registered`."""
    producer = new_topic(brokers, topic, int(partitions))
    for number, value in enumerate(values(Path(rows), Path(registered))):
        producer.produce(topic, value, partition=number // RUN % int(partitions))
        if number % 10_000 == 0:
            producer.flush()
    producer.flush()


def drained(brokers: str, topic: str, group: str) -> None:
    """Waits until the group has committed the end of each partition."""
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": group})
    numbers = consumer.list_topics(topic, TIMEOUT_SECONDS).topics[topic].partitions
    partitions = [TopicPartition(topic, number) for number in numbers]
    # At -1, "latest", the broker gives every partition's end in one reply.
    latest = [TopicPartition(topic, number, -1) for number in numbers]
    total = sum(end.offset for end in consumer.offsets_for_times(latest, TIMEOUT_SECONDS))

    def committed() -> int:
        try:
            return sum(max(p.offset, 0) for p in consumer.committed(partitions, TIMEOUT_SECONDS))
        except KafkaException as error:
            # A new broker elects its coordinator when the first group asks for one.
            if error.args[0].code() != KafkaError.NOT_COORDINATOR:
                raise
            return 0

    while committed() < total:
        time.sleep(POLL_SECONDS)


def delays(
    brokers: str, topic: str, partitions: str, rate: str, seconds: str, table: str, output: str
) -> None:
    """Produces at `rate` a second, and saves how long each row took to show in a query."""
    count, total = int(partitions), int(rate) * int(seconds)
    producer, sent = new_topic(brokers, topic, count), list[float]()
    sandbox = Sandbox(os.environ["BIGQUERY_EMULATOR_HOST"], 0, Path())

    def send(number: int) -> None:
        value = json.dumps({"part": number % count, "n": number})
        producer.produce(topic, value, partition=number % count)

    def newest() -> list[int]:
        query = f"SELECT MAX(n) FROM `{table}` GROUP BY part"
        return [int(row[0]) for row in sandbox.sql(table.split(".")[0], query)]

    def flow() -> None:
        started = time.monotonic()
        for number in range(total):
            time.sleep(max(0, started + number / int(rate) - time.monotonic()))
            sent.append(time.monotonic())
            send(number)

    # Joining the group is start-up, so the flow begins when each partition has shown a row.
    for number in range(-count, 0):
        send(number)
    while len(newest()) < count:
        time.sleep(POLL_SECONDS)
    threading.Thread(target=flow, daemon=True).start()
    waiting, found = list(range(count)), list[float]()
    while len(found) < total:
        time.sleep(POLL_SECONDS)
        seen, now = newest(), time.monotonic()
        # A partition's rows arrive in order.
        for last in seen:
            shown = range(waiting[last % count], last + 1, count)
            found += [now - sent[number] for number in shown]
            waiting[last % count] = last + count
    Path(output).write_text(json.dumps(found))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
