import numpy as np
import pytest

import sot
from tests.tracing.lifetimes import CASES


@pytest.mark.parametrize("function", CASES)
def test_a_view_is_freed_when_the_plain_call_frees_it(function):
    assert sot.trace(function, target="paddle")(np.ones(1)) == function(np.ones(1)) == 9
