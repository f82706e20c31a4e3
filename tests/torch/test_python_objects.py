"""Builtins given objects, and values that Dynamo only pretends to have: `sot` breaks as it does."""

import weakref

import pytest
import torch

import sot

SOURCE = """
import collections, copy, enum, functools, sys, torch, weakref

class Item:
    n = 2
    def __hash__(self): EFFECT; return 1
    def __eq__(self, other): EFFECT; return True
    def __lt__(self, other): return True
    def __repr__(self): EFFECT; return "item"
    def __index__(self): return 1
    def get(self, n): return n
    one = functools.partialmethod(get, 1)

class Name:
    def __hash__(self): return 1
    def __eq__(self, other): EFFECT; return True

class Color(enum.Enum):
    RED = 1

a, b = Item(), Item()
table, keys, names, proxy, stored = {a: 2}, {(a, 1)}, {Name(): 2}, weakref.proxy(a), torch.no_grad()

def f(x):
    USE
    return x * 2
"""
WITH_EFFECT = [
    "table[1]",
    "'k' in keys",
    "dict(table)",
    "table.items()",
    "for key in table: pass",
    "y = table",
    "return x, f'{[a]} {a}'",
    "f'{[a]!r}'",
]
HARMLESS = [
    "dict(table), len(keys)",
    "proxy.n",
    "proxy.n = 3",
    "proxy == 1",
    "weakref.proxy(a)",
    "proxy is None, isinstance(proxy, Item), [proxy]",
    "'%s' % a",
    "'%s %d' % (a, 1)",
    "'%s' % Color.RED, '%s' % x.dtype, '%s %d' % (x.shape, 1)",
    "str([a])",
    "repr([x])",
    "repr([a]), str([Color.RED, Item, f])",
    "'{k}'.format_map({'k': a})",
    "'{k}'.format_map({'k': 1})",
    "hex(a)",
    "sorted([(1, a), (2, b)])",
    "sorted({'x': x}.items())",
    "sorted([a, b], key=lambda item: (item.n, item))",
    "sorted([a, b], key=lambda item: item.n), sorted([(1, f), (2, f)]), max([a])",
    "max(a, b)",
    "max([(1, 2), (2, 3)], key=lambda pair: pair[1])",
    "return x * (x.sum() in [x.max(), x.min()])",
    "n = [x.max(), x.min()].count(x.sum()); return x * n",
    "n = [x.max(), x.min()].count(x.sum()); return x if n > 0 else -x",
    "found = x.sum() in [x.max()]; return x, not found",
    "x.sum() not in [x.max()]",
    "any(y in [x.max()] for y in [x.sum()])",
    "return x if 2 in x else -x",
    "return x if 2 not in x else -x",
    "text = f'sum {x.sum()}'; text + '.'",
    "f'{x.sum()}'.upper()",
    "text = f'sum {x.sum()}'; return x, f'{text}.', len([text]), 'a'.upper()",
    "a.one()",
    "sys._getframe()",
    "with stored: x + 1",
    "with torch.no_grad(), torch.inference_mode(): x + 1",
    "torch.nn.init.xavier_uniform(x[None])",
    "torch.func.linearize(torch.sin, x)",
]


def made(use, effect="print(end='')"):
    names = {"__name__": __name__}
    exec(SOURCE.replace("EFFECT", effect).replace("USE", use), names)
    return names["f"]


def report_of(function, *args, **options):
    traced = sot.trace(function, **options)
    traced(torch.ones(3), *args)
    report = sot.report(traced)
    assert report.complete, report.fallbacks
    return report


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", WITH_EFFECT + HARMLESS)
def test_a_break_is_found_where_the_compiler_has_one(use):
    effect = "print(end='')" if use in WITH_EFFECT else "pass"
    torch.compiler.reset()
    try:
        torch.compile(made(use, effect), backend="eager", fullgraph=True)(torch.ones(3))
        breaks = False
    except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError):
        breaks = True
    for fullgraph in (False, True):
        assert bool(report_of(made(use, effect), fullgraph=fullgraph).breaks) == breaks


@pytest.mark.parametrize("use", ["names[1]", "{Name(): 2}[1]", "d = {}; d[Name()] = 2; d[1]"])
def test_a_plain_lookup_sees_the_eq_of_a_stored_key(use):
    assert [found.function for found in report_of(made(use)).breaks] == ["Name.__eq__"]


def test_the_operator_of_a_skipped_package_breaks_on_the_users_line():
    names = {"__name__": "pandas.frame"}
    source = (
        "class Table:\n def cell(self): return 1\n def __getitem__(self, k): return self.cell()"
    )
    exec(source, names)

    def step(x, table):
        return x * table["a"]

    breaks = report_of(step, names["Table"]()).breaks
    assert [(found.rule, found.function) for found in breaks] == [("skipped-package", "step")]


def test_rules_run_none_of_the_users_code():
    asked = []

    class Meta(type):
        __hash__ = type.__hash__

        def __eq__(cls, other):
            asked.append("eq")
            return cls is other

    class Sly(metaclass=Meta):
        @property
        def __class__(self):
            asked.append("class")
            return Sly

        def __deepcopy__(self, memo):
            return self

    class Table(dict):
        pass

    table, step = Table(a=1), made("copy.deepcopy(held)")
    step.__globals__["held"] = [Sly(), weakref.proxy(table)]
    step(torch.ones(3))
    natively, asked[:] = asked[:], []
    report_of(step)
    assert asked == natively
