"""What a break costs: for one call, and by the work that it wastes."""

from pathlib import Path

import numpy as np
import pytest

import sot

OLD_REPORT = Path(__file__).parents[1] / "reporting" / "samples" / "format-1.json"


def report_of(function, *calls, **options):
    traced = sot.trace(function, **options)
    for args in calls:
        traced(*args)
    return sot.report(traced)


def costs(report):
    charges = [
        (found.graphs, found.graph_calls, found.uncompiled_ops, found.unfused_elements)
        for found in report.breaks
    ]
    return report.graphs, report.ops, charges


def branch(x):
    x = x * 2
    if x.sum() > 0:
        x = x + 1
    return x * 3


def looped(x, times):
    for _ in range(times):
        print(end="")
        x = x * 2 + 1
    return x


def test_cost_is_that_of_the_dearest_call_however_many_are_simulated_or_merged():
    one = report_of(branch, [np.ones(7)])
    many = report_of(branch, *([np.ones(size)] for size in range(2, 8)))
    assert many.traces > 1
    assert costs(one) == costs(many) == costs(sum([many] * 8)) == (2, 5, [(1, 1, 0, 7)])
    assert (many + many).functions == one.functions


def test_breaks_on_one_line_add_up_within_a_call():
    def twice(x):
        return (x + 1).sum().item() * (x + 2).sum().item() + x

    report = report_of(twice, [np.ones(3)])
    assert (report.graphs, [found.graphs for found in report.breaks]) == (3, [2])


def test_a_break_after_the_last_op_adds_no_graph():
    def last(x):
        x = x + 1
        print(end="")
        return x

    assert costs(report_of(last, [np.ones(3)])) == (1, 1, [(0, 0, 0, 0)])


@pytest.mark.parametrize(("size", "first"), [(4, "many_ops"), (1_000_000, "looped")])
def test_large_arrays_outrank_many_small_ops(size, first):
    def many_ops(x):
        for _ in range(12):
            print(end="")
            x = x * 2 + 1
        return x

    def model(small, other):
        return many_ops(small), looped(other, 1)

    args = np.ones(4), np.ones(size)
    assert report_of(model, args).breaks[0].function.endswith(first)
    assert sot.explain(model)(*args).breaks[0].function.endswith(first)


def test_views_and_products_lose_nothing_to_fusion():
    def products(x):
        for _ in range(2):
            print(end="")
            x = (x @ x).T
        return x

    assert costs(report_of(products, [np.eye(64)])) == (0, 4, [(0, 0, 4, 0)])


def test_ops_past_max_ops_are_still_charged():
    report = report_of(looped, [np.ones(3), 20], max_ops=5)
    assert (report.graphs, report.breaks[0].uncompiled_ops) == (0, 40)
    assert report_of(branch, [np.ones(3)], max_ops=2).graphs == 2


def test_the_text_names_large_losses():
    text = str(report_of(looped, [np.ones(10_000), 1]))
    assert "cost: 2 uncompiled ops and 20,000 unfused elements" in text


def test_cost_survives_saving_and_an_earlier_release_keeps_its_own():
    report = report_of(looped, [np.ones(3), 2])
    assert costs(sot.Report.from_dict(report.to_dict())) == costs(report)
    old = sot.Report.load(OLD_REPORT)
    assert any(found.graphs for found in old.breaks)
    assert costs(sum([old, sot.Report()])) == costs(old)
