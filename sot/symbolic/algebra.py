"""SymPy under `explain`, where it only computes: libraries solve for the sizes of axes with it.

Its expressions are immutable, so it can run natively. Simulated, it is slow, and the random order
in which it tries facts would fork the search at every step.
"""

from __future__ import annotations

from types import FunctionType
from typing import cast

from sot.libraries.adapter import module_of
from sot.libraries.standins import map_leaves
from sot.simulator import Frame, Keywords, Route
from sot.simulator.kinds import SCALARS, is_class
from sot.simulator.native import run_native
from sot.symbolic.path import SymbolicPath
from sot.symbolic.sentry import unwatched
from sot.symbolic.unknowns import leaves
from sot.targets.identities import is_instance

_HOMES = ("sympy.core.", "sympy.solvers.", "sympy.simplify.", "sympy.logic.")
_EFFECTS = ("sympy.core.random", "sympy.core.cache", "sympy.core.parameters")


def computes(function: FunctionType) -> bool:
    home = str(dict.get(function.__globals__, "__name__"))
    is_cached = home == "sympy.core.cache" and function.__code__.co_name == "wrapper"
    return home.startswith(_HOMES) and (is_cached or home not in _EFFECTS)


def _is_expression(value: object) -> bool:
    if id(type(value)) in SCALARS:
        return True
    cls = cast(type, value) if is_class(value) else type(value)
    is_basic = cls is value or is_instance(value, "sympy.core.basic", "Basic")
    return is_basic and module_of(cls).startswith("sympy.")


def route(
    path: SymbolicPath,
    simulated: Route,
    frame: Frame,
    function: object,
    args: list[object],
    kwargs: Keywords,
) -> object:
    """For a function that `computes`. Where the compiler traces it, it may break, as any other."""
    if frame.context.eager_only or path.run.model.only_runs(frame):
        given = path.overlay.contents((args, kwargs or {}))
        if all(map(_is_expression, leaves(given))):
            copies, named = map_leaves(lambda leaf: leaf, given)
            with unwatched(frame):
                return path.overlay.adopt(run_native(frame, function, copies, named))
    return simulated(frame, function, args, kwargs)
