"""The route of each call into JAX: an op, a transformation with a body to follow, or plumbing."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
from jax import lax

from sot.errors.exceptions import FallbackError
from sot.libraries.adapter import module_of
from sot.libraries.callees import Callee, identify
from sot.libraries.jax import functions as functions
from sot.libraries.jax import standins as standins
from sot.libraries.jax.adapter import ADAPTER, Jitted, is_array, static_arguments
from sot.simulator import Frame, Keywords, Route, Thrown, this_thread
from sot.simulator.native import run_native, run_plain
from sot.targets.jax.numbers import TREES, Marked, Operand, Sources, begin_marked, joined
from sot.targets.jax.pytrees import Pytrees
from sot.targets.jax.rules import arrays as rules
from sot.targets.jax.tracers import tracers_in
from sot.targets.jax.world import world_of

if TYPE_CHECKING:
    from sot.targets.jax.model import Jit

_METADATA = frozenset(
    """
    shape dtype ndim size aval weak_type itemsize nbytes at __len__ __getattr__ __init__ __class__
    """.split()  # noqa: SIM905
)
_PLUMBING = ("jax.tree.", "jax.tree_util.", "jax.ShapeDtypeStruct.", "jax.numpy._IndexUpdate")
_COMPOSITES = ("jax.ravel_pytree", "jax.example_libraries.")
"""They have no effects, but are no ops: they take or return pytrees and functions."""
_PLACING = ("with_sharding_constraint", "device_put")  # `explain` knows no devices
_DEFINITIONS = ("__init__", "__new__", "__setattr__", "defvjp", "defjvp", "defjvps")
_NAMING = "ExtendNameStackContextManager.__call__.<locals>."  # `named_scope` as a decorator
_SCAN_STATICS = {3: "length", 4: "reverse", 5: "unroll"}
_TRACING_ERRORS = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
_JIT = jax._src.api.jit  # `sot run` replaces the public name


class _Handed(NamedTuple):
    """What a function of JAX that is under way was given, and may pass on to a body."""

    numbers: list[Marked]
    sources: Sources
    traces: bool
    """Whether it calls the body with tracers of its own."""
    given: Sequence[Operand] = ()
    """Its positional arguments."""


def _named(name: str) -> Callee:
    return Callee(name, "jax", "jax", ADAPTER, False)


def _name_of(function: Any) -> str:
    if type(function) is FunctionType and "__wrapped__" not in vars(function):
        return identify(function).name
    name = getattr(function, "__qualname__", None) or function.__name__
    return ADAPTER.public_name(f"{function.__module__}.{name}")


def _is_native_method(function: object) -> bool:
    return module_of(type(function)) == "nanobind" and str(function.__module__).startswith("jax")


class Calls:
    """The routes of calls into JAX, which bring the bodies that it calls back into the run."""

    def __init__(self, jit: Jit) -> None:
        self.jit = jit
        self._bodies: dict[int, object] = {}
        """One for each function, so that JAX's caches work as they do in a plain call."""
        self._ops: dict[tuple[int, str], tuple[object, Route]] = {}
        self._pytrees = Pytrees()
        self._handed: list[_Handed] = []
        self._reversing: list[Frame] = []
        """The frames that are waiting for a reverse-mode derivative."""
        self._in_rules: list[int] = []
        """The ids of the functions whose custom derivatives are being examined."""

    def clear(self) -> None:
        self._bodies.clear()
        self._ops.clear()

    def for_jax(self, frame: Frame, tree: object) -> Any:
        """`tree` as the simulated code sees it, for JAX to flatten."""
        tree = world_of(frame).contents(tree)
        if not frame.machine.is_real:
            self._pytrees.vet(frame, tree)
        return tree

    def takes(self, function: object) -> bool:
        return functions.is_own(function) or type(function) is Jitted or _is_native_method(function)

    def call(self, frame: Frame, function: Any, args: list[object], kwargs: Keywords) -> Any:
        if type(function) is not FunctionType and type(function) is not Jitted:
            return self._native_method(frame, function, args, kwargs)
        name = functions.MEMBERS.get(id(function))
        if name is not None and args and is_array(args[0]):
            return self._member(frame, name, function, args, kwargs)
        if type(function) is FunctionType and function.__code__.co_qualname.startswith(_NAMING):
            return frame.machine.call(frame, vars(function)["__wrapped__"], args, kwargs)
        if function.__name__ == "__call__" and args and not functions.wraps_users_code(function):
            function, args = args[0], args[1:]
            if not hasattr(function, "__name__"):  # like what `vjp` returns
                return self._transform(frame, type(function).__name__, function, args, kwargs)
        if id(function) in functions.TRACE_BODIES:
            return self._with_bodies(frame, function, args, kwargs)
        if id(function) in functions.CALL_BODIES:
            args, kwargs = functions.changed(
                functions.CALL_BODIES[id(function)], self.body, args, kwargs
            )
            return self._plumbing(frame, function, args, kwargs)
        if function is _JIT and frame.machine.is_real:
            args, kwargs = functions.changed({0: "fun"}, self.traced_body, args, kwargs)
        if function is _JIT or id(function) in functions.MAKERS:
            return run_native(frame, function, args, kwargs)
        if functions.wraps_users_code(function):
            return self._transformed(frame, function, args, kwargs)
        return self._library(frame, function, args, kwargs)

    def _op(self, frame: Frame, name: str, function: object, args: Any, kwargs: Keywords) -> object:
        world = world_of(frame)
        key = id(world), name
        if key not in self._ops:
            self._ops[key] = world, world.op_route(_named(name))
        return self._ops[key][1](frame, function, args, kwargs)

    def _member(
        self, frame: Frame, name: str, function: object, args: Any, kwargs: Keywords
    ) -> object:
        if name in _METADATA:
            return run_plain(frame, function, args, kwargs)
        if not frame.machine.is_real:
            name, args = ("copy", args[:1]) if name == "__deepcopy__" else (name, args)
            function = functions.member(name)
        return self._op(frame, f"jax.Array.{name}", function, args, kwargs)

    def _native_method(self, frame: Frame, function: Any, args: Any, kwargs: Keywords) -> object:
        owner = getattr(function, "__self__", args[0] if args else None)
        if frame.machine.is_real or not is_array(owner):
            return self._plumbing(frame, function, args, kwargs)
        return owner if function.__name__ == "block_until_ready" else None

    def _library(self, frame: Frame, function: object, args: list[Any], kwargs: Keywords) -> object:
        name = _name_of(function)
        last = name.rpartition(".")[2]
        if args and type(args[0]) is functions.Update and not last.startswith("_"):
            args = [args[0].array, args[0].index, *args[1:]]
            return self._op(frame, f"jax.Array.at.{last}", functions.update(last), args, kwargs)
        if last == "<genexpr>" and not frame.machine.is_real:
            return frame.machine.inline(frame, function, args, kwargs)
        if inspect.isgeneratorfunction(function):  # the body of a context manager
            self.jit.may_fold |= last == "ensure_compile_time_eval"
            if not frame.machine.is_real:
                return _in_place_of_context(frame, last)
        elif last in _DEFINITIONS or (name.startswith(_PLUMBING) and "register" not in last):
            if last in ("all", "tree_all") and args:
                leaves = self._plumbing(frame, jax.tree.leaves, args[:1], kwargs)
                self.jit.host.safely(frame, self.jit.judge, frame, all, [leaves])
                return frame.machine.call(frame, all, [leaves])
            return self._plumbing(frame, function, args, kwargs)
        elif last in _PLACING and len(args) > 1 and type(args[0]) is standins.StandIn:
            return args[0]
        elif name.startswith(_COMPOSITES):
            return self._transform(frame, name, function, args, kwargs)
        elif args and type(args[0]) is FunctionType and "register" not in last:  # like a solver
            args = [self.traced_body(args[0]), *args[1:]]
            return self._transform(frame, name, function, args, kwargs)
        return self._op(frame, name, function, args, kwargs)

    def _hand_over(
        self, frame: Frame, args: list[object], kwargs: Keywords, traces: bool
    ) -> list[Marked]:
        jit = self.jit
        pending = jit.steps.pending(frame)
        given = pending.given if pending else []
        operands = [*given, *pending.named.values()] if pending else []
        numbers = [(value, mark) for value, mark in operands if mark]
        numbers += jit.steps.heap.below([args, kwargs])
        numbers += jit.entry_numbers if frame.parent is None else ()
        arrays = filter(None, map(jit.tracers.of, _arrays([args, kwargs]))) if traces else ()
        sources = [*(tracer.sources for tracer in arrays), *(m.sources for _, m in numbers)]
        self._handed.append(_Handed(numbers, joined(sources), traces, given))
        return numbers

    def _plumbing(
        self, frame: Frame, function: object, args: list[object], kwargs: Keywords
    ) -> Any:
        """For what only moves values about, and so may really run under `explain` too."""
        if not frame.machine.is_real:
            names = functions.parameter_names(function) if type(function) is FunctionType else []
            test = {names.index("is_leaf") if "is_leaf" in names else -1: "is_leaf"}
            args = [world_of(frame).executor.protected(frame, value) for value in args]
            args, kwargs = functions.changed(test, self.body, args, kwargs)
        numbers = self._hand_over(frame, args, kwargs, traces=False)
        try:
            result = run_native(frame, function, *self.for_jax(frame, (args, kwargs)))
        finally:
            self._handed.pop()
        if numbers:
            self.jit.steps.heap.spread(result, numbers)
        return result

    def _with_bodies(
        self, frame: Frame, function: object, args: list[object], kwargs: Keywords
    ) -> object:
        if function is lax.scan:
            args, kwargs = self._static(frame, function, _SCAN_STATICS, args, kwargs)
        is_open_ended = function is lax.while_loop
        if function is lax.fori_loop:
            args, kwargs = self._static(frame, function, {-1: "unroll"}, args, kwargs)
            view = self.jit.view_of(frame, args, kwargs)
            bounds = [*view.args[:2], view.kwargs.get("lower"), view.kwargs.get("upper")]
            is_open_ended = any(True for _ in tracers_in(bounds))

        def bodies(value: object) -> object:
            value = world_of(frame).contents(value)
            is_one = type(value) is not list and type(value) is not tuple
            return self.traced_body(value) if is_one else list(map(self.traced_body, value))

        name = _name_of(function)
        args, kwargs = functions.changed(functions.TRACE_BODIES[id(function)], bodies, args, kwargs)
        result = self._transform(frame, name, function, args, kwargs)
        if is_open_ended and self._reversing and any(map(_is_inexact, _arrays(result))):
            self.jit.find(rules.REVERSE_THROUGH_LOOP, self._reversing[-1], _named(name), [])
        return result

    def _static(
        self,
        frame: Frame,
        function: Any,
        static: dict[int, str],
        args: list[object],
        kwargs: Keywords,
    ) -> tuple[list[object], Keywords]:
        """Judge the arguments that must be static, and give them values to go on with."""
        view = self.jit.view_of(frame, args, kwargs)
        picked: list[object] = []
        functions.changed(static, picked.append, view.args, view.kwargs)
        tracers = list(tracers_in(picked))
        if not tracers:
            return args, kwargs
        rule = rules.TRACED_SHAPE if function is lax.scan else rules.TRACED_STATIC
        self.jit.find(rule, frame, _named(function.__name__), tracers)
        return functions.changed(
            static, lambda value: jax.tree.map(standins.example_of, value), args, kwargs
        )

    def _transformed(
        self, frame: Frame, function: object, args: list[object], kwargs: Keywords
    ) -> object:
        """Call what `jit`, `grad`, `vmap` or the like has made of the user's function."""
        if type(function) is Jitted:
            return self._jitted(frame, function, args, kwargs)
        twin = functions.rebound(function, self.body)
        if twin is None:
            why = FallbackError("JAX calls this function in a way that cannot be followed")
            *_, core = functions.layers(function)
            world_of(frame).fell_back(frame, core if type(core) is FunctionType else None, why)
            twin = function
        elif self._needs_its_rule_called(frame, function):
            self._in_rules.append(id(function))
            try:
                return self._transform(
                    frame, "jax.transformed", _differentiating(twin), args, kwargs
                )
            finally:
                self._in_rules.pop()
        return self._transform(frame, "jax.transformed", twin, args, kwargs)

    def _needs_its_rule_called(self, frame: Frame, function: object) -> bool:
        """Not again from within the rule, which usually calls the function for its value."""
        is_custom = type(function) in functions.CUSTOM and id(function) not in self._in_rules
        return is_custom and bool(self._reversing) and not frame.machine.is_real

    def _jitted(self, frame: Frame, function: Any, args: list[object], kwargs: Keywords) -> object:
        numbers, names = static_arguments(function)
        static = dict.fromkeys((n % len(args) for n in numbers if n < len(args) > 0), "")
        static |= {-index: name for index, name in enumerate(names, 1)}
        args, kwargs = self._static(frame, function, static, args, kwargs)
        inner = function.__wrapped__
        if not frame.machine.is_real:
            function = _JIT(self.body(inner), static_argnums=numbers, static_argnames=names)
        try:
            return self._transform(frame, "jax.jit", function, args, kwargs)
        except Thrown as thrown:
            # One that was jitted before this call runs as it is. If that fails, look inside.
            if isinstance(thrown.error, _TRACING_ERRORS) and not _is_body(inner):
                world_of(frame).examine(frame, function, args, kwargs)
            raise

    def _transform(
        self, frame: Frame, name: str, function: object, args: list[object], kwargs: Keywords
    ) -> Any:
        world = world_of(frame)
        reverses = functions.differentiates_in_reverse(function)
        self._hand_over(frame, args, kwargs, traces=True)
        self._reversing += [frame] * reverses
        try:
            if frame.machine.is_real:
                result = world.plain_op_route(_named(name))(frame, function, args, kwargs)
            else:
                given = self.for_jax(frame, (args, kwargs or {}))
                result = run_native(frame, standins.abstractly, [function, *given])
                world.record_op(_named(name), False, frame, args, kwargs, result)
        finally:
            sources = self._handed.pop().sources
            del self._reversing[len(self._reversing) - reverses :]
        self._note_tracers(result, [args, kwargs], sources)
        return result

    def _note_tracers(self, made: object, given: object, sources: Sources) -> None:
        before = set(map(id, _arrays(given)))
        for array in _arrays(made):
            if id(array) not in before:
                self.jit.tracers.note(array, sources)

    def traced_body(self, function: object) -> object:
        """JAX knows some of its own functions when it is given them, like `lax.add`."""
        return self.body(function) if functions.wraps_users_code(function) else function

    def body(self, function: object) -> object:
        """`function`, for JAX to call. During a run it is simulated; after it, it just runs."""
        if not callable(function) or _is_body(function):
            return function
        if id(function) not in self._bodies:
            self._bodies[id(function)] = _body(function)
        return self._bodies[id(function)]

    def enter(self, frame: Frame, function: object, args: Any, kwargs: dict[str, object]) -> Any:
        """Simulate a call that JAX makes."""
        machine = frame.machine
        handed = self._handed[-1] if self._handed else _Handed([], (), False)
        numbers, sources, traces, outer = handed
        converts = traces and not machine.is_real
        given = args, kwargs
        if converts:
            args, kwargs = standins.as_stand_ins(given)
        for array in _arrays([args, kwargs]) if traces else ():
            if isinstance(array, jax.core.Tracer):
                self.jit.tracers.note(array, sources)
        marks = {id(value): mark for value, mark in numbers}
        operands = [(value, marks.get(id(value))) for value in args]
        if len(outer) == len(args):  # a number that is passed on in its place keeps its own mark
            operands = [a if a[0] is b[0] else b for a, b in zip(outer, operands, strict=True)]
        named = {name: (value, marks.get(id(value))) for name, value in kwargs.items()}
        with self.jit.steps.calling(frame, function, operands, named) as pending:
            result = machine.finish(begin_marked(frame, function, operands, named))
        numbers += pending.returned
        return standins.as_tracers(self.for_jax(frame, result)) if converts else result


def _body(function: Any) -> Any:
    @functools.wraps(function, updated=())
    def body(*args: object, **kwargs: object) -> object:
        machine = this_thread.machine
        calls = getattr(getattr(machine and machine.world, "model", None), "calls", None)
        if machine is None or machine.top is None or type(calls) is not Calls:
            return function(*args, **kwargs)
        try:
            return calls.enter(machine.top, function, args, kwargs)
        except Thrown as thrown:
            thrown.deliver()

    return body


_BODY = _body(abs).__code__


def _is_body(function: object) -> bool:
    return type(function) is FunctionType and function.__code__ is _BODY


def _arrays(tree: object) -> Iterator[Any]:
    return filter(is_array, TREES.leaves(tree))


def _is_inexact(leaf: object) -> bool:
    return isinstance(leaf, jax.core.Tracer) and jax.numpy.issubdtype(leaf.dtype, jax.numpy.inexact)


def _differentiating(custom: Any) -> object:
    """Stand-ins carry no tangents, so under `explain` a derivative's rule has to be called for."""

    def call(*args: object, **kwargs: object) -> object:
        leaves, structure = jax.tree.flatten(args)
        varied = {index: leaf for index, leaf in enumerate(leaves) if _is_inexact(leaf)}

        def total(varied: dict[int, object]) -> object:
            given = structure.unflatten([varied.get(*pair) for pair in enumerate(leaves)])
            result = custom(*given, **kwargs)
            sums = (leaf.sum().real for leaf in jax.tree.leaves(result) if _is_inexact(leaf))
            return sum(sums, 0.0), result

        return jax.grad(total, has_aux=True)(varied)[1]

    return call


def _in_place_of_context(frame: Frame, name: str) -> object:
    def nothing() -> Iterator[None]:
        yield

    nothing.__name__ = name
    return world_of(frame).executor.adopt(nothing())
