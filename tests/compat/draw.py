"""Seeded random shapes, types and values for the differential cases."""

import numpy as np
import tensorflow.compat.v1 as tf

FLOATS = (tf.float32, tf.float64)
HALVES = (tf.float16, tf.bfloat16)
INDEX = (tf.int32, tf.int64)
INTS = (*INDEX, tf.uint8, tf.int8, tf.int16, tf.uint16, tf.uint32, tf.uint64)
NUMBERS = (*FLOATS, *INDEX, tf.uint8)
ANY = (*NUMBERS, tf.bool, tf.string, tf.float16)

_SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]


class Draw:
    """The `g` that a case receives. All of a case's randomness must come from it."""

    def __init__(self, entropy, seed, op, folder):
        self.rng = np.random.default_rng(entropy)
        self.seed = seed
        self.op = op  # Under @each, the op's name.
        self.folder = folder  # An empty directory. Varden and stock each get their own.
        self.feeds = {}
        self.mutable = []
        self.is_for_stock = True

    def int(self, low, high):
        """From low to high, both included."""
        return int(self.rng.integers(low, high, endpoint=True))

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def choice(self, options):
        return options[self.int(0, len(options) - 1)]

    def cycle(self, options):
        """Takes the options in turn as the seeds go by, so that none is missed."""
        return options[self.seed % len(options)]

    def dtype(self, options=ANY):
        return self.cycle(options)

    def index_type(self):
        return self.choice(INDEX)

    def size(self, most=5, empty=True):
        return 0 if empty and self.chance(0.06) else self.int(1, most)

    def shape(self, least=0, most=4, size=5, empty=True):
        """A list of `least` to `most` sizes, each at most `size` and now and then 0."""
        return [self.size(size, empty) for _ in range(self.int(least, most))]

    def broadcastable(self, shape):
        """A shape that broadcasts to `shape`."""
        return [1 if self.chance(0.3) else n for n in shape[self.int(0, len(shape)) :]]

    def axis(self, rank):
        """In [-rank, rank)."""
        return self.int(-rank, rank - 1)

    def axes(self, rank):
        """Some distinct axes in any order, a few of them negative."""
        chosen = self.rng.permutation(rank)[: self.int(0, rank)]
        return [int(a) - rank * self.chance(0.3) for a in chosen]

    def values(self, shape, dtype=tf.float32, low=None, high=None, special=False):
        """An array in [low, high): by default [-3, 3) for floats and [-9, 10) for integers.

        With `special`, some floats are NaN, infinite, zero or one.
        """
        if dtype == tf.bool:
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype == tf.string:
            words = np.array([b"", b"a", b"bc", b"d\0e", b"\xff\xfe", b"long " * 9], object)
            return np.asarray(words[self.rng.integers(0, len(words), shape)], object)
        if dtype.is_integer:
            low = (0 if dtype.is_unsigned else -9) if low is None else low
            drawn = self.rng.integers(low, max(10 if high is None else high, low + 1), shape)
        else:
            drawn = self.rng.uniform(-3 if low is None else low, 3 if high is None else high, shape)
            if special:
                odd = self.rng.choice(_SPECIAL, shape)
                drawn = np.where(self.rng.random(shape) < 0.25, odd, drawn)
        return np.asarray(drawn).astype(dtype.as_numpy_dtype)

    def feed(self, value, dtype=None, mutate=True):
        """A placeholder of unknown shape that every step feeds with `value`.

        Python ints become int32 and Python floats float32, unless `dtype` says otherwise.
        """
        if dtype is None:
            found = np.asarray(value).dtype
            plain = {} if hasattr(value, "dtype") else {"i": tf.int32, "f": tf.float32}
            dtype = tf.string if found.kind in "OSU" else plain.get(found.kind, tf.as_dtype(found))
        placeholder = tf.placeholder(dtype)
        self.feeds[placeholder] = np.asarray(value, dtype.as_numpy_dtype)
        if mutate:
            self.mutable.append(placeholder)
        return placeholder

    def tensor(self, shape=None, dtype=tf.float32, mutate=True, **how):
        """Feeds random values. `how` is passed to `values`."""
        shape = self.shape() if shape is None else shape
        return self.feed(self.values(shape, dtype, **how), dtype, mutate)

    def indices(self, shape, limit, dtype=None, mutate=True):
        """Feeds integers in [0, limit), int32 or int64 unless told."""
        return self.tensor(shape, dtype or self.index_type(), mutate, low=0, high=limit)

    def keep_from_stock(self):
        """Runs this seed on varden alone, which must refuse it."""
        self.is_for_stock = False
