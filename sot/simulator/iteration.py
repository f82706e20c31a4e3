"""The iteration protocol, with its fallbacks, and what is built on it: `in` and unpacking."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

from sot.decode import NULL
from sot.simulator.callables import python_method, simulates
from sot.simulator.frame import Frame
from sot.simulator.machine import this_thread
from sot.simulator.native import Keywords, run_instruction, run_native
from sot.simulator.operators import Returning, binary, truth
from sot.simulator.thrown import Thrown
from sot.simulator.unwinding import as_thrown


def reenter(function: Any, /, *args: object, **kwargs: object) -> object:
    """Call `function` for native code: simulated during a run, natively after it."""
    machine = this_thread.machine
    if machine is None or machine.top is None:
        return function(*args, **kwargs)
    try:
        return machine.invoke(machine.top, function, list(args), kwargs)
    except BaseException as error:
        as_thrown(machine.top, error).deliver()


def callback(function: object) -> Any:
    """`function`, for native code to call. It holds no run, and pickles by reference."""
    return functools.partial(reenter, function) if callable(function) else function


class _Indexed:
    """Lets CPython's own sequence iterator call a `__getitem__` that is simulated."""

    def __init__(self, sequence: object) -> None:
        self.sequence = sequence

    def __getitem__(self, index: int) -> object:
        return reenter(operator.getitem, self.sequence, index)


def _is_indexed(frame: Frame, value: object) -> bool:
    kind = frame.machine.kind(type(value))
    return (
        kind.lookup("__iter__") is NULL
        and python_method(frame, value, "__getitem__") is not None
        and not issubclass(kind.cls, dict)
    )


def iterates_in_python(frame: Frame, value: object) -> bool:
    return not frame.machine.kind(type(value)).is_builtin and bool(
        python_method(frame, value, "__iter__") or _is_indexed(frame, value)
    )


def is_iterable(frame: Frame, value: object) -> bool:
    kind = frame.machine.kind(type(value))
    return kind.lookup("__iter__") is not NULL or kind.lookup("__getitem__") is not NULL


def get_iterator(frame: Frame, value: Any) -> Any:
    method = python_method(frame, value, "__iter__")
    if method is not None:
        iterator = frame.machine.invoke(frame, method, [value])
        iterator = run_native(frame, iter, [Returning(iterator)])
        if frame.machine.is_real or python_method(frame, iterator, "__next__"):
            return iterator
        value = iterator  # advancing it is a write, for a world that pretends to prevent
    elif _is_indexed(frame, value):
        return iter(_Indexed(value))
    return frame.machine.native(frame, iter, [value])


def next_item(frame: Frame, iterator: object) -> Any:
    """The next item of an iterator from `get_iterator`, or NULL at its end."""
    method = python_method(frame, iterator, "__next__")
    if method is None:
        return run_native(frame, next, (iterator, NULL))
    try:
        return frame.machine.invoke(frame, method, [iterator])
    except Thrown as thrown:
        if not thrown.matches(StopIteration):
            raise
        frame.machine.unwinding = 0
    return NULL


def items(frame: Frame, iterable: Any) -> Iterator[Any]:
    iterator = get_iterator(frame, iterable)
    while (value := next_item(frame, iterator)) is not NULL:
        yield value


@simulates(iter)
def _iter(frame: Frame, builtin: object, args: list[object], kwargs: Keywords) -> object:
    # An iterator that the user holds must be CPython's own, over the user's own sequence.
    if len(args) == 1 and not kwargs and python_method(frame, args[0], "__iter__"):
        return get_iterator(frame, args[0])
    if len(args) == 2:
        args[0] = callback(args[0])
    return frame.machine.native(frame, builtin, args, kwargs)


@simulates(next)
def _next(frame: Frame, builtin: object, args: list[object], kwargs: Keywords) -> object:
    method = python_method(frame, args[0], "__next__") if 1 <= len(args) <= 2 else None
    if method is None or kwargs:
        return frame.machine.native(frame, builtin, args, kwargs)
    if len(args) == 1:
        return frame.machine.call(frame, method, args)
    value = next_item(frame, args[0])
    return args[1] if value is NULL else value


@simulates(operator.contains)
def contains(frame: Frame, function: object, args: list[object], kwargs: Keywords = None) -> Any:
    machine = frame.machine
    if len(args) == 2 and not kwargs:
        container, wanted = args
        method = machine.kind(type(container)).lookup("__contains__")
        if machine.inlines(method):
            return truth(frame, machine.invoke(frame, method, args))
        plain = type(container) is list or type(container) is tuple
        if (method is NULL and iterates_in_python(frame, container)) or (
            plain and python_method(frame, wanted, "__eq__")
        ):
            return next(_places_of(frame, container, wanted), None) is not None
    return machine.native(frame, function, args, kwargs)


def _places_of(frame: Frame, container: object, wanted: object) -> Iterator[int]:
    for index, value in enumerate(items(frame, container)):
        if value is wanted or truth(frame, binary(frame, operator.eq, value, wanted)):
            yield index


@simulates(list.index, list.count, list.remove, tuple.index, tuple.count)
def _search(frame: Frame, method: Any, args: list[object], kwargs: Keywords) -> object:
    plain = len(args) == 2 and not kwargs and type(args[0]) is method.__objclass__
    if not (plain and python_method(frame, args[1], "__eq__")):
        return frame.machine.native(frame, method, args, kwargs)
    container, wanted = args
    places = _places_of(frame, container, wanted)
    if method.__name__ == "count":
        return len(list(places))
    index = next(places, None)
    if index is None:  # CPython words the error
        return run_native(frame, method, (type(container)(), wanted))
    if method is not list.remove:
        return index
    return frame.machine.native(frame, operator.delitem, [container, slice(index, index + 1)])


def unpack(
    frame: Frame, iterable: object, before: int, after: int | None = None
) -> tuple[Any, ...]:
    """The values to push for `a, b = iterable`, or with `after` for `a, *b, c = iterable`."""
    source = iterable
    if is_iterable(frame, iterable):
        iterator = get_iterator(frame, iterable)
        source = []
        while after is not None or len(source) <= before:
            value = next_item(frame, iterator)
            if value is NULL:
                break
            source.append(value)
        if after is None and len(source) == before:
            return tuple(reversed(source))
        if after is not None and len(source) >= before + after:
            end = len(source) - after
            return tuple(reversed([*source[:before], source[before:end], *source[end:]]))
        builtin = type(iterable) is list or type(iterable) is tuple or type(iterable) is dict
        source = iterable if builtin else iter(source)
    # CPython words the error.
    if after is None:
        return run_instruction(frame, [source], "UNPACK_SEQUENCE", before, 1, before)
    return run_instruction(frame, [source], "UNPACK_EX", before | after << 8, 1, before + after + 1)
