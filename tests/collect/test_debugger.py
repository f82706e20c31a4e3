"""The real `pdb`, driven through a pseudo-terminal."""

import subprocess
import sys

import pexpect
import pytest

PROGRAM = """
    import collections, sys, numpy as np, sot

    def innermost(y, label):
        secret = 40 + 2
        if y.sum() > 0:
            return secret
        return 0

    def middle(x):
        name = "in the middle"
        try:
            collections.UserDict()["key"]
        except KeyError:
            pass
        return innermost(x + 1, name)

    @sot.trace
    def step(x):
        try:
            return middle(x)
        except BaseException:
            print("swallowed")

    def hook():
        frame = sys._getframe(1)
        print("hook", frame.f_lineno, frame.f_locals["secret"], frame.f_back.f_code.co_name)

    print("result", step(np.ones(2)))
"""


@pytest.fixture
def debug(script):
    children = []

    def start(source=PROGRAM, **settings):
        path, environment = script(source, **settings)
        child = pexpect.spawn(sys.executable, [path], env=environment, encoding="utf-8", timeout=60)
        children.append(child)
        child.expect_exact("(Pdb) ")

        def ask(command, until="(Pdb) "):
            child.sendline(command)
            child.expect_exact(until)
            return child.before

        return child.before, ask

    yield start
    for child in children:
        child.close(force=True)


def test_pdb_works_on_the_users_frames_two_calls_deep(debug):
    opening, ask = debug(SOT_BREAK_ON="DataDependencyBreak")
    assert "program.py(5)innermost()\r\n-> if y.sum() > 0:" in opening
    assert "--Return--" not in opening
    assert "(42, [2.0, 2.0])" in ask("p secret, y.tolist()")
    assert "->\t    if y.sum() > 0:" in ask("l")
    where = [line for line in ask("w").splitlines() if ".py(" in line]
    assert [line.rpartition(")")[0].rpartition(")")[2] for line in where] == [
        "<module>(", "step(", "middle(", "innermost(",
    ]  # fmt: skip
    assert "middle()" in ask("up")
    assert "'in the middle'" in ask("p name")
    assert "innermost()" in ask("down")
    assert "cannot be stepped" in ask("n")
    ask("secret = 700"), ask("up"), ask("down")
    assert "701" in ask("p secret + 1")
    assert "result 700" in ask("c", pexpect.EOF)


def test_pdb_opens_on_the_users_line_when_a_library_raises_and_quit_ends_the_call(debug):
    opening, ask = debug(SOT_BREAK_ON="KeyError")
    assert "program.py(12)middle()" in opening
    assert "__getitem__()" in ask("down")
    ending = ask("q", pexpect.EOF)
    assert "BdbQuit" in ending
    assert "swallowed\r" not in ending


def test_psdb_breakpoint_opens_pdb_on_every_call(debug):
    source = """
        import sot
        @sot.trace
        def step(items):
            sot.psdb.breakpoint()
        step.__wrapped__(["plain"])
        for word in "ab":
            step([word])
    """
    _, ask = debug(source)
    assert "['a']" in ask("p items")
    ask("c")
    assert "['b']" in ask("p items")
    assert "Error" not in ask("c", pexpect.EOF)


@pytest.mark.parametrize(
    ("hook", "output"),
    [("", ""), ("0", ""), ("pdb.set_trace", ""), ("__main__.hook", "hook 5 42 middle\n")],
)
def test_without_a_terminal_the_event_is_printed_and_the_call_goes_on(script, hook, output):
    path, environment = script(PROGRAM, SOT_BREAK_ON="DataDependencyBreak", PYTHONBREAKPOINT=hook)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, path], env=environment, text=True, **pipes) as child:
        assert child.wait(60) == 0  # with its input still open, so that a read would hang
        assert child.stdout.read() == output + "result 42\n"
        printed = child.stderr.read()
    assert "DataDependencyControlFlowBreak" in printed
    assert "line 5, in innermost" in printed
