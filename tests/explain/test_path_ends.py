"""What a path leaves behind when it ends: a true report, and no hold on the user's objects."""

import gc
import weakref

import numpy as np
import pytest

import sot


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


class Holder:
    def __init__(self):
        self.weight = np.ones(3)
        self.table = {"weight": self.weight}
        self.items = iter([self.weight])


def reads(holder, x):
    return x * holder.weight + holder.table["weight"]


def writes(holder, x):
    holder.last = x
    holder.table["x"] = [x, next(holder.items)]
    Holder.latest = x


def branches(holder, x):
    while x.sum() > 1:
        x = x / holder.weight
    print(x)


def raises(holder, x):
    return holder.weight @ np.ones(4)


@pytest.mark.parametrize("function", [reads, writes, branches, raises])
def test_explain_lets_go_of_its_arguments_with_no_collection(function, no_collector):
    holder, x = Holder(), np.ones(3)
    alive = [weakref.ref(value) for value in (holder, holder.weight, x)]
    report = sot.explain(function)(holder, x)
    del holder, x
    assert report.instructions
    assert [ref() for ref in alive] == [None] * 3


@pytest.mark.parametrize(
    "function", [lambda x: x @ np.ones(4), lambda x: x.reshape(2), lambda x: np.dot(x, np.ones(4))]
)
def test_explain_names_the_op_that_raised_as_trace_does(function):
    traced = sot.trace(function)
    with pytest.raises(ValueError, match=r"size|shapes"):
        traced(np.ones(3))
    real = sot.report(traced).exceptions[0].op
    assert real
    assert sot.explain(function)(np.ones(3)).exceptions[0].op == real
