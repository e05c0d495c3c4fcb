"""The wheel, installed outside the checkout, runs the manual and the example."""

import os
import re
import shutil
import sys

import pytest
from support import ROOT, output_of

import varden


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs a program that can import only the installed package."""
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(ROOT / "api" / "python", folder / "source")
    pip = [sys.executable, "-m", "pip", "--quiet", "--no-cache-dir", "--disable-pip-version-check"]
    offline = ["--no-index", "--no-deps"]
    output_of(*pip, "wheel", *offline, "--no-build-isolation", "--wheel-dir", folder, source)
    wheel = folder / f"varden-{varden.__version__}-py3-none-any.whl"
    output_of(*pip, "install", *offline, "--target", folder / "site", wheel)
    assert (folder / "site" / "varden" / "py.typed").exists()
    environment = dict(os.environ, PYTHONPATH=str(folder / "site"))
    return lambda code: output_of(sys.executable, "-c", code, cwd=folder, env=environment)


def test_the_package_has_the_version_of_the_program():
    assert varden.__version__ in output_of(os.environ["VARDEN"], "--version").split()


def test_the_manual_prints_what_it_says(python):
    manual = (ROOT / "docs" / "python.md").read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    promised = re.findall(r"print\(.*\)  # (.*)", code)
    assert len(promised) > 5
    assert python(code).splitlines() == promised


def test_the_example_trains(python):
    printed = python((ROOT / "examples" / "pytorch_recommender.py").read_text())
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert losses[-1] < losses[0] / 20
