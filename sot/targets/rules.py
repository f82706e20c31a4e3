"""Rules and targets, as data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from attrs import field, frozen

from sot.arrays.callees import Callee
from sot.errors.reasons import BreakGraphReasonBase
from sot.simulator import Frame
from sot.targets.events import Call


@frozen(kw_only=True, eq=False)
class Rule:
    name: str
    reason: type[BreakGraphReasonBase]
    on: str | Callable[[Callee], bool]
    """The names of the callees to look at, between spaces; `math.*` is all that is in `math`."""
    when: Callable[[Call], object] | None = None
    message: str
    """`{source}` is the code that breaks, and `{callee}` the name of what it calls."""
    help: str
    before: str = ""
    """The body of a function of `x` that breaks."""
    after: str = ""
    """The same, having followed the advice."""


@frozen(kw_only=True, eq=False)
class Target:
    name: str
    compiler: str
    """What its users call it."""
    rules: tuple[Rule, ...]
    """For a call, the first that applies decides."""
    answers: Mapping[str, Any] = field(factory=dict)
    """The functions that ask whether code is being compiled, and the compiler's answers."""
    overlooks: Callable[[Frame], bool] = lambda frame: False
    """Whether the compiler has a model of its own for the frame's code, and never runs it."""
    _index: dict[str, list[int]] = field(init=False, factory=dict)
    _known: dict[Callee, tuple[Rule, ...]] = field(init=False, factory=dict)

    def __attrs_post_init__(self) -> None:
        for number, rule in enumerate(self.rules):
            for name in rule.on.split() if isinstance(rule.on, str) else ["?"]:
                self._index.setdefault(name, []).append(number)

    def rules_for(self, callee: Callee) -> tuple[Rule, ...]:
        rules = self._known.get(callee)
        if rules is None:
            index, name = self._index, callee.name
            numbers = {n for n in index.get("?", ()) if self.rules[n].on(callee)}  # type: ignore[operator]
            numbers.update(index.get(name, ()))
            while name:
                name = name.rpartition(".")[0]
                numbers.update(index.get(f"{name}.*", ()))
            rules = self._known[callee] = tuple(self.rules[n] for n in sorted(numbers))
        return rules
