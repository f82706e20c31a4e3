"""What one step of a real frame may read or write, among the objects that outlive it."""

from types import (
    BuiltinFunctionType,
    MethodType,
    ModuleType,
)
from typing import Any

from sot.decode import NULL
from sot.engine.arms.differences import CELL, Differences, Snapshot
from sot.engine.arms.ghosts import CALLS, holder_of, operands
from sot.simulator import Frame
from sot.simulator.frame import cell_contents
from sot.simulator.kinds import SCALARS, is_class
from sot.simulator.program import Stack

MAY_WRITE = frozenset(
    (*CALLS, "STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR", "BINARY", "STORE_DEREF", "STORE_GLOBAL")
)
_MAX_ITEMS = 1000


def reads_a_difference(
    differences: Differences, frame: Frame, op: str, arg: Any, used: Stack
) -> bool:
    if op.endswith("_DEREF"):
        return differences.holds(frame.locals[arg], CELL)
    if op.endswith("_GLOBAL"):
        return differences.holds(frame.globals, arg)
    containers = differences.containers
    if containers and not containers.keys().isdisjoint(map(id, map(_receiver, used))):
        return True
    names = [arg] if type(arg) is str else used
    for name in names:
        holders = differences.named.get(name) if type(name) is str else None
        if holders and any(is_class(holder) for holder, _ in holders.values()):
            return True
        if holders and any(id(v) in holders or id(holder_of(frame, v)) in holders for v in used):
            return True
    return False


def snapshots(frame: Frame, op: str, arg: Any) -> list[Snapshot]:
    """Of all that a step in `MAY_WRITE` may replace."""
    if op == "STORE_DEREF":
        return [(frame.locals[arg], {CELL: cell_contents(frame.locals[arg])}, True)]
    if op == "STORE_GLOBAL":
        return [(frame.globals, {arg: dict.get(frame.globals, arg, NULL)}, True)]
    if op == "STORE_ATTR":  # also of a class or a module
        holder = holder_of(frame, owner := frame.stack[-1])
        if is_class(owner):
            return [(owner, {arg: frame.machine.kind(owner).lookup(arg)}, True)]
        if type(holder) is dict and arg in holder and type(owner) is ModuleType:
            return [(holder, {arg: holder[arg]}, True)]
    taken: list[Snapshot] = []
    for value in operands(op, arg, frame.stack):
        if value is NULL or id(type(value)) in SCALARS:
            continue
        value = _receiver(value)
        is_named = type(value) not in (dict, list, set)
        holder = holder_of(frame, value) if is_named else value
        is_plain = type(holder) in (dict, list, set) and type(value) is not ModuleType
        if is_plain and len(holder) <= _MAX_ITEMS:
            taken.append((holder, holder.copy(), is_named))
    return taken


def _receiver(value: Any) -> Any:
    is_bound = type(value) is MethodType or type(value) is BuiltinFunctionType
    return value.__self__ if is_bound else value
