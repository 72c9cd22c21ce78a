"""Draw the race's results as an SVG chart of the fastest rival's time over Tilewright's.

Bars start at 1 on a logarithmic axis, so a loss by some factor is as long as a win by it.
"""

import argparse
import json
import math
from html import escape
from pathlib import Path
from typing import NamedTuple

from engines import OURS
from report import Row, format_ratio

RIVAL_NAMES = {
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "openvino-default": "OpenVINO",
    "pytorch": "PyTorch",
    "tensorflow": "TensorFlow",
    "tensorflow-onednn": "TensorFlow",
}
WIN, LOSS, GRID, INK, FAINT_INK = "#1971c2", "#e03131", "#dee2e6", "#212529", "#6c757d"
WIDTH, MARGIN, LEFT, RIGHT, LINE, BAR = 880, 16, 250, 310, 20, 13
MOST_TICKS = 7
TIMES = "\N{MULTIPLICATION SIGN}"


class Kind(NamedTuple):
    """A kind of traffic, and the keys of its figures in the race's results."""

    title: str
    rows: str
    ratio: str
    latency: str
    prefix: str = ""


KINDS = (
    Kind("Sizes not met before (mean)", "changing", "whole", "mean_ms"),
    Kind("One request, repeated (P50)", "rows", "median", "p50_ms", prefix="batch "),
)


class Axis(NamedTuple):
    """From 2**least to 2**most."""

    least: int
    most: int

    def ticks(self) -> list[int]:
        step = math.ceil((self.most - self.least) / MOST_TICKS)
        return [power for power in range(self.least, self.most + 1) if power % step == 0]

    def x(self, ratio: float) -> float:
        share = (math.log2(ratio) - self.least) / (self.most - self.least)
        return LEFT + share * (WIDTH - LEFT - RIGHT)


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(content)}</text>'


def bar(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def rows_of(kind: Kind, files: list[Row]) -> list[Row]:
    """Those with a ratio, and those that Tilewright failed. A later file's row wins."""
    rows = {(row["workload"], row["label"]): row for file in files for row in file[kind.rows]}
    return [row for row in rows.values() if row["ratio"] or "error" in row["engines"].get(OURS, {})]


def draw_row(row: Row, kind: Kind, axis: Axis, top: float) -> list[str]:
    baseline, figures = top + BAR - 2, WIDTH - RIGHT + MARGIN
    label = f"{row['workload']}, {kind.prefix}{row['label']}"
    parts = [text(LEFT - MARGIN, baseline, label, 'text-anchor="end"')]
    if not row["ratio"]:
        return [*parts, text(figures, baseline, "Tilewright fails", f'fill="{LOSS}"')]
    ratio, rival = row["ratio"][kind.ratio], row["ratio"]["rival"]
    colour = WIN if ratio >= 1 else LOSS
    start, end = sorted([axis.x(1), axis.x(ratio)])
    ours, theirs = (row["engines"][name][kind.latency] for name in (OURS, rival))
    times = f"{milliseconds(ours)} ms; {RIVAL_NAMES[rival]} {milliseconds(theirs)}"
    return [
        *parts,
        bar(start, top, end - start, BAR, colour),
        text(figures, baseline, format_ratio(ratio) + TIMES, f'fill="{colour}" font-weight="bold"'),
        text(figures + 60, baseline, times, f'fill="{FAINT_INK}"'),
    ]


def milliseconds(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def draw_section(rows: list[Row], kind: Kind, axis: Axis, top: float) -> list[str]:
    parts = [text(MARGIN, top, kind.title, 'font-weight="bold"')]
    for power in axis.ticks():
        x, tick = axis.x(2**power), f"1/{2**-power}" if power < 0 else str(2**power)
        parts.append(text(x, top, tick, f'text-anchor="middle" font-size="10" fill="{FAINT_INK}"'))
        parts.append(bar(x - 0.5, top + 5, 1, LINE * len(rows), GRID if power else INK))
    for i, row in enumerate(rows):
        parts += draw_row(row, kind, axis, top + 9 + LINE * i)
    return parts


def draw(files: list[Row]) -> str:
    sections = {kind: rows for kind in KINDS if (rows := rows_of(kind, files))}
    powers = [
        math.log2(row["ratio"][kind.ratio])
        for kind, rows in sections.items()
        for row in rows
        if row["ratio"]
    ]
    if not powers:
        raise SystemExit("error: no row has a time for both Tilewright and a rival")
    axis = Axis(math.floor(min(-1, *powers)), math.ceil(max(1, *powers)))
    machines = dict.fromkeys("{processor}, {threads} threads".format(**f["machine"]) for f in files)
    title = "The fastest rival's time over Tilewright's: under 1, Tilewright loses"
    parts = [
        text(MARGIN, 24, title, 'font-size="15"'),
        text(MARGIN, 42, "; ".join(machines), f'fill="{FAINT_INK}"'),
    ]
    top = 72
    for kind, rows in sections.items():
        parts += draw_section(rows, kind, axis, top)
        top += LINE * (len(rows) + 2)
    height = top - LINE
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        f'font-family="sans-serif" font-size="12" fill="{INK}" role="img">'
    )
    background = bar(0, 0, WIDTH, height, "#fff")
    return "\n".join([head, f"<title>{escape(title)}</title>", background, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="from race.py --json")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    args = parser.parse_args()
    if args.chart.suffix != ".svg":
        parser.error(f"the last argument is the chart to write, but {args.chart} is no .svg")
    files = [json.loads(path.read_text()) for path in args.results]
    args.chart.write_text(draw(files), encoding="utf-8")


if __name__ == "__main__":
    main()
