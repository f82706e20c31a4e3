"""Which arrays `jax.jit` would hold as tracers, and the view of a call that rules get."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from sot.libraries.adapter import ArrayTypes
from sot.targets.jax.numbers import Heap, Number, Sources

_MAX_NESTING, _MAX_ITEMS = 4, 4096


class TracedValue(NamedTuple):
    """In a view: a value that has no contents under `jax.jit`."""

    value: Any
    kind: Literal["jax", "numpy", "number"]
    sources: Sources


class View(NamedTuple):
    """The arguments of a call, with a `TracedValue` in place of each value that would be one."""

    args: list[Any]
    kwargs: dict[str, Any]
    tracers: list[TracedValue]


def tracers_in(value: Any) -> Iterator[TracedValue]:
    cls = type(value)
    if cls is TracedValue:
        yield value
    elif cls is tuple or cls is list:
        for part in value:
            yield from tracers_in(part)
    elif cls is slice:
        yield from tracers_in((value.start, value.stop, value.step))


class Tracers:
    """A JAX array is a tracer unless it was there before the call. Others are if noted here."""

    def __init__(self, arrays: ArrayTypes, heap: Heap, concrete: Iterable[int]) -> None:
        self._arrays, self._heap = arrays, heap
        self._concrete = set(concrete)
        # By id, so that no array is kept alive. Each op overwrites the entries of its results.
        self._sources: dict[int, tuple[type, Sources]] = {}

    def note(self, value: object, sources: Sources) -> None:
        self._concrete.discard(id(value))
        self._sources[id(value)] = type(value), sources

    def note_concrete(self, array: object) -> None:
        adapter = self._arrays.adapter_of(array)
        if adapter is not None and adapter.name == "jax":
            self._concrete.add(id(array))
        self._sources.pop(id(array), None)

    def _noted(self, value: object) -> Sources | None:
        known = self._sources.get(id(value))
        return known[1] if known is not None and known[0] is type(value) else None

    def inherit(self, value: object, source: object) -> None:
        """`value` is an iterator over `source`, or one of its items."""
        sources = self._noted(source)
        is_array = self._arrays.adapter_of(value) is not None
        if sources is not None and (is_array or self._arrays.adapter_of(source)):
            self.note(value, sources)
        elif not is_array:
            self._sources.pop(id(value), None)

    def of(self, array: Any) -> TracedValue | None:
        adapter = self._arrays.adapter_of(array)
        if adapter is None:
            return None
        sources = self._noted(array)
        if adapter.name == "jax":
            return None if id(array) in self._concrete else TracedValue(array, "jax", sources or ())
        return None if sources is None else TracedValue(array, "numpy", sources)

    def seen(self, value: Any, mark: Number | None, nesting: int = _MAX_NESTING) -> Any:
        """`value` with its tracers replaced, also inside tuples, lists and slices."""
        if mark is not None:
            return TracedValue(value, "number", mark.sources)
        cls = type(value)
        if cls is not tuple and cls is not list and cls is not slice:
            return self.of(value) or value
        parts = (value.start, value.stop, value.step) if cls is slice else value
        if not nesting or len(parts) > _MAX_ITEMS:
            return value
        get = self._heap.get
        items = [self.seen(p, get(value, n, p), nesting - 1) for n, p in enumerate(parts)]
        if cls is slice:
            return slice(*items)
        return cls(items)
