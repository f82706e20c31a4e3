"""Tells the libraries' objects from the user's of the same name, with no import or user code."""

from __future__ import annotations

from contextlib import _GeneratorContextManager
from types import FunctionType, GeneratorType
from typing import Any

from sot.libraries.adapter import module_of
from sot.simulator import this_thread
from sot.simulator.kinds import Kind, mro_of
from sot.simulator.machine import kind_of

class_name = vars(type)["__name__"].__get__
"""A metaclass can override the attribute, but not this."""


def is_instance(value: object, module: str, *names: str) -> bool:
    """Whether it inherits from a class with one of these names, in that module or package."""
    return any(
        class_name(base) in names and f"{module_of(base)}.".startswith(f"{module}.")
        for base in mro_of(type(value))
    )


def is_exactly(value: object, *classes: type) -> bool:
    """Like `type(value) in classes`, which would ask the `__eq__` of a metaclass."""
    return id(type(value)) in map(id, classes)


def own_attributes(value: object) -> dict[str, Any]:
    """Like `vars`, but empty for an object that has no `__dict__`."""
    machine = this_thread.machine  # which keeps each `Kind`, and they are slow to make
    return (machine.kind if machine else Kind)(type(value)).instance_dict(value) or {}


def field_names(value: object) -> tuple[str, ...]:
    """Those of a named tuple; for anything else, none."""
    fields = kind_of(type(value)).lookup("_fields") if issubclass(type(value), tuple) else ()
    return fields if type(fields) is tuple else ()


def manager_name(manager: object) -> tuple[str, str]:
    """The module and name of its class, or of the function that `contextmanager` made it from."""
    if type(manager) is _GeneratorContextManager:
        generator = vars(manager).get("gen")
        if type(generator) is GeneratorType and generator.gi_frame is not None:
            # A simulated generator's real frame has our globals.
            maker, space = vars(manager).get("func"), generator.gi_frame.f_globals
            is_known = type(maker) is FunctionType
            module = maker.__module__ if is_known else dict.get(space, "__name__")
            return module if type(module) is str else "", generator.gi_code.co_name
    return module_of(type(manager)), class_name(type(manager))
