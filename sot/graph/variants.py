"""Whether a stretch that runs again within one call can use a graph that it already has."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence

from sot.graph.nodes import Op, Value

_LIMIT = 8  # past which the compilers give a function no more graphs
_VARIES = object()
_DETACH = (".detach", ".data", "_like")


def operands(op: Op) -> list[object]:
    """Its arguments, with lists opened once. `Op.inputs` is thorough, and slow."""
    found: list[object] = []
    for argument in (*op.args, *op.kwargs.values()) if op.kwargs else op.args:
        found += argument if type(argument) in (tuple, list) else (argument,)
    return found


class Weights:
    """Which inputs keep their shapes, and which values need a gradient."""

    def __init__(self, fixed: Collection[Value] = (), trained: Iterable[Value] = ()) -> None:
        self.fixed = fixed
        self._needs_gradient = dict.fromkeys(trained, True)
        self._any = bool(self._needs_gradient)

    def needs_gradient(self, value: Value) -> bool:
        known, pending = self._needs_gradient, [value]
        while self._any and value not in known:
            last = pending[-1]
            op = last.op
            passes_on = op and "float" in str(last.dtype) and not op.name.endswith(_DETACH)
            sources = [v for v in operands(op) if type(v) is Value] if op and passes_on else []
            unknown = [source for source in sources if source not in known]
            is_needed = any(map(known.get, sources))
            if unknown and not is_needed:
                pending.append(unknown[-1])
            else:
                known[pending.pop()] = is_needed
        return known.get(value, False)


def _traits(ops: Sequence[Op], weights: Weights) -> tuple[Hashable, list[object]]:
    """What a graph is always specialised on, and the numbers that it can be made general in."""
    fixed: list[Hashable] = []
    numbers: list[object] = []
    seen: set[Value] = set()
    for op in ops:
        fixed += id(op.code), op.at, op.name
        for operand in operands(op):
            if type(operand) is Value and operand not in seen:
                seen.add(operand)
                shape = operand.shape or ()
                fixed += str(operand.dtype), weights.needs_gradient(operand)
                fixed.append(shape if operand in weights.fixed else len(shape))
                numbers += shape
            elif type(operand) in (int, float):
                fixed.append(None)
                numbers.append(repr(operand))  # unlike a size, it may be general and yet 0 or 1
        seen.update(op.outputs)
    return tuple(fixed), numbers


class Variants:
    """The graphs of one stretch of code. A number that has changed once is left general."""

    def __init__(self, ops: Sequence[Op], weights: Weights) -> None:
        self._first, self._weights = ops, weights
        self._known: list[tuple[Hashable, list[object]]] = []

    def needs_another(self, ops: Sequence[Op]) -> bool:
        known = self._known = self._known or [_traits(self._first, self._weights)]
        if len(known) == _LIMIT:
            return False
        fixed, numbers = _traits(ops, self._weights)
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
