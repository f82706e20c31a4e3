"""Reading the values of arrays, for `numerics=` and `profile=`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from sot.libraries import load

if TYPE_CHECKING:
    import numpy as np

Access = tuple[str, Sequence[object], Sequence[object]]
"""An op's name, its operands, and those that it writes to."""


class UnreadableError(Exception):
    """The array has no values now, like a meta tensor or a tracer."""


class ValueReader:
    """Reads the values of one library's arrays. Only `to_numpy` and `copy` have no default.

    The traced call must not notice: no method changes an array, joins autograd or runs user code.
    """

    is_asynchronous = False
    """Whether ops return before their work is done even on the CPU."""
    needs_leaves = False
    """Whether `gradients` cannot find the leaves from the roots."""

    def to_numpy(self, array: object) -> np.ndarray:
        """The values on the host, perhaps not copied; as float32 if NumPy lacks their type."""
        raise NotImplementedError

    def is_below(self, array: object, bound: float) -> bool:
        """Whether every magnitude is less than `bound`. That of a NaN is not."""
        values = self.to_numpy(array)
        if not values.size:
            return True
        if values.dtype.kind == "c":
            values = magnitudes(values)
        elif values.dtype.itemsize < 4:  # NumPy converts float16 much faster than it compares it
            values = values.astype("float32")
        return -bound < float(values.min()) and float(values.max()) < bound

    def copy(self, array: object) -> object:
        """An array that keeps these values when `array` is written to."""
        raise NotImplementedError

    def part(self, array: Any, index: object) -> object:
        """The elements that `array[index] = ...` has written."""
        return array[index]

    def memory(self, array: object) -> Hashable | None:
        """What `array` and its views have in common; None if parts of arrays are copies."""
        return None

    def behind(self, op: str, args: Sequence[object], kwargs: dict[str, object]) -> Access:
        """For a method of `args[0]`, which may be an op or an optimizer: what it really does."""
        return op, args, ()

    def is_leaf(self, array: object) -> bool:
        """If the reader `needs_leaves`: whether a backward pass leaves a gradient on `array`."""
        return False

    def gradients(self, roots: Sequence[object], leaves: Sequence[object]) -> list[object]:
        """What a backward pass from `roots` has filled."""
        return []

    def wait(self, array: object) -> None:
        """If the library `is_asynchronous`: return once the values are there."""

    def queued_on(self, array: object) -> str:
        """The accelerator that may still be computing the array; empty if there is none."""
        return ""


def magnitudes(values: np.ndarray) -> np.ndarray:
    """For complex numbers, the larger part: unlike `abs`, it cannot overflow or hide a NaN."""
    import numpy as np

    return np.asarray(np.maximum(abs(values.real), abs(values.imag)))


def reader_for(library: str) -> ValueReader:
    reader: ValueReader = load(library, "values").READER
    return reader
