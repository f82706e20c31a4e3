"""The builtins, operators and standard functions that SOT can trace, and in what forms."""

from __future__ import annotations

import logging
from collections.abc import Callable
from types import GeneratorType
from typing import TYPE_CHECKING

from sot.libraries.adapter import module_of
from sot.simulator.kinds import is_class, mro_of
from sot.targets.events import Call
from sot.targets.paddle.values import (
    CONTAINERS,
    NUMBERS,
    SEQUENCES,
    can_iterate,
    has_own,
    kind_of,
    kinds,
)
from sot.targets.rule import under, words

if TYPE_CHECKING:
    from sot.targets.paddle.model import PaddleSot

Form = Callable[[Call["PaddleSot"]], bool]
_KEYS = frozenset(("constant", "dtype", "unknown"))
_COMPARABLE = SEQUENCES | NUMBERS | {"dtype"}
_INLINED_MODULES = ("contextlib", "enum", "abc", "typing", "itertools", "collections.abc")
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING}
_FORMS: dict[str, Form] = {}


def _allow(names: str, form: Form = lambda call: True) -> None:
    _FORMS.update(dict.fromkeys(words(names), form))


def _takes(*slots: frozenset[str] | None, least: int | None = None) -> Form:
    """Positional arguments of these kinds, None being any."""

    def fits(call: Call) -> bool:
        given = kinds(call)
        if call.kwargs or not (len(slots) if least is None else least) <= len(given) <= len(slots):
            return False
        return all(slot is None or kind in slot for slot, kind in zip(slots, given, strict=False))

    return fits


def _iterates(call: Call[PaddleSot]) -> bool:
    return bool(call.args) and can_iterate(call, call.args[0])


def _converts(call: Call[PaddleSot]) -> bool:
    """`list(...)` and `tuple(...)`, of which only the first takes a generator."""
    if not call.args:
        return call.name == "list"
    is_generator = type(call.args[0]) is GeneratorType
    if kind_of(call.args[0]) in ("tensor", "layers") or (is_generator and call.name == "tuple"):
        return False
    return _iterates(call)


def _indexes(call: Call) -> bool:
    container, key = kinds(call)[:2]
    stores = call.name == "setitem"
    if container == "dict":
        return key in _KEYS or (stores and key == "tuple")
    if container in ("list", "tuple", "range", "constant"):
        return key in ("constant", "unknown") or (key == "slice" and not stores)
    if container in ("tensor", "layers", "unknown") or is_class(call.args[0]):
        return True
    return has_own(call, call.args[0], f"__{call.name}__")


def _operates(call: Call[PaddleSot]) -> bool:
    given, name = kinds(call), call.name.strip("_")
    if "unknown" in given or NUMBERS.issuperset(given):
        return True
    if "tensor" in given:
        if "enum" in given or "object" in given:
            return has_own(call, call.args[0], f"__{name}__")
        return name not in ("mul", "imul") or not SEQUENCES.intersection(given)
    methods = (f"__{name}__", f"__r{name}__", f"__{name.removeprefix('i')}__")
    if any(has_own(call, value, method) for value in call.args for method in methods):
        return True
    if name in ("eq", "ne"):
        return _COMPARABLE.issuperset(given) or given in (["enum"] * 2, ["record"] * 2)
    if name in ("add", "iadd"):
        return given in (["list"] * 2, ["tuple"] * 2)
    return name == "mul" and given[0] in SEQUENCES and given[1] == "constant"


_allow("""
    isinstance getattr hasattr setattr delattr type super slice abs pow map
    operator.contains operator.is_ operator.is_not operator.not_ operator.truth
    list.append list.insert list.remove list.pop list.clear list.reverse list.copy list.count
    list.index tuple.count tuple.index str.lower str.encode math.pow
    dict.keys dict.values dict.items dict.copy dict.clear dict.popitem dict.fromkeys
    functools.reduce functools.partial functools._lru_cache_wrapper.__call__ dataclasses.replace
    dataclasses.is_dataclass types.SimpleNamespace __build_class__
    inspect.isfunction inspect.isclass inspect.ismethod
""")
_allow("len", lambda call: bool(call.args) and kind_of(call.args[0]) != "set" and (
    module_of(type(call.args[0])) != "collections" or kind_of(call.args[0]) == "dict"
))  # fmt: skip
_allow("int float bool str ord chr", lambda call: _takes(NUMBERS)(call) or (
    call.name == "bool" and _takes(CONTAINERS | {"object"})(call)
))  # fmt: skip
_allow("range", lambda call: "scalar" not in kinds(call))
_allow("iter enumerate", _takes(None))
_allow("zip", lambda call: not call.kwargs)
_allow("reversed", _takes(CONTAINERS - {"dict"}))
_allow("next", lambda call: len(call.args) == 1 and _iterates(call))
_allow("sum any all", _iterates)
_allow("min max", lambda call: not call.kwargs and (len(call.args) != 1 or _iterates(call)))
_allow("list tuple", _converts)
_allow("dict", lambda call: not call.args or _takes(SEQUENCES | {"dict"})(call))
_allow("list.extend", _takes(None, CONTAINERS))
_allow("list.sort", _takes(None))
_allow("dict.update", _takes(None, frozenset(("dict", "unknown"))))
_allow("dict.get dict.pop dict.setdefault", _takes(None, _KEYS, None, least=2))
_allow("str.startswith str.endswith", _takes(None, NUMBERS))
_allow("str.format", lambda call: not call.kwargs and NUMBERS.issuperset(kinds(call)))
_allow("operator.getitem operator.setitem operator.delitem", _indexes)


def _makes_an_object(call: Call) -> bool:
    """Of a class of the user's, unless it is built on one that is written in C."""
    cls = call.function
    if issubclass(cls, BaseException):
        return module_of(cls) == "builtins"
    natives = [base for base in mro_of(cls)[:-1] if module_of(base) in ("builtins", "collections")]
    return natives in ([], [tuple]) and cls is not tuple


def _logs_nothing(call: Call) -> bool:
    """Below its level a logger returns at once, through code that SOT can inline."""
    logger = call.args[0] if ".Logger." in call.callee.name else logging.root
    while not logger.level and logger.parent is not None:
        logger = logger.parent
    return bool(_LEVELS[call.name] < logger.level)


_allow(under("logging logging.Logger", " ".join(_LEVELS)), _logs_nothing)
_allow("logging.Logger.isEnabledFor")


def _is_inherited_from_container(call: Call) -> bool:
    """SOT has no model of a subclass of `dict` or `list`, only of methods written in Python."""
    owner = call.argument(0)
    if kind_of(owner) not in ("object", "record") or not issubclass(type(owner), dict | list):
        return False
    return call.name != "len" or not has_own(call, owner, "__len__")


def is_allowed(call: Call[PaddleSot]) -> bool:
    callee = call.callee
    name = callee.name.replace("collections.OrderedDict.", "dict.")
    if name == "call.layer":
        return True
    if name.startswith(("dict.", "list.", "len")) and _is_inherited_from_container(call):
        return False
    if name in _FORMS:
        return _FORMS[name](call)
    if callee.library in ("paddle", "numpy"):  # their own rules have had their say
        return True
    if module_of(type(call.function)).startswith("paddle."):
        return True
    if callee.module == "operator" and not is_class(call.function) and "__call__" not in name:
        return bool(call.args) and _operates(call)
    if callee.module == "math":
        return _takes(NUMBERS)(call)
    if callee.module in _INLINED_MODULES:
        return not call.args or module_of(type(call.args[0])) != "os"
    if is_class(call.function):
        return callee.module != "operator" and _makes_an_object(call)
    if callee.is_python:
        return callee.library is None
    return has_own(call, call.function, "__call__")
