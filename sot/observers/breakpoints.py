"""Firing breakpoints: the event is built, and the run stands still while it is dealt with."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from attrs import evolve

from sot.collect.breakpoints import Breakpoint
from sot.collect.events import Event, Instruction, StackFrame
from sot.engine.run import Run
from sot.engine.sites import user_frame
from sot.graph import Graph
from sot.graph.places import place_at
from sot.libraries.adapter import library_of
from sot.records.places import at
from sot.records.statistics import BreakpointHit
from sot.simulator import Frame, Thrown, this_thread


class PausableRun(Run):
    interrupted = False
    """Whether the run's exception is not the program's, but that of an action or the debugger."""
    fired_earlier: Counter[Hashable] | None = None
    """Shared by runs that replay one call, so that the events they have in common fire once."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._met: Counter[Hashable] = Counter()

    def is_replay(self, event: Hashable) -> bool:
        if self.fired_earlier is None:
            return False
        self._met[event] += 1
        earlier = self.fired_earlier[event]
        self.fired_earlier[event] = max(earlier, self._met[event])
        return self._met[event] <= earlier


class _Thread(threading.local):
    paused = False
    """Whether this thread is in an action, the debugger or a handler of the log."""


state = _Thread()


def paused(frame: Frame | None, action: Callable[..., object], *args: Any) -> None:
    """Run code that is no part of the traced program. What it raises goes to the run's caller.

    Traced code that it calls has a run of its own, in which nothing fires.
    """
    if state.paused:
        return
    machine = this_thread.machine
    try:
        this_thread.machine, state.paused = None, True
        action(*args)
    except BaseException as error:
        failure = error.error if type(error) is Thrown else error
        if frame is None:
            raise failure from failure.__cause__
        if isinstance(frame.machine.world, PausableRun):
            frame.machine.world.interrupted = True
        raise frame.machine.abort(failure) from None
    finally:
        this_thread.machine, state.paused = machine, False
        failure = None  # type: ignore[assignment]  # its traceback holds this frame


def fire(
    run: PausableRun, frame: Frame | None, matching: Sequence[Breakpoint], **what: Any
) -> None:
    """Give an event, of which `what` are the particulars, to the breakpoints that match it."""
    is_over = frame is not None and frame.machine.fatal is not None
    if not is_over and not run.is_replay((what["place"], what["summary"])):
        paused(frame, _fire, run, frame, matching, what)


def _fire(run: Run, frame: Frame | None, matching: Sequence[Breakpoint], what: Any) -> None:
    users = frame and (frame if what["kind"] == "line" else user_frame(frame))
    callers = frame.callers() if frame else ()
    simulated = [caller for caller in callers if library_of(caller.code.co_filename) != "sot"]
    stack = {f: StackFrame(place_at(f.code, f.at), _variables(f)) for f in simulated[::-1]}
    event = Event(
        **what,
        stack=tuple(stack.values()),
        locals=stack[users].locals if users in stack else {},
        instruction=_instruction(frame) if frame else None,
        graph=_so_far(run.graph.graph),
    )
    stops = False
    for handle in matching:
        if handle.fires(event):
            hit = BreakpointHit(**at(event.place), breakpoint=handle.condition.name)
            run.note(frame, "breakpoints", hit)
            if handle.action is None:
                stops = True
            else:
                handle.action(event)
    if stops:
        from sot.collect.debugger import stop

        stop(event, frame, users)


def _so_far(graph: Graph) -> Graph:
    """A copy that later ops do not join. Only the last segment can still change."""
    last = [evolve(segment, ops=segment.ops.copy()) for segment in graph.segments[-1:]]
    return evolve(
        graph,
        segments=graph.segments[:-1] + last,
        results=graph.results.copy(),
        replay_steps=graph.replay_steps.copy(),
        gaps=graph.gaps.copy(),
    )


def _instruction(frame: Frame) -> Instruction:
    return Instruction(frame.program.listing.opname(frame.at), 2 * frame.at)


def _variables(frame: Frame) -> dict[str, Any]:
    return (frame.names if type(frame.names) is dict else {}) | frame.variables()
