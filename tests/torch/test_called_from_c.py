"""Code that C calls, and arrays that C compares: `sot` sees a break where Dynamo has one."""

import pytest
import torch

import sot

SOURCE = """
import collections, dataclasses, os, types, torch

class Item:
    def __hash__(self): EFFECT; return 1
    def __eq__(self, other): EFFECT; return True
    def __lt__(self, other): EFFECT; return True
    def __repr__(self): EFFECT; return "item"
    def __index__(self): EFFECT; return 1
    def __fspath__(self): EFFECT; return "item"
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None): EFFECT; return args[0]

class Row:
    def __index__(self): return 1

class Meta(type):
    def __instancecheck__(cls, value): EFFECT; return True
    def __subclasscheck__(cls, value): EFFECT; return True

class Checked(metaclass=Meta): pass

class Subclass(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        EFFECT
        return super().__torch_function__(function, types, args, kwargs or dict())

class Mode(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        EFFECT
        return function(*args, **kwargs or dict())

@dataclasses.dataclass
class Box:
    value: object

class Same:
    def __init__(self, value): self.value = value
    def __eq__(self, other): return self.value == other.value

a, b, row, numbers = Item(), Item(), Row(), (n for n in range(9))
table, special = dict.fromkeys([a, (a, 1)], 2), torch.ones(3).as_subclass(Subclass)

def f(x):
    USE
    return x * 2
"""
CALLBACKS = [
    "table[a]",
    "table.get((a, 1))",
    "{a: 1}, {a}",
    "hash((a, 1))",
    "[a] == [b]",
    "(a,) < (b,)",
    "{1: a} == {1: b}",
    "b in collections.deque([a])",
    "'%r' % (a,)",
    "repr([a])",
    "[1] * a",
    "os.fspath(a)",
    "isinstance(a, (int, Checked))",
    "issubclass(Row, Checked)",
    "torch.add(x, a)",
    "special + 1",
    "with Mode(): x + 1",
]
OTHERS = [
    "[x.sum()] == [x.max()]",
    "[Box(x.sum())] == [Box(x.max())]",
    "x = x + (1 if Same(x.sum()) in collections.deque([Same(x.max())]) else 2)",
    "(x.sum(), 1) < (x.max(), 2)",
    "{1: x.sum()} == {1: x.max()}",
    "[1, x.sum()] == [2, x.max()]",
    "[x.sum(), 1] == [x.max()]",
    "[x, None] == [x, None], None in [x], x in [None, 'a']",
    "x = x + (1 if x.sum() in [x.max(), x.min()] else 2)",
    "x = x + (1 if x in [x, x + 1] else 2)",
    "(x.sum(),) in [(x.max(),)]",
    "[x.max()].remove(x.min())",
    "x[row]",
    "class Local(collections.abc.Sized): pass",
    "class Local(Checked): pass",
    "numbers.send(None)",
    "list(zip([1], numbers))",
]
CASES = [
    *((use, effect) for use in CALLBACKS for effect in ("pass", "print(end='')")),
    *((use, "pass") for use in OTHERS),
]


def made(use, effect):
    names = {"__name__": __name__}
    exec(SOURCE.replace("EFFECT", effect).replace("USE", use), names)
    return names["f"]


@pytest.mark.parametrize(("use", "effect"), CASES)
def test_a_break_is_found_where_the_compiler_has_one(use, effect):
    torch.compiler.reset()
    try:
        torch.compile(made(use, effect), backend="eager", fullgraph=True)(torch.ones(3))
        breaks = False
    except torch._dynamo.exc.Unsupported:
        breaks = True
    traced = sot.trace(made(use, effect))
    traced(torch.ones(3))
    report = sot.report(traced)
    assert report.complete, report.fallbacks
    assert bool(report.breaks) == breaks
