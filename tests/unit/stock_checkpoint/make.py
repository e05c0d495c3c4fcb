"""Writes the checkpoint in this folder with stock TensorFlow: two shards, one sliced tensor."""

import os
from pathlib import Path

import numpy as np
import tensorflow as tf


def save(prefix, *items):
    names, slices, tensors = zip(*items, strict=True)
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=tensors)


os.chdir(Path(__file__).parent)
table = np.arange(200, dtype=np.int16).reshape(100, 2)
save(
    "parts/a",
    ("table", "100 2 0,70:-", table[:70]),
    ("step", "", np.int64(-3)),
    ("words", "", tf.constant([b"ab", b"", b'"\xff'])),
)
save(
    "parts/b",
    ("table", "100 2 70,30:0,2", table[70:]),
    ("weights", "", np.array([[0.1, -2], [3e10, 4]], np.float32)),
)
tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=["parts/a", "parts/b"], destination_prefix="m-3")
tf.compat.v1.train.update_checkpoint_state(".", "m-3")
