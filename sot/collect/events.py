"""What the action of a breakpoint gets. Unlike a record, an event holds the user's objects."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from attrs import frozen

from sot.errors.exceptions import SotErrorBase
from sot.errors.reasons import BreakGraphReasonBase
from sot.graph import Graph
from sot.records.places import Place
from sot.reporting.text import printable

EventKind = Literal["break", "exception", "fallback", "line", "numerics"]


class StackFrame(NamedTuple):
    """One simulated frame, as an event shows it."""

    place: Place
    locals: dict[str, Any]
    """The real values that its variables had at the event."""


class Instruction(NamedTuple):
    """The instruction at which an event happened. Its fields are named as in `dis`."""

    opname: str
    offset: int


@frozen(kw_only=True, eq=False, repr=False)
class Event:
    """A break, an exception, a fallback or the start of a line, at which a run has paused."""

    kind: EventKind
    summary: str
    place: Place
    """The user's line."""
    reason: BreakGraphReasonBase | None = None
    exception: SotErrorBase | None = None
    """A `SotCaptured...` with the user's exception as `original`, or the error of a fallback."""
    stack: tuple[StackFrame, ...]
    """The simulated frames, outermost first, those of libraries included."""
    locals: dict[str, Any]
    """Those of the frame at `place`."""
    instruction: Instruction | None
    graph: Graph
    """The ops so far."""

    def __repr__(self) -> str:
        return f"<Event {printable(f'{self.place.file}:{self.place.line}: {self.summary}')}>"

    def __str__(self) -> str:
        lines = [f"sot: breakpoint: {self.summary}"]
        for place in [frame.place for frame in self.stack] or [self.place]:
            lines.append(f'  File "{place.file}", line {place.line}, in {place.function}')
            lines += [f"    {place.source.strip()}"] if place.source else []
        return "\n".join(map(printable, lines))
