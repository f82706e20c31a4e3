"""Calling real code from a frame that has the user's file, line and globals."""

from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any

from sot.decode import Span
from sot.decode.single import single_instruction
from sot.simulator.frame import Frame
from sot.simulator.stubs import SCAFFOLD, disguised
from sot.simulator.thrown import Thrown

Keywords = dict[str, Any] | None
Route = Callable[[Frame, Any, list[Any], Keywords], Any]
"""Makes a call on a frame's behalf. Returns the result, or a `Frame` that will compute it."""


def enter(frame: Frame, function: Any, args: list[Any], kwargs: Keywords) -> Any:
    """The route that simulates a Python function."""
    return frame.machine.inline(frame, function, args, kwargs)


def _trampoline(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs) if kwargs else function(*args)


_TEMPLATE = disguised(
    _trampoline.__code__.replace(co_firstlineno=1),
    _trampoline.__code__.replace(co_firstlineno=1),
    Span(1, 1, None, None),
    SCAFFOLD,
)


def _trampoline_for(frame: Frame) -> CodeType:
    code = frame.code
    trampoline = frame.program.trampolines[frame.at] = _TEMPLATE.replace(
        co_filename=code.co_filename,
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_firstlineno=frame.line,
    )
    return trampoline


def run_native(frame: Frame, function: Any, args: Sequence[Any], kwargs: Keywords = None) -> Any:
    """Call `function` for real. Its warnings and log records name the frame's line."""
    code = frame.program.trampolines.get(frame.at) or _trampoline_for(frame)
    try:
        return FunctionType(code, frame.globals)(function, args, kwargs)
    except BaseException as error:
        raise Thrown(error) from None


def run_plain(frame: Frame, function: Any, args: Sequence[Any], kwargs: Keywords = None) -> Any:
    """Call a function that never warns or looks at its caller."""
    try:
        return function(*args, **kwargs) if kwargs else function(*args)
    except BaseException as error:
        raise Thrown(error) from None


def run_instruction(frame: Frame, operands: Sequence[Any], *instruction: Any) -> tuple[Any, ...]:
    """Have CPython run one instruction on `operands`; returns what it leaves on the stack."""
    function = FunctionType(single_instruction(*instruction), frame.globals)
    results: tuple[Any, ...] = run_native(frame, function, operands)
    return results
