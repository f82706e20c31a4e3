"""The time that ops and breaks took, without the simulator's own."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Self

from attrs import evolve, frozen

from sot.records.places import Counted

MAX_SPANS = 20_000
"""How many of the latest timed calls a process keeps for its trace."""
CALL, BREAK, UNCOMPILED = "call", "break", "uncompiled"


@frozen(kw_only=True)
class Timing(Counted):
    """The total time of `count` calls at one place."""

    nanoseconds: int

    def merged(self, other: Self) -> Self:
        total = self.nanoseconds + other.nanoseconds
        return evolve(self, count=self.count + other.count, nanoseconds=total)


@frozen(kw_only=True)
class OpTime(Timing):
    """The time in one op."""

    op: str
    graph: str
    """The place of the first op of its graph; or `break`, or `uncompiled`."""
    queued_on: str = ""
    """The device, like `cuda:0`, if the op only queued its work there. This is then host time."""

    @property
    def key(self) -> Hashable:
        span = self.line, self.column, self.end_line, self.end_column
        return self.file, span, self.op, self.graph, self.queued_on


@frozen(kw_only=True)
class BreakTime(Timing):
    """The time in the call that broke the graph."""

    rule: str

    @property
    def key(self) -> Hashable:
        return self.file, self.line, self.rule


@frozen(kw_only=True)
class Spans:
    """What one process ran, in order."""

    process: int
    spans: tuple[tuple[str, str, str, int], ...]
    """A name, a graph, a place and nanoseconds. One with the graph `call` begins a traced call."""

    @property
    def key(self) -> Hashable:
        return self.process

    def merged(self, other: Self) -> Self:
        return evolve(self, spans=(self.spans + other.spans)[-MAX_SPANS:])
