"""What a frame of CPython's own tells of the call that has made it."""

import gc
import signal
import weakref
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR, CO_VARARGS, CO_VARKEYWORDS
from itertools import islice, pairwise
from types import CellType, FrameType, FunctionType, MethodType
from typing import Any

from sot.decode import NULL
from sot.simulator.stubs import is_scaffold, variables_of

RESUMABLE = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
_STARRED = CO_VARARGS | CO_VARKEYWORDS


def arguments_of(real: FrameType) -> tuple[list[Any], dict[str, Any]]:
    """What its parameters hold now, with NULL for those that it has deleted."""
    code = real.f_code
    has_any = code.co_argcount + code.co_kwonlyargcount or code.co_flags & _STARRED
    variables, names = variables_of(real) if has_any else {}, iter(code.co_varnames)
    args = [variables.get(name, NULL) for name in islice(names, code.co_argcount)]
    kwargs = {name: variables.get(name, NULL) for name in islice(names, code.co_kwonlyargcount)}
    if code.co_flags & CO_VARARGS:
        args += rest if type(rest := variables.get(next(names))) is tuple else (NULL, NULL)
    if code.co_flags & CO_VARKEYWORDS and type(named := variables.get(next(names))) is dict:
        kwargs |= named
    return args, kwargs


def function_like(real: FrameType) -> FunctionType:
    """A frame does not tell its function, so this is a new one with a copy of the closure."""
    code, variables = real.f_code, variables_of(real)
    cells = (CellType(variables[n]) if n in variables else CellType() for n in code.co_freevars)
    return FunctionType(code, real.f_globals, closure=tuple(cells))


def handles_a_signal(real: FrameType, interrupted: FrameType | None) -> bool:
    """Whether it was given a signal's number and then a frame, as Python gives a handler."""
    code = real.f_code
    for second, (number, place) in enumerate(pairwise(arguments_of(real)[0]), 1):
        if number is NULL or (issubclass(type(number), int) and 0 < number < signal.NSIG):
            if type(place) is FrameType:
                return True
            # It has dropped the frame, or walked off the stack. Its caller is then the evidence.
            if interrupted and (place is NULL or (place is None and "f_back" in code.co_names)):
                is_foreign = is_scaffold(interrupted) and "-packages" not in code.co_filename
                if is_foreign or "frame" in "".join(code.co_varnames[second : second + 1]):
                    return True
    return False


def comes_unasked(real: FrameType) -> bool:
    """Whether it runs only because a signal or the garbage collector has come by."""
    code = real.f_code
    hooks = (hook.__func__ if type(hook) is MethodType else hook for hook in gc.callbacks)
    if code.co_name == "__del__" or any(
        type(hook) is FunctionType and hook.__code__ is code for hook in hooks
    ):
        return True
    if code.co_flags & RESUMABLE or is_scaffold(real):
        return False
    return handles_a_signal(real, real.f_back) or any(
        issubclass(type(value), weakref.ref) and weakref.ref.__call__(value) is None
        for value in arguments_of(real)[0]
    )
