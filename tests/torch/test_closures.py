"""What an optimizer's step calls back."""

import pytest
import torch
from torch import nn

import sot


@pytest.mark.parametrize("optimizer_class", [torch.optim.SGD, torch.optim.Adam, torch.optim.LBFGS])
def test_a_branch_in_a_closure_breaks_if_it_does_for_the_compiler(optimizer_class):
    def job():
        torch.manual_seed(0)
        model = nn.Linear(3, 1)
        optimizer = optimizer_class(model.parameters(), 0.1)

        def step(x):
            def closure():
                loss = model(x).square().mean()
                if loss > 0:
                    loss = loss * 2
                loss.backward()
                return loss

            optimizer.step(closure=closure)
            return model.weight

        return step

    x, traced = torch.ones(2, 3), sot.trace(job())
    assert torch.equal(traced(x), job()(x))
    explained = sot.explain(job())(x)
    real = torch._dynamo.explain(job())(x).break_reasons
    expected = [found.user_stack[-1].lineno for found in real if "generic_jump" in found.reason]
    assert bool(expected) == (optimizer_class is not torch.optim.LBFGS)
    for report in (sot.report(traced), explained):
        assert [f.line for f in report.breaks if f.rule == "branch-on-array"] == expected


def test_the_optimizer_gets_the_closure_itself():
    class Keeping(torch.optim.SGD):
        def step(self, closure):
            self.closure = closure

    optimizer, closure = Keeping([torch.zeros(1, requires_grad=True)]), lambda: None
    sot.trace(lambda: optimizer.step(closure))()
    assert optimizer.closure is closure


def test_a_step_that_is_compiled_by_itself_breaks_only_a_full_graph():
    weight = nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    optimizer = torch.optim.Adam([weight])
    for fullgraph in (False, True):
        traced = sot.trace(optimizer.step, fullgraph=fullgraph)
        traced()
        assert bool(sot.report(traced).breaks) == fullgraph
    assert torch._dynamo.explain(optimizer.step)().graph_count == 1
    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.compile(optimizer.step, fullgraph=True, backend="eager")()
