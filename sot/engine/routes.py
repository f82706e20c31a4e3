"""How each callee is called during a run: entered, recorded as an op, judged by rules."""

from __future__ import annotations

import operator
from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from sot.libraries.adapter import ArrayTypes, library_of
from sot.libraries.callees import Callee, class_method_behind, identify
from sot.simulator import Frame, Keywords, Route, enter
from sot.simulator.counting import counts_references
from sot.targets.events import Call
from sot.targets.extending import DECLARED, is_declared

if TYPE_CHECKING:
    from sot.engine.run import Run

_ITEM_WRITERS = (operator.setitem, operator.delitem)
_NEVER_OPS = (operator.truth, operator.contains, operator.index, operator.not_)
_METADATA = ("shape", "dtype", "device", "ndim")
_ARRAY_BUILTINS = ("abs", "divmod", "max", "min", "pow", "reversed", "round", "sum")


def plan(run: Run, function: object) -> Route | None:
    """The route for `function`, and for all others that share its code."""
    callee = identify(function)
    if callee.library == "sot":
        return None
    if callee.adapter is not None:
        run.aim(callee.adapter.target)
    if DECLARED and is_declared(function):
        return run.plain_op_route(callee)
    taken = run.model.own_route(function)
    if taken is not None:
        return taken
    if callee.adapter is not None:
        descriptor = class_method_behind(function)
        if descriptor is not None:
            return partial(_unbound, descriptor)
        named = run.target.names(callee) or run.executor.library_route(callee)
        if "<locals>" in callee.name and callee.is_python and not named:
            return partial(_by_identity, run, {})
    return _plan(run, function, callee)


def for_getter(run: Run, callee: Callee, getter: object) -> Route:
    """The route that reads an attribute which native code computes, like `x.T`."""
    if callee.name.endswith(".__dict__") and not run.is_real:  # a real run reads it directly
        return run.native_route(getter)
    if callee.adapter is None or callee.name.rpartition(".")[2] in _METADATA:
        return judged(run, callee, run.native_route(getter))
    return run.op_route(callee)


def _by_identity(
    run: Run, known: dict[object, Route], frame: Frame, function: Any, args: Any, kwargs: Keywords
) -> object:
    """For a library's decorator, whose one code object stands for many functions."""
    key = function.__module__, function.__qualname__, function.__name__
    if key not in known:
        route: Route | None = run.safely(frame, _plan_wrapper, run, function)
        known[key] = route or enter
    return known[key](frame, function, args, kwargs)


def _plan_wrapper(run: Run, function: object) -> Route | None:
    wrapped, wrapper = identify(function, by_code=False), identify(function)
    if wrapped.module.partition(".")[0] == wrapper.library:
        return _plan(run, function, wrapped)
    inner = vars(function).get("__wrapped__")
    if type(inner) is FunctionType and library_of(inner.__code__.co_filename) != wrapper.library:
        return None  # a decorator around the user's code
    return _plan(run, function, wrapper)


def _unbound(
    descriptor: object, frame: Frame, method: Any, args: list[object], kwargs: Keywords
) -> object:
    """So that rules get the class first, as they do from a class method written in Python."""
    return frame.machine.call(frame, descriptor, [method.__self__, *args], kwargs)


def _plan(run: Run, function: object, callee: Callee) -> Route | None:
    if callee.name in run.target.answers:
        return partial(run.executor.answer, run.target.answers[callee.name])
    adapter = callee.adapter
    special = run.executor.library_route(callee) if adapter else None
    if special is not None:
        return judged(run, callee, special)
    if adapter is not None and run.is_real and counts_references(function):
        return judged(
            run, callee, partial(_counting, run.plain_op_route(callee), run.native_route(function))
        )
    if adapter is not None and (not callee.is_python or adapter.is_primitive(callee.module)):
        return run.op_route(callee)
    if callee.is_python:
        if run.model.is_opaque(function):
            return run.plain_op_route(callee)
        route = judged(run, callee, enter)
        return None if route is enter else route
    real = run.native_route(function)
    if (callee.module == "operator" and function not in _NEVER_OPS) or (
        callee.name in _ARRAY_BUILTINS
    ):
        # Only the container decides whether a subscript is an op.
        operands = 1 if callee.name.endswith("item") else 2
        op = run.plain_op_route(callee, writes=function in _ITEM_WRITERS)
        return judged(run, callee, partial(_maybe_op, run.arrays, operands, op, real))
    return judged(run, callee, real)


def _counting(
    op: Route, real: Route, frame: Frame, function: object, args: list[object], kwargs: Keywords
) -> object:
    """For an op that counts its array's references, to which recording it would add one."""
    route = op if kwargs and kwargs.get("refcheck") is False else real
    return route(frame, function, args, kwargs)


def _maybe_op(
    arrays: ArrayTypes,
    operands: int,
    op: Route,
    real: Route,
    frame: Frame,
    function: object,
    args: list[object],
    kwargs: Keywords,
) -> object:
    for value in args[:operands]:
        if arrays.adapter_of(value) is not None:
            return op(frame, function, args, kwargs)
    value = None  # the callee may count references
    return real(frame, function, args, kwargs)


def judged(run: Run, callee: Callee, plain: Route) -> Route:
    """`plain`, after the target's rules on `callee` have had their say."""
    model, arrays, graph = run.model, run.arrays, run.graph
    route = model.around_route(callee, plain)
    rules = tuple(filter(model.is_in_force, run.target.rules_for(callee)))
    if not rules:
        return route
    every_screen = dict.fromkeys([rule.screen for rule in rules])
    always = None in every_screen
    screens = list(filter(None, every_screen))

    def judge(frame: Frame, function: Any, args: list[object], kwargs: Keywords) -> Any:
        passed = [screen for screen in screens if screen(model, args, kwargs)]
        likely = [rule for rule in rules if rule.screen is None or rule.screen in passed]
        call = Call(callee, function, args, kwargs, frame, arrays, graph, model)
        return run.judge(likely, call)

    def judge_and_call(
        frame: Frame, function: object, args: list[object], kwargs: Keywords
    ) -> object:
        if not always:
            try:  # `safely`, spelt out: nearly every call ends here
                for screen in screens:
                    if screen(model, args, kwargs):
                        break
                else:
                    screen = None
            except Exception as fault:
                run.fault(frame, fault)
            if screen is None:
                return route(frame, function, args, kwargs)
        rule = run.safely(frame, judge, frame, function, args, kwargs)
        if rule is None or rule.enters or not callee.is_python:
            return route(frame, function, args, kwargs)
        # The compiler does not look inside what it breaks on.
        if rule.calls_back and run.safely(frame, rule.calls_back, args):
            given = map(_function_behind, [*args, *(kwargs or {}).values()])
            if closures := list(filter(frame.machine.inlines, given)):
                return _calling_back(run, closures, frame, function, args, kwargs)
        is_probed = run.options.is_probed and callee.adapter
        if plain is enter:
            inside = quietly if is_probed else run.native_route(function)
            return inside(frame, function, args, kwargs)
        if not (is_probed and "<locals>" in callee.name):
            return route(frame, function, args, kwargs)
        result = frame.machine.finish(quietly(frame, function, args[:], kwargs))
        run.record_op(callee, False, frame, args, kwargs, result)  # a wrapper that counts as an op
        return result

    return judge_and_call


def _entering(
    eager_only: bool, frame: Frame, function: object, args: list[object], kwargs: Keywords
) -> object:
    begun = enter(frame, function, args, kwargs)
    if type(begun) is Frame:
        begun.context = begun.context.with_state(eager_only, begun.context.is_judged)
    return begun


quietly, _examined = partial(_entering, True), partial(_entering, False)
"""The routes that simulate a Python function: finding no break in it, or whatever its caller."""


def _function_behind(value: object) -> Any:
    if type(value) is partial:
        return _function_behind(value.func)
    return _function_behind(value.__func__) if type(value) is MethodType else value


def _calling_back(
    run: Run,
    closures: list[Any],
    frame: Frame,
    function: object,
    args: list[object],
    kwargs: Keywords,
) -> Any:
    """Find no break in `function`, but do in the `closures` when it calls them."""
    machine = frame.machine
    for closure in closures:
        machine.remember(machine.routes, closure.__code__, _examined)
    try:
        inside = quietly if machine.is_real else run.native_route(function)
        return machine.finish(inside(frame, function, args, kwargs))
    finally:
        for closure in closures:
            machine.routes.pop(id(closure.__code__), None)
