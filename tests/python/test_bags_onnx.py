"""Embedding bags in ONNX: the loops of PyTorch's exporters, narrow tables and one-hot products."""

import numpy as np
import onnx
import pytest

from bag_graphs import library_calls, load_with_graph, random_table
from onnx_models import assert_same, build, runtime_results

ROWS = 1500
BAG_LENGTHS = [[3, 0, 1, 70, 0, 32, 33], [0, 0], [5], [2] * 300]
CONSTANTS = {
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "far": np.int64([2**63 - 1]),
    "yes": np.bool_(True),
}

# As the TorchScript exporter writes it.
STACKING_LOOP = """
    n = Shape(ids)  all = Concat<axis=0>(offsets, n)  ends = Slice(all, one, far)
    count = Size(ends)
    y = Loop(count, yes) <body = step (int64 b, bool go) => (bool again, pooled) {{
        s = Gather(all, b)  e = Gather(ends, b)
        start = Unsqueeze(s, zero)  end = Unsqueeze(e, zero)
        own = Slice(ids, start, end, zero)  rows = Gather(table, own)
        {pool}
        again = Identity(yes)
    }}>"""
SUM = "pooled = ReduceSum<keepdims=0>(rows, zero)"
POOLS = {
    "sum": SUM,
    "mean": "pooled = ReduceMean<keepdims=0>(rows, zero)",
    "max": "pooled = ReduceMax<keepdims=0>(rows, zero)",
    "weighted": """w = Slice(weights, start, end, zero)  column = Unsqueeze(w, one)
        terms = Mul(rows, column)  pooled = ReduceSum<keepdims=0>(terms, zero)""",
    "squares": "terms = Mul(rows, rows)  pooled = ReduceSum<keepdims=0>(terms, zero)",
}

# As torch.export writes it.
COLLECTING_LOOP = """
    rows = Gather(table, ids)  n = Shape(ids)  all = Concat<axis=0>(offsets, n)
    count = Size(offsets)  none = SequenceEmpty()  first = Constant<value_int=0>()
    enter = Less(first, count)
    list, last = Loop("", enter, none, first) <body = step (int64 t, bool go, so_far, int64 b)
            => (bool again, more, int64 next) {
        at = Reshape(b, one)  after = Add(at, one)  beyond = Add(after, one)
        start = Slice(all, at, after)  end = Slice(all, after, beyond)
        is_empty = Equal(start, end)
        pooled = If(is_empty) <
            then_branch = empty () => (float[1, ?] z) { z = Identity(zeros) },
            else_branch = full () => (float[1, ?] sum) {
                own = Slice(rows, start, end)  sum = ReduceSum(own, zero)
            }>
        more = SequenceInsert(so_far, pooled)
        step = Constant<value_int=1>()  next = Add(b, step)  again = Less(next, count)
    }>
    y = ConcatFromSequence<axis=0>(list)"""


def bags_of(lengths, weighted=False):
    rng = np.random.default_rng(len(lengths))
    lengths = np.int64(lengths)
    request = {"ids": rng.integers(0, ROWS, lengths.sum()), "offsets": lengths.cumsum() - lengths}
    if weighted:
        request["weights"] = rng.standard_normal(lengths.sum(), np.float32)
    return request


def save(folder, nodes, example, constants, outputs="y"):
    axes = {name: [f"{name}_{k}" for k in range(a.ndim)] for name, a in example.items()}
    constants = {name: a for name, a in {**CONSTANTS, **constants}.items() if name in nodes}
    model = build(nodes, example, constants, opset=19, open_axes=axes, outputs=outputs)
    onnx.save(model, folder / "model.onnx")
    return model, folder / "model.onnx"


def save_loop(folder, nodes, table, weighted=False, **constants):
    constants = {"table": table, "zeros": np.zeros((1, table.shape[1]), np.float32), **constants}
    return save(folder, nodes, bags_of([1], weighted), constants)


def exact_sums(table, request):
    bags = np.split(request["ids"], request["offsets"][1:])
    return np.stack([table[ids].astype(np.float64).sum(0) for ids in bags]).astype(np.float32)


@pytest.mark.parametrize("pool", POOLS)
def test_a_stacking_loop_becomes_bags(tilewright, tmp_path, pool):
    weighted = pool == "weighted"
    table = random_table(ROWS, 87)
    table[7, 3], table[8, 80] = np.nan, np.inf
    _, path = save_loop(tmp_path, STACKING_LOOP.format(pool=POOLS[pool]), table, weighted)
    model, graph = load_with_graph(tilewright, path, tmp_path)
    assert library_calls(graph) == ["pool_bags"] and "= loop" not in graph
    reference = tilewright.load(path, device="reference")
    for lengths in [*BAG_LENGTHS, []]:
        request = bags_of(lengths, weighted)
        request["ids"][:6] = [7, -1, 9, 10, 8, 7][: len(request["ids"])]
        assert_same([model.run(request)["y"]], [reference.run(request)["y"]], atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"opt_level": 0}, {"device": "reference"}])
def test_a_collecting_loop_matches_the_runtime(tilewright, tmp_path, options):
    source, path = save_loop(tmp_path, COLLECTING_LOOP, random_table(ROWS, 20))
    model = tilewright.load(path, **options)
    for request in map(bags_of, BAG_LENGTHS):
        assert_same([model.run(request)["y"]], runtime_results(source, request), atol=1e-5)
    assert model.run(bags_of([]))["y"].shape == (0, 20)


@pytest.fixture(scope="module", params=["stacking", "collecting"])
def summing(request, tilewright, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bags")
    nodes = STACKING_LOOP.format(pool=SUM) if request.param == "stacking" else COLLECTING_LOOP
    table = random_table(ROWS, 64) + 2
    path = save_loop(folder, nodes, table)[1]
    model, graph = load_with_graph(tilewright, path, folder)
    assert library_calls(graph) == ["pool_bags"] and "= loop" not in graph
    return model, table, path


def test_requests_are_served_by_the_graph_with_bags(tilewright, summing):
    """A small model compiles its other variants too, unless it is asked to dump its IR."""
    with pytest.raises(tilewright.Error, match="row 1 of input 'offsets'"):
        tilewright.load(summing[2]).run({"ids": np.arange(3), "offsets": np.int64([0, 2, 1])})


def test_a_long_bag_keeps_its_digits(summing):
    model, table, _ = summing
    request = bags_of([1, 200_000, 0])
    np.testing.assert_allclose(model.run(request)["y"], exact_sums(table, request), rtol=2e-7)


@pytest.mark.parametrize(
    ("ids", "offsets", "message"),
    [
        ([1, 2, ROWS], [0, 1, 1], f"row 2 of input 'ids', index {ROWS} at position 2 is outside"),
        ([-ROWS - 1, 2], [0, 1], f"row 0 of input 'ids', index {-ROWS - 1} at position 0"),
        ([1, 2, 3], [0, 2, 1], "row 1 of input 'offsets', the bag runs from offset 2 to 1"),
        ([1, 2, 3], [0, 4], "row 0 of input 'offsets', the bag runs from offset 0 to 4"),
        ([1, 2, 3], [-(2**63), 1], "row 0 of input 'offsets', the bag runs from offset -9"),
    ],
)
def test_errors_name_the_input_and_the_row(tilewright, summing, ids, offsets, message):
    model, table, _ = summing
    with pytest.raises(tilewright.Error, match=message):
        model.run({"ids": np.int64(ids), "offsets": np.int64(offsets)})
    request = bags_of([2, 1])
    assert_same([model.run(request)["y"]], [exact_sums(table, request)])


def test_bags_survive_a_twm_file(tilewright, summing, tmp_path):
    model, _, path = summing
    tilewright.load(path).save(tmp_path / "model.twm")
    request = bags_of(BAG_LENGTHS[0])
    saved = tilewright.load(tmp_path / "model.twm")
    np.testing.assert_array_equal(saved.run(request)["y"], model.run(request)["y"])


@pytest.mark.parametrize("device", ["cuda", "mlu-sim"])
def test_other_back_ends_run_bags(tilewright, fake, tmp_path, device):
    table = random_table(ROWS, 8)
    path = save_loop(tmp_path, STACKING_LOOP.format(pool=POOLS["mean"]), table)[1]
    request = bags_of([3, 1, 40])
    got = tilewright.load(path, device=device).run(request)["y"]
    assert_same([got], [exact_sums(table, request) / np.float32([[3], [1], [40]])])


def test_bounds_that_are_not_offsets_are_clamped(tilewright, tmp_path):
    nodes = STACKING_LOOP.format(pool=SUM).replace("Slice(all, one, far)", "Add(offsets, three)")
    source, path = save_loop(tmp_path, nodes, random_table(ROWS, 5), three=np.int64(3))
    model, graph = load_with_graph(tilewright, path, tmp_path)
    assert library_calls(graph) == ["pool_bags"]
    request = {"ids": np.arange(9), "offsets": np.int64([4, 0, -5, -2, 8, 20, -30])}
    assert_same([model.run(request)["y"]], runtime_results(source, request))


def test_a_loop_that_carries_its_sums_stays(tilewright, tmp_path):
    nodes = STACKING_LOOP.format(pool=SUM + " total = Add(so_far, pooled) out = Identity(total)")
    nodes = nodes.replace("y = Loop(count, yes)", "last, y = Loop(count, yes, zeros)")
    nodes = nodes.replace("go) => (bool again, pooled)", "go, so_far) => (bool again, total, out)")
    source, path = save_loop(tmp_path, nodes, random_table(ROWS, 5))
    request = bags_of([2, 0, 3])
    assert_same([tilewright.load(path).run(request)["y"]], runtime_results(source, request))


def narrow_tables():
    rng = np.random.default_rng(1)
    scales = rng.uniform(0.01, 0.02, ROWS).astype(np.float32)
    levels = rng.integers(0, 256, (ROWS, 87)).astype(np.uint8)
    # Every half, so subnormal ones and NaN too.
    halves = rng.permutation(np.arange(ROWS * 87) % 2**16).astype(np.uint16).view(np.float16)
    bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    widen = "table = Cast<to=1>(q)"
    return {
        "float16": (widen, {"q": halves.reshape(ROWS, 87)}),
        "bfloat16": (widen, {"q": random_table(ROWS, 87).astype(bfloat16)}),
        "int8": (
            "table = DequantizeLinear<axis=0>(q, scales)",
            {"q": levels.view(np.int8), "scales": scales},
        ),
        "uint8 with zero points": (
            "table = DequantizeLinear<axis=0>(q, scales, points)",
            {"q": levels, "scales": scales, "points": levels[:, 0]},
        ),
        "uint8 with biases": (
            "wide = Cast<to=1>(q)  scaled = Mul(wide, scales)  table = Add(scaled, biases)",
            {"q": levels, "scales": scales[:, None], "biases": -scales[:, None] * 99},
        ),
    }


@pytest.mark.parametrize("form", narrow_tables())
def test_narrow_tables_are_never_widened(tilewright, tmp_path, form):
    decode, constants = narrow_tables()[form]
    nodes = decode + STACKING_LOOP.format(pool=POOLS["weighted"])
    path = save(tmp_path, nodes, bags_of([1], True), constants)[1]
    model, graph = load_with_graph(tilewright, path, tmp_path)
    assert f"uint8[{constants['q'].nbytes}]" in graph and f"float32[{ROWS},87]" not in graph
    reference = tilewright.load(path, device="reference")
    # A bag of one row has no sum to reorder.
    each = {"ids": np.arange(ROWS), "offsets": np.arange(ROWS), "weights": random_table(1, ROWS)[0]}
    np.testing.assert_array_equal(model.run(each)["y"], reference.run(each)["y"])
    with pytest.raises(tilewright.Error, match="row 1 of input 'ids'"):
        model.run({**each, "ids": np.where(each["ids"] == 1, 10**9, each["ids"])})


HOT_ROWS = {
    "one": "first = Gather<axis=1>(ids, origin)  hot = OneHot(first, depth, levels)",
    "counts": "each = OneHot(ids, depth, levels)  hot = ReduceSum<keepdims=0>(each, one)",
    "any": "each = OneHot(ids, depth, levels)  hot = ReduceMax<keepdims=0>(each, one)",
}


@pytest.mark.parametrize("odd_weight", [0.0, np.inf])
@pytest.mark.parametrize("form", HOT_ROWS)
def test_products_with_hot_rows(tilewright, tmp_path, form, odd_weight):
    weights = random_table(3 + 200 + 3, 5)
    weights[50, 1] = odd_weight
    constants = {"depth": np.int64(200), "levels": np.float32([0, 1]), "origin": np.int64(0)}
    nodes = HOT_ROWS[form] + " wide = Concat<axis=1>(x, hot, x)  y = MatMul(wide, weights)"
    ids = np.int64([[47, 47, 3], [-1, 199, 5], [200, -201, 2**40], [0, 1, 0]])
    request = {"ids": ids, "x": random_table(4, 3)}
    source = build(
        nodes,
        request,
        {**constants, "weights": weights, "one": CONSTANTS["one"]},
        opset=19,
        open_axes={"ids": ["N", "T"], "x": ["N", 3]},
    )
    onnx.save(source, tmp_path / "model.onnx")
    model, graph = load_with_graph(tilewright, tmp_path / "model.onnx", tmp_path)
    assert ("[N,206]" in graph) == bool(odd_weight)
    reference = tilewright.load(tmp_path / "model.onnx", device="reference")
    requests = [request, {name: a[:0] for name, a in request.items()}]
    if form != "one":
        requests.append({**request, "ids": ids[:, :0]})
    for sent in requests:
        assert_same([model.run(sent)["y"]], [reference.run(sent)["y"]], atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_both_of_pytorchs_exporters(tilewright, tmp_path, dynamo):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    table = torch.from_numpy(random_table(ROWS, 12))

    class Bags(torch.nn.Module):
        def forward(self, ids, offsets, weights, splits):
            pool = torch.nn.functional.embedding_bag
            return (
                *(pool(ids, table, offsets, mode=mode) for mode in ("sum", "mean", "max")),
                pool(ids, table, offsets, mode="sum", per_sample_weights=weights),
                *(
                    pool(ids, table, splits, mode=mode, include_last_offset=True)
                    for mode in ("sum", "mean", "max")
                ),
            )

    def request_of(lengths):
        request = bags_of(lengths, weighted=True)
        return {**request, "splits": np.append(request["offsets"], len(request["ids"]))}

    example = request_of([2, 3, 1])
    sizes = {"ids": "n", "offsets": "batch", "weights": "n", "splits": "fences"}
    axes = {name: {0: size} for name, size in sizes.items()}
    torch.onnx.export(
        Bags().eval(),
        tuple(map(torch.from_numpy, example.values())),
        tmp_path / "model.onnx",
        input_names=list(example),
        dynamo=dynamo,
        verbose=False,
        **{"dynamic_shapes" if dynamo else "dynamic_axes": axes},
    )
    model, graph = load_with_graph(tilewright, tmp_path / "model.onnx", tmp_path)
    assert "= loop" not in graph
    # The older exporter's mean and maximum of an empty bag are not PyTorch's zeros.
    for lengths in BAG_LENGTHS if dynamo else [[3, 1, 70], [5]]:
        request = request_of(lengths)
        expected = Bags()(*map(torch.from_numpy, request.values()))
        assert_same(list(model.run(request).values()), [y.numpy() for y in expected], atol=1e-5)
