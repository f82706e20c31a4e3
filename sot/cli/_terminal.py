"""Standard output and error that never raise, so that a command still does the rest of its work."""

from __future__ import annotations

import errno
import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Sink(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self.error: OSError | None = None
        self._file: io.FileIO | None = None
        try:
            # Any other file has only been given the number of a stream that was closed.
            if os.get_inheritable(descriptor):
                self._file = open(descriptor, "wb", buffering=0, closefd=False)  # noqa: SIM115
        except OSError:
            pass

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._file is not None and self._file.isatty()

    def fileno(self) -> int:
        return super().fileno() if self._file is None else self._file.fileno()

    def write(self, data: ReadableBuffer) -> int:
        try:
            if self._file is None:
                raise OSError(errno.EBADF, os.strerror(errno.EBADF))
            while (written := self._file.write(data)) is None:  # it is set not to block
                time.sleep(0.01)
        except OSError as error:
            self.error = self.error or error
            return memoryview(data).nbytes
        return written


class Terminal(io.TextIOWrapper):
    """A text stream on a file descriptor, which keeps a failed write in `failure` and goes on."""

    def __init__(self, descriptor: int) -> None:
        self._sink = _Sink(descriptor)
        encoding = getattr(sys.__stdout__ or sys.__stderr__, "encoding", None)
        buffer = io.BufferedWriter(self._sink)
        super().__init__(buffer, encoding, "backslashreplace", line_buffering=True)

    @property
    def failure(self) -> OSError | None:
        """Why text was lost. A reader that has had enough, like `head`, changes no verdict."""
        self.flush()
        return None if isinstance(self._sink.error, BrokenPipeError) else self._sink.error


@contextmanager
def guarded_streams() -> Iterator[None]:
    """If text is lost, the command exits with 2 once it is done."""
    real = sys.stdout, sys.stderr
    if real != (sys.__stdout__, sys.__stderr__):  # they are the caller's own
        yield
        return
    out, err = sys.stdout, sys.stderr = Terminal(1), Terminal(2)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = real
        if failure := out.failure or err.failure:
            print(f"Error: cannot write to the terminal: {failure.strerror}", file=err)
            raise SystemExit(2)
