"""What bqferry sent to the sandbox, read from the sandbox's log, one of each shape."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Entry = dict[str, Any]

# Random ids, recent times and small numbers. Extreme values stay, because they may be invalid.
_INCIDENTAL = re.compile(r"(?<=[_/-])[0-9a-f]{8,}|'20\d\d-[-\dT:.Z]*'|\b\d{1,3}\b")


@dataclass(frozen=True)
class Traffic:
    requests: list[Entry]
    """REST requests."""
    statements: list[Entry]
    """Queries and row restrictions. `refused` is set where the sandbox found fault with one."""

    @classmethod
    def read(cls, folder: Path) -> Traffic:
        requests: list[Entry] = []
        statements: list[Entry] = []
        for log in sorted(folder.glob("sandbox-*.jsonl")):
            found = cls.of(json.loads(line) for line in log.read_bytes().splitlines())
            requests += found.requests
            statements += found.statements
        return cls(_distinct(requests, json.dumps), _distinct(statements, _statement_shape))

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Traffic:
        """Leaves out what other clients sent, such as the sandbox's own tests."""
        requests, statements, refused = [], [], set()
        for entry in entries:
            if entry["kind"] == "request":
                if (entry["user_agent"] or "").startswith("bqferry/"):
                    requests.append(entry)
            elif entry["kind"] != "refusal":
                statements.append(entry)
            elif not entry["message"].startswith("Unsupported in the sandbox"):
                refused.add(entry["sql"])
        sent = {_sql_in(request["body"] or {}) for request in requests}
        return cls(
            [request for request in requests if request["method"] != "gRPC"],
            [s | {"refused": s["sql"] in refused} for s in statements if s["sql"] in sent],
        )


def _sql_in(body: Entry) -> Any:
    query = body.get("configuration", {}).get("query", body)
    return query.get("query") or body.get("row_restriction")


def _statement_shape(entry: Entry) -> str:
    schemas = [table["schema"] for table in entry["tables"].values()]
    return json.dumps([entry["kind"], entry["sql"], entry["refused"], schemas])


def _distinct(entries: list[Entry], describe: Callable[[Entry], str]) -> list[Entry]:
    return list({_INCIDENTAL.sub("#", describe(entry)): entry for entry in entries}.values())
