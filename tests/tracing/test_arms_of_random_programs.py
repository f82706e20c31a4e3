"""CPython, told that it is compiling, says which lines of a random program the compiler meets."""

import random
import sys

import pytest

import sot
from sot.targets import target_named

PRELUDE = """
class Box:
    def __init__(self):
        self.p = self.q = False
    def set(self, value):
        self.q = value
    def get(self):
        return self.q
class Manager:
    def __enter__(self):
        pass
    def __exit__(self, *error):
        pass
def asks():
    return ANSWER
def same(value):
    return value
def opposite(value):
    if value:
        return False
    return True
def step():
    global g
    a = b = c = g = False
    box, table, items = Box(), {"k": False}, [False]
    def cell():
        return c
"""
PLACES = ["a", "b", "c", "g", "box.p", "box.q", "table['k']", "items[-1]"]


def expression(rng, depth=2):
    if not depth or rng.random() < 0.3:
        return rng.choice([*PLACES, *["asks()"] * 6, "True", "False", "cell()", "box.get()"])
    form = rng.choice(
        [
            *("(not {})", "({} and {})", "({} or {})", "({} if {} else {})", "({} | {})"),
            *("({} is {})", "same({})", "opposite(value={})", "(same if {} else opposite)({})"),
            *("[{} for _ in range(2)][1]", "({}, {})[{}]", "bool({})"),
        ]
    )
    return form.format(*(expression(rng, depth - 1) for _ in range(3)))


def block(rng, depth, in_loop=False):
    def inner(loops=in_loop):
        return [f"    {line}" for line in block(rng, depth - 1, loops)]

    for _ in range(rng.randint(1, 3)):
        kind, test = rng.randrange(11 if depth else 5), expression(rng)
        if kind < 2:
            yield f"{rng.choice(PLACES)} = {test}"
        elif kind == 2:
            yield rng.choice(["box.set({})", "items.append({})"]).format(test)
        elif kind == 3:
            yield "print(end='')"
        elif kind == 4:
            yield f"if {test}: {rng.choice(['return', *['break', 'continue'] * in_loop])}"
        elif kind < 8:
            yield from [f"if {test}:", *inner(), *(["else:", *inner()] if kind == 7 else [])]
        elif kind == 8:
            yield from ["for _ in range(2):", *inner(True)]
        elif kind == 9:
            yield from ["with Manager():", *inner()]
        else:
            yield from ["try:", f"    if {test}: raise KeyError", *inner()]
            yield from ["except KeyError:", *inner()]


def load(source, answer, **names):
    namespace = {"__name__": "program", "ANSWER": answer, **names}
    exec(compile(source, "program.py", "exec"), namespace)
    return namespace


def source_for(seed):
    rng = random.Random(seed)
    lines = [*block(rng, 2), *block(rng, 2)]
    lines += [f"if {place}: print(end='')" for place in PLACES]
    lines += ["return a, b, c, g, vars(box), table, items"]
    return PRELUDE + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("seed", range(150))
def test_the_breaks_are_those_on_the_compilers_path(seed, monkeypatch):
    monkeypatch.setitem(target_named("dynamo").answers, "program.asks", True)
    source, met = source_for(seed), set()
    load(source, True, print=lambda end: met.add(sys._getframe(1).f_lineno))["step"]()
    traced = sot.trace(load(source, False)["step"], target="dynamo")
    assert traced() == load(source, False)["step"]()
    report = sot.report(traced)
    assert not report.fallbacks, source
    assert {found.line for found in report.breaks} == met, source
