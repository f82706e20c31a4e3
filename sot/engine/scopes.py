"""Scopes: when one traced function calls another, what is found there belongs to both."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from types import CodeType

from sot.collect.collector import Collector
from sot.engine.findings import Findings
from sot.graph import Graph
from sot.graph.places import short_name
from sot.graph.recorder import Recorder
from sot.records.breaks import Compiler
from sot.records.statistics import FunctionOps
from sot.reporting.report import Report
from sot.simulator import Context


class Scope:
    """One call of one traced function, and what has been found in it so far."""

    def __init__(
        self, graph: Recorder, collector: Collector, calls: int, instructions: int
    ) -> None:
        self.collector = collector
        self.findings = Findings()
        self.findings.tally.totals.update(calls=calls, traces=calls)
        self._graph, self._start = graph, (instructions, graph.segment, graph.ops)

    def close(self, compiler: Compiler, instructions: int) -> Report:
        """Hand its report to its collector."""
        graph, tally = self._graph, self.findings.close()
        first_instruction, first_graph, first_op = self._start
        ops = graph.ops - first_op
        graphs = graph.graphs - first_graph if ops else 0
        tally.totals.update(instructions=instructions - first_instruction, graphs=graphs, ops=ops)
        tally.graph = graph.graph
        tally.note("compilers", compiler)
        for function in _ops_by_function(graph.graph, max(graph.kept_ops - first_op, 0)):
            tally.note("functions", function)
        report = tally.report()
        self.collector.add(report)
        return report


def scopes_of(context: Context) -> tuple[Scope, ...]:
    return context.scopes


def with_scope(context: Context, scope: Scope) -> Context:
    return Context(context.eager_only, context.is_judged, (*context.scopes, scope))


def _ops_by_function(graph: Graph, count: int) -> Iterator[FunctionOps]:
    """For the last `count` ops of the graph."""
    codes: dict[int, CodeType] = {}
    ops: Counter[int] = Counter()
    graphs: Counter[int] = Counter()
    for segment in reversed(graph.segments):
        if not count:
            break
        found = [op.code for op in islice(reversed(segment.ops), count)]
        count -= len(found)
        distinct = dict(zip(map(id, found), found, strict=True))
        codes |= distinct
        ops.update(map(id, found))
        graphs.update(iter(distinct))
    for key, code in codes.items():
        yield FunctionOps(
            file=code.co_filename,
            line=code.co_firstlineno,
            function=short_name(code),
            graphs=graphs[key],
            ops=ops[key],
        )
