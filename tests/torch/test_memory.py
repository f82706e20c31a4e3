import gc
import weakref

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import sot


def peak_bytes(model, x):
    """The most that PyTorch's allocator held at once during the call."""
    gc.disable()  # a reference cycle must not be let off by a lucky collection
    try:
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
            model(x)
    finally:
        gc.enable()
    events = [e for e in recorded.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(64, 256), torch.nn.Linear(256, 64)

    def forward(self, x):
        hidden = torch.nn.functional.gelu(self.up(x))
        if hidden.max() > 100:
            hidden = hidden / 2
        x = x + sum(self.down(hidden * scale) for scale in (1, 2))
        return x if getattr(self, "absent", None) is None else -x


def blocks():
    return torch.nn.Sequential(*(Block() for _ in range(6)))


def test_peak_memory_is_within_a_tenth_of_eager():
    model, x = blocks(), torch.randn(512, 64)
    for training in (False, True):
        with torch.set_grad_enabled(training):
            eager = peak_bytes(model, x)
            assert eager > x.nbytes
            assert peak_bytes(sot.trace(model), x) <= 1.1 * eager


def test_no_tensor_outlives_the_call():
    traced, x = sot.trace(blocks()), torch.randn(2, 64)
    gc.disable()
    try:
        references = [weakref.ref(traced(x)), weakref.ref(x)]
        del x
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


class _Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


@pytest.mark.parametrize(
    "step", [lambda x: _Double.apply(x), lambda x: (x * 2).register_hook(lambda grad: grad * x)]
)
def test_examining_the_backward_pass_keeps_no_tensor_alive(step):
    traced, x = sot.trace(step), torch.ones(3, requires_grad=True) * 2
    reference = weakref.ref(x)
    gc.disable()
    try:
        traced(x)
        del x
        assert reference() is None
    finally:
        gc.enable()
