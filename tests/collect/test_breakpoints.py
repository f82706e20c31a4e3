import contextlib
import inspect
import json
import random
import sys
import threading

import numpy as np
import pytest

import sot
from sot.collect.breakpoints import ACTIVE

X = np.ones(3)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(index for index, line in enumerate(lines) if text in line)


def inner(y):
    peak = y.max()
    if peak > 1:
        return y / peak
    return y


def outer(x):
    doubled = x * 2
    return inner(doubled) + 1


def look_up(key):
    try:
        return {}[key]
    except KeyError:
        return None


def events_of(what, function, *args, **options):
    events = []
    with sot.breakpoint_on(what, action=events.append, **options) as handle:
        sot.trace(function)(*args)
    assert handle.hits == len(events)
    return events


def test_an_event_has_the_reason_place_stack_instruction_and_graph():
    (event,) = events_of(sot.DataDependencyBreak, outer, X)
    assert type(event.reason) is sot.DataDependencyControlFlowBreak
    assert (event.place.file, event.place.line) == (__file__, line_of(inner, "if peak"))
    assert [frame.place.function for frame in event.stack] == ["outer", "inner"]
    assert event.stack[0].locals["x"] is X
    assert event.locals["peak"] == 2
    assert event.instruction.opname.startswith(("POP_JUMP", "TO_BOOL", "COMPARE_OP"))
    assert len(event.graph.ops) == 3


@pytest.mark.parametrize(
    ("what", "fires"),
    [
        (sot.BreakGraphReasonBase, 1),
        (sot.BreakGraphError, 1),
        (sot.SotErrorBase, 1),
        (sot.BreakGraphInlineCallBreak, 1),
        ("DataDependencyBreak", 1),
        (sot.DataDependencyOperationBreak, 0),
        (sot.FallbackError, 0),
        (Exception, 0),
    ],
)
def test_a_break_fires_once_for_the_classes_above_it(what, fires):
    assert len(events_of(what, outer, X)) == fires


@pytest.mark.parametrize(
    ("what", "fires"),
    [
        (KeyError, 1),
        (BaseException, 1),
        ("LookupError", 1),
        ("SotCapturedKeyError", 1),
        (sot.SotCapturedLookupError, 1),
        (sot.SotErrorBase, 1),
        (IndexError, 0),
        (sot.BreakGraphError, 0),
    ],
)
def test_an_exception_fires_once_for_the_classes_above_it(what, fires):
    events = events_of(what, look_up, "k")
    assert [type(event.exception) for event in events] == [sot.SotCapturedKeyError] * fires
    assert all(event.exception.original.args == ("k",) for event in events)


class ShelfEmptyError(LookupError):
    pass


def test_an_exception_on_its_way_out_fires_once():
    @contextlib.contextmanager
    def managed():
        try:
            yield
        finally:
            pass

    def fail(_):
        raise ShelfEmptyError

    def function():
        try:
            with managed():
                try:
                    sorted([1, 2], key=fail)
                except LookupError as error:
                    raise error
        except LookupError:
            return

    (event,) = events_of("ShelfEmptyError", function)
    assert event.place.function == "fail"


def test_a_library_exception_is_found_by_its_public_name():
    def parse():
        with contextlib.suppress(ValueError):
            json.loads("{")

    (event,) = events_of("json.JSONDecodeError", parse)
    assert event.place.line == line_of(parse, "json.loads")
    assert event.locals == {}


def test_when_filters_the_hits():
    events = events_of(
        KeyError, lambda: [look_up(k) for k in "abc"], when=lambda e: e.locals["key"] == "b"
    )
    assert [event.exception.args for event in events] == [("b",)]


def test_a_breakpoint_set_after_the_first_calls_fires_and_can_be_removed():
    traced, events = sot.trace(outer), []
    traced(X), traced(X)
    handle = sot.breakpoint_on(sot.DataDependencyBreak, action=events.append)
    assert sot.BreakpointManager.list() == sot.BreakpointManager().list() == [handle]
    traced(X), traced(X)
    handle.remove(), handle.remove()
    traced(X)
    assert (handle.hits, len(events), ACTIVE) == (2, 2, [])
    (hit,) = sot.report(traced).breakpoints
    assert (hit.breakpoint, hit.count, hit.function) == ("DataDependencyBreak", 2, "inner")


@pytest.mark.parametrize("what", [sot.DataDependencyBreak, KeyError, sot.FallbackError, "line"])
def test_the_traced_code_cannot_swallow_an_actions_exception(what):
    steps = []

    def function(x):
        try:
            with contextlib.suppress(BaseException):
                inner(x), look_up("k"), sot.psdb.fallback()
            steps.append("went on")
        except:  # noqa: E722
            steps.append("caught")
        finally:
            steps.append("finally")

    what = (__file__, line_of(inner, "peak =")) if what == "line" else what
    with sot.breakpoint_on(what, action=lambda event: 1 / 0), pytest.raises(ZeroDivisionError):
        sot.trace(function)(X)
    assert steps == ["finally"]


def test_traced_code_in_an_action_neither_joins_the_run_nor_fires():
    other, traced = sot.trace(look_up), sot.trace(outer)
    with sot.breakpoint_on(sot.SotErrorBase, action=lambda event: other("k")) as handle:
        traced(X)
    assert handle.hits == 1
    assert (sot.report(traced).exceptions, len(sot.report(other).exceptions)) == ([], 1)


def wander(choices):
    total = 0
    for choice in choices:
        if choice == 0:
            continue
        try:
            total += 6 // (choice - 1)
        except ZeroDivisionError:
            total = -total
        while total > 4:
            total -= 3
    yield total


@pytest.mark.parametrize("seed", range(10))
def test_line_breakpoints_fire_where_python_reports_lines(seed):
    choices, native, seen = random.Random(seed).choices(range(4), k=8), [], []

    def on_line(frame, kind, arg):
        if kind == "line" and frame.f_code is wander.__code__:
            native.append((frame.f_lineno, frame.f_locals.get("total")))
        return on_line

    def function():
        return list(wander(choices))

    previous = sys.gettrace()
    sys.settrace(on_line)
    expected = function()
    sys.settrace(previous)
    plain, traced = sot.trace(function), sot.trace(function)
    plain()
    for line in {line for line, _ in native}:
        sot.breakpoint_on(
            f"test_breakpoints.py:{line}",
            lambda e: seen.append((e.place.line, e.locals.get("total"))),
        )
    assert traced() == expected
    assert seen == native
    assert sot.report(traced).instructions == pytest.approx(sot.report(plain).instructions, rel=0.1)


def test_a_breakpoint_on_a_def_line_stops_on_entry():
    (event,) = events_of((__file__, line_of(inner, "def ")), outer, X)
    assert list(event.locals) == ["y"]


def test_breakpoints_fire_under_explain_too():
    events = []
    with sot.breakpoint_on(sot.DataDependencyBreak, events.append):
        sot.explain(outer)(X)
    assert [event.place.function for event in events] == ["inner"]  # once for both paths
    assert sot.report().breakpoints == []
    sot.breakpoint_on(sot.DataDependencyBreak, lambda event: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sot.explain(outer)(X)


def test_hits_from_threads_are_all_counted():
    traced = sot.trace(look_up)
    threads = [threading.Thread(target=lambda: [traced(n) for n in range(50)]) for _ in range(4)]
    with sot.breakpoint_on(KeyError, action=lambda event: None) as handle:
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    report = sot.report(traced)
    assert handle.hits == report.calls == report.exceptions[0].count == 200


def test_a_fault_in_a_handler_fires_and_leaves_the_report_incomplete(monkeypatch):
    from sot.simulator.program import HANDLERS

    monkeypatch.setitem(HANDLERS, "BUILD_SET", lambda *step: [][0])
    traced, events = sot.trace(eval("lambda a: {a}")), []
    with sot.breakpoint_on(sot.InnerError, events.append), pytest.raises(sot.InnerError) as caught:
        traced(1)
    assert [event.exception for event in events] == [caught.value]
    assert not sot.report(traced).complete


@pytest.mark.parametrize(
    ("what", "error", "text"),
    [
        ("DataDependancyBreak", ValueError, "the nearest are DataDependencyBreak"),
        ("keyerror", ValueError, "the nearest are KeyError"),
        ("zzzz", ValueError, "the reasons are BreakGraphReasonBase"),
        ("model.py", ValueError, "needs a line"),
        ("no_such_module.py:3", ValueError, "no file or loaded module is named"),
        ((__file__, 7), ValueError, "no code on line 7; the nearest is on line 8"),
        (int, TypeError, "not on <class 'int'>"),
        (KeyError(), TypeError, r"not on KeyError\(\)"),
    ],
)
def test_bad_input_is_explained(what, error, text):
    with pytest.raises(error, match=text):
        sot.breakpoint_on(what)
    assert ACTIVE == []


def test_sot_break_on_is_followed(monkeypatch, capsys):
    monkeypatch.setenv("SOT_BREAK_ON", "KeyErorr")
    with pytest.raises(ValueError, match=r"SOT_BREAK_ON: .* nearest are KeyError"):
        sot.trace(look_up)("k")
    monkeypatch.setenv("SOT_BREAK_ON", "SideEffectBreak, KeyError")
    sot.trace(look_up)("k")
    assert "breakpoint: KeyError: k" in capsys.readouterr().err
    assert [handle.hits for handle in sot.BreakpointManager.list()] == [0, 1]
