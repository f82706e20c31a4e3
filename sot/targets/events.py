"""What a rule gets to see. Everything is a call: a branch is a call of `operator.truth`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from attrs import define

from sot.arrays.adapter import ArrayTypes
from sot.arrays.callees import Callee
from sot.decode import flow
from sot.graph.recorder import Recorder
from sot.simulator import Frame, Keywords


@define
class Call:
    """A call that is about to be made."""

    callee: Callee
    function: Any
    args: list[Any]
    kwargs: Keywords
    frame: Frame
    arrays: ArrayTypes
    graph: Recorder

    def argument(self, position: int, name: str = "", default: Any = None) -> Any:
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(name, default) if self.kwargs else default

    def library(self, value: Any) -> str | None:
        """The library of an array; None for anything else."""
        adapter = self.arrays.adapter_of(value)
        return adapter.name if adapter else None

    def is_array(self, value: Any) -> bool:
        return self.arrays.adapter_of(value) is not None

    def arrays_in(self, value: Any, nesting: int = 2) -> Iterator[Any]:
        """The arrays in `value`, looking into tuples and lists."""
        if type(value) is tuple or type(value) is list:
            for part in value if nesting else ():
                yield from self.arrays_in(part, nesting - 1)
        elif self.is_array(value):
            yield value

    def has_array(self, value: Any) -> bool:
        return any(True for _ in self.arrays_in(value))

    @property
    def assertion(self) -> Literal["constant", "computed"] | None:
        """For the truth test of an `assert`, the kind of message that it has."""
        return flow.assertion_at(self.frame.program.listing, self.frame.at)
