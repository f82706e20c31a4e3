"""Instruments: the one way to run steps of our own before and after the user's instructions.

A frame that is instrumented runs a copy of its program with those steps added, so other frames pay
nothing. The copy is made once for each code object and class of instrument, and serves every run.
Added steps cost nothing of the budget.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from sot.decode import NULL
from sot.simulator.frame import Frame
from sot.simulator.program import HANDLERS, Blocks, Program, Stack, Step

Hook = Callable[[Any, Frame, Stack, Any], None]
"""Given the run's instrument, and the frame, the stack and the operand of an instruction."""

OP_OF = {function: op for op, function in HANDLERS.items()}


class Instrument:
    """A set of steps to add. Its hooks are given what the run has for it in `World.instruments`."""

    sees_ghosts: ClassVar[bool] = False
    """Whether it also hears of the instructions that only the compiler would run."""
    hooks: ClassVar[Mapping[str, tuple[Hook | None, Hook | None]]] = {}
    """By neutral op, what to call before it, and once it has finished with no jump or error."""

    @classmethod
    def step(cls, hook: Hook, arg: object, at: int) -> Step:
        return _call_hook, (cls, hook, arg), at

    @classmethod
    def weave(cls, program: Program, start: int) -> Iterator[Step]:
        """The steps of the block at `start`, with the hooks among them."""
        for step in program.blocks[start]:
            before, after = cls.hooks.get(OP_OF.get(step[0], ""), (None, None))
            if before:
                yield cls.step(before, *step[1:])
            yield step
            if after:
                yield cls.step(after, *step[1:])

    @classmethod
    def applied_to(cls, program: Program) -> Program:
        key = (*program.instruments, cls)
        twin: Program | None = program.derived.get(key)
        if twin is None:
            twin = program.derived[key] = copy.copy(program)
            twin.blocks, twin.instruments = _WovenBlocks(cls, program), key
        return twin


class _WovenBlocks(Blocks):
    def __init__(self, instrument: type[Instrument], program: Program) -> None:
        super().__init__(program.listing)
        self._instrument, self._program = instrument, program

    def __missing__(self, start: int) -> list[Step]:
        steps = self[start] = list(self._instrument.weave(self._program, start))
        return steps


def _call_hook(frame: Frame, stack: Stack, job: tuple[type, Hook, object]) -> None:
    """( -- )"""
    world = frame.machine.world
    instrument = world.instruments.get(job[0])
    if instrument is not None:  # a generator may be resumed by another run
        world.safely(frame, job[1], instrument, frame, stack, job[2])


def call_operands(
    stack: Stack, op: str, arg: int
) -> tuple[object, list[object], dict[str, object]]:
    """The function, arguments and keywords of the call that the instruction is about to make.

    A starred iterable that is no tuple or list cannot be looked into, and is the one argument.
    """
    if op == "CALL_EX":
        first, second, starred, *named = stack[-3 - arg :]
        args = list(starred) if type(starred) in (tuple, list) else [starred]
        kwargs = named[0] if named and type(named[0]) is dict else {}
        return second if first is NULL else first, args, kwargs
    slots = stack[-arg - 2 - (op == "CALL_KW") :]
    function, *args = [value for value in slots if value is not NULL]
    if op == "CALL":
        return function, args, {}
    names = args.pop()
    return function, args[: -len(names)], dict(zip(names, args[-len(names) :], strict=True))
