import paddle
import pytest

import sot
from sot.graph.export import to_python
from tests.graph.replaying import ITERATING, assert_replays, function_of


def test_a_segment_replays():
    def model(x):
        y = paddle.nn.functional.softmax(paddle.tanh(x) @ x.T, axis=-1)
        y[0] = 2
        return (paddle.split(y, 2)[1] + paddle.ones([2], x.dtype) + y).astype(paddle.float64)

    x, traced = paddle.arange(6, dtype="float32").reshape([2, 3]), sot.trace(model)
    expected = traced(x)
    replayed = to_python(sot.report(traced).graph, 0).function(x)[-1]
    assert replayed.dtype == expected.dtype and paddle.equal_all(replayed, expected)


@pytest.mark.parametrize("body", [*ITERATING, "y = x * 1; y.unsqueeze_(0); return y + 1"])
def test_rows_writes_and_results_replay(body):
    assert_replays(function_of(body), paddle.arange(6, dtype="float32").reshape([2, 3]))
