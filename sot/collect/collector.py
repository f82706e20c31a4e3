"""Where reports accumulate: one collector for each traced function, and one for the process."""

from __future__ import annotations

import threading
import weakref

from sot.reporting.report import Report, Tally

# Re-entrant, because a finalizer or a signal handler may call traced code.
_lock = threading.RLock()
_collectors: weakref.WeakSet[Collector] = weakref.WeakSet()


class Collector:
    def __init__(self) -> None:
        self._tally = Tally()
        with _lock:
            _collectors.add(self)

    def add(self, report: Report) -> None:
        with _lock:
            self._tally.add(report)

    def report(self) -> Report:
        with _lock:
            return self._tally.report()

    def clear(self) -> None:
        self._tally = Tally()


PROCESS = Collector()


def reset() -> None:
    """Forget all that has been traced."""
    with _lock:
        for collector in list(_collectors):
            collector.clear()
