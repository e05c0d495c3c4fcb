"""Random values, shuffles and samplers. Seeded streams match stock's wherever that is promised."""

import numpy as np
from draw import FLOATS, HALVES, INDEX
from harness import Steps, assert_close, case, covered_by, each, ops, same_distribution, tf

covered_by("tests/unit/random_test.c", "VardenRandomInit")

REALS = (*FLOATS, *HALVES)
WORDS = (*INDEX, tf.uint32, tf.uint64)
MANY = 4000


def seeds(g):
    return {"seed": g.int(-(2**62), 2**62), "seed2": g.int(0, 9)}


def seed_pair(g):
    return g.tensor([2], g.index_type(), low=-(2**31), high=2**31)


def key_and_counter(g):
    counter = g.values([2], tf.uint64, 0, 2**63)
    if g.chance():
        counter[0] = g.choice([2**32, 2**64]) - g.int(1, 300)
    key = g.tensor([1], tf.uint64, low=0, high=2**63)
    return {"key": key, "counter": g.feed(counter), "alg": g.feed(g.choice([1, 3]))}


def stream(g):
    """The arguments from which g.op gets its stream."""
    if g.op.endswith("V2"):
        return key_and_counter(g)
    return {"seed": seed_pair(g)} if g.op.startswith("Stateless") else seeds(g)


def shape_input(g):
    if g.chance(0.3):
        return g.feed([g.int(1000, 70000)], mutate=False)  # Squared, it would fill the memory.
    return g.feed(g.shape(0, 3), g.index_type())


def twice(fetches):
    return Steps(fetches, fetches)


@each("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2", tolerance=0)
def uniform(g, op):
    return twice(op(shape=shape_input(g), dtype=g.dtype(REALS), **stream(g)))


@each(
    "RandomStandardNormal",
    "StatelessRandomNormal",
    "StatelessRandomNormalV2",
    "TruncatedNormal",
    "StatelessTruncatedNormal",
    "StatelessTruncatedNormalV2",
    tolerance=0.2,
)
def normal(g, op):
    return twice(op(shape=shape_input(g), dtype=g.dtype(REALS), **stream(g)))


@each("RandomUniformInt", "StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def bounded(g, op):
    dtype = g.dtype(WORDS if g.op.endswith("V2") else INDEX)
    low = dtype.min if g.chance(0.3) else g.int(0, 50)
    high = dtype.max if g.chance(0.3) else low + g.int(1, 99)
    bounds = {"minval": g.feed(low, dtype), "maxval": g.feed(high, dtype)}
    return twice(op(shape=shape_input(g), **bounds, **stream(g)))


@each("StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2")
def words(g, op):
    return op(shape=shape_input(g), dtype=g.dtype(WORDS), **stream(g))


@each("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def scramble(g, op):
    return list(op(seed=seed_pair(g)))


@case("StatelessRandomGetAlg", seeds=1)
def algorithm(g):
    return ops.StatelessRandomGetAlg()


@each("RandomShuffle", "StatelessShuffle", tolerance=0)
def shuffle(g, op):
    source = seeds(g) if g.op == "RandomShuffle" else key_and_counter(g)
    return twice(op(value=g.tensor(g.shape(0, 3, 9), g.dtype()), **source))


@each("Multinomial", "StatelessMultinomial")
def multinomial(g, op):
    logits = g.tensor([g.size(3), g.int(1, 6)], g.dtype((*FLOATS, tf.float16)), special=True)
    count = g.feed(g.size(6), mutate=False)  # Stock's stream depends on how it shares out rows.
    return twice(op(logits=logits, num_samples=count, output_dtype=g.index_type(), **stream(g)))


def columns_alike(ours, stock):
    assert ours.shape == stock.shape
    same_distribution(list(ours.T), list(stock.T))


@case("RandomGamma", compare=columns_alike, mutate=False, seeds=4)
def gamma(g):
    alpha = g.feed([g.rng.uniform(0.3, 1), 1, g.rng.uniform(1, 50)], g.dtype(FLOATS))
    return ops.RandomGamma(shape=g.feed([MANY]), alpha=alpha, **seeds(g))


@case("RandomGammaGrad", tolerance=20)
def gamma_gradient(g):
    shape, dtype = g.shape(), g.dtype(FLOATS)
    alpha = g.tensor(g.broadcastable(shape), dtype, low=0.1, high=9)
    return ops.RandomGammaGrad(alpha=alpha, sample=g.tensor(shape, dtype, low=0, high=12))


@case("ParameterizedTruncatedNormal", compare=columns_alike, mutate=False)
def parameterized_truncated_normal(g):
    dtype, low = g.dtype(FLOATS), g.rng.uniform(-5, 4, 6)
    samples = ops.ParameterizedTruncatedNormal(
        shape=g.feed([6, MANY]),
        means=g.tensor(g.choice([[], [6]]), dtype, low=-1, high=1),
        stdevs=g.tensor([6], dtype, low=0.5, high=2),
        minvals=g.feed(low, dtype),
        maxvals=g.feed(low + g.rng.exponential(3, 6), dtype),
        **seeds(g),
    )
    return tf.transpose(samples)


def sampler_arguments(g, classes, count, unique):
    width = g.int(1, 3)
    truth = g.indices([g.size(), width], classes, tf.int64)
    sizes = {"num_true": width, "num_sampled": count, "unique": unique}
    return {"true_classes": truth, **sizes, **seeds(g)}


@each("UniformCandidateSampler", "LogUniformCandidateSampler")
def closed_form_sampler(g, op):
    classes = g.int(5, 40)
    arguments = sampler_arguments(g, classes, g.int(1, 8), g.chance())
    return twice(list(op(range_max=classes, **arguments)))


@case("AllCandidateSampler")
def all_sampler(g):
    classes = g.int(1, 9)
    return list(ops.AllCandidateSampler(**sampler_arguments(g, classes, classes, g.chance())))


def samples_alike(ours, stock):
    same_distribution(ours[0], stock[0])
    assert_close(ours[1], stock[1])
    counts = [dict(zip(result[0], result[2], strict=True)) for result in (ours, stock)]
    shared = counts[0].keys() & counts[1].keys()
    assert_close(*(np.array([each_count[k] for k in shared]) for each_count in counts))


@each(
    "LearnedUnigramCandidateSampler", "ThreadUnsafeUnigramCandidateSampler", compare=samples_alike
)
def learned_sampler(g, op):
    classes = g.int(1, 12)
    return twice(list(op(range_max=classes, **sampler_arguments(g, classes, MANY, False))))


@case("FixedUnigramCandidateSampler", compare=samples_alike)
def fixed_sampler(g):
    shards, each_shard = g.int(1, 3), g.int(1, 6)
    reserved = g.int(0, 2) if shards == 1 else 0
    sampler = ops.FixedUnigramCandidateSampler(
        range_max=each_shard + reserved,
        unigrams=list(g.rng.uniform(1, 9, shards * each_shard)),
        distortion=g.choice([1, 0.75]),
        num_reserved_ids=reserved,
        num_shards=shards,
        shard=g.int(0, shards - 1),
        **sampler_arguments(g, each_shard + reserved, MANY, False),
    )
    return list(sampler)


@case("ComputeAccidentalHits")
def accidental_hits(g):
    width = g.int(1, 3)
    truth, sampled = (g.indices(shape, 6, tf.int64) for shape in ([g.size(), width], [g.size()]))
    hits = ops.ComputeAccidentalHits(true_classes=truth, sampled_candidates=sampled, num_true=width)
    return list(hits)
