"""The steps that compute each segment again: its ops, and the replay steps that they need."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from typing import NamedTuple

from sot.graph.nodes import Gap, Graph, Op, Value
from sot.graph.places import line_at

# Of the library calls that are given an array and return none, by the last part of their names.
_REPLAYED = re.compile(r"backward|retain_grad|clear_grad(ient)?|_?setflags")
_HARMLESS = re.compile(
    r"_?(assert|check|save|dump|is_|get_)\w*|tofile|_?base|grad(_fn)?|flags|names?|place|layout"
    r"|[fi]info|result_type|register_hook|record_stream|type"
)


def where(step: Op | Gap) -> str:
    place = line_at(step.code, step.at) if isinstance(step, Gap) else step.place
    return repr(f"{os.path.basename(place.file)}:{place.line}")[1:-1]


class Replay(NamedTuple):
    steps: list[Op]
    inputs: list[Value]
    outputs: list[Value]
    gap: Gap | None
    """Why the steps may not give what the call did."""


def _may_write(op: Op) -> bool:
    name = op.name.rpartition(".")[2]
    return not op.outputs and not op.name.startswith("jax.") and not _HARMLESS.fullmatch(name)


class Replays:
    """A graph's segments as steps that can be run again, which export writes out."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._gaps: dict[int, Gap] = {}
        last = len(graph.segments) - 1
        for index, gap in graph.gaps.items():
            if index <= last or gap.is_direct:
                self._gaps.setdefault(min(index, last), gap)
        self._steps = [list(segment.ops) for segment in graph.segments]
        self._add_replay_steps()

    def value(self, value: Value) -> Value:
        """The value by which the replay knows the same array."""
        while (earlier := self._graph.earlier.get(value)) is not None:
            value = earlier
        return value

    def _uses(self, op: Op) -> list[Value]:
        return list(map(self.value, op.inputs))

    def _makes(self, op: Op) -> list[Value]:
        uses = self._uses(op)
        return [value for value in map(self.value, op.outputs) if value not in uses]

    def _add_replay_steps(self) -> None:
        graph, last = self._graph, len(self._steps) - 1
        needed = {value for op in graph.ops for value in self._uses(op)}
        needed.update(map(self.value, graph.results))
        before: dict[tuple[int, int], list[Op]] = defaultdict(list)
        for op, index, position in reversed(graph.replay_steps):
            if index > last:
                index, position = last, len(self._steps[last])
            makes, may_write = self._makes(op), _may_write(op)
            if may_write and not _REPLAYED.fullmatch(op.name.rpartition(".")[2]):
                self._gaps[index] = Gap(f"`{op.name}` is given an array", op.code, op.at, True)
            elif may_write or len(makes) < len(op.outputs) or not needed.isdisjoint(makes):
                needed.update(self._uses(op))
                before[index, position].append(op)
        for index, position in sorted(before, reverse=True):
            self._steps[index][position:position] = before[index, position][::-1]

    def _inputs(self, steps: list[Op]) -> list[Value]:
        made = {value for op in steps for value in self._makes(op)}
        return [*dict.fromkeys(v for op in steps for v in self._uses(op) if v not in made)]

    def of(self, index: int) -> Replay:
        index %= len(self._steps)
        steps, earlier = self._steps[index], self._graph.earlier
        inputs = self._inputs(steps)
        made = [value for op in steps for value in self._makes(op)]
        used = {value for op in steps for value in self._uses(op)}
        later = {value for other in self._steps[index + 1 :] for value in self._inputs(other)}
        known = {*inputs, *made}
        results = dict.fromkeys(v for v in map(self.value, self._graph.results) if v in known)
        others = [v for v in made if v not in results and (v in later or v not in used)]
        gap = self._gaps.get(index)
        for op in steps:
            if gap is None and any(value in earlier for value in self._uses(op)):
                gap = Gap(
                    f"`{op.name}` gets an array that was changed unseen", op.code, op.at, True
                )
        return Replay(steps, inputs, [*others, *results], gap)
