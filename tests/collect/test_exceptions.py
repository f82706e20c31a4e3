import contextlib
import gc
import json
import os
import weakref

import numpy as np
import pytest

import sot


def report_of(function, *args):
    traced = sot.trace(function, every_call=True)
    with contextlib.suppress(Exception):
        traced(*args)
    return sot.report(traced)


def test_exceptions_are_listed_by_place_and_type_handled_or_not():
    def function():
        for key in "abc":
            try:
                {}[key]
            except KeyError:
                continue
        return np.ones(2) @ np.ones(3)

    report = report_of(function)
    first = function.__code__.co_firstlineno
    rows = json.loads(json.dumps(report.to_dict()))["exceptions"]
    assert [(e["type"], e["line"] - first, e["count"], e["handled"]) for e in rows] == [
        ("SotCapturedKeyError", 3, 3, True),
        ("SotCapturedValueError", 6, 1, False),
    ]
    assert "matmul" in report.exceptions[1].op
    text = repr(report)
    assert "1 unhandled exception" in text
    assert "unhandled exception: ValueError: matmul" in text
    assert "KeyError: <str of length 1> (3 times)" in text


def test_the_exception_that_leaves_need_not_be_the_last_raised():
    def function():
        try:
            raise OSError
        finally:
            with contextlib.suppress(KeyError):
                {}[0]

    found = {e.original: e.handled for e in report_of(function).exceptions}
    assert found == {"OSError": False, "KeyError": True}


def test_each_traced_function_has_its_own_view_of_handled():
    inner = sot.trace(lambda: 1 / 0)

    def outer():
        with contextlib.suppress(ZeroDivisionError):
            inner()

    assert [e.handled for e in report_of(outer).exceptions] == [True]
    assert [e.handled for e in sot.report(inner).exceptions] == [False]


def test_what_except_star_leaves_of_a_group_is_unhandled():
    def function():
        try:
            raise ExceptionGroup("both", [KeyError(), OSError()])
        except* KeyError:
            pass

    assert [(e.count, e.handled) for e in report_of(function).exceptions] == [(1, False)]


def test_closing_a_generator_is_routine_and_hides_no_later_exception():
    @sot.trace
    def numbers():
        yield 1

    def function():
        for _ in range(20):
            any(True for _ in "ab")
            with contextlib.suppress(KeyError):
                {}[0]

    assert {e.original: e.count for e in report_of(function).exceptions}["KeyError"] == 20
    generator = numbers()
    next(generator), generator.close()
    assert all(e.handled and e.routine for e in sot.report(numbers).exceptions)


class Lazy:
    def __getattr__(self, name):
        raise AttributeError(name)

    def __iter__(self):
        return self

    def __next__(self):
        raise StopIteration


def test_routine_exceptions_stay_out_of_the_terminal_unless_they_escape():
    def function(thing):
        with contextlib.nullcontext():
            return hasattr(thing, "x"), list(thing), os.environ.get("NOT_A_SETTING")

    report = report_of(function, Lazy())
    assert {e.original for e in report.exceptions} == {
        "AttributeError",
        "StopIteration",
        "KeyError",
    }
    assert "exception" not in repr(report).replace("test_exceptions", "")
    text = repr(report_of(lambda thing: thing.typo, Lazy()))
    assert "unhandled exception: AttributeError: typo" in text
    assert "raise AttributeError(name)" in text


def test_recording_runs_no_user_code_and_keeps_no_object():
    calls = []

    class Loud(Exception):
        def __str__(self):
            calls.append("str")

        __repr__ = __str__

    def function(array):
        raise Loud(array, Loud(), "\x1b[2J" + "x" * 10**6)

    array = np.ones(3)
    reference, report = weakref.ref(array), report_of(function, array)
    del array
    gc.collect()
    assert (calls, reference()) == ([], None)
    assert len(report.exceptions[0].message) == 200
    assert "\x1b" not in repr(report)


@pytest.mark.parametrize("handled", [True, False])
def test_a_gpu_error_is_explained_with_its_op_and_line(handled):
    def kernel(value):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def function(x):
        with contextlib.suppress(*[RuntimeError] * handled):
            return np.apply_along_axis(kernel, 0, x)

    report = report_of(function, np.ones(2))
    (raised,) = report.exceptions
    assert (raised.gpu.name, raised.gpu.code) == ("cudaErrorIllegalAddress", 700)
    assert report.to_dict()["exceptions"][0]["gpu"]["asynchronous"]
    for part in ("cudaErrorIllegalAddress", "surface late", "CUDA_LAUNCH_BLOCKING", raised.source):
        assert part in repr(report)
    assert f"raised by `{raised.op}`" in repr(report)
    assert "apply_along_axis" in raised.op


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (f"bad {np.full((2, 300), 1.5)}", "bad <array>"),
        (f"bad {np.arange(3)} ids", "bad <array>"),
        (f"bad {np.arange(3)!r}", "bad <array>"),
        (f"bad {[0.5, float('nan')]}", "bad <array>"),
        (f"bad {list(range(20))}", "bad <array>"),
        ("bad tensor(0.25)", "bad <array>"),
        ("shape '[2, -1]' is invalid for x[i] and (3, 4)", None),
        ("[Errno 2] float32[2,3] []", None),
    ],
)
def test_a_message_keeps_shapes_but_no_array_contents(text, kept):
    @sot.trace
    def fail():
        raise ValueError(text)

    with pytest.raises(ValueError):
        fail()
    assert sot.report(fail).exceptions[0].message == (kept or text)
