import gc
import importlib.util
import sys
from pathlib import Path

import pytest

CORPUS = Path(__file__).parents[2] / "benchmarks" / "corpus"


def _from_corpus(name):
    spec = importlib.util.spec_from_file_location(f"paddle_corpus_{name}", CORPUS / f"{name}.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def oracle():
    """The real Paddle SOT, which collects garbage at each translation: frozen, that is quick."""
    module = _from_corpus("oracle_paddle")
    gc.freeze()
    yield module
    gc.unfreeze()


@pytest.fixture(scope="session")
def score():
    return _from_corpus("score")


@pytest.fixture(params=["paddle_cases.py", "paddle_more_cases.py", "paddle_applied_cases.py"])
def case_file(request):
    return CORPUS / request.param


@pytest.fixture(autouse=True)
def _no_collections():
    """Paddle would translate any finalizer that a collection runs, and report its breaks."""
    gc.disable()
    yield
    gc.enable()
