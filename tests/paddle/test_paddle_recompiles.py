"""Predicted counts of translations against those of the real Paddle SOT, call by call."""

import contextlib

import paddle
import pytest
from paddle import nn
from paddle.jit.sot import symbolic_translate

import sot

pytestmark = pytest.mark.filterwarnings("ignore")


def work(x):
    """SOT compiles, and fully guards, only a graph of 10 ops or more."""
    for _ in range(6):
        x = x * 2 + 1
    return x


def scaled(x, factor):
    return work(x) * factor


def repeated(x, times):
    for _ in range(times):
        x = work(x)
    return x


def chosen(x, mode):
    return work(x) if mode == "a" else work(-x)


def stacked(parts):
    return work(paddle.stack(parts))


class Counter(nn.Layer):
    def __init__(self):
        super().__init__()
        self.step = 1

    def forward(self, x):
        self.step += 1
        return work(x) * self.step


def call_layer(layer, x):
    return layer(x)


def ones(*shape, dtype="float32", stop_gradient=True, dynamic=False):
    x = paddle.ones(shape, dtype)
    x.stop_gradient = stop_gradient
    if dynamic:
        paddle.jit.marker.dynamic_dims(x, 0)
    return x


def counting():
    layer = Counter()
    return [(layer, ones(2))] * 4


CASES = {
    "same": (work, lambda: [(ones(2),)] * 3),
    "sizes": (work, lambda: [(ones(size),) for size in (2, 3, 4, 1, 2)]),
    "first size is 1": (work, lambda: [(ones(size),) for size in (1, 3, 4)]),
    "declared": (work, lambda: [(ones(size, dynamic=True),) for size in (2, 3, 4)]),
    "rank": (work, lambda: [(ones(2),), (ones(2, 2),), (ones(2),)]),
    "dtype": (work, lambda: [(ones(2),), (ones(2, dtype="float64"),), (ones(2),)]),
    "stop_gradient": (work, lambda: [(ones(2),), (ones(2, stop_gradient=False),)]),
    "ints": (scaled, lambda: [(ones(2), k) for k in (2, 3, 4, 5)]),
    "negative ints": (scaled, lambda: [(ones(2), k) for k in (2, 3, -1, -2, 4)]),
    "floats": (scaled, lambda: [(ones(2), k) for k in (0.5, 1.5, 2.5, 0.5)]),
    "tensor factor": (scaled, lambda: [(ones(2), ones() * k) for k in (0.5, 1.5, 2.5)]),
    "loop count": (repeated, lambda: [(ones(2), k) for k in (1, 2, 3)]),
    "texts": (chosen, lambda: [(ones(2), mode) for mode in "abca"]),
    "lengths": (stacked, lambda: [([ones(2) for _ in range(n)],) for n in (1, 2, 3, 2)]),
    "counter": (call_layer, counting),
    "limit": (scaled, lambda: [(ones(2), k + 0.5) for k in range(23)]),
}


@pytest.mark.parametrize("name", CASES)
def test_translations_are_predicted_call_by_call(oracle, name):
    function, calls = CASES[name]
    cache, traced, real, predicted = oracle.OpcodeExecutorCache(), sot.trace(function), [], []
    cache.clear()
    for args in calls():
        symbolic_translate(function)(*args)
        real.append(min(cache.translate_count, 20))  # it counts the call at which it gives up
    for args in calls():
        traced(*args)
        predicted.append(sot.report(traced).compiles)
    assert predicted == real


def test_a_recompile_names_its_cause_and_paddles_limit():
    traced = sot.trace(scaled)
    for k in range(23):
        traced(ones(2), k + 0.5)
    [found] = sot.report(traced).recompiles
    assert (found.source, found.reaches_limit) == ("factor", True) and "0-d tensor" in found.help


@contextlib.contextmanager
def casting(number):
    """What `auto_cast` sets on a GPU. On a CPU it does nothing."""
    state = paddle.base.core._get_amp_attrs()
    before = state._amp_level, state._amp_dtype
    if number:
        state._amp_level = paddle.base.core.AmpLevel.O1
        state._amp_dtype = ("float16", "bfloat16")[number - 1]
    try:
        yield
    finally:
        state._amp_level, state._amp_dtype = before


MODES = {"auto_cast": casting, "no_grad": lambda number: paddle.set_grad_enabled(number == 1)}


@pytest.mark.parametrize(("name", "traces"), [("auto_cast", 3), ("no_grad", 2)])
def test_a_new_mode_is_traced_again_and_counted_as_paddle_does(oracle, name, traces):
    cache, traced = oracle.OpcodeExecutorCache(), sot.trace(work)
    cache.clear()
    for number in (0, 1, 2, 0, 1, 2):
        with MODES[name](number):
            symbolic_translate(work)(ones(2)), traced(ones(2))
        assert sot.report(traced).compiles == cache.translate_count
    assert sot.report(traced).traces == traces


@pytest.mark.parametrize("name", ["grad", "debug"])
def test_the_gradient_and_the_attributes_of_a_tensor_are_guarded(name):
    traced, x = sot.trace(lambda x: getattr(x, name, None) is None), ones(2, stop_gradient=False)
    traced(x), traced(x)
    x.sum().backward()
    x.debug = True
    traced(x), traced(x)
    assert sot.report(traced).traces == 2
