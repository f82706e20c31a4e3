import io
import logging
import random
import struct
import subprocess
import sys
import types

import numpy as np
import pytest

import sot
from sot.graph.export import to_dot, to_python
from tests.graph.replaying import ITERATING, assert_replays, function_of, replayed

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


X = np.arange(6.0).reshape(2, 3)
NAMES = {"np": np, "io": io, "logging": logging, "random": random, "struct": struct}


@pytest.mark.parametrize("body", ITERATING)
def test_rows_and_results_replay(body):
    assert_replays(function_of(body), X)


@pytest.mark.parametrize(
    "body",
    [
        "y = x * 1j; y.real = 2; return y + 1",
        "y = x * 1; y.flat = 3; return y",
        "y = x * 1; y.resize(6, refcheck=False); return y + 1",
        "y = x * 1; for r in y: r += 1; return y",
        "y = x * 1; np.multiply(x, 3, out=y[:]); return y",
        "x[0].fill(2); return x",
        "y = x * 1; np.testing.assert_allclose(y, x); return y + y.flags.c_contiguous",
        "y = x * 1; logging.getLogger('export').debug('%s', y); return y + 1",
    ],
)
def test_writes_replay_and_reads_are_no_obstacle(body):
    assert_replays(function_of(body, **NAMES), X)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("y.flat[0] = 9", "flat"),
        ("y.data[0] = 9.0", "data"),
        ("memoryview(y)[0] = 9.0", "memoryview"),
        ("np.add.at(y, [0], 1)", "at"),
        ("np.copyto(dst=y, src=2.0)", "copyto"),
        ("struct.pack_into('d', y, 0, 9.0)", "pack_into"),
        ("io.BytesIO(bytes(8)).readinto(y)", "readinto"),
        ("random.Random(1).shuffle(y)", "shuffle"),
        ("for v in np.nditer(y, op_flags=['readwrite']): v[...] = 3", "nditer"),
        ("y = next(iter(y))", "iter"),
        ("y = np.histogramdd(y)[1][0]", "histogramdd"),
    ],
)
@pytest.mark.parametrize("result", ["y", "y + 1"])
def test_what_the_graph_lacks_is_refused(line, cause, result):
    with pytest.raises(sot.ExportError, match=f"{cause}`.* at <string>:3"):
        replayed(function_of(f"y = x[0] + 1; {line}; return {result}", **NAMES), X)


def test_the_results_are_the_last_outputs_wherever_they_are_held():
    def function(x):
        a = x + 1
        b = a * 2
        c = b * 3
        result = {"b": b, "rest": [types.SimpleNamespace(a=a), "text"], "c": c}
        result["itself"] = result
        return result

    exported = to_python(graph_of(function, np.ones(1))[1], 0)
    assert [array.item() for array in exported.function(np.ones(1))] == [4, 2, 12]


def test_rows_are_not_counted_as_ops_and_only_max_ops_of_them_are_kept():
    _, graph = graph_of(lambda x: x + len([row for row in x]), np.ones((50, 2)), max_ops=5)  # noqa: C416
    assert len(graph.ops) == 1 and len(graph.replay_steps) == 5
    with pytest.raises(sot.ExportError, match="max_ops"):
        to_python(graph, 0)


def test_an_iterator_over_rows_outlives_the_call():
    (plain, paired), graph = graph_of(lambda x: (iter(x), zip(x * 2, strict=True)), X)
    assert type(plain) is type(iter(X))
    assert [row.tolist() for (row,) in paired] == (X * 2).tolist() and not graph.replay_steps
