"""Loops, conditionals and lists, in each of the three ways that TensorFlow writes them to files."""

import functools
import re

import numpy as np
import pytest

from tensorflow_models import assert_same, on_each_device, random_floats, tf

# Each program takes `x`, float32 [N,T,3], and `n`, an int32 of at least 0.


def conditional(x, n):
    shared = x * 2
    pair = tf.cond(n > 1, lambda: (tf.tanh(shared), shared), lambda: (x[:, :1] + 1, shared))
    return [*pair, tf.cond(n > 1, lambda: pair[0] * 3, lambda: pair[0] - 1)]


def conditionals_on_one_flag(x, n):
    flag = n > 1
    for _ in range(3):
        x = tf.cond(flag, lambda x=x: x * 2 + 1, lambda x=x: tf.cond(flag, lambda: x, lambda: -x))
    return [x]


def switch_case(x, n):
    return [tf.switch_case(n - 1, [lambda: x + 1, lambda: x[:1] * 2, lambda: tf.exp(x)])]


def untaken_arm_is_not_converted(x, n):
    training = tf.compat.v1.placeholder_with_default(False, [])
    return [tf.cond(training, lambda: x * tf.random.gamma([3], 1.0), lambda: x + 1), n + 1]


def arm_that_would_fail(x, n):
    return [tf.cond(n < tf.shape(x)[0], lambda: tf.gather(x, n), lambda: x[0] * 0)]


def nested_loops(x, n):
    def outer(i, y):
        def inner(j, z):
            return j + 1, tf.cond(j % 2 > 0, lambda: z * 0.5, lambda: z + x)

        return i + 1, tf.sin(tf.while_loop(lambda j, _: j <= i, inner, [0, y])[1])

    return tf.while_loop(lambda i, _: i < n, outer, [0, x])


def loop_in_conditional(x, n):
    def grow():
        return tf.while_loop(lambda y: tf.reduce_sum(y) < 99, lambda y: [y * 2], [x * x + 1])[0]

    return [tf.cond(n > 0, grow, lambda: x)]


def variables_that_swap(x, n):
    return tf.while_loop(
        lambda i, *_: i < n, lambda i, a, b, c: (i + 1, b, c, c + a), [0, x, x, x * 2]
    )


def growing_shape(x, n):
    return tf.while_loop(
        lambda i, _: i < n,
        lambda i, y: (i + 1, tf.concat([y, y[:, -1:] * 2], 1)),
        [0, x],
        shape_invariants=[tf.TensorShape([]), tf.TensorShape([None, None, 3])],
    )


def recurrence(x, n):
    steps = tf.transpose(x, [1, 0, 2])
    weights = random_floats(3, 3)
    forward = tf.scan(lambda h, step: tf.tanh(h @ weights + step), steps, tf.zeros_like(steps[0]))
    backward = tf.scan(lambda h, step: h * 0.5 + step, steps, reverse=True)
    return [forward, backward, tf.map_fn(lambda row: row * tf.cast(n, tf.float32), x)]


def list_that_is_read_back(x, n):
    def step(i, items):
        return i + 1, items.write(i, items.read(i - 1) + items.read(0))

    items = tf.TensorArray(tf.float32, n + 1, clear_after_read=False).write(0, x)
    return [tf.while_loop(lambda i, _: i <= n, step, [1, items])[1].stack()]


def list_made_from_another(x, n):
    def step(i, items, _):
        items = items.write(i, x * tf.cast(i + 1, tf.float32))
        return i + 1, items, items

    items = tf.TensorArray(tf.float32, n + 1, clear_after_read=False)
    _, first, second = tf.while_loop(lambda i, *_: i <= n, step, [0, items, items])
    return [first.stack(), second.stack()]


def growing_list(x, n):
    def step(i, items):
        return i + 1, items.write(i, x[0, 0] * tf.cast(i, tf.float32))

    items = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[3])
    items = tf.while_loop(lambda i, _: i < n, step, [0, items])[1]
    return [items.stack(), items.size()]


def list_that_grows_in_a_conditional(x, n):
    def step(i, items):
        row = x[0, 0] + tf.cast(i, tf.float32)
        return i + 1, tf.cond(i % 2 > 0, lambda: items, lambda: items.write(items.size(), row))

    items = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[3])
    return [tf.while_loop(lambda i, _: i <= n, step, [0, items])[1].stack()]


def ragged_list(x, n):
    def step(i, items):
        return i + 1, items.write(i, tf.tile(x[0], [i + 1, 1]))

    items = tf.TensorArray(tf.float32, n + 1, infer_shape=False, element_shape=[None, 3])
    return [tf.while_loop(lambda i, _: i <= n, step, [0, items])[1].concat()]


def lists_without_loops(x, n):
    rows = tf.stack([x[0, 0], x[0, 0] * 2, x[0, 0] + 5])
    scattered = tf.TensorArray(tf.float32, 3, clear_after_read=False).scatter([2, 0, 1], rows)
    parts = tf.TensorArray(tf.float32, 2, infer_shape=False, clear_after_read=False)
    parts = parts.split(rows, [1, 2])
    written = tf.TensorArray(tf.float32, 2).write(n % 2, x).write(1 - n % 2, -x)
    return [scattered.gather([n % 3, 1]), parts.read(1), parts.concat(), written.stack()]


def outputs_of_one_node(x, n):
    @tf.function
    def best(y):
        values, positions = tf.math.top_k(y, 2)
        return positions, values, tf.split(y, 3, 2)[2], tf.unique(tf.stack([n, 1, n]))[1]

    return list(best(x))


PROGRAMS = [
    conditional,
    conditionals_on_one_flag,
    switch_case,
    untaken_arm_is_not_converted,
    arm_that_would_fail,
    nested_loops,
    loop_in_conditional,
    variables_that_swap,
    growing_shape,
    recurrence,
    list_that_is_read_back,
    list_made_from_another,
    growing_list,
    list_that_grows_in_a_conditional,
    ragged_list,
    lists_without_loops,
    outputs_of_one_node,
]
SPECS = [tf.TensorSpec([None, None, 3], name="x"), tf.TensorSpec([], tf.int32, name="n")]
REQUESTS = [
    {"x": random_floats(batch, steps, 3), "n": np.int32(n)}
    for batch, steps, n in ((2, 4, 3), (1, 1, 0), (3, 2, 1), (3, 5, 2), (2, 4, 5))
]


def named_results(program, x, n):
    return [tf.identity(y, name=f"result_{k}") for k, y in enumerate(program(x, n))]


@functools.cache
def traced(program):
    function = tf.function(lambda x, n: named_results(program, x, n), autograph=False)
    return function.get_concrete_function(*SPECS)


def functional(program):
    return traced(program).graph.as_graph_def()


def lowered(program):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    return convert_variables_to_constants_v2(traced(program)).graph.as_graph_def()


def dataflow(program):
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            inputs = [tf.compat.v1.placeholder(s.dtype, s.shape, s.name) for s in SPECS]
            named_results(program, *inputs)
    finally:
        tf.compat.v1.enable_control_flow_v2()
    return graph.as_graph_def()


@functools.cache
def file_of(spelling, program):
    return spelling(program).SerializeToString()


@on_each_device
@pytest.mark.parametrize("spelling", [functional, lowered, dataflow])
@pytest.mark.parametrize("program", PROGRAMS)
def test_matches_tensorflow(tilewright, tmp_path, program, spelling, device):
    (tmp_path / "model.pb").write_bytes(file_of(spelling, program))
    names = [f"result_{k}" for k in range(len(traced(program).outputs))]
    model = tilewright.load(tmp_path / "model.pb", outputs=names, device=device)
    for request in REQUESTS:
        expected = traced(program)(tf.constant(request["x"]), tf.constant(request["n"]))
        assert_same(model.run(request), dict(zip(names, expected, strict=True)))


def checked(x, n):
    with tf.control_dependencies([tf.debugging.assert_less(n, 3, message="too many")]):
        return [tf.debugging.check_numerics(tf.math.log(x * x), "no logarithm")]


@on_each_device
@pytest.mark.parametrize("spelling", [functional, lowered, dataflow])
def test_checks_in_the_model_fail_the_request(tilewright, tmp_path, spelling, device):
    (tmp_path / "model.pb").write_bytes(file_of(spelling, checked))
    model = tilewright.load(tmp_path / "model.pb", outputs=["result_0"], device=device)
    x = random_floats(2, 2, 3)
    with pytest.raises(tilewright.Error, match="too many"):
        model.run({"x": x, "n": np.int32(3)})
    with pytest.raises(tilewright.Error, match="no logarithm"):
        model.run({"x": x * 0, "n": np.int32(2)})
    assert_same(model.run({"x": x, "n": np.int32(2)}), {"result_0": np.log(x * x)})


@pytest.mark.parametrize("spelling", [functional, dataflow])
def test_tensor_inside_a_loop_cannot_be_fetched(tilewright, tmp_path, spelling):
    (tmp_path / "model.pb").write_bytes(file_of(spelling, variables_that_swap))
    with pytest.raises(tilewright.Error, match="inside a loop|no node 'while/add'"):
        tilewright.load(tmp_path / "model.pb", outputs=["while/add"], device="reference")


@pytest.mark.parametrize("spelling", [functional, lowered, dataflow])
def test_loops_carry_only_what_changes(tilewright, tmp_path, spelling):
    (tmp_path / "model.pb").write_bytes(file_of(spelling, recurrence))
    tilewright.load(tmp_path / "model.pb", outputs=["result_0"], dump_ir=tmp_path / "ir")
    imported = min((tmp_path / "ir").iterdir()).read_text()
    # The counters and the state; the list of steps is captured, and that of results is stacked.
    carried = re.findall(r": (\S+) = input 'state_", imported)
    assert [kind for kind in carried if kind != "int32[]"] == ["float32[N,3]"]
