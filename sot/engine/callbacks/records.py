"""Methods that only hash or compare plain fields, like a dataclass's, and need no dry run."""

from __future__ import annotations

from enum import Enum
from types import FunctionType, MemberDescriptorType
from typing import Any

from sot.decode import NULL
from sot.decode.outline import Outline
from sot.simulator import Frame
from sot.simulator.kinds import SCALARS
from sot.simulator.program import program_for
from sot.targets.rule import words

_GLOBALS = ("hash", "NotImplemented")
_ON_FIELDS = frozenset(
    words("""
        LOAD_CONST LOAD_ATTR BUILD_TUPLE BINARY IS_OP TO_BOOL UNARY_NOT COPY POP_TOP BRANCH
        BRANCH_OR_POP JUMP CALL RETURN_VALUE
    """)
)


def _fields_of(function: FunctionType) -> tuple[str, ...] | None:
    """The attributes that it reads, if it does nothing else with its arguments."""
    program = program_for(function.__code__)
    if _fields_of not in program.derived:
        steps = [step[:2] for step in Outline(program.listing).instructions]
        ops = [op for op, _ in steps]
        is_simple = ops.count("CALL") == steps.count(("LOAD_GLOBAL", "hash")) and all(
            op in _ON_FIELDS
            or (op == "LOAD_GLOBAL" and arg in _GLOBALS)
            or (op == "LOAD_FAST" and ops[n + 1] in ("LOAD_ATTR", "IS_OP"))
            or ops[n : n + 3] == ["LOAD_FAST", "LOAD_FAST", "IS_OP"]
            for n, (op, arg) in enumerate(steps)
        )
        names = {arg for op, arg in steps if op == "LOAD_ATTR"} - {"__class__"}
        program.derived[_fields_of] = tuple(names) if is_simple else None
    fields: tuple[str, ...] | None = program.derived[_fields_of]
    return None if any(name in function.__globals__ for name in _GLOBALS) else fields


def _is_plain(frame: Frame, value: Any) -> bool:
    if type(value) is tuple:
        return SCALARS.issuperset(map(id, map(type, value)))
    if id(type(value)) in SCALARS:
        return True
    lookup = frame.machine.kind(type(value)).lookup
    return lookup("__hash__") is Enum.__hash__ and lookup("__eq__") is object.__eq__


def _field(frame: Frame, owner: Any, name: str) -> Any:
    kind = frame.machine.kind(type(owner))
    found = kind.lookup(name)
    if kind.getattribute is not object.__getattribute__:
        return NULL
    if type(found) is MemberDescriptorType:
        try:
            return found.__get__(owner)
        except AttributeError:
            return NULL
    is_stored = found is NULL or _is_plain(frame, found)
    return dict.get(kind.instance_dict(owner) or {}, name, NULL) if is_stored else NULL


def plain_reads(frame: Frame, function: FunctionType, args: list[Any]) -> list[Any] | None:
    """Each argument and field that this call may read, or None if it may do more than that."""
    fields = _fields_of(function)
    if fields is None:
        return None
    reads = [(owner, name) for owner in args for name in fields]
    return reads if all(_is_plain(frame, _field(frame, *read)) for read in reads) else None
