"""Changes between calls that make the compiler start again."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Self

from attrs import evolve, frozen

from sot.records.places import Counted


@frozen(kw_only=True)
class Recompile(Counted):
    """A value that changed between calls, so that the compiler starts again.

    The place is the line that read it; `count` is the recompiles that it caused.
    """

    source: str  # here the value's name, as in `self.step`
    text: str = ""
    """The text of the line."""
    was: str
    now: str
    cause: str
    help: str
    notes: tuple[str, ...] = ()
    reaches_limit: bool = False
    """Whether this will make, or has made, the compiler give up on the function."""

    @property
    def key(self) -> Hashable:
        return self.file, self.line, self.source

    def merged(self, other: Self) -> Self:
        return evolve(
            other,
            count=self.count + other.count,
            reaches_limit=self.reaches_limit or other.reaches_limit,
        )
