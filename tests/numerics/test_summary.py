import sys
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

from sot.numerics.summary import ArraySummary, summarize

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", ">f4"])
@pytest.mark.parametrize("seed", range(3))
def test_figures_are_those_of_the_finite_values(dtype, seed):
    rng = np.random.default_rng(seed)
    array = rng.normal(50, 1000, (700, 900)).astype(dtype)[::2].T
    for bad in (np.nan, np.inf, -np.inf):
        array[rng.random(array.shape) < 1e-5] = bad
    finite = array[np.isfinite(array)].astype("float64")
    summary = summarize(array)
    assert (summary.max, summary.min) == (finite.max(), finite.min())
    assert summary.mean == pytest.approx(finite.mean(), rel=1e-12)
    assert (summary.nan_count, summary.inf_count) == (np.isnan(array).sum(), np.isinf(array).sum())


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64", "uint64"])
def test_the_mean_of_the_largest_values_does_not_overflow(dtype):
    largest = (np.finfo if "float" in dtype else np.iinfo)(dtype).max
    array = np.array([largest, largest, largest, 0] * 100_000, dtype)
    summary = summarize(array)
    assert summary.max == largest
    assert summary.mean == pytest.approx(float(Fraction(array[0].item()) * 3 / 4))


@pytest.mark.parametrize(
    ("array", "figures"),
    [
        (np.empty((0, 3)), (None, None, None, 0, 0)),
        (np.array([np.nan, -np.inf]), (None, None, None, 1, 1)),
        (np.array(2.5), (2.5, 2.5, 2.5, 0, 0)),
        (np.array([True, False]), (1, 0, 0.5, 0, 0)),
        (np.array([3 + 4j, complex(0, np.inf), complex(np.nan, 0)]), (5, 5, 5, 1, 1)),
        (np.array([1.7e308 + 1.7e308j]), (*[sys.float_info.max] * 3, 0, 0)),
    ],
)
def test_unusual_arrays(array, figures):
    assert summarize(array) == ArraySummary(array.shape, array.dtype.name, *figures)


@pytest.mark.parametrize(
    ("values", "dtype", "saturated"),
    [
        ([65472, -65472], "float16", False),
        ([-65504], "float16", True),
        ([np.nan, np.inf], "float16", True),
        ([np.nan, 65504], "float16", True),
        ([np.nan], "float16", False),
        ([], "float16", False),
        ([1e6], "float32", False),
    ],
)
def test_float16_saturation_is_tested_element_by_element(values, dtype, saturated):
    assert summarize(np.array(values, dtype)).saturated is saturated


def test_a_view_is_not_copied():
    view = np.broadcast_to(np.ones(1000, "float16"), (10_000, 1000))
    tracemalloc.start()
    mean = summarize(view).mean
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert mean == 1 and peak < 3_000_000
