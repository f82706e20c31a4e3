"""Binding arguments to parameters."""

from types import FunctionType
from typing import Any

from sot.decode import NULL
from sot.simulator.native import Keywords
from sot.simulator.program import Program


def bind(
    program: Program, function: FunctionType, args: list[object], kwargs: Keywords
) -> list[Any] | None:
    """The frame's local slots, or None if the arguments do not fit."""
    positional, given = program.positional, len(args)
    spill = program.named
    if given > positional:
        if not program.has_varargs:
            return None
        slots = args[:positional] + program.padding
        slots[spill] = tuple(args[positional:])
    else:
        slots = args + [NULL] * (positional - given) + program.padding
        if program.has_varargs:
            slots[spill] = ()

    others: Keywords = None
    if program.has_varkeywords:
        others = slots[spill + program.has_varargs] = {}
    if kwargs:
        keyword_slots = program.keyword_slots
        for name, value in kwargs.items():
            slot = keyword_slots.get(name)
            if slot is None:
                if others is None or not issubclass(type(name), str):
                    return None
                others[name] = value
            elif slots[slot] is NULL:
                slots[slot] = value
            else:
                return None

    if given < positional:
        defaults = function.__defaults__ or ()
        first_default = positional - len(defaults)
        for slot in range(given, positional):
            if slots[slot] is NULL:
                if slot < first_default:
                    return None
                slots[slot] = defaults[slot - first_default]
    if positional < spill:
        names, keyword_defaults = function.__code__.co_varnames, function.__kwdefaults__ or {}
        for slot in range(positional, spill):
            if slots[slot] is NULL:
                if names[slot] not in keyword_defaults:
                    return None
                slots[slot] = keyword_defaults[names[slot]]
    return slots
