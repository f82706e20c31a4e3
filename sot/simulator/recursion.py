"""Room on the host stack for the simulator's own frames.

A simulated call takes no host frame, but one made by native code or an operator takes several.
When those nest deeply, the recursion limit is raised by as much, and lowered again after.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_int

from sot.simulator.capi import c_function

_HIGHEST = 2**31 - 1
_lock = threading.RLock()
_borrowed = 0


def users_limit() -> int:
    with _lock:
        return sys.getrecursionlimit() - _borrowed


def set_users_limit(limit: int) -> None:
    with _lock:
        sys.setrecursionlimit(max(limit, min(limit + _borrowed, _HIGHEST)))


def borrow(frames: int) -> None:
    """Raise the limit by `frames`; a negative number gives them back."""
    global _borrowed
    with _lock:
        sys.setrecursionlimit(min(sys.getrecursionlimit() + frames, _HIGHEST))
        _borrowed += frames


def host_depth() -> int:
    depth, frame = 0, sys._getframe(1)
    while frame.f_back is not None:
        depth, frame = depth + 1, frame.f_back
    return depth


@contextmanager
def borrowed_depth(frames: int) -> Iterator[None]:
    """Room for `frames` more; the limit is left alone when there is room already."""
    if host_depth() + frames < sys.getrecursionlimit() // 2:
        yield
        return
    borrow(frames)
    try:
        yield
    finally:
        borrow(-frames)


def borrow_c_calls(calls: int) -> None:
    """Let this thread nest `calls` more calls in C; a negative number gives them back."""
    for _ in range(calls):
        c_function("Py_LeaveRecursiveCall", None)()
    for _ in range(-calls):
        c_function("Py_EnterRecursiveCall", c_int, c_char_p)(b"")
