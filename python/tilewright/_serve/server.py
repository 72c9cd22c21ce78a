"""Opens the ports, watches for versions, and stops when it is asked to."""

import asyncio
import logging
import os
import re
import signal
import socket
import threading
import time
from pathlib import Path

import uvloop
from kserve import ModelRepository

from .. import _core
from .._model import Model, _prepared
from .rest import RestServer
from .rpc import grpc_server
from .served_model import Plane, ServedModel
from .versions import POLL_SECONDS, Versions, logger

# Under the 30 s after which Kubernetes kills a pod, by default.
_GRACE_SECONDS = 25


def _name(command: _core.ServeCommand, path: Path) -> str:
    whole = Path(os.path.abspath(path))
    name = command.name or (whole.name if whole.is_dir() else whole.stem)
    if not re.fullmatch(r"\w[\w.+-]*", name, re.ASCII):
        raise _core.Error(
            f"the name {name!r} does not suit a URL\n"
            "  fix: give a --name of letters, digits, '_', '.', '+' and '-'"
        )
    return name


def _cannot_listen(host: str, port: int, option: str, cause: object) -> _core.Error:
    return _core.Error(
        f"cannot listen on port {port} of {host}: {cause}\n"
        f"  fix: give another {option}, or a --host that is this machine's"
    )


def _bind(host: str, port: int, option: str) -> socket.socket:
    """A socket that refuses connections until a server listens on it."""
    try:
        choices = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(choices, key=lambda choice: choice[0])
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except (OSError, UnicodeError) as error:
        raise _cannot_listen(host, port, option, error) from None
    return bound


def _watch(versions: Versions) -> None:
    while True:
        time.sleep(POLL_SECONDS)
        try:
            versions.refresh()
        except OSError as error:
            logger.error("cannot look for versions of %s: %s", versions.name, error)


async def _run(model: ServedModel, command: _core.ServeCommand, listener: socket.socket) -> None:
    repository = ModelRepository()
    repository.update(model)
    plane = Plane(repository)
    rest = RestServer(model, plane, command, _GRACE_SECONDS)
    rpc = grpc_server(model, plane, command.max_body_bytes)
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    host, port = listener.getsockname()[:2]
    host = f"[{host}]" if ":" in host else host
    try:
        listener.listen()
    except OSError as error:
        raise _cannot_listen(host, port, "--port", error) from None
    try:
        grpc_port = rpc.add_insecure_port(f"{host}:{command.grpc_port}")
    except RuntimeError:
        raise _cannot_listen(host, command.grpc_port, "--grpc-port", "it is taken") from None
    await rpc.start()
    serving = asyncio.create_task(rest.serve(listener))
    serving.add_done_callback(lambda _: stopping.set())
    logger.info("serving %s: HTTP on %s:%d, gRPC on %s:%d", model.name, host, port, host, grpc_port)

    await stopping.wait()
    logger.info("stopping, once the requests in flight are answered")
    # Python would wait for ever on a thread whose request does not end.
    deadline = threading.Timer(_GRACE_SECONDS + 1, os._exit, [0])
    deadline.daemon = True
    deadline.start()
    rest.stop()
    await asyncio.gather(serving, rpc.stop(_GRACE_SECONDS))


def serve(command: _core.ServeCommand) -> None:
    """Returns after SIGTERM or SIGINT. Raises `Error` if it cannot start."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logger.setLevel(logging.INFO)
    path = Path(os.fsdecode(command.model))
    name = _name(command, path)
    # A port that is taken is reported before the wait for a compilation.
    _bind(command.host, command.grpc_port, "--grpc-port").close()
    with _bind(command.host, command.port, "--port") as listener:
        versions = Versions(name, path, lambda file: _prepared(Model(os.fsencode(file), command)))
        if versions.is_folder:
            threading.Thread(target=_watch, args=[versions], name="versions", daemon=True).start()
        uvloop.run(_run(ServedModel(versions), command, listener))
