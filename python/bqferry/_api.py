"""Reading, writing and copying."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext

from bqferry import _native
from bqferry._errors import InvalidError
from bqferry._frames import Frame, frames
from bqferry._options import Option, Place, given
from bqferry._stream import Stream, Summary


def read(place: Place | Sequence[Place], **options: Option) -> Stream:
    """Starts to read `bq://project/dataset/table`, or files.

    For example, `read(table, select=["id", "total"], where="region = 'EU'").to_polars()`.
    """
    return Stream(_native.read(_places(place), given(options)))


def query(sql: str, **options: Option) -> Stream:
    """Runs GoogleSQL to its end, and starts to read the result."""
    return Stream(_native.query(sql, given(options)))


def write(
    data: Frame | Iterable[Frame], place: Place, *, dry_run: bool = False, **options: Option
) -> Summary:
    """Writes a frame, or each that an iterable yields, to a table or to files: all rows or none.

    For example, `write(frame, table, mode="upsert", key="id")`.
    """
    if dry_run and isinstance(data, Iterator) and not hasattr(data, "__arrow_c_stream__"):
        cause = "a dry run would take the first frame out of the iterator"
        raise InvalidError(cause, "give it a frame, or a list of frames")
    with data if isinstance(data, Stream) else nullcontext():
        return Summary(**_native.write(frames(data), os.fspath(place), given(options), dry_run))


def copy(
    source: Place | Sequence[Place], destination: Place, *, dry_run: bool = False, **options: Option
) -> Summary:
    """`bqferry copy`. The rows do not pass through Python."""
    return Summary(**_native.copy(_places(source), os.fspath(destination), given(options), dry_run))


def _places(place: Place | Sequence[Place]) -> list[str]:
    places = [place] if isinstance(place, str | os.PathLike) else place
    if not places:
        raise InvalidError("the list of sources is empty", "name a table or a file")
    return [os.fspath(each) for each in places]
