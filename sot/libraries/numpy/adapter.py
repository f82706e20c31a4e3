"""NumPy. Each of its functions is one op."""

import numpy as np

from sot.graph.recorder import Metadata
from sot.libraries.adapter import Adapter, Trait

_AREAS = ("linalg", "fft", "random", "ma", "testing", "polynomial")
_WRITERS = (
    "sort", "fill", "put", "partition", "copyto", "putmask", "place", "fill_diagonal", "shuffle",
    "put_along_axis", "resize",
)  # fmt: skip
_TYPES = ("ndarray", "generic", "ufunc", "dtype", "errstate", "finfo", "iinfo", "vectorize")
_ARRAY_STATE = {
    "flags": Trait("{}.flags", lambda array: np.ndarray.flags.__get__(array).num, False),
    "strides": Trait("{}.strides", np.ndarray.strides.__get__, False),
    "base": Trait("{}.base is None", lambda array: np.ndarray.base.__get__(array) is None, False),
}


def _axis_order(array: object) -> int:
    flags = np.ndarray.flags.__get__(array)
    return 0 if flags.c_contiguous else 1 + flags.f_contiguous


_AXIS_ORDER = Trait("the order of {}'s axes", _axis_order, False)


class NumPyAdapter(Adapter):
    name = "numpy"
    array_types = (np.ndarray, np.generic)
    constant_types = (np.dtype,)
    function_types = (np.ufunc, type(np.sum))
    array_state = _ARRAY_STATE

    def describe(self, array: object) -> Metadata:
        if issubclass(type(array), np.generic):
            return (), np.generic.dtype.__get__(array), "cpu"
        return np.ndarray.shape.__get__(array), np.ndarray.dtype.__get__(array), "cpu"

    def axis_order(self, signature: tuple[object, ...]) -> Trait | None:
        return _AXIS_ORDER if signature[0] else None

    def writes(self, name: str) -> bool:
        return name.rpartition(".")[2] in _WRITERS

    def public_name(self, name: str) -> str:
        parts = name.split(".")
        area = parts[1:2] if parts[1] in _AREAS else []
        owner = parts[-2:-1] if parts[-2][0].isupper() or parts[-2] in _TYPES else []
        return ".".join(["numpy", *area, *owner, parts[-1]])


ADAPTER = NumPyAdapter()
