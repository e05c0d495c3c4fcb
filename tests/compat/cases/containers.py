"""Tensor lists, optionals, TensorArray and Stack."""

from draw import FLOATS
from harness import Steps, case, each, ops, tf

ZEROED = (*FLOATS, tf.int32, tf.int64, tf.bool, tf.float16)  # Stock arrays have no zero string.
TYPES = (*ZEROED, tf.string)


def partly_known(g, shape):
    return None if g.chance(0.25) else [None if g.chance(0.3) else n for n in shape]


def shape_input(g, shape, dtype=tf.int32):
    known = partly_known(g, shape)
    sizes = -1 if known is None else [-1 if n is None else n for n in known]
    return g.feed(sizes, dtype, mutate=False)


def some_of(g, count):
    return g.rng.permutation(count)[: g.int(0, count)].astype("int32")


def lengths_for(g, most=4):
    return [g.int(0, 3) for _ in range(g.int(0, most))]


class Lists:
    """Lists of one type and element shape."""

    def __init__(self, g, dtypes=TYPES, least_rank=0):
        self.g, self.dtype, self.shape = g, g.dtype(dtypes), g.shape(least_rank, 2)
        self.typed = {"element_dtype": self.dtype}

    def hint(self, dtype=tf.int32):
        return shape_input(self.g, self.shape, dtype)

    def item(self, mutate=True):
        return self.g.tensor(self.shape, self.dtype, mutate)

    def rows(self, count, mutate=True):
        return self.g.tensor([count, *self.shape], self.dtype, mutate)

    def with_gaps(self, count, gaps=True):
        size = self.g.feed(count, mutate=False)
        handle = ops.TensorListReserve(
            element_shape=self.hint(self.g.index_type()), num_elements=size, **self.typed
        )
        for i in some_of(self.g, count) if gaps else range(count):
            handle = ops.TensorListSetItem(input_handle=handle, index=i, item=self.item(False))
        return handle

    def stacked(self, handle, **attrs):
        return ops.TensorListStack(
            input_handle=handle, element_shape=self.hint(), **self.typed, **attrs
        )


@case("EmptyTensorList", "TensorListPushBack", "TensorListPopBack", "TensorListLength", seeds=16)
def push_and_pop(g):
    lists = Lists(g)
    handle = ops.EmptyTensorList(
        element_shape=lists.hint(), max_num_elements=g.feed(g.choice([-1, -1, 2])), **lists.typed
    )
    for _ in range(g.int(0, 3)):
        handle = ops.TensorListPushBack(input_handle=handle, tensor=lists.item())
    rest, last = ops.TensorListPopBack(
        input_handle=handle, element_shape=lists.hint(), **lists.typed
    )
    return Steps(lists.stacked(handle), [last, ops.TensorListLength(input_handle=rest)])


@case("TensorListReserve", "TensorListStack", "TensorListGetItem", "TensorListGather", seeds=24)
def read_a_list(g):
    lists, count = Lists(g), g.int(1, 4)
    handle = lists.with_gaps(count)
    source = {"input_handle": handle, "element_shape": lists.hint(), **lists.typed}
    return Steps(
        lists.stacked(handle, num_elements=g.choice([-1, count, 2])),
        ops.TensorListGetItem(index=g.feed(g.int(0, count)), **source),
        ops.TensorListGather(indices=g.indices([g.size()], count, tf.int32), **source),
        ops.TensorListPopBack(**source)[1],
    )


@case("TensorListSetItem", "TensorListResize", "TensorListElementShape", seeds=16)
def change_a_list(g):
    lists = Lists(g)
    handle = lists.with_gaps(g.int(0, 3))
    changed = ops.TensorListSetItem(
        input_handle=handle,
        index=g.feed(g.int(0, 3), mutate=False),
        item=lists.item(),
        resize_if_index_out_of_bounds=g.chance(),
    )
    resized = ops.TensorListResize(input_handle=handle, size=g.feed(g.int(-1, 5), mutate=False))
    shape = ops.TensorListElementShape(input_handle=handle, shape_type=g.index_type())
    return Steps([lists.stacked(changed), lists.stacked(handle)], lists.stacked(resized), shape)


@case("TensorListFromTensor")
def from_tensor(g):
    lists = Lists(g)
    hint = lists.hint(g.index_type())
    return lists.stacked(ops.TensorListFromTensor(tensor=lists.rows(g.size()), element_shape=hint))


@each("TensorListScatter", "TensorListScatterV2", "TensorListScatterIntoExistingList", seeds=12)
def scatter(g, op):
    lists, indices = Lists(g), some_of(g, 5)
    if g.op.endswith("List"):
        rest = {"input_handle": lists.with_gaps(g.int(5, 6))}
    else:
        rest = {"element_shape": lists.hint()}
    if g.op.endswith("V2"):
        rest["num_elements"] = g.feed(g.choice([-1, 3, 6]), mutate=False)
    rows = lists.rows(len(indices), mutate=False)
    return lists.stacked(op(tensor=rows, indices=g.feed(indices, mutate=False), **rest))


@case("TensorListSplit")
def split(g):
    lists, lengths = Lists(g), [g.int(1, 3), *lengths_for(g)]
    handle = ops.TensorListSplit(
        tensor=lists.rows(sum(lengths)),
        element_shape=g.feed([-1, *lists.shape], mutate=False),
        lengths=g.feed(lengths, tf.int64),
    )
    return list(ops.TensorListConcat(input_handle=handle, **lists.typed))


@each("TensorListConcat", "TensorListConcatV2", seeds=24)
def concat(g, op):
    lists, count = Lists(g, least_rank=1), g.int(0, 4)
    if g.op.endswith("V2"):
        leading = g.feed([lists.shape[0]] * g.choice([0, count]), tf.int64, mutate=False)
        rest = {"element_shape": lists.hint(), "leading_dims": leading}
    else:
        rest = {"element_shape": tf.TensorShape([None, *lists.shape[1:]])}
    handle = lists.with_gaps(count, g.op.endswith("V2") and g.chance(0.7))
    return list(op(input_handle=handle, **lists.typed, **rest))


@case("TensorListPushBackBatch", "TensorListConcatLists")
def batches_of_lists(g):
    lists = Lists(g)
    shape = tf.constant(lists.shape, tf.int32)
    batch = tf.stack(
        [ops.TensorListFromTensor(tensor=lists.rows(n), element_shape=shape) for n in (1, 2)]
    )
    pushed = ops.TensorListPushBackBatch(input_handles=batch, tensor=lists.rows(2))
    joined = ops.TensorListConcatLists(input_a=batch, input_b=pushed, **lists.typed)
    return [lists.stacked(handle) for handle in tf.unstack(joined, 2)]


@case("AddN", "ZerosLike", seeds=12)
def sums_of_lists(g):
    lists, count = Lists(g, (*FLOATS, tf.float16, tf.int32)), g.int(1, 4)
    terms = [lists.with_gaps(count + g.chance(0.1)) for _ in range(3)]
    zeros = ops.ZerosLike(x=terms[0])
    return Steps(lists.stacked(ops.AddN(inputs=[*terms, zeros])), lists.stacked(zeros))


@case("OptionalFromValue", "OptionalNone", "OptionalHasValue", "OptionalGetValue")
def optionals(g):
    shape, dtype = g.shape(), g.dtype(FLOATS)
    full = ops.OptionalFromValue(components=[g.tensor(shape, dtype), g.tensor([], tf.int32)])
    none = ops.OptionalNone()

    def value(optional, first=dtype):
        shapes = [tf.TensorShape(partly_known(g, shape)), tf.TensorShape([])]
        return ops.OptionalGetValue(
            optional=optional, output_types=[first, tf.int32], output_shapes=shapes
        )

    return Steps(
        [ops.OptionalHasValue(optional=o) for o in (full, none, ops.ZerosLike(x=none))],
        value(ops.AddN(inputs=[full, ops.ZerosLike(x=full), full])),
        value(none),
        value(full, tf.bool),
        value(ops.AddN(inputs=[full, none])),
    )


class Array(Lists):
    """A TensorArray, whose ops follow one another through its flow."""

    def __init__(self, g, size, dtypes=ZEROED, shaped=True, **attrs):
        super().__init__(g, dtypes)
        self.handle, self.flow = ops.TensorArrayV3(
            size=g.feed(size, mutate=False),
            dtype=self.dtype,
            element_shape=tf.TensorShape(partly_known(g, self.shape) if shaped else None),
            **attrs,
        )

    def apply(self, op, **inputs):
        return op(handle=self.handle, flow_in=self.flow, **inputs)

    def write(self, index):
        index = self.g.feed(index, mutate=False)
        self.flow = self.apply(ops.TensorArrayWriteV3, index=index, value=self.item())

    def read(self, index):
        value = self.apply(ops.TensorArrayReadV3, index=self.g.feed(index), dtype=self.dtype)
        with tf.control_dependencies([value]):
            self.flow = tf.identity(self.flow)
        return value


@case("TensorArrayV3", "TensorArrayWriteV3", "TensorArrayReadV3", "TensorArraySizeV3", seeds=32)
def write_and_read(g):
    flags = "dynamic_size", "clear_after_read", "identical_element_shapes"
    array = Array(g, g.int(2, 4), **{flag: g.chance() for flag in flags})
    steps = []
    for _ in range(2):
        array.write(g.int(0, 3))
        steps += [array.apply(ops.TensorArraySizeV3), array.read(g.int(0, 2))]
    return Steps(*steps)


@case("TensorArrayScatterV3", "TensorArrayGatherV3", "TensorArrayCloseV3", seeds=16)
def scatter_and_gather(g):
    array, indices = Array(g, g.int(3, 5), dynamic_size=g.chance()), some_of(g, 4)
    array.flow = array.apply(
        ops.TensorArrayScatterV3,
        indices=g.feed(indices, mutate=False),
        value=array.rows(len(indices)),
    )
    gathered = array.apply(
        ops.TensorArrayGatherV3,
        indices=g.feed(some_of(g, 4)),
        dtype=array.dtype,
        element_shape=tf.TensorShape(partly_known(g, array.shape)),
    )
    with tf.control_dependencies([array.flow]):
        close = ops.TensorArrayCloseV3(handle=array.handle)
    with tf.control_dependencies([close]):
        late = array.apply(ops.TensorArraySizeV3)
    return Steps(gathered, close, late)


@case("TensorArraySplitV3", "TensorArrayConcatV3", seeds=16)
def split_and_concat(g):
    lengths = lengths_for(g)
    array = Array(
        g, g.choice([len(lengths)] * 3 + [1]), TYPES, shaped=False, dynamic_size=g.chance()
    )
    array.flow = array.apply(
        ops.TensorArraySplitV3, value=array.rows(sum(lengths)), lengths=g.feed(lengths, tf.int64)
    )
    rows = tf.TensorShape(partly_known(g, array.shape))
    return list(array.apply(ops.TensorArrayConcatV3, dtype=array.dtype, element_shape_except0=rows))


@each("TensorArrayGradV3", "TensorArrayGradWithShape")
def array_gradient(g, op):
    array = Array(g, 3, FLOATS)
    array.write(0)
    array.write(1)
    prefix = [] if g.op.endswith("V3") else g.shape(0, 2, empty=False)
    rest = {} if g.op.endswith("V3") else {"shape_to_prepend": g.feed(prefix, tf.int32, False)}
    array.handle, array.flow = array.apply(op, source="gradients", **rest)
    array.shape = prefix + array.shape
    array.write(0)
    array.write(0)
    return Steps([array.read(0), array.read(1)], array.read(2))


@case("StackV2", "StackPushV2", "StackPopV2", "StackCloseV2", seeds=12)
def stack(g):
    dtype = g.dtype(TYPES)
    handle = ops.StackV2(max_size=g.feed(g.choice([-1, -1, 1, 2])), elem_type=dtype)
    results = []
    for pushes in [True] * g.int(1, 2) + [False] * g.int(1, 2):
        with tf.control_dependencies(results):
            if pushes:
                results.append(ops.StackPushV2(handle=handle, elem=g.tensor(dtype=dtype)))
            else:
                results.append(ops.StackPopV2(handle=handle, elem_type=dtype))
    with tf.control_dependencies(results):
        return [results, ops.StackCloseV2(handle=handle)]
