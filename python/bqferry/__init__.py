"""Moves data into and out of Google BigQuery: exact, safe to interrupt, and fast.

Keyword options are those of `bqferry copy --help`, with `_` for `-`, and `from_` for `--from`.
"""

from bqferry._api import copy, query, read, write
from bqferry._errors import (
    DeniedError,
    Error,
    InvalidError,
    NotFoundError,
    TransientError,
    UnknownOutcomeError,
    VerifyError,
)
from bqferry._native import VERSION
from bqferry._sandbox import Sandbox, sandbox
from bqferry._stream import Stream, Summary

__version__ = VERSION
__all__ = [
    "DeniedError",
    "Error",
    "InvalidError",
    "NotFoundError",
    "Sandbox",
    "Stream",
    "Summary",
    "TransientError",
    "UnknownOutcomeError",
    "VerifyError",
    "copy",
    "query",
    "read",
    "sandbox",
    "write",
]
