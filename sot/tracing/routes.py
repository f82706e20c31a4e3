"""How each callee is called during a run: entered, recorded as an op, judged by rules."""

from __future__ import annotations

import operator
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

from sot.arrays.callees import Callee, identify
from sot.simulator import Frame, Keywords, Route
from sot.simulator.native import run_native
from sot.simulator.world import real_route
from sot.targets.events import Call
from sot.tracing import eager_only

if TYPE_CHECKING:
    from sot.tracing.run import Run

_ITEM_WRITERS = (operator.setitem, operator.delitem)
_NEVER_OPS = (operator.truth, operator.contains, operator.index, operator.not_)
_METADATA = ("shape", "dtype", "device", "ndim")
_ARRAY_BUILTINS = ("abs", "divmod", "max", "min", "pow", "reversed", "round", "sum")


def plan(run: Run, function: Any) -> Route | None:
    """The route for `function`, and for all others that share its code."""
    callee = identify(function)
    if callee.library == "sot":
        return None
    adapter = callee.adapter
    if adapter is not None and callee.name in adapter.routes:
        return _judged(run, callee, adapter.routes[callee.name])
    if adapter is not None and "<locals>" in callee.name and not run.target.rules_for(callee):
        return partial(_by_identity, run, {})
    return _plan(run, function, callee)


def for_getter(run: Run, callee: Callee) -> Route:
    """The route that reads an attribute which native code computes, like `x.T`."""
    if callee.adapter is None or callee.name.rpartition(".")[2] in _METADATA:
        return _judged(run, callee, run_native)
    return _judged(run, callee, partial(run.perform_op, callee, False))


def _by_identity(
    run: Run, known: dict[str, Route], frame: Frame, function: Any, args: Any, kwargs: Keywords
) -> Any:
    """For a library's decorator, whose one code object stands for many functions."""
    name = f"{function.__module__}.{function.__qualname__}.{function.__name__}"
    if name not in known:
        wrapped, wrapper = identify(function, by_code=False), identify(function)
        callee = wrapped if wrapped.module.partition(".")[0] == wrapper.library else wrapper
        route: Route | None = run.safely(frame, _plan, run, function, callee)
        known[name] = route or _enter
    return known[name](frame, function, args, kwargs)


def _enter(frame: Frame, function: Any, args: list[Any], kwargs: Keywords) -> Any:
    return frame.machine.inline(frame, function, args, kwargs)


def _plan(run: Run, function: Any, callee: Callee) -> Route | None:
    if callee.name in run.target.answers:
        return partial(_ask, run, run.target.answers[callee.name])
    adapter = callee.adapter
    if adapter is not None and (not callee.is_python or adapter.is_primitive(callee.module)):
        return _judged(run, callee, partial(run.perform_op, callee, False))
    if callee.is_python:
        return _judged(run, callee, _enter) if run.target.rules_for(callee) else None
    real = run.real_route(function)
    if (callee.module == "operator" and function not in _NEVER_OPS) or (
        callee.name in _ARRAY_BUILTINS
    ):
        # Only the container decides whether a subscript is an op.
        operands = 1 if callee.name.endswith("item") else 2
        return _judged(run, callee, partial(_maybe_op, run, callee, operands, real))
    return _judged(run, callee, real)


def _ask(run: Run, compiled: Any, frame: Frame, function: Any, args: Any, kwargs: Keywords) -> Any:
    return eager_only.answer(run, frame, run_native(frame, function, args, kwargs), compiled)


def _maybe_op(
    run: Run,
    callee: Callee,
    operands: int,
    real: Route,
    frame: Frame,
    function: Any,
    args: list[Any],
    kwargs: Keywords,
) -> Any:
    for value in args[:operands]:
        if run.arrays.adapter_of(value) is not None:
            return run.perform_op(callee, function in _ITEM_WRITERS, frame, function, args, kwargs)
    return real(frame, function, args, kwargs)


def _judged(run: Run, callee: Callee, route: Route) -> Route:
    rules = run.target.rules_for(callee)
    if not rules:
        return route

    def judge_and_call(frame: Frame, function: Any, args: list[Any], kwargs: Keywords) -> Any:
        call = Call(callee, function, args, kwargs, frame, run.arrays, run.graph)
        applies = run.safely(frame, run.judge, rules, call)
        del call
        if applies and route is _enter and type(function) is FunctionType:
            # The compiler does not look inside what it breaks on.
            return real_route(function)(frame, function, args, kwargs)
        return route(frame, function, args, kwargs)

    return judge_and_call
