"""Real frames that mirror simulated ones, for code that walks the stack and for tracebacks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from inspect import CO_OPTIMIZED
from itertools import islice
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any

from sot.decode import Span
from sot.simulator.frame import Frame
from sot.simulator.native import Keywords
from sot.simulator.recursion import borrowed_depth
from sot.simulator.stubs import (
    PACKAGE_FOLDER,
    SCAFFOLD,
    STAND_IN,
    disguised,
    has_marker,
    is_scaffold,
)
from sot.simulator.thrown import TRACEBACK, Thrown

MIRRORED_FRAMES = 100
"""How many frames, innermost first, are shown to a debugger or by `sys._getframe`."""
NEAR_FRAMES = 12
"""How many are shown, without their locals, to native code: enough for any `stacklevel`."""

# The string is swapped for a function: as a constant it stays out of the mirror's locals.
_NEXT = "next"


def _templates() -> tuple[CodeType, CodeType]:
    source = f"def calls(): return ({_NEXT!r} or 0)()()\ndef yields(): yield ({_NEXT!r} or 0)()()"
    calls, yields = (c for c in compile(source, "", "exec").co_consts if isinstance(c, CodeType))
    return calls, yields


_CALLS, _YIELDS = _templates()


def _mirror_code(stub: CodeType, names: tuple[str, ...], get_next: Callable[[], Any]) -> CodeType:
    return stub.replace(
        co_varnames=names,
        co_argcount=len(names),
        co_nlocals=len(names),
        co_consts=tuple(get_next if value == _NEXT else value for value in stub.co_consts),
    )


def _visible_variables(frame: Frame) -> dict[str, Any]:
    namespace = frame.names if type(frame.names) is dict else {}
    return {**{k: v for k, v in namespace.items() if type(k) is str}, **frame.variables()}


def whole_stack(frame: Frame) -> Iterator[Frame | FrameType]:
    """The stack as it would be natively, innermost first: simulated and real frames in turn."""
    machine: Any = frame.machine
    loop = type(machine).execute.__code__
    simulated: Frame | None = frame
    real: FrameType | None = sys._getframe(1)
    while real is not None:
        if real.f_code is loop:
            used_up = simulated is None or simulated.code.co_filename.startswith(PACKAGE_FOLDER)
            if used_up and machine.outer is not None:
                machine = machine.outer
                simulated = machine.top
            while simulated is not None:
                current, simulated = simulated, simulated.parent
                yield current
                if current.is_entry:
                    break
        elif not is_scaffold(real):
            yield real
        real = real.f_back


def _chain(
    frames: Sequence[Frame | FrameType], innermost: Any, outermost: CodeType, with_locals: bool
) -> Any:
    """A callable that passes through a mirror of each frame on its way to `innermost`."""
    call = innermost
    for frame in frames:
        template = outermost if frame is frames[-1] else _CALLS
        if isinstance(frame, Frame):
            code, span = frame.code, frame.program.listing.span(frame.at)
            namespace, variables = frame.globals, _visible_variables(frame) if with_locals else {}
        else:
            code, line = frame.f_code, frame.f_lineno or frame.f_code.co_firstlineno
            span, namespace = Span(line, line, None, None), frame.f_globals
            variables = dict(frame.f_locals) if with_locals and code.co_flags & CO_OPTIMIZED else {}
        stub = disguised(template, code, span, SCAFFOLD)
        # Popped, because a cycle through a code object's constants is never collected.
        mirror = FunctionType(_mirror_code(stub, tuple(variables), [call].pop), namespace)
        call = partial(mirror, *variables.values())
    return call


def run_mirrored(
    frame: Frame, function: Any, args: Sequence[Any], kwargs: Keywords = None, whole: bool = False
) -> Any:
    """Call `function` for real, on top of a real copy of the user's stack."""
    whole = whole or function is breakpoint
    frames = list(islice(whole_stack(frame), MIRRORED_FRAMES if whole else NEAR_FRAMES))
    call = _chain(frames, partial(function, *args, **kwargs or {}), _CALLS, whole)
    with borrowed_depth(2 * len(frames)):
        try:
            return call()
        except BaseException as error:
            raise Thrown(error) from None


def real_frame(frame: Frame, depth: int = 0) -> FrameType | None:
    """What `sys._getframe(depth)` would be in `frame`."""
    frames = list(islice(whole_stack(frame), depth, depth + MIRRORED_FRAMES))
    if not frames:
        return None
    if isinstance(frames[0], FrameType):
        return frames[0]
    with borrowed_depth(2 * len(frames)):
        # A finished generator's frame has no `f_back`, so the chain ends before our frames.
        found: list[FrameType] = list(_chain(frames, sys._getframe, _YIELDS, True)())
    return found[0]


def _entry(frame: Frame, at: int, variables: dict[str, Any], rest: Any) -> TracebackType:
    key = (STAND_IN, at, *variables)
    code = frame.program.derived.get(key)
    span = frame.program.listing.span(at)
    if code is None:
        stub = disguised(_YIELDS, frame.code, span, STAND_IN)
        code = _mirror_code(stub, tuple(variables), lambda: sys._getframe)
        frame.program.derived[key] = code
        if not variables:
            frame.program.derived[STAND_IN, id(code)] = at
    (mirror,) = FunctionType(code, frame.globals)(*variables.values())
    return TracebackType(rest, mirror, mirror.f_lasti, span.line)


def add_to_traceback(frame: Frame, error: BaseException) -> None:
    """Add the frame's line, as yet without locals: the frame may go on and drop them."""
    TRACEBACK.__set__(error, _entry(frame, frame.at, {}, TRACEBACK.__get__(error)))


def leave_locals_in_traceback(frame: Frame, error: BaseException) -> None:
    """For a frame that `error` ends: let post-mortem debuggers see its locals."""
    head = TRACEBACK.__get__(error)
    at = head and frame.program.derived.get((STAND_IN, id(head.tb_frame.f_code)))
    if at is not None:
        TRACEBACK.__set__(error, _entry(frame, at, _visible_variables(frame), head.tb_next))


def strip_scaffolding(error: BaseException) -> None:
    """Take the simulator's frames out of the traceback."""
    kept: list[TracebackType] = []
    entry = TRACEBACK.__get__(error)
    while entry is not None and not has_marker(entry.tb_frame.f_code, STAND_IN):
        if not is_scaffold(entry.tb_frame):
            kept.append(entry)
        entry = entry.tb_next
    for outer in reversed(kept):
        outer.tb_next = entry
        entry = outer
    TRACEBACK.__set__(error, entry)
