"""Runs with `numerics` or `profile`. Nothing of either is imported until it is asked for."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from sot.observers.exceptions import ObservedRun
from sot.reporting.report import TABLES
from sot.simulator.native import run_native

if TYPE_CHECKING:
    from sot.engine.options import Options
    from sot.simulator import Frame, Keywords


@cache
def probed(base: Any, numerics: bool, profile: bool) -> Any:
    """The class of run that adds these to `base`."""
    bases: list[type] = [base]
    if numerics:
        from sot.observers.values import CheckedRun

        bases = [CheckedRun] if base is ObservedRun else [CheckedRun, base]
    if profile:
        from sot.observers.times import TimedRun

        bases.append(TimedRun)
    return type(base.__name__, tuple(bases), {})


def covers(outer: Options, inner: Options) -> bool:
    """Whether a run with the `outer` options makes the checks that `inner` asks for."""
    return inner.numerics in (False, outer.numerics) and inner.profile in (False, outer.profile)


def apart(
    trace: Callable[..., Any],
    inner: ObservedRun,
    outer: ObservedRun,
    frame: Frame,
    function: Any,
    args: list[Any],
    kwargs: Keywords,
) -> Any:
    """Make a call of `outer` in the run `inner`, and give what that finds to both."""
    if not outer.counts_for_process:  # under `explain`, which has no values and runs nothing
        return frame.machine.call(frame, function, args, kwargs)
    inner.counts_for_process, outer.always_simulate = False, True
    try:
        return run_native(frame, trace, (inner, function, tuple(args), kwargs or {}))
    finally:
        for table in TABLES:
            for record in getattr(inner.report, table) if table != "timelines" else ():
                outer.note(frame, table, record)
