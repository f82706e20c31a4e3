"""What a guard compares of objects that keep their state in C, where no read of it is seen."""

from __future__ import annotations

import ctypes
import gc
import re
import weakref
from _io import _IOBase
from array import array
from collections import OrderedDict, deque
from contextvars import ContextVar
from enum import Enum
from functools import partial
from itertools import count, repeat
from operator import attrgetter, itemgetter, methodcaller
from types import BuiltinFunctionType, MappingProxyType, WrapperDescriptorType
from typing import Any

from sot.decode import NULL
from sot.libraries.adapter import Trait, adapter_for, module_of
from sot.observers.guards.tree import class_attribute, is_key
from sot.simulator.kinds import SCALARS, mro_of, namespace_of
from sot.simulator.thrown import own

_TEXT = {id(str)}
# Told by their text. By name, since `sot` does not import them.
_VALUE_MODULES = ("datetime", "decimal", "torch")
_VALUE_CLASSES = ("date", "timedelta", "Decimal", "finfo", "iinfo")
_name_of = vars(type)["__name__"].__get__
_CONTAINERS = (dict, list, set, frozenset, deque)


def _token(value: Any) -> Any:
    """Tells a member or a key from others, without holding it."""
    cls = type(value)
    if id(cls) in SCALARS:
        return cls, value, value == -1  # which has the hash of -2
    if cls is tuple:
        return tuple(map(_token, value))
    adapter = adapter_for(module_of(cls))
    if adapter is not None and issubclass(cls, adapter.constant_types):
        return value
    has_identity = class_attribute(cls, "__hash__") is object.__hash__ or issubclass(cls, Enum)
    return id(value if has_identity else cls)


def _are_classes(members: list[Any]) -> bool:
    """As in the registries that libraries look into on every call."""
    return all(map(type.__subclasscheck__, repeat(type), map(type, members)))


def _members(base: Any, members: object) -> int:
    snapshot = list(base.__iter__(members))  # in one step, since another thread may add to it
    if _TEXT.issuperset(map(id, map(type, snapshot))):
        return hash(frozenset(snapshot))
    return hash(frozenset(map(id if _are_classes(snapshot) else _token, snapshot)))


def _objects(container: Any) -> tuple[object, ...]:
    """The members of a set, or the keys of a dict, that may have state of their own."""
    base: Any = next(base for base in _CONTAINERS if issubclass(type(container), base))
    members = list(base.__iter__(container))
    if SCALARS.issuperset(map(id, map(type, members))) or _are_classes(members):
        return ()
    return tuple(member for member in members if not is_key(member))


def _order(ordered: Any) -> int | None:
    """`move_to_end` leaves the dict underneath as it is, and that is all that Dynamo checks."""
    is_safe = all(map(is_key, dict.keys(ordered)))  # going through them hashes each
    return hash(_token(tuple(OrderedDict.keys(ordered)))) if is_safe else None


def _digest(value: Any) -> int | None:
    """Stands for a long text, or a large container of scalars; None for one of other things."""
    base: Any = next(
        (base for base in (*_CONTAINERS, tuple) if issubclass(type(value), base)), None
    )
    if base is None:
        return hash(value)
    items = (*base.__iter__(value), *(dict.values(value) if base is dict else ()))
    classes = tuple(map(id, map(type, items)))
    is_plain = SCALARS.issuperset(classes) and type(value) is not OrderedDict
    return hash((items, classes, *map((-1).__eq__, items))) if is_plain else None


def _count(counter: Any) -> object:
    """Only its text shows its state in every version."""
    text = count.__repr__(counter).partition("(")[2][:-1]
    return int(text) if text.lstrip("-").isdigit() else text


def _value(variable: ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except own(LookupError):
        return NULL


def _mapping(view: Any) -> object:
    return gc.get_referents(view)[-1]  # no attribute gives the dict itself


def _bound_container(method: Any) -> Any:
    return method.__self__ if issubclass(type(method.__self__), _CONTAINERS) else None


def _name(function: Any) -> object:
    try:
        name = object.__getattribute__(function, "__name__")
    except own(AttributeError):
        return None
    return name if type(name) is str else None


def _length(base: Any) -> Trait:
    return Trait("len({})", base.__len__)


_NAME = Trait("{}.__name__", _name)
MAPPING = Trait("{}.mapping", _mapping, False)
_ARGUMENTS = Trait("the arguments of {}", lambda f: hash(_token(f.__reduce__()[1])), False)
COUNT = Trait("next({})", _count, False)
DIGEST = Trait("the contents of {}", _digest, False)
OBJECTS = Trait("the objects in {}", _objects, False)
_DICTS: tuple[dict[int, int], ...] = ({}, OrderedDict())
_VIEWS = [type(view) for d in _DICTS for view in (d.keys(), d.values(), d.items())]
_BY_BASE: dict[int, tuple[Trait, ...]] = {
    **{id(cls): (_length(cls), MAPPING) for cls in _VIEWS},
    **{id(cls): (_ARGUMENTS,) for cls in (attrgetter, itemgetter, methodcaller)},
    **{
        id(cls): (_length(cls), Trait("the members of {}", partial(_members, cls), False), OBJECTS)
        for cls in (set, frozenset)
    },
    **{
        id(cls): tuple(Trait("{}." + name, attrgetter(name)) for name in ("start", "stop", "step"))
        for cls in (range, slice)
    },
    id(str): (Trait("str({})", str.__str__),),
    id(int): (Trait("int({})", int.__int__),),
    id(float): (Trait("float({})", float.__float__),),
    **dict.fromkeys(
        map(id, (bytearray, array, memoryview, ctypes.Structure.__mro__[1])),
        (Trait("bytes({})", lambda data: bytes(memoryview(data)), False),),
    ),
    id(BaseException): (Trait("{}.args", vars(BaseException)["args"].__get__, False),),
    id(count): (COUNT,),
    id(MappingProxyType): (MAPPING,),
    id(BuiltinFunctionType): (_NAME, Trait("{}.__self__", _bound_container, False)),
    id(ContextVar): (Trait("{}.get()", _value, False),),
    id(weakref.ref): (Trait("{}()", weakref.ref.__call__),),
    id(re.Pattern): (Trait("{}.pattern", attrgetter("pattern"), False),),
}

DEFAULTS = (
    Trait("{}.__defaults__", attrgetter("__defaults__")),
    Trait("{}.__kwdefaults__", attrgetter("__kwdefaults__")),
)
KEYS = Trait("the keys of {}", lambda mapping: hash(_token(tuple(dict.keys(mapping)))), False)
ORDER = Trait("the order of {}", _order, False)
VALUES = Trait("the values of {}", lambda mapping: tuple(dict.values(mapping)), False)


def has_hidden_state(cls: type) -> bool:
    """Whether it is an iterator written in C, or a proxy. Reading a file is a break of its own."""
    in_c = type(class_attribute(cls, "__next__")) is WrapperDescriptorType
    return in_c and _IOBase not in mro_of(cls)


def traits_of(value: Any) -> tuple[Trait, ...]:
    """They are the same for all instances of a class."""
    bases = mro_of(type(value))
    for base in bases:
        if id(base) in _BY_BASE:
            return _BY_BASE[id(base)]
    for base in bases[-3:-1]:
        if _name_of(base) in _VALUE_CLASSES and module_of(base) in _VALUE_MODULES:
            return (Trait("repr({})", vars(base)["__repr__"], False),)
    if not callable(value):
        return ()
    # Where one class has many functions, like ufuncs, and their calls are not entered.
    owner = next(base for base in bases if "__call__" in namespace_of(base))
    in_c = type(namespace_of(owner)["__call__"]) is WrapperDescriptorType
    adapter = adapter_for(module_of(owner).partition(".")[0])
    is_op = adapter is not None and not issubclass(type(value), adapter.model_type or ())
    return (_NAME,) if in_c or is_op else ()
