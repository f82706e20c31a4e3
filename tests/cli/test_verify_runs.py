"""`sot verify` where no compiler is needed to tell."""

import signal

from sot.cli import run, verify


def test_it_has_the_options_of_run():
    assert verify.command.params == run.command.params


def test_without_the_compiler_it_says_so_and_fails_the_gate(project):
    project.write("torch.py", "raise ImportError")
    project.write("main.py", "import model; print(model.smooth(model.X))")
    done = project.python(
        "-m", "sot", "verify", "--fail-on-break", "--trace", "model:smooth", "main.py"
    )
    assert (done.returncode, done.stdout) == (1, "[2. 2. 2.]\n")
    assert "the real compiler did not verify this: it cannot be loaded" in done.stderr


def test_a_first_run_that_dies_is_shown_and_fails_the_gate(project):
    project.write(
        "main.py",
        """
        import os, sys
        if not os.path.exists("again"):
            os.mkdir("again")
            sys.exit("out of memory")
        print(input())
        """,
    )
    done = project.python("-m", "sot", "verify", "--fail-on-break", "main.py", typed="kept\n")
    assert (done.returncode, done.stdout) == (1, "kept\n")
    assert "ended early, with exit status 1:\n  out of memory" in done.stderr


def test_a_signal_during_the_first_run_ends_both(project):
    project.write(
        "main.py",
        """
        import os, signal, time
        print("second")
        os.mkdir("first")  # so that no second run gets further
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(100)
        """,
    )
    done = project.python("-m", "sot", "verify", "main.py")
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, "")
