"""State that an array library keeps, like a tensor's `.grad` or a global setting.

Ops change it unseen, so what a run reads may be the run's own doing, as `.grad` is after
`backward()`. A guard would then never pass. That shows at the next trace: its call began with
another value than the one that it went on to read.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from sot.simulator.thrown import is_asynchronous


class _Thread(threading.local):
    differences: dict[Hashable, Any] | None = None


_thread = _Thread()


def answer(question: Callable[..., Any], *args: object) -> Any:
    """A refusal is an answer too: a sparse tensor has no strides."""
    try:
        return question(*args)
    except Exception as error:
        if is_asynchronous(error):
            raise
        return type(error).__name__


@contextmanager
def differences() -> Iterator[dict[Hashable, Any]]:
    """In here guards pass over the state that they find changed, and list its present values."""
    found: dict[Hashable, Any] = {}
    _thread.differences = found
    try:
        yield found
    finally:
        _thread.differences = None


def is_listed(key: Hashable, value: Any) -> bool:
    """What a guard asks before it fails for such state."""
    if _thread.differences is not None:
        _thread.differences[key] = value
    return _thread.differences is not None
