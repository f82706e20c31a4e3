"""Builds the graph of one run, and knows which of its values each live array is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import CodeType, EllipsisType
from typing import Any, Protocol

from sot.graph.nodes import Graph, Op, Opaque, Segment, Value
from sot.records.places import Place
from sot.simulator.kinds import SCALARS

Metadata = tuple[tuple[int, ...] | None, Any, Any]
_KEPT = SCALARS | {id(EllipsisType), id(type)}
_MAX_ITEMS, _MAX_NESTING = 1024, 4


class ArrayTypes(Protocol):
    describers: dict[int, Callable[[Any], Metadata] | None]
    constants: set[int]

    def describer(self, cls: type) -> Callable[[Any], Metadata] | None: ...


class Recorder:
    def __init__(self, arrays: ArrayTypes, max_ops: int) -> None:
        self.graph = Graph()
        self.ops = 0
        self.graphs = 0
        self.cuts = 0
        """How many breaks there have been."""
        self._arrays = arrays
        self._max_ops = max_ops
        self._open: Segment | None = None
        # By id and not by weak reference, which would make `ndarray.resize` and
        # `torch.utils.swap_tensors` fail. Each op overwrites the entries of its results.
        self._values: dict[int, Value] = {}

    @property
    def segment(self) -> int:
        """The index of the segment that the next op joins."""
        return self.graphs - (self._open is not None)

    @property
    def is_open(self) -> bool:
        """Whether there has been an op since the last break."""
        return self._open is not None

    def is_routine(
        self, values: Sequence[Any], is_plain: Callable[[Any], bool], nested: bool = False
    ) -> bool:
        """Whether each array in `values` has a dimension, and was seen before or `is_plain`."""
        for value in values:
            cls = type(value)
            if id(cls) in _KEPT:
                continue
            known = self._values.get(id(value))
            if cls is tuple or cls is list:
                if not (nested or self.is_routine(value, is_plain, nested=True)):
                    return False
            elif known is not None:
                if not known.shape:
                    return False
            elif self._arrays.describer(cls) is not None and not is_plain(value):
                return False
        return True

    def value_of(self, array: Any) -> Value | None:
        """The graph's value for `array`; None if it is no array."""
        cls = type(array)
        describe = self._arrays.describers.get(id(cls)) or self._arrays.describer(cls)
        if describe is None:
            return None
        value = self._values.get(id(array))
        metadata = describe(array)
        if value is None or value.shape != metadata[0] or value.dtype is not metadata[1]:
            value = self._values[id(array)] = Value(*metadata)
        return value

    def arguments(self, values: Sequence[Any], nesting: int = 0) -> tuple[Any, ...]:
        """`values` in the form that an `Op` keeps."""
        kept = []
        for value in values:
            cls = type(value)
            if id(cls) in _KEPT:
                kept.append(value)
            elif cls is slice:
                kept.append(slice(*self.arguments((value.start, value.stop, value.step), nesting)))
            elif cls is tuple or cls is list:
                small = len(value) <= _MAX_ITEMS and nesting < _MAX_NESTING
                kept.append(
                    cls(self.arguments(value, nesting + 1)) if small else Opaque(cls.__name__)
                )
            elif (found := self.value_of(value)) is not None:
                kept.append(found)
            else:
                kept.append(value if id(cls) in self._arrays.constants else Opaque(cls.__name__))
        return tuple(kept)

    def results(self, result: Any) -> list[Any]:
        """The arrays in what an op returned."""
        describer = self._arrays.describer
        if self._arrays.describers.get(id(type(result))) or describer(type(result)):
            return [result]
        if issubclass(type(result), tuple | list):
            items = tuple.__iter__ if issubclass(type(result), tuple) else list.__iter__
            parts = items(result)
            return [part for part in parts if id(type(part)) not in _KEPT and describer(type(part))]
        return []

    def add(
        self,
        name: str,
        args: Sequence[Any],
        kwargs: dict[str, Any] | None,
        results: list[Any],
        code: CodeType,
        at: int,
    ) -> Op:
        self.ops += 1
        keeps = self.ops <= self._max_ops
        if self._open is None:
            self._open = Segment()
            self.graphs += 1
            if keeps:
                self.graph.segments.append(self._open)
        if keeps:
            named = kwargs and dict(zip(kwargs, self.arguments([*kwargs.values()]), strict=True))
            op = Op(name, self.arguments(args), named, code, at)
            self._open.ops.append(op)
        else:  # with no links to earlier ops, so that memory stays flat
            op = Op(name, (), None, code, at)
            self.graph.truncated = True
            if len(self._values) > 4 * self._max_ops:
                self._values.clear()
        segment, describers = self.graphs - 1, self._arrays.describers
        for array in results:
            shape, dtype, device = describers[id(type(array))](array)  # type: ignore[misc]
            value = self._values[id(array)] = Value(shape, dtype, device, op, segment)
            if keeps:
                op.outputs.append(value)
        return op

    def cut(self, place: Place) -> None:
        self.cuts += 1
        if self._open is not None:
            self._open.ended_by = place
            self._open = None
