"""What `sot` reads from the installed torch, against what Dynamo and the dispatcher say."""

import importlib
import inspect
import subprocess
import sys
from types import BuiltinFunctionType, FunctionType

import pytest
import torch
from torch._dynamo import trace_rules as real_rules

import sot
from sot.libraries.callees import identify
from sot.targets.dynamo import operators, trace_rules
from sot.targets.dynamo.rules import python

pytestmark = pytest.mark.filterwarnings("ignore")

MODULES = """
    torch torch.amp torch.autograd torch.autograd.functional torch.autograd.graph torch.compiler
    torch.cpu torch.cuda torch.distributed torch.fft torch.func torch.jit torch.linalg torch.masked
    torch.nested torch.nn.functional torch.nn.init torch.nn.utils torch.profiler.itt torch.sparse
    torch.special torch.utils.data
""".split()  # noqa: SIM905


def public_functions(module):
    for name, function in vars(importlib.import_module(module)).items():
        is_function = type(function) in (FunctionType, BuiltinFunctionType)
        if is_function and not name.startswith("_") and identify(function).library == "torch":
            yield name, function


@pytest.mark.parametrize("module", MODULES)
def test_a_function_is_skipped_if_dynamo_says_so(module):
    functions = dict(public_functions(module))
    skipped = {
        name
        for name, function in functions.items()
        if real_rules.lookup(function).__name__ == "SkipFunctionVariable"
    }
    predicted = {name for name, f in functions.items() if trace_rules.treatment(f) == "skip"}
    assert functions
    assert predicted == skipped
    assert all(
        trace_rules.may_skip(identify(functions[name]))
        for name in skipped
        if inspect.unwrap(functions[name]) is functions[name]
    )


def test_the_packages_that_dynamo_skips_are_known_without_torch():
    assert set(real_rules.THIRDPARTY_SKIPLIST) - python._SKIPPED_PACKAGES <= {"numpy", "fx2trt_oss"}


@pytest.mark.parametrize("tag", [operators.DYNAMIC_SHAPE, operators.READS_DATA])
def test_the_tags_are_those_of_the_dispatcher(tag):
    tagged = set()
    for qualified in torch._C._dispatch_get_all_op_names():
        name, _, overload = qualified.partition(".")
        found = name.startswith("aten::") and torch._C._get_operation_overload(name, overload)
        if found and getattr(torch.Tag, tag) in found[2]:
            tagged.add(operators.stem(name.removeprefix("aten::")))
    assert operators.tagged(tag) == tagged


def test_the_lists_are_read_without_importing_dynamo():
    program = """
import sys, torch, sot
def f(x):
    torch.set_flush_denormal(False)
    return torch.ops.aten.nonzero(x) * torch.get_num_interop_threads()
traced = sot.trace(f)
traced(torch.ones(2))
print(len(sot.report(traced).breaks), "torch._dynamo" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["3", "False"], done.stderr


def test_a_fake_kernel_is_not_run_under_trace_and_gives_its_size_under_explain():
    runs = []

    @torch.library.custom_op("installed_lists::keep", mutates_args=())
    def keep(x: torch.Tensor) -> torch.Tensor:
        return x[x > 0].clone()

    def unknown_size():
        return torch.library.get_ctx().new_dynamic_size()

    @keep.register_fake
    def _(x):
        runs.append(1)
        return x.new_empty(unknown_size())

    def f(x):
        return keep(x).sum()

    traced = sot.trace(f)
    traced(torch.ones(3))
    assert not runs
    for report in sot.report(traced), sot.explain(f)(torch.ones(3)):
        assert report.complete
        assert [found.rule for found in report.breaks] == ["registered-op-of-unknown-shape"]
