"""Watches single instructions, for what the simulator does with no call that a rule could see.

That is arithmetic and branches on Python numbers, reading and writing containers, and closures.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from functools import partial, reduce
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from sot.decode import NULL
from sot.libraries.adapter import module_of
from sot.libraries.callees import identify
from sot.simulator import Frame
from sot.simulator.frame import cell_contents
from sot.simulator.instrument import Instrument
from sot.simulator.kinds import SCALARS, is_class
from sot.simulator.marks import Holding, pass_marks, watch
from sot.simulator.program import Program, Stack, Step
from sot.targets.jax.numbers import ANY, Marked, Number, Operand, is_number, joined
from sot.targets.jax.operands import PendingInstruction, Tracker, mark_at, operands_of
from sot.targets.jax.tracers import TracedValue

_TAKERS = frozenset(("get", "pop", "popleft", "setdefault", "next", "getattr", "getitem"))
_SETTERS = frozenset(("setattr", "__setattr__", "setitem", "__setitem__"))
_ADDERS = frozenset(("append", "appendleft", "insert", "extend", "update", "setdefault"))
_MOVERS = frozenset(("insert", "pop", "remove", "reverse", "sort"))
_COMPARERS = (any, all, min, max, sorted)
_BOUND = (BuiltinFunctionType, MethodWrapperType)
_REPLACE = TracedValue._replace.__code__  # all named tuples share it
_CONTAINER_MODULES = ("builtins", "collections", "functools", "itertools", "types")


def _is_builtin(function: Any) -> bool:
    if is_class(function):
        return function is not type and module_of(function) in _CONTAINER_MODULES
    return type(function) in (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)


class Steps(Tracker, Instrument):
    """Each method is a step to run before or after some instructions; see `hooks`."""

    @classmethod
    def weave(cls, program: Program, start: int) -> Iterator[Step]:
        if not start:
            yield cls.step(cls.started, None, 0)
        else:
            op, _, at = program.listing.block(start)[0]
            yield cls.step(cls.jumped, op == "PUSH_EXC_INFO", at)
        yield from super().weave(program, start)

    def started(self, frame: Frame, stack: Stack, _: object) -> None:
        """What an operator, a builtin or a partial function passes on comes without marks."""
        if frame.code.co_name == "__init__" and frame.locals:
            self._own.add(id(frame.locals[0]))
        pending = frame.parent and self.pending(frame.parent)
        if not pending:
            return
        if id(pending.function) in self._made_from:
            return self._pass_through_partial(frame, pending)
        if frame.is_entry and (pending.given or pending.named):
            pass_marks(frame, pending.given, dict(pending.named))
        if issubclass(type(pending.function), partial):
            holders = [pending.function]
        elif pending.function is None or _is_builtin(pending.function):
            holders = [value for value, _ in pending.given]
        else:
            return
        program, latest = frame.program, pending.returned[-1:]
        count = program.named + program.has_varargs + program.has_varkeywords
        for slot, value in enumerate(frame.locals[:count]):
            marks = [mark for returned, mark in latest if returned is value]
            for holder in holders:
                marks += filter(None, [self.heap.get(holder, ANY, value)])
                if slot >= program.named:
                    self.heap.inherit(value, holder)
            if marks:
                watch(frame).put(~slot, value, marks[0])

    def jumped(self, frame: Frame, stack: Stack, has_caught: bool) -> None:
        """A loop's end and an exception leave instructions unfinished, with their operands."""
        self._pending.pop(id(frame), None)
        if has_caught:
            for key in self._pending.keys() - map(id, frame.callers()):
                del self._pending[key]

    def _pass_through_partial(self, frame: Frame, pending: PendingInstruction) -> None:
        """By position and name, since a traced number may equal a constant one beside it."""
        _, making = self._made_from[id(pending.function)]
        if frame.watch is not None:
            frame.watch.marks.clear()
        pass_marks(frame, [*making.given[1:], *pending.given], {**making.named, **pending.named})

    def hand_back(self, frame: Frame, stack: Stack, _: object) -> None:
        if frame.watch is not None and frame.is_entry and frame.parent is not None:
            ((value, mark),), pending = operands_of(frame, 1), self.pending(frame.parent)
            if mark is not None and pending is not None:
                pending.returned.append((value, mark))

    def test(self, frame: Frame, stack: Stack, _: object) -> None:
        given = operands_of(frame, 1)
        if given[0][1] is not None:
            self._operate(frame, operator.truth, given)
        self._pending.pop(id(frame), None)

    def binary(self, frame: Frame, stack: Stack, function: object) -> None:
        self._operate(frame, function, operands_of(frame, 2))

    def combined(self, frame: Frame, stack: Stack, function: object) -> None:
        given = self._end(frame).given
        if self.heap.held and type(stack[-1]) in (list, tuple, dict):
            self.heap.share(stack[-1], [n for v, _ in given for n in self.heap.within(v)])

    def contains(self, frame: Frame, stack: Stack, _: object) -> None:
        self._operate(frame, operator.contains, operands_of(frame, 2)[::-1])

    def format(self, frame: Frame, stack: Stack, has_spec: bool) -> None:
        self._operate(frame, format, operands_of(frame, 1 + has_spec))

    def done(self, frame: Frame, stack: Stack, _: object) -> None:
        self._end(frame)

    def get_item(self, frame: Frame, stack: Stack, _: object) -> None:
        self._operate(frame, operator.getitem, operands_of(frame, 2))

    def got_item(self, frame: Frame, stack: Stack, _: object) -> None:
        (container, _), (key, _) = self._end(frame).given[:2]
        self._took(frame, container, key)

    def set_item(self, frame: Frame, stack: Stack, _: object) -> None:
        value, container, key = operands_of(frame, 3)
        self._operate(frame, operator.setitem, [container, key, value])
        if not self.jit.host.arrays.adapter_of(container[0]):
            self.heap.put(container[0], key[0], *value)
        self._wrote(frame, container[0], operator.setitem, [container[0], key[0], value[0]])

    def get_attribute(self, frame: Frame, stack: Stack, name: str) -> None:
        ((owner, mark),) = given = operands_of(frame, 1)
        self._start(frame, getattr, [*given, (name, None)])
        if self.jit.lacks(name) and (mark or self.jit.host.arrays.adapter_of(owner)):
            self.jit.judge(frame, getattr, [owner, name])

    def got_attribute(self, frame: Frame, stack: Stack, name: str) -> None:
        owner = self._end(frame).given[0][0]
        self._took(frame, owner, name)
        if self.heap.held and is_number(stack[-1]) and id(owner) not in self.heap.held:
            namespace = frame.machine.kind(type(owner)).instance_dict(owner)
            mark_at(frame, 1, self.heap.get(namespace, name, stack[-1]))

    def set_attribute(self, frame: Frame, stack: Stack, name: str) -> None:
        value, (owner, _) = operands_of(frame, 2)
        self.heap.put(owner, name, *value)
        self._wrote(frame, owner, setattr, [owner, name, value[0]])

    def got_global(self, frame: Frame, stack: Stack, name: str) -> None:
        self._reached(stack[-1])
        mark_at(frame, 1, self.heap.get(frame.globals, name, stack[-1]))

    def set_global(self, frame: Frame, stack: Stack, name: str) -> None:
        self.heap.put(frame.globals, name, *operands_of(frame, 1)[0])
        self.jit.wrote_outside(frame, operator.setitem, [frame.globals, name, stack[-1]])

    def made_cell(self, frame: Frame, stack: Stack, slot: int) -> None:
        cell = frame.locals[slot]
        self._own.add(id(cell))
        value = cell_contents(cell)
        mark = frame.watch and frame.watch.get(~slot, value)
        self.heap.put(cell, 0, value, mark if type(mark) is Number else None)

    def got_cell(self, frame: Frame, stack: Stack, slot: int) -> None:
        cell = frame.locals[slot]
        if id(cell) not in self._own:
            self._reached(stack[-1])
        mark_at(frame, 1, self.heap.get(cell, 0, stack[-1]))

    def set_cell(self, frame: Frame, stack: Stack, slot: int) -> None:
        cell: CellType = frame.locals[slot]
        self.heap.put(cell, 0, *operands_of(frame, 1)[0])
        if id(cell) not in self._own:
            self.jit.wrote_outside(frame, setattr, [cell, "cell_contents", stack[-1]])

    def take_one(self, frame: Frame, stack: Stack, _: object) -> None:
        self._start(frame, None, operands_of(frame, 1))

    def take_several(self, frame: Frame, stack: Stack, count: int) -> None:
        self._start(frame, None, operands_of(frame, count))

    def converted(self, frame: Frame, stack: Stack, _: object) -> None:
        source = self._end(frame).given[0][0]
        if source is not stack[-1]:
            self.heap.share(stack[-1], list(self.heap.within(source)))
            self.jit.tracers.inherit(stack[-1], source)

    def got_next(self, frame: Frame, stack: Stack, _: object) -> None:
        self._end(frame)
        self._took(frame, stack[-2], ANY)

    def unpacked(self, frame: Frame, stack: Stack, counts: Any) -> None:
        source = self._end(frame).given[0][0]
        is_exact = type(counts) is int and issubclass(type(source), tuple | list)
        for index in range(counts if type(counts) is int else sum(counts) + 1):
            self._took(frame, source, index if is_exact else ANY, index + 1)

    def built(self, frame: Frame, stack: Stack, count: int) -> None:
        self._own.add(id(stack[-1]))
        for index, (value, mark) in enumerate(self._end(frame).given):
            if mark is not None:
                self.heap.put(stack[-1], index, value, mark)
        if frame.watch is not None:  # the heap knows better, once the list has changed
            frame.watch.put(len(stack) - 1, None, None)

    def build_map(self, frame: Frame, stack: Stack, count: int) -> None:
        given = operands_of(frame, 2 * count)
        self._hashes(frame, given[::2])
        self._start(frame, [key for key, _ in given[::2]], given[1::2])

    def build_keyed_map(self, frame: Frame, stack: Stack, count: int) -> None:
        self._start(frame, stack[-1], operands_of(frame, count + 1)[:-1])

    def built_map(self, frame: Frame, stack: Stack, count: int) -> None:
        self._own.add(id(stack[-1]))
        pending = self._end(frame)
        for key, (value, mark) in zip(pending.function or (), pending.given, strict=False):
            if mark is not None:
                self.heap.put(stack[-1], key, value, mark)

    def build_set(self, frame: Frame, stack: Stack, count: int) -> None:
        self._hashes(frame, operands_of(frame, count))

    def _hashes(self, frame: Frame, keys: list[Operand]) -> None:
        for key in keys:
            if type(key[0]) is not str:
                self._start(frame, hash, [key])
                self.jit.judge(frame, hash, [key[0]])
        self._pending.pop(id(frame), None)

    def append(self, frame: Frame, stack: Stack, depth: int) -> None:
        items = stack[-1 - depth]
        self.heap.put(items, len(items), *operands_of(frame, 1)[0])

    def add_entry(self, frame: Frame, stack: Stack, depth: int) -> None:
        key, value = operands_of(frame, 2)
        self._hashes(frame, [key])
        self.heap.put(stack[-2 - depth], key[0], *value)

    def extend(self, frame: Frame, stack: Stack, depth: int) -> None:
        source, whole = stack[-1], stack[-1 - depth]
        if id(source) not in self.heap.held:
            return
        if type(source) is dict:
            entries = list(source.items())
            keys = [key for key, _ in entries]
        elif type(source) is tuple or type(source) is list:
            entries = list(enumerate(source))
            keys = list(range(len(whole), len(whole) + len(source)))
        else:
            return self.heap.share(whole, list(self.heap.within(source)))
        for new_key, (key, value) in zip(keys, entries, strict=True):
            self.heap.put(whole, new_key, value, self.heap.get(source, key, value))

    def frozen(self, frame: Frame, stack: Stack, _: object) -> None:
        self.heap.copy(self._end(frame).given[0][0], stack[-1])

    def call(self, frame: Frame, stack: Stack, count: int, extra: int = 0) -> None:
        operands = [pair for pair in operands_of(frame, count + extra + 2) if pair[0] is not NULL]
        pending = self._start(frame, operands[0][0], operands[1:])
        if extra:
            names = pending.given.pop()[0]
            pending.named = dict(zip(names, pending.given[-len(names) :], strict=True))
            del pending.given[-len(names) :]
        elif count == 1 and (pending.function is any or pending.function is all):
            self._operate(frame, pending.function, pending.given)

    def call_with_names(self, frame: Frame, stack: Stack, count: int) -> None:
        self.call(frame, stack, count, 1)

    def call_with_stars(self, frame: Frame, stack: Stack, has_keywords: bool) -> None:
        slot = len(stack) - 1 - has_keywords
        function = stack[slot - 1] if stack[slot - 2] is NULL else stack[slot - 2]
        args, kwargs = stack[slot], stack[-1] if has_keywords else None
        pending, get = self._start(frame, function, []), self.heap.get
        if type(args) is tuple or type(args) is list:
            pending.given = [(value, get(args, index, value)) for index, value in enumerate(args)]
        if type(kwargs) is dict:
            pending.named = {name: (v, get(kwargs, name, v)) for name, v in kwargs.items()}
        for at, pairs in ((slot, enumerate(pending.given)), (slot + 1, pending.named.items())):
            marks: dict[Any, Any] = {key: mark for key, (_, mark) in pairs if mark}
            if marks:
                watch(frame).put(at, stack[at], Holding(marks))

    def called(self, frame: Frame, stack: Stack, _: Any) -> None:
        pending, result, heap = self._end(frame), stack[-1], self.heap
        function, given = pending.function, pending.given
        if type(function) in _BOUND and type(function.__self__) is not ModuleType:
            given = [(function.__self__, None), *given]
        elif not _is_builtin(function):
            if type(function) is MethodType:
                given = [(function.__self__, None)]
                function = function.__func__
            if type(function) is FunctionType and function.__code__ is _REPLACE:
                self._replaced(given[0][0], pending.named, result)
            return
        operands = [*given, *pending.named.values()]
        if pending.broke or not operands:
            return
        name, first = identify(function).name.rpartition(".")[2], operands[0][0]
        if (function is zip and heap.held) or (function is partial and type(first) is FunctionType):
            self._made_from[id(result)] = result, pending
        if name in _SETTERS and len(given) == 3:
            heap.put(first, given[1][0], *given[2])
        elif name in _ADDERS:
            heap.share(first, self._numbers_in(operands[1:], pending))
        if name in _TAKERS:
            key = given[1][0] if len(given) > 1 and name != "next" else ANY
            default = given[-1][1] if len(given) > 2 and given[-1][0] is result else None
            mark_at(frame, 1, heap.get(first, key, result) or default)
        elif pending.returned and function in _COMPARERS:
            items = [value for value, _ in pending.returned] * 2
            heap.share(items, pending.returned)
            self.jit.judge(frame, function, [items])
        elif function is sum or function is math.prod or function is reduce:
            sources = [mark.sources for _, mark in self._numbers_in(operands, pending)]
            mark_at(frame, 1, Number(joined(sources)) if sources else None)
        elif name in ("list", "tuple", "__new__") and type(operands[-1][0]) in (list, tuple):
            heap.copy(operands[-1][0], result)
        elif id(type(result)) not in SCALARS and not self.jit.host.arrays.adapter_of(result):
            heap.share(result, self._numbers_in(operands, pending))
        if function is dict or name == "update":
            for key, operand in pending.named.items():
                heap.put(result if function is dict else first, key, *operand)
        if name in _MOVERS and type(first) is list:
            heap.shuffled(first)

    def _replaced(self, old: Any, changes: dict[str, Operand], new: Any) -> None:
        """A named tuple's `_replace` takes the new values through native code."""
        for index, (field, value) in enumerate(zip(new._fields, new, strict=True)):
            mark = changes[field][1] if field in changes else self.heap.get(old, field, value)
            self.heap.put(new, index, value, mark)
            self.heap.put(new, field, value, mark)

    def _numbers_in(self, operands: list[Operand], pending: PendingInstruction) -> list[Marked]:
        held = (entry for value, _ in operands for entry in self.heap.within(value))
        return [*((value, mark) for value, mark in operands if mark), *held, *pending.returned]

    def got_local(self, frame: Frame, stack: Stack, slot: int) -> None:
        """The `*args` and `**kwargs` of a frame come with their marks in a bundle."""
        mark = frame.watch and frame.watch.marks.get(~slot)
        if mark and type(mark[1]) is Holding and mark[0] is stack[-1]:
            bundle = stack[-1]
            for key, inner in mark[1].marks.items():
                is_there = key in bundle if type(bundle) is dict else True
                if type(inner) is Number and is_there:
                    self.heap.put(bundle, key, bundle[key], inner)


Steps.hooks = {
    **dict.fromkeys(("BRANCH", "BRANCH_OR_POP", "TO_BOOL", "UNARY_NOT"), (Steps.test, None)),
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD"), (Steps.get_attribute, Steps.got_attribute)),
    **dict.fromkeys(("UNPACK_SEQUENCE", "UNPACK_EX"), (Steps.take_one, Steps.unpacked)),
    **dict.fromkeys(
        ("BUILD_TUPLE", "BUILD_LIST", "BUILD_SLICE"), (Steps.take_several, Steps.built)
    ),
    **dict.fromkeys(("LIST_EXTEND", "DICT_UPDATE", "DICT_MERGE"), (Steps.extend, None)),
    "BINARY": (Steps.binary, Steps.combined),
    "CONTAINS_OP": (Steps.contains, Steps.done),
    "FORMAT": (Steps.format, Steps.done),
    "BINARY_SUBSCR": (Steps.get_item, Steps.got_item),
    "STORE_SUBSCR": (Steps.set_item, Steps.done),
    "STORE_ATTR": (Steps.set_attribute, None),
    "LOAD_FAST": (None, Steps.got_local),
    "LOAD_GLOBAL": (None, Steps.got_global),
    "STORE_GLOBAL": (Steps.set_global, None),
    "MAKE_CELL": (None, Steps.made_cell),
    "LOAD_DEREF": (None, Steps.got_cell),
    "STORE_DEREF": (Steps.set_cell, None),
    "GET_ITER": (Steps.take_one, Steps.converted),
    "RETURN_VALUE": (Steps.hand_back, None),
    "YIELD_VALUE": (Steps.hand_back, None),
    "FOR_ITER": (Steps.take_one, Steps.got_next),
    "BUILD_MAP": (Steps.build_map, Steps.built_map),
    "BUILD_CONST_KEY_MAP": (Steps.build_keyed_map, Steps.built_map),
    "BUILD_SET": (Steps.build_set, None),
    "LIST_APPEND": (Steps.append, None),
    "LIST_TO_TUPLE": (Steps.take_one, Steps.frozen),
    "MAP_ADD": (Steps.add_entry, None),
    "CALL": (Steps.call, Steps.called),
    "CALL_KW": (Steps.call_with_names, Steps.called),
    "CALL_EX": (Steps.call_with_stars, Steps.called),
}
