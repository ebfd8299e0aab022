"""Other libraries' tables, without the habits of their exports that would lose or add columns."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from bqferry._errors import InvalidError


class Frame(Protocol):
    """A table of pyarrow, polars, pandas or DuckDB, or anything else that exports Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


def frames(data: Any) -> Iterator[Frame]:
    if _is_a(data, "pyarrow", "RecordBatchReader"):
        # Taken batch by batch, a reader raises the exceptions of the generator behind it.
        yield data.schema.empty_table()
    elif hasattr(data, "__arrow_c_stream__") or not isinstance(data, Iterable):
        data = [data]
    for frame in data:
        if _is_a(frame, "pandas", "DataFrame"):
            yield _without_index(frame)
        elif _is_a(frame, "polars", "DataFrame"):
            yield _with_arrow_types(frame)
        elif hasattr(frame, "__arrow_c_stream__"):
            yield frame
        else:
            raise TypeError(
                f"cannot write a {type(frame).__name__}; give a table of pyarrow, polars, pandas "
                "or DuckDB, or an iterable of them"
            )


def _without_index(frame: Any) -> Any:
    """pandas would export row numbers after a filter, and leave out an index that is a range."""
    named = [name for name in frame.index.names if name is not None]
    for name in [name for name in named if name in frame.columns]:
        if not frame[name].array.equals(frame.index.get_level_values(name).array):
            cause = f"`{name}` names both the index and a column with other values"
            raise InvalidError(cause, "rename the index with rename_axis, or drop it")
        named.remove(name)
    return (frame.reset_index(level=named) if named else frame).reset_index(drop=True)


def _with_arrow_types(frame: Any) -> Any:
    """polars exports Null, Int128 and Object in forms of its own, the last as addresses."""
    import polars

    for name, kind in frame.schema.items():
        if kind == polars.Object:
            cause = f"column `{name}` holds Python objects"
            raise InvalidError(cause, "convert them first, as to text with map_elements(str)")

    def typed(kind: Any) -> Any:
        if kind in (polars.Int128, polars.UInt128):
            return polars.Decimal(38, 0)
        if isinstance(kind, polars.List | polars.Array):
            return kind if typed(kind.inner) == kind.inner else polars.List(typed(kind.inner))
        if isinstance(kind, polars.Struct):
            return polars.Struct({field.name: typed(field.dtype) for field in kind.fields})
        return polars.String if kind == polars.Null else kind

    casts = {name: typed(kind) for name, kind in frame.schema.items() if typed(kind) != kind}
    return frame.cast(casts) if casts else frame


def _is_a(value: object, module: str, name: str) -> bool:
    """Imports nothing: no value can be of a module that has not been imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
