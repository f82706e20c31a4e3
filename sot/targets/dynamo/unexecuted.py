"""Code that Dynamo traces although a real call does not run it there, or not in the simulator."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from sot.libraries.adapter import module_of
from sot.libraries.callees import identify
from sot.simulator import Frame, Keywords, Route
from sot.simulator.kinds import SCALARS
from sot.simulator.marks import Mark, marked
from sot.targets.dynamo.rules import gpu, subclasses, training
from sot.targets.identities import own_attributes

if TYPE_CHECKING:
    from sot.targets.dynamo.model import Dynamo


def _outline(value: Any) -> Hashable:
    if type(value) is tuple:
        return tuple(map(_outline, value))
    return id(type(value)), value if id(type(value)) in SCALARS else None


def _code_of(function: object) -> object:
    function = function.__func__ if type(function) is MethodType else function
    return function.__code__ if type(function) is FunctionType else function


def examine_once(
    dynamo: Dynamo, frame: Frame, function: Any, args: list[Any], kwargs: Keywords = None
) -> Mark | None:
    """Once for each set of plain arguments, which may lead down other paths."""
    given = [*args, *(kwargs or {}).items()]
    key = id(_code_of(function)), *map(_outline, given)
    if key in dynamo.examined or not frame.context.is_judged or frame.context.eager_only:
        return None
    dynamo.examined[key] = function
    mark = dynamo.host.safely(frame, dynamo.host.examine, frame, function, args, kwargs)
    if mark is not None:  # each call needs its own
        del dynamo.examined[key]
    return mark


def _examine_backward(dynamo: Dynamo, frame: Frame, function: Any, args: list[Any]) -> None:
    outer, dynamo.in_backward = dynamo.in_backward, True
    try:
        examine_once(dynamo, frame, function, args)
    finally:
        dynamo.in_backward = outer


def _cached(
    dynamo: Dynamo, route: Route, frame: Frame, cache: Any, args: list[Any], kwargs: Keywords
) -> Any:
    """Dynamo ignores the cache, and inlines the function even on a hit."""
    function = own_attributes(cache).get("__wrapped__")
    is_closed = type(function) is FunctionType and frame.machine.is_real
    is_traced = is_closed and not dynamo.is_opaque(function)
    if is_traced and (mark := examine_once(dynamo, frame, function, args, kwargs)):
        return marked(frame, frame.machine.finish(route(frame, cache, args, kwargs)), mark)
    return route(frame, cache, args, kwargs)


def _grad_fn(dynamo: Dynamo, value: Any) -> Any:
    adapter = dynamo.host.arrays.adapter_of(value)
    is_plain_tensor = adapter and adapter.name == "torch" and type(value) in adapter.array_types
    return value.grad_fn if is_plain_tensor else None


def _apply(
    dynamo: Dynamo, route: Route, frame: Frame, apply: Any, args: list[Any], kwargs: Keywords
) -> Any:
    """If `forward` does not break and its result needs a gradient, `backward` is traced too."""
    host, cls = dynamo.host, args[0] if args else None
    call, cuts = dynamo.event(identify(apply), apply, args[:], kwargs, frame), host.graph.cuts
    result = frame.machine.finish(route(frame, apply, args, kwargs))
    if host.graph.cuts == cuts:
        host.safely(frame, host.judge, [training.REPEATED_INPUT], call)
    if host.graph.cuts != cuts:
        return result
    outputs = result if type(result) is tuple else (result,)
    context = next(filter(None, (_grad_fn(dynamo, output) for output in outputs)), None)
    if context is not None and cls is not None and not module_of(cls).startswith("torch."):
        backward = frame.machine.kind(cls).lookup("backward")
        if type(backward) is classmethod:
            backward = MethodType(backward.__func__, cls)
        elif type(backward) is staticmethod:
            backward = backward.__func__
        _examine_backward(dynamo, frame, backward, [context, *outputs])
    return result


def _register_hook(
    dynamo: Dynamo, route: Route, frame: Frame, method: Any, args: list[Any], kwargs: Keywords
) -> Any:
    """A hook on a tensor computed in the graph is traced at once."""
    if len(args) == 2 and _grad_fn(dynamo, args[0]) is not None:
        _examine_backward(dynamo, frame, args[1], args[:1])
    return route(frame, method, args, kwargs)


def _as_subclass(
    dynamo: Dynamo, route: Route, frame: Frame, method: object, args: list[object], kwargs: Keywords
) -> object:
    """Dynamo hands it to `__torch_function__`, as PyTorch itself does not."""
    call = dynamo.event(identify(method), method, args[:], kwargs, frame)
    is_handed_over = dynamo.host.safely(frame, subclasses.goes_to_handler, call)
    if args and is_handed_over:
        cls = type(args[0])
        handler = frame.machine.kind(cls).lookup("__torch_function__")
        if type(handler) is classmethod:
            given = [cls, method, (cls,), tuple(args), kwargs or {}]
            dynamo.host.safely(frame, dynamo.host.examine, frame, handler.__func__, given, None)
    return route(frame, method, args, kwargs)


def _scripted(
    dynamo: Dynamo, route: Route, frame: Frame, method: object, args: list[object], kwargs: Keywords
) -> object:
    """Of a TorchScript function, Dynamo traces the Python that it was made from."""
    source = own_attributes(args[0]).get("_torchdynamo_inline") if args else None
    if type(source) is FunctionType:
        if not frame.machine.is_real:
            return frame.machine.call(frame, source, args[1:], kwargs)
        examine_once(dynamo, frame, source, args[1:], kwargs)
    return route(frame, method, args, kwargs)


def _launch(
    dynamo: Dynamo, route: Route, frame: Frame, run: object, args: list[object], kwargs: Keywords
) -> object:
    """A Triton kernel only writes to its operands, so on stand-ins there is nothing to do."""
    return route(frame, run, args, kwargs) if frame.machine.is_real else None


def _control_flow(
    dynamo: Dynamo, route: Route, frame: Frame, op: Any, args: list[Any], kwargs: Keywords
) -> Any:
    """The functions of `cond` and `while_loop` have to be one graph each, whichever runs."""
    given = [*args, *(kwargs or {}).values()]
    operands = given[-1] if given and type(given[-1]) in (tuple, list) else ()
    outer, dynamo.captured_op = dynamo.captured_op, op.__name__
    try:
        for function in given if frame.machine.is_real else ():
            if type(_code_of(function)) is CodeType:
                examine_once(dynamo, frame, function, [*operands])
        return frame.machine.finish(route(frame, op, args, kwargs))
    finally:
        dynamo.captured_op = outer


ROUTES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(gpu.LAUNCHES, _launch),
    "functools._lru_cache_wrapper.__call__": _cached,
    "torch.autograd.function.Function.apply": _apply,
    "torch._higher_order_ops.cond.cond": _control_flow,
    "torch._higher_order_ops.while_loop.while_loop": _control_flow,
    "torch._C.__call__": _scripted,
    "torch.Tensor.as_subclass": _as_subclass,
    "torch.Tensor.register_hook": _register_hook,
}
