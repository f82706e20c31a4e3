"""`sot verify` on programs that call `torch.compile`."""

import subprocess
import sys
import textwrap

import sot


def verify(folder, source, *words, launcher=()):
    (folder / "train.py").write_text(textwrap.dedent(source))
    command = [sys.executable, *launcher, "-m", "sot", "verify", *words, "train.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


def test_a_program_runs_twice_is_shown_once_and_keeps_its_results(tmp_path):
    source = """
        import torch

        class Inner(torch.nn.Module):
            def forward(self, x):
                x.tolist()  # inner
                return x + 1

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = torch.compile(Inner())

            def forward(self, x, cache):
                cache.append(x)
                if len(cache) > 10:
                    x = x if x.sum() > 0 else -x  # late
                return self.inner(x)

        @torch.compile(fullgraph=True)
        def whole(x):
            return x if x.sum() > 0 else -x  # raises

        model, cache = torch.compile(Net()), []
        for _ in range(11):
            model(torch.ones(2), cache)
        print(len(cache), whole(torch.ones(1)).item())
        print("ran", file=open("runs", "a"))
    """
    done = verify(tmp_path, source, "--fail-on-break", "-o", "report.json")
    assert (done.returncode, done.stdout) == (1, "11 1.0\n"), done.stderr
    assert "twice" in done.stderr and (tmp_path / "runs").read_text() == "ran\nran\n"
    report = sot.Report.load(tmp_path / "report.json")
    found = {b.source.rpartition("# ")[2]: (b.verified, b.raises) for b in report.breaks}
    breaks, raises = ("predicted", False), ("predicted", True)
    assert found == {"inner": breaks, "late": breaks, "raises": raises} and report.complete


def test_what_only_the_second_run_calls_is_not_verified(tmp_path):
    source = """
        import os, torch

        def first(x):
            return x + 1

        def resumed(x):
            return x + 2

        torch.compile(first)(torch.ones(2))
        if os.path.exists("checkpoint"):
            torch.compile(resumed)(torch.ones(2))
        open("checkpoint", "w").close()
    """
    done = verify(tmp_path, source, "--fail-on-break", "-o", "report.json")
    assert done.returncode == 1, done.stderr
    assert [f.function for f in sot.Report.load(tmp_path / "report.json").fallbacks] == ["resumed"]


def test_two_ranks_meet_in_both_runs(tmp_path):
    source = """
        import torch
        import torch.distributed as dist

        @torch.compile
        def step(x):
            return x if x.sum() > 0 else -x

        dist.init_process_group("gloo")
        x = torch.ones(1)
        dist.all_reduce(x)
        assert step(x).item() == 2
        dist.destroy_process_group()
    """
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"
    done = verify(tmp_path, source, "-o", "r.json", launcher=(*launcher, "--nproc-per-node", "2"))
    assert done.returncode == 0, done.stderr
    report = sum(map(sot.Report.load, tmp_path.glob("r.rank*.json")))
    assert len(report.processes) == 2 and report.complete and not report.uneven
    assert [found.verified for found in report.breaks] == ["predicted"]
