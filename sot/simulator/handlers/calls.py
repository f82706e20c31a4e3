"""Making functions and calling them.

A callable takes two slots: itself and NULL in either order, or a method and then its `self`.
"""

from types import CellType, FunctionType
from typing import Any

from sot.decode import NULL
from sot.simulator import iteration
from sot.simulator.consumers import all_items, as_dict
from sot.simulator.frame import Frame
from sot.simulator.handlers.containers import take
from sot.simulator.handlers.objects import push
from sot.simulator.native import run_native
from sot.simulator.program import Stack, handler


@handler
def call(frame: Frame, stack: Stack, count: int, kwargs: Any = None) -> Frame | None:
    """(callable, args -- result)"""
    base = -count - 2
    args = stack[base:]
    del stack[base:]
    if args[0] is NULL:
        del args[0]
    elif args[1] is NULL:
        del args[1]
    # No variable holds a bound method, whose reference to its object a callee may count.
    begun = frame.machine.call(frame, args.pop(0), args, kwargs)
    if type(begun) is Frame:
        return begun
    stack.append(begun)
    return None


@handler
def call_kw(frame: Frame, stack: Stack, count: int) -> Frame | None:
    """(callable, args, the names of the last ones -- result)"""
    names = stack.pop()
    kwargs = dict(zip(names, stack[-len(names) :]))  # noqa: B905
    del stack[-len(names) :]
    return call(frame, stack, count - len(names), kwargs)


def _with_stars(function: Any, args: Any) -> object:
    return function(*args)


@handler
def call_ex(frame: Frame, stack: Stack, has_keywords: bool) -> Frame | None:
    """(callable, args, keywords or NULL if has_keywords -- result)"""
    kwargs = stack.pop() if has_keywords else NULL
    args, first, second = stack.pop(), stack.pop(), stack.pop()
    function = second if first is NULL else first
    if type(args) is not tuple:
        if not iteration.is_iterable(frame, args):
            run_native(frame, _with_stars, (function, args))  # fails before the call
        args = all_items(frame, args)
    if kwargs is NULL:
        kwargs = None
    elif type(kwargs) is not dict or id(kwargs) in frame.machine.tracked:
        kwargs = as_dict(frame, kwargs)
    return push(stack, frame.machine.call(frame, function, list(args), kwargs))


@handler
def call_super(frame: Frame, stack: Stack, has_arguments: bool) -> Frame | None:
    """(the global `super`, class, self -- what calling it gives)"""
    function, *args = take(stack, 3)
    return push(stack, frame.machine.call(frame, function, args if has_arguments else []))


@handler
def make_function(frame: Frame, stack: Stack, _: object) -> None:
    """(code -- function)"""
    code = stack[-1]
    # A closure can only be given now, so one that is needed is looked for below the code.
    closure: tuple[CellType, ...] | None = stack[-2] if code.co_freevars else None
    stack[-1] = FunctionType(code, frame.globals, None, None, closure)


@handler
def set_function_attribute(frame: Frame, stack: Stack, name: str) -> None:
    """(value, function -- function)"""
    value = stack.pop(-2)
    if name == "__annotations__":
        value = dict(zip(value[::2], value[1::2], strict=True))
    elif name == "__annotate__":
        value.__qualname__ = f"{stack[-1].__qualname__}.__annotate__"
    if name != "__closure__":
        setattr(stack[-1], name, value)
