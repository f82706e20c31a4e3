"""For routes that know what a library's wrapper will do, and skip its instructions.

The wrapper's frame is still on the stack, at its call, for tracebacks, warnings and debuggers.
"""

from __future__ import annotations

from types import FunctionType
from typing import Any

from sot.simulator.frame import Frame
from sot.simulator.program import HANDLERS, Handler, Step, program_for

_LOADS = ("LOAD_FAST", "LOAD_DEREF")
_READS = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD")


class TailCall:
    """A function's `return callee(*args, **kwargs)`, found by the name that its block loads."""

    def __init__(self, function: FunctionType, callee: str, begin: Handler) -> None:
        self.function = function
        self.program = program_for(function.__code__)
        self.names: set[str] = set()
        """The globals and attributes that are read on the way there."""
        self.steps: list[Step] = []
        """Empty if there is no such call."""
        listing, pending = self.program.listing, {0}
        while pending and not self.steps:
            pending.remove(start := min(pending))
            block = listing.block(start)
            self.names.update(arg for op, arg, _ in block if op in _READS)
            op, arg, at = block[-1]
            if op.startswith("BRANCH") or op == "JUMP":
                pending.update(end for end in ([arg] if op == "JUMP" else arg[:2]) if end > at)
            elif op == "RETURN_VALUE" and block[-2][0] == "CALL_EX":
                loaded = (listing.slot_names[a] if o in _LOADS else a for o, a, _ in block)
                if callee in loaded:
                    at = block[-2][2]
                    self.steps = [(begin, None, at), (HANDLERS["RETURN_VALUE"], None, at)]

    def frame(self, parent: Frame, slots: list[Any]) -> Frame:
        """A frame with these first locals that has got as far as the call."""
        frame = Frame(parent.machine, parent, self.program, self.function, slots)
        parent.machine.remaining += self.program.sizes[0] - len(self.steps)
        frame.at = self.steps[0][2]
        frame.cursor = iter(self.steps)
        return frame
