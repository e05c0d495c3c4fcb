#!/usr/bin/env python3
"""Stands in for `varden server`: one stock TensorFlow task, from TF_CONFIG."""

import os
import signal
import sys

import tensorflow as tf

signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
task = tf.distribute.cluster_resolver.TFConfigClusterResolver()
server = tf.distribute.Server(task.cluster_spec(), task.task_type, task.task_id)
print("listening on", server.target, file=sys.stderr, flush=True)
while True:
    signal.sigtimedwait([], 0.2)
