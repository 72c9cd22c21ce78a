"""ONNX Runtime's way of calling a model."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _core
from ._interface import Interface, ModelMetadata, NodeArg, Output, overridden_shapes
from ._io_binding import IOBinding
from ._model import _load_bytes, load
from ._options import Options, StrPath, checked, checked_names, checked_path
from ._ort_value import OrtValue
from ._providers import ProviderOptions, Providers, choose_device, providers_in_use
from ._session_options import (
    GraphOptimizationLevel,
    RunOptions,
    SessionError,
    SessionOptions,
    log_info,
    own_session_options,
)
from ._session_profile import SessionProfile

if TYPE_CHECKING:
    from typing_extensions import Unpack

_OPT_LEVELS: dict[int, int] = {
    GraphOptimizationLevel.ORT_DISABLE_ALL: 0,
    GraphOptimizationLevel.ORT_ENABLE_BASIC: 1,
}


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`, for any model that `load` reads.

    Args:
        path_or_bytes: The model. Bytes are kept off the disk, and may not be a .twm file.
        sess_options: A `SessionOptions`, ours or ONNX Runtime's.
        providers: The first that can be used here gives the device. Default: the CPU.
        provider_options: A dictionary for each provider. Only `device_id` has an effect.
        inputs: As for `load`.
        disabled_optimizers: Names of ONNX Runtime's passes, none of which Tilewright has.
        enable_fallback: Has no effect: a failed request is never tried on another provider.
        options: Any of `tilewright.Options`. They win over `sess_options` and `providers`.
    """

    def __init__(
        self,
        path_or_bytes: StrPath | bytes,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        inputs: Sequence[str] = (),
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        **options: Unpack[Options],
    ) -> None:
        self._source = path_or_bytes
        self._settings = settings = own_session_options(sess_options)
        self._initializers = dict(settings._initializers)
        self._fed = [*checked_names("inputs", inputs), *self._initializers]
        self._profile = None
        if settings.enable_profiling:
            self._profile = SessionProfile(settings.profile_file_prefix)
        self._options = self._with_settings(checked(options))
        self._load(providers, provider_options)
        if settings.optimized_model_filepath:
            self._copy_source(settings.optimized_model_filepath)

    def _with_settings(self, options: dict[str, Any]) -> dict[str, Any]:
        settings = self._settings
        implied: dict[str, Any] = {
            "threads": settings.intra_op_num_threads or None,
            "opt_level": _OPT_LEVELS.get(int(settings.graph_optimization_level)),
        }
        if settings._sizes_by_name or settings._sizes_by_denotation:
            if isinstance(self._source, bytes):
                uncompiled = _core.Model(self._source, options, "content")
            else:
                uncompiled = _core.Model(checked_path("the path", self._source), options)
            shapes = overridden_shapes(uncompiled, settings) | dict(options.get("shapes", {}))
            options = options | {"shapes": shapes}
        return implied | options

    def _load(self, providers: Providers | None, provider_options: ProviderOptions | None) -> None:
        start_ns = time.perf_counter_ns()
        options = dict(self._options)
        # The CPU is not named, so that a device in `config` still counts.
        if (
            "device" not in options
            and (device := choose_device(providers, provider_options)) != "cpu"
        ):
            options["device"] = device
        if isinstance(self._source, bytes):
            model = _load_bytes(self._source, inputs=self._fed, **options)
        else:
            model = load(self._source, inputs=self._fed, **options)
        self._model, self._interface = model, Interface(model, self._fed)
        given = {key: value for key, value in options.items() if value is not None}
        log_info(self._settings, f"running on {self.get_providers()[0]}, with the options {given}")
        if self._profile:
            self._profile.add("session_initialization", start_ns)

    def _copy_source(self, path: StrPath) -> None:
        """What Tilewright optimises is no ONNX graph, so a program that saves one gets its own."""
        if isinstance(self._source, bytes):
            content = self._source
        else:
            with open(self._source, "rb") as file:
                content = file.read()
        _core.write_file(checked_path("optimized_model_filepath", path), content)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._interface.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._interface.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return list(self._interface.optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self._interface.metadata

    def get_session_options(self) -> SessionOptions:
        return self._settings

    def get_providers(self) -> list[str]:
        """The provider in use, and then the CPU's, if that is another."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return providers_in_use(self._model._placement()["device"])

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Load the model again, for other providers."""
        self._options.pop("device", None)
        self._load(providers, provider_options)

    def disable_fallback(self) -> None:
        """Has no effect: a failed request is never tried on another provider."""

    def enable_fallback(self) -> None:
        """Has no effect: a failed request is never tried on another provider."""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, _core.Input],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Run one request, and give the outputs that are named, or else all of them.

        A tensor is an array, a sequence a list of arrays, and a ZipMap a list of dictionaries.
        """
        start_ns = time.perf_counter_ns()
        names = self._checked_output_names(output_names)
        feed = self._feed_for_model(input_feed)
        try:
            if isinstance(run_options, RunOptions):
                results = _core.run_until(self._model, feed, run_options._stop)
            else:
                results = self._model.run(feed)
        except _core.Error as error:
            if isinstance(feed, Mapping) and any(i.name not in feed for i in self._model.inputs):
                raise SessionError(str(error)) from None
            raise
        for name, result in results.items():
            if isinstance(result, _core.DeviceArray):
                results[name] = result.numpy()
        outputs = [self._interface.output(name, results) for name in names]
        if self._profile:
            self._profile.add("model_run", start_ns)
        return outputs

    def _checked_output_names(self, given: Sequence[str] | None) -> list[str]:
        if not given:
            return [output.name for output in self._interface.outputs]
        names = checked_names("output_names", given)
        self._interface.check_output_names(names)
        return names

    def _feed_for_model(self, given: Mapping[str, _core.Input]) -> Mapping[str, _core.Input]:
        """Leaves out inputs that nothing reads, since feeding other tensors compiles again."""
        unused = self._interface.unused_inputs
        if self._interface.optional_inputs and isinstance(given, Mapping):
            optional = (input.name for input in self._interface.optional_inputs)
            unused = unused | {name for name in optional if name in given and given[name] is None}
        if not (unused or self._initializers) or not isinstance(given, Mapping):
            return given
        return {**self._initializers, **{k: v for k, v in given.items() if k not in unused}}

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, _core.Input],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, with each output in an `OrtValue` on the host."""
        names = self._checked_output_names(output_names)
        types = {output.name: output.type for output in self._interface.outputs}
        outputs = self.run(names, input_dict_ort_values, run_options)
        return [OrtValue(output, types[name]) for name, output in zip(names, outputs, strict=True)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, _core.Input],
        callback: Callable[[list[Output], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on a new thread, which calls `callback(outputs, user_data, error)`.

        `error` is empty, or else the message of a failure.
        """
        feed = dict(input_feed)

        def answer() -> None:
            try:
                outputs, failure = self.run(output_names, feed, run_options), ""
            except Exception as error:  # Whoever waits for the callback must hear of any failure.
                outputs, failure = [], str(error) or repr(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=answer).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(self, run_options)

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_time_ns if self._profile else 0

    def end_profiling(self) -> str:
        """Write the times of the requests so far. Returns the file's path, or "" if not enabled."""
        profile, self._profile = self._profile, None
        return profile.write() if profile else ""
