"""The calls of one function that have been traced, and what is learnt from their differences."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from sot.errors.exceptions import SotErrorBase
from sot.errors.texts import TracedSource
from sot.records.coverage import UnexaminedArm
from sot.records.places import at
from sot.reporting.report import Report
from sot.simulator.thrown import ignoring
from sot.targets.recompiling import Fact, Forecast
from sot.tracing.guards.arms import Arms
from sot.tracing.guards.check import GONE, Check, Guard
from sot.tracing.guards.names import Signature
from sot.tracing.guards.recompiles import explain_changes, place_of
from sot.tracing.guards.run import GuardedRun
from sot.tracing.guards.state import differences

MAX_VALUES = 8
"""Past this many different values, or the compiler's limit, one input no longer causes a trace."""
MAX_VARIANTS = 24
"""Past this many traces, no input that has had three values does, nor state that has had two."""
MAX_TRACES = 48
"""Past this many, only every second, fourth, eighth... call that misses the guards is traced."""


def _outline(run: GuardedRun) -> Hashable:
    """Sums up the first graph. What follows a break can vary with data, and compiles apart."""
    segments = run.graph.graph.segments
    return len(segments[0].ops) if run.report.breaks and segments else run.report.ops


class Variants:
    def __init__(self, generation: int) -> None:
        self.generation = generation
        self.guards: list[tuple[Check, SotErrorBase | None]] = []
        """The latest first, each with the error that `strict` has for calls that pass it."""
        self.arms = Arms()
        self._lock = threading.RLock()
        self.waiting: tuple[GuardedRun, SotErrorBase | None] | None = None
        self._forecast: Forecast | None = None
        self._values: dict[Hashable, list[Any]] = defaultdict(list)
        self._loose: dict[Hashable, Fact] = {}
        self._written: dict[Hashable, set[Hashable]] = defaultdict(set)
        """By a run's number of ops, the libraries' state that it changes and then reads."""
        self._guards_state = False
        self._source = TracedSource()
        self.traces = self._skipped = 0

    def worth_tracing(self) -> bool:
        """For a call that missed the guards."""
        if self.traces > MAX_TRACES:
            self._skipped += 1
            if self._skipped & (self._skipped - 1):
                return False
        return True

    def changed_state(self, function: Any, args: Any, kwargs: Any) -> dict[Hashable, Any]:
        """For a call that missed the guards, the libraries' state that differs from a trace's."""
        with differences() as found:
            for check, _ in self.guards if self._guards_state else ():
                with ignoring(*GONE):
                    check(function, args, kwargs)
        return found

    def add(self, run: GuardedRun, function: Any, refusal: SotErrorBase | None) -> Report:
        """Learn from a finished trace. The first one waits until a second call needs it."""
        with self._lock:
            self.traces += 1
            if self._forecast is None and self.waiting is None:
                self.waiting = run, refusal
                return Report(compiles=1)
            self.prepare(function)
            return self._learn(run, function, refusal)

    def prepare(self, function: Any) -> Report:
        """Build the first trace's guard, if that is still to do."""
        with self._lock:
            if self.waiting is not None:
                (run, refusal), self.waiting = self.waiting, None
                self._learn(run, function, refusal)
            return Report()

    def _learn(self, run: GuardedRun, function: Any, refusal: SotErrorBase | None) -> Report:
        signature, written = Signature(function), self._written[run.report.ops]
        self._source.codes |= run.source.codes
        guard = Guard(run, signature, self._loose, written)
        self._guards_state |= bool(guard.state)
        self._forecast = forecast = self._forecast or Forecast(run.compilation.recompiling())
        if self._loosen(guard, max(MAX_VALUES, forecast.policy.limit or 0)):
            guard = Guard(run, signature, self._loose, written)
        self.guards = [(guard.check, refusal), *self.guards[:MAX_TRACES]]
        changes = forecast.call(guard.facts, _outline(run))
        if changes is None:
            return Report()
        compiler = run.target.compiler
        recompiles = explain_changes(changes, self._values, forecast, compiler, self._source)
        return Report(compiles=int(not forecast.gave_up), recompiles=recompiles)

    def _loosen(self, guard: Guard, kept: int) -> bool:
        before = len(self._loose)
        for key, fact in guard.facts.items():
            # Which experts of a mixture have a gradient has two values each, and never repeats.
            most = kept if self.traces <= MAX_VARIANTS else 1 if key in guard.state else 2
            values = self._values[key]
            if len(values) <= kept and fact.value not in values:
                values.append(fact.value)
            if len(values) > most:
                self._loose.setdefault(key, fact)
        return len(self._loose) > before

    def unexamined(self) -> list[UnexaminedArm]:
        """What native calls may have done that no trace saw."""
        by_site = {fact.site and id(fact.site[0]): fact for fact in reversed(self._loose.values())}
        advice = "keeps changing, so calls with new values ran natively: use every_call=True"
        return self.arms.unexamined() + [
            UnexaminedArm(
                **at(place_of(fact)), why=f"`{self._source.expression(fact.source)}` {advice}"
            )
            for fact in by_site.values()
        ]
