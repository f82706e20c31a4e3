import pytest
import torch

import sot


def step(x):
    for _ in range(4):
        x = torch.tanh(torch.matmul(x, x))
        sum(n * n for n in range(20_000))  # slow in the simulator, and no op
    return x.sum().item()


def test_totals_agree_with_torch_profiler():
    """Both watch the same call, so a busy machine slows the two alike."""
    traced, x = sot.trace(step, profile=True, numerics=True), torch.rand(700, 700)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        assert traced(x) == pytest.approx(700 * 700)
    theirs = {event.key: event for event in profiler.key_averages()}
    tables = sot.report(traced).profile
    ours = {row["op"]: row for row in tables["by_op_type"].dicts()}
    for op in ("matmul", "tanh"):
        assert ours[f"torch.{op}"]["count"] == theirs[f"aten::{op}"].count == 4
    expected = sum(theirs[f"aten::{op}"].cpu_time_total for op in ("matmul", "tanh", "sum")) / 1000
    assert sum(row["total_ms"] for row in ours.values()) == pytest.approx(expected, rel=0.25)
    (broken,) = tables["in_breaks"].dicts()
    assert broken["total_ms"] == ours["torch.Tensor.item"]["total_ms"] > 0
