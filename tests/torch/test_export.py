import torch

import sot
from sot.graph.export import to_python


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
