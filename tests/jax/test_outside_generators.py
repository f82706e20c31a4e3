"""A generator that was made outside the call runs natively, so no report on its use is clean."""

import itertools

import numpy as np
import pytest

import sot


def numbers():
    yield from (1, 2)


def loop(x, items):
    for _ in items:
        x = x + 1
    return x


def delegate(items):
    yield from items


USES = {
    "for": loop,
    "unpack": lambda x, items: [x for _, _ in [items]],
    "yield from": lambda x, items: loop(x, delegate(items)),
    "enumerate": lambda x, items: loop(x, enumerate(items)),
    "zip": lambda x, items: loop(x, zip([1, 2], items, strict=True)),
}


@pytest.mark.parametrize("wrap", [iter, enumerate, itertools.chain])
@pytest.mark.parametrize("use", USES)
def test_a_loop_over_one_is_incomplete(use, wrap):
    items = wrap(numbers())
    traced = sot.trace(lambda x: USES[use](x, items), target="jax")
    traced(np.ones(2))
    assert any("begun outside" in found.message for found in sot.report(traced).fallbacks)


@pytest.mark.parametrize("use", USES)
def test_a_report_is_complete_if_the_generator_is_the_calls_own(use):
    traced = sot.trace(lambda x: USES[use](x, numbers()), target="jax")
    traced(np.ones(2))
    assert sot.report(traced).complete
