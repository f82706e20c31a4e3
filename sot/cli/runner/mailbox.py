"""The folder in which workers leave their reports, and that shows which of them did not."""

from __future__ import annotations

import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sot.records.coverage import Fallback
from sot.reporting.report import Report

_PATIENCE_SECONDS = 3


class Mailbox:
    """A folder through which workers send their reports to the main process.

    A worker's entries are named `<token>.<kind>`.
    `owed` is made before it traces anything, and goes once its `json` is there. So no way of dying
    hides a break, and a worker that traces nothing owes nothing. `alive` is there from a fork to
    its end. All but reports are folders, which take no descriptor to make.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or _new_folder()
        self.has_workers = False
        self._token = self._next_token = os.urandom(8).hex()
        self._owes = False
        self._reports: list[Report] = []
        self._lost = 0
        # A worker that cannot make an entry removes `intact`, and sets what its forks share.
        self._alarm = mmap.mmap(-1, 1)
        if folder is None:
            self.open()

    def open(self) -> None:
        with suppress(OSError):
            self.folder.mkdir(0o700, exist_ok=True)
            (self.folder / "intact").mkdir()

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def before_fork(self) -> None:
        self.has_workers, self._next_token = True, os.urandom(8).hex()
        with suppress(OSError):
            (self.folder / f"{self._next_token}.alive").mkdir()

    def after_fork(self) -> None:
        self._token, self._owes = f"{self._next_token}-{os.getpid()}", False
        with suppress(OSError):
            (self.folder / f"{self._next_token}.alive").rename(self._entry("alive"))

    def promise(self) -> None:
        if not self._owes:
            self._owes = True
            try:
                self._entry("owed").mkdir(exist_ok=True)
            except OSError:
                self._alarm[0] = 1
                with suppress(OSError):
                    (self.folder / "intact").rmdir()

    def post(self, report: Report, found: Iterable[int]) -> None:
        """`found` has the numbers of the choices that the worker came upon."""
        with suppress(OSError):  # what is owed then stays so
            if report.calls and self.folder.is_dir():
                self.promise()
                report.save(self._entry("json"))
                for number in found:
                    (self.folder / f"{number}.found").mkdir(exist_ok=True)
            self._entry("owed").rmdir()
            self._owes = False
        with suppress(OSError):
            self._entry("alive").rmdir()

    def await_workers(self) -> None:
        """Give a moment to those that nothing has waited for, as after a double fork."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while any(map(_is_alive, self._entries("alive"))) and time.monotonic() < deadline:
            time.sleep(0.01)

    def found(self) -> list[int]:
        return [int(entry.stem) for entry in self._entries("found")]

    def collect(self, program: str) -> list[Report]:
        """Empty it. The last report says so if some are missing."""
        self._lost += len(self._entries("owed"))
        for file in self._entries("json"):
            try:
                self._reports.append(Report.load(file))
            except (OSError, ValueError):
                self._lost += 1
        if self._alarm[0] or (self.has_workers and not os.path.isdir(self.folder / "intact")):
            self._lost = max(self._lost, 1)
        self.remove()
        missing = Fallback(
            file=program,
            line=0,
            count=self._lost,
            error="FallbackError",
            message="a worker left no report: it was killed, is still running, or could not"
            " write to the temporary folder",
        )
        return [*self._reports, Report(fallbacks=[missing])] if self._lost else self._reports

    def _entry(self, kind: str) -> Path:
        return self.folder / f"{self._token}.{kind}"

    def _entries(self, kind: str) -> list[Path]:
        return sorted(self.folder.glob(f"*.{kind}"))


def _new_folder() -> Path:
    try:
        return Path(tempfile.mkdtemp(prefix="sot-"))
    except OSError:  # which matters only to a program with workers
        return Path(os.devnull, "sot")
    finally:
        tempfile.tempdir = None  # the program may yet set TMPDIR


def _is_alive(entry: Path) -> bool:
    _, _, pid = entry.stem.partition("-")
    try:
        if pid:  # or else it has only just been forked
            os.kill(int(pid), 0)
    except OSError:
        return False
    return True
