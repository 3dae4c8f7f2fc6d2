"""Draws the manual's chart of time against ranks from the table beside it: chart.py PAGE > CHART.svg"""

from __future__ import annotations

import math
import re
import sys
from pathlib import Path

HEADING = "| Ranks | MindIO's engine | Ours |"
SECONDS = {"µs": 1e-6, "ms": 1e-3}
LINES = (("MindIO's engine", "#b3541e"), ("rankcall", "#1e64b3"))
RANK_TICKS = {10: "10", 100: "100", 1_000: "1,000", 10_000: "10,000", 100_000: "100,000"}
TIME_TICKS = {1e-4: "0.1 ms", 1e-3: "1 ms", 1e-2: "10 ms", 1e-1: "100 ms"}


def x_of(ranks: float) -> int:
    return round(100 * math.log10(ranks))


def y_of(seconds: float) -> int:
    return round(-30 - 70 * math.log10(seconds))


def read_rows(page: str) -> list[tuple[int, list[float]]]:
    rows = []
    for line in page[page.index(HEADING) :].split("\n\n")[0].splitlines()[2:]:
        times = [float(number) * SECONDS[unit] for number, unit in re.findall(r"([\d.]+) (µs|ms)", line)]
        rows.append((int(line.split("|")[1].replace(",", "")), times))
    return rows


def draw(rows: list[tuple[int, list[float]]]) -> str:
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 340"',
        ' font-family="sans-serif" font-size="13">',
        '<rect width="640" height="340" fill="white"/>',
        '<text x="70" y="20">Time of one action in memory; both axes are logarithmic</text>',
        '<text x="290" y="328" text-anchor="middle">Ranks</text>',
    ]
    for seconds, label in TIME_TICKS.items():
        parts.append(f'<path d="M70 {y_of(seconds)}H510" stroke="#ddd"/>')
        parts.append(f'<text x="62" y="{y_of(seconds) + 4}" text-anchor="end">{label}</text>')
    for ranks, label in RANK_TICKS.items():
        parts.append(f'<path d="M{x_of(ranks)} 35V285" stroke="#ddd"/>')
        parts.append(f'<text x="{x_of(ranks)}" y="304" text-anchor="middle">{label}</text>')
    for column, (name, colour) in enumerate(LINES):
        points = [(x_of(ranks), y_of(times[column])) for ranks, times in rows]
        path = " ".join(f"{x},{y}" for x, y in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>' for x, y in points]
        parts.append(f'<text x="{points[-1][0] + 12}" y="{points[-1][1] + 4}" fill="{colour}">{name}</text>')
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(draw(read_rows(Path(sys.argv[1]).read_text(encoding="utf-8"))))
