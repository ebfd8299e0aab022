"""The method: check the rows, then time product and peer in turn."""

import statistics
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace

from bench.lab import Lab, RunFailed, Sample, python
from bench.paths import ROW_COUNT, TABLE, Program, Route
from bench.shapes import Data


@dataclass(frozen=True)
class Figures:
    """One program's medians on one shape."""

    data: Data
    full: Sample
    small: Sample
    file_size: int | None

    @property
    def rate(self) -> float | None:
        """Rows per CPU second without start-up, or None if start-up is all there is to see."""
        cpu = self.full.cpu - self.small.cpu
        return (self.data.rows - self.data.small.rows) / cpu if cpu > 0 else None


def median(samples: list[Sample]) -> Sample:
    return Sample(*map(statistics.median, zip(*map(astuple, samples), strict=True)))


def timed(lab: Lab, program: Program, data: Data) -> tuple[Sample, int | None]:
    """One run, with writes discarded where it allows that, and the size of its output file."""
    with lab.job(data) as job:
        command = program(job)
        with lab.settings(discard=not command.counts_rows):
            sample = lab.run(command)
        return sample, sum(file.stat().st_size for file in job.folder.glob("out.*")) or None


def check(lab: Lab, route: Route, programs: list[Program], data: Data) -> None:
    """Runs each program with nothing discarded, and compares what it wrote with the input."""
    with ExitStack() as jobs:
        places = []
        for program in programs:
            job = replace(jobs.enter_context(lab.job(data)), checked=True)
            command = program(job)
            if command.discards:
                continue
            lab.run(command)
            if route.output == ROW_COUNT:
                if (found := lab.count(job.target)) != data.rows:
                    raise RunFailed(f"{job.target} has {found} of {data.rows} rows")
            elif route.output:
                file = command.stdout or job.output(route.output)
                places.append(f"bq://{job.target}" if route.output == TABLE else file)
        if places:
            lab.run(python("google", "reference.check", lab.file(data, "parquet"), *places))


def measure(lab: Lab, programs: list[Program], data: Data, repeats: int) -> list[Figures]:
    """Each program's figures. They take turns, so that a busy machine slows them alike."""
    rounds = [
        [(timed(lab, program, data.small)[0], *timed(lab, program, data)) for program in programs]
        for _ in range(repeats)
    ]
    figures = []
    for runs in zip(*rounds, strict=True):
        small, full, sizes = zip(*runs, strict=True)
        figures.append(Figures(data, median(list(full)), median(list(small)), sizes[-1]))
    return figures
