import pytest
import torch

import sot
from sot.graph.export import to_python
from tests.graph.replaying import ITERATING, assert_replays, function_of, replayed


def test_replaying_a_models_segments_gives_its_output():
    torch.manual_seed(0)
    first, second = torch.nn.Linear(4, 8), torch.nn.LayerNorm(4)

    def model(x):
        left, right = first(x).relu_().chunk(2, dim=-1)
        if left.sum() > 0:
            left = left.to(torch.float64).T.T.to(torch.device("cpu"), torch.float32)
        values, _ = (second(left) + right.view(x.shape)).topk(2)
        return values.masked_fill(values < 0, float("-inf")).softmax(-1)[:, :1]

    x, traced = torch.rand(3, 4), sot.trace(model)
    expected, graph = traced(x), sot.report(traced).graph
    exports = [to_python(graph, index) for index in range(len(graph.segments))]
    given, known = iter([x, *first.parameters(), *second.parameters()]), {}
    for exported in exports:
        arguments = [known[value] if value.op else next(given) for value in exported.inputs]
        known.update(zip(exported.outputs, exported.function(*arguments), strict=True))
    assert len(exports) > 1
    assert torch.equal(known[graph.ops[-1].outputs[0]], expected)


X = torch.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "body",
    [
        *ITERATING,
        "a, b, c = x[0].long(); return a + b * c",
        "y = x * 1; y[0].zero_(); return y",
        "y = x * 1; y.sum().item(); y[0].zero_(); return y",
        "y = x * 1; y.data = x * 3; return y + 1",
        "y = x * 1; y.unsqueeze_(0); return y + 1",
        "y = x * 1; if not torch.compiler.is_compiling(): y.mul_(2); return y + 1",
        "y = x * 1; if not torch.compiler.is_compiling(): y = y * 2; return y + 1",
        "y = x * 1; y.requires_grad = True; (y * y).sum().backward(); return y.grad + 1",
    ],
)
def test_rows_writes_and_results_replay(body):
    assert_replays(function_of(body, torch=torch), X)


@pytest.mark.parametrize(
    "line", ["y.untyped_storage().fill_(0)", "torch.compiler.disable(lambda: y.mul_(2))()"]
)
def test_a_write_that_the_graph_lacks_is_refused(line):
    with pytest.raises(sot.ExportError):
        replayed(function_of(f"y = x * 1; {line}; return y", torch=torch), X)
