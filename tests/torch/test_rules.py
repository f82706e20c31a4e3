"""Every rule's example and advice, put to the real compiler."""

import linecache
import random

import numpy as np
import pytest
import torch

import sot
from benchmarks.corpus import cases
from benchmarks.corpus.oracles import oracle_torch
from benchmarks.corpus.scorers import score
from sot.targets import target_named
from sot.targets.dynamo import releases, settings

TARGET = target_named("dynamo")
RULES_OFF = releases.row_for(settings.release()).rules_off
RULES = [r for r in TARGET.rules if r.breaks and not r.needs_gpu and r.name not in RULES_OFF]
ON_NUMPY = [rule.on_numpy for rule in RULES if rule.on_numpy]
each_rule = pytest.mark.parametrize(
    "rule", RULES + ON_NUMPY, ids=lambda rule: rule.name + "-numpy" * (rule in ON_NUMPY)
)
pytestmark = pytest.mark.filterwarnings("ignore")


def run(rule, form, wrap):
    """Run an example afresh, with `wrap(f)` in place of its `f`."""
    source, file = TARGET.script(getattr(rule, form)) + "\n", f"/examples/{rule.name}-{form}.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)
    x = torch.randn(4, 4)
    names = {"__name__": "example"}
    exec(compile(source, file, "exec"), names)
    names["f"] = wrap(names["f"])
    with torch._dynamo.config.patch({rule.needs: True} if rule.needs else {}):
        return names.get("main", names["f"])(x)


def found_by_sot(rule, form):
    sot.reset()
    run(rule, form, lambda f: sot.trace(f, target="dynamo"))
    assert sot.report().complete, sot.report()
    return sot.report().breaks


def found_by_dynamo(rule, form):
    torch._dynamo.reset()
    with oracle_torch.recording() as reports:
        result = run(rule, form, lambda f: torch.compile(f, backend="eager"))
    stacks = [found["stack"] for found in reports.values()]
    own = [[line for file, line in stack if file.startswith("/examples/")] for stack in stacks]
    return {lines[-1] if lines else 0 for lines in own}, result


def assert_agree(rule, got, wanted):
    if isinstance(wanted, tuple):
        for pair in zip(got, wanted, strict=True):
            assert_agree(rule, *pair)
    elif not isinstance(wanted, torch.Tensor):
        assert np.array_equal(got, wanted)
    elif rule.same_numbers:
        torch.testing.assert_close(got, wanted)
    else:
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)


@each_rule
def test_the_example_breaks_where_sot_says(rule):
    shown = [found for found in found_by_sot(rule, "before") if not found.hidden]
    predicted = {found.line for found in shown if found.rule == rule.name}
    assert predicted
    if rule.raises:
        assert all(found.raises for found in shown if found.rule == rule.name)
        with pytest.raises(Exception):  # noqa: B017 - it ran under `trace`, so this is Dynamo's
            found_by_dynamo(rule, "before")
        return
    assert predicted & found_by_dynamo(rule, "before")[0]


@each_rule
def test_following_the_advice_removes_the_break_and_keeps_the_result(rule):
    assert not found_by_sot(rule, "after")
    lines, result = found_by_dynamo(rule, "after")
    assert not lines
    assert_agree(rule, result, run(rule, "before", lambda f: f))


@pytest.mark.parametrize("rule", [r for r in RULES if r.lifted_by], ids=lambda rule: rule.name)
def test_the_setting_that_a_rule_names_lifts_it(rule):
    with torch._dynamo.config.patch({rule.lifted_by: True}):
        assert not found_by_sot(rule, "before")
        assert not found_by_dynamo(rule, "before")[0]


@pytest.mark.parametrize("rule", ON_NUMPY, ids=lambda rule: rule.name)
def test_advice_on_numpy_arrays_does_not_send_you_to_torch(rule):
    (advice,) = {found.help for found in found_by_sot(rule, "before") if found.rule == rule.name}
    assert advice == rule.advice and "torch" not in advice


def test_advice_that_changes_the_numbers_says_so():
    assert all(rule.changes for rule in RULES if not rule.same_numbers)


def test_rules_have_different_names():
    assert len({rule.name for rule in TARGET.rules}) == len(TARGET.rules)


def test_the_corpus_scores_as_the_readme_claims():
    total = score.tally(cases.files("torch"), explain=False)
    assert not total["crashed"] and not total["incomplete"]
    if settings.release() != (2, 13):
        pytest.skip("the markers are those of torch 2.13")
    assert score.reaches(total, 0.99), total
    assert total["same_class"] >= 0.97 * total["right"]
