"""The Python package and Google's client, in one environment. `peers/frames.py` is what runs."""

import functools
from collections.abc import Callable
from pathlib import Path

import testbed
from bench.lab import Command, Job, Lab
from testbed import wheel

OURS, GOOGLE = "bqferry", "google"


def read(who: str) -> Callable[[Job], Command]:
    def program(job: Job) -> Command:
        kept = [job.output("arrow")] if job.checked else []
        return _command(job.lab, who, "read", job.source, *kept)

    return program


def write(who: str) -> Callable[[Job], Command]:
    return lambda job: _command(job.lab, who, "write", job.target, job.input("arrow"))


def _command(lab: Lab, *arguments: str | Path) -> Command:
    return Command([_environment(lab).python, "-m", "bench.peers.frames", *arguments])


@functools.cache
def _environment(lab: Lab) -> testbed.Venv:
    partners = testbed.venv("bench-frames", Path(__file__).parent / "peers" / "frames.txt")
    return wheel.install(lab.binary, lab.sandbox.scratch / "python", partners)
