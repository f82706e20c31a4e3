"""JAX's callables: the members of arrays, and the functions that take or wrap the user's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import CellType, FunctionType, MethodType
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax, tree_util
from jax._src.array import ArrayImpl
from jax._src.numpy.array_methods import _IndexUpdateRef

from sot.libraries.adapter import library_of
from sot.libraries.jax.adapter import Jitted
from sot.simulator import Keywords
from sot.simulator.frame import cell_contents
from sot.simulator.thrown import own

Wrap = Callable[[Any], Any]
Parameters = dict[int, str]
Update: object = _IndexUpdateRef
"""The class of `x.at[index]`."""
CUSTOM = (jax.custom_jvp, jax.custom_vjp)
_MAX_WRAPPERS = 32


def _by_id(table: dict[tuple[object, ...], Parameters]) -> dict[int, Parameters]:
    return {id(function): value for group, value in table.items() for function in group}


TRACE_BODIES = _by_id({
    (lax.scan, lax.map): {0: "f"},
    (lax.associative_scan,): {0: "fn"},
    (lax.while_loop,): {0: "cond_fun", 1: "body_fun"},
    (lax.fori_loop,): {2: "body_fun"},
    (lax.cond,): {1: "true_fun", 2: "false_fun"},
    (lax.switch,): {1: "branches"},
    (lax.reduce,): {2: "computation"},
    (lax.custom_root,): {0: "f", 2: "solve", 3: "tangent_solve"},
    (lax.custom_linear_solve,): {0: "matvec", 2: "solve", 3: "transpose_solve"},
    (jax.jvp, jax.vjp, jax.linearize, jax.eval_shape): {0: "fun"},
    (jnp.apply_along_axis,): {0: "func1d"},
    (jnp.apply_over_axes,): {0: "func"},
    (jnp.fromfunction,): {0: "function"},
    (jnp.piecewise,): {2: "funclist"},
    # What these are given runs later, on real values.
    (jax.pure_callback, jax.debug.callback, jax.experimental.io_callback): {},
})  # fmt: skip
"""The functions that call the user's with tracers, and the parameters that take those."""

CALL_BODIES = _by_id({
    (jax.tree.map, jax.tree.map_with_path, tree_util.tree_map, tree_util.tree_map_with_path):
        {0: "f"},
    (jax.tree.reduce, tree_util.tree_reduce): {0: "function"},
})  # fmt: skip
"""The same for those that pass values on as they are."""

_MAKERS = (
    jax.grad, jax.value_and_grad, jax.jacfwd, jax.jacrev, jax.hessian, jax.vmap, jax.pmap,
    jax.checkpoint, jax.named_call, jax.make_jaxpr, jnp.vectorize, jax.typeof,
)  # fmt: skip
MAKERS = frozenset(map(id, _MAKERS))
"""The functions that only wrap or describe their argument."""


def _members() -> Iterator[tuple[int, str]]:
    keys = (cls for cls in jax.Array.__subclasses__() if cls.__name__ == "PRNGKeyArray")
    for cls in (jax.core.ShapedArray, jax.core.Tracer, ArrayImpl, *keys):
        for name, found in vars(cls).items():
            is_forwarded = type(found).__name__ in ("aval_method", "aval_property")
            function = found[0] if is_forwarded else getattr(found, "fget", found)
            if type(function) is FunctionType and (is_forwarded or cls is not jax.core.ShapedArray):
                yield id(function), name


MEMBERS = dict(_members())
"""By the id of its function, the name of each method and property of an array or a tracer."""


@cache
def member(name: str) -> object:
    """A function that uses this member of its first argument, whatever kind of array that is."""

    def use(array: object, /, *args: object, **kwargs: object) -> object:
        found = getattr(array, name)
        return found(*args, **kwargs) if callable(found) else found

    use.__qualname__ = use.__name__ = name
    return use


@cache
def update(name: str) -> Callable[..., object]:
    """`array.at[index].name(...)` as one function of the array, the index and the rest."""

    def at(array: jax.Array, index: object, /, *args: object, **kwargs: object) -> object:
        return getattr(array.at[index], name)(*args, **kwargs)

    at.__qualname__ = at.__name__ = name
    return at


def is_own(function: object) -> bool:
    return type(function) is FunctionType and library_of(function.__code__.co_filename) == "jax"


def _inner(function: Any) -> object:
    if is_own(function) and "fun" in function.__code__.co_freevars:
        # JAX fails to set `__wrapped__` for some callable objects.
        cell = function.__closure__[function.__code__.co_freevars.index("fun")]
        return vars(function).get("__wrapped__", cell_contents(cell))
    if is_own(function) or type(function) is Jitted or type(function) in CUSTOM:
        return vars(function).get("__wrapped__")
    if issubclass(type(function), partial):
        return function.func
    return function.__func__ if type(function) is MethodType else None


def layers(function: object) -> Iterator[Any]:
    """`function`, what it wraps, and so on."""
    for _ in range(_MAX_WRAPPERS):
        yield function
        function = _inner(function)
        if function is None:
            return


def wraps_users_code(function: object) -> bool:
    """Whether it is, or was made from, a function that is not JAX's."""
    *wrappers, core = layers(function)
    code = core if type(core) is FunctionType else getattr(type(core), "__call__", None)  # noqa: B004
    if type(code) is FunctionType and not is_own(code):
        return True
    if str(getattr(function, "__module__", "")).partition(".")[0] in ("jax", "jaxlib"):
        return False
    return not is_own(core) or any(type(layer) in (partial, MethodType) for layer in wrappers)


def differentiates_in_reverse(function: object) -> bool:
    cells = (cell for f in layers(function) if is_own(f) for cell in f.__closure__ or ())
    inner = filter(is_own, map(cell_contents, cells))  # each is behind a filter of tracebacks
    makers = {f.__code__.co_qualname.partition(".")[0] for f in inner}
    return function is jax.vjp or not makers.isdisjoint(("grad", "value_and_grad", "jacrev"))


def rebound(function: object, wrap: Wrap) -> object:
    """A copy of what `grad`, `vmap` or the like returned, around `wrap` of the user's function.

    None if the function cannot be found in it.
    """
    if type(function) in CUSTOM:
        twin = object.__new__(type(function))
        vars(twin).update(vars(function))
        for name in ("fun", "jvp", "fwd", "bwd"):
            if vars(twin).get(name) is not None:
                setattr(twin, name, wrap(vars(twin)[name]))
        return twin
    users = next(layer for layer in layers(function) if not is_own(layer))
    copies = {id(users): wrap(users)}

    def swapped(value: Any) -> object:
        if id(value) not in copies and is_own(value) and value.__closure__:
            copies[id(value)] = value  # for a closure that holds itself
            before = list(map(cell_contents, value.__closure__))
            after = list(map(swapped, before))
            pairs = zip(value.__closure__, before, after, strict=True)
            if any(old is not new for old, new in zip(before, after, strict=True)):
                cells = tuple(cell if old is new else CellType(new) for cell, old, new in pairs)
                copies[id(value)] = _with_closure(value, cells)
        return copies.get(id(value), value)

    twin = swapped(function)
    return None if twin is function else twin


def _with_closure(function: FunctionType, cells: tuple[CellType, ...]) -> FunctionType:
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    twin.__name__, twin.__qualname__ = function.__name__, function.__qualname__
    vars(twin).update(vars(function))
    return twin


def changed(
    parameters: Parameters, change: Wrap, args: list[object], kwargs: Keywords
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a call, with `change` applied to those of the given parameters."""
    names = parameters.values()
    return (
        [change(value) if number in parameters else value for number, value in enumerate(args)],
        {name: change(v) if name in names else v for name, v in (kwargs or {}).items()},
    )


def parameter_names(function: Any) -> list[str]:
    """Those that can be given by position."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except own(TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
