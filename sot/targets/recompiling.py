"""Predicts when a compiler starts again, from the facts that each traced call depended on."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from types import CodeType
from typing import Any, Literal, NamedTuple

from attrs import define, field, frozen

Cause = Literal["value", "size", "layout", "length", "object", "mode"]
Origin = Literal["argument", "closure", "global", "model", "weight", "mode"]


class Fact(NamedTuple):
    """One thing that a call depended on."""

    source: str
    """In the user's words, like `self.step` or `x.shape[0]`."""
    cause: Cause
    value: Any
    """A number, a text or another small value that compares with `==`."""
    origin: Origin
    site: tuple[CodeType, int] | None
    """The instruction that read it."""
    compiled: bool = True
    """Whether the compiler reads it too; it does not in eager-only code."""
    declared: bool = False
    """Whether the user has told the compiler that this size varies."""


Facts = Mapping[Hashable, Fact]


@frozen(kw_only=True)
class Recompiling:
    """How one compiler deals with inputs that change."""

    limit: int | None
    """How many variants it compiles before it gives up."""
    generalises: Callable[[Fact], bool]
    """Whether, once this has changed, it compiles for any value."""
    stays_apart: Callable[[Fact], bool] = lambda fact: fact.cause == "size" and fact.value < 2
    """Whether a value gets a variant of its own even so."""
    starts_general: bool = False
    """Whether it generalises at once, taking sizes that are equal to stay equal."""
    sees_unused: bool = False
    """Whether it looks at all of the arguments, used or not."""
    ignores: Callable[[Fact], bool] = lambda fact: False
    """Whether it never compiles again for this."""
    abstracts: Callable[[Fact], bool] = lambda fact: False
    """Whether only the type of this value matters."""
    declared_axes: Callable[[object], Collection[int]] = lambda array: ()
    """The axes of an argument that the user has marked as varying."""
    traces_module: Callable[[str], bool] = lambda name: True
    """Whether it reads what a library's module reads, rather than skipping or modelling it."""
    advice: Callable[[Fact], str]


class Change(NamedTuple):
    key: Hashable
    was: Fact
    now: Fact
    generalised: bool


@define
class _Compiled:
    facts: Facts
    general: frozenset[Hashable]
    outline: Hashable
    ties: list[list[Hashable]]
    """Groups of sizes that must stay equal."""


def differ(was: Fact, now: Fact) -> bool:
    return type(was.value) is not type(now.value) or was.value != now.value


@define
class Forecast:
    """Follows the calls of one function as its compiler would."""

    policy: Recompiling
    variants: list[_Compiled] = field(factory=list)
    general: set[Hashable] = field(factory=set)
    gave_up: bool = False
    _varied: set[Hashable] = field(factory=set)

    def call(self, facts: Facts, outline: Hashable) -> list[Change] | None:
        """What makes this call compile, or give up; None if it needs nothing new.

        `outline` sums up the graph: a value that changes it was not general after all.
        """
        if self.gave_up:
            return None
        mismatches = [self._mismatches(variant, facts, outline) for variant in self.variants]
        if not all(mismatches):
            return None
        keys = min(reversed(mismatches), key=len, default=[])
        closest = (
            self.variants[len(mismatches) - 1 - mismatches[::-1].index(keys)] if keys else None
        )
        changes = [self._change(key, closest.facts[key], facts) for key in keys if closest]
        self.general.update(key for key, fact in facts.items() if fact.declared)
        self._varied.update(keys)
        ties: dict[int, list[Hashable]] = {}
        for key, fact in facts.items() if self.policy.starts_general else ():
            if self.policy.generalises(fact):
                if fact.cause == "size" and key not in self._varied:
                    ties.setdefault(fact.value, []).append(key)
                self.general.add(key)
        if len(self.variants) == self.policy.limit:
            self.gave_up = True
        else:
            self.variants.append(
                _Compiled(facts, frozenset(self.general), outline, [*ties.values()])
            )
        return changes

    def _mismatches(self, variant: _Compiled, facts: Facts, outline: Hashable) -> list[Hashable]:
        changed = [
            key
            for key, now in facts.items()
            if now.compiled
            and (was := variant.facts.get(key)) is not None
            and differ(was, now)
            and not (self.policy.ignores(now) and self.policy.ignores(was))
            and not (self.policy.abstracts(now) and type(was.value) is type(now.value))
        ]
        fixed = [key for key in changed if not self._covers(variant, key, facts[key])]
        for tie in variant.ties:
            if len({facts[key].value for key in tie if key in facts}) > 1:
                fixed += [key for key in changed if key in tie and key not in fixed]
        return fixed or (changed if outline != variant.outline else [])

    def _covers(self, variant: _Compiled, key: Hashable, now: Fact) -> bool:
        was = variant.facts[key]
        if key not in variant.general or type(was.value) is not type(now.value):
            return False
        return not (self.policy.stays_apart(was) or self.policy.stays_apart(now))

    def _change(self, key: Hashable, was: Fact, facts: Facts) -> Change:
        now = facts[key]
        fresh = key not in self.general and type(was.value) is type(now.value)
        generalised = fresh and self.policy.generalises(now)
        if generalised:
            self.general.add(key)
        if now.source.endswith(".ndim"):  # with the rank, every size is taken to vary
            sizes = now.source.removesuffix("ndim") + "shape["
            self.general.update(
                other
                for other, fact in facts.items()
                if fact.source.startswith(sizes) and self.policy.generalises(fact)
            )
        return Change(key, was, now, generalised)
