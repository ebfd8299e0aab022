"""The Singer target and z3's, appending the same messages to new tables with typed columns."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from bench.lab import Command, Job, python

TYPES: dict[str, dict[str, object]] = {
    "INTEGER": {"type": "integer"},
    "FLOAT": {"type": "number"},
    "NUMERIC": {"type": "number", "multipleOf": 0.01},
    "BIGNUMERIC": {"type": "number", "multipleOf": 1e-20},
    "BOOLEAN": {"type": "boolean"},
    "STRING": {"type": "string"},
    "DATE": {"type": "string", "format": "date"},
    "TIMESTAMP": {"type": "string", "format": "date-time"},
}
STATE_EVERY = 10_000


def _json_schema(field: Any) -> dict[str, object]:
    if "fields" in field:
        properties = {child["name"]: _json_schema(child) for child in field["fields"]}
        schema: dict[str, object] = {"type": "object", "properties": properties}
    else:
        schema = TYPES[field["type"]]
    if field.get("mode") == "REPEATED":
        schema = {"type": "array", "items": schema}
    return schema | {"type": [schema["type"], "null"]}


def _messages(job: Job, streams: int, run_length: int) -> Path:
    """The rows as the SDK's taps print them. Each stream in turn gets `run_length` of them."""
    path = job.lab.sandbox.scratch / f"{job.data.name}-{streams}-{run_length}.singer"
    if path.exists():
        return path
    schema, started = _json_schema(job.lab.schema(job.data)), datetime.now(UTC)
    with job.input("jsonl").open(encoding="utf-8") as rows, path.open("w", encoding="utf-8") as out:
        for number, row in enumerate(rows):
            turn, place = divmod(number, run_length)
            stream = f"target{turn % streams or ''}"
            if turn < streams and place == 0:
                print(json.dumps({"type": "SCHEMA", "stream": stream, "schema": schema}), file=out)
            extracted = (started + timedelta(microseconds=40 * number)).isoformat()
            head = f'"type":"RECORD","stream":"{stream}"'
            print(f'{{{head},"record":{row.rstrip()},"time_extracted":"{extracted}"}}', file=out)
            if (number + 1) % STATE_EVERY == 0:
                print(json.dumps({"type": "STATE", "value": {"rows": number + 1}}), file=out)
    return path


def _config(job: Job, method: str, **changes: object) -> Path:
    project, dataset, _ = job.target.split(".")
    settings = {
        "project": project,
        "dataset": dataset,
        "method": method,
        "denormalized": True,
        "upsert": False,
        "flattening_enabled": False,
        "column_name_transforms": {"snake_case": False},
        # More wide rows would pass the size limit of one of z3's appends.
        "batch_size": 500 if (job.data.shape, method) == ("wide", "storage_write_api") else 10_000,
    }
    path = job.folder / "config.json"
    path.write_text(json.dumps(settings | changes))
    return path


def ours(
    method: str, streams: int = 1, run_length: int = 1, settings: Mapping[str, object] = {}
) -> Callable[[Job], Command]:
    def program(job: Job) -> Command:
        command = job.lab.bqferry("singer", "--config", _config(job, method, **settings))
        return replace(command, stdin=_messages(job, streams, run_length))

    return program


def batch(format: str) -> Callable[[Job], Command]:
    """One BATCH message that names a file of all the rows."""

    def program(job: Job) -> Command:
        file, messages = job.folder / f"batch.{format}", job.folder / "messages"
        file.symlink_to(job.input(format))
        schema = {"type": "SCHEMA", "schema": _json_schema(job.lab.schema(job.data))}
        batch = {"type": "BATCH", "encoding": {"format": format}, "manifest": [file.as_uri()]}
        lines = (json.dumps(message | {"stream": "target"}) for message in (schema, batch))
        messages.write_text("\n".join(lines) + "\n")
        command = job.lab.bqferry("singer", "--config", _config(job, "batch_job"))
        return replace(command, stdin=messages)

    return program


def z3(method: str) -> Callable[[Job], Command]:
    def program(job: Job) -> Command:
        command = python("z3", "peers.z3_target", "--config", _config(job, method))
        return replace(command, stdin=_messages(job, 1, 1))

    return program
