"""What Dynamo's own decorators ask of the functions that they are put on."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from enum import Enum
from types import FunctionType, ModuleType

from sot.errors import reasons
from sot.libraries.adapter import module_of
from sot.simulator.kinds import SCALARS, is_class
from sot.targets.dynamo import frames
from sot.targets.events import Call
from sot.targets.identities import field_names, is_exactly, own_attributes
from sot.targets.rule import Rule

_NONSTRICT = "nonstrict_trace.<locals>.wrapped"
_MAX_PARTS = 1000
_ALLOWED = "@torch.compiler.allow_in_graph\ndef "
_CONFIG = "class Config:\n    scale = 2\n\nconfig = Config()\n\n"


def is_nonstrict(function: object) -> bool:
    return type(function) is FunctionType and function.__code__.co_qualname == _NONSTRICT


def _leaves(call: Call, value: object, mappings: bool) -> Iterator[object]:
    pending = [value]
    for part, _ in zip(pending, range(_MAX_PARTS), strict=False):
        if is_exactly(part, tuple, list) or field_names(part):
            pending += call.model.host.contents(part)
        elif mappings and type(part) is dict:
            pending += call.model.host.contents(part).values()
        elif not module_of(type(part)).startswith("sot."):  # an unknown of `explain`
            yield part


def _fits_in_graph(call: Call, value: object) -> bool:
    """As an argument; `nonstrict_trace` also takes modules, and what is registered as a pytree."""
    cls = type(value)
    if id(cls) in SCALARS or call.is_array(value) or id(cls) in call.arrays.constants:
        return True
    if frames.is_module(value):
        return True
    if is_nonstrict(call.function):
        nodes = own_attributes(sys.modules.get("torch.utils._pytree")).get("SUPPORTED_NODES", ())
        return id(cls) in map(id, nodes)
    is_constant = is_class(value) or issubclass(cls, Enum | ModuleType | slice | range)
    return is_constant or module_of(cls).partition(".")[0] == "torch"


def _is_given_an_object(call: Call) -> bool:
    return not all(_fits_in_graph(call, leaf) for leaf in _leaves(call, call.operands, True))


def _gives_an_object(call: Call) -> bool:
    """Its one argument is the function's result."""
    if is_nonstrict(call.function):
        return _is_given_an_object(call)
    leaves = _leaves(call, call.args[0], False)
    return not all(leaf is None or type(leaf) is float or call.is_array(leaf) for leaf in leaves)


ARGUMENT = Rule(
    name="allowed-function-argument",
    reason=reasons.UnsupportedOperationBreak,
    on="",
    when=_is_given_an_object,
    message="`{source}` becomes one op of the graph, which cannot be given such an object",
    help="pass tensors and numbers; `nonstrict_trace` also takes classes registered as pytrees",
    before=_CONFIG + _ALLOWED + "scale(x, config):\n    return x * config.scale\n\n"
    "def f(x):\n    return scale(x, config)",
    after=_CONFIG + _ALLOWED + "scale(x, by):\n    return x * by\n\n"
    "def f(x):\n    return scale(x, config.scale)",
)

RESULT = Rule(
    name="allowed-function-result",
    reason=reasons.UnsupportedOperationBreak,
    on="",
    when=_gives_an_object,
    message="`{source}` becomes one op of the graph, which cannot return such an object",
    help="return tensors, or a tuple of them",
    before=_ALLOWED + 'both(x):\n    return {"sin": x.sin(), "cos": x.cos()}\n\n'
    'def f(x):\n    return both(x)["sin"]',
    after=_ALLOWED + "both(x):\n    return x.sin(), x.cos()\n\ndef f(x):\n    return both(x)[0]",
)

NEEDS_DATA = Rule(
    name="allowed-function-reads-data",
    reason=reasons.DataDependencyOperationBreak,
    on="",
    message="`{source}` is allowed in the graph, but needs data that tracing does not have",
    help="fix the break inside it, or make it a custom op",
    before=_ALLOWED + "scale(x):\n    return x / x.max().item()\n\ndef f(x):\n    return scale(x)",
    after=_ALLOWED + "scale(x):\n    return x / x.max()\n\ndef f(x):\n    return scale(x)",
)

RULES = (ARGUMENT, RESULT, NEEDS_DATA)
