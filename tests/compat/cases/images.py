"""Colors, histograms, and pooling that tells where each maximum was."""

import numpy as np
from draw import FLOATS, INDEX
from harness import SURVIVE, case, ops, tf


def images(g, dtype=tf.float32):
    return g.tensor([*g.shape(2, 3), 3], dtype, low=0, high=1)


def as_close_as_floats(ours, stock):
    """Stock's double kernels have float constants."""
    np.testing.assert_allclose(ours, stock, atol=1e-5)


@case("RGBToHSV", "HSVToRGB", seeds=4, compare=as_close_as_floats)
def color_spaces(g):
    x = images(g, g.dtype(FLOATS))
    return ops.RGBToHSV(images=x), ops.HSVToRGB(images=x)


@case("AdjustHue", "AdjustSaturation", "AdjustContrastv2", seeds=4, mutate=SURVIVE)
def distortions(g):
    x, amount = images(g), g.tensor([], low=0, high=2)
    return [
        ops.AdjustHue(images=x, delta=amount - 1),
        ops.AdjustSaturation(images=x, scale=amount),
        ops.AdjustContrastv2(images=x, contrast_factor=amount),
    ]


@case("HistogramFixedWidth", mutate=SURVIVE)
def histogram(g):
    dtype = g.dtype((*FLOATS, *INDEX))
    return ops.HistogramFixedWidth(
        values=g.tensor(dtype=dtype),
        value_range=g.feed([-2, g.int(-2, 6)], dtype),
        nbins=g.feed(g.choice([0, 1, 4, 4, 8, 8])),
        dtype=g.index_type(),
    )


@case("MaxPoolWithArgmax", "MaxPoolGradWithArgmax", mutate=SURVIVE)
def argmax_pooling(g):
    x = g.tensor([g.int(1, 3), g.int(3, 6), g.int(3, 6), g.int(1, 3)], g.dtype((*FLOATS, tf.int32)))
    how = {name: [1, g.int(1, 3), g.int(1, 3), 1] for name in ("ksize", "strides")}
    how.update(padding=g.choice(["SAME", "VALID"]), include_batch_in_index=g.chance())
    pooled, places = ops.MaxPoolWithArgmax(input=x, **how)
    return pooled, places, ops.MaxPoolGradWithArgmax(input=x, grad=pooled, argmax=places, **how)
