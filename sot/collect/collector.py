"""Where reports accumulate: one collector for each traced function, and one for the process."""

from __future__ import annotations

import itertools
import threading
import weakref

from sot.records.coverage import UnexaminedArm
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
        self.unexamined: list[UnexaminedArm] = []
        """Arms that no trace has taken. They are reported once calls have run natively."""
        self.witnesses: list[Tally] = []
        """These get all that is added too, and `reset` does not empty them."""
        self._counted = 0
        self._ran_natively = False
        self._tally = Tally()
        with _lock:
            _collectors.add(self)

    def add(self, report: Report) -> None:
        with _lock:
            for tally in (self._tally, *self.witnesses):
                tally.add(report)

    def report(self) -> Report:
        with _lock:
            collectors = list(_collectors) if self is PROCESS else [self]
            arms = [arm for collector in collectors for arm in collector._catch_up()]
            report = self._tally.report()
        return report + Report(unexamined=arms) if arms else report

    def clear(self) -> None:
        with _lock:
            self._catch_up()
            self._tally, self.unexamined, self._ran_natively = Tally(), [], False
            self.generation += 1

    def _catch_up(self) -> list[UnexaminedArm]:
        """Count the native calls made since the last time, and return the arms they may take."""
        with _lock:
            reading = next(self.native_calls)  # which is itself no call
            calls, self._counted = reading - self._counted, reading + 1
            self._tally.totals["calls"] += calls
            PROCESS._tally.totals["calls"] += calls
            self._ran_natively |= calls > 0
            return self.unexamined if self._ran_natively else []

    def __del__(self) -> None:
        with _lock:
            for arm in self._catch_up():
                PROCESS._tally.note("unexamined", arm)


PROCESS = Collector()
_forgotten: Tally | None = None


def remember_across_resets() -> None:
    """From now on, `lifetime_report` also has what `reset` forgets."""
    global _forgotten
    _forgotten = Tally()


def lifetime_report() -> Report:
    with _lock:
        report = PROCESS.report()
        return _forgotten.report() + report if _forgotten and _forgotten.totals["calls"] else report


def reset() -> None:
    """Forget all that has been traced. Breakpoints stay."""
    with _lock:
        if _forgotten is not None:
            _forgotten.add(PROCESS.report())
        for collector in [*_collectors, PROCESS]:
            collector.clear()
