"""Replays all of a trace's segments, as a user would."""

import copy

import sot
from sot.graph.export import to_python

# Each works on a 2 by 3 array of any library.
ITERATING = [
    "q, k = x * 2; return q + k",
    "q, *rest = x * 2; return q, rest[0]",
    "t = x[0]; for r in x: t = t + r * 2 + 1; return t",
    "t = x.sum(); for r in x[0] * 2: t = t * r + 1; return t",
    "t = x[0]; for r in x * 2: t = t + r * r.sum().item(); return t",
    "t = x[0]; for i, (a, b) in enumerate(zip(x, x * 2)): t = t + a * b * i; return t",
    "return list(x * 2)[1] + 1",
    "return sum(r * 2 for r in x)",
    "import itertools; return [r + 1 for r in itertools.chain.from_iterable([x * 2])][1]",
    "h = x * 2; return h, h.sum()",
]


def function_of(body, **names):
    """A function of `x`, from its lines with semicolons between them."""
    exec("def f(x):\n    " + body.replace("; ", "\n    "), names)
    return names["f"]


def replayed(function, x):
    """What the traced call returns, and the arrays that the segments give for it."""
    traced = sot.trace(function)
    expected = traced(copy.deepcopy(x))
    graph, given, known = sot.report(traced).graph, [copy.deepcopy(x)], {}
    for index in range(len(graph.segments)):
        exported = to_python(graph, index)
        arguments = [known[value] if value in known else given.pop() for value in exported.inputs]
        known.update(zip(exported.inputs, arguments, strict=True))
        known.update(zip(exported.outputs, exported.function(*arguments), strict=True))
    return expected, [known[value] for value in graph.results]


def assert_replays(function, x):
    expected, results = replayed(function, x)
    expected = expected if type(expected) is tuple else [expected]
    assert [array.tolist() for array in results] == [array.tolist() for array in expected]
