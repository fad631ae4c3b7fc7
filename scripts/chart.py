#!/usr/bin/env python3
"""Draw docs/speed.svg from the first table of docs/performance.md.

A row starts with its workload's name in bold, and a column's heading with its peer's name. A peer's cell holds
betonlite's ratio to it in parentheses, with or without the spread: `1,042 (8.1x)` or `1,042 (8.1x, 7.9 to 8.4)`.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).resolve().parent.parent / "docs"
_LEFT, _TOP, _ROW, _LONGEST, _WIDTH = 200, 44, 24, 460, 720
_RATIO = re.compile(r"\(([\d.]+)x(?:, ([\d.]+) to ([\d.]+))?\)")


class Bar(NamedTuple):
    """betonlite's ratio to one peer on one workload, and the ends of that ratio's spread."""

    ratio: float
    low: float
    high: float
    name: str


def bars_of(page: str) -> list[Bar]:
    """Return a bar for each workload, against the fastest of its peers."""
    header, _, *rows = re.findall(r"(?:^\|.*\n)+", page, re.M)[0].splitlines()
    bars = []
    for row in rows:
        against_each = []
        for heading, cell in zip(header.split("|"), row.split("|"), strict=True):
            if match := _RATIO.search(cell):
                ratio, low, high = (float(figure or match[1]) for figure in match.groups())
                peer = heading.split()[0].rstrip(",")
                against_each.append(Bar(ratio, low, high, f"{row.split('**')[1]}, against {peer}"))
        bars.append(min(against_each))
    return bars


def chart(page: str) -> str:
    bars = bars_of(page)
    bottom = _TOP + _ROW * len(bars)
    unit = _LONGEST / max(bar.high for bar in bars)

    def x_of(ratio: float) -> int:
        return _LEFT + round(ratio * unit)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 26}" font-family="sans-serif" '
        'font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Images a second, as a multiple of the fastest peer\'s</text>',
    ]
    for number, bar in enumerate(bars):
        top = _TOP + _ROW * number
        parts += [
            f'<text x="{_LEFT - 8}" y="{top + 13}" text-anchor="end">{bar.name}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{x_of(bar.ratio) - _LEFT}" height="17" fill="#3b7dbf"/>',
            f'<text x="{x_of(bar.high) + 6}" y="{top + 13}">{bar.ratio}x</text>',
        ]
        if bar.low < bar.high:
            parts.append(
                f'<path d="M{x_of(bar.low)} {top + 4}v9m0 -4.5H{x_of(bar.high)}m0 -4.5v9" fill="none" stroke="#222"/>'
            )
    parts += [
        f'<path d="M{x_of(1)} {_TOP - 6}V{bottom}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{x_of(1)}" y="{bottom + 15}" text-anchor="middle">the peer</text>',
    ]
    return "\n".join([*parts, "</svg>", ""])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart((DOCS / "performance.md").read_text("utf-8")), "utf-8")
