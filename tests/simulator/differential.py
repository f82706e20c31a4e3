"""CPython as the oracle: run a function natively and traced, and compare all that can be seen."""

import difflib
import gc
import pprint
import re
import traceback
import warnings

import sot


def plain(value):
    return re.sub(r"0x[0-9a-f]+", "0x", repr(value))


def described(error, depth=0):
    if error is None or depth > 5:
        return None
    entries = traceback.extract_tb(error.__traceback__)
    return {
        "error": plain(error),
        "lines": [
            (e.filename, e.name, e.lineno, e.colno, e.end_colno)
            for e in entries
            if e.filename != __file__
        ],
        "context": described(error.__context__, depth + 1),
        "cause": described(error.__cause__, depth + 1),
        "suppressed": error.__suppress_context__,
        "parts": [described(part, depth + 1) for part in getattr(error, "exceptions", ())],
    }


def outcome(function):
    """`function` is given a `log` to call with its effects."""
    effects = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        gc.disable()  # so that a reference cycle shows as an object that dies late
        try:
            ending = plain(function(lambda *values: effects.append(plain(values))))
        except BaseException as error:
            ending = described(error)
        finally:
            seen = effects[:]
            gc.enable()
    warned = [(w.category, str(w.message), w.filename, w.lineno) for w in caught]
    return {"ending": ending, "effects": seen, "warnings": warned}


def difference(*outcomes):
    native, traced = (pprint.pformat(one, width=160).splitlines() for one in outcomes)
    return "\n".join(list(difflib.unified_diff(native, traced, "native", "traced"))[:40])


def assert_same(function, note=""):
    """Returns the outcome."""
    traced = sot.trace(function, every_call=True)
    expected = outcome(function)
    found = outcome(traced)
    assert found == expected, f"{difference(expected, found)}\n{note}"
    report = sot.report(traced)
    assert report.complete and report.instructions, report.fallbacks
    return expected


def compiled(source, **names):
    """The function `main` that `source` defines."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        exec(compile(source, "<program>", "exec"), names)
    return names["main"]


def attempt(log, function, *args, **kwargs):
    try:
        log(function(*args, **kwargs))
    except Exception as error:
        log(error, error.__context__)
