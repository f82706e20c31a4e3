"""Native code under `explain` neither runs the user's methods nor changes the caller's objects."""

import abc
import array
import bisect
import cmath
import codecs
import collections
import copy
import csv
import dataclasses
import datetime
import decimal
import enum
import functools
import gc
import hashlib
import heapq
import io
import itertools
import json
import math
import operator
import os
import random
import re
import signal
import struct
import subprocess
import sys
import types
import weakref
import zlib

import numpy as np
import pytest

import sot

MODULES = (
    array, bisect, cmath, collections, copy, datetime, decimal, functools, hashlib, heapq,
    itertools, json, math, operator, os, re, struct, types, weakref, zlib,
)  # fmt: skip
USES = """
    v.scale ; v.method() ; getattr(v, 'scale', 0) ; hasattr(v, 'other') ; v['a'] ; v[0] ; v.get('a')
    v[0] = 1 ; del v[0] ; v.other = 1 ; v += [1] ; v *= 2 ; v |= {1: 2} ; v + 1 ; 1 + v ; -v ; not v
    v == 1 ; [v] == [1] ; (v,) < (1,) ; v in [1] ; 1 in v ; 'a' in v ; v in {1} ; {v} ; {v: 1}
    {(v,): 1} ; {k for k in [v]} ; {k: 1 for k in [v]} ; {*v} ; {**v} ; [*v] ; dict(**v) ; a, b = v
    [i for i in v] ; list(v) ; set([v]) ; dict([v]) ; dict(v) ; dict.fromkeys([v]) ; {}.get(v)
    next(v) ; next(iter(v)) ; list(reversed(v)) ; list(zip(v, v)) ; list(enumerate(iterable=v))
    list(enumerate('a', v)) ; sorted(v) ; sorted([v, v]) ; max(v) ; min([v, 1]) ; sum(v) ; any(v)
    sum([1], v) ; len(v) ; hash(v) ; hash((v,)) ; repr(v) ; repr([v]) ; str({v: 1}) ; f'{v}{[v]!r}'
    format(v, 'd') ; '%s' % v ; '%d' % v ; '%f' % (v,) ; '%(a)s' % v ; b'%(a)s' % v ; b'%s' % v
    '{0[a]}'.format(v) ; '{0.scale}'.format(v) ; '{0[0][a]}'.format([v]) ; '{a}'.format_map(v)
    'a'.translate(v) ; ''.join(v) ; b''.join(v) ; 'a'.center(v) ; 'abc'[v:] ; [1, 2].pop(v) ; dir(v)
    int(v) ; float(v) ; complex(v) ; complex(1, v) ; bytes(v) ; bytes([v]) ; bytearray(v) ; abs(v)
    round(1.5, v) ; pow(2, 3, v) ; divmod(v, 2) ; range(v) ; chr(v) ; memoryview(v)[0] ; vars(v)
    isinstance(v, int) ; isinstance(v, collections.abc.Sized) ; isinstance(1, type(v)) ; type(v)[0]
    issubclass(int, type(v)) ; super(int, v) ; type(v).chained ; type('T', (), {'a': v})
    types.new_class('T', (v,)) ; v.__len__() ; v.__next__() ; v.__missing__('a') ; v() ; v.read()
    math.fsum([v]) ; math.fsum(v) ; math.dist([v], [1]) ; math.gcd(v, 2) ; math.isclose(1, b=v)
    cmath.sqrt(v) ; os.fspath(v) ; os.path.join(v, 'a') ; struct.pack('i', v) ; zlib.crc32(v)
    hashlib.md5(v) ; datetime.timedelta(v) ; datetime.date(v, 1, 1) ; decimal.Decimal(1) + v
    operator.length_hint(v) ; operator.countOf(v, 1) ; operator.indexOf([v], 1) ; copy.copy(v)
    operator.itemgetter('a')(v) ; operator.attrgetter('scale')(v) ; copy.deepcopy(v) ; json.dumps(v)
    list(itertools.groupby([v, v, 1])) ; list(itertools.compress(data=v, selectors=v))
    list(itertools.starmap(max, [v])) ; list(itertools.chain.from_iterable([v])) ; itertools.tee(v)
    list(itertools.tee(v)[0]) ; list(itertools.repeat(1, v)) ; list(iter([1, v].pop, 1))
    next(max([v], key=id)) ; next(weakref.ref(v)()) ; collections.Counter(v) ; collections.deque(v)
    collections.defaultdict(None, [v]) ; collections.ChainMap(v)['a'] ; collections.Counter([v])
    heapq.heapify([v, v]) ; bisect.bisect([1], v) ; bisect.bisect(v, 1) ; re.sub('a', v, 'a')
    a = [1]; a[:] = v ;; a = {}; a |= [v] ;; a = {}; a |= v ;; a = {1}; a.difference_update(v)
    {1: 2}.keys() & v ; {1}.isdisjoint(v) ; {1: v}.items() == {1: 2}.items() ; 1 in {1: v}.values()
    functools.partial(max, v)() ; weakref.WeakKeyDictionary({v: 1}) ; list(v.values()) ; v.search()
    v.update(b'a') ; v.compress(b'a') ; v.random() ; v.divide(1, 3) ; v.append(1) ; v.__init__()
    eval('1', v) ; v / 3 ; {**v, 'a': 1} ; v.setdefault('a')
    x * v ; x[v] ; x.reshape(v) ; x.sum(axis=v) ; np.asarray(v) ; np.array([v]) ; np.add(x, v)
    np.zeros(v) ; np.concatenate(v) ; np.fromiter(iter=v, dtype=int) ; np.dtype(v) ; np.float32(v)
    np.median(v, overwrite_input=True) ; np.fromfunction(v, ()) ; x.astype(v) ; x[:] = v ; x == [v]
"""
STATEMENTS = [
    use.strip()
    for line in USES.strip().splitlines()
    for use in line.split(" ;; " if ";;" in line else " ; ")
]
STATEMENTS += [
    "match v:\n        case {'a': 1} | [1] | int(): pass",
    "class Child(v): pass",
    "with v: pass",
]
RESULTS = {
    "index int len hash length_hint": 1, "float round abs neg": 1.0, "complex": 1j,
    "repr str format fspath": "a", "bytes": b"a", "dir mro_entries": (), "reduce": (int, ()),
    "bool eq lt gt contains instancecheck subclasscheck": False, "array": np.ones(3),
    "buffer": memoryview(b"a"),
    "add radd rmul iadd imul call missing setitem delitem set_name enter exit array_ufunc": None,
}  # fmt: skip
CALLS = []


def spying(name, result):
    def method(self, *args, **kwargs):
        CALLS.append(name)
        return result

    return method


def get_item(self, key):
    CALLS.append("getitem")
    return [1][key if type(key) is int else 0]


def get_attribute(self, name):
    CALLS.append(f"getattr {name}")
    raise AttributeError(name)


def iterate(self):
    CALLS.append("iter")
    yield 1


METHODS = {
    **{f"__{n}__": spying(n, result) for names, result in RESULTS.items() for n in names.split()},
    **{name: property(spying(name, 1)) for name in ("scale", "__array_interface__", "dtype")},
    **dict.fromkeys(["__class_getitem__"], classmethod(spying("class_getitem", 1))),
    "chained": classmethod(property(spying("chained", 1))),
    "method": spying("method", 1),
    "keys": spying("keys", ["a"]),
    "__getitem__": get_item,
}
KEPT = []


def kept(value):
    KEPT[:] = [value]
    return value


def spy(*bases, args=(), meta=type, **more):
    return meta("Spy", bases, METHODS | more)(*args)


def only(*names):
    return type("Spy", (), {name: METHODS[name] for name in names})()


def spying_module():
    module = types.ModuleType("spying")
    module.__getattr__ = functools.partial(get_attribute, None)
    return module


SPIES = {
    "object": spy,
    "iterable": lambda: spy(__iter__=iterate, __getattr__=get_attribute),
    "number": lambda: only("__index__", "__float__"),
    "sequence": lambda: only("__len__", "__getitem__"),
    "list": lambda: spy(list, __iter__=iterate),
    "dict": lambda: spy(dict),
    "partial": lambda: spy(functools.partial, args=[spying("partial", 1), 1]),
    "metaclass": lambda: spy(
        meta=type("Meta", (type,), {n: METHODS[n] for n in METHODS if n.endswith("check__")})
    ),
    "disguised": lambda: spy(__class__=property(spying("class", int))),
    "module": spying_module,
    "colliding key": lambda: {spy(__hash__=lambda self: hash("a")): 1},
    "proxy": lambda: weakref.proxy(kept(spy())),
    "view": lambda: types.MappingProxyType(spy()),
}


def explain_each(make, has_changed):
    """The statements whose explanation changes a value from `make`, or finds a fault in `sot`."""
    names = {module.__name__: module for module in MODULES} | {"np": np}
    found = []
    for statement in STATEMENTS:
        exec(f"def use(x):\n    v = given[0]\n    {statement}", names)
        names["given"] = [make()]
        if statement == "pow(2, 3, v)" and type(names["given"][0]) is decimal.Decimal:
            continue  # that call crashes CPython 3.13.0, with or without `sot`
        CALLS.clear()
        report = sot.explain(names["use"], max_instructions=5000)(np.ones(3))
        faults = [f.message[:200] for f in report.fallbacks if f.error == "InnerError"]
        if (change := has_changed(names["given"][0])) or faults:
            found.append(f"{statement}: {change or faults}")
    return found


@pytest.mark.parametrize("kind", SPIES)
def test_no_method_of_an_operand_really_runs(kind):
    assert explain_each(SPIES[kind], lambda _: CALLS[:3]) == []


class Counts(collections.defaultdict):
    pass


def numbers():
    return iter([1, 2])


STATEFUL = {
    "iterator": (numbers, list),
    "generator": (lambda: (n for n in [1, 2]), list),
    "proxied generator": (lambda: weakref.proxy(kept(n for n in [1, 2])), list),
    "zip": (lambda: zip(numbers(), map(abs, numbers()), strict=True), list),
    "sentinel": (lambda: iter([0, 1, 2].pop, 0), list),
    "finditer": (lambda: re.finditer("a", "aa"), lambda found: len(list(found))),
    "scanner": (lambda: re.compile("a").scanner("aa"), lambda found: found.search().span()),
    "tee": (lambda: itertools.tee(numbers())[0], list),
    "reader": (lambda: csv.reader(["a", "b"]), list),
    "file": (lambda: io.StringIO("a\nb"), list),
    "hash": (hashlib.md5, lambda made: made.digest()),
    "compressor": (zlib.compressobj, lambda made: made.flush()),
    "random": (lambda: random.Random(0), lambda made: made.random()),
    "context": (decimal.Context, repr),
    "array": (lambda: array.array("d", [3, 2, 1]), list),
    "memory": (lambda: memoryview(bytearray([3, 2, 1])), list),
    "defaults": (
        lambda: collections.defaultdict(iter(range(9)).__next__),
        lambda d: (len(d), d[9]),
    ),
    "viewed defaults": (lambda: types.MappingProxyType(collections.defaultdict(int)), dict),
    "proxied defaults": (lambda: weakref.proxy(kept(Counts(int))), dict),
    "proxied deque": (lambda: weakref.proxy(kept(collections.deque([2, 1]))), list),
    "namespace": (dict, len),
    "decimal": (lambda: decimal.Decimal(1), lambda _: dict(decimal.getcontext().flags)),
    "sized": (lambda: type("Sized", (), {"__len__": iter(range(9)).__next__})(), len),
    "bound method": (lambda: kept([1, 2]).pop, lambda method: method.__self__[:]),
}


@pytest.mark.parametrize("kind", STATEFUL)
def test_no_native_object_of_the_callers_changes(kind):
    make, state = STATEFUL[kind]
    before = state(make())
    assert explain_each(make, lambda value: state(value) != before) == []


def holds(function):
    report = sot.explain(function)()
    assert report.complete, str(report)
    assert [error for error in report.exceptions if not error.handled] == []


@dataclasses.dataclass(frozen=True)
class Key:
    size: int

    def __index__(self):
        return self.size


def test_methods_that_only_work_out_a_result_leave_the_report_complete():
    mode = enum.Enum("Mode", "fast")
    table = {Key(1): "one", mode.fast: "fast"}

    def look_up():
        assert (table[Key(1)], table[mode.fast], Key(2) in table) == ("one", "fast", False)
        assert [Key(1)] == [Key(1)] and struct.pack("b", Key(1)) == b"\1"
        assert isinstance(table, collections.abc.Mapping)
        assert hashlib.md5(b"a").hexdigest()[:2] == "0c"

    holds(look_up)


def test_what_is_behind_a_proxy_or_a_view_is_simulated():
    target, counts = spy(), collections.defaultdict(int)
    proxy, view = weakref.proxy(target), types.MappingProxyType(counts)

    def read():
        counts["b"] = 2
        assert (view["a"], view["b"], len(view), sorted(view)) == (0, 2, 2, ["a", "b"])
        assert (proxy.scale, proxy[0], math.fsum([target])) == (1, 1, 1.0)
        assert CALLS == ["scale", "getitem", "float"]

    CALLS.clear()
    holds(read)
    assert (CALLS, counts) == ([], {})


def test_a_method_that_was_refused_makes_the_report_incomplete():
    target = spy()
    report = sot.explain(lambda x: x + len(struct.pack("i", target)))(np.ones(1))
    assert not report.complete
    assert "spying.<locals>.method" in report.fallbacks[0].message


@pytest.mark.parametrize("meta", [type, abc.ABCMeta, type("Meta", (type,), {})])
def test_a_class_that_the_code_defines_is_not_left_among_the_subclasses(meta):
    base = meta("Base", (), {})

    def define():
        class Child(base):
            pass

        assert base.__subclasses__() == [Child]

    holds(define)
    assert base.__subclasses__() == []


def raises(error):
    raise error from KeyError()


def handles(error):
    try:
        try:
            raise KeyError
        except KeyError:
            raise error  # noqa: B904
    except ValueError as caught:
        assert caught is error


def throws(error):
    (n for n in [1]).throw(error)


@pytest.mark.parametrize("function", [raises, handles, throws])
def test_an_exception_of_the_callers_is_left_as_it_was(function):
    error = ValueError()
    sot.explain(function)(error)
    fields = error.__cause__, error.__context__, error.__traceback__, error.__suppress_context__
    assert fields == (None, None, None, False)


def test_finalizers_and_signal_handlers_are_not_refused():
    events = []

    class Litter:
        def __del__(self):
            events.append("del")

    def collecting(phase, info):
        if phase == "start" and type(sys.gettrace()) is types.MethodType and not events:
            events.append("collection")
            Litter()
            signal.raise_signal(signal.SIGUSR1)

    thresholds, tracer = gc.get_threshold(), sys.gettrace()
    previous = signal.signal(signal.SIGUSR1, lambda *_: events.append("signal"))
    gc.callbacks.append(collecting)
    gc.set_threshold(1)
    try:
        holds(lambda: [struct.pack("b", Key(n)) for n in range(20)])
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(collecting)
        signal.signal(signal.SIGUSR1, previous)
    assert events == ["collection", "del", "signal"]
    assert sys.gettrace() is tracer


def test_a_generator_that_outlives_the_run_does_nothing_at_exit():
    program = """if 1:
        import gc, sot
        def batches():
            try:
                yield
            finally:
                print("closed")
        kept = []
        def start():
            kept.append(batches())
            next(kept[0])
        gc.disable()
        assert sot.explain(start)().complete
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"", b"")


@pytest.mark.parametrize("shown", [lambda table: table, types.MappingProxyType])
def test_a_codec_adds_nothing_to_its_table(shown):
    table = collections.defaultdict(str)
    view = shown(table)
    sot.explain(lambda: codecs.charmap_decode(b"a", "strict", view))()
    sot.explain(lambda: codecs.charmap_encode("a", "strict", view))()
    assert not table


@pytest.mark.parametrize(
    "use",
    [
        lambda context: decimal.Decimal(2).sqrt(context),
        lambda context: decimal.Decimal(2).ln(context=context),
        lambda context: decimal.Decimal(math.pi, context),
        lambda context: context.sqrt(2),
    ],
)
def test_decimal_arithmetic_leaves_no_flag_in_a_context(use):
    context = decimal.Context()
    sot.explain(lambda: use(context))()
    assert not any(context.flags.values())
