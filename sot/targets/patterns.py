"""Patterns that trouble every compiler, as conditions for the rules of any target."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from sot.graph import Op, Value
from sot.simulator import Keywords
from sot.targets.events import Call
from sot.targets.model import CompilerModel

_MAX_ANCESTORS = 64


def on_array(model: CompilerModel, args: list[object], kwargs: Keywords) -> bool:
    """A screen: the first argument is an array."""
    return bool(args) and model.host.arrays.adapter_of(args[0]) is not None


def reads_contents(call: Call) -> bool:
    """For `item`, `int`, `float` and their like."""
    return bool(call.args) and call.is_array(call.args[0])


def index_parts(call: Call) -> tuple[object, ...]:
    key = call.args[1]
    return key if type(key) is tuple else (key,)


def has_dtype(value: Value, name: str) -> bool:
    return str(value.dtype).rpartition(".")[2] == name


def is_mask(call: Call, part: object) -> bool:
    if type(part) is list:
        return bool(part) and all(type(item) is bool for item in part)
    return call.is_array(part) and has_dtype(call.value(part), "bool")


def mask_in_index(call: Call) -> object:
    return next((part for part in index_parts(call) if is_mask(call, part)), None)


def indexes_with_mask(call: Call) -> bool:
    return reads_contents(call) and mask_in_index(call) is not None


def slice_bounds(call: Call) -> list[object]:
    """The arrays that bound slices in an index."""
    slices = [part for part in index_parts(call) if type(part) is slice]
    return list(call.arrays_in(slices)) if slices else []


def indexes_sequence_with_array(call: Call) -> bool:
    container, key = call.args[:2]
    return issubclass(type(container), list | tuple | str | range) and call.is_array(key)


def ancestors(value: Value, through: Callable[[Value], object] = bool) -> Iterator[Op]:
    """The nearest ops that led to `value`, breadth first, by way of values that pass `through`."""
    pending, seen = [value], set[int]()
    for current in pending:
        op = current.op
        if op is not None and id(op) not in seen and len(seen) < _MAX_ANCESTORS:
            seen.add(id(op))
            yield op
            pending += filter(through, op.inputs)
