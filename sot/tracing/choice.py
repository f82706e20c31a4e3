"""Which compiler a call is meant for, when the user has not said."""

from __future__ import annotations

from collections.abc import Iterable
from types import MethodType
from typing import Any

from sot.arrays.adapter import ArrayTypes, adapters_in_use
from sot.simulator import Keywords

_MAX_ITEMS, _MAX_NESTING = 16, 4


def target_for(
    arrays: ArrayTypes, function: Any, args: Iterable[Any], kwargs: Keywords
) -> str | None:
    """The target of the first model or array in a call that has one."""
    models = [(a.model_type, a.target) for a in adapters_in_use() if a.model_type and a.target]
    level = [function.__self__ if type(function) is MethodType else function, *args]
    level += kwargs.values() if kwargs else ()
    for _ in range(_MAX_NESTING):
        nested: list[Any] = []
        for value in level:
            adapter = arrays.adapter_of(value)
            if adapter is not None and adapter.target is not None:
                return adapter.target
            for model_type, target in models:
                if issubclass(type(value), model_type):
                    return target
            if type(value) is tuple or type(value) is list:
                nested += value[:_MAX_ITEMS]
            elif type(value) is dict:
                nested += (item for item, _ in zip(value.values(), range(_MAX_ITEMS), strict=False))
        level = nested
    return None
