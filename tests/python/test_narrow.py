"""Quantised and half-precision models through the tools, and the instructions that they get."""

import json
import platform
import re

import numpy as np
import onnx
import pytest

from onnx_models import assert_same, build, runtime_results

RANDOM = np.random.default_rng(16)
DEPTH, COLUMNS = 256, 128
FLOATS = {"x": RANDOM.standard_normal((70, DEPTH), np.float32)}
BYTES = {"x": RANDOM.integers(0, 256, (70, DEPTH), np.uint8)}
LEVELS = RANDOM.integers(-128, 128, (DEPTH, COLUMNS), np.int8)
SCALES = RANDOM.uniform(0.001, 0.002, COLUMNS).astype(np.float32)

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")


def saved(folder, nodes, inputs, constants):
    model = build(
        nodes, inputs, constants, opset=21, open_axes={"x": ["N", *inputs["x"].shape[1:]]}
    )
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def integer_model(folder):
    return saved(folder, "y = MatMulInteger(x, w)", BYTES, {"w": LEVELS})


def float_model(folder):
    return saved(folder, "y = MatMul(x, w)", FLOATS, {"w": LEVELS * SCALES})


def qdq_model(folder):
    nodes = """
        q = QuantizeLinear(x, s, z)
        a = DequantizeLinear(q, s, z)
        b = DequantizeLinear(w, scales)
        y = MatMul(a, b)
    """
    constants = {"w": LEVELS, "scales": SCALES, "s": np.float32(0.03), "z": np.uint8(120)}
    return saved(folder, nodes, FLOATS, constants)


def weights_only_model(folder):
    nodes = "b = DequantizeLinear(w, scales)\n y = MatMul(x, b)"
    return saved(folder, nodes, FLOATS, {"w": LEVELS, "scales": SCALES})


@pytest.mark.parametrize(
    ("make", "target", "precision", "instructions"),
    [
        (integer_model, "x86-64", "f32", ["pmaddwd"]),
        (integer_model, "x86-64-v3", "f32", ["vpmaddwd"]),
        (integer_model, "x86-64-v3+avxvnni", "f32", ["{vex}\tvpdpbusd"]),
        (integer_model, "x86-64-v4+avx512vnni", "f32", ["vpdpbusd"]),
        (integer_model, "x86-64-v4+amx-int8", "f32", ["ldtilecfg", "tdpbusd", "tilerelease"]),
        (integer_model, "aarch64", "f32", ["smull"]),
        (integer_model, "aarch64+dotprod", "f32", ["sdot"]),
        (integer_model, "aarch64+i8mm", "f32", ["smmla", "sdot"]),
        (float_model, "x86-64-v4+avx512bf16", "bf16", ["vdpbf16ps"]),
        (float_model, "x86-64-v4+amx-bf16", "bf16", ["tdpbf16ps", "vdpbf16ps"]),
        (float_model, "x86-64-v4+amx-bf16", "f32", ["tdpbf16ps", "vfmadd231ps"]),
    ],
)
def test_each_target_gets_its_instructions(cli, tmp_path, make, target, precision, instructions):
    options = ["--target", f"cpu:{target}", "--precision", precision, "--dump-ir", tmp_path / "ir"]
    cli("compile", make(tmp_path), *options)
    assembly = next((tmp_path / "ir").glob("*native*")).read_text()
    assert [name for name in instructions if f"\n\t{name}" not in assembly] == []
    assert "pmaddubsw" not in assembly


@on_x86
def test_a_compiled_file_needs_only_the_extensions_that_it_uses(cli, tmp_path):
    def needs(model):
        cli("compile", model, "--target", "cpu:x86-64-v4+amx-int8", "-o", tmp_path / "m.twm")
        return re.search("compiled for '(.*?)'", cli("inspect", tmp_path / "m.twm").stdout)[1]

    assert needs(float_model(tmp_path)) == "cpu:x86-64-v4"
    assert needs(integer_model(tmp_path)) == "cpu:x86-64-v4+avx512vnni+amx-int8"
    again = cli("compile", tmp_path / "m.twm", "--target", "cpu:x86-64-v4+amx-int8")
    assert "again" not in again.stderr


def test_a_file_for_absent_instructions_is_compiled_again(tilewright, cli, tmp_path):
    present = cli("devices").stdout
    candidates = ["x86-64-v3+avxvnni", "x86-64-v4+amx-int8", "aarch64+i8mm"]
    base, _, _ = re.search(r"cpu:(\S+)", present)[1].partition("+")
    target = next(
        (t for t in candidates if t.startswith(f"{base}+") and t[len(base) :] not in present),
        "aarch64+i8mm" if base != "aarch64" else candidates[0],
    )
    cli("compile", integer_model(tmp_path), "--target", f"cpu:{target}", "-o", tmp_path / "m.twm")
    with pytest.warns(UserWarning, match="holds code for cpu:.*compiling it again"):
        got = tilewright.load(tmp_path / "m.twm").run(BYTES)["y"]
    assert np.array_equal(got, BYTES["x"].astype(np.int32) @ LEVELS.astype(np.int32))


def test_an_unknown_extension_is_refused(cli, tmp_path):
    done = cli("compile", float_model(tmp_path), "--target", "cpu:x86-64-v3+amx-int8", status=2)
    assert "cpu:x86-64-v3 has no extension 'amx-int8'" in done.stderr
    assert "+avxvnni" in done.stderr


@on_x86
def test_bfloat16_is_asked_for_and_needs_instructions(tilewright, tmp_path):
    path = float_model(tmp_path)
    exact = FLOATS["x"].astype(np.float64) @ (LEVELS * SCALES)

    def error(**options):
        got = tilewright.load(path, **options).run(FLOATS)["y"]
        return np.linalg.norm(got - exact) / np.linalg.norm(exact)

    amx = "cpu:x86-64+amx-bf16+emulated"
    assert error(target=amx) <= error(target="cpu:x86-64") < 1e-6
    assert 1e-3 < error(target=amx, precision="bf16") < 4e-3
    with pytest.warns(UserWarning, match="no bfloat16 instructions"):
        assert error(target="cpu:x86-64", precision="bf16") < 1e-6


@pytest.mark.parametrize("make", [qdq_model, weights_only_model])
def test_the_tools_take_quantised_models(tilewright, cli, tmp_path, make):
    path = make(tmp_path)
    np.savez(tmp_path / "in.npz", **FLOATS)
    expected = runtime_results(onnx.load(path), FLOATS)
    untuned = tilewright.load(path).run(FLOATS)["y"]
    assert_same([untuned], expected)
    assert tilewright.verify(path, inputs=FLOATS)["ok"]
    assert_same([tilewright.load(path, memory_budget="1MB").run(FLOATS)["y"]], expected)
    database = tmp_path / "tuned.db"
    cli("tune", path, "--inputs", tmp_path / "in.npz", "--budget", 2, "--tuning-db", database)
    assert np.array_equal(tilewright.load(path, tuning_db=database).run(FLOATS)["y"], untuned)


@on_x86
def test_an_integer_product_has_its_own_roofline(cli, tmp_path):
    options = ["--target", "cpu:x86-64", "--batch", 70, "--json", tmp_path / "profile.json"]
    cli("profile", qdq_model(tmp_path), *options)
    profile = json.loads((tmp_path / "profile.json").read_text())
    product = next(kernel for kernel in profile["kernels"] if kernel["op"] == "MatMul")
    assert product["flops"] >= 2 * 70 * DEPTH * COLUMNS
    assert product["peak_gflops"] == pytest.approx(1.6 * profile["roofline"]["peak_gflops"])


def test_a_quantised_table_is_never_expanded(tilewright, tmp_path):
    table = RANDOM.integers(-128, 128, (20000, 64), np.int8)
    ids = {"x": RANDOM.integers(0, len(table), 50)}
    nodes = "t = DequantizeLinear(table, s)\n y = Gather(t, x)"
    model = tilewright.load(saved(tmp_path, nodes, ids, {"table": table, "s": np.float32(0.5)}))
    assert np.array_equal(model.run(ids)["y"], table[ids["x"]] * np.float32(0.5))
    with pytest.raises(tilewright.Error, match="index 20000"):
        model.run({"x": np.array([20000])})
    model.save(tmp_path / "m.twm")
    assert (tmp_path / "m.twm").stat().st_size < 1.1 * table.nbytes
    assert (
        tilewright.bench(tmp_path / "m.twm", inputs=ids)["results"][0]["arena_bytes"] < table.nbytes
    )


def test_an_infinite_scale_gives_nan(tilewright, tmp_path):
    nodes = """
        levels = DequantizeLinear(x, one, zero)
        a = Mul(levels, gain)
        b = DequantizeLinear(w, scales)
        y = MatMul(a, b)
    """
    inputs = {"x": BYTES["x"][:2], "gain": np.float32([[np.inf], [2]])}
    constants = {"w": LEVELS, "scales": SCALES, "one": np.float32(1), "zero": np.uint8(128)}
    got = tilewright.load(saved(tmp_path, nodes, inputs, constants)).run(inputs)["y"]
    assert np.isnan(got[0]).all()
    assert np.isfinite(got[1]).all()
