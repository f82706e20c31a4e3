"""Lets the simulator into the `forward` of a custom autograd op, which C++ calls."""

from __future__ import annotations

import functools
from collections.abc import Callable

from sot.simulator.iteration import reenter

_name_of = vars(type)["__name__"].__get__


@functools.cache
def _metaclass(inherited: type[type]) -> type[type]:
    def __getattribute__(proxy: type, name: str) -> object:
        found = getattr(type.__getattribute__(proxy, "_sot_class"), name)
        return _reentering(found) if name == "forward" else found

    return type("Proxy", (inherited,), {"__getattribute__": __getattribute__})


def _reentering(function: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(function)
    def forward(*args: object, **kwargs: object) -> object:
        return reenter(function, *args, **kwargs)

    return forward


def proxy_of(cls: type, base: type) -> type:
    """A class to hand to the library's `apply`, with the attributes of `cls`.

    It inherits only from the library's `base`. A subclass of `cls` would run the user's hooks, and
    be listed among its subclasses.
    """
    return type.__new__(_metaclass(type(base)), _name_of(cls), (base,), {"_sot_class": cls})
