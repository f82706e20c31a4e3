"""The advice and the hidden breaks follow the shape of the code, on every version of Python."""

import contextlib

import numpy as np
import pytest

import sot


def breaks_of(function):
    traced = sot.trace(function)
    traced(np.arange(1.0, 4.0))
    report = sot.report(traced)
    assert report.complete
    return [(b.rule, b.hidden) for b in sorted(report.breaks, key=lambda b: b.line)]


def straight(x):
    print()
    return x[x > 1]


def in_a_loop(x):
    for _ in range(2):
        print()
    return x[x > 1]


def in_a_try(x):
    try:
        print()
    finally:
        x = x + 1
    return x[x > 1]


def in_a_python_with(x):
    with contextlib.suppress(KeyError):
        print()
    return x[x > 1]


def in_a_native_with(x):
    with contextlib.nullcontext():
        print()
    return x[x > 1]


def before_a_callee(x):
    for _ in range(2):
        x = straight(x + 1)
    return x


@pytest.mark.parametrize(
    ("function", "hidden"),
    [
        (straight, False),
        (in_a_loop, True),
        (in_a_try, True),
        (in_a_python_with, True),
        (in_a_native_with, False),
        (before_a_callee, False),
    ],
)
def test_a_break_that_loses_its_frame_hides_the_next(function, hidden):
    assert breaks_of(function) == [("print", False), ("boolean-mask", hidden)]


def selects(x):
    if x.sum() > 0:
        x = x + 1
    return x


def checks(x):
    if x.sum() < 0:
        raise ValueError("negative")
    return x


def repeats(x):
    while x.sum() > 1:
        x = x / 2
    return x


def stops_early(x):
    for _ in range(3):
        if x.sum() < 0:
            break
        x = x / 2
    return x


def selects_in_a_loop(x):
    for _ in range(3):
        if x.sum() > 0:
            x = x + 1
        x = x / 2
    return x


@pytest.mark.parametrize(
    ("function", "rule"),
    [
        (selects, "branch-on-array"),
        (checks, "check-on-array"),
        (repeats, "loop-on-array"),
        (stops_early, "loop-on-array"),
        (selects_in_a_loop, "branch-on-array"),
    ],
)
def test_the_advice_fits_what_the_branch_is_for(function, rule):
    assert {name for name, _ in breaks_of(function)} == {rule}


@pytest.mark.parametrize(
    ("condition", "breaks"),
    [('x.all(), "text"', False), ("x.all()", False), ("not x[0] > 5", True), ("x.all(), x", True)],
)
def test_only_a_plain_assertion_is_traced(condition, breaks):
    names = {}  # compiled here, because pytest rewrites the assertions of this file
    exec(f"def f(x):\n    assert {condition}\n    return x", names)
    assert breaks_of(names["f"]) == [("assert-on-array", False)] * breaks
