"""One traced call: the world in which the simulator runs it for real and takes notes."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import Any, TypeVar

from attrs import evolve, fields_dict, frozen

from sot.collect.collector import PROCESS, Collector
from sot.engine import eager_only, routes
from sot.engine.callbacks.watching import Callbacks
from sot.engine.choice import target_for
from sot.engine.differences import Differences
from sot.engine.findings import Findings, describe_break, describe_effect, with_outcome
from sot.engine.options import Options
from sot.engine.sites import definition_of, site_of, user_frame, user_frames, user_place
from sot.errors.exceptions import ConditionalFallbackError, FallbackError, SotErrorBase, inner_error
from sot.graph import unrecorded
from sot.graph.recorder import Recorder
from sot.libraries.adapter import STANDARD_LIBRARY, ArrayTypes, library_of, module_of
from sot.libraries.callees import Callee, identify
from sot.records.breaks import Break
from sot.records.coverage import Fallback
from sot.records.places import Place, at
from sot.reporting.report import Report
from sot.simulator import Frame, Keywords, Machine, Route, Thrown, World, this_thread
from sot.simulator.instrument import Instrument
from sot.simulator.kinds import SCALARS, is_class
from sot.simulator.native import run_native, run_nested
from sot.simulator.program import Program
from sot.simulator.thrown import is_asynchronous, own
from sot.simulator.world import real_route
from sot.targets import DEFAULT_TARGET, target_named
from sot.targets.events import Call
from sot.targets.model import Cost
from sot.targets.rule import Rule

_T = TypeVar("_T")

SPECIAL_ROUTES: dict[int, Callable[..., Any]] = {}
"""By the id of their code, functions of `sot` that act on the run; they get it first."""

target_named(DEFAULT_TARGET)  # now, so that the first traced call does not wait for it


class Scope:
    """One call of a traced function. When one calls another, findings belong to both."""

    def __init__(self, run: Run, collector: Collector, instructions: int = 0) -> None:
        self.collector = collector
        self.findings = Findings()
        self._start = instructions, run.graph.segment, run.graph.ops

    def close(self, run: Run, instructions: int) -> Report:
        tally = self.findings.close()
        ops = run.graph.ops - self._start[2]
        tally.totals["instructions"] = instructions - self._start[0]
        tally.totals["graphs"] = run.graph.graphs - self._start[1] if ops else 0
        tally.totals["ops"] = ops
        tally.graph = run.graph.graph
        tally.note("compilers", run.model.describe())
        report = tally.report()
        self.collector.add(report)
        return report


@frozen
class Context:
    """What holds for a frame and for all that it calls."""

    scopes: tuple[Scope, ...]
    eager_only: bool = False
    is_judged: bool = True
    """False where a dry run has judged the compiler's version of the code instead."""

    def with_eager_only(self, eager_only: bool) -> Context:
        return Context(self.scopes, eager_only, self.is_judged)


class Run(World):
    failed_op = (0, "")
    """The id of the latest exception that an op raised, and the op's name."""
    instruments: Mapping[type[Instrument], Instrument] = {}
    counts_for_process = True
    """Whether `sot.report()` includes what this run finds."""

    def __init__(self, options: Options, collector: Collector, calls: int = 1) -> None:
        super().__init__()
        self.options = options
        self.arrays = ArrayTypes()
        self.graph = Recorder(self.arrays, options.max_ops)
        self.target = target_named(options.target or DEFAULT_TARGET)
        self.model = self.target.model(self, bool(options.fullgraph))
        self.is_aimed = options.target is not None
        """Whether the target is settled. Until then, the first array library in use decides."""
        self.latest_break: Break | None = None
        self.callbacks = Callbacks(self)
        self.differences = Differences(self.arrays)
        self.inferences: dict[bool, dict[Hashable, Any]] = {}
        """What this run's dry runs have inferred, the light way and the full way."""
        self.recording = True
        self.scope = Scope(self, collector)
        self.scope.findings.tally.totals.update(calls=calls, traces=calls)
        self.context = Context((self.scope,))
        self.report = Report()
        """What the run found, once it has finished."""
        self._described: dict[Hashable, tuple[Break, Cost, dict[bool, Break]]] = {}
        self._library_routes: dict[int, tuple[Any, Route | None]] = {}
        self._getters: dict[int, tuple[Any, Route]] = {}

    def call(self, function: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
        self.aim_at(function, args, kwargs)
        machine = Machine(self, self.options.max_instructions)
        if self.model.marks_arguments and self.is_real:
            return machine.start(_begin, [function, list(args), kwargs])
        return machine.start(function, list(args), kwargs)

    def aim_at(self, function: Any, args: Sequence[Any], kwargs: Keywords) -> None:
        """Take the target from a call's model or arrays, unless it is settled."""
        name = None if self.is_aimed else target_for(self.arrays, function, args, kwargs)
        if name is not None:
            self.aim(name)

    def aim(self, name: str) -> None:
        self.is_aimed = True
        if name != self.target.name:
            self.target = target_named(name)
            self.model = self.target.model(self, bool(self.options.fullgraph))
            self._getters.clear()
            self._library_routes.clear()
            machine = this_thread.machine
            if machine is not None and machine.world is self:
                machine.forget()

    def resumed_outside(self) -> World:
        return type(self)(self.options, self.scope.collector, calls=0)

    def returned(self, result: Any) -> None:
        self.safely(None, self.graph.returned, result)

    def finished(self, instructions: int, error: BaseException | None) -> None:
        self.graph.takes_replay_steps = False
        self.report = self.leave_scope(self.scope, instructions, error)
        if self.counts_for_process:
            PROCESS.add(self.report)
        self.model.finished()
        self.differences.clear()
        self.inferences.clear()
        self._library_routes.clear()
        self.arrays.forget()
        self.callbacks.forget()
        self._getters.clear()
        self.tracked.clear()

    def safely(self, frame: Frame | None, action: Callable[..., _T], *args: Any) -> _T | None:
        """Do the work of a rule or an adapter. A fault there ends the recording, not the call."""
        if self.recording:
            try:
                return action(*args)
            except Exception as fault:
                self.fault(frame, fault)
        return None

    def fault(self, frame: Frame | None, fault: Exception) -> None:
        if is_asynchronous(fault):
            raise fault
        place = frame and user_place(frame)
        where = f"{place.file}:{place.line}" if place else "the start of the call"
        self.fell_back(frame, None, inner_error(fault, where))

    def route(self, function: Any) -> Route | None:
        if type(function) is FunctionType and id(function.__code__) in SPECIAL_ROUTES:
            special = SPECIAL_ROUTES[id(function.__code__)]
            return lambda *call: special(self, *call)
        known = self._library_routes.get(id(function))
        if known is not None and self.recording:
            return known[1]
        machine = this_thread.machine
        route = self.safely(machine.top if machine else None, routes.plan, self, function)
        if self.arrays.is_library_function(function):  # asked about on each call, like a ufunc
            self._library_routes[id(function)] = function, route
        return route if self.recording else self.real_route(function)

    def program_for(self, code: CodeType) -> Program:
        program = self.model.program_for(super().program_for(code))
        differences = self.differences
        if (differences.named or differences.containers) and differences.concern(code):
            return eager_only.followed(program)
        return program

    def op_route(self, callee: Callee) -> Route:
        return routes.for_op(self, callee)

    def contents(self, value: Any) -> Any:
        """A container as the simulated code sees it."""
        return value

    def library_route(self, callee: Callee) -> Route | None:
        """The route that an adapter has for a function that the simulator cannot see through."""
        return callee.adapter.routes.get(callee.name) if callee.adapter else None

    def ask(
        self, compiled: Any, frame: Frame, function: Any, args: list[Any], kwargs: Keywords
    ) -> Any:
        """The route of a question like `is_compiling()`, which the compiler answers `compiled`."""
        return eager_only.answer(self, frame, run_native(frame, function, args, kwargs), compiled)

    def examine(self, frame: Frame, function: Any, args: list[Any], kwargs: Keywords) -> None:
        """Look for breaks in a function that the compiler would trace here, without running it."""
        from sot.symbolic.dry_run import examine  # which is built on this class

        examine(self, frame, function, args, kwargs)

    def let_go(self, frame: Frame, value: object) -> None:
        self.model.let_go(frame, value)

    def raised(self, frame: Frame, error: BaseException) -> None:
        self.safely(frame, self.model.raised, frame, error)

    def real_route(self, function: Any) -> Route:
        """The route of a native call that is no array op."""
        route = self.callbacks.watching(function, real_route(function))
        if id(function) in unrecorded.WATCHED and self.recording:
            return unrecorded.watching(self.graph, site_of, route)
        cls = type(function)
        if cls is BuiltinFunctionType or cls is FunctionType:
            module = function.__module__ or module_of(type(getattr(function, "__self__", None)))
        elif cls is MethodDescriptorType:
            module = function.__objclass__.__module__
        elif cls is MethodWrapperType or cls is WrapperDescriptorType or is_class(function):
            return route
        else:
            module = module_of(cls)
        if unrecorded.may_change_arrays(module if type(module) is str else ""):
            return partial(self._call_unseen, route)
        return route

    def _call_unseen(
        self, route: Route, frame: Frame, function: Any, args: list[Any], kwargs: Keywords
    ) -> Any:
        self.safely(frame, self._note_unseen, frame, function, args, kwargs)
        return route(frame, function, args, kwargs)

    def _note_unseen(self, frame: Frame, function: Any, args: list[Any], kwargs: Keywords) -> None:
        """A function that is neither an op nor simulated is about to run."""
        is_direct = any(map(self.graph.results, [*args, *(kwargs or {}).values()]))
        is_python = type(function) is FunctionType
        if is_direct or (
            is_python and library_of(function.__code__.co_filename) != STANDARD_LIBRARY
        ):
            self.graph.gap(f"`{identify(function).name}` runs unseen", site_of(frame), is_direct)

    def read_computed(self, frame: Frame, descriptor: Any, owner: Any) -> Any:
        known = self._getters.get(id(descriptor))
        if known is None:
            callee, getter = self.safely(frame, identify, descriptor), descriptor.__get__
            route = routes.for_getter(self, callee, getter) if callee else self.real_route(getter)
            known = self._getters[id(descriptor)] = descriptor, route
        return known[1](frame, descriptor.__get__, [owner], None)

    def perform_op(
        self,
        callee: Callee,
        writes: bool,
        frame: Frame,
        function: Any,
        args: list[Any],
        kwargs: Keywords,
    ) -> Any:
        """Call a function of an array library; with `writes`, one that changes `args[0]`."""
        route = run_native if callee.adapter or not callee.is_python else run_nested
        try:
            if self.callbacks.converts(callee, args, kwargs):
                result = self.callbacks.run_op(frame, function, args, kwargs)
            else:
                result = route(frame, function, args, kwargs)
        except Thrown as thrown:
            self.failed_op = id(thrown.error), callee.name
            raise
        self.record_op(callee, writes, frame, args, kwargs, result)
        return result

    def record_op(
        self,
        callee: Callee,
        writes: bool,
        frame: Frame,
        args: list[Any],
        kwargs: Keywords,
        result: Any,
    ) -> None:
        if not self.recording:
            return
        graph = self.graph
        try:
            if writes:
                results = args[:1]
            elif graph.describers.get(id(type(result))):
                results = [result]
            elif result is not None:
                if id(type(result)) in SCALARS:
                    return
                results = graph.results(result)
                if issubclass(type(result), (tuple, list)):
                    if not results:
                        return
                    if len(results) < len(result) and graph.nests_arrays(result):
                        graph.gap(f"`{callee.name}` returns nested arrays", site_of(frame))
            elif args and callee.adapter and callee.adapter.writes(callee.name):
                results = graph.results(args[0])
            else:
                results = []
            if results and not frame.context.eager_only:
                site = frame if frame.program.is_users else user_frame(frame) or frame
                op = graph.add(callee.name, args, kwargs, results, site.code, site.at)
                self.model.recorded(site, op)
            elif results or id(type(result)) not in self.arrays.constants:
                # With no results, it may have written to an array, or given a way to do so.
                graph.add_replay_step(callee.name, args, kwargs, results, site_of(frame))
        except Exception as fault:
            self.fault(frame, fault)

    def judge(self, rules: Sequence[Rule], call: Call) -> Rule | None:
        """Apply the first rule that fits the call, if one does, and return it."""
        for rule in rules:
            try:
                applies = rule.when is None or rule.when(call)
            except own(IndexError):  # an operand is missing, and the call itself will say so
                if len(call.args) > 2:
                    raise
                return None
            if applies:
                context = call.frame.context
                if context.eager_only or not context.is_judged or self.model.overlooks(rule, call):
                    return None
                call.site = call.site or self.model.site_of(call)
                if not rule.breaks:
                    self.note(call.frame, "effects", describe_effect(rule, call, self.target))
                    return None
                self.broke(rule, call)
                return rule
        return None

    def broke(self, rule: Rule, call: Call) -> None:
        path = tuple((frame.code, frame.at) for frame in user_frames(call.frame))
        if call.site is not None:
            path = (*path[:-1], call.site)
        key = (id(path[-1][0]), path[-1][1], rule) if path else rule
        if key not in self._described:
            found = describe_break(rule, call, self.target)
            self._described[key] = found, Cost(f"{os.path.basename(found.file)}:{found.line}"), {}
        found, cost, by_visibility = self._described[key]
        earlier = cost.graphs, cost.uncompiled_ops
        outcome = self.model.broke(rule, call, cost)
        shows = outcome.hidden_by is None
        if shows not in by_visibility:
            by_visibility[shows] = with_outcome(found, outcome)
        found = by_visibility[shows]
        self.graph.cut(found)
        for scope in call.frame.context.scopes:
            scope.findings.hit(key, found, path, cost, earlier)
        for consequence in outcome.consequences:
            self.broke(*consequence)
        self.latest_break = found
        self.callbacks.broke_at = id(call.frame.code), call.frame.at

    def note(self, frame: Frame | None, table: str, record: Any) -> None:
        """Add a record to a table of the report."""
        for scope in (frame.context if frame else self.context).scopes:
            scope.findings.tally.note(table, record)

    def left_unexamined(self, frame: Frame | None, place: Place, why: str) -> None:
        """Say that the compiler would trace code here which has been neither run nor examined."""
        error = ConditionalFallbackError.__name__
        where = {name: getattr(place, name) for name in fields_dict(Place)}
        self.note(frame, "fallbacks", Fallback(**where, error=error, message=why))

    def fell_back(
        self, frame: Frame | None, function: Any, why: FallbackError | SotErrorBase
    ) -> None:
        if function is None:
            self.recording = False
            if frame is not None:
                frame.machine.stop_simulating()
        if function is None and frame is not None:
            place = user_place(frame)
        else:
            place = definition_of((function or self.fell_back).__code__)
        site = site_of(frame) if frame else ((function or self.fell_back).__code__, 0)
        self.graph.gap("code runs without being simulated", site)
        self.note(
            frame, "fallbacks", Fallback(**at(place), error=type(why).__name__, message=str(why))
        )

    def enter_scope(self, frame: Frame, collector: Collector) -> tuple[Context, Scope]:
        scope = Scope(self, collector, frame.machine.instructions)
        scope.findings.tally.totals.update(calls=1, traces=1)
        return evolve(frame.context, scopes=(*frame.context.scopes, scope)), scope

    def leave_scope(self, scope: Scope, instructions: int, error: BaseException | None) -> Report:
        return scope.close(self, instructions)


def _begin(function: Any, args: list[Any], kwargs: Keywords) -> Any:
    """Stands for a run's first call, so that its route gets hold of the frame."""
    return function(*args, **kwargs or {})


def _begin_marked(run: Run, frame: Frame, begin: Any, call: list[Any], _: Keywords) -> Any:
    return run.model.begin(frame, *call)


SPECIAL_ROUTES[id(_begin.__code__)] = _begin_marked
