"""`sot.verify` against the real Paddle SOT."""

import subprocess
import sys

import paddle
import pytest
from paddle.jit.sot import symbolic_translate
from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache

import sot

pytestmark = pytest.mark.usefixtures("oracle")
X = paddle.ones([3])


class Net(paddle.nn.Layer):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def reading(x):
    return x + x.sum().item()


def test_clean_code_is_clean_and_a_layers_break_is_confirmed():
    assert sot.verify(paddle.nn.Linear(3, 3))(X).clean
    (found,) = sot.verify(Net())(X).breaks
    assert (found.function, found.verified) == ("Net.forward", "predicted")


def test_paddles_cache_hides_nothing_and_is_left_as_it_was():
    symbolic_translate(reading)(X)
    before = dict(OpcodeExecutorCache().cache)
    assert [found.verified for found in sot.verify(reading)(X).breaks] == ["predicted"]
    assert OpcodeExecutorCache().cache == before


def test_with_full_graph_an_error_is_on_the_users_line():
    def whole(x):
        y = x.numpy()  # which `full_graph` leaves out
        return y + sum(x.tolist())

    assert sot.verify(Net(), fullgraph=True)(X).clean  # the branch becomes an op
    report = sot.verify(paddle.jit.to_static(whole, full_graph=True))(X)
    (found,) = [found for found in report.breaks if found.verified]
    assert found.raises and found.line == whole.__code__.co_firstlineno + 2


def test_the_command_verifies_to_static(tmp_path):
    (tmp_path / "train.py").write_text(
        "import paddle\n"
        "@paddle.jit.to_static\n"
        "def inner(x):\n"
        "    return x + x.sum().item()\n"
        "class Net(paddle.nn.Layer):\n"
        "    def forward(self, x):\n"
        "        return inner(x * 2)\n"
        "@paddle.jit.to_static(full_graph=True)\n"
        "def whole(x):\n"
        "    return x * 2\n"
        "print(whole(paddle.jit.to_static(Net())(paddle.ones([1]))).item())\n"
    )
    command = [sys.executable, "-m", "sot", "verify", "-o", "report.json", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "8.0\n"), done.stderr
    report = sot.Report.load(tmp_path / "report.json")
    assert [(b.line, b.verified) for b in report.breaks] == [(4, "predicted")] and report.complete
