"""Time `sot report` on 10,000 findings from 64 ranks, from the start of the process to its end.

    python benchmarks/merge_reports.py

Each finding is a copy of a traced break, with its notes and a call path of three frames. Times are
CPU seconds, the best of three.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from attrs import evolve

import sot
from sot.records.origins import Process
from sot.reporting.ranks import signed

RANKS, EACH = 64, 157
LINES = {
    "shared by all ranks": lambda rank, number: number,
    "all different": lambda rank, number: rank * EACH + number,
}


def clip(x):
    peak = x.max()
    return x / 2 if peak > 1 else x


def layer(x):
    return clip(x + 1)


def write_ranks(folder, line_of):
    step = sot.trace(lambda x: layer(x) * 2)
    step(np.ones(3))
    report = sot.report(step)
    for rank in range(RANKS):
        breaks = [evolve(report.breaks[0], line=1 + line_of(rank, n)) for n in range(EACH)]
        process = Process(rank=rank, world_size=RANKS)
        signed(evolve(report, breaks=breaks), process).save(folder / f"r.rank{rank}.json")
    return sorted(folder.glob("r.rank*.json"))


def cpu_seconds(*words):
    before = os.times()
    subprocess.run([sys.executable, "-m", "sot", "report", *words], capture_output=True, check=True)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def main():
    kinds = ("json", "html", "sarif", "md")
    print(f"{RANKS * EACH:,} findings".ljust(20), *(f"{kind:>8}" for kind in ("terminal", *kinds)))
    for name, line_of in LINES.items():
        with tempfile.TemporaryDirectory() as folder:
            files = write_ranks(Path(folder), line_of)
            outputs = [(), *(("-o", f"{folder}/all.{kind}") for kind in kinds)]
            best = [min(cpu_seconds(*files, *output) for _ in range(3)) for output in outputs]
        print(name.ljust(20), *(f"{seconds:8.2f}" for seconds in best))


if __name__ == "__main__":
    main()
