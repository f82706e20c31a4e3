"""Routes for the functions that the user has told Dynamo to treat in a way of their own.

Dynamo's decorators note a function's id in its registries, and these are read as they stand.
"""

from __future__ import annotations

import sys
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING

from sot.libraries.adapter import library_of
from sot.libraries.callees import identify
from sot.simulator import Frame, Keywords, Route, enter
from sot.simulator.callables import then
from sot.simulator.native import run_nested
from sot.targets.dynamo import frames, settings, unexecuted
from sot.targets.dynamo.rules import decorators
from sot.targets.identities import is_instance, own_attributes
from sot.targets.rule import Rule

if TYPE_CHECKING:
    from sot.targets.dynamo.model import Dynamo

_DECORATORS = "torch._dynamo.decorators"
_UNDER_MANAGER = "wrap_dunder_call_ctx_manager.<locals>.inner"


def _is_listed(function: object, registry: str) -> bool:
    listed = vars(sys.modules["torch._dynamo.trace_rules"]).get(registry)
    return id(function) in (getattr(listed, "function_ids", None) or ())


def _is_users(function: object) -> bool:
    return type(function) is FunctionType and library_of(function.__code__.co_filename) is None


def route_for(dynamo: Dynamo, function: object) -> Route | None:
    if "torch._dynamo.trace_rules" not in sys.modules:
        return None
    if type(function) is FunctionType and function.__code__.co_qualname == _UNDER_MANAGER:
        return enter
    if decorators.is_nonstrict(function) or (
        _is_listed(function, "_allowed_callable_ids") and _is_users(function)
    ):
        return partial(_allowed, dynamo)
    if _is_listed(function, "_polyfilled_function_ids") and _substitute(function):
        return partial(_substituted, dynamo)
    return None


def _allowed(
    dynamo: Dynamo, frame: Frame, function: object, args: list[object], kwargs: Keywords
) -> object:
    """Dynamo runs it on fake tensors. Only after a break does it trace the function."""
    is_allowed = decorators.is_nonstrict(function) or _is_listed(function, "_allowed_callable_ids")
    if not is_allowed or frame.parent is None:
        return enter(frame, function, args, kwargs)
    host, callee = dynamo.host, identify(function, by_code=False)

    def breaks(rule: Rule, args: list[object], kwargs: Keywords) -> Rule | None:
        call = dynamo.event(callee, function, args, kwargs, frame)
        return host.safely(frame, host.judge, [rule], call)

    has_broken = breaks(decorators.ARGUMENT, args[:], kwargs)
    begun = enter(frame, function, args, kwargs)
    if has_broken or type(begun) is not Frame:
        return begun
    ledger = dynamo.ledger(begun)
    ledger.is_faked = True

    def leave(result: object, error: BaseException | None) -> object:
        if error is None and ledger.is_faked:
            breaks(decorators.RESULT, [result], None)
        return result

    return then(begun, leave)


def _substitute(function: object) -> object:
    """What the user has given `substitute_in_graph` for it, if anything."""
    variable = sys.modules["torch._dynamo.variables.functions"].PolyfilledFunctionVariable
    handlers = variable._get_polyfill_handlers()
    wrapper = next((found for key, found in handlers.items() if key is function), None)
    substitute = own_attributes(wrapper).get("__torch_dynamo_polyfill__")
    return substitute if _is_users(substitute) else None


def _substituted(
    dynamo: Dynamo, frame: Frame, function: object, args: list[object], kwargs: Keywords
) -> object:
    """The original runs, and the substitute is what Dynamo traces."""
    substitute = _substitute(function)
    if substitute is None:  # another function with the same code
        return enter(frame, function, args, kwargs)
    if not frame.machine.is_real:
        return frame.machine.call(frame, substitute, args, kwargs)
    unexecuted.examine_once(dynamo, frame, substitute, args, kwargs)
    result = run_nested(frame, function, args, kwargs)
    dynamo.host.record_op(identify(function), False, frame, args, kwargs, result)
    return result


def is_on(dynamo: Dynamo, frame: Frame, switch: str) -> bool:
    """Whether a switch that a `with` or a decorator can set for a part of the code is on here."""
    for manager in frames.open_managers(frame):
        state = own_attributes(manager)
        if is_instance(manager, _DECORATORS, "DynamoConfigPatchProxy"):
            state = own_attributes(state.get("config_patch")).get("changes", {})
        elif switch != settings.ERRORS or not is_instance(
            manager, _DECORATORS, "ErrorOnGraphBreakDecoratorContextManager"
        ):
            continue
        if switch in state:
            return state[switch] is True
    return switch in dynamo.enabled
