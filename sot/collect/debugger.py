"""What a breakpoint without an action does. Imported on first use, because `pdb` is large."""

from __future__ import annotations

import ctypes
import os
import pdb
import sys
import threading
from bdb import BdbQuit
from itertools import islice
from types import CellType, FrameType, TracebackType

from sot.collect.events import Event
from sot.simulator import Frame
from sot.simulator.mirror import MIRRORED_FRAMES, real_frame, run_mirrored, whole_stack

_TERMINAL_DEBUGGERS = ("pdb", "ipdb", "pudb", "pdbp", "pdbr", "IPython", "_pytest")
_one_at_a_time = threading.RLock()


def stop(event: Event, innermost: Frame | None, users: Frame | None) -> None:
    """Show the event, then open the debugger that `breakpoint()` would, if someone can use it."""
    hook = _hook_name()
    with _one_at_a_time:
        print(event, file=sys.stderr, flush=True)
        if hook == "0" or (hook.partition(".")[0] in _TERMINAL_DEBUGGERS and not _has_terminal()):
            return
        if innermost is None:  # the frames are over, and only the traceback has their locals
            if _has_terminal() and event.exception and event.exception.__traceback__:
                pdb.post_mortem(event.exception.__traceback__)
        elif hook == "pdb.set_trace":
            _PausedPdb().examine(innermost, users or innermost)
        else:
            run_mirrored(users or innermost, breakpoint, ())


def _hook_name() -> str:
    hook = sys.breakpointhook
    if hook is not sys.__breakpointhook__:
        return f"{getattr(hook, '__module__', '')}.hook"
    chosen = not sys.flags.ignore_environment and os.environ.get("PYTHONBREAKPOINT")
    return chosen or "pdb.set_trace"


def _has_terminal() -> bool:
    try:
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            return False
    except (AttributeError, ValueError):  # missing or closed
        return False
    try:  # a background job that reads its terminal is suspended
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (AttributeError, OSError):  # there is no job control
        return True


class _PausedPdb(pdb.Pdb):
    """`pdb` on copies of the simulated frames. It sets no trace function, and shows no `sot`."""

    def examine(self, innermost: Frame, users: Frame) -> None:
        self.reset()
        self._copies: dict[Frame, FrameType] = {}
        copy = top = real_frame(innermost)
        for frame in islice(whole_stack(innermost), MIRRORED_FRAMES):
            if copy is not None:
                if isinstance(frame, Frame):
                    self._copies[frame] = copy
                self.botframe, copy = copy, copy.f_back
        self._first = self._copies.get(users)
        # Kept, because before Python 3.13 each read of `f_locals` undoes what was assigned.
        self._assigned = {f: (c.f_locals, dict(c.f_locals)) for f, c in self._copies.items()}
        self.interaction(top, None)
        if self.quitting:
            raise BdbQuit

    def get_stack(
        self, f: FrameType | None, t: TracebackType | None
    ) -> tuple[list[tuple[FrameType, int]], int]:
        stack, index = super().get_stack(f, t)
        return stack, next((i for i, (frame, _) in enumerate(stack) if frame is self._first), index)

    def postcmd(self, stop: bool, line: str) -> bool:
        for frame, (now, before) in self._assigned.items():
            for name, value in now.items():
                if name in before and before[name] is not value:
                    before[name] = value
                    _assign(frame, name, value)
                    _assign_in_copy(self._copies[frame])
        return super().postcmd(stop, line)

    def do_continue(self, arg: str) -> bool:
        """c(ontinue): go on with the traced call."""
        return True

    def do_quit(self, arg: str) -> bool:
        """q(uit): end the traced call with `BdbQuit`."""
        self.quitting = True
        return True

    def do_step(self, arg: str) -> None:
        """Simulated frames cannot be stepped."""
        self.error("simulated frames cannot be stepped; use sot.breakpoint_on('file.py:LINE')")

    do_c = do_cont = do_continue
    do_q = do_exit = do_EOF = do_quit
    do_s = do_n = do_next = do_r = do_return = do_unt = do_until = do_j = do_jump = do_step
    do_b = do_break = do_tbreak = do_step  # type: ignore[assignment]


def _assign(frame: Frame, name: str, value: object) -> None:
    names, code = frame.program.listing.slot_names, frame.code
    if name not in names:
        frame.names[name] = value
        return
    slot = names.index(name)
    if name in code.co_cellvars + code.co_freevars and type(frame.locals[slot]) is CellType:
        frame.locals[slot].cell_contents = value
    else:
        frame.locals[slot] = value


def _assign_in_copy(copy: FrameType) -> None:
    if hasattr(ctypes.pythonapi, "PyFrame_LocalsToFast"):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(copy), 0)
