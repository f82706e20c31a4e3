"""Users add rules and declare functions traceable; a target is one table."""

import sys
import types
import zlib

import numpy as np
import pytest

import sot
from sot.targets import TARGETS, extending, target_named
from sot.targets.model import CompilerModel
from sot.targets.rule import Target

X = np.full(2, 4.0)


def reports(function, **options):
    traced = sot.trace(function, **options)
    np.testing.assert_array_equal(traced(X), function(X))
    return [sot.report(traced), sot.explain(function, **options)(X)]


def rule(**fields):
    defaults = {"on": "numpy.sort", "message": "`{source}` sorts", "help": "do not"}
    return sot.Rule(name="no-sort", reason=sot.UnsupportedOperationBreak, **defaults | fields)


@pytest.fixture
def target(monkeypatch):
    """A new target with no rules."""
    module = types.ModuleType("new_target")
    recompiling = target_named("dynamo").recompiling
    module.TARGET = Target(
        name="new",
        compiler="new.compile",
        rules=(),
        model=CompilerModel,
        recompiling=recompiling,
    )
    monkeypatch.setitem(sys.modules, "new_target", module)
    monkeypatch.setitem(TARGETS, "new", "new_target")
    return "new"


@pytest.fixture(autouse=True)
def _nothing_stays_declared():
    yield
    extending.DECLARED.clear()


def test_an_added_rule_applies_and_can_be_replaced(target):
    def function(x):
        return np.sort(x)

    assert all(report.clean for report in reports(function, target=target))
    sot.add_rule(rule(), target=target)
    for report in reports(function, target=target):
        assert [(b.rule, b.message) for b in report.breaks] == [("no-sort", "`np.sort(x)` sorts")]
    sot.add_rule(rule(breaks=False), target=target)
    for report in reports(function, target=target):
        assert report.clean and [effect.rule for effect in report.effects] == ["no-sort"]


def test_a_faulty_rule_spoils_the_report_and_not_the_call(target):
    sot.add_rule(rule(when=lambda call: 1 / 0), target=target)
    for report in reports(lambda x: np.sort(x), target=target):
        assert "ZeroDivisionError" in report.fallbacks[0].message


def test_a_declared_function_is_one_op_and_no_break():
    def kernel(x):
        return x / 2 if x.max() > 1 else x

    def function(x):
        return kernel(x) + zlib.crc32(b"")

    assert all(len(report.breaks) == 2 for report in reports(function))
    assert sot.traceable(kernel) is kernel
    sot.traceable(zlib.crc32)
    assert [(report.clean, report.ops) for report in reports(function)] == [(True, 2)] * 2


def test_bad_extensions_are_refused_by_name():
    with pytest.raises(TypeError, match="needs a function, not 3"):
        sot.traceable(3)
    with pytest.raises(ValueError, match="unknown target 'xla'"):
        sot.add_rule(rule(), target="xla")
    with pytest.raises(ValueError, match="'no-sort' may have only the fields"):
        sot.add_rule(rule(message="{shape}"), target="dynamo")
