"""Builds small ONNX models from text, and runs them here and in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

MICROSOFT = '"com.microsoft" : 1'


def build(nodes, inputs, constants=None, *, opset, outputs="y", open_axes=None, functions=""):
    """`nodes` is in ONNX's text syntax. `open_axes` names the open sizes of some inputs."""
    declared = ", ".join(outputs.split())
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : {opset}, {MICROSOFT}, "local" : 1]>\n'
        f"case () => ({declared}) {{ {nodes} }}\n{functions}"
    )
    for name, array in inputs.items():
        shape = (open_axes or {}).get(name, array.shape)
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
    for name, array in (constants or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def runtime_results(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_same(results, expected, atol=1e-4):
    for got, wanted in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=atol)
        else:
            np.testing.assert_array_equal(got, wanted)
