"""int4, float8 and the like, and what ONNX Runtime's quantisation tools write."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnx_models
from test_onnx_against_runtime import TRIALS, Trial, quantized

INTEGERS = ["int4", "uint4", "int2", "uint2"]
FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
FLOATS = [*FLOAT8, "float4_e2m1fn"]


@pytest.fixture(params=TRIALS, ids="{0[1]}-{0[0]}".format)
def t(request, tilewright):
    return Trial(*request.param)


@pytest.fixture(params=["REFERENCE", "CPU"])
def run(request, tilewright):
    from tilewright import onnx_backend

    def run(nodes, inputs, constants=None, dump_ir=None, **options):
        model = onnx_models.build(nodes, inputs, constants, opset=25, **options)
        return onnx_backend.prepare(model, request.param, dump_ir=dump_ir).run(inputs)

    return run


def number_of(name):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name))


def narrow(t, name, *shape):
    if name in FLOATS:
        return t.floats(*shape).astype(name)
    limits = ml_dtypes.iinfo(name)
    return t.ints(limits.min, limits.max + 1, *shape).astype(name)


def every_value(name):
    return np.arange(2 ** ml_dtypes.finfo(name).bits, dtype=np.uint8).view(name)


def assert_same_floats(got, wanted):
    wanted = wanted.astype(np.float32)
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))


@pytest.mark.parametrize("name", [*FLOATS, "float8_e8m0fnu"])
def test_every_code_is_decoded(run, name):
    nodes = "row = Gather(codes, x)  y = Cast<to=1>(row)"
    codes = every_value(name)
    assert_same_floats(run(nodes, {"x": np.arange(codes.size)}, {"codes": codes})[0], codes)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", FLOATS)
def test_rounding_at_and_around_every_tie(run, name, saturate):
    values = every_value(name).astype(np.float32)
    values = np.unique(values[np.isfinite(values)])
    beyond = 2 * values[-1] - values[-2]
    values = np.concatenate([[-beyond], values, [beyond]])
    ties = (values[1:] + values[:-1]) / 2
    special = np.float32([-0.0, 1e-40, 3e38, np.inf, -np.inf, *([np.nan] * (name in FLOAT8))])
    x = np.concatenate([values, ties, np.nextafter(ties, 1e9), np.nextafter(ties, -1e9), special])
    nodes = f"q = Cast<to={number_of(name)}, saturate={saturate}>(x)  y = Cast<to=1>(q)"
    largest = float(ml_dtypes.finfo(name).max)
    wanted = (np.clip(x, -largest, largest) if saturate else x).astype(name)
    assert_same_floats(run(nodes, {"x": x})[0], wanted)


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_rounding_to_a_power_of_two(run, mode):
    x = np.outer(2.0 ** np.arange(-130, 128), [1, 1.25, 1.5, 1.75]).astype(np.float32)
    nodes = f'q = Cast<to=24, round_mode="{mode}">(x)  y = Cast<to=1>(q)'
    assert_same_floats(run(nodes, {"x": x})[0], onnx.numpy_helper.to_float8e8m0(x, True, mode))


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_wrap(run, name):
    x = np.arange(-20, 20)
    nodes = "q = CastLike(x, like)  y = Cast<to=7>(q)"
    (y,) = run(nodes, {"x": x}, {"like": np.zeros(1, name)})
    np.testing.assert_array_equal(y, x.astype(name).astype(np.int64))


def linear_parameters(t, name, shape):
    """A scale and zero point for all of a tensor, an axis or blocks, and their attributes."""
    axis, block = t.pick(0, 1, 2), t.pick(2, 4, 16)
    blocks = [-(-size // block) if k == axis else size for k, size in enumerate(shape)]
    forms = [([], "axis=0"), ([shape[axis]], f"axis={axis}")]
    if name in INTEGERS:
        forms.append((blocks, f"axis={axis}, block_size={block}"))
    for sizes, attributes in forms:
        zero = narrow(t, name, *sizes) if name in INTEGERS else np.zeros(sizes, name)
        yield {"s": np.abs(t.floats(*sizes)) / 4 + np.float32(0.1), "z": zero}, attributes


@pytest.mark.parametrize("name", INTEGERS + FLOAT8)
def test_quantize_and_dequantize(t, name):
    shape = t.sizes(2, 9, 3)
    for constants, attributes in linear_parameters(t, name, shape):
        nodes = f"""q = QuantizeLinear<{attributes}>(x, s, z)
                    y = DequantizeLinear<{attributes}>(q, s, z)
                    weights = DequantizeLinear<{attributes}>(w, s, z)
                    product = Mul(x, weights)"""
        constants["w"] = narrow(t, name, *shape)
        t.compare(nodes, {"x": t.floats(*shape)}, constants, opset=25, outputs="y product")


@pytest.mark.parametrize("name", ["int4", "uint2", "float8_e5m2"])
def test_shape_operators_keep_the_type(run, name):
    w = narrow(Trial(0, ""), name, 3, 5)
    nodes = """q = CastLike(x, w)
               both = Concat<axis=0>(w, q)
               turned = Transpose(both)
               deeper = Unsqueeze(turned, first)
               flat = Flatten<axis=0>(deeper)
               row = Squeeze(flat, first)
               like = Identity(row)
               rounded = CastLike(third, like)
               y = Cast<to=1>(like)  z = Cast<to=1>(rounded)  size = Size(like)"""
    x = np.float32([[1, 0, 1, 1, 0]])
    constants = {"w": w, "first": [0], "third": np.float32(1 / 3)}
    y, z, size = run(nodes, {"x": x}, constants, outputs="y z size")
    np.testing.assert_array_equal(y, np.vstack([w.astype(np.float32), x]).T.ravel())
    assert (z, size) == (np.float32(1 / 3).astype(name).astype(np.float32), 20)


def test_constant_nodes_with_listed_data(tilewright):
    from tilewright import onnx_backend

    x = {"x": np.float32(2)}
    nodes = "w = Constant<value=int8[1] {0}>()  y = DequantizeLinear(w, x)"
    model = onnx_models.build(nodes, x, opset=21)
    listed = onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [3], [-8, 7, -1])
    model.graph.node[0].attribute[0].t.CopyFrom(listed)
    assert onnx_backend.prepare(model, "REFERENCE").run(x)[0].tolist() == [-16, 14, -2]


def test_a_branch_gets_its_weights_packed(tilewright, tmp_path):
    from tilewright import onnx_backend

    nodes = """y = If(flag) <then_branch = a () => (p) { p = DequantizeLinear(w, x) },
                             else_branch = b () => (q) { q = Cast<to=1>(w) }>"""
    inputs = {"x": np.float32(2), "flag": np.array(True)}
    w = narrow(Trial(0, ""), "int4", 6, 10)
    model = onnx_models.build(nodes, inputs, {"w": w}, opset=21)
    (y,) = onnx_backend.prepare(model, "CPU", dump_ir=tmp_path).run(inputs)
    np.testing.assert_array_equal(y, w.astype(np.float32) * 2)
    imported = min(tmp_path.glob("*.txt")).read_text()
    assert "uint8[6,5] = constant" in imported and "int32[6,10] = constant" not in imported


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Identity(w)", "the output 'y' has the element type int4"),
        ("y = Add(w, w)", "Add 'y': input . has the element type int4"),
        ("y = DequantizeLinear(w, x, other)", "differ in type"),
        ("y = Concat<axis=0>(w, other)", "mixes int4 and uint4"),
        ("y = Cast<to=27>(x)", "number 27"),
    ],
)
def test_refusals(tilewright, run, nodes, cause):
    constants = {"w": np.zeros(1, "int4"), "other": np.zeros(1, "uint4")}
    with pytest.raises(tilewright.Error, match=cause):
        run(nodes, {"x": np.float32(1)}, constants)


def gather_requests(t, size):
    requests = [{"x": t.ints(-size, size, 2, count)} for count in (3, 1)]
    return requests, {"open_axes": {"x": [2, "count"]}, "opset": 21}


@pytest.mark.parametrize("name", ["int4", "uint4", "float8_e4m3fn", "float4_e2m1fn"])
def test_gather_from_a_narrow_table(t, name):
    shape, axis, blocked = t.sizes(3, 40, 3), t.pick(0, 1, 2), t.pick(0, 1, -1)
    blocks = list(shape)
    blocks[blocked] = -(-shape[blocked] // 16)
    constants = {"w": narrow(t, name, *shape), "z": narrow(t, name, *blocks)}
    if name in FLOATS:
        blocks[blocked + 1] = t.pick(1, blocks[blocked + 1])
    constants["s"] = t.floats(*blocks)
    requests, options = gather_requests(t, shape[axis])
    for zeros in ["", ", z"][: 1 + (name in INTEGERS)]:
        nodes = f"""y = com.microsoft.GatherBlockQuantized<block_size=16, gather_axis={axis},
                                                    quantize_axis={blocked}>(w, x, s{zeros})"""
        t.compare(nodes, requests, constants, **options)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_from_packed_bytes(t, bits):
    blocks = t.pick(1, 3, 4)
    constants = {
        "w": t.ints(0, 256, 7, blocks * 4 * bits, dtype=np.uint8),
        "s": t.floats(7, blocks).astype(t.pick(np.float32, np.float16)),
        "z": t.ints(0, 256, 7, -(-blocks * bits // 8), dtype=np.uint8),
    }
    requests, options = gather_requests(t, 7)
    for zeros in ("", ", z"):
        nodes = f"y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=32>(w,x,s{zeros})"
        t.compare(nodes, requests, constants, **options)


def test_a_gather_decodes_only_its_rows(tilewright, tmp_path):
    from tilewright import onnx_backend

    t = Trial(0, "CPU")
    nodes = "y = com.microsoft.GatherBlockQuantized<block_size=16>(w, x, s)"
    constants = {"w": narrow(t, "int4", 99, 32), "s": t.floats(99, 2)}
    model = onnx_models.build(nodes, {"x": np.int64([5])}, constants, opset=21)
    prepared = onnx_backend.prepare(model, "CPU", dump_ir=tmp_path)
    with pytest.raises(tilewright.Error, match="99"):
        prepared.run({"x": np.int64([99])})
    (listing,) = tmp_path.glob("*-prepare_contractions.txt")
    assert "uint8[99,16]" in listing.read_text() and "[99,32]" not in listing.read_text()


@pytest.mark.parametrize("kind", [0, 1])
def test_bitsandbytes_weights(t, kind):
    depth, width = t.sizes(5, 40, 2)
    constants = {
        "w": t.ints(0, 256, (depth * width + 1) // 2, dtype=np.uint8),
        "s": t.floats(-(-depth * width // 16)),
    }
    nodes = f"""y = com.microsoft.MatMulBnb4<K={depth}, N={width}, block_size=16,
                                             quant_type={kind}>(x, w, s)"""
    t.compare(nodes, {"x": t.floats(2, 3, depth)}, constants)


def test_quantized_attention(t):
    constants = quantized(t, "w", 16, 48, dtype=t.pick(np.int8, np.uint8)) | {"b": t.floats(48)}
    if t.pick(True, False):
        constants["ws"] = t.random.uniform(0.002, 0.01, 48).astype(np.float32)
        constants["wz"] = t.ints(0, 50, 48, dtype=constants["w"].dtype)
    requests = [
        {
            "x": t.floats(2, steps, 16),
            "past": t.floats(2, 2, 2, held, 8),
            "mask": t.ints(1, held + steps + 1, 2, dtype=np.int32),
        }
        for steps, held in [(3, 2), (1, 4)]
    ]
    nodes = f"""q, qs, qz = DynamicQuantizeLinear(x)
                y, present = com.microsoft.QAttention<num_heads=2, unidirectional={t.pick(0, 1)}>
                    (q, w, b, qs, ws, mask, qz, wz, past)"""
    axes = {"x": [2, "steps", 16], "past": [2, 2, 2, "held", 8]}
    t.compare(nodes, requests, constants, outputs="y present", open_axes=axes)


@pytest.mark.parametrize("lengths", ['""', "lengths"])
def test_dynamically_quantized_lstm(t, lengths):
    direction = t.pick("forward", "reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1
    scales = t.pick([count], [count, 20])
    constants = {"b": t.floats(count, 40), "p": t.floats(count, 15)}
    for name, rows in (("w", 3), ("r", 5)):
        constants[name] = t.ints(-60, 60, count, rows, 20, dtype=np.int8)
        constants[name + "s"] = t.random.uniform(0.005, 0.02, scales).astype(np.float32)
        constants[name + "z"] = np.zeros(scales, np.int8)
    requests = [
        {
            "x": t.floats(steps, batch, 3),
            "lengths": t.ints(1, steps, batch, dtype=np.int32),
            "h": t.floats(count, batch, 5),
        }
        for steps, batch in [(6, 3), (2, 1)]
    ]
    nodes = f"""y, last, cell = com.microsoft.DynamicQuantizeLSTM
        <hidden_size=5, direction="{direction}">(x, w, r, b, {lengths}, h, h, p, ws, wz, rs, rz)"""
    axes = {"x": ["steps", "batch", 3], "lengths": ["batch"], "h": [count, "batch", 5]}
    t.compare(nodes, requests, constants, outputs="y last cell", open_axes=axes)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantized_softmax_and_where(t, dtype):
    shape = t.sizes(3, 7, 3)
    constants = quantized(t, "x", *shape, dtype=dtype) | quantized(t, "o", shape[2], dtype=dtype)
    constants["ys"] = np.float32(t.pick(1 / 256, 1 / 255, 0.0051))
    constants["yz"] = dtype(np.iinfo(dtype).min)
    inputs = {"x": constants.pop("x"), "flags": t.floats(shape[1], 1) > 0}
    for nodes in (
        "y = com.microsoft.QLinearSoftmax<opset=13, axis=1>(x, xs, xz, ys, yz)",
        "y = com.microsoft.QLinearSoftmax<opset=11, axis=1>(x, xs, xz, ys, yz)",
        "y = com.microsoft.QLinearSoftmax<opset=13>(x, xs, xz, ys, yz)",
        "y = com.microsoft.QLinearWhere(flags, x, xs, xz, o, os, oz, xs, oz)",
    ):
        t.compare(nodes, inputs, constants)


@pytest.mark.parametrize("segments", [True, False])
def test_quantized_embedding(t, segments):
    dtype = t.pick(np.uint8, np.int8)
    constants = {}
    for name, shape in {"w": [9, 8], "p": [6, 8], "e": [2, 8], "g": [8], "b": [8]}.items():
        constants |= quantized(t, name, *shape, dtype=dtype)
    inputs = {"x": t.ints(0, 9, 2, 5, dtype=np.int32), "mask": t.ints(0, 2, 2, 5, dtype=np.int32)}
    ids, e, es, ez = ("mask", "e", "es", "ez") if segments else ['""'] * 4
    nodes = f"""y, lengths = com.microsoft.QEmbedLayerNormalization
        (x, {ids}, w, p, {e}, g, b, mask, ws, ps, {es}, gs, bs, wz, pz, {ez}, gz, bz)"""
    t.compare(nodes, inputs, constants, outputs="y lengths")
