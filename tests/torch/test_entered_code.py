"""Dynamo's modes, subclasses under `explain`, and what stands in for a GPU. See also the corpus."""

import sys
import types

import pytest
import torch
import torch._dynamo
from torch._dynamo.exc import Unsupported
from torch._dynamo.testing import CompileCounter

import sot
from benchmarks.corpus.oracles.oracle_graphs import real_graphs
from benchmarks.corpus.oracles.oracle_torch import real_breaks

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.ones(3)


def by_trace(function, *args):
    traced = sot.trace(function)
    traced(*args)
    return sot.report(traced)


def by_explain(function, *args):
    return sot.explain(function)(*args)


in_both_modes = pytest.mark.parametrize("diagnose", [by_trace, by_explain])


def compiled(function, backend="eager"):
    torch._dynamo.reset()
    return torch.compile(function, backend=backend)


def reads(x):
    return x * x.max().item()


@in_both_modes
def test_a_break_under_error_on_graph_break_is_an_error_that_hides_the_rest(diagnose):
    strict = torch._dynamo.error_on_graph_break(True)(reads)

    def step(x):
        print("before")
        return strict(x).nonzero()

    found = {each.rule: each for each in diagnose(step, X).breaks}
    before, after = found.pop("print"), found.pop("data-dependent-shape")
    (inside,) = found.values()
    assert (before.raises, inside.raises, after.raises) == (False, True, False)
    assert (before.hidden, inside.hidden, after.hidden) == (False, False, True)
    with pytest.raises(Unsupported):
        compiled(step)(X)


@in_both_modes
def test_error_on_graph_break_around_the_call_can_be_turned_off_inside(diagnose):
    lenient = torch._dynamo.error_on_graph_break(False)(reads)
    with torch._dynamo.error_on_graph_break(True):
        assert [found.raises for found in diagnose(reads, X).breaks] == [True]
        assert [found.raises for found in diagnose(lambda x: lenient(x), X).breaks] == [False]
        assert compiled(lambda x: lenient(x))(X).equal(X)
        with pytest.raises(Unsupported):
            compiled(reads)(X)


@in_both_modes
def test_an_eager_stance_is_named_and_hides_each_break(diagnose):
    counter = CompileCounter()
    with torch.compiler.set_stance("force_eager"):
        report = diagnose(reads, X)
        compiled(reads, counter)(X)
    assert counter.frame_count == 0
    assert [found.hidden for found in report.breaks] == [True]
    assert 'stance="force_eager"' in str(report) and not report.clean


def test_a_change_of_stance_is_seen_by_the_guards():
    traced = sot.trace(reads)
    with torch.compiler.set_stance("force_eager"):
        traced(X)
    traced(X)
    assert [found.hidden for found in sot.report(traced).breaks] == [False]


@in_both_modes
def test_a_forbidden_function_is_an_error(diagnose):
    double = torch._dynamo.forbid_in_graph(lambda x: x * 2)
    assert [found.raises for found in diagnose(lambda x: double(x), X).breaks] == [True]
    with pytest.raises(AssertionError, match="forbidden"):
        compiled(lambda x: double(x))(X)


class Meter:
    @property
    def peak(self):
        return X.max().item()


def loud(x):
    x = x + 1
    print(end="")
    x = x.sin()
    print(end="")
    return x * 2


def through_two_frames(x):
    return (lambda y: loud(y - 1).sin())(x.cos()) / 2


def after_a_property(x, meter=Meter()):  # noqa: B008
    return (x * 2 - meter.peak).nonzero()


def in_a_loop(x):
    for _ in range(2):
        x = loud(x)
    return x.nonzero()


@in_both_modes
@pytest.mark.parametrize("function", [through_two_frames, after_a_property, in_a_loop])
def test_nested_graph_breaks_gives_the_compilers_breaks_and_graphs(diagnose, function):
    with torch._dynamo.config.patch(nested_graph_breaks=True):
        report = diagnose(function, X)
        lines = {found["stack"][-1][1] for found in real_breaks(function, [X])}
        assert {found.line for found in report.breaks if not found.hidden} == lines
        assert report.graphs == real_graphs(function, [X], {})


def test_explain_keeps_a_subclass_and_really_runs_none_of_its_handler():
    seen = []

    class Boxes(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

        def area(self):
            return self.nonzero()

    boxes = X.as_subclass(Boxes)
    report = by_explain(lambda x: torch.cat([2 * x, x.sin()]).unsqueeze_(0).area(), boxes)
    assert report.complete and not seen
    assert [found.function.rpartition(".")[2] for found in report.breaks] == ["__torch_function__"]


@pytest.fixture
def triton(monkeypatch):
    """The classes through which Triton launches a kernel, with a launch that runs on the CPU."""
    jit = """
class JITFunction:
    def __getitem__(self, grid):
        return lambda *args, **kwargs: self.run(*args, grid=grid, **kwargs)

    def run(self, source, target, grid, **options):
        self.address = source.data_ptr() % 16 == 0 and source.sum().item()
        target.copy_(source * 2)
"""
    autotuner = """
class Autotuner:
    __getitem__ = JITFunction.__getitem__

    def __init__(self, fn, *configs):
        self.fn, self.configs = fn, list(configs)

    def run(self, *args, **kwargs):
        return self.fn.run(*args, **kwargs | {"num_ctas": 1})
"""
    names = {}
    for name, source in ("jit", jit), ("autotuner", autotuner):
        module = types.ModuleType(f"triton.runtime.{name}")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        vars(module).update(names)
        exec(compile(source, f"/triton/{name}.py", "exec"), vars(module))
        names = {key: value for key, value in vars(module).items() if key[0].isupper()}
    return types.SimpleNamespace(**names)


@in_both_modes
def test_a_triton_kernel_is_one_op_unless_dynamo_refuses_its_options(diagnose, triton):
    def launch(x, kernel, options):
        y = torch.empty_like(x)
        kernel[(1,)](x, y, **options)
        return y + 1

    def found(kernel, **options):
        report = diagnose(launch, X, kernel, options)
        assert report.complete and hasattr(plain, "address") == (diagnose is by_trace)
        return [(each.rule, each.file) for each in report.breaks]

    plain = triton.JITFunction()
    tuned = triton.Autotuner(plain, types.SimpleNamespace(pre_hook=None))
    hooked = triton.Autotuner(plain, types.SimpleNamespace(pre_hook=print))
    assert found(plain) == found(tuned) == []
    assert found(plain, num_ctas=2) == [("triton-num-ctas", __file__)]
    assert found(hooked) == found(triton.Autotuner(tuned)) == [("triton-autotuner", __file__)]
    assert sot.trace(launch)(X, tuned, {}).equal(X * 3)


@pytest.mark.parametrize(
    ("function", "rule"),
    [
        (lambda x: torch.cuda.set_device(0), "cuda-state"),
        (lambda x: torch.cuda.nvtx.range_push("step"), "cuda-state"),
        (lambda x: torch.cuda.CUDAGraph.replay(x), "cuda-graph"),
        (lambda x: torch.cuda.Event.elapsed_time(x, x), "event-timing"),
        (lambda x: torch.cuda.current_stream().wait_stream(torch.cuda.default_stream()), None),
        (lambda x: torch.cuda.synchronize(), None),
    ],
)
def test_cuda_calls_are_judged_with_no_gpu(function, rule):
    report = by_explain(function, sot.spec((3,), torch.float32, device="cuda"))
    assert [found.rule for found in report.breaks] == [rule] * bool(rule)
