"""Real models: the eager result, a complete report, and `explain` with no data and no effects."""

import copy
import subprocess
import sys
import threading

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.vision import models

import sot
from sot.graph.export import to_python

pytestmark = pytest.mark.filterwarnings("ignore")
IMAGE = (1, 3, 64, 64)
MODELS = {
    "resnet18": (models.resnet18, IMAGE),
    "mobilenet_v3": (lambda: models.mobilenet_v3_small(scale=0.5), IMAGE),
    "shufflenet": (models.shufflenet_v2_x0_25, IMAGE),
    "squeezenet": (models.squeezenet1_1, IMAGE),
    "lenet": (models.LeNet, (1, 1, 28, 28)),
    "encoder": (lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2), (2, 5, 8)),
    "lstm": (lambda: nn.LSTM(4, 4), (2, 3, 4)),
    "lstm_cell": (lambda: nn.LSTMCell(4, 4), (2, 4)),
}


def shapes(report):
    return [(op.name, [(v.shape, v.dtype) for v in op.outputs]) for op in report.graph.ops]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_traces_completely_and_explain_sees_the_same_graph(name):
    build, shape = MODELS[name]
    model, x = build(), paddle.randn(shape)
    model.eval()
    traced = sot.trace(model)
    for got, wanted in zip(*map(paddle.utils.flatten, (traced(x), model(x))), strict=True):
        assert np.array_equal(got.numpy(), wanted.numpy())
    report, explained = sot.report(traced), sot.explain(model)(sot.spec(shape, library="paddle"))
    assert report.complete and not report.breaks and report.ops
    assert explained.complete and not explained.breaks
    assert shapes(explained)[-1] == shapes(report)[-1]
    traced(x)
    assert sot.report(traced).traces == 1


def train_step(model, optimizer, x):
    with paddle.amp.auto_cast(enable=False):
        loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss


def small_net():
    paddle.seed(0)
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Dropout(0.5))
    return net, paddle.optimizer.Adam(parameters=net.parameters()), paddle.randn([8, 4])


def test_traced_training_ends_with_the_same_weights_and_explain_changes_nothing():
    def explained_first(*args):
        assert sot.explain(train_step)(*args).complete
        train_step(*args)

    states = []
    for step in (train_step, sot.trace(train_step, every_call=True), explained_first):
        args = small_net()
        for _ in range(3):
            step(*args)
        states.append([value.tolist() for value in args[0].state_dict().values()])
    assert states[0] == states[1] == states[2]
    assert paddle.in_dynamic_mode() and paddle.is_grad_enabled()
    assert not paddle.base.default_main_program().global_block().ops


def test_explain_needs_no_memory_and_follows_both_arms():
    with paddle.LazyGuard():
        head = nn.Linear(1 << 17, 1 << 17)

    def step(x):
        y = head(x)
        return y.numpy() if y.sum() > 0 else float(y.max())

    report = sot.explain(step)(sot.spec((1 << 20, 1 << 17), library="paddle"))
    assert report.complete
    assert {b.rule for b in report.breaks} == {"branch-on-array", "read-array", "array-to-number"}


def test_explain_reports_a_shape_error_as_the_users():
    x = sot.spec((2, 3), library="paddle")
    [error] = sot.explain(lambda x: x @ x)(x).exceptions
    assert (error.type, error.handled) == ("SotCapturedValueError", False)
    with pytest.raises(ValueError, match="'float33' is no dtype"):
        sot.spec(2, "float33", library="paddle")


@pytest.mark.parametrize(
    "step",
    [
        lambda x, i: paddle.flip(x, i),
        lambda x, i: x * np.ones(3, "float32"),
        lambda x, i: x + paddle.create_parameter([3], "float32"),
    ],
)
def test_explain_survives_what_ends_the_process_in_static_mode(step):
    assert sot.explain(step)(paddle.ones([2, 3]), paddle.to_tensor(1)).ops


def test_other_threads_stay_in_eager_mode_during_explain():
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.0005):
            seen.add(type(paddle.ones([1]) + 1))

    thread = threading.Thread(target=watch)
    thread.start()
    for size in range(1, 60):
        sot.explain(lambda x: (x @ x.T).sum())(sot.spec((size, 2), library="paddle"))
    done.set()
    thread.join()
    assert seen == {paddle.Tensor}


class Gate(nn.Layer):
    def forward(self, x):
        return x * 2 if x.sum() > 0 else x


GATE = Gate()


class ConvertedGate(nn.Layer):
    @paddle.jit.to_static(full_graph=False)
    def forward(self, x):
        return x * 2 if x.sum() > 0 else x


@pytest.mark.parametrize(
    "build",
    [
        lambda: paddle.jit.to_static(Gate(), full_graph=False),
        lambda: paddle.jit.to_static(GATE.forward, full_graph=False),
        lambda: paddle.jit.sot.symbolic_translate(Gate().forward),
        ConvertedGate,
    ],
)
def test_converted_code_is_examined_as_it_was_written(oracle, build):
    converted, x = build(), paddle.ones([2])
    oracle.OpcodeExecutorCache().clear()
    assert sot.trace(converted)(x).tolist() == [2.0, 2.0]
    for report in (sot.report(), sot.explain(converted)(x)):
        assert report.complete and [b.rule for b in report.breaks] == ["branch-on-array"]
    assert not oracle.OpcodeExecutorCache().translate_count


def test_a_traced_layer_is_still_the_layer():
    net = nn.Linear(2, 2)
    traced = sot.trace(net)
    assert traced.state_dict().keys() == net.state_dict().keys()
    assert copy.deepcopy(traced)(paddle.ones([2])).tolist() == net(paddle.ones([2])).tolist()


def test_an_exported_graph_computes_the_same():
    def step(x):
        y = nn.functional.softmax(paddle.matmul(x, x.T).astype("float64"))
        return (y[:, :1].reshape([-1]) + paddle.ones([2], "float64")).sum()

    x = paddle.randn([2, 3])
    wanted = sot.trace(step)(x)
    assert to_python(sot.report().graph, 0).function(x)[0].item() == wanted.item()


PROGRAM = """
import paddle

class Net(paddle.nn.Linear):
    def forward(self, x):
        return x @ self.weight * x.max().item()

@paddle.jit.to_static(full_graph=False)
def halve(x):
    return x / 2 if x.sum() > 0 else x

net = Net(2, 2)
expected = net(paddle.ones([1, 2]))
assert paddle.jit.to_static(net, full_graph=False) is net
assert (net(paddle.ones([1, 2])) == expected).all()
from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache
print("result", halve(paddle.ones([2])).tolist(), OpcodeExecutorCache().translate_count)
"""


def test_sot_run_traces_in_place_of_to_static(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "sot", "run", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "result [0.5, 0.5] 0" in done.stdout, done.stderr
    shown = done.stdout + done.stderr
    assert "break[read-array]" in shown and "train.py:6" in shown
    assert "break[branch-on-array]" in shown and "train.py:10" in shown
