import gc

import pytest


@pytest.fixture(scope="module")
def oracle():
    """The real Paddle SOT, which collects garbage at each translation: frozen, that is quick."""
    from benchmarks.corpus.oracles import oracle_paddle

    gc.freeze()
    yield oracle_paddle
    gc.unfreeze()


@pytest.fixture(autouse=True)
def _no_collections():
    """Paddle would translate any finalizer that a collection runs, and report its breaks."""
    gc.disable()
    yield
    gc.enable()
