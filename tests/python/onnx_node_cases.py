"""ONNX's own node tests: which of them count towards the pass rate, and how one is checked."""

import re
import warnings
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import TensorProto

COUNTED_TYPES = {
    getattr(TensorProto, name)
    for name in [
        *("BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
        *("FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"),
    ]
}
NARROW_TYPES = range(TensorProto.FLOAT8E4M3FN, TensorProto.INT2 + 1)
UNCOUNTED_OPERATORS = re.compile("Sequence(?!$)|(To|From)Sequence|Optional|Random|Bernoulli|Image")
RANDOM_CASES = re.compile("test_(bernoulli|random|multinomial|training_dropout(?!_zero_ratio))")
UNCOUNTED_DOMAINS = ("ai.onnx.ml", "ai.onnx.preview.training")


def all_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def is_counted(case):
    """False for strings, containers, training, randomness, images, and unusual number types."""
    graph = case.model.graph
    types = [info.type.tensor_type.elem_type for info in [*graph.input, *graph.output]]
    return (
        COUNTED_TYPES.issuperset(types)
        and not any(UNCOUNTED_OPERATORS.search(node.op_type) for node in graph.node)
        and not any(node.domain in UNCOUNTED_DOMAINS for node in graph.node)
        and "training_dropout" not in case.name
    )


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def with_wide_ends(case):
    """The case for each data set, with its narrow inputs as initializers and its narrow outputs
    cast to float32. Nothing if it has neither."""
    ends = [*case.model.graph.input, *case.model.graph.output]
    narrow = {info.name for info in ends if info.type.tensor_type.elem_type in NARROW_TYPES}
    for inputs, outputs in case.data_sets if narrow else []:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        graph, fed, expected = model.graph, [], []
        for info, value in zip(list(graph.input), inputs, strict=True):
            if info.name in narrow:
                graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), info.name))
                graph.input.remove(info)
            else:
                fed.append(value)
        for info, value in zip(graph.output, outputs, strict=True):
            expected.append(as_array(value).astype(np.float32) if info.name in narrow else value)
            if info.name in narrow:
                wide = info.name + "_wide"
                graph.node.append(onnx.helper.make_node("Cast", [info.name], [wide], to=1))
                info.name, info.type.tensor_type.elem_type = wide, TensorProto.FLOAT
        yield SimpleNamespace(
            model=model, data_sets=[(fed, expected)], rtol=case.rtol, atol=case.atol
        )


def tensor_pairs(results, outputs):
    for got, output in zip(results, outputs, strict=True):
        if isinstance(got, list):
            yield from zip(got, output, strict=True)
        else:
            yield got, output


def check(prepared, case):
    """Compares within the case's own tolerance, as ONNX's runner does. Random values cannot be."""
    for inputs, outputs in case.data_sets:
        results = prepared.run([as_array(value) for value in inputs])
        for got, output in tensor_pairs(results, outputs):
            expected = np.asarray(as_array(output))
            assert got.shape == expected.shape, f"shape {got.shape}, not {expected.shape}"
            if expected.dtype.kind in "OSU":
                assert got.tolist() == expected.tolist()
                continue
            assert got.dtype == expected.dtype, f"type {got.dtype}, not {expected.dtype}"
            if RANDOM_CASES.match(getattr(case, "name", "")):
                continue
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(got, expected)
            elif expected.dtype.name == "bfloat16":
                wide = (got.astype(np.float32), expected.astype(np.float32))
                np.testing.assert_allclose(*wide, rtol=max(case.rtol, 2**-6), atol=case.atol)
            else:
                np.testing.assert_allclose(got, expected, rtol=case.rtol, atol=case.atol)
