"""Building and unpacking containers."""

import operator
from typing import Any

from sot.decode import NULL
from sot.simulator import iteration
from sot.simulator.attributes import optional_attribute
from sot.simulator.callables import python_method
from sot.simulator.callbacks import consumable
from sot.simulator.frame import Frame
from sot.simulator.native import run_instruction, run_native, run_plain
from sot.simulator.operators import item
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
    stack.append(run_plain(frame, set, [take(stack, count)]))


def _dict_of(frame: Frame, keys: Any, values: Any) -> Any:
    return run_plain(frame, dict, [zip(keys, values, strict=True)])


@handler
def build_map(frame: Frame, stack: Stack, count: int) -> None:
    """(key, value, ... -- dict)"""
    flat = take(stack, 2 * count)
    stack.append(_dict_of(frame, flat[::2], flat[1::2]) if count else {})


@handler
def build_const_key_map(frame: Frame, stack: Stack, count: int) -> None:
    """(values, keys -- dict)"""
    keys = stack.pop()
    stack.append(_dict_of(frame, keys, take(stack, count)))


@handler
def build_slice(frame: Frame, stack: Stack, count: int) -> None:
    """(start, stop, step if count is 3 -- slice)"""
    stack.append(slice(*take(stack, count)))


@handler
def build_string(frame: Frame, stack: Stack, count: int) -> None:
    """(pieces -- text)"""
    stack.append("".join(take(stack, count)))


@handler
def list_to_tuple(frame: Frame, stack: Stack, _: Any) -> None:
    """(list -- tuple)"""
    stack[-1] = tuple(stack[-1])


@handler
def list_append(frame: Frame, stack: Stack, depth: int) -> None:
    """(list, ..., value -- list, ...)"""
    stack[-1 - depth].append(stack.pop())


@handler
def set_add(frame: Frame, stack: Stack, depth: int) -> None:
    """(set, ..., value -- set, ...)"""
    run_plain(frame, set.add, (stack[-1 - depth], stack.pop()))


@handler
def map_add(frame: Frame, stack: Stack, depth: int) -> None:
    """(dict, ..., key, value -- dict, ...)"""
    run_plain(frame, dict.__setitem__, (stack[-2 - depth], *take(stack, 2)))


def all_items(frame: Frame, iterable: Any) -> Any:
    """The items of `*iterable`, as a list or a tuple."""
    if type(iterable) is tuple:
        return iterable
    return frame.machine.native(frame, list, [consumable(frame, iterable)])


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
    # A frozenset is a constant display, whose order must come out as CPython's does.
    values = (
        iterable if type(iterable) is frozenset else frame.machine.invoke(frame, set, [iterable])
    )
    run_plain(frame, set.update, (stack[-depth], values))


def as_dict(frame: Frame, mapping: Any) -> Any:
    """The items of `**mapping` as a dict; anything that is no mapping comes back as it is."""
    machine = frame.machine
    if type(mapping) is dict:
        return (
            machine.native(frame, dict.copy, [mapping])
            if id(mapping) in machine.tracked
            else mapping
        )
    if (
        issubclass(type(mapping), dict)
        and machine.kind(type(mapping)).lookup("__iter__") is dict.__iter__
    ):
        return machine.native(frame, dict.copy, [mapping])
    if not python_method(frame, mapping, "__getitem__"):
        return mapping
    keys = optional_attribute(frame, mapping, "keys")
    if keys is NULL:
        return mapping
    names = all_items(frame, machine.invoke(frame, keys, []))
    values = [machine.finish(item(frame, operator.getitem, [mapping, name])) for name in names]
    return _dict_of(frame, names, values)


@handler
def dict_update(frame: Frame, stack: Stack, depth: int) -> None:
    """(dict, ..., mapping -- dict, ...)"""
    mapping = as_dict(frame, stack.pop())
    run_instruction(frame, [stack[-depth], mapping], "DICT_UPDATE", 1, 2)


def _with_both(function: Any, first: Any, second: Any) -> Any:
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
    if type(iterable) is tuple and len(iterable) == count:
        stack += iterable[::-1]
    else:
        stack += iteration.unpack(frame, iterable, count)


@handler
def unpack_ex(frame: Frame, stack: Stack, counts: tuple[int, int]) -> None:
    """(iterable -- the last items, a list of the middle ones, the first items)"""
    stack += iteration.unpack(frame, stack.pop(), *counts)
