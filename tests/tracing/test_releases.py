"""The table of PyTorch's releases names only what exists, and has a row for any release."""

import sys
import types

import attrs
import pytest

import sot
from benchmarks.releases import probes, update
from sot.libraries.torch import OLDEST, refuse_old_release
from sot.reporting.entries import verdict
from sot.targets import target_named
from sot.targets.dynamo import releases, settings
from sot.targets.dynamo.releases import CHECKED, TABLE, Release, row_for, spelt


@pytest.fixture
def pretend(monkeypatch):
    def installed(version):
        monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(__version__=version))

    return installed


def test_the_table_has_each_release_from_the_oldest_on():
    assert [(2, minor) for minor in range(OLDEST[1], OLDEST[1] + len(CHECKED))] == CHECKED
    marks = [marks for part in releases.PARTS for marks in TABLE[part].values()]
    assert {len(each) for each in marks} == {len(CHECKED)}


def test_the_table_names_only_rules_that_exist():
    assert {*TABLE["rules"], *TABLE["lifted"]} <= {r.name for r in target_named("dynamo").rules}


def test_each_ability_has_a_probe_that_was_run_on_each_release():
    fields = {field.name for field in attrs.fields(Release) if field.type == "bool"}
    assert fields == probes.ABILITIES.keys() == TABLE["abilities"].keys()
    assert releases.UNKNOWN not in "".join(TABLE["abilities"].values())


def test_a_release_without_a_row_gets_the_nearest():
    assert row_for((1, 0)) == row_for(CHECKED[0]) != row_for(CHECKED[-1]) == row_for((99, 0))


def test_a_rule_that_was_not_run_on_a_release_holds_there(monkeypatch):
    monkeypatch.setitem(TABLE["rules"], "print", ".?".ljust(len(CHECKED), "x"))
    off = [number for number in CHECKED if "print" in row_for.__wrapped__(number).rules_off]
    assert off == CHECKED[:1]


def test_updating_nothing_writes_the_same_table():
    assert update.table_of(update.columns_of(TABLE)) == TABLE


def test_runs_of_releases_are_spelt_by_their_ends():
    assert spelt([(2, 6), (2, 7), (2, 8), (2, 10), (2, 13), (2, 14)]) == (
        "2.6 to 2.8, 2.10, 2.13 to 2.14"
    )


@pytest.mark.parametrize("version", ["2.5.1+cpu", "1.13.1", "2.5.0a0+git1234"])
def test_an_older_release_is_refused_by_name(pretend, version):
    pretend(version)
    with pytest.raises(ImportError, match=f"2.6 or later, and torch {version.split('+')[0]} is"):
        refuse_old_release()


@pytest.mark.parametrize(
    ("version", "is_checked"), [("2.6.0", True), ("2.10.1+cu128", True), ("3.0.0a0", False)]
)
def test_the_verdict_names_an_unchecked_release(pretend, monkeypatch, version, is_checked):
    traced = sot.trace(lambda: None)
    traced()
    pretend(version)
    refuse_old_release()
    compiler = settings.compiler(False, set())
    monkeypatch.undo()
    line = verdict(attrs.evolve(sot.report(traced), compilers=(compiler,)))
    doubt = f"checked on {spelt(CHECKED)}, not torch.compile {version}: confirm with `sot verify`"
    assert line.endswith("1 call" if is_checked else doubt)
