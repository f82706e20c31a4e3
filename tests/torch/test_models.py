"""A traced model is still the model, and gives the eager outputs and gradients."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import sot
from benchmarks.corpus.cases.torch import hf_models


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize("name", ["llama", "bert", "bart", "mixtral", "vit"])
def test_a_real_model_is_clean_and_gives_the_eager_output(name):
    model, inputs = hf_models.build(name)
    traced = sot.trace(model)
    assert torch.equal(traced(**inputs).last_hidden_state, model(**inputs).last_hidden_state)
    assert sot.report(traced).clean, sot.report(traced)
    traced(**inputs), traced(**inputs)
    assert sot.report(traced).traces <= 2 and sot.report(traced).ops > 50


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_a_training_step_gives_the_eager_gradients(reentrant):
    results = []
    for wrap in (lambda model: model, sot.trace):
        model, inputs = hf_models.build("gpt2", train=True)
        if reentrant is not None:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        wrap(model)(**inputs).last_hidden_state.square().mean().backward()
        results.append(gradients(model))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert sot.report().complete and all(gradient is not None for gradient in results[1])


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_break_inside_a_checkpoint_is_seen(reentrant):
    def body(x):
        return x / x.max().item()

    traced = sot.trace(lambda x: checkpoint(body, x, use_reentrant=reentrant))
    traced(torch.ones(2, requires_grad=True)).sum().backward()
    assert [found.function for found in sot.report(traced).breaks] == ["body"]


def test_a_custom_function_keeps_its_own_autograd_node():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            print("forward")
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    x = torch.ones(1, requires_grad=True)
    result = sot.trace(lambda x: Double.apply(x))(x)
    assert type(result.grad_fn) is type(Double.apply(x).grad_fn)
    assert torch.autograd.grad(result, x)[0] == 2 and len(sot.report().breaks) == 1


def test_the_wrapper_passes_for_the_model():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    traced = sot.trace(model).eval().to(torch.float64)
    assert isinstance(traced, nn.Sequential) and not model.training
    assert list(traced.state_dict()) == list(model.state_dict())
    assert list(nn.ModuleDict({"inner": traced}).state_dict()) == [
        f"inner.{key}" for key in model.state_dict()
    ]
    assert len(traced) == 2 and traced[0] is model[0]

    saved = io.BytesIO()
    torch.save(traced, saved)
    saved.seek(0)
    x = torch.ones(3, 2, dtype=torch.float64)
    for twin in (copy.deepcopy(traced), torch.load(saved, weights_only=False)):
        assert twin[0].weight is not model[0].weight and torch.equal(twin(x), model(x))
        assert sot.report(twin).calls == 1
    assert sot.report(traced).calls == 0
    traced.forward(x)
    assert sot.report(traced).calls == 1


def test_generate_on_the_wrapper_is_traced():
    import transformers

    model = transformers.AutoModelForCausalLM.from_config(hf_models.tiny_config("gpt2", 1)).eval()
    traced, ids = sot.trace(model), torch.tensor([[5, 6]])
    assert torch.equal(
        traced.generate(ids, max_new_tokens=2), model.generate(ids, max_new_tokens=2)
    )
    assert sot.report(traced).breaks and sot.report(traced).complete


def test_the_wrapper_trains_under_ddp(tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        model = nn.Linear(2, 1)
        traced = sot.trace(model)
        nn.parallel.DistributedDataParallel(traced)(torch.ones(3, 2)).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert model.weight.grad.tolist() == [[3, 3]] and sot.report(traced).clean


@pytest.mark.parametrize("original", [lambda x: x.sum().item(), nn.LSTM(2, 2)])
def test_something_already_compiled_is_traced_and_never_compiled(original):
    def backend(graph, inputs):
        raise AssertionError("compiled")

    traced = sot.trace(torch.compile(original, backend=backend))
    traced(torch.ones(1, 2)), traced(torch.ones(1, 2))
    assert sot.report(traced).calls == 2 and sot.report(traced).complete


def is_tracing():
    tracing = torch.jit.is_tracing()
    tracing |= torch.compiler.is_compiling()
    return tracing


def skipped_by_and(x):
    if not torch.compiler.is_compiling() and x.all():
        x = x + 1
    return x


def skipped_through_helper(x):
    return x if is_tracing() or x.sum().item() > 9 else -x


def skipped_through_local(x):
    dense = not is_tracing() and x.all()
    return x + 1 if dense else x


def skipped_by_early_return(x):
    if torch.compiler.is_compiling():
        return x
    print(x.sum().item())
    return x


def skipped_in_callee(x):
    def check(x, quiet):
        if not quiet:
            print(x)

    check(x, quiet=torch.compiler.is_compiling())
    return x * 2


@pytest.mark.parametrize("function", [v for k, v in globals().items() if k.startswith("skipped")])
def test_code_that_only_eager_runs_reach_is_no_break(function):
    x = torch.ones(2)
    torch.compile(function, fullgraph=True, backend="eager")(x)
    traced = sot.trace(function)
    assert torch.equal(traced(x), function(x))
    assert sot.report(traced).clean


def test_a_break_after_the_arms_meet_or_in_both_arms_is_reported():
    def read(x):
        return x.sum().item()

    def step(x):
        if torch.compiler.is_compiling():
            total = read(x) * 1
        else:
            print("eager")
            total = read(x)
        return x.tolist(), total, torch.compiler.is_compiling()

    traced = sot.trace(step)
    assert traced(torch.ones(1))[2] is False
    assert sorted(found.function for found in sot.report(traced).breaks) == ["read", "step"]
    assert sot.report(traced).complete and not sot.report(traced).unexamined
