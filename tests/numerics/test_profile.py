import csv
import json

import numpy as np
import pytest
from attrs import evolve

import sot
from sot.observers import times
from sot.observers.breakpoints.observer import Breakpoints
from sot.observers.exceptions import Exceptions
from sot.observers.guards.observer import Dependencies
from sot.observers.values import Values

clock = [0]


class Slow:
    """An element of an object array, whose arithmetic moves the clock."""

    def __mul__(self, milliseconds):
        clock[0] += milliseconds * 1_000_000
        return self

    __add__ = __mul__

    def __bool__(self):
        clock[0] += 7_000_000
        return True


def step(x):
    for _ in range(3):
        x = x * 2
        clock[0] += 10**9  # Python between the ops, which is the simulator's time
    x = x * 10 + 1
    if x:
        x = x + 4
    return x


@pytest.fixture
def report(monkeypatch):
    monkeypatch.setattr(times, "perf_counter_ns", lambda: clock[0])
    traced = sot.trace(step, profile=True)
    for _ in range(2):
        traced(np.array([Slow()]))
    return sot.report(traced)


def rows(report, table, *columns):
    return [tuple(map(row.get, columns)) for row in report.profile[table].dicts()]


def test_tables_have_the_time_of_ops_and_breaks_and_no_other(report):
    first = step.__code__.co_firstlineno
    assert rows(report, "by_op_type", "op", "count", "total_ms", "mean_ms", "share") == [
        ("operator.mul", 8, 32, 4, 32 / 42),
        ("operator.add", 4, 10, 2.5, 10 / 42),
    ]
    assert rows(report, "by_op", "count", "total_ms") == [(2, 20), (6, 12), (2, 8), (2, 2)]
    lines = [
        (int(p.rpartition(":")[2]) - first, t)
        for p, t in rows(report, "by_line", "place", "total_ms")
    ]
    assert lines == [(4, 22), (2, 12), (6, 8)]
    assert rows(report, "by_graph", "graph", "total_ms") == [
        (f"step (test_profile.py:{first + 2})", 34),
        (f"step (test_profile.py:{first + 6})", 8),
    ]
    assert rows(report, "in_breaks", "rule", "count", "total_ms") == [
        (report.breaks[0].rule, 2, 14)
    ]


def test_the_profile_is_in_every_format(report, tmp_path):
    for name in ("r.json", "r.html", "r.md", "r.csv"):
        report.save(tmp_path / name)
        assert "operator.mul" in (tmp_path / name).read_text()
    assert sot.Report.load(tmp_path / "r.json").profile == report.profile
    assert "Time in breaks" in str(report)
    saved = list(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))
    assert [row["total_ms"] for row in saved if row["table"] == "by_op_type"] == ["32.0", "10.0"]
    assert {row["table"] for row in saved} == set(report.profile)


def test_the_trace_nests_ops_in_graphs_in_calls(report, tmp_path):
    report.save(tmp_path / "r.trace.json")
    events = json.loads((tmp_path / "r.trace.json").read_text())["traceEvents"]
    assert all({"ph", "name", "pid", "tid"} <= event.keys() for event in events)

    def spans(*categories):
        return [(e["ts"] / 1000, e["dur"] / 1000) for e in events if e.get("cat") in categories]

    assert spans("call") == [(0, 28), (28, 28)]
    assert spans("graph", "break")[:3] == [(0, 17), (17, 7), (24, 4)]
    assert spans("op")[:5] == [(0, 2), (2, 2), (4, 2), (6, 10), (16, 1)]


def test_slices_nest_exactly_when_a_viewer_turns_them_into_nanoseconds(report, tmp_path):
    [process] = report.spans
    odd = [(*span[:3], 1001 + 7919 * number) for number, span in enumerate(process.spans * 20)]
    evolve(report, spans=[evolve(process, spans=odd)]).save(tmp_path / "r.trace.json")
    ends = []
    for event in json.loads((tmp_path / "r.trace.json").read_text())["traceEvents"][1:]:
        start = int(event["ts"] * 1000)
        end = start + int(event["dur"] * 1000)
        ends = [each for each in ends if each > start]
        assert all(end <= each for each in ends)
        ends.append(end)


def test_times_on_an_accelerator_are_called_host_times(report):
    assert "host times" not in str(report)
    queued = [evolve(time, queued_on="cuda:0") for time in report.op_times]
    assert "times on cuda:0 are host times" in str(evolve(report, op_times=queued))


def test_a_report_without_times_refuses_to_export_them(tmp_path):
    with pytest.raises(OSError, match="profile"):
        sot.report().save(tmp_path / "r.csv")
    assert not list(tmp_path.iterdir())


def test_memory_is_bounded_over_calls(monkeypatch):
    monkeypatch.setattr("sot.records.times.MAX_SPANS", 10)
    traced = sot.trace(lambda x: x + 1, profile=True, numerics=True)
    for _ in range(30):
        traced(np.ones(1))
    report = sot.report(traced)
    assert ([time.count for time in report.op_times], len(report.spans[0].spans)) == ([30], 10)


@pytest.mark.parametrize(
    ("function", "filled"), [(lambda x: x, 0), (lambda x: x + 1, 4), (lambda x: print(end=""), 1)]
)
def test_a_profiled_report_has_every_table_and_shows_those_with_rows(function, filled, tmp_path):
    traced = sot.trace(function, profile=True)
    traced(np.ones(1))
    report = sot.report(traced)
    assert [*report.profile] == ["by_op_type", "by_op", "by_line", "by_graph", "in_breaks"]
    for name in ("r.json", "r.html", "r.md", "r.csv", "r.trace.json"):
        report.save(tmp_path / name)
    assert sot.Report.load(tmp_path / "r.json").profile == report.profile
    for text in (str(report), *((tmp_path / name).read_text() for name in ("r.html", "r.md"))):
        shown = [table for table in report.profile.values() if table.title in text]
        assert len(shown) == filled and all(table.rows for table in shown)


def test_an_op_that_calls_back_is_charged_its_own_time_alone(monkeypatch):
    def items(x):
        for _ in range(2):
            clock[0] += 10**9
            yield (x * 3).sum()

    monkeypatch.setattr(times, "perf_counter_ns", lambda: clock[0])
    traced = sot.trace(lambda x: np.fromiter(items(x), bool), profile=True)
    traced(np.array([Slow()]))
    totals = dict(rows(sot.report(traced), "by_op_type", "op", "total_ms"))
    assert (totals["numpy.fromiter"], totals["operator.mul"], sum(totals.values())) == (14, 6, 20)


def test_no_other_observer_is_on_the_clock(report, monkeypatch):
    def around_op(self, callee, route):
        def slowly(*call):
            clock[0] += 10**9
            return route(*call)

        return slowly

    for observer in Exceptions, Values, Dependencies, Breakpoints:
        monkeypatch.setattr(observer, "around_op", around_op)
    traced, before = sot.trace(step, profile=True, numerics=True), clock[0]
    traced(np.array([Slow()]))
    assert clock[0] - before > 20 * 10**9
    timed = rows(sot.report(traced), "by_op_type", "op", "mean_ms")
    assert timed == rows(report, "by_op_type", "op", "mean_ms")
