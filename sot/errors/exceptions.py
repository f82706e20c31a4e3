"""The errors that `sot` itself raises."""

import os
from traceback import walk_tb
from typing import Any, Self

from attrs import frozen

from sot.errors.reasons import BreakGraphReasonBase
from sot.errors.texts import is_hidden, safe_message


class SotErrorBase(Exception):
    """The base of every error class of `sot`."""


class BreakGraphError(SotErrorBase):
    """The graph broke; `reason` says why and where."""

    def __init__(self, reason: BreakGraphReasonBase, message: str | None = None) -> None:
        if not isinstance(reason, BreakGraphReasonBase):
            raise TypeError(f"reason must be a BreakGraphReasonBase instance, not {reason!r}")
        super().__init__(message or str(reason))
        self.reason = reason

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.reason, *self.args), vars(self)


class FallbackError(SotErrorBase):
    """Code ran without being examined. With `disable_eval_frame`, it is not tried again."""

    def __init__(self, message: str, disable_eval_frame: bool = False) -> None:
        super().__init__(message)
        self.disable_eval_frame = disable_eval_frame


class ConditionalFallbackError(FallbackError):
    """A fallback that holds only for these inputs."""


class InnerError(SotErrorBase):
    """A fault in `sot`. The message has the user's location, and `__cause__` the fault."""


class HasNoAttributeError(InnerError):
    """A fault in `sot` that came from reading an attribute that is not there."""


class NumericsError(SotErrorBase):
    """An op made inf, NaN or a value out of range; `finding` is its entry in the report."""

    def __init__(self, message: str, finding: Any = None) -> None:
        super().__init__(message)
        self.finding = finding


class ExportError(SotErrorBase):
    """A graph cannot be written in the form that was asked for."""


def inner_error(fault: BaseException, where: str) -> InnerError:
    kind = HasNoAttributeError if isinstance(fault, AttributeError) else InnerError
    message = safe_message(fault)
    steps = [*walk_tb(fault.__traceback__)]
    if steps and is_hidden(message):  # then its place must do for finding it
        frame, line = steps[-1]
        message += f", raised at {os.path.basename(frame.f_code.co_filename)}:{line}"
    error = kind(f"a fault in sot at {where}: {type(fault).__name__}: {message}")
    error.__cause__ = fault
    return error


@frozen
class SotExtraInfo:
    """Marks an error as one that only tracing has: the plain call would not raise it."""

    need_breakgraph: bool = False

    def attach(self, error: BaseException) -> None:
        vars(error)["__sot_extra_info__"] = self

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        info: Self = vars(error).get("__sot_extra_info__") or cls()
        return info
