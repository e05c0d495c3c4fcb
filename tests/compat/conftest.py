import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import pytest
import tensorflow.compat.v1 as tf
from oracle import Oracle

tf.disable_eager_execution()
ORACLE = pytest.StashKey()


def pytest_configure(config):
    config.stash[ORACLE] = Oracle()
    config.add_cleanup(config.stash[ORACLE].close)


@pytest.fixture(scope="session")
def oracle(pytestconfig):
    return pytestconfig.stash[ORACLE]
