"""KServe's gRPC service, with versions, and on one address: its own server listens on all."""

from http import HTTPStatus
from typing import Any

import grpc
from kserve.protocol.grpc import grpc_predict_v2_pb2 as pb
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from kserve.protocol.grpc.servicer import InferenceServicer

from . import open_inference
from .served_model import FixedRepository, Plane, Refusal, ServedModel

_CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
}
# A cause travels as metadata, of which clients take 8 KB. Escaping may triple it.
_LONGEST_CAUSE = 2000


async def _abort(context: Any, refusal: Refusal) -> None:
    cause = str(refusal).encode(errors="replace")[:_LONGEST_CAUSE].decode(errors="ignore")
    await context.abort(_CODES.get(refusal.status, grpc.StatusCode.INTERNAL), cause)


class _Servicer(InferenceServicer):
    def __init__(self, model: ServedModel, plane: Plane) -> None:
        super().__init__(plane, FixedRepository(plane.model_registry))
        self._model = model

    async def ModelInfer(self, request: Any, context: Any) -> Any:
        try:
            with self._model.counted("grpc"):
                version = self._model.find(request.model_name, request.model_version)
                self.validate_grpc_request(request)
                return await self._model.infer(
                    version, lambda: open_inference.GrpcInfer(version, request)
                )
        except Refusal as refusal:
            await _abort(context, refusal)

    async def ModelReady(self, request: Any, context: Any) -> Any:
        try:
            self._model.find(request.name, request.version)
        except Refusal:
            return pb.ModelReadyResponse(ready=False)
        return pb.ModelReadyResponse(ready=True)

    async def ModelMetadata(self, request: Any, context: Any) -> Any:
        try:
            version = self._model.find(request.name, request.version)
            return pb.ModelMetadataResponse(**open_inference.metadata(request.name, version))
        except Refusal as refusal:
            await _abort(context, refusal)

    async def RepositoryModelLoad(self, request: Any, context: Any) -> Any:
        try:
            return await super().RepositoryModelLoad(request, context)
        except Refusal as refusal:
            await _abort(context, refusal)

    RepositoryModelUnload = RepositoryModelLoad


def grpc_server(model: ServedModel, plane: Plane, max_body_bytes: int) -> grpc.aio.Server:
    """A server that has no port yet."""
    server = grpc.aio.server(
        options=[
            ("grpc.max_receive_message_length", max_body_bytes),
            ("grpc.max_send_message_length", -1),
            # Otherwise a second server could take the same port, and half of the clients.
            ("grpc.so_reuseport", 0),
        ]
    )
    add_GRPCInferenceServiceServicer_to_server(_Servicer(model, plane), server)
    return server
