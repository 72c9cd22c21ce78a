"""Collects many operator calls in one graph, so that each framework starts once."""

import numpy as np
import tensorflow as tf

# Open leading sizes share one symbol, so every input with one has this many rows.
BATCH = 5
FLOATS = ("float32", "float64")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


class Cases:
    """`cases.Relu(cases.fed(None, 3))` adds a case. Inputs are positional, attributes named."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.graph = tf.Graph()
        self.feeds = {}
        self.checks = []
        self.rewrites = {}

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *inputs, **attributes: self.add(operator, *inputs, **attributes)

    def add(self, operator, *inputs, outputs=None, **attributes):
        """Adds a case that checks the first `outputs` results, or all of them."""
        results = call(operator, *inputs, **attributes)
        for result in tf.nest.flatten(results)[:outputs]:
            self.check(result)
        return results

    def check(self, tensor, oracle=None):
        """Our `tensor` must equal TensorFlow's `oracle`: the same one, if it has a kernel."""
        self.checks.append((tensor, tensor if oracle is None else oracle))

    def stand_in(self, operator, inputs, oracle, **attributes):
        """Adds a case for an operator that only old files, or TensorFlow's optimiser, produce."""
        inputs = [tf.convert_to_tensor(value) for value in inputs]
        node = tf.identity_n(inputs, name=operator.lstrip("_"))[0]
        self.rewrites[node.op.name] = (operator, {"T": inputs[0].dtype, **attributes})
        self.check(node, oracle)

    def model(self):
        """The graph as a file has it. Every other node leaves out its default attributes."""
        graph_def = self.graph.as_graph_def()
        for number, node in enumerate(graph_def.node):
            if node.name in self.rewrites:
                node.op, attributes = self.rewrites[node.name]
                for name, value in attributes.items():
                    node.attr[name].CopyFrom(attribute_value(value))
            elif number % 2:
                for declared in self.graph.get_operation_by_name(node.name).op_def.attr:
                    if node.attr.get(declared.name) == declared.default_value:
                        del node.attr[declared.name]
        return graph_def

    def expected(self):
        config = tf.compat.v1.ConfigProto()
        config.graph_options.place_pruned_graph = True
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        with tf.compat.v1.Session(graph=self.graph, config=config) as session:
            return session.run([oracle for _, oracle in self.checks], self.feeds)

    def size(self, low=1, high=7):
        return int(self.random.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def flag(self):
        return self.pick(False, True)

    def shape(self, rank):
        """Random sizes, of which the first may be open."""
        sizes = [self.size() for _ in range(rank)]
        return [None, *sizes[1:]] if sizes and self.flag() else sizes

    def values(self, *shape, dtype="float32", low=-3, high=3):
        """Random numbers in [low, high)."""
        shape = [BATCH if size is None else size for size in shape]
        kind = np.dtype(dtype).kind
        if kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        if kind in "iu":
            low = max(low, 0) if kind == "u" else low
            return self.random.integers(low, high, shape).astype(dtype)
        parts = self.random.uniform(low, high, [2, *shape])
        return np.asarray(parts[0] + 1j * parts[1] if kind == "c" else parts[0]).astype(dtype)

    def fed(self, *shape, **options):
        """An input of random numbers. A size of None is the batch."""
        return self.feed(self.values(*shape, **options), shape)

    def feed(self, value, shape=None, dtype=None):
        """An input with this value, which the compiler cannot fold."""
        value = np.asarray(value, dtype)
        placeholder = tf.compat.v1.placeholder(
            tf.as_dtype(value.dtype), value.shape if shape is None else shape, name="input"
        )
        self.feeds[placeholder] = value
        return placeholder

    def either(self, value, dtype="int32"):
        """A setting as a constant or as an input."""
        return self.feed(value, dtype=dtype) if self.flag() else np.asarray(value, dtype)


def call(operator, *inputs, **attributes):
    """Calls a raw operator with positional inputs."""
    function = getattr(tf.raw_ops, operator)
    return function.__wrapped__(*inputs, **attributes)


def concrete(shape):
    return [BATCH if size is None else size for size in shape]


def attribute_value(value):
    attribute = tf.compat.v1.AttrValue
    if isinstance(value, tf.DType):
        return attribute(type=value.as_datatype_enum)
    if isinstance(value, list):
        items = {"s": map(str.encode, value)} if isinstance(value[0], str) else {"i": value}
        return attribute(list=attribute.ListValue(**items))
    field = {bool: "b", int: "i", float: "f", str: "s"}[type(value)]
    return attribute(**{field: value.encode() if field == "s" else value})
