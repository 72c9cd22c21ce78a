"""Draw the race's results as an SVG chart: each engine's speed, with the fastest rival as 1."""

import argparse
import json
from html import escape
from pathlib import Path

from engines import OURS
from report import Row

# TensorFlow is drawn once, with or without oneDNN, whichever is faster.
SERIES = [
    ("Tilewright", "#d9480f", [OURS]),
    ("ONNX Runtime", "#4c6e91", ["onnxruntime"]),
    ("OpenVINO", "#86a3bf", ["openvino"]),
    ("TensorFlow", "#b9c4cf", ["tensorflow", "tensorflow-onednn"]),
]
WIDTH, LEFT, RIGHT, TOP = 760, 160, 130, 66
BAR, GAP = 7, 12
GROUP = len(SERIES) * BAR + GAP


def speeds(row: Row) -> list[float | None]:
    """One value for each series. Ours is the median ratio, as in the race's table."""
    rival = row["engines"][row["ratio"]["rival"]]["p50_ms"]
    values = [row["ratio"]["median"]]
    for _, _, engines in SERIES[1:]:
        times = [row["engines"].get(engine, {}).get("p50_ms") for engine in engines]
        values.append(rival / min(filter(None, times)) if any(times) else None)
    return values


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(content)}</text>'


def bar(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def draw(results: Row) -> str:
    rows = [row for row in results["rows"] if row["ratio"]]
    if not rows:
        raise SystemExit("error: no row has a time for both Tilewright and a rival")
    machine = results["machine"]
    height = TOP + GROUP * len(rows) + 8
    scale = (WIDTH - LEFT - RIGHT) / max(1, *(row["ratio"]["median"] for row in rows))
    title = (
        f"Speed against the fastest rival ({machine['processor']}, {machine['threads']} threads)"
    )
    parts = [bar(0, 0, WIDTH, height, "#fff"), text(16, 24, title, 'font-size="15"')]
    for i, (label, colour, _) in enumerate(SERIES):
        parts += [bar(LEFT + 120 * i, 38, 10, 10, colour), text(LEFT + 120 * i + 15, 47, label)]
    for i, row in enumerate(rows):
        top = TOP + GROUP * i
        label = f"{row['workload']}, batch {row['batch']}"
        parts.append(text(LEFT - 8, top + 2 * BAR + 4, label, 'text-anchor="end"'))
        for j, (speed, (_, colour, _)) in enumerate(zip(speeds(row), SERIES, strict=True)):
            if speed is not None:
                parts.append(bar(LEFT, top + BAR * j, speed * scale, BAR - 1, colour))
        ratio = row["ratio"]["median"]
        figure = f"{ratio:.2f}\N{MULTIPLICATION SIGN} ({row['engines'][OURS]['p50_ms']:.3g} ms)"
        parts.append(text(LEFT + max(ratio, 1) * scale + 6, top + BAR, figure))
    parts.append(bar(LEFT + scale, TOP - 6, 1, GROUP * len(rows), "#495057"))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="12" fill="#212529" role="img">'
    )
    return "\n".join([head, f"<title>{escape(title)}</title>", *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="from race.py --json")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    args = parser.parse_args()
    args.chart.write_text(draw(json.loads(args.results.read_text())), encoding="utf-8")


if __name__ == "__main__":
    main()
