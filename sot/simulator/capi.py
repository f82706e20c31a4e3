"""The few functions of CPython's public C API that have no counterpart in Python."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def c_function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    # A prototype of our own: those of `ctypes.pythonapi` are shared with the user's program.
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))
