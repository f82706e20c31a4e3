"""Builtins that call back into Python, given arguments that lead back into the simulator."""

from __future__ import annotations

import bisect
import collections
import contextvars
import functools
import itertools
import math
import operator
import re
from types import GeneratorType
from typing import Any

from sot.decode import NULL
from sot.simulator.callables import python_method, simulates
from sot.simulator.frame import Frame
from sot.simulator.iteration import (
    callback,
    get_iterator,
    is_iterable,
    items,
    iterates_in_python,
    reenter,
)
from sot.simulator.kinds import CONTAINERS, SCALARS
from sot.simulator.machine import this_thread
from sot.simulator.native import Keywords, run_native
from sot.simulator.operators import truth
from sot.simulator.unwinding import as_thrown


class _Iterable:
    """An iterable written in Python, for native code to consume."""

    def __init__(self, iterable: Any) -> None:
        self.iterable = iterable

    def __iter__(self) -> Any:
        machine = this_thread.machine
        if machine is None or machine.top is None:
            return iter(self.iterable)
        try:
            iterator = get_iterator(machine.top, self.iterable)
        except BaseException as error:
            as_thrown(machine.top, error).deliver()
        return _Iterator(iterator) if python_method(machine.top, iterator, "__next__") else iterator

    def __length_hint__(self) -> Any:
        hint = operator.length_hint(self.iterable, -1)
        return NotImplemented if hint < 0 else hint


class _Iterator:
    def __init__(self, iterator: Any) -> None:
        self.iterator = iterator

    def __iter__(self) -> _Iterator:
        return self

    def __next__(self) -> Any:
        return reenter(next, self.iterator)


def consumable(frame: Frame, value: Any) -> object:
    # Builtins read the items of their own subclasses directly, whatever `__iter__` says.
    if iterates_in_python(frame, value) and not issubclass(type(value), set | frozenset):
        return _Iterable(value)
    return value


class _Ordered:
    """A sort key whose comparison, and the truth of its result, the simulator gets to see."""

    def __init__(self, value: Any, compare: object) -> None:
        self.value, self.compare = value, compare

    def _holds(self, asked: Any, other: object) -> object:
        pair = [self.value, other.value if type(other) is _Ordered else other]
        if asked is not self.compare:  # reflected, because the other key is a plain one
            pair.reverse()
        return reenter(operator.truth, reenter(self.compare, *pair))

    def __lt__(self, other: Any) -> object:
        return self._holds(operator.lt, other)

    def __gt__(self, other: Any) -> object:
        return self._holds(operator.gt, other)


def _is_plain(value: Any) -> bool:
    cls = type(value)
    return id(cls) in SCALARS or (cls is tuple and SCALARS.issuperset(map(id, map(type, value))))


def _ordering_key(key: Any, compare: object, value: object) -> object:
    if key is not None:
        value = reenter(key, value)
    return value if _is_plain(value) else _Ordered(value, compare)


def ordered_by(key: object) -> object:
    """What the user's key function gave, from what the one in its place gives."""
    return key.value if type(key) is _Ordered else key


_ORDERINGS = ("__lt__", "__gt__")


@simulates(sorted, list.sort, min, max)
def _ordering(frame: Frame, builtin: Any, args: list[object], kwargs: Keywords) -> object:
    key = (kwargs or {}).get("key")
    values = args[0] if len(args) == 1 else args
    if values is args:  # several arrays given to `min` or `max` are one op to a compiler
        direct = not any(python_method(frame, v, name) for v in args for name in _ORDERINGS)
    else:
        direct = (type(values) is list or type(values) is tuple) and all(map(_is_plain, values))
    if direct and key is None:
        return frame.machine.native(frame, builtin, args, kwargs)
    if len(args) == 1 and builtin is not list.sort:
        args = [consumable(frame, values)]
    compare = operator.gt if builtin is max else operator.lt
    kwargs = {**(kwargs or {}), "key": functools.partial(_ordering_key, key, compare)}
    return frame.machine.native(frame, builtin, args, kwargs)


@simulates(any, all)
def _any_or_all(frame: Frame, builtin: Any, args: list[object], kwargs: Keywords) -> object:
    if len(args) != 1 or kwargs or not is_iterable(frame, args[0]):
        return frame.machine.native(frame, builtin, args, kwargs)
    decisive = builtin is any
    frame.decisive = decisive if type(args[0]) is GeneratorType else None
    try:
        for value in items(frame, args[0]):
            if truth(frame, value) is decisive:
                return decisive
        return not decisive
    finally:
        frame.decisive = None


def _predicate(function: Any, value: object) -> object:
    return reenter(operator.truth, value if function is None else reenter(function, value))


def _consumed_later(iterable: Any) -> object:
    machine = this_thread.machine
    if machine is None or machine.top is None:
        return iterable
    cls, simulated = type(iterable), consumable(machine.top, iterable)
    if id(cls) in CONTAINERS:
        is_of_note = cls is list and id(iterable) in machine.tracked
    else:
        is_of_note = simulated is iterable and machine.kind(cls).lookup("__next__") is NULL
    if is_of_note and machine.is_real:
        return reenter(iter, iterable)  # so that the world hears of it
    return simulated


_BISECTS = (bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right)
# Which positional arguments of a builtin are iterables (i), iterables of iterables (n),
# functions (f) or predicates (p). A final * repeats the letter before it.
_SIGNATURES: dict[object, str] = {
    **dict.fromkeys([list, tuple, set, frozenset, enumerate, collections.deque], "i"),
    **dict.fromkeys([math.fsum, itertools.islice, itertools.cycle, itertools.pairwise], "i"),
    **dict.fromkeys([itertools.permutations, itertools.combinations], "i"),
    **dict.fromkeys([zip, itertools.chain, itertools.zip_longest, itertools.product], "i*"),
    **dict.fromkeys([list.extend, set.update, str.join, collections.deque.extend], "-i"),
    **dict.fromkeys([map, itertools.starmap], "fi*"),
    **dict.fromkeys([filter, itertools.filterfalse], "pi"),
    **dict.fromkeys([itertools.takewhile, itertools.dropwhile], "pi"),
    **dict.fromkeys([itertools.accumulate, itertools.groupby], "if"),
    **dict.fromkeys([re.Pattern.sub, re.Pattern.subn, contextvars.Context.run], "-f"),
    **dict.fromkeys(_BISECTS, "-"),
    functools.reduce: "fi",
    functools.cmp_to_key: "f",
    vars(itertools.chain)["from_iterable"]: "-n",
}
_FUNCTION_KEYWORDS: dict[object, str] = {
    **dict.fromkeys([*_BISECTS, itertools.groupby], "key"),
    **dict.fromkeys([re.Pattern.sub, re.Pattern.subn], "repl"),
    itertools.accumulate: "func",
}
ITERATING = tuple(builtin for builtin, roles in _SIGNATURES.items() if "i" in roles)


def roles_of(builtin: Any, count: int) -> str:
    """The letters for a call with `count` positional arguments."""
    roles = _SIGNATURES[builtin]
    return roles[:-1].ljust(count, roles[-2]) if roles[-1] == "*" else roles


@simulates(*_SIGNATURES)
def _higher_order(frame: Frame, builtin: Any, args: list[object], kwargs: Keywords) -> object:
    for index, (role, value) in enumerate(zip(roles_of(builtin, len(args)), args, strict=False)):
        if role == "i":
            args[index] = consumable(frame, value)
        elif role == "f":
            args[index] = callback(value)
        elif role == "p" and (callable(value) or (value is None and "filter" in builtin.__name__)):
            args[index] = functools.partial(_predicate, value)
        elif role == "n":
            args[index] = run_native(frame, map, (_consumed_later, _consumed_later(value)))
    if kwargs and (name := _FUNCTION_KEYWORDS.get(builtin, "")) in kwargs:
        kwargs = {**kwargs, name: callback(kwargs[name])}
    return frame.machine.native(frame, builtin, args, kwargs)
