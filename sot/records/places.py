"""Where something happened, and how often."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Self

from attrs import asdict, evolve, frozen


@frozen(kw_only=True)
class Place:
    """A stretch of one source line. Columns count characters from 1; 0 means unknown."""

    file: str
    line: int
    column: int = 0
    end_column: int = 0
    """One past the last character."""
    function: str = ""
    source: str = ""
    """The text of the line."""


@frozen(kw_only=True)
class Counted(Place):
    """Something that happened at a place. Records with one `key` add up to one."""

    count: int = 1

    @property
    def key(self) -> Hashable:
        return self.file, self.line

    def merged(self, other: Self) -> Self:
        return evolve(self, count=self.count + other.count)


def at(place: Place) -> dict[str, Any]:
    """The keywords that put a record at `place`."""
    return asdict(place, recurse=False)
