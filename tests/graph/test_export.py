import random
import subprocess
import sys

import numpy as np
import pytest

import sot
from sot.graph.export import to_dot, to_python

LINES = [
    "a = a + b * 2",
    "b = np.tanh(a) @ b.T",
    "a = np.where(a > b, a, float('-inf')).clip(-3, 3)",
    "a, b = np.split(np.concatenate([a, b], axis=0), 2)",
    "[b] = np.split(b, 1)",
    "a[..., 1:] = b[::-1, :2]",
    "b += np.arange(3, dtype=np.float32)",
    "b = (b + 1j).real.astype(np.dtype('float64'))",
    "a = np.linalg.qr(a)[0] - a.sum(axis=(0,), keepdims=True)",
    "a.sort(axis=0)",
    "np.fill_diagonal(b, 0.5)",
    "a = a / (abs(b).max().item() + 1)",
    "b = b * 2 if a.mean() > 0 else b - 1",
]


def graph_of(function, *args, **options):
    traced = sot.trace(function, **options)
    return traced(*args), sot.report(traced).graph


@pytest.mark.parametrize("seed", range(25))
def test_replaying_the_segments_gives_the_traced_value(seed):
    lines = ["a, b = x + 0, x * x", *random.Random(seed).choices(LINES, k=8), "return a - b"]
    namespace = {"np": np}
    exec("def f(x):\n    " + "\n    ".join(lines), namespace)
    x = np.random.default_rng(seed).normal(size=(3, 3))
    expected, graph = graph_of(namespace["f"], x)
    known = {graph.ops[0].inputs[0]: x}
    for index in range(len(graph.segments)):
        exported = to_python(graph, index)
        results = exported.function(*(known[value] for value in exported.inputs))
        known.update(zip(exported.outputs, results, strict=True))
    np.testing.assert_array_equal(known[graph.ops[-1].outputs[0]], expected)


def test_the_source_runs_on_other_data_without_sot():
    _, graph = graph_of(lambda x: np.linalg.norm(x * 2), np.ones(2))
    script = to_python(graph, 0).source + "print(*segment(numpy.array([3.0, 4.0])))"
    assert "sot" not in script
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "10.0"


def test_dot_has_a_node_for_each_op_and_an_edge_for_each_use():
    _, graph = graph_of(lambda x: np.exp(x) + x, np.ones((2, 3), "float32"))
    dot = to_dot(graph, 0)
    assert 'op0 [label="numpy.exp\\nfloat32[2, 3]\\ntest_export.py:' in dot
    edges = [line.strip() for line in dot.splitlines() if "->" in line]
    assert edges == ["x0 -> op0;", "op0 -> op1;", "x0 -> op1;"]


@pytest.mark.parametrize(
    ("function", "options", "index", "cause"),
    [
        (lambda x: np.apply_along_axis(lambda v: v, 0, x), {}, 0, "argument of type function"),
        (lambda x: np.random.default_rng(0).random(3) + x, {}, 0, "test_export.py"),
        (lambda x: x + 1 + 1 + 1, {"max_ops": 2}, 0, "max_ops"),
        (lambda x: x + 1, {}, 1, "there is no segment 1"),
    ],
)
def test_what_cannot_be_exported_says_why(function, options, index, cause):
    _, graph = graph_of(function, np.ones(3), **options)
    with pytest.raises(sot.ExportError, match=cause):
        to_python(graph, index)
