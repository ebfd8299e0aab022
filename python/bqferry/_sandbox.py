"""An in-memory BigQuery for your own tests."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bqferry import _native
from bqferry._options import Option, given


class Sandbox:
    def __init__(self, native: _native.Sandbox) -> None:
        self._native = native

    @property
    def url(self) -> str:
        return self._native.url

    def call(self, method: str, path: str, body: object = None) -> Any:
        """One request to its control API or to BigQuery's REST API, as the administrator."""
        import json  # Not at the top, where each start of a command would pay for it.

        return json.loads(self._native.call(method, path, json.dumps(body)))


@contextmanager
def sandbox(*, port: int = 0, **options: Option) -> Iterator[Sandbox]:
    """Runs a sandbox, with the options of `bqferry sandbox`, until the block ends.

    Meanwhile the emulator variables lead this process and its children there.
    """
    native = _native.Sandbox(given({"port": port, **options}))
    variables = {
        "BIGQUERY_EMULATOR_HOST": native.url,
        "BIGQUERY_STORAGE_EMULATOR_HOST": native.url.removeprefix("http://"),
        "STORAGE_EMULATOR_HOST": native.url,
    }
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield Sandbox(native)
    finally:
        native.stop()
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
