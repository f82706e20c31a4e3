"""Building and unpacking containers."""

import importlib
from typing import Any

from sot.decode import NULL
from sot.simulator import iteration
from sot.simulator.attributes import optional_attribute
from sot.simulator.consumers import all_items, as_dict, dict_of, store_keys
from sot.simulator.frame import Frame
from sot.simulator.native import run_instruction, run_native, run_plain
from sot.simulator.program import Stack, handler


def take(stack: Stack, count: int) -> list[Any]:
    """Pop `count` values, keeping their order."""
    start = len(stack) - count
    values = stack[start:]
    del stack[start:]
    return values


@handler
def build_tuple(frame: Frame, stack: Stack, count: int) -> None:
    """(values -- tuple)"""
    stack.append(tuple(take(stack, count)))


@handler
def build_list(frame: Frame, stack: Stack, count: int) -> None:
    """(values -- list)"""
    stack.append(take(stack, count))


@handler
def build_set(frame: Frame, stack: Stack, count: int) -> None:
    """(values -- set)"""
    values = take(stack, count)
    stack.append(store_keys(frame, values, set, [values]))


@handler
def build_map(frame: Frame, stack: Stack, count: int) -> None:
    """(key, value, ... -- dict)"""
    flat = take(stack, 2 * count) if count else []
    stack.append(dict_of(frame, flat[::2], flat[1::2]) if count else {})


@handler
def build_const_key_map(frame: Frame, stack: Stack, count: int) -> None:
    """(values, keys -- dict)"""
    keys = stack.pop()
    stack.append(dict_of(frame, keys, take(stack, count)))


@handler
def build_slice(frame: Frame, stack: Stack, count: int) -> None:
    """(start, stop, step if count is 3 -- slice)"""
    stack.append(slice(*take(stack, count)))


@handler
def build_string(frame: Frame, stack: Stack, count: int) -> None:
    """(pieces -- text)"""
    pieces = take(stack, count)
    if frame.machine.is_real or all(type(piece) is str for piece in pieces):
        stack.append("".join(pieces))
    else:
        stack.append(frame.machine.native(frame, str.join, ["", pieces]))


@handler
def build_interpolation(frame: Frame, stack: Stack, form: tuple[bool, str | None]) -> None:
    """(value, its source, spec if it has one -- interpolation)"""
    spec = stack.pop() if form[0] else ""
    cls = importlib.import_module("string.templatelib").Interpolation
    stack.append(cls(*take(stack, 2), form[1], spec))


@handler
def list_to_tuple(frame: Frame, stack: Stack, _: object) -> None:
    """(list -- tuple)"""
    stack[-1] = tuple(stack[-1])


@handler
def list_append(frame: Frame, stack: Stack, depth: int) -> None:
    """(list, ..., value -- list, ...)"""
    stack[-1 - depth].append(stack.pop())


@handler
def set_add(frame: Frame, stack: Stack, depth: int) -> None:
    """(set, ..., value -- set, ...)"""
    store_keys(frame, stack[-1:], set.add, [stack[-1 - depth], stack.pop()])


@handler
def map_add(frame: Frame, stack: Stack, depth: int) -> None:
    """(dict, ..., key, value -- dict, ...)"""
    value, key = stack.pop(), stack.pop()
    if type(key) is str or type(key) is int:
        run_plain(frame, dict.__setitem__, (stack[-depth], key, value))
    else:
        store_keys(frame, (key,), dict.__setitem__, [stack[-depth], key, value])


@handler
def list_extend(frame: Frame, stack: Stack, depth: int) -> None:
    """(list, ..., iterable -- list, ...)"""
    iterable = stack.pop()
    if iteration.is_iterable(frame, iterable):
        stack[-depth] += all_items(frame, iterable)
    else:
        run_instruction(frame, [stack[-depth], iterable], "LIST_EXTEND", 1, 2)


@handler
def set_update(frame: Frame, stack: Stack, depth: int) -> None:
    """(set, ..., iterable -- set, ...)"""
    iterable = stack.pop()
    cls: Any = type(iterable)
    # The order of the result depends on whether CPython merges a table or adds item by item.
    if cls is set or cls is dict:
        tracked = id(iterable) in frame.machine.tracked
        values = frame.machine.native(frame, cls.copy, [iterable]) if tracked else iterable
    else:
        values = iterable if issubclass(cls, set | frozenset) else all_items(frame, iterable)
    keys = values if type(values) is list or type(values) is tuple else ()  # a table has its hashes
    store_keys(frame, keys, set.update, [stack[-depth], values])


@handler
def dict_update(frame: Frame, stack: Stack, depth: int) -> None:
    """(dict, ..., mapping -- dict, ...)"""
    mapping = as_dict(frame, stack.pop())
    run_instruction(frame, [stack[-depth], mapping], "DICT_UPDATE", 1, 2)


def _with_both(function: Any, first: Any, second: Any) -> object:
    return function(**first, **second)


@handler
def dict_merge(frame: Frame, stack: Stack, depth: int) -> None:
    """(callable, args, keywords, mapping -- callable, args, keywords)"""
    mapping = as_dict(frame, stack.pop())
    keywords = stack[-depth]
    if type(mapping) is not dict and optional_attribute(frame, mapping, "keys") is not NULL:
        mapping = frame.machine.native(frame, dict, [mapping])
    if type(mapping) is dict and (not keywords or keywords.keys().isdisjoint(mapping)):
        keywords.update(mapping)
        return
    function = stack[-depth - 2] if stack[-depth - 2] is not NULL else stack[-depth - 3]
    run_native(frame, _with_both, (function, keywords, mapping))  # fails before the call


@handler
def unpack_sequence(frame: Frame, stack: Stack, count: int) -> None:
    """(iterable -- its items, the first on top)"""
    iterable = stack.pop()
    is_plain = type(iterable) is tuple and id(iterable) not in frame.machine.tracked
    if is_plain and len(iterable) == count:
        stack += iterable[::-1]
    else:
        stack += iteration.unpack(frame, iterable, count)


@handler
def unpack_ex(frame: Frame, stack: Stack, counts: tuple[int, int]) -> None:
    """(iterable -- the last items, a list of the middle ones, the first items)"""
    stack += iteration.unpack(frame, stack.pop(), *counts)
