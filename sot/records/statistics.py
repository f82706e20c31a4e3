"""Counts that are not findings."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Self

from attrs import evolve, frozen

from sot.records.places import Counted


@frozen(kw_only=True)
class FunctionOps:
    """The ops on the lines of one function, without those of the user's functions that it calls."""

    file: str
    line: int
    function: str
    graphs: int
    """How many graphs hold those ops."""
    ops: int

    @property
    def key(self) -> Hashable:
        return self.file, self.line, self.function

    def merged(self, other: Self) -> Self:
        return evolve(self, graphs=max(self.graphs, other.graphs), ops=max(self.ops, other.ops))


@frozen(kw_only=True)
class BreakpointHit(Counted):
    """How often one breakpoint paused at one line."""

    breakpoint: str
    """What it was set on: the name of a class, or a file and line."""

    @property
    def key(self) -> Hashable:
        return self.file, self.line, self.breakpoint
