"""Jumps, loops and returning."""

from typing import Any

from sot.decode import NULL
from sot.simulator import iteration
from sot.simulator.frame import RETURN, Frame
from sot.simulator.handlers.objects import is_true
from sot.simulator.program import Stack, handler

# Iterators whose next item runs no other code.
_SAMPLES: tuple[Any, ...] = ([], (), range(0), "", "é")
_SIMPLE_ITERATORS = frozenset(id(type(iter(sample))) for sample in _SAMPLES)


@handler
def jump(frame: Frame, stack: Stack, target: int) -> int:
    """( -- )"""
    return target


@handler
def branch(frame: Frame, stack: Stack, targets: tuple[int, int]) -> int:
    """(condition -- )"""
    condition = stack.pop()
    if condition is True:
        return targets[0]
    if condition is False:
        return targets[1]
    return targets[not is_true(frame, condition)]


@handler
def branch_on_none(frame: Frame, stack: Stack, targets: tuple[int, int]) -> int:
    """(value -- )"""
    return targets[stack.pop() is not None]


@handler
def branch_or_pop(frame: Frame, stack: Stack, arg: tuple[int, int, bool]) -> int:
    """(condition -- condition if its truth is the one that keeps it)"""
    answer = is_true(frame, stack[-1])
    if answer is not arg[2]:
        del stack[-1]
    return arg[not answer]


@handler
def get_iter(frame: Frame, stack: Stack, _: object) -> None:
    """(iterable -- iterator)"""
    stack.append(iteration.get_iterator(frame, stack.pop()))


@handler
def for_iter(frame: Frame, stack: Stack, end: int) -> int | None:
    """(iterator -- iterator, item), or at the end (iterator -- )"""
    iterator = stack[-1]
    if id(type(iterator)) in _SIMPLE_ITERATORS:
        value = next(iterator, NULL)
    else:
        value = iteration.next_item(frame, iterator)
    if value is NULL:
        del stack[-1]
        return end
    stack.append(value)
    return None


@handler
def return_value(frame: Frame, stack: Stack, _: object) -> object:
    """(result -- )"""
    return RETURN
