"""What the JAX target needs of the run that a frame belongs to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeVar, cast

from sot.errors.exceptions import SotErrorBase
from sot.libraries.callees import Callee
from sot.simulator import Frame, Route, Thrown
from sot.targets.model import ModelHost

_T = TypeVar("_T")


class JaxExecutor(Protocol):
    """The run's executor. Only that of `explain` has more than `answer`."""

    def answer(self, compiled: object, *call: object) -> object: ...
    def adopt(self, made: _T) -> _T: ...
    def protected(self, frame: Frame, value: object) -> object: ...
    def has_effects(self, frame: Frame, action: Callable[..., object]) -> bool: ...
    def stop(self, frame: Frame, why: str) -> Thrown: ...


class JaxWorld(ModelHost, Protocol):
    """The run of one frame. In a dry run it is not the model's host, whose model it shares."""

    executor: JaxExecutor

    def plain_op_route(self, callee: Callee) -> Route: ...
    def fell_back(self, frame: Frame, function: object, why: SotErrorBase) -> None: ...


def world_of(frame: Frame) -> JaxWorld:
    return cast(JaxWorld, frame.machine.world)
