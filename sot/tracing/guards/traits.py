"""What a guard compares of objects that keep their state in C, where no read of it is seen."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import WrapperDescriptorType
from typing import Any, NamedTuple

from sot.arrays.adapter import adapter_for, module_of
from sot.simulator.kinds import SCALARS, mro_of, namespace_of

_MAX_MEMBERS = 256


class Trait(NamedTuple):
    spelling: str
    """With `{}` for the object."""
    of: Callable[[Any], Any]
    """Runs no code of the user's."""
    is_compiled: bool = True
    """Whether a change is known to make compilers start again."""


def _members(base: Any, members: Any) -> int | None:
    """A digest of the numbers and texts in a set."""
    if base.__len__(members) > _MAX_MEMBERS:
        return None
    snapshot = list(base.__iter__(members))  # in one step, since another thread may add to it
    return hash(frozenset([member for member in snapshot if id(type(member)) in SCALARS]))


def _name(function: Any) -> Any:
    try:
        name = object.__getattribute__(function, "__name__")
    except AttributeError:
        return None
    return name if type(name) is str else None


def _length(base: Any) -> Trait:
    return Trait("len({})", base.__len__)


_DICTS: tuple[dict[int, int], ...] = ({}, OrderedDict())
_VIEWS = [type(view) for d in _DICTS for view in (d.keys(), d.values(), d.items())]
_BY_BASE: dict[int, tuple[Trait, ...]] = {
    **{id(cls): (_length(cls),) for cls in (deque, *_VIEWS)},
    **{
        id(cls): (_length(cls), Trait("the members of {}", partial(_members, cls), False))
        for cls in (set, frozenset)
    },
    **{
        id(cls): tuple(Trait("{}." + name, attrgetter(name)) for name in ("start", "stop", "step"))
        for cls in (range, slice)
    },
    id(str): (Trait("str({})", str.__str__),),
    id(int): (Trait("int({})", int.__int__),),
    id(float): (Trait("float({})", float.__float__),),
}

_NAME = Trait("{}.__name__", _name)
DEFAULTS = (
    Trait("{}.__defaults__", attrgetter("__defaults__")),
    Trait("{}.__kwdefaults__", attrgetter("__kwdefaults__")),
)
VALUES = Trait("the values of {}", lambda mapping: tuple(dict.values(mapping)), False)


def traits_of(value: Any) -> tuple[Trait, ...]:
    """They are the same for all instances of a class."""
    bases = mro_of(type(value))
    for base in bases:
        if id(base) in _BY_BASE:
            return _BY_BASE[id(base)]
    if not callable(value):
        return ()
    # Where one class has many functions, like ufuncs, and their calls are not entered.
    owner = next(base for base in bases if "__call__" in namespace_of(base))
    in_c = type(namespace_of(owner)["__call__"]) is WrapperDescriptorType
    adapter = adapter_for(module_of(owner).partition(".")[0])
    is_op = adapter is not None and not issubclass(type(value), adapter.model_type or ())
    return (_NAME,) if in_c or is_op else ()
