"""The arrays that go into and come out of an op, whatever their library."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from attrs import evolve

from sot.libraries.adapter import ArrayTypes
from sot.libraries.values import ValueReader, magnitudes, reader_for
from sot.numerics.ranges import FLOAT16_MAX, LARGEST, MASK_VALUES
from sot.numerics.summary import ArraySummary, summarize
from sot.simulator.trees import Walker
from sot.simulator.weak import WeakKeys

if TYPE_CHECKING:
    import numpy as np

_HOLDERS = Walker(derived=(tuple, list, dict), scalars=False, depth=9)
_LISTS = Walker((tuple, list), depth=9)


class Format(NamedTuple):
    """A dtype."""

    name: str
    largest: float
    """0 unless it is a floating-point type."""
    bound: float
    """Sound values are of a smaller magnitude."""


class Operand:
    """An array of an op, with the means to read it. Its values are fetched at most once."""

    def __init__(
        self, array: object, reader: ValueReader, format: Format, is_parameter: bool
    ) -> None:
        self.array = array
        self.source = array
        """What to read: for the input of an in-place op, a copy made before it."""
        self.reader = reader
        self.format = format
        self.is_parameter = is_parameter
        self.is_wide = False

    def is_below(self, bound: float) -> bool:
        return self.reader.is_below(self.source, bound)

    @cached_property
    def values(self) -> np.ndarray:
        return self.reader.to_numpy(self.source)

    @cached_property
    def reals(self) -> np.ndarray:
        values = self.values
        if values.dtype.kind == "c":
            return magnitudes(values)
        return values.astype("float32") if values.dtype.itemsize < 4 else values

    def summary(self) -> ArraySummary:
        return evolve(summarize(self.values), dtype=self.format.name)


class Operands:
    """Finds the arrays among values."""

    def __init__(self, arrays: ArrayTypes) -> None:
        self._arrays = arrays
        self._formats: dict[object, Format] = {}
        self.leaves: WeakKeys[object, None] = WeakKeys()
        """The arrays met that get gradients, for a reader that `needs_leaves`."""

    def of(self, array: Any) -> Operand | None:
        adapter = self._arrays.adapter_of(array)
        if adapter is None:
            return None
        dtype = adapter.describe(array)[1]
        key = adapter, dtype  # the dtypes of two libraries may not like being compared
        format = self._formats.get(key) or self._formats.setdefault(key, _format_of(dtype))
        weights = adapter.parameter_type
        is_parameter = weights is not None and type.__subclasscheck__(weights, type(array))
        reader = reader_for(adapter.name)
        if reader.needs_leaves and reader.is_leaf(array):
            self.leaves[array] = None
        return Operand(array, reader, format, is_parameter)

    def among(self, values: Sequence[object]) -> list[Operand]:
        return [*filter(None, map(self.of, _HOLDERS.leaves(values)))]


def special_constants(values: Sequence[object]) -> set[float]:
    """The Python numbers among `values` that are NaN, infinite or what masks are made of."""
    found = set()
    for value in _LISTS.leaves(values):
        is_float = type(value) is float
        if (is_float or type(value) is int) and (
            abs(value) in MASK_VALUES or (is_float and not math.isfinite(value))
        ):
            found.add(float(value) if value == value else math.nan)
    return found


def _format_of(dtype: Any) -> Format:
    name = str(dtype).rpartition(".")[2]
    if name[0] in "<>":  # NumPy's other byte order
        name = dtype.name
    return Format(name, LARGEST.get(name, 0.0), FLOAT16_MAX if name == "float16" else math.inf)
