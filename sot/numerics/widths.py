"""For a forecast: which arrays would stay float32 when the model is of a narrower type.

In a float32 run `x.to(torch.float32)` and `x.to(y.dtype)` do the same, and both return `x`
itself. Only the code tells them apart, and says which uses of `x` are uses of the cast.
"""

from __future__ import annotations

import dis
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from sot.numerics.operands import Operand
from sot.numerics.ops import CASTS, WIDENINGS, Traits
from sot.simulator import Frame, Keywords

_WIDE_NAMES = WIDENINGS | {"FloatTensor", "DoubleTensor", "complex64", "complex128", "cfloat"}
_WIDE_TYPES = ("float32", "float64", "complex64", "complex128")
_LOADS = ("LOAD_FAST", "LOAD_DEREF", "STORE_FAST_LOAD_FAST")
_STORES = ("STORE_FAST", "STORE_DEREF")
_ENDS = ("STORE_", "RETURN_VALUE", "POP_TOP", "YIELD_VALUE")


class _Expression(NamedTuple):
    """The code that computes one call or operator."""

    calls: frozenset[int]
    """The calls whose results are its operands."""
    variables: frozenset[str]
    """The variables that are its operands."""
    assigned: frozenset[str]
    """The variables that its statement sets."""
    is_returned: bool
    names_wide_type: bool


@lru_cache(512)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _names(instruction: dis.Instruction) -> tuple[str, ...]:
    names = instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)
    return tuple(name for name in names if type(name) is str)


def _start(steps: Sequence[dis.Instruction], end: int) -> int:
    """Back from `end`, to where the stack was one value lower than it is left."""
    growth = 0 if steps[end].opname != "STORE_SUBSCR" else 1
    for index in range(end, -1, -1):
        step = steps[index]
        growth += dis.stack_effect(step.opcode, step.arg, jump=False)
        if growth >= 1:
            return index
    return 0


def _is_wide_name(steps: Sequence[dis.Instruction], step: dis.Instruction) -> bool:
    """Whether it loads `torch.float32` or the like, or a variable that is set to nothing else."""
    if not step.opname.startswith(_LOADS):
        is_load = step.opname in ("LOAD_ATTR", "LOAD_CONST", "LOAD_GLOBAL")
        return is_load and not _WIDE_NAMES.isdisjoint(_names(step))
    sources = [
        steps[index - 1]
        for index, store in enumerate(steps)
        if store.opname.startswith(_STORES) and _names(store)[0] in _names(step)
    ]
    return bool(sources) and all(
        not source.opname.startswith(_LOADS) and _is_wide_name(steps, source) for source in sources
    )


@lru_cache(4096)
def _expression(code: CodeType, at: int) -> _Expression:
    steps = _instructions(code)
    end = bisect_right(steps, 2 * at, key=lambda step: step.offset) - 1
    start = _start(steps, end)
    calls, own, arguments = [], [], []
    index = end - 1
    while index >= start:
        if steps[index].opname.startswith(("CALL", "BINARY")):
            calls.append(steps[index].offset // 2)
            index = _start(steps, index)
        else:
            own.append(steps[index])
            if index > start and steps[index + 1].opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                arguments.append(steps[index])
        index -= 1
    later = steps[end + 1 :]
    ending = next((n for n, step in enumerate(later) if step.opname.startswith(_ENDS)), 0)
    assigned: list[str] = []
    for step in later[ending:]:
        if not step.opname.startswith(_STORES):
            break
        assigned += _names(step)[: 1 if "LOAD" in step.opname else 2]
    loads = (step for step in own if step.opname.startswith(_LOADS))
    return _Expression(
        frozenset(calls),
        frozenset(name for step in loads for name in _names(step)),
        frozenset(assigned),
        bool(later) and later[ending].opname == "RETURN_VALUE",
        any(_is_wide_name(steps, step) for step in arguments),
    )


def _is_type(value: Any) -> bool:
    cls = type(value)
    if cls is str:
        return "float" in value
    return issubclass(cls, type) or any(w in cls.__name__.lower() for w in ("dtype", "datatype"))


class Widths:
    def __init__(self) -> None:
        self._wide: set[int] = set()
        self._weights: set[int] = set()
        """Views of parameters."""
        self._aliases: dict[int, set[tuple[Frame, int]]] = {}
        """By an array's id, the casts that have returned it as it was."""

    def mark(self, frame: Frame, inputs: Sequence[Operand]) -> None:
        for operand in inputs:
            key = id(operand.array)
            operand.is_wide = key in self._wide or (
                key in self._aliases and any(self._casts_in_use(frame, operand.array))
            )
            if operand.is_wide or key in self._weights:
                operand.is_parameter = not operand.is_wide

    def _casts_in_use(self, frame: Frame, array: Any) -> Iterator[bool]:
        callers = set(frame.callers())
        for caster, at in self._aliases[id(array)]:
            if caster in callers:
                use, cast = _expression(caster.code, caster.at), _expression(caster.code, at)
                variables = caster.variables()
                holders = cast.assigned & use.variables
                yield at in use.calls or any(variables.get(name) is array for name in holders)

    def follow(
        self,
        frame: Frame,
        traits: Traits,
        given: Sequence[Any],
        kwargs: Keywords,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
    ) -> None:
        floats = [operand for operand in inputs if operand.format.largest]
        is_cast = traits.word in CASTS and not traits.is_view
        names_type = (kwargs or {}).get("dtype") is not None or (
            not traits.is_view and any(map(_is_type, given[not is_cast :]))
        )
        if traits.word in WIDENINGS:
            wide = True
        elif names_type:
            wide = _expression(frame.code, frame.at).names_wide_type
        elif is_cast and len(inputs) > 1:  # to the type of another array
            wide = inputs[1].is_wide and inputs[1].array is not inputs[0].array
        elif traits.in_place and inputs:
            wide = inputs[0].is_wide
        else:
            wide = any(o.is_wide for o in floats) and not any(o.is_parameter for o in floats)
        for output in outputs:
            output.is_wide = wide and output.format.name in _WIDE_TYPES
            self._keep(frame, output, inputs, traits)

    def _keep(
        self, frame: Frame, output: Operand, inputs: Sequence[Operand], traits: Traits
    ) -> None:
        key = id(output.array)
        if not any(operand.array is output.array for operand in inputs):
            self._aliases.pop(key, None)
            is_weight = traits.is_view and bool(inputs) and inputs[0].is_parameter
            (self._weights.add if is_weight else self._weights.discard)(key)
            (self._wide.add if output.is_wide else self._wide.discard)(key)
        elif output.is_wide and key not in self._wide:
            callers = set(frame.callers())
            casts = {cast for cast in self._aliases.get(key, ()) if cast[0] in callers}
            for caller in frame.callers():
                casts.add((caller, caller.at))
                if not _expression(caller.code, caller.at).is_returned:
                    break
            self._aliases[key] = casts
        elif not output.is_wide and inputs[0].is_wide:  # cast back
            self._wide.discard(key)
            self._aliases.pop(key, None)
