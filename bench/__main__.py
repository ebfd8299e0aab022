"""Times bqferry and its peers against one sandbox, and prints the results as Markdown."""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import testbed
from bench import chart, report
from bench.goals import GOALS, Finding
from bench.lab import Lab, RunFailed
from bench.measure import check, measure
from bench.paths import ROUTES, Route
from bench.report import Result
from bench.shapes import MAIN, ROWS, Data


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python3 -m bench", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"paths ({', '.join(ROUTES)}) and goals ({', '.join(GOALS)}); default: all",
    )
    parser.add_argument(
        "--shapes",
        nargs="+",
        choices=ROWS,
        help="default: the first four for a path that has a peer, else lineitem",
    )
    parser.add_argument("--scale", type=float, default=1, help="1 is a million lineitem rows")
    parser.add_argument("--repeats", type=int, default=1, help="timed runs of each; 3 to quote")
    parser.add_argument("--no-peers", action="store_true", help="time bqferry alone")
    parser.add_argument("--no-check", action="store_true", help="do not check the rows")
    parser.add_argument("--chart", type=Path, help="draw the ratios into this SVG file")
    options = parser.parse_args()
    if unknown := set(options.names) - {*ROUTES, *GOALS}:
        parser.error(f"no path or goal is named {', '.join(sorted(unknown))}; see --help")
    if options.repeats < 1 or options.scale <= 0:
        parser.error("--repeats and --scale must be above zero")
    options.names = options.names or [*ROUTES, *GOALS]
    return options


@contextmanager
def step(title: str, failures: list[str]) -> Iterator[None]:
    """Shows progress, and lets the run go on after a failure."""
    print(title, end=": ", file=sys.stderr, flush=True)
    started = time.monotonic()
    try:
        yield
        print(f"{time.monotonic() - started:.0f} s", file=sys.stderr)
    except RunFailed as error:
        print(error, file=sys.stderr)
        failures.append(title)


def run_path(lab: Lab, route: Route, shape: str, options: argparse.Namespace) -> Result:
    if shape in route.without:
        return Result(route, shape, remark=route.without[shape])
    programs, remark = [route.program], ""
    if route.peer and shape in route.peer.cannot:
        remark = f"the peer cannot: {route.peer.cannot[shape]}"
    elif route.peer and not options.no_peers:
        programs.append(route.peer.program)
    data = Data.scaled(shape, options.scale * route.share)
    if not options.no_check:
        check(lab, route, programs, data)
    ours, *peer = measure(lab, programs, data, options.repeats)
    return Result(route, shape, ours, peer[0] if peer else None, remark)


def main() -> None:
    options = parse_options()
    print(report.machine(), end="\n\n", flush=True)
    binary = testbed.bqferry(release=True)
    results: list[Result] = []
    findings: list[Finding] = []
    failures: list[str] = []
    with testbed.sandbox("--no-quotas", binary=binary) as sandbox, ExitStack() as servers:
        lab = Lab(sandbox, binary, servers)
        for name in options.names:
            if route := ROUTES.get(name):
                for shape in options.shapes or (list(MAIN) if route.peer else ["lineitem"]):
                    with step(f"{name}, {shape}", failures):
                        results.append(run_path(lab, route, shape, options))
            else:
                with step(name, failures):
                    data = Data.scaled("lineitem", options.scale)
                    findings.extend(GOALS[name](lab, data, options.repeats))
    rows = ([f.what, f.figure, f"{f.goal}, {report.verdict(f.met)}"] for f in findings)
    others = report.table("Other goals, on lineitem.", ["What", "bqferry", "Goal"], rows)
    print(report.ratios(results), report.details(results), others, sep="", end="")
    if options.chart and (comparisons := list(report.compare(results))):
        options.chart.write_text(chart.svg(comparisons))
    if failures:
        sys.exit(f"These failed, and are missing from the tables: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
