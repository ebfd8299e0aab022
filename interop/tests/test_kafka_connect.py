"""The same config gives the same records in Kafka Connect and here, and we take over its group."""

import base64
import json
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from interop.tests import kafka
from interop.tests.bed import Bed
from interop.tests.kafka import SCHEMALESS, Sink, committed, connector, produce, wait_for
from interop.tests.kafka_cases import CASES, LOGICAL
from testbed.kafka import SINK

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
COMMON = {
    "errors.tolerance": "all",
    "errors.log.enable": "true",
    "kafkaDataFieldName": "meta",
    "sanitizeFieldNames": "true",
    "allowNewBigQueryFields": "true",
    "allowBigQueryRequiredFieldRelaxation": "true",
    "allowSchemaUnionization": "true",
}


def start_in_connect(connect, config: dict, file) -> None:
    theirs = config | {"connector.class": SINK, "file": str(file)}
    connect.call("PUT", f"/connectors/{config['name']}/config", theirs)


def lines(file) -> list[dict]:
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def cell(schema: dict | None, value):
    """What BigQuery should hold for a value in Connect's JSON form."""
    if value is None or schema is None:
        return value
    match schema.get("name", "").removeprefix(LOGICAL), schema["type"]:
        case "Decimal", _:
            unscaled = int.from_bytes(base64.b64decode(value), signed=True)
            return Decimal(unscaled).scaleb(-int(schema["parameters"]["scale"]))
        case "Date", _:
            return date(1970, 1, 1) + timedelta(days=value)
        case "Time", _:
            return (EPOCH + timedelta(milliseconds=value)).time()
        case "Timestamp", _:
            return EPOCH + timedelta(milliseconds=value)
        case _, "bytes":
            return base64.b64decode(value)
        case _, "array":
            return [cell(schema["items"], item) for item in value]
        case _, "map":
            pairs = sorted(value.items()) if isinstance(value, dict) else value
            keys, values = schema["keys"], schema["values"]
            return [{"key": cell(keys, k), "value": cell(values, v)} for k, v in pairs]
        case _, "struct":
            return {f["field"]: cell(f, value.get(f["field"])) for f in schema["fields"]}
    return value


def comparable(value, has_schema: bool):
    """With the types made plain. A column that a record lacks is NULL, or an empty array."""
    if isinstance(value, dict):
        present = {name: child for name, child in value.items() if child not in (None, [])}
        return {re.sub(r"\W", "_", k): comparable(v, has_schema) for k, v in present.items()}
    if isinstance(value, list):
        return [comparable(item, has_schema) for item in value]
    if isinstance(value, Decimal) and not has_schema:
        # Connect has only doubles for JSON's fractions, and we keep their digits.
        value = float(value)
    return type(value).__name__, value


def their_rows(file, with_keys: bool) -> dict:
    rows = {}
    for line in lines(file):
        if line["value"]:
            row = cell(line["value"]["schema"], line["value"]["payload"])
            if with_keys:
                row["key"] = cell(line["key"]["schema"], line["key"]["payload"])
            rows[f"{line['topic']['payload']} {line['offset']}"] = row
    return rows


def our_rows(bed) -> dict:
    rows = {}
    for table in bed.tables():
        for row in map(dict, bed.bigquery.list_rows(bed.id(table))):
            place = f"{table} {row.pop('meta')['offset']}"
            assert place not in rows
            rows[place] = row
    return rows


@pytest.fixture(scope="module")
def runs(request, sandbox, broker, connect, tmp_path_factory):
    """Starts the chosen cases in Connect and in one bqferry, under names that differ."""
    items = [item for item in request.session.items if "runs" in item.fixturenames]
    started, ours = {}, []
    for name in (item.callspec.params["name"] for item in items):
        bed = Bed(sandbox.environment(), tmp_path_factory.mktemp(name))
        topic, file = kafka.new_topic(broker, name), bed.folder / "theirs.jsonl"
        produce(broker, topic, CASES[name].records)
        config = connector(bed, topic, COMMON | CASES[name].settings)
        start_in_connect(connect, config, file)
        ours.append(config | {"name": f"ours_{topic}"})
        started[name] = bed, topic, file
    with Sink(bed, connect.worker_file, *ours) as sink:
        yield sink, started


@pytest.mark.parametrize("name", CASES)
def test_converters_and_transforms_agree_with_connect(broker, connect, runs, name):
    sink, (bed, topic, file), case = runs[0], runs[1][name], CASES[name]
    for api, group in (connect, topic), (sink.api, f"ours_{topic}"):

        def has_ended(api=api, group=group) -> bool:
            status = api.call("GET", f"/connectors/{group}/status")
            assert "FAILED" not in str(status), status
            return committed(broker, group, topic) == len(case.records)

        wait_for(has_ended, lambda: sink.log)
        api.call("PUT", f"/connectors/{group}/stop")
    theirs = their_rows(file, "kafkaKeyFieldName" in case.settings)
    assert theirs, "Connect delivered nothing, so this case proves nothing"
    has_schema = "value.converter.schemas.enable" not in case.settings
    assert comparable(our_rows(bed), has_schema) == comparable(theirs, has_schema)


def test_we_take_over_from_connect_and_hand_back(bed, broker, connect):
    topic, file = kafka.new_topic(broker, "takeover", 3), bed.folder / "theirs.jsonl"
    config = connector(bed, topic, SCHEMALESS)

    def send(numbers: range) -> None:
        produce(broker, topic, ({"value": {"id": n}, "partition": n % 3} for n in numbers))

    def connect_reaches(total: int) -> dict:
        start_in_connect(connect, config, file)
        wait_for(lambda: committed(broker, topic, topic, 3) == total, file.read_text)
        return connect.call("GET", f"/connectors/{topic}/status")

    send(range(100))
    their_status = connect_reaches(100)
    connect.call("DELETE", f"/connectors/{topic}")
    send(range(100, 250))

    with Sink(bed, connect.worker_file, config, options=["--dry-run"]) as rehearsal:
        assert rehearsal.exit_code() == 0, rehearsal.log
    assert f"connect-{topic}" in rehearsal.log
    assert (bed.tables(), committed(broker, topic, topic, 3)) == ([], 100)

    with Sink(bed, connect.worker_file, config) as sink:
        sink.until(lambda: kafka.count(bed, topic) >= 150)
        our_status = sink.api.call("GET", f"/connectors/{topic}/status")
        sink.drain()
    assert [row["id"] for row in bed.rows(topic)] == list(range(100, 250))
    for status in their_status, our_status:
        for part in status["connector"], *status["tasks"]:
            assert part.pop("worker_id")
            part.pop("version", None)
    assert our_status == their_status

    send(range(250, 300))
    connect_reaches(300)
    connect.call("DELETE", f"/connectors/{topic}")
    seen = sorted(line["value"]["payload"]["id"] for line in lines(file))
    assert seen == [*range(100), *range(250, 300)]
