"""Running a Singer target on a bed, and reading what it wrote."""

import json
import subprocess
from decimal import Decimal

from interop.tests.bed import COMMAND_SECONDS, PROJECT, Bed
from testbed import ROOT, bqferry


def schema(stream: str, properties: dict, keys: tuple[str, ...] = ()) -> str:
    declared = {"type": "object", "properties": properties}
    message = {"type": "SCHEMA", "stream": stream, "schema": declared, "key_properties": keys}
    return json.dumps(message) + "\n"


def records(stream: str, rows: list[dict]) -> str:
    return "".join(
        json.dumps({"type": "RECORD", "stream": stream, "record": r}) + "\n" for r in rows
    )


def of(kind: str, **more: object) -> dict:
    return {"type": [kind, "null"], **more}


def load(bed: Bed, messages: str, settings: dict, *, program: list | None = None, code: int = 0):
    """Runs our target, or `program`, and returns what it printed."""
    config = bed.folder / "config.json"
    config.write_text(json.dumps({"project": PROJECT, "dataset": bed.dataset} | settings))
    done = subprocess.run(
        [*(program or [bqferry().with_name("target-bigquery")]), "--config", config],
        cwd=bed.folder,
        env=bed.environment | {"PYTHONPATH": str(ROOT)},
        input=messages,
        capture_output=True,
        text=True,
        timeout=COMMAND_SECONDS,
    )
    assert done.returncode == code, done.stderr
    return done


def own(row) -> dict:
    """Without the `_sdc_` columns."""
    return {name: value for name, value in row.items() if not name.startswith("_sdc_")}


def table_rows(bed: Bed, table: str) -> list[dict]:
    """As Google's client reads them, in the order in which they were received."""
    rows = bed.bigquery.query_and_wait(f"SELECT * FROM `{bed.id(table)}` ORDER BY _sdc_received_at")
    return [own(row) for row in rows]


def exact(text: str):
    return json.loads(text, parse_float=Decimal)
