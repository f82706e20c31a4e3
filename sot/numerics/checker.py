"""Finds the ops of one call that make bad values out of sound ones."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from sot.arrays.adapter import ArrayTypes
from sot.numerics.elements import Cause, Elements, Mask, fits, selections
from sot.numerics.libraries import UnreadableError
from sot.numerics.operands import Operand, Operands, special_constants
from sot.numerics.ops import ARITHMETIC, SELECTIONS, Traits, traits_of
from sot.numerics.origins import Origin, Taint
from sot.numerics.ranges import first_beyond
from sot.numerics.widths import Widths
from sot.records.numerics import Kind
from sot.simulator import Frame, Keywords

_MAX_UNDECIDED = 64
_ALL = np.asarray(True)
_NO_OPERAND = object()
_ARMS = {"input": 0, "x": 0, "other": 1, "y": 1}


class Step(NamedTuple):
    """An op that is about to run."""

    frame: Frame
    name: str
    traits: Traits
    args: Sequence[Any]
    kwargs: Keywords
    inputs: list[Operand]
    targets: list[Operand]
    """The arrays that it writes to."""

    @property
    def given(self) -> list[Any]:
        named = self.kwargs or {}
        names = sorted(named.keys() - {"out"}, key=lambda name: (_ARMS.get(name, 2), name))
        return [*self.args, *(named[name] for name in names)]


Describe = Callable[[Step, Kind, Sequence[Operand], Operand | None], Any]
"""Makes a finding, given the op's outputs, or else the outside array that it read."""


class Checker:
    def __init__(self, arrays: ArrayTypes, forecast: str | None, describe: Describe) -> None:
        self.operands = Operands(arrays)
        self.undecided: deque[Origin] = deque()
        self._describe = describe
        self._beyond = first_beyond(forecast)
        self._widths = Widths() if forecast else None
        # By id, as in the graph. Each op replaces the entries of its results.
        self._taints: dict[int, Taint] = {}
        self._weights: set[int] = set()
        self._has_findings = False
        self._deliberate: set[Kind] = set()

    def before(
        self, frame: Frame, name: str, function: Any, args: Sequence[Any], kwargs: Keywords
    ) -> Step | None:
        """Keep what the op will overwrite. None if there will be nothing to check."""
        traits, among = traits_of(name), self.operands.among
        if traits.is_view and not self._taints and self._widths is None:
            return None
        read, written = args[not traits.reads_first :], args[: traits.in_place]
        if traits.is_view:
            read = args[:1]
        elif traits.word == "setitem":
            read, written = args[2:], args[:1]
        elif type(function) is np.ufunc:
            read, written = args[: function.nin], args[function.nin :]
        elif type(function) is FunctionType and args and args[-1] is True:
            parameter = function.__code__.co_varnames[len(args) - 1 : len(args)]
            written = args[:1] if parameter == ("inplace",) else written
        if kwargs:
            read = [*read, *(value for key, value in kwargs.items() if key != "out")]
            written = [*written, kwargs.get("out"), *args[: kwargs.get("inplace") is True]]
        inputs, targets = among(read), among(written) if written else []
        overwritten = {id(target.array) for target in targets if target.format.largest}
        for operand in inputs if overwritten else ():
            if id(operand.array) in overwritten:
                with suppress(UnreadableError):
                    operand.source = operand.reader.copy(operand.array)
        if self._widths is not None:
            self._widths.mark(frame, [*inputs, *targets])
        return Step(frame, name, traits, args, kwargs, inputs, targets)

    def after(self, step: Step, result: Any) -> None:
        outputs = self.operands.among([result]) or step.targets
        if result is None and not outputs and step.inputs:
            arrays = [operand.array for operand in step.inputs]
            outputs = self.operands.among(step.inputs[0].reader.written_by(step.name, arrays))
        if not outputs:
            return
        if step.traits.word == "setitem":
            self._after_write(step, outputs[0])
            return
        if self._widths is not None:
            traits, inputs = step.traits, step.inputs or step.targets
            self._widths.follow(step.frame, traits, step.given, step.kwargs, inputs, outputs)
            self._check_weights(step)
        taints = self._examine(step, outputs)
        for output, taint in zip(outputs, taints, strict=True):
            if taint is not None or self._taints:
                self._replace(output.array, taint)

    def came_in(self, operand: Operand) -> list[Kind]:
        """The kinds of bad value in an array that no op has made. A mask has none."""
        bound = self._bound(operand)
        if not operand.format.largest or operand.is_below(bound):
            return []
        with np.errstate(all="ignore"):
            elements = Elements(operand.reals, bound)
            unmasked = ~(operand.reals <= -operand.format.largest)
            kinds = [*self._kinds(operand, lambda kind: getattr(elements, kind) & unmasked)]
        return [kind for kind, _ in kinds]

    def blame(self, operand: Operand, findings: Sequence[Any]) -> None:
        """Take note of findings on an array that came in."""
        self._taints[id(operand.array)] = Taint(True)
        for finding in findings:
            self.undecided.append(Origin(finding))
            self.undecided[-1].confirm()

    def decided(self, is_over: Callable[[Any], bool] | None = None) -> Iterator[Any]:
        """The findings that stand, in order. `is_over` tells those whose call has ended."""
        queue = self.undecided
        due = [origin for origin in queue if is_over(origin.finding)] if is_over else []
        for origin in due:
            queue.remove(origin)
        while queue and (queue[0].is_decided or len(queue) > _MAX_UNDECIDED):
            due.append(queue.popleft())
        for origin in due:
            stands = origin.stands
            origin.release()
            if stands:
                self._has_findings = True
                yield origin.finding

    def _bound(self, operand: Operand) -> float:
        return operand.format.bound if operand.is_wide else min(operand.format.bound, self._beyond)

    def _taint(self, operand: Operand) -> Taint | None:
        taint = self._taints.get(id(operand.array))
        if taint is not None and taint.reference is not None:
            return taint if taint.reference() is operand.array else None
        return taint

    def _replace(self, array: Any, taint: Taint | None) -> None:
        earlier = self._taints.pop(id(array), None)
        if earlier is not None and earlier is not taint and earlier.is_alive:
            earlier.reference = None  # the array lives on, but with other values
        if taint is not None:
            self._taints[id(array)] = taint

    def _check_weights(self, step: Step) -> None:
        """A weight out of range matters even where the op's result is in range."""
        for operand in step.inputs:
            if operand.is_parameter and id(operand.array) not in self._weights:
                self._weights.add(id(operand.array))
                if not step.traits.is_view and self._taint(operand) is None:
                    self._adopt(step, operand)

    def _after_write(self, step: Step, target: Operand) -> None:
        """Only the elements that were written are read, or a loop of writes would be quadratic."""
        if not target.format.largest:
            return
        target.source = target.reader.part(target.array, step.args[1])
        (written,), earlier = self._examine(step, [target]), self._taint(target)
        if written is not None:
            for origin in [*written.origins]:
                origin.confirm()
            if earlier is None:
                self._taints[id(target.array)] = written
            else:
                earlier.blamed |= written.blamed
        elif earlier is not None and earlier.origins:  # perhaps `y[isnan(y)] = 0`
            whole = self.operands.among([target.array])[0]
            if whole.is_below(self._bound(whole)):
                earlier.is_used = True
                self._replace(target.array, None)

    def _examine(self, step: Step, outputs: list[Operand]) -> list[Taint | None]:
        taints: list[Taint | None] = [None] * len(outputs)
        if step.traits.is_blind:
            return taints
        known = [(o, t) for o in step.inputs if (t := self._taint(o))] if self._taints else []
        carriers = [(operand, taint) for operand, taint in known if taint.origins]
        if step.traits.is_view:
            if known and len(outputs) == 1 and outputs[0].array is known[0][0].array:
                return [known[0][1]]
            taints = [Taint(known[0][1].blamed) if known else None for _ in outputs]
            suspects = []
        else:
            suspects = [
                index
                for index, output in enumerate(outputs)
                if output.format.largest
                and not output.is_below(min(output.format.bound, self._beyond))
            ]
        if not suspects and not carriers:
            return taints
        with np.errstate(all="ignore"):
            taken = self._taken(step)
            if suspects:
                causes = self._causes(step)
                described: dict[Kind, Origin] = {}
                for index in suspects:
                    taints[index] = self._judge(step, outputs, index, causes, taken, described)
            for operand, taint in carriers:
                self._carry(step, taint, taken(operand.array), outputs, taints)
        return taints

    def _taken(self, step: Step) -> Callable[[Any], Mask | None]:
        """For an operand, the elements that reach the same elements of the result, if any do."""
        word = step.traits.word
        is_reduction = word in ("min", "max") and len(step.inputs) < 2
        if not step.traits.is_elementwise or is_reduction:
            return lambda operand: None
        is_selection = word in SELECTIONS and len(step.given) > 2 and step.inputs
        masks = selections(word, step.inputs, step.given) if is_selection else {}
        return lambda operand: None if operand is _NO_OPERAND else masks.get(id(operand), _ALL)

    def _constant_causes(self, step: Step) -> Iterator[tuple[Any, Cause]]:
        """Filling with any value is deliberate, but computing with one only if it gives a mask."""
        for value in special_constants(step.given):
            if math.isfinite(value) or step.traits.word not in ARITHMETIC:
                yield value, Cause.constant(value)
            elif self._has_findings or self.undecided:  # as after `loss.item()`
                yield value, Cause.constant(value, blamed=True)
            else:
                yield _NO_OPERAND, Cause.constant(-math.inf)
        if not step.traits.is_elementwise and not any(o.format.largest for o in step.inputs):
            yield _NO_OPERAND, Cause.constant(-math.inf)  # a library turns flags into a mask

    def _causes(self, step: Step) -> list[tuple[Any, Cause]]:
        causes = [*self._constant_causes(step)]
        for operand in step.inputs:
            largest, saturation = operand.format.largest, operand.format.bound
            if not largest or operand.is_below(min(largest, self._beyond)):
                continue
            taint = self._taint(operand) or self._adopt(step, operand)
            bound = self._bound(operand) if taint is None else min(saturation, self._beyond)
            blamed = taint is not None and taint.blamed
            cause = Cause(Elements(operand.reals, bound), -largest, blamed, saturation == largest)
            causes.append((operand.array, cause))
        return causes

    def _adopt(self, step: Step, operand: Operand) -> Taint | None:
        """Account for the bad values in an array that is no result of an op."""
        kinds = self.came_in(operand)
        if not kinds:
            return None
        # It may share the memory of an array that is accounted for, as a row from a loop does.
        if not operand.is_parameter and self._deliberate.issuperset(kinds):
            return Taint(False)
        if not operand.is_parameter and (self._has_findings or self.undecided):
            for origin in self.undecided:
                origin.confirm()
            return Taint(True)
        self.blame(operand, [self._describe(step, kind, (), operand) for kind in kinds])
        return self._taint(operand)

    def _kinds(self, array: Operand, of: Callable[[str], Mask]) -> Iterator[tuple[Kind, Mask]]:
        nan, inf, beyond = of("nan"), of("inf"), of("beyond")
        if nan.any():
            yield "nan", nan
        if inf.any():
            yield "overflow", inf | beyond
        elif beyond.any():
            yield "saturation" if array.format.bound < self._beyond else "forecast", beyond

    def _judge(
        self,
        step: Step,
        outputs: list[Operand],
        index: int,
        causes: list[tuple[Any, Cause]],
        taken: Callable[[Any], Mask | None],
        described: dict[Kind, Origin],
    ) -> Taint | None:
        output = outputs[index]
        elements = Elements(output.reals, min(output.format.bound, self._beyond))
        inherited: list[bool] = []

        def unexplained(kind: str) -> Mask:
            bad = new = getattr(elements, kind)
            for array, cause in causes if bad.any() else ():
                explained = bad & cause.accounts_for(kind, elements, taken(array))
                if explained.any():
                    inherited.append(cause.blamed)
                    new = new & ~explained
            return np.asarray(new & (kind != "beyond" or not output.is_wide))

        made = list(self._kinds(output, unexplained))
        if not made and not inherited:
            return None
        taint = Taint(bool(made) or any(inherited))
        for kind, mask in made:
            if kind not in described:
                described[kind] = Origin(self._describe(step, kind, outputs, None))
                self.undecided.append(described[kind])
            described[kind].enter(taint, output.array, mask)
        if not taint.blamed:
            unmasked = ~(elements.reals < 0)
            kinds = self._kinds(output, lambda kind: getattr(elements, kind) & unmasked)
            self._deliberate.update(kind for kind, _ in kinds)
        return taint

    def _carry(
        self,
        step: Step,
        carrier: Taint,
        taken: Mask | None,
        outputs: list[Operand],
        taints: list[Taint | None],
    ) -> None:
        """Follow undecided values into the results, even into integers."""
        for origin, elements in [*carrier.origins.items()]:
            is_followed = False
            for index, output in enumerate(outputs):
                shape = output.values.shape
                if taken is not None and fits(elements, shape) and fits(taken, shape):
                    reached, is_followed = np.broadcast_to(elements & taken, shape), True
                elif output.format.largest:
                    reached = Elements(output.reals, self._bound(output)).bad
                else:
                    continue
                if reached.any():
                    taint = taints[index] = taints[index] or Taint(True)
                    origin.enter(taint, output.array, reached)
                    is_followed = True
            carrier.is_used |= is_followed
            if not is_followed and not step.traits.is_view:
                origin.confirm()
