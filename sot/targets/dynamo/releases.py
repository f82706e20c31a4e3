"""How the releases of PyTorch differ, as `releases.json` has it.

`benchmarks.releases.update` writes that table, by running examples on each release.
"""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Final, TypedDict

from attrs import frozen

from sot.libraries.torch import release_of

BASELINE = 2, 13
"""The release for which the rules' lists of callees are written."""
BREAKS, TRACES, UNKNOWN = "x", ".", "?"
PARTS: Final = "rules", "lifted", "abilities", "callees"
UNTRACED_RULE, GENERATOR_RULE = "untraced-in-this-release", "generator-that-breaks"
"""These two follow from the callees and from an ability: no one example can decide them."""
FILE = Path(__file__).with_suffix(".json")


class Table(TypedDict):
    """By the name of each example, one mark for each version."""

    versions: list[str]
    rules: dict[str, str]
    lifted: dict[str, str]
    abilities: dict[str, str]
    callees: dict[str, str]


@frozen(kw_only=True)
class Release:
    """What one release of Dynamo does differently. Rules ask it by name, and compare no numbers."""

    rules_off: frozenset[str]
    """The rules whose example it traces. So a rule that the table lacks holds everywhere."""
    unlifted: frozenset[str]
    """The rules whose example still breaks under the setting that they name."""
    traced: frozenset[str]
    """The callees that it traces, unlike the baseline."""
    untraced: frozenset[str]
    """The callees that it breaks on, unlike the baseline."""
    captures_in_fullgraph: bool = False
    """Whether `fullgraph=True` captures numbers and sizes that come from array data."""
    lists_integers: bool = False
    """Whether it captures the `tolist` of an integer tensor, whatever the settings."""
    names_breaks_in_generators: bool = False
    """Whether it names a break in a generator, and not the `with` or `sum` that runs that."""
    makes_parameters: bool = False
    """Whether it traces `nn.Parameter(tensor)`, though no module's `__init__` that has one."""
    stores_at_scalar_index: bool = False
    """Whether it traces `x[index] = value` for a 0-dimensional index of unknown value."""
    delays_rnn_break: bool = False
    """Whether it breaks where an RNN is used, and resumes there, and not where it is fetched."""
    enters_given_managers: bool = False
    """Whether a `with` can use a manager, written in Python, that was made outside the graph."""
    picks_by_key: bool = False
    """Whether `min` and `max` with a `key` look at the keys, as of `len`, and not at the items."""


TABLE: Table = json.loads(FILE.read_bytes())
CHECKED = [release_of(version) or BASELINE for version in TABLE["versions"]]
_BASELINE = CHECKED.index(BASELINE)
VARYING = {name: marks for name, marks in TABLE["callees"].items() if marks.strip(marks[0])}
"""The callees on which the releases disagree, or which only some have under that name."""


@cache
def row_for(number: tuple[int, int]) -> Release:
    """A release that was not checked gets the row of the last one before it, or else the first."""
    column = max((n for n, known in enumerate(CHECKED) if known <= number), default=0)

    def changed_to(mark: str) -> frozenset[str]:
        return frozenset(name for name, m in VARYING.items() if m[column] == mark != m[_BASELINE])

    off = {name for name, marks in TABLE["rules"].items() if marks[column] == TRACES}
    able = {name: marks[column] == TRACES for name, marks in TABLE["abilities"].items()}
    untraced = changed_to(BREAKS)
    idle = {UNTRACED_RULE: not untraced, GENERATOR_RULE: able.get("names_breaks_in_generators")}
    return Release(
        rules_off=frozenset(off.difference(idle).union(filter(idle.get, idle))),
        unlifted=frozenset(name for name, m in TABLE["lifted"].items() if m[column] == BREAKS),
        traced=changed_to(TRACES),
        untraced=untraced,
        **able,
    )


def spelt(numbers: list[tuple[int, int]]) -> str:
    """Checked releases, as in "2.6 to 2.8, 2.14"."""
    runs: list[list[str]] = []
    for previous, number in zip([None, *CHECKED], CHECKED, strict=False):
        if number in numbers:
            runs += [] if previous in numbers else [[]]
            runs[-1][1:] = ["{}.{}".format(*number)]
    return ", ".join(" to ".join(run) for run in runs)


def those_with(rule: str) -> str:
    """The checked releases in which a rule holds; empty if it does in all."""
    holding = [number for number in CHECKED if rule not in row_for(number).rules_off]
    return "" if holding == CHECKED else spelt(holding)
