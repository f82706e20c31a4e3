"""What cannot be simulated, spent budgets and injected faults: nothing is lost or run twice."""

import opcode
import sys

import numpy as np
import pytest

import sot
from sot.decode import translate, versions
from sot.libraries.adapter import adapter_for
from sot.simulator.program import HANDLERS
from sot.targets import target_named
from tests.simulator.differential import compiled


def step(x, effects):
    effects.append("begun")
    try:
        x = x * 2
        if x.sum() > 0:
            effects.append("positive")
        x = helper(x, effects)
    except Exception:
        effects.append("caught")
    finally:
        effects.append("cleaned")
    return x


def helper(x, effects):
    effects.append("helped")
    return -x


def fallbacks_of_a_whole_step(**options):
    traced, effects = sot.trace(step, **options), []
    assert traced(np.ones(1), effects) == -2
    assert effects == ["begun", "positive", "helped", "cleaned"]
    report = sot.report(traced)
    assert not report.complete
    return report.fallbacks


def fail(*args, **kwargs):
    raise ZeroDivisionError("injected")


def test_an_unknown_python_runs_natively_and_says_so(monkeypatch):
    monkeypatch.setattr(versions, "KNOWN_PYTHON", False)
    (fallback,) = fallbacks_of_a_whole_step()
    assert sys.version.split()[0] in fallback.message
    assert sot.report().ops == 0


def test_a_function_with_an_unknown_opcode_runs_natively(monkeypatch):
    known = translate.KNOWN_OPCODES.replace(bytes([opcode.opmap["UNARY_NEGATIVE"]]), b"")
    monkeypatch.setattr(translate, "KNOWN_OPCODES", known)
    (fallback,) = fallbacks_of_a_whole_step()
    assert (fallback.function, fallback.error) == ("helper", "FallbackError")
    assert "UNARY_NEGATIVE" in fallback.message
    assert sot.report().breaks


def test_a_fault_in_a_rule_ends_the_recording_only():
    traced = sot.trace(step)
    traced(np.ones(1), [])
    name = sot.report(traced).breaks[0].rule
    rules = {rule: rule.when for rule in target_named("dynamo").rules if rule.name == name}
    try:
        for rule in rules:
            object.__setattr__(rule, "when", fail)
        (fallback,) = fallbacks_of_a_whole_step()
    finally:
        for rule, when in rules.items():
            object.__setattr__(rule, "when", when)
    assert fallback.error == "InnerError" and "injected" in fallback.message
    assert (fallback.file, fallback.function) == (__file__, "step")


@pytest.mark.parametrize("method", ["describe", "public_name"])
def test_a_fault_in_an_adapter_never_reaches_the_caller(monkeypatch, method):
    monkeypatch.setattr(adapter_for("numpy"), method, fail)
    traced, effects = sot.trace(step), []
    assert traced(np.ones(1), effects) == -2
    assert effects == ["begun", "positive", "helped", "cleaned"]
    if method == "describe":  # the others' answers may be cached, or not be needed
        assert [fallback.error for fallback in sot.report(traced).fallbacks] == ["InnerError"]


def test_a_spent_budget_ends_the_recording_only():
    (fallback,) = fallbacks_of_a_whole_step(max_instructions=5)
    assert fallback.error == "ConditionalFallbackError"
    assert "5 instructions" in fallback.message


def test_past_the_budget_new_calls_run_natively():
    def inner():
        return sys._getframe().f_code is inner.__code__

    def loop():
        native = []
        for _ in range(100):
            native.append(inner())
        return native

    native = sot.trace(loop, max_instructions=500)()
    assert not native[0] and native[-1] and native == sorted(native)


def test_asking_to_fall_back_ends_the_recording_only():
    def asks(x, effects):
        sot.psdb.fallback()
        return step(x, effects)

    traced, effects = sot.trace(asks), []
    assert traced(np.ones(1), effects) == -2
    assert effects == ["begun", "positive", "helped", "cleaned"]
    assert not sot.report(traced).complete


def test_strict_refuses_an_incomplete_run_after_finishing_it():
    effects = []
    with pytest.raises(sot.FallbackError):
        sot.trace(lambda: [effects.append(n) for n in range(9)], max_instructions=5, strict=True)()
    assert effects == list(range(9))


@pytest.mark.parametrize(
    "trigger",
    ["faulty()", "sorted([1], key=faulty)", "list(faulty() for _ in 'a')", "Faulty() + 1"],
)
def test_a_fault_in_a_handler_passes_every_except_but_runs_finally(monkeypatch, trigger):
    monkeypatch.setitem(HANDLERS, "BUILD_SET", fail)
    main = compiled(f"""
import contextlib
def faulty(*args): return {{args}}
class Faulty: __add__ = faulty
def main(effects):
    try:
        try:
            with contextlib.suppress(BaseException):
                effects.append("begun")
                {trigger}
            effects.append("suppressed")
        except BaseException:
            effects.append("caught")
    except:
        effects.append("caught bare")
    finally:
        effects.append("cleaned")
""")
    effects = []
    with pytest.raises(sot.InnerError, match="<program>:3") as caught:
        sot.trace(main)(effects)
    assert effects == ["begun", "cleaned"]
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
