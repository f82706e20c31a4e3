"""Hearing of the Python functions that one native call enters, and examining them."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Container
from inspect import CO_OPTIMIZED
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from sot.decode import NULL
from sot.engine.callbacks.records import plain_reads
from sot.engine.callbacks.screen import is_special, methods_of
from sot.engine.sites import user_place
from sot.errors.exceptions import FallbackError
from sot.libraries.adapter import library_of
from sot.libraries.callees import Callee, identify
from sot.simulator import Frame, Keywords, this_thread
from sot.simulator.callables import simulates
from sot.simulator.frame import cell_contents
from sot.simulator.kinds import is_class
from sot.simulator.native import run_plain
from sot.simulator.operators import truth
from sot.simulator.real_frames import RESUMABLE, arguments_of, comes_unasked, function_like
from sot.simulator.stubs import SCAFFOLD, has_marker, is_scaffold, variables_of
from sot.targets.rule import words

if TYPE_CHECKING:
    from sot.engine.run import Run

_COMPARISONS = frozenset(f"__{name}__" for name in words("eq ne lt le gt ge contains"))
_ATTRIBUTE_HOOKS = ("__getattribute__", "__getattr__")
_TESTED = object()
_NOT_TRACED = ("warnings", "_py_warnings", "importlib", "_frozen_importlib")
_CONVERSION = Callee("sot.conversion", "sot", "sot", None, True)
"""Rules know by this name that an op has an object of the user's turn itself into an operand."""


class Hook:
    """A profile or trace function that examines the user's code which one native call enters."""

    def __init__(
        self, run: Run, frame: Frame, names: Container[str] | None, install: Callable[[Any], None]
    ) -> None:
        self._run, self._frame, self._names, self._install = run, frame, names, install
        self._top = frame.machine.top

    def __call__(self, real: FrameType, event: str, _: object) -> None:
        if event == "call" and library_of(real.f_code.co_filename) is None:
            machine = self._frame.machine
            if this_thread.machine is machine and machine.top is self._top and _is_outermost(real):
                try:  # a dry run may need a hook of its own
                    self._install(None)
                    sys.call_tracing(self._run.safely, (self._frame, self._entered, real))
                finally:
                    if real.f_code.co_flags & CO_OPTIMIZED:
                        variables_of(real)  # drops the frame's copy, which adds to their counts
                    self._install(self)

    def _entered(self, real: FrameType) -> None:
        run, frame, code = self._run, self._frame, real.f_code
        args, kwargs = ([], {}) if code.co_flags & RESUMABLE else arguments_of(real)
        name, function = _function_of(real, args)
        if self._names is not None and name not in self._names:
            return
        if name in _ATTRIBUTE_HOOKS and is_special(args[-1] if args else None):
            return  # CPython is only looking for a method of some protocol
        if code.co_flags & RESUMABLE:
            goes_on_natively(run, frame, real)
            return
        converts = self._names and name != "__torch_function__"
        if converts and args and not run.arrays.adapter_of(args[0]):
            call = run.model.event(_CONVERSION, function, args, kwargs, frame)
            if run.judge(run.target.rules_for(_CONVERSION), call):
                return
        examine(run, frame, name, function, args, kwargs)


def goes_on_natively(run: Run, frame: Frame, real: FrameType) -> None:
    function = function_like(real)
    if run.model.never_enters(identify(function)):
        return
    why = f"`{real.f_code.co_qualname}` was begun outside the traced call, and goes on natively"
    run.fell_back(frame, function, FallbackError(why))


def examine(
    run: Run, frame: Frame, name: str, function: FunctionType, args: list[Any], kwargs: Keywords
) -> None:
    """Find the breaks in a call of the method `name`, and guard what it reads."""
    # Instruments learn what a changing value decides only from simulated steps.
    reads = None if kwargs or run.instruments else plain_reads(frame, function, args)
    # The method too, so that its closure is guarded.
    for owner, attribute in [(owner, name) for owner in args[:1]] + (reads or []):
        if attribute not in run.reader.tracked.get(id(owner), (attribute,)):
            run.reader.read_attribute(frame, owner, attribute)
    if reads is not None:
        return
    called, given = (_TESTED, [function, *args]) if name in _COMPARISONS else (function, args)
    if run.examine(frame, called, given, kwargs):
        why = f"under {run.target.compiler}, a value that may differ goes through native code here"
        run.left_unexamined(frame, user_place(frame), why)


@simulates(_TESTED)
def _call_and_test(frame: Frame, _: Any, args: list[Any], kwargs: Keywords) -> bool:
    """C goes on to test the truth of a comparison, which may be an array."""
    result = frame.machine.invoke(frame, args[0], args[1:], kwargs)
    return result is not NotImplemented and truth(frame, result)


def _is_outermost(real: FrameType) -> bool:
    """Whether the native call itself has led here, through no other code of the user's."""
    caller: FrameType | None = real
    while caller is not None and not is_scaffold(caller):
        is_users = caller is not real and library_of(caller.f_code.co_filename) is None
        if is_users or _is_untraced(caller) or comes_unasked(caller):
            return False
        caller = caller.f_back
    if caller is None or caller is real:
        return False
    # Any other frame of ours has called it for the simulator's own ends.
    return caller.f_code is run_plain.__code__ or has_marker(caller.f_code, SCAFFOLD)


def _is_untraced(real: FrameType) -> bool:
    """For an import or a warning."""
    module = dict.get(real.f_globals, "__name__")
    return type(module) is str and module.partition(".")[0] in _NOT_TRACED


def _function_of(real: FrameType, args: list[Any]) -> tuple[str, FunctionType]:
    """The frame's function, and its name as a method if it is one."""
    code = real.f_code
    for owner in args[:1]:
        for cls in (type(owner), owner) if is_class(owner) else (type(owner),):
            for name, function in methods_of(cls):
                if function.__code__ is code and (not code.co_freevars or _closes(function, real)):
                    return name, function
    return code.co_name, function_like(real)


def _closes(function: FunctionType, real: FrameType) -> bool:
    """Whether the frame has this function's closure: a decorator uses one code for many."""
    variables, cells = variables_of(real), function.__closure__ or ()
    names = real.f_code.co_freevars
    seen = (variables.get(name, NULL) for name in names)
    return all(map(operator.is_, map(cell_contents, cells), seen))
