"""What is traced during a block of code, whatever was traced before it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from sot.collect.breakpoints import ACTIVE
from sot.collect.collector import PROCESS
from sot.reporting.report import Report, Tally


@contextmanager
def recording() -> Iterator[Tally]:
    """Every call in the block is simulated: one that passed the guards would show no breaks."""
    tally, lock, add = Tally(), threading.RLock(), PROCESS.add

    def add_to_both(report: Report) -> None:
        with lock:
            tally.add(report)
        add(report)

    ACTIVE.append(tally)
    try:
        with mock.patch.object(PROCESS, "add", add_to_both):
            yield tally
    finally:
        ACTIVE.remove(tally)
