"""Under `explain`: keeping JAX from running pytree functions of the user's that have effects.

JAX's C++ calls them directly, so they cannot be simulated in its place. They are meant to be pure,
and one node of each class is taken apart and put together in a dry run to see that they are.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from jax._src.tree_util import _registry

from sot.libraries.adapter import module_of
from sot.simulator import Frame
from sot.simulator.thrown import ignoring
from sot.targets.jax.world import world_of

_OWN = ("builtins", "collections", "jax", "jaxlib")


class Pytrees:
    """Which of the user's pytree classes have functions with effects, found once for each."""

    def __init__(self) -> None:
        self._has_effects: dict[type, bool] = {}

    def vet(self, frame: Frame, tree: object) -> None:
        """End the path if flattening `tree` and building it again would change something."""
        found: list[type] = []

        def ends_here(node: object) -> bool:
            cls = type(node)
            if cls not in _registry:
                return not issubclass(cls, tuple)  # a leaf, about which JAX might warn
            if module_of(cls).partition(".")[0] in _OWN:
                return False
            if cls not in self._has_effects:
                self._has_effects[cls] = False  # its functions may handle pytrees themselves
                self._has_effects[cls] = _changes_anything(frame, node)
            found.extend([cls] * self._has_effects[cls])
            return self._has_effects[cls]

        with ignoring(ValueError):  # keys that cannot be sorted, of which the call itself will tell
            jax.tree.leaves(tree, ends_here)
        if found:
            why = f"JAX would run the pytree functions of `{found[0].__name__}`, which have effects"
            raise world_of(frame).executor.stop(frame, why)


def _changes_anything(frame: Frame, node: object) -> bool:
    flatten, unflatten = _registry[type(node)]

    def there_and_back(call: Callable[..., Any]) -> None:
        children, rest = call(flatten, node)
        call(unflatten, rest, call(tuple, children))

    return world_of(frame).executor.has_effects(frame, there_and_back)
