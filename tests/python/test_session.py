"""`import tilewright as ort`: each program is run on both packages, and must see the same."""

import json
import pickle
import queue
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

from small_models import BAD_INPUTS, GOOD, assert_good_score, good_inputs, onnx_file

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = np.float32([[1, 2], [3, 4], [5, 6]])
SCALE = """g (float[batch, 2] x, float[2] w) => (float[batch, 2] y, float[batch, 2] z)
           <float[2] w = {10, 100}> { y = Mul(x, w)  z = Neg(x) }"""


def parsed(graph, ir_version=10):
    opsets = '["" : 21, "ai.onnx.ml" : 1, "local" : 1]'
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: {opsets}> {graph}")


def session_of(ort, graph, *arguments, **keywords):
    return ort.InferenceSession(parsed(graph).SerializeToString(), *arguments, **keywords)


def plain(value):
    """Comparable with ==, down to the types and the order of keys."""
    if isinstance(value, np.ndarray):
        return "array", value.dtype.name, value.shape, value.tolist()
    if isinstance(value, dict):
        return "dict", [(plain(key), plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [plain(item) for item in value]
    return type(value).__name__, value


def described(session):
    lists = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
    return [[(arg.name, arg.type, arg.shape, str(arg)) for arg in args] for args in lists]


@pytest.fixture
def same(tilewright):
    def check(program):
        assert plain(program(tilewright)) == plain(program(onnxruntime))

    return check


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_LIBRARY", "/nowhere/libcuda.so")


@pytest.mark.parametrize("as_bytes", [False, True])
def test_inference_session_answers_as_onnx_runtime_does(tilewright, tmp_path, as_bytes):
    graph = """g (double[?, 2] x, string[1] s) => (float[?, 2] y, string[1] t) {
        y = Cast<to=1>(x)  t = Identity(s)
    }"""
    path = onnx_file(tmp_path, graph)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    feed = {"x": np.ones((3, 2)), "s": np.array(["é"], object)}

    def observed(engine):
        source = path.read_bytes() if as_bytes else str(path)
        session = engine.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        declared = [(t.name, t.type, t.shape) for t in session.get_inputs() + session.get_outputs()]
        answers = [session.run(names, feed) for names in (None, [], ["t"], ["t", "y"])]
        return declared, [[(a.dtype, a.tolist()) for a in answer] for answer in answers]

    assert observed(tilewright) == observed(onnxruntime)


def test_inference_session_names_its_outputs(tilewright):
    with pytest.raises(tilewright.Error, match="no output 'scores'"):
        tilewright.InferenceSession(BAD_INPUTS / "good.onnx").run(["scores"], good_inputs())


@pytest.mark.parametrize(
    "graph",
    [
        SCALE,
        """g (int64[batch, sequence_length] ids, bool[?, 3] unused, float16 s)
           => (int64[batch, sequence_length] y, float16 t) { y = Neg(ids)  t = Identity(s) }""",
        """g (float[rows, 2] x) => (float[M, K] named, untyped, float[?, ?] open, int64[] ranks)
           { named = Neg(x)  untyped = Transpose(x)  open = Neg(x)  ranks = Shape(x) }""",
        "g (float[N, 2] x) => (float[N, 2] x, float[?, 2] y) { y = Concat<axis = 0>(x, x) }",
    ],
)
def test_inputs_and_outputs_are_described(same, graph):
    same(lambda ort: described(session_of(ort, graph)))


def test_a_shape_may_be_changed_by_its_reader(same):
    def program(ort):
        session = session_of(ort, SCALE)
        session.get_inputs()[0].shape[0] = 1
        return described(session)

    same(program)


def test_an_old_file_has_no_overridable_initializers(same):
    content = parsed(SCALE, ir_version=3).SerializeToString()
    same(lambda ort: described(ort.InferenceSession(content)))


def test_inputs_that_have_a_default_or_no_reader_may_be_fed(same):
    graph = SCALE.replace("float[2] w)", "float[2] w, int64[K] unused)")

    def program(ort):
        session = session_of(ort, graph)
        feed = {"x": X, "unused": np.int64([1])}
        with pytest.raises(ValueError, match="'x'"):
            session.run(None, {"unused": np.int64([1])})
        return [session.run(None, feed | more) for more in ({}, {"w": np.float32([2, 3])}, {})]

    same(program)


@pytest.mark.parametrize("filled", [False, True])
def test_metadata(same, filled):
    model = parsed(SCALE)
    if filled:
        model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
        model.doc_string, model.graph.doc_string = "a modèl", "a graph"
        onnx.helper.set_model_props(model, {"names": "{0: 'cat'}", "stride": "32"})
    fields = "producer_name domain version description graph_name graph_description".split()

    def program(ort):
        meta = ort.InferenceSession(model.SerializeToString()).get_modelmeta()
        return [getattr(meta, name) for name in fields], sorted(meta.custom_metadata_map.items())

    same(program)


@pytest.mark.parametrize("shape", ["N, 2", "2"])
def test_zip_map_gives_dictionaries(same, shape):
    graph = f"""g (float[{shape}] x) => (words, seq(map(int64, float)) numbers) {{
        words = ai.onnx.ml.ZipMap<classlabels_strings = ["é", "a"]>(x)
        numbers = ai.onnx.ml.ZipMap<classlabels_int64s = [7, -3]>(x)
    }}"""

    def program(ort):
        session = session_of(ort, graph)
        feeds = [X / 7, X[:0]] if "N" in shape else [X[0]]
        return described(session), [session.run(None, {"x": x}) for x in feeds]

    same(program)


def test_zip_map_behind_other_nodes_or_with_too_few_labels(tilewright):
    graph = """g (float[N, K] x) => (y) { maps = local.Zip(x)  y = Identity(maps) }
        <domain: "local", opset_import: ["ai.onnx.ml" : 1]>
        Zip (a) => (b) { b = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5]>(a) }"""
    session = session_of(tilewright, graph)
    assert session.run(None, {"x": X[:1]}) == [[{4: 1, 5: 2}]]
    with pytest.raises(tilewright.Error, match=r"2 labels, but its input has the shape \[2, 3\]"):
        session.run(None, {"x": X.T})


SEQUENCES = """g (float[N, 2] x, string[1] s)
    => (seq(float[1, 2]) rows, float[N, 2] y, columns, seq(float[]) none, texts) {
    rows = SplitToSequence(x)
    y = Neg(x)
    parts = SplitToSequence<axis = 1, keepdims = 0>(y)
    columns = Identity(parts)
    none = SequenceEmpty()
    texts = SequenceConstruct(s, s)
}"""


def test_sequences_are_lists(same):
    def program(ort):
        session = session_of(ort, SEQUENCES)
        s = np.array(["é"], object)
        return [session.run(None, {"x": X[:rows], "s": s}) for rows in (1, 3, 2, 3)]

    same(program)
    same(lambda ort: described(session_of(ort, SEQUENCES.replace("[N", "[3"))))


def test_sequences_pass_through_loops_and_branches(same):
    graph = """g (float[N, 2] x, bool all) => (seq(float[2]) y, float[N, 2] stacked) {
        empty = SequenceEmpty()
        size = Shape<end = 1>(x)
        count = Squeeze(size)
        go = Constant<value = bool {1}>()
        rows, stacked = Loop(count, go, empty) <body = b (int64 i, bool c, seq(float[2]) before)
                                            => (bool d, seq(float[2]) after, float[2] negated) {
            d = Identity(c)
            row = Gather(x, i)
            negated = Neg(row)
            after = SequenceInsert(before, row)
        }>
        y = If(all) <then_branch = t () => (seq(float[2]) whole) { whole = Identity(rows) },
                     else_branch = e () => (seq(float[2]) rest) { rest = SequenceErase(rows) }>
    }"""

    def program(ort):
        session = session_of(ort, graph)
        feeds = [{"x": X[:rows], "all": np.array(all)} for rows in (3, 1) for all in (True, False)]
        return described(session), [session.run(None, feed) for feed in feeds]

    same(program)


def test_an_endless_loop_over_a_sequence_is_refused(tilewright):
    graph = """g (float[1] x) => (seq(float[1]) y) {
        one = SequenceConstruct(x)
        y = Loop("", "", one) <body = b (int64 i, bool c, seq(float[1]) s) => (c, s) {}>
    }"""
    with pytest.raises(tilewright.Error, match="more than 4096 iterations"):
        session_of(tilewright, graph)


def test_load_names_the_items_of_a_sequence(tilewright, tmp_path):
    graph = "g (float[N, 2] x) => (y) { y = SplitToSequence<axis = 1, keepdims = 0>(x) }"
    model = tilewright.load(onnx_file(tmp_path, graph))
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert plain(each.run({"x": X})) == plain({"y[0]": X[:, 0], "y[1]": X[:, 1]})


def test_the_only_output_may_be_an_empty_sequence(same):
    graph = "g (float[N, 2] x) => (seq(float[]) y) { y = SequenceEmpty() }"
    same(lambda ort: session_of(ort, graph).run(None, {"x": X}))


def test_a_tensorflow_model_is_described_too(tilewright):
    session = tilewright.InferenceSession(GOOD)
    assert [(arg.name, arg.type, arg.shape) for arg in session.get_inputs()] == [
        ("dense", "tensor(float)", [None, 4]),
        ("ids", "tensor(int64)", [None]),
    ]
    assert_good_score({"score": session.run(["score"], good_inputs())[0]})
    assert session.get_modelmeta().custom_metadata_map == {}


def test_options_have_the_same_names_and_defaults(tilewright):
    for kind in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(tilewright, kind)(), getattr(onnxruntime, kind)()
        for name, attribute in vars(type(theirs)).items():
            if isinstance(attribute, property):
                default = getattr(theirs, name)
                assert getattr(ours, name) == getattr(default, "value", default), name
        with pytest.raises(AttributeError):
            ours.misspelt = 1
    for kind in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        theirs = getattr(onnxruntime, kind).__members__
        assert getattr(tilewright, kind).__members__ == {k: int(v) for k, v in theirs.items()}


def test_session_options(same, tmp_path):
    def program(ort):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False
        options.optimized_model_filepath = str(tmp_path / f"{ort.__name__}.onnx")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_free_dimension_override_by_name("batch", 3)
        with pytest.raises(RuntimeError):
            options.get_session_config_entry("absent")
        session = session_of(ort, SCALE, sess_options=options, disabled_optimizers=["GeluFusion"])
        kept = session.get_session_options()
        return (
            described(session),
            session.run(None, {"x": X}),
            kept.get_session_config_entry("session.intra_op.allow_spinning"),
            ort.InferenceSession(options.optimized_model_filepath).run(None, {"x": X}),
        )

    same(program)


def test_sizes_by_denotation_and_initializers_from_the_options(same):
    model = parsed(SCALE.replace(", float[2] w)", ", float[batch] unused)"))
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"

    def program(ort):
        options = ort.SessionOptions()
        options.add_free_dimension_override_by_denotation("DATA_BATCH", 3)
        weights = ort.OrtValue.ortvalue_from_numpy(np.float32([2, 3]))
        options.add_initializer("w", weights)
        session = ort.InferenceSession(model.SerializeToString(), options)
        return described(session)[0], session.run(None, {"x": X, "unused": X[:, 0].copy()})

    same(program)


def test_threads_and_level_reach_the_compiler_and_the_log(tilewright, capsys):
    options = tilewright.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = tilewright.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert session_of(tilewright, SCALE, options)._model._placement()["threads"] == 1
    assert capsys.readouterr().err == ""
    tilewright.set_default_logger_severity(1)
    try:
        session_of(tilewright, SCALE, options)
    finally:
        tilewright.set_default_logger_severity(2)
    assert "'opt_level': 0" in capsys.readouterr().err
    with pytest.raises(RuntimeError):
        tilewright.set_default_logger_severity(5)


def test_profiling_writes_a_trace(same, tmp_path):
    def program(ort):
        options = ort.SessionOptions()
        options.enable_profiling = True
        options.profile_file_prefix = str(tmp_path / ort.__name__)
        session = session_of(ort, SCALE, options)
        for _ in range(3):
            session.run(None, {"x": X})
        with open(session.end_profiling()) as file:
            runs = [event["ph"] for event in json.load(file) if event["name"] == "model_run"]
        return runs, session_of(ort, SCALE).end_profiling()

    same(program)


def test_terminate_stops_an_endless_loop(tilewright):
    graph = """g (bool go, float[1] x) => (float[1] y) {
        y = Loop("", go, x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
            d = Identity(c)  w = Neg(v)
        }>
    }"""
    session, options = session_of(tilewright, graph), tilewright.RunOptions()
    endless, short = ({"go": np.array(go), "x": np.float32([1])} for go in (True, False))
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    for feed in (endless, short):
        with pytest.raises(tilewright.Error, match="terminate flag"):
            session.run(None, feed, options)
    options.terminate = False
    assert session.run(None, short, options) == [1]


def test_run_async(same):
    def program(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 2
        session, answers = session_of(ort, SCALE, options), queue.Queue()
        session.run_async(["y"], {"x": X}, lambda *answer: answers.put(answer), "mine")
        return answers.get(timeout=100)

    same(program)


def test_ort_values(same):
    def facts(value):
        names = "shape data_type element_type device_name is_tensor tensor_size_in_bytes numpy"
        return [getattr(value, name)() for name in names.split()]

    def program(ort):
        array = X.copy()
        value = ort.OrtValue.ortvalue_from_numpy(array)
        value.update_inplace(X + 1)
        with pytest.raises(RuntimeError):
            value.update_inplace(X[0])
        blank = ort.OrtValue.ortvalue_from_shape_and_type([2], onnx.TensorProto.INT64, "cpu")
        blank.update_inplace(np.int64([7, 8]))
        session = session_of(ort, SCALE)
        return (
            [array, value.data_ptr() == array.ctypes.data, facts(value), facts(blank)],
            facts(ort.OrtValue.ortvalue_from_numpy(np.array(True))),
            session.run(["y"], {"x": value}),
            [facts(output) for output in session.run_with_ort_values(["z", "y"], {"x": value})],
        )

    same(program)


def test_io_binding(same):
    def program(ort):
        session, seen = session_of(ort, SCALE), []
        x, y = X.copy(), np.zeros_like(X)
        binding = session.io_binding()
        binding.bind_cpu_input("x", x)
        with pytest.raises(RuntimeError):
            session.run_with_iobinding(binding)
        with pytest.raises(RuntimeError):
            binding.bind_cpu_input("absent", x)
        binding.bind_output("z")
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        for _ in range(2):
            x += 1
            session.run_with_iobinding(binding)
            seen += [binding.copy_outputs_to_cpu(), y.copy(), binding.get_outputs()[0].shape()]

        binding.bind_input("x", "cpu", 0, np.float32, [1, 2], x[1].ctypes.data)
        with pytest.raises(RuntimeError):
            session.run_with_iobinding(binding)
        binding.clear_binding_outputs()
        out = ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32)
        binding.bind_ortvalue_output("y", out)
        binding.bind_ortvalue_input("w", ort.OrtValue.ortvalue_from_numpy(np.float32([2, 3])))
        binding.synchronize_inputs()
        session.run_with_iobinding(binding, ort.RunOptions())
        return seen, out.numpy().copy()

    same(program)


@pytest.mark.parametrize(
    ("providers", "options"),
    [
        ([CUDA, CPU], None),
        ([(CUDA, {"device_id": 0}), (CPU, {})], None),
        (["TensorrtExecutionProvider", CUDA], [{}, {"device_id": "0"}]),
    ],
)
def test_without_a_gpu_a_session_warns_and_reports_the_cpu(same, no_gpu, providers, options):
    def program(ort):
        with pytest.warns(UserWarning) as warnings:
            session = session_of(ort, SCALE, providers=providers, provider_options=options)
        assert any(CUDA in str(warning.message) for warning in warnings)
        available = [name in ort.get_available_providers() for name in (CPU, CUDA)]
        in_use = session.get_providers(), session.get_provider_options()
        return ort.get_device(), available, in_use, session.run(None, {"x": X})

    same(program)


@pytest.mark.parametrize(("providers", "options"), [([3], None), ([CPU], [{}, {}])])
def test_malformed_providers_are_refused(tilewright, providers, options):
    for ort in (tilewright, onnxruntime):
        with pytest.raises(ValueError):
            session_of(ort, SCALE, None, providers, options, enable_fallback=0)


def launches(fake):
    return fake.file.exists() and any(line.startswith("launch") for line in fake.take_log())


@pytest.mark.filterwarnings("error")
def test_the_cuda_provider_uses_the_gpu(tilewright, fake):
    assert (tilewright.get_device(), tilewright.get_available_providers()) == ("GPU", [CUDA, CPU])
    session = session_of(tilewright, SCALE, providers=[(CUDA, {"device_id": 0}), CPU])
    assert session.get_provider_options() == {CUDA: {"device_id": "0"}, CPU: {}}
    np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], X * [10, 100])
    assert launches(fake)
    session.set_providers([CPU, CUDA])
    np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], X * [10, 100])
    assert session.get_providers() == [CPU] and not launches(fake)
    assert session_of(tilewright, SCALE, providers=[CPU], device="cuda").get_providers()[0] == CUDA


@pytest.mark.parametrize(
    ("setting", "value", "device_id", "reason"),
    [
        ("FAKE_GPU_FAIL", "Init:100", 0, "finds no device"),
        ("FAKE_GPU_FAIL", "", 1, "the last is cuda:0"),
        ("TILEWRIGHT_NVRTC_LIBRARY", "/nowhere/libnvrtc.so", 0, "cannot open NVRTC"),
    ],
)
def test_the_warning_says_why_cuda_is_not_used(tilewright, fake, setting, value, device_id, reason):
    fake.set(setting, value)
    with pytest.warns(UserWarning, match=f"{CPU}' is used: .*{reason}") as warnings:
        session = session_of(tilewright, SCALE, providers=[(CUDA, {"device_id": device_id})])
    assert warnings[0].filename == __file__
    assert session.get_providers() == [CPU]


def test_values_on_the_gpu(tilewright, fake):
    session = session_of(tilewright, SCALE, providers=[CUDA])
    x = tilewright.OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    y = tilewright.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32, "cuda", 0)
    binding = session.io_binding()
    binding.bind_input("x", x.device_name(), 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape(), y.data_ptr())
    binding.bind_output("z", "cuda")
    for shift in (0, 1):
        x.update_inplace(X + shift)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(y.numpy(), (X + shift) * [10, 100])
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[1], -X - shift)
    assert [value.device_name() for value in binding.get_outputs()] == ["cuda", "cuda"]
    assert "synchronize" in fake.take_log()

    # The fake GPU checks that an address is its own.
    binding.bind_input("x", "cuda", 0, np.float32, X.shape, X.ctypes.data)
    with pytest.raises(tilewright.Error, match="cuStreamSynchronize failed"):
        session.run_with_iobinding(binding)
