"""Graph breaks, and the compiler that they are predicted for."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Self

from attrs import evolve, frozen

from sot.errors.reasons import BreakGraphReasonBase, InlineCallBreak
from sot.records.places import Counted, Place, at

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
    """A graph break: all hits with one reason on one line. Its place is that of one of them."""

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
    other_spans: tuple[Place, ...] = ()
    """The other expressions that begin on its line, and break for the same reason."""

    @property
    def spans(self) -> tuple[Place, ...]:
        return self, *self.other_spans

    def with_spans_of(self, others: Iterable[Self]) -> Self:
        """Only of those that saw the same text: a saved report may be of an earlier edit."""
        spans = {_extent(s): s for o in (self, *others) for s in o.spans if s.source == self.source}
        del spans[_extent(self)]
        if len(spans) == len(self.other_spans):
            return self
        return evolve(self, other_spans=tuple(Place(**at(spans[key])) for key in sorted(spans)))

    @property
    def key(self) -> Hashable:
        return self.file, self.line, self.rule, type(self.reason).__name__, self.target

    @property
    def cost(self) -> tuple[int, ...]:
        """Reports list the dearest breaks first."""
        return not self.hidden, self.uncompiled_ops + _OPS_PER_GRAPH * self.graphs, self.count

    def merged(self, other: Self) -> Self:
        paths = {path.frames: path.count for path in self.stacks}
        for path in other.stacks:
            if path.frames in paths or len(paths) < MAX_STACKS:
                paths[path.frames] = paths.get(path.frames, 0) + path.count
        first, second = (other, self) if self.hidden and not other.hidden else (self, other)
        return evolve(
            first.with_spans_of([second]),
            count=self.count + other.count,
            graphs=self.graphs + other.graphs,
            uncompiled_ops=self.uncompiled_ops + other.uncompiled_ops,
            stacks=tuple(CallPath(frames=frames, count=n) for frames, n in paths.items()),
        )


def _extent(span: Place) -> tuple[int, int, int]:
    return span.column, max(span.line, span.end_line), span.end_column


@frozen(kw_only=True)
class Compiler:
    """The compiler, with its version and mode, that a report's predictions are for."""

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
