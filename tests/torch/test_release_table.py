"""The table of releases, against the installed one and against the rules."""

import pytest

import sot
from benchmarks.releases import examples
from benchmarks.releases.examples import TARGET, Example
from sot.targets.dynamo import releases, settings
from sot.targets.dynamo.releases import BREAKS, CHECKED, TABLE, UNKNOWN, row_for

EXAMPLES = examples.all_examples()
UPDATE = "run `python -m benchmarks.releases.update`"


def found_by_sot(example, **options):
    sot.reset()
    examples.run(example, lambda f: sot.trace(f, target="dynamo", **options))
    return sot.report().breaks


@pytest.mark.parametrize("part", releases.PARTS)
def test_the_table_says_what_the_installed_release_does(part):
    if settings.release() not in CHECKED:
        pytest.skip("the table has no row for this release")
    column = CHECKED.index(settings.release())
    wrong = [
        name
        for name, marks in TABLE[part].items()
        if marks[column] != UNKNOWN
        and name in EXAMPLES[part]
        and examples.breaks(EXAMPLES[part][name]) != (marks[column] == BREAKS)
    ]
    assert not wrong, UPDATE


def test_the_probes_run_without_the_compiler():
    """Or their own errors would count as breaks."""
    for example in EXAMPLES["callees"].values():
        assert examples.run(example, lambda f: f).shape == (4, 4)


@pytest.mark.parametrize(
    "rule",
    [rule for rule in TARGET.rules if rule.name in row_for(settings.release()).rules_off],
    ids=lambda rule: rule.name,
)
def test_a_rule_of_other_releases_is_applied_only_there(rule, monkeypatch):
    before, after = Example(rule.before, rule.needs), Example(rule.after, rule.needs)
    assert rule.name not in {found.rule for found in found_by_sot(before)}
    there = next(number for number in CHECKED if rule.name not in row_for(number).rules_off)
    monkeypatch.setattr(settings, "release", lambda: there)
    assert rule.name in {found.rule for found in found_by_sot(before) if not found.hidden}
    assert not found_by_sot(after)


@pytest.mark.parametrize("number", [CHECKED[0], (2, 10), CHECKED[-1]], ids=str)
def test_callees_are_judged_as_the_release_has_them(number, monkeypatch):
    monkeypatch.setattr(settings, "release", lambda: number)
    row = row_for(number)
    names = (row.traced | row.untraced) & EXAMPLES["callees"].keys()
    breaking = {name for name in names if found_by_sot(EXAMPLES["callees"][name])}
    assert breaking == names & row.untraced


@pytest.mark.parametrize(("number", "is_clean"), [((2, 8), False), ((2, 13), True)])
@pytest.mark.parametrize("body", ["x * x.max().item()", "x[x > 0].sum()"])
def test_fullgraph_is_clean_only_where_it_captures(number, is_clean, body, monkeypatch):
    monkeypatch.setattr(settings, "release", lambda: number)
    assert bool(found_by_sot(Example(f"def f(x):\n    return {body}"), fullgraph=True)) != is_clean


def test_a_break_in_a_generator_is_kept_behind_the_one_that_an_old_release_names(monkeypatch):
    monkeypatch.setattr(settings, "release", lambda: (2, 10))
    outer, inner = found_by_sot(EXAMPLES["rules"][releases.GENERATOR_RULE])
    assert (inner.rule, inner.hidden) == ("array-to-python", True)
    assert inner.hidden_by.endswith(f":{outer.line}") and not outer.hidden
