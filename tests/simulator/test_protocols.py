"""Operators in CPython's order, and the Python code that builtins call back."""

import bisect
import collections
import contextvars
import functools
import itertools
import math
import operator
import re

import numpy as np
import pytest

import sot
from tests.simulator.differential import assert_same, attempt, compiled


def logging_class(log, name, base, methods, result):
    def method(label):
        return lambda self, *args: log(name, label) or result

    return type(name, (base,), {label: method(label) for label in methods})


@pytest.mark.parametrize(
    ("symbol", "methods"),
    [
        *((s, f"{n} r{n}") for s, n in (("+", "add"), ("*", "mul"), ("**", "pow"), ("|", "or"))),
        ("+=", "iadd add radd"),
        ("*=", "imul mul rmul"),
        ("<", "lt gt"),
        ("==", "eq"),
        ("!=", "ne eq"),
    ],
)
def test_operators_try_their_methods_in_order(symbol, methods):
    body = f"a {symbol} b; return a" if symbol in ("+=", "*=") else f"return a {symbol} b"
    apply = compiled(f"def main(a, b): {body}")
    names = [f"__{name}__" for name in methods.split()]

    def case(log):
        makers = [lambda: 2, lambda: [1], lambda: "s"]
        for result, defined in itertools.product((NotImplemented, 1), (names, names[-1:])):
            base = logging_class(log, "Base", object, defined, result)
            makers += [base, logging_class(log, "Heir", base, (), result)]
            makers += [
                logging_class(log, "Sub", parent, defined, result) for parent in (base, list)
            ]
        for left, right in itertools.product(makers, makers):
            attempt(log, apply, left(), right())

    assert_same(case)


CONVERSIONS = {
    len: "len", hash: "hash", repr: "repr", str: "str", bytes: "bytes", int: "int", bool: "bool",
    float: "float", complex: "complex", operator.index: "index", format: "format", iter: "iter",
    round: "round", range: "index", math.sqrt: "float", aiter: "aiter", "{}".format: "format",
    "{!r}".format: "repr", reversed: "reversed", list: "iter",
}  # fmt: skip


def test_conversions_check_what_the_method_returns():
    def case(log):
        for builtin, name in CONVERSIONS.items():
            for result in (1, True, -1, 2.5, "s", b"b", None, 1 << 70):
                attempt(log, builtin, logging_class(log, "Odd", object, [f"__{name}__"], result)())

    assert_same(case)


def pull(value=0, *others):
    """Breaks the graph, and returns `value`."""
    return value if np.ones(1).sum() > 0 else None


class Pulling:
    __hash__ = None

    def __getitem__(self, index):
        return pull((1, 2)[index])

    def __add__(self, other):
        return pull(1)

    __radd__ = __rmul__ = __pow__ = __eq__ = __lt__ = __gt__ = __call__ = __add__

    def __index__(self):
        return pull(1)

    def __float__(self):
        return pull(1.0)

    def __round__(self, digits):
        return pull(digits)

    def __str__(self):
        return pull("text")

    def __class_getitem__(cls, item):
        return pull(item)

    attribute = property(__index__)


class PullingMapping(collections.UserDict):
    def __getitem__(self, key):
        return pull(key)


CALLED_BACK = [
    "",
    "sorted([2, 1], key=pull)",
    "len(sorted([Pulling(), Pulling()]))",
    "sorted([2, 1], key=functools.cmp_to_key(pull))",
    "max([1, 2], key=pull)",
    "list(map(pull, [1]))",
    "list(filter(pull, [1]))",
    "sum(pull(n) for n in (0.1, 0.2, 0.3))",
    "sum([0.1, 0.2, Pulling(), 3])",
    "math.prod([2, Pulling()], start=2)",
    "functools.reduce(pull, [1, 2])",
    "functools.partial(pull, 1)()",
    "list(Pulling())",
    'list(zip(Pulling(), "ab"))',
    "list(iter(pull, 0))",
    "list(itertools.chain.from_iterable([Pulling()]))",
    "list(itertools.accumulate([1, 2], func=pull))",
    "bisect.bisect([1, 2], 1, key=pull)",
    'collections.defaultdict(pull)["key"]',
    "dict(PullingMapping(a=1))",
    "{**PullingMapping(a=1)}",
    'operator.attrgetter("attribute.real", "attribute")(Pulling())',
    "operator.itemgetter(0)(Pulling())",
    'operator.methodcaller("__call__", other=1)(Pulling())',
    '"{} {x.attribute} {x[0]:>3}".format(Pulling(), x=Pulling())',
    'f"{Pulling()}"',
    "[0, 1].index(Pulling())",
    "(0, 1).count(Pulling())",
    "Pulling() in [0]",
    "math.sqrt(Pulling())",
    "range(Pulling())",
    "round(Pulling(), 2)",
    "pow(Pulling(), 2)",
    "Pulling[1]",
    're.compile("a").sub(lambda found: pull("b"), "a")',
    "contextvars.copy_context().run(pull, 1)",
    "",
][1:-1]
MODULES = (bisect, collections, contextvars, functools, itertools, math, operator, re)


@pytest.mark.parametrize("expression", CALLED_BACK)
def test_a_break_is_seen_in_code_that_a_builtin_calls(expression):
    names = {module.__name__: module for module in MODULES}
    main = compiled(
        f"def main(): return {expression}",
        **names,
        pull=pull,
        Pulling=Pulling,
        PullingMapping=PullingMapping,
    )
    traced = sot.trace(main)
    assert traced() == main()
    assert "pull" in [found.function for found in sot.report(traced).breaks]
