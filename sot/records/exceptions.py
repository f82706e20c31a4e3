"""Exceptions that simulated code raised."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Self

from attrs import evolve, frozen

from sot.errors.texts import is_hidden
from sot.records.places import Counted


@frozen(kw_only=True)
class GpuError:
    """The GPU status in an exception, explained."""

    library: str
    name: str | None
    code: int | None
    title: str
    advice: str
    asynchronous: bool
    note: str = "GPU work is asynchronous: an error can surface late, after the op that caused it"


@frozen(kw_only=True)
class Raised(Counted):
    """The exceptions of one class that began on one line."""

    type: str
    """The name of the mirror class, like `SotCapturedKeyError`."""
    original: str
    """The full name of the user's class, like `json.decoder.JSONDecodeError`."""
    message: str = ""
    """The start of its first argument if that is safe to show, else its type and length."""
    handled: bool = True
    """False if it ever left the traced function."""
    routine: bool = False
    """A signal or a probe that was handled, like `StopIteration`. The terminal leaves it out."""
    op: str = ""
    """The array op that raised it, if one did."""
    gpu: GpuError | None = None
    notes: tuple[str, ...] = ()

    @property
    def key(self) -> Hashable:
        return self.file, self.line, self.original, self.gpu

    def merged(self, other: Self) -> Self:
        fuller = min(self, other, key=lambda r: (r.handled, r.routine, is_hidden(r.message)))
        return evolve(fuller, count=self.count + other.count)
