"""The results as Markdown tables."""

import os
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.measure import Figures
from bench.paths import NEAREST, ROUTES, Peer, Route

PARQUET_SIZE_LIMIT = 1.1


@dataclass(frozen=True)
class Result:
    """One path on one shape. `remark` says why a program has no figures."""

    route: Route
    shape: str
    ours: Figures | None = None
    peer: Figures | None = None
    remark: str = ""

    @property
    def ratio(self) -> float | None:
        if self.ours and self.peer and self.ours.rate and self.peer.rate:
            return self.ours.rate / self.peer.rate
        return None


@dataclass(frozen=True)
class Comparison:
    """One path beside its peer, on all the shapes that both can do."""

    title: str
    peer: Peer
    by_shape: dict[str, float]
    complete: bool
    compact: bool

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(self.by_shape.values())


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, *rows]
    if len(lines) == 1:
        return ""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    body = (f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in lines)
    return "\n".join([title, "", *body, "", ""])


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{os.cpu_count()} cores of {model[1] if model else os.uname().machine}"
    return f"{cores}, with a load average of {os.getloadavg()[0]:.1f} at the start."


def mebibytes(size: float) -> str:
    return f"{size / 2**20:.0f}"


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def compare(results: list[Result]) -> Iterator[Comparison]:
    for title in dict.fromkeys(result.route.title for result in results):
        group = [result for result in results if result.route.title == title]
        by_shape = {result.shape: result.ratio for result in group if result.ratio}
        if (peer := group[0].route.peer) and by_shape:
            complete = all(result.ratio or not result.ours for result in group)
            yield Comparison(title, peer, by_shape, complete, all(map(_is_compact, group)))


def ratios(results: list[Result]) -> str:
    rows = []
    for each in compare(results):
        shape, worst = min(each.by_shape.items(), key=lambda item: item[1])
        met = each.mean >= each.peer.goal and worst >= 1 and each.compact
        goal = f"{each.peer.goal:g}x, {verdict(met)}"
        goal += "" if each.complete else " (not on every shape)"
        rows.append(
            [each.title, each.peer.name, f"{each.mean:.1f}x", f"{worst:.1f}x, {shape}", goal]
        )
    title = "Rows per CPU second of the client, start-up subtracted: bqferry over its peer."
    return table(title, ["Path", "Peer", "Geometric mean", "Worst shape", "Goal"], rows)


def _is_compact(result: Result) -> bool:
    sizes = [figures.file_size for figures in (result.ours, result.peer) if figures]
    match result.route.output, sizes:
        case "parquet", [int(ours), int(peer)]:
            return ours <= PARQUET_SIZE_LIMIT * peer
    return True


def details(results: list[Result]) -> str:
    head = ["Path", "Shape", "Rows", "Ratio", *_COLUMNS]
    compared, alone = [], []
    for result in results:
        sides = [_cells(figures) for figures in (result.ours, result.peer) if figures]
        cells = [" / ".join(filter(None, pair)) for pair in zip(*sides, strict=True)]
        rows = f"{result.ours.data.rows:,}" if result.ours else ""
        ratio = f"{result.ratio:.2f}x" if result.ratio else result.remark
        row = [result.route.title, result.shape, rows, ratio, *(cells or [""] * len(_COLUMNS))]
        if result.route.peer:
            compared.append(row)
        elif result.ours:
            alone.append([*row[:3], _beside_nearest(result, results), *row[4:]])
    return table("By shape, as bqferry / peer.", head, compared) + table(
        "Paths without a peer.", [*head[:3], "CPU a row", *head[4:]], alone
    )


def _beside_nearest(result: Result, results: list[Result]) -> str:
    for name, others in NEAREST.items():
        if any(ROUTES[other] is result.route for other in others):
            same = (r.ours for r in results if r.route is ROUTES[name] and r.shape == result.shape)
            nearest = next(same, None)
            if nearest and nearest.rate and result.ours and result.ours.rate:
                times = nearest.rate / result.ours.rate
                return f"{times:.1f}x {name}" + ("" if times <= 3 else ", MISSED")
    return ""


_COLUMNS = ["k rows/CPU s", "Wall s", "Peak MiB", "Wire MB", "File MB", "1,000 rows, CPU s"]


def _cells(figures: Figures) -> list[str]:
    return [
        f"{figures.rate / 1000:,.1f}" if figures.rate else "too few rows",
        f"{figures.full.wall:.2f}",
        mebibytes(figures.full.memory),
        f"{(figures.full.sent + figures.full.received) / 1e6:.1f}",
        f"{figures.file_size / 1e6:.1f}" if figures.file_size else "",
        f"{figures.small.cpu:.2f}",
    ]
