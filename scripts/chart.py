#!/usr/bin/env python3
"""Draw docs/speed.svg from the first table of docs/performance.md."""

from __future__ import annotations

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
_LEFT, _TOP, _ROW, _UNIT, _WIDTH = 190, 44, 24, 46, 720


def ratios(page: str) -> list[tuple[str, float]]:
    """Each workload's name with its first peer, and betonlite's ratio to that."""
    header, _, *rows = page.split("## Speed")[1].split("\n\n")[2].splitlines()
    found = []
    for row in rows:
        cells = zip(header.split("|"), row.split("|"), strict=True)
        peer, ratio = next((peer, match[1]) for peer, cell in cells if (match := re.search(r"\(([\d.]+)x\)", cell)))
        found.append((f"{row.split('**')[1]}, against {peer.split()[0]}", float(ratio)))
    return found


def chart(page: str) -> str:
    bars = ratios(page)
    bottom = _TOP + _ROW * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 26}" font-family="sans-serif" '
        'font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Images a second, as a multiple of the peer\'s</text>',
    ]
    for number, (name, ratio) in enumerate(bars):
        top, length = _TOP + _ROW * number, round(ratio * _UNIT)
        parts += [
            f'<text x="{_LEFT - 8}" y="{top + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length}" height="17" fill="#3b7dbf"/>',
            f'<text x="{_LEFT + length + 6}" y="{top + 13}">{ratio}x</text>',
        ]
    parts += [
        f'<path d="M{_LEFT + _UNIT} {_TOP - 6}V{bottom}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{_LEFT + _UNIT}" y="{bottom + 15}" text-anchor="middle">the peer</text>',
    ]
    return "\n".join([*parts, "</svg>", ""])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart((DOCS / "performance.md").read_text("utf-8")), "utf-8")
