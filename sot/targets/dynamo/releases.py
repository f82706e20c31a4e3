"""How the releases of PyTorch differ: one row for each against which the rules were checked."""

from __future__ import annotations

from attrs import frozen

from sot.targets.rule import words


@frozen(kw_only=True)
class Release:
    """What one release of Dynamo does differently. Rules ask it by name, and compare no numbers."""

    rules_off: frozenset[str] = frozenset()
    """The names of the rules that do not hold."""
    traced: frozenset[str] = frozenset()
    """The callees that rules are on, but that it traces."""
    enters_given_managers: bool = False
    """Whether a `with` can use a manager, written in Python, that was made outside the graph."""
    picks_by_key: bool = False
    """Whether `min` and `max` with a `key` look at the keys, as of `len`, and not at the items."""


RELEASES = {
    (2, 13): Release(),
    (2, 14): Release(
        rules_off=frozenset(words("builtin-pow")),
        traced=frozenset(
            words("""
                _contextvars.ContextVar.get collections.Counter.most_common collections.deque.rotate
                itertools.combinations_with_replacement object random.Random.sample
                random.Random.shuffle _random.Random.random torch.combinations
            """)
        ),
        enters_given_managers=True,
        picks_by_key=True,
    ),
}


def row_for(number: tuple[int, int]) -> Release:
    """A release that has no row gets that of the last one before it, or else the first."""
    return RELEASES[max((known for known in RELEASES if known <= number), default=min(RELEASES))]
