"""Converts the arguments through which a harmless native function would call the user's methods.

The sentry could only run or refuse those methods. Simulated, they see the path's writes, and the
path can go on past their effects.
"""

from __future__ import annotations

import operator
import re
from types import FunctionType
from typing import Any

from sot.decode import NULL
from sot.libraries.adapter import library_of
from sot.libraries.callees import Callee, names
from sot.simulator import Frame, Keywords
from sot.simulator.iteration import reenter
from sot.simulator.kinds import SCALARS
from sot.simulator.native import run_plain
from sot.symbolic.allowlist import has_code
from sot.symbolic.path import SymbolicPath
from sot.symbolic.proxies import VIEWS, behind
from sot.symbolic.unknowns import leaves

_TAKE_INTEGERS = names("range hex oct bin chr")
_LOOK_UP_ONLY = names("operator.mod operator.imod str.__mod__ str.format_map str.translate")
_LOOK_UP = _LOOK_UP_ONLY | {"str.format"}
_TAKE_TABLES = ("_codecs", "_bisect")
_NESTED_FIELD = re.compile(r"\{[^{}]*[.\]][^{}]*\[")


def _users(frame: Frame, value: object, *methods: str) -> object:
    """The first of these special methods of `value` that the user wrote."""
    if id(type(value)) in SCALARS:
        return None
    found = map(frame.machine.kind(type(value)).lookup, methods)
    return next((m for m in found if type(m) is FunctionType and has_code(m)), None)


def converted(frame: Frame, value: object, *methods: str) -> Any:
    """`value`, converted by its own method if it has one of these."""
    method = _users(frame, value, *methods)
    return value if method is None else frame.machine.invoke(frame, method, [value])


class _Asking(dict[Any, Any]):
    """A copy of a dict that makes up missing items, which it leaves to the simulator."""

    original: Any

    def __missing__(self, key: object) -> object:
        return reenter(operator.getitem, self.original, key)


class _Asked:
    """Any other mapping whose items are left to the simulator."""

    def __init__(self, mapping: object) -> None:
        self._mapping = mapping

    def __getitem__(self, key: object) -> object:
        return reenter(operator.getitem, self._mapping, key)

    def __str__(self) -> Any:
        return reenter(str, self._mapping)

    def __repr__(self) -> Any:
        return reenter(repr, self._mapping)


def _is_mapping_to_ask(frame: Frame, value: object) -> bool:
    if id(type(value)) in VIEWS:
        inner = behind(value)
        return inner is not value and (
            issubclass(type(inner), dict) or _is_mapping_to_ask(frame, inner)
        )
    method = frame.machine.kind(type(value)).lookup("__getitem__")
    is_scalar = any(hasattr(type(value), name) for name in ("__float__", "__index__"))
    is_ours = type(method) is not FunctionType or library_of(method.__code__.co_filename) == "sot"
    return not (is_ours or is_scalar or issubclass(type(value), tuple))


def reaches_inside(
    path: SymbolicPath, callee: Callee, args: list[object], kwargs: Keywords
) -> bool:
    """Whether a template such as `{0.counts[a]}` may look up a key that is made on demand."""
    if callee.name not in ("str.format", "str.format_map") or type(args[0]) is not str:
        return False
    is_nested = _NESTED_FIELD.search(args[0]) or (callee.name != "str.format" and "[" in args[0])
    return bool(is_nested) and not path.inertness.are_inert([args, kwargs])


def harmless(path: SymbolicPath, frame: Frame, callee: Callee, value: object) -> Any:
    """What to give a function that looks into `value`."""
    if callee.name in _TAKE_INTEGERS:
        return converted(frame, value, "__index__")
    if callee.module in ("math", "cmath"):
        if type(value) is list or type(value) is tuple:
            return [harmless(path, frame, callee, part) for part in path.overlay.contents(value)]
        return converted(frame, behind(value), "__float__", "__index__")
    if callee.name == "os.fspath":
        return converted(frame, value, "__fspath__")
    looks_up = callee.name in _LOOK_UP or callee.module in _TAKE_TABLES
    is_view = looks_up and id(type(value)) in VIEWS
    if (is_view or callee.name in _LOOK_UP_ONLY) and _is_mapping_to_ask(frame, value):
        return _Asked(value)
    is_table = looks_up and issubclass(type(value), dict)
    if not is_table or frame.machine.kind(type(value)).lookup("__missing__") is NULL:
        return value
    copy = _Asking(dict.items(path.overlay.shadows.get(id(value), value)))
    copy.original = value
    return copy


class _Compared:
    """An item whose comparisons are simulated."""

    def __init__(self, item: object) -> None:
        self.item = item

    def __lt__(self, other: _Compared) -> object:
        return reenter(operator.truth, reenter(operator.lt, self.item, other.item))


class _Unordered(_Compared):
    """An item that holds array data. Any order of those is as likely as another."""

    def __lt__(self, other: object) -> bool:
        return False


def ordered(
    path: SymbolicPath, frame: Frame, callee: Callee, function: Any, args: list[Any]
) -> Any:
    """The result of a function of `heapq` or `bisect`, by the items' own `<`; otherwise NULL."""
    if callee.module not in ("_heapq", "_bisect"):
        return NULL
    given = [path.overlay.shadows.get(id(value), value) for value in args]
    if not given or type(given[0]) not in (list, tuple):
        return NULL
    changes_order = ".bisect" not in callee.name
    if changes_order and any(map(path.arrays.adapter_of, leaves(given))):
        wrap: type[_Compared] = _Unordered
    elif any(_users(frame, item, "__lt__", "__gt__") for item in leaves(given)):
        wrap = _Compared
    else:
        return NULL
    given[:2] = [type(given[0])(map(wrap, given[0])), *map(wrap, given[1:2])]
    result = run_plain(frame, function, given)
    if changes_order:
        path.overlay.writable(args[0])[:] = [compared.item for compared in given[0]]
    return result.item if type(result) is wrap else result
