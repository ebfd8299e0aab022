"""Keyword arguments as text. Which options exist is known only to the Rust program."""

import datetime
import os
from collections.abc import Mapping, Sequence

type Place = str | os.PathLike[str]
type _Value = Place | bool | int | float | datetime.date | datetime.timedelta
type Option = _Value | Sequence[str] | Mapping[str, str] | None
type Given = list[tuple[str, list[str]]]


def given(options: Mapping[str, Option]) -> Given:
    return [(name, _texts(name, value)) for name, value in options.items()]


def _texts(name: str, value: Option) -> list[str]:
    match value:
        case None:
            return []
        case str() | os.PathLike():
            return [os.fspath(value)]
        case bool() | int() | float():
            return [str(value)]
        case datetime.date():
            return [value.isoformat()]
        case datetime.timedelta():
            return [f"{value.total_seconds()}s"]
        case Mapping():
            return [f"{column}={what}" for column, what in value.items()]
        case Sequence() if all(isinstance(item, str) for item in value):
            return list(value)
    raise TypeError(f"option `{name}` cannot be this {type(value).__name__}; give it as text")
