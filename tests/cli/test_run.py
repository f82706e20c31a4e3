import multiprocessing
import os
import shlex
import signal
import sys

import pexpect
import pytest

from sot import Report

WHO_AM_I = """
    import atexit, pickle, sys, threading, time

    class Mine: ...

    def late(name):
        print(name, pickle.loads(pickle.dumps(Mine())).__class__ is Mine)

    print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name)
    print(type(__loader__).__name__, type(__builtins__), input(), [n for n in dir() if n[0] != "_"])
    atexit.register(late, "atexit")
    threading.Thread(target=lambda: (time.sleep(0.05), late("thread"))).start()
    log = open("log.txt", "w")
    log.write("never closed")
"""
CHOSEN = ("--trace", "model:step", "-o", "r.json")


def report(project, name="r.json"):
    return Report.load(project.folder / name)


@pytest.mark.parametrize("program", ["app/main.py", "-m app.main", "-m app", "app"])
def test_a_program_runs_as_under_python(project, program):
    project.write("app/main.py", WHO_AM_I)
    project.write("app/__main__.py", WHO_AM_I)
    words = [*program.split(), "-o", "x", "--", "--help", "-m"]
    traced = project.run(*words, typed="typed\n")
    assert (project.folder / "log.txt").read_text() == "never closed"
    plain = project.python(*words, typed="typed\n")
    assert (traced.returncode, traced.stdout) == (0, plain.stdout)
    assert traced.stderr.startswith("sot: nothing was traced")
    assert "--trace pkg.mod:function" in traced.stderr


@pytest.mark.parametrize(
    ("last_line", "ending"),
    [
        ("sys.exit()", ""),
        ("sys.exit(7)", "exit status 7"),
        ("sys.exit('why')", "exit status 1"),
        ("model.step(model.X, lambda: 1 / 0)", "ZeroDivisionError"),
    ],
)
def test_the_report_comes_however_the_program_ends(project, last_line, ending):
    source = f"import os, sys, model\nmodel.step(model.X)\nos.chdir('..')\n{last_line}"
    project.write("main.py", source)
    plain, traced = project.python("main.py"), project.run(*CHOSEN, "main.py")
    assert traced.returncode == plain.returncode
    assert traced.stderr.startswith(plain.stderr + "sot: 1 graph break")
    assert report(project).processes[0].ending == ending


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize(
    ("number", "status", "ending"),
    [
        (signal.SIGINT, -signal.SIGINT, "KeyboardInterrupt"),
        (signal.SIGTERM, -signal.SIGTERM, "SIGTERM"),
    ],
)
def test_a_signal_in_a_traced_call_keeps_what_it_had_found(project, number, status, ending):
    project.write(
        "main.py",
        """
        import model, os, signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # Short sleeps: a signal that comes just before one begins is heard only at its end.
        wait = lambda: [time.sleep(0.01) for _ in range(6000)]
        model.step(model.X, lambda: (os.write(1, b"in\\n"), wait()))
        """,
    )
    with project.start("-m", "sot", "run", *CHOSEN, "main.py") as process:
        process.stdout.readline()
        process.send_signal(number)
        process.communicate(timeout=30)
    assert process.returncode == status
    assert "boolean-mask" in {found.rule for found in report(project).breaks}
    assert report(project).processes[0].ending == ending


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
def test_a_rank_that_hangs_in_native_code_still_reports(project):
    project.write(
        "main.py",
        """
        import ctypes, model
        model.step(model.X)
        libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(256)
        libc.pthread_mutex_init(mutex, None), libc.pthread_mutex_lock(mutex)
        print("in", flush=True)
        libc.pthread_mutex_lock(mutex)
        """,
    )
    with project.start("-m", "sot", "run", *CHOSEN, "main.py", RANK="1", WORLD_SIZE="2") as process:
        try:
            process.stdout.readline()
            process.terminate()
            process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGTERM
    assert len(report(project, "r.rank1.json").breaks) == 1


def test_a_programs_own_handler_of_sigterm_decides(project):
    project.write(
        "main.py",
        """
        import signal
        def handle(*args):
            if callable(earlier):
                earlier(*args)
        earlier = signal.signal(signal.SIGTERM, handle)
        signal.raise_signal(signal.SIGTERM)
        print("saved a checkpoint")
        """,
    )
    done = project.run("main.py")
    assert (done.returncode, done.stdout) == (0, "saved a checkpoint\n")


def test_from_a_report_to_a_baseline_to_a_gate_that_fails(project):
    project.write("main.py", "from model import *\nstep(X), smooth(X)")
    chosen = ("--trace", "model:step", "--trace", "model.py:smooth")
    assert project.run(*chosen, "-o", "known.json", "--fail-on-break", "main.py").returncode == 1
    project.write("model.py", "import os\n" + (project.folder / "model.py").read_text())
    assert project.run(*chosen, "--baseline", "known.json", "main.py").returncode == 0
    edited = (project.folder / "model.py").read_text().replace("x + 1", "x.tolist()")
    project.write("model.py", edited)
    done = project.run(*chosen, "--baseline", "known.json", "main.py")
    assert (done.returncode, done.stderr.count("new break[")) == (1, 1)


def test_functions_methods_and_classes_of_the_script_itself_can_be_chosen(project):
    project.write(
        "main.py",
        """
        from model import X
        class Net:
            def __call__(self, x):
                return x.tolist()
            @staticmethod
            def helper(x):
                return x[x > 0]
        if __name__ == "__main__":
            def loss(x):
                return x if x.any() else -x
            Net()(X), Net().helper(X), loss(X)
        """,
    )
    chosen = ("--trace", "main:Net", "--trace", "main:Net.helper", "--trace", "__main__:loss")
    done = project.run(*chosen, "-o", "r.json", "main.py")
    assert done.returncode == 0, done.stderr
    assert sorted(found.line for found in report(project).breaks) == [4, 7, 10]


@pytest.mark.parametrize("method", ["spawn", "fork"] if os.name == "posix" else ["spawn"])
def test_what_workers_find_is_in_the_report(project, method):
    project.write(
        "main.py",
        f"""
        import model, multiprocessing
        def work():
            model.step(model.X)
        if __name__ == "__main__":
            model.smooth(model.X)
            worker = multiprocessing.get_context({method!r}).Process(target=work)
            worker.start(), worker.join()
        """,
    )
    assert project.run(*CHOSEN, "--trace", "model:smooth", "main.py").returncode == 0
    assert (report(project).calls, len(report(project).breaks)) == (2, 1)


@pytest.mark.skipif(os.name != "posix", reason="needs a terminal")
def test_break_on_opens_the_debugger_on_the_line(project):
    project.write("main.py", "import model\nmodel.step(model.X)")
    words = ["-m", "sot", "run", *CHOSEN, "--break-on", "DataDependencyBreak", "main.py"]
    quiet = {"PYTHONBREAKPOINT": "", "TERM": "dumb", "HOME": str(project.folder)}
    shown = pexpect.run(
        shlex.join([sys.executable, *words]),
        events={r"\(Pdb\)": "p x.shape;; continue\n"},
        cwd=project.folder,
        env=project.environment | quiet,
        encoding="utf-8",
    )
    assert "model.py(6)step()" in shown
    assert "(3,)" in shown


def test_a_chosen_module_that_is_never_imported_fails_the_gate(project):
    project.write("main.py", "import model\nmodel.smooth(model.X)")
    done = project.run("--trace", "model:smooth", "--trace", "mdl:f", "--fail-on-break", "main.py")
    assert (done.returncode, "mdl was never imported" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("nope.py", "cannot open nope.py"),
        ("-m nope", "No module named nope"),
        ("--trace model.step main.py", "is not like pkg.mod:function"),
        ("--trace model:stpe main.py", "did you mean 'step'?"),
        ("--trace main:stpe main.py", "there is no 'stpe'"),
        ("--break-on KeyErorr main.py", "the nearest are KeyError"),
        ("--baseline nope.json main.py", "nope.json: No such file"),
        ("-o r.txt main.py", "the extension must be"),
        ("-o main.py/r.json main.py", "cannot be written"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work_is_done(project, words, cause):
    project.write("main.py", "import model\nprint('worked')")
    project.write("r.json", "earlier")
    done = project.run("-o", "r.json", *words.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert (project.folder / "r.json").read_text() == "earlier"


def test_sot_report_saves_a_file_for_each_rank(project):
    source = "import model, sot; sot.trace(model.step)(model.X)"
    project.python("-c", source, SOT_REPORT="r.json", RANK="2", WORLD_SIZE="4")
    assert report(project, "r.rank2.json").processes[0].rank == 2


@pytest.mark.parametrize(
    "last_line",
    [
        "sys.excepthook = lambda *_: 1 / 0; raise ValueError",
        "sys.excepthook = lambda *_: sys.exit(7); raise ValueError",
        "raise type('Stop', (KeyboardInterrupt,), {})",
        "print(1); raise KeyboardInterrupt",
        "sys.stdout = None",
        "import io; sys.stderr = io.TextIOWrapper(sys.stderr.detach())",
        "import click; print(click.get_current_context(silent=True))",
    ],
)
def test_whatever_a_program_does_to_the_interpreter_it_gets_its_report(project, last_line):
    project.write("main.py", f"import model, sys\nmodel.step(model.X)\n{last_line}")
    plain, traced = project.python("main.py"), project.run(*CHOSEN, "main.py")
    assert (traced.returncode, traced.stdout) == (plain.returncode, plain.stdout)
    assert "sot: 1 graph break" in traced.stderr
    assert len(report(project).breaks) == 1


def test_an_exit_status_that_the_system_reads_as_0_does_not_pass_the_gate(project):
    project.write("main.py", "import model, sys\nmodel.step(model.X)\nsys.exit(256)")
    assert project.run(*CHOSEN, "--fail-on-break", "main.py").returncode != 0


def test_a_programs_modules_may_be_named_like_those_that_sot_uses(project):
    project.write("app/html.py", "NAME = 'html'")
    project.write("app/click.py", "NAME = 'click'")
    project.write("app/main.py", "import click, html\nprint(click.NAME, html.NAME)")
    traced = project.run("-o", "r.html", "app/main.py")
    assert (traced.returncode, traced.stdout) == (0, "click html\n")
    assert "nothing was traced" in (project.folder / "r.html").read_text()


def test_a_line_breakpoint_without_a_number_is_refused_before_the_program_starts(project):
    project.write("main.py", "print('started')")
    done = project.run("--break-on", "main.py:x", "main.py")
    assert (done.returncode, done.stdout) == (2, "")


def test_a_ranks_file_keeps_an_ending_of_two_parts(project):
    project.write("main.py", "import model\nmodel.step(model.X)")
    outputs = ("-o", "r.trace.json", "-o", "r.sarif.json")
    project.run(*CHOSEN, "--profile", *outputs, "main.py", RANK="1", WORLD_SIZE="2")
    assert "traceEvents" in (project.folder / "r.rank1.trace.json").read_text()
    assert "$schema" in (project.folder / "r.rank1.sarif.json").read_text()
    assert report(project, "r.rank1.json").breaks


def test_text_that_the_terminal_cannot_encode_is_spelt_out(project):
    project.write("main.py", "import model\nmodel.step(model.X)")
    project.run(*CHOSEN, "main.py")
    saved = project.folder / "r.json"
    saved.write_text(saved.read_text().replace('"step"', '"\\u6b65"'))
    done = project.python("-m", "sot", "report", "r.json", PYTHONIOENCODING="cp1252")
    assert done.returncode == 0 and "in \\u6b65" in done.stdout


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.parametrize("target", ["step", "work"])
def test_a_function_of_the_script_is_traced_in_its_workers(project, method, target):
    project.write(
        "main.py",
        f"""
        import model, multiprocessing

        def step(x):
            return x[x > 0]

        def work(x):
            step(x)

        if __name__ == "__main__":
            multiprocessing.get_context("{method}").Process(target={target}, args=[model.X]).start()
        """,
    )
    done = project.run("--trace", "main:step", "--fail-on-break", "main.py")
    assert "gate failed: 1 break" in done.stderr


def test_a_programs_own_reset_does_not_open_the_gate(project):
    program = """
        import sot

        sot.trace(lambda: print("a break"))()
        sot.reset()
        sot.trace(lambda: 1)()
        assert sot.report().clean
    """
    project.write("main.py", program)
    done = project.run("--fail-on-break", "-o", "r.json", "main.py")
    assert done.returncode == 1 and "AssertionError" not in done.stderr
    assert (report(project).calls, len(report(project).breaks)) == (2, 1)
