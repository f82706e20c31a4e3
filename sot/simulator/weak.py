"""A weak mapping that cannot swallow Ctrl-C.

Python drops an exception that a finalizer raises, and a signal's handler can run inside any
function written in Python. So the callbacks here, unlike those of `weakref`'s mappings, are in C.
"""

import weakref
from functools import partial
from typing import Generic, TypeVar

_K = TypeVar("_K")
_V = TypeVar("_V")


class WeakKeys(Generic[_K, _V]):
    """Values by the identity of keys that it does not keep alive."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[_V, weakref.ref[_K]]] = {}

    def __setitem__(self, key: _K, value: _V) -> None:
        self._entries[id(key)] = value, weakref.ref(key, partial(self._entries.pop, id(key)))

    def __getitem__(self, key: _K) -> _V:
        return self._entries[id(key)][0]

    def __contains__(self, key: object) -> bool:
        return id(key) in self._entries

    def get(self, key: _K) -> _V | None:
        entry = self._entries.get(id(key))
        return None if entry is None else entry[0]

    def living(self) -> list[_K]:
        keys = (reference() for _, reference in self._entries.copy().values())
        return [key for key in keys if key is not None]
