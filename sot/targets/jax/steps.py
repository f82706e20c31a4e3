"""Watches single instructions, for what the simulator does with no call that a rule could see.

That is arithmetic and branches on Python numbers, reading and writing containers, and closures.
"""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodDescriptorType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any

from sot.arrays.adapter import module_of
from sot.decode import NULL
from sot.simulator import Frame
from sot.simulator.frame import cell_contents
from sot.simulator.kinds import SCALARS, is_class
from sot.simulator.marks import Holding, watch
from sot.simulator.program import HANDLERS, Blocks, Program, Stack, Step
from sot.targets.jax.numbers import ANY, Heap, Number, Operand, is_number, joined

if TYPE_CHECKING:
    from sot.targets.jax.compilation import Jit

_OPS = {handler: op for op, handler in HANDLERS.items()}
_TAKERS = frozenset(("get", "pop", "popleft", "setdefault", "next", "getattr", "getitem"))
_SETTERS = frozenset(("setattr", "__setattr__", "setitem", "__setitem__"))
_ADDERS = frozenset(("append", "appendleft", "insert", "extend", "update", "setdefault"))
_MOVERS = frozenset(("insert", "pop", "remove", "reverse", "sort"))
_BOUND = (BuiltinFunctionType, MethodWrapperType)
_CONTAINER_MODULES = ("builtins", "collections", "functools", "itertools", "types")


def _is_builtin(function: Any) -> bool:
    if is_class(function):
        return function is not type and module_of(function) in _CONTAINER_MODULES
    return type(function) in (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)


class Doing:
    """The instruction that a frame is at."""

    __slots__ = ("at", "broke", "function", "given", "named")

    def __init__(self, at: int, function: Any, given: list[Operand]) -> None:
        self.at, self.function, self.given = at, function, given
        self.named: dict[str, Operand] = {}
        self.broke = False


def watched(program: Program) -> Program:
    twin: Program | None = program.derived.get(watched)
    if twin is None:
        twin = program.derived[watched] = copy.copy(program)
        twin.blocks = _WatchedBlocks(program.listing)
    return twin


class _WatchedBlocks(Blocks):
    def __missing__(self, start: int) -> list[Step]:
        steps: list[Step] = []
        for step in super().__missing__(start):
            before, after = _WATCHERS.get(_OPS[step[0]], (None, None))
            steps += [(_watch, (before, step[1]), step[2])] if before else []
            steps.append(step)
            steps += [(_watch, (after, step[1]), step[2])] if after else []
        self[start] = steps
        return steps


def _watch(frame: Frame, stack: Stack, job: tuple[Any, Any]) -> None:
    """( -- )"""
    world: Any = frame.machine.world
    steps = getattr(getattr(world, "compilation", None), "steps", None)
    if type(steps) is Steps:  # a generator may be resumed in another run
        world.safely(frame, job[0], steps, frame, stack, job[1])


def _operands(frame: Frame, count: int) -> list[Operand]:
    stack, marks = frame.stack, frame.watch
    base = len(stack) - count
    if marks is None:
        return [(value, None) for value in stack[base:]]
    pairs = [(value, marks.get(slot, value)) for slot, value in enumerate(stack[base:], base)]
    return [(v, mark if type(mark) is Number and is_number(v) else None) for v, mark in pairs]


def _mark(frame: Frame, depth: int, mark: Number | None) -> None:
    if mark is not None:
        watch(frame).put(len(frame.stack) - depth, frame.stack[-depth], mark)


class Steps:
    def __init__(self, jit: Jit) -> None:
        self.jit = jit
        self.heap = Heap()
        self.outside: dict[int, Any] = {}
        """By id, the objects that were reached from a global or a closure of the traced function."""
        self._own_cells: set[int] = set()
        self._doing: dict[int, Doing] = {}

    def clear(self) -> None:
        for table in (self.heap, self.outside, self._own_cells, self._doing):
            table.clear()

    def doing(self, frame: Frame) -> Doing | None:
        found = self._doing.get(id(frame))
        return found if found is not None and found.at == frame.at else None

    def _start(self, frame: Frame, function: Any, given: list[Operand]) -> Doing:
        doing = self._doing[id(frame)] = Doing(frame.at, function, given)
        return doing

    def _end(self, frame: Frame) -> Doing:
        return self._doing.pop(id(frame), None) or Doing(frame.at, None, [(None, None)] * 3)

    def _operate(self, frame: Frame, function: Any, given: list[Operand]) -> None:
        """If a traced number is involved, the simulator may take a short cut past the rules."""
        self._start(frame, function, given)
        if any(mark or id(value) in self.heap.held for value, mark in given):
            self.jit.judge(frame, function, [value for value, _ in given])

    def _took(self, frame: Frame, container: Any, key: Any, depth: int = 1) -> None:
        """The value at this depth of the stack has come out of `container`."""
        value, heap = frame.stack[-depth], self.heap
        if id(type(value)) in SCALARS:
            _mark(frame, depth, heap.get(container, key, value))
            return
        if id(container) in self.outside:
            self._reached(value)
        if id(container) in heap.held and id(value) not in heap.held:
            numbers = list(heap.within(container))
            if type(container) is enumerate and type(value) is tuple:
                heap.put(value, 1, value[1], heap.get(container, ANY, value[1]))
            elif type(key) is slice or (key is ANY and type(value) is tuple):
                heap.share(value, numbers)
        if key is ANY:
            self.jit.tracers.inherit(value, container)

    def _reached(self, value: Any) -> None:
        cls = type(value)
        if id(cls) not in SCALARS and cls is not FunctionType:
            self.outside[id(value)] = value

    def _wrote(self, frame: Frame, owner: Any, function: Any, args: list[Any]) -> None:
        if id(owner) in self.outside:
            self.jit.wrote_outside(frame, function, args)

    def test(self, frame: Frame, stack: Stack, _: Any) -> None:
        given = _operands(frame, 1)
        if given[0][1] is not None:
            self._operate(frame, operator.truth, given)
        self._doing.pop(id(frame), None)

    def binary(self, frame: Frame, stack: Stack, function: Any) -> None:
        self._operate(frame, function, _operands(frame, 2))

    def combined(self, frame: Frame, stack: Stack, function: Any) -> None:
        given = self._end(frame).given
        if self.heap.held and type(stack[-1]) in (list, tuple, dict):
            self.heap.share(stack[-1], [n for v, _ in given for n in self.heap.within(v)])

    def contains(self, frame: Frame, stack: Stack, _: Any) -> None:
        self._operate(frame, operator.contains, _operands(frame, 2)[::-1])

    def format(self, frame: Frame, stack: Stack, has_spec: bool) -> None:
        self._operate(frame, format, _operands(frame, 1 + has_spec))

    def done(self, frame: Frame, stack: Stack, _: Any) -> None:
        self._end(frame)

    def get_item(self, frame: Frame, stack: Stack, _: Any) -> None:
        self._operate(frame, operator.getitem, _operands(frame, 2))

    def got_item(self, frame: Frame, stack: Stack, _: Any) -> None:
        (container, _), (key, _) = self._end(frame).given[:2]
        self._took(frame, container, key)

    def set_item(self, frame: Frame, stack: Stack, _: Any) -> None:
        value, container, key = _operands(frame, 3)
        self._operate(frame, operator.setitem, [container, key, value])
        if not self.jit.host.arrays.adapter_of(container[0]):
            self.heap.put(container[0], key[0], *value)
        self._wrote(frame, container[0], operator.setitem, [container[0], key[0], value[0]])

    def get_attribute(self, frame: Frame, stack: Stack, name: str) -> None:
        ((owner, mark),) = given = _operands(frame, 1)
        self._start(frame, getattr, [*given, (name, None)])
        if self.jit.lacks(name) and (mark or self.jit.host.arrays.adapter_of(owner)):
            self.jit.judge(frame, getattr, [owner, name])

    def got_attribute(self, frame: Frame, stack: Stack, name: str) -> None:
        self._took(frame, self._end(frame).given[0][0], name)

    def set_attribute(self, frame: Frame, stack: Stack, name: str) -> None:
        value, (owner, _) = _operands(frame, 2)
        self.heap.put(owner, name, *value)
        self._wrote(frame, owner, setattr, [owner, name, value[0]])

    def got_global(self, frame: Frame, stack: Stack, name: str) -> None:
        self._reached(stack[-1])
        _mark(frame, 1, self.heap.get(frame.globals, name, stack[-1]))

    def set_global(self, frame: Frame, stack: Stack, name: str) -> None:
        self.heap.put(frame.globals, name, *_operands(frame, 1)[0])
        self.jit.wrote_outside(frame, operator.setitem, [frame.globals, name, stack[-1]])

    def made_cell(self, frame: Frame, stack: Stack, slot: int) -> None:
        cell = frame.locals[slot]
        self._own_cells.add(id(cell))
        value = cell_contents(cell)
        mark = frame.watch and frame.watch.get(~slot, value)
        self.heap.put(cell, 0, value, mark if type(mark) is Number else None)

    def got_cell(self, frame: Frame, stack: Stack, slot: int) -> None:
        cell = frame.locals[slot]
        if id(cell) not in self._own_cells:
            self._reached(stack[-1])
        _mark(frame, 1, self.heap.get(cell, 0, stack[-1]))

    def set_cell(self, frame: Frame, stack: Stack, slot: int) -> None:
        cell: CellType = frame.locals[slot]
        self.heap.put(cell, 0, *_operands(frame, 1)[0])
        if id(cell) not in self._own_cells:
            self.jit.wrote_outside(frame, setattr, [cell, "cell_contents", stack[-1]])

    def take_one(self, frame: Frame, stack: Stack, _: Any) -> None:
        self._start(frame, None, _operands(frame, 1))

    def take_several(self, frame: Frame, stack: Stack, count: int) -> None:
        self._start(frame, None, _operands(frame, count))

    def converted(self, frame: Frame, stack: Stack, _: Any) -> None:
        source = self._end(frame).given[0][0]
        if source is not stack[-1]:
            self.heap.share(stack[-1], list(self.heap.within(source)))
            self.jit.tracers.inherit(stack[-1], source)

    def got_next(self, frame: Frame, stack: Stack, _: Any) -> None:
        self._took(frame, stack[-2], ANY)

    def unpacked(self, frame: Frame, stack: Stack, counts: Any) -> None:
        source = self._end(frame).given[0][0]
        is_exact = type(counts) is int and issubclass(type(source), tuple | list)
        for index in range(counts if type(counts) is int else sum(counts) + 1):
            self._took(frame, source, index if is_exact else ANY, index + 1)

    def built(self, frame: Frame, stack: Stack, count: int) -> None:
        for index, (value, mark) in enumerate(self._end(frame).given):
            if mark is not None:
                self.heap.put(stack[-1], index, value, mark)
        if frame.watch is not None:  # the heap knows better, once the list has changed
            frame.watch.put(len(stack) - 1, None, None)

    def build_map(self, frame: Frame, stack: Stack, count: int) -> None:
        given = _operands(frame, 2 * count)
        self._hashes(frame, given[::2])
        self._start(frame, [key for key, _ in given[::2]], given[1::2])

    def build_keyed_map(self, frame: Frame, stack: Stack, count: int) -> None:
        self._start(frame, stack[-1], _operands(frame, count + 1)[:-1])

    def built_map(self, frame: Frame, stack: Stack, count: int) -> None:
        doing = self._end(frame)
        for key, (value, mark) in zip(doing.function or (), doing.given, strict=False):
            if mark is not None:
                self.heap.put(stack[-1], key, value, mark)

    def build_set(self, frame: Frame, stack: Stack, count: int) -> None:
        self._hashes(frame, _operands(frame, count))

    def _hashes(self, frame: Frame, keys: list[Operand]) -> None:
        for key in keys:
            if type(key[0]) is not str:
                self._start(frame, hash, [key])
                self.jit.judge(frame, hash, [key[0]])
        self._doing.pop(id(frame), None)

    def append(self, frame: Frame, stack: Stack, depth: int) -> None:
        items = stack[-1 - depth]
        self.heap.put(items, len(items), *_operands(frame, 1)[0])

    def add_entry(self, frame: Frame, stack: Stack, depth: int) -> None:
        key, value = _operands(frame, 2)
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

    def frozen(self, frame: Frame, stack: Stack, _: Any) -> None:
        source = self._end(frame).given[0][0]
        for index, value in enumerate(stack[-1]) if id(source) in self.heap.held else ():
            self.heap.put(stack[-1], index, value, self.heap.get(source, index, value))

    def call(self, frame: Frame, stack: Stack, count: int, extra: int = 0) -> None:
        operands = [pair for pair in _operands(frame, count + extra + 2) if pair[0] is not NULL]
        doing = self._start(frame, operands[0][0], operands[1:])
        if extra:
            names = doing.given.pop()[0]
            doing.named = dict(zip(names, doing.given[-len(names) :], strict=True))
            del doing.given[-len(names) :]
        elif count == 1 and (doing.function is any or doing.function is all):
            self._operate(frame, doing.function, doing.given)

    def call_with_names(self, frame: Frame, stack: Stack, count: int) -> None:
        self.call(frame, stack, count, 1)

    def call_with_stars(self, frame: Frame, stack: Stack, has_keywords: bool) -> None:
        slot = len(stack) - 1 - has_keywords
        function = stack[slot - 1] if stack[slot - 2] is NULL else stack[slot - 2]
        args, kwargs = stack[slot], stack[-1] if has_keywords else None
        doing, get = self._start(frame, function, []), self.heap.get
        if type(args) is tuple or type(args) is list:
            doing.given = [(value, get(args, index, value)) for index, value in enumerate(args)]
        if type(kwargs) is dict:
            doing.named = {name: (v, get(kwargs, name, v)) for name, v in kwargs.items()}
        for at, pairs in ((slot, enumerate(doing.given)), (slot + 1, doing.named.items())):
            marks: dict[Any, Any] = {key: mark for key, (_, mark) in pairs if mark}
            if marks:
                watch(frame).put(at, stack[at], Holding(marks))

    def called(self, frame: Frame, stack: Stack, _: Any) -> None:
        doing, result, heap = self._end(frame), stack[-1], self.heap
        function, given = doing.function, doing.given
        if type(function) in _BOUND and type(function.__self__) is not ModuleType:
            given = [(function.__self__, None), *given]
        elif not _is_builtin(function):
            return
        operands = [*given, *doing.named.values()]
        numbers = [(v, mark) for v, mark in operands if mark]
        numbers += [entry for value, _ in operands for entry in heap.within(value)]
        if not numbers or doing.broke:
            return
        name, first = getattr(function, "__name__", ""), operands[0][0]
        if name in _SETTERS and len(given) == 3:
            heap.put(first, given[1][0], *given[2])
        elif name in _ADDERS:
            heap.share(first, numbers)
        if name in _TAKERS:
            key = given[1][0] if len(given) > 1 and name != "next" else ANY
            default = given[-1][1] if len(given) > 2 and given[-1][0] is result else None
            _mark(frame, 1, heap.get(first, key, result) or default)
        elif function is sum or function is math.prod:
            _mark(frame, 1, Number(joined([mark.sources for _, mark in numbers])))
        elif id(type(result)) not in SCALARS and not self.jit.host.arrays.adapter_of(result):
            heap.share(result, numbers)
        if name in _MOVERS and type(first) is list:
            heap.shuffled(first)

    def got_local(self, frame: Frame, stack: Stack, slot: int) -> None:
        """The `*args` and `**kwargs` of a frame come with their marks in a bundle."""
        mark = frame.watch and frame.watch.marks.get(~slot)
        if mark and type(mark[1]) is Holding and mark[0] is stack[-1]:
            bundle = stack[-1]
            for key, inner in mark[1].marks.items():
                is_there = key in bundle if type(bundle) is dict else True
                if type(inner) is Number and is_there:
                    self.heap.put(bundle, key, bundle[key], inner)


_Watcher = Callable[[Steps, Frame, Stack, Any], None] | None
_WATCHERS: dict[str, tuple[_Watcher, _Watcher]] = {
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
    "FOR_ITER": (None, Steps.got_next),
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
