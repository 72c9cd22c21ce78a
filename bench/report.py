"""Turns the race's results into Markdown tables."""

import statistics
import sys
from typing import Any

from engines import OURS, RIVALS

Row = dict[str, Any]


def compare(engines: dict[str, Row], figure: str) -> Row | None:
    """The time of the correct rival with the least `figure` over ours: whole, and by rounds."""
    timed = {name: result for name, result in engines.items() if figure in result}
    rivals = [name for name in timed if name in RIVALS]
    if OURS not in timed or not rivals:
        return None
    rival = min(rivals, key=lambda name: timed[name][figure])
    rounds = zip(timed[rival]["rounds_ms"], timed[OURS]["rounds_ms"], strict=True)
    ratios = [theirs / ours for theirs, ours in rounds]
    return {
        "rival": rival,
        "whole": timed[rival][figure] / timed[OURS][figure],
        "median": statistics.median(ratios),
        "lowest": min(ratios),
        "highest": max(ratios),
    }


def format_report(results: Row) -> str:
    machine = results["machine"]
    sections = [
        f"{machine['processor']} ({', '.join(machine['instruction_sets'])}), "
        f"{machine['threads']} threads."
    ]
    if results["rows"]:
        sections += _repeated_requests(results["rows"], machine)
    if results["changing"]:
        sections += _changing_traffic(results["changing"])
    return "\n\n".join(filter(None, sections))


def _repeated_requests(rows: list[Row], machine: Row) -> list[str]:
    engines = list(rows[0]["engines"])
    latencies = [["workload", "batch", *engines, "floor", "ratio", "spread"]]
    first_results = [["workload", *engines]]
    for row in rows:
        cells, ratio = row["engines"].values(), row["ratio"]
        latencies.append(
            [
                row["workload"],
                row["label"],
                *(_figure(cell.get("p50_ms")) for cell in cells),
                _figure(row["floor_ms"]),
                format_ratio(ratio["median"]) if ratio else "-",
                _spread(ratio),
            ]
        )
        if first_results[-1][0] != row["workload"]:
            times = (_figure(cell.get("first_result_s")) for cell in cells)
            first_results.append([row["workload"], *times])
    peak, product = machine["fma_gflops"], machine["product_gflops"]
    return [
        f"FMA peak {peak:.1f} GFLOP/s; "
        f"a 256x512x512 product with bias and ReLU reaches {product / peak:.0%} of it.",
        "P50 latency in ms. The ratio is the fastest correct rival's over Tilewright's: "
        "its median over the rounds, then its range.",
        markdown_table(latencies),
        "Seconds from file to first result, without importing the library or converting to ONNX.",
        markdown_table(first_results),
        _errors(rows),
    ]


def _changing_traffic(rows: list[Row]) -> list[str]:
    engines = list(rows[0]["engines"])
    latencies = [["workload", "traffic", *engines, "ratio", "by round", "spread"]]
    firsts = [["workload", "engine", "first", "later", "first / later", "by size"]]
    for row in rows:
        ratio = row["ratio"]
        latencies.append(
            [
                row["workload"],
                row["label"],
                *map(_mean_and_p99, row["engines"].values()),
                *(format_ratio(ratio[key]) if ratio else "-" for key in ("whole", "median")),
                _spread(ratio),
            ]
        )
        firsts += [
            [
                row["workload"],
                name,
                _figure(cell["mean_ms"]),
                _figure(cell["later_mean_ms"]),
                f"{cell['mean_ms'] / cell['later_mean_ms']:.2f}",
                f"{cell['median_first_over_later']:.2f}",
            ]
            for name, cell in row["engines"].items()
            if "later_mean_ms" in cell
        ]
    sections = [
        "Mean / P99 latency in ms, on sizes not met before. The ratio is the fastest correct "
        "rival's mean over Tilewright's; then come its median over the rounds, and its range.",
        markdown_table(latencies),
    ]
    if len(firsts) > 1:
        sections += [
            "Mean latency in ms of the first request of a size and of a later one, their ratio, "
            "and the median of that ratio over the sizes.",
            markdown_table(firsts),
        ]
    return [*sections, _errors(rows)]


def _errors(rows: list[Row]) -> str:
    return "\n".join(
        f"- {row['workload']} {row['label']}, {name}: {cell['error']}"
        for row in rows
        for name, cell in row["engines"].items()
        if "error" in cell
    )


def _mean_and_p99(cell: Row) -> str:
    return "-" if "error" in cell else f"{_figure(cell['mean_ms'])} / {_figure(cell['p99_ms'])}"


def _spread(ratio: Row | None) -> str:
    return "-".join(format_ratio(ratio[end]) for end in ("lowest", "highest")) if ratio else "-"


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}"


def say(text: str) -> None:
    """Show progress, apart from the report."""
    print(text, file=sys.stderr, flush=True)


def markdown_table(rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for name, *figures in [rows[0], rule, *rows[1:]]:
        cells = [name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
