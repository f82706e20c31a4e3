"""What a changing input decides, as a test that other values of it take the same path.

Runs that took one path did the same things in the same order, so their logs line up. Each scalar
in them then has a *history*: its value in each run. One whose history is that of an input, or of
something computed earlier, is taken to be that. Where two histories are equal, or one that
was computed never changed, the test demands that this stays so. A call for which it does not is
traced, and its log tells the two apart.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from sot.observers.guards.source import Source
from sot.observers.guards.uses import Form, Use, sliced

History = tuple[object, ...]

# An op's result is taken to have the sizes that it had, or those that its input's became. That
# cannot be told of ops that may round or clamp a size, since a few values can give one result.
_CLAMPS = re.compile(r"svd|^qr|diag")
_ROUNDS = re.compile("arange|interpolate|resize|zoom|pool")
_DROPS_WHOLE_AXES = re.compile("matmul|mm$|dot|einsum|attention|getitem|sum|mean|max$|min$|norm")
_FITS_ITS_FIRST = re.compile("scatter|index_|copy|put|loss|entropy")
_CUTS = re.compile("split|chunk|unbind|unstack")


class Sample(NamedTuple):
    """One run: its inputs by their keys, and the log of its uses."""

    inputs: Mapping[Hashable, object]
    log: Sequence[Use]


class Decisions(NamedTuple):
    inputs: frozenset[Hashable]
    """The keys of the inputs that may have any value for which `hold` is true."""
    hold: Callable[[Mapping[Hashable, object]], bool]


class _Unknowable(Exception):
    """Something that changes is used, and the logs do not tell where it came from."""


def _varies(history: History) -> bool:
    return any(value != history[0] for value in history)


class _Replay:
    """Writes the test, from the uses of all runs at one point after another."""

    def __init__(self) -> None:
        self.out = Source("values")
        self.lengths: list[tuple[str, History]] = []
        self._names: dict[tuple[type, History], str] = {}
        self._data: set[tuple[type, History]] = set()
        """What came of array data or of the system. A branch on that is a break of its own."""
        self._written: set[Hashable] = set()
        self._are_sizes_in_doubt = False

    def define(self, expression: str, history: History) -> str:
        name, key = self.out.variable(expression), (type(history[0]), history)
        if not _varies(history):
            self.out.fail_if(f"{name} != {self.out.constant(history[0])}")
        elif self._names.setdefault(key, name) != name:
            self.out.fail_if(f"{name} != {self._names[key]}")
        return name

    def follow(self, uses: Sequence[Use]) -> None:
        use = uses[0]
        given = list(zip(*(each.given for each in uses), strict=True))
        made = list(zip(*(each.made for each in uses), strict=True))
        if use.role == "computes":
            self._compute(use, given, made)
        elif use.role == "op":
            self._keep_structure(use, given, made)
            self._are_sizes_in_doubt |= _may_hide_a_size(use, given, made)
        elif use.role == "reads-size" and self._are_sizes_in_doubt:
            raise _Unknowable
        elif use.role == "reads-data":
            self._data.update((type(history[0]), history) for history in made)
        elif use.role == "measures":
            self._measure(made[0])

    def _keep_structure(self, op: Use, given: list[History], made: list[History]) -> None:
        """Sizes decide how many pieces some ops give, or how many axes."""
        rank, count, results = op.form
        sizes, scalars = given[:rank], given[rank : rank + count]
        if _CUTS.search(op.function):
            # Only among several pieces does a size that is left whole show an axis that is not cut.
            whole = made if results > 1 else []
            if any(_varies(history) and history not in whole for history in sizes) or any(
                map(_varies, scalars)
            ):
                raise _Unknowable
        elif op.function in ("squeeze", "squeeze_"):
            axes = [axis for history in scalars for axis in history if type(axis) is int]
            chosen = [sizes[axis] for axis in axes] if axes and sizes else sizes
            for history in filter(_varies, chosen):
                if (int, history) not in self._names:
                    raise _Unknowable
                self.out.fail_if(f"{self._spell(history)} == 1")

    def _measure(self, length: History) -> None:
        """A list that the run has added to is longer than it came by a fixed amount."""
        for name, before in self.lengths:
            added = {now - was for now, was in zip(length, before, strict=True)}  # type: ignore[operator]
            if len(added) == 1:
                self.define(f"{name} + {added.pop()}", length)

    def _compute(self, use: Use, given: list[History], made: list[History]) -> None:
        changing = [(type(history[0]), history) for history in given if _varies(history)]
        unnamed = [key for key in changing if key not in self._names]
        if unnamed and self._data.issuperset(unnamed):
            self._data.update((type(history[0]), history) for history in made)
        elif unnamed and use.function is sliced:
            self._are_sizes_in_doubt = True
        elif unnamed:
            raise _Unknowable
        elif changing and (step := (use.function, use.form, *given)) not in self._written:
            self._written.add(step)
            (_, *operands), result = use.form
            names = map(self._spell, given)
            arguments = ", ".join(_spell_form(form, names) for form in operands)
            call = self.out.variable(f"{self.out.constant(use.function)}({arguments})")
            self._expect(call, result, iter(made))

    def _spell(self, history: History) -> str:
        if _varies(history):
            return self._names[type(history[0]), history]
        return self.out.constant(history[0])

    def _expect(self, expression: str, form: Form, made: Iterator[History]) -> None:
        if type(form) is tuple:
            self.out.fail_if(f"len({expression}) != {len(form) - 1}")
            for index, part in enumerate(form[1:]):
                self._expect(f"{expression}[{index}]", part, made)
        elif type(form) is type:
            self.out.fail_if(f"type({expression}) is not {self.out.constant(form)}")
            self.define(expression, next(made))
        else:
            self.out.fail_if(f"{expression} is not {form}")


def _spell_form(form: Form, names: Iterator[str]) -> str:
    if type(form) is not tuple:
        return next(names) if type(form) is type else str(form)
    parts = "".join(f"{_spell_form(part, names)}, " for part in form[1:])
    return f"[{parts}]" if form[0] is list else f"{'slice' * (form[0] is slice)}({parts})"


def _may_hide_a_size(op: Use, given: list[History], made: list[History]) -> bool:
    """Whether a size of the op's result may change, or stop changing, at values not yet seen."""
    rank, count, _ = op.form
    before, after = sum(map(_varies, given[:rank])), sum(map(_varies, made))
    if before and _CLAMPS.search(op.function):
        return True
    if any(map(_varies, given[rank:])) and _ROUNDS.search(op.function) and not after:
        return True
    loses_its_own = after < before and len(made) >= rank
    loses_anothers = made and not after and any(map(_varies, given[rank + count :]))
    is_lost = loses_its_own or (loses_anothers and not _FITS_ITS_FIRST.search(op.function))
    return bool(is_lost) and not _DROPS_WHOLE_AXES.search(op.function)


def infer(
    samples: Sequence[Sample], loose: set[Hashable], lengths: set[Hashable]
) -> Decisions | None:
    """The test for the `loose` inputs, from runs of one path; None if there can be none.

    Other inputs are taken to stay as in the last run. `lengths` are the keys of lists' lengths.
    """
    replay, free = _Replay(), set()
    for key in sorted(samples[-1].inputs, key=loose.__contains__, reverse=True):
        history = tuple(sample.inputs.get(key) for sample in samples)
        if len(set(map(type, history))) == 1 and _varies(history):
            given = f"values[{replay.out.constant(key)}]"
            name = replay.define(
                given if key in loose else replay.out.constant(history[-1]), history
            )
            free |= {key} & loose
            replay.lengths += [(name, history)] * (key in lengths)
    try:
        for uses in zip(*(sample.log for sample in samples), strict=True) if free else ():
            replay.follow(uses)
    except _Unknowable:
        return None
    return Decisions(frozenset(free), replay.out.build()) if free else None
