"""Graph breaks, and the compiler that they are predicted for."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Self

from attrs import evolve, frozen

from sot.errors.reasons import BreakGraphReasonBase, InlineCallBreak
from sot.records.places import Counted, Place

MAX_STACKS = 16
"""How many different call paths are kept for one break."""
_OPS_PER_GRAPH = 4  # for ranking: entering a graph takes about as long as a few small eager ops


@frozen(kw_only=True)
class CallPath:
    """The user's frames that led to a break, outermost first."""

    frames: tuple[Place, ...]
    count: int = 1


@frozen(kw_only=True)
class Caller(Place):
    """A call on the way to a break, and what the callee did to it."""

    reason: InlineCallBreak


@frozen(kw_only=True)
class Break(Counted):
    reason: BreakGraphReasonBase
    rule: str
    target: str
    message: str
    help: str
    notes: tuple[str, ...] = ()
    hidden: bool = False
    """The compiler shows this break only once an earlier one is fixed."""
    hidden_by: str = ""
    """The file name and line of that earlier one."""
    graphs: int = 0
    """How many more graphs there are because of it."""
    uncompiled_ops: int = 0
    """How many ops run outside any graph because of it."""
    called_from: Place | None = None
    """For a break in an installed package, the user's call that led to it."""
    callers: tuple[Caller, ...] = ()
    stacks: tuple[CallPath, ...] = ()

    @property
    def key(self) -> Hashable:
        return self.file, self.line, type(self.reason).__name__, self.target

    @property
    def cost(self) -> tuple[int, ...]:
        """Reports list the dearest breaks first."""
        return not self.hidden, self.uncompiled_ops + _OPS_PER_GRAPH * self.graphs, self.count

    def merged(self, other: Self) -> Self:
        paths = {path.frames: path.count for path in self.stacks}
        for path in other.stacks:
            if path.frames in paths or len(paths) < MAX_STACKS:
                paths[path.frames] = paths.get(path.frames, 0) + path.count
        return evolve(
            other if self.hidden and not other.hidden else self,
            count=self.count + other.count,
            graphs=self.graphs + other.graphs,
            uncompiled_ops=self.uncompiled_ops + other.uncompiled_ops,
            stacks=tuple(CallPath(frames=frames, count=n) for frames, n in paths.items()),
        )


@frozen(kw_only=True)
class Compiler:
    """What a verdict holds for."""

    target: str
    name: str
    version: str = ""
    """Of the installed library; empty if it is not in use."""
    mode: str = "default mode"
    checked: str = ""
    """The versions that the rules were checked against, if `version` is none of them."""

    @property
    def key(self) -> Hashable:
        return self

    def merged(self, other: Self) -> Self:
        return self
