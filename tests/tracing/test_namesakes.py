"""A rule does not take the user's object for a library's of the same name."""

import contextlib

import numpy as np
import pytest

import sot
from sot.targets.identities import field_names, is_instance, manager_name, own_attributes

ASKED = []


class Nosy(type):
    def __getattribute__(cls, name):
        ASKED.append(name)
        return super().__getattribute__(name)


def namesake(name):
    methods = {"__enter__": lambda self: None, "__exit__": lambda self, *error: None}
    return Nosy(name, (), {"__slots__": (), **methods})()


@pytest.mark.parametrize("name", ["_GeneratorContextManager", "nullcontext", "ufunc", "Logger"])
def test_a_namesake_is_told_apart_and_asked_nothing(name):
    value = namesake(name)
    ASKED.clear()
    assert manager_name(value) == (__name__, name)
    assert not is_instance(value, "numpy", name)
    assert (own_attributes(value), field_names(value), ASKED) == ({}, (), [])


def test_the_real_ones_are_recognised():
    @contextlib.contextmanager
    def scope():
        yield

    assert manager_name(scope()) == (__name__, "scope")
    assert manager_name(contextlib.nullcontext()) == ("contextlib", "nullcontext")
    assert is_instance(np.add, "numpy", "ufunc")


def test_a_break_under_the_users_own_sdpa_kernel_cannot_resume():
    @contextlib.contextmanager
    def sdpa_kernel():
        yield

    @sot.trace
    def step(x):
        with sdpa_kernel():
            print(end="")
        return x + 1

    step(np.ones(2))
    assert any("inside a `with`" in note for note in sot.report(step).breaks[0].notes)


@pytest.mark.parametrize("name", ["_GeneratorContextManager", "redirect_stdout"])
def test_a_namesake_of_a_context_manager_is_like_any_other(name):
    def report_with(manager):
        @sot.trace
        def step(x):
            y = x + 1
            with type(manager)():
                return y + 1

        step(np.ones(2))
        return sot.report(step)

    report = report_with(namesake(name))
    assert report.complete
    assert report.by_reason == report_with(namesake("Plain")).by_reason
