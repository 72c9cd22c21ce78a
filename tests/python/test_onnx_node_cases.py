"""ONNX's own node tests: each passes or is refused clearly, and none gives a wrong answer."""

import re
from types import SimpleNamespace

import ml_dtypes
import pytest

import onnx_models
import onnx_node_cases

# Cases whose stored answer does not follow from their graph. They never count as passed. Instead
# each must agree with ONNX Runtime, within the tolerance of the traps.
DISPUTED = {
    r"logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?": (
        "the graph takes log(1 + tiny), which is 0, but the answer is that of log1p"
    ),
    r"dft_inverse(_opset19)?": "the answer holds 2e-7 of NumPy's rounding noise where 0 is exact",
    r"attention_4d_causal_fp16_expanded": "the answer rounds to float16 inside the softmax",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the answer counts cells past the padding, which other cases and the runtimes do not"
    ),
}


@pytest.fixture(scope="module")
def cases():
    return onnx_node_cases.all_cases()


def with_runtime_answers(case):
    model = type(case.model)()
    model.CopyFrom(case.model)
    model.ir_version = min(model.ir_version, 10)
    model.opset_import[0].version = min(model.opset_import[0].version, 23)
    names = [info.name for info in model.graph.input]
    data_sets = [
        (inputs, onnx_models.runtime_results(model, dict(zip(names, inputs, strict=True))))
        for inputs, _ in case.data_sets
    ]
    return SimpleNamespace(data_sets=data_sets, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("device", ["REFERENCE", "CPU"])
def test_node_cases(cases, tilewright, device):
    from tilewright import onnx_backend

    passed = 0
    wrong = {}
    for case in cases:
        disputed = any(re.fullmatch("test_" + pattern, case.name) for pattern in DISPUTED)
        try:
            prepared = onnx_backend.prepare(case.model, device, threads=1)
            onnx_node_cases.check(prepared, with_runtime_answers(case) if disputed else case)
            passed += onnx_node_cases.is_counted(case) and not disputed
        except tilewright.Error as error:
            if "\n  fix: " not in str(error):
                wrong[case.name] = str(error)
        except AssertionError as error:
            wrong[case.name] = str(error)[:300]
    assert not wrong
    assert passed >= 0.97 * sum(map(onnx_node_cases.is_counted, cases))


@pytest.mark.parametrize("device", ["REFERENCE", "CPU"])
def test_cases_of_narrow_types(cases, tilewright, device):
    """No input or output may be of such a type, so these run between constants and casts."""
    from tilewright import onnx_backend

    passed = 0
    wrong = {}
    for case in cases:
        for wide in onnx_node_cases.with_wide_ends(case):
            if target := re.match(r"test_cast(?:like)?_FLOAT(?:16)?_to_(U?INT[24])", case.name):
                # Cast leaves a float that is out of range undefined. The answer has 0 for it.
                limits, fed = ml_dtypes.iinfo(target[1].lower()), wide.data_sets[0][0]
                x = onnx_node_cases.as_array(fed[0])
                fed[0] = x * ((limits.min <= x) & (x <= limits.max))
            try:
                onnx_node_cases.check(onnx_backend.prepare(wide.model, device, threads=1), wide)
                passed += 1
            except (tilewright.Error, AssertionError) as error:
                wrong[case.name] = str(error)[:300]
    assert not wrong
    assert passed >= 160
