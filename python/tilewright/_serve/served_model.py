"""The model as KServe's registry holds it, and the threads that answer its requests."""

import asyncio
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, Protocol

from kserve import metrics
from kserve.errors import InvalidInput, ModelNotFound
from kserve.model import BaseKServeModel
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.model_repository_extension import ModelRepositoryExtension
from prometheus_client import Counter

from .. import _core
from .tensors import Arrays
from .versions import Version, Versions, logger

_REQUESTS = Counter(
    "tilewright_requests", "Inference requests", ["model_name", "protocol", "status"]
)


class Refusal(Exception):
    """A request that gets no answer. Its text is the cause."""

    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Request(Protocol):
    """A decoded request of any protocol."""

    inputs: Arrays

    def answer(self, outputs: Arrays) -> Any: ...


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InvalidInput | _core.Error) and not str(error).startswith("internal"):
        return Refusal(HTTPStatus.BAD_REQUEST, str(error))
    if isinstance(error, MemoryError):
        return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "out of memory; send fewer rows")
    logger.error("a request failed; this is a bug in Tilewright", exc_info=error)
    return Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, f"{type(error).__name__}: {error}")


class ServedModel(BaseKServeModel):
    """Each request runs by itself, so none can affect another's answer."""

    def __init__(self, versions: Versions) -> None:
        super().__init__(versions.name)
        self.versions = versions
        self.ready = True
        # A guess: enough to fill the cores while some threads wait for the GIL.
        self._threads = ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 2, "request")
        self._decoding, self._running, self._encoding = (
            histogram.labels(self.name)
            for histogram in (
                metrics.PRE_HIST_TIME,
                metrics.PREDICT_HIST_TIME,
                metrics.POST_HIST_TIME,
            )
        )

    def check_name(self, name: str) -> None:
        if name != self.name:
            raise Refusal(HTTPStatus.NOT_FOUND, f"{ModelNotFound(name)} There is {self.name!r}.")

    def find(self, name: str, number: str | None) -> Version:
        """The current version, if that is what a request asks for."""
        self.check_name(name)
        version = self.versions.current
        if number and number.lstrip("0") != str(version.number).lstrip("0"):
            raise Refusal(
                HTTPStatus.NOT_FOUND,
                f"version {number} of {name!r} is not served; version {version.number} is",
            )
        return version

    @contextmanager
    def counted(self, protocol: str) -> Iterator[None]:
        """Counts a request by its outcome, and turns any failure into a `Refusal`."""
        try:
            yield
        except Exception as error:
            refusal = _as_refusal(error)
            _REQUESTS.labels(self.name, protocol, refusal.status.value).inc()
            raise refusal from None
        _REQUESTS.labels(self.name, protocol, HTTPStatus.OK.value).inc()

    async def infer(self, version: Version, decode: Callable[[], Request]) -> Any:
        """Decodes, runs and encodes on another thread, which leaves this one to the sockets."""

        def answer() -> Any:
            with self._decoding.time():
                request = decode()
            with self._running.time():
                outputs = version.model.run(request.inputs)
            with self._encoding.time():
                return request.answer(outputs)

        return await asyncio.get_running_loop().run_in_executor(self._threads, answer)


class FixedRepository(ModelRepositoryExtension):
    """KServe's own would let any client unload the model."""

    async def load(self, model_name: str) -> None:
        raise Refusal(HTTPStatus.BAD_REQUEST, "models load and unload only as their folder changes")

    unload = load


class Plane(DataPlane):
    def metadata(self) -> dict[str, Any]:
        extensions = ["binary_tensor_data"]
        return {"name": "tilewright", "version": _core.__version__, "extensions": extensions}
