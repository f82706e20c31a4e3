"""Seeing each instruction, for line breakpoints and the log."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from inspect import CO_OPTIMIZED
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

from sot.collect.breakpoints import active_breakpoints
from sot.collect.log import CALLS, INSTRUCTIONS, LOG
from sot.decode import NULL
from sot.engine.protocols import Notice
from sot.engine.run import Run
from sot.graph.places import place_at
from sot.simulator import Frame
from sot.simulator.instrument import Instrument
from sot.simulator.program import Program, Stack, Step
from sot.simulator.weak import WeakKeys

_MAX_TEXT = 24
_previous: WeakKeys[Frame, tuple[int, int]] = WeakKeys()
"""The line and offset of each frame's last instruction."""


class Stepping(Instrument):
    """A step before each instruction of the frames that the log or a line breakpoint needs."""

    def __init__(self, run: Run, log: Callable[[Frame, int, str], None]) -> None:
        self._run, self._log = run, log

    @staticmethod
    def is_wanted(code: CodeType) -> bool:
        last = max((line or 0 for _, _, line in code.co_lines()), default=0)
        lines = range(code.co_firstlineno, last + 1)
        conditions = (handle.condition for handle in active_breakpoints())
        return LOG.level >= CALLS or any(c.has_line(code.co_filename, lines) for c in conditions)

    @classmethod
    def weave(cls, program: Program, start: int) -> Iterator[Step]:
        listing, unseen = program.listing, start
        for step in program.blocks[start]:
            # Lines like `try:` and `pass` are only a NOP, which has no step. Others have several.
            for at in range(unseen, step[2] + 1):
                line = listing.positions[at][0]
                if line and (at == step[2] or listing.opname(at) == "NOP"):
                    yield cls.step(cls._before, line, at)
            yield step
            unseen = step[2] + 1

    def _before(self, frame: Frame, stack: Stack, line: int) -> None:
        run, code, previous = self._run, frame.code, _previous.get(frame)
        _previous[frame] = line, frame.at
        if previous is None and LOG.level >= CALLS:
            text = f"enter {code.co_qualname} at {code.co_filename}:{code.co_firstlineno}"
            self._log(frame, CALLS, text)
        if LOG.level >= INSTRUCTIONS:
            values = ", ".join(_sketch(run, value) for value in stack)
            name = frame.program.listing.opname(frame.at)
            text = f"{code.co_qualname}:{line} {2 * frame.at} {name} [{values}]"
            self._log(frame, INSTRUCTIONS, text)
        # As for `sys.settrace`, a jump backwards starts its line again.
        if previous is None or previous[0] != line or previous[1] >= frame.at:
            # A breakpoint on the header of a function stops at its first line.
            first = (
                code.co_firstlineno if previous is None and code.co_flags & CO_OPTIMIZED else line
            )
            lines = range(min(first, line), line + 1)
            matching = [
                handle
                for handle in active_breakpoints()
                if handle.condition.has_line(code.co_filename, lines)
            ]
            if matching:
                place = place_at(code, frame.at)
                run.announce(frame, Notice("line", f"line {line}", place, only=matching))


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
