"""When `jax.jit` traces a function again: for new types, shapes and static values."""

import re

from sot.targets.recompiling import Fact, Recompiling

_ARGUMENT = re.compile(r"(?:len\(|type\(|the keys of )*(\w+)")
_ARRAY_CLASS = re.compile(r"Tracer\b|\bArrayImpl\b")
_ADVICE = {
    "value": "expect one compile for each static value; if there are many, let it be traced",
    "size": "pad this dimension to a few fixed sizes, and mask the padding",
    "layout": "convert the array before the call, so that all calls get the same type",
    "length": "keep the structure of the pytree fixed: stack or pad its items",
    "object": "pass the same kind of object on every call",
    "mode": "expect one compile for each mode",
}


def _is_class_of_array(fact: Fact) -> bool:
    """An array and the tracers of `grad`, `vmap` or `scan` are all one to `jit`."""
    return fact.cause == "object" and _ARRAY_CLASS.search(str(fact.value)) is not None


def policy(static: frozenset[str] = frozenset(), arrays_only: bool = False) -> Recompiling:
    def is_traced(fact: Fact) -> bool:
        argument = _ARGUMENT.match(fact.source)
        is_static = arrays_only or (argument is not None and argument[1] in static)
        is_number = type(fact.value) in (bool, int, float, complex)
        return fact.cause == "value" and is_number and not is_static

    def advice(fact: Fact) -> str:
        return (
            "pass the same type of number on every call" if is_traced(fact) else _ADVICE[fact.cause]
        )

    return Recompiling(
        limit=None,
        generalises=lambda fact: False,
        ignores=lambda fact: fact.origin != "argument" or _is_class_of_array(fact),
        sees_unused=True,
        abstracts=is_traced,
        advice=advice,
    )
