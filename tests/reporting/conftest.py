import linecache
import runpy
import textwrap

import numpy as np
import pytest
from click.testing import CliRunner

import sot
from sot.cli import main

MODEL = """
def clip(x):
    if x.max() > 1:
        x = x / 2
    return x

def step(x):
    try:
        {}["missing"]
    except KeyError:
        print("going on")
    x = clip(x + 1)
    return x[x > 0] * 2
"""


@pytest.fixture
def traced(tmp_path):
    """The report of `step` in a file, which is in a repository named by the path's first part."""

    def trace(source=MODEL, path="project/model.py"):
        file = tmp_path / path
        file.parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path.split("/")[0] / ".git").mkdir(exist_ok=True)
        file.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        linecache.clearcache()
        step = sot.trace(runpy.run_path(str(file))["step"])
        step(np.full(3, 1234.5))
        return sot.report(step)

    return trace


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
