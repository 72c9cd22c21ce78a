"""What an accelerator's cores compute with expanded instructions, against the interpreter."""

import re

import numpy as np
import onnx
import pytest

from accelerator_projects import ASCEND, BANG
from check_accelerators import cached_compiler, device_of
from onnx_models import build

RANDOM = np.random.default_rng(21)
SPECIAL = [0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, 3, 49, 255.5, -129, 65519, 65520, 2**31, -(2**31)]
SPECIAL += [2**23 - 0.5, 2**63, 1e-40, 6e-8, 3e38, np.inf, -np.inf, np.nan]


def pairs(dtype, spread):
    """Every pair of special numbers, and then random ones up to 2 to the `spread`."""
    count = len(SPECIAL)
    grid = np.meshgrid(SPECIAL, SPECIAL)
    sizes = 2.0 ** RANDOM.integers(-spread, spread, (2, 45, count))
    return np.concatenate([grid, RANDOM.standard_normal(sizes.shape) * sizes], 1).astype(dtype)


@pytest.fixture
def both(cli, tmp_path, monkeypatch):
    """Runs one node a result. Returns the target's results, the interpreter's, and the kernels."""
    monkeypatch.setenv("CXX", cached_compiler())

    def run(target, nodes, **inputs):
        names = re.findall(r"(\w+) = (?!Constant)[A-Z]", nodes)
        onnx.save(build(nodes, inputs, opset=21, outputs=" ".join(names)), tmp_path / "model.onnx")
        np.savez(tmp_path / "in.npz", **inputs)
        words = ["run", tmp_path / "model.onnx", "--inputs", tmp_path / "in.npz", "--save"]
        chip = ["--device", device_of(target), "--target", target, "--dump-ir", tmp_path / "ir"]
        cli(*words, tmp_path / "got.npz", *chip)
        cli(*words, tmp_path / "wanted.npz", "--device", "reference")
        (kernels,) = (tmp_path / "ir").glob("*kernels-*")
        return np.load(tmp_path / "got.npz"), np.load(tmp_path / "wanted.npz"), kernels.read_text()

    return run


@pytest.mark.parametrize("target", ["bang:mtp_270", BANG, "bang:mtp_592", ASCEND])
def test_vector_instructions_are_exact(both, target):
    x, z = pairs(np.float32, 40)
    nodes = """
        larger = Max(x, z)  smaller = Min(x, z)  relu = Relu(x)  quotient = Div(x, z)
        less = Less(x, z)  same = Equal(x, z)  either = Or(less, same)  other = Not(either)
        chosen = Where(other, x, z)  whole = Round(x)  ceiling = Ceil(x)  flipped = Transpose(x)
        half = Cast<to = 10>(x)  widened = Cast<to = 1>(h)  word = Cast<to = 6>(x)
        byte = Cast<to = 3>(x)  number = Cast<to = 1>(u)  masked = Where(c, x, z)
        most = ReduceMax<keepdims = 0>(x, last)  least = ReduceMin<keepdims = 0>(x, last)"""
    nodes = "last = Constant<value_ints = [1]>()" + nodes
    with np.errstate(over="ignore"):
        narrow = {"h": z.astype(np.float16), "u": RANDOM.integers(0, 256, x.shape, np.uint8)}
    got, wanted, kernels = both(target, nodes, x=x, z=z, c=x > 1, **narrow)
    for name in set(wanted) - {"quotient"}:
        np.testing.assert_array_equal(got[name], wanted[name], name)
    # An expanded quotient may be an ulp off near the ends of the range, and all but at a tie, as it
    # is where the divisor's digits are all ones.
    size = abs(wanted["quotient"])
    moderate = (size < 1e30) & (size > 1e-25) & (abs(x) > 1e-25) & (z != 2**23 - 0.5)
    np.testing.assert_array_equal(got["quotient"][moderate], wanted["quotient"][moderate])
    np.testing.assert_allclose(got["quotient"], wanted["quotient"], rtol=3e-7, atol=3e-45)
    assert ("for (int l = 0" in kernels) == (target == "bang:mtp_270")


def test_the_scalar_units_own_functions(both):
    x, z = pairs(np.float32, 6)
    x[-1] = 10.0 ** RANDOM.uniform(0, 38, x.shape[1])
    functions = ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh"]
    functions += ["Atanh", "Softplus", "Exp", "Log", "Sqrt", "Floor", "Round"]
    nodes = " ".join(f"{name.lower()}_ = {name}(x)" for name in functions)
    nodes += " power = Pow(x, z)  rest = Mod<fmod = 1>(x, z)"
    got, wanted, _ = both("bang:mtp_270", nodes, x=x, z=z)
    for name in wanted:
        rtol = 0 if name in ("sqrt_", "floor_", "round_", "rest") else 1e-6
        np.testing.assert_allclose(
            got[name], wanted[name], 2e-5 if name == "power" else rtol, 1e-37, err_msg=name
        )


def test_float64_and_unsigned_casts_are_done_in_integers(both):
    x, z = pairs(np.float64, 1020)
    z[-10:] = x[-10:] * RANDOM.uniform(-2, 2, z[-10:].shape)
    x[-20:-10] = RANDOM.standard_normal(x[-10:].shape) * 1e4
    nodes = """
        sum = Add(x, z)  difference = Sub(x, z)  product = Mul(x, z)  quotient = Div(x, z)
        rest = Mod<fmod = 1>(x, z)  root = Sqrt(x)  whole = Round(x)  below = Floor(x)
        less = Less(x, z)  larger = Max(x, z)  single = Cast<to = 1>(x)  long = Cast<to = 7>(x)
        word = Cast<to = 6>(x)  natural = Cast<to = 13>(single)  wide = Cast<to = 11>(single)
        number = Cast<to = 1>(u)  exact = Cast<to = 11>(u)  most = ReduceMax(z)"""
    u = RANDOM.integers(0, 2**64, x.shape, np.uint64)
    got, wanted, _ = both(ASCEND, nodes, x=x, z=z, u=u)
    for name in wanted:
        np.testing.assert_array_equal(got[name], wanted[name], name)


def test_a_function_of_float64_is_refused_by_name(cli, tmp_path):
    onnx.save(build("y = Exp(x)", {"x": np.ones(4)}, opset=21), tmp_path / "model.onnx")
    done = cli("compile", tmp_path / "model.onnx", "--target", ASCEND, status=2)
    assert "exp of a float64" in done.stderr
