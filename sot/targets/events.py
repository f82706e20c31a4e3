"""`Call`, the one event that rules see. Even a branch is a call, of `operator.truth`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, Literal

from attrs import define
from typing_extensions import TypeVar

from sot.decode import flow
from sot.graph import Value
from sot.graph.places import Site
from sot.graph.recorder import Recorder
from sot.libraries.adapter import ArrayTypes
from sot.libraries.callees import Callee
from sot.simulator import Frame, Keywords
from sot.simulator.trees import Walker
from sot.targets.syntax import is_call

_OPERANDS = Walker((tuple, list, slice), scalars=False)

if TYPE_CHECKING:
    from sot.targets.model import CompilerModel
    from sot.targets.scalars import Traced

_Model = TypeVar("_Model", bound="CompilerModel", default="CompilerModel", covariant=True)


@define
class Call(Generic[_Model]):
    """A call that is about to be made, as a rule's condition sees it.

    A condition that reads the state of one target's model takes, say, a `Call[Dynamo]`.
    """

    callee: Callee
    function: Any
    args: list[Any]
    kwargs: Keywords
    frame: Frame
    arrays: ArrayTypes
    graph: Recorder
    model: _Model
    """The target's `CompilerModel` for this run."""
    scalar: Traced | None = None
    """If a Python number among the arguments is one that the compiler traces, its `Traced`."""
    site: Site | None = None
    """Where the break is, if not at the user's frame's current instruction."""
    memo: Any = None
    """What the model has worked out about the call. Kept here, it keeps no argument alive."""

    def argument(self, position: int, name: str = "", default: object = None) -> Any:
        if position < len(self.args):
            return self.args[position]
        return self.keyword(name, default)

    def keyword(self, name: str, default: object = None) -> Any:
        return self.kwargs.get(name, default) if self.kwargs else default

    @property
    def operands(self) -> list[Any]:
        """All arguments, by position or by name."""
        return [*self.args, *self.kwargs.values()] if self.kwargs else self.args

    @property
    def name(self) -> str:
        """The last part of the callee's name."""
        return self.callee.name.rpartition(".")[2]

    def library(self, value: object) -> str | None:
        """The library of an array; None for anything else."""
        adapter = self.arrays.adapter_of(value)
        return adapter.name if adapter else None

    def is_array(self, value: object) -> bool:
        return self.arrays.adapter_of(value) is not None

    def value(self, array: Any) -> Value:
        """The shape, dtype and origin of an array."""
        found = self.graph.value_of(array)
        assert found is not None, "only arrays have values"
        return found

    def arrays_in(self, value: object, nesting: int = 2) -> Iterator[object]:
        """The arrays in `value`, looking into tuples, lists and slices."""
        return filter(self.arrays.adapter_of, _OPERANDS.leaves(value, nesting))

    def has_array(self, value: object, nesting: int = 2) -> bool:
        return any(True for _ in self.arrays_in(value, nesting))

    @property
    def assertion(self) -> Literal["constant", "computed"] | None:
        """For the truth test of an `assert`, the kind of message that it has."""
        return flow.assertion_at(self.frame.program.listing, self.frame.at)

    @property
    def is_written_call(self) -> bool:
        """Whether the frame is at a call, and not at an operator, a branch or the like."""
        return is_call(self.frame)
