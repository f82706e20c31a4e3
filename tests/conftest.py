import os
import sys

import pytest

import sot

# Test processes run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Paddle has no build for Python 3.14.
collect_ignore = ["paddle"] if sys.version_info >= (3, 14) else []


@pytest.fixture(autouse=True)
def _fresh_reports():
    sot.reset()


@pytest.fixture(autouse=True)
def _no_hook_is_left():
    before = sys.gettrace(), sys.getprofile()
    yield
    assert (sys.gettrace(), sys.getprofile()) == before
