"""ONNX Runtime's execution providers, as devices."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from . import _core
from ._session_options import SessionError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]

_GPU_PROVIDERS = {
    "cuda": CUDA,
    "musa": "MUSAExecutionProvider",
    "opencl": "OpenCLExecutionProvider",
}


class _Request(NamedTuple):
    name: str
    options: Mapping[str, Any]


def get_all_providers() -> list[str]:
    """The providers that a session can be asked for, on some machine."""
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    """CUDA's is listed if its driver and NVRTC are installed. The driver is not started."""
    try:
        _core.check_cuda_installed()
    except _core.Error:
        return [CPU]
    return [CUDA, CPU]


def get_device() -> str:
    """Either "GPU", if CUDA's provider is available, or "CPU"."""
    return "GPU" if CUDA in get_available_providers() else "CPU"


def _requests(providers: Providers | None, options: ProviderOptions | None) -> list[_Request]:
    listed: list[object] = [providers] if isinstance(providers, str) else list(providers or ())
    if options is not None and listed:
        if len(options) != len(listed):
            raise SessionError(
                f"there are {len(listed)} providers, but options for {len(options)}",
                "give a dictionary in provider_options for each provider",
            )
        listed = list(zip(listed, options, strict=True))
    requests = []
    for provider in listed:
        match provider:
            case str():
                requests.append(_Request(provider, {}))
            case (str() as name, Mapping() as own):
                requests.append(_Request(name, own))
            case _:
                raise SessionError(
                    f"{provider!r} is not a provider",
                    "give a name, or a pair of a name and a dictionary of options",
                )
    return requests


def _device_of(request: _Request) -> str:
    """Raises Error, with the reason, if the provider cannot be used here."""
    if request.name == CPU:
        return "cpu"
    if request.name != CUDA:
        raise _core.Error(f"Tilewright has only {CUDA} and {CPU}")
    index = str(request.options.get("device_id", 0))
    if not index.isdecimal() or len(index) > 6:
        raise _core.Error(f"device_id cannot be {index!r}\n  fix: give a device's number")
    _core.check_cuda_device(int(index))
    return f"cuda:{int(index)}"


def choose_device(providers: Providers | None, options: ProviderOptions | None) -> str:
    """The device of the first provider that can be used, with a warning for each one before it."""
    device, refusals = "cpu", []
    for request in _requests(providers, options):
        try:
            device = _device_of(request)
            break
        except _core.Error as error:
            refusals.append((request.name, error))
    used = next(iter(providers_in_use(device)))
    for name, reason in refusals:
        message = f"Specified provider {name!r} is not available, so {used!r} is used: {reason}"
        warnings.warn(message, stacklevel=4)
    return device


def providers_in_use(device: str) -> dict[str, dict[str, str]]:
    """Their options by name. The CPU's comes last, since the host runs what a GPU does not."""
    api, _, index = device.partition(":")
    gpu = {_GPU_PROVIDERS[api]: {"device_id": index or "0"}} if api in _GPU_PROVIDERS else {}
    return gpu | {CPU: {}}
