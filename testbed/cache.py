"""The folder outside the checkout that holds everything installed or generated."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_folder() -> Path:
    """`$BQFERRY_CACHE`, by default `~/.cache/bqferry`. It is safe to delete."""
    folder = Path(os.environ.get("BQFERRY_CACHE") or "~/.cache/bqferry").expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other processes from making `path` at the same time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The file or folder `name` in the cache, which `make(path)` creates if it is missing.

    It is made in a scratch folder and then moved, so an interrupted run leaves nothing half made.
    """
    path = cache_folder() / name
    with locked(path):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
                draft = Path(scratch) / path.name
                make(draft)
                draft.rename(path)
    return path
