"""Runs a model on many machines, with Ray Data and Ray Serve. Needs `tilewright[ray]`.

The model travels to the workers as a pickle, so they need no file, and compile nothing unless their
processor lacks its instructions.
"""

from __future__ import annotations

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import ray
from numpy.typing import NDArray

from ._core import Error, as_input_array
from ._model import Model, TensorInfo
from ._options import checked_names

if TYPE_CHECKING:
    from ray.serve import Application
    from starlette.requests import Request
    from starlette.responses import Response

__all__ = ["Predictor", "deployment", "score_parquet"]

_Arrays = dict[str, NDArray[Any]]


class _ForWorker:
    """Unpickles as a model. Ray shows a worker only the GPU that it reserved, as `cuda:0`."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[Any, ...]]:
        unpickle, (content, placement) = self._model.__reduce__()
        return unpickle, (
            content,
            placement | ({"device": "cuda"} if _on_cuda(self._model) else {}),
        )


def _as_array(value: object, name: str) -> NDArray[Any]:
    """Unlike `np.asarray`, this keeps the zero bytes that a string ends in."""
    return value if isinstance(value, np.ndarray) else as_input_array(value, name)


def _on_cuda(model: Model) -> bool:
    return model._placement()["device"].partition(":")[0] == "cuda"


def _resources(model: Model) -> dict[str, float]:
    """What one worker reserves."""
    cpus = {"num_cpus": model._placement().get("threads", 1)}
    return cpus | ({"num_gpus": 1} if _on_cuda(model) else {})


def _stacked(cells: NDArray[Any], name: str) -> NDArray[Any]:
    """Ray gives a column of lists as an array of arrays."""
    if cells.dtype.kind != "O" or not any(isinstance(c, np.ndarray | list) for c in cells.flat):
        return cells
    return np.stack([_stacked(_as_array(cell, name), name) for cell in cells])


def _as_input(cells: NDArray[Any], input: TensorInfo) -> NDArray[Any]:
    """A column as a tensor. A flat cell takes the shape that the model declares for a row."""
    try:
        column = _stacked(cells, input.name)
    except (Error, ValueError):
        raise Error(
            f"the cells of column {input.name!r} differ in length, or some are null\n"
            "  fix: pad them to one length"
        ) from None
    row = input.shape[1:] if input.shape else None
    if row and -1 not in row and column.ndim <= 2 and column.size == len(column) * np.prod(row):
        return column.reshape(len(column), *row)
    return column


def _holds_text(cell: object) -> bool:
    if isinstance(cell, np.ndarray):
        return cell.dtype.kind == "O" and any(map(_holds_text, cell.flat))
    return isinstance(cell, str | bytes)


def _as_lists(cell: object) -> object:
    return [_as_lists(item) for item in cell] if isinstance(cell, np.ndarray) else cell


def _as_column(cells: NDArray[Any]) -> NDArray[Any]:
    """Ray would pickle a cell that is an array of strings, but stores a list as a list."""
    return np.fromiter(map(_as_lists, cells), object, len(cells)) if _holds_text(cells) else cells


class Predictor:
    """Scores batches of rows for `Dataset.map_batches`. Each input is the column of its name.

    Args:
        model: The model, or a reference to it from `ray.put`.
        keep: Columns to pass on beside the outputs, such as a key.
        independent_rows: Vouches that no row affects another, where the compiler cannot prove it.
    """

    def __init__(
        self, model: Model | ray.ObjectRef, keep: Sequence[str] = (), independent_rows: bool = False
    ) -> None:
        self._model: Model = model if isinstance(model, Model) else ray.get(model)
        self._keep = checked_names("keep", keep)
        if not independent_rows and not self._model._rows_stay_apart():
            raise Error(
                "the answers may depend on how rows are batched: the model is not proved to keep "
                "them apart\n  fix: give open shapes with `shapes`, or pass independent_rows=True"
            )
        for tensor in self._model.outputs:
            if tensor.name in self._keep:
                raise Error(f"the column {tensor.name!r} is also an output\n  fix: rename it")

    def __call__(self, batch: Mapping[str, NDArray[Any]]) -> _Arrays:
        for name in [*(tensor.name for tensor in self._model.inputs), *self._keep]:
            if name not in batch:
                raise Error(f"there is no column {name!r}\n  fix: rename one of {list(batch)}")
        inputs = {input.name: _as_input(batch[input.name], input) for input in self._model.inputs}
        columns = {name: batch[name] for name in self._keep} | self._model.run(inputs)
        return {name: _as_column(cells) for name, cells in columns.items()}


def score_parquet(
    model: Model,
    source: str | list[str],
    *,
    keep: Sequence[str] = (),
    workers: int = 2,
    batch_size: int = 1024,
    independent_rows: bool = False,
    num_gpus: float | None = None,
) -> ray.data.Dataset:
    """Score Parquet files. Nothing runs until the result is used, as by `write_parquet`.

    Rows may come out in another order, so keep a key. A worker that dies is started again, and its
    rows are scored again. Each worker reserves as many CPUs as the model has `threads`, or one,
    and one GPU if the model is on CUDA. A fraction in `num_gpus` lets workers share a GPU.
    """
    arguments = {"keep": keep, "independent_rows": independent_rows}
    Predictor(model, keep, independent_rows)  # A mistake is raised here, and not in every worker.
    # A block goes to one worker, and Ray reads small files into a single one.
    rows = ray.data.read_parquet(source).repartition(target_num_rows_per_block=8 * batch_size)
    return rows.map_batches(
        Predictor,
        fn_constructor_kwargs={"model": ray.put(_ForWorker(model)), **arguments},
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=workers),
        **(_resources(model) | ({} if num_gpus is None else {"num_gpus": num_gpus})),
    )


def _run_together(model: Model, requests: list[_Arrays]) -> list[_Arrays | Error]:
    """Run requests of one form as one. If that fails, each is run alone and gets its own error."""
    try:
        if len(requests) == 1:
            return [model.run(requests[0])]
        joined = model.run(
            {name: np.concatenate([r[name] for r in requests]) for name in requests[0]}
        )
    except Error as error:
        if len(requests) == 1:
            return [error]
        return [answer for request in requests for answer in _run_together(model, [request])]
    ends = np.cumsum([len(next(iter(request.values()))) for request in requests])
    parts = {name: np.split(array, ends[:-1]) for name, array in joined.items()}
    return [{name: parts[name][i] for name in parts} for i in range(len(requests))]


def _run_batch(model: Model, requests: list[_Arrays], may_join: bool) -> list[_Arrays | Error]:
    """Join the requests that agree in all but their number of rows."""
    names = {tensor.name for tensor in model.inputs}
    groups: dict[object, list[int]] = defaultdict(list)
    for i, request in enumerate(requests):
        rows = {array.shape[:1] for array in request.values()}
        joins = may_join and request.keys() == names and len(rows) == 1 and rows != {()}
        form = frozenset((name, a.dtype, a.shape[1:]) for name, a in request.items())
        groups[form if joins else i].append(i)
    answers: dict[int, _Arrays | Error] = {}
    for members in groups.values():
        together = _run_together(model, [requests[i] for i in members])
        answers.update(zip(members, together, strict=True))
    return [answers[i] for i in range(len(requests))]


def _json_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


class _Server:
    """One replica of a deployment."""

    def __init__(self, model: Model | ray.ObjectRef, max_requests: int, wait_s: float) -> None:
        from ray import serve

        loaded = model if isinstance(model, Model) else ray.get(model)
        may_join = loaded._rows_stay_apart()

        @serve.batch(max_batch_size=max_requests, batch_wait_timeout_s=wait_s)
        async def run_batch(requests: list[_Arrays]) -> list[_Arrays | Error]:
            return await asyncio.to_thread(_run_batch, loaded, requests, may_join)

        self._run_batch = run_batch

    async def run(self, inputs: Mapping[str, Any]) -> _Arrays:
        """What `Model.run` does."""
        if not isinstance(inputs, Mapping):
            raise Error(
                f"the inputs are a {type(inputs).__name__}, not arrays by name\n"
                '  fix: give {"name": [[1, 2], [3, 4]], ...}'
            )
        arrays = {name: as_input_array(value, name) for name, value in inputs.items()}
        answer = await self._run_batch(arrays)
        if isinstance(answer, Error):
            raise answer
        return answer

    async def __call__(self, request: Request) -> Response:
        from starlette.responses import JSONResponse, Response

        try:
            outputs = await self.run(await request.json())
        except (ValueError, RecursionError) as error:
            return JSONResponse({"error": f"the body is not JSON: {error}"}, 400)
        except Error as error:
            return JSONResponse({"error": str(error)}, 400)
        lists = {name: array.tolist() for name, array in outputs.items()}
        return Response(json.dumps(lists, default=_json_text), media_type="application/json")


def deployment(
    model: Model, *, max_requests: int = 32, wait_s: float = 0.002, **options: Any
) -> Application:
    """An application for `ray.serve.run`. It answers JSON over HTTP, and `handle.run.remote`.

    Args:
        model: The model. Requests are joined only if it is proved to keep rows apart.
        max_requests: How many requests are joined at most.
        wait_s: How long the first of them waits for the others.
        options: For `ray.serve.deployment`, such as `num_replicas`. A replica reserves the
            model's CPUs and GPU, unless `ray_actor_options` says how many.
    """
    from ray import serve

    defaults = {"name": "tilewright", "max_ongoing_requests": 2 * max_requests}
    options["ray_actor_options"] = _resources(model) | (options.get("ray_actor_options") or {})
    return serve.deployment(**(defaults | options))(_Server).bind(
        ray.put(_ForWorker(model)), max_requests, wait_s
    )
