"""Branches on unknowns: which arm one path takes at each, and which paths are still to follow."""

from __future__ import annotations

import random
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

from sot.decode import flow
from sot.engine.sites import user_place
from sot.graph.places import Site
from sot.records.places import Place
from sot.simulator import Frame

Forced = dict[Site, int]
_TURNS = 2
"""How often a `while` loop goes round, and how deep a recursion goes."""
_MAX_HITS = 1000
"""Past this, a branch is taken to be what keeps some other kind of loop going."""


class Decision(NamedTuple):
    arm: int
    """For a test, whether it is true; for an index, which kind of item it picks."""
    arms: tuple[str, ...]
    """Each arm in words, with `{}` for the source."""
    place: Place
    origin: Site | None


class _Shape(NamedTuple):
    """What the code around a truth test says of its two outcomes, false and true."""

    only_raises: tuple[bool, ...] = (False, False)
    leaves_loop: int | None = None


def _shape_at(frame: Frame) -> _Shape:
    key = (_Shape, frame.at)
    if key not in frame.program.derived:
        frame.program.derived[key] = _find_shape(frame)
    shape: _Shape = frame.program.derived[key]
    return shape


def _find_shape(frame: Frame) -> _Shape:
    listing = frame.program.listing
    branch = flow.branch_at(listing, frame.at)
    if branch is None:
        return _Shape()
    arms = [list(flow.reachable(listing, start)) for start in branch[1][1::-1]]
    ends = ("RETURN_VALUE", "YIELD_VALUE")
    repeats = [any(at == branch[2] for _, _, at in arm) for arm in arms]
    only_raises = tuple(
        not again and not any(op in ends for op, _, _ in arm)
        for arm, again in zip(arms, repeats, strict=True)
    )
    # A `while` loop comes back to the test without asking an iterator, whatever is around it.
    spins = [_comes_back(frame, start, branch[2]) for start in branch[1][1::-1]]
    leaves = spins.index(False) if spins.count(True) == 1 else None
    return _Shape(only_raises, None if leaves is None or only_raises[leaves] else leaves)


def _is_in_while(frame: Frame) -> bool:
    key = (_is_in_while, frame.at)
    if key not in frame.program.derived:
        frame.program.derived[key] = _comes_back(frame, frame.at, frame.at, leaves_first=True)
    return bool(frame.program.derived[key])


def _comes_back(frame: Frame, start: int, test: int, leaves_first: bool = False) -> bool:
    pending, seen = [start], set()
    while pending:
        start = pending.pop()
        if start in seen:
            continue
        seen.add(start)
        for op, arg, at in frame.program.listing.block(start):
            leaves_first &= at == test
            if at == test and not leaves_first:
                return True
            if op == "FOR_ITER" and at < test < arg:
                break
            if op in flow.BRANCHES:
                pending += arg[:2]
            elif op in ("JUMP", "FOR_ITER", "SEND"):
                pending.append(arg)
        leaves_first = False
    return False


class Forks:
    """The paths still to follow, each as the arms forced on it. Iterating takes up to `limit`.

    Each arm of a branch gets one path, when that branch is first met, so the paths grow with the
    number of branches and not with their combinations.
    """

    def __init__(self, limit: int) -> None:
        self.pending: deque[Forced] = deque([{}])
        self.flipped: dict[Site, Decision] = {}
        self._limit = limit

    def __iter__(self) -> Iterator[Forced]:
        for _ in range(self._limit):
            if not self.pending:
                return
            yield self.pending.popleft()

    def branch_from(self, choices: Choices) -> None:
        for site, decision in choices.made.items():
            if site not in self.flipped:
                self.flipped[site] = decision
                others = (arm for arm in range(len(decision.arms)) if arm != decision.arm)
                self.pending += ({**choices.forced, site: arm} for arm in others)


class Choices:
    """The decisions of one path. Where no arm is forced it takes the likely one, and ends loops."""

    def __init__(self, forced: Forced) -> None:
        self.forced = forced
        self.made: dict[Site, Decision] = {}
        """In the order in which the path first met each site."""
        self.fails_assertion = False
        """Whether an AssertionError may be this path's own doing: its message can hold a break."""
        self._hits: Counter[Site] = Counter()
        self._coin = random.Random(0)
        self.turns: dict[Site, tuple[Frame, int]] = {}

    def test(self, frame: Frame, likely: bool, origin: Site | None, explores: bool) -> bool:
        """The truth of an unknown. With `explores`, another path will take the other arm."""
        site, shape = (frame.code, frame.at), _shape_at(frame)
        arm = int(likely) ^ (shape.only_raises[likely] and not shape.only_raises[not likely])
        assertion = flow.assertion_at(frame.program.listing, frame.at)
        if explores and (assertion != "constant" or not any(shape.only_raises)):
            arm = self.pick(frame, arm, ("{} is false", "{} is true"), origin)
            self.fails_assertion |= bool(assertion)
        self._hits[site] += 1
        if shape.leaves_loop is not None:
            last, turns = self.turns.get(site, (frame, 0))
            turns = turns + 1 if last is frame else 1
            self.turns[site] = frame, turns % _TURNS
            if turns >= _TURNS:
                return bool(shape.leaves_loop)
        return bool(arm) ^ (not shape.only_raises[not arm] and self._is_overdue(frame, site))

    def _is_overdue(self, frame: Frame, site: Site) -> bool:
        """Whether to try the other arm, because this one may be what keeps the code going."""
        hits = self._hits[site]
        if hits <= _TURNS:
            return False
        if sum(caller.code is frame.code for caller in frame.callers()) == _TURNS + 1:
            return True
        # It may take a combination of arms to end a loop, so each site tosses a coin.
        is_endless = hits > _MAX_HITS or any(map(_is_in_while, frame.callers()))
        return is_endless and self._coin.random() < 0.5

    def is_loop_test(self, frame: Frame) -> bool:
        return _shape_at(frame).leaves_loop is not None

    def pick(self, frame: Frame, likely: int, arms: tuple[str, ...], origin: Site | None) -> int:
        site = frame.code, frame.at
        if site not in self.made:
            self.made[site] = Decision(
                self.forced.get(site, likely), arms, user_place(frame), origin
            )
        return self.made[site].arm % len(arms)
