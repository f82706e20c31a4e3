"""The options of `sot.trace`."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Any

import attrs
from attrs import field, frozen
from typing_extensions import TypedDict

from sot.arrays.adapter import adapters_in_use
from sot.targets import target_named


class TraceOptions(TypedDict, total=False):
    target: str | None
    fullgraph: bool | None
    strict: bool
    every_call: bool
    max_instructions: int
    max_ops: int


def _flag(options: Any, option: Any, value: Any) -> None:
    if type(value) is not bool:
        raise TypeError(f"{option.name} must be True or False, not {value!r}")


def _limit(options: Any, option: Any, value: Any) -> None:
    if type(value) is not int or value < 1:
        raise ValueError(f"{option.name} must be a positive integer, not {value!r}")


def _target(options: Any, option: Any, value: Any) -> None:
    if value is not None:
        target_named(value if isinstance(value, str) else repr(value))


@frozen(kw_only=True)
class Options:
    target: str | None = field(default=None, validator=_target)
    fullgraph: bool | None = field(default=None, validator=attrs.validators.optional(_flag))
    """By default as the function was compiled, if it was."""
    strict: bool = field(default=False, validator=_flag)
    every_call: bool = field(default=False, validator=_flag)
    max_instructions: int = field(default=100_000_000, validator=_limit)
    max_ops: int = field(default=50_000, validator=_limit)


def parse_options(given: dict[str, Any]) -> Options:
    known = list(attrs.fields_dict(Options))
    for name in given:
        if name not in known:
            close = get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(known)}"
            raise TypeError(f"unknown option {name!r}; {hint}")
    return Options(**given)


def as_compiled(options: Options, function: Any) -> Options:
    """`options`, with those left open taken from a `function` that is already compiled."""
    for adapter in adapters_in_use():
        for name, value in adapter.compile_options(function).items():
            if getattr(options, name) is None:
                options = attrs.evolve(options, **{name: value})
    return options
