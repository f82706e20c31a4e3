"""Helpers to put inside traced code. Outside it they do no harm."""

from __future__ import annotations

import builtins
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from sot.collect.breakpoints import Breakpoint
from sot.collect.collector import Collector
from sot.collect.conditions import Condition
from sot.engine.protocols import Notice
from sot.engine.run import Run
from sot.engine.sites import user_place
from sot.engine.special import RunRoute, when_simulated
from sot.errors.exceptions import BreakGraphError, FallbackError, SotErrorBase
from sot.errors.reasons import PsdbBreakReason
from sot.libraries.callees import identify
from sot.reporting.report import Report
from sot.simulator import Frame, Keywords
from sot.simulator.native import run_native
from sot.targets.rule import Rule
from sot.tracing.wrappers import parts_of, wrap

__all__ = [
    "assert_true",
    "breakgraph",
    "breakpoint",
    "check_no_breakgraph",
    "check_no_fallback",
    "fallback",
    "in_sot",
    "print",
]

_F = TypeVar("_F", bound=Callable[..., Any])
_Refusal = Callable[[Report], SotErrorBase | None]


# What the functions below do when they are simulated.

_RULE = Rule(
    name="psdb-breakgraph",
    reason=PsdbBreakReason,
    on="sot.psdb.breakgraph",
    message="`psdb.breakgraph()` asks for a break",
    help="remove the call once you have finished debugging",
)


def _break(run: Run, frame: Frame) -> None:
    call = run.model.event(identify(breakgraph), breakgraph, [], None, frame)
    run.safely(frame, run.judge, [_RULE], call)


def _fall_back(run: Run, frame: Frame) -> None:
    run.fell_back(frame, None, FallbackError("`psdb.fallback()` ended the examination"))


def _say_yes(run: Run, frame: Frame) -> bool:
    run.always_simulate = True
    return True


def _stop(run: Run, frame: Frame) -> None:
    run.always_simulate = True
    name = "psdb.breakpoint()"
    with Breakpoint(Condition(name)) as here:
        run.announce(frame, Notice("line", name, user_place(frame), only=[here]))


def _acting(act: Callable[[Run, Frame], object]) -> RunRoute:
    def route(run: Run, frame: Frame, function: object, args: Any, kwargs: Keywords) -> Any:
        run_native(frame, function, args, kwargs)  # for the error if it was given arguments
        return act(run, frame)

    return route


def _unjudged(
    run: Run, frame: Frame, function: object, args: list[object], kwargs: Keywords
) -> object:
    function = builtins.print if function is print else function
    return run.native_route(function)(frame, function, args, kwargs)


def _call_checked(
    run: Run, frame: Frame, checked: Any, args: list[object], kwargs: Keywords
) -> object:
    function, refusal = checked._sot_check
    run.always_simulate = True

    def close(result: object, report: Report, error: BaseException | None) -> object:
        refused = refusal(report)
        if refused is not None and error is None:
            raise frame.machine.abort(refused)
        return result

    return run.call_in_scope(Collector(), close, frame, function, args, kwargs)


@when_simulated(_acting(_break))
def breakgraph() -> None:
    """Break the graph here."""


@when_simulated(_acting(_fall_back))
def fallback() -> None:
    """Stop examining the call here. It goes on, and its report is not complete."""


@when_simulated(_acting(_say_yes))
def in_sot() -> bool:
    """Whether the caller is being simulated."""
    return False


@when_simulated(_acting(_stop))
def breakpoint() -> None:
    """Open the debugger here, if the caller is being simulated."""


@when_simulated(_unjudged)
def print(*values: object, **options: Any) -> None:
    """The builtin `print`, but with no graph break."""
    builtins.print(*values, **options)


@when_simulated(_unjudged)
def assert_true(condition: object, message: str = "psdb.assert_true failed") -> None:
    """Raise `AssertionError` if `condition` is false, with no graph break."""
    if not condition:
        raise AssertionError(message)


def check_no_breakgraph(function: _F) -> _F:
    """When simulated, `function` ends in a `BreakGraphError` if the graph broke inside it."""
    return cast(_F, _checked(function, _refuse_breaks))


def check_no_fallback(function: _F) -> _F:
    """When simulated, `function` ends in a `FallbackError` if part of it went unexamined."""
    return cast(_F, _checked(function, _refuse_fallbacks))


def _refuse_breaks(report: Report) -> SotErrorBase | None:
    return BreakGraphError(report.breaks[0].reason, repr(report)) if report.breaks else None


def _refuse_fallbacks(report: Report) -> SotErrorBase | None:
    return FallbackError(repr(report)) if report.fallbacks else None


def _checked(function: object, refusal: _Refusal) -> Any:
    parts = parts_of(function)
    if parts is not None:  # written above `sot.trace`, where it would never be simulated
        return wrap(parts[0], _checked(parts[1], refusal))
    if type(function) is classmethod or type(function) is staticmethod:
        return type(function)(_checked(function.__func__, refusal))
    lazy = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if not callable(function) or any(is_lazy(function) for is_lazy in lazy):
        raise TypeError(
            f"a psdb check needs a function whose body runs when it is called, not {function!r:.60}"
        )
    checked = functools.wraps(function)(_passing_on(function))
    vars(checked)["_sot_check"] = function, refusal
    return checked


def _passing_on(function: Any) -> Any:
    return when_simulated(_call_checked)(lambda *args, **kwargs: function(*args, **kwargs))
