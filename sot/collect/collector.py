"""Where reports accumulate: one collector for each traced function, and one for the process."""

from __future__ import annotations

import itertools
import threading
import weakref

from sot.reporting.report import Report, Tally

# Re-entrant, because a finalizer or a signal handler may call traced code.
_lock = threading.RLock()
_collectors: weakref.WeakSet[Collector] = weakref.WeakSet()


class Collector:
    def __init__(self) -> None:
        self.native_calls = itertools.count()
        """Advanced once by each call that passes the guards. That is atomic, and takes no lock."""
        self.generation = 0
        """Increased by `reset`, after which no earlier trace may vouch for a call."""
        self._counted = 0
        self._tally = Tally()
        with _lock:
            _collectors.add(self)

    def add(self, report: Report) -> None:
        with _lock:
            self._tally.add(report)

    def report(self) -> Report:
        with _lock:
            for collector in list(_collectors) if self is PROCESS else [self]:
                collector._count_native_calls()
            return self._tally.report()

    def clear(self) -> None:
        with _lock:
            self._count_native_calls()
            self._tally = Tally()
            self.generation += 1

    def _count_native_calls(self) -> None:
        with _lock:
            reading = next(self.native_calls)  # which is itself no call
            calls, self._counted = reading - self._counted, reading + 1
            self._tally.totals["calls"] += calls
            PROCESS._tally.totals["calls"] += calls

    __del__ = _count_native_calls


PROCESS = Collector()


def reset() -> None:
    """Forget all that has been traced. Breakpoints stay."""
    with _lock:
        for collector in [*_collectors, PROCESS]:
            collector.clear()
