"""Programs that tell the overlay of each list, dict, set, cell and function that they make.

Those can then be changed directly, so that native code and the rules see them as they are.
These programs also have the checkpoints.
"""

from __future__ import annotations

from collections.abc import Iterator

from sot.simulator import Frame, Thrown
from sot.simulator.instrument import Instrument
from sot.simulator.program import HANDLERS, Program, Stack, Step
from sot.symbolic import checkpoints

_MAKERS = ("BUILD_LIST", "BUILD_SET", "BUILD_MAP", "BUILD_CONST_KEY_MAP", "MAKE_FUNCTION")


def _adopt_top(frame: Frame, stack: Stack, _: object) -> None:
    frame.machine.world.executor.adopt(stack[-1])  # type: ignore[attr-defined]


def _adopt_cell(frame: Frame, stack: Stack, slot: int) -> None:
    frame.machine.world.executor.adopt(frame.locals[slot])  # type: ignore[attr-defined]


def _skip_if_real(frame: Frame, stack: Stack, _: object) -> None:
    """At shutdown a generator is closed for real, which must not run its `finally` blocks."""
    if frame.machine.is_real:
        raise Thrown(stack[-1], again=True)


_AFTER = {
    HANDLERS["MAKE_CELL"]: _adopt_cell,
    HANDLERS["PUSH_EXC_INFO"]: _skip_if_real,
    **{HANDLERS[op]: _adopt_top for op in _MAKERS},
}


class Adopting(Instrument):
    """The steps of every frame on stand-ins."""

    @classmethod
    def weave(cls, program: Program, start: int) -> Iterator[Step]:
        for step in program.blocks[start]:
            yield from checkpoints.before(step)
            yield step
            if step[0] in _AFTER:
                yield _AFTER[step[0]], *step[1:]
