"""Code that counts references gets the counts of the plain call."""

import sys
import types

import numpy as np
import pytest

import sot
from tests.simulator.differential import assert_same, attempt, outcome

pytestmark = pytest.mark.usefixtures("default_evaluator")


def resizes(log):
    def alone():
        a = np.arange(4)
        for size in (6, 8, 3, 5):
            a.resize(size)
        a.resize((2, 3), refcheck=True)
        return a + 1

    def aliased():
        a = b = np.arange(4)
        a.resize(6)
        return b

    def viewed():
        a = np.arange(4)
        view = a[1:]
        a.resize(6)
        return view

    def in_an_attribute():
        box = types.SimpleNamespace(a=np.arange(4) * 2)
        box.a.resize(6)
        return box

    def in_a_cell():
        a = np.arange(4)
        a.resize(6)
        return (lambda: a)()

    def by_a_kept_method():
        a = np.arange(4)
        resize = a.resize
        resize(6)
        return a

    def by_the_class():
        a = np.arange(4)
        np.ndarray.resize(a, 6)
        return a

    def grow(a):
        a.resize(6)
        return a

    def passed_on():
        a = np.arange(4)
        return grow(a)

    def temporary():
        return grow(np.arange(4))

    def after_failing():
        a = np.arange(4)
        try:
            a.resize(-1)
        except ValueError:
            a.resize(5)
        return a

    for case in (
        alone, aliased, viewed, in_an_attribute, in_a_cell, by_a_kept_method, by_the_class,
        passed_on, temporary, after_failing,
    ):  # fmt: skip
        attempt(log, case)


def test_resize_works_and_refuses_where_it_does_in_the_plain_call():
    effects = assert_same(resizes)["effects"]
    assert "array" in effects[0] and "ValueError" in effects[1] and "ValueError" in effects[2]


def test_a_buffer_of_an_argument_can_be_resized():
    def grow(box):
        box.a[0] = box.a.sum()
        box.a.resize(box.a.size + 1)
        return box.a.size

    def sizes(function):
        box, seen = types.SimpleNamespace(a=np.ones(2)), []
        for _ in range(4):
            attempt(lambda *values: seen.append(repr(values)), function, box)
        return seen

    assert sizes(sot.trace(grow)) == sizes(grow)


class Counter:
    def method(self, other=None):
        return sys.getrefcount(self)

    def __setitem__(self, log, value):
        log(sys.getrefcount(self))


def counts(log):
    x = np.ones(2) + 1
    log(sys.getrefcount(x), sys.getrefcount(np.ones(2)), sys.getrefcount(x * 2))
    pair = [x, x]
    log(sys.getrefcount(x))
    del pair
    counter = Counter()
    for _ in range(3):
        log(sys.getrefcount(x), counter.method(), Counter().method(other=1))
        Counter()[log] = 0


def test_getrefcount_gives_the_plain_count():
    assert_same(counts)


def test_functions_that_run_natively_get_the_plain_count():
    def main(log):
        for _ in range(200):
            pass
        counter = Counter()
        log(counter.method(), Counter().method(), Counter().method(other=1))
        Counter()[log] = 0
        counter[log] = 0

    assert outcome(sot.trace(main, max_instructions=100)) == outcome(main)


@pytest.mark.parametrize("budget", [10, 10**8])
def test_numpy_never_takes_a_live_array_for_a_temporary(budget):
    def main(log):
        x = np.ones(100_000)  # large enough for NumPy to reuse a temporary's memory
        held = [np.ones(100_000)]
        for _ in range(20):
            results = x + 1, 1 + x, -x, abs(x), x**2, held[0] * 3, x.__add__(1), (x + 1) * 2
        log(x.sum(), held[0].sum(), [result.sum() for result in results])

    assert outcome(sot.trace(main, max_instructions=budget)) == outcome(main)
