"""When `torch.compile` compiles a function again."""

import re
import sys
from collections.abc import Collection
from functools import lru_cache

from attrs import evolve

from sot.targets.dynamo.settings import setting
from sot.targets.identities import own_attributes
from sot.targets.recompiling import Fact, Recompiling

_UNTRACED = re.compile(r"(torch|logging|warnings|re|random|importlib|inspect|typing|threading)\b")
# Dynamo skips PyTorch's modules unless its `trace_rules` list them.
_TRACED = re.compile(
    r"torch\.(nn(?!\.parallel)|distributed(?!\.algorithms)|optim|distributions|ao|_functorch"
    r"|_tensor|overrides|sparse|amp\.autocast_mode|autograd\.function"
    r"|utils\.(_contextlib|_pytree|_cxx_pytree|_foreach_utils|hooks))\b"
)


@lru_cache(maxsize=1024)
def _traces_module(name: str) -> bool:
    return not _UNTRACED.match(name) or bool(_TRACED.match(name))


def _generalises(fact: Fact) -> bool:
    if fact.cause == "size":
        return fact.origin != "weight"
    if fact.cause != "value":
        return False
    is_int = type(fact.value) is int
    return type(fact.value) is float or (is_int and fact.origin in ("argument", "closure"))


_ADVICE = {
    "value": "compile one function for each value, or keep what depends on it outside",
    "size": "call `torch._dynamo.mark_dynamic` on this dimension before the first call, or pad",
    "layout": "convert the array before the call, so that all calls get the same kind",
    "length": "keep a fixed number of items (stack or pad them), or change it outside",
    "object": "pass the same kind of object on every call",
    "mode": "expect one compile for each mode; nothing is needed unless there are many",
}


def _advice(fact: Fact) -> str:
    if fact.cause == "value" and type(fact.value) in (int, float):
        return "keep it in a 0-d tensor (in a module, a buffer), and change that in place"
    if fact.cause == "value" and type(fact.value) is bool:
        return "expect one compile for each setting; to have just one, select with `torch.where`"
    if fact.cause == "size" and fact.origin == "weight":
        return "allocate it once at its largest size, and write into it"
    return _ADVICE[fact.cause]


def _declared_axes(array: object) -> Collection[int]:
    marks = own_attributes(array)
    return {
        *marks.get("_dynamo_dynamic_indices", ()),
        *marks.get("_dynamo_weak_dynamic_indices", ()),
    }


RECOMPILING = Recompiling(
    limit=8,
    generalises=_generalises,
    declared_axes=_declared_axes,
    traces_module=_traces_module,
    advice=_advice,
)


def policy(dynamic: bool | None, limit: int | None) -> Recompiling:
    """For these arguments of `torch.compile`, and the settings that stand in for them."""
    if dynamic is None and "torch._dynamo.config" in sys.modules:
        if not setting("assume_static_by_default"):
            dynamic = True
        elif not setting("automatic_dynamic_shapes"):
            dynamic = False
    return evolve(
        RECOMPILING,
        limit=limit or setting("recompile_limit") or RECOMPILING.limit,
        generalises=(lambda fact: False) if dynamic is False else _generalises,
        starts_general=bool(dynamic),
    )
