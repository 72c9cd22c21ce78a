"""Seeded comparisons with ONNX Runtime, for what ONNX's own node tests miss: old opsets, random
attributes, sizes that change between requests, and ONNX Runtime's own operators."""

import math
import re

import numpy as np
import pytest

import onnx_models

# Compiling costs far more than interpreting, so it gets fewer seeds.
TRIALS = [*((seed, "REFERENCE") for seed in range(4)), (4, "CPU")]


class Trial:
    """Draws random arguments, and compares a model's results."""

    def __init__(self, seed, device):
        self.random = np.random.default_rng(seed)
        self.device = device

    def floats(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def ints(self, low, high, *shape, dtype=np.int64):
        return np.asarray(self.random.integers(low, high, shape, dtype=dtype))

    def sizes(self, low, high, count):
        return self.ints(low, high, count).tolist()

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def compare(
        self, nodes, requests, constants=None, *, opset=17, atol=1e-4, dump_ir=None, **options
    ):
        from tilewright import onnx_backend

        requests = requests if isinstance(requests, list) else [requests]
        model = onnx_models.build(nodes, requests[0], constants, opset=opset, **options)
        prepared = onnx_backend.prepare(model, self.device, dump_ir=dump_ir)
        for inputs in requests:
            expected = onnx_models.runtime_results(model, inputs)
            onnx_models.assert_same(prepared.run(inputs), expected, atol)


@pytest.fixture(params=TRIALS, ids="{0[1]}-{0[0]}".format)
def t(request, tilewright):
    return Trial(*request.param)


def window(t, rank, *, dilated=True, same=True):
    strides = f"strides={t.sizes(1, 4, rank)}"
    if same and t.pick(True, False, False):
        return f'{strides}, auto_pad="{t.pick("SAME_UPPER", "SAME_LOWER", "VALID")}"'
    dilations = f", dilations={t.sizes(1, 3, rank)}" if dilated else ""
    return f"{strides}, pads={t.sizes(0, 2, 2 * rank)}{dilations}"


def images(t, channels, rank):
    """Requests of two sizes, and the open axes that admit both."""
    requests = [{"x": t.floats(batch, channels, *t.sizes(5, 9, rank))} for batch in (2, 1)]
    return requests, {"x": ["batch", channels, *"dhw"[:rank]]}


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolution(t, rank):
    groups, depth, width = t.sizes(1, 4, 3)
    requests, axes = images(t, groups * depth, rank)
    constants = {
        "w": t.floats(groups * width, depth, *t.sizes(1, 4, rank)),
        "b": t.floats(groups * width),
    }
    t.compare(
        f"y = Conv<group={groups}, {window(t, rank)}>(x, w, b)", requests, constants, open_axes=axes
    )


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_transposed_convolution(t, rank):
    groups, depth, width = t.sizes(1, 4, 3)
    requests, axes = images(t, groups * depth, rank)
    constants = {
        "w": t.floats(groups * depth, width, *t.sizes(3, 5, rank)),
        "b": t.floats(groups * width),
    }
    nodes = f"y = ConvTranspose<group={groups}, {window(t, rank)}>(x, w, b)"
    t.compare(nodes, requests, constants, open_axes=axes)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pooling(t, rank):
    requests, axes = images(t, 3, rank)
    common = f"kernel_shape={t.sizes(2, 4, rank)}, ceil_mode={t.pick(0, 1)}, "
    common += window(t, rank, same=False)
    nodes = f"""y, where = MaxPool<{common}, storage_order={t.pick(0, 1)}>(x)
                mean = AveragePool<{common}, count_include_pad={t.pick(0, 1)}>(x)
                norm = LpPool<{common}, p=3>(x)"""
    t.compare(nodes, requests, opset=19, outputs="y where mean norm", open_axes=axes)


@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(t, mode, coordinates):
    requests, axes = images(t, 2, 2)
    rounding = t.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    scales = np.float32([1, 1, t.pick(0.5, 1.5, 2, 0.7), t.pick(0.75, 2, 3, 1.3)])
    nodes = f"""y = Resize<mode="{mode}", coordinate_transformation_mode="{coordinates}",
                           nearest_mode="{rounding}">(x, "", scales)"""
    t.compare(nodes, requests, {"scales": scales}, open_axes=axes)


OLD_OPSETS = {
    7: [
        'y = Upsample<scales=[1.0, 1.0, 2.0, 1.5], mode="linear">(x)',
        "y = Upsample<scales=[1.0, 1.0, 2.5, 3.0]>(x)",
        "y = Clip<min=-0.5>(x)",
        "y = Slice<starts=[1, -3], ends=[1000, -1], axes=[3, 2]>(x)",
        "y = Pad<pads=[0, 0, 1, -1, 0, 0, 2, 3], value=1.5>(x)",
        'y = Pad<pads=[0, 0, 1, 2, 0, 0, 2, 3], mode="reflect">(x)',
        "y, z = TopK<k=2, axis=2>(x)",
        "z, y = Split<axis=1, split=[1, 3]>(x)",
        "y = ReduceSum<axes=[1, 3], keepdims=0>(x)",
        "y = Dropout<ratio=0.25>(x)",
    ],
    10: [
        "s = Constant<value=float[4] {1, 1, 0.6, 2.5}>()  y = Resize(x, s)",
        's = Constant<value=float[4] {1, 1, 0.6, 2}>()  y = Resize<mode="linear">(x, s)',
    ],
    11: [
        "y = Softmax(x)",
        "y = LogSoftmax<axis=2>(x)",
        "y = Hardmax<axis=-2>(x)",
        "z = Unsqueeze<axes=[0, -1]>(x)  y = Squeeze<axes=[-1]>(z)",
        "y = ReduceLogSumExp<axes=[-1]>(x)",
        """parts = SplitToSequence<axis=1, keepdims=0>(x)
           first = Constant<value=int64 {0}>()
           head = SequenceAt(parts, first)
           rest = SequenceErase(parts, first)
           turned = SequenceInsert(rest, head)
           y = ConcatFromSequence<axis=-1, new_axis=1>(turned)""",
    ],
}


def test_old_opsets(t):
    for opset, models in OLD_OPSETS.items():
        for nodes in models:
            t.compare(nodes, {"x": t.floats(2, 4, *t.sizes(4, 8, 2))}, opset=opset)


def test_slices_of_an_open_axis(t):
    requests = [{"x": t.floats(size, 2)} for size in (1, 3, 7)]
    for _ in range(6):
        start, end = t.pick(-9, -3, -1, 0, 2, 9), t.pick(-(2**63), -4, -1, 0, 3, 9)
        bounds = {"start": [start], "end": [end], "axis": [0], "step": [t.pick(-2, -1, 1, 3)]}
        t.compare(
            "y = Slice(x, start, end, axis, step)", requests, bounds, open_axes={"x": ["n", 2]}
        )


def test_shapes_that_come_from_data(t):
    shapes = [[4, -1, 2], [0, 0, -1], [-1, 1, 3], [2, 12, 1]]
    requests = [{"x": t.floats(2, 3, 4), "shape": np.int64(shape)} for shape in shapes]
    t.compare("z = Reshape(x, shape)  y = ReduceMax<axes=[1]>(z)", requests)


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers(t, kind, gates):
    direction = t.pick("forward", "reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1
    constants = {
        "w": t.floats(count, gates * 5, 3),
        "r": t.floats(count, gates * 5, 5) / 2,
        "b": t.floats(count, gates * 10),
    }
    attributes = f'hidden_size=5, direction="{direction}"' + t.pick("", ", clip=1.5")
    arguments, outputs = "x, w, r, b, lengths, h", "y last"
    if kind == "GRU":
        attributes += f", linear_before_reset={t.pick(0, 1)}"
    if kind == "LSTM":
        attributes += f", input_forget={t.pick(0, 1)}"
        constants["p"] = t.floats(count, 15)
        arguments, outputs = arguments + ", h, p", outputs + " cell"
    requests = [
        {
            "x": t.floats(steps, batch, 3),
            "lengths": t.ints(1, steps + 1, batch, dtype=np.int32),
            "h": t.floats(count, batch, 5),
        }
        for steps, batch in [(4, 3), (1, 2), (6, 1)]
    ]
    axes = {"x": ["steps", "batch", 3], "lengths": ["batch"], "h": [count, "batch", 5]}
    nodes = f"{outputs.replace(' ', ', ')} = {kind}<{attributes}>({arguments})"
    t.compare(nodes, requests, constants, outputs=outputs, open_axes=axes)


def test_a_loop_that_grows_and_stops_early(t):
    nodes = """y, sums = Loop(limit, yes, x) <body = step (int64 i, bool go, float[?] seen) =>
                                                          (bool again, float[?] more, float total) {
                   more = Concat<axis=0>(seen, x)
                   sizes = Abs(more)
                   total = ReduceSum<keepdims=0>(sizes)
                   again = Less(total, enough)
               }>"""
    requests = [
        {"x": t.floats(size), "limit": np.array(limit)} for size, limit in [(2, 3), (3, 50)]
    ]
    constants = {"yes": True, "enough": np.float32(12)}
    t.compare(nodes, requests, constants, outputs="y sums", open_axes={"x": ["n"]})


def test_branches_of_different_sizes(t):
    nodes = """y = If(flag) <then_branch = twice () => (a) { a = Concat<axis=0>(x, x) },
                             else_branch = other () => (b) { b = Mul(z, z) }>"""
    requests = [{"x": t.floats(2), "z": t.floats(3), "flag": np.array(f)} for f in (True, False)]
    t.compare(nodes, requests)


def test_local_functions(t):
    functions = """
        <domain: "local", opset_import: ["" : 17]>
        Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "local", opset_import: ["" : 17, "local" : 1]>
        Twice <first> (a) => (c) { b = local.Leak<slope: float = @first>(a)  c = local.Leak(b) }"""
    t.compare("y = local.Twice<first=0.5>(x)", {"x": t.floats(3, 4)}, functions=functions)


def quantized(t, prefix, *shape, dtype=np.uint8):
    """A tensor, a scale and a zero point. Narrow levels keep ONNX Runtime from saturating."""
    low = 0 if dtype == np.uint8 else -60
    return {
        prefix: t.ints(low, low + 120, *shape, dtype=dtype),
        prefix + "s": np.float32(t.random.uniform(0.01, 0.03)),
        prefix + "z": t.ints(low + 40, low + 80, dtype=dtype),
    }


QUANTIZED = [
    "y = QLinearConv<pads=[1, 0, 1, 2], group=2>(x, xs, xz, f, scales, fz, os, oz, bias)",
    "y = ConvInteger<strides=[2, 1], group=2, pads=[1, 1, 1, 1]>(x, f, xz, fz)",
    "y = QLinearMatMul(x, xs, xz, w, ws, wz, os, oz)",
    "y = com.microsoft.MatMulIntegerToFloat(x, w, xs, scales, xz, wz, scales)",
    "r = DequantizeLinear(x, xs, xz)  y = com.microsoft.DynamicQuantizeMatMul(r, w, scales, wz)",
    """m = Flatten<axis=3>(x)
       y = com.microsoft.QGemm<alpha=0.5>(m, xs, xz, w, ws, wz, bias, os, oz)""",
    "y = com.microsoft.QLinearAdd(x, xs, xz, o, os, oz, ws, xz)",
    "y = com.microsoft.QLinearMul(x, xs, xz, o, os, oz, ws, xz)",
    "y = com.microsoft.QLinearSigmoid(x, xs, xz, os, oz)",
    "y = com.microsoft.QLinearLeakyRelu<alpha=0.3>(x, xs, xz, os, oz)",
    "y = com.microsoft.QLinearGlobalAveragePool(x, xs, xz, os, oz)",
    "y = com.microsoft.QLinearAveragePool<kernel_shape=[2, 3]>(x, xs, xz, os, oz)",
    "y = com.microsoft.QLinearConcat<axis=1>(os, oz, x, xs, xz, x, ws, oz)",
]


def test_quantized_operators(t):
    constants = {
        **quantized(t, "x", 2, 4, 5, 7),
        **quantized(t, "o", 7),
        **quantized(t, "w", 7, 6, dtype=np.int8),
        **quantized(t, "f", 6, 2, 3, 3, dtype=np.int8),
        "scales": t.random.uniform(0.005, 0.01, 6).astype(np.float32),
        "bias": t.ints(-500, 500, 6, dtype=np.int32),
    }
    inputs = {"x": constants.pop("x")}
    for nodes in QUANTIZED:
        t.compare(nodes, inputs, constants)


def packed_product(t, bits, block, depth, level, zeros="", groups=""):
    blocks = -(-depth // block)
    constants = {
        "w": t.ints(0, 256, 5, blocks, block * bits // 8, dtype=np.uint8),
        "scales": t.floats(5, blocks) / 2**bits,
        "packed": t.ints(0, 256, 5, -(-blocks * bits // 8), dtype=np.uint8),
        "real": t.floats(5, blocks) + 2,
        "groups": t.random.permutation(depth).astype(np.int32) // block,
        "bias": t.floats(5),
    }
    nodes = f"""y = com.microsoft.MatMulNBits<K={depth}, N=5, bits={bits}, block_size={block},
        accuracy_level={level}>(x, w, scales, {zeros or '""'}, {groups or '""'}, bias)"""
    return nodes, constants


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_packed_weights(t, bits, level):
    block = t.pick(16, 32, 64, 128, 256)
    depth = block * t.pick(1, 3) - (t.pick(0, 5) if level == 0 else 0)
    nodes, constants = packed_product(t, bits, block, depth, level, t.pick("", "packed"))
    requests = [{"x": t.floats(2, rows, depth)} for rows in (3, 1)]
    requests[0]["x"][0, 0, :block] = 0
    t.compare(nodes, requests, constants, open_axes={"x": [2, "rows", depth]})


@pytest.mark.parametrize(("zeros", "groups"), [("real", ""), ("real", "groups"), ("", "groups")])
def test_packed_weights_that_keep_float_activations(t, zeros, groups):
    nodes, constants = packed_product(t, 4, 16, 64, 4, zeros, groups)
    t.compare(nodes, {"x": t.floats(3, 64)}, constants)


def test_packed_zero_points_follow_their_group(t):
    """ONNX Runtime 1.32 takes them all for 8, so it is given the same ones as floats."""
    from tilewright import onnx_backend

    nodes, constants = packed_product(t, 4, 16, 64, 0, "packed", "groups")
    halves = np.stack([constants["packed"] & 15, constants["packed"] >> 4], -1)
    constants["real"] = halves.reshape(5, 4).astype(np.float32)
    inputs = {"x": t.floats(3, 64)}
    ours, theirs = (
        onnx_models.build(text, inputs, constants, opset=17)
        for text in (nodes, nodes.replace("packed", "real"))
    )
    results = onnx_backend.prepare(ours, t.device).run(inputs)
    onnx_models.assert_same(results, onnx_models.runtime_results(theirs, inputs))


def test_int8_activations_hide_no_nan_or_inf(t):
    from tilewright import onnx_backend

    nodes, constants = packed_product(t, 4, 32, 64, 4)
    x = t.floats(4, 64)
    x[:3, 40] = np.nan, np.inf, -np.inf
    x[3, :32] *= 1e-40
    model = onnx_models.build(nodes, {"x": x}, constants, opset=17)
    (y,) = onnx_backend.prepare(model, t.device).run({"x": x})
    assert not np.isfinite(y[:3]).any()
    assert np.isfinite(y[3]).all()


TRANSFORMER = [
    "y = com.microsoft.Gelu(x)",
    "y = com.microsoft.BiasGelu(x, b)",
    "y = com.microsoft.FastGelu(x, b)",
    "y = com.microsoft.QuickGelu(x)",
    "y = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, x)",
    """m = Flatten<axis=2>(x)
       y = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.2>(m, w, wb)""",
    "y = SimplifiedLayerNormalization(x, g)",
    "y = com.microsoft.SkipLayerNormalization(x, x, g, b, b)",
    'z, "", "", s = com.microsoft.SkipSimplifiedLayerNormalization(x, x, g)  y = Add(z, s)',
    "y, n = com.microsoft.EmbedLayerNormalization(ids, mask, table, table, table, g, b, mask)",
    "y = com.microsoft.Attention<num_heads=2>(x, w, wb, lengths)",
    "y = com.microsoft.Attention<num_heads=4, scale=0.3>(x, w, wb, mask)",
    """y = com.microsoft.Attention<num_heads=2, unidirectional=1,
                                   qkv_hidden_sizes=[12, 12, 24]>(x, w, wb)""",
    "y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, wb, mask)",
    "y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x)",
    "p = Cast<to=7>(ids)  y = com.microsoft.RotaryEmbedding<interleaved=1>(x, p, angles, angles)",
]


@pytest.mark.parametrize("nodes", TRANSFORMER)
def test_transformer_operators(t, nodes):
    constants = {
        "g": t.floats(16),
        "b": t.floats(16),
        "w": t.floats(16, 48) / 4,
        "wb": t.floats(48),
    }
    constants |= {"table": t.floats(9, 16), "angles": t.floats(9, 4)}
    requests = []
    for batch, steps in [(2, 5), (3, 2)]:
        lengths = t.ints(1, steps + 1, batch, dtype=np.int32)
        mask = (np.arange(steps) < lengths[:, None]).astype(np.int32)
        ids = t.ints(0, 9, batch, steps, dtype=np.int32)
        requests.append(
            {"x": t.floats(batch, steps, 16), "lengths": lengths, "mask": mask, "ids": ids}
        )
    axes = {"x": ["b", "s", 16], "lengths": ["b"], "mask": ["b", "s"], "ids": ["b", "s"]}
    t.compare(nodes, requests, constants, open_axes=axes)


def test_fused_convolution(t):
    nodes = (
        """y = com.microsoft.FusedConv<activation="Clip", activation_params=[-1.0, 2.0]>(x, w, b)"""
    )
    t.compare(nodes, {"x": t.floats(2, 3, 5, 6)}, {"w": t.floats(4, 3, 2, 3), "b": t.floats(4)})


def test_attention_with_a_cache(t):
    requests = [
        {"x": t.floats(2, steps, 8), "past": t.floats(2, 2, 2, held, 4)}
        for steps, held in [(3, 2), (1, 5)]
    ]
    nodes = 'y, present = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, "", past)'
    axes = {"x": [2, "steps", 8], "past": [2, 2, 2, "held", 4]}
    constants = {"w": t.floats(8, 24) / 3, "b": t.floats(24)}
    t.compare(nodes, requests, constants, outputs="y present", open_axes=axes)


def test_group_query_attention(t):
    requests = [
        {
            "q": t.floats(1, steps, 64),
            "kv": t.floats(1, steps, 32),
            "past": t.floats(1, 2, held, 16),
            "last": np.int32([held + steps - 1]),
            "total": np.array(held + steps, np.int32),
        }
        for steps, held in [(4, 0), (1, 4), (3, 5)]
    ]
    nodes = f"""y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2,
        do_rotary={t.pick(0, 1)}, rotary_interleaved={t.pick(0, 1)},
        local_window_size={t.pick(-1, 3)}>
        (q, kv, kv, past, past, last, total, cosines, sines)"""
    axes = {"q": [1, "steps", 64], "kv": [1, "steps", 32], "past": [1, 2, "held", 16]}
    constants = {"cosines": t.floats(9, 8), "sines": t.floats(9, 8)}
    t.compare(nodes, requests, constants, outputs="y keys values", open_axes=axes)


@pytest.mark.parametrize(("keys", "copies"), [(515, 1), (100, 0)])
def test_only_a_long_head_of_values_is_multiplied_from_a_copy(tilewright, tmp_path, keys, copies):
    t = Trial(0, "CPU")
    nodes = "values = Transpose<perm=[1, 0, 2]>(heads)  y = MatMul(scores, values)"
    inputs = {"scores": t.floats(4, 130, keys) / 20, "heads": t.floats(keys, 4, 5)}
    t.compare(nodes, inputs, dump_ir=tmp_path)
    (listing,) = tmp_path.glob("*-prepare_contractions.txt")
    graph = listing.read_text()
    by_head = re.findall(rf"(\$\d+): float32\[4,{keys},5\] = map ", graph)
    (matmul,) = (line for line in graph.splitlines() if " = sum[" in line)
    assert len(by_head) == copies
    assert all(f"{copy}[" in matmul for copy in by_head)


def test_gelu_keeps_its_tail_until_it_is_zero(tilewright):
    x = np.linspace(-20, 20, 4001, dtype=np.float32)
    model = onnx_models.build("y = Gelu(x)", {"x": x}, None, opset=20)
    [y] = tilewright.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    exact = [v / 2 * math.erfc(-v / math.sqrt(2)) if v >= -10 else 0 for v in x.tolist()]
    np.testing.assert_allclose(y, exact, rtol=3e-5)


@pytest.mark.parametrize(("queries", "keys"), [(1, 2), (1, 3000), (70, 200)])
def test_attention_over_huge_values_stays_finite(tilewright, queries, keys):
    t = Trial(0, "CPU")
    inputs = {"q": t.floats(queries, 8) / 9, "k": t.floats(8, keys)}
    inputs["v"] = np.full((keys, 8), 3e38, np.float32)
    nodes = "s = MatMul(q, k)  w = Softmax(s)  y = MatMul(w, v)"
    axes = {"k": [8, "keys"], "v": ["keys", 8]}
    model = onnx_models.build(nodes, inputs, None, opset=17, open_axes=axes)
    [y] = tilewright.InferenceSession(model.SerializeToString()).run(None, inputs)
    np.testing.assert_allclose(y, 3e38, rtol=1e-5)
