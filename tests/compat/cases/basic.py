"""Constants, placeholders, and the ops that pass values through."""

from draw import ANY, INTS
from harness import Steps, case, covered_by, each, ops, tf

covered_by("tests/unit/array_ops_test.c", "PlaceholderV2")


@case("Const", tolerance=0, seeds=16)
def constant(g):
    dtype, shape = g.dtype((*ANY, *INTS[3:], tf.bfloat16)), g.shape()
    repeated = tf.constant(g.values([], dtype), dtype, g.shape(empty=False))
    return tf.constant(g.values(shape, dtype), dtype), repeated


@case("Placeholder", tolerance=0)
def placeholder(g):
    dtype, shape = g.dtype(), g.shape()
    fed, unfed = tf.placeholder(dtype, shape), tf.placeholder(dtype, shape)
    g.feeds[fed] = g.values(shape, dtype)
    return Steps(tf.identity(fed), tf.identity(unfed))


@case("PlaceholderWithDefault", tolerance=0)
def placeholder_with_default(g):
    dtype = g.dtype()
    value = ops.PlaceholderWithDefault(input=g.tensor(dtype=dtype), shape=None)
    if g.chance():
        g.feeds[value] = g.values(g.shape(), dtype)
    return tf.identity(value)


@each("Identity", "Snapshot", "StopGradient", "PreventGradient", tolerance=0)
def identity(g, op):
    return op(input=g.tensor(dtype=g.dtype()))


@case("IdentityN", "NoOp", tolerance=0)
def identity_n(g):
    with tf.control_dependencies([ops.NoOp()]):
        return ops.IdentityN(input=[g.tensor(dtype=g.choice(ANY)) for _ in range(g.int(1, 4))])


@case("RefIdentity", tolerance=0)
def reference_identity(g):
    variable = ops.VariableV2(shape=[3], dtype=tf.float32)
    alias = ops.RefIdentity(input=variable)
    return Steps(ops.Assign(ref=alias, value=g.tensor([3])), tf.identity(variable))
