"""The caller's iterators are not advanced: the path takes its items from a copy."""

from __future__ import annotations

import array
import gc
import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType, MethodType
from typing import Any

from sot.decode import NULL
from sot.libraries.adapter import module_of
from sot.simulator import Frame, Thrown, this_thread
from sot.simulator.kinds import SCALARS
from sot.simulator.native import run_plain
from sot.simulator.thrown import ignoring
from sot.symbolic.path import SymbolicPath
from sot.symbolic.proxies import behind, behind_proxy
from sot.symbolic.unknowns import is_unknown, some_items

_GROUP = type(next(itertools.groupby("a"))[1])
_FRAME_NAMES = {
    id(GeneratorType): "gi_frame",
    id(CoroutineType): "cr_frame",
    id(AsyncGeneratorType): "ag_frame",
}
_CALLING = type(iter(int, 0))


def is_own(path: SymbolicPath, value: object) -> bool:
    """Whether the path made `value`."""
    if id(value) in path.overlay.own:
        return True
    if type(value) is _GROUP:
        return any(id(source) in path.overlay.own for source in gc.get_referents(value))
    if id(type(value)) in _FRAME_NAMES:
        shell = getattr(value, _FRAME_NAMES[id(type(value))])
        if shell is None:  # finished, so nothing can change it
            return True
        if shell.f_globals.get("__name__", "").startswith("sot."):
            state = shell.f_locals.get("state")
            return state is None or state.frame.machine.world is path.run
    return False


def is_native_iterator(frame: Frame, value: object) -> bool:
    method = frame.machine.kind(type(value)).lookup("__next__")
    return method is not NULL and type(method) is not FunctionType


def protected(path: SymbolicPath, frame: Frame, value: object) -> Any:
    """`value`; or if it is an iterator of the caller's, the one copy that this path advances."""
    value = behind_proxy(value)
    if id(type(value)) in SCALARS or not is_native_iterator(frame, value) or is_own(path, value):
        return value
    if id(value) not in path.iterators:
        path.iterators[id(value)] = value, path.overlay.adopt(_copy(path, frame, value))
    return path.iterators[id(value)][1]


def _copy(path: SymbolicPath, frame: Frame, iterator: Any) -> Any:
    cls = type(iterator)
    if cls is itertools.count or cls is itertools.repeat:
        with ignoring(ValueError):  # only its text shows its state in every version
            return cls(*map(int, repr(iterator).partition("(")[2][:-1].split(",")))
    elif module_of(cls) == "builtins" and cls is not GeneratorType:
        with ignoring(TypeError):
            make, parts, *state = iterator.__reduce__()
            # A native function would give unknowns, and never the sentinel.
            if cls is not _CALLING or len(parts) < 2 or _is_python(parts[0]):
                copy = frame.machine.invoke(frame, make, list(parts))
                if state and state[0] is not None:
                    copy.__setstate__(*state)
                return copy
    elif cls is itertools.cycle and sys.version_info < (3, 12):  # later, it cannot be copied
        _, (source,), (saved, _) = iterator.__reduce__()
        rest = run_plain(frame, list, [itertools.islice(protected(path, frame, source), 1000)])
        return itertools.cycle([*rest, *saved])
    why = f"the items of the caller's {cls.__name__} cannot be seen without taking them"
    return iter(some_items(path.blind(frame, why)))


def _is_python(function: object) -> bool:
    return type(function) is FunctionType or type(function) is MethodType


def safe_to_consume(path: SymbolicPath, frame: Frame, value: object) -> Any:
    """What native code may iterate over in place of `value`."""
    value = behind(behind(value))
    cls = type(value)
    if cls is tuple or id(cls) in SCALARS or cls is range:
        return value
    if is_unknown(value):
        op, count, _ = frame.program.listing.block(frame.at)[0]
        path.depends_on(frame, value)
        count = count if op == "UNPACK_SEQUENCE" else sum(count) + 1 if op == "UNPACK_EX" else 2
        return run_plain(frame, some_items, [value, count])
    if path.arrays.adapter_of(value) is not None:
        return path.ops.rows(frame, value)
    method = frame.machine.kind(cls).lookup("__iter__")
    if type(method) is FunctionType and path.is_users(method):
        iterator = behind(path.enter_quietly(frame, method, [value], None))
        method = frame.machine.kind(type(iterator)).lookup("__next__")
        if type(method) is FunctionType:
            return path.overlay.adopt(stepping(path, method, iterator))
        return protected(path, frame, iterator)
    if cls is list:  # it may grow while it is being iterated over
        return path.overlay.writable(value)
    return protected(path, frame, path.overlay.shadows.get(id(value), value))


def stepping(path: SymbolicPath, method: object, iterator: object) -> Iterator[object]:
    """For an iterator whose `__next__` is `method`, which native code must not call itself."""

    def step(_: None) -> Any:
        machine = this_thread.machine
        assert machine is not None and machine.top is not None
        try:
            return path.enter_quietly(machine.top, method, [iterator], None)
        except Thrown as thrown:
            thrown.deliver()

    return map(step, itertools.repeat(None))


def as_argument(path: SymbolicPath, frame: Frame, value: object) -> Any:
    """An op is tried more than once: an iterator becomes a list, and memory is copied."""
    value = behind(value)
    if issubclass(type(value), defaultdict):
        return dict(dict.items(path.overlay.shadows.get(id(value), value)))
    if type(value) is memoryview:
        return run_plain(frame, _copy_of_memory, [value])
    if issubclass(type(value), array.array):
        return array.array.__copy__(value)
    if issubclass(type(value), bytearray):
        return bytearray.copy(value)
    if type(value) is int or not is_native_iterator(frame, value):
        return value
    return run_plain(frame, list, [protected(path, frame, value)])


def _copy_of_memory(view: memoryview) -> object:
    return memoryview(bytearray(view)).cast(view.format, view.shape)  # type: ignore[call-overload]
