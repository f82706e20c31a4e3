"""Getting the report out of processes that are terminated."""

from __future__ import annotations

import _thread
import ctypes
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sot.collect.collector import lifetime_report
from sot.reporting.report import Report
from sot.simulator import this_thread

_GRACE_SECONDS = 1


def report_so_far(thread_state: dict[str, Any]) -> Report:
    """The process's report, with the call that a thread is in the middle of."""
    report, machine = lifetime_report(), thread_state.get("machine")
    while machine is not None:
        if machine.world.counts_for_process:
            report += machine.world.scope.close(machine.world, machine.instructions)
        machine = machine.outer
    return report


@contextmanager
def on_termination(deliver: Callable[[Report], object]) -> Iterator[Callable[[], object]]:
    """Call `deliver` if SIGTERM is about to end the process, and then let it.

    Yields a function after which the signal is passed over, so that a report can be finished.
    """
    main_thread, once = vars(this_thread), _thread.allocate_lock()

    def is_in_charge() -> bool:
        return signal.getsignal(signal.SIGTERM) is handle

    def handle(*_: object) -> None:
        # A program with a handler of its own may call the one that it replaced.
        if is_in_charge() and once.acquire(blocking=False):
            try:
                deliver(report_so_far(main_thread))
            finally:
                _terminate()

    def withdraw() -> None:
        if is_in_charge():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, handle)
        if os.name == "posix":
            os.register_at_fork(after_in_child=withdraw)
            _watch(is_in_charge, handle)
    try:
        yield once.acquire
    finally:
        withdraw()


def _terminate() -> None:
    # `signal.signal` serves only the main thread.
    set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    set_handler(("PyOS_setsig", ctypes.pythonapi))(signal.SIGTERM, None)
    signal.raise_signal(signal.SIGTERM)
    os._exit(128 + signal.SIGTERM)  # the signal is blocked, or this is a container's first process


def _watch(is_in_charge: Callable[[], bool], handle: Callable[[], None]) -> None:
    """No handler runs while the main thread hangs in a collective, but another thread can wake."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)

    def wait() -> None:
        with suppress(OSError):  # the program has closed every file
            while numbers := os.read(reading, 64):
                if signal.SIGTERM in numbers and is_in_charge():
                    time.sleep(_GRACE_SECONDS)
                    handle()

    def forget() -> None:
        current = signal.set_wakeup_fd(-1)
        if current != writing:
            signal.set_wakeup_fd(current)

    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=forget)
    _thread.start_new_thread(wait, ())
