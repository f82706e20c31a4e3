"""Element by element: which bad values of an output its inputs account for."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sot.numerics.ranges import LIMITS

Mask = NDArray[np.bool_]


class Elements:
    """The bad elements of an array, by kind."""

    def __init__(self, reals: np.ndarray, bound: float) -> None:
        self.reals = reals
        self.nan, self.inf = np.isnan(reals), np.isinf(reals)
        self.beyond = (np.abs(reals) >= _rounded_up(bound, reals.dtype)) & ~self.inf

    @property
    def bad(self) -> Mask:
        found: Mask = self.nan | self.inf | self.beyond
        return found


class Cause:
    """An input, and for each kind of bad value the elements that would account for one."""

    def __init__(self, elements: Elements, lowest: float, blamed: bool, saturates: bool) -> None:
        nan, inf, beyond = elements.nan, elements.inf, elements.beyond
        self.reals, self.blamed = elements.reals, blamed
        masked = self.reals <= lowest
        # A mask is sound, so the NaN that a row of nothing but -inf gives in softmax is new.
        self.nan = nan | inf if blamed else nan
        self.inf = inf | masked | beyond if blamed and saturates else inf | masked
        self.beyond = inf | masked | beyond

    @classmethod
    def constant(cls, value: float, blamed: bool = False) -> Cause:
        return cls(Elements(np.array(value), min(LIMITS)), -min(LIMITS), blamed, False)

    def accounts_for(self, kind: str, output: Elements, selected: Mask | None) -> Mask:
        """`selected` has the elements that an elementwise op takes from this input."""
        own: Mask = getattr(self, kind)
        if selected is not None and fits(own, output.reals.shape):
            return own & selected
        if self.blamed or kind == "nan" or not own.any():
            return np.asarray(own.any())
        signs = self.reals[own & np.isfinite(self.reals) if kind == "beyond" else own]
        if not signs.size:
            return np.asarray(False)
        alike: Mask = np.where(output.reals > 0, signs.max() > 0, signs.min() < 0)
        return alike


def fits(mask: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Whether `mask` broadcasts to `shape`."""
    pairs = zip(mask.shape[::-1], shape[::-1], strict=False)
    return mask.ndim <= len(shape) and all(own in (1, wanted) for own, wanted in pairs)


def _rounded_up(bound: float, dtype: np.dtype[Any]) -> object:
    rounded = dtype.type(bound)
    return rounded if float(rounded) >= bound else np.nextafter(rounded, dtype.type(np.inf))
