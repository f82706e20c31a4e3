"""The sizes that Paddle's shape inference leaves open, until the next break."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from sot.graph import Op, Value
from sot.libraries.callees import Callee
from sot.simulator import Frame, Keywords, Route
from sot.simulator.marks import Holding, Mark, marked
from sot.targets.model import CompilerModel
from sot.targets.patterns import has_dtype
from sot.targets.rule import Rule, words
from sot.targets.scalars import Traced

# Even of constants, `linspace` and `logspace` have no known length.
_COUNTS_DATA = frozenset(
    words("""
        masked_select nonzero argwhere unique unique_consecutive bincount nms segment_sum
        segment_mean segment_min segment_max linspace logspace
    """)
)
_TAKES_A_SHAPE = {
    **dict.fromkeys(words("zeros ones empty full rand randn uniform"), 0),
    **dict.fromkeys(words("reshape expand broadcast_to tile"), 1),
}
# The name of the count, and the default axis.
_TAKES_A_COUNT = {"topk": ("k", -1), "repeat_interleave": ("repeats", 0)}
_TAKES_A_WIDTH = {"sequence_mask": "maxlen", "one_hot": "num_classes"}
_KEEPS_A_CHANGED_AXIS = frozenset(words("concat getitem tile pad repeat_interleave"))
_READERS = ("paddle.Tensor.shape", "paddle.Tensor.size", "len")


def _argument(op: Op, position: int, name: str) -> Any:
    return op.args[position] if position < len(op.args) else (op.kwargs or {}).get(name)


def _by_index(op: Op) -> list[int]:
    """The axes of `x[...]` that come from a mask, or from a slice with a tensor as a bound."""
    key, found, axis = op.args[1], [], 0
    for part in key if type(key) is tuple else (key,):
        if part is Ellipsis:
            rest = key[key.index(part) + 1 :] if type(key) is tuple else ()
            axis = len(op.outputs[0].shape or ()) - sum(type(p) is not int for p in rest)
        elif type(part) is not int:
            is_mask = type(part) is Value and has_dtype(part, "bool")
            bounds = (part.start, part.stop) if type(part) is slice else ()
            if is_mask or Value in map(type, bounds):
                found.append(axis)
            axis += 1
    return found


def _opened(op: Op, name: str) -> list[int]:
    """The axes that the op itself leaves open."""
    if name == "getitem":
        return _by_index(op) if len(op.args) == 2 and type(op.args[1]) is not int else []
    if name in _COUNTS_DATA or (name == "where" and len(op.inputs) == len(op.args) == 1):
        return [0]
    if name == "arange":
        return [0] if op.inputs else []
    if name in _TAKES_A_COUNT and type(_argument(op, 1, _TAKES_A_COUNT[name][0])) is Value:
        axis = _argument(op, 2, "axis")
        rank = len(op.outputs[0].shape or ()) or 1
        return [(axis if type(axis) is int else _TAKES_A_COUNT[name][1]) % rank]
    if name in _TAKES_A_WIDTH and type(_argument(op, 1, _TAKES_A_WIDTH[name])) is not int:
        return [len(op.outputs[0].shape or ()) - 1]
    if name in ("interpolate", "upsample") and len(op.inputs) > 1:
        return list(range(2, len(op.outputs[0].shape or ())))
    if name in _TAKES_A_SHAPE:
        shape = _argument(op, _TAKES_A_SHAPE[name], "shape")
        if type(shape) is Value:
            return list(range(len(op.outputs[0].shape or ())))
        if type(shape) in (list, tuple) and Value in map(type, shape):
            return [axis for axis, side in enumerate(shape) if type(side) is Value or side == -1]
    return []


def _inherited(name: str, source: Value, axes: list[int], result: Value) -> list[int]:
    """Where the open sizes of an operand are in a result, as far as their values tell."""
    before, after, found = source.shape or (), result.shape or (), []
    for axis in axes:
        size = before[axis]
        if len(before) == len(after) and (after[axis] == size or name in _KEEPS_A_CHANGED_AXIS):
            found.append(axis)
        elif after.count(size) >= before.count(size) and (size != 1 or len(after) >= len(before)):
            places = [place for place, side in enumerate(after) if side == size]
            found.append(places[before[:axis].count(size)])
        elif name in ("reshape", "flatten") and len(after) == 1:
            found.append(0)
    return found


class UnknownSizes:
    """The axes whose sizes SOT does not know. It marks the numbers that are read from them."""

    def __init__(self, model: CompilerModel, rules: Sequence[Rule]) -> None:
        self._model, self._rules = model, rules
        self._axes: dict[Value, list[int]] = {}

    def clear(self) -> None:
        self._axes.clear()

    def axes_of(self, array: object) -> list[int]:
        value = self._model.host.graph.value_of(array) if self._axes else None
        return self._axes.get(value, []) if value else []

    def on_op(self, op: Op) -> None:
        name = op.name.rpartition(".")[2]
        opened = _opened(op, name) if op.outputs else []
        sources = [value for value in op.inputs if value in self._axes] if self._axes else []
        for result in op.outputs if opened or sources else ():
            axes = {axis for axis in opened if axis < len(result.shape or ())}
            for source in sources:
                axes.update(_inherited(name, source, self._axes[source], result))
            if axes:
                self._axes[result] = sorted(axes)

    def around_route(self, callee: Callee, route: Route) -> Route:
        return partial(self._read, callee.name, route) if callee.name in _READERS else route

    def _read(
        self,
        name: str,
        route: Route,
        frame: Frame,
        reader: object,
        args: list[object],
        kwargs: Keywords,
    ) -> object:
        axes = self.axes_of(args[0]) if self._axes and args else None
        result = route(frame, reader, args, kwargs)
        if not axes or type(result) is Frame or (name == "len" and axes[0]):
            return result
        value = self._model.host.graph.value_of(args[0])
        assert value is not None and value.op is not None and value.shape is not None
        mark: Mark = Traced(self._model, self._rules, (value.op.code, value.op.at))
        if name.endswith("shape"):
            rank = len(value.shape)
            mark = Holding({key: mark for axis in axes for key in (axis, axis - rank)})
        return marked(frame, result, mark)
