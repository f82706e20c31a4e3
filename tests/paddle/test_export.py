import paddle

import sot
from sot.graph.export import to_python


def test_a_segment_replays():
    def model(x):
        y = paddle.nn.functional.softmax(paddle.tanh(x) @ x.T, axis=-1)
        y[0] = 2
        return (paddle.split(y, 2)[1] + paddle.ones([2], x.dtype) + y).astype(paddle.float64)

    x, traced = paddle.arange(6, dtype="float32").reshape([2, 3]), sot.trace(model)
    expected = traced(x)
    replayed = to_python(sot.report(traced).graph, 0).function(x)[-1]
    assert replayed.dtype == expected.dtype and paddle.equal_all(replayed, expected)
