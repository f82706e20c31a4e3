"""What PyTorch keeps in C++ is guarded once a run has read it."""

import random
import warnings

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import sot
from benchmarks.corpus.cases.torch import hf_models

X = torch.ones(2, 3)


def traces(traced):
    return sot.report(traced).traces


def with_attribute(tensor, name, value):
    setattr(tensor, name, value)
    return tensor


IMAGES = torch.ones(2, 3, 4, 5)
# Each is a question, and two tensors with one signature that answer it differently.
LOOKALIKES = {
    "grad": (
        lambda p: p.grad is None,
        nn.Parameter(X),
        with_attribute(nn.Parameter(X), "grad", X),
    ),
    "attribute": (lambda x: x.debug, *(with_attribute(X.clone(), "debug", v) for v in (0, 1))),
    "new attribute": (lambda x: hasattr(x, "debug"), X, with_attribute(X.clone(), "debug", 0)),
    "vars": (lambda x: "debug" in vars(x), X, with_attribute(X.clone(), "debug", 0)),
    "grad_fn": (lambda x: x.grad_fn is None, X.clone().requires_grad_(), nn.Parameter(X) * 2),
    "is_leaf": (lambda x: x.is_leaf, X.clone().requires_grad_(), nn.Parameter(X) * 2),
    "stride": (lambda x: x.stride(0), torch.ones(2, 6)[:, ::2], torch.ones(3, 2).T),
    "is_sparse": (lambda x: x.is_sparse, torch.ones(3, 2).T, X.to_sparse()),
    "channels last": (
        lambda x: x.is_contiguous(memory_format=torch.channels_last),
        torch.ones(2, 3, 5, 4).mT,
        IMAGES.to(memory_format=torch.channels_last),
    ),
}


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_tensor_with_the_same_signature_does_not_pass_for_another(name, inside):
    question, first, second = LOOKALIKES[name]
    traced = sot.trace((lambda tree: question(tree[0][0][0])) if inside else question)
    for count, tensor in [(1, first), (1, first), (2, second), (2, second), (2, first)]:
        assert traced([[[tensor]]] if inside else tensor) == question(tensor)
        assert traces(traced) == count and sot.report(traced).complete


SETTINGS = {
    "deterministic": (
        torch.are_deterministic_algorithms_enabled,
        torch.use_deterministic_algorithms,
    ),
    "cudnn": (
        lambda: torch.backends.cudnn.benchmark,
        lambda on: setattr(torch.backends.cudnn, "benchmark", on),
    ),
    "tf32": (
        lambda: torch.backends.cuda.matmul.allow_fp16_accumulation,
        lambda on: setattr(torch.backends.cuda.matmul, "allow_fp16_accumulation", on),
    ),
    "anomaly": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "attention": (torch.backends.cuda.math_sdp_enabled, torch.backends.cuda.enable_math_sdp),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_that_was_asked_for_is_guarded(name):
    ask, change = SETTINGS[name]
    traced, before = sot.trace(lambda: ask()), ask()
    traced(), traced()
    assert traces(traced) == 1
    change(not before)
    try:
        traced(), traced()
    finally:
        change(before)
    assert traces(traced) == 2


def test_a_setting_that_the_function_changes_for_a_while_settles():
    @sot.trace
    def step(x):
        with torch.inference_mode():
            return x * torch.is_inference_mode_enabled()

    for _ in range(6):
        step(X)
    assert traces(step) == 2 and not sot.report(step).unexamined


@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_guarding_state_shows_in_no_warning_and_no_mode():
    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    def step(x):
        return x.grad, x.stride(), x.is_leaf

    def effects(function):
        seen.clear()
        with warnings.catch_warnings(record=True) as caught, Watch():
            warnings.simplefilter("always")
            function(x)
        return len(seen), len(caught)

    seen, x, traced = [], nn.Parameter(X) * 2, sot.trace(step)
    effects(step), traced(nn.Parameter(X) * 2)
    assert effects(traced) == effects(step) and traces(traced) == 1


def clears_first(model, optimizer, number):
    optimizer.zero_grad()
    model(X).sum().backward()
    optimizer.step()


def clears_last(model, optimizer, number):
    model(X).sum().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()


def accumulates(model, optimizer, updates):
    model(X).sum().backward()
    if updates:
        optimizer.step()
        optimizer.zero_grad()


def inspects(model, optimizer, updates):
    known = [p.grad is not None for p in model.parameters()]
    accumulates(model, optimizer, updates)
    return known


@pytest.mark.parametrize("make", [torch.optim.SGD, torch.optim.AdamW])
@pytest.mark.parametrize("step", [clears_first, clears_last, accumulates, inspects])
def test_a_training_loop_settles(step, make):
    model = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 1))
    traced, optimizer, counts = sot.trace(step), make(model.parameters()), []
    for number in range(30):
        traced(model, optimizer, number % 3 == 2)
        counts.append(traces(traced))
    report = sot.report(traced)
    assert counts[9] == counts[-1] <= 6 and report.complete


def test_gradients_that_come_and_go_at_random_are_sampled_and_the_report_says_so():
    parameters, rng = [nn.Parameter(X) for _ in range(16)], random.Random(0)
    traced = sot.trace(lambda: [p.grad is None for p in parameters])
    for _ in range(200):
        for parameter in parameters:
            parameter.grad = rng.choice([None, X])
        traced()
    report = sot.report(traced)
    assert report.traces <= 60 and not report.complete


def test_a_guard_calls_no_setter():
    traced = sot.trace(lambda: torch.is_anomaly_enabled() or torch.set_anomaly_enabled(True))
    try:
        for _ in range(4):
            torch.set_anomaly_enabled(False)
            assert traced() is None
    finally:
        torch.set_anomaly_enabled(False)


def test_the_default_device_and_a_sparse_gradient_are_guarded():
    weight = nn.Parameter(X)
    traced = sot.trace(lambda: (torch.ones(1).is_meta, weight.grad.is_sparse))
    weight.grad = X.clone()
    traced(), traced()
    with torch.device("meta"):
        traced(), traced()
    weight.grad = X.to_sparse()
    traced(), traced()
    assert traces(traced) == 3


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_a_model_settles_with_a_counter_and_lengths_that_change(name):
    model, inputs = hf_models.build(name, 1)

    @sot.trace
    def step(batch, number):
        output = model(**batch)[0]
        return output.tolist() if number % 50 == 49 and output.shape[1] > 2 else output

    for number in range(49):
        length = 2 + number * 7 % 31
        step({key: ids.new_ones(2, length) for key, ids in inputs.items()}, number)
    assert traces(step) <= 12 and sot.report(step).clean
    step(inputs, 49)
    assert sot.report(step).breaks and sot.report(step).complete
