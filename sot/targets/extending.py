"""What users can add to the targets: rules, and functions that are known to be traceable."""

from __future__ import annotations

from types import FunctionType, MethodType
from typing import TypeVar

from sot.targets import target_named
from sot.targets.rule import Rule

_F = TypeVar("_F")

DECLARED: dict[int, object] = {}
"""By id, the code of each Python function that is declared traceable, and each native one."""


def _identity(function: object) -> object:
    function = function.__func__ if type(function) is MethodType else function
    return function.__code__ if type(function) is FunctionType else function


def is_declared(function: object) -> bool:
    return id(_identity(function)) in DECLARED


def traceable(function: _F) -> _F:
    """Declare that compilers handle `function`, so that a call of it is one op and never a break.

    `sot.trace` runs it without looking inside. It is returned as it is.
    """
    name = getattr(function, "__name__", None)
    if type(name) is not str or not callable(function) or isinstance(function, type):
        raise TypeError(f"sot.traceable needs a function, not {function!r:.60}")
    DECLARED[id(_identity(function))] = _identity(function)
    return function


def add_rule(rule: Rule, *, target: str) -> None:
    """Have `target` try `rule` before its own rules. It replaces one of the same name."""
    if not isinstance(rule, Rule):
        raise TypeError(f"sot.add_rule needs a sot.Rule, not {rule!r:.60}")
    try:
        rule.message.format(source="", callee="")
    except (LookupError, ValueError) as error:
        fields = "only the fields {source} and {callee}"
        raise ValueError(f"the message of {rule.name!r} may have {fields}: {error}") from None
    target_named(target).add(rule)
