"""Builtins that take their arguments apart, done step by step so that no step goes unseen."""

from __future__ import annotations

import math
import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from sot.decode import NULL
from sot.simulator.attributes import optional_attribute
from sot.simulator.callables import python_method, simulates
from sot.simulator.callbacks import consumable
from sot.simulator.frame import Frame
from sot.simulator.iteration import is_iterable, items, iterates_in_python, reenter
from sot.simulator.kinds import SCALARS
from sot.simulator.native import Keywords, run_native, run_plain
from sot.simulator.operators import binary, item, leads_to
from sot.simulator.thrown import Thrown

_DICT_VALUES = type(globals().values())


def all_items(frame: Frame, iterable: object) -> Any:
    """The items of `*iterable`, as a list or a tuple."""
    if type(iterable) is tuple:
        return iterable
    return frame.machine.native(frame, list, [consumable(frame, iterable)])


def dict_of(frame: Frame, keys: Any, values: Any) -> Any:
    if SCALARS.issuperset(map(id, map(type, keys))):
        return run_plain(frame, dict, [zip(keys, values, strict=True)])
    return store_keys(frame, keys, dict, [list(zip(keys, values, strict=True))])


def store_keys(
    frame: Frame, keys: Iterable[object], function: object, args: list[object]
) -> object:
    """Call a builtin that puts `keys` in a dict or a set. If that runs Python, the world hears."""
    is_plain = not leads_to(frame, keys, "__hash__", "__eq__")
    route = run_plain if is_plain else frame.machine.native
    return route(frame, function, args)


def as_dict(frame: Frame, mapping: object) -> Any:
    """The items of `**mapping` as a dict; anything that is no mapping comes back as it is."""
    machine, cls = frame.machine, type(mapping)
    if cls is dict and id(mapping) not in machine.tracked:
        return mapping
    if issubclass(cls, dict) and machine.kind(cls).lookup("__iter__") is dict.__iter__:
        return machine.native(frame, dict.copy, [mapping])
    if not python_method(frame, mapping, "__getitem__"):
        return mapping
    keys = optional_attribute(frame, mapping, "keys")
    if keys is NULL:
        return mapping
    names = all_items(frame, machine.invoke(frame, keys, []))
    values = [machine.finish(item(frame, operator.getitem, [mapping, name])) for name in names]
    return dict_of(frame, names, values)


@simulates(dict, dict.update, OrderedDict)
def _from_mapping(frame: Frame, builtin: object, args: list[object], kwargs: Keywords) -> object:
    if len(args) == 1 + (builtin is dict.update):
        kind = frame.machine.kind(type(args[-1]))
        # An ordered dict asks even a subclass of dict for each item.
        if not issubclass(kind.cls, dict) and kind.lookup("keys") is not NULL:
            args[-1] = as_dict(frame, args[-1])
    return frame.machine.native(frame, builtin, args, kwargs)


@simulates(sum, math.prod)
def _fold(frame: Frame, builtin: object, args: list[object], kwargs: Keywords) -> object:
    machine = frame.machine
    if not args or not _may_hold_objects(frame, args[0]):
        return machine.native(frame, builtin, args, kwargs)
    total = run_native(frame, builtin, [(), *args[1:]], kwargs)  # checks the other arguments
    values = items(frame, args[0])
    stop: list[Any] = []
    if id(type(total)) in SCALARS:  # CPython folds the leading numbers: it rounds in its own way
        total = run_native(frame, builtin, [_numbers(values, stop), *args[1:]], kwargs)
    combine = operator.add if builtin is sum else operator.mul
    while stop or _take_one(values, stop):
        total = machine.finish(binary(frame, combine, total, stop.pop()))
    return total


def _may_hold_objects(frame: Frame, iterable: Any) -> bool:
    cls = type(iterable)
    if cls is list or cls is tuple:
        return not SCALARS.issuperset(map(id, map(type, iterable)))
    lazy = cls is _DICT_VALUES or frame.machine.kind(cls).lookup("__next__") is not NULL
    return (lazy and is_iterable(frame, iterable)) or iterates_in_python(frame, iterable)


def _take_one(values: Iterator[object], taken: list[object]) -> bool:
    taken += islice(values, 1)
    return bool(taken)


def _numbers(values: Iterator[object], stop: list[object]) -> Iterator[object]:
    """The leading numbers, for native code. The first item that is none is left in `stop`."""
    try:
        while _take_one(values, stop) and id(type(stop[0])) in SCALARS:
            yield stop.pop()
    except Thrown as thrown:
        thrown.deliver()


class _Formatted:
    """An argument of `str.format` whose methods the simulator gets to run."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __getattribute__(self, name: str) -> _Formatted:
        return _Formatted(reenter(getattr, _VALUE.__get__(self), name))

    def __getitem__(self, key: object) -> _Formatted:
        return _Formatted(reenter(operator.getitem, _VALUE.__get__(self), key))

    def __format__(self, spec: str) -> Any:
        return reenter(format, _VALUE.__get__(self), spec)

    def __str__(self) -> Any:
        return reenter(str, _VALUE.__get__(self))

    def __repr__(self) -> Any:
        return reenter(repr, _VALUE.__get__(self))


_VALUE = vars(_Formatted)["value"]


@simulates(str.format)
def _format(frame: Frame, method: object, args: list[object], kwargs: Keywords) -> object:
    def shown(value: object) -> object:
        entered = (python_method(frame, value, n) for n in ("__format__", "__str__", "__repr__"))
        return _Formatted(value) if any(entered) else value

    kwargs = kwargs and {name: shown(value) for name, value in kwargs.items()}
    return frame.machine.native(frame, method, [*args[:1], *map(shown, args[1:])], kwargs)


@simulates(operator.call)
def _call(frame: Frame, builtin: object, args: list[object], kwargs: Keywords) -> object:
    if not args:
        return frame.machine.native(frame, builtin, args, kwargs)
    return frame.machine.call(frame, args[0], args[1:], kwargs)


_GETTERS = (operator.attrgetter, operator.itemgetter, operator.methodcaller)


@simulates(*(vars(cls)["__call__"] for cls in _GETTERS))
def _get(frame: Frame, getter: Any, args: list[object], kwargs: Keywords) -> object:
    machine, cls = frame.machine, type(getter)
    if cls not in _GETTERS or len(args) != 1 or kwargs:
        return run_native(frame, getter, args, kwargs)
    maker, operands = getter.__reduce__()
    if cls is operator.methodcaller:
        name, *rest = getattr(maker, "args", ()) + operands  # a partial, if there are keywords
        method = machine.invoke(frame, getattr, [args[0], name])
        return machine.call(frame, method, rest, dict(getattr(maker, "keywords", {})))
    found = []
    for operand in operands:
        value = args[0]
        if cls is operator.itemgetter:
            value = machine.invoke(frame, operator.getitem, [value, operand])
        else:
            for name in operand.split("."):
                value = machine.invoke(frame, getattr, [value, name])
        found.append(value)
    return found[0] if len(found) == 1 else tuple(found)
