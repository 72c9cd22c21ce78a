"""Tensors that stay on a GPU: by DLPack, between segments, in loops and in states."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from fake_tensors import Library, Tensor, moved, take
from onnx_models import assert_same, build, runtime_results
from small_models import onnx_file
from tiny_decoders import HIDDEN, KEY, decoder_file, empty_past, random_text, request, whole_text

X = np.random.default_rng(3).standard_normal((64, 256), np.float32)
TWO_WAVES = """g (float[N, 256] x) => (float[N, 256] y) <int64[1] rows = {0}>
               { top = ReduceMax(x, rows)  y = Sub(x, top) }"""


def centred(x):
    return x - x.max(0)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=5e-3, atol=5e-3)


@pytest.fixture
def cuda(fake):
    library = Library(fake.library)
    yield library
    library.close()


@pytest.fixture
def model(tilewright, cuda, tmp_path):
    return tilewright.load(onnx_file(tmp_path, TWO_WAVES), device="cuda", block_fusion="waves")


def test_a_chain_from_another_library_and_back_copies_nothing(tilewright, model, cuda, fake):
    tensors = [cuda.tensor(X + np.float32(shift) * X**2) for shift in range(3)]
    fake.take_log()
    for tensor in tensors:
        result = model.run({"x": tensor})["y"]
        assert isinstance(result, tilewright.DeviceArray)
        assert (result.shape, result.dtype) == (X.shape, "float32")
        again = take(model.run({"x": result})["y"], X)
        np.testing.assert_array_equal(again.array, centred(tensor.array))
        assert tensor.streams == [1]
    log = fake.take_log()
    assert "replay" in log
    assert moved(log, "download") == moved(log, "copy") == []
    assert max(moved(log, "upload")) < 512  # Only the table of addresses.

    del result, again
    model.run({"x": tensors[0]})
    fake.take_log()
    model.run({"x": tensors[0]})
    assert {line.split()[0] for line in fake.take_log()} == {"replay", "launch"}


def test_a_request_follows_the_work_on_the_callers_stream(model, cuda):
    stream, source = cuda.new_stream(), cuda.tensor(X)
    protocol = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
    for given in (stream, SimpleNamespace(cuda_stream=stream), protocol, 0):
        late = cuda.tensor(0 * X)
        cuda.copy(late.address, source.address, X.nbytes, stream if given else 1)
        np.testing.assert_array_equal(model.run({"x": late}, stream=given)["y"], centred(X))
        assert late.streams == [stream if given else 1]
    np.testing.assert_array_equal(model.run({"x": X}, stream=stream)["y"].numpy(), centred(X))
    assert isinstance(model.run({"x": X})["y"], np.ndarray)


@pytest.mark.parametrize("same_stream", [True, False])
def test_a_result_is_not_reused_while_its_consumer_reads_it(model, cuda, fake, same_stream):
    stream, copy = 1 if same_stream else cuda.new_stream(), cuda.tensor(0 * X)
    result = take(model.run({"x": cuda.tensor(X)})["y"], X, stream)
    address = result.address
    cuda.copy(copy.address, address, X.nbytes, stream)
    del result
    assert take(model.run({"x": cuda.tensor(-X)})["y"], X).address == address
    assert ("synchronize" in fake.take_log()) != same_stream
    np.testing.assert_array_equal(copy.array, centred(X))


def test_a_result_outlives_its_model_and_later_requests(tilewright, cuda, tmp_path):
    model = tilewright.load(onnx_file(tmp_path, TWO_WAVES), device="cuda")
    inputs = [X * np.float32(scale) for scale in range(8)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(model.run, [{"x": cuda.tensor(x)} for x in inputs]))
    del model
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(result["y"], centred(x))


def test_a_result_keeps_to_the_protocol(model, cuda):
    result = model.run({"x": cuda.tensor(X)})["y"]
    assert repr(result) == "DeviceArray(float32[64,256], on cuda:0)"
    assert '"dltensor_versioned"' in repr(result.__dlpack__(max_version=(1, 0)))
    np.testing.assert_array_equal(np.from_dlpack(result, device="cpu"), centred(X))
    copying = SimpleNamespace(
        __dlpack_device__=result.__dlpack_device__,
        __dlpack__=lambda stream: result.__dlpack__(stream=stream, copy=True),
    )
    copy = take(copying, X)
    assert copy.address != take(result, X).address
    np.testing.assert_array_equal(copy.array, centred(X))
    for refused in ({"dl_device": (2, 1)}, {"dl_device": (1, 0), "copy": False}):
        with pytest.raises(BufferError):
            result.__dlpack__(**refused)
    with pytest.raises(ValueError, match="a CUDA stream is"):
        result.__dlpack__(stream=0)


def test_awkward_tensors_are_copied_or_converted(model, cuda, fake):
    np.testing.assert_array_equal(model.run({"x": cuda.tensor(X, offset=4)})["y"], centred(X))
    assert moved(fake.take_log(), "copy") == [X.nbytes]
    with pytest.warns(UserWarning, match="converted 'x' from float64"):
        np.testing.assert_array_equal(model.run({"x": cuda.tensor(np.float64(X))})["y"], centred(X))
    assert model.run({"x": cuda.tensor(X[:0])})["y"].numpy().shape == (0, 256)
    strided = Tensor(cuda.tensor(X).array[::2])
    strided.contiguous = lambda: cuda.tensor(X[::2])
    np.testing.assert_array_equal(model.run({"x": strided})["y"], centred(X[::2]))


def test_mistakes_are_named(tilewright, model, cuda, tmp_path):
    good, stream = cuda.tensor(X), cuda.new_stream()
    for tensor, given, message in [
        (Tensor(good.array[::2]), None, "input 'x' is on a device, and is not contiguous"),
        (Tensor(good.array, device=1), None, "input 'x' is on cuda:1, and the model on cuda:0"),
        (Tensor(X), None, "input 'x': its address is not in the memory of cuda:0"),
        (cuda.tensor(X[:, :3]), None, r"input 'x' is \[64,3\], and the model wants"),
        (good, "fast", "`stream` is 'fast', which is no CUDA stream"),
        (good, 7, "`stream` is 7"),
    ]:
        with pytest.raises(tilewright.Error, match=message):
            model.run({"x": tensor}, stream=given)
    with cuda.capturing(stream), pytest.raises(tilewright.Error, match="is being captured"):
        model.run({"x": good}, stream=stream)
    np.testing.assert_array_equal(model.run({"x": good})["y"], centred(X))
    on_cpu = tilewright.load(onnx_file(tmp_path, TWO_WAVES))
    with pytest.raises(tilewright.Error, match="the model is not on a CUDA device"):
        on_cpu.run({"x": X}, stream=stream)
    with pytest.raises(tilewright.Error, match="a tensor on the CPU"):
        on_cpu.run({"x": good})


@pytest.mark.usefixtures("closed_gpu")
def test_a_full_device_fails_one_request_and_frees_what_it_keeps(tilewright, model, cuda, fake):
    x = np.tile(X, (16, 1))
    tensor = cuda.tensor(x)
    fake.set("FAKE_GPU_BYTES", str(int(3.5 * x.nbytes)))
    held = [model.run({"x": tensor}) for _ in range(2)]
    with pytest.raises(tilewright.Error, match="cuda:0 is out of memory: cuMemAlloc of 1,048,576"):
        model.run({"x": tensor})
    held.clear()
    fewer = Tensor(tensor.array[:768])
    np.testing.assert_array_equal(model.run({"x": fewer})["y"], centred(x[:768]))


def test_with_a_budget_a_session_and_a_bad_index(tilewright, cuda, tmp_path):
    graph = """g (int64[N] ids) => (float[N] y) <float[3] table = {1, 2, 3}>
               { y = Gather(table, ids) }"""
    path, ids = onnx_file(tmp_path, graph), cuda.tensor([2, 0])
    for options in ({}, {"memory_budget": "1MB"}):
        model = tilewright.load(path, device="cuda", **options)
        assert model.run({"ids": ids})["y"].numpy().tolist() == [3, 1]
        with pytest.raises(tilewright.Error, match="index 3 at position 1 is outside"):
            model.run({"ids": cuda.tensor([0, 3])})
    session = tilewright.InferenceSession(path, providers=["CUDAExecutionProvider"])
    assert session.run(None, {"ids": ids})[0].tolist() == [3, 1]


def test_only_a_library_calls_operands_cross(tilewright, cuda, fake, tmp_path):
    graph = """g (float[N, 256] x) => (float[N, 256] y, float[2] top)
        <int64[1] k = {2}, int64[1] rows = {0}>
        { a = Neg(x)  m = ReduceMax<keepdims = 0>(a, rows)  top, i = TopK(m, k)
          s = ReduceMin(top)  y = Mul(a, s) }"""
    model, top = tilewright.load(onnx_file(tmp_path, graph), device="cuda"), np.sort(-X.min(0))
    expected = [-X * top[-2], top[:-3:-1]]
    fake.take_log()
    assert_same(model.run({"x": X}).values(), expected)
    log = fake.take_log()
    assert [sum(moved(log, kind)) // X.nbytes for kind in ("upload", "download")] == [1, 1]
    results = model.run({"x": cuda.tensor(X)})
    log = fake.take_log()
    assert sum(moved(log, "upload") + moved(log, "download")) < 4096
    assert_same([result.numpy() for result in results.values()], expected)


LOOP = """g (float[N, 256] x, float[N, 256] step, int64 n)
  => (float[N, 256] y, float[?, N, 256] all)
  <bool yes = {1}, float zero = {0}> {
  last, all = Loop(n, yes, x) <body = b (int64 i, bool go, float[N, 256] h)
      => (bool on, float[N, 256] next, float[N, 256] slice) {
    on = Identity(go)  top = ReduceMax<keepdims = 0>(h)  high = Greater(top, zero)
    next = If(high) <then_branch = t () => (float[N, 256] down) { down = Sub(h, step) },
                     else_branch = e () => (float[N, 256] up) { up = Add(h, step) }>
    slice = Neg(next) }>
  y = Abs(last) }"""


@pytest.mark.parametrize("device", ["cuda", "opencl"])
def test_a_loop_moves_its_tensors_once(tilewright, fake, tmp_path, device):
    path = onnx_file(tmp_path, LOOP)
    model = tilewright.load(path, device=device)
    for count in (7, 0, 2):
        inputs = {"x": X, "step": np.ones_like(X), "n": np.array(count)}
        fake.take_log()
        results = model.run(inputs)
        assert_same(results.values(), tilewright.load(path).run(inputs).values())
        if device == "cuda" and count > 0:
            log = fake.take_log()
            assert sum(moved(log, "upload")) // X.nbytes == 2
            assert sum(moved(log, "download")) // X.nbytes == 1 + count


def test_rows_are_appended_on_opencl(tilewright, tmp_path):
    rows = X.reshape(2, -1, 64)
    nodes = "present = Concat<axis = 1>(past, x)  y = Neg(present)"
    axes = {"past": [2, "P", 64], "x": [2, "T", 64]}
    built = build(nodes, {"past": rows, "x": rows}, opset=18, outputs="y present", open_axes=axes)
    onnx.save(built, tmp_path / "model.onnx")
    model = tilewright.load(tmp_path / "model.onnx", device="opencl")
    state = model.new_state()
    for end in (3, 4, 100, 101):
        y = model.run({"x": rows[:, state.length : end]}, state=state)["y"]
        np.testing.assert_array_equal(y, -rows[:, :end])
    np.testing.assert_array_equal(state.copy().tensors()["past"], rows[:, :101])


@pytest.mark.parametrize(
    ("device", "kind"), [("cuda", "plain"), ("cuda", "grouped"), ("musa", "views")]
)
def test_a_cache_grows_on_the_device(tilewright, fake, tmp_path, device, kind):
    if device == "musa":
        fake.set("FAKE_GPU_PITCH", "1")
    model = tilewright.load(decoder_file(tmp_path, kind), device=device)
    text, state = random_text(2, 76), model.new_state()
    logits, keys, _ = whole_text(kind, text)

    def decode(state, end):
        begin = state.length
        got = model.run(request(kind, text, begin, end), state=state)["logits"]
        assert_close(got, logits[:, begin:end])

    for end in (5, 74, 75):
        decode(state, end)
    branch = state.copy()
    fake.take_log()
    decode(state, 76)
    if device == "cuda":
        log, row = fake.take_log(), 2 * HIDDEN * 4
        assert moved(log, "copy") in ([row] * 2, [row // 2] * 4)
        assert sum(moved(log, "download") + moved(log, "upload pinned")) < 4096 < keys.nbytes
    with pytest.raises(tilewright.Error, match="is outside the valid range"):
        model.run(request(kind, np.full((2, 77), 99), 76, 77), state=state)
    assert_close(state.tensors()[KEY], keys)
    branch.rewind(2)
    decode(branch, 76)


def test_rows_go_where_the_data_says(tilewright, cuda, tmp_path):
    path, text = decoder_file(tmp_path, "grouped"), random_text(3, 9)
    model, on_cpu = tilewright.load(path, device="cuda"), tilewright.load(path)
    initial = empty_past("grouped", 3)
    state, expected = model.new_state(initial=initial), on_cpu.new_state(initial=initial)
    for count, total, lengths in [(6, 6, [6, 2, 4]), (1, 7, [7, 3, 5]), (1, 4, [2, 4, 3])]:
        mask = np.int64(np.arange(total) < np.array(lengths)[:, None])
        inputs = {"input_ids": text[:, total - count : total], "attention_mask": mask}
        shared = {name: cuda.tensor(value) for name, value in inputs.items()}
        logits = model.run(shared, state=state, last=1)["logits"].numpy()
        assert_close(logits, on_cpu.run(inputs, state=expected, last=1)["logits"])
        assert_close(state.tensors()[KEY], expected.tensors()[KEY])


def test_a_hidden_state_is_swapped_on_the_device(tilewright, fake, tmp_path):
    inputs = {"x": X[:1], "h": 0 * X}
    nodes = "next = Add(h, x)  y = ReduceMax(next)"
    built = build(nodes, inputs, opset=18, outputs="y next")
    onnx.save(built, tmp_path / "model.onnx")
    model = tilewright.load(tmp_path / "model.onnx", device="cuda")
    state = model.new_state({"h": "next"})
    for _ in range(4):
        fake.take_log()
        y, inputs["h"] = runtime_results(built, inputs)
        assert_close(model.run({"x": X[:1]}, state=state)["y"], y)
    log = fake.take_log()
    assert "allocate" not in log
    assert sum(moved(log, "upload") + moved(log, "download") + moved(log, "copy")) < 4096
    assert_close(state.tensors()["h"], inputs["h"])
