"""One path through the user's code, simulated with no data and no effects."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import CoroutineType, FunctionType, GeneratorType, MethodWrapperType
from typing import Any

from sot.collect.collector import Collector
from sot.engine.options import Options
from sot.engine.protocols import DryRuns, Executor, Judge
from sot.engine.routes import quietly
from sot.engine.run import Run
from sot.engine.sites import site_of
from sot.errors.exceptions import SotErrorBase, SotExtraInfo
from sot.graph.recorder import Metadata
from sot.libraries.adapter import library_of
from sot.libraries.callees import Callee, identify
from sot.libraries.standins import Sketch, standins_for
from sot.records.breaks import Break
from sot.simulator import Frame, Keywords, Machine, Reader, Route, Thrown, enter, this_thread
from sot.simulator.kinds import SCALARS, is_class
from sot.simulator.native import run_native, run_plain
from sot.simulator.program import Program
from sot.simulator.stubs import PACKAGE_FOLDER
from sot.simulator.thrown import is_asynchronous
from sot.symbolic import allowed, imitations, inference_rules, iterators, natives
from sot.symbolic.choices import Choices
from sot.symbolic.inertness import Inertness
from sot.symbolic.literals import Adopting
from sot.symbolic.ops import Ops, line_of
from sot.symbolic.overlay import Overlay
from sot.symbolic.sentry import watched
from sot.symbolic.symbols import Memo, Symbols
from sot.symbolic.unknowns import Site, Unknown, derive, is_unknown, leaves, unknown
from sot.symbolic.views import behind_proxy
from sot.targets.events import Call
from sot.targets.model import RecordOp
from sot.targets.rule import Rule

_MAX_YIELDS = 100


class PathStopped(BaseException):
    """Ends a path whose rest cannot be examined. The report has been told where."""


def ends_only_the_path(error: BaseException) -> bool:
    """Whether `error` comes from the simulated code, and not from Ctrl-C or a signal."""
    return isinstance(error, PathStopped | SystemExit | RecursionError) or not is_asynchronous(
        error
    )


class SymbolicExecutor(Executor, Reader):
    """The executor of `explain` and of dry runs: one path through the code, with no effects.

    Ops are inferred on stand-ins, writes go to an overlay, and a native call is made only if it is
    harmless. At a branch on an unknown, `forced` says which arm this path takes.
    """

    is_real = False

    def __init__(self, run: Run, forced: dict[Site, int], memo: Memo, home: object = None) -> None:
        super().__init__(run)
        self.arrays, self.overlay = run.arrays, Overlay()
        run.reader, self.tracked = self, self.overlay.tracked
        self.inertness = Inertness(self.arrays, self.overlay)
        self.choices = Choices(forced)
        self.symbols = Symbols(self, self.arrays, self.overlay, memo)
        self.ops = Ops(self)
        self.home = home
        self.settings: dict[Hashable, Any] = {}
        self.substitutes: dict[int, tuple[object, object]] = {}
        self.iterators: dict[int, tuple[object, object]] = {}
        self.decisions_before: dict[Hashable, int] = {}
        """How many decisions the path had made by each break, and by each line that raised."""
        self.is_blind = False
        """Whether the path has gone on past something that it could not follow."""
        self.skipped: int = 0
        """How many calls have not been made."""
        self.is_silenced = False
        """Whether it would have printed, logged or warned."""
        self._unknowns_met = 0
        self._has_answered = False
        self.is_ahead = False
        """Whether the code is only examined, so that its ops and errors are not the call's."""
        self._truths: dict[int, tuple[object, bool]] = {}
        self._natives: dict[Callee, Route] = {}
        self._describe_with_devices()

    def _describe_with_devices(self) -> None:
        """A stand-in is on no device, but the graph and the rules get the one that it is for."""
        arrays, plain = self.arrays, self.arrays.describer

        def describer(cls: type) -> object:
            if id(cls) not in arrays.describers and plain(cls) is not None:
                arrays.describers[id(cls)] = partial(describe, plain(cls))
            return arrays.describers[id(cls)]

        def describe(real: Any, array: object) -> Metadata:
            sketch = self.sketch_of(array) if not self.symbols.light else None
            return real(array) if sketch is None else sketch[1:4]

        vars(arrays)["describer"] = describer

    # What the routes of libraries use.

    def sketch_of(self, array: object) -> Sketch | None:
        known = self.symbols.known(array)
        return known and known.sketch

    def stand_in(self, sketch: Sketch) -> Any:
        return self.symbols.stand_in(sketch)

    def contents(self, value: object) -> Any:
        return self.overlay.contents(value)

    def adopt(self, made: object) -> Any:
        return self.overlay.adopt(made)

    def arrays_met(self) -> list[object]:
        return self.symbols.arrays_met()

    def store(self, frame: Frame, owner: object, name: str, value: object) -> None:
        self.overlay.write(frame, owner, name, value)

    def protected(self, frame: Frame, value: object) -> Any:
        return iterators.protected(self, frame, value)

    def has_effects(self, frame: Frame, action: Callable[[Callable[..., object]], object]) -> bool:
        return self.run.dry_runs().has_effects(self.run, frame, action)

    def has_pretended(self) -> bool:
        """Whether the path has done anything but read: if not, it could as well have been real."""
        imitated = self.settings or self.iterators or self._unknowns_met or self._has_answered
        return bool(imitated or self.ops.inferred or self.overlay.has_leftovers())

    def unknown(self, frame: Frame, *examples: object) -> Unknown:
        self._unknowns_met += 1
        return unknown(site_of(frame), examples)

    # What the run asks of its executor.

    def call(
        self, machine: Machine, function: object, args: list[object], kwargs: Keywords
    ) -> object:
        self.overlay.will_raise(sys.exception())
        try:
            return machine.start(function, args, kwargs, self._call_to_the_end)
        except BaseException as error:
            is_callers = self.overlay.will_restore(error) and ends_only_the_path(error)
            if self.run.interrupted or not is_callers:
                raise
        finally:
            self.overlay.restore_exceptions()
        raise PathStopped  # in its place, or each frame on the way out would write to it again

    def _call_to_the_end(
        self, frame: Frame, function: object, args: list[object], kwargs: Keywords
    ) -> None:
        """Call the function, and drive what that returns if it is lazy."""
        # A builtin has no instructions, and so no checkpoints.
        begun = watched(self, frame, self.run.model.begin, frame, function, args, kwargs)
        result = frame.machine.finish(begun)
        if type(result) in (GeneratorType, CoroutineType) and iterators.is_own(self, result):
            try:
                for _ in range(_MAX_YIELDS):
                    run_plain(frame, result.send, [None])
                run_plain(frame, result.close, [])
            except Thrown as thrown:
                if not thrown.matches(StopIteration):
                    raise

    def on_finish(self) -> None:
        self.overlay.close()

    def on_break(self, found: Break, frame: Frame) -> None:
        self.decisions_before.setdefault(found.key, len(self.choices.made))

    def instrumented(self, program: Program) -> Program:
        return Adopting.applied_to(program)

    def read_attribute(self, frame: Frame, owner: object, name: str) -> object:
        return self.overlay.read(frame, owner, name)

    def read_global(self, frame: Frame, name: str) -> dict[str, Any]:
        namespace: dict[str, object] = self.overlay.shadows.get(id(frame.globals), frame.globals)
        return namespace

    def fall_back(
        self, frame: Frame | None, function: FunctionType | None, why: SotErrorBase
    ) -> None:
        """What `trace` would now run natively cannot be run at all."""
        machine = this_thread.machine
        if machine is None or machine.fatal is None:
            self.run.note_fallback(frame, function, why)
        if machine is not None:
            raise machine.abort(PathStopped())

    def is_certain(self, frame: Frame, error: BaseException) -> bool:
        self._reach(frame)
        if isinstance(error, Exception) and SotExtraInfo.from_exception(error).need_breakgraph:
            self.ops.find(inference_rules.ONLY_ON_SYMBOLS, identify(type(error)), frame, [], error)
        is_forced = self.choices.fails_assertion and type(error) is AssertionError
        return not (self.is_blind or is_forced or self.is_ahead)  # when blind, a guess may be why

    def judge(self, judge: Judge, rules: Sequence[Rule], call: Call) -> Rule | None:
        shadows = self.overlay.shadows
        call.args = [shadows.get(id(value), value) for value in map(behind_proxy, call.args)]
        if all(map(self.inertness.is_ordinary, call.args)):
            applies = judge(rules, call)
        else:
            found = watched(self, call.frame, judge, rules, call)
            applies = found if isinstance(found, Rule) else None
        if applies:
            self.ops.last_judged = call.frame, call.frame.at
        return applies

    def _reach(self, frame: Frame) -> None:
        self.decisions_before.setdefault(line_of(frame), len(self.choices.made))

    # Calls.

    def examine(self, frame: Frame, function: object, args: list[object], kwargs: Keywords) -> None:
        was, self.is_ahead = self.is_ahead, True
        args = [self.substitutes.get(id(value), (value, value))[1] for value in args]
        try:
            frame.machine.invoke(frame.machine.blank_frame(frame), function, args, kwargs)
        except Thrown:
            if frame.machine.fatal is not None:
                raise
        finally:
            self.is_ahead = was

    def answer(self, compiled: object, *call: object, **named: object) -> object:
        self._has_answered = True
        return compiled

    def library_route(self, callee: Callee) -> Route | None:
        if callee.adapter is None or not callee.is_python:
            return None
        library, traces = standins_for(callee.adapter.name), super().library_route(callee)
        if traces is not None and callee.name.endswith(library.harmless_routes):
            return traces
        imitates = library.route_for(callee) is not None
        return self.ops.route(callee) if imitates or traces else None

    def around_route(self, function: object, route: Route | None) -> Route | None:
        if function is Unknown.__call__:
            return self._call_unknown
        if type(function) is FunctionType and allowed.asks_the_system(function):
            return partial(self._guessing, route or enter, True)
        return route

    def native_route(self, function: object) -> Route:
        if type(function) is FunctionType:
            return self.enter_quietly
        if type(function) is MethodWrapperType and function.__name__ == "__get__":
            return lambda frame, get, args, _: self.ops.computed(frame, get.__self__, args[0])
        callee = allowed.callee_of(function)
        if callee.adapter is not None:
            return self.ops.route(callee)
        if is_class(function):
            return natives.route_for(self, function)
        route = self._natives.get(callee)
        return route or self._natives.setdefault(callee, natives.route_for(self, function))

    def op_route(self, callee: Callee) -> Route:
        def infer(frame: Frame, function: object, args: list[object], kwargs: Keywords) -> object:
            is_native = callee.adapter is None or type(function) is MethodWrapperType
            route = self.native_route(function) if is_native else self.ops.route(callee)
            return route(frame, function, list(args), kwargs)

        return infer

    def around_record(self, record: RecordOp) -> RecordOp:
        def record_as_seen(
            callee: Callee,
            writes: bool,
            frame: Frame,
            args: list[object],
            kwargs: Keywords,
            result: object,
        ) -> None:
            if not self.is_ahead:
                if not self.overlay.shadows.keys().isdisjoint(map(id, args)):
                    args = self.overlay.contents(args)
                record(callee, writes, frame, args, kwargs, result)

        return record_as_seen

    def _call_unknown(self, frame: Frame, _: object, args: list[Any], kwargs: Keywords) -> Unknown:
        """A method of an unknown value gives another. An unknown function may be anything."""
        function, *given = args
        takes_arrays = any(map(self.arrays.adapter_of, leaves((given, kwargs))))
        if not self.is_quiet(frame) and (takes_arrays or not function.sot_is_attribute):
            if function.sot_may_be_array or not function.sot_is_attribute:
                return self.blind(
                    frame, "the function called here is unknown, and was not examined"
                )
            return unknown(function.sot_origin, (), may_be_array=True)
        self.depends_on(frame, function)
        return derive(operator.call, self.overlay.contents(args), kwargs)

    def enter_quietly(
        self, frame: Frame, function: object, args: list[object], kwargs: Keywords
    ) -> Any:
        """Simulate, for its result alone, a Python function that `trace` would just call."""
        callee = identify(function)
        if allowed.imports(callee) and not any(map(is_unknown, args)):
            return run_native(frame, function, args, kwargs)
        if allowed.reaches_outside(callee):
            self.is_silenced = True
            return None if "logging" in callee.name else imitations.skip(self, frame, len, [], None)
        return self._guessing(quietly, callee.adapter is None, frame, function, args, kwargs)

    def _guessing(
        self,
        route: Route,
        forgives: bool,
        frame: Frame,
        function: object,
        args: Any,
        kwargs: Keywords,
    ) -> object:
        """Call code that guesses at each branch on an unknown. What follows a guess is unknown."""
        met, skipped = self._unknowns_met, self.skipped
        try:
            result = frame.machine.finish(route(frame, function, args, kwargs))
        except Thrown as thrown:
            is_signal = thrown.matches(StopIteration) or frame.machine.fatal is not None
            if is_signal or skipped == self.skipped or line_of(frame) in self.ops.failed:
                raise
            if forgives:
                return self.unknown(frame)
            raise self.stop(frame, "this depends on a file, a process or the like") from None
        is_guess = met != self._unknowns_met and id(type(result)) in SCALARS
        return self.unknown(frame, result, result) if is_guess and result is not None else result

    def is_users(self, method: FunctionType) -> bool:
        """Whether a Python function is not part of the simulation itself."""
        return not method.__code__.co_filename.startswith(PACKAGE_FOLDER)

    def is_quiet(self, frame: Frame) -> bool:
        return frame.context.eager_only or library_of(frame.code.co_filename) is not None

    def is_symbolic(self, value: object) -> bool:
        return is_unknown(value) or self.arrays.adapter_of(value) is not None

    # Unknowns.

    def decide(self, frame: Frame, value: Any, array: object = None) -> bool:
        """The arm that this path takes at a truth test of `value`, which came from `array`."""
        if not is_unknown(value):
            return bool(value)
        self._unknowns_met += 1
        if id(value) not in self._truths:
            self.depends_on(frame, value)
            likely = bool(value.sot_examples[0]) if value.sot_examples else True
            explores = not (self.is_quiet(frame) or value.sot_may_be_array)
            origin = value.sot_origin if array is None else None
            arm = self.choices.test(frame, likely, origin, explores)
            if self.choices.is_loop_test(frame):
                return arm
            self._truths[id(value)] = value, arm
        return self._truths[id(value)][1]

    def pick_item(self, frame: Frame, items: list[object], key: Unknown) -> int:
        """Which of `items` an unknown key picks on this path. Each kind of item gets a path."""
        self._unknowns_met += 1
        kinds: dict[Any, int] = {}
        for index, item in enumerate(items):
            kinds.setdefault(id(item.__code__ if type(item) is FunctionType else type(item)), index)
        if len(kinds) == 1:
            return 0
        arms = tuple(f"{{}} is item {index}" for index in kinds.values())
        return list(kinds.values())[self.choices.pick(frame, 0, arms, key.sot_origin)]

    def depends_on(self, frame: Frame, value: Unknown) -> None:
        if value.sot_may_be_array and not frame.context.eager_only:
            self.blind(frame, "this value is unknown and may be an array, whose use could break")

    def blind(self, frame: Frame, why: str) -> Unknown:
        """Say that the report is incomplete from here on, and give a value to go on with."""
        if not self.is_blind:
            self.is_blind = True
            self._reach(frame)
            self.run.notes.add(frame, "fallbacks", inference_rules.fallback(frame, why))
        self._unknowns_met += 1
        return unknown(site_of(frame), (), may_be_array=True)

    def stop(self, frame: Frame, why: str) -> Thrown:
        """To raise: ends the path here."""
        self.is_blind = False
        self.blind(frame, why)
        return frame.machine.abort(PathStopped())


def closing_run(options: Options, dry_runs: Callable[[], DryRuns]) -> Run:
    """The run that closes a generator which a path has left unfinished. Nobody reads its report."""
    run = Run(options, Collector(), dry_runs)
    run.assemble(SymbolicExecutor(run, {}, {}), (), partial(closing_run, options, dry_runs))
    return run
