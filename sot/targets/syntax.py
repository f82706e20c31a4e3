"""What the code around a frame's current instruction looks like. Asked only at breaks."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from types import BuiltinFunctionType, MethodType
from typing import Any

from sot.decode import NULL, flow
from sot.decode.outline import Outline
from sot.decode.translate import Instruction
from sot.simulator import Frame


def outline(frame: Frame) -> Outline:
    found: Outline | None = frame.program.derived.get(Outline)
    if found is None:
        found = frame.program.derived[Outline] = Outline(frame.program.listing)
    return found


def instructions(frame: Frame) -> list[Instruction]:
    """All of the frame's code, in the order in which it is stored."""
    return outline(frame).instructions


def operations_at(frame: Frame) -> list[str]:
    """The neutral ops of the current instruction."""
    here = takewhile(lambda step: step[2] == frame.at, outline(frame).starting(frame.at))
    return [op for op, _, _ in here]


def ahead(frame: Frame) -> Iterator[Instruction]:
    return outline(frame).starting(frame.at + 1)


def is_discarded(frame: Frame) -> bool:
    """Whether the result of the current instruction is dropped at once."""
    return next(ahead(frame), ("",))[0] == "POP_TOP"


def branch(frame: Frame) -> Instruction | None:
    """The branch that the current truth test decides, if it does so directly."""
    for instruction in outline(frame).starting(frame.at):
        if instruction[0] in flow.BRANCHES:
            return instruction
        if instruction[0] not in ("TO_BOOL", "BINARY") or instruction[2] > frame.at:
            break
    return None


def arms(frame: Frame) -> list[list[Instruction]]:
    """The first block of the arm for true, and of that for false."""
    found = branch(frame)
    return [frame.program.listing.block(start) for start in found[1][:2]] if found else []


def raise_after(frame: Frame, answer: bool) -> int | None:
    """If the result of the current call is tested at once, the `raise` that `answer` leads to."""
    op, arg, _ = next(step for step in ahead(frame) if step[0] != "TO_BOOL")
    if op != "BRANCH":
        return None
    last, _, at = frame.program.listing.block(arg[not answer])[-1]
    return at if last == "RAISE" else None


def is_plain_assertion(frame: Frame) -> bool:
    found = branch(frame)
    if found is None:
        return False
    op, arg, at = next(outline(frame).starting(found[2] + 1))
    return op == "LOAD_CONST" and arg is AssertionError and found[2] < found[1][1] <= at


def decides_a_loop(frame: Frame) -> bool:
    """Whether the branch is the test of a `while`, or picks between going on and leaving a loop."""
    found = branch(frame)
    if found is None:
        return False
    starts, here = found[1][:2], found[2]
    loops = outline(frame).loops
    if any(to in starts and to <= at < max(starts) for to, at in loops):
        return True
    ends = [at for to, at in loops if to <= here <= at]
    for start, arm in zip(starts, arms(frame), strict=True):
        leaves = arm[-1][0] == "JUMP" and len(arm) <= 2 and ends and arm[-1][1] > max(ends)
        if ends and (start > max(ends) or leaves or arm[0][0] == "POP_TOP"):
            return True
    return False


def blocks_around(frame: Frame) -> Iterator[Any]:
    """From the inside out: the manager of each `with` around the instruction; NULL for a `try`."""
    listing = frame.program.listing
    entry = listing.handler_at(frame.at)
    while entry is not None:
        opening = [op for op, _, _ in listing.block(entry.target)[:2]]
        if opening == ["RERAISE"]:  # what turns a generator's StopIteration into an error
            return
        if opening != ["PUSH_EXC_INFO", "WITH_EXCEPT_START"]:
            yield NULL
            return
        slots = frame.stack[max(0, entry.stack_depth - 2) : entry.stack_depth]
        leave = next((slot for slot in reversed(slots) if slot is not NULL), NULL)
        is_bound = type(leave) is MethodType or type(leave) is BuiltinFunctionType
        yield leave.__self__ if is_bound else NULL
        cleanup = listing.handler_at(entry.target)
        entry = cleanup and listing.handler_at(cleanup.target)


def live_values(frame: Frame) -> list[object]:
    """The values of the variables that can still be read after the current instruction."""
    names = {frame.program.listing.slot_names[n] for n in outline(frame).live_slots(frame.at)}
    return [value for name, value in frame.variables().items() if name in names]


def is_given_a_generator(frame: Frame) -> bool:
    """Whether the instruction is a call whose last argument is a generator expression."""
    ops = [op for op, _, _ in outline(frame).ending(frame.at, 3) if op != "GET_ITER"]
    code = outline(frame).latest_code(frame.at)
    return ops[-2:] == ["CALL", "CALL"] and code is not None and code.co_name == "<genexpr>"
