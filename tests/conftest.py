import os

import pytest

import sot

# Test processes run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def _fresh_reports():
    sot.reset()
