"""Queues, accumulators, mutexes and lookup tables. No step here may wait for another."""

from pathlib import Path

import numpy as np
from draw import ANY, FLOATS, INDEX
from harness import Steps, assert_close, case, each, ops, tf

QUEUE_OPS = ["Enqueue", "EnqueueMany", "Dequeue", "DequeueMany", "DequeueUpTo"]
QUEUE_OPS += ["Close", "Size", "IsClosed"]


def use_queue(g, kind, suffix):
    def op(name, **inputs):
        return getattr(ops, f"Queue{name}{suffix}")(handle=queue, **inputs)

    def element(*batch):
        sizes = [[g.size(3) if n is None else n for n in shape] for shape in shapes]
        return [g.tensor([*batch, *s], t) for s, t in zip(sizes, types, strict=True)]

    types = [g.dtype(), *(g.choice(ANY) for _ in range(g.int(0, 2)))]
    shapes, options = [g.shape(0, 3, size=3, empty=False) for _ in types], {}
    if kind == "PaddingFIFOQueue":
        shapes = [[None if g.chance() else n for n in shape] for shape in shapes]
    if kind == "RandomShuffleQueue":
        options = {"min_after_dequeue": g.int(0, 3), "seed": g.int(1, 9), "seed2": g.int(0, 9)}
    is_shaped = kind == "PaddingFIFOQueue" or g.seed != 1
    queue = getattr(ops, kind + suffix)(
        component_types=types,
        shapes=shapes if is_shaped else [],
        capacity=g.choice([-1, 50]),
        shared_name=g.choice(["", "q"]),
        **options,
    )
    single = op("Enqueue", components=element())
    state = op("Size"), op("IsClosed")
    dequeue = op("Dequeue", component_types=types)
    many = op("DequeueMany", n=g.feed(g.int(0, 3)), component_types=types)
    up_to = op("DequeueUpTo", n=g.feed(20), component_types=types)
    close = op("Close", cancel_pending_enqueues=g.chance())
    filling = [single, op("EnqueueMany", components=element(g.size())), state]
    filling += [op("Enqueue", components=element()) for _ in range(3)]
    draining = [state, single, many, up_to, dequeue, up_to, close, state]
    return Steps(*filling, dequeue, close, *draining)


def add_queue_case(kind, suffix):
    @case(kind + suffix, *(f"Queue{name}{suffix}" for name in QUEUE_OPS), tolerance=0)
    def queue(g):
        return use_queue(g, kind, suffix)


for kind in ("FIFOQueue", "PaddingFIFOQueue", "RandomShuffleQueue"):
    for suffix in ("", "V2"):
        add_queue_case(kind, suffix)


@case("FIFOQueueV2", "FakeQueue", mutate=False)
def shared_queue(g):
    attrs = {"component_types": [tf.int32], "shapes": [[]], "capacity": 5, "shared_name": "q"}
    changes = [{}, {"capacity": 6}, {"component_types": [tf.int64]}, {"shapes": [[1]]}]
    first = ops.FIFOQueueV2(**attrs)
    second = ops.FIFOQueueV2(**attrs | g.cycle([*changes, {"shared_name": ""}]))
    return Steps(
        ops.QueueEnqueueV2(handle=first, components=[7]),
        ops.QueueSizeV2(handle=second),
        ops.QueueSize(handle=ops.FakeQueue(resource=first)),
        ops.QueueDequeueV2(handle=first, component_types=[tf.float32]),
    )


ACCUMULATOR_OPS = ["ApplyGradient", "TakeGradient", "SetGlobalStep", "NumAccumulated"]


def accumulate(g, prefix, handle, apply, take):
    """`apply` is given a step, and `take` a number of gradients."""

    def op(name, **inputs):
        return getattr(ops, f"{prefix}Accumulator{name}")(handle=handle, **inputs)

    count = op("NumAccumulated")
    start = op("SetGlobalStep", new_global_step=g.feed(3, tf.int64, mutate=False))
    first = [start, *map(apply, (3, 2, 4, 3)), count, take(g.int(1, 3))]
    return Steps(*first, apply(3), count, apply(4), take(0), take(1))


def accumulator_attrs(g, shape):
    declared = None if g.chance(0.3) else [None if g.chance(0.3) else n for n in shape]
    dtype, reduction = g.dtype((*FLOATS, tf.float16)), g.choice(["MEAN", "SUM"])
    return {"dtype": dtype, "shape": declared, "reduction_type": reduction}


def add_accumulator_case(prefix):
    names = [prefix + "ConditionalAccumulator"]
    names += [f"{prefix}Accumulator{name}" for name in ACCUMULATOR_OPS]

    @case(*names)
    def accumulator(g):
        create, apply, take = (getattr(ops, name) for name in names[:3])
        shape = g.shape()
        attrs = accumulator_attrs(g, shape)
        handle, dtype = create(**attrs), attrs["dtype"]
        return accumulate(
            g,
            prefix,
            handle,
            lambda step: apply(handle=handle, local_step=step, gradient=g.tensor(shape, dtype)),
            lambda n: take(handle=handle, num_required=n, dtype=dtype),
        )


add_accumulator_case("")
add_accumulator_case("Resource")


@case(
    "SparseConditionalAccumulator",
    "SparseAccumulatorApplyGradient",
    "SparseAccumulatorTakeGradient",
)
def sparse_accumulator(g):
    def apply(step):
        rows = g.rng.integers(0, shape[0], g.int(1, 5))
        rows = np.unique(rows) if g.seed % 2 else rows
        return ops.SparseAccumulatorApplyGradient(
            handle=handle,
            local_step=step,
            gradient_indices=g.feed(rows, tf.int64),
            gradient_values=g.tensor([len(rows), *shape[1:]], dtype),
            gradient_shape=g.feed(shape, tf.int64),
            has_known_shape=g.chance(),
        )

    def take(n):
        return tuple(ops.SparseAccumulatorTakeGradient(handle=handle, num_required=n, dtype=dtype))

    shape = [7, *g.shape(0, 2, empty=False)]
    attrs = accumulator_attrs(g, shape)
    handle, dtype = ops.SparseConditionalAccumulator(**attrs), attrs["dtype"]
    return accumulate(g, "", handle, apply, take)


@case("MutexV2", "MutexLock", "ConsumeMutexLock", seeds=2)
def critical_section(g):
    mutex = ops.MutexV2()
    total = ops.VarHandleOp(dtype=tf.int32, shape=[], shared_name="total")
    releases = []
    for _ in range(20):
        lock = ops.MutexLock(mutex=mutex)
        with tf.control_dependencies([lock]):
            before = ops.ReadVariableOp(resource=total, dtype=tf.int32)
        with tf.control_dependencies([ops.AssignVariableOp(resource=total, value=before + 1)]):
            releases.append(ops.ConsumeMutexLock(mutex_lock=lock))
    start = ops.AssignVariableOp(resource=total, value=g.tensor([], tf.int32, mutate=False))
    return Steps(start, releases, releases, ops.ReadVariableOp(resource=total, dtype=tf.int32))


def export(table, suffix, key, value):
    op = getattr(ops, "LookupTableExport" + suffix)
    return op(table_handle=table, Tkeys=key, Tvalues=value)._asdict()


def same_entries(ours, stock):
    """The order of an export is not defined."""
    if isinstance(stock, dict):
        ours, stock = ([x[np.argsort(e["keys"])] for x in e.values()] for e in (ours, stock))
    assert_close(ours, stock, 0)


TABLE_TYPES = [(tf.string, tf.int64), (tf.int64, tf.string), (tf.string, tf.bool)]
TABLE_TYPES += [(key, value) for key in INDEX for value in (tf.int32, tf.float32)]


def use_table(g, suffix):
    def op(name, **inputs):
        return getattr(ops, name + suffix)(table_handle=table, **inputs)

    def entries():
        keys = np.unique(g.values([g.int(1, 6)], key))
        return {"keys": g.feed(keys, key), "values": g.tensor([len(keys), *shape], value)}

    key, value = g.cycle(TABLE_TYPES)
    shape = [g.int(1, 3)] if "OfTensors" in g.op else []
    options = {"value_shape": shape} if shape else {}
    table = getattr(ops, g.op)(key_dtype=key, value_dtype=value, **options)
    default = g.tensor(shape, value, mutate=False)
    find = op("LookupTableFind", keys=g.tensor(g.shape(0, 2), key), default_value=default)
    reads = [find, op("LookupTableSize"), export(table, suffix, key, value)]
    writes = [op("LookupTableInsert", **entries()), op("LookupTableInsert", **entries())]
    if suffix:
        writes.append(op("LookupTableRemove", keys=g.tensor([3], key)))
    if "Mutable" in g.op:
        return Steps(*writes, *reads, op("LookupTableImport", **entries()), *reads)
    initialize = op("InitializeTable", **entries())
    return Steps(initialize, initialize, *reads, *writes, op("LookupTableImport", **entries()))


def add_table_case(kind, suffix):
    uses = ["Find", "Size", "Export"]
    if "Mutable" in kind:
        uses += ["Insert", "Import"] + ["Remove"] * bool(suffix)
    names = [kind, *("LookupTable" + use for use in uses)]
    names += ["InitializeTable"] * (kind == "HashTable")

    @case(*(name + suffix for name in names), compare=same_entries)
    def table(g):
        return use_table(g, suffix)


for kind in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors"):
    for suffix in ("", "V2"):
        add_table_case(kind, suffix)


@each("InitializeTableFromTextFile", "InitializeTableFromTextFileV2", compare=same_entries, seeds=9)
def vocabulary(g, op):
    suffix = "V2" if g.op.endswith("V2") else ""
    columns = [
        (-2, tf.string, -1, tf.int64),
        (-1, tf.int64, -2, tf.string),
        (0, tf.string, 1, tf.int32),
        (1, tf.int64, 0, tf.string),
        (0, tf.string, 2, tf.float32),
        (0, tf.string, 2, tf.int64),
        (0, tf.string, 3, tf.int64),
    ]
    key_index, key, value_index, value = g.cycle(columns)
    delimiter, ending = g.choice("\t,"), g.choice(["\n", "\r\n"])
    lines = [delimiter.join([f"word{i}", str(3 * i - 4), str(i / 4)]) for i in range(5)]
    path = Path(g.folder) / "vocabulary.txt"
    if g.seed != 7:
        path.write_bytes((ending.join(lines) + ending * g.int(0, 1)).encode())
    table = getattr(ops, "HashTable" + suffix)(key_dtype=key, value_dtype=value)
    initialize = op(
        table_handle=table,
        filename=str(path),
        key_index=key_index,
        value_index=value_index,
        vocab_size=9 if g.seed == 8 else g.choice([-1, 3, 5]),
        delimiter=delimiter,
        offset=g.int(1, 2),
    )
    if g.seed >= 5:  # These fail, and stock keeps the lines that it had read.
        return initialize
    return Steps(initialize, initialize, export(table, suffix, key, value))
