"""Traffic whose sizes change: what is sent, in which order, and which answers are right."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from answers import Arrays, fault_in
from cases import Request, model_in, read_arrays, read_summary, requests_in
from engines import Engine, NewCache, Session
from kv_caches import PAST, Cache, Ports

BATCH_RANGE = (6, 96)
WARM_UP_SECONDS = 0.05
WARM_UP_PAST = 64

Play = Callable[[Sequence[int]], list[float]]
"""Warms up on other sizes, and then gives the milliseconds of a request of each of these."""


class WrongAnswer(Exception):
    pass


class Traffic(ABC):
    """A request for each of `sizes`. Arrays are read on first use, in the engine's process."""

    def __init__(self, model: Path, sizes: Sequence[int], label: str) -> None:
        self.model, self.sizes, self.label = model, sizes, label

    @property
    def workload(self) -> str:
        return self.model.parent.name

    @abstractmethod
    def settings(self, engine: Engine) -> list[str]:
        """The labels of the engine's ways to serve this traffic."""

    @abstractmethod
    def rounds(self, count: int, seed: int) -> list[list[int]]:
        """Deals every size to one of at most `count` rounds, none of them empty."""

    @abstractmethod
    def load(self, engine: Engine, setting: str, model: Path, threads: int) -> Play:
        """Nothing that is sent here or for warming up has one of `sizes`."""


class IndependentRequests(Traffic):
    """Requests that can come in any order. The sizes at both ends of `span` are for warming up."""

    def __init__(self, model: Path, span: Sequence[int], unit: str, summary: Path) -> None:
        super().__init__(model, span[1:-1], f"{unit} {span[1]} to {span[-2]}")
        self._warm_up_sizes = [size for size in (span[0], span[-1]) if size > 0]
        self._summary = read_summary(summary)

    @abstractmethod
    def sample(self, size: int) -> tuple[Arrays, Arrays]:
        """The inputs and the expected outputs, the same each time."""

    def settings(self, engine: Engine) -> list[str]:
        return list(engine.open_settings)

    def load(self, engine: Engine, setting: str, model: Path, threads: int) -> Play:
        inputs, expected = self.sample(self.sizes[0])
        load = engine.open_settings[setting]
        return self.start(load(model, tuple(inputs), tuple(expected), threads))

    def rounds(self, count: int, seed: int) -> list[list[int]]:
        """Each round spans the whole range, so that rounds take about as long as each other."""
        rng = np.random.default_rng(seed)
        neighbours = (self.sizes[i : i + count] for i in range(0, len(self.sizes), count))
        dealt = np.concatenate([rng.permutation(group) for group in neighbours])
        return [rng.permutation(dealt[i::count]).tolist() for i in range(min(count, len(dealt)))]

    def start(self, session: Session) -> Play:
        warm_up = [session.prepare(self.sample(size)[0]) for size in self._warm_up_sizes]
        _warm_up(warm_up)

        def play(sizes: Sequence[int]) -> list[float]:
            samples = [self.sample(size) for size in sizes]
            runs = [session.prepare(inputs) for inputs, _ in samples]
            _warm_up(warm_up)
            times, answers = [], []
            for run in runs:
                milliseconds, result = _timed(run)
                times.append(milliseconds)
                # An engine may write its next result over this one.
                answers.append([np.array(array) for array in session.outputs(result)])
                del result
            for size, outputs, (_, expected) in zip(sizes, answers, samples, strict=True):
                _check(size, outputs, expected, self._summary)
            return times

        return play


class Batches(IndependentRequests):
    """Rows drawn from one large request, for a model that treats each row alone.

    Inputs with another leading size than that request's batch, such as one user's, do not change.
    """

    def __init__(self, pool: Request) -> None:
        folder = pool.model.parent
        least, most = read_summary(folder).get("batch_range", BATCH_RANGE)
        super().__init__(pool.model, range(least - 1, most + 2), "batches", folder)
        self._pool = pool

    @cached_property
    def _arrays(self) -> tuple[Arrays, Arrays]:
        return self._pool.inputs(), self._pool.expected()

    def sample(self, size: int) -> tuple[Arrays, Arrays]:
        batch = self._pool.batch()
        rows = np.random.default_rng(size).choice(batch, size, replace=size > batch)
        inputs, expected = (
            {name: a[rows] if a.shape[:1] == (batch,) else a for name, a in arrays.items()}
            for arrays in self._arrays
        )
        whole = self._arrays[0]
        for ids, offsets in self._summary.get("offsets_of", {}).items():
            bags = np.split(whole[ids], whole[offsets][1:])
            lengths = np.array([len(bags[row]) for row in rows], whole[offsets].dtype)
            inputs[ids] = np.concatenate([bags[row] for row in rows])
            inputs[offsets] = np.cumsum(lengths, dtype=lengths.dtype) - lengths
        return inputs, expected


class Lengths(IndependentRequests):
    """A stored request for each length."""

    def __init__(self, model: Path, folder: Path) -> None:
        self._requests = {request.sizes()[-1]: request for request in requests_in(folder, model)}
        super().__init__(model, list(self._requests), "lengths", folder)

    def sample(self, size: int) -> tuple[Arrays, Arrays]:
        return self._requests[size].inputs(), self._requests[size].expected()


class Decoding(Traffic):
    """One token a request, each after the cache that the engine keeps in its own way.

    A size is the length of the past. The tokens are those of a stored text and not the engine's
    own choices, so that every engine does the same work and every answer can be checked.
    """

    def __init__(self, model: Path, file: Path) -> None:
        self._file = file
        with np.load(file) as archive:
            total = archive["input_ids"].shape[1]
            prompt = total - len(archive["logits"])
            past = {name: archive[name] for name in archive.files if name.startswith(PAST)}
            fed = tuple(name for name in archive.files if name not in ("logits", *past))
        self.ports = Ports(fed, past, total)
        super().__init__(model, range(prompt, total), f"tokens after {prompt}")

    def settings(self, engine: Engine) -> list[str]:
        return list(engine.decoding_settings)

    def load(self, engine: Engine, setting: str, model: Path, threads: int) -> Play:
        return self.start(engine.decoding_settings[setting](model, self.ports, threads))

    def rounds(self, count: int, seed: int) -> list[list[int]]:
        return [part.tolist() for part in np.array_split(self.sizes, min(count, len(self.sizes)))]

    def start(self, new_cache: NewCache) -> Play:
        text, summary = read_arrays(self._file), read_summary(self._file.parent)
        logits, prompt = text.pop("logits"), self.sizes[0]

        def run(cache: Cache, begin: int, end: int) -> tuple[float, NDArray[Any]]:
            """The time of the tokens from `begin` to `end`, and the logits of the last."""
            inputs = {
                name: text[name][:, 0 if name == "attention_mask" else begin : end].copy()
                for name in self.ports.fed
            }
            milliseconds, result = _timed(cache.prepare(inputs, begin))
            return milliseconds, np.array(cache.finish(result)[0, -1])

        cache, other, short = new_cache(), new_cache(), min(prompt // 2, WARM_UP_PAST)
        run(cache, 0, prompt)
        run(other, 0, short)
        warm_up = [lambda: run(other, short, short + 1)]
        _warm_up(warm_up)

        def play(sizes: Sequence[int]) -> list[float]:
            _warm_up(warm_up)
            times, answers = zip(*(run(cache, size, size + 1) for size in sizes), strict=True)
            for size, scores in zip(sizes, answers, strict=True):
                _check(size, [scores], {"logits": logits[size - prompt]}, summary)
            return list(times)

        return play


def traffic_in(folder: Path) -> Traffic | None:
    """Decoding or lengths if a case folder has them, and otherwise batches."""
    model = model_in(folder)
    if model and (folder / "decoding.npz").exists():
        return Decoding(model, folder / "decoding.npz")
    if model and (folder / "lengths").exists():
        return Lengths(model, folder / "lengths")
    requests = requests_in(folder)
    return Batches(requests[-1]) if requests else None


def _timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run()
    return 1e3 * (time.perf_counter() - start), result


def _warm_up(runs: Sequence[Callable[[], Any]]) -> None:
    """Wakes the engine's threads and refills the caches, which other engines have had."""
    end = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < end:
        for run in runs:
            run()


def _check(
    size: int, outputs: Sequence[NDArray[Any]], expected: Arrays, summary: dict[str, Any]
) -> None:
    if fault := fault_in(outputs, expected, summary):
        raise WrongAnswer(f"wrong answer at size {size}: {fault}")
