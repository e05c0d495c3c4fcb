"""Every optimizer's Apply op. The inputs are drawn by their names in stock's definition."""

import re

from cases.variables import Variable
from draw import FLOATS, HALVES
from harness import Steps, each, tf
from tensorflow.python.framework import op_def_registry

APPLY_OPS = [name for name in dir(tf.raw_ops) if re.match("(Resource)?(Sparse)?Apply", name)]
SQUARES = {"accum", "accum_update", "v", "vhat", "ms", "gradient_squared_accumulator"}


def slot(g, name, shape, dtype):
    # Centered RMSProp takes the root of ms - mg^2.
    low, high = (1, 3) if name in SQUARES else (-0.5, 0.5)
    return Variable(g, g.tensor(shape, dtype, low=low, high=high), name)


def hyperparameter(g, name, dtype):
    if name == "global_step":
        return g.feed(g.int(1, 5), tf.int64, mutate=False)
    if name == "lr_power":
        return g.feed(g.choice([-0.5, -0.5, -0.25, 0, 0.5]), dtype)
    if name in ("l1", "l2", "l2_shrinkage") and g.chance(0.3):
        return g.feed(0, dtype)
    return g.tensor([], dtype, low=0.1, high=0.9)


@each(*APPLY_OPS, tolerance=4, seeds=6)
def apply(g, op):
    definition = op_def_registry.get(g.op)
    dtype, is_sparse = g.dtype((*FLOATS, *FLOATS, *HALVES)), "Sparse" in g.op
    shape = g.shape(is_sparse, 3, empty=not is_sparse)
    if g.seed == 0:
        shape = [3, 1100]  # More than a block, with a ragged end.
    rows = g.size()
    variables, inputs = [], {}
    for port in definition.input_arg:
        if port.is_ref or port.type == tf.resource.as_datatype_enum:
            variables.append(slot(g, port.name, shape, dtype))
            inputs[port.name] = variables[-1].handle
        elif port.name in ("grad", "delta"):
            inputs[port.name] = g.tensor([rows, *shape[1:]] if is_sparse else shape, dtype)
        elif port.name == "indices":
            inputs[port.name] = g.indices([rows], shape[0])
        else:
            inputs[port.name] = hyperparameter(g, port.name, dtype)
    options = {attr.name: g.chance() for attr in definition.attr if attr.type == "bool"}
    update = op(**inputs, **options)
    values = [v.value for v in variables]
    return Steps([v.initializer for v in variables], update, update, values)
