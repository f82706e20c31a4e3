import logging

import numpy as np
import pytest

import sot
from sot import psdb
from sot.collect.breakpoints import ACTIVE
from sot.collect.log import LOG

X = np.ones(2)


def test_each_helper_is_harmless_outside_traced_code(capsys):
    @psdb.check_no_breakgraph
    @psdb.check_no_fallback
    def function(x):
        psdb.breakgraph(), psdb.fallback(), psdb.breakpoint(), psdb.assert_true(x)
        psdb.print("a", x, sep="-")
        return psdb.in_sot()

    assert function(1) is False
    assert capsys.readouterr() == ("a-1\n", "")
    assert sot.report().calls == 0


def test_breakgraph_cuts_the_graph_on_its_line():
    @sot.trace
    def function(x):
        x = x + 1
        psdb.breakgraph()
        return x * 2

    assert function(X).tolist() == [4, 4]
    report = sot.report(function)
    assert (report.graphs, report.by_reason) == (2, {"PsdbBreakReason": 1})
    assert report.breaks[0].source.strip() == "psdb.breakgraph()"


def test_fallback_stops_the_recording_and_the_call_finishes():
    @sot.trace
    def function(x):
        psdb.fallback()
        return float(x.sum())

    assert function(X) == 2
    report = sot.report(function)
    assert (report.complete, report.breaks) == (False, [])
    assert report.fallbacks[0].source.strip() == "psdb.fallback()"


def test_print_and_assert_true_do_not_break_and_in_sot_holds_on_every_call(capsys):
    @sot.trace
    def function(x):
        psdb.print(x)
        psdb.assert_true(x.sum() > 0)
        return psdb.in_sot()

    assert [function(X), function(X), function(X)] == [True] * 3
    assert capsys.readouterr().out == "[1. 1.]\n" * 3
    assert sot.report(function).clean
    with pytest.raises(AssertionError, match="assert_true failed"):
        function(-X)


@pytest.mark.parametrize(
    ("check", "cause", "error"),
    [
        (psdb.check_no_breakgraph, psdb.breakgraph, sot.BreakGraphError),
        (psdb.check_no_fallback, psdb.fallback, sot.FallbackError),
    ],
)
def test_checks_cover_their_function_only_and_cannot_be_swallowed(check, cause, error):
    def body(inside):
        if inside:
            cause()
        return 7

    def caller(inside):
        try:
            return check(body)(inside), cause()
        except Exception:
            return "swallowed"

    assert sot.trace(caller)(False) == (7, None)
    for traced in (sot.trace(caller), sot.trace(check(body)), check(sot.trace(body))):
        for _ in range(2):
            with pytest.raises(error, match=r"psdb\.\w+\(\)"):
                traced(True)


def test_a_check_refuses_a_function_that_it_could_not_cover():
    with pytest.raises(TypeError, match="body runs when it is called"):
        psdb.check_no_breakgraph(lambda: (yield))


@pytest.fixture
def log_of(monkeypatch, caplog):
    class Loud:
        def __repr__(self):
            raise AssertionError("the log ran the user's code")

    def helper(x, loud):
        return x * 2 if x.sum() > 0 else loud

    def run(level):
        monkeypatch.setenv("SOT_LOG_LEVEL", level)
        loud = Loud()
        sot.trace(lambda x: helper(x, loud))(X)
        return [(r.levelno, r.getMessage()) for r in caplog.records if r.name == "sot"]

    yield run
    monkeypatch.delenv("SOT_LOG_LEVEL")
    LOG.follow()
    assert ACTIVE == []


@pytest.mark.parametrize("level", range(4))
def test_each_log_level_adds_to_the_one_below(log_of, level):
    records = log_of(str(level))
    wanted = [
        (logging.INFO, "DataDependencyControlFlowBreak"),
        (logging.DEBUG, "enter log_of.<locals>.helper"),
        (5, "<ndarray float64[2]>, <Loud>]"),
    ]
    found = [any(n == number and part in text for n, text in records) for number, part in wanted]
    assert found == [level >= 1, level >= 2, level >= 3]
    assert bool(ACTIVE) == (level == 3)


def test_a_bad_log_level_is_named(log_of):
    with pytest.raises(ValueError, match="SOT_LOG_LEVEL must be 0, 1, 2 or 3, not 'loud'"):
        log_of("loud")
