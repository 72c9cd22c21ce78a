#!/usr/bin/env python3
"""Times torch.compile with Tilewright, against eager PyTorch and Inductor.

    PYTHONPATH=build/python bench/torch_compile.py [resnet18 minilm dlrm]

Each engine has its own copy of the module, and meets the batch sizes in rising order with
PyTorch's default handling of sizes. The engines take turns, and a figure is the median call.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from tilewright._torch import compile_graph
from torch_modules import MODULES

ROUNDS, TURN_SECONDS = 5, 0.2
# Each engine's workers spin for a while after a call, and would slow the next engine.
PAUSE_SECONDS = 0.05


def time_calls(engine: Callable[..., Any], inputs: tuple[Any, ...]) -> list[float]:
    time.sleep(PAUSE_SECONDS)
    engine(*inputs)
    seconds: list[float] = []
    while sum(seconds) < TURN_SECONDS:
        start = time.perf_counter()
        engine(*inputs)
        seconds.append(time.perf_counter() - start)
    return seconds


def race(name: str, with_inductor: bool, freezing: bool) -> None:
    make_module, make_inputs, batches = MODULES[name]
    torch.manual_seed(0)
    torch.compiler.reset()
    module = make_module().eval()
    engines = {"eager": module}
    if with_inductor:
        engines["inductor"] = torch.compile(copy.deepcopy(module), options={"freezing": freezing})
    engines["tilewright"] = torch.compile(copy.deepcopy(module), backend=compile_graph)
    for batch in batches:
        inputs = make_inputs(batch)
        for engine in engines.values():
            torch.testing.assert_close(engine(*inputs), module(*inputs), rtol=1e-3, atol=1e-4)
        seconds: dict[str, list[float]] = {label: [] for label in engines}
        for _ in range(ROUNDS):
            for label, engine in engines.items():
                seconds[label] += time_calls(engine, inputs)
        ms = {label: 1e3 * statistics.median(times) for label, times in seconds.items()}
        cells = " | ".join(f"{label} {value:.3g} ms" for label, value in ms.items())
        ours = ms.pop("tilewright")
        print(f"| {name} | {batch} | {cells} | {min(ms.values()) / ours:.2f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=list(MODULES), metavar="MODULE")
    parser.add_argument("--no-inductor", action="store_true", help="it takes minutes to compile")
    parser.add_argument("--freezing", action="store_true", help="lets Inductor fix the weights")
    arguments = parser.parse_args()
    with torch.no_grad():
        for name in arguments.modules:
            race(name, not arguments.no_inductor, arguments.freezing)


if __name__ == "__main__":
    main()
