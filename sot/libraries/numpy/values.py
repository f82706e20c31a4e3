"""The values of NumPy's arrays and scalars."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from sot.libraries.values import ValueReader


def with_builtin_type(values: np.ndarray) -> np.ndarray:
    """bfloat16 and the float8 types become float32."""
    is_extension = values.dtype.isbuiltin == 2
    return values.astype(np.float32) if is_extension else values


class NumPyValues(ValueReader):
    def to_numpy(self, array: Any) -> np.ndarray:
        values = np.asarray(array)
        if type(array).__name__ == "MaskedArray":
            values = np.where(np.ma.getmask(array), values.dtype.type(0), values)
        return with_builtin_type(values)

    def copy(self, array: object) -> object:
        return self.to_numpy(array).copy()

    def part(self, array: object, index: Any) -> object:
        return np.asarray(array)[index]

    def memory(self, array: object) -> Hashable | None:
        if not isinstance(array, np.ndarray):
            return None
        owner = np.asarray(array)
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        return id(owner)


READER = NumPyValues()
