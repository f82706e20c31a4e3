"""Over the whole corpus, `explain` changes nothing, and agrees with `trace` and the markers."""

import builtins
import functools
import gc
import inspect
import io
import random
import types

import numpy as np
import pytest
import torch

import sot
from benchmarks.corpus import cases
from benchmarks.corpus.cases.torch import hf_models
from benchmarks.corpus.scorers import score
from sot.targets.dynamo import settings

FILES = cases.files("torch")
CASES = {f"{path.stem}-{case.name}": case for path in FILES for case in score.marked_cases(path)}
for name in ("llama", "big_bird", "longformer", "mixtral"):
    CASES[name] = score.Case(
        name,
        "dynamo",
        lambda name=name: (lambda m, i: (m, (), i))(*hf_models.build(name)),
        {},
        None,
    )
# Each has one wrong line. Every other case must be exact, which holds F1 at the README's 0.99
# with no second pass over the corpus.
KNOWN_MISSES = {
    "torch_applied_cases-case_ensemble_with_stacked_state",
    "torch_applied_cases-case_latent_kl_divergence",  # right only until torch has cached the pair
    "torch_applied_cases-case_nested_tensor_padding",
    "torch_applied_cases-case_single_dispatch_to_device",
    "torch_distributed_cases-case_distribute_tensor",
    "torch_entered_cases-case_handler_and_a_branch",
    "torch_entered_cases-case_handler_unwraps",
    "torch_entered_cases-case_subclass_as_parameter",
    "torch_entered_cases-case_super_property_attribute",
    "torch_entered_cases-case_super_property_method",
    "torch_entered_cases-case_von_mises_sample",
    "torch_flow_cases-case_while_on_item_shadowed",
    "torch_tensor_cases-case_tensor_subclass_keeps_type",
}
CACHED = type(functools.cache(len))


def contents(value):
    """What `gc` does not show of an object's state."""
    if isinstance(value, torch.Tensor):
        if isinstance(value, torch.nn.parameter.UninitializedTensorMixin) or value.is_nested:
            return type(value)
        if isinstance(type(value).__torch_dispatch__, types.MethodType):  # `gc` shows its parts
            return value._version, value.requires_grad
        return value._version, value.requires_grad, id(value.grad), value.to_dense().tolist()
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if isinstance(value, torch.Generator):
        return value.get_state().tolist()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, io.StringIO):
        return value.getvalue()
    if isinstance(value, CACHED):
        return value.cache_info()
    if isinstance(value, types.GeneratorType):
        return value.gi_suspended, value.gi_frame and value.gi_frame.f_lasti
    if isinstance(value, dict):
        return list(map(id, dict.keys(value)))
    hint = getattr(type(value), "__length_hint__", None)
    return hint(value) if hint else None


def is_foreign(value):
    """Code of the libraries, whose own caches fill as they are used."""
    if isinstance(value, type | types.FunctionType):
        return "cases" not in (value.__module__ or "")
    if isinstance(value, torch._ops.OperatorBase) or type(value).__name__ == "_abc_data":
        return True
    if type(value) is dict and "__builtins__" in value:
        return "cases" not in value.get("__name__", "")
    return isinstance(value, types.ModuleType | types.CodeType) or value is vars(builtins)


def snapshot(roots):
    """Each object reachable from `roots`, with the identities of all that it refers to."""
    found, pending = {}, list(roots)
    while pending:
        value = pending.pop()
        if id(value) not in found and not is_foreign(value):
            for name in ("__dict__", "__annotations__", "gi_frame"):  # made on first use
                inspect.getattr_static(value, name, None) and getattr(value, name, None)
            parts = gc.get_referents(value)
            if isinstance(value, types.FunctionType) and value.__name__.startswith("case_"):
                parts = []
            found[id(value)] = value, list(map(id, parts)), repr(contents(value))
            pending += parts
    return found


def modes():
    generators = random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]
    autocast = torch.is_autocast_enabled("cpu"), torch.get_default_dtype()
    return generators, torch.get_rng_state().tolist(), torch.is_grad_enabled(), autocast


def kind(found):
    return found.file, found.line, type(found.reason)


def sites(report):
    return {(found.file, found.line) for found in report.breaks}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_explain_changes_nothing_and_agrees_with_trace(name, capfd):
    function, args, kwargs = CASES[name].build()
    capfd.readouterr()
    before, modes_before = snapshot([function, args, kwargs]), modes()
    explained = sot.explain(function)(*args, **kwargs)
    after = snapshot([function, args, kwargs])
    assert modes() == modes_before
    assert [old[0] for key, old in before.items() if after.get(key, ())[1:] != old[1:]] == []
    assert capfd.readouterr() == ("", "")

    traced = sot.trace(function)
    traced(*args, **kwargs)
    seen = sot.report(traced)
    if explained.complete:
        assert sites(explained) >= sites(seen)
    if not seen.unexamined:
        certain = {kind(f) for f in explained.breaks if "reached when" not in " ".join(f.notes)}
        assert certain <= set(map(kind, seen.breaks))

    if CASES[name].site and settings.release() == (2, 13):  # the release of the markers
        counts = score.compare(CASES[name], explained.to_dict(), explain=True)
        assert counts["lost"] <= (name in KNOWN_MISSES)


def test_the_known_misses_leave_the_score_that_the_readme_claims():
    assert CASES.keys() >= KNOWN_MISSES
    right = sum(len(case.expected) for case in CASES.values()) - len(KNOWN_MISSES)
    assert score.f1({"won": 2 * right, "lost": len(KNOWN_MISSES)}) >= 0.99
