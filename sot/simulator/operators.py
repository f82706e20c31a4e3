"""Operators and conversions, in CPython's order, entering the methods written in Python."""

from __future__ import annotations

import array
import collections
import math
import operator
from collections.abc import Iterable
from ctypes import c_int, c_void_p, py_object
from functools import partial
from typing import Any

from sot.decode import NULL
from sot.simulator.callables import call_special, python_method, simulates, then
from sot.simulator.capi import c_function
from sot.simulator.frame import Frame
from sot.simulator.kinds import SCALARS, is_class, is_subclass, type_name
from sot.simulator.native import Keywords, run_native
from sot.simulator.thrown import raised

_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "matmul": "@", "truediv": "/", "floordiv": "//",
    "mod": "%", "pow": "**", "lshift": "<<", "rshift": ">>", "and": "&", "or": "|", "xor": "^",
}  # fmt: skip
_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}
_COMPARISON_SYMBOLS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}

# For each operator: its in-place method, its method, the reflected one, and its symbol.
_METHODS: dict[object, tuple[str | None, str, str, str]] = {
    divmod: (None, "__divmod__", "__rdivmod__", "divmod()")
}
for _name, _symbol in _SYMBOLS.items():
    _pair = f"__{_name}__", f"__r{_name}__"
    _METHODS[getattr(operator, _pair[0])] = (None, *_pair, _symbol.replace("**", "** or pow()"))
    _METHODS[getattr(operator, f"__i{_name}__")] = (f"__i{_name}__", *_pair, f"{_symbol}=")
for _name, _other in _MIRRORED.items():
    _symbol = _COMPARISON_SYMBOLS.get(_name, "")
    _METHODS[getattr(operator, _name)] = (None, f"__{_name}__", f"__{_other}__", _symbol)
_COMPARISONS = frozenset(getattr(operator, name) for name in _MIRRORED)
_MAX_ITEMS = 256
"""Longer sequences are not searched for items with methods in Python. C compares them."""

# From CPython's `typeslots.h`.
_NUMBER_SLOTS = {"__add__": 7, "__iadd__": 14, "__imul__": 18, "__mul__": 29, "__rmul__": 29}
# Joining and repeating a builtin sequence is tried only after every numeric method.
_SEQUENCE_METHODS = frozenset(
    id(vars(cls)[name])
    for cls in (list, tuple, str, bytes, bytearray, collections.deque, array.array)
    for name in _NUMBER_SLOTS
    if name in vars(cls)
)


def binary(frame: Frame, function: Any, left: object, right: Any) -> object:
    """`function(left, right)` for an arithmetic or comparison operator."""
    machine = frame.machine
    kinds = machine.kinds
    left_kind = kinds.get(id(type(left))) or machine.kind(type(left))
    right_kind = kinds.get(id(type(right))) or machine.kind(type(right))
    if (left_kind.is_builtin and right_kind.is_builtin) or (
        (function, right_kind) in left_kind.native_operations
    ):
        if (
            (type(left) is tuple or type(left) is list)
            and left_kind is right_kind
            and function in _COMPARISONS
            and len(left) + len(right) <= _MAX_ITEMS
            and not SCALARS.issuperset(map(id, map(type, both := left + right)))
            and leads_to(frame, both, "__eq__", f"__{function.__name__}__")
        ):
            return _compare_sequences(frame, function, left, right)
        return machine.native(frame, function, [left, right])
    in_place, name, reflected_name, symbol = _METHODS[function]
    compares = function in _COMPARISONS
    first = left_kind.lookup(in_place) if in_place else NULL
    forward = left_kind.lookup(name)
    reflected = NULL
    if compares or right_kind.cls is not left_kind.cls:
        reflected = right_kind.lookup(reflected_name)
    if function is operator.ne:  # the default `!=` calls `__eq__`
        candidates = [forward, reflected, left_kind.lookup("__eq__"), right_kind.lookup("__eq__")]
    else:
        candidates = [first, forward, reflected]
    if not any(map(machine.inlines, candidates)):
        left_kind.native_operations.add((function, right_kind))
        return machine.native(frame, function, [left, right])

    attempts = [(forward, left, right), (reflected, right, left)]
    if (
        right_kind.cls is not left_kind.cls
        and is_subclass(right_kind.cls, left_kind.cls)
        and (compares or reflected is not left_kind.lookup(reflected_name))
    ):
        attempts.reverse()
    attempts.insert(0, (first, left, right))
    last_resorts = []
    for method, owner, other in attempts:
        if id(method) in _SEQUENCE_METHODS and not _has_number_slot(type(owner), method):
            if owner is left or left_kind.is_builtin or not in_place:
                last_resorts.append((method, owner, other))
        elif method is not NULL:
            result = machine.finish(call_special(frame, method, owner, [other]))
            if result is not NotImplemented:
                return result

    if last_resorts:
        return _join_or_repeat(frame, *last_resorts[0])
    if not symbol:
        return (left is right) == (function is operator.eq)
    names = f"'{type_name(left)}' and '{type_name(right)}'"
    if compares:
        raise raised(TypeError(f"'{symbol}' not supported between instances of {names}"))
    raise raised(TypeError(f"unsupported operand type(s) for {symbol}: {names}"))


def leads_to(frame: Frame, values: Iterable[Any], *names: str, nesting: int = 4) -> bool:
    """Whether one of `values`, or an item of a tuple among them, has such a method in Python."""
    for value in values:
        if id(type(value)) in SCALARS:
            continue
        if any(python_method(frame, value, name) for name in names):
            return True
        items = tuple.__iter__(value) if nesting and issubclass(type(value), tuple) else None
        if items and leads_to(frame, items, *names, nesting=nesting - 1):
            return True
    return False


def _compare_sequences(frame: Frame, function: Any, left: Any, right: Any) -> object:
    """Two lists or two tuples: the first pair of items that differ decides."""
    machine = frame.machine
    if type(left) is list:  # the world hears what is read, and one that pretends has other items
        copies = [machine.native(frame, list.copy, [side]) for side in (left, right)]
        left, right = (left, right) if machine.is_real else copies
    by_equality = function is operator.eq or function is operator.ne
    if not (by_equality and type(left) is list and len(left) != len(right)):
        for index, (a, b) in enumerate(zip(left, right, strict=False)):
            if a is not b and not truth(frame, machine.finish(binary(frame, operator.eq, a, b))):
                if index >= min(len(left), len(right)):  # the comparison has shortened a list
                    break
                if by_equality:
                    return function is operator.ne
                return binary(frame, function, left[index], right[index])
    return function(len(left), len(right))


def _has_number_slot(cls: type, method: Any) -> bool:
    """Whether a subclass of a sequence has made `method` one of its numeric methods."""
    get_slot = c_function("PyType_GetSlot", c_void_p, py_object, c_int)
    return get_slot(cls, _NUMBER_SLOTS[method.__name__]) is not None


def _join_or_repeat(frame: Frame, method: Any, sequence: object, other: object) -> object:
    if "mul" in method.__name__ and frame.machine.kind(type(other)).lookup("__index__") is NULL:
        raise raised(TypeError(f"can't multiply sequence by non-int of type '{type_name(other)}'"))
    return frame.machine.invoke(frame, method, [sequence, other])


@simulates(*_METHODS)
def _binary_builtin(frame: Frame, function: object, args: list[object], kwargs: Keywords) -> object:
    if len(args) == 2 and not kwargs:
        return binary(frame, function, *args)
    return run_native(frame, function, args, kwargs)  # CPython words the error


@simulates(object.__ne__)
def _default_ne(frame: Frame, function: object, args: list[object], kwargs: Keywords) -> object:
    method = python_method(frame, args[0], "__eq__") if len(args) == 2 and not kwargs else None
    if method is None:
        return frame.machine.native(frame, function, args, kwargs)
    equal = frame.machine.invoke(frame, method, args)
    return equal if equal is NotImplemented else not truth(frame, equal)


class Returning:
    """Hands a builtin a method's result, so that CPython itself checks and converts it."""

    def __init__(self, result: object) -> None:
        self.result = result

    def _give(self, *args: object) -> Any:
        return self.result

    __bool__ = __len__ = __hash__ = __index__ = __int__ = __float__ = __complex__ = _give
    __str__ = __repr__ = __format__ = __bytes__ = __iter__ = __aiter__ = __await__ = _give
    __anext__ = _give


def checked(frame: Frame, builtin: object, answer: Returning) -> Any:
    # A world that pretends may have put a stand-in there.
    route = run_native if frame.machine.is_real else frame.machine.native
    return route(frame, builtin, [answer])


# For each builtin of one argument: its method, and the type of result that needs no check.
_UNARY: dict[object, tuple[str, type | None]] = {
    len: ("__len__", Returning), hash: ("__hash__", Returning), repr: ("__repr__", str),
    ascii: ("__repr__", Returning), str: ("__str__", str), bytes: ("__bytes__", bytes),
    int: ("__int__", int), float: ("__float__", float), complex: ("__complex__", complex),
    operator.index: ("__index__", int), abs: ("__abs__", None), operator.abs: ("__abs__", None),
    operator.neg: ("__neg__", None), operator.pos: ("__pos__", None),
    operator.invert: ("__invert__", None), reversed: ("__reversed__", None),
    math.floor: ("__floor__", None), math.ceil: ("__ceil__", None),
    math.trunc: ("__trunc__", None), aiter: ("__aiter__", Returning), anext: ("__anext__", None),
}  # fmt: skip
_OF_REALS = (
    math.sqrt, math.exp, math.log, math.log2, math.log10, math.log1p, math.sin, math.cos,
    math.tanh, math.fabs, math.isnan, math.isinf, math.isfinite,
)  # fmt: skip


@simulates(*_UNARY)
def unary(frame: Frame, builtin: object, args: list[object], kwargs: Keywords = None) -> object:
    machine = frame.machine
    if len(args) == 1 and not kwargs:
        name, exact = _UNARY[builtin]
        method = python_method(frame, args[0], name)
        if builtin is str and machine.kind(type(args[0])).lookup(name) is object.__str__:
            method = python_method(frame, args[0], "__repr__")
        if builtin is operator.index and issubclass(type(args[0]), int):
            method = None
        if method is not None:
            if exact is None:
                return machine.call(frame, method, args)
            result = machine.invoke(frame, method, [value := args.pop()])
            if builtin is len and id(type(result)) not in SCALARS:
                result = machine.finish(unary(frame, operator.index, [result]))
            if type(result) is exact:
                return result
            cls: Any = Returning
            if builtin is float:  # its complaints name the class
                cls = type(type_name(value), (Returning,), {})
            return checked(frame, builtin, cls(result))
        if builtin is hash and type(args[0]) is tuple and leads_to(frame, args[0], "__hash__"):
            hashes = [machine.finish(unary(frame, hash, [value])) for value in args[0]]
            if all(type(number) is int for number in hashes):
                return hash(tuple(map(Returning, hashes)))
            args = [tuple(hashes)]  # a world that pretends does not know them all
    return machine.native(frame, builtin, args, kwargs)


@simulates(pow, round, range, *_OF_REALS)
def _numeric(frame: Frame, builtin: object, args: list[object], kwargs: Keywords) -> object:
    machine = frame.machine
    if builtin is pow or builtin is round:
        method = python_method(frame, args[0], f"__{builtin.__name__}__") if args else None
        if builtin is pow and len(args) == 2 and not kwargs:
            if method or python_method(frame, args[1], "__rpow__"):
                return binary(frame, operator.pow, *args)
        elif builtin is round and method and len(args) <= 2 and not kwargs:
            return machine.call(frame, method, args[:1] if args[-1] is None else args)
    elif len(args) <= (3 if builtin is range else 1):
        for value in args:
            if type(value) is not int and type(value) is not float:
                args = list(map(partial(_as_number, frame, builtin), args))
                break
    return machine.native(frame, builtin, args, kwargs)


def _as_number(frame: Frame, builtin: object, value: object) -> object:
    convert: object = operator.index if builtin is range else float
    if issubclass(type(value), int | float) or not python_method(frame, value, _UNARY[convert][0]):
        return value
    return unary(frame, convert, [value])


@simulates(format)
def format_value(
    frame: Frame, builtin: object, args: list[object], kwargs: Keywords = None
) -> object:
    machine = frame.machine
    spec = args[1] if len(args) == 2 else ""
    if 1 <= len(args) <= 2 and not kwargs and type(spec) is str:
        method = machine.kind(type(args[0])).lookup("__format__")
        if method is object.__format__ and not spec:
            return unary(frame, str, args[:1])
        if machine.inlines(method):
            result = machine.invoke(frame, method, [args[0], spec])
            return checked(frame, format, Returning(result))
    return machine.native(frame, builtin, args, kwargs)


def truth(frame: Frame, value: object, builtin: object = operator.truth) -> bool:
    """Whether `value` counts as true. The world hears of it as a call of `builtin`."""
    if id(type(value)) in SCALARS:
        return bool(value)
    machine = frame.machine
    kind = machine.kind(type(value))
    if not kind.is_builtin:
        method = kind.lookup("__bool__")
        if machine.inlines(method):
            result = machine.invoke(frame, method, [value])
            return result if type(result) is bool else checked(frame, bool, Returning(result))
        if method is NULL and machine.inlines(kind.lookup("__len__")):
            return bool(unary(frame, len, [value]))
    answer: bool = machine.native(frame, builtin, [value])
    return answer


@simulates(bool, operator.truth, operator.not_)
def _truth_builtin(frame: Frame, builtin: object, args: list[object], kwargs: Keywords) -> object:
    if len(args) != 1 or kwargs:
        return frame.machine.native(frame, builtin, args, kwargs)
    if builtin is operator.not_:
        return not truth(frame, args[0])
    value = args[0]
    if python_method(frame, value, "__bool__") or python_method(frame, value, "__len__"):
        return truth(frame, value)
    return frame.machine.native(frame, builtin, args)


_DEFAULT_MISSING = vars(collections.defaultdict)["__missing__"]
_FACTORY = vars(collections.defaultdict)["default_factory"]
_ITEM_METHODS = {
    operator.getitem: ("__getitem__", 2),
    operator.setitem: ("__setitem__", 3),
    operator.delitem: ("__delitem__", 2),
}


@simulates(*_ITEM_METHODS)
def item(frame: Frame, function: Any, args: list[Any], kwargs: Keywords = None) -> Any:
    """Get, set or delete `args[0][args[1]]`."""
    machine = frame.machine
    name, count = _ITEM_METHODS[function]
    if len(args) != count or kwargs:
        return run_native(frame, function, args, kwargs)  # CPython words the error
    container, key = args[:2]
    kind = machine.kind(type(container))
    method = kind.lookup(name)
    if machine.inlines(method):
        begun = machine.call(frame, method, args)
        return begun if name == "__getitem__" else then(begun, lambda result, error: None)
    if method is dict.__getitem__ and kind.cls is not dict and id(type(key)) in SCALARS:
        missing = kind.lookup("__missing__")
        factory = _FACTORY.__get__(container) if missing is _DEFAULT_MISSING else None
        entered = machine.inlines(missing) or machine.inlines(factory)
        if entered and not machine.native(frame, dict.__contains__, args[:]):
            if factory is None:
                return machine.call(frame, missing, args)
            value = machine.invoke(frame, factory, [])
            machine.finish(item(frame, operator.setitem, [container, key, value]))
            return value
    elif method is NULL and function is operator.getitem and is_class(container):
        hook = machine.kind(container).lookup("__class_getitem__")
        if type(hook) is classmethod and machine.inlines(hook.__func__):
            return machine.call(frame, hook.__func__, args)
    elif (
        type(container) is list or type(container) is tuple or type(container) is str
    ) and python_method(frame, key, "__index__"):
        args[1] = machine.finish(unary(frame, operator.index, [key]))
    del container  # `__setitem__` may count its references
    return machine.native(frame, function, args, kwargs)
