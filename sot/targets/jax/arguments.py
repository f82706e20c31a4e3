"""What `jax.jit` makes of the traced call's arguments and result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from sot.decode import NULL
from sot.errors.texts import attribute, keyword, label
from sot.libraries.jax.adapter import is_array
from sot.libraries.jax.functions import parameter_names
from sot.libraries.jax.standins import stand_in_for
from sot.simulator.kinds import Kind
from sot.simulator.thrown import own
from sot.targets.identities import field_names, own_attributes
from sot.targets.jax.numbers import ANY, Number, Operand, is_number, parts_of

if TYPE_CHECKING:
    from sot.targets.jax.model import Jit


def is_traceable(leaf: object) -> bool:
    if type(leaf) is int:
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(int))
        return bool(limits.min <= leaf <= limits.max)
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind not in "OSUMm"
    return is_array(leaf) or isinstance(leaf, int | float | complex | jax.ShapeDtypeStruct)


def untraceable_leaves(tree: object) -> Iterator[tuple[str, object]]:
    try:
        pairs = jax.tree.leaves_with_path(tree)
    except own(ValueError):  # the keys of a dictionary cannot be sorted
        pairs = [((), tree)]
    for path, leaf in pairs:
        if not is_traceable(leaf) and Kind(type(leaf)).lookup("sot_is_attribute") is NULL:
            yield _spelt(path), leaf


class Arguments:
    """The arguments of the traced call: which are static, traced or refused."""

    def __init__(self, jit: Jit, function: object, count: int) -> None:
        options = jit.host.options
        self._jit, self._arrays_only = jit, bool(options.arrays_only)
        names = parameter_names(function)
        self.names = [*names[:count], *(f"args[{n}]" for n in range(count - len(names)))]
        """Of the arguments that were given by position."""
        numbers = options.static_argnums or ()
        self.static = set(options.static_argnames or ())
        self.static.update(self.names[n] for n in numbers if -count <= n < count)
        self.static.update(names[n] for n in numbers if count <= n < len(names))
        self.refused: list[tuple[str, Any]] = []

    def take(self, name: str, value: object, for_real: bool) -> Operand:
        """Note the tracers in an argument. Under `explain`, stand-ins take their place."""
        if name in self.static:
            return value, None
        spelt = name if name in self.names else keyword(name)
        try:
            pairs, structure = jax.tree.flatten_with_path(value)
        except own(ValueError):  # the keys of a dictionary cannot be sorted
            self.refused.append((spelt, value))
            return value, None
        leaves, mark = [], None
        for path, leaf in pairs:
            source = spelt + _spelt(path)
            has_shape = not isinstance(leaf, int | float | complex) or isinstance(leaf, np.generic)
            if not is_traceable(leaf):
                self.refused += [] if self._arrays_only else [(source, leaf)]
            elif has_shape or (is_number(leaf) and not self._arrays_only):
                leaf = leaf if for_real else stand_in_for(leaf)
                if not is_number(leaf):
                    self._jit.tracers.note(leaf, (source,))
                elif path:
                    self._hold(value, path, leaf, Number((source,)))
                else:
                    mark = Number((source,))
            leaves.append(leaf)
        return value if for_real else structure.unflatten(leaves), mark

    def _hold(self, node: object, path: tuple[object, ...], leaf: object, mark: Number) -> None:
        heap = self._jit.steps.heap
        for step in path[:-1]:
            child = _child(node, _key(node, step))
            if child is ANY:  # a node that flattens in a way of its own
                for part in (node, *parts_of(node), *own_attributes(node).values()):
                    heap.spread(part, [(leaf, mark)])
                return
            node = child
        key = _key(node, path[-1])
        heap.put(node, key, leaf, mark)
        if key in field_names(node):
            heap.put(node, field_names(node).index(key), leaf, mark)


def _spelt(path: tuple[object, ...]) -> str:
    """Like `keystr`, for `TracedSource.expression`, and with no call of the user's `__repr__`."""
    return "".join(
        attribute(key) if type(step) is jax.tree_util.GetAttrKey else f"[{label(key)}]"
        for step in path
        for key in [_key(None, step)]
    )


def _key(node: object, step: Any) -> object:
    keys = jax.tree_util
    if type(step) is keys.DictKey:
        return step.key
    if type(step) is keys.SequenceKey:
        return step.idx
    return step.name if type(step) is keys.GetAttrKey else ANY


def _child(node: Any, key: object) -> object:
    if issubclass(type(node), dict):
        return dict.get(node, key, ANY)
    if type(key) is int and issubclass(type(node), list | tuple):
        return parts_of(node)[key] if type(node) not in (list, tuple) else node[key]
    return getattr(node, key, ANY) if type(key) is str else ANY
