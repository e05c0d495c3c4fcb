"""Programs with branches, loops and calls, in both generations of TensorFlow's control flow.

Each runs on clusters of varden, alone and mixed with stock tasks, and must give what stock
TensorFlow gives in this process. A program takes two devices and returns the fetches of its steps.
"""

import functools
from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import assert_close
from loopback import STOCK, VARDEN, Cluster

PROGRAMS = []
CONFIG = tf.ConfigProto(operation_timeout_in_ms=60_000, isolate_session_state=True)

# The master's task, and the two devices.
LAYOUTS = {
    "one_task": ("worker", "", ""),
    "varden": ("worker", "/job:ps/task:0", "/job:ps/task:1"),
    "varden_master": ("worker", "/job:stock", "/job:ps/task:1"),
    "stock_master": ("stock", "/job:ps/task:0", "/job:ps/task:1"),
}


def program(build):
    PROGRAMS.append(build)
    return build


def opaque(value):
    """A constant that no optimizer folds."""
    return tf.placeholder_with_default(value, np.shape(value))


def variable(device, value, use_resource=True):
    with tf.device(device):
        return tf.Variable(value, use_resource=use_resource)


def on(device, function, *inputs):
    with tf.device(device):
        return function(*inputs)


def weights(*shape):
    return np.random.default_rng(shape).uniform(-0.7, 0.7, shape).astype("float32")


@program
def cond_with_gradients(a, b):
    x, w = opaque([1.0, -2.0]), variable(a, [3.0, 4.0])

    def result(p, q):
        def inner():
            return tf.cond(q, lambda: on(b, tf.sin, x * w), lambda: on(a, tf.exp, x))

        y = tf.cond(p, inner, lambda: on(b, tf.square, w))
        return y, tf.gradients(y, [x, w])

    return [result(opaque(p), opaque(q)) for p, q in [(True, True), (True, False), (False, True)]]


@program
def only_the_taken_branch_has_effects(a, b):
    v, w = variable(a, 0), variable(b, 0)
    steps = []
    for p in (True, False, True):
        steps += [tf.cond(opaque(p), lambda: v.assign_add(1), lambda: w.assign_add(10)), [v, w]]
    return steps


@program
def switch_case(a, b):
    x, w = opaque(2.0), variable(a, 3.0)
    branches = [lambda: x * w, lambda: on(b, tf.square, x), lambda: tf.constant(5.0)]
    results = [tf.switch_case(opaque(i), branches) for i in (0, 1, 2, 7, -1)]
    return [[results, tf.gradients(results, [x, w])]]


@program
def loop_with_gradients(a, b):
    x, w = opaque(weights(2, 3)), variable(a, weights(3, 3))

    def body(i, h):
        return i + 1, on(b, tf.tanh, on(a, tf.matmul, h, w)) + x

    def result(count):
        y = tf.while_loop(lambda i, _: i < count, body, [0, x])[1]
        return y, tf.gradients(y, [x, w])

    return [result(opaque(count)) for count in (0, 1, 25)]


@program
def nested_loops_with_gradients(a, b):
    x, w = opaque(0.5), variable(a, 0.9)

    def inner(j, y):
        return j + 1, tf.cond(j % 2 < 1, lambda: on(b, tf.sin, y * w), lambda: y + x)

    def outer(i, y):
        return i + 1, on(a, tf.cos, tf.while_loop(lambda j, _: j < i, inner, [0, y])[1])

    y = tf.while_loop(lambda i, _: i < 5, outer, [0, x])[1]
    return [[y, tf.gradients(y, [x, w])]]


@program
def a_loop_in_a_branch(a, b):
    x = opaque(1.5)

    def inner(j, y):
        return j + 1, on(b, tf.sqrt, y) + x

    def outer(i, y):
        return i + 1, on(a, tf.square, tf.while_loop(lambda j, _: j < 2, inner, [0, y])[1])

    def loop():
        return tf.while_loop(lambda i, _: i < 3, outer, [0, x])[1]

    results = [tf.cond(opaque(p), loop, lambda: -x) for p in (True, False)]
    return [[y, tf.gradients(y, x)] for y in results]


@program
def the_predicate_is_on_another_task(a, b):
    limit = variable(b, 40)

    def body(i, total):
        return on(a, tf.add, i, 1), total + i

    return [
        tf.while_loop(lambda i, _: on(b, tf.less, i, limit), body, [0, 0], parallel_iterations=3)
    ]


@program
def updates_in_a_loop(a, b):
    v, w = variable(a, 1.0), variable(b, 0.0)

    def body(i):
        with tf.control_dependencies([i]):
            doubled = v.assign(v.read_value() * 2 + 1)
        with tf.control_dependencies([w.assign_add(doubled)]):
            return i + 1

    return [tf.while_loop(lambda i: i < 12, body, [0], parallel_iterations=1), [v, w]]


@program
def functions_keep_their_effects_in_order(a, b):
    v, w = variable(a, 1.0), variable(b, 0.0)

    @tf.function(autograph=False)
    def shuttle(x):
        w.assign(w * 0.5 + v)
        v.assign(w - x)

    @tf.function(autograph=False)
    def many(count):
        def body(i):
            tf.cond(i % 3 > 0, lambda: shuttle(tf.cast(i, tf.float32)), lambda: shuttle(0.25))
            return i + 1

        return tf.while_loop(lambda i: i < count, body, [0])

    return [many(opaque(20)), [v, w]]


@program
def calls_in_branches_and_loops(a, b):
    x, w = opaque([1.0, 2.0]), variable(a, [0.5, 0.25])

    @tf.function(autograph=False)
    def layer(h):
        return on(b, tf.tanh, h * w + 1), tf.constant(3.0)

    def body(i, h):
        return i + 1, tf.cond(i > 1, lambda: tf.multiply(*layer(h)), lambda: h * 2)

    y = layer(tf.while_loop(lambda i, _: i < 4, body, [0, x])[1])[0]
    # TensorFlow builds a broken gradient for a call inside a first-generation loop.
    return [[y, tf.gradients(y, [x, w]) if tf.control_flow_v2_enabled() else []]]


@program
def map_and_scan(a, b):
    x, w = opaque(weights(6, 3)), variable(a, weights(3))
    mapped = tf.map_fn(lambda row: on(b, tf.sin, row * w), x)
    scanned = tf.scan(lambda total, row: on(a, tf.tanh, total + row * w), mapped)
    y = tf.foldr(lambda total, row: total * row + 1, scanned)
    return [[scanned, y, tf.gradients(y, [x, w])]]


@program
def an_array_that_grows(a, b):
    x = opaque(weights(2, 2))

    def body(i, array):
        return i + 1, array.write(i, on(b, tf.multiply, x, tf.cast(i, tf.float32)))

    empty = on(a, lambda: tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False))
    array = tf.while_loop(lambda i, _: i < 5, body, [0, empty])[1]
    y = on(b, tf.square, array.concat())
    return [[y, array.size(), tf.gradients([y, array.read(2)], x)]]


@program
def a_recurrent_network_trains(a, b):
    x, lengths = opaque(weights(7, 2, 3)), opaque([7, 4])
    kernel, bias = variable(a, weights(7, 4)), variable(b, weights(4))

    def cell(h, step):
        t, row = step
        return tf.where(t < lengths, tf.tanh(tf.concat([row, h], 1) @ kernel + bias), h)

    loss = tf.reduce_mean(tf.square(tf.scan(cell, (tf.range(7), x), tf.zeros([2, 4])) - 0.5))
    train = tf.train.MomentumOptimizer(0.2, 0.5).minimize(loss)
    return [loss, train, loss, train, loss]


@program
def lists_and_optionals_cross_tasks(a, b):
    raw, typed = tf.raw_ops, {"element_dtype": tf.string, "element_shape": [-1]}
    with tf.device(a):
        handle = raw.TensorListReserve(num_elements=opaque(3), **typed)
        handle = raw.TensorListSetItem(input_handle=handle, index=1, item=opaque([b"x", b"yz"]))
        full, none = raw.OptionalFromValue(components=[handle, opaque(4.0)]), raw.OptionalNone()
    with tf.device(b):
        inner, number = raw.OptionalGetValue(
            optional=full, output_types=[tf.variant, tf.float32], output_shapes=[[], []]
        )
        longer = raw.TensorListPushBack(input_handle=inner, tensor=opaque([b"", b"w"]))
        has_value = raw.OptionalHasValue(optional=none)
    with tf.device(a):
        return [[raw.TensorListStack(input_handle=longer, **typed), number, has_value]]


@program
def a_reference_read_sees_an_earlier_update(a, b):
    v = variable(a, [1.0, 2.0], use_resource=False)
    factor = opaque(2.0)
    with tf.device(a), tf.control_dependencies([tf.assign_add(v, [10.0, 10.0])]):
        beside = v * factor
    with tf.control_dependencies([tf.assign_add(v, [100.0, 100.0])]):
        detour = on(b, tf.negative, factor)
    return [beside, on(a, tf.multiply, v, detour)]


@contextmanager
def generation(number):
    was_v2 = tf.control_flow_v2_enabled()
    (tf.enable_control_flow_v2 if number == 2 else tf.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default():
            yield
    finally:
        (tf.enable_control_flow_v2 if was_v2 else tf.disable_control_flow_v2)()


def run(build, number, target="", devices=("", "")):
    with generation(number):
        steps = build(*devices)
        with tf.Session(target, config=CONFIG) as session:
            session.run(tf.global_variables_initializer())
            return [session.run(step) for step in steps]


@pytest.fixture(scope="module")
def cluster():
    with Cluster(ps=[VARDEN, VARDEN], worker=[VARDEN], stock=[STOCK]) as running:
        yield running


@pytest.fixture(scope="module")
def expected():
    return functools.cache(run)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("number", [1, 2], ids=["v1", "v2"])
@pytest.mark.parametrize("build", PROGRAMS)
def test_program(build, number, layout, cluster, expected):
    job, *devices = LAYOUTS[layout]
    stock = expected(build, number)
    assert_close(run(build, number, cluster[job][0].target, devices), stock, tolerance=10)


@pytest.mark.parametrize("number", [1, 2], ids=["v1", "v2"])
def test_an_error_in_a_loop_ends_the_step_on_every_task(number, cluster):
    def build(a, b):
        def body(i):
            with tf.device(b):
                check = tf.raw_ops.Assert(condition=i < 5, data=["too far", i])
            with tf.control_dependencies([check]):
                return on(a, tf.add, i, 1)

        return [tf.while_loop(lambda i: i < 100, body, [0])]

    with pytest.raises(tf.errors.InvalidArgumentError, match="too far"):
        run(build, number, cluster["worker"][0].target, LAYOUTS["varden"][1:])


def test_a_stock_master_leaves_a_noinline_call_to_the_task(cluster):
    def build(a, _):
        v = variable(a, 2.0)

        @tf.function(autograph=False, experimental_attributes={"_noinline": True})
        def power(count):
            return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, y * v), [0, 1.0])[1]

        return [on(a, power, opaque(5))]

    assert run(build, 2, cluster["stock"][0].target, LAYOUTS["stock_master"][1:]) == [32.0]


def test_a_stock_task_runs_the_ops_that_varden_lacks(cluster):
    def build(a, b):
        with tf.device(a):
            squares = tf.data.Dataset.range(5).map(lambda i: i * i)
            iterator = tf.data.make_initializable_iterator(squares)
            element = iterator.get_next()
        total = variable(b, np.int64(0))
        return [iterator.initializer, *[total.assign_add(element)] * 4]

    results = run(build, 2, cluster["worker"][0].target, LAYOUTS["varden_master"][1:])
    assert results[1:] == [0, 1, 5, 14]
