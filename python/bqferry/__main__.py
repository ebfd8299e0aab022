"""`python -m bqferry`."""

from bqferry._commands import bqferry

bqferry()
