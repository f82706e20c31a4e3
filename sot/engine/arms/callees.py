"""What a call that the real frame makes will enter."""

from types import CellType, FunctionType, MethodType

from sot.simulator import Frame
from sot.simulator.frame import cell_contents
from sot.simulator.kinds import is_class


def is_entered(frame: Frame, function: object) -> bool:
    """Whether a call begins a frame, which takes over the marks of its arguments."""
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is FunctionType:
        # A library's closures have a route, which enters them.
        return frame.machine.inlines(function) or _is_inner(function)
    method = frame.machine.kind(type(function)).lookup("__call__")
    return type(method) is FunctionType and not is_class(function)


def _is_inner(function: FunctionType) -> bool:
    """Whether it is defined inside another, and does not stand in for one by taking its name."""
    return "<locals>" in function.__qualname__ == function.__code__.co_qualname


def wraps(frame: Frame, wrapper: object, function: FunctionType) -> bool:
    """Whether `wrapper`, or a method that calling it runs, has `function` in its closure."""
    kind = frame.machine.kind(type(wrapper))
    inner = wrapper.__func__ if type(wrapper) is MethodType else wrapper
    for candidate in (inner, kind.lookup("__call__"), kind.lookup("forward")):
        cells: tuple[CellType, ...] = (
            type(candidate) is FunctionType and candidate.__closure__
        ) or ()
        if any(cell_contents(cell) is function for cell in cells):
            return True
    return False
