"""A text that the program made or read at run time stays out of every saved form."""

import contextlib
import dataclasses
import enum
import itertools
import linecache
import random
import re
import types
from collections import OrderedDict

import numpy as np
import pytest

import sot
from sot.errors.texts import TracedSource, without_texts
from sot.records.origins import Process
from sot.reporting.ranks import signed

X = np.ones(3)


def secrets(seed):
    """Texts with one random core, in spellings that need quoting and that do not."""
    chance = random.Random(seed)
    core = "".join(chance.choices("bcdfghjkmnpqrstvwxz", k=12))
    frames = ["{}{}", "{} it's {}", "{}\\\"'\n{}", "{}.é-{}", "{}]`{}\0\1", "{}_{}"]
    frame = frames[seed % len(frames)]
    return core, [frame.format(core, number) for number in range(10, 22)]


def saved(report, folder):
    report = signed(report, Process(rank=1, world_size=2))
    for form in "json", "html", "md", "sarif":
        report.save(folder / f"report.{form}")
    return repr(report) + "".join(path.read_text() for path in folder.iterdir())


class Text(str):
    pass


@dataclasses.dataclass
class Batch:
    pass


def holding(cls, name, value):
    holder = cls()
    setattr(holder, name, value)
    return holder


def handled(x, text):
    try:
        return x * float(text)
    except ValueError:
        return x


def handled_gpu_error(x, text):
    with contextlib.suppress(RuntimeError):
        raise RuntimeError(f"CUDA error: CUBLAS_STATUS_X{text}")
    return x


def handled_then_not(x, text):
    for attempt, value in enumerate([text, "final"]):
        try:
            float(value)
        except ValueError:
            if attempt:
                raise


def handled_outside(x, text):
    with contextlib.suppress(ValueError):
        inner(x, text)
    return x


@sot.trace
def inner(x, text):
    return x * float(text)


def generated(text):
    source = f"def f(x):\n    # {text!r}\n    return x if x.sum() > len({text!r}) else -x\n"
    source += f"def g(x):\n    try:\n        raise KeyError({text!r})\n    except KeyError:\n"
    source += "        return f(x)\n"
    name, namespace = f"<generated {len(linecache.cache)}>", {}
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), namespace)
    return namespace["g"]


def borrowing_a_file(text):
    source = f"def g(x):\n try: raise KeyError({text!r})\n except KeyError: return x"
    exec(compile(source, __file__, "exec"), namespace := {})
    return namespace["g"]


def columns(text):
    return np.zeros(3, [(text, "f4")])


def length(x, value):
    return x * len(value)


def keyed(x, table, key):
    return x * table[key]


def summed(x, table):
    return x * sum(table.values())


def called(x, function):
    return function(x)


def attribute_of(x, holder, name):
    return x * getattr(holder, name)


# Each has a function, and its arguments from a secret that stays, one that changes and a number.
PLACES = {
    "a handled exception": (handled, lambda same, new, n: [new]),
    "a handled GPU error": (handled_gpu_error, lambda same, new, n: [new]),
    "a line that also fails for good": (handled_then_not, lambda same, new, n: [new]),
    "an inner traced function": (handled_outside, lambda same, new, n: [same]),
    "a value": (length, lambda same, new, n: [new]),
    "bytes": (length, lambda same, new, n: [new.encode()]),
    "a subclass": (length, lambda same, new, n: [Text(new)]),
    "a NumPy text": (length, lambda same, new, n: [np.str_(new)]),
    "a bytearray": (length, lambda same, new, n: [bytearray(new.encode())]),
    "a tuple": (lambda x, pair: x * len(pair[1]), lambda same, new, n: [(1, new)]),
    "a key": (keyed, lambda same, new, n: [{same: n}, same]),
    "a tuple as a key": (keyed, lambda same, new, n: [{(1, same): n}, (1, same)]),
    "bytes as a key": (summed, lambda same, new, n: [{same.encode(): n}]),
    "keys that change alike": (summed, lambda same, new, n: [{same: n, same * 2: n}]),
    "keys that change": (summed, lambda same, new, n: [OrderedDict({new: 1})]),
    "an attribute": (
        attribute_of,
        lambda same, new, n: [holding(types.SimpleNamespace, same, n), same],
    ),
    "a pattern": (
        lambda x, pattern: x * len(pattern.pattern),
        lambda same, new, n: [re.compile(re.escape(new))],
    ),
    "a field's name": (lambda x, rows: x * len(rows), lambda same, new, n: [columns(new)]),
    "a field's name at a failed op": (lambda x, rows: x @ rows, lambda s, new, n: [columns(new)]),
    "a member of an enum": (
        lambda x, member: x * member.value,
        lambda same, new, n: [enum.Enum("Tenant", [new])(1)],
    ),
    "generated code": (called, lambda same, new, n: [generated(new)]),
    "generated code with a file's name": (called, lambda same, new, n: [borrowing_a_file(new)]),
    "a key of a bad argument": (summed, lambda same, new, n: [{same: X * np.nan}]),
    "a field of a bad argument": (
        attribute_of,
        lambda same, new, n: [holding(Batch, same, X * np.nan), same],
    ),
    "a key of a bad array from outside": (
        lambda x, holder, key: x * holder.table[key],
        lambda same, new, n: [types.SimpleNamespace(table={same: X * np.nan}), same],
    ),
}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("place", PLACES)
def test_a_planted_secret_is_in_no_saved_form(place, seed, tmp_path):
    (function, arguments), (core, texts) = PLACES[place], secrets(seed)
    sot.reset()
    traced = sot.trace(function, numerics="bad" in place)
    for number, text in enumerate(texts):
        with contextlib.suppress(ValueError, TypeError):
            traced(X, *arguments(texts[0], text, number))
    report = sot.report() + sot.report(inner)
    report += sot.explain(function)(X, *arguments(texts[0], texts[1], 1))
    assert report.calls > len(texts)
    assert not any(found.error == "InnerError" for found in report.fallbacks)
    assert core not in saved(report, tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_keywords_from_a_mapping_are_in_no_saved_form(seed, tmp_path):
    core, texts = secrets(seed)
    traced = sot.trace(lambda x, **named: x * sum(named.values()))
    for text, number in itertools.product(texts[:2], range(2)):
        traced(X, **{text: number})
    assert sot.report(traced).recompiles
    assert core not in saved(sot.report(traced), tmp_path)


def changes(function, *calls):
    traced = sot.trace(function)
    for arguments in calls:
        traced(X, *arguments)
    return [(found.source, found.was, found.now) for found in sot.report(traced).recompiles]


def test_what_the_source_spells_stays_readable():
    def step(x, config):
        return x + 1 if config.options["activation"] in ("relu", "gelu") else x

    calls = [[types.SimpleNamespace(options={"activation": name})] for name in ("relu", "gelu")]
    assert changes(step, *calls) == [("config.options['activation']", "'relu'", "'gelu'")]


def test_a_change_between_hidden_texts_of_one_length_reads_as_a_change():
    assert changes(length, ["abc"], ["xyz"]) == [
        ("value", "<str of length 3>", "another <str of length 3>")
    ]


def test_hidden_keys_that_look_alike_are_guarded_apart():
    calls = [[{"abc": first, "xyz": 1}] for first in (1, 2)]
    assert changes(summed, *calls) == [("table[<str of length 3>]", "1", "2")]


def test_an_exception_has_its_message_if_that_is_a_constant_or_nothing_handles_it():
    @sot.trace
    def outer(text):
        with contextlib.suppress(KeyError):
            raise KeyError("no such setting")
        return inner(X, text)

    sot.reset()
    with pytest.raises(ValueError, match="could not convert") as caught:
        outer("abc")
    messages = {found.message for found in sot.report(outer).exceptions}
    assert messages == {"no such setting", str(caught.value)}
    assert [(e.message, e.count) for e in sot.report(inner).exceptions] == [(str(caught.value), 1)]


def test_a_fault_does_not_quote_the_value_that_caused_it(monkeypatch, tmp_path):
    core, (text, *_) = secrets(0)
    monkeypatch.setattr("sot.graph.recorder.Recorder.add", lambda *_: float(text))
    traced = sot.trace(lambda x: x + 1)
    traced(X)
    assert "ValueError: <str of length" in sot.report(traced).fallbacks[0].message
    assert core not in saved(sot.report(traced), tmp_path)


def test_any_text_is_found_again_in_its_repr():
    chance = random.Random(0)
    for _ in range(500):
        text = "".join(chance.choices("ab'\"\\\n\0\1é#", k=chance.randint(1, 8)))
        spelt = f"table[{text!r}][{text.encode()!r}]"
        wanted = f"table[<str of length {len(text)}>][<bytes of length {len(text.encode())}>]"
        assert TracedSource().expression(spelt) == wanted
        blank = without_texts(f"f({text!r}, x)  # {text!r}")
        assert re.fullmatch(r"""f\(['"]\*+['"], x\)  #\*+""", blank)
