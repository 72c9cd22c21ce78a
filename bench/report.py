"""Turns the race's results into Markdown tables."""

import statistics
from typing import Any

from engines import OURS, RIVALS

Row = dict[str, Any]


def compare(engines: dict[str, Row]) -> Row | None:
    """The fastest correct rival's time over ours, round by round."""
    timed = {name: result for name, result in engines.items() if "p50_ms" in result}
    rivals = [name for name in timed if name in RIVALS]
    if OURS not in timed or not rivals:
        return None
    rival = min(rivals, key=lambda name: timed[name]["p50_ms"])
    rounds = zip(timed[rival]["rounds_ms"], timed[OURS]["rounds_ms"], strict=True)
    ratios = [theirs / ours for theirs, ours in rounds]
    return {
        "rival": rival,
        "median": statistics.median(ratios),
        "lowest": min(ratios),
        "highest": max(ratios),
    }


def format_report(results: Row) -> str:
    rows, machine = results["rows"], results["machine"]
    engines = list(dict.fromkeys(name for row in rows for name in row["engines"]))
    latencies = [["workload", "batch", *engines, "floor", "ratio", "spread"]]
    first_results = [["workload", *engines]]
    notes = []
    for row in rows:
        cells = [row["engines"][name] for name in engines]
        ratio = row["ratio"]
        latencies.append(
            [
                row["workload"],
                str(row["batch"]),
                *(_figure(cell.get("p50_ms")) for cell in cells),
                _figure(row["floor_ms"]),
                f"{ratio['median']:.2f}" if ratio else "-",
                f"{ratio['lowest']:.2f}-{ratio['highest']:.2f}" if ratio else "-",
            ]
        )
        if first_results[-1][0] != row["workload"]:
            times = (_figure(cell.get("first_result_s")) for cell in cells)
            first_results.append([row["workload"], *times])
        notes += [
            f"- {row['workload']} {row['batch']}, {name}: {cell['error']}"
            for name, cell in row["engines"].items()
            if "error" in cell
        ]

    peak, product = machine["fma_gflops"], machine["product_gflops"]
    sections = [
        f"{machine['processor']}, {machine['threads']} threads. FMA peak {peak:.1f} GFLOP/s; "
        f"a 256x512x512 product with bias and ReLU reaches {product / peak:.0%} of it.",
        "P50 latency in ms. The ratio is the fastest correct rival's over Tilewright's: "
        "its median over the rounds, then its range.",
        markdown_table(latencies),
        "Seconds from file to first result, without importing the library or converting to ONNX.",
        markdown_table(first_results),
        "\n".join(notes),
    ]
    return "\n\n".join(filter(None, sections))


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def markdown_table(rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for name, *figures in [rows[0], rule, *rows[1:]]:
        cells = [name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
