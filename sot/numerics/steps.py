"""One op: which arrays it reads and writes, and which elements go where."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any, Final, NamedTuple

import numpy as np

from sot.libraries.callees import Callee
from sot.libraries.values import UnreadableError, reader_for
from sot.numerics.elements import Mask
from sot.numerics.operands import Operand, Operands
from sot.numerics.ops import BIASED, NORMS, SELECTIONS, Traits, traits_of
from sot.simulator import Frame, Keywords

NO_OPERAND: Final = object()
"""The source of bad values that are in no operand."""
Taken = Callable[[Any], Mask | None]
"""For an operand, the elements that reach the same elements of the result, if any do."""

_ALL = np.asarray(True)
_ARMS = {"input": 0, "x": 0, "other": 1, "y": 1}


class Step(NamedTuple):
    """An op that is about to run, with the arrays that it reads and writes."""

    frame: Frame
    name: str
    traits: Traits
    args: Sequence[Any]
    kwargs: Keywords
    inputs: list[Operand]
    targets: list[Operand]
    """The arrays that it writes to."""
    earlier_origins: int
    """How many there have been before it."""

    @property
    def given(self) -> list[Any]:
        named = self.kwargs or {}
        names = sorted(named.keys() - {"out"}, key=lambda name: (_ARMS.get(name, 2), name))
        return [*self.args, *(named[name] for name in names)]

    def keep_inputs(self) -> None:
        """Copy those that the op will overwrite."""
        overwritten = {id(target.array) for target in self.targets if target.format.largest}
        for operand in self.inputs:
            if id(operand.array) in overwritten:
                with suppress(UnreadableError):
                    operand.source = operand.reader.copy(operand.array)

    def taken(self) -> Taken:
        word, given = self.traits.word, self.given
        if word in BIASED:
            return lambda operand: _ALL if operand is given[0] else None
        is_reduction = word in ("min", "max") and len(self.inputs) < 2
        if not self.traits.is_elementwise or is_reduction:
            return lambda operand: None
        masks = self._selected(given) if word in SELECTIONS and self.inputs else {}
        return lambda operand: None if operand is NO_OPERAND else masks.get(id(operand), _ALL)

    def _selected(self, given: list[Any]) -> dict[int, Mask]:
        """For `where` and the like: by each operand's id, the elements that reach the result."""
        flags = {id(o.array): o for o in self.inputs if o.format.name == "bool"}
        if type(given[0]) in (list, tuple) and all(id(test) in flags for test in given[0]):
            conditions, arms = [flags[id(test)] for test in given[0]], [*given[1], *given[2:3]]
        elif len(given) > 2:
            conditions = [next(iter(flags.values()), self.inputs[0])]
            arms = [value for value in given if value is not conditions[0].array][:2]
            arms = arms[::-1] if self.traits.word == "masked_fill" else arms
        else:
            return {}
        masks, left = {id(condition.array): ~_ALL for condition in conditions}, _ALL
        tests = [condition.values.astype(bool) for condition in conditions]
        for arm, chosen in zip(arms, [*tests, _ALL], strict=False):
            masks[id(arm)] = left & chosen | masks.get(id(arm), False)
            left = left & ~chosen
        return masks


def step_of(
    operands: Operands,
    frame: Frame,
    callee: Callee,
    function: object,
    args: Sequence[object],
    kwargs: Keywords,
    earlier_origins: int,
) -> Step:
    name, traits = callee.name, traits_of(callee.name)
    written: Sequence[Any] = ()
    if traits.is_indirect and callee.adapter is not None and args:
        name, args, written = reader_for(callee.adapter.name).behind(name, args, kwargs or {})
        traits = traits_of(name)
    read, written = args[not traits.reads_first :], written or args[: traits.in_place]
    if traits.is_view:
        read = args[:1]
    elif traits.word == "setitem":
        read, written = args[2:], args[:1]
    elif traits.word in NORMS:
        written = [*args[1:3], *map((kwargs or {}).get, ("running_mean", "running_var"))]
    elif type(function) is np.ufunc:
        read, written = args[: function.nin], args[function.nin :]
    elif type(function) is FunctionType and args and args[-1] is True:
        parameter = function.__code__.co_varnames[len(args) - 1 : len(args)]
        written = args[:1] if parameter == ("inplace",) else written
    if kwargs:
        read = [*read, *(value for key, value in kwargs.items() if key != "out")]
        written = [*written, kwargs.get("out"), *args[: kwargs.get("inplace") is True]]
    inputs, targets = operands.among(read), operands.among(written) if written else []
    return Step(frame, name, traits, args, kwargs, inputs, targets, earlier_origins)
