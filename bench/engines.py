"""The engines of the race. Each is imported in a process of its own, and nowhere else.

An engine yields the ways in which it can run a request, its default first. The race keeps the
fastest one that gives the right answer.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from cases import Arrays, tensor_name


class Setting(NamedTuple):
    label: str
    run: Callable[[], Any]  # What is timed.
    outputs: Callable[[Any], Sequence[Any]] = list  # From its result to arrays, in order.


class Engine(NamedTuple):
    start: Callable[[], str]  # Imports the library, and returns its version.
    settings: Callable[[Path, Arrays, tuple[str, ...], int], Iterator[Setting]]


def _start_tilewright() -> str:
    import tilewright

    return str(tilewright.__version__)


@cache
def _tilewright_model(path: Path, outputs: tuple[str, ...], threads: int, level: int) -> Any:
    import tilewright

    return tilewright.load(path, outputs=outputs, threads=threads, opt_level=level, no_cache=True)


def _tilewright(
    level: int, path: Path, inputs: Arrays, outputs: tuple[str, ...], threads: int
) -> Iterator[Setting]:
    model = _tilewright_model(path, outputs, threads, level)
    yield Setting(f"-O{level}", partial(model.run, inputs), lambda got: [got[n] for n in outputs])


def _start_tensorflow(onednn: bool) -> str:
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(onednn))
    import tensorflow as tf

    return str(tf.__version__)


@cache
def _tensorflow_callable(
    path: Path, feeds: tuple[str, ...], outputs: tuple[str, ...], threads: int, inter_op: int
) -> Any:
    import tensorflow as tf
    from tensorflow.core.protobuf import config_pb2

    config = config_pb2.ConfigProto(
        intra_op_parallelism_threads=threads,
        inter_op_parallelism_threads=inter_op,
        use_per_session_threads=inter_op > 0,
    )
    session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
    with session.graph.as_default():
        if path.is_dir():
            meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], str(path))
            signature = meta_graph.signature_def["serving_default"]
            feeds = tuple(signature.inputs[key].name for key in feeds)
            outputs = tuple(signature.outputs[key].name for key in outputs)
        else:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
    # Session.run would spend longer on its feed dictionary than a small model takes.
    return session._make_callable_from_options(
        config_pb2.CallableOptions(feed=map(tensor_name, feeds), fetch=map(tensor_name, outputs))
    )


def _tensorflow(
    path: Path, inputs: Arrays, outputs: tuple[str, ...], threads: int
) -> Iterator[Setting]:
    if path.suffix == ".onnx":
        raise ValueError("does not read ONNX")
    for label, inter_op in (("operators in parallel", threads), ("operators on the caller", -1)):
        run = _tensorflow_callable(path, tuple(inputs), outputs, threads, inter_op)
        yield Setting(label, partial(run, *inputs.values()))


def _start_openvino() -> str:
    # Without its telemetry package, OpenVINO uses a stub that sends nothing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return str(openvino.get_version())


def _openvino(
    path: Path, inputs: Arrays, outputs: tuple[str, ...], threads: int
) -> Iterator[Setting]:
    import openvino as ov

    def position(ports: Sequence[Any], name: str) -> int:
        return next(i for i, port in enumerate(ports) if {name, tensor_name(name)} & port.names)

    core = ov.Core()
    model = core.read_model(path)
    feeds = {position(model.inputs, name): array for name, array in inputs.items()}
    fetches = [position(model.outputs, name) for name in outputs]
    model.reshape({i: list(array.shape) for i, array in feeds.items()})
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        # Otherwise two threads that share a physical core would count as one.
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(model, "CPU", config).create_infer_request()
    for i, array in feeds.items():
        # Into its own memory: on a shared NumPy array, MobileNet crashes it.
        request.get_input_tensor(i).data[...] = array
    yield Setting(
        "static shapes, inputs bound once",
        partial(request.infer, share_outputs=True),
        lambda got: [got[i] for i in fetches],
    )


def _start_onnxruntime() -> str:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(4)
    return str(onnxruntime.__version__)


def _onnxruntime(
    path: Path, inputs: Arrays, outputs: tuple[str, ...], threads: int
) -> Iterator[Setting]:
    import onnxruntime as ort

    def spelled(name: str, ports: Sequence[Any]) -> str:
        return name if any(port.name == name for port in ports) else tensor_name(name)

    # First with open sizes, as the file has them; then with the sizes of this request.
    fixed_sizes: dict[str, int] = {}
    for shapes in ("open shapes", "static shapes"):
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        for symbol, size in fixed_sizes.items():
            options.add_free_dimension_override_by_name(symbol, size)
        session = ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        ports = session.get_inputs()
        feeds = {spelled(name, ports): array for name, array in inputs.items()}
        fetches = [spelled(name, session.get_outputs()) for name in outputs]
        yield Setting(shapes, partial(session.run, fetches, feeds))

        if all(array.dtype.kind not in "SUO" for array in feeds.values()):
            yield _bound_once(session, feeds, fetches, f"{shapes}, inputs bound once")
        fixed_sizes = {
            symbol: size
            for port in ports
            for symbol, size in zip(port.shape, feeds[port.name].shape, strict=False)
            if isinstance(symbol, str)
        }
        if not fixed_sizes:
            return


def _bound_once(session: Any, feeds: Arrays, fetches: list[str], label: str) -> Setting:
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for name in fetches:
        binding.bind_output(name)
    run = partial(session.run_with_iobinding, binding)
    return Setting(label, run, lambda _: binding.copy_outputs_to_cpu())


OURS = "tilewright"
LOWER_LEVELS = [f"{OURS}-O{level}" for level in range(3)]
RIVALS = ["tensorflow", "tensorflow-onednn", "openvino", "onnxruntime"]

ENGINES = {
    OURS: Engine(_start_tilewright, partial(_tilewright, 3)),
    **{
        name: Engine(_start_tilewright, partial(_tilewright, level))
        for level, name in enumerate(LOWER_LEVELS)
    },
    "tensorflow": Engine(partial(_start_tensorflow, False), _tensorflow),
    "tensorflow-onednn": Engine(partial(_start_tensorflow, True), _tensorflow),
    "openvino": Engine(_start_openvino, _openvino),
    "onnxruntime": Engine(_start_onnxruntime, _onnxruntime),
}
