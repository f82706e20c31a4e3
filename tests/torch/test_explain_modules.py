"""The shortcuts through `nn.Module` see what a path has written."""

import functools

import pytest
import torch
from torch.nn.modules.module import register_module_forward_pre_hook

import sot


def noisy(*args):
    print("reached")


class Noisy(torch.nn.Module):
    forward = noisy


def hooks(model, x):
    model[0].register_forward_pre_hook(noisy)
    return model(x)


def hooks_all(model, x):
    register_module_forward_pre_hook(noisy)
    return model(x)


def replaces_a_child(model, x):
    model.child = Noisy()
    return model.child(x)


def replaces_in_the_table(model, x):
    model._modules["child"] = Noisy()
    return model.child(x)


def replaces_forward(model, x):
    model.child.forward = functools.partial(noisy)
    return model.child(x)


def replaces_in_the_class(model, x):
    type(model.child)._call_impl = noisy
    return model.child(x)


WRITES = [hooks, hooks_all, replaces_a_child, replaces_in_the_table]


@pytest.mark.parametrize("step", [*WRITES, replaces_forward, replaces_in_the_class])
def test_a_write_to_a_modules_plumbing_is_seen(step, capsys):
    model = torch.nn.Sequential(torch.nn.ReLU())
    model.child = torch.nn.ReLU()
    report = sot.explain(step)(model, torch.ones(2))
    assert any("print(" in found.source for found in report.breaks)
    model(torch.ones(2))
    assert capsys.readouterr().out == ""
