"""The scores on the targeted cases. They change PyTorch's global state, so each has a process."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.corpus import cases
from sot.targets.dynamo import settings

FOLDER = cases.files("torch")[0].parent / "targeted"


@pytest.mark.skipif(settings.release() != (2, 13), reason="the markers are those of torch 2.13")
@pytest.mark.parametrize(
    ("names", "options", "least"),
    [
        ("registry reported", [], 0.95),
        ("registry reported", ["--explain"], 0.95),
        ("api", [], 0.85),
    ],
)
def test_the_score_holds(names, options, least):
    """The first file imports torch before einx, as the oracle did: otherwise einx does break."""
    files = [FOLDER / f"torch_{name}_cases.py" for name in names.split()]
    command = [sys.executable, "-m", "benchmarks.corpus.scorers.score", *options, *files]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    score = re.search(r"^F1 ([\d.]+):.* 0 crashed", done.stdout, re.MULTILINE)
    assert score and float(score[1]) >= least, done.stdout + done.stderr
