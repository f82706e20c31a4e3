"""The writes of an eager-only call, however deep in it. The compiler makes none of them."""

from __future__ import annotations

from collections.abc import Iterator
from types import BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType

from sot.engine.arms.accesses import MAY_WRITE, snapshots
from sot.engine.arms.differences import Differences
from sot.engine.arms.ghosts import CALLS, operands
from sot.simulator import Frame
from sot.simulator.instrument import Instrument
from sot.simulator.program import HANDLERS, Program, Stack, Step

_WRITERS = {HANDLERS[op]: op for op in MAY_WRITE}
_BUILT_IN = frozenset(map(id, (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)))


class EagerWrites(Instrument):
    """Notes in the run's `Differences` what a frame's steps replace."""

    @classmethod
    def watch(cls, frame: Frame) -> None:
        """For a frame that has not started."""
        if frame.context.eager_only:
            frame.blocks = cls.applied_to(frame.program).blocks
            frame.cursor = iter(frame.blocks[0])

    @classmethod
    def weave(cls, program: Program, start: int) -> Iterator[Step]:
        for step in program.blocks[start]:
            if step[0] in _WRITERS:
                yield from ((_before, step, step[2]), step, (_after, None, step[2]))
            else:
                yield step


def _before(frame: Frame, stack: Stack, step: Step) -> None:
    if not frame.context.is_judged:  # or it has turned out to be the ghost's call too
        frame.machine.world.safely(frame, _expose, frame, _WRITERS[step[0]], step[1])


def _expose(frame: Frame, op: str, arg: object) -> None:
    # Any other call begins a frame, which notes its own.
    if op in CALLS and _BUILT_IN.isdisjoint(map(id, map(type, operands(op, arg, frame.stack)[:2]))):
        return
    differences: Differences | None = getattr(frame.machine.world, "differences", None)
    if differences is not None:  # a generator may be resumed by any world
        differences.exposed[id(frame)] = snapshots(frame, op, arg)


def _after(frame: Frame, stack: Stack, _: object) -> None:
    differences: Differences | None = getattr(frame.machine.world, "differences", None)
    if differences is not None and differences.exposed:
        for snapshot in differences.exposed.pop(id(frame), ()):
            differences.of_callees().restore(*snapshot)
