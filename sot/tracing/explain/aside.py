"""Symbolic paths beside a run: for code that `trace` cannot enter, or `explain` must let run."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from sot.simulator import Frame, Keywords, Machine, enter, this_thread
from sot.targets.events import Call
from sot.targets.rules import Rule
from sot.tracing.explain.run import PathStopped, SymbolicRun, ends_only_the_path, frame_aside
from sot.tracing.run import Run

_BUDGET = 20_000


class _Aside(SymbolicRun):
    """One symbolic path that tells a real run of its breaks, and of nothing else."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.options, {}, {})
        self.target, self.compilation, self.is_aimed = run.target, run.compilation, True
        self.graph = run.graph
        self.symbols.light = self._is_ahead = True
        self._run = run

    def broke(self, rule: Rule, call: Call) -> None:
        if rule.on:  # a rule of the target's; inference here is too weak to blame an op
            self._run.broke(rule, call)

    def note(self, frame: Frame | None, table: str, record: Any) -> None:
        pass

    def fell_back(self, frame: Frame | None, function: Any, why: Exception) -> None:
        assert this_thread.machine is not None
        raise this_thread.machine.abort(PathStopped())

    def finished(self, instructions: int, error: BaseException | None) -> None:
        self.overlay.close()

    def discard(self) -> None:
        """Its parts refer to each other, and would hold the user's arrays until a collection."""
        parts = [vars(self.overlay), vars(self.symbols), vars(self)]
        self.__dict__ = {"options": self.options}  # for the generators that it left unfinished
        for part in parts:
            part.clear()


def examine(run: Run, frame: Frame, function: Any, args: list[Any], kwargs: Keywords) -> None:
    """Report to `run` the breaks of a call that `frame` could make, without making it."""
    if run.recording and not frame.context.eager_only:
        named = kwargs and dict(kwargs)
        _follow(run, frame, lambda top: top.machine.invoke(top, function, list(args), named))


def has_effects(run: Run, frame: Frame, action: Callable[[Callable[..., Any]], Any]) -> bool:
    """Whether the calls that `action` makes, through the function it is given, change anything."""

    def act(top: Frame) -> None:
        def call(function: Any, *args: Any) -> Any:
            begin = enter if type(function) is FunctionType else top.machine.call
            return top.machine.finish(begin(top, function, list(args), None))

        top.context = top.context.with_eager_only(True)
        action(call)

    return _follow(run, frame, act)


def _follow(run: Run, frame: Frame, action: Callable[[Frame], Any]) -> bool:
    """Says whether the path would have written to an older object, printed or the like."""
    aside = _Aside(run)
    machine = Machine(aside, _BUDGET)
    machine.top = frame_aside(machine, frame)
    try:
        machine.run(action, machine.top)
    except BaseException as error:
        if aside.interrupted or not ends_only_the_path(error):
            raise
    finally:
        changes = aside.skipped > 0 or aside.is_silenced or aside.overlay.has_writes()
        aside.discard()
    return changes
