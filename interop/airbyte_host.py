"""PyAirbyte as the connector's host. It runs in an environment of its own, in a working folder.

`airbyte_host CONNECTOR CONFIG` takes one step for each line of stdin, and answers each with a line
of JSON. Starting PyAirbyte takes far longer than any step.
"""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import airbyte
from airbyte_protocol.models import AirbyteMessage


class Host:
    def __init__(self, connector: str, config: str) -> None:
        self.source = airbyte.get_source(
            "source-bigquery", config=json.loads(config), local_executable=Path(connector)
        )

    def check(self) -> None:
        self.source.check()

    def discover(self) -> list[str]:
        return sorted(self.source.get_available_streams())

    def read(self, stream: str, cache: str, cursor: str | None = None) -> int:
        """Appends to the DuckDB file `cache`, which keeps the state too. Counts the records."""
        if cursor:
            self.source.set_cursor_key(stream, cursor)
        store = airbyte.DuckDBCache(db_path=cache, cache_dir=Path("cache"))
        result = self.source.read(
            store, streams=[stream], write_strategy="append", force_full_refresh=not cursor
        )
        store.close()
        return int(result.processed_records)

    def validate(self, transcript: str) -> list[str]:
        """Checks each line against the protocol's models. Returns the kinds of message seen."""
        kinds = set()
        for line in Path(transcript).read_bytes().splitlines():
            message = AirbyteMessage.model_validate_json(line)
            kinds.add((message.trace or message).type.value)
        return sorted(kinds)


if __name__ == "__main__":
    answers = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        host = Host(*sys.argv[1:])
        for request in sys.stdin:
            step: list[Any] = json.loads(request)
            print(json.dumps(getattr(host, step[0])(*step[1:])), file=answers, flush=True)
