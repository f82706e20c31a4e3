"""Programs that tell the overlay of each list, dict, set, cell and function that they make.

Those can then be changed directly, so that native code and the rules see them as they are.
These programs also have the checkpoints.
"""

from __future__ import annotations

import copy
from typing import Any

from sot.simulator import Frame, Thrown
from sot.simulator.program import HANDLERS, Blocks, Program, Stack, Step
from sot.symbolic import checkpoints

_MAKERS = ("BUILD_LIST", "BUILD_SET", "BUILD_MAP", "BUILD_CONST_KEY_MAP", "MAKE_FUNCTION")


def _adopt_top(frame: Frame, stack: Stack, _: Any) -> None:
    frame.machine.world.adopt(stack[-1])  # type: ignore[attr-defined]


def _adopt_cell(frame: Frame, stack: Stack, slot: int) -> None:
    frame.machine.world.adopt(frame.locals[slot])  # type: ignore[attr-defined]


def _skip_if_real(frame: Frame, stack: Stack, _: Any) -> None:
    """At shutdown a generator is closed for real, which must not run its `finally` blocks."""
    if frame.machine.is_real:
        raise Thrown(stack[-1], again=True)


_AFTER = {
    HANDLERS["MAKE_CELL"]: _adopt_cell,
    HANDLERS["PUSH_EXC_INFO"]: _skip_if_real,
    **{HANDLERS[op]: _adopt_top for op in _MAKERS},
}


class _Adopting(Blocks):
    def __init__(self, plain: Blocks) -> None:
        super().__init__(plain.listing)
        self._plain = plain

    def __missing__(self, start: int) -> list[Step]:
        steps: list[Step] = []
        for handler, arg, at in self._plain[start]:
            steps += [*checkpoints.before((handler, arg, at)), (handler, arg, at)]
            if handler in _AFTER:
                steps.append((_AFTER[handler], arg, at))
        self[start] = steps
        return steps


def adopting(program: Program) -> Program:
    key = adopting, type(program.blocks)
    if key not in program.derived or type(program.blocks) is not Blocks:
        changed = program.derived[key] = copy.copy(program)
        changed.blocks = _Adopting(program.blocks)
    found: Program = program.derived[key]
    return found
