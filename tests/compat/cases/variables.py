"""Declaring, reading, assigning and indexing variables, in both forms."""

from draw import ANY, FLOATS, HALVES, INDEX, NUMBERS
from harness import Steps, case, covered_by, each, ops, tf

# Stock's code for a resource variable with no value depends on the op.
UNINITIALIZED = {("NotFound", "FailedPrecondition"): "every use before initialization is alike"}

covered_by("tests/cluster/split_variables_test.c", "VardenRouteReads", "VardenRouteUpdates")
covered_by(
    "tests/cluster/api_trainer_test.c",
    *("Varden" + name for name in ("JoinPace", "NextTurn", "Reach", "Submit", "RefSubmit")),
)
for form in ("Varden", "VardenRef"):
    names = ("StartSteps", "VariableStep", "StageGradient", "CommitStep")
    covered_by("tests/unit/round_test.c", *(form + name for name in names))


class Variable:
    """In the form that the op under test takes. Its static shape is unknown."""

    def __init__(self, g, value, name="v"):
        self.dtype = value.dtype
        self.is_resource = "Resource" in g.op or "VariableOp" in g.op
        if self.is_resource:
            self.handle = ops.VarHandleOp(dtype=self.dtype, shape=None, shared_name=name)
            self.initializer = ops.AssignVariableOp(resource=self.handle, value=value)
            self.value = ops.ReadVariableOp(resource=self.handle, dtype=self.dtype)
        else:
            self.handle = self.value = ops.VariableV2(shape=None, dtype=self.dtype)
            self.initializer = ops.Assign(ref=self.handle, value=value, validate_shape=False).op

    def first_input(self):
        return {"resource" if self.is_resource else "ref": self.handle}


@each("Variable", "VariableV2")
def reference(g, op):
    shape, dtype = g.shape(1, empty=False), g.dtype()
    v = op(shape=shape, dtype=dtype)
    assign = ops.Assign(ref=v, value=g.tensor(shape, dtype))
    return Steps(tf.identity(v), assign, tf.identity(v))


@case("Assign", "IsVariableInitialized")
def reassign(g):
    shape, dtype = g.shape(empty=False), g.dtype()
    v = ops.VariableV2(shape=shape, dtype=dtype)
    ready = ops.IsVariableInitialized(ref=v)
    first = ops.Assign(ref=v, value=g.tensor(shape, dtype))
    other = g.tensor(g.shape(empty=False), dtype, mutate=False)
    return Steps(ready, first, ready, ops.Assign(ref=v, value=other, validate_shape=g.chance()), v)


@case("VarHandleOp", "AssignVariableOp", "ReadVariableOp", "VarIsInitializedOp", "VariableShape")
def resource(g):
    dtype = g.dtype()
    v = ops.VarHandleOp(dtype=dtype, shape=None, shared_name="v", container=g.choice(["", "c"]))
    ready = ops.VarIsInitializedOp(resource=v)
    read = ops.ReadVariableOp(resource=v, dtype=dtype)
    first, second = (
        ops.AssignVariableOp(resource=v, value=g.tensor(dtype=dtype), validate_shape=validates)
        for validates in (False, g.chance())
    )
    shape = ops.VariableShape(input=v, out_type=g.index_type())
    return Steps(ready, first, (ready, read, shape), second, (read, shape))


@case("ReadVariableOp", "DestroyResourceOp", "DisableCopyOnRead", codes=UNINITIALIZED)
def lifetime(g):
    v = Variable(g, g.tensor(dtype=g.dtype(NUMBERS)))
    alias = ops.VarHandleOp(dtype=tf.bool, shape=None, shared_name="v")
    destroy = ops.DestroyResourceOp(resource=v.handle, ignore_lookup_error=g.chance())
    add = ops.AssignAddVariableOp(resource=v.handle, value=g.tensor([], v.dtype, mutate=False))
    wrong_type = ops.ReadVariableOp(resource=alias, dtype=tf.bool)
    disable = ops.DisableCopyOnRead(resource=v.handle)
    life = [v.initializer, disable, v.value]
    return Steps(*life, wrong_type, destroy, v.value, add, destroy, *life)


@case("VarHandleOp")
def anonymous(g):
    name = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
    one, other = (ops.VarHandleOp(dtype=tf.float32, shape=None, shared_name=name) for _ in "ab")
    with tf.control_dependencies([ops.AssignVariableOp(resource=one, value=g.tensor())]):
        read = ops.ReadVariableOp(resource=one, dtype=tf.float32)
        is_shared = ops.VarIsInitializedOp(resource=other)
    return Steps((read, is_shared), ops.VarIsInitializedOp(resource=one))


@case("_ReadVariablesOp")
def read_several(g):
    values = [g.tensor(dtype=g.choice(ANY)) for _ in range(g.int(1, 3))]
    handles = [
        ops.VarHandleOp(dtype=x.dtype, shape=None, shared_name=f"v{i}")
        for i, x in enumerate(values)
    ]
    pairs = zip(handles, values, strict=True)
    assigns = [ops.AssignVariableOp(resource=v, value=x) for v, x in pairs]
    read = ops._ReadVariablesOp(resources=handles, dtypes=[x.dtype for x in values])
    return Steps(read, assigns, read)


@each("AssignAdd", "AssignSub", "AssignAddVariableOp", "AssignSubVariableOp", seeds=9)
def arithmetic(g, op):
    shape, dtype = g.shape(), g.dtype((*NUMBERS, *HALVES, tf.int8, tf.int16))
    shape = [3, 30001] if g.seed == 0 else shape
    v = Variable(g, g.tensor(shape, dtype))
    update = op(**v.first_input(), value=g.tensor(shape, dtype))
    return Steps(v.initializer, update, update, v.value)


@each("CountUpTo", "ResourceCountUpTo")
def count(g, op):
    v = Variable(g, g.tensor([], g.dtype(INDEX), low=0, high=3))
    typed = {"T": v.dtype} if v.is_resource else {}
    step = op(**v.first_input(), limit=3, **typed)
    return Steps(v.initializer, step, step, step, v.value)


@case("TemporaryVariable", "DestroyTemporaryVariable")
def temporary(g):
    shape, dtype = g.shape(), g.dtype(NUMBERS)
    v = ops.TemporaryVariable(shape=shape, dtype=dtype, var_name="sum")
    v = ops.Assign(ref=v, value=g.tensor(shape, dtype))
    v = ops.AssignAdd(ref=v, value=g.tensor(shape, dtype))
    total = ops.DestroyTemporaryVariable(ref=v, var_name="other" if g.seed == 1 else "sum")
    return Steps(total, total)


@case("ResourceGather", seeds=12)
def gather(g):
    shape, batch = g.shape(1, empty=False), 0
    if g.chance():
        batch = g.int(0, len(shape) - 1)
    # Stock folds batches into the first axis, and so misses indices that stray into another.
    v = Variable(g, g.tensor(shape, g.dtype(), mutate=batch == 0))
    indices = g.indices(shape[:batch] + g.shape(0, 2), shape[batch], mutate=batch == 0)
    taken = ops.ResourceGather(resource=v.handle, indices=indices, dtype=v.dtype, batch_dims=batch)
    return Steps(v.initializer, taken)


def positions(g, shape):
    """Indices for the N-d ops, with the shape of what they select."""
    depth, outer = g.int(1, len(shape)), g.shape(1, 2)
    values = g.rng.integers(0, shape[:depth], [*outer, depth])
    # Stock scatters only the first of a vector of indices, which damage could make of a matrix.
    return g.feed(values, g.index_type(), mutate=len(outer) > 1), outer + shape[depth:]


@case("ResourceGatherNd")
def gather_nd(g):
    shape = g.shape(1, empty=False)
    v = Variable(g, g.tensor(shape, g.dtype()))
    indices, _ = positions(g, shape)
    taken = ops.ResourceGatherNd(resource=v.handle, indices=indices, dtype=v.dtype)
    return Steps(v.initializer, taken)


def forms(prefix, *modes):
    return [form + prefix + mode for form in ("", "Resource") for mode in modes]


def scatter_type(g):
    return g.dtype(ANY if g.op.endswith("Update") else (*FLOATS, *INDEX, *HALVES))


@each(*forms("Scatter", "Update", "Add", "Sub", "Mul", "Div", "Min", "Max"))
def scatter(g, op):
    shape, outer, dtype = g.shape(1, 3, empty=False), g.shape(0, 2, size=3), scatter_type(g)
    v = Variable(g, g.tensor(shape, dtype))
    divisors = {"low": 1} if g.op.endswith("Div") else {}
    updates = g.tensor([] if g.chance(0.2) else outer + shape[1:], dtype, **divisors)
    update = op(**v.first_input(), indices=g.indices(outer, shape[0]), updates=updates)
    return Steps(v.initializer, update, v.value)


@case("ScatterDiv", mutate=False)
def scatter_by_zero(g):
    v = Variable(g, g.tensor([3], g.dtype((*FLOATS, *INDEX)), low=1))
    divide = ops.ScatterDiv(ref=v.handle, indices=[2, 0], updates=g.feed([0, 1], v.dtype))
    return Steps(v.initializer, divide, v.value)


@each(*forms("ScatterNd", "Update", "Add", "Sub", "Min", "Max"))
def scatter_nd(g, op):
    shape, dtype = g.shape(1, 3, empty=False), scatter_type(g)
    v = Variable(g, g.tensor(shape, dtype))
    indices, selected = positions(g, shape)
    update = op(ref=v.handle, indices=indices, updates=g.tensor(selected, dtype))
    return Steps(v.initializer, update, v.value)


@each("StridedSliceAssign", "ResourceStridedSliceAssign")
def assign_slice(g, op):
    shape, dtype, index = g.shape(1, empty=False), g.dtype(), g.index_type()
    v = Variable(g, g.tensor(shape, dtype))
    cuts = [(g.int(-n, n), g.int(-n, n), g.choice([1, 1, 2, -1])) for n in shape]
    selected = [len(range(n)[slice(*cut)]) for n, cut in zip(shape, cuts, strict=True)]
    begin, end, strides = (g.feed(part, index) for part in zip(*cuts, strict=True))
    value = g.tensor(g.broadcastable(selected) if g.chance(0.3) else selected, dtype, mutate=False)
    update = op(ref=v.handle, begin=begin, end=end, strides=strides, value=value)
    return Steps(v.initializer, update, v.value)
