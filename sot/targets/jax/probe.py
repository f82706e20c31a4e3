"""Asks JAX's shape inference whether one op accepts tracers where it is given them."""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum
from types import EllipsisType
from typing import Any, Literal

import jax
import numpy as np

from sot.libraries.jax import functions
from sot.libraries.jax.adapter import Jitted, is_array
from sot.libraries.jax.standins import StandIn, abstract_type, struct
from sot.simulator.kinds import SCALARS, is_class
from sot.simulator.thrown import own
from sot.targets.jax.rules.arrays import SIZED_BY_DATA
from sot.targets.jax.tracers import TracedValue, View

Need = Literal["", "mask", "slice", "shape", "integer", "truth", "other"]
"""What the op wanted a concrete value for. With `other`, it may fail on concrete values too."""

GRIDS = (type(jax.numpy.mgrid), type(jax.numpy.ogrid))
_MAX_KNOWN = 10_000
_known: dict[Hashable, Need] = {}


def _may_be_static(tracer: TracedValue) -> bool:
    shape, dtype, _ = abstract_type(tracer.value)
    return not shape or getattr(dtype, "kind", "") in ("b", "i", "u")


def _rebuilt(value: Any, change: Any) -> Any:
    cls = type(value)
    if cls is tuple or cls is list:
        return cls(_rebuilt(part, change) for part in value)
    if cls is slice:
        return slice(*_rebuilt((value.start, value.stop, value.step), change))
    return change(value)


def _is_constant(value: object) -> bool:
    if id(type(value)) in SCALARS or type(value) is EllipsisType or is_class(value):
        return True
    is_function = functions.is_own(value) or type(value) in (Jitted, jax.numpy.ufunc)
    if is_function:
        return not functions.wraps_users_code(value)
    return issubclass(type(value), np.dtype | Enum | range) or type(value) in GRIDS


def need_of(function: object, name: str, view: View) -> Need:
    if name not in SIZED_BY_DATA and not any(map(_may_be_static, view.tracers)):
        return ""
    arguments = view.args, list(view.kwargs.values())
    kinds: set[str] = set()

    def key_of(leaf: object) -> object:
        if type(leaf) is TracedValue:
            return abstract_type(leaf.value)
        if _is_constant(leaf):
            return type(leaf), leaf
        is_data = is_array(leaf) or issubclass(type(leaf), np.ndarray | np.generic)
        kinds.add("data" if is_data and type(leaf) is not StandIn else "opaque")
        return None

    key = function, tuple(view.kwargs), repr(_rebuilt(arguments, key_of))
    if "opaque" in kinds:  # it might run the user's code, or be what `explain` does not know
        return ""
    if kinds:
        return _ask(function, view)
    if key not in _known:
        if len(_known) > _MAX_KNOWN:
            _known.clear()
        _known[key] = _ask(function, view)
    return _known[key]


def _ask(function: Any, view: View) -> Need:
    def call(*tracers: object) -> None:
        by_id = dict(zip(map(id, view.tracers), tracers, strict=True))
        args, values = _rebuilt(
            (view.args, list(view.kwargs.values())), lambda leaf: by_id.get(id(leaf), leaf)
        )
        function(*args, **dict(zip(view.kwargs, values, strict=True)))

    try:
        jax.eval_shape(call, *(struct(*abstract_type(t.value)) for t in view.tracers))
    except own(Exception) as error:
        return _need(error)
    return ""


def _need(error: Exception) -> Need:
    errors, text = jax.errors, str(error)
    if isinstance(error, errors.TracerBoolConversionError):
        return "truth"
    if isinstance(error, errors.TracerArrayConversionError | errors.TracerIntegerConversionError):
        return "integer"
    if isinstance(error, errors.NonConcreteBooleanIndexError):
        return "mask"
    if isinstance(error, errors.ConcretizationTypeError):
        is_pythons = "arose with the `" in text or "() method" in text
        return "integer" if is_pythons else "shape"
    if isinstance(error, IndexError) and "static" in text:
        return "slice"
    return "shape" if "Shapes must be 1D sequences" in text else "other"
