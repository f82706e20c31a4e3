"""JAX infers shapes with `eval_shape`. What needs data is tried again on examples."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sot.libraries.callees import Callee
from sot.libraries.jax.adapter import is_array
from sot.libraries.standins import (
    Answer,
    NoInference,
    OwnOperand,
    Question,
    Sketch,
    StandIns,
    Treatment,
    made_up,
    map_leaves,
    standins_for,
)
from sot.simulator.thrown import own

NUMBERS = (bool, int, float, complex)
_KNOWN = 64
"""Elements up to which an array that may hold sizes keeps its values."""
_TRIAL_LIMIT = 1 << 24
_COMPUTING = tuple(
    f"jax.{name}"
    for name in """
        numpy. lax. nn. random. scipy. ops. image. Array. device_put device_get block_until_ready
        debug_print stop_gradient issubdtype result_type promote_types canonicalize_dtype
    """.split()  # noqa: SIM905
)
_EFFECTS = ("save", "savez", "load", "set_printoptions", "delete_buffer")
_DECIDING = ("truth", "bool", "not_", "contains", "min", "max", "index", "count", "eq", "ne")


class StandIn(jax.core.Tracer):  # type: ignore[misc]
    """A tracer of no trace. Ops never get to see it: they are inferred from its sketch."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: object,
        weak: bool = False,
        example: bytes | None = None,
    ) -> None:
        self.aval = jax.core.ShapedArray(shape, dtype, weak_type=weak)
        self.example = example
        """The values that it has in the call at hand, if they are known."""

    def __repr__(self) -> str:
        return f"spec({self.aval.str_short()})"

    # So that a path goes on after the break that each of these is.
    __hash__ = object.__hash__
    device = sharding = None

    def block_until_ready(self) -> StandIn:
        return self

    def copy_to_host_async(self) -> None:
        pass


def abstract_type(value: Any) -> tuple[tuple[int, ...], Any, bool]:
    """The shape, dtype and weakness of the tracer that stands for an array or a number."""
    if is_array(value):
        return value.aval.shape, value.aval.dtype, value.aval.weak_type
    if type(value) in NUMBERS:
        return (), jax.dtypes.canonicalize_dtype(type(value)), type(value) is not bool
    dtype = jax.dtypes.canonicalize_dtype(value.dtype, allow_extended_dtype=True)
    return value.shape, dtype, getattr(value, "weak_type", False)


def struct(shape: tuple[int, ...], dtype: object, weak: bool) -> object:
    return jax.ShapeDtypeStruct(shape, dtype, weak_type=weak)


def stand_in_for(value: object) -> StandIn:
    shape, dtype, weak = abstract_type(value)
    is_number = type(value) in NUMBERS or isinstance(value, np.generic)
    example = np.asarray(value).astype(dtype).tobytes() if is_number else None
    return StandIn(shape, dtype, weak, example)


def example_of(value: object) -> Any:
    """A Python number in place of a scalar stand-in; anything else as it is."""
    if type(value) is not StandIn or value.shape:
        return value
    return _values(STANDINS.sketch(value), 0).item()


def _values(sketch: Sketch, variant: int) -> np.ndarray | jax.Array:
    if sketch.library != "jax":
        return standins_for(sketch.library).filled(sketch, variant)
    if sketch.values is not None:
        return np.frombuffer(sketch.values, sketch.dtype).reshape(sketch.shape)
    if sketch.size > _TRIAL_LIMIT:
        raise NoInference("it needs data, and is too large to try")
    return made_up(sketch.shape, sketch.dtype, variant)


def _is_key(sketch: Sketch) -> bool:
    return bool(jax.dtypes.issubdtype(sketch.dtype, jax.dtypes.prng_key))


def _is_known(sketch: Sketch) -> bool:
    return sketch.library in ("jax", "numpy") and sketch.values is not None


def _may_be_sizes(sketch: Sketch) -> bool:
    return not _is_key(sketch) and (not sketch.shape or np.dtype(sketch.dtype).kind in "biu")


def _plain(sketch: Sketch, variant: int) -> object:
    array = _values(sketch, variant)
    is_number = sketch.library == "jax" and not sketch.shape and _is_known(sketch)
    return array.item() if is_number else array


class JaxStandIns(StandIns):
    """`Sketch.extra` is whether the type is weak, and `values` are the array's bytes."""

    def spec(
        self, shape: tuple[int, ...], dtype: object, device: object, requires_grad: bool
    ) -> object:
        if requires_grad:
            raise ValueError("a JAX array has no gradient of its own: use `jax.grad`")
        return StandIn(shape, jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True))

    def sketch(self, array: jax.Array, home: object = None) -> Sketch:
        shape, dtype, weak = abstract_type(array)
        sketch = Sketch("jax", shape, dtype, None, weak)
        if type(array) is StandIn:
            return sketch._replace(values=array.example)
        is_small = sketch.size <= _KNOWN and _may_be_sizes(sketch)
        if is_small and not isinstance(array, jax.core.Tracer) and not array.is_deleted():
            return sketch._replace(values=np.asarray(array).tobytes())
        return sketch

    def make(self, sketch: Sketch) -> StandIn:
        return StandIn(sketch.shape, sketch.dtype, sketch.extra, sketch.values)

    def filled(self, sketch: Sketch, variant: int) -> jax.Array:
        with jax.core.eval_context():
            if _is_key(sketch):
                return jnp.zeros(sketch.shape, sketch.dtype)
            return jax.device_put(_values(sketch, variant))

    def treatment(self, callee: Callee, function: object, on_arrays: bool) -> Treatment:
        computes = callee.name.startswith(_COMPUTING) and not callee.name.endswith(_EFFECTS)
        return "op" if computes and callee.name != "jax.Array.delete" else "skip"

    def infer(self, question: Question) -> Answer:
        operands = question.operands
        tried: list[list[Sketch]] = []
        for needs_values in (None, _is_known, _may_be_sizes):
            given = [s for s in operands if needs_values and (_is_known(s) or needs_values(s))]
            if given in tried:
                continue
            tried.append(given)
            try:
                result = self._traced(question, given)
            except NoInference:
                raise
            except own(Exception):
                continue
            decides = bool(given) and question.name in _DECIDING and type(result) is bool
            from_data = decides or not all(map(_is_known, given))
            return Answer(_with_example(question, operands, result), from_data)
        return Answer(self._computed(question), from_data=True)

    def _traced(self, question: Question, given: list[Sketch]) -> object:
        """The op on tracers, but on values for the `given` operands."""
        results = []

        def call(*tracers: object) -> None:
            rest = iter(tracers)
            results.append(
                self._call(
                    question, lambda s: _plain(s, question.variant) if s in given else next(rest)
                )
            )

        traced = [s for s in question.operands if s not in given]
        jax.eval_shape(
            call, *(struct(s.shape, s.dtype, s.library == "jax" and s.extra) for s in traced)
        )
        return results[0]

    def _computed(self, question: Question) -> object:
        """The op on made-up data. If that fails, the real op is taken to fail as well."""
        try:
            with jax.core.eval_context():
                return self._call(question, question.filled)
        except NoInference:
            # Any other error is about shapes, and is the op's own.
            with suppress(jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                self._traced(question, [])
            raise

    def _call(self, question: Question, make: Callable[[Sketch], object]) -> object:
        made: list[tuple[object, Sketch]] = []

        def fill(sketch: Sketch) -> object:
            made.append((make(sketch), sketch))
            return made[-1][0]

        def read(leaf: object) -> object:
            if not is_array(leaf) and not isinstance(leaf, np.ndarray | np.generic):
                return leaf
            for number, (operand, sketch) in enumerate(made):
                if operand is leaf and (sketch.library == "jax" or not is_array(leaf)):
                    return OwnOperand(number, sketch)
            if not is_array(leaf):
                return standins_for("numpy").sketch(leaf)
            shape, dtype, weak = abstract_type(leaf)
            return Sketch("jax", shape, dtype, None, weak)

        real = question.mapped(fill)
        return map_leaves(read, real.function(*real.args, **real.kwargs))


def _with_example(question: Question, operands: list[Sketch], result: Any) -> object:
    """Arithmetic on scalar arguments keeps their values, for when they turn out to be sizes."""
    function, is_scalar = question.function, type(result) is Sketch and not result.shape
    is_operator = getattr(operator, getattr(function, "__name__", ""), None) is function
    if not (is_scalar and is_operator and result.library == "jax"):
        return result
    if not all(_is_known(sketch) and not sketch.shape for sketch in operands):
        return result
    numbers = [_plain(arg, 0) if type(arg) is Sketch else arg for arg in question.args]
    try:
        with np.errstate(all="ignore"):
            example = np.asarray(function(*numbers)).astype(result.dtype).tobytes()
    except own(ArithmeticError, TypeError, ValueError):
        return result
    return result._replace(values=example)


def abstractly(function: object, args: object, kwargs: object) -> object:
    """Call a JAX function on pytrees of stand-ins, which it gets as tracers."""
    results = []

    def call() -> None:
        callee, given, named = as_tracers((function, args, kwargs))
        results.append(as_stand_ins(callee(*given, **named)))

    jax.eval_shape(call)
    return results[0]


def _mapped(change: Callable[[object], object], tree: object) -> Any:
    """Like `jax.tree.map`, but what has nothing to change is not rebuilt."""
    if type(tree) is list or type(tree) is tuple:
        return type(tree)(_mapped(change, item) for item in tree)
    if type(tree) is dict:
        return {key: _mapped(change, item) for key, item in tree.items()}
    leaves, structure = jax.tree.flatten(tree)
    after = list(map(change, leaves))
    return tree if all(map(operator.is_, leaves, after)) else structure.unflatten(after)


def as_tracers(tree: object) -> Any:
    """Only during a trace."""

    def change(leaf: Any) -> object:
        if hasattr(type(leaf), "sot_is_attribute"):  # a number that is unknown
            return leaf.sot_examples[0] if leaf.sot_examples else 1.0
        if type(leaf) is not StandIn:
            return leaf
        shape, dtype, weak = abstract_type(leaf)
        return jnp.full(shape, np.zeros((), dtype).item()) if weak else jnp.zeros(shape, dtype)

    return _mapped(change, tree)


def as_stand_ins(tree: object) -> Any:
    def change(leaf: object) -> object:
        is_live = isinstance(leaf, jax.core.Tracer) and type(leaf) is not StandIn
        return stand_in_for(leaf) if is_live else leaf

    return _mapped(change, tree)


STANDINS = JaxStandIns()
