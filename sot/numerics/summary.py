"""What an array holds, in a few numbers."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from sot.records.numerics import ArraySummary as ArraySummary
from sot.simulator.thrown import own

if TYPE_CHECKING:
    import numpy as np

CHUNK_ITEMS = 1 << 17  # small enough that each pass over a chunk stays in the cache


def summarize(array: np.ndarray) -> ArraySummary:
    """Summarise a NumPy array of any strides, without copying it."""
    import numpy as np

    chunks: Any = np.nditer(
        array, ("external_loop", "buffered", "zerosize_ok"), buffersize=CHUNK_ITEMS
    )
    return summarize_chunks(chunks, array.shape, array.dtype.name)


def summarize_chunks(
    chunks: Iterable[np.ndarray], shape: tuple[int, ...], dtype: str
) -> ArraySummary:
    """Summarise an array that arrives as flat pieces, which may be of a wider type than `dtype`."""
    import numpy as np

    highs, lows = [], []
    total = Fraction()
    finite_count = nan_count = inf_count = 0
    with np.errstate(all="ignore"):
        for chunk in chunks:
            values = _widened(chunk)
            if not values.size:
                continue
            high, low = values.max(), values.min()
            if not (np.isfinite(high) and np.isfinite(low)):
                nan_count += int(np.count_nonzero(np.isnan(values)))
                inf_count += int(np.count_nonzero(np.isinf(values)))
                values = values[np.isfinite(values)]
                if not values.size:
                    continue
                high, low = values.max(), values.min()
            highs.append(high.item())
            lows.append(low.item())
            finite_count += values.size
            total += _sum(values)
    if not finite_count:
        return ArraySummary(shape, dtype, None, None, None, nan_count, inf_count)
    high, low = max(highs), min(lows)
    # Rounding in the partial sums can leave the mean just outside the values.
    mean = float(min(max(total / finite_count, low), high))
    return ArraySummary(shape, dtype, high, low, mean, nan_count, inf_count)


def _widened(chunk: np.ndarray) -> np.ndarray:
    """The same values as integers, float32 or float64, which NumPy reduces quickly."""
    import numpy as np

    if chunk.dtype.kind == "c":
        magnitudes = np.abs(chunk.astype(np.complex128))
        return np.where(np.isfinite(chunk), magnitudes.clip(max=sys.float_info.max), magnitudes)
    if chunk.dtype.kind == "b":
        return chunk.astype(np.uint8)
    if chunk.dtype.kind in "iu":
        return chunk
    return chunk.astype(np.float32 if chunk.itemsize <= 4 else np.float64, copy=False)


def _sum(finite: np.ndarray) -> Fraction:
    """The sum as a fraction, because it may not fit in a float."""
    try:
        return Fraction(float(finite.sum(dtype="float64")))
    except own(OverflowError, ValueError):  # the sum was infinite or NaN
        return Fraction(float((finite * 2.0**-64).sum())) * 2**64
