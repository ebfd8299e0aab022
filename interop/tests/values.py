"""One Python form for each BigQuery type, so that what any reader returns can be compared."""

import base64
import json
import math
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal

_INTERVAL = re.compile(r"(-?)(\d+)-(\d+) (-?\d+) (-?)(\d+):(\d+):([\d.]+)$")


def parse_json(text: str):
    return json.loads(text, parse_float=Decimal)


def plain_rows(fields: list[dict], rows, *, json_as_text: bool = False) -> list[dict]:
    """By `id`. A key that is not among the fields is an error, and an absent one is NULL."""
    plain = (_record(fields, row, json_as_text) for row in rows)
    return sorted(plain, key=lambda row: row["id"])


def _record(fields, row, json_as_text):
    assert set(row) <= {field["name"] for field in fields}
    return {field["name"]: _value(field, row.get(field["name"]), json_as_text) for field in fields}


def _value(field, value, json_as_text):
    if field.get("mode") == "REPEATED":
        return [_value(field | {"mode": "NULLABLE"}, item, json_as_text) for item in value or []]
    if value is None:
        return None
    match field["type"]:
        case "RECORD":
            return _record(field["fields"], value, json_as_text)
        case "JSON":
            return _json(parse_json(value) if json_as_text else value)
        case "RANGE":
            if isinstance(value, str):
                start, end = (None if b == "UNBOUNDED" else b for b in value[1:-1].split(", "))
                value = {"start": start, "end": end}
            bounds = [field["rangeElementType"] | {"name": name} for name in ("start", "end")]
            return _record(bounds, value, json_as_text)
        case "FLOAT":
            # Containers find the one NaN object equal to itself.
            return math.nan if math.isnan(float(value)) else float(value)
        case kind:
            return _FROM_TEXT[kind](value) if isinstance(value, str) else value


def _json(value):
    if isinstance(value, dict):
        return {key: _json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json(item) for item in value]
    return float(value) if isinstance(value, Decimal) else value


def _interval(text: str) -> tuple[int, int, int]:
    """Months, days and microseconds."""
    sign, years, months, days, time_sign, hours, minutes, seconds = _INTERVAL.match(text).groups()
    micros = (int(hours) * 60 + int(minutes)) * 60_000_000 + int(Decimal(seconds).scaleb(6))
    return int(f"{sign}{int(years) * 12 + int(months)}"), int(days), int(f"{time_sign}{micros}")


def _timestamp(text: str) -> datetime:
    moment = datetime.fromisoformat(text.removesuffix(" UTC"))
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


_FROM_TEXT = {
    "BOOLEAN": {"true": True, "false": False}.__getitem__,
    "INTEGER": int,
    "NUMERIC": Decimal,
    "BIGNUMERIC": Decimal,
    "STRING": str,
    "BYTES": base64.b64decode,
    "DATE": date.fromisoformat,
    "TIME": time.fromisoformat,
    "DATETIME": datetime.fromisoformat,
    "TIMESTAMP": _timestamp,
    "GEOGRAPHY": str,
    "INTERVAL": _interval,
}
