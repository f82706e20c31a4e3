"""What a break hides and costs, and random programs against the real Paddle SOT."""

import linecache
import random

import paddle
import pytest
from paddle import nn
from paddle.jit.sot import psdb

import sot

pytestmark = pytest.mark.filterwarnings("ignore")


def report_of(function, *args):
    traced = sot.trace(function)
    traced(*args)
    return sot.report(traced)


def in_loop(x):
    x = x + 1
    for _ in range(2):
        x = x * x.max().item()
    return float(x.sum())


def peak(x):
    return x.max().item()


def guarded(x):
    try:
        return x + 1
    finally:
        pass


def calls_guarded(x):
    x = guarded(x)
    for _ in range(1):
        x = x / peak(x)
    return x


def test_a_break_in_a_loop_hides_the_next_and_costs_the_whole_function():
    first, second = report_of(in_loop, paddle.ones([2])).breaks
    assert (first.rule, first.hidden, first.count) == ("read-array", False, 2)
    assert "inside a loop" in first.notes[-1] and first.uncompiled_ops == 6
    assert second.hidden and second.hidden_by == f"test_paddle_frames.py:{first.line}"


def test_a_function_that_paddle_skips_without_a_word_is_named():
    [skipped] = report_of(guarded, paddle.ones([2])).breaks
    assert (skipped.rule, skipped.source.strip(), skipped.uncompiled_ops) == (
        "skipped-function",
        "try:",
        1,
    )
    found = {b.rule: b for b in report_of(calls_guarded, paddle.ones([2])).breaks}
    assert found["skipped-function"].hidden_by.endswith(f":{found['read-array'].line}")
    assert [type(caller.reason) for caller in found["read-array"].callers] == [
        sot.BreakGraphInlineCallBreak
    ]


def test_a_break_says_where_its_array_or_size_came_from():
    def step(x):
        kept = x[x > 0]
        top = x.max()
        if len(kept) > 1:
            return x if top > 0 else -x

    size, branch = report_of(step, paddle.ones([2])).breaks
    assert "`x[x > 0]`" in size.notes[0] and "`top` comes from `x.max()`" in branch.notes[0]


def test_the_target_is_found_without_a_tensor_among_the_arguments():
    def make(size):
        x = paddle.ones([size])
        return x.sum().item()

    assert [(b.target, b.rule) for b in report_of(make, 2).breaks] == [("paddle", "read-array")]


def test_what_only_eager_code_reaches_is_no_break_and_gets_the_true_answer():
    def step(x):
        return x.sum() if psdb.in_sot() else x.sum().item()

    assert type(sot.trace(step)(paddle.ones([2]))) is float
    assert sot.report().clean and not sot.report().unexamined


def test_the_arm_that_only_sot_takes_is_examined():
    def step(x):
        scale = x.sum().item() if psdb.in_sot() else 1.0
        return x * scale

    report = report_of(step, paddle.ones([2]))
    assert [found.line for found in report.breaks] == [step.__code__.co_firstlineno + 1]
    assert report.complete


def test_a_check_of_paddles_psdb_is_pointed_out():
    @psdb.check_no_breakgraph
    def step(x):
        return x.sum().item()

    assert "Paddle raises" in report_of(step, paddle.ones([2])).breaks[0].notes[-1]


def test_breaks_are_seen_behind_a_py_layer_and_a_cache_and_gradients_are_kept():
    class Scale(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.factor = x.max().item()
            return x * ctx.factor

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.factor

    x = paddle.full([2], 3.0)
    x.stop_gradient = False
    sot.trace(lambda layer, x: layer.apply(x))(Scale, x).sum().backward()
    assert x.grad.tolist() == [3.0, 3.0]
    assert {b.rule for b in sot.report().breaks} == {"custom-backward", "read-array"}


def test_a_function_declared_traceable_is_no_break():
    sot.traceable(head := lambda x: x.numpy())
    assert not report_of(lambda x: head(x), paddle.ones([2])).breaks


def test_line_breakpoints_and_rules_work_together():
    events = []
    with sot.breakpoint_on(f"{__file__}:{peak.__code__.co_firstlineno + 1}", action=events.append):
        assert len(report_of(peak, paddle.ones([2])).breaks) == 1
    assert len(events) == 1


def test_a_users_layer_in_a_sequential_is_inlined(oracle):
    class Repeat(nn.Linear):
        def forward(self, x):
            for _ in range(2):
                x = super().forward(x)
            return x

    model, x = nn.Sequential(Repeat(2, 2)), paddle.ones([1, 2])
    assert not oracle.real_breaks(model, (x,)) and not report_of(model, x).breaks


STATEMENTS = [
    "x = x + 1",
    "x = paddle.tanh(x) * len(x)",
    "x = x / x.max().item()",
    "x = x * float(x.max())",
    "x = x + 1 if x.sum() > 0 else x",
    "x = x if x is None else x * 2",
    "x = x * sum([k for k in (1, 2)])",
    'name = f"{x.shape}"',
    "x = x * sorted([2, 1])[0]",
    "x = x * {}.get('scale', 1)",
]


def random_program(rng):
    """Each helper is called once, so that Paddle's caches play no part."""
    lines, helpers = ["import paddle"], []
    for name in ("inner", "outer", "f"):
        body = rng.choices(STATEMENTS, weights=[4, 4] + [1] * 8, k=3)
        if helpers:
            body.insert(rng.randrange(4), f"x = {helpers.pop()}(x)")
        if rng.random() < 0.4:
            at = rng.randrange(len(body))
            body[at : at + 1] = ["for _ in range(1):", f"    {body[at]}"]
        if rng.random() < 0.2:
            body.insert(0, "keep = lambda: x")
        lines += [f"def {name}(x):", *(f"    {line}" for line in body), "    return x"]
        helpers.append(name)
    return "\n".join(lines) + "\n"


def test_random_programs_break_where_paddle_says(oracle):
    from paddle.jit.sot.opcode_translator.executor.variables import NullVariable

    kept, wrong = [], []
    for seed in range(40):
        source, file = random_program(random.Random(seed)), f"/programs/{seed}.py"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        names = {"__name__": "program"}
        exec(compile(source, file, "exec"), names)
        # Paddle counts the calls of this code, and after a few treats their callees differently.
        kept += [names, NullVariable.__call__.__code__]
        NullVariable.__call__.__code__ = kept[-1].replace()
        stacks = [found["stack"] for found in oracle.real_breaks(names["f"], (paddle.ones([2]),))]
        real = {[line for at, line in stack if at == file][-1] for stack in stacks}
        ours = {b.line for b in report_of(names["f"], paddle.ones([2])).breaks if not b.hidden}
        if ours != real:
            wrong.append((source, ours, real))
    assert not wrong


@pytest.mark.parametrize(
    ("base", "breaks"), [(nn.LayerNorm, False), (nn.BatchNorm1D, True)], ids=["clean", "broken"]
)
def test_a_subclass_gets_the_breaks_of_the_forward_that_it_inherits(oracle, base, breaks):
    def step(layer, x):
        return layer(x)

    x, subclass = paddle.ones([2, 2]), type("Norm", (base,), {"__module__": __name__})
    assert not report_of(step, base(2), x).breaks
    assert bool(oracle.real_breaks(step, (subclass(2), x))) is breaks
    lines = {found.source.strip() for found in report_of(step, subclass(2), x).breaks}
    assert lines == ({"return layer(x)"} if breaks else set())
