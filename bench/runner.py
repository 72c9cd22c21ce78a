"""Runs one engine in a process of its own, and times it on command."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from cases import Request
from engines import ENGINES, Setting
from telemetry import turn_off_telemetry
from traffic import Play, Traffic

TRIAL_SECONDS = 0.1
TRIAL_ROUNDS = 2

T = TypeVar("T")


class EngineError(Exception):
    """An engine failed, gave a wrong answer, or ran out of time."""


class Runner:
    """The racing side of an engine's process."""

    def __init__(self, engine: str, threads: int) -> None:
        self._pipe, far_end = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(
            target=_serve, args=(far_end, engine, threads), daemon=True
        )
        self._process.start()
        far_end.close()

    def set_up(self, request: Request, model: Path, limit: float) -> dict[str, Any]:
        """Load and check the engine's settings, and keep the fastest."""
        return dict(self._ask(limit, "set_up", request, model, limit))

    def time(self, seconds: float, limit: float) -> float:
        """The median milliseconds of a request, over about `seconds`."""
        return float(self._ask(seconds + limit, "time", seconds))

    def load(self, traffic: Traffic, model: Path, setting: str, limit: float) -> str:
        """Load the model with one of the traffic's `settings`. Returns the engine's version."""
        return str(self._ask(limit, "load", traffic, model, setting))

    def play(self, sizes: Sequence[int], limit: float) -> list[float]:
        """The milliseconds of a request of each size. Every answer is checked."""
        return list(self._ask(limit, "play", sizes))

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _ask(self, limit: float, *command: object) -> Any:
        if not self._process.is_alive():
            raise EngineError("ended at an earlier batch")
        try:
            self._pipe.send(command)
            if not self._pipe.poll(limit):
                self.close()
                raise EngineError(f"no result in {limit:.0f} s")
            failure, answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise EngineError("crashed") from None
        if failure:
            raise EngineError(failure)
        return answer


def in_turn(entrants: list[T], round_number: int) -> list[T]:
    """The order of a round. Each round starts with the next entrant."""
    start = round_number % max(len(entrants), 1)
    return entrants[start:] + entrants[:start]


class _Worker:
    """The engine's side."""

    def __init__(self, engine: str, threads: int) -> None:
        self._engine = ENGINES[engine]
        self._threads = threads
        self._chosen: Setting | None = None
        self._play: Play | None = None

    def set_up(self, request: Request, model: Path, limit: float) -> dict[str, Any]:
        self._chosen = None
        version = self._engine.start()
        inputs, outputs = request.inputs(), tuple(request.expected())
        start = time.perf_counter()
        first_result = fault = None
        right: list[Setting] = []
        for setting in self._engine.settings(model, inputs, outputs, self._threads):
            result = setting.run()
            first_result = first_result or time.perf_counter() - start
            if found := request.fault_in([np.asarray(a) for a in setting.outputs(result)]):
                fault = found
            else:
                right.append(setting)
            # Another setting could take as long again, and the limit would then lose them all.
            if time.perf_counter() - start > limit / 3:
                break
        if not right:
            raise EngineError(f"wrong answer: {fault}")
        self._chosen = _fastest(right)
        return {"version": version, "setting": self._chosen.label, "first_result_s": first_result}

    def time(self, seconds: float) -> float:
        assert self._chosen is not None
        return _median_ms(self._chosen.run, seconds)

    def load(self, traffic: Traffic, model: Path, setting: str) -> str:
        version = self._engine.start()
        self._play = traffic.load(self._engine, setting, model, self._threads)
        return version

    def play(self, sizes: Sequence[int]) -> list[float]:
        assert self._play is not None
        return self._play(sizes)


def _serve(pipe: Connection, engine: str, threads: int) -> None:
    turn_off_telemetry()
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", OMP_NUM_THREADS=str(threads))
    os.environ.setdefault("TILEWRIGHT_TUNING_DB", "off")
    if engine.startswith("tensorflow"):
        # TensorFlow logs to standard error whatever it is told.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    worker = _Worker(engine, threads)
    while True:
        try:
            command, *arguments = pipe.recv()
        except EOFError:
            return
        reply: tuple[str | None, Any]
        try:
            reply = (None, getattr(worker, command)(*arguments))
        except Exception as error:  # Each library raises its own types.
            reply = (" ".join(str(error).split())[:200] or type(error).__name__, None)
        _wait_until_idle()
        pipe.send(reply)


def _fastest(settings: list[Setting]) -> Setting:
    if len(settings) == 1:
        return settings[0]
    best = [float("inf")] * len(settings)
    for _ in range(TRIAL_ROUNDS):
        for i, setting in enumerate(settings):
            best[i] = min(best[i], _median_ms(setting.run, TRIAL_SECONDS))
            _wait_until_idle()
        if min(best) > 1e3 * TRIAL_SECONDS:
            break
    return settings[best.index(min(best))]


def _median_ms(run: Callable[[], object], seconds: float) -> float:
    """Warm up for a fifth of the time, since other engines have had the caches, and then time."""
    start = time.perf_counter()
    run()
    if (first := time.perf_counter() - start) > 2 * seconds:
        return 1e3 * first  # Too long for cold caches to matter.
    while time.perf_counter() - start < seconds / 5:
        run()
    times: list[float] = []
    while not times or time.perf_counter() - start < seconds:
        before = time.perf_counter()
        run()
        times.append(time.perf_counter() - before)
    return 1e3 * statistics.median(times)


def _wait_until_idle() -> None:
    """Wait, for two seconds at most, until this process's threads have stopped spinning."""
    pause = 0.02
    for _ in range(100):
        used = time.process_time()
        time.sleep(pause)
        if time.process_time() - used < pause / 20:
            return
