"""Each reason and error class has a real producer, reached through the public functions."""

import builtins
import contextlib
import importlib
import random
import sys
import types

import attrs
import numpy as np
import paddle
import pytest
import torch

import sot
from sot.graph.export import to_python
from sot.targets import TARGETS, target_named

pytestmark = pytest.mark.filterwarnings("ignore")
# What only groups other classes, and the roots of the mirrors of exceptions.
ABSTRACT = {
    sot.BreakGraphReasonBase,
    sot.DataDependencyBreak,
    sot.SotErrorBase,
}


@paddle.jit.marker.force_dynamic
def forced(x):
    return x


def reads(x):
    return x.sum().item()


def gives_up(x):
    return f"{x}"


def too_slow(x):
    for _ in range(100):
        x = x + 1


def fails(error):
    def step(x):
        with contextlib.suppress(error):
            raise error

    return step


def traced(function, *args, **options):
    wrapped = sot.trace(function, **options)
    wrapped(*args)
    return sot.report(wrapped)


def classes_in(report):
    for found in report.breaks:
        yield type(found.reason)
        yield from (type(caller.reason) for caller in found.callers)
    yield from (getattr(sot, fallback.error) for fallback in report.fallbacks)
    yield from (getattr(sot, error.type) for error in report.exceptions)


def raised_by(action, *args, **options):
    with pytest.raises(sot.SotErrorBase) as caught:
        action(*args, **options)
    return type(caught.value)


def with_faulty_rule(monkeypatch, when):
    """A fault in a rule is a fault in `sot`. It goes into a copy of the target."""
    rule = sot.Rule(name="faulty", reason=sot.ForceBreak, on="id", when=when, message="", help="")
    target = target_named("paddle")
    copy = types.SimpleNamespace(TARGET=attrs.evolve(target))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, TARGETS["paddle"], copy)
        sot.add_rule(rule, target="paddle")
        return traced(lambda x: id(x), paddle.ones([2]))


def reports(monkeypatch):
    x, t = paddle.ones([2]), torch.ones(2)
    for step in (
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x if len(x[x > 0]) else -x,
        lambda x: reads(x),
        lambda x: gives_up(x),
        lambda x: forced(x),
        lambda x: x.grad,
        lambda x: np.sqrt([1.0]),
        lambda x: random.uniform(0, 1),
        lambda x: float(x.sum()),
        lambda x: [letter.lower() for letter in "ab"],
        lambda x: paddle.nn.functional.leaky_relu(x, x[0]),
        lambda x: sot.psdb.breakgraph(),
        lambda x: sot.psdb.fallback(),
        fails(BaseException),
        fails(Exception),
        fails(LookupError),
    ):
        yield traced(step, x)
    yield traced(too_slow, x, max_instructions=50)
    yield traced(lambda x: print(end=""), t)
    yield traced(lambda x: torch.manual_seed(0), t)
    yield traced(lambda x: x.to_sparse(), t)
    yield traced(lambda x: importlib.import_module("math"), t)
    yield sot.explain(lambda x: x * 2)(torch.nn.UninitializedParameter())
    groups = torch.ones(8, 16), torch.ones(2, 16, 16), torch.tensor([4, 8], dtype=torch.int32)
    yield sot.explain(lambda *args: torch._grouped_mm(*args))(*groups)
    yield with_faulty_rule(monkeypatch, lambda call: 1 / 0)
    yield with_faulty_rule(monkeypatch, lambda call: call.absent)


def test_each_reason_and_error_class_has_a_producer(monkeypatch):
    x = paddle.ones([2])
    produced = {cls for report in reports(monkeypatch) for cls in classes_in(report)}
    produced.add(raised_by(sot.trace(reads, strict=True), x))
    produced.add(raised_by(to_python, traced(reads, x).graph, 5))
    produced.add(raised_by(sot.trace(lambda x: x / 0, numerics=True, strict=True), torch.ones(2)))
    roots = sot.BreakGraphReasonBase, sot.SotErrorBase
    exported = [getattr(sot, name) for name in sot.__all__]
    classes = {cls for cls in exported if isinstance(cls, type) and issubclass(cls, roots)}
    assert sorted(cls.__name__ for cls in classes - ABSTRACT - produced) == []


def test_each_builtin_exception_is_reported_as_its_mirror():
    classes = {
        v for v in vars(builtins).values() if isinstance(v, type) and issubclass(v, Exception)
    }
    for cls in classes - {ExceptionGroup} - set(UnicodeError.__subclasses__()):
        assert list(classes_in(traced(fails(cls), 0)))[-1] is sot.SotCapturedExceptionFactory.get(
            cls
        )
