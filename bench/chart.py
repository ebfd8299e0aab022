"""The ratios as a bar chart in SVG, on a logarithmic scale."""

import math
from collections.abc import Sequence
from xml.sax.saxutils import escape

from bench.report import Comparison

LABELS, PLOT, MARGIN, ROW = 210, 440, 60, 24


def svg(comparisons: Sequence[Comparison]) -> str:
    most = max(2, *(max(each.mean, each.peer.goal) for each in comparisons))
    width, bottom = LABELS + PLOT + MARGIN, ROW * (len(comparisons) + 1.5)

    def x(ratio: float) -> int:
        return LABELS + round(PLOT * math.log(max(ratio, 1), most))

    def text(left: float, top: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [
        f'<rect width="{width}" height="{bottom + ROW}" fill="white"/>',
        text(10, 20, "Rows per client CPU second, over the peer's. The black mark is the goal."),
    ]
    for tick in (tick for tick in (1, 2, 5, 10, 20, 50, 100) if tick <= most):
        parts.append(f'<path d="M{x(tick)} {ROW * 1.5}V{bottom}" stroke="#ddd"/>')
        parts.append(text(x(tick), bottom + 16, f"{tick}x", "middle"))
    for number, each in enumerate(comparisons):
        top, end, goal = ROW * (number + 1.5), x(each.mean), x(each.peer.goal)
        parts += [
            text(LABELS - 8, top + 16, each.title, "end"),
            f'<path d="M{LABELS} {top + 12}H{end}" stroke="#4c8fd6" stroke-width="16"/>',
            f'<path d="M{goal} {top + 2}v20" stroke="black" stroke-width="2"/>',
            text(max(end, goal) + 6, top + 16, f"{each.mean:.1f}x"),
        ]
    size = f'width="{width}" height="{bottom + ROW}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, *parts, "</svg>\n"])
