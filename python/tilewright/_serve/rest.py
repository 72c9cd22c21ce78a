"""KServe's HTTP server, with versions and a limit on bodies, which it lacks."""

import contextlib
import json
import socket
import zlib
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from kserve.protocol.rest.server import RESTServer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from .. import _core
from . import open_inference, tf_serving
from .served_model import FixedRepository, Plane, Refusal, ServedModel
from .versions import Version

_JSON = "application/json"
_NO_TELEMETRY = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def _json_response(value: Any, status: int = HTTPStatus.OK) -> Response:
    return Response(json.dumps(value), status, media_type=_JSON)


async def _refuse(request: Request, error: Refusal | HTTPException) -> Response:
    if isinstance(error, Refusal):
        return _json_response({"error": str(error)}, error.status)
    cause = f"{error.detail}: {request.method} {request.scope['path']}"
    return _json_response({"error": cause}, error.status_code)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"the body is past the limit of {limit} bytes; send fewer rows, or raise --max-body",
        )


async def _read_body(request: Request, limit: int) -> bytes:
    """The body, unpacked. It is refused as soon as it is known to pass `limit`, packed or not."""
    _check_size(int(request.headers.get("content-length", 0)), limit)
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        cause = f"the encoding {encoding!r} is neither gzip nor deflate"
        raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, cause)
    unpacker = None if encoding == "identity" else zlib.decompressobj(_GZIP_OR_ZLIB)
    parts, received, size = [], 0, 0
    try:
        async for chunk in request.stream():
            parts.append(unpacker.decompress(chunk, limit - size + 1) if unpacker else chunk)
            received, size = received + len(chunk), size + len(parts[-1])
            _check_size(max(received, size), limit)
    except zlib.error as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"the body is not {encoding}: {error}") from None
    except ClientDisconnect:
        raise Refusal(HTTPStatus.BAD_REQUEST, "the client left before the body ended") from None
    if unpacker and (not unpacker.eof or unpacker.unused_data):
        raise Refusal(HTTPStatus.BAD_REQUEST, f"the body is not one whole {encoding} stream")
    return b"".join(parts)


class RestServer(RESTServer):
    """KServe answers for health, metrics, the list of models and the server's metadata."""

    def __init__(
        self, model: ServedModel, plane: Plane, command: _core.ServeCommand, grace_seconds: int
    ) -> None:
        self._model, self._limit = model, command.max_body_bytes
        self._signature = command.signature or tf_serving.DEFAULT_SIGNATURE
        app = FastAPI(openapi_url=None, telemetry=_NO_TELEMETRY)
        repository = FixedRepository(plane.model_registry)
        super().__init__(app, plane, repository, command.port, grace_period=grace_seconds)
        self.config.access_log, self.config.lifespan, self.config.ws = False, "off", "none"
        # Uvicorn would keep the signals from the gRPC server.
        self._server.capture_signals = contextlib.nullcontext
        self._add_model_routes(app)
        self._register_endpoints(app)
        self._add_exception_handlers(app)
        app.add_exception_handler(Refusal, _refuse)
        app.add_exception_handler(HTTPException, _refuse)

    async def serve(self, listener: socket.socket) -> None:
        """Returns after `stop`, once the requests in flight are answered."""
        await self._server.serve([listener])

    def stop(self) -> None:
        self._server.should_exit = True

    def _add_model_routes(self, app: FastAPI) -> None:
        """These come first, and so hide every route of KServe's that would read a body."""
        for method, path, endpoint in (
            ("POST", "/v1/{}:predict", self._predict),
            ("POST", "/v2/{}/infer", self._infer),
            ("POST", "/v1/{}:{verb}", self._other_verb),
            ("GET", "/v1/{}/metadata", self._signatures),
            ("GET", "/v1/{}", self._status),
            ("GET", "/v2/{}/ready", self._ready),
            ("GET", "/v2/{}", self._metadata),
        ):
            for model in ("models/{name}", "models/{name}/versions/{version}"):
                app.router.add_route(path.replace("{}", model), endpoint, [method])

    def _version(self, request: Request) -> Version:
        return self._model.find(request.path_params["name"], request.path_params.get("version"))

    async def _predict(self, request: Request) -> Response:
        with self._model.counted("v1"):
            version, body = self._version(request), await _read_body(request, self._limit)
            answer = await self._model.infer(
                version, lambda: tf_serving.Predict(version, body, self._signature)
            )
        return Response(answer, media_type=_JSON)

    async def _infer(self, request: Request) -> Response:
        with self._model.counted("v2"):
            version, body = self._version(request), await _read_body(request, self._limit)
            length = request.headers.get(open_inference.JSON_LENGTH_HEADER)
            parts = await self._model.infer(
                version, lambda: open_inference.HttpInfer(version, body, self._model.name, length)
            )
        if len(parts) == 1:
            return Response(parts[0], media_type=_JSON)
        headers = {open_inference.JSON_LENGTH_HEADER: str(len(parts[0]))}
        return Response(b"".join(parts), headers=headers, media_type="application/octet-stream")

    async def _other_verb(self, request: Request) -> Response:
        cause = f"there is no :{request.path_params['verb']}; use :predict"
        raise Refusal(HTTPStatus.BAD_REQUEST, cause)

    async def _signatures(self, request: Request) -> Response:
        version = self._version(request)
        return _json_response(tf_serving.metadata(self._model.name, version, self._signature))

    async def _status(self, request: Request) -> Response:
        self._model.check_name(request.path_params["name"])
        versions, asked = self._model.versions, request.path_params.get("version")
        statuses = [tf_serving.version_status(versions.current.number)]
        statuses += [tf_serving.version_status(*entry) for entry in versions.failures.items()]
        if asked:
            statuses = [s for s in statuses if s["version"].lstrip("0") == asked.lstrip("0")]
        statuses = statuses or [tf_serving.version_status(self._version(request).number)]
        # KServe's clients look for `name` and `ready` at this path.
        ready = statuses[0]["state"] == "AVAILABLE"
        return _json_response(
            {"model_version_status": statuses, "name": self._model.name, "ready": ready}
        )

    async def _ready(self, request: Request) -> Response:
        self._version(request)
        return _json_response({"name": self._model.name, "ready": True})

    async def _metadata(self, request: Request) -> Response:
        return _json_response(open_inference.metadata(self._model.name, self._version(request)))
