"""Write benchmark models with their inputs and reference outputs.

Each workload becomes a folder holding:

  model.pb           frozen GraphDef with a dynamic batch dimension
  inputs_bN.npz      inputs for batch N, keyed by node name
  expected_bN.npz    outputs from TensorFlow with Grappler and oneDNN off
  workload.json      names, batches and sizes

`flops_per_sample` counts two per multiply-add in matrix products and
convolutions only. `weight_bytes` includes whole embedding tables.
"""

import argparse
import json
import math
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import numpy as np
import tensorflow as tf

from bert import bert
from din import din
from layers import Builder, Tensor
from ranker import ranker
from recurrent import gru, lstm
from vision import mobilenet_v2, resnet50

WORKLOADS: dict[str, tuple[Callable[[Builder], None], tuple[int, ...]]] = {
    "ranker": (ranker, (1, 256)),
    "din": (din, (1, 256)),
    "resnet50": (resnet50, (1, 16)),
    "mobilenet_v2": (mobilenet_v2, (1, 16)),
    "lstm": (lstm, (1,)),
    "gru": (gru, (1, 16)),
    "bert": (bert, (1, 8)),
}
CONTRACTIONS = {"MatMul", "BatchMatMulV2", "Conv2D", "DepthwiseConv2dNative"}

Feeds = dict[Tensor, np.ndarray]


def reference_session(graph: tf.Graph) -> tf.compat.v1.Session:
    """Open a CPU session that runs the graph exactly as written."""
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return tf.compat.v1.Session(graph=graph, config=config)


def sample_feeds(builder: Builder, rng: np.random.Generator, batch: int) -> Feeds:
    """Draw one value for every input."""
    return {
        tensor: np.asarray(sampler(rng, (batch, *tensor.shape[1:])), tensor.dtype.as_numpy_dtype)
        for tensor, sampler in builder.inputs
    }


def reduction_length(op: tf.Operation, right_shape: tuple[int, ...]) -> int:
    """Return the multiply-adds behind each output element of a contraction."""
    if op.type == "Conv2D":
        return math.prod(right_shape[:3])
    if op.type == "DepthwiseConv2dNative":
        return math.prod(right_shape[:2])
    transposed = op.get_attr("transpose_b" if op.type == "MatMul" else "adj_y")
    return right_shape[-1 if transposed else -2]


def count_flops(session: tf.compat.v1.Session, feeds: Feeds) -> int:
    """Count contraction FLOPs from the shapes seen in one run."""
    ops = [op for op in session.graph.get_operations() if op.type in CONTRACTIONS]
    values = session.run([(op.inputs[1], op.outputs[0]) for op in ops], feeds)
    return sum(
        2 * result.size * reduction_length(op, right.shape)
        for op, (right, result) in zip(ops, values, strict=True)
    )


def write_workload(
    folder: Path, build: Callable[[Builder], None], batches: tuple[int, ...]
) -> None:
    """Build one workload, seeded by its folder's name, and write its files."""
    name = folder.name
    seed = zlib.crc32(name.encode())
    builder = Builder(np.random.default_rng(seed))
    with tf.Graph().as_default() as graph:
        build(builder)
    graph_def = graph.as_graph_def()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.pb").write_bytes(graph_def.SerializeToString(deterministic=True))

    outputs = {tensor.op.name: tensor for tensor in builder.outputs}
    with reference_session(graph) as session:
        for batch in batches:
            feeds = sample_feeds(builder, np.random.default_rng([seed, batch]), batch)
            inputs: dict[str, Any] = {tensor.op.name: value for tensor, value in feeds.items()}
            np.savez(folder / f"inputs_b{batch}.npz", **inputs)
            np.savez(folder / f"expected_b{batch}.npz", **session.run(outputs, feeds))
        flops = count_flops(session, sample_feeds(builder, builder.rng, 1))

    summary = {
        "inputs": [tensor.op.name for tensor, _ in builder.inputs],
        "outputs": list(outputs),
        "batches": batches,
        "flops_per_sample": flops,
        "weight_bytes": builder.weight_bytes,
        "nodes": len(graph_def.node),
    }
    (folder / "workload.json").write_text(json.dumps(summary, indent=2) + "\n")
    print(
        f"{name}: {len(graph_def.node)} nodes, {len(builder.inputs)} inputs, "
        f"{flops / 1e6:.1f} MFLOP/sample, {builder.weight_bytes / 1e6:.1f} MB weights"
    )


def main() -> None:
    """Write the workloads named on the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out_dir", type=Path, help="folder to write into")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in WORKLOADS]:
        parser.error(f"unknown workload: {', '.join(unknown)}")
    for name in args.names or WORKLOADS:
        write_workload(args.out_dir / name, *WORKLOADS[name])


if __name__ == "__main__":
    main()
