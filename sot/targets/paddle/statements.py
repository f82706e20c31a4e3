"""The events that Paddle's rules are on, told before each instruction of the user's code runs.

`call.NAME` is a call or an operator, `attribute.NAME` the reading of an array's attribute,
`statement.NAME` another construct, `stale.NAME` either of them on a shape or view from before the
graph began, and `frame.NAME` what matters only in a frame that SOT translates in its own right.
A frame gets a copy of its program with these steps added.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

from sot.decode import NULL
from sot.simulator import Frame, Keywords
from sot.simulator.kinds import SCALARS, Kind, is_class
from sot.simulator.program import Blocks, Program, Stack, Step, program_for
from sot.targets.model import CompilerModel


class Listener(CompilerModel):
    """A compilation that these steps report to."""


Teller = Callable[[Any, Frame, Stack, Any], None]
"""Given the `PaddleSot` of the run, and the frame, stack and operand of an instruction."""


def _statement(name: str, operands: int = 1) -> Teller:
    def tell(sot: Any, frame: Frame, stack: Stack, _: Any) -> None:
        sot.statement(frame, name, stack[len(stack) - operands :])

    return tell


def _of_an_object(name: str) -> Teller:
    """For what is never a break on a plain constant."""

    def tell(sot: Any, frame: Frame, stack: Stack, _: Any) -> None:
        if id(type(stack[-1])) not in SCALARS:
            sot.statement(frame, name, stack[-1:])

    return tell


def _operator(function: Any, *slots: int) -> Teller:
    def tell(sot: Any, frame: Frame, stack: Stack, given: Any) -> None:
        args = [stack[slot] for slot in slots]
        if function or not SCALARS.issuperset(map(id, map(type, args))):
            sot.called(frame, function or given, args, None)

    return tell


def _attribute(sot: Any, frame: Frame, stack: Stack, name: str) -> None:
    if sot.host.arrays.adapter_of(stack[-1]) is not None:
        sot.tell(frame, f"attribute.{name}", [stack[-1], name])


def _format(sot: Any, frame: Frame, stack: Stack, has_spec: bool) -> None:
    slot = len(stack) - 1 - has_spec
    mark = frame.watch and frame.watch.get(slot, stack[slot])
    sot.tell(frame, "statement.format", [stack[slot]], mark)


def _bare(function: Any, args: list[Any], kwargs: Keywords) -> tuple[Any, list[Any], Keywords]:
    """The same call, made on no bound method or partial function."""
    cls = type(function)
    if cls is MethodType:
        return _bare(function.__func__, [function.__self__, *args], kwargs)
    if cls is partial:
        return _bare(function.func, [*function.args, *args], function.keywords | (kwargs or {}))
    owner = function.__self__ if cls is BuiltinFunctionType and not function.__module__ else None
    if owner is not None and type(owner) is not ModuleType and not is_class(owner):
        method = Kind(type(owner)).lookup(function.__name__)
        return method if type(method) is MethodDescriptorType else function, [owner, *args], kwargs
    return function, args, kwargs


def _call(sot: Any, frame: Frame, stack: Stack, count: int) -> None:
    function, *args = [value for value in stack[-count - 2 :] if value is not NULL]
    sot.called(frame, *_bare(function, args, None))


def _call_kw(sot: Any, frame: Frame, stack: Stack, count: int) -> None:
    function, *args, names = [value for value in stack[-count - 3 :] if value is not NULL]
    kwargs = dict(zip(names, args[-len(names) :], strict=True))
    sot.called(frame, *_bare(function, args[: -len(names)], kwargs))


def _call_ex(sot: Any, frame: Frame, stack: Stack, has_keywords: bool) -> None:
    first, second, args, *named = stack[-3 - has_keywords :]
    sot.statement(frame, "star-arguments", [args])
    # An iterator cannot be looked into without using it up.
    given = list(sot.host.contents(args)) if issubclass(type(args), tuple | list) else [...]
    kwargs = named[0] if named and type(named[0]) is dict else None
    sot.called(frame, *_bare(second if first is NULL else first, given, kwargs))


def _native(sot: Any, frame: Frame, stack: Stack, instruction: tuple[Any, ...]) -> None:
    if instruction[0].startswith("MATCH"):
        sot.statement(frame, "match", stack[-1:])


_BEFORE: dict[str, Teller] = {
    "CALL": _call,
    "CALL_KW": _call_kw,
    "CALL_EX": _call_ex,
    "BINARY": _operator(None, -2, -1),
    "UNARY": _operator(None, -1),
    "BINARY_SUBSCR": _operator(operator.getitem, -2, -1),
    "STORE_SUBSCR": _operator(operator.setitem, -2, -1, -3),
    "CONTAINS_OP": _operator(operator.contains, -1, -2),
    "LOAD_ATTR": _attribute,
    "LOAD_METHOD": _attribute,
    "FORMAT": _format,
    "BRANCH": _of_an_object("test"),
    "TO_BOOL": _of_an_object("test"),
    "BRANCH_OR_POP": _of_an_object("and-or"),
    "BRANCH_ON_NONE": _of_an_object("none-test"),
    "UNARY_NOT": _of_an_object("not"),
    "GET_ITER": lambda sot, frame, stack, _: sot.iterates(frame, stack[-1]),
    "UNPACK_SEQUENCE": _statement("unpack"),
    "UNPACK_EX": _statement("unpack-rest"),
    "LIST_EXTEND": _statement("spread"),
    "IMPORT_NAME": _statement("import", 0),
    "LOAD_BUILD_CLASS": _statement("class", 0),
    "BEFORE_WITH": _statement("with"),
    "LOAD_SPECIAL": lambda sot, frame, stack, name: (
        sot.statement(frame, "with", stack[-1:]) if name == "__enter__" else None
    ),
    "BUILD_SET": _statement("set", 0),
    "MATCH_CLASS": _statement("match", 0),
    "NATIVE": _native,
    "RAISE": _statement("raise", 0),
}


def _returned(sot: Any, frame: Frame, stack: Stack, _: Any) -> None:
    sot.returned(frame, stack[-1])


def _began(sot: Any, frame: Frame, stack: Stack, _: Any) -> None:
    sot.began(frame)


def _step(frame: Frame, stack: Stack, event: tuple[Teller, Any]) -> None:
    """( -- )"""
    machine = frame.machine
    machine.remaining += 1  # this step is no instruction of the user's
    sot = getattr(machine.world, "model", None)
    if isinstance(sot, Listener):  # a generator may be resumed by any run
        sot.host.safely(frame, event[0], sot, frame, stack, event[1])


class _Telling(Blocks):
    def __init__(self, plain: Blocks, tellers: dict[str, Teller]) -> None:
        super().__init__(plain.listing)
        self._plain, self._tellers = plain, tellers

    def __missing__(self, start: int) -> list[Step]:
        listing, instructions = self.listing, self.listing.block(start)
        steps: list[Step] = [] if start else [(_step, (_began, None), instructions[0][2])]
        # How an error is worded is of no account: the `raise` decides.
        last, _, end = instructions[-1]
        raising = listing.span(end).line if last == "RAISE" else None
        for step, (op, arg, at) in zip(self._plain[start], instructions, strict=True):
            teller = self._tellers.get(op)
            if raising and at != end and listing.span(at).line >= raising:
                teller = None
            if teller:
                steps.append((_step, (teller, arg), at))
            steps.append(step)
            if teller and op.startswith("CALL"):
                steps.append((_step, (_returned, None), at))
        self[start] = steps
        return steps


def telling(program: Program, statements: bool) -> Program:
    """A copy of `program` that tells of its start and, with `statements`, of all the rest."""
    key = telling, statements
    twin: Program | None = program.derived.get(key)
    if twin is None:
        twin = program.derived[key] = copy.copy(program)
        twin.blocks = _Telling(program.blocks, _BEFORE if statements else {})
    return twin


def join_late(frame: Frame) -> None:
    """Have a frame that is under way tell of its statements, from the next one on."""
    if frame.watch is None:
        twin = telling(program_for(frame.code), statements=True)
        frame.program, frame.blocks = twin, twin.blocks
        rest = list(frame.cursor)
        later = [step for step in twin.blocks[frame.at] if step[2] > frame.at] if rest else []
        frame.cursor = iter([step for step in rest if step[2] == frame.at] + later)
