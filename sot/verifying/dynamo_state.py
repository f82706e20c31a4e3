"""Setting aside what Dynamo remembers, where `torch._dynamo.reset` would throw it away.

Most of it hangs on code objects: compiled variants, and marks on the frames that it has given up.
Those cannot be saved, so the functions that have such code get a copy of it for the time being.
"""

from __future__ import annotations

import copy
import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FunctionType
from typing import Any

from torch._C._dynamo.eval_frame import reset_code
from torch._dynamo import convert_frame, pgo, trace_rules, utils

from sot.libraries.adapter import library_of
from sot.verifying.front_end import replaced

_STATISTICS = ("counters", "graph_break_reasons", "guard_failures")


@contextmanager
def set_aside() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(replaced(pgo, "_CODE_STATE", None))  # which sizes have varied
        for name in _STATISTICS:
            if hasattr(utils, name):
                stack.enter_context(_emptied(getattr(utils, name)))
        tracker = convert_frame.input_codes
        known = {id(code): code for code in _codes(tracker)}
        for function, code in _with_copies(known):
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = code
        for member in (tracker.seen, tracker.seen_ids):
            stack.enter_context(_emptied(member))
        try:
            yield
        finally:
            for code in _codes(tracker):
                if id(code) not in known:
                    reset_code(code)


@contextmanager
def _emptied(container: Any) -> Iterator[None]:
    """In place, because Dynamo's modules import these by name."""
    contents = copy.copy(container)
    container.clear()
    try:
        yield
    finally:
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(contents)


def _codes(tracker: Any) -> list[CodeType]:
    return [code for reference in tracker.seen if (code := reference()) is not None]


def _with_copies(known: dict[int, CodeType]) -> Iterator[tuple[FunctionType, CodeType]]:
    """The functions whose code, or code within it, Dynamo has met and may compile."""
    used = {
        key: code
        for key, code in known.items()
        if library_of(code.co_filename) is None or not trace_rules.check(code)
    }
    files, copies = {code.co_filename for code in used.values()}, dict[int, CodeType]()

    def copied(code: CodeType) -> CodeType:
        if id(code) not in copies:
            constants = tuple(copied(c) if type(c) is CodeType else c for c in code.co_consts)
            same = all(a is b for a, b in zip(constants, code.co_consts, strict=True))
            is_new = same and id(code) not in used
            copies[id(code)] = code if is_new else code.replace(co_consts=constants)
        return copies[id(code)]

    for function in gc.get_objects() if used else ():
        is_near = type(function) is FunctionType and function.__code__.co_filename in files
        if is_near and copied(function.__code__) is not function.__code__:
            yield function, copied(function.__code__)
