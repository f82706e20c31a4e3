"""The budget must end at one place, whatever steps a target or `explain` adds."""

import numpy as np

import sot


def loop(x):
    total = 0
    for i in range(1000):
        total = (total + i) % 7
    return x * total


def count(run, x, **options):
    if run is sot.explain:
        return sot.explain(loop, **options)(x).instructions
    traced = sot.trace(loop, **options)
    traced(x)
    return sot.report(traced).instructions


def assert_counts_as_under_dynamo(x, target):
    expected = count(sot.trace, np.ones(2), target="dynamo")
    assert expected > 5000
    assert count(sot.trace, x, target=target) == count(sot.explain, x, target=target) == expected
