"""The options of `sot.trace`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import attrs
from attrs import field, frozen
from typing_extensions import TypedDict

from sot.libraries.adapter import adapters_in_use
from sot.targets import target_named


class TraceOptions(TypedDict, total=False):
    target: str | None
    fullgraph: bool | None
    dynamic: bool | None
    recompile_limit: int | None
    static_argnums: int | Sequence[int] | None
    static_argnames: str | Sequence[str] | None
    arrays_only: bool | None
    strict: bool
    every_call: bool
    max_instructions: int
    max_ops: int
    numerics: bool | str
    max_findings: int
    save_arrays: str | os.PathLike[str] | None
    profile: bool


def _flag(options: object, option: Any, value: Any) -> None:
    if type(value) is not bool:
        raise TypeError(f"{option.name} must be True or False, not {value!r}")


def _limit(options: object, option: Any, value: Any) -> None:
    if type(value) is not int or value < 1:
        raise ValueError(f"{option.name} must be a positive integer, not {value!r}")


def _target(options: object, option: object, value: Any) -> None:
    if value is not None:
        target_named(value if isinstance(value, str) else repr(value))


def _numerics(options: object, option: object, value: object) -> None:
    if type(value) is not bool:
        from sot.numerics.ranges import range_of

        range_of(value)


def _folder(path: object) -> str | None:
    """In full, because the program may change its own."""
    if path is not None and not isinstance(path, str | os.PathLike):
        raise TypeError(f"save_arrays must be the path of a folder, not {path!r}")
    return None if path is None else str(os.path.abspath(path))


def _saves(options: Any, option: object, folder: str | None) -> None:
    if folder is not None and not options.numerics:
        raise ValueError("save_arrays needs numerics, which finds the arrays to save")
    if folder is not None and os.path.exists(folder) and not os.path.isdir(folder):
        raise ValueError(f"save_arrays must be a folder, but {folder} is a file")


def _several(value: object) -> tuple[Any, ...] | None:
    if value is None:
        return None
    return tuple(value) if isinstance(value, list | tuple | set | frozenset | range) else (value,)


def _all_of(cls: type) -> Any:
    def check(options: object, option: Any, values: Any) -> None:
        for value in values or ():
            if type(value) is not cls:
                raise TypeError(f"{option.name} takes one {cls.__name__} or several, not {value!r}")

    return check


@frozen(kw_only=True)
class Options:
    target: str | None = field(default=None, validator=_target)
    fullgraph: bool | None = field(default=None, validator=attrs.validators.optional(_flag))
    dynamic: bool | None = field(default=None, validator=attrs.validators.optional(_flag))
    recompile_limit: int | None = field(default=None, validator=attrs.validators.optional(_limit))
    """These three are by default as the function was compiled, if it was."""
    static_argnums: tuple[int, ...] | None = field(
        default=None, converter=_several, validator=_all_of(int)
    )
    static_argnames: tuple[str, ...] | None = field(
        default=None, converter=_several, validator=_all_of(str)
    )
    """As for `jax.jit`: the arguments that stay Python values."""
    arrays_only: bool | None = field(default=None, validator=attrs.validators.optional(_flag))
    """As for `equinox.filter_jit`: whether all that is no array stays a Python value."""
    strict: bool = field(default=False, validator=_flag)
    every_call: bool = field(default=False, validator=_flag)
    max_instructions: int = field(default=100_000_000, validator=_limit)
    max_ops: int = field(default=50_000, validator=_limit)
    numerics: bool | str = field(default=False, validator=_numerics)
    max_findings: int = field(default=10, validator=_limit)
    save_arrays: str | None = field(default=None, converter=_folder, validator=_saves)
    profile: bool = field(default=False, validator=_flag)

    @property
    def is_probed(self) -> bool:
        return bool(self.numerics) or self.profile


def parse_options(given: dict[str, Any]) -> Options:
    known = list(attrs.fields_dict(Options))
    for name in given:
        if name not in known:
            close = get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(known)}"
            raise TypeError(f"unknown option {name!r}; {hint}")
    return Options(**given)


def as_compiled(options: Options, function: object) -> Options:
    """`options`, with those left open taken from a `function` that is already compiled."""
    for adapter in adapters_in_use():
        for name, value in adapter.compile_options(function).items():
            if getattr(options, name) is None:
                options = attrs.evolve(options, **{name: value})
    return options
