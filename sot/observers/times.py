"""The observer that times each op and each break: `profile=True`."""

from __future__ import annotations

import gc
import os
from collections import deque
from collections.abc import Hashable
from time import perf_counter_ns
from typing import Any, NamedTuple

from sot.engine.protocols import Observer
from sot.engine.run import Run
from sot.engine.scopes import Scope, scopes_of
from sot.engine.sites import user_frame
from sot.graph.places import place_at
from sot.libraries.callees import Callee
from sot.libraries.values import reader_for
from sot.records.breaks import Break
from sot.records.places import Place, at
from sot.records.times import BREAK, CALL, MAX_SPANS, UNCOMPILED, BreakTime, OpTime, Spans
from sot.simulator import Frame, Keywords, Machine, Route
from sot.simulator.trees import Walker
from sot.targets.model import RecordOp

_OBJECTS_PER_OP = 32
_TREES = Walker(derived=(tuple, list, dict), dataclasses=True, depth=8, scalars=False)
"""A transform takes and returns whole trees of arrays, like a model's gradients."""


class _Stopwatch:
    """Times the native call in its `with` block, less the simulated code and calls inside it."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._outer = machine, machine.clock
        self._stops = self._stopped = self._started = 0

    def __enter__(self) -> None:
        if self._outer:
            self._outer.stop()
        self._machine.clock = self
        self._started = perf_counter_ns()

    def __exit__(self, *_: object) -> None:
        self._machine.clock = self._outer
        if self._outer:
            self._outer.resume()

    def stop(self) -> None:
        if not self._stops:
            self._stopped = perf_counter_ns()
        self._stops += 1

    def resume(self) -> None:
        self._stops -= 1
        if not self._stops:
            self._started += perf_counter_ns() - self._stopped

    def read(self) -> int:
        return perf_counter_ns() - self._started


class _Breaking(NamedTuple):
    """An instruction that has broken the graph, and whose call is still running."""

    frame: Frame
    at: int
    rule: str
    place: Place


class _Times:
    """Those of one scope. They become records only at its end."""

    def __init__(self) -> None:
        self.ops: dict[tuple[Place, str, str, str], list[int]] = {}
        self.breaks: dict[tuple[Place, str], list[int]] = {}
        self.spans: deque[tuple[str, str, str, int]] = deque(maxlen=MAX_SPANS - 1)


def _add(sums: dict[Any, list[int]], key: Hashable, count: int, nanoseconds: int) -> None:
    entry = sums.setdefault(key, [0, 0])
    entry[0] += count
    entry[1] += nanoseconds


def _collect_if_due() -> None:
    """Make Python collect the simulator's garbage now, rather than on an op's clock."""
    if 0 <= gc.get_threshold()[0] - gc.get_count()[0] < _OBJECTS_PER_OP:
        _ = [set[int]() for _ in range(_OBJECTS_PER_OP + 1)]


def _label(place: Place) -> str:
    return f"{os.path.basename(place.file)}:{place.line}"


class Times(Observer):
    """Times ops, and the calls that break. It comes first, so that its clock is next to them."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._breaking: _Breaking | None = None
        self._graph_name = (-1, "")
        self._times: dict[Scope, _Times] = {}
        self._places: dict[tuple[int, int], tuple[object, Place, str]] = {}

    def around_op(self, callee: Callee, route: Route) -> Route:
        def timed(frame: Frame, function: object, args: list[object], kwargs: Keywords) -> object:
            _collect_if_due()
            with _Stopwatch(frame.machine):
                return route(frame, function, args, kwargs)

        return timed

    def around_record(self, record: RecordOp) -> RecordOp:
        run = self.run

        def read_clock_and_record(
            callee: Callee,
            writes: bool,
            frame: Frame,
            args: list[object],
            kwargs: Keywords,
            result: object,
        ) -> None:
            clock = frame.machine.clock
            taken, ops = clock.read() if type(clock) is _Stopwatch else 0, run.graph.ops
            waited = run.safely(frame, self._wait, args, result)
            record(callee, writes, frame, args, kwargs, result)
            if waited is not None:
                array, device, waiting = waited
                made = array if run.graph.ops > ops else None
                run.safely(frame, self._count_op, frame, callee.name, made, device, taken + waiting)

        return read_clock_and_record

    def _wait(self, args: list[object], result: object) -> tuple[object, str, int] | None:
        """The op's first array, the device that is still at work, and the time spent waiting."""
        arrays = self._arrays_in(result) or self._arrays_in(args)
        device, waiting = "", 0
        for array in arrays:
            adapter = self.run.arrays.adapter_of(array)
            assert adapter is not None
            reader = reader_for(adapter.name)
            device = reader.queued_on(array) or device
            if reader.is_asynchronous:
                started = perf_counter_ns()
                reader.wait(array)
                waiting += perf_counter_ns() - started
        return (arrays[0], device, waiting) if arrays else None

    def _arrays_in(self, tree: object) -> list[object]:
        adapter_of = self.run.arrays.adapter_of
        return [tree] if adapter_of(tree) else [*filter(adapter_of, _TREES.leaves(tree))]

    def _count_op(self, frame: Frame, name: str, made: Any, device: str, taken: int) -> None:
        site = user_frame(frame) or frame
        key = id(site.code), site.at
        if key not in self._places:
            place = place_at(site.code, site.at)
            self._places[key] = site.code, place, _label(place)
        _, place, label = self._places[key]
        value = None if made is None else self.run.graph.value_of(made)
        breaking = self._break_under_way(frame)
        if breaking is not None:
            graph = BREAK
        elif frame.context.eager_only or (value and value.op and value.op.eager):
            graph = UNCOMPILED
        else:
            if self._graph_name[0] != self.run.graph.cuts:
                self._graph_name = self.run.graph.cuts, f"{place.function} ({label})"
            graph = self._graph_name[1]
        for times in self._times_of(frame):
            _add(times.ops, (place, name, graph, device), 1, taken)
            times.spans.append((name, graph, label, taken))
            if breaking is not None:
                _add(times.breaks, (breaking.place, breaking.rule), 0, taken)

    def _times_of(self, frame: Frame) -> list[_Times]:
        known = self._times
        return [known.get(s) or known.setdefault(s, _Times()) for s in scopes_of(frame.context)]

    def on_break(self, found: Break, frame: Frame) -> None:
        place = Place(file=found.file, line=found.line, function=found.function)
        self._breaking = _Breaking(frame, frame.at, found.rule, place)
        for times in self._times_of(frame):
            _add(times.breaks, (place, found.rule), 1, 0)

    def _break_under_way(self, frame: Frame) -> _Breaking | None:
        found = self._breaking
        if found and (found.frame.at != found.at or found.frame not in frame.callers()):
            self._breaking = None
        return self._breaking

    def around_native(self, route: Route) -> Route:
        def timed(frame: Frame, function: Any, args: list[object], kwargs: Keywords) -> object:
            breaking = self._breaking and self._break_under_way(frame)
            if not breaking:
                return route(frame, function, args, kwargs)
            stopwatch = _Stopwatch(frame.machine)
            with stopwatch:
                result = route(frame, function, args, kwargs)
                taken = stopwatch.read()
            for times in self._times_of(frame):
                _add(times.breaks, (breaking.place, breaking.rule), 0, taken)
                times.spans.append((breaking.rule, BREAK, _label(breaking.place), taken))
            return result

        return timed

    def on_scope_end(self, scope: Scope, error: BaseException | None) -> None:
        times, note = self._times.pop(scope, None) or _Times(), scope.findings.tally.note
        self._breaking = None
        for (place, op, graph, device), (count, total) in times.ops.items():
            sums: dict[str, Any] = {"count": count, "nanoseconds": total}
            note("op_times", OpTime(**at(place), **sums, op=op, graph=graph, queued_on=device))
        for (place, rule), (count, total) in times.breaks.items():
            note("break_times", BreakTime(**at(place), count=count, nanoseconds=total, rule=rule))
        # Even with no ops, since this is what marks a report as profiled.
        note("spans", Spans(process=os.getpid(), spans=((CALL, CALL, "", 0), *times.spans)))
