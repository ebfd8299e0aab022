"""Each record arrives once, on a broker that really fences, aborts and creates topics."""

import itertools
import random
import signal
import threading
import time
from contextlib import ExitStack

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import NewTopic

from interop.tests import kafka
from interop.tests.bed import field
from interop.tests.kafka import SCHEMALESS, WAIT_SECONDS, Sink, committed, connector, produce
from testbed.kafka import JSON_CONVERTER, SINK

PARTITIONS = 6
# A fault waits for the append that it names, or strikes at any moment.
BEFORE_APPEND = {"operation": "AppendRows", "kind": "hold"}
AFTER_APPEND = BEFORE_APPEND | {"after_effect": True}
FAULTS = [None, BEFORE_APPEND, AFTER_APPEND]


class Flow(threading.Thread):
    """Produces numbered records until its `with` block ends."""

    def __init__(self, broker, topic: str):
        super().__init__()
        self.broker, self.topic, self.sent, self._done = broker, topic, 0, threading.Event()

    def run(self) -> None:
        while not self._done.wait(0.02):
            numbers = range(self.sent, self.sent + 30)
            records = ({"value": {"id": n}, "partition": n % PARTITIONS} for n in numbers)
            produce(self.broker, self.topic, records)
            self.sent = numbers.stop

    def __enter__(self) -> Flow:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self.join()


def test_kills_and_pauses_leave_every_record_once(bed, broker, sandbox):
    topic, dice = kafka.new_topic(broker, "faults", PARTITIONS), random.Random(7)
    bed.create(topic, [field("id", "INTEGER")])
    quick = {"session.timeout.ms": "2000", "heartbeat.interval.ms": "200"}
    settings = SCHEMALESS | {f"consumer.override.{name}": value for name, value in quick.items()}

    def owned(sink: Sink) -> int:
        return len(sink.api.call("GET", f"/connectors/{topic}/offsets")["offsets"])

    def progress(sink: Sink) -> None:
        before = kafka.count(bed, topic)
        sink.until(lambda: kafka.count(bed, topic) > before)

    def release() -> None:
        sandbox.call("DELETE", "/sandbox/faults")
        sandbox.call("POST", "/sandbox/release", {})

    with ExitStack() as stack:

        def start() -> Sink:
            return stack.enter_context(Sink(bed, broker, connector(bed, topic, settings)))

        def strike(victim: Sink, other: Sink, blow: signal.Signals, fault: dict | None) -> Sink:
            victim.until(lambda: owned(victim) == owned(other) == PARTITIONS // 2)
            progress(victim)
            if fault:
                # While the other one is paused, the append that is held is the victim's.
                other.api.call("PUT", f"/connectors/{topic}/pause")
                progress(victim)
                sandbox.call("POST", "/sandbox/faults", fault | {"contains": topic})
                assert sandbox.call("GET", f"/sandbox/held?wait_seconds={WAIT_SECONDS}")["held"]
            victim.process.send_signal(blow)
            other.api.call("PUT", f"/connectors/{topic}/resume")
            # The former owner's append goes on only after the takeover. On a starved machine the
            # append that is held can be the other one's after all, so the wait has an end.
            end = time.monotonic() + 30
            other.until(lambda: owned(other) == PARTITIONS or time.monotonic() > end)
            before = kafka.count(bed, topic)
            other.until(lambda: kafka.count(bed, topic) > before or time.monotonic() > end)
            release()
            progress(other)
            if blow == signal.SIGKILL:
                return start()
            victim.process.send_signal(signal.SIGCONT)
            return victim

        stack.callback(release)
        sinks = [start(), start()]
        with Flow(broker, topic) as flow:
            for fault, blow in itertools.product(FAULTS, [signal.SIGKILL, signal.SIGSTOP]):
                dice.shuffle(sinks)
                sinks[0] = strike(*sinks, blow, fault)
        sinks[0].until(lambda: committed(broker, topic, topic, PARTITIONS) == flow.sent)
        for sink in sinks:
            sink.drain()
    assert sorted(bed.arrow(topic)["id"].to_pylist()) == list(range(flow.sent))


def remake(broker, topic: str) -> None:
    kafka.admin(broker).delete_topics([topic])[topic].result()
    kafka.admin(broker).create_topics([NewTopic(topic, 1, 1)])[topic].result()


def test_a_topic_that_is_made_again_is_read_from_its_start(bed, broker):
    topic = kafka.new_topic(broker, "remade")
    produce(broker, topic, ({"value": {"id": n}} for n in range(3)))
    with Sink(bed, broker, connector(bed, topic, SCHEMALESS)) as sink:
        sink.until(lambda: kafka.count(bed, topic) == 3)
        # Unless it is stopped, it may see the new topic while that is shorter than the old.
        sink.process.send_signal(signal.SIGSTOP)
        remake(broker, topic)
        produce(broker, topic, ({"value": {"id": n}} for n in range(3, 8)))
        sink.process.send_signal(signal.SIGCONT)
        sink.until(lambda: kafka.count(bed, topic) >= 8)
        sink.drain()
    assert sorted(bed.arrow(topic)["id"].to_pylist()) == list(range(8))


def test_an_upsert_takes_a_new_topics_records_for_no_replay(bed, broker):
    topic = kafka.new_topic(broker, "corrected")
    settings = {"upsertEnabled": "true", "kafkaKeyFieldName": "key", "mergeIntervalMs": "100"}
    settings |= {"key.converter": JSON_CONVERTER, "key.converter.schemas.enable": "false"}

    def merge(*changes: tuple[int, int]) -> None:
        records = [{"key": {"id": key}, "value": {"n": n}} for key, n in changes]
        produce(broker, topic, (record | {"timestamp": 1741508130007} for record in records))
        with Sink(bed, broker, connector(bed, topic, SCHEMALESS | settings)) as sink:
            sink.until(lambda: committed(broker, topic, topic) == len(changes))
            sink.drain()

    merge((0, 0), (1, 1), (2, 2))
    remake(broker, topic)
    merge((0, 10), (9, 19))
    assert sorted(bed.arrow(topic)["n"].to_pylist()) == [1, 2, 10, 19]


def test_a_dry_run_refuses_a_group_that_has_members(bed, broker):
    topic = kafka.new_topic(broker, "taken")
    produce(broker, topic, [{"value": {"id": 1}}])
    config = connector(bed, topic, SCHEMALESS)
    with Sink(bed, broker, config) as sink:
        sink.until(lambda: kafka.count(bed, topic) == 1)
        with Sink(bed, broker, config, options=["--dry-run"]) as dry_run:
            assert dry_run.exit_code() == 2 and "still has members" in dry_run.log


def test_aborted_transactions_leave_no_rows(bed, broker):
    topic = kafka.new_topic(broker, "transactions")
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": topic})
    producer.init_transactions(WAIT_SECONDS)
    for number in range(5):
        producer.begin_transaction()
        producer.produce(topic, f'{{"id": {number}}}')
        producer.flush(WAIT_SECONDS)
        (producer.abort_transaction if number % 2 else producer.commit_transaction)(WAIT_SECONDS)
    with Sink(bed, broker, connector(bed, topic, SCHEMALESS)) as sink:
        sink.until(lambda: kafka.count(bed, topic) >= 3)
        sink.drain()
    assert bed.rows(topic) == [{"id": 0}, {"id": 2}, {"id": 4}]


def test_a_dead_letter_is_as_connect_makes_it(bed, broker, connect):
    topic = kafka.new_topic(broker, "letters")
    bad = {"key": b"k", "value": b"{nope", "headers": [("trace", b"1")], "timestamp": 1741508130007}
    produce(broker, topic, [{"value": {"id": 1}}, bad, {"value": {"id": 2}}])

    def config(name: str) -> dict:
        queue = {
            "topic.name": f"{name}_dead",
            "topic.replication.factor": "1",
            "context.headers.enable": "true",
        }
        settings = {f"errors.deadletterqueue.{key}": value for key, value in queue.items()}
        settings |= {"errors.tolerance": "all", "topics": topic}
        return connector(bed, name, SCHEMALESS | settings)

    def letter(name: str) -> tuple:
        kafka.wait_for(lambda: committed(broker, name, topic) == 3, lambda: name)
        consumer = Consumer({"bootstrap.servers": broker.address, "group.id": "reader"})
        consumer.assign([TopicPartition(f"{name}_dead", 0, 0)])
        found = consumer.poll(WAIT_SECONDS)
        consumer.close()
        headers = dict(found.headers())
        assert headers.pop("__connect.errors.connector.name") == name.encode()
        # Only Java has these to tell.
        for own in "class.name", "message", "stacktrace":
            assert headers.pop(f"__connect.errors.exception.{own}")
        return found.key(), found.value(), found.timestamp(), headers

    theirs = config(f"theirs_{topic}") | {"connector.class": SINK}
    connect.call("PUT", f"/connectors/{theirs['name']}/config", theirs)
    with Sink(bed, broker, config(topic)) as sink:
        sink.until(lambda: kafka.count(bed, topic) >= 2)
        sink.drain()
    assert letter(topic) == letter(theirs["name"])
    connect.call("DELETE", f"/connectors/{theirs['name']}")
    assert bed.rows(topic) == [{"id": 1}, {"id": 2}]
