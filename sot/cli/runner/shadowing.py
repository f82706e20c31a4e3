"""Keeping imports apart: a program gets its own `html.py` or `click.py`, and `sot` never does."""

from __future__ import annotations

import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


def _take_out(folder: str, *, from_there: bool) -> dict[str, ModuleType]:
    """Unlist the modules that are named like one in `folder`, and are or are not that one."""
    names = set()
    for _, name, _ in pkgutil.iter_modules([folder]):
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec is None or not spec.has_location or name in ("sot", "__main__"):
            continue
        if spec.origin.startswith(os.path.join(folder, name)) == from_there:
            names.add(name)
    taken = [name for name in [*sys.modules] if name.partition(".")[0] in names]
    return {name: sys.modules.pop(name) for name in taken}


def give_way_to(folder: str) -> None:
    _take_out(folder, from_there=False)


@contextmanager
def imports_from(path: list[str]) -> Iterator[None]:
    """Import as if `sys.path` had never been anything but `path`."""
    programs, sys.path[:] = sys.path.copy(), path
    hidden: dict[str, ModuleType] = {}
    for folder in programs:
        if folder not in path:
            hidden |= _take_out(os.path.abspath(folder), from_there=True)
    try:
        yield
    finally:
        sys.path[:] = programs
        sys.modules.update(hidden)
