"""The count of graphs is that of the real torch.compile, for one call."""

import random

import pytest
import torch
from torch import nn

import sot
from benchmarks.corpus.oracles.oracle_graphs import real_graphs
from benchmarks.corpus.scorers import score_graphs

X = torch.ones(4)
SAMPLE = {
    "torch_cases.py": "half_precision_overflow_guard sgd_training_step lstm_tagger",
    "torch_flow_cases.py": "comprehension_calls_breaking_helper tensor_or_default",
    "torch_applied_cases.py": "crop_to_foreground length_regulator",
}


def report_of(function, *args, **options):
    traced = sot.trace(function, **options)
    traced(*args)
    return sot.report(traced)


def check(function, *args):
    report = report_of(function, *args)
    assert report.graphs == real_graphs(function, args, {})
    assert sum(found.graphs for found in report.breaks) == max(report.graphs - 1, 0)


def inner(x):
    x = x + 1
    print(end="")
    return x * 2


def middle(x):
    return inner(x - 1).sin()


def outer(x):
    return middle(x.cos()) / 2


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, x):
        x = self.linear(x)
        print(end="")
        return x.tanh()


def test_each_frame_on_the_way_to_a_break_has_graphs_of_its_own():
    check(outer, X)
    assert report_of(outer, X).graphs == sot.explain(outer)(X).graphs == 6


def test_a_callee_in_a_loop_is_compiled_once_and_entered_each_time():
    def looped(x):
        for _ in range(5):
            x = inner(x) + 1
        return x

    check(looped, X)
    (found,) = report_of(looped, X).breaks
    assert (found.graphs, found.graph_calls, found.uncompiled_ops) == (1, 9, 5)


@pytest.mark.parametrize("sizes", [(2, 2, 2), (2, 3, 4, 5), (2, 3, 1, 4), (1, 2, 3)])
def test_a_callee_is_compiled_again_until_its_sizes_are_general(sizes):
    check(lambda xs: [inner(x) for x in xs], [torch.ones(size) for size in sizes])


@pytest.mark.parametrize("grad", [True, False])
@pytest.mark.parametrize("widths", [(4, 4, 4, 4), (4, 5, 6, 7, 8)])
def test_layers_share_graphs_only_if_their_weights_and_gradients_are_alike(widths, grad):
    with torch.set_grad_enabled(grad):
        check(nn.Sequential(*map(Block, widths, widths[1:])), X)


@pytest.mark.parametrize(
    ("file", "name"), [(file, name) for file, names in SAMPLE.items() for name in names.split()]
)
def test_a_sample_of_the_corpus(file, name):
    build = score_graphs.named_cases(file)[f"case_{name}"]
    assert score_graphs.predicted_graphs(*build()) == real_graphs(*build())


def random_program(rng):
    """Functions that call earlier ones, with breaks in loops, `try` blocks and branches."""
    lines = []
    for number in range(4):
        lines.append(f"def f{number}(x):")
        for _ in range(rng.randint(2, 4)):
            simple = ["x = x + 1", "x = x.sin()", "print(end='')"]
            step = rng.choice(simple + [f"x = f{n}(x)" for n in range(number)] * 2)
            around = ["{}"] * 5 + [
                "for _ in range(2):\n        {}",
                "if x.abs().sum() >= 0:\n        {}",
                "try:\n        {}\n    finally:\n        x = x * 2",
            ]
            lines.append("    " + rng.choice(around).format(step))
        lines.append("    return x")
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed, tmp_path):
    path, names = tmp_path / "program.py", {"__name__": "program"}
    path.write_text(random_program(random.Random(seed)))
    exec(compile(path.read_text(), str(path), "exec"), names)
    check(names["f3"], X)
