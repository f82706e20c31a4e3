"""From an exception in simulated code to its record, without running any code of the user's."""

from __future__ import annotations

import os
import sys
from traceback import walk_stack
from typing import Any

from attrs import evolve

from sot.decode import Listing
from sot.engine.sites import user_frame, user_place
from sot.errors.captured import PREFIX
from sot.errors.texts import TracedSource, hidden
from sot.gpu import gpu_status
from sot.graph.places import MAX_SOURCE, line_at, source_line
from sot.libraries.adapter import library_of, module_of
from sot.records.exceptions import GpuError, Raised
from sot.records.places import at
from sot.simulator import Frame

MAX_MESSAGE = 200
_MAX_RANK = 8
_ARRAYS = ("tensor(", "Tensor(shape", "array([", "Array([")
_SIGNALS = (StopIteration, StopAsyncIteration, GeneratorExit)
_EXCEPT_OPS = ("CHECK_EXC_MATCH", "CHECK_EG_MATCH")
_WORDS_OF_FAILURE = ("error", "status", "fail", "memory")
_INSTALLED = f"-packages{os.sep}"

_args = vars(BaseException)["args"].__get__
_name_of = vars(type)["__name__"].__get__
_qualname_of = vars(type)["__qualname__"].__get__


def full_name(cls: type) -> str:
    return f"{module_of(cls)}.{_qualname_of(cls)}".removeprefix("builtins.")


def excerpt(error: BaseException) -> str:
    """The first line of the first argument that is text, or else a number."""
    args: tuple[Any, ...] = _args(error)[:4]
    texts = [arg for arg in args if type(arg) is str]
    numbers = [str(arg) for arg in args if type(arg) is int and arg.bit_length() <= 64]
    text: str = next(iter(texts + numbers), "")[: 2 * MAX_MESSAGE].strip().partition("\n")[0]
    if "[" in text or "(" in text:
        text = _without_contents(text)
    return text if len(text) <= MAX_MESSAGE else text[: MAX_MESSAGE - 3] + "..."


def _safe_excerpt(error: BaseException, source: TracedSource) -> str:
    text = next((arg for arg in _args(error)[:4] if type(arg) is str), "")
    return excerpt(error) if source.has_constant(text) else hidden(text)


def _without_contents(text: str) -> str:
    """Cut a message where it starts to print an array. A few whole numbers are a shape."""
    starts = [text.find(opening) for opening in _ARRAYS if opening in text]
    offset, *parts = text.split("[")
    start = len(offset)
    for part in parts:
        items = [item.split() for item in part.partition("]")[0].split(",")]
        words = [word.removeprefix("-") for item in items for word in item]
        is_shape = len(words) <= min(len(items), _MAX_RANK) and all(map(str.isdigit, words))
        if words and not is_shape and all(map(_is_element, words[:-1] or words)):
            starts.append(start)
        start += len(part) + 1
    return f"{text[: min(starts)].rstrip('[')}<array>" if starts else text


def _is_element(word: str) -> bool:
    return word.strip("0123456789.e+-") == "" or word in ("nan", "inf", "True", "False", "...")


def gpu_error(error: BaseException, routine: bool = False, handled: bool = True) -> GpuError | None:
    # Libraries probe for CUDA all the time, and that must not load the catalogue.
    if routine and not any(map(excerpt(error).lower().__contains__, _WORDS_OF_FAILURE)):
        return None
    status = gpu_status(error)
    if status is None:
        return None
    if handled and status.name and not status.known:  # it is only a word of the message
        name = hidden(status.name)
        status = evolve(status, name=name, cause=status.cause.replace(status.name, name))
    return GpuError(
        library=status.library,
        name=status.name,
        code=status.code,
        title=status.title,
        advice=status.advice,
        asynchronous=status.asynchronous,
    )


def describe(
    frame: Frame, error: BaseException, op: str, source: TracedSource, gpu: GpuError | None = None
) -> Raised:
    routine = gpu is None and _is_routine(frame, type(error))
    site = user_frame(frame)
    place = line_at(site.code, site.at) if routine and site is not None else user_place(frame)
    return Raised(
        **at(place),
        type=PREFIX + _name_of(type(error)),
        original=full_name(type(error)),
        message=_safe_excerpt(error, TracedSource([frame.code]) if routine else source),
        routine=routine,
        op=op,
        gpu=gpu,
    )


def as_unhandled(record: Raised, error: BaseException, is_final: bool) -> Raised:
    """What to add to `record` when one of its exceptions has left a traced function.

    It `is_final` if no traced function is left that could handle it.
    """
    source = record.source or source_line(record.file, record.line)[:MAX_SOURCE]
    shown = evolve(record, handled=False, routine=False, source=source)
    if is_final:
        shown = evolve(shown, message=excerpt(error))
    gpu = gpu_error(error, handled=not is_final)
    return evolve(shown, gpu=gpu, count=int(gpu != record.gpu))  # with another key, it is new


def has_traced_caller() -> bool:
    """Whether the run that is ending was started from a traced function that runs natively."""
    codes = (frame.f_code for frame, _ in walk_stack(sys._getframe()))
    tracers = (code for code in codes if code.co_qualname == "Tracer.call")
    return sum(library_of(code.co_filename) == "sot" for code in tracers) > 1


def _is_routine(frame: Frame, cls: type) -> bool:
    """Whether it is a signal, or the first in line to catch it is Python itself or a library."""
    if issubclass(cls, _SIGNALS):
        return True
    for caller in frame.callers():
        if _is_in_try(caller.program.listing, caller.at):
            file = caller.code.co_filename
            return _INSTALLED in file or library_of(file) is not None
        ends_sequence = caller.code.co_name == "__getitem__" and issubclass(cls, IndexError)
        if caller.is_entry and (ends_sequence or issubclass(cls, AttributeError)):
            return True
    return False


def _is_in_try(listing: Listing, at: int) -> bool:
    """Whether an `except` clause covers the instruction, and not only `with` or `finally`."""
    seen = set()
    while (entry := listing.handler_at(at)) is not None and entry.target not in seen:
        at = entry.target
        seen.add(at)
        ops = [op for op, _, _ in listing.block(at)]
        if ops[:2] == ["PUSH_EXC_INFO", "POP_TOP"] or any(op in _EXCEPT_OPS for op in ops):
            return True
    return False
