"""Whether a stretch that runs again within one call can use a graph that it already has."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from sot.graph.nodes import Op, Value

_LIMIT = 8  # past which the compilers give a function no more graphs
_VARIES = object()


def operands(op: Op) -> list[object]:
    """Its arguments, with lists and slices opened once. `Op.inputs` is thorough, and slow."""
    found: list[object] = []
    for argument in (*op.args, *op.kwargs.values()) if op.kwargs else op.args:
        found += argument if type(argument) in (tuple, list) else (argument,)
    return found


def _traits(ops: Sequence[Op]) -> tuple[Hashable, list[object]]:
    """What a graph is always specialised on, and the numbers that it can be made general in."""
    fixed: list[Hashable] = []
    numbers: list[object] = []
    seen: set[Value] = set()
    for op in ops:
        fixed += id(op.code), op.at, op.name
        for operand in operands(op):
            if type(operand) is Value:
                if operand not in seen:
                    seen.add(operand)
                    fixed += str(operand.dtype), len(operand.shape or ())
                    numbers += operand.shape or ()
            elif type(operand) in (int, float):
                fixed.append(None)
                numbers.append(operand)
        seen.update(op.outputs)
    return tuple(fixed), numbers


class Variants:
    """The graphs of one stretch of code. A number that has changed once is left general."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self._first = ops
        self._known: list[tuple[Hashable, list[object]]] = []

    def needs_another(self, ops: Sequence[Op]) -> bool:
        known = self._known = self._known or [_traits(self._first)]
        if len(known) == _LIMIT:
            return False
        fixed, numbers = _traits(ops)
        alike = [earlier for other, earlier in known if other == fixed]
        if any(all(map(_covers, earlier, numbers)) for earlier in alike):
            return False
        for earlier in alike:
            numbers = list(map(_general, earlier, numbers))
        known.append((fixed, numbers))
        return True


def _covers(known: object, number: object) -> bool:
    return number not in (0, 1) if known is _VARIES else known == number


def _general(earlier: object, number: object) -> object:
    return number if number in (earlier, 0, 1) else _VARIES
