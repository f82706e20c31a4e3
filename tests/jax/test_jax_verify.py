"""`sot.verify` against the real `jax.jit`."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import sot
from benchmarks.corpus.cases import files, load, markers

X = jnp.ones(3)


def two_faults(x):
    x = x if x.sum() > 0 else -x
    return x[x > 0]


def repeat(x, times):
    return sum(x for _ in range(times))


def test_the_first_error_is_confirmed_and_the_next_is_kept_hidden():
    first, second = sot.verify(two_faults)(X).breaks
    assert (first.verified, first.raises, second.hidden) == ("predicted", True, True)


@pytest.mark.parametrize("options", [{"static_argnames": "times"}, {"arrays_only": True}])
def test_static_arguments_are_passed_on(options):
    assert sot.verify(repeat, **options)(X, 2).clean
    assert sot.verify(jax.jit(repeat, static_argnums=1))(X, 2).clean
    assert [found.verified for found in sot.verify(repeat)(X, 2).breaks] == ["predicted"]


def test_neither_a_cached_trace_nor_disabled_jit_hides_an_error():
    switch = []

    def step(x):
        return two_faults(x) if switch else x

    jax.jit(step)(X)
    switch.append(True)
    with jax.disable_jit():
        assert sot.verify(step)(X).breaks[0].verified


def test_a_refused_argument_is_one_break_and_its_text_stays_out():
    token = "hunter" + str(id(X))
    report = sot.verify(lambda x, token: x)(X, token)
    assert [found.verified for found in report.breaks] == ["predicted"]
    assert token not in str(report.to_dict())


def test_its_lines_are_the_oracles_on_a_sample_of_the_corpus():
    for case in [case for path in files("jax") for case in load(path).values()][::20]:
        function, args = case()
        report = sot.verify(function, target="jax")(*args)
        assert {b.line for b in report.breaks if b.verified} == set(markers(case)), case.__name__


def test_the_command_goes_on_after_an_error(tmp_path):
    (tmp_path / "train.py").write_text(
        "import jax\n"
        "inner = jax.jit(lambda x, n: x * len(range(n)), static_argnums=1)\n"
        "smooth = jax.jit(lambda x: inner(x, 2))\n"
        "rough = jax.jit(lambda x: x if x > 0 else -x)\n"
        "print(rough(1.0), jax.grad(smooth)(1.0))\n"
    )
    command = [sys.executable, "-m", "sot", "verify", "-o", "report.json", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "1.0 2.0\n"), done.stderr
    report = sot.Report.load(tmp_path / "report.json")
    assert [(b.line, b.verified) for b in report.breaks] == [(4, "predicted")] and report.complete
