"""The instruction that each frame is at, and the marks of the values that it takes and gives."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from sot.simulator import Frame
from sot.simulator.kinds import SCALARS
from sot.simulator.marks import watch
from sot.targets.jax.numbers import ANY, Heap, Marked, Number, Operand, is_number

if TYPE_CHECKING:
    from sot.targets.jax.model import Jit


class PendingInstruction:
    """The instruction that a frame is at."""

    __slots__ = ("at", "broke", "function", "given", "named", "returned")

    def __init__(self, at: int, function: Any, given: list[Operand]) -> None:
        self.at, self.function, self.given = at, function, given
        self.named: dict[str, Operand] = {}
        self.broke = False
        self.returned: list[Marked] = []
        """The traced numbers that generators and callbacks have handed to it."""


def operands_of(frame: Frame, count: int) -> list[Operand]:
    stack, marks = frame.stack, frame.watch
    base = len(stack) - count
    if marks is None:
        return [(value, None) for value in stack[base:]]
    pairs = [(value, marks.get(slot, value)) for slot, value in enumerate(stack[base:], base)]
    return [(v, mark if type(mark) is Number and is_number(v) else None) for v, mark in pairs]


def mark_at(frame: Frame, depth: int, mark: Number | None) -> None:
    if mark is not None:
        watch(frame).put(len(frame.stack) - depth, frame.stack[-depth], mark)


class Tracker:
    """What each frame's instruction has taken, and which objects came from outside the call."""

    def __init__(self, jit: Jit) -> None:
        self.jit = jit
        self.heap = Heap()
        self.outside: dict[int, Any] = {}
        """By id, the objects reached from a global or from the traced function's closure.

        They are held weakly if they can be, since the program may count on their being freed.
        """
        self._own: set[int] = set()
        """The ids of the cells, containers and instances that this call has made."""
        self._pending: dict[int, PendingInstruction] = {}
        self._made_from: dict[int, tuple[object, PendingInstruction]] = {}
        """By id, each `zip` and partial function, with the call that made it."""

    def clear(self) -> None:
        for table in (self.heap, self.outside, self._own, self._pending, self._made_from):
            table.clear()

    def pending(self, frame: Frame) -> PendingInstruction | None:
        found = self._pending.get(id(frame))
        return found if found is not None and found.at == frame.at else None

    def let_go(self, frame: Frame, value: object) -> None:
        if id(value) in self.outside:
            self.outside[id(value)] = None
        for pending in filter(None, map(self.pending, frame.callers())):
            pending.given = [
                (None, m) if v is value and not m else (v, m) for v, m in pending.given
            ]
            method = pending.function
            if type(method) in (MethodType, BuiltinFunctionType) and method.__self__ is value:
                pending.function = None

    def _start(self, frame: Frame, function: Any, given: list[Operand]) -> PendingInstruction:
        pending = self._pending[id(frame)] = PendingInstruction(frame.at, function, given)
        return pending

    def _end(self, frame: Frame) -> PendingInstruction:
        pending = self._pending.pop(id(frame), None) or PendingInstruction(
            frame.at, None, [(None, None)] * 3
        )
        if pending.returned and frame.stack and frame.stack[-1] is pending.returned[-1][0]:
            mark_at(frame, 1, pending.returned[-1][1])
        return pending

    @contextmanager
    def calling(
        self, frame: Frame, function: Any, given: list[Operand], named: dict[str, Operand]
    ) -> Iterator[PendingInstruction]:
        """For a call that native code makes in the middle of the frame's instruction."""
        outer, pending = self.pending(frame), self._start(frame, function, given)
        pending.named = named
        try:
            yield pending
        finally:
            self._pending.pop(id(frame), None)
            if outer is not None:
                self._pending[id(frame)] = outer

    def _operate(self, frame: Frame, function: Any, given: list[Operand]) -> None:
        """If a traced number is involved, the simulator may take a short cut past the rules."""
        self._start(frame, function, given)
        is_subscript = function is operator.getitem or function is operator.setitem
        involved = given[1:2] if is_subscript else given
        if any(mark or id(value) in self.heap.held for value, mark in involved):
            self.jit.judge(frame, function, [value for value, _ in given])

    def _took(self, frame: Frame, container: Any, key: object, depth: int = 1) -> None:
        """The value at this depth of the stack has come out of `container`."""
        value, heap = frame.stack[-depth], self.heap
        if id(type(value)) in SCALARS:
            mark_at(frame, depth, heap.get(container, key, value))
            return
        if id(container) in self.outside:
            self._reached(value)
        if id(container) in heap.held and id(value) not in heap.held:
            if type(container) is enumerate and type(value) is tuple:
                heap.put(value, 1, value[1], heap.get(container, ANY, value[1]))
                if type(value[1]) is tuple and id(value[1]) not in heap.held:
                    heap.inherit(value[1], container)
            elif type(value) is tuple and id(container) in self._made_from:
                sources = self._made_from[id(container)][1].given
                for index, (part, (source, _)) in enumerate(zip(value, sources, strict=False)):
                    heap.put(value, index, part, heap.get(source, ANY, part))
                    if type(part) is tuple and id(part) not in heap.held:
                        heap.inherit(part, source)
            elif type(key) is slice or (key is ANY and type(value) is tuple):
                heap.inherit(value, container)
        if key is ANY:
            self.jit.tracers.inherit(value, container)

    def _reached(self, value: Any) -> None:
        cls = type(value)
        if id(cls) not in SCALARS and cls is not FunctionType and id(value) not in self._own:
            try:  # by a callback in C, since one in Python could swallow Ctrl-C
                held = weakref.ref(value, partial(self.outside.pop, id(value)))
            except TypeError:
                held = value
            self.outside[id(value)] = held

    def _wrote(self, frame: Frame, owner: Any, function: object, args: list[object]) -> None:
        if id(owner) in self.outside:
            self.jit.wrote_outside(frame, function, args)
