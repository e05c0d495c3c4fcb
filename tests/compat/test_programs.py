"""Whole training programs give the same losses on a varden cluster as on stock TensorFlow."""

import functools
import json
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from loopback import BINARY, ROOT, VARDEN, Cluster

EXAMPLE = ROOT / "examples" / "tensorflow_lstm.py"
example = runpy.run_path(str(EXAMPLE))
Model = example["Model"]
STEPS = 12


def convolve(x, name, size, channels, stride=1):
    weights = tf.get_variable(name, [size, size, x.shape[-1], channels])
    tf.add_to_collection(tf.GraphKeys.WEIGHTS, weights)
    return tf.nn.conv2d(x, weights, stride, "SAME")


def normalize(x, name, training):
    def vector(part, value, trainable):
        initializer = tf.constant_initializer(value)
        return tf.get_variable(f"{name}/{part}", x.shape[-1:], None, initializer, None, trainable)

    scale, offset = vector("scale", 1, True), vector("offset", 0, True)
    moving = vector("mean", 0, False), vector("variance", 1, False)
    known = () if training else moving
    y, *measured = tf.nn.fused_batch_norm(x, scale, offset, *known, is_training=training)
    for average, value in zip(moving, measured, strict=True) if training else ():
        tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, average.assign_sub(0.3 * (average - value)))
    return y


def residual_logits(images, training):
    x = convolve(images, "stem", 3, 16)
    for block, (channels, stride) in enumerate([(16, 1), (32, 2), (32, 1)]):
        with tf.variable_scope(f"block{block}"):
            y = tf.nn.relu(normalize(x, "norm1", training))
            shortcut = x if stride == 1 else convolve(y, "projection", 1, channels, stride)
            y = tf.nn.relu(normalize(convolve(y, "conv1", 3, channels, stride), "norm2", training))
            x = shortcut + convolve(y, "conv2", 3, channels)
    x = tf.nn.avg_pool(tf.nn.relu(normalize(x, "last", training)), 2, 2, "VALID")
    return tf.reduce_mean(convolve(x, "classes", 1, 4), [1, 2])


def residual_network():
    """Tells four textures apart. Its second loss is that of inference."""
    images, labels = tf.placeholder(tf.float32, [None, 12, 12, 3]), tf.placeholder(tf.int32, [None])
    with tf.variable_scope("network", reuse=tf.AUTO_REUSE):
        logits = [residual_logits(images, training=True)]
        decay = 1e-4 * tf.add_n([tf.nn.l2_loss(w) for w in tf.get_collection(tf.GraphKeys.WEIGHTS)])
        logits.append(residual_logits(images, training=False))
    targets = tf.one_hot(labels, 4)
    losses = [tf.losses.softmax_cross_entropy(targets, z, label_smoothing=0.1) for z in logits]
    step = tf.train.get_or_create_global_step()
    rate = tf.train.piecewise_constant(step, [STEPS // 2], [0.03, 0.01])
    optimizer = tf.train.MomentumOptimizer(rate, 0.9, use_nesterov=True)
    with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        train = optimizer.minimize(losses[0] + decay, step)
    textures = np.tile(np.random.default_rng(1).normal(size=(4, 3, 3, 3)), (1, 4, 4, 1))

    def batch(rng):
        drawn = rng.integers(0, 4, 16)
        return {images: textures[drawn] + rng.normal(size=(16, 12, 12, 3)), labels: drawn}

    return Model(losses, train, batch)


def word2vec(sampled_loss, feed_samples=True):
    """Skip-gram with tables in three parts, where a word's context is the next word."""
    words, width, negatives = 200, 16, 12
    centers, contexts = tf.placeholder(tf.int64, [None]), tf.placeholder(tf.int64, [None, 1])
    with tf.variable_scope("tables", partitioner=tf.fixed_size_partitioner(3)):
        embedding = tf.get_variable("embedding", [words, width])
        weights = tf.get_variable("weights", [words, width])
        biases = tf.get_variable("biases", [words], initializer=tf.zeros_initializer())
    samples = tf.random.log_uniform_candidate_sampler(contexts, 1, negatives, True, words)
    losses = sampled_loss(
        weights,
        biases,
        contexts,
        tf.nn.embedding_lookup(embedding, centers, "div", max_norm=2),
        negatives,
        words,
        sampled_values=samples,
        remove_accidental_hits=True,
        partition_strategy="div",
    )
    loss = tf.reduce_mean(losses)
    chances = 1 / np.arange(1, words + 1)
    chances /= chances.sum()

    def batch(rng):
        drawn = rng.choice(words, 64, p=chances)
        feeds = {centers: drawn, contexts: (drawn[:, None] + 1) % words}
        noise = rng.choice(words, negatives, replace=False, p=chances)
        fed = noise, negatives * chances[feeds[contexts]], negatives * chances[noise]
        return feeds | dict(zip(samples, fed, strict=True)) if feed_samples else feeds

    return Model(loss, tf.train.AdagradOptimizer(1.0).minimize(loss), batch)


def lstm(functional_loop):
    was_functional = tf.control_flow_v2_enabled()
    switch = {True: tf.enable_control_flow_v2, False: tf.disable_control_flow_v2}
    switch[functional_loop]()
    try:
        return example["echo_model"]()
    finally:
        switch[was_functional]()


PROGRAMS = {
    "residual_network": residual_network,
    "word2vec_nce": functools.partial(word2vec, tf.nn.nce_loss),
    "word2vec_softmax": functools.partial(word2vec, tf.nn.sampled_softmax_loss),
    "word2vec_own_samples": functools.partial(word2vec, tf.nn.nce_loss, feed_samples=False),
    "lstm_switch_and_merge": functools.partial(lstm, functional_loop=False),
    "lstm_functional": functools.partial(lstm, functional_loop=True),
}


@pytest.fixture(scope="module")
def cluster():
    with Cluster(ps=[VARDEN, VARDEN], worker=[VARDEN]) as running:
        yield running


def train(graph, model, initializer, target):
    """The losses on one fixed batch, before and after each step."""
    rng = np.random.default_rng(0)
    held_out = model.batch(rng)
    config = tf.ConfigProto(isolate_session_state=True)
    with tf.Session(target, graph, config) as session:
        session.run(initializer)
        losses = [session.run(model.loss, held_out)]
        for _ in range(STEPS):
            session.run(model.train, model.batch(rng))
            losses.append(session.run(model.loss, held_out))
    return np.array(losses)


def losses_of(program, use_resource, target, placement):
    with tf.Graph().as_default() as graph, tf.device(placement):
        tf.set_random_seed(7)
        tf.get_variable_scope().set_use_resource(use_resource)
        return train(graph, program(), tf.global_variables_initializer(), target)


@pytest.mark.parametrize("use_resource", [False, True], ids=["reference", "resource"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_program_gives_stock_losses(name, use_resource, cluster):
    placement = tf.train.replica_device_setter(2, worker_device="/job:worker/task:0")
    ours = losses_of(PROGRAMS[name], use_resource, cluster["worker"][0].target, placement)
    stock = losses_of(PROGRAMS[name], use_resource, "", None)
    np.testing.assert_allclose(ours, stock, rtol=1e-3)
    assert np.all(ours[-1] < 0.95 * ours[0]), "it does not learn"


def test_the_example_runs_as_a_job():
    job = Cluster(ps=[VARDEN], worker=[VARDEN])
    ps, worker = job["ps"][0], job["worker"][0]
    path = os.pathsep.join([os.path.dirname(os.path.abspath(BINARY)), os.environ["PATH"]])

    def environment(task):
        return dict(os.environ, PATH=path, TF_CONFIG=json.dumps(task.config))

    command = [sys.executable, EXAMPLE]
    ps.process = subprocess.Popen(command, env=environment(ps))
    try:
        output = subprocess.check_output(command, env=environment(worker), text=True, timeout=300)
    finally:
        ps.stop()
    losses = [float(line.split()[1]) for line in output.splitlines()]
    assert len(losses) == 100
    assert losses[0] > 2 and losses[-1] < 0.1
