"""Listening to Paddle SOT, whose logs have neither every break nor its line.

A graph that it leaves uncompiled for being small is no break. A function that it silently never
simulates, for holding a `try` or a `with`, is one.
"""

from __future__ import annotations

import dis
import functools
import gc
import inspect
import math
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from traceback import FrameSummary
from types import CodeType
from typing import Any

import paddle
from paddle.jit.dy2static import program_translator
from paddle.jit.dy2static.error import ERROR_DATA
from paddle.jit.sot import symbolic_translate
from paddle.jit.sot.opcode_translator.custom_code import CustomCode
from paddle.jit.sot.opcode_translator.executor import opcode_executor, pycode_generator
from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache
from paddle.jit.sot.opcode_translator.executor.virtual_frame import VirtualFrame
from paddle.jit.sot.utils.exceptions import BreakGraphError, FallbackError, SotCapturedException

from sot.engine.options import Options
from sot.errors import reasons
from sot.libraries.adapter import library_of
from sot.tracing.api import original_of
from sot.verifying.front_end import (
    FrontEnd,
    Function,
    Hearing,
    Stop,
    around,
    frames_of,
    is_users,
    replaced,
    running_frames,
    safe_headline,
)

_LIMITS = ("MAX_CACHE_SIZE", "MAX_COMPILE_TIME_PER_CODE", "MAX_COMPILE_TIME_TOTAL")
_GENERATED_NAME = re.compile(r".*[#@](.*?)(?:_[0-9a-f]{5})*$")
_GIVING_UP = ("FallbackError", "SkippedFrame")
_MEMORY = ("cache", "code_symbolic_inputs", "compile_time_stats")


class _Translation(threading.local):
    """Where Paddle's simulator is."""

    def __init__(self) -> None:
        self.steps: list[tuple[Any, Any]] = []
        """The executor and instruction of each simulated frame."""
        self.is_split = False
        """Whether the frame has been cut at a break, from which its fallback would only follow."""

    def stack(self) -> list[FrameSummary]:
        # The body of a loop in the top frame is simulated as a call, which the user never wrote.
        return [
            _frame(executor.vframe.code, step.starts_line or executor._current_line)
            for depth, (executor, step) in enumerate(self.steps, 1)
            if depth == len(self.steps) or depth > 1 or step.opname != "FOR_ITER"
        ]


_now = _Translation()
_true_lines: dict[CodeType, dict[int, int | None]] = {}
"""Of generated code, whose own table of lines is wrong."""


def _frame(code: CodeType, line: int | None) -> FrameSummary:
    return FrameSummary(code.co_filename, line or code.co_firstlineno, _as_written(code.co_name))


def _as_written(name: str) -> str:
    return _GENERATED_NAME.sub(r"\1", name)


def _lines(code: CodeType) -> dict[int, int | None]:
    written = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
    return _true_lines.get(code) or written


def _add(hearing: Hearing, stack: list[FrameSummary], kind: str) -> None:
    """A callee that broke while it was inlined is translated alone, and breaks again."""
    if any(frame.filename.startswith("<frozen importlib") for frame in running_frames()):
        return  # eager code is importing a module, whose functions Paddle takes up too
    lines = [(frame.filename, frame.lineno) for frame in stack]
    earlier = ([(f.filename, f.lineno) for f in stop.stack] for stop in hearing.stops)
    if not any(other[-len(lines) :] == lines for other in earlier):
        reason = reasons.REASONS.get(kind, reasons.UnsupportedOperationBreak)
        hearing.stops.append(Stop(stack, reason, kind, gives_up=kind in _GIVING_UP))


def _add_cause(hearing: Hearing, error: Any, stack: list[FrameSummary]) -> None:
    stack = getattr(error, "_sot_stack", stack)
    while isinstance(error.__context__, BreakGraphError | FallbackError):
        error = error.__context__
        stack = getattr(error, "_sot_stack", stack)
    _add(
        hearing, stack, type(error.reason if isinstance(error, BreakGraphError) else error).__name__
    )


def _on_generate(hearing: Hearing, generate: Function, generator: Any) -> object:
    code = generate(generator)
    _true_lines[code] = {step.offset: step.starts_line for step in generator._instructions}
    return code


def _on_decode(hearing: Hearing, decode: Function, code: CodeType) -> object:
    lines, steps = _lines(code), decode(code)
    for step in steps:
        step.starts_line = lines.get(step.offset)
    return steps


def _on_step(hearing: Hearing, run: Function, executor: object, step: object) -> object:
    _now.steps.append((executor, step))
    try:
        return run(executor, step)
    except Exception as error:
        vars(error).setdefault("_sot_stack", _now.stack())
        raise
    finally:
        _now.steps.pop()


def _on_branch(hearing: Hearing, split: Function, *args: object) -> object:
    _now.is_split = True
    _add(hearing, _now.stack(), reasons.DataDependencyControlFlowBreak.__name__)
    return split(*args)


def _on_call(hearing: Hearing, split: Function, *args: object) -> object:
    _now.is_split = True
    _add_cause(hearing, sys.exception(), _now.stack())
    return split(*args)


def _on_frame(hearing: Hearing, translate: Function, subject: Any, *args: object) -> object:
    _now.is_split = False
    try:
        return translate(subject, *args)
    except (FallbackError, SotCapturedException) as error:
        if not _now.is_split:
            code = subject.f_code if hasattr(subject, "f_code") else subject.vframe.code
            _add_cause(hearing, error, [_frame(code, None)])
        raise


def _on_lookup(
    hearing: Hearing, look_up: Function, cache: object, frame: Any, **rest: Any
) -> object:
    file = frame.f_code.co_filename
    is_ours = library_of(file) == "sot" and file != __file__
    is_ours |= frame.f_code is _on_part.__code__
    return CustomCode(None, False) if is_ours else look_up(cache, frame, **rest)


def _on_part(hearing: Hearing, _: Function, static: Any, /, *args: Any, **kwargs: Any) -> object:
    """A part that is static already would generate code with its own backend."""
    return static.dygraph_function(*args, **kwargs)


def _first_handler(code: CodeType) -> FrameSummary:
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return _frame(code, _lines(code).get(entries[0].start - 2) if entries else None)


class PaddleSot(FrontEnd):
    name, library = "Paddle SOT", "paddle"

    def __init__(self, function: Function, options: Options) -> None:
        is_layer = isinstance(function, paddle.nn.Layer)
        entry: Any = original_of(function.forward) if is_layer else function  # type: ignore[attr-defined]
        if not hasattr(entry, "__code__"):
            entry = _as_function(entry)
        super().__init__(function, options)
        self._entry = entry
        self.computes = not options.fullgraph
        self._training = getattr(getattr(entry, "__self__", None), "training", True)

    @classmethod
    @contextmanager
    def listening(cls) -> Iterator[None]:
        executor = opcode_executor.OpcodeExecutor
        with ExitStack() as stack:
            for owner, name, hook in (
                (pycode_generator.PyCodeGen, "gen_pycode", _on_generate),
                (opcode_executor, "get_instructions", _on_decode),
                (opcode_executor.OpcodeExecutorBase, "step", _on_step),
                (executor, "_break_graph_when_if", _on_branch),
                (executor, "_break_graph_when_call", _on_call),
                (VirtualFrame, "from_real_frame", _on_frame),
                (executor, "check_code_simulatable", _on_frame),
                (executor, "transform", _on_frame),
                (OpcodeExecutorCache, "__call__", _on_lookup),
                (program_translator.SymbolicStaticFunction, "_perform_call", _on_part),
                (program_translator.ASTStaticFunction, "_perform_call", _on_part),
            ):
                stack.enter_context(around(owner, name, hook))
            for name in _LIMITS:  # past which it would run code without a look
                stack.enter_context(replaced(OpcodeExecutorCache, name, math.inf))
            stack.callback(_true_lines.clear)
            yield

    @classmethod
    @contextmanager
    def afresh(cls) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(replaced(pycode_generator.ResumeFunctionCreator, "CODE_CACHE", {}))
            for name in _MEMORY:
                stack.enter_context(replaced(OpcodeExecutorCache(), name, {}))
            yield

    @classmethod
    def samples(cls) -> Iterable[tuple[Function, object, int | None]]:
        def smooth(x: Any) -> object:
            return x + 1

        def branching(x: Any) -> object:
            return x if x.sum() > 0 else -x

        def reading(x: Any) -> object:
            return x + x.sum().item()

        x = paddle.ones([2])
        return (smooth, x, None), (branching, x, 1), (reading, x, 1)

    def call(self, hearing: Hearing, args: Sequence[object], kwargs: dict[str, object]) -> object:
        hearing.looked = True
        if self.options.fullgraph:
            return self._whole.get_concrete_program(*args, **kwargs, is_train=self._training)
        translated = symbolic_translate(self._entry, training=self._training, backend=None)
        with ExitStack() as stack:
            if gc.isenabled():  # Paddle would translate the finalizers that a collection runs
                stack.callback(gc.enable)
                gc.disable()
            result = translated(*args, **kwargs)
        code = self._entry.__code__
        if code not in OpcodeExecutorCache().cache and is_users(start := _first_handler(code)):
            _add(hearing, [start], "SkippedFrame")
        # Breaks that are wholly in a library follow from one of the user's, if there is one.
        users = [stop for stop in hearing.stops if any(map(is_users, stop.stack))]
        hearing.stops = users or hearing.stops
        return result

    @functools.cached_property
    def _whole(self) -> Any:
        return paddle.jit.to_static(self._entry, full_graph=True, backend=None)

    def is_compilers(self, error: Exception) -> bool:
        return not self.computes or type(error).__module__.startswith("paddle.jit")

    def stop_for(self, error: Exception) -> Stop:
        data = getattr(error, ERROR_DATA, None)
        known = getattr(error.__cause__, "_sot_stack", None)
        stack = [*(known or getattr(data, "origin_traceback", None) or frames_of(error))]
        converted = getattr(data, "origin_info_map", {})
        for at, frame in enumerate(stack):  # `full_graph` runs a rewritten copy of the source
            frame.name = _as_written(frame.name)
            if origin := converted.get((frame.filename, frame.lineno)):
                where = origin.location
                stack[at] = FrameSummary(where.filepath, where.lineno, origin.function_name)
        return Stop(stack, reasons.UnsupportedOperationBreak, safe_headline(error))


def _as_function(callee: Function) -> Function:
    """Paddle starts only from a function or a method."""
    if inspect.ismethod(callee.__call__):  # type: ignore[operator]
        return callee.__call__  # type: ignore[operator]
    return lambda *args, **kwargs: callee(*args, **kwargs)
