"""Models for the tests of the command and the package."""

from pathlib import Path

import numpy as np
import onnx.parser

BAD_INPUTS = Path(__file__).resolve().parents[1] / "bad-inputs"
GOOD = BAD_INPUTS / "good.pb"
GOOD_INPUTS = BAD_INPUTS / "inputs-good.npz"


def good_inputs():
    with np.load(GOOD_INPUTS) as archive:
        return dict(archive)


def assert_good_score(outputs):
    expected = np.load(BAD_INPUTS / "expected-good.npz")["score"]
    np.testing.assert_allclose(outputs["score"], expected, rtol=1e-4, atol=1e-6)


def onnx_file(folder, graph):
    """Write a graph, given in ONNX's text syntax."""
    path = folder / "model.onnx"
    onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + graph), path)
    return path


def identity_file(folder, element="float", shape="[N, 2]"):
    return onnx_file(folder, f"g ({element}{shape} x) => ({element}{shape} y) {{y = Identity(x)}}")


def unranked_file(folder):
    """A text GraphDef that squares a float32 tensor of unknown rank."""
    path = folder / "model.pbtxt"
    path.write_text("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "y" op: "Square" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
        versions { producer: 1000 }
    """)
    return path
