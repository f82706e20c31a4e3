"""Tracing runs no hook of the user's, and finds no break in code that Dynamo never looks at."""

import functools
import gc
import logging
import sys
import warnings

import pytest
import torch

import sot

X = torch.ones(2)


class Logger(logging.Logger):
    @functools.cache  # noqa: B019
    def warning_once(self, text):
        self.warning(text)

    @functools.cache  # noqa: B019
    def print_once(self, text):
        remember(text)

    @functools.cache  # noqa: B019
    def warn_once(self, text):
        warnings.warn(text, stacklevel=1)


def remember(text, *_):
    print(text, file=sys.__stderr__, end="\r")
    return True


class Handler(logging.Handler):
    def emit(self, record):
        remember(self.format(record))


class Formatter(logging.Formatter):
    def format(self, record):
        return str(remember(record.msg))


class Stream:
    write = staticmethod(remember)


@pytest.mark.parametrize("method", ["warning", "warning_once", "print_once", "warn_once"])
def test_nothing_beneath_a_logging_call_is_a_break_of_its_own(method, monkeypatch):
    logger, handler = Logger("unseen"), Handler()
    handler.setFormatter(Formatter())
    logger.addHandler(handler)
    logger.addFilter(lambda record: remember(record.msg))
    monkeypatch.setattr(warnings, "showwarning", remember)
    monkeypatch.setattr(sys, "stdout", Stream())

    def step(x, text):
        x = x + 1
        getattr(logger, method)(text)
        return x + 1

    traced = sot.trace(step)
    traced(X, "traced")
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    torch.compile(step, backend="eager")(X, "compiled")
    assert sum(torch._dynamo.utils.counters["graph_break"].values()) == 1
    assert [found.function for found in sot.report(traced).breaks] == ["step"]


def test_a_custom_function_gets_no_subclass():
    hooks = []

    class Meta(type(torch.autograd.Function)):
        def mro(cls):
            hooks.append("mro")
            return super().mro()

    class Double(torch.autograd.Function, metaclass=Meta):
        def __init_subclass__(cls):
            hooks.append("subclass")

        @staticmethod
        def forward(ctx, x):
            hooks.extend(Double.__subclasses__())
            return x * x.sum().item()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 2

    hooks.clear()
    gc.collect()
    x, before = torch.ones(2, requires_grad=True), torch.autograd.Function.__subclasses__()
    traced = sot.trace(lambda x: Double.apply(x))
    result = traced(x)
    assert (hooks, torch.autograd.Function.__subclasses__()) == ([], before)
    result.sum().backward()
    assert (result.grad_fn.name(), x.grad.tolist()) == ("DoubleBackward", [2, 2])
    assert sot.report(traced).breaks[0].function.endswith("forward")


def test_the_names_of_a_models_parts_are_shown_though_no_source_has_them():
    name = "".join(reversed("daeh-txet"))

    class Head(torch.nn.Module):
        scale = 1

        def forward(self, x):
            return x * self.scale

    class Net(torch.nn.Module):
        def forward(self, x, name):
            return self.heads[name](x)

    net = Net()
    net.heads = torch.nn.ModuleDict({name: Head()})
    traced = sot.trace(net)
    for net.heads[name].scale in (1, 2):
        traced(X, name)
    assert [found.source for found in sot.report(traced).recompiles] == [
        f"self.heads[{name!r}].scale"
    ]


def test_an_op_that_cannot_be_inferred_does_not_quote_its_arguments():
    @torch.library.custom_op("unseen::keyed", mutates_args=())
    def keyed(x: torch.Tensor, key: str) -> torch.Tensor:
        return x.clone()

    @keyed.register_fake
    def _(x, key):
        raise NotImplementedError(f"no kernel for {key}")

    secret = "".join(reversed("jqzxvkw"))
    report = sot.explain(lambda x, key: keyed(x, key))(X, secret)
    assert not report.clean
    assert secret not in str(report.to_dict())
