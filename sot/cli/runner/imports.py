"""Acting on a module as soon as the program has imported it, and no sooner."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from sot.simulator.mirror import strip_scaffolding

if TYPE_CHECKING:
    from importlib.abc import Loader

Action = Callable[[ModuleType], None]


class _Finder:
    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = defaultdict(list)
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.actions or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._searching.discard(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, real: Loader) -> None:
        self._real = real

    def __getattr__(self, name: str) -> object:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._real
        try:
            self._real.exec_module(module)
        except BaseException as error:
            strip_scaffolding(error)
            raise
        for action in _FINDER.actions.pop(name, ()):
            action(sys.modules.get(name, module))  # a lazy package replaces itself


_FINDER = _Finder()


def after_import(name: str, action: Action) -> None:
    if name in sys.modules:
        action(sys.modules[name])
        return
    _FINDER.actions[name].append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
