import gc
import json
import random
import subprocess
import sys
import threading

import numpy as np
import pytest

import sot
from sot.collect.collector import Collector

X = np.ones(2)


def scale(x):
    if x.sum() > 0:
        x = x * 2
    return x


def step(x, repeats=1):
    x = scale(x + 1)
    for _ in range(repeats):
        x = scale(x)
    sot.psdb.breakgraph()
    return x - 1


def report_of(*args):
    traced = sot.trace(step)
    traced(*args)
    return sot.report(traced)


def test_breaks_are_counted_by_class_place_function_and_path():
    report = report_of(X, 2)
    branch, start = scale.__code__.co_firstlineno + 1, step.__code__.co_firstlineno
    assert report.by_reason == {"DataDependencyControlFlowBreak": 3, "PsdbBreakReason": 1}
    assert report.by_class == report.by_reason | {
        "DataDependencyBreak": 3,
        "BreakGraphReasonBase": 4,
    }
    assert report.by_place == {f"{__file__}:{branch}": 3, f"{__file__}:{start + 4}": 1}
    assert report.by_function == {"scale": 3, "step": 1}
    assert report.by_call_path == {
        f"step:{start + 3} > scale:{branch}": 2,
        f"step:{start + 1} > scale:{branch}": 1,
        f"step:{start + 4}": 1,
    }
    assert [(f.function, f.ops, f.graphs) for f in report.functions] == [
        ("scale", 9, 2),
        ("step", 2, 1),
    ]


def test_a_nested_traced_function_counts_only_its_own_ops():
    inner = sot.trace(scale)
    sot.trace(lambda x: inner(x + 1) - 1)(X)
    assert [(f.function, f.ops) for f in sot.report(inner).functions] == [("scale", 3)]
    assert sum(f.ops for f in sot.report().functions) == sot.report().ops == 5


def test_reports_add_up_to_the_report_of_the_process():
    rng = random.Random(0)
    a, b, c = (report_of(X * rng.choice([-9, 1]), rng.randrange(4)) for _ in range(3))
    assert (a + b) + c == a + (b + c) == sum([a, b, c]) == sot.report()
    assert a + sot.Report() == a


def test_the_size_of_a_report_does_not_grow_with_events():
    def size(report):
        return len(json.dumps(report.to_dict()))

    assert size(report_of(X * 0 - 1, 2000)) < 1.1 * size(report_of(X * 0 - 1, 200))


def test_native_calls_are_counted_across_threads_and_outlive_their_function():
    collector = Collector()

    def work(collector):
        for index in range(5000):
            next(collector.native_calls)
            if index % 500 == 0:
                sot.report()

    threads = [threading.Thread(target=work, args=[collector]) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert collector.report().calls == 20_000
    next(collector.native_calls)
    del collector
    gc.collect()
    assert sot.report().calls == 20_001


def test_reset_forgets_native_calls_and_starts_a_generation():
    collector = Collector()
    next(collector.native_calls)
    sot.reset()
    assert (collector.report().calls, sot.report().calls, collector.generation) == (0, 0, 1)


PROGRAM = """
    import os, numpy as np, sot
    sot.trace(lambda x: 1 if x.sum() > 0 else 0)(np.ones(2))
    os.chdir(os.sep)
    raise SystemExit(3)
"""


@pytest.mark.parametrize("destination", ["-", "out/report.json", "."])
def test_sot_report_prints_or_saves_at_exit(script, tmp_path, destination):
    path, environment = script(PROGRAM, SOT_REPORT=destination)
    done = subprocess.run(
        [sys.executable, path], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 3
    if destination == "-":
        assert done.stdout.startswith("sot: 1 graph break")
    elif destination == ".":
        assert "cannot save the report" in done.stderr
        assert "sot: 1 graph break" in done.stderr
    else:
        saved = json.loads((tmp_path / destination).read_text())
        assert saved["by_reason"] == {"DataDependencyControlFlowBreak": 1}
