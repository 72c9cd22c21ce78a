"""Every TensorFlow operator inside a function, where its outputs are read by name.

Only the importer knows of functions, so these run on the interpreter alone.
"""

import re
import shutil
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
    tensors = [*results, *(tensor for node in graph.node for tensor in node.input)]
    read = {tensor.partition(":")[0] for tensor in tensors}
    for node in graph.node:
        if node.op == "Placeholder" and node.name not in read:
            continue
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


class Detector(tf.Module):
    """It has what only a SavedModel's functions hold: restoring, filling tables, and state."""

    def __init__(self, vocabulary):
        lines = tf.lookup.TextFileInitializer(vocabulary, tf.int64, -2, tf.int64, -1)
        self.lines = tf.lookup.StaticHashTable(lines, -1)
        self.numbers = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
        self.rows = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [0.0, 0.0])
        self.numbers.insert(np.int64([1, 2]), [10.0, 20.0])
        self.rows.insert(np.int64([0]), [[3.0, 4.0]])
        self.scale = tf.Variable(2)

    @tf.function(input_signature=[tf.TensorSpec([6, 4]), tf.TensorSpec([6, 2, 3])])
    def __call__(self, boxes, logits):
        (path,), score = tf.nn.ctc_greedy_decoder(logits, [6, 4])
        kept = tf.image.non_max_suppression(boxes, logits[:, 0, 0], 4, 0.1)
        ids = tf.cast(kept, tf.int64)
        [power] = tf.while_loop(lambda n: n < 99, lambda n: [n * self.scale], [kept[0] + 1])
        return {
            "kept": kept,
            "labels": path.values,
            "score": score,
            "lines": self.lines.lookup(ids),
            "numbers": self.numbers.lookup(ids),
            "rows": self.rows.lookup(ids),
            "chosen": tf.switch_case(kept[0], [lambda: self.scale + 0, lambda: power]),
        }


def nodes_in_functions(graph):
    return [node for function in graph.library.function for node in function.node_def]


@pytest.fixture(scope="module")
def saved_models(tmp_path_factory):
    """A folder of three models, and the operators in their functions.

    `saved` is TensorFlow's, `newer` makes its tables in functions too, and `older` is that with the
    other form of each operator that has two.
    """
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    folder = tmp_path_factory.mktemp("detector")
    (folder / "lines.txt").write_text("4\n2\n0\n1\n")
    module = Detector(str(folder / "lines.txt"))
    tf.saved_model.save(module, folder / "saved", module.__call__)
    for form in ("newer", "older"):
        shutil.copytree(folder / "saved", folder / form)
    saved = SavedModel.FromString((folder / "saved/saved_model.pb").read_bytes())
    graph = saved.meta_graphs[0].graph_def
    for node in [node for node in graph.node if node.op.startswith("MutableHashTable")]:
        maker = graph.library.function.add(ret={"table": f"{node.name}:table_handle:0"})
        maker.signature.name = f"make_{node.name}"
        maker.signature.output_arg.add(name="table", type=tf.resource.as_datatype_enum)
        maker.node_def.append(node)
        node.op = "StatefulPartitionedCall"
        node.attr["f"].func.name = maker.signature.name
    (folder / "newer/saved_model.pb").write_bytes(saved.SerializeToString())
    operators = {node.op for node in nodes_in_functions(graph)}
    for node in nodes_in_functions(graph):
        if "Table" in node.op:
            node.op = node.op.removesuffix("V2")
        elif node.op == "Const":
            node.op = "HostConst"
    (folder / "older/saved_model.pb").write_bytes(saved.SerializeToString())
    return folder, operators | {node.op for node in nodes_in_functions(graph)}


@pytest.mark.parametrize("form", ["saved", "newer", "older"])
def test_saved_model(tilewright, saved_models, form):
    folder, _ = saved_models
    request = {"boxes": np.abs(random_floats(6, 4)), "logits": random_floats(6, 2, 3)}
    model = tilewright.load(folder / form, device="reference")
    assert_matches_signature(model, folder / "saved", [request])


class Sampler(tf.Module):
    """Ragged rows in a loop, and random draws of which it gives only what is certain."""

    def __init__(self):
        self.generator = tf.random.Generator.from_seed(5)

    @tf.function(input_signature=[tf.TensorSpec([None], name="x")])
    def __call__(self, x):
        shape = tf.shape(x)
        rows = tf.RaggedTensor.from_row_starts(x, [0, 1, 1])
        spec = tf.RaggedTensorSpec([None], ragged_rank=0)
        summed = tf.map_fn(tf.cumsum, rows, fn_output_signature=spec)
        return {
            "summed": summed.to_tensor(),
            "uniform": tf.floor(tf.random.uniform(shape)),
            "normal": tf.math.is_finite(tf.random.normal(shape)),
            "truncated": tf.abs(tf.random.truncated_normal(shape)) <= 2,
            "integers": tf.random.uniform(shape, 3, 4, tf.int32),
            "shuffled": tf.reduce_max(tf.random.shuffle(x)),
            "classes": tf.random.categorical([[-np.inf, 0.0, -np.inf]], shape[0]),
            "generated": self.generator.normal(shape),
        }


@pytest.fixture(scope="module")
def sampler(tmp_path_factory):
    """Its folder, and the operators in its functions."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    folder, module = tmp_path_factory.mktemp("sampler"), Sampler()
    tf.saved_model.save(module, folder, module.__call__)
    graph = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    return folder, {node.op for node in nodes_in_functions(graph)}


def test_random_draws_and_ragged_loops(tilewright, sampler):
    folder, _ = sampler
    model = tilewright.load(folder, device="reference")
    assert_matches_signature(model, folder, [{"x": random_floats(6)}, {"x": random_floats(9)}])


def test_every_listed_operator_is_in_a_function(saved_models, sampler):
    page = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    listed = set(re.findall(r"`(\w+)`", page.split("## TensorFlow")[1].split("## ONNX")[0]))
    graphs = [ops.cases_of(family)[1] for family in ops.FAMILIES]
    graphs += [graph_of(spelling, program) for spelling, program in FLOWS]
    tested = {node.op for graph in graphs for node in [*graph.node, *nodes_in_functions(graph)]}
    tested |= saved_models[1] | sampler[1]
    assert len(listed) > 400
    # A function has arguments in place of placeholders.
    assert sorted(listed - tested - {"Placeholder", "PlaceholderV2"}) == []
