"""Branches, loops and calls, one op at a time. test_control_flow.py has whole programs."""

from draw import ANY, FLOATS
from harness import Steps, case, covered_by, each, ops, tf

covered_by("tests/unit/passes_test.c", "_Send", "_Recv")
covered_by("tests/compat/test_control_flow.py", "_HostSend", "_HostRecv")


def function(body, *dtypes):
    specs = [tf.TensorSpec(None, dtype) for dtype in dtypes]
    concrete = tf.function(body, autograph=False).get_concrete_function(*specs)
    concrete.add_to_graph()
    return concrete


def initialized_reference(g):
    variable = ops.VariableV2(shape=[2], dtype=tf.float32)
    return variable, ops.Assign(ref=variable, value=g.tensor([2], mutate=False))


@case("Switch", "Merge", "ControlTrigger")
def switch_and_merge(g):
    low, high = ops.Switch(data=g.tensor(dtype=g.dtype()), pred=g.tensor([], tf.bool))
    with tf.control_dependencies([tf.identity(low)]):
        trigger = ops.ControlTrigger()
    with tf.control_dependencies([trigger]):
        after = tf.constant(1)
    return Steps([*ops.Merge(inputs=[low, high]), after], tf.identity(high).op)


@case("_SwitchN")
def switch_n(g):
    index = g.feed(g.int(-1, 3), mutate=False)
    outputs = ops._SwitchN(data=g.tensor(dtype=g.dtype()), output_index=index, num_outs=3)
    return list(ops.Merge(inputs=outputs))


@case("RefSwitch", "RefMerge")
def switch_and_merge_references(g):
    variable, initializer = initialized_reference(g)
    merged, index = ops.RefMerge(inputs=ops.RefSwitch(data=variable, pred=g.tensor([], tf.bool)))
    return Steps(initializer, [ops.AssignAdd(ref=merged, value=g.tensor([2])), index], variable)


def raw_loop(value, limit, enter, merge, switch, back, leave, step):
    """Applies `step` to `value` `limit` times."""

    def constant(tensor):
        return ops.Enter(data=tensor, frame_name="loop", is_constant=True)

    counter = ops.Enter(data=tf.constant(0), frame_name="loop")
    counter = ops.Merge(inputs=[counter, counter])[0]
    proceed = ops.LoopCond(input=counter < constant(limit))
    counted = ops.Switch(data=counter, pred=proceed)[1] + constant(tf.constant(1))
    counter.op._update_input(1, ops.NextIteration(data=counted))
    value = enter(data=value, frame_name="loop")
    value = merge(inputs=[value, value])[0]
    done, going = switch(data=value, pred=proceed)
    value.op._update_input(1, back(data=step(going, constant)))
    return leave(data=done)


@case("Enter", "Exit", "NextIteration", "LoopCond")
def loop(g):
    factor = g.tensor([])
    forms = ops.Enter, ops.Merge, ops.Switch, ops.NextIteration, ops.Exit
    return raw_loop(g.tensor(), g.feed(g.int(0, 12)), *forms, lambda x, fixed: x * fixed(factor))


@case("RefEnter", "RefExit", "RefNextIteration")
def loop_over_a_reference(g):
    variable, initializer = initialized_reference(g)
    term = g.tensor([2])
    forms = ops.RefEnter, ops.RefMerge, ops.RefSwitch, ops.RefNextIteration, ops.RefExit

    def step(reference, fixed):
        return ops.AssignAdd(ref=reference, value=fixed(term))

    result = raw_loop(variable, g.feed(g.int(0, 12)), *forms, step)
    return Steps(initializer, tf.identity(result), variable)


@case("ToBool", seeds=24)
def to_bool(g):
    dtype = g.dtype((*FLOATS, tf.int32, tf.int64, tf.uint8, tf.bool, tf.string))
    return ops.ToBool(
        input=g.tensor(g.choice([[], [], [0], [2]]), dtype, low=0, high=2, special=True)
    )


@case("FakeParam")
def fake_param(g):
    """Its elements mean nothing."""
    fake = ops.FakeParam(dtype=g.dtype(FLOATS), shape=g.shape())
    return ops.Shape(input=fake)


@each("PartitionedCall", "StatefulPartitionedCall")
def call(g, op):
    dtype = g.dtype(ANY)
    body = function(lambda x, y: (y * 2, x), dtype, tf.float32)
    return op(args=[g.tensor(dtype=dtype), g.tensor()], Tout=[tf.float32, dtype], f=body)


@each("If", "StatelessIf", seeds=12)
def branch(g, op):
    selector = g.tensor(g.choice([[], [], [0], [2]]), g.dtype((tf.bool, tf.int32)), low=0, high=2)
    then, otherwise = (function(f, tf.float32) for f in (tf.negative, lambda _: tf.constant(7.0)))
    return op(
        cond=selector,
        input=[g.tensor()],
        Tout=[tf.float32],
        then_branch=then,
        else_branch=otherwise,
    )


@each("Case", "StatelessCase")
def branches(g, op):
    bodies = [function(f, tf.float32) for f in (tf.negative, tf.square, tf.identity)]
    index = g.feed(g.int(-1, 3))
    return op(branch_index=index, input=[g.tensor()], Tout=[tf.float32], branches=bodies)


@each("While", "StatelessWhile")
def functional_loop(g, op):
    """The counter itself is the predicate."""
    types = tf.int32, tf.float32, tf.float32
    cond = function(lambda left, x, factor: left, *types)
    body = function(lambda left, x, factor: (left - 1, x * factor, factor), *types)
    inputs = [g.feed(g.int(0, 12), mutate=False), g.tensor(), g.tensor([])]
    return op(input=inputs, cond=cond, body=body, parallel_iterations=g.choice([1, 10]))
