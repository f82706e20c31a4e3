"""What a report says beyond the line: hidden breaks, cost, origins, callers, modes."""

import logging
from pathlib import Path

import pytest
import torch

import sot
from benchmarks.corpus.cases.torch import moe_model
from sot.targets.dynamo import settings

X = torch.tensor([[1.0, -2.0], [3.0, 4.0]])
log = logging.getLogger("rules")


def report_of(function, *args, **options):
    traced = sot.trace(function, **options)
    traced(*(args or [X]))
    return sot.report(traced)


def test_all_seven_lines_of_the_mixture_show_and_two_are_hidden():
    path = Path(moe_model.__file__)
    torch.manual_seed(0)
    breaks = report_of(moe_model.Net(), *moe_model.batch(5)).breaks
    marked = {n for n, line in enumerate(path.read_text().splitlines(), 1) if "# hazard" in line}
    assert {found.line for found in breaks} == marked
    assert len({found.line for found in breaks if found.hidden}) == 2
    assert breaks[0].rule == "data-dependent-shape"
    assert {b.hidden_by for b in breaks if b.hidden} == {f"moe_model.py:{breaks[0].line}"}


def test_a_break_in_a_loop_costs_the_ops_of_its_function():
    def looped(x):
        x = x + 1
        for _ in range(3):
            print()
            x = x * 2
        return x - 1

    def straight(x):
        x = x + 1
        print()
        return x - 1

    (dear,), (cheap,) = report_of(looped).breaks, report_of(straight).breaks
    assert (dear.uncompiled_ops, cheap.uncompiled_ops, cheap.graphs) == (5, 0, 1)
    assert dear.cost > cheap.cost


def test_the_value_is_named_with_its_origin():
    def halve(x):
        peak = x.max()
        return x / 2 if peak > 1 else x

    line = halve.__code__.co_firstlineno + 1
    assert f"`peak` comes from `x.max()` on line {line}" in report_of(halve).breaks[0].notes


@torch.compiler.disable
def closed(x):
    return x


def breaks_once(x):
    return x * x.max().item()


def breaks_in_a_loop(x):
    for _ in range(2):
        x = x * x.max().item()
    return x


@pytest.mark.parametrize(
    ("callee", "effect"),
    [
        (breaks_once, sot.BreakGraphInlineCallBreak),
        (breaks_in_a_loop, sot.FallbackInlineCallBreak),
        (closed, sot.OtherInlineCallBreak),
    ],
)
def test_what_a_callee_does_to_its_caller_goes_with_the_root_cause(callee, effect):
    def caller(x):
        return callee(x) + 1

    report = report_of(caller)
    ((call,),) = [found.callers for found in report.breaks]
    assert type(call.reason) is effect
    assert call.reason.line_number == caller.__code__.co_firstlineno + 1
    assert effect.__name__ not in report.by_reason


def test_a_break_in_a_package_is_shown_at_the_users_call(tmp_path):
    library = {}
    file = str(tmp_path / "site-packages" / "metrics.py")
    exec(compile("def peak(x):\n    return x.max().item()", file, "exec"), library)

    def mine(x):
        return x * library["peak"](x)

    (found,) = report_of(mine).breaks
    assert (found.file, found.called_from.file) == (file, __file__)
    assert found.called_from.line == mine.__code__.co_firstlineno + 1


def branches_on_a_number(x):
    return x if x.max().item() > 0 else -x


def branches_on_a_size(x):
    kept = x[x > 0].exp()
    return x if kept.shape[0] > 1 else -x


def sums_a_selection(x):
    return x[x > 0].sum() * x.shape[0]


def prints(x):
    print()
    return x + 1


def looks_up_a_number(x):
    return x * {0: 2, 1: 3}[int((x.sum() > 0).long())]


@pytest.mark.parametrize(
    "function",
    [
        breaks_once,
        branches_on_a_number,
        branches_on_a_size,
        sums_a_selection,
        prints,
        looks_up_a_number,
    ],
)
def test_fullgraph_fails_when_the_compiler_does(function):
    torch._dynamo.reset()
    compiled = torch.compile(function, backend="eager", fullgraph=True)
    try:
        compiled(X)
        fails = False
    except torch._dynamo.exc.TorchDynamoException:
        fails = True
    for report in (report_of(function, fullgraph=True), report_of(compiled)):
        assert bool(report.breaks) == fails
        assert report.compilers[0].mode == "fullgraph=True"


def test_an_ignored_logger_does_not_break():
    def logs(x):
        log.info("step")
        return x + 1

    assert report_of(logs).breaks
    with torch._dynamo.config.patch(ignore_logging_functions={log.info}):
        assert report_of(logs).clean


def test_the_verdict_says_when_the_release_was_not_checked(monkeypatch):
    assert report_of(prints).compilers[0].version == torch.__version__.partition("+")[0]
    monkeypatch.setattr(settings, "version", lambda: "2.40.1")
    verdict = str(report_of(prints)).partition("\n")[0]
    assert all(part in verdict for part in ("2.40.1", "checked on 2.6 to 2.16", "sot verify"))


def test_code_behind_an_attribute_that_only_the_compiler_sets_is_no_break():
    class Recorder:
        compiling = False

        def start(self):
            if torch.compiler.is_compiling():
                self.compiling = True

        def stop(self):
            if not self.compiling:
                print()

    def step(x, recorder):
        recorder.start()
        recorder.stop()
        return x + 1

    assert report_of(step, X, Recorder()).clean
