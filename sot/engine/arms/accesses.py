"""What one step of a real frame may read or write, among the objects that outlive it."""

from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from sot.decode import NULL
from sot.engine.arms.differences import CELL, Differences
from sot.engine.arms.ghosts import CALLS, holder_of, operands
from sot.simulator import Frame
from sot.simulator.frame import cell_contents
from sot.simulator.kinds import is_class
from sot.simulator.program import Stack

MAY_WRITE = frozenset(
    (*CALLS, "STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR", "BINARY", "STORE_DEREF", "STORE_GLOBAL")
)
_MAX_ITEMS = 1000

Snapshot = tuple[object, object, bool]
"""A holder, a copy of what it holds, and whether those are attributes."""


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
    used = operands(op, arg, frame.stack)
    variables = [found for value in used for found in _variables_of(value)]
    taken: list[Snapshot] = [(holder, {name: old}, True) for holder, name, old in variables]
    for value in map(_receiver, [*used, *(old for _, _, old in variables)]):
        is_named = type(value) not in (dict, list, set)
        holder = holder_of(frame, value) if is_named else value
        is_plain = type(holder) in (dict, list, set) and type(value) is not ModuleType
        if is_plain and len(holder) <= _MAX_ITEMS:
            taken.append((holder, holder.copy(), is_named))
    return taken


def _receiver(value: Any) -> Any:
    is_bound = type(value) is MethodType or type(value) is BuiltinFunctionType
    return value.__self__ if is_bound else value


def _variables_of(function: object) -> Iterator[tuple[Any, str, Any]]:
    """The holder, name and value of each global and free variable that a function names."""
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is FunctionType:
        namespace = function.__globals__
        for name in function.__code__.co_names:
            if dict.__contains__(namespace, name):
                yield namespace, name, dict.get(namespace, name)
        yield from ((cell, CELL, cell_contents(cell)) for cell in function.__closure__ or ())
