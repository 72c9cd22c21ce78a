"""Every TensorFlow operator inside a function, where its outputs are read by name.

Only the importer knows of functions, so these run on the interpreter alone.
"""

import re
from pathlib import Path

import numpy as np
import pytest

import test_tensorflow_control_flow as flow
import test_tensorflow_ops as ops
from tensorflow_models import assert_matches_signature, assert_same, random_floats, tf


def spellings_of_outputs(node):
    """For each port, what a function calls it, by TensorFlow's own definition of the operator."""
    from tensorflow.python.framework import op_def_registry

    definition = op_def_registry.get(node.op)
    attributes = {declared.name: declared.default_value for declared in definition.attr}
    attributes.update(node.attr)
    for output in definition.output_arg:
        count = 1
        if output.number_attr:
            count = attributes[output.number_attr].i
        elif output.type_list_attr:
            count = len(attributes[output.type_list_attr].list.type)
        yield from (f"{node.name}:{output.name}:{position}" for position in range(count))


def inside_function(graph, results):
    """The graph with a node `call`, which computes `results` by a function of all its nodes."""
    model = tf.compat.v1.GraphDef()
    model.CopyFrom(graph)
    function, call = model.library.function.add(), model.node.add(name="call", op="PartitionedCall")
    function.signature.name = call.attr["f"].func.name = "everything"
    ports = {}
    for node in graph.node:
        if node.op == "Placeholder":
            function.signature.input_arg.add(name=node.name, type=node.attr["dtype"].type)
            call.input.append(node.name)
            ports[node.name] = [node.name]
        else:
            function.node_def.append(node)
            ports[node.name] = list(spellings_of_outputs(node))

    def respelled(tensor):
        name, _, port = tensor.partition(":")
        return tensor if name.startswith("^") else ports[name][int(port or 0)]

    for node in function.node_def:
        node.input[:] = [respelled(tensor) for tensor in node.input]
    for k, tensor in enumerate(results):
        function.signature.output_arg.add(name=f"output_{k}")
        function.ret[f"output_{k}"] = respelled(tensor)
    return model, [f"call:{k}" for k in range(len(results))]


@pytest.mark.parametrize("family", ops.FAMILIES, ids=lambda family: family.__name__)
def test_operators(cli, tmp_path, family):
    cases, graph, _ = ops.cases_of(family)
    model, names = inside_function(graph, [tensor.name for tensor, _ in cases.checks])
    ops.assert_matches(cli, tmp_path, family, "reference", model, names)


def on_references(program):
    """TensorFlow 1 has a second form of each of these, for variables."""
    graph = flow.dataflow(program)
    for node in graph.node:
        if node.op in ("Switch", "Merge", "Enter", "Exit", "NextIteration"):
            node.op = "Ref" + node.op
    return graph


FLOWS = [
    *((flow.functional, program) for program in flow.PROGRAMS),
    *((flow.dataflow, program) for program in flow.PROGRAMS),
    (flow.lowered, flow.switch_case),
    (on_references, flow.nested_loops),
]


def graph_of(spelling, program):
    return tf.compat.v1.GraphDef.FromString(flow.file_of(spelling, program))


@pytest.mark.parametrize("spelling, program", FLOWS)
def test_control_flow(tilewright, tmp_path, spelling, program):
    request = flow.REQUESTS[0]
    expected = flow.traced(program)(tf.constant(request["x"]), tf.constant(request["n"]))
    results = [f"result_{k}" for k in range(len(expected))]
    model, names = inside_function(graph_of(spelling, program), results)
    (tmp_path / "model.pb").write_bytes(model.SerializeToString())
    got = tilewright.load(tmp_path / "model.pb", outputs=names, device="reference").run(request)
    assert_same(got, dict(zip(names, expected, strict=True)))


def test_every_listed_operator_is_in_a_function():
    page = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    listed = set(re.findall(r"`(\w+)`", page.split("## TensorFlow")[1].split("## ONNX")[0]))
    graphs = [ops.cases_of(family)[1] for family in ops.FAMILIES]
    graphs += [graph_of(spelling, program) for spelling, program in FLOWS]
    tested = {node.op for graph in graphs for node in graph.node}
    tested |= {n.op for graph in graphs for f in graph.library.function for n in f.node_def}
    assert len(listed) > 400
    assert sorted(listed - tested) == []


class Detector(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([6, 4]), tf.TensorSpec([6, 2, 3])])
    def __call__(self, boxes, logits):
        (path,), score = tf.nn.ctc_greedy_decoder(logits, [6, 4])
        kept = tf.image.non_max_suppression(boxes, logits[:, 0, 0], 4, 0.1)
        return {"kept": kept, "labels": path.values, "score": score}


def test_suppression_and_decoding_in_a_saved_model(tilewright, tmp_path):
    module = Detector()
    tf.saved_model.save(module, tmp_path, module.__call__)
    request = {"boxes": np.abs(random_floats(6, 4)), "logits": random_floats(6, 2, 3)}
    assert_matches_signature(tilewright.load(tmp_path), tmp_path, [request])
