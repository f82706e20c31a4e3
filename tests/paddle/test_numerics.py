import paddle
import pytest

import sot
from tests.numerics.checking import check, made


def test_the_first_bad_value_is_found():
    x = paddle.to_tensor([-1.0, 1e6])
    assert made(lambda x: x.sqrt().exp().sum(), x) == [("nan", "sqrt"), ("overflow", "exp")]
    assert made(lambda x: x.clone().exp_() * 2, x) == [("overflow", "exp_")]
    assert made(lambda x: x + 1, x.sqrt()) == [("nan", "x")]
    assert made(lambda x: x + 1, paddle.zeros([0, 2])) == []


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_types(dtype):
    (found,) = check(lambda x: x.astype(dtype), paddle.to_tensor([2, 1e300], "float64"))
    assert (found.kind, found.outputs[0].dtype, found.outputs[0].max) == ("overflow", dtype, 2)


def test_masks_and_discarded_values_are_no_findings():
    def written(x):
        y = x.clone()
        y[0] = float("-inf")
        return paddle.nn.functional.softmax(y)

    x = paddle.to_tensor([0.0, 1.0])
    assert made(written, x) == made(lambda x: paddle.where(x > 0, x.log(), x), x) == []
    assert made(lambda x: x + paddle.full([2], float("-inf")), x) == []
    assert made(lambda x: paddle.where(x < 1, x.log(), x), x) == [("overflow", "log")]


def test_gradients_and_the_step_of_an_optimizer_are_checked():
    def train(loss, rate):
        layer = paddle.nn.Linear(1, 1)
        optimizer = paddle.optimizer.SGD(rate, parameters=layer.parameters())
        loss(layer(paddle.full([1, 1], 100.0))).backward()
        optimizer.step()

    assert made(train, lambda y: y.sum(), 0.1) == []
    assert made(train, lambda y: y.sum(), 1e37) == [("overflow", "step")]
    assert made(train, lambda y: (y * 0).sqrt().sum(), 0.1) == [("nan", "backward")]


def test_a_forecast_has_the_layer_and_keeps_casts_wide():
    model = paddle.nn.Sequential(paddle.nn.ReLU(), paddle.nn.Linear(1, 1))
    model[1].weight.set_value(paddle.full([1, 1], 100.0))
    x = paddle.to_tensor([[1000.0]])
    assert [(f.kind, f.module) for f in check(model, x, numerics="float16")] == [("forecast", "1")]
    assert made(lambda x: x.astype("float32").square(), x, numerics="float16") == []
    assert made(lambda x: x.cast(paddle.float32).square().cast(x.dtype), x, numerics="float16") == [
        ("forecast", "cast")
    ]


def test_ops_are_timed():
    traced = sot.trace(lambda x: float(paddle.matmul(x, x).sum()), profile=True)
    traced(paddle.ones([8, 8]))
    report = sot.report(traced)
    assert {time.op: time.nanoseconds for time in report.op_times}["paddle.matmul"] > 0
    assert report.break_times[0].nanoseconds > 0
    assert "host times" not in str(report)
