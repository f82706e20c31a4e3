"""How the user's exceptions travel through the simulator without mixing with its faults."""

import signal
from ctypes import py_object
from typing import NoReturn

from sot.simulator.capi import c_function

# Natively these are plain fields, which a subclass's `__setattr__` never hears of.
_CONTEXT = vars(BaseException)["__context__"]
TRACEBACK = vars(BaseException)["__traceback__"]

set_handled = c_function("PyErr_SetHandledException", None, py_object)
"""Set this thread's `sys.exception()`, so that native callees and `raise` see the truth."""


class Thrown(BaseException):
    """Carries the user's exception. Anything else that a handler raises is a fault in `sot`."""

    def __init__(self, error: BaseException, again: bool = False, at: int | None = None) -> None:
        self.error = error
        self.at = at
        """Where the frame counts as having stopped, if not at the instruction that raised."""
        self.again = again
        """Raised again in the same frame, which adds no line to the traceback."""

    def matches(self, kind: type[BaseException]) -> bool:
        return issubclass(type(self.error), kind)

    def deliver(self) -> NoReturn:
        """Raise the user's exception for real, as it is."""
        error = self.error
        context = _CONTEXT.__get__(error)
        try:
            raise error
        except BaseException:
            _CONTEXT.__set__(error, context)
            raise
        finally:
            del self, error, context


def raised(error: BaseException) -> Thrown:
    """A new exception of the user's, chained to the one being handled."""
    try:
        raise error
    except BaseException:
        return Thrown(error)
    finally:
        del error  # its traceback holds this frame


def is_asynchronous(error: BaseException) -> bool:
    """Whether an exception that surfaced in the simulator could have surfaced anywhere."""
    if not isinstance(error, Exception) or isinstance(error, RecursionError | MemoryError):
        return True
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {id(getattr(handler, "__code__", None)) for handler in handlers}
    entry = error.__traceback__
    while entry is not None and id(entry.tb_frame.f_code) not in codes:
        entry = entry.tb_next
    return entry is not None
