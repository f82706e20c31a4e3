"""Watches each array op: whether it needs a value that is traced, and what its results are."""

from __future__ import annotations

import operator
from functools import partial
from types import GeneratorType
from typing import TYPE_CHECKING, Any

import jax

from sot.libraries.adapter import library_of
from sot.libraries.callees import Callee, identify
from sot.libraries.jax.functions import member
from sot.libraries.jax.standins import STANDINS, StandIn, example_of
from sot.simulator import Frame, Keywords, Route
from sot.targets import syntax
from sot.targets.identities import own_attributes
from sot.targets.jax.numbers import joined
from sot.targets.jax.probe import GRIDS, Need, need_of
from sot.targets.jax.rules import arrays, python
from sot.targets.jax.tracers import TracedValue, View, tracers_in
from sot.targets.jax.world import world_of

if TYPE_CHECKING:
    from sot.targets.jax.model import Jit

_ARRAY_BUILTINS = ("abs", "divmod", "pow", "round", "sum", "dict.get", "dict.pop")
_METHODS = ("jax.Array.", "numpy.ndarray.", "numpy.generic.")
_NEEDS_A_BUFFER = frozenset(
    """
    block_until_ready copy_to_host_async device sharding flat is_ready addressable_shards committed
    is_fully_addressable is_fully_replicated global_shards devices is_deleted delete
    unsafe_buffer_pointer
    """.split()  # noqa: SIM905
)
_OF_TRACERS = frozenset((*dir(jax.core.Tracer), *dir(jax.core.ShapedArray))) - _NEEDS_A_BUFFER
_RULES = {
    "mask": arrays.MASK,
    "slice": arrays.TRACED_SLICE,
    "shape": arrays.TRACED_SHAPE,
    "integer": arrays.TRACED_INTEGER,
    "truth": arrays.TRACED_FLAG,
    "other": arrays.TRACED_STATIC,
}


class OpWatcher:
    """The routes around array ops, which check their arguments and note their tracers."""

    def __init__(self, jit: Jit) -> None:
        self.jit = jit

    def lacks(self, name: str) -> bool:
        """Whether tracers have no attribute of this name."""
        return name not in _OF_TRACERS and not name.startswith("_")

    def around_route(self, callee: Callee, route: Route) -> Route:
        if callee.name == "isinstance":
            return partial(self._isinstance, route)
        if callee.adapter or callee.module == "operator" or callee.name in _ARRAY_BUILTINS:
            return partial(self._call, callee, route)
        return route

    def _isinstance(
        self, route: Route, frame: Frame, function: object, args: Any, kwargs: Any
    ) -> object:
        """Code can tell that it is being traced. What it then skips holds no break."""
        world = world_of(frame)
        if len(args) == 2:
            view = world.safely(frame, self.jit.view_of, frame, args[:], None)
            classes = args[1] if type(args[1]) is tuple else (args[1],)
            if view and type(view.args[0]) is TracedValue and all(map(_is_plain_class, classes)):
                traced = any(cls is jax.Array or issubclass(StandIn, cls) for cls in classes)
                passes = isinstance(example_of(args[0]), classes)
                if passes and not traced and world.safely(frame, self._is_demanded, frame, view):
                    return True  # as in the plain call, so that the rest is examined
                if frame.machine.is_real and traced != passes:
                    return world.executor.answer(traced, frame, function, args, kwargs)
        return route(frame, function, args, kwargs)

    def _is_demanded(self, frame: Frame, view: View) -> bool:
        """Report a check of a tracer's type that raises when it fails."""
        at = syntax.raise_after(frame, False)
        if at is None or library_of(frame.code.co_filename):
            return False
        site = frame.code, at
        self.jit.find(python.FAILED_TYPE_CHECK, frame, identify(isinstance), view.tracers, site)
        return True

    def _call(
        self,
        callee: Callee,
        route: Route,
        frame: Frame,
        function: object,
        args: list[object],
        kwargs: Keywords,
    ) -> object:
        jit, safely = self.jit, self.jit.host.safely
        view = safely(frame, jit.view_of, frame, args, kwargs)
        if view is None:
            return route(frame, function, args, kwargs)
        pending = jit.steps.pending(frame)
        folds = jit.may_fold and not view.tracers and _is_folding(frame)
        need = None
        if not folds and not (pending and pending.broke):
            need = safely(frame, self._need, callee, function, view)
        if need and need != "other":
            self._found(need, frame, callee, view)
        if pending and pending.broke and not frame.machine.is_real:
            if function is operator.setitem and jit.host.arrays.adapter_of(args[0]):
                return None
            args = _with_known_key(view, args)
        if need != "other":
            view.args.clear()  # the callee may count references
        result = route(frame, function, args, kwargs)
        if need == "other":  # only now is it plain that the tracers are to blame
            self._found(need, frame, callee, view)
        has_values = folds or (
            not callee.name.startswith("jax.") and bool(pending and pending.broke)
        )
        safely(frame, self._note_results, view, args, result, has_values, folds)
        return result

    def _need(self, callee: Callee, function: object, view: View) -> Need:
        name = callee.name.rpartition(".")[2]
        first = view.args[0] if view.args else None
        if callee.name.startswith(_METHODS) and ".at." not in callee.name:
            if callee.library == "numpy" and (type(first) is not TracedValue or self.lacks(name)):
                return ""
            function = member(name)
        elif function is operator.getitem:
            container = first.value if type(first) is TracedValue else first
            if self.jit.host.arrays.adapter_of(container) is None and type(container) not in GRIDS:
                return ""
        elif callee.library == "numpy":
            if not view.tracers or name not in arrays.NUMPY_DELEGATES:
                return ""
        elif callee.library != "jax" or STANDINS.treatment(callee, function, True) != "op":
            return ""
        return need_of(function, name, view)

    def _found(self, need: Need, frame: Frame, callee: Callee, view: View) -> None:
        rule, name = _RULES[need], callee.name.rpartition(".")[2]
        others = list(tracers_in([view.args[1:], [*view.kwargs.values()]]))
        has_size = any(
            True for _ in tracers_in(view.kwargs.get(arrays.SIZED_BY_DATA.get(name, "")))
        )
        if need == "shape" and name in arrays.SIZED_BY_DATA and not has_size:
            rule, others = arrays.SIZE_FROM_DATA, []
        numbers = [tracer for tracer in view.tracers if tracer.kind == "number"]
        self.jit.find(rule, frame, callee, numbers or others or view.tracers)

    def _note_results(
        self, view: View, args: list[object], result: object, has_values: bool, folds: bool
    ) -> None:
        host, tracers = self.jit.host, self.jit.tracers
        for array in host.graph.results(result):
            adapter = host.arrays.adapter_of(array)
            is_jax = adapter is not None and adapter.name == "jax"
            if any(array is operand for operand in args) and (is_jax or has_values):
                continue
            if (is_jax and not folds) or (view.tracers and not has_values):
                tracers.note(array, joined([tracer.sources for tracer in view.tracers]))
            else:
                tracers.note_concrete(array)


def _is_plain_class(cls: object) -> bool:
    return type(cls) is type or cls is jax.Array or cls is jax.core.Tracer


def _is_folding(frame: Frame) -> bool:
    managers = (manager for caller in frame.callers() for manager in syntax.blocks_around(caller))
    bodies = (own_attributes(manager).get("gen") for manager in managers)
    # By the generator's own name, which `explain` gives to its stand-in too.
    names = (body.__name__ for body in bodies if type(body) is GeneratorType)
    return "ensure_compile_time_eval" in names


def _with_known_key(view: View, args: list[object]) -> list[object]:
    """So that `explain` can go on past a lookup with a tracer for a key."""
    if len(args) < 2 or type(view.args[0]) is not dict or type(args[1]) is not StandIn:
        return args
    key = example_of(args[1])
    return [args[0], key if key in view.args[0] else next(iter(view.args[0]), key), *args[2:]]
