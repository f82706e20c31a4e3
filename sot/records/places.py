"""Where something happened, and how often."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, Self

from attrs import evolve, fields_dict, frozen

from sot.errors.texts import code_and_comment


class Piece(NamedTuple):
    """What a place covers of one line: `text[start:end]`."""

    line: int
    text: str
    start: int
    end: int


@frozen(kw_only=True)
class Place:
    """A stretch of source. Lines, and the characters in them, count from 1; 0 means unknown."""

    file: str
    line: int
    column: int = 0
    end_line: int = 0
    end_column: int = 0
    """One past the last character, on the last line."""
    function: str = ""
    source: str = ""
    """The text of the first line."""
    later_lines: tuple[str, ...] = ()
    """The text of the others. Those of a very long expression stop short of `end_line`."""

    @property
    def spans(self) -> tuple[Place, ...]:
        """The stretches to underline."""
        return (self,)

    def pieces(self) -> Iterator[Piece]:
        """One for each line whose text is known, without indentation and comments."""
        for line, text in enumerate((self.source, *self.later_lines), self.line):
            start = len(text) - len(text.lstrip()) if line > self.line else max(0, self.column - 1)
            goes_on = line < self.end_line
            end = len(code_and_comment(text)[0].rstrip()) if goes_on else self.end_column - 1
            yield Piece(line, text, start, max(start, min(end, len(text))))


_FIELDS = tuple(fields_dict(Place))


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
    """The keywords that put a record at `place`, which may be another record."""
    return {name: getattr(place, name) for name in _FIELDS}
