import paddle

import sot


def test_a_py_layer_gets_no_subclass():
    hooks = []

    class Double(paddle.autograd.PyLayer):
        def __init_subclass__(cls):
            hooks.append(cls)

        @staticmethod
        def forward(ctx, x, scale=1):
            return x * scale

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 5

    x = paddle.ones([2])
    x.stop_gradient = False
    result = sot.trace(lambda x: Double.apply(x, scale=2))(x)
    assert (hooks, Double.__subclasses__()) == ([], [])
    result.sum().backward()
    assert (result.tolist(), x.grad.tolist()) == ([2, 2], [5, 5])
    assert result.grad_fn.name() == Double.apply(x).grad_fn.name()
