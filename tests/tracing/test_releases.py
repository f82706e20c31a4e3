"""The table of PyTorch's releases names only what exists, and has a row for any release."""

import pytest

from sot.targets import target_named
from sot.targets.dynamo.releases import RELEASES, row_for


@pytest.mark.parametrize("number", RELEASES)
def test_a_release_switches_off_only_rules_that_exist(number):
    assert RELEASES[number].rules_off <= {rule.name for rule in target_named("dynamo").rules}


def test_a_release_without_a_row_gets_the_nearest():
    assert row_for((1, 0)) is RELEASES[min(RELEASES)]
    assert row_for((99, 0)) is RELEASES[max(RELEASES)]
    assert all(row_for(number) is row for number, row in RELEASES.items())
