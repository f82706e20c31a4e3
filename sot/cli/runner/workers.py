"""The workers that a block of code starts, for a gate that has no `sot run` around it."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import spawn
from pathlib import Path

from sot.cli.runner.endings import follow_exits, is_in_a_call, unfinished_calls
from sot.cli.runner.mailbox import Mailbox
from sot.collect.collector import PROCESS
from sot.engine.run import Run
from sot.reporting.report import Report, Tally
from sot.simulator import Machine, this_thread
from sot.tracing.assembly import BEFORE_REAL_RUNS
from sot.tracing.recording import recording

_FOR_LIFE = ExitStack()


class _Worker(Tally):
    """Posts a worker's report after each traced call, since a pool ends its workers by a signal.

    During a call it owes one, so that no way of dying hides a break.
    """

    decides_status = False

    def __init__(self, mailbox: Mailbox) -> None:
        super().__init__()
        self._mailbox, self._pid = mailbox, os.getpid()
        self._busy: set[int] = set()
        """The threads that are in a traced call."""
        self._lock = threading.RLock()
        PROCESS.witnesses.append(self)
        BEFORE_REAL_RUNS.append(self._begin)
        follow_exits(self)
        if is_in_a_call():
            self._begin()

    def _begin(self) -> None:
        if os.getpid() == self._pid:  # a fork of this worker is another
            with self._lock:
                self._busy.add(threading.get_ident())
                self._mailbox.promise()

    def add(self, report: Report) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            super().add(report)
            if not _goes_on(this_thread.machine, report):
                self._busy.discard(threading.get_ident())
            if not self._busy:
                self._post(self.report())

    def leave(self, ending: str) -> int:
        if os.getpid() == self._pid and self._busy == {threading.get_ident()}:
            self._post(self.report() + unfinished_calls(vars(this_thread)))
        return 0

    def stay(self) -> None:
        if self._busy:
            self._begin()

    def _post(self, report: Report) -> None:
        with suppress(Exception):  # it then still owes its report
            self._mailbox.post(report, ())


def _goes_on(machine: Machine | None, finished: Report) -> bool:
    """Whether the thread is in another call than the one that has `finished`."""
    while machine is not None:
        if isinstance(machine.world, Run) and machine.world.report is not finished:
            return True
        machine = machine.outer
    return False


class _Invitation:
    """Makes a worker of each process that is forked while this is open, or that unpickles it."""

    def __init__(self, mailbox: Mailbox) -> None:
        self.mailbox = mailbox
        self._data_for = spawn.get_preparation_data
        vars(spawn).update(get_preparation_data=self._with_this)
        _open.append(self)

    def close(self) -> None:
        _open.remove(self)
        if spawn.get_preparation_data == self._with_this:
            vars(spawn).update(get_preparation_data=self._data_for)

    def _with_this(self, name: str) -> dict[str, object]:
        data = self._data_for(name)
        return {**data, "sot.gate": self} if self in _open else data

    def __reduce__(self) -> tuple[object, ...]:
        self.mailbox.has_workers = True
        return _join, (self.mailbox.folder,)


_open: list[_Invitation] = []


def _join(folder: Path) -> None:
    _FOR_LIFE.enter_context(recording())  # so that every call is simulated
    _Worker(_Invitation(Mailbox(folder)).mailbox)


def _before_fork() -> None:
    for invitation in _open:
        invitation.mailbox.before_fork()


def _after_fork() -> None:
    for invitation in _open:
        invitation.mailbox.after_fork()
        _Worker(invitation.mailbox)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


@contextmanager
def following_workers(tally: Tally, program: str) -> Iterator[None]:
    """Adds to `tally` what the block's workers have traced, and which of them left no report."""
    chosen, pid = tempfile.tempdir, os.getpid()
    invitation = _Invitation(Mailbox())
    tempfile.tempdir = chosen  # which a new mailbox forgets
    try:
        yield
    finally:
        invitation.close()
        for report in invitation.mailbox.collect(program) if os.getpid() == pid else ():
            tally.add(report)
