"""Under `sot run`, signals are as under `python`, and a fatal one still leaves a report."""

import signal
import sys

import pytest

from sot import Report

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
HEAD = """
import asyncio, ctypes, model, os, pickle, subprocess, sys, time, traceback
from signal import *
model.step(model.X)
def show(*values): print(*values, flush=True)
def hang():
    libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    libc.pthread_mutex_lock(mutex), show("in"), libc.pthread_mutex_lock(mutex)
"""
CHOSEN = ("--trace", "model:step", "-o", "r.json")
PROGRAMS = {
    "what it sees": """
show(getsignal(SIGTERM), getsignal(SIGHUP), set_wakeup_fd(-1), pthread_sigmask(SIG_BLOCK, []))
show(repr(signal(SIGHUP, SIG_IGN)), repr(signal(SIGHUP, SIG_DFL)), repr(getsignal(SIGHUP)))
model.step(model.X, lambda: show(signal(SIGTERM, SIG_DFL), getsignal(SIGTERM)))
show(os.listdir("/proc/self/fd"), pickle.loads(pickle.dumps(os._exit)) is os._exit)
subprocess.run(["grep", "Sig[BI]", "/proc/self/status"])
for mistake in "signal(SIGTERM, 5)", "os._exit('')", "os.execv('/nowhere', ['x'])":
    try:
        eval(mistake)
    except Exception:
        show(traceback.format_exc())
""",
    "a handler that chains": """
def handle(number, frame):
    show("saved"), signal(number, previous), os.kill(os.getpid(), number)
previous = signal(SIGTERM, handle)
raise_signal(SIGTERM), time.sleep(5), show("still running")
""",
    "asyncio": """
async def main():
    loop, heard = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(SIGTERM, heard.set)
    raise_signal(SIGTERM), await heard.wait(), show("heard")
asyncio.run(main())
print("never flushed"), raise_signal(SIGTERM)
""",
    "blocked": """
pthread_sigmask(SIG_BLOCK, [SIGTERM]), os.kill(os.getpid(), SIGTERM), time.sleep(0.2)
show(sigwait([SIGTERM]))
""",
    "C code sets the default": "ctypes.CDLL(None).signal(SIGTERM, None), time.sleep(1.5)",
    "a fork": "os.wait() if os.fork() else os._exit(0)",
    "hang-up": "raise_signal(SIGHUP), show('still running')",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_behaves_as_under_python(project, name):
    project.write("main.py", HEAD + PROGRAMS[name])
    plain, traced = project.python("main.py"), project.run(*CHOSEN, "main.py")
    assert (traced.returncode, traced.stdout) == (plain.returncode, plain.stdout)
    assert traced.stderr.startswith(plain.stderr + "sot: ") and "Traceback" not in plain.stderr
    assert Report.load(project.folder / "r.json").breaks


@pytest.mark.parametrize(
    ("number", "before"),
    [
        (signal.SIGHUP, "set_wakeup_fd(-1), os.closerange(3, 256)"),
        (signal.SIGTERM, "signal(SIGTERM, signal(SIGTERM, show)), os.fork() or os._exit(0)"),
    ],
)
def test_a_program_that_hangs_in_native_code_reports_and_dies(project, number, before):
    project.write("main.py", f"{HEAD}{before}\nhang()")
    with project.start("-m", "sot", "run", *CHOSEN, "main.py") as process:
        try:
            process.stdout.readline()
            process.send_signal(number)
            process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == -number
    assert Report.load(project.folder / "r.json").processes[0].ending == number.name
