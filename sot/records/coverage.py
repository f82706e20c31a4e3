"""Code that was not examined, so that a report says nothing of its breaks."""

from __future__ import annotations

from collections.abc import Hashable

from attrs import frozen

from sot.records.places import Counted


@frozen(kw_only=True)
class Fallback(Counted):
    """Code that ran without being examined."""

    error: str
    """The name of the error class."""
    message: str

    @property
    def key(self) -> Hashable:
        return self.file, self.line, self.error


@frozen(kw_only=True)
class UnexaminedArm(Counted):
    """One side of a branch that no traced call took."""

    why: str

    @property
    def key(self) -> Hashable:
        return self.file, self.line, self.why
