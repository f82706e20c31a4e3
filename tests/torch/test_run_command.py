"""`sot run` on programs that compile. Each takes seconds to start, so each checks much."""

import os
import subprocess
import sys

from sot import Report

COMPILES = """\
import copy, io, torch
from torch import compile as imported

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
    def forward(self, x, then):
        return then(self.layer(x))
    def generate(self, x):
        return x.tolist()

@torch.compile(fullgraph=True, backend="eager")
def whole(x):
    return x * 2 if x.any() else x  # found

x, net = torch.ones(2), Net()
whole(x)
imported(lambda x: x.nonzero(), backend="eager")(x)  # found
torch.compile(lambda x: x.nonzero(), disable=True)(x)
compiled = torch.compile(net, backend="eager")
assert compiled._orig_mod is net and "_orig_mod.layer.bias" in compiled.state_dict()
assert torch.equal(compiled(x, lambda x: x[x < 9]), net.layer(x))  # found
compiled.generate(x)
copy.deepcopy(compiled)(x, lambda x: x.tolist())  # found
torch.save(compiled, saved := io.BytesIO())
assert b"sot." not in saved.getvalue()
compiled.dynamo_ctx(lambda x: x.sum().item())(x)  # found
linear = torch.nn.Linear(2, 2)
linear.forward = torch.compile(linear.forward, backend="eager")
assert copy.deepcopy(linear).forward is linear.forward
net.compile(backend="eager")
net(x, lambda x: x.unique())  # found
torch.compile(lambda x: torch.compile(abs, backend="eager")(x), backend="eager")(x)
assert not torch._dynamo.utils.counters["stats"]
try:
    torch.compile(net, mode="default", options={})
except RuntimeError:
    print("refused")
"""

DDP = """\
import torch, torch.distributed as dist

class Net(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        if self.logs:
            print("mean", y.mean())
        return y * 2 if y.abs().sum() > 0 else y

dist.init_process_group("gloo")
net = Net(2, 2)
net.logs = dist.get_rank() == 0
model = torch.compile(torch.nn.parallel.DistributedDataParallel(net), backend="eager")
for _ in range(2):
    model(torch.full((1, 2), float(dist.get_rank()))).sum().backward()
assert net.weight.grad.tolist() == [[2, 2], [2, 2]]  # the mean of both ranks, twice
dist.barrier()
dist.destroy_process_group()
"""

GENERATES = """\
import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=2)).eval()
model.lm_head.register_forward_hook(lambda _, args, out: out if out.any() else -out)
prompt = torch.ones(1, 3, dtype=torch.long)
expected = model.generate(prompt, max_new_tokens=4)
model.forward = torch.compile(model.forward, backend="eager")
assert torch.equal(model.generate(prompt, max_new_tokens=4), expected)
"""


def run(folder, source, *launcher):
    (folder / "main.py").write_text(source)
    command = [sys.executable, *launcher, "-m", "sot", "run", "-o", "r.json", "main.py"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        command, cwd=folder, env=os.environ | loopback, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_way_to_compile_traces_and_keeps_its_meaning(tmp_path):
    assert run(tmp_path, COMPILES) == "refused\n"
    report = Report.load(tmp_path / "r.json")
    marked = [n for n, line in enumerate(COMPILES.splitlines(), 1) if line.endswith("# found")]
    assert sorted(found.line for found in report.breaks) == marked
    assert report.complete
    assert sum("fullgraph" in compiler.mode for compiler in report.compilers) == 1


def test_torchrun_saves_each_rank_and_merging_finds_the_difference(tmp_path):
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    run(tmp_path, DDP, "-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous)
    merged = sum(Report.load(tmp_path / f"r.rank{rank}.json") for rank in range(2))
    assert {7, 8} <= {found.line for found in merged.breaks}
    assert [(each["line"], each["ranks"]) for each in merged.to_dict()["uneven"]] == [(7, [0])]
    assert "only on rank 0 (1 of 2)" in str(merged)


def test_a_generate_loop_gives_the_same_tokens_and_a_report(tmp_path):
    run(tmp_path, GENERATES)
    report = Report.load(tmp_path / "r.json")
    assert report.calls == 4
    assert 6 in {found.line for found in report.breaks if found.file.endswith("main.py")}
