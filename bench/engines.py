"""The engines of the race. Each is imported in a process of its own, and nowhere else.

For a repeated request, an engine yields the ways in which it can run it, its default first. For
traffic whose sizes change, it has ways to load a model with open sizes, and for a decoder, ways to
carry its cache. The race keeps the fastest that gives the right answers.
"""

import importlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from answers import Arrays, race_precision
from cases import read_summary, requests_in, tensor_name
from kv_caches import (
    BoundOutputs,
    Cache,
    FedBack,
    OpenVinoState,
    Ports,
    SharedBuffer,
    TilewrightState,
    make_stateful,
)

Names = tuple[str, ...]


class Setting(NamedTuple):
    label: str
    run: Callable[[], Any]  # What is timed.
    outputs: Callable[[Any], Sequence[Any]] = list  # From its result to arrays, in order.


class Session(NamedTuple):
    """A loaded model that takes requests of any size."""

    prepare: Callable[[Arrays], Callable[[], Any]]  # From inputs, in order, to what is timed.
    outputs: Callable[[Any], Sequence[Any]] = list
    reuses_outputs: bool = False  # Whether the next request writes over them.


Open = Callable[[Path, Names, Names, int], Session]
NewCache = Callable[[], Cache]


class Engine(NamedTuple):
    start: Callable[[], str]  # Imports the library, and returns its version.
    settings: Callable[[Path, Arrays, Names, int], Iterator[Setting]]
    open_settings: Mapping[str, Open]
    decoding_settings: Mapping[str, Callable[[Path, Ports, int], NewCache]]
    formats: Names = ("onnx", "tensorflow")


def _fed_back(load: Open, path: Path, ports: Ports, threads: int) -> NewCache:
    inputs, outputs = (*ports.fed, *ports.empty_past), ("logits", *ports.presents)
    return partial(FedBack, load(path, inputs, outputs, threads), ports)


def _start_tilewright() -> str:
    import tilewright

    return str(tilewright.__version__)


@cache
def _tilewright_model(path: Path, outputs: Names, threads: int, level: int) -> Any:
    import tilewright

    return tilewright.load(
        path,
        outputs=outputs,
        threads=threads,
        opt_level=level,
        precision=race_precision(),
        no_cache=True,
    )


def _tilewright(
    level: int, path: Path, inputs: Arrays, outputs: Names, threads: int
) -> Iterator[Setting]:
    model = _tilewright_model(path, outputs, threads, level)
    yield Setting(f"-O{level}", partial(model.run, inputs), lambda got: [got[n] for n in outputs])


def _open_tilewright(level: int, path: Path, _: Names, outputs: Names, threads: int) -> Session:
    model = _tilewright_model(path, outputs, threads, level)
    return Session(lambda inputs: partial(model.run, inputs), lambda got: [got[n] for n in outputs])


def _tilewright_state(level: int, path: Path, ports: Ports, threads: int) -> NewCache:
    outputs = ("logits", *ports.presents)
    return partial(TilewrightState, _tilewright_model(path, outputs, threads, level))


def _start_tensorflow(onednn: bool) -> str:
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(onednn))
    import tensorflow as tf

    return str(tf.__version__)


@cache
def _tensorflow_callable(
    path: Path, feeds: Names, outputs: Names, threads: int, inter_op: int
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


def _open_tensorflow(
    parallel: bool, path: Path, feeds: Names, outputs: Names, threads: int
) -> Session:
    run = _tensorflow_callable(path, feeds, outputs, threads, threads if parallel else -1)
    return Session(lambda inputs: partial(run, *inputs.values()))


_TENSORFLOW_SETTINGS = {
    "operators in parallel": partial(_open_tensorflow, True),
    "operators on the caller": partial(_open_tensorflow, False),
}


def _tensorflow(path: Path, inputs: Arrays, outputs: Names, threads: int) -> Iterator[Setting]:
    for label, load in _TENSORFLOW_SETTINGS.items():
        yield Setting(label, load(path, tuple(inputs), outputs, threads).prepare(inputs))


def _start_openvino() -> str:
    import openvino

    return str(openvino.get_version())


def _positions(ports: Sequence[Any], names: Names) -> list[int]:
    spellings = [port.names for port in ports]
    return [
        next(i for i, known in enumerate(spellings) if {name, tensor_name(name)} & known)
        for name in names
    ]


def _openvino_compiled(model: Any, threads: int, float32: bool) -> Any:
    import openvino as ov

    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # Otherwise two threads that share a physical core would count as one.
        "ENABLE_HYPER_THREADING": True,
    }
    if float32:
        config |= {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
    return ov.Core().compile_model(model, "CPU", config)


def _openvino(
    float32: bool, path: Path, inputs: Arrays, outputs: Names, threads: int
) -> Iterator[Setting]:
    import openvino as ov

    model = ov.Core().read_model(path)
    feeds = dict(zip(_positions(model.inputs, tuple(inputs)), inputs.values(), strict=True))
    fetches = _positions(model.outputs, outputs)
    model.reshape({i: list(array.shape) for i, array in feeds.items()})
    request = _openvino_compiled(model, threads, float32).create_infer_request()
    for i, array in feeds.items():
        # Into its own memory: on a shared NumPy array, MobileNet crashes it.
        request.get_input_tensor(i).data[...] = array
    yield Setting(
        "static shapes, inputs bound once",
        partial(request.infer, share_outputs=True),
        lambda got: [got[i] for i in fetches],
    )


def _open_openvino(
    float32: bool, path: Path, names: Names, outputs: Names, threads: int
) -> Session:
    import openvino as ov

    model = ov.Core().read_model(path)
    feeds, fetches = _positions(model.inputs, names), _positions(model.outputs, outputs)
    request = _openvino_compiled(model, threads, float32).create_infer_request()

    def run(tensors: dict[int, Any]) -> Any:
        request.set_input_tensors(tensors)
        return request.infer(share_outputs=True)

    def prepare(inputs: Arrays) -> Callable[[], Any]:
        """Copies the inputs into OpenVINO's own memory, which is not timed."""
        return partial(run, dict(zip(feeds, map(ov.Tensor, inputs.values()), strict=True)))

    def in_order(got: Any) -> list[Any]:
        arrays = got.to_tuple()
        return [arrays[i] for i in fetches]

    return Session(prepare, in_order, reuses_outputs=True)


def _openvino_state(float32: bool, path: Path, ports: Ports, threads: int) -> NewCache:
    import openvino as ov

    model = ov.Core().read_model(path)
    make_stateful(model, ports)
    return partial(OpenVinoState, _openvino_compiled(model, threads, float32))


def _start_onnxruntime() -> str:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(4)
    return str(onnxruntime.__version__)


def _spelled(name: str, ports: Sequence[Any]) -> str:
    return name if any(port.name == name for port in ports) else tensor_name(name)


def _onnxruntime_session(path: Path, options: Any, threads: int) -> Any:
    import onnxruntime as ort

    options.intra_op_num_threads = threads
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def _onnxruntime(path: Path, inputs: Arrays, outputs: Names, threads: int) -> Iterator[Setting]:
    import onnxruntime as ort

    # First with open sizes, as the file has them; then with the sizes of this request.
    fixed_sizes: dict[str, int] = {}
    for shapes in ("open shapes", "static shapes"):
        options = ort.SessionOptions()
        for symbol, size in fixed_sizes.items():
            options.add_free_dimension_override_by_name(symbol, size)
        session = _onnxruntime_session(path, options, threads)
        ports = session.get_inputs()
        feeds = {_spelled(name, ports): array for name, array in inputs.items()}
        fetches = [_spelled(name, session.get_outputs()) for name in outputs]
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


def _open_onnxruntime(
    memory_patterns: bool, path: Path, names: Names, outputs: Names, threads: int
) -> Session:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.enable_mem_pattern = memory_patterns
    session = _onnxruntime_session(path, options, threads)
    feeds = [_spelled(name, session.get_inputs()) for name in names]
    fetches = [_spelled(name, session.get_outputs()) for name in outputs]
    return Session(
        lambda inputs: partial(session.run, fetches, dict(zip(feeds, inputs.values(), strict=True)))
    )


def _onnxruntime_binding(shared: bool, path: Path, ports: Ports, threads: int) -> NewCache:
    import onnxruntime as ort

    if shared and not _has_operator(path, "GroupQueryAttention"):
        raise ValueError("only GroupQueryAttention can share a buffer")
    session = _onnxruntime_session(path, ort.SessionOptions(), threads)
    return partial(SharedBuffer if shared else BoundOutputs, session, ports)


def _has_operator(path: Path, operator: str) -> bool:
    import onnx

    return any(n.op_type == operator for n in onnx.load(path, load_external_data=False).graph.node)


def _start_pytorch() -> str:
    import torch

    torch.set_grad_enabled(False)
    return str(torch.__version__)


@cache
def _pytorch_module(path: Path, traced: bool) -> Any:
    """The module that the case's model was exported from. It takes the inputs in order."""
    import torch

    if traced:
        example = tuple(map(torch.from_numpy, requests_in(path.parent)[-1].inputs().values()))
        with warnings.catch_warnings(action="ignore"):
            return torch.jit.freeze(torch.jit.trace(_pytorch_module(path, False), example))
    module, function = read_summary(path.parent)["pytorch"].split(".")
    sys.path.insert(0, str(Path(__file__).parent / "workloads"))
    return getattr(importlib.import_module(module), function)().eval()


def _open_pytorch(traced: bool, path: Path, _: Names, __: Names, threads: int) -> Session:
    import torch

    torch.set_num_threads(threads)
    run = torch.inference_mode()(_pytorch_module(path, traced).forward)
    return Session(
        lambda inputs: partial(run, *map(torch.from_numpy, inputs.values())),
        lambda got: [got.numpy()],
    )


_PYTORCH_SETTINGS = {
    "eager": partial(_open_pytorch, False),
    "TorchScript, frozen": partial(_open_pytorch, True),
}


def _pytorch(path: Path, inputs: Arrays, outputs: Names, threads: int) -> Iterator[Setting]:
    for label, load in _PYTORCH_SETTINGS.items():
        session = load(path, tuple(inputs), outputs, threads)
        yield Setting(label, session.prepare(inputs), session.outputs)


def _tilewright_engine(level: int) -> Engine:
    open_settings = {f"-O{level}": partial(_open_tilewright, level)}
    decoding = {f"-O{level}, a state": partial(_tilewright_state, level)}
    return Engine(_start_tilewright, partial(_tilewright, level), open_settings, decoding)


def _tensorflow_engine(onednn: bool) -> Engine:
    start = partial(_start_tensorflow, onednn)
    decoding = {label: partial(_fed_back, load) for label, load in _TENSORFLOW_SETTINGS.items()}
    return Engine(start, _tensorflow, _TENSORFLOW_SETTINGS, decoding, formats=("tensorflow",))


def _openvino_engine(float32: bool) -> Engine:
    open_settings = {"dynamic shapes": partial(_open_openvino, float32)}
    decoding: dict[str, Callable[[Path, Ports, int], NewCache]] = {
        "outputs fed back": partial(_fed_back, partial(_open_openvino, float32)),
        "stateful": partial(_openvino_state, float32),
    }
    return Engine(_start_openvino, partial(_openvino, float32), open_settings, decoding)


OURS = "tilewright"
LOWER_LEVELS = [f"{OURS}-O{level}" for level in range(3)]
USUAL_RIVALS = ["tensorflow", "tensorflow-onednn", "openvino", "onnxruntime"]
RIVALS = [*USUAL_RIVALS, "openvino-default", "pytorch"]

ENGINES = {
    OURS: _tilewright_engine(3),
    **{name: _tilewright_engine(level) for level, name in enumerate(LOWER_LEVELS)},
    "tensorflow": _tensorflow_engine(onednn=False),
    "tensorflow-onednn": _tensorflow_engine(onednn=True),
    "openvino": _openvino_engine(float32=True),
    # It chooses its own precision, which is bfloat16 on a CPU that has it.
    "openvino-default": _openvino_engine(float32=False),
    "onnxruntime": Engine(
        _start_onnxruntime,
        _onnxruntime,
        {
            "memory patterns on": partial(_open_onnxruntime, True),
            "memory patterns off": partial(_open_onnxruntime, False),
        },
        {
            "outputs fed back": partial(_fed_back, partial(_open_onnxruntime, False)),
            "IO binding": partial(_onnxruntime_binding, False),
            "IO binding, one shared buffer": partial(_onnxruntime_binding, True),
        },
        formats=("onnx",),
    ),
    "pytorch": Engine(_start_pytorch, _pytorch, _PYTORCH_SETTINGS, {}, formats=("pytorch",)),
}
