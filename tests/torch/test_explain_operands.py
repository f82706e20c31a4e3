"""PyTorch's native functions under `explain` do not really run the methods of their operands."""

import weakref

import pytest
import torch

import sot

CALLS = []


class Sequence:
    def __len__(self):
        CALLS.append("len")
        return 1

    def __getitem__(self, index):
        CALLS.append("getitem")
        return [1][index]


class Number:
    def __index__(self):
        CALLS.append("index")
        return 1

    __float__ = __index__


class Overriding:
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        CALLS.append("torch_function")
        return 1


class Sizes(list):
    def __iter__(self):
        CALLS.append("iter")
        return iter([1])


class Subclass(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        CALLS.append("torch_function")
        return super().__torch_function__(function, types, args, kwargs)


USES = """
    x * v ; x[v] ; x[v:] ; x[0] = v ; x.view(v) ; x.sum(dim=v) ; x.add(1, alpha=v) ; x == v ; v in x
    torch.tensor(v) ; torch.tensor([v]) ; torch.as_tensor(v) ; torch.zeros(v) ; torch.Size([v])
    torch.add(x, v) ; torch.cat([x, v]) ; torch.nn.functional.pad(x, v) ; torch.device('cpu', v)
    torch.ops.aten.add(x, v) ; torch.nn.functional.relu(v) ; x.to(v) ; x.shape[v] ; x.new_tensor(v)
    torch.set_grad_enabled(v) ; torch.autograd.grad(x, v) ; torch.is_tensor(v) ; x.requires_grad = v
"""


@pytest.mark.parametrize("is_proxied", [False, True])
@pytest.mark.parametrize("make", [Sequence, Number, Overriding, Sizes, Subclass])
def test_no_method_of_an_operand_really_runs(make, is_proxied):
    value, found = make(), []
    names = {"torch": torch, "v": weakref.proxy(value) if is_proxied else value}
    for statement in USES.strip().replace("\n", ";").split(";"):
        exec(f"def use(x): {statement}", names)
        CALLS.clear()
        report = sot.explain(names["use"])(torch.ones(3))
        faults = [f.message[:200] for f in report.fallbacks if f.error == "InnerError"]
        found += [f"{statement}: {CALLS[:2] or faults}"] * bool(CALLS or faults)
    assert found == []
