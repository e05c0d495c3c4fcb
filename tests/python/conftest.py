"""Runs the tests against the package in this checkout, and the program that $VARDEN names."""

import itertools
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
os.environ.setdefault("VARDEN", str(ROOT / "build" / "varden"))
os.environ.pop("VARDEN_TLS", None)
os.environ["PYTHONPATH"] = str(ROOT / "api" / "python")
os.environ["OMP_NUM_THREADS"] = "1"
sys.path.insert(0, os.environ["PYTHONPATH"])

import varden  # noqa: E402

_numbers = itertools.count()


@pytest.fixture(scope="session")
def shared_cluster():
    with varden.local_cluster(ps=3) as cluster:
        yield cluster


@pytest.fixture
def client(shared_cluster):
    with shared_cluster.connect() as client:
        yield client


@pytest.fixture
def name():
    """Of nothing yet in the shared cluster."""
    return f"p{next(_numbers)}"


@pytest.fixture
def cluster():
    with varden.local_cluster(ps=2) as cluster:
        yield cluster
