"""One user's row broadcast against N items, by a model that leaves both batches open."""

from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper

from case_files import write_request, write_summary

WIDTH, MOST_ITEMS = 64, 100
MODEL = f"""
<ir_version: 10, opset_import: ["" : 17]>
user_items (float[users, {WIDTH}] user, float[count, {WIDTH}] items) => (float[?, {WIDTH}] y) {{
    joined = Add(user, items)
    dense = Gemm(joined, kernel, bias)
    y = Relu(dense)
}}
"""


def user_items(folder: Path) -> None:
    rng = np.random.default_rng(8)
    kernel, bias, user, items = (
        rng.standard_normal(shape, np.float32)
        for shape in ((WIDTH, WIDTH), (WIDTH,), (1, WIDTH), (MOST_ITEMS, WIDTH))
    )
    kernel /= WIDTH**0.5
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(numpy_helper.from_array(kernel, "kernel"))
    model.graph.initializer.append(numpy_helper.from_array(bias, "bias"))
    onnx.save(model, folder / "model.onnx")
    expected = np.maximum((user + items) @ kernel + bias, 0)
    write_request(folder, f"b{MOST_ITEMS}", {"user": user, "items": items}, {"y": expected})
    write_summary(folder, batch_range=[2, MOST_ITEMS])
