"""Array ops that need a value which is traced. Those with no `on` are found by shape inference."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from sot.errors import reasons
from sot.targets.events import Call
from sot.targets.jax.rules.python import MAKE_STATIC, RECOMPILES, holds_tracer, static_example, view
from sot.targets.jax.tracers import TracedValue
from sot.targets.rule import Rule, words

if TYPE_CHECKING:
    from sot.targets.jax.model import Jit

NUMPY_DELEGATES = frozenset(
    words("""
        all any amax amin max min argmax argmin argsort sum prod mean std var cumsum cumprod round
        around reshape transpose permute_dims squeeze swapaxes moveaxis rollaxis flip repeat
        searchsorted split array_split hsplit vsplit unstack real imag isreal
    """)
)
"""The functions of NumPy that call a method of their first argument, which tracers have too."""
_NUMPY_METADATA = frozenset(
    words("""
        shape ndim size result_type common_type iscomplexobj isrealobj isscalar array_equal
        array_equiv diag_indices_from tril_indices_from triu_indices_from iterable
    """)
)
_NUMPY_WRITERS = words("copyto put fill_diagonal zeros ones empty")
SIZED_BY_DATA = {
    **dict.fromkeys(
        words("""
            nonzero flatnonzero argwhere where unique unique_all unique_counts unique_inverse
            unique_values setdiff1d setxor1d union1d intersect1d compress extract roots trim_zeros
        """),
        "size",
    ),
    **dict.fromkeys(words("sum prod max min", "segment_"), "num_segments"),
    "bincount": "length",
    "repeat": "total_repeat_length",
}
"""The functions whose result has a size that depends on data, and the keyword that fixes it."""


def _is_concrete_numpy(call: Call[Jit]) -> bool:
    return call.library(call.args[0]) == "numpy" and type(view(call).args[0]) is not TracedValue


def _numpy_needs_values(call: Call[Jit]) -> bool:
    args, _, tracers = view(call)
    if not tracers:
        return False
    if call.callee.module == "operator":
        return _is_concrete_numpy(call) and holds_tracer(args[1:])
    on_tracer = bool(args) and type(args[0]) is TracedValue
    is_method = call.callee.name.startswith(("numpy.ndarray.", "numpy.generic."))
    if call.name in _NUMPY_METADATA:
        return not on_tracer and call.name in ("shape", "ndim", "size")
    return not on_tracer or not (is_method or call.name in NUMPY_DELEGATES)


def _numpy_stores_tracer(call: Call[Jit]) -> bool:
    args = view(call).args
    if call.callee.module != "operator":
        return call.name in _NUMPY_WRITERS and type(args[0]) is TracedValue
    if not _is_concrete_numpy(call) or type(args[2]) is not TracedValue:
        return False
    index = args[1] if type(args[1]) is tuple else (args[1],)
    is_element = len(index) == len(call.value(call.args[0]).shape or ())
    return is_element and all(type(part) is int for part in index)


def _assigns_item(call: Call[Jit]) -> bool:
    return type(view(call).args[0]) is TracedValue or call.library(call.args[0]) == "jax"


_found_by_inference = partial(Rule, on="")

MASK = _found_by_inference(
    name="boolean-mask",
    reason=reasons.DataDependencyDynamicShapeBreak,
    message="the size of `{source}` depends on the values in the mask",
    help="keep the shape, and use `jnp.where`, or the `where=` of a reduction",
    before="return x[x > 1].sum()",
    after="return jnp.where(x > 1, x, 0).sum()",
)
TRACED_SLICE = _found_by_inference(
    name="traced-slice",
    reason=reasons.DataDependencyDynamicShapeBreak,
    message="a bound of the slice in `{source}` is traced",
    help="use `lax.dynamic_slice` if the length is fixed, and otherwise a mask from `jnp.arange`",
    changes="a start that is out of range is clamped",
    before="start = x[0].argmin()\nreturn x[start : start + 1]",
    after="return lax.dynamic_slice_in_dim(x, x[0].argmin(), 1)",
)
SIZE_FROM_DATA = _found_by_inference(
    name="size-from-data",
    reason=reasons.DataDependencyDynamicShapeBreak,
    message="the size of what `{callee}` returns depends on data",
    help="fix it with the function's `size`, `length`, `num_segments` or `total_repeat_length`",
    changes="the result is padded or cut to that size",
    before="return jnp.bincount(x.argmax(0) * 0 + 3)",
    after="return jnp.bincount(x.argmax(0) * 0 + 3, length=4)",
)
TRACED_SHAPE = _found_by_inference(
    name="traced-shape",
    reason=reasons.DataDependencyDynamicShapeBreak,
    message="`{callee}` needs a static size or axis, but is given a tracer",
    help=f"compute it from shapes with Python or NumPy and not `jax.numpy`, or {MAKE_STATIC}",
    before="return x.reshape(jnp.prod(jnp.array(x.shape)))",
    after="return x.reshape(math.prod(x.shape))",
)
TRACED_INTEGER = _found_by_inference(
    name="traced-integer",
    reason=reasons.DataDependencyOperationBreak,
    message="`{callee}` reads one of its arguments as a Python value, but is given a tracer",
    help=MAKE_STATIC,
    changes=RECOMPILES,
    **static_example("axis", "return jnp.concatenate([x, x], axis)", "1"),
)
TRACED_FLAG = _found_by_inference(
    name="traced-flag",
    reason=reasons.DataDependencyControlFlowBreak,
    message="`{callee}` branches on one of its arguments, but is given a tracer",
    help=MAKE_STATIC,
    changes=RECOMPILES,
    **static_example("k", "return lax.top_k(x, k)[0]", "2"),
)
TRACED_STATIC = _found_by_inference(
    name="traced-static-argument",
    reason=reasons.UnsupportedOperationBreak,
    message="`{callee}` is given a tracer for an argument that must be static",
    help=MAKE_STATIC,
    changes=RECOMPILES,
    **static_example("copies", "return jnp.tile(x, (copies, 1))", "2"),
)
REVERSE_THROUGH_LOOP = _found_by_inference(
    name="gradient-of-open-loop",
    reason=reasons.UnsupportedOperationBreak,
    message="`{source}` differentiates through a `{callee}` whose number of steps is traced",
    help="give the loop static bounds, or use `lax.scan`",
    changes=RECOMPILES,
    **static_example(
        "steps",
        "return jax.grad(lambda x: lax.fori_loop(0, steps, lambda _, h: h / 2, x).sum())(x)",
        "3",
    ),
)

RULES = (
    Rule(
        name="item-assignment",
        reason=reasons.SideEffectBreak,
        on="operator.setitem",
        when=_assigns_item,
        message="`{source}` changes an array in place, and JAX arrays are immutable",
        help="write `x = x.at[index].set(value)`",
        changes="the caller's array stays as it is",
        before="def f(x):\n    x[0] = 0\n    return x\n\ndef main(x):\n    return f(np.array(x))",
        after="def f(x):\n    return jnp.asarray(x).at[0].set(0)\n\n"
        "def main(x):\n    return f(np.array(x))",
    ),
    Rule(
        name="tracer-into-numpy",
        reason=reasons.UnsupportedOperationBreak,
        on="operator.setitem numpy.*",
        when=lambda call: bool(view(call).tracers) and _numpy_stores_tracer(call),
        message="`{source}` builds a NumPy array from a tracer",
        help="build it with `jax.numpy`, and set its items with `.at[index].set(value)`",
        before="stats = np.zeros(2)\nstats[0] = x.mean()\nreturn stats",
        after="return jnp.zeros(2).at[0].set(x.mean())",
    ),
    Rule(
        name="numpy-on-tracer",
        reason=reasons.DataDependencyOperationBreak,
        on="numpy.* operator.getitem operator.setitem",
        when=_numpy_needs_values,
        message="`{source}` has NumPy read a tracer",
        help="use `jax.numpy`, and turn a NumPy table into `jnp.asarray(table)` before indexing it",
        changes="JAX computes in 32 bits by default",
        before="return np.exp(x)",
        after="return jnp.exp(x)",
    ),
    Rule(
        name="scipy-on-tracer",
        reason=reasons.DataDependencyOperationBreak,
        on="scipy.*",
        when=lambda call: bool(view(call).tracers),
        message="`{source}` has SciPy read a tracer",
        help="use `jax.scipy`, or call it through `jax.pure_callback`",
        before="return scipy.special.logsumexp(x)",
        after="return jax.scipy.special.logsumexp(x)",
    ),
    MASK,
    TRACED_SLICE,
    SIZE_FROM_DATA,
    TRACED_SHAPE,
    TRACED_INTEGER,
    TRACED_FLAG,
    TRACED_STATIC,
    REVERSE_THROUGH_LOOP,
)
