"""However a process of the program ends, a gate hears of its breaks or of their loss."""

import glob
import multiprocessing
import os
import tempfile

import pytest

from sot import Report

pytestmark = pytest.mark.skipif(os.name != "posix", reason="forks")
GATE = ("--trace", "model:step", "--trace", "model:smooth", "--fail-on-break", "-o", "r.json")
HEAD = """
import concurrent.futures, multiprocessing, os, resource, shutil, signal, sys, tempfile, time
import threading
from model import *
def die(): os.kill(os.getpid(), signal.SIGKILL)
def full(): resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
def wipe(): shutil.rmtree(tempfile.gettempdir())
def in_a_thread():
    there = threading.Barrier(2)
    threading.Thread(target=step, args=(X, lambda: (there.wait(), time.sleep(60)))).start()
    there.wait()
def work(source): exec(source)
if __name__ == "__main__":
    smooth(X)
"""
BREAK, LOST = "boolean-mask", "a worker left no report"


def gated(project, *lines):
    project.write("main.py", HEAD + "".join(f"    {line}\n" for line in lines))
    with tempfile.TemporaryDirectory() as folder:  # short enough for the fork server's socket
        done = project.run(*GATE, "main.py", TMPDIR=folder)
        done.left = glob.glob(f"{folder}/sot-*")
    return done


@pytest.mark.parametrize(
    ("method", "source", "code", "told"),
    [
        *[(m, "step(X); os._exit(3)", 3, BREAK) for m in multiprocessing.get_all_start_methods()],
        *[(m, "step(X, die)", -9, LOST) for m in multiprocessing.get_all_start_methods()],
        ("fork", "step(X, lambda: os._exit(0))", 0, BREAK),
        ("fork", "step(X); os.execlp('true', 'true')", 0, BREAK),
        ("fork", "step(X); signal.raise_signal(signal.SIGHUP)", -1, BREAK),
        ("fork", "in_a_thread(); signal.raise_signal(signal.SIGTERM)", -15, BREAK),
        ("fork", "step(X); full()", 0, LOST),
        ("spawn", "wipe(); step(X)", 0, LOST),
        ("fork", "smooth(X); os._exit(3)", 3, "gate passed"),
        ("fork", "die()", -9, "gate passed"),
        ("spawn", "die()", -9, "gate passed"),
    ],
)
def test_a_worker_keeps_its_exit_code_and_hides_no_break(project, method, source, code, told):
    done = gated(
        project,
        f"worker = multiprocessing.get_context({method!r}).Process(target=work, args=[{source!r}])",
        "worker.start(), worker.join(), print(worker.exitcode)",
    )
    assert (done.returncode, done.stdout) == (told != "gate passed", f"{code}\n")
    assert told in done.stderr and "Traceback" not in done.stderr
    assert Report.load(project.folder / "r.json").complete == (told != LOST)
    assert not done.left


@pytest.mark.parametrize(
    "line",
    [
        "os.wait() if os.fork() else step(X)",
        "os.wait() if os.fork() else os._exit(0) if os.fork() else (time.sleep(0.2), step(X))",
        "with multiprocessing.Pool(2) as pool: pool.apply(work, ['step(X)'])",
        "with concurrent.futures.ProcessPoolExecutor(2) as pool: pool.submit(work, 'step(X)')",
        "step(X); os._exit(0)",
    ],
)
def test_a_break_in_any_process_is_counted_once(project, line):
    done = gated(project, line)
    assert (done.returncode, done.stderr.count("gate failed: 1 break")) == (1, 1)
    assert Report.load(project.folder / "r.json").calls == 2


def test_what_a_fork_server_preloads_is_traced(project):
    project.write("early.py", "from model import step")
    done = gated(
        project,
        "multiprocessing.set_forkserver_preload(['early'])",
        "worker = multiprocessing.get_context('forkserver').Process",
        "worker(target=work, args=['import early; early.step(X)']).start()",
    )
    assert "gate failed: 1 break" in done.stderr


@pytest.mark.parametrize(("status", "gate"), [(0, 1), (7, 7)])
def test_a_program_that_replaces_itself_still_fails_the_gate(project, status, gate):
    done = gated(project, f"os.execlp('sh', 'sh', '-c', 'echo next; exit {status}')")
    assert (done.returncode, done.stdout) == (gate, "next\n")
    assert "the program did not finish" in done.stderr


def test_without_a_gate_a_program_replaces_itself_after_its_report(project):
    project.write(
        "main.py",
        """
        import model, os
        model.step(model.X)
        print(os.getpid(), flush=True)
        os.execlp("sh", "sh", "-c", "echo $$")
        """,
    )
    done = project.run("--trace", "model:step", "main.py")
    before, after = done.stdout.split()
    assert (done.returncode, after, done.stderr.count("sot: 1 graph break")) == (0, before, 1)


@pytest.mark.parametrize("traced", ["model:late", "own"])
@pytest.mark.parametrize("where", ["work()", "multiprocessing.Process(target=work).start()"])
def test_under_a_gate_every_call_is_simulated(project, traced, where):
    model = (project.folder / "model.py").read_text()
    project.write("model.py", model + "def late(x):\n    return x + 1\n")
    project.write(
        "main.py",
        f"""
        import model, multiprocessing, sot
        def work():
            late = sot.trace(model.late) if {traced == "own"} else model.late
            for _ in range(20):
                late(model.X)
        if __name__ == "__main__":
            multiprocessing.set_start_method("spawn")
            {where}
        """,
    )
    chosen = () if traced == "own" else ("--trace", traced)
    assert project.run(*chosen, "--fail-on-break", "-o", "r.json", "main.py").returncode == 0
    assert Report.load(project.folder / "r.json").traces == 20


def test_a_report_with_arms_not_examined_fails_a_gate_but_serves_as_a_baseline(project):
    project.write(
        "main.py",
        """
        from model import X
        def step(x):
            if x.max() > 100:
                x = x * 2
            return x
        for _ in range(30):
            step(X)
        """,
    )
    project.run("--trace", "main:step", "-o", "known.json", "main.py")
    assert Report.load(project.folder / "known.json").unexamined
    done = project.python("-m", "sot", "report", "known.json", "--baseline", "known.json")
    assert done.returncode == 1 and "again with --every-call" in done.stdout
    gate = ("--baseline", "known.json")
    assert project.run("--trace", "main:step", *gate, "-o", "r.json", "main.py").returncode == 0
    assert project.python("-m", "sot", "report", "r.json", *gate).returncode == 0


@pytest.mark.parametrize(("name", "status"), [("step", 1), ("smooth", 0)])
def test_a_break_in_a_fork_fails_a_pytest_gate(project, name, status):
    project.write(
        "test_fork.py",
        f"""
        import model, os
        def test(no_graph_breaks):
            no_graph_breaks(model.smooth)(model.X)
            if not os.fork():
                no_graph_breaks(model.{name})(model.X)
                os._exit(0)
            os.wait()
        """,
    )
    done = project.python("-m", "pytest", "test_fork.py")
    assert (done.returncode, "break[" in done.stdout) == (status, status)
