"""`jax.jit` during one call: which values it traces, and the first error, at which it stops."""

from __future__ import annotations

import importlib
from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from sot.errors import reasons
from sot.errors.texts import TracedSource
from sot.graph.places import Site
from sot.graph.stretches import Cost
from sot.libraries.adapter import library_of
from sot.libraries.callees import Callee, identify
from sot.records.breaks import Compiler
from sot.simulator import Frame, Keywords, Route
from sot.simulator.callables import then
from sot.simulator.program import Program
from sot.targets import syntax
from sot.targets.events import Call
from sot.targets.frames import stop_at_first
from sot.targets.jax.number_flow import Steps
from sot.targets.jax.numbers import ANY, Marked, Operand, begin_marked, joined
from sot.targets.jax.recompiles import policy
from sot.targets.jax.rules import arrays, effects, python
from sot.targets.jax.tracers import TracedValue, Tracers, View, tracers_in
from sot.targets.jax.world import world_of
from sot.targets.model import CompilerModel, ModelHost, Outcome
from sot.targets.recompiling import Recompiling
from sot.targets.rule import Rule

if TYPE_CHECKING:
    from sot.targets.jax.arguments import Arguments

_CHECKED = "0.10"
# An error inside one of these is the fault of the line that calls it.
_FRAMEWORKS = ("equinox", "flax", "optax", "haiku", "chex", "jaxtyping", "diffrax", "einops")
_ANY = ("BaseException", "Exception", "TypeError")
_OF_DATA = (*_ANY, "JAXTypeError", "ConcretizationTypeError")
_ERRORS: dict[type, tuple[str, ...]] = {
    reasons.DataDependencyControlFlowBreak: (*_OF_DATA, "TracerBoolConversionError"),
    reasons.DataDependencyOperationBreak: (
        *_OF_DATA, "TracerArrayConversionError", "TracerIntegerConversionError",
    ),
    reasons.DataDependencyDynamicShapeBreak: (
        *_OF_DATA, "IndexError", "NonConcreteBooleanIndexError",
    ),
    reasons.UnsupportedOperationBreak: (*_ANY, "AttributeError"),
    reasons.SideEffectBreak: _ANY,
}  # fmt: skip
"""For each reason, the names of the classes that catch the error which JAX raises."""


class Jit(CompilerModel):
    """The model of `jax.jit`: which values are tracers, and the first error, at which it stops.

    The call runs on real values, so `tracers` and `steps` follow what would have no contents.
    """

    def __init__(self, host: ModelHost) -> None:
        # Only now, because the rules can be listed where JAX is not installed.
        from sot.targets.jax.calls import Calls
        from sot.targets.jax.ops import OpWatcher

        super().__init__(host)
        self._jax = importlib.import_module("jax")
        self.steps, self.calls, self.ops = Steps(self), Calls(self), OpWatcher(self)
        self.tracers = Tracers(host.arrays, self.steps.heap, map(id, self._jax.live_arrays()))
        host.instruments[Steps] = self.steps
        self.may_fold = False
        """Whether the code has used `ensure_compile_time_eval`."""
        self.entry_numbers: list[Marked] = []
        self._static: frozenset[str] = frozenset()

    def describe(self) -> Compiler:
        version = self._jax.__version__
        checked = "" if version.startswith(f"{_CHECKED}.") else _CHECKED
        static = ", ".join(sorted(self._static))
        mode = f"static: {static}" if static else "all arguments traced"
        mode = "arrays traced" if self.host.options.arrays_only else mode
        return Compiler(target="jax", name="jax.jit", version=version, mode=mode, checked=checked)

    def recompiling(self) -> Recompiling:
        return policy(self._static, bool(self.host.options.arrays_only))

    def on_finish(self) -> None:
        self.steps.clear()
        self.calls.clear()

    def on_refcount(self, frame: Frame, value: object) -> None:
        self.steps.let_go(frame, value)

    def instrumented(self, program: Program) -> Program:
        return Steps.applied_to(program)

    def own_route(self, function: object) -> Route | None:
        return self.calls.call if self.calls.takes(function) else None

    def around_route(self, callee: Callee, route: Route) -> Route:
        return self.ops.around_route(callee, route)

    # The call's beginning and end.

    def begin(self, frame: Frame, function: object, args: list[object], kwargs: Keywords) -> object:
        taken = self.host.safely(frame, self._take, frame, function, args, kwargs or {})
        if taken is None:
            return frame.machine.call(frame, function, args, kwargs)
        arguments, given, named = taken
        self.entry_numbers = [(v, mark) for v, mark in (*given, *named.values()) if mark]
        begun = begin_marked(frame, function, given, named)
        site = begun if type(begun) is Frame else frame
        for source, leaf in arguments.refused[:1]:
            self._refuse(python.UNTRACEABLE_ARGUMENT, site, source, leaf)
        return then(begun, partial(self._returned, site))

    def _take(
        self, frame: Frame, function: object, args: list[object], kwargs: dict[str, object]
    ) -> tuple[Arguments, list[Operand], dict[str, Operand]]:
        from sot.targets.jax.arguments import Arguments

        arguments, for_real = Arguments(self, function, len(args)), frame.machine.is_real
        self._static = frozenset(arguments.static)
        if type(function) is not FunctionType:
            owner = function.__self__ if type(function) is MethodType else function
            self.steps.outside[id(owner)] = owner
        pairs = list(zip(arguments.names, args, strict=True))
        self.steps.outside |= {id(value): value for name, value in pairs if name in self._static}
        self.calls.for_jax(frame, (args, kwargs))
        given = [arguments.take(name, value, for_real) for name, value in pairs]
        named = {name: arguments.take(name, value, for_real) for name, value in kwargs.items()}
        return arguments, given, named

    def _returned(self, frame: Frame, result: object, error: BaseException | None) -> Any:
        from sot.targets.jax.arguments import untraceable_leaves

        if error is None and not self.host.options.arrays_only:
            leaves = untraceable_leaves(self.calls.for_jax(frame, result))
            found = self.host.safely(frame, next, leaves, None)
            if found is not None:
                self._refuse(python.UNTRACEABLE_RESULT, frame, f"result{found[0]}", found[1])
        return result

    def _refuse(self, rule: Rule, frame: Frame, source: str, leaf: object) -> None:
        source = _shown(frame, source)
        callee = Callee(f"`{source}` is a `{type(leaf).__name__}`", "", None, None, False)
        self.find(rule, frame, callee, [])

    # What rules see.

    def view(self, call: Call) -> View:
        view: View = call.memo or self.view_of(call.frame, call.args, call.kwargs)
        call.memo = view
        return view

    def view_of(self, frame: Frame, args: list[object], kwargs: Keywords) -> View:
        if not frame.machine.is_real:
            args, kwargs = world_of(frame).contents((args, kwargs))
        pending, seen = self.steps.pending(frame), self.tracers.seen
        given, named = (pending.given, pending.named) if pending else ([], {})
        if given and type(given[-1][0]) in (map, filter):  # it calls a builtin on its items
            heap, items = self.steps.heap, given[-1][0]
            given = [(value, heap.get(items, ANY, value)) for value in args]
        # Methods and partial functions put arguments of their own first.
        given = [*[(None, None)] * (len(args) - len(given)), *given[-len(args) :]]

        def shown(value: object, operand: Operand) -> object:
            return seen(value, operand[1] if operand[0] is value else None)

        positional = list(map(shown, args, given))
        keywords = {k: shown(v, named.get(k, (None, None))) for k, v in (kwargs or {}).items()}
        return View(positional, keywords, list(tracers_in([positional, [*keywords.values()]])))

    def lacks(self, name: str) -> bool:
        return self.ops.lacks(name)

    def judge(self, frame: Frame, function: object, args: list[object]) -> None:
        """For an operation that takes no route."""
        callee = identify(function)
        call = self.event(callee, function, args, None, frame)
        self.host.judge(self.host.target.rules_for(callee), call)

    def find(
        self,
        rule: Rule,
        frame: Frame,
        callee: Callee,
        tracers: list[TracedValue],
        site: Site | None = None,
    ) -> None:
        """Apply a rule whose condition has been established."""
        call = self.event(callee, None, [tracer.value for tracer in tracers], None, frame)
        call.site = site
        call.memo = View([*tracers], {}, tracers)
        world = world_of(frame)
        world.safely(frame, world.judge, [rule], call)

    def wrote_outside(self, frame: Frame, function: object, args: list[object]) -> None:
        call = self.event(identify(function), function, args, None, frame)
        self.host.judge([effects.OUTSIDE_ASSIGNMENT], call)

    # What becomes of a finding.

    def site_of(self, call: Call) -> Site | None:
        frames = [f for f in call.frame.callers() if library_of(f.code.co_filename) is None]
        outside = next((frame for frame in frames if not _is_framework(frame)), None)
        if outside is None or not _is_framework(frames[0]):
            return None
        return outside.code, outside.at

    def never_sees(self, rule: Rule, call: Call) -> bool:
        if not rule.breaks:
            is_routine = effects.is_routine(call.frame) or _is_framework(call.frame)
            return is_routine and rule is not effects.SWALLOWED_ERROR
        pending = self.steps.pending(call.frame)
        if pending is not None and pending.broke:
            return True
        if rule.on != "" or rule in arrays.RULES:
            catcher = syntax.catcher(call.frame, _ERRORS.get(rule.reason, ()))
            if catcher is not None:
                if pending is not None:
                    pending.broke = True
                if library_of(catcher.code.co_filename) is None and not _is_framework(catcher):
                    self.host.judge([effects.SWALLOWED_ERROR], call)
                return True
        return False

    def on_break(self, rule: Rule, call: Call, cost: Cost) -> Outcome:
        pending = self.steps.pending(call.frame)
        if pending is not None:
            pending.broke = True
        outcome = Outcome(notes=_origin(call.frame, self.view(call).tracers))
        return stop_at_first(self, cost, outcome)


def _is_framework(frame: Frame) -> bool:
    return str(dict.get(frame.globals, "__name__")).partition(".")[0] in _FRAMEWORKS


def _shown(frame: Frame, spelt: str) -> str:
    return TracedSource(caller.code for caller in frame.callers()).expression(spelt)


def _origin(frame: Frame, tracers: list[TracedValue]) -> list[str]:
    sources = joined([tracer.sources for tracer in tracers])
    if not sources:
        return ["under jax.jit every result of a JAX function is traced"] if tracers else []
    names = " and ".join(f"`{_shown(frame, source)}`" for source in sources)
    note = f"the value depends on the argument{'s' * (len(sources) > 1)} {names}"
    if all(tracer.kind == "number" for tracer in tracers):
        note += "; jax.jit traces Python numbers too, unless they are static"
    return [note]
