"""Assertions and printing."""

from draw import FLOATS, HALVES
from harness import Steps, case, each, ops, tf


@case("Assert", same_message=r"assertion failed: .*", seeds=24)
def assertion(g):
    types = [tf.float32, tf.float64, tf.int32, tf.uint8, tf.bool]
    data = [g.tensor(g.shape(0, 3, 3), g.choice(types)), g.feed('a "b"\n')]
    return ops.Assert(condition=g.feed(g.seed == 0), data=data, summarize=g.int(0, 7) or -1)


@each("CheckNumerics", "CheckNumericsV2", tolerance=0, same_message=r"loss : .*", seeds=16)
def check_numerics(g, op):
    x = g.tensor(g.shape(0, 2), g.dtype((*FLOATS, *HALVES)), special=g.chance(0.7))
    return op(tensor=x, message="loss")


@case("Print", tolerance=0)
def print_(g):
    x = g.tensor(dtype=g.dtype())
    data = [g.tensor([2], tf.int32)]
    return ops.Print(input=x, data=data, message="x: ", first_n=g.int(-1, 1), summarize=2)


@case("PrintV2")
def print_v2(g):
    stream = g.cycle(["stdout", "stderr", "log(info)", f"file://{g.folder}/log", "nowhere"])
    return Steps(*[ops.PrintV2(input=g.feed("line"), output_stream=stream)] * 2)


@case("StringFormat", seeds=32)
def string_format(g):
    # Stock prints not even brackets for bools when it has none to show.
    is_bool = g.dtype() == tf.bool
    shapes = [g.shape(0, 3, 7, empty=not is_bool) for _ in range(g.int(1, 2))]
    inputs = [g.tensor(shape, g.dtype(), mutate=not is_bool) for shape in shapes]
    template = " and ".join(["<{}>"] * len(inputs))
    summarize = g.choice([-1, int(is_bool), 1, 2, 3])
    return ops.StringFormat(inputs=inputs, template=template, placeholder="{}", summarize=summarize)


def about_now(ours, stock):
    assert abs(ours - stock) < 600


@case("Timestamp", compare=about_now, seeds=1)
def timestamp(g):
    return ops.Timestamp()
