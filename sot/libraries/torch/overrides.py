"""`__torch_function__` on stand-ins: subclasses keep their class, and handlers get the ops."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import FunctionType, MethodWrapperType

import torch

from sot.libraries.adapter import library_of
from sot.libraries.callees import identify
from sot.libraries.standins import ImitatedCall, Imitation, StandInHost, map_leaves
from sot.simulator.kinds import SCALARS, is_class
from sot.simulator.thrown import ignoring

_HANDLER = "__torch_function__"
_DEFAULT = vars(torch.Tensor)[_HANDLER]
_NO_DISPATCH = vars(torch.Tensor)["__torch_dispatch__"]
_PLAIN = SCALARS | {id(torch.Tensor), id(torch.nn.Parameter)}
_MODES, _SWITCHES = ("torch function modes",), ("torch function switches",)
_ALL_OFF, _SUBCLASSES_OFF = torch._C.DisableTorchFunction, torch._C.DisableTorchFunctionSubclass


@contextlib.contextmanager
def _changed(host: StandInHost, key: tuple[str], stack: tuple[object, ...]) -> Iterator[None]:
    before = host.settings.get(key, ())
    host.settings[key] = stack
    try:
        yield
    finally:
        host.settings[key] = before


def _lookup(call: ImitatedCall, cls: type, name: str) -> object:
    return call.frame.machine.kind(cls).lookup(name)


def _is_users(handler: object) -> bool:
    if type(handler) is classmethod or type(handler) is staticmethod:
        handler = handler.__func__
    return type(handler) is FunctionType and library_of(handler.__code__.co_filename) is None


def _overloaded(call: ImitatedCall) -> list[object]:
    """One operand of each class that has a say in the op, a subclass before its bases."""
    found: list[object] = []
    for operand in [*call.args, *call.kwargs.values()] if call.kwargs else call.args:
        is_sequence = type(operand) is tuple or type(operand) is list
        for value in call.host.contents(operand) if is_sequence else (operand,):
            cls = type(value)
            if id(cls) in _PLAIN or any(type(other) is cls for other in found):
                continue
            handler = _lookup(call, cls, _HANDLER)
            if _is_users(handler) or (handler is _DEFAULT and _can_stand_in(call, cls)):
                bases = (n for n, other in enumerate(found) if issubclass(cls, type(other)))
                found.insert(next(bases, len(found)), value)
    return found


def _can_stand_in(call: ImitatedCall, cls: type) -> bool:
    """Whether a meta tensor can be given this class, and none of its code then runs unasked."""
    return (
        is_class(cls)
        and issubclass(cls, torch.Tensor)
        and _lookup(call, cls, "__torch_dispatch__") is _NO_DISPATCH
        and type(_lookup(call, cls, "__del__")) is not FunctionType
    )


def _as_class(call: ImitatedCall, tensor: object, cls: type) -> object:
    made = call.like(tensor, lambda s: s._replace(extra=s.extra._replace(is_parameter=False)))
    with ignoring(TypeError):  # it has slots
        object.__setattr__(made, "__class__", cls)
    return made


def _converted(call: ImitatedCall, result: object, cls: type) -> object:
    def convert(leaf: object) -> object:
        is_other = issubclass(type(leaf), torch.Tensor) and not issubclass(type(leaf), cls)
        return _as_class(call, leaf, cls) if is_other and call.host.sketch_of(leaf) else leaf

    return map_leaves(convert, result) if _can_stand_in(call, cls) else result


def _as_handed_over(call: ImitatedCall) -> tuple[object, list[object]]:
    """The function and arguments that a handler gets. For an operator, that is a method."""
    if type(call.function) is MethodWrapperType:
        return None, call.args
    callee = identify(call.function, by_code=False)
    if callee.library == "torch":
        return call.function, call.args
    name, args = callee.short_name.rstrip("_"), call.args
    if not issubclass(type(args[0]), torch.Tensor):
        name, args = f"r{name}", args[::-1]
    is_operator = callee.module in ("operator", "builtins") and name not in ("repr", "format")
    return getattr(torch.Tensor, f"__{name}__", None) if is_operator else None, args


def dispatch(call: ImitatedCall, infer: Callable[[], object]) -> object:
    """Hand the op to the innermost mode, or to its operands' handlers, or else to `infer`."""
    host = call.host
    switches = host.settings.get(_SWITCHES, ())
    modes = () if _ALL_OFF in switches else host.settings.get(_MODES, ())
    operands = [] if switches else _overloaded(call)
    if not modes and not operands:
        return infer()
    function, args = _as_handed_over(call)
    given = function, tuple(map(type, operands)), tuple(args), host.adopt(dict(call.kwargs or {}))
    if modes and function is not None:
        with _changed(host, _MODES, modes[:-1]):
            return call.invoke(call.invoke(getattr, [modes[-1], _HANDLER]), given)
    for operand in operands:
        if function is None or _lookup(call, type(operand), _HANDLER) is _DEFAULT:
            with _changed(host, _SWITCHES, (_SUBCLASSES_OFF,)):
                return _converted(call, call.frame.machine.finish(infer()), type(operand))
        result = call.invoke(call.invoke(getattr, [operand, _HANDLER]), given)
        if result is not NotImplemented:
            return result
    return infer()


def _default_handler(call: ImitatedCall) -> object:
    host, named = call.host, call.named("cls func types args kwargs")
    args, kwargs = host.contents((named.get("args", ()), named.get("kwargs")))
    with _changed(host, _SWITCHES, (*host.settings.get(_SWITCHES, ()), _SUBCLASSES_OFF)):
        result = call.invoke(named["func"], args, kwargs and dict(kwargs))
    return _converted(call, result, named["cls"])


def _has_handler(call: ImitatedCall) -> object:
    """The real one cannot know that a handler has switched handlers off, and would recur."""
    return False if call.host.settings.get(_SWITCHES) else NotImplemented


def _subclassing(parameters: str) -> Imitation:
    def imitation(call: ImitatedCall) -> object:
        named = call.named(parameters)
        cls, tensor = named.get("cls", object), named.get("data")
        is_weight = cls is torch.nn.Parameter
        if is_weight or not (_can_stand_in(call, cls) and call.host.sketch_of(tensor)):
            return NotImplemented
        return _as_class(call, tensor, named["cls"])

    return imitation


def _pushing(key: tuple[str], item: Callable[[object], object]) -> Imitation:
    def push(call: ImitatedCall) -> None:
        call.host.settings[key] = (*call.host.settings.get(key, ()), item(call.args[0]))

    return push


def _popping(key: tuple[str]) -> Imitation:
    def pop(call: ImitatedCall) -> None:
        call.host.settings[key] = call.host.settings.get(key, ())[:-1]

    return pop


IMITATIONS: dict[str, Imitation] = {
    f"torch.Tensor.{_HANDLER}": _default_handler,
    "torch.Tensor.as_subclass": _subclassing("data cls"),
    "torch.Tensor.__new__": _subclassing("cls data"),
    "torch.overrides._push_mode": _pushing(_MODES, lambda mode: mode),
    "torch.overrides._pop_mode": _popping(_MODES),
}
for _name in "", "_unary", "_variadic":
    IMITATIONS[f"torch._C._has_torch_function{_name}"] = _has_handler
for _name in "torch._C.DisableTorchFunction", "torch._C.DisableTorchFunctionSubclass":
    IMITATIONS[_name] = lambda call: call.host.adopt(call.run())
    IMITATIONS[f"{_name}.__enter__"] = _pushing(_SWITCHES, type)
    IMITATIONS[f"{_name}.__exit__"] = _popping(_SWITCHES)
