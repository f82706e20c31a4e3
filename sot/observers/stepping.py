"""Seeing each instruction, for line breakpoints and the log.

Frames that need it get a copy of their program with a step of ours before each of its own, so
that other frames pay nothing.
"""

from __future__ import annotations

import copy
import sys
from inspect import CO_OPTIMIZED
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

from sot.collect.breakpoints import active_breakpoints
from sot.collect.log import CALLS, INSTRUCTIONS, LOG
from sot.decode import NULL
from sot.engine.run import Run
from sot.graph.places import place_at
from sot.observers.breakpoints import PausableRun, fire, paused
from sot.simulator import Frame
from sot.simulator.program import Blocks, Program, Stack, Step
from sot.simulator.weak import WeakKeys

_MAX_TEXT = 24
_previous: WeakKeys[Frame, tuple[int, int]] = WeakKeys()
"""The line and offset of each frame's last instruction."""


def is_wanted(code: CodeType) -> bool:
    last = max((line or 0 for _, _, line in code.co_lines()), default=0)
    lines = range(code.co_firstlineno, last + 1)
    conditions = (handle.condition for handle in active_breakpoints())
    return LOG.level >= CALLS or any(c.has_line(code.co_filename, lines) for c in conditions)


def stepped(program: Program) -> Program:
    twin = copy.copy(program)
    twin.blocks = _SteppedBlocks(program.blocks)
    return twin


class _SteppedBlocks(Blocks):
    def __init__(self, plain: Blocks) -> None:
        super().__init__(plain.listing)
        self._plain = plain

    def __missing__(self, start: int) -> list[Step]:
        listing, unseen = self.listing, start
        steps: list[Step] = []
        for step in self._plain[start]:
            # Lines like `try:` and `pass` are only a NOP, which has no step. Others have several.
            for at in range(unseen, step[2] + 1):
                line = listing.positions[at][0]
                if line and (at == step[2] or listing.opname(at) == "NOP"):
                    steps.append((_before, line, at))
            steps.append(step)
            unseen = step[2] + 1
        self[start] = steps
        return steps


def _before(frame: Frame, stack: Stack, line: int) -> None:
    """( -- )"""
    frame.machine.remaining += 1  # this step is no instruction of the user's
    run, code, previous = frame.machine.world, frame.code, _previous.get(frame)
    _previous[frame] = line, frame.at
    if not isinstance(run, PausableRun):
        return
    if previous is None and LOG.level >= CALLS:
        text = f"enter {code.co_qualname} at {code.co_filename}:{code.co_firstlineno}"
        paused(frame, LOG.write, CALLS, text)
    if LOG.level >= INSTRUCTIONS:
        values = ", ".join(_sketch(run, value) for value in stack)
        name = frame.program.listing.opname(frame.at)
        text = f"{code.co_qualname}:{line} {2 * frame.at} {name} [{values}]"
        paused(frame, LOG.write, INSTRUCTIONS, text)
    # As for `sys.settrace`, a jump backwards starts its line again.
    if previous is None or previous[0] != line or previous[1] >= frame.at:
        # A breakpoint on the header of a function stops at its first line.
        first = code.co_firstlineno if previous is None and code.co_flags & CO_OPTIMIZED else line
        lines = range(min(first, line), line + 1)
        matching = [
            handle
            for handle in active_breakpoints()
            if handle.condition.has_line(code.co_filename, lines)
        ]
        if matching:
            place = place_at(code, frame.at)
            fire(run, frame, matching, kind="line", summary=f"line {line}", place=place)


def _sketch(run: Run, value: Any) -> str:
    """A few characters about a value, for which none of the user's code runs."""
    cls, name = type(value), vars(type)["__name__"].__get__(type(value))
    if value is NULL:
        return "NULL"
    if value is None or cls is bool or cls is float or (cls is int and abs(value) <= sys.maxsize):
        return repr(value)
    if cls is str:
        return repr(value[:_MAX_TEXT]) + "..." * (len(value) > _MAX_TEXT)
    if cls is FunctionType or cls is BuiltinFunctionType:
        return f"<{value.__name__}>"
    describe = run.arrays.describer(cls)
    if describe is None:
        return f"<{name}>"
    shape, dtype, _ = describe(value)
    return f"<{name} {dtype}{list(shape or ())}>"
