import random
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from functools import partial

import pytest

from sot.simulator.trees import Walker

ALL = Walker((slice,), (tuple, list, dict))
Pair = namedtuple("Pair", "first second")


def refuse(*args, **kwargs):
    raise AssertionError("the user's code ran")


def overriding(base):
    names = "__iter__ __len__ __getitem__ __getattribute__ __eq__ __bool__ values keys items"
    meta = type("Meta", (type,), {"__eq__": refuse, "__hash__": refuse})
    return meta("Overriding", (base,), dict.fromkeys(names.split(), refuse))


def test_only_the_named_containers_are_opened():
    tree = [1, (2, {"a": 3}), Pair(4, 5), OrderedDict(b=6), {7}]
    assert [*Walker((list, tuple)).leaves(tree)] == [1, 2, {"a": 3}, *tree[2:]]
    assert [*ALL.leaves(tree)] == [1, 2, 3, 4, 5, 6, {7}]
    assert [*Walker(derived=(tuple,), but=(Pair,)).leaves((1, Pair(2, 3)))] == [1, Pair(2, 3)]
    assert [*Walker(derived=(partial,)).leaves(partial(print, 1, end=2))] == [1, 2]
    assert [*ALL.leaves("text")] == ["text"]
    assert [*Walker((list,), scalars=False).leaves([1, ["a", None, ()]])] == [()]


@pytest.mark.parametrize("slots", [False, True])
def test_the_fields_of_a_dataclass_are_read_past_its_methods(slots):
    @dataclass(slots=slots)
    class Record:
        first: int
        second: list
        unset: int
        __getattribute__ = refuse

    record = Record(1, [2], 3)
    del record.unset
    assert [*Walker((list,), dataclasses=True).leaves(record)] == [1, 2]


@pytest.mark.parametrize("base", [tuple, list, dict])
def test_no_overridden_method_runs(base):
    tree = overriding(base)({"a": 1, "b": 2} if base is dict else [1, 2])
    assert [*ALL.leaves([tree])] == [1, 2]
    assert [*ALL.leaves(ALL.map_leaves(str, tree))] == ["1", "2"]


def test_a_container_is_not_opened_inside_itself():
    cycle = [1]
    cycle += [cycle] * 100
    assert [*ALL.leaves([cycle, cycle])] == [1, 1]
    mapped = ALL.map_leaves(str, cycle)
    assert mapped[0] == "1"
    assert mapped[1] is cycle


def test_depth_and_size_are_limited():
    tree = [1, [2, slice(3, [4], 5), [6]]]
    shallow = Walker((list, slice), depth=2)
    assert [*shallow.leaves(tree)] == [1, 2, 3, 5]
    assert [*shallow.leaves(tree, 1)] == [1]
    assert shallow.map_leaves(str, tree) == ["1", ["2", slice("3", [4], "5"), [6]]]
    assert [*Walker((list,), max_items=2).leaves([[1, 2, 3], 4, 5])] == [1, 2, 4]


def test_leaves_are_found_as_they_are_asked_for():
    later = [2]
    found = ALL.leaves([1, later])
    assert next(found) == 1
    later.append(3)
    assert [*found] == [2, 3]


@pytest.mark.parametrize("seed", range(20))
def test_mapping_keeps_the_form_and_visits_the_leaves_in_order(seed):
    rng = random.Random(seed)
    makers = [list, tuple, lambda p: dict(enumerate(p)), lambda p: Pair(*p), lambda p: slice(*p)]

    def grow(depth):
        if not depth or rng.random() < 0.2:
            return rng.random()
        return rng.choice(makers)([grow(depth - 1), grow(depth - 1)])

    tree, visited = grow(5), []
    copy = ALL.map_leaves(lambda leaf: visited.append(leaf) or leaf, tree)
    assert repr(copy) == repr(tree)
    assert visited == [*ALL.leaves(tree)]
