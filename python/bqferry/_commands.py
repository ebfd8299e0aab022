"""The three commands. Each undoes what Python does to a process, and runs the Rust program."""

import os
import signal
import sys
from typing import NoReturn

from bqferry import _native


def bqferry() -> NoReturn:
    _run()


def target_bigquery() -> NoReturn:
    _run("singer")


def source_bigquery() -> NoReturn:
    _run("airbyte")


def _run(*command: str) -> NoReturn:
    # Python's handler only sets a flag, which no Python code would get to see.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # As in a Rust binary, a closed standard stream must not leave its number to the next file.
    for number in range(3):
        try:
            os.fstat(number)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    sys.exit(_native.run(["bqferry", *command, *sys.argv[1:]]))
