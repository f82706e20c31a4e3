"""Every rule's example and advice, put to the real Paddle SOT."""

import linecache
import random

import numpy as np
import paddle
import pytest
from paddle.jit.sot import symbolic_translate
from paddle.jit.sot.utils.exceptions import InnerError

import sot
from benchmarks.corpus import cases
from benchmarks.corpus.scorers import score
from sot.targets import target_named

TARGET = target_named("paddle")
each_rule = pytest.mark.parametrize("rule", TARGET.rules, ids=lambda rule: rule.name)
pytestmark = pytest.mark.filterwarnings("ignore")


def run(rule, form, wrap):
    """Run an example afresh, with `wrap(f)` in place of its `f`."""
    source, file = TARGET.script(getattr(rule, form)) + "\n", f"/examples/{rule.name}-{form}.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    for seed in (paddle.seed, np.random.seed, random.seed):
        seed(0)
    x = paddle.randn([4, 4])
    names = {"__name__": "example"}
    exec(compile(source, file, "exec"), names)
    names["f"] = wrap(names["f"])
    return names.get("main", names["f"])(x)


def found_by_sot(rule, form):
    sot.reset()
    run(rule, form, lambda f: sot.trace(f, target="paddle"))
    assert sot.report().complete, sot.report()
    return sot.report().breaks


def found_by_paddle(oracle, rule, form):
    """The class of the first break on each line."""
    found = {}

    def observed(f):
        def call(*args):
            for item in oracle.real_breaks(f, args):
                lines = [line for file, line in item["stack"] if file.startswith("/examples/")]
                found.setdefault(lines[-1] if lines else 0, item["reason"])
            return f(*args)

        return call

    run(rule, form, observed)
    return found


def assert_agree(rule, got, wanted):
    if isinstance(wanted, tuple):
        for pair in zip(got, wanted, strict=True):
            assert_agree(rule, *pair)
    elif not isinstance(wanted, paddle.Tensor):
        assert got == wanted
    else:
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if rule.same_numbers:
            np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-5, atol=1e-6)


@each_rule
def test_the_example_breaks_where_and_why_sot_says(oracle, rule):
    shown = [found for found in found_by_sot(rule, "before") if not found.hidden]
    predicted = {found.line for found in shown if found.rule == rule.name}
    assert predicted
    if rule.raises:
        with pytest.raises((AssertionError, InnerError)):
            found_by_paddle(oracle, rule, "before")
        return
    real = found_by_paddle(oracle, rule, "before")
    assert {real.get(line) for line in predicted} == {rule.reason.__name__}
    assert {found.line for found in shown} == real.keys() - {0}


@each_rule
def test_following_the_advice_removes_the_break_and_keeps_the_result(oracle, rule):
    assert not found_by_sot(rule, "after")
    assert not found_by_paddle(oracle, rule, "after")
    oracle.OpcodeExecutorCache().clear()
    assert_agree(rule, run(rule, "after", symbolic_translate), run(rule, "before", lambda f: f))


def test_advice_that_changes_the_numbers_says_so():
    assert all(rule.changes for rule in TARGET.rules if not rule.same_numbers)


def test_rules_have_different_names():
    assert len({rule.name for rule in TARGET.rules}) == len(TARGET.rules)


@pytest.mark.parametrize("explain", [False, True], ids=["trace", "explain"])
def test_the_corpus_scores_as_the_readme_claims(explain):
    total = score.tally(cases.files("paddle"), explain)
    assert not total["crashed"] and not total["incomplete"]
    assert score.reaches(total, 0.99), total
    assert total["same_class"] >= 0.97 * total["right"]
