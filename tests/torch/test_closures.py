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
