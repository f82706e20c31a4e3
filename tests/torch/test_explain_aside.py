"""`trace` examines, without running it, the code that Dynamo traces ahead."""

import functools

import pytest
import torch

import sot


def diagnose(tool, function, *args):
    if tool == "explain":
        return sot.explain(function)(*args)
    traced = sot.trace(function)
    traced(*args)
    return sot.report(traced)


def dynamo_breaks(function, *args):
    torch._dynamo.reset()
    try:
        torch.compile(function, backend="eager", fullgraph=True)(*args)
    except torch._dynamo.exc.TorchDynamoException:
        return True
    return False


both = pytest.mark.parametrize("tool", ["trace", "explain"])


@both
@pytest.mark.filterwarnings("ignore")
def test_a_cached_function_is_examined_on_a_hit_and_not_run(tool, capsys):
    calls = []

    @functools.lru_cache
    def table(size):
        calls.append(size)
        values = torch.arange(size)
        print("building")
        return values

    def step(x):
        return x + table(3) + table(3)

    table(3)
    capsys.readouterr()
    report = diagnose(tool, step, torch.ones(3))
    assert [found.function for found in report.breaks] == ["table"]
    assert report.complete
    assert (calls, capsys.readouterr().out) == ([3], "")
    assert dynamo_breaks(step, torch.ones(3))


def test_a_cached_function_that_cannot_be_followed_leaves_the_run_incomplete():
    @functools.cache
    def slow(count):
        return sum(number % 2 for number in range(count))

    slow(100_000)
    report = diagnose("trace", lambda x: x * slow(100_000), torch.ones(1))
    assert not report.breaks and "budget" in report.fallbacks[0].message
    assert report.instructions < 1000


@both
@pytest.mark.parametrize("requires_grad", [True, False])
def test_backward_is_examined_if_a_gradient_is_needed(tool, requires_grad):
    calls = []

    class Clip(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            if (grad * x).norm() > 1:
                calls.append(grad)
            return grad

    def step(x):
        return Clip.apply(x)

    x = torch.ones(3, requires_grad=requires_grad)
    report = diagnose(tool, step, x)
    assert {found.function for found in report.breaks} == (
        {"Clip.backward"} if requires_grad else set()
    )
    assert calls == []
    assert dynamo_breaks(step, x) is requires_grad


@both
def test_a_hook_on_a_computed_tensor_is_examined(tool, capsys):
    def hook(grad):
        print(grad.shape)

    def step(x):
        y = x * 2
        y.register_hook(hook)
        return y.sum()

    x = torch.ones(3, requires_grad=True)
    assert [found.function for found in diagnose(tool, step, x).breaks] == ["hook"]
    assert capsys.readouterr().out == ""
    assert dynamo_breaks(step, x)
