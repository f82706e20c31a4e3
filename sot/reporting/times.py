"""The profile as tables, and as a trace for Perfetto."""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from attrs import evolve

from sot.records.places import Place
from sot.records.times import BREAK, CALL, UNCOMPILED, Spans, Timing
from sot.reporting.files import replacing_text
from sot.reporting.sources import source_files
from sot.reporting.table_outputs import write_csv
from sot.reporting.tables import Row, Table, time_table

if TYPE_CHECKING:
    from sot.reporting.report import Report

_TICK = 125
"""Nanoseconds. Its multiples are exact as floats of microseconds, so slices nest exactly."""


def _is_host_time(report: Report) -> bool:
    return any(time.queued_on for time in report.op_times)


def time_tables(report: Report) -> dict[str, Table]:
    files = source_files(report)

    def line(place: Place) -> str:
        return f"{files[place.file].path}:{place.line}"

    def column(place: Place) -> str:
        return f"{line(place)}:{place.column}" if place.column else line(place)

    def table(
        name: str, keys: list[str], times: Sequence[Timing], key: Callable[..., Row]
    ) -> Table:
        timings = ((key(time), time.count, time.nanoseconds / 1e6) for time in times)
        return time_table(name, f"Time {name.replace('_', ' ')}", keys, timings)

    ops, breaks = report.op_times, report.break_times
    tables = [
        table("by_op_type", ["op"], ops, lambda t: [t.op]),
        table("by_op", ["op", "place"], ops, lambda t: [t.op, column(t)]),
        table("by_line", ["place", "function"], ops, lambda t: [line(t), t.function]),
        table("by_graph", ["graph"], ops, lambda t: [t.graph]),
        table("in_breaks", ["rule", "place"], breaks, lambda t: [t.rule, line(t)]),
    ]
    total = f"{sum(time.nanoseconds for time in ops) / 1e6:,.3f} ms in all ops."
    tables[0] = evolve(tables[0], notes=[total])
    return {table.name: table for table in tables}


def save_profile(report: Report, path: str | os.PathLike[str]) -> None:
    if not report.spans:
        raise OSError(
            errno.ENODATA, "the report has no times: trace with `profile`", os.fspath(path)
        )
    if os.fspath(path).lower().endswith(".csv"):
        write_csv(_combined(report), path)
    else:
        with replacing_text(path) as file:
            file.write(_chrome_trace(report))


def _combined(report: Report) -> Table:
    """All tables in one, for a single CSV file."""
    names = ["op", "graph", "rule", "place", "function", "count", "total_ms", "mean_ms", "share"]
    clock = "host" if _is_host_time(report) else "elapsed"
    rows = [
        (table.name, *map(row.get, names), clock)
        for table in time_tables(report).values()
        for row in table.dicts()
    ]
    return Table("times", "Time", ["table", *names, "clock"], rows)


def _chrome_trace(report: Report) -> str:
    """Trace Event Format. Ops lie end to end, because the time between them is the simulator's."""
    events = [event for spans in report.spans for event in _events(spans, _is_host_time(report))]
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}) + "\n"


def _events(process: Spans, is_host_time: bool) -> Iterator[dict[str, object]]:
    track = {"pid": process.process, "tid": process.process}
    title = "sot (host times)" if is_host_time else "sot"
    yield {"ph": "M", "name": "process_name", **track, "args": {"name": title}}

    def event(
        name: str, category: str, start: int, spans: list[tuple[str, str, str, int]], **args: str
    ) -> dict[str, object]:
        times = {"ts": start / 1000, "dur": sum(span[3] for span in spans) / 1000}
        return {"ph": "X", "name": name, "cat": category, **times, **track, "args": args}

    clock = 0
    for is_start, found in groupby(process.spans, lambda span: span[1] == CALL):
        if is_start:
            continue
        call = [(*span[:3], round(span[3] / _TICK) * _TICK) for span in found]
        yield event("traced call", CALL, clock, call)
        for graph, members in groupby(call, lambda span: span[1]):
            spans = list(members)
            yield event(graph, graph if graph in (BREAK, UNCOMPILED) else "graph", clock, spans)
            for span in spans:
                yield event(span[0], "op", clock, [span], place=span[2])
                clock += span[3]
