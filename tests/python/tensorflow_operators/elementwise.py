import numpy as np
import tensorflow as tf

from .cases import FLOATS, INTEGERS, call

SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 7, 1e-6, 300, -300, np.inf, -np.inf, np.nan]
FLOAT_FUNCTIONS = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erfc Exp Expm1 Floor
    Inv IsFinite IsInf IsNan LeakyRelu Lgamma Log Log1p Neg Reciprocal Relu Relu6 Rint Round Rsqrt
    Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh"""
ON_ANY_NUMBERS = """Add AddV2 Sub Mul Maximum Minimum SquaredDifference
    Equal NotEqual Less LessEqual Greater GreaterEqual"""
DIVISIONS = "Div FloorDiv FloorMod Mod TruncateDiv TruncateMod"
FLOAT_PAIRS = "Atan2 DivNoNan MulNoNan Pow RealDiv Xdivy Xlog1py Xlogy"


def unary(c):
    for dtype in FLOATS:
        x = c.feed(np.concatenate([SPECIAL, c.values(21, low=-4, high=4)]), dtype=dtype)
        for name in FLOAT_FUNCTIONS.split():
            c.add(name, x)
        # TensorFlow's erf of an infinite double is NaN.
        c.check(tf.math.erf(x), tf.math.erf(tf.clip_by_value(x, -99, 99)))
    for name in ("Abs", "Exp", "Relu", "Sigmoid", "Softplus", "Sqrt", "Tanh"):
        c.add(name, c.fed(None, 9, dtype="float16"))
    for name in ("Abs", "Neg", "Relu", "Relu6", "Sign", "Square", "Invert"):
        c.add(
            name, c.fed(None, 7, dtype=c.pick("int8", "int16", "int32", "int64"), low=-99, high=99)
        )
    c.Round(c.fed(4, dtype="int32"))
    c.LeakyRelu(c.fed(None, 3), alpha=2.5)
    c.LogicalNot(c.fed(None, 3, dtype="bool"))


def broadcastable(c):
    shape = c.shape(c.size(0, 4))
    first, second = ([size if c.size(0, 2) else 1 for size in shape] for _ in range(2))
    second = second[c.size(0, len(shape)) :]
    return (first, second) if c.flag() else (second, first)


def binary(c):
    special = c.feed(SPECIAL, dtype="float32")
    for name in [*ON_ANY_NUMBERS.split(), "Atan2", "Div", "FloorMod", "Mod", "MulNoNan", "Pow"]:
        c.add(name, special[:, None], special)
    for name in ON_ANY_NUMBERS.split():
        for dtype in (c.pick(*FLOATS), c.pick("int32", "int64")):
            a, b = broadcastable(c)
            c.add(name, c.fed(*a, dtype=dtype), c.fed(*b, dtype=dtype))
    for name in FLOAT_PAIRS.split():
        c.add(name, c.feed([[0], [0.5], [2]], dtype="float32"), c.feed([0, 3, -1], dtype="float32"))
    for name in DIVISIONS.split():
        for dtype in ("float32", "int32", "int64"):
            c.add(
                name,
                c.fed(None, 6, dtype=dtype, low=-40, high=40),
                c.either([-7, -2, -1, 1, 3, 8], dtype),
            )
    for dtype in INTEGERS:
        limits = np.iinfo(dtype)
        a, b = (c.feed(c.random.integers(limits.min, limits.max, 19, dtype)) for _ in range(2))
        for name in ("AddV2", "Mul", "Less", "Maximum", "FloorDiv"):
            c.add(name, a, b if name != "FloorDiv" else np.array(7, dtype))
        c.add(c.pick("LeftShift", "RightShift"), a, c.fed(19, dtype=dtype, low=-2, high=70))
    for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift", "Pow"):
        c.add(
            name,
            c.fed(None, 4, dtype="int32", low=-9, high=9),
            c.fed(4, dtype="int32", low=0, high=9),
        )
    for name in ("LogicalAnd", "LogicalOr", "Equal"):
        c.add(name, c.fed(None, 1, dtype="bool"), c.fed(6, dtype="bool"))
    for name in ("Equal", "NotEqual"):
        c.add(name, c.fed(2), c.fed(3), incompatible_shape_error=False)
    c.ApproximateEqual(c.fed(None, 9), c.fed(None, 9), tolerance=1.5)
    c.Cross(c.fed(None, 3), c.fed(None, 3))


def conversions(c):
    types = ("bool", "float16", *FLOATS, *INTEGERS)
    for source in types:
        x = c.fed(None, 7, dtype=source, low=0, high=120)
        for target in c.random.choice(types, 3, replace=False):
            c.Cast(x, DstT=str(target))
    c.Cast(c.fed(33, low=-99, high=99), DstT="int32")
    c.Cast(c.fed(33, dtype="int64", low=-(2**40), high=2**40), DstT="int16")
    c.Cast(tf.cast(c.fed(33), tf.bfloat16) * 3, DstT="float32")
    for target in ("int32", "uint8", "int16"):
        c.Bitcast(c.fed(None, 2), type=target)
    c.Bitcast(c.fed(None, 4, dtype="int16"), type="int64")


def many_operands(c):
    c.AddN([c.fed(None, 3) for _ in range(7)])
    c.AddN([c.fed(2, dtype="int32")])
    c.AccumulateNV2([c.fed(2, 3), c.fed(2, 3)], shape=[2, 3])
    c.ClipByValue(c.fed(None, 4), -1.0, c.feed(np.float32(0.5)))
    c.BiasAdd(c.fed(None, 2, 3), c.values(3))
    c.BiasAddV1(c.fed(None, 3), c.values(3))
    for shape in ([None, 3, 3], [None, 3, 3, 3], [2, 3, 3, 3, 3]):
        c.BiasAdd(c.fed(*shape), c.fed(3), data_format="NCHW")
    for condition in ([], [3], [3, 3]):
        c.Select(c.fed(*condition, dtype="bool"), c.fed(3, 3), c.fed(3, 3))
        c.SelectV2(c.fed(*condition, dtype="bool"), c.fed(None, 1, 3), c.fed(3, 1))


def quantization(c):
    for bits, narrow in ((8, False), (4, True)):
        options = {"num_bits": bits, "narrow_range": narrow}
        c.FakeQuantWithMinMaxArgs(c.fed(None, 9), min=-1.3, max=2.1, **options)
        c.FakeQuantWithMinMaxVars(c.fed(None, 9), c.either(0.4, "float32"), 2.0, **options)
        c.FakeQuantWithMinMaxVarsPerChannel(
            c.fed(None, 3), [-1.0, 0.0, -2.5], [2.0, 0.0, -0.5], **options
        )
        c.QuantizeAndDequantizeV2(c.fed(None, 9), 0.0, 0.0, **options)
        c.QuantizeAndDequantizeV2(c.fed(2, 9), [0.0, 0.0], [0.0, 0.0], axis=0, **options)
        c.QuantizeAndDequantizeV3(c.fed(2, 9), [-1.0, -3.0], [2.0, 1.0], bits, axis=0)
        c.QuantizeAndDequantizeV4(
            c.fed(None, 9),
            0.0,
            2.0,
            range_given=True,
            signed_input=False,
            round_mode="HALF_UP",
            **options,
        )
    c.FakeQuantWithMinMaxArgs(c.fed(9))
    for stored, dtype in (("uint8", tf.quint8), ("int8", tf.qint8), ("int16", tf.qint16)):
        codes = tf.bitcast(c.fed(2, 9, dtype=stored, low=-128, high=127), dtype)
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
            c.Dequantize(codes, -1.3, c.either(2.1, "float32"), mode=mode)
        c.Dequantize(codes, [-3.0, -1.0], [1.0, 2.0], mode="SCALED", axis=0, narrow_range=True)


def special_functions(c):
    for dtype in FLOATS:
        wide = c.feed([0, *c.values(9), *c.values(9, low=-60, high=60)], dtype=dtype)
        for name in ("BesselI0", "BesselI0e", "BesselI1", "BesselI1e"):
            c.add(name, wide)
        chances = c.feed([0, 1, 1e-20, 1e-3, 0.5, *c.values(9, low=0, high=1)], dtype=dtype)
        c.Ndtri(chances)
        c.Erfinv(chances * -1)
        a, x = (c.fed(*shape, dtype=dtype, low=0.1, high=12) for shape in ([None, 1], [14]))
        c.Digamma(c.feed([0, -2, -2.3, -0.5, 1e-3, 1, 7.5, 300], dtype=dtype))
        c.Igamma(a, x)
        c.Igammac(a, x)
        c.Betainc(x, x[::-1], chances)
        c.Polygamma(c.feed([[0], [1], [4]], dtype=dtype), x)
        c.Zeta(a + 1, x)
        edges = c.feed(SPECIAL[2:], dtype=dtype)
        neighbours = call("NextAfter", edges[:-1, None], edges[:-1])
        c.check(tf.bitcast(neighbours, tf.uint8))
        c.NextAfter(edges, edges[::-1])


FAMILIES = [unary, binary, conversions, many_operands, quantization, special_functions]
