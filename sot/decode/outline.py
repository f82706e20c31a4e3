"""An index of a whole code object, so that a question about one place costs no walk of it all."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any

from sot.decode.flow import BRANCHES
from sot.decode.listing import Listing
from sot.decode.translate import Instruction

_READS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE")
_NEVER = 1 << 62


def jump_targets(op: str, arg: Any) -> tuple[int, ...]:
    return arg[:2] if op in BRANCHES else (arg,) if op == "JUMP" else ()


def _next(offsets: list[int], after: int) -> int:
    index = bisect_right(offsets, after)
    return offsets[index] if index < len(offsets) else _NEVER


class Outline:
    """All of a code object's instructions, indexed for questions about its control flow."""

    def __init__(self, listing: Listing) -> None:
        self.instructions: list[Instruction] = []
        """In the order in which they are stored."""
        at, size = 0, len(listing.code.co_code) // 2
        while at < size:
            self.instructions += listing.block(at)
            at = self.instructions[-1][2] + 1
            while at < size and listing.opname(at) == "CACHE":
                at += 1
        self._offsets = [at for _, _, at in self.instructions]
        self.loops: list[tuple[int, int]] = []
        """The target and the offset of each jump backwards."""
        self._jumps: list[int] = []
        self._returns: list[int] = []
        self._codes: dict[int, CodeType] = {}
        self._reads: dict[int, list[int]] = defaultdict(list)
        self._writes: dict[int, list[int]] = defaultdict(list)
        for op, arg, at in self.instructions:
            if op in _READS:
                self._reads[arg].append(at)
            elif op == "STORE_FAST":
                self._writes[arg].append(at)
            elif op == "RETURN_VALUE":
                self._returns.append(at)
            elif type(arg) is CodeType:
                self._codes[at] = arg
            elif op == "FOR_ITER" or jump_targets(op, arg):
                self._jumps.append(at)
                self.loops += [(to, at) for to in jump_targets(op, arg) if to <= at]
        self.has_for = any(op == "FOR_ITER" for op, _, _ in self.instructions)
        self._code_offsets = list(self._codes)

    def starting(self, at: int) -> Iterator[Instruction]:
        """The instructions from offset `at` on."""
        indices = range(bisect_left(self._offsets, at), len(self._offsets))
        return map(self.instructions.__getitem__, indices)

    def ending(self, at: int, count: int) -> list[Instruction]:
        """The last `count` instructions up to offset `at`."""
        end = bisect_right(self._offsets, at)
        return self.instructions[max(0, end - count) : end]

    def next_return(self, after: int) -> int:
        return _next(self._returns, after)

    def latest_code(self, at: int) -> CodeType | None:
        """The code of the last function to be defined before `at`."""
        index = bisect_right(self._code_offsets, at)
        return self._codes[self._code_offsets[index - 1]] if index else None

    def live_slots(self, after: int) -> list[int]:
        """The locals that are read later, unless they are certainly written first."""
        jump, live = _next(self._jumps, after), []
        for slot, reads in self._reads.items():
            read, write = _next(reads, after), _next(self._writes.get(slot, []), after)
            if read != _NEVER and not (write <= read and write < jump):
                live.append(slot)
        return live
