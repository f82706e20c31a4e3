"""`sot.trace`, `sot.report` and `strict`, as a user meets them."""

import asyncio
import copy
import functools
import gc
import inspect
import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import sot


def halve_if_large(x, limit: float = 1.0):
    """Halves."""
    if x.max() > limit:
        x = x / 2
    return x


halve_if_large.tag = "kept"
BRANCH_LINE = halve_if_large.__code__.co_firstlineno + 2


@sot.trace
def decorated(x):
    return x + 1


@sot.trace
async def decorated_coroutine(x):
    return x.item()


def test_a_break_is_reported_on_its_line_with_the_plain_result():
    traced = sot.trace(halve_if_large)
    np.testing.assert_array_equal(traced(np.full(2, 4.0)), [2, 2])
    (found,) = sot.report(traced).breaks
    assert isinstance(found.reason, sot.DataDependencyControlFlowBreak)
    assert (found.reason.file_path, found.reason.line_number) == (__file__, BRANCH_LINE)
    assert (found.line, found.column, found.function) == (BRANCH_LINE, 8, "halve_if_large")


def test_the_json_form_has_the_names_of_the_attributes():
    traced = sot.trace(halve_if_large)
    traced(np.full(2, 4.0))
    report = sot.report(traced)
    data = json.loads(json.dumps(report.to_dict()))
    assert all(hasattr(report, name) for name in data)
    assert (data["format"], data["complete"], data["calls"], data["graphs"]) == (1, True, 1, 2)
    assert data["by_reason"] == {"DataDependencyControlFlowBreak": 1}
    assert data["breaks"][0]["reason"] == "DataDependencyControlFlowBreak"


def test_the_graph_has_shapes_dtypes_and_lines_and_is_cut_at_the_break():
    traced = sot.trace(halve_if_large)
    traced(np.full((2, 3), 4, dtype="float32"))
    before, after = sot.report(traced).graph.segments
    assert [op.name for op in before.ops] == ["numpy.ndarray.max", "operator.gt"]
    assert before.ended_by.line == BRANCH_LINE
    (divide,) = after.ops
    assert (divide.outputs[0].shape, divide.outputs[0].dtype) == ((2, 3), np.float32)
    assert divide.place.line == BRANCH_LINE + 1
    assert divide.inputs == before.ops[0].inputs


def test_the_wrapper_keeps_name_signature_and_attributes():
    traced = sot.trace(halve_if_large)
    assert (traced.__name__, traced.__doc__, traced.tag) == ("halve_if_large", "Halves.", "kept")
    assert inspect.signature(traced) == inspect.signature(halve_if_large)
    assert inspect.iscoroutinefunction(decorated_coroutine)
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert pickle.loads(pickle.dumps(decorated_coroutine)) is decorated_coroutine


def test_methods_of_every_kind_can_be_decorated():
    class Model:
        @sot.trace
        def method(self, x):
            return x.item()

        @sot.trace(target="dynamo")
        @classmethod
        def of_class(cls, x):
            return cls, x.item()

        @sot.trace
        @staticmethod
        def static(x):
            return x.item()

        @sot.trace
        def generator(self, x):
            yield x.item()

    model, x = Model(), np.ones(1)
    assert (model.method(x), model.of_class(x), model.static(x)) == (1, (Model, 1), 1)
    assert list(model.generator(x)) == [1]
    for name in ("method", "of_class", "static", "generator"):
        assert len(sot.report(getattr(model, name)).breaks) == 1
    assert len(sot.report().breaks) == 4


class Scaler:
    def __init__(self):
        self.factor = 2

    def __call__(self, x):
        return x * self.factor

    def peak(self, x):
        return x.max().item()


def test_a_callable_object_is_still_the_object():
    scaler = Scaler()
    traced = sot.trace(scaler)
    traced.factor = 3
    assert isinstance(traced, Scaler) and scaler.factor == 3
    assert traced(np.ones(1)) == 3 and traced.peak(np.ones(1)) == 1
    assert (sot.report(traced).calls, len(sot.report(traced).breaks)) == (2, 1)
    for twin in (copy.deepcopy(traced), pickle.loads(pickle.dumps(traced))):
        twin.factor = 5
        assert twin(np.ones(1)) == 5 and scaler.factor == 3
        assert sot.report(twin).calls == 1


@pytest.mark.parametrize("function", [functools.partial(halve_if_large, limit=0), float, np.sum])
def test_other_callables_give_the_plain_result(function):
    traced = sot.trace(function)
    assert traced(np.float64(3)) == function(np.float64(3))
    assert sot.report(traced).complete


def test_tracing_twice_traces_once():
    traced = sot.trace(sot.trace(halve_if_large))
    traced(np.ones(1))
    assert sot.report().calls == 1 and sot.report().breaks[0].count == 1


def test_a_traced_callee_has_its_own_report_and_the_process_counts_a_break_once():
    inner = sot.trace(halve_if_large)
    outer = sot.trace(lambda x: inner(x).item())
    outer(np.ones(1))
    assert [len(sot.report(each).breaks) for each in (inner, outer, None)] == [1, 2, 2]
    assert [found.count for found in sot.report().breaks] == [1, 1]


def test_strict_lets_the_call_finish_and_lists_every_break():
    finished = []

    @sot.trace(strict=True)
    def step(x):
        first = x.max().item()
        print(first)
        finished.append(True)

    with pytest.raises(sot.BreakGraphError) as caught:
        step(np.ones(2))
    assert finished == [True]
    assert isinstance(caught.value.reason, sot.DataDependencyOperationBreak)
    assert "x.max().item()" in str(caught.value) and "print(first)" in str(caught.value)
    assert sot.trace(lambda x: x + 1, strict=True)(np.ones(1)) == 2


def test_strict_raises_when_a_generator_or_coroutine_ends():
    def generator(x):
        yield x.item()

    values = sot.trace(generator, strict=True)(np.ones(1))
    assert next(values) == 1
    with pytest.raises(sot.BreakGraphError):
        next(values)
    with pytest.raises(sot.BreakGraphError):
        asyncio.run(sot.trace(decorated_coroutine, strict=True)(np.ones(1)))


def test_the_users_exception_arrives_unchanged():
    error = KeyError("mine")

    @sot.trace(strict=True)
    def fails(x):
        print(x)
        raise error

    with pytest.raises(KeyError) as caught:
        fails(1)
    assert caught.value is error and error.__context__ is None
    assert [entry.name for entry in caught.traceback][1:] == ["fails"]


@pytest.mark.parametrize(
    ("call", "error", "named"),
    [
        (lambda: sot.trace(42), TypeError, "42 is not callable"),
        (lambda: sot.trace(None), TypeError, "None is not callable"),
        (lambda: sot.trace(len, target="tvm"), ValueError, "'tvm'.*dynamo"),
        (lambda: sot.trace(len, stirct=True), TypeError, "'stirct'; did you mean 'strict'"),
        (lambda: sot.trace(strict="no"), TypeError, "strict.*'no'"),
        (lambda: sot.report(halve_if_large), TypeError, "halve_if_large is not traced"),
    ],
)
def test_bad_input_is_named(call, error, named):
    with pytest.raises(error, match=named):
        call()


def test_a_report_of_no_calls_is_not_clean():
    decorated(np.ones(1))
    assert sot.report(decorated).clean
    sot.reset()
    assert not sot.report(decorated).clean
    assert "nothing was traced" in str(sot.report(decorated))


def test_the_terminal_report_underlines_the_cause():
    traced = sot.trace(halve_if_large, every_call=True)
    for _ in range(3):
        traced(np.ones(1))
    lines = sot.report(traced).render(color=False).splitlines()
    assert lines[0].startswith("sot: 1 graph break")
    assert lines[3].endswith(f":{BRANCH_LINE}:8 in halve_if_large (3 times)")
    assert lines[4].index("x.max()") == lines[5].index("^")
    assert lines[5].count("^") == len("x.max() > limit")


def test_the_report_has_colour_on_a_terminal_only():
    pexpect = pytest.importorskip("pexpect")
    script = "import sot; f = sot.trace(lambda: print()); f(); print(sot.report(f))"
    environment = {"TERM": "xterm", "PATH": os.environ["PATH"]}
    piped = subprocess.check_output([sys.executable, "-c", script], env=environment)
    shown = pexpect.spawn(sys.executable, ["-c", script], env=environment).read()
    assert b"1 graph break" in piped and b"\x1b[" not in piped
    assert b"1 graph break" in shown and b"\x1b[" in shown


def test_a_generator_reports_to_its_maker_wherever_it_is_resumed():
    @sot.trace
    def make(x):
        yield x + 1
        yield x.tolist()
        yield x.item()

    advance = sot.trace(lambda items: (next(items), next(items)))
    sot.reset()
    items = make(np.ones(1))
    advance(items)
    next(items)
    counts = [
        [found.count for found in sot.report(f).breaks if "yield" in found.source]
        for f in (make, advance, None)
    ]
    assert counts == [[1, 1], [1], [1, 1]]
    assert (sot.report(make).calls, sot.report(make).ops) == (1, 1)


def test_a_strict_generator_raises_inside_another_traced_call():
    make = sot.trace(lambda x: (yield x.tolist()), strict=True)
    with pytest.raises(sot.BreakGraphError):
        sot.trace(lambda items: list(items))(make(np.ones(1)))


def test_a_generator_that_was_only_examined_never_runs_for_real():
    closed = []

    def numbers():
        try:
            yield 1
        finally:
            closed.append(True)

    @functools.lru_cache
    def first():
        held = [numbers()]
        held.append(held)
        return next(held[0])

    def step():
        first()
        gc.collect()

    sot.trace(step)()
    gc.collect()
    assert closed == [True]


def test_an_attribute_that_native_code_gives_a_class_is_found():
    class Lazy:
        def __getattr__(self, name):
            return "hook"

    @functools.cache
    def install():
        Lazy.value = "class"

    def read(lazy):
        before = [lazy.value for _ in range(3)]
        install()
        return [*before, lazy.value]

    assert sot.trace(read)(Lazy()) == ["hook"] * 3 + ["class"]


def test_a_traced_object_prints_as_itself():
    class Scale:
        def __call__(self, x):
            return x

        def __str__(self):
            return "scale"

    assert f"{sot.trace(Scale())}" == "scale"
