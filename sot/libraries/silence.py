"""Silences warnings in one thread: those from a trial on made-up data are not the user's."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from sot.simulator.thrown import ignoring


class _InThisThread(threading.local):
    """Passes for a filter's pattern. `warnings.catch_warnings` would silence every thread."""

    match: Callable[[str], object] = ().__contains__


@contextlib.contextmanager
def no_warnings() -> Iterator[None]:
    pattern = _InThisThread()
    pattern.match = lambda text: True
    entry = "ignore", pattern, Warning, None, 0
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        with ignoring(ValueError):  # another thread has reset the filters
            filters.remove(entry)
