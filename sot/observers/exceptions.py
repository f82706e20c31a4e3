"""A run that also tells the collector, the breakpoints and the log what happens in it."""

from __future__ import annotations

import sys
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any

from attrs import evolve, fields_dict

from sot.collect.breakpoints import ACTIVE, ENVIRONMENT, active_breakpoints
from sot.collect.collector import Collector
from sot.collect.log import CALLS, FINDINGS, LOG
from sot.engine.run import Context, Scope
from sot.engine.sites import definition_of, user_frame, user_place
from sot.errors.captured import SotCapturedExceptionFactory
from sot.errors.exceptions import BreakGraphError, FallbackError, InnerError, SotErrorBase
from sot.errors.texts import TracedSource
from sot.graph import Graph
from sot.graph.places import short_name
from sot.libraries.adapter import library_of
from sot.observers import raised, stepping
from sot.observers.breakpoints import PausableRun, fire, paused
from sot.records.coverage import Fallback
from sot.records.exceptions import Raised
from sot.records.places import Place, at
from sot.records.statistics import FunctionOps
from sot.reporting.report import Report
from sot.reporting.text import counted
from sot.simulator import Frame, Keywords
from sot.simulator.program import Program
from sot.targets.events import Call
from sot.targets.rule import Rule

_MAX_IN_FLIGHT = 1000


class ObservedRun(PausableRun):
    always_simulate = False
    """Whether the code did something that it does only when simulated, like `psdb.in_sot()`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        ENVIRONMENT.follow()
        LOG.follow()
        super().__init__(*args, **kwargs)
        self.source = TracedSource()
        self._exceptions: dict[Hashable, Raised] = {}
        self._in_flight: dict[tuple[int, int], Raised] = {}
        """The records of the latest exceptions, by the ids of the exception and its class."""
        self._last_group: Raised | None = None
        self._left: dict[Collector, Raised] = {}
        """For each inner traced function, the record of the latest exception that left it."""
        self._first_ops: dict[Scope, int] = {}

    def call(self, function: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
        if LOG.level:
            named = type(function) is FunctionType or type(function) is MethodType
            name = (function if named else type(function)).__qualname__
            paused(None, LOG.write, FINDINGS, f"call {name}")
        return super().call(function, args, kwargs)

    def program_for(self, code: CodeType) -> Program:
        self.source.codes[id(code)] = code
        program = super().program_for(code)
        if (ACTIVE or LOG.level) and stepping.is_wanted(code):
            return stepping.stepped(program)
        return program

    def broke(self, rule: Rule, call: Call) -> None:
        super().broke(rule, call)
        found = self.latest_break
        if found is not None and (ACTIVE or LOG.level):
            classes = [type(found.reason), BreakGraphError]
            classes += [type(caller.reason) for caller in found.callers]
            self._tell(
                call.frame,
                FINDINGS,
                classes,
                lambda: {"reason": found.reason},
                kind="break",
                summary=f"{type(found.reason).__name__}: {found.message}",
                place=Place(**{name: getattr(found, name) for name in fields_dict(Place)}),
            )

    def fell_back(self, frame: Frame | None, function: Any, why: SotErrorBase) -> None:
        super().fell_back(frame, function, why)
        if ACTIVE or LOG.level:
            code = (function or self.fell_back).__code__
            self._tell_error(frame, why, user_place(frame) if frame else definition_of(code))

    def raised(self, frame: Frame, error: BaseException) -> None:
        super().raised(frame, error)
        identity = id(error), id(type(error))
        if error is sys.exception() and identity in self._in_flight:
            return  # passed on by its handler, as in `raise error` or a `contextmanager`
        self.safely(frame, self._record, frame, error, identity)
        if ACTIVE or LOG.level >= CALLS:
            classes: list[type] = [SotCapturedExceptionFactory.get(type(error))]
            # The refusals of `strict` are about events that have fired already.
            if not issubclass(type(error), BreakGraphError | FallbackError):
                classes.append(type(error))
            name, message = raised.full_name(type(error)), raised.excerpt(error)
            self._tell(
                frame,
                CALLS,
                classes,
                lambda: {"exception": SotCapturedExceptionFactory.create(error)},
                kind="exception",
                summary=f"{name}: {message}" if message else name,
                place=user_place(frame),
            )

    def _record(self, frame: Frame, error: BaseException, identity: tuple[int, int]) -> None:
        (failed, op), self.failed_op = self.failed_op, (0, "")
        op, site = op if failed == id(error) else "", user_frame(frame) or frame
        name = raised.full_name(type(error))
        key = site.code.co_filename, site.line, id(frame.code), frame.at, name
        record = self._exceptions.get(key)
        if record is None:
            record = self._exceptions[key] = raised.describe(frame, error, op, self.source)
        gpu = raised.gpu_error(error, record.routine)
        if gpu is not None:
            record = raised.describe(frame, error, op, self.source, gpu)
        if issubclass(type(error), BaseExceptionGroup):
            self._last_group = record
        self._in_flight.pop(identity, None)
        self._in_flight[identity] = record
        if len(self._in_flight) > _MAX_IN_FLIGHT:
            del self._in_flight[next(iter(self._in_flight))]
        self.note(frame, "exceptions", record)

    def enter_scope(self, frame: Frame, collector: Collector) -> tuple[Context, Scope]:
        context, scope = super().enter_scope(frame, collector)
        self._first_ops[scope] = self.graph.ops
        return context, scope

    def leave_scope(self, scope: Scope, instructions: int, error: BaseException | None) -> Report:
        tally = scope.findings.tally
        record = self._in_flight.get((id(error), id(type(error))))
        if record is None and issubclass(type(error), BaseExceptionGroup):
            record = self._last_group  # what `except*` leaves of a group is a new object
        if record is not None and error is not None and type(error) is not GeneratorExit:
            self._note_unhandled(scope, record, error)
        kept = min(self.graph.ops, self.options.max_ops) - self._first_ops.pop(scope, 0)
        for function in _ops_by_function(self.graph.graph, max(kept, 0)):
            tally.note("functions", function)
        return super().leave_scope(scope, instructions, error)

    def _note_unhandled(self, scope: Scope, record: Raised, error: BaseException) -> None:
        is_final = scope is self.scope and not raised.has_traced_caller()
        unhandled = raised.as_unhandled(record, error, is_final)
        scope.findings.tally.note("exceptions", unhandled)
        if scope is not self.scope:
            self._left[scope.collector] = record
        for collector, left in self._left.items() if is_final else ():
            if left is record:  # only now may they have its message
                collector.add(Report(exceptions=[unhandled]))

    def resumed_context(self, frame: Frame, makers: Context | None) -> Any:
        """What a generator does also belongs to the traced functions that made it."""
        context = frame.context
        for made_in in makers.scopes if makers and self.counts_for_process else ():
            if all(scope.collector is not made_in.collector for scope in context.scopes):
                scope = self.enter_scope(frame, made_in.collector)[1]
                scope.findings.tally.totals.update(calls=0, traces=0)
                context = evolve(context, scopes=(*context.scopes, scope))
        return context

    def left_context(self, frame: Frame, context: Context, resumers: Context) -> None:
        for scope in context.scopes[len(resumers.scopes) :]:
            self.leave_scope(scope, frame.machine.instructions, None)

    def finished(self, instructions: int, error: BaseException | None) -> None:
        try:
            if (
                issubclass(type(error), InnerError)
                and (id(error), id(type(error))) not in self._in_flight
            ):
                self._aborted(error)  # type: ignore[arg-type]
        finally:
            super().finished(instructions, error)
        if LOG.level:
            sizes = counted(self.report.ops, "op"), counted(self.report.graphs, "graph")
            text = f"done: {' in '.join(sizes)}, {counted(instructions, 'instruction')}"
            paused(None, LOG.write, FINDINGS, text)

    def _aborted(self, fault: InnerError) -> None:
        """A fault in an opcode handler has ended the call, so the report is not complete."""
        entries = traceback.extract_tb(fault.__traceback__)
        place = Place(file="<unknown>", line=0)
        for entry in entries:
            if library_of(entry.filename) is None:
                place = Place(file=entry.filename, line=entry.lineno or 0, function=entry.name)
        record = Fallback(**at(place), error=type(fault).__name__, message=str(fault))
        self.note(None, "fallbacks", record)
        self._tell_error(None, fault, place)

    def _tell_error(self, frame: Frame | None, error: SotErrorBase, place: Place) -> None:
        self._tell(
            frame,
            FINDINGS,
            [type(error)],
            lambda: {"exception": error},
            kind="fallback",
            summary=f"{type(error).__name__}: {error}",
            place=place,
        )

    def _tell(
        self,
        frame: Frame | None,
        level: int,
        classes: list[type],
        subject: Callable[[], dict[str, Any]],
        **what: Any,
    ) -> None:
        """Log an event, and fire the breakpoints that are set on any of `classes`."""
        if LOG.level >= level:
            place = what["place"]
            text = f"{what['kind']} at {place.file}:{place.line}: {what['summary']}"
            paused(frame, LOG.write, level, text)
        matching = [handle for handle in active_breakpoints() if handle.condition.has_any(classes)]
        if matching:
            fire(self, frame, matching, **what, **subject())


def _ops_by_function(graph: Graph, count: int) -> Iterator[FunctionOps]:
    """For the last `count` ops of the graph."""
    codes: dict[int, CodeType] = {}
    ops: Counter[int] = Counter()
    graphs: Counter[int] = Counter()
    for segment in reversed(graph.segments):
        if not count:
            break
        found = [op.code for op in islice(reversed(segment.ops), count)]
        count -= len(found)
        distinct = dict(zip(map(id, found), found, strict=True))
        codes |= distinct
        ops.update(map(id, found))
        graphs.update(iter(distinct))
    for key, code in codes.items():
        yield FunctionOps(
            file=code.co_filename,
            line=code.co_firstlineno,
            function=short_name(code),
            graphs=graphs[key],
            ops=ops[key],
        )
