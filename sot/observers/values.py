"""The observer that checks the values of each op: `numerics=`."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Hashable, Sequence
from contextlib import suppress
from types import MethodType
from typing import Any

import numpy as np
from attrs import define, evolve

from sot.collect.breakpoints import ACTIVE
from sot.collect.log import LOG
from sot.engine.protocols import Notice, Observer
from sot.engine.run import Run
from sot.engine.scopes import Scope, scopes_of
from sot.engine.signature import Signature, definition_place
from sot.engine.sites import user_frames, user_place
from sot.errors.exceptions import NumericsError
from sot.errors.texts import TracedSource
from sot.libraries.adapter import library_of
from sot.libraries.callees import Callee
from sot.libraries.values import UnreadableError
from sot.numerics.checker import Checker
from sot.numerics.names import ModulePaths, leaves
from sot.numerics.operands import Operand
from sot.numerics.ops import SELECTIONS
from sot.numerics.ranges import range_of
from sot.numerics.steps import Step
from sot.records.coverage import Fallback
from sot.records.numerics import BadValue, NumericsFinding
from sot.records.places import Place, at
from sot.simulator import Frame, Keywords, Route

_VALUES = {"nan": "NaN", "overflow": "inf", "saturation": "values at float16's limit of 65,504"}


@define
class _Found:
    record: NumericsFinding
    scopes: tuple[Scope, ...]
    arrays: dict[str, Any]
    """Copies to save, by the names of their files."""
    is_told: bool = False


class Values(Observer):
    """Checks what each op gives, and blames the first op that makes a bad value."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        option = run.options.numerics
        self._forecast = option if isinstance(option, str) else None
        self._checker = Checker(run.arrays, self._forecast, self._describe)
        self._modules = ModulePaths(run.source)
        self._earlier: dict[Hashable, NumericsFinding] | None = None
        self._unread: set[str] = set()

    def on_call(self, function: object, args: Sequence[object], kwargs: Keywords) -> None:
        self.run.safely(None, self._check_arguments, function, args, kwargs or {})
        self._settle(None)

    def around_op(self, callee: Callee, route: Route) -> Route:
        safely = self.run.safely

        def checked(frame: Frame, function: object, args: list[Any], kwargs: Keywords) -> object:
            step = safely(frame, self._checker.before, frame, callee, function, args, kwargs)
            result = route(frame, function, args, kwargs)
            if step is not None:
                safely(frame, self._check, step, result)
                if self._checker.undecided:
                    self._settle(frame)
            return result

        return checked

    def on_scope_end(self, scope: Scope, error: BaseException | None) -> None:
        ended = list(self._checker.decided(lambda found: scope in found.scopes))
        for found in ended:
            self._note(found)
        if scope is self.run.scope:  # what the checker knows holds frames
            self._checker = Checker(self.run.arrays, self._forecast, self._describe)
        for found in ended:
            self._announce(None, found)

    def _check(self, step: Step, result: Any) -> None:
        try:
            self._checker.after(step, result)
        except UnreadableError as error:
            message = f"values were not checked: {error}"
            if message not in self._unread:
                self._unread.add(message)
                place, kind = at(user_place(step.frame)), "ConditionalFallbackError"
                self.run.notes.add(
                    step.frame, "fallbacks", Fallback(**place, error=kind, message=message)
                )

    def _check_arguments(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if type(function) is MethodType and library_of(definition_place(function).file):
            function = function.__self__  # a model's `__call__`, which passes them to `forward`
        seen: set[int] = set()
        arguments: dict[Any, Any] = dict(enumerate(args))
        for key, argument in (arguments | kwargs).items():
            for path, value in leaves("", argument, seen):
                is_nan = type(value) is float and math.isnan(value)
                operand = self._checker.operands.of(np.float64(value) if is_nan else value)
                with suppress(UnreadableError):  # the first op on it says so
                    if operand is not None and (kinds := self._checker.came_in(operand)):
                        signature = Signature(function)
                        source = TracedSource(signature.start[:1] if signature.start else ())
                        name = source.expression(signature.parameter(key)[0] + path)
                        found = [self._argument(function, name, kind, operand) for kind in kinds]
                        self._checker.blame(operand, found)

    def _values(self, kind: BadValue) -> str:
        if self._forecast is None or kind != "forecast":
            return _VALUES[kind]
        return f"values past {self._forecast}'s limit of {range_of(self._forecast):,.6g}"

    def _argument(self, function: Any, name: str, kind: BadValue, operand: Operand) -> _Found:
        record = NumericsFinding(
            **at(definition_place(function)),
            kind=kind,
            origin="argument",
            name=name,
            message=f"the argument `{name}` came in with {self._values(kind)}",
        )
        return self._detailed(record, (self.run.scope,), [operand], [])

    def _describe(
        self, step: Step, kind: BadValue, outputs: Sequence[Operand], outside: Operand | None
    ) -> _Found:
        frame, values = step.frame, self._values(kind)
        record = NumericsFinding(
            **at(user_place(frame)),
            kind=kind,
            op=step.name,
            module=".".join(self._modules.at(frame)[0]),
            message=f"`{step.name}` makes {values}",
        )
        if outside is None:
            return self._detailed(record, scopes_of(frame.context), step.inputs, outputs)
        name = self._modules.name_of(frame, outside.array)
        subject = f"`{name}`" if name else "an array"
        message = f"{subject} has {values} that no op of this call made"
        record = evolve(record, origin="outside", name=name, message=message)
        return self._detailed(record, scopes_of(frame.context), [outside], [])

    def _known(self) -> dict[Hashable, NumericsFinding]:
        """The findings of this call and of earlier ones."""
        if self._earlier is None:
            self._earlier = {
                found.key: found for found in self.run.scope.collector.report().numerics
            }
        return self._earlier

    def _detailed(
        self,
        record: NumericsFinding,
        scopes: tuple[Scope, ...],
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
    ) -> _Found:
        known = self._known()
        arrays: dict[str, Any] = {}
        if record.key not in known and len(known) < self.run.options.max_findings:
            inputs, outputs = _readable(inputs), _readable(outputs)
            record = evolve(
                record,
                inputs=tuple(operand.summary() for operand in inputs),
                outputs=tuple(operand.summary() for operand in outputs),
            )
            sides = {"input": inputs, "output": outputs} if self.run.options.save_arrays else {}
            for side, operands in sides.items():
                arrays |= {f"{side}{n}.npy": o.values.copy() for n, o in enumerate(operands)}
        return _Found(record, scopes, arrays)

    def _settle(self, frame: Frame | None) -> None:
        due = list(self._checker.decided())
        for found in due:
            self._note(found)
        # A breakpoint is of most use at the op, so it waits only where a `where` is in sight.
        if ACTIVE and frame is not None:
            waiting = [o.finding for o in self._checker.undecided if o.is_new]
            for origin in self._checker.undecided:
                origin.is_new = False
            if waiting and all(SELECTIONS.isdisjoint(f.code.co_names) for f in user_frames(frame)):
                due += waiting
        for found in due:
            self._announce(frame, found)

    def _note(self, found: _Found) -> None:
        known, record = self._known(), found.record
        if record.key not in known:
            if len(known) >= self.run.options.max_findings:
                record = evolve(record, inputs=(), outputs=())
            elif found.arrays and self.run.options.save_arrays:
                record = _saved(record, found.arrays, self.run.options.save_arrays)
            known[record.key] = record
        for scope in found.scopes:
            scope.findings.tally.note("numerics", evolve(known[record.key], count=1))

    def _announce(self, frame: Frame | None, found: _Found) -> None:
        if not found.is_told and (ACTIVE or LOG.level):
            found.is_told = True
            record = self._known().get(found.record.key, found.record)
            place = Place(**at(record))
            error = NumericsError(record.message, record)
            notice = Notice(
                "numerics", record.message, place, [NumericsError], lambda: {"exception": error}
            )
            self.run.announce(frame, notice)


def _readable(operands: Sequence[Operand]) -> list[Operand]:
    found = []
    for operand in operands:
        with suppress(UnreadableError):
            found += [operand] if operand.values.dtype.kind in "biufc" else []
    return found


def _saved(record: NumericsFinding, arrays: dict[str, Any], root: str) -> NumericsFinding:
    """Each finding gets a new folder, so that neither a rerun nor another rank overwrites it."""
    op = record.op.rpartition(".")[2].strip("<_>") or "argument"
    try:
        os.makedirs(root, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=f"{record.kind}-{op}-line{record.line}-", dir=root)
        paths = [os.path.join(folder, name) for name in arrays]
        for path, values in zip(paths, arrays.values(), strict=True):
            np.save(path, values, allow_pickle=False)
    except OSError as error:
        return evolve(record, notes=(f"the arrays could not be saved in {root}: {error.strerror}",))
    return evolve(record, saved=tuple(paths))
