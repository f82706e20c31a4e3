"""Code that runs natively finds in its caller's frame what it would find in the plain call."""

import ctypes
import operator
import sys
import warnings
import weakref

import numpy as np
import pytest

import sot
from tests.simulator.differential import assert_same, compiled

block = limit = "a global of the same name"

LIBRARY = """
import inspect, sys, warnings
def main(name, level=1):
    frame = sys._getframe(level)
    return frame.f_locals.get(name, frame.f_globals.get(name))
def by_inspect(name):
    return inspect.stack(0)[1].frame.f_locals[name], inspect.currentframe().f_back.f_locals[name]
def warn(level):
    warnings.warn("deep", stacklevel=level)
"""
look_up = compiled(LIBRARY)
by_inspect, warn = look_up.__globals__["by_inspect"], look_up.__globals__["warn"]
c_locals = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyEval_GetLocals", ctypes.pythonapi))


def test_numpy_reads_the_names_in_a_text_from_the_locals():
    def main(log):
        block, other = np.full((1, 1), 7), np.full((1, 1), 8)
        log(np.bmat("block, other"), np.r_["other; other"], np.c_["other, other"])

        def inner():
            return block, np.bmat("block, block")

        class Body:
            block = np.full((1, 1), 9)
            log(np.bmat("block"))

        exec("log(np.bmat('block'))", globals(), {"block": other, "log": log})
        return inner(), np.bmat("block, other")

    assert "7, 8" in assert_same(main)["ending"]


def test_c_code_sees_exactly_the_bound_variables():
    def main(log):
        limit, gone, shared = 3, 4, 5
        del gone
        log(sorted(operator.call(*[locals])), list(map(eval, ["limit + shared"])))
        log(c_locals() is not None, sorted(ctypes.py_object(locals).value()))
        later = lambda: shared  # noqa: E731
        return later(), limit

    assert_same(main)


@pytest.mark.parametrize("count", [0, 1, 20, 47, 48, 300])
@pytest.mark.parametrize("cells", [False, True])
def test_any_number_of_variables_is_seen(count, cells):
    names = [f"v{n}" for n in range(count)]
    lines = [f"{name} = np.full((1, 1), {n})" for n, name in enumerate(names)]
    lines += [f"lambda: [{', '.join(names)}]"] * cells
    lines += [f"log(np.bmat('{name}'))" for name in names[:2] + names[-2:]] + ["return np.ones(1)"]
    assert_same(compiled("def main(log):\n " + "\n ".join(lines), np=np))


def test_functions_past_the_budget_see_their_callers():
    def inner():
        limit = 2
        for _ in range(200):
            pass
        warn(3)
        return look_up("limit"), look_up("limit", 2), by_inspect("limit"), limit

    def outer():
        limit = 1
        return inner(), limit

    traced, seen = sot.trace(outer, max_instructions=100), []
    for function in outer, traced:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            seen.append((function(), [(w.filename, w.lineno) for w in caught]))
    assert seen[0] == seen[1] and seen[0][0] == ((2, 1, (2, 2), 2), 1)
    assert not sot.report(traced).complete


def test_an_error_from_native_code_keeps_no_variable_alive():
    def main(log):
        big = np.ones(3)
        alive = weakref.ref(big)
        try:
            np.linalg.inv(np.zeros((2, 2)))
        except np.linalg.LinAlgError:
            del big
            log(alive() is None)

    assert assert_same(main)["effects"] == ["(True,)"]


def test_showing_the_real_callers_keeps_none_of_their_variables_alive():
    big = np.ones(3)
    alive = weakref.ref(big)
    assert sot.trace(lambda: "big" in sys._getframe().f_back.f_locals)()
    sot.trace(lambda: sys._getframe().f_lineno)()
    del big
    assert alive() is None


def test_a_write_to_f_locals_has_the_effect_that_it_has_in_the_plain_call():
    def inject(**values):
        sys._getframe(1).f_locals.update(values)

    def main(log):
        plain, shared = 1, 2
        sys._getframe().f_locals["plain"] = 3
        log(plain)
        inject(plain=4, shared=5)
        return plain, (lambda: shared)()

    assert assert_same(main)["ending"] == ("(4, 5)" if sys.version_info >= (3, 13) else "(1, 2)")


def test_a_debugger_can_set_a_variable(monkeypatch):
    def debugger():
        frame = sys._getframe(1)
        frame.f_locals["rate"] = 2
        if sys.version_info < (3, 13):
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)

    def main(log):
        rate = 1
        breakpoint()
        return rate

    monkeypatch.setattr(sys, "breakpointhook", debugger)
    assert assert_same(main)["ending"] == "2"


def test_looking_at_a_frame_from_a_profilers_callback_leaves_its_variables_bound():
    look = sot.trace(lambda: sys._getframe().f_lineno, every_call=True)

    def profiled(value):
        return value

    def profiler(frame, event, arg):
        if event == "call" and frame.f_code is profiled.__code__:
            look()

    before = sys.getprofile()
    sys.setprofile(profiler)
    try:
        assert profiled(1) == 1
    finally:
        sys.setprofile(before)
