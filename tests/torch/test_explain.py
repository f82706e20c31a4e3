"""`explain` on PyTorch: stand-ins, inference and virtual state."""

import threading

import pytest
import torch
from torch import nn

import sot


def tensor(*shape, dtype="float32", **options):
    return sot.spec(shape, dtype, library="torch", **options)


def holds(function, *args):
    report = sot.explain(function)(*args)
    assert report.complete, report
    assert [error for error in report.exceptions if not error.handled] == []
    return report


def reasons(report):
    return [type(found.reason) for found in report.breaks]


def test_a_model_without_weights_runs_on_a_device_that_is_not_there():
    with torch.device("meta"):
        model = nn.Sequential(nn.Embedding(10**6, 10**5), nn.LayerNorm(10**5), nn.Linear(10**5, 8))

    def step(ids):
        y = model(ids) + torch.arange(8, device=ids.device) + torch.ones(8).cuda()
        assert y.is_cuda and not y.is_meta and y.device == model[2].weight.device
        assert y.cpu().device.type == "cpu"
        with torch.autocast("cuda", torch.float16):
            assert model(ids).dtype is torch.float16
        assert model(ids).dtype is torch.float32

    report = holds(step, tensor(4, 2048, dtype="int64", device="cuda"))
    last = report.graph.ops[-1].outputs[0]
    assert (last.shape, str(last.device)) == ((4, 2048, 8), "cuda:0")


OPS = [
    "x @ x.mT", "x.sum(1, keepdim=True)", "F.conv1d(x, x)", "x.transpose(0, 2).reshape(-1)",
    "torch.cat([x, x.half()], 1)", "x.topk(2).indices + 1", "x[:, None, ::2]", "x.long() / 2",
    "F.scaled_dot_product_attention(x, x, x)", "x.clone().unsqueeze_(0) * 1", "torch.fft.rfft(x)",
    "x.new_zeros(torch.tensor(3) + 1)", "x.view(torch.div(24, 4, rounding_mode='trunc'), -1)",
    "torch.from_numpy(x.numpy().sum(0))", "torch.vmap(lambda row: row.sum(0))(x) + 0", "sum(x)",
    "[layer(x) for layer in reversed(torch.nn.ModuleList([torch.nn.ReLU()]))][0]",
]  # fmt: skip


@pytest.mark.parametrize("op", OPS)
def test_inferred_shapes_are_torchs(op):
    function = eval(f"lambda x: {op}", {"torch": torch, "F": nn.functional})
    real = function(torch.ones(2, 3, 4))
    found = holds(function, tensor(2, 3, 4)).graph.ops[-1].outputs[0]
    assert (tuple(found.shape), found.dtype) == (real.shape, real.dtype)


def test_sizes_that_depend_on_data_are_unknown_and_the_others_stay_known():
    def step(x, lengths):
        rows = x[x[:, 0] > 0].relu()
        assert rows.shape[1] == 8
        parts = x.split(lengths.tolist())
        assert len(parts) == 3
        x.view(lengths.max(), -1)
        if len(rows) > 100:
            print("many")

    report = holds(step, tensor(1000, 8), tensor(3, dtype="int64"))
    (found,) = (found for found in report.breaks if "print" in found.source)
    assert "reached when `len(rows) > 100` is true" in " ".join(found.notes)


def test_a_shape_error_is_found_with_its_line_and_shapes():
    layer = nn.Linear(5, 2)

    def step(x):
        return layer(x.relu())

    report = sot.explain(step)(tensor(3, 4))
    (error,) = (error for error in report.exceptions if not error.handled)
    assert (error.type, error.line) == ("SotCapturedRuntimeError", step.__code__.co_firstlineno + 1)
    assert "float32[3, 4], float32[2, 5]" in str(report)
    assert not report.clean


def test_code_is_told_that_it_is_being_compiled():
    def step(x):
        if torch.compiler.is_compiling():
            return x.nonzero()
        return x.item()

    assert reasons(holds(step, tensor(3))) == [sot.DataDependencyDynamicShapeBreak]


def test_grad_mode_random_state_and_tensors_are_virtual():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()), torch.ones(3, 4)
    optimizer = torch.optim.Adam(model.parameters())
    before = {name: value.clone() for name, value in model.state_dict().items()}
    random_state = torch.get_rng_state()

    def step(x):
        model(x.add_(torch.randn(4))).sum().backward()
        optimizer.step()
        x.unsqueeze_(0)
        assert x.shape == (1, 3, 4) and model(x[0]).requires_grad
        torch.manual_seed(1)
        torch.set_grad_enabled(False)
        model.eval()
        assert not (torch.is_grad_enabled() or model(x[0]).requires_grad or model[2].training)

    holds(step, x)
    assert torch.is_grad_enabled() and model.training
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.equal(x, torch.ones(3, 4))
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert model[0].weight.grad is None


def test_another_thread_using_the_model_gets_right_results():
    class Flipping(nn.Linear):
        sign = 1

        def forward(self, x, flips=False):
            for _ in range(50 * flips):
                self.sign = -1
                self.bias = None
                self.weight.data.zero_()
            return super().forward(x) * self.sign

    model, x = Flipping(4, 4), torch.ones(4)
    expected, results, done = model(x), [], threading.Event()

    def serve():
        while not done.is_set() or not results:
            results.append(torch.equal(model(x), expected))

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        for _ in range(10):
            holds(model, x, True)
    finally:
        done.set()
        thread.join()
    assert set(results) == {True}


def test_an_op_with_no_fake_kernel_makes_the_compiler_raise_and_is_not_run():
    calls = []

    @torch.library.custom_op("sot_test::opaque", mutates_args=())
    def opaque(x: torch.Tensor) -> torch.Tensor:
        calls.append(x)
        return x.clone()

    report = sot.explain(lambda x: opaque(x) + 1)(torch.ones(2))
    assert [found.raises for found in report.breaks] == [True]
    assert not report.complete
    assert calls == []


def test_an_array_with_no_shape_is_a_null_meta_break():
    report = sot.explain(lambda x: x * 2)(nn.UninitializedParameter())
    assert reasons(report) == [sot.NullMetaBreak]
    assert not report.complete


def test_an_op_that_fails_only_on_symbols_is_told_from_a_real_error():
    def step(x, w, offsets):
        return torch._grouped_mm(x, w, offsets)

    args = torch.ones(8, 16), torch.ones(2, 16, 16), torch.tensor([4, 8], dtype=torch.int32)
    step(*args)
    with pytest.raises(Exception, match=r"(?i)bf16"):
        torch.compile(step, backend="eager", fullgraph=True)(*args)
    assert reasons(holds(step, *args)) == [sot.DygraphInconsistentWithStaticBreak]


def test_an_error_marked_as_tracings_own_is_a_break():
    def step(x):
        error = RuntimeError("symbols only")
        sot.SotExtraInfo(need_breakgraph=True).attach(error)
        raise error

    assert reasons(sot.explain(step)(tensor(1))) == [sot.DygraphInconsistentWithStaticBreak]


def test_backward_is_not_examined_under_no_grad():
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            print("backward")

    def step(x):
        with torch.no_grad():
            return Twice.apply(x)

    assert holds(step, tensor(2, requires_grad=True)).clean


def test_large_masks_and_lists_are_followed_at_a_small_scale():
    def step(x):
        assert x[x[..., 0] > 0].shape[1] == 128_000
        return [row[0] for row in x[0].tolist()], x.unique()

    holds(step, tensor(8, 2048, 128_000))


def test_a_loop_whose_test_is_in_a_helper_ends_soon():
    def is_done(x):
        if x.max() < 1:  # noqa: SIM103
            return True
        return False

    def step(x):
        while not is_done(x):
            x = x / 2

    assert holds(step, tensor(3)).instructions < 2000


def test_a_traced_function_that_is_called_keeps_its_report():
    inner = sot.trace(lambda x: x.sum().item())
    assert reasons(holds(lambda x: inner(x), tensor(3))) == [sot.DataDependencyOperationBreak]
    assert sot.report(inner).calls == sot.report().calls == 0


def test_the_forward_of_a_module_is_examined():
    class Noisy(nn.Module):
        def forward(self, x):
            print(x)
            return x + 1

    report = holds(nn.Sequential(Noisy()), tensor(2))
    assert (reasons(report), report.ops) == ([sot.SideEffectBreak], 1)


@pytest.mark.parametrize(
    "question",
    [
        "ids.dtype.is_floating_point, x.dtype.is_complex, x.dtype.is_signed",
        "(x + 1).type(), x.type(ids.type()).dtype",
        "isinstance(ids + 1, torch.LongTensor), isinstance(x + 1, (int, torch.LongTensor))",
        "x.new_zeros(2).index_add(0, torch.arange(2).repeat_interleave(ids), x).shape",
        "torch.frombuffer(bytearray(8), dtype=torch.int32).shape",
    ],
)
def test_answers_about_tensors_are_torchs(question):
    ask = eval(f"lambda x, ids: ({question})", {"torch": torch})
    arguments = torch.ones(5), torch.tensor([2, 3])
    expected = ask(*arguments)

    def check(x, ids):
        if ask(x, ids) != expected:
            raise ValueError

    holds(check, *arguments)


def test_backward_leaves_gradients_that_only_the_explained_code_sees():
    layer = nn.Linear(4, 2)

    def step(x):
        layer.zero_grad()
        layer(x).sum().backward()
        assert layer.weight.grad.shape == (2, 4)
        return layer.weight.grad.norm().item()

    assert sot.DataDependencyOperationBreak in reasons(holds(step, tensor(4)))
    assert layer.weight.grad is None


def test_autocast_widens_for_ops_that_need_it_and_lets_errors_out():
    def invert(x, y):
        with torch.autocast("cpu"):
            result = torch.linalg.inv(x @ x) @ y
        return result

    holds(invert, tensor(4, 4), tensor(4, 4))
    report = sot.explain(invert)(tensor(4, 4), tensor(3, 4))
    assert [error.type for error in report.exceptions] == ["SotCapturedRuntimeError"]


def test_making_a_shape_leaves_the_callers_iterator_alone():
    sides = iter([2, 3])

    def blank(x):
        assert x.new_zeros(torch.Size(sides)).shape == (2, 3)

    holds(blank, tensor(4))
    assert list(sides) == [2, 3]
