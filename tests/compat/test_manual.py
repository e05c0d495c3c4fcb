"""Runs the manual's tutorial for TensorFlow users."""

import os
import subprocess
import sys
from pathlib import Path

from loopback import BINARY, ROOT


def test_the_first_job_prints_what_the_page_says():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = dict(os.environ, PATH=path, VARDEN=BINARY, VARDEN_SOURCE=str(ROOT))
    page = ROOT / "docs" / "tensorflow.md"
    assert "```output\n" in page.read_text()
    subprocess.run([ROOT / "tests" / "docs" / "run_page.sh", page], env=environment, check=True)
