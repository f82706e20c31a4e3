"""Code that runs eagerly and makes `torch.compile` raise is never clean, and the verdict says it.

PYTEST_DONT_REWRITE, because the compiler is given an `assert` of this file.
"""

import pytest
import torch

import sot
from sot.reporting.entries import verdict
from sot.reporting.gate import review

pytestmark = pytest.mark.filterwarnings("ignore")


@torch.library.custom_op("compiler_raises::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


class Shaped(type):
    def __instancecheck__(cls, value):
        return value.ndim == 2


class Matrix(metaclass=Shaped):
    pass


def without_fake_kernel(x):
    return triple(x) + 1


def marks_a_size(x):
    torch._dynamo.maybe_mark_dynamic(x, 0)
    return x + 1


def reshaped(x):
    return x.view(3, -1)


def catches_in_the_caller(x):
    try:
        return reshaped(x)
    except RuntimeError:
        return x + 1


def asserts_a_shape(x):
    assert isinstance(x, Matrix)
    return x + 1


def reads_inside_cond(x):
    return torch.cond(x.sum() > 0, lambda x: x * x.max().item(), lambda x: -x, (x,))


def report_of(tool, function, **options):
    x = torch.ones(4, 4)
    if tool == "explain":
        return sot.explain(function, **options)(x)
    traced = sot.trace(function, **options)
    traced(x)
    return sot.report(traced)


@pytest.mark.parametrize("tool", ["trace", "explain"])
@pytest.mark.parametrize(
    "function",
    [without_fake_kernel, marks_a_size, catches_in_the_caller, asserts_a_shape, reads_inside_cond],
)
def test_the_report_says_that_the_compiler_raises(function, tool):
    function(torch.ones(4, 4))
    torch._dynamo.reset()
    with pytest.raises((RuntimeError, AssertionError)):
        torch.compile(function, backend="eager")(torch.ones(4, 4))
    report = report_of(tool, function)
    assert not report.clean and review(report, enforced=True).fails
    assert [found.raises for found in report.breaks] == [True]
    assert "the compiler raises an error in 1 place" in verdict(report)


def test_a_break_raises_only_under_fullgraph():
    def prints(x):
        print(end="")
        return x + 1

    assert "raises" not in verdict(report_of("trace", prints))
    assert "raises" in verdict(report_of("trace", prints, fullgraph=True))


def test_an_error_that_nothing_catches_is_the_programs_own():
    traced = sot.trace(reshaped)
    with pytest.raises(RuntimeError):
        traced(torch.ones(4, 4))
    assert not sot.report(traced).breaks


def test_a_type_test_that_compiled_code_answers_otherwise_is_an_effect():
    def doubles_matrices(x):
        return x * 2 if isinstance(x, Matrix) else x * 3

    x = torch.ones(4, 4)
    assert not torch.equal(torch.compile(doubles_matrices, backend="eager")(x), doubles_matrices(x))
    assert [effect.rule for effect in report_of("trace", doubles_matrices).effects] == [
        "tensor-type-test"
    ]
