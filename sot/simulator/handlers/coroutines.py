"""Generators, `yield from`, `await` and `async for`."""

from inspect import CO_COROUTINE, CO_ITERABLE_COROUTINE
from types import CoroutineType, GeneratorType

from sot.decode import NULL
from sot.simulator import iteration
from sot.simulator.attributes import get_attribute
from sot.simulator.callables import python_method
from sot.simulator.frame import SUSPEND, Frame
from sot.simulator.generators import AsyncItem, shell_for
from sot.simulator.native import run_instruction
from sot.simulator.operators import Returning
from sot.simulator.program import Stack, handler
from sot.simulator.thrown import Thrown


@handler
def return_generator(frame: Frame, stack: Stack, _: object) -> object:
    """( -- ) The caller gets the generator; this frame goes on when that is first resumed."""
    stack.append(shell_for(frame))
    return SUSPEND


@handler
def yield_value(frame: Frame, stack: Stack, _: object) -> object:
    """(value -- what is sent in)"""
    frame.suspended = True
    return SUSPEND


@handler
def async_gen_wrap(frame: Frame, stack: Stack, _: object) -> None:
    """(value -- item)"""
    stack[-1] = AsyncItem(stack[-1])


@handler
def send(frame: Frame, stack: Stack, end: int) -> int | None:
    """(receiver, value -- receiver, what it yields), or at its end (receiver, value -- result)"""
    value, machine = stack.pop(), frame.machine
    receiver = stack[-1]
    try:
        if value is None and machine.kind(type(receiver)).lookup("__next__") is not NULL:
            stack.append(machine.invoke(frame, next, [receiver]))
        else:
            method = machine.finish(get_attribute(frame, receiver, "send"))
            stack.append(machine.invoke(frame, method, [value]))
    except Thrown as thrown:
        if not thrown.matches(StopIteration):
            raise
        stack[-1] = thrown.error.value  # type: ignore[attr-defined]
        return end
    frame.delegate_exit = end
    return None


@handler
def end_send(frame: Frame, stack: Stack, _: object) -> None:
    """(receiver, result -- result)"""
    del stack[-2]


@handler
def cleanup_throw(frame: Frame, stack: Stack, _: object) -> None:
    """(receiver, last value, exception -- None, result)"""
    if not issubclass(type(stack[-1]), StopIteration):
        raise Thrown(stack.pop(), again=True)
    stack[-3:] = None, stack[-1].value


@handler
def get_yield_from_iter(frame: Frame, stack: Stack, _: object) -> None:
    """(iterable -- iterator)"""
    if type(stack[-1]) is CoroutineType:
        if not frame.code.co_flags & (CO_COROUTINE | CO_ITERABLE_COROUTINE):
            run_instruction(frame, stack[-1:], "GET_YIELD_FROM_ITER")
    elif type(stack[-1]) is not GeneratorType:
        stack[-1] = iteration.get_iterator(frame, stack[-1])


def _answered(frame: Frame, value: object, name: str) -> object:
    """`value`, with its special method `name` already run if that is written in Python."""
    method = python_method(frame, value, name)
    return value if method is None else Returning(frame.machine.invoke(frame, method, [value]))


@handler
def get_awaitable(frame: Frame, stack: Stack, origin: int) -> None:
    """(awaitable -- iterator)"""
    awaitable = _answered(frame, stack[-1], "__await__")
    stack[-1:] = run_instruction(frame, [awaitable], "GET_AWAITABLE", origin)


@handler
def get_aiter(frame: Frame, stack: Stack, _: object) -> None:
    """(iterable -- iterator)"""
    stack[-1:] = run_instruction(frame, [_answered(frame, stack[-1], "__aiter__")], "GET_AITER")


@handler
def get_anext(frame: Frame, stack: Stack, _: object) -> None:
    """(iterator -- iterator, awaitable)"""
    iterator = _answered(frame, stack[-1], "__anext__")
    stack.append(run_instruction(frame, [iterator], "GET_ANEXT", None, 1, 2)[1])


@handler
def end_async_for(frame: Frame, stack: Stack, _: object) -> None:
    """(iterator, exception -- )"""
    if not issubclass(type(stack[-1]), StopAsyncIteration):
        raise Thrown(stack.pop(), again=True)
    del stack[-2:]
    frame.machine.unwinding = 0
