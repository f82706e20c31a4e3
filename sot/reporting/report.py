"""The report, and how reports add up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, ClassVar

import attrs
from attrs import field, frozen

from sot.errors.reasons import BreakGraphReasonBase
from sot.graph import Graph
from sot.records.breaks import Break, Compiler
from sot.records.coverage import Fallback, UnexaminedArm
from sot.records.recompiles import Recompile

TOTALS = ("calls", "traces", "instructions", "graphs", "ops")
TABLES = ("breaks", "exceptions", "recompiles", "numerics", "fallbacks", "unexamined", "compilers")


@frozen(kw_only=True, repr=False)
class Report:
    """What tracing found. `print` it, or take `to_dict()`, which has the same names."""

    format: ClassVar[int] = 1

    calls: int = 0
    traces: int = 0
    """How many of the calls were simulated."""
    instructions: int = 0
    graphs: int = 0
    ops: int = 0
    breaks: list[Break] = field(factory=list)
    exceptions: list[Any] = field(factory=list)
    recompiles: list[Recompile] = field(factory=list)
    numerics: list[Any] = field(factory=list)
    fallbacks: list[Fallback] = field(factory=list)
    unexamined: list[UnexaminedArm] = field(factory=list)
    compilers: list[Compiler] = field(factory=list)
    graph: Graph = field(factory=Graph, eq=False)
    """The ops of the latest trace. It is not part of the JSON form."""

    @property
    def complete(self) -> bool:
        """Whether all code that ran was examined."""
        return not self.fallbacks

    @property
    def clean(self) -> bool:
        """Whether there were calls, all examined, and none broke the graph."""
        return self.calls > 0 and self.complete and not self.breaks

    @property
    def by_reason(self) -> dict[str, int]:
        hits: Counter[str] = Counter()
        for found in self.breaks:
            hits[type(found.reason).__name__] += found.count
        return dict(hits)

    def to_dict(self) -> dict[str, Any]:
        """The JSON form."""
        return {
            "format": self.format,
            "complete": self.complete,
            **{name: getattr(self, name) for name in TOTALS},
            "by_reason": self.by_reason,
            **{name: _plain(getattr(self, name)) for name in TABLES},
        }

    def render(self, color: bool | None = None) -> str:
        """The text for a terminal. By default it has colour if standard output takes it."""
        from sot.reporting.terminal import render

        return render(self, color)

    def __str__(self) -> str:
        return self.render()

    def __repr__(self) -> str:
        return self.render(color=False)

    def __add__(self, other: Report) -> Report:
        if not isinstance(other, Report):
            return NotImplemented
        return Tally([self, other]).report()


def _plain(value: Any) -> Any:
    if isinstance(value, BreakGraphReasonBase):
        return type(value).__name__
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if attrs.has(type(value)):
        return {name: _plain(getattr(value, name)) for name in attrs.fields_dict(type(value))}
    return value


class Tally:
    """A sum of reports. Its size depends on the number of places, not of events."""

    def __init__(self, reports: Iterable[Report] = ()) -> None:
        self.totals = dict.fromkeys(TOTALS, 0)
        self.tables: dict[str, dict[Hashable, Any]] = {name: {} for name in TABLES}
        self.graph = Graph()
        for report in reports:
            self.add(report)

    def note(self, table: str, record: Any) -> None:
        records, key = self.tables[table], record.key
        records[key] = records[key].merged(record) if key in records else record

    def add(self, report: Report) -> None:
        for name in TOTALS:
            self.totals[name] += getattr(report, name)
        for name in TABLES:
            for record in getattr(report, name):
                self.note(name, record)
        if report.traces:
            self.graph = report.graph

    def report(self) -> Report:
        tables: dict[str, Any] = {name: [*rows.values()] for name, rows in self.tables.items()}
        tables["breaks"].sort(key=lambda found: found.cost, reverse=True)
        tables["recompiles"].sort(
            key=lambda found: (found.reaches_limit, found.count), reverse=True
        )
        return Report(**self.totals | tables, graph=self.graph)
