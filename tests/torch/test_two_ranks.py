"""Collectives between two real processes, traced and then put to the real compiler."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WORKER = """
import json, os, sys
import torch, torch.distributed as dist
import sot
from benchmarks.corpus.oracles import oracle_torch

folder, rank = sys.argv[1], int(os.environ["RANK"])
dist.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)

def step(x):
    y = x * (dist.get_rank() + 1)
    dist.all_reduce(y)
    both = [torch.empty_like(y), torch.empty_like(y)]
    dist.all_gather(both, y + rank)
    y = both[0] + both[1]
    dist.barrier()  # breaks
    dist.broadcast(y, 0)  # breaks
    work = dist.all_reduce(y, async_op=True)  # breaks
    work.wait()  # breaks
    work = (dist.irecv if rank else dist.isend)(y, 1 - rank)  # breaks
    work.wait()  # breaks
    return y / dist.get_world_size()

x = torch.ones(2)
explained, traced = sot.explain(step)(x), sot.trace(step)
result, report = traced(x), sot.report(traced)
real = oracle_torch.real_breaks(step, [x])
found = {
    "result": result.tolist(),
    "complete": report.complete,
    "trace": sorted(b.line for b in report.breaks if not b.hidden),
    "explain": sorted(b.line for b in explained.breaks),
    "real": sorted({[n for file, n in b["stack"] if file == __file__][-1] for b in real}),
}
with open(f"{folder}/{rank}.json", "w") as file:
    json.dump(found, file)
dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it names the loopback interface")
def test_both_ranks_are_told_of_the_compilers_breaks_and_keep_their_results(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    # The ranks meet through files, so that the only sockets are gloo's, on loopback.
    quiet = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-conf=store_type=file"]
    done = subprocess.run(
        [*torchrun, f"--rdzv-endpoint={tmp_path}/meeting", tmp_path / "worker.py", tmp_path],
        env={**os.environ, **quiet, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    marked = [
        number for number, text in enumerate(WORKER.splitlines(), 1) if text.endswith("# breaks")
    ]
    for rank in range(2):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == {
            "result": [7.0, 7.0],
            "complete": True,
            "real": marked,
            "trace": marked,
            "explain": marked,
        }
