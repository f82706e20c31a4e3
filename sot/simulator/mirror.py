"""Real frames that mirror simulated ones, for code that walks the stack and for tracebacks."""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from functools import partial
from inspect import CO_NEWLOCALS, CO_OPTIMIZED
from itertools import islice
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any, TypeVar

from sot.decode import NULL, Span
from sot.simulator.frame import Frame
from sot.simulator.native import NEAR_FRAMES, Keywords, run_native, thrown_by_call
from sot.simulator.recursion import borrowed_depth
from sot.simulator.stubs import (
    PACKAGE_FOLDER,
    SCAFFOLD,
    STAND_IN,
    detached_frame,
    disguised,
    has_marker,
    is_scaffold,
    variables_of,
)
from sot.simulator.thrown import TRACEBACK

MIRRORED_FRAMES = 100
"""How many frames, innermost first, are shown to a debugger or by `sys._getframe`."""

_F = TypeVar("_F", bound=Callable[..., Any])
_HOSTS: set[int] = set()
F_LOCALS = type((lambda: sys._getframe().f_locals)())


# The string is swapped for a function: as a constant it stays out of the mirror's locals.
_NEXT = "next"


def _templates() -> tuple[CodeType, CodeType]:
    value = f"({_NEXT!r} or 0)()()"
    source = f"def calls(): return {value}\nasync def yields(): yield {value}"
    calls, yields = (c for c in compile(source, "", "exec").co_consts if isinstance(c, CodeType))
    return calls, yields


_CALLS, _YIELDS = _templates()
_LAST_WORD = len(_CALLS.co_code) - 2


def _with_variables(stub: CodeType, names: tuple[str, ...]) -> CodeType:
    return stub.replace(co_varnames=names, co_argcount=len(names), co_nlocals=len(names))


def _visible_variables(frame: Frame) -> dict[str, object]:
    namespace = frame.names if type(frame.names) is dict else {}
    return {**{k: v for k, v in namespace.items() if type(k) is str}, **frame.variables()}


def hosts_frames(function: _F) -> _F:
    """Note that a real frame of `function` stands for simulated ones, up to an entry frame."""
    _HOSTS.add(id(function.__code__))
    return function


def whole_stack(frame: Frame) -> Iterator[Frame | FrameType]:
    """The stack as it would be natively, innermost first: simulated and real frames in turn."""
    machine: Any = frame.machine
    simulated: Frame | None = frame
    real: FrameType | None = sys._getframe(1)
    while real is not None:
        if id(real.f_code) in _HOSTS:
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


def _noting_frame(call: list[object], mirrors: list[FrameType]) -> object:
    mirrors.append(sys._getframe(1))
    return call.pop()


def _original_of(mirror: FrameType) -> Frame | None:
    code = mirror.f_code
    reference = code.co_consts[-2] if has_marker(code, SCAFFOLD) else None
    return reference() if type(reference) is weakref.ref else None


def _write_back(mirror: FrameType, before: dict[str, object]) -> None:
    """Give the simulated frame the variables that have been set in its mirror."""
    original = _original_of(mirror)
    if original is not None:
        for name, value in variables_of(mirror).items():
            if before.get(name, NULL) is not value:
                original.set_variable(name, value)


def run_on_locals(frame: Frame, function: object, args: list[object], kwargs: Keywords) -> object:
    """For a call that may write to `args[0]`, the `f_locals` of a frame, from Python 3.13."""
    if not args or type(args[0]) is not F_LOCALS:
        return run_native(frame, function, args, kwargs)  # CPython words the error
    (mirror,), before = gc.get_referents(args[0]), dict(args[0])
    result = run_native(frame, function, args, kwargs)
    _write_back(mirror, before)
    return result


def _chain(
    frames: Sequence[Frame | FrameType],
    innermost: object,
    outermost: CodeType,
    mirrors: list[FrameType] | None = None,
) -> Any:
    """A callable that passes through a mirror of each frame on its way to `innermost`.

    It adds each to `mirrors`, outermost first.
    """
    call = innermost
    for frame in frames:
        template = outermost if frame is frames[-1] else _CALLS
        variables: dict[str, object] = {}
        names = None
        if isinstance(frame, Frame):
            code, span, namespace = frame.code, frame.program.listing.span(frame.at), frame.globals
            variables = frame.variables()
            names = None if variables else frame.names
        else:
            code, line = frame.f_code, frame.f_lineno or frame.f_code.co_firstlineno
            span, namespace = Span(line, line, None, None), frame.f_globals
            if code.co_flags & CO_OPTIMIZED:
                variables = variables_of(frame)
            else:
                names = frame.f_locals
        stub = _with_variables(disguised(template, code, span, SCAFFOLD), tuple(variables))
        # Popped, because a cycle through a code object's constants is never collected.
        take = [call].pop if mirrors is None else partial(_noting_frame, [call], mirrors)
        *constants, marker = (take if value == _NEXT else value for value in stub.co_consts)
        original = weakref.ref(frame) if isinstance(frame, Frame) and names is None else None
        stub = stub.replace(co_consts=(*constants, original, marker))
        if names is None:
            call = partial(FunctionType(stub, namespace), *variables.values())
        else:  # a class body or a module: writes to `f_locals` must reach its namespace
            flags = stub.co_flags & ~(CO_OPTIMIZED | CO_NEWLOCALS)
            call = partial(eval, stub.replace(co_flags=flags), namespace, names)
    return call


def run_mirrored(
    frame: Frame,
    function: Any,
    args: Sequence[object],
    kwargs: Keywords = None,
    whole: bool = False,
    skip: int = 0,
) -> Any:
    """Call `function` for real, on a real copy of the user's stack less `skip` frames."""
    whole = whole or function is breakpoint
    frames = list(islice(whole_stack(frame), skip, MIRRORED_FRAMES if whole else NEAR_FRAMES))
    mirrors: list[FrameType] = []
    before = [each.variables() if isinstance(each, Frame) else {} for each in frames]
    with borrowed_depth(2 * len(frames) + 1):
        try:
            try:
                return _chain(frames, partial(function, *args, **kwargs or {}), _CALLS, mirrors)()
            finally:
                while mirrors:
                    _write_back(mirrors.pop(), before[-1 - len(mirrors)])
                before.clear()  # a traceback holds this frame
        except BaseException as error:
            raise thrown_by_call(error) from None


def real_frame(frame: Frame, depth: int = 0) -> FrameType | None:
    """What `sys._getframe(depth)` would be in `frame`."""
    frames = list(islice(whole_stack(frame), depth, depth + MIRRORED_FRAMES))
    if not frames:
        return None
    if isinstance(frames[0], FrameType):
        return frames[0]
    with borrowed_depth(2 * len(frames)):
        return _first_item(_chain(frames, sys._getframe, _YIELDS)())


def _first_item(generator: AsyncGenerator[FrameType, None]) -> FrameType:
    """Run a generator once, and drop it unclosed.

    A frame that ends while suspended has no `f_back`, so a chain of mirrors stops short of our
    own frames. Only an async generator, by its finalizer, can be kept from running again.
    """
    hooks = sys.get_asyncgen_hooks()
    nothing: Any = id  # in C, so it swallows no Ctrl-C
    sys.set_asyncgen_hooks(firstiter=None, finalizer=nothing)
    try:
        generator.asend(None).send(None)
    except StopIteration as stop:
        found: FrameType = stop.value
    finally:
        sys.set_asyncgen_hooks(*hooks)
    return found


def _entry(
    frame: Frame, at: int, stopped_at: int, variables: dict[str, object], rest: Any
) -> TracebackType:
    """A line of traceback for the instruction `at`, in a frame that went on to `stopped_at`."""
    key = (STAND_IN, at, stopped_at, *variables)
    code = frame.program.derived.get(key)
    span = frame.program.listing.span
    if code is None:
        stub = disguised(_CALLS, frame.code, span(stopped_at), STAND_IN, last=span(at))
        code = frame.program.derived[key] = _with_variables(stub, tuple(variables))
        if not variables:
            frame.program.derived[STAND_IN, id(code)] = at
    stand_in = detached_frame(code, frame.globals, variables)
    return TracebackType(rest, stand_in, _LAST_WORD, span(at).line)


def add_to_traceback(frame: Frame, error: BaseException, with_locals: bool = False) -> None:
    """Add the frame's line. A frame that may go on must stay free to drop its locals."""
    variables = _visible_variables(frame) if with_locals else {}
    rest = TRACEBACK.__get__(error)
    TRACEBACK.__set__(error, _entry(frame, frame.at, frame.at, variables, rest))


def leave_locals_in_traceback(frame: Frame, error: BaseException, stopped_at: int) -> None:
    """For a frame that `error` ends: let post-mortem debuggers see its locals."""
    head = TRACEBACK.__get__(error)
    at = head and frame.program.derived.get((STAND_IN, id(head.tb_frame.f_code)))
    if at is not None:
        variables = _visible_variables(frame)
        TRACEBACK.__set__(error, _entry(frame, at, stopped_at, variables, head.tb_next))


def strip_scaffolding(error: BaseException) -> bool:
    """Take the simulator's frames out of the traceback. Says if it has a simulated one."""
    kept: list[TracebackType] = []
    entry = TRACEBACK.__get__(error)
    while entry is not None and not has_marker(entry.tb_frame.f_code, STAND_IN):
        if not is_scaffold(entry.tb_frame):
            kept.append(entry)
        entry = entry.tb_next
    simulated = entry is not None
    for outer in reversed(kept):
        outer.tb_next = entry
        entry = outer
    TRACEBACK.__set__(error, entry)
    return simulated
