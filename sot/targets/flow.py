"""What the code around a frame's current instruction looks like. Asked only at breaks."""

from __future__ import annotations

from collections.abc import Iterator
from types import CodeType
from typing import Any

from sot.decode import NULL, flow
from sot.decode.translate import Instruction
from sot.simulator import Frame


def instructions(frame: Frame) -> list[Instruction]:
    """All of the frame's code, in the order in which it is stored."""
    found: list[Instruction] | None = frame.program.derived.get(instructions)
    if found is None:
        listing, size = frame.program.listing, len(frame.code.co_code) // 2
        found, at = [], 0
        while at < size:
            found += listing.block(at)
            at = found[-1][2] + 1
            while at < size and listing.opname(at) == "CACHE":
                at += 1
        frame.program.derived[instructions] = found
    return found


def operations_at(frame: Frame) -> list[str]:
    """The neutral ops of the current instruction."""
    key = operations_at, frame.at
    found: list[str] | None = frame.program.derived.get(key)
    if found is None:
        found = [op for op, _, at in instructions(frame) if at == frame.at]
        frame.program.derived[key] = found
    return found


def ahead(frame: Frame) -> Iterator[Instruction]:
    return (instruction for instruction in instructions(frame) if instruction[2] > frame.at)


def jump_targets(op: str, arg: Any) -> tuple[int, ...]:
    return arg[:2] if op in flow.BRANCHES else (arg,) if op == "JUMP" else ()


def branch(frame: Frame) -> Instruction | None:
    """The branch that the current truth test decides, if it does so directly."""
    for instruction in instructions(frame):
        if instruction[2] >= frame.at:
            if instruction[0] in flow.BRANCHES:
                return instruction
            if instruction[0] not in ("TO_BOOL", "BINARY") or instruction[2] > frame.at:
                break
    return None


def arms(frame: Frame) -> list[list[Instruction]]:
    """The first block of the arm for true, and of that for false."""
    found = branch(frame)
    return [frame.program.listing.block(start) for start in found[1][:2]] if found else []


def is_plain_assertion(frame: Frame) -> bool:
    found = branch(frame)
    if found is None:
        return False
    op, arg, at = next(i for i in instructions(frame) if i[2] > found[2])
    return op == "LOAD_CONST" and arg is AssertionError and found[2] < found[1][1] <= at


def decides_a_loop(frame: Frame) -> bool:
    """Whether the branch is the test of a `while`, or picks between going on and leaving a loop."""
    found = branch(frame)
    if found is None:
        return False
    starts, here = found[1][:2], found[2]
    jumps = [(to, at) for op, arg, at in instructions(frame) for to in jump_targets(op, arg)]
    loops = [(to, at) for to, at in jumps if to <= at]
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
        yield getattr(leave, "__self__", NULL)
        cleanup = listing.handler_at(entry.target)
        entry = cleanup and listing.handler_at(cleanup.target)


def live_values(frame: Frame) -> list[Any]:
    """The values of the variables that can still be read after the current instruction."""
    key = live_values, frame.at
    names = frame.program.derived.get(key)
    if names is None:
        listing, names, written = frame.program.listing, set(), set()
        straight = True
        for op, arg, _ in ahead(frame):
            if op in ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE") and arg not in written:
                names.add(listing.slot_names[arg])
            elif op == "STORE_FAST" and straight:
                written.add(arg)
            straight = straight and not jump_targets(op, arg) and op != "FOR_ITER"
        frame.program.derived[key] = names
    return [value for name, value in frame.variables().items() if name in names]


def is_given_a_generator(frame: Frame) -> bool:
    """Whether the instruction is a call whose last argument is a generator expression."""
    done = [(op, arg) for op, arg, at in instructions(frame) if at <= frame.at]
    codes = [arg for _, arg in done if type(arg) is CodeType]
    ops = [op for op, _ in done[-3:] if op != "GET_ITER"]
    return ops[-2:] == ["CALL", "CALL"] and bool(codes) and codes[-1].co_name == "<genexpr>"
