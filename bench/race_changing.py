"""Races the engines on traffic whose sizes change.

A model that has been loaded meets each size once: the sizes are dealt to the rounds, and when they
run out, every engine is loaded again in a new process. Each setting of an engine takes part in the
first load, and only its fastest in the later ones.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from engines import ENGINES, RIVALS
from report import Row, say
from runner import EngineError, Runner, in_turn
from to_onnx import model_for
from traffic import Traffic


@dataclass(eq=False)
class _Entrant:
    """One setting of an engine, and its times so far."""

    engine: str
    setting: str
    model: Path
    version: str = ""
    error: str = ""
    rounds: list[list[float]] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    later: list[float] = field(default_factory=list)  # Of a second request of each size.

    def load(self, runner: Runner, traffic: Traffic, limit: float) -> None:
        try:
            self.version = runner.load(traffic, self.model, self.setting, limit)
        except EngineError as error:
            self.error = str(error)

    def play(self, runner: Runner, sizes: list[int], limit: float) -> None:
        try:
            self.rounds.append(runner.play(sizes, limit))
            self.sizes += sizes
            if self.engine not in RIVALS:
                # The whole round again, so that a later request also follows one of another size.
                self.later += runner.play(sizes, limit)
        except EngineError as error:
            self.error = str(error)

    def mean_ms(self) -> float:
        return float("inf") if self.error else float(np.concatenate(self.rounds).mean())

    def result(self) -> Row:
        if self.error:
            return {"error": self.error}
        times = np.concatenate(self.rounds)
        result = {
            "version": self.version,
            "setting": self.setting,
            "mean_ms": self.mean_ms(),
            "p99_ms": float(np.percentile(times, 99, method="inverted_cdf")),
            "rounds_ms": [float(np.mean(times)) for times in self.rounds],
            "sizes": self.sizes,
            "times_ms": times.tolist(),
        }
        if self.later:
            result["later_ms"] = self.later
            result["later_mean_ms"] = float(np.mean(self.later))
            result["median_first_over_later"] = float(np.median(times / self.later))
        return result


def race_traffic(traffic: Traffic, args: argparse.Namespace) -> dict[str, Row]:
    results: dict[str, Row] = {}
    teams: dict[str, list[_Entrant]] = {}
    for name in args.engines:
        try:
            model = model_for(name, traffic.model, args.convert_limit)
            teams[name] = [
                _Entrant(name, label, model) for label in traffic.settings(ENGINES[name])
            ]
        except EngineError as error:
            results[name] = {"error": str(error)}

    for load in range(args.loads):
        say(f"{traffic.workload}, {traffic.label}: load {load + 1} of {args.loads}")
        entrants = [entrant for team in teams.values() for entrant in team if not entrant.error]
        _race_once(traffic, entrants, traffic.rounds(args.rounds, seed=load), args)
        teams = {name: [min(team, key=_Entrant.mean_ms)] for name, team in teams.items()}
    results |= {name: best.result() for name, (best,) in teams.items()}
    for name, result in results.items():
        say(f"  {name}: {result.get('error') or format(result['mean_ms'], '.4g') + ' ms'}")
    return {name: results[name] for name in args.engines}


def _race_once(
    traffic: Traffic, entrants: list[_Entrant], rounds: list[list[int]], args: argparse.Namespace
) -> None:
    with ExitStack() as stack:
        # Loading is not timed, so it may use every core. Closing the runners ends any that wait.
        pool = stack.enter_context(ThreadPoolExecutor(len(os.sched_getaffinity(0))))
        runners = {
            entrant: stack.enter_context(closing(Runner(entrant.engine, args.threads)))
            for entrant in entrants
        }
        list(pool.map(lambda e: e.load(runners[e], traffic, args.setup_limit), entrants))
        for number, sizes in enumerate(rounds):
            for entrant in in_turn(entrants, number):
                if not entrant.error:
                    entrant.play(runners[entrant], sizes, args.setup_limit)
