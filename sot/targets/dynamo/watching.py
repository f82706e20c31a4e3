"""The settings that verdicts depend on, quickly enough for a guard to ask on every call."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from contextvars import ContextVar
from copy import copy
from functools import cache

from sot.targets.dynamo import settings

_LOGGING = (settings.IGNORED, settings.REORDERED)
_latest: tuple[list[object] | None, Hashable] = None, None


def _read() -> Hashable:
    logging = (settings.setting(name) or () for name in _LOGGING)
    return frozenset(settings.switched_on()), *map(frozenset, logging)


_from_the_environment = cache(_read)  # Dynamo reads it only once, too


@cache
def _overrides(config: object) -> list[ContextVar[object]]:
    """Where PyTorch keeps what the user has set; empty in a release that does it otherwise."""
    entries = vars(config).get("_config", {})
    found = [
        getattr(entries.get(name), "user_override", None) for name in settings.SWITCHES + _LOGGING
    ]
    return [v for v in found if v] if all(type(v) is ContextVar for v in found) else []


def current() -> Hashable:
    """A tuple whose parts are all empty by default."""
    global _latest
    config = sys.modules.get("torch._dynamo.config")
    if config is None:
        return _from_the_environment()
    variables = _overrides(config)
    if not variables:
        return _read()
    values, latest = [*map(ContextVar.get, variables)], _latest
    if values != latest[0]:
        latest = _latest = [copy(v) if isinstance(v, set | list) else v for v in values], _read()
    return latest[1]
