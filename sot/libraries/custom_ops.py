"""Custom autograd ops: lets the simulator into their `forward`, which C++ calls."""

from __future__ import annotations

import functools
from collections.abc import Callable

from sot.simulator import Frame, Keywords, Route
from sot.simulator.iteration import reenter
from sot.simulator.kinds import is_class
from sot.simulator.native import run_native

_name_of = vars(type)["__name__"].__get__


@functools.cache
def _metaclass(inherited: type[type]) -> type[type]:
    def __getattribute__(proxy: type, name: str) -> object:
        found = getattr(type.__getattribute__(proxy, "_sot_class"), name)
        # PyTorch tells by its identity whether `setup_context` is overridden.
        is_own = name == "setup_context" and found is not type.__getattribute__(proxy, name)
        return _reentering(found) if name == "forward" or is_own else found

    return type("Proxy", (inherited,), {"__getattribute__": __getattribute__})


def _reentering(function: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(function)
    def forward(*args: object, **kwargs: object) -> object:
        return reenter(function, *args, **kwargs)

    return forward


def apply_route(base: type, unlists: bool = False) -> Route:
    """The route of `apply`. The library gets a proxy with the attributes of the user's class.

    The proxy inherits only from `base`, since a subclass of the user's would run their hooks.
    With `unlists` it then leaves the subclasses of `base` at once, and not when it is collected.
    """

    def route(frame: Frame, apply: object, args: list[object], kwargs: Keywords) -> object:
        if not (args and is_class(args[0])):
            return run_native(frame, apply, args, kwargs)
        namespace = {"_sot_class": args[0]}
        args[0] = proxy = type.__new__(
            _metaclass(type(base)), _name_of(args[0]), (base,), namespace
        )
        try:
            return run_native(frame, apply, args, kwargs)
        finally:
            if unlists:
                proxy.__bases__ = base.__bases__

    return route


class AutogradContext:
    """What `explain` gives `forward` as `ctx`."""

    def __init__(self, needs_input_grad: tuple[bool, ...] = ()) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[object, ...] = ()

    def save_for_backward(self, *tensors: object) -> None:
        self.saved_tensors = tensors

    def _ignore(self, *args: object) -> None:
        pass

    save_for_forward = mark_dirty = mark_not_inplace = _ignore
    mark_non_differentiable = set_materialize_grads = _ignore
