"""A traced model goes wherever the model goes."""

import traceback

import pytest
import torch
from torch import nn

import sot

X = torch.ones(4, 3)


class Wave(nn.Module):
    @sot.trace
    def forward(self, x):
        return x.sin()


CAPTURES = {
    "compile": lambda model: torch.compile(model, backend="eager"),
    "jit.trace": lambda model: torch.jit.trace(model, X),
    "export": lambda model: torch.export.export(
        model, (X,), dynamic_shapes=({0: torch.export.Dim("batch")},)
    ).module(),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("name", CAPTURES)
def test_a_real_compiler_records_the_model_and_not_sot(name):
    linear = nn.Linear(3, 3)
    captured = CAPTURES[name](nn.Sequential(sot.trace(linear), Wave()))
    assert torch.equal(captured(X[:2]), linear(X[:2]).sin())


def test_a_decorated_forward_compiles_to_one_graph():
    assert torch.equal(torch.compile(Wave(), backend="eager", fullgraph=True)(X), X.sin())


def test_a_class_of_models_is_refused():
    with pytest.raises(TypeError, match="Linear is a class of models"):
        sot.trace(nn.Linear)


def test_a_model_whose_forward_was_rewrapped_still_settles():
    traced = sot.trace(nn.Linear(3, 3))
    traced.forward = torch.autocast("cpu", torch.bfloat16)(traced.forward)
    traced(X), traced(X)
    settled = sot.report(traced).traces
    assert traced(X).dtype is torch.bfloat16
    assert sot.report(traced).traces == settled


def test_a_missing_attribute_raises_as_it_does_natively():
    class Misspelt(nn.Linear):
        def forward(self, x):
            return x @ self.wieght

    model, seen = nn.Sequential(Misspelt(3, 3)), []
    for call in (model, sot.trace(model)):
        with pytest.raises(AttributeError) as caught:
            call(X)
        seen.append((caught.value.name, caught.value.obj, traceback.format_exception(caught.value)))
    assert seen[0] == seen[1]


def test_applying_a_custom_function_announces_no_subclass():
    registry = []

    class Registered(torch.autograd.Function):
        def __init_subclass__(cls):
            registry.append(cls)

    class Double(Registered):
        forward = backward = staticmethod(lambda ctx, x: x * 2)

    x = X.clone().requires_grad_()
    sot.trace(lambda x: Double.apply(x))(x).sum().backward()
    assert registry == [Double] and torch.equal(x.grad, X * 2)
