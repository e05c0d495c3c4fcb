"""Ops on strings."""

from math import prod

import numpy as np
from draw import FLOATS, INDEX, INTS
from harness import SURVIVE, Steps, case, each, ops, tf


@case("StringJoin")
def string_join(g):
    shape = g.shape()
    inputs = [g.tensor(g.choice([shape, []]), tf.string) for _ in range(g.int(1, 3))]
    return ops.StringJoin(inputs=inputs, separator=g.choice(["", ", "]))


@case("ReduceJoin", seeds=16)
def reduce_join(g):
    shape = g.shape()
    return ops.ReduceJoin(
        inputs=g.tensor(shape, tf.string),
        reduction_indices=g.feed(g.axes(len(shape)), tf.int32),
        keep_dims=g.chance(),
        separator=g.choice(["", "-"]),
    )


ATOMS = [*"ab1.é", r"\d", r"\W", r"\s", r"\.", r"\x61", r"\n", "[ab]", "[^a]", r"[]\d^-]", "[a-z.]"]
REPEATS = ["", "", "", "*", "+", "?", "*?", "{2}", "{1,2}", "{0,}"]
MALFORMED = ["(a", "a)", "[a", "*a", "a**", "a{2,1}", "[b-a]", "a\\", r"\y", r"(a)\1", "a{1001}"]


def pattern(g, depth):
    def piece():
        if depth and g.chance(0.3):
            return f"({g.choice(['', '?:'])}a{pattern(g, 0)}|b){g.choice(REPEATS)}"
        return g.choice(ATOMS) + g.choice(REPEATS)

    pieces = "".join(piece() for _ in range(g.int(0, 3)))
    return pieces + "|" + pattern(g, depth - 1) if depth and g.chance() else pieces


@each("RegexFullMatch", "StaticRegexFullMatch", seeds=4)
def full_match(g, op):
    letters = [*"aaabb1 .]-^A\n\0é€"]
    words = ["".join(g.choice(letters) for _ in range(g.int(0, 4))) for _ in range(400)]
    strings = g.feed([word.encode() + b"." * word.endswith("\0") for word in words], tf.string)
    patterns = [g.choice(["", "", "^", "(?i)", "(?s)"]) + pattern(g, 2) for _ in range(15)]
    patterns += ["^s3://.*", "a$|b", "a{", "[[:alpha:]]+", *MALFORMED[g.seed % 4 :: 4]]
    if g.op == "RegexFullMatch":
        return Steps(*(op(input=strings, pattern=g.feed(p.encode())) for p in patterns))
    return Steps(*(op(input=strings, pattern=p) for p in patterns))


@case("AsString", seeds=48)
def as_string(g):
    dtype = g.dtype((*FLOATS, *FLOATS, *INTS[:5], tf.bool, tf.string, tf.float16))
    options = {"width": g.choice([-1, 0, 9]), "fill": g.choice(["", "", "0", " ", "+", "-", "x"])}
    if dtype.is_floating or g.chance(0.1):
        options.update(precision=g.int(-1, 4), scientific=g.chance(0.3), shortest=g.chance(0.3))
    return ops.AsString(input=g.tensor(g.shape(0, 2), dtype, special=True), **options)


NUMERALS = [
    *["0", "-7", "+7", " 12 ", "007", "1.5", ".5", "5.", "-1e3", "1e999", "0x1f", "inf", "-INF"],
    *["nan", "", " ", "1 2", "1x", "--1", "2147483647", "2147483648", "-2147483648", "4294967296"],
    *["-9223372036854775808", "9223372036854775808", "18446744073709551616", "3.4028235e38"],
]


@case("StringToNumber", tolerance=0, seeds=6, mutate=False)
def string_to_number(g):
    dtype = g.dtype((*FLOATS, *INDEX, tf.uint32, tf.uint64))
    inputs = [g.feed([text, "1"]) for text in NUMERALS]
    return Steps(*(ops.StringToNumber(string_tensor=x, out_type=dtype) for x in inputs))


@case("StringLength")
def string_length(g):
    x = g.feed(["é€a".encode(), b"", b"\x80"]) if g.seed < 2 else g.tensor(dtype=tf.string)
    return ops.StringLength(input=x, unit=g.cycle(["BYTE", "UTF8_CHAR"]))


@case("StringToHashBucket", "StringToHashBucketFast")
def hash_bucket(g):
    x, buckets = g.tensor(dtype=tf.string), g.choice([1, 97, 2**62])
    return [
        ops.StringToHashBucket(string_tensor=x, num_buckets=buckets),
        ops.StringToHashBucketFast(input=x, num_buckets=buckets),
    ]


def sentences(g, shape):
    made = ["".join(g.choice("aZé  ,,\t") for _ in range(g.int(0, 6))) for _ in range(prod(shape))]
    return g.feed(np.array([text.encode() for text in made], object).reshape(shape))


@case("StringSplit", "StringSplitV2", "StringStrip", "StringLower", "StringUpper")
def split(g):
    x, separator = sentences(g, [30]), g.feed(g.cycle(["", ",", " ,", ",,"]))
    return [
        [ops.StringSplit(input=x, delimiter=separator, skip_empty=s) for s in (False, True)],
        [ops.StringSplitV2(input=x, sep=separator, maxsplit=n) for n in (-1, 0, 1, 2)],
        [op(input=x) for op in (ops.StringStrip, ops.StringLower, ops.StringUpper)],
    ]


@case("Substr", seeds=16, mutate=SURVIVE)
def substr(g):
    shape, index = g.shape(1, 2, empty=False), g.index_type()
    each = g.choice([[], shape, shape[-1:]])
    return ops.Substr(
        input=ops.StringJoin(inputs=[sentences(g, shape), "ü"]),
        pos=g.tensor(each, index, low=g.choice([-1, -1, -3]), high=g.choice([2, 2, 4])),
        len=g.tensor(each, index, low=-(g.seed % 2), high=5),
        unit=g.cycle(["UTF8_CHAR", "BYTE"]),
    )
