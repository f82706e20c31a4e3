"""Repeated reads through a `__getattribute__`, like those of a model's configuration.

A hook that only looks names up takes the same path whenever the attributes that it reads hold the
same plain data. Once that path has been simulated, it may run natively.
"""

from __future__ import annotations

from itertools import pairwise
from operator import is_
from typing import Any

from sot.decode import NULL
from sot.decode.outline import Outline
from sot.simulator.frame import Frame
from sot.simulator.kinds import SCALARS, Kind
from sot.simulator.program import program_for

_OBJECT_GETTER = vars(object)["__getattribute__"]
_LOOKING_UP = frozenset(
    """
    COPY_FREE_VARS LOAD_CONST STORE_FAST LOAD_DEREF BINARY BINARY_SUBSCR CONTAINS_OP IS_OP TO_BOOL
    UNARY_NOT BRANCH BRANCH_ON_NONE JUMP CALL CALL_SUPER RETURN_VALUE
    """.split()  # noqa: SIM905
)
_NAMED = (("LOAD_GLOBAL", "super"), ("LOAD_METHOD", "__getattribute__"))


def only_looks_up(frame: Frame, kind: Kind) -> bool:
    """Whether the class's hook can reach nothing but the name and `super().__getattribute__`."""
    hook = kind.getattribute
    program = program_for(hook.__code__)
    if frame.machine.route_of(hook) is not program or kind.fallback is not NULL:
        return False  # the world wants to see each step
    getters = (space.get("__getattribute__", hook) for space in kind.namespaces)
    if "super" in hook.__globals__ or any(
        g is not hook and g is not _OBJECT_GETTER for g in getters
    ):
        return False
    if only_looks_up not in program.derived:
        steps = [step[:2] for step in Outline(program.listing).instructions]
        program.derived[only_looks_up] = hook.__code__.co_freevars == ("__class__",) and all(
            op in _LOOKING_UP
            or (op == "LOAD_FAST" and (arg or following == "CALL_SUPER"))
            or (op, arg) in _NAMED
            for (op, arg), (following, _) in pairwise([*steps, ("", None)])
        )
    return bool(program.derived[only_looks_up])


def _contents(kind: Kind, owner: Any, names: list[str]) -> list[Any]:
    own, found = kind.instance_dict(owner) or {}, list[Any]()
    for name in names:
        inherited = kind.lookup(name)
        for value in inherited, dict.get(own, name, NULL):
            cls = type(value)
            if cls is dict:
                found += (*value, *value.values(), NULL)
            elif cls is list or cls is tuple:
                found += (*value, NULL)
            else:
                found.append(value)
            found.append(cls)
    return found


def remember(frame: Frame, kind: Kind, owner: Any, name: str, names: list[str]) -> None:
    """The hook has been simulated for `name`, and has read these `names`."""
    contents, seen = _contents(kind, owner, names), frame.machine.tracked.get(id(owner), ())
    is_plain = all(v is NULL or id(type(v)) in SCALARS or _is_plain_class(v) for v in contents)
    if names and is_plain and all(read in seen for read in names):
        kind.repeated_reads[id(owner), name] = names, contents


def _is_plain_class(value: Any) -> bool:
    return id(value) in SCALARS or any(value is cls for cls in (dict, list, tuple, type(NULL)))


def is_repeated(kind: Kind, owner: Any, name: str) -> bool:
    known = kind.repeated_reads.get((id(owner), name))
    if known is None:
        return False
    contents = _contents(kind, owner, known[0])
    return len(contents) == len(known[1]) and all(map(is_, contents, known[1]))
