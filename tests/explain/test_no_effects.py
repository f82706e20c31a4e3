"""`explain` sees its own writes, and nobody else does."""

import array
import collections
import contextlib
import contextvars
import copy
import dataclasses
import functools
import gc
import heapq
import itertools
import logging
import os
import random
import subprocess
import sys
import threading
import warnings
import weakref

import numpy as np
import pytest

import sot

COUNTER = 0


def holds(function, *args):
    """Explain `function`, whose assertions check what it sees."""
    report = sot.explain(function)(*args)
    assert report.complete, str(report)
    assert [error for error in report.exceptions if not error.handled] == []
    return report


def test_a_failed_assertion_shows_in_these_tests():
    def fails():
        assert [1] == [2]

    with pytest.raises(AssertionError):
        holds(fails)


class Plain:
    shared = 1

    def __init__(self):
        self.count, self.items = 0, [[1], [2]]


class Child(Plain):
    pass


class Slotted:
    __slots__ = ("value",)


def test_attributes_are_written_to_the_overlay():
    plain, child, slotted, local = Plain(), Child(), Slotted(), threading.local()
    slotted.value = local.value = 1

    def write():
        plain.count += 1
        plain.extra = "new"
        vars(child)["count"] = 5
        child.__dict__.update(other=6)
        del child.items
        slotted.value = local.value = 2
        Plain.shared += 1
        assert (plain.count, plain.extra, vars(plain)["extra"]) == (1, "new", "new")
        assert (child.count, child.other, hasattr(child, "items")) == (5, 6, False)
        assert (slotted.value, local.value) == (2, 2)
        assert (Plain.shared, Child.shared, plain.shared, Plain().shared) == (2, 2, 2, 2)

    holds(write)
    assert vars(plain) == vars(child) == vars(Plain())
    assert (slotted.value, local.value, Plain.shared) == (1, 1, 1)


def test_globals_cells_and_the_environment_are_written_to_the_overlay():
    cell = 0

    def write():
        global COUNTER
        nonlocal cell
        COUNTER += 1
        cell += 1
        sys.modules[__name__].COUNTER += 1
        os.environ["SOT_TEST_VARIABLE"] = "1"
        assert (COUNTER, globals()["COUNTER"], cell) == (2, 2, 1)
        assert os.getenv("SOT_TEST_VARIABLE") == "1"

    holds(write)
    assert (COUNTER, cell) == (0, 0)
    assert "SOT_TEST_VARIABLE" not in os.environ
    assert os.system('test -z "$SOT_TEST_VARIABLE"') == 0


STEPS = """
    s.list.append(n) ; s.list.extend(s.list[:2]) ; s.list.sort(reverse=True) ; s.list[:1] = [n, n]
    s.list += [n] ; del s.list[:1] ; s.list.insert(1, n) ; s.list.reverse() ; s.list = s.list + [n]
    heapq.heappush(s.list, n) ; s.dict[n] = len(s.list) ; s.dict.pop(n, None) ; s.dict |= {n: 0}
    s.dict.setdefault(n, 1) ; s.dict.update(zip(s.list, s.list)) ; s.dict = {**s.dict, n: n}
    s.set.add(n) ; s.set.discard(n) ; s.set ^= {n} ; s.set.update(s.list) ; s.set -= set(s.dict)
    s.ordered[n] = n ; s.ordered.move_to_end(0) ; s.groups[n].append(n) ; s.counts[n] += 1
    s.counts.update(s.list) ; s.queue.appendleft(n) ; s.queue.rotate(n) ; s.nested[n % 2].append(n)
    s.nested[0], s.nested[1] = s.nested[1], s.nested[0] ; s.list.append(sum(sum(s.nested, [])))
    s.list = [*s.list, *s.nested[0]] ; s.list.append(max(s.list + [0])) ; s.bytes.append(n)
    s.list.append(int(n in s.list)) ; s.list = list(itertools.chain.from_iterable(s.nested))
    s.list.append(len(copy.deepcopy(s.nested)[0])) ; s.list = sorted(s.dict.values())
"""


@dataclasses.dataclass
class State:
    list: object
    dict: object
    set: object
    ordered: object
    groups: object
    counts: object
    queue: object
    nested: object
    bytes: object


def fresh_state():
    return State(
        [3, 1], {1: 2}, {1}, collections.OrderedDict({0: 0}), collections.defaultdict(list),
        collections.Counter(), collections.deque([1], 4), [[1], [2]], bytearray(),
    )  # fmt: skip


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_see_what_cpython_would_and_change_nothing(seed):
    draw = random.Random(seed)
    steps = [step.strip() for step in STEPS.strip().replace("\n", ";").split(";")]
    lines = [f"    n = {draw.randrange(5)}; {draw.choice(steps)}" for _ in range(30)]
    namespace = {"heapq": heapq, "itertools": itertools, "copy": copy}
    exec("\n".join(["def program(s):", *lines]), namespace)
    expected, state = fresh_state(), fresh_state()
    namespace["program"](expected)

    def check():
        namespace["program"](state)
        for name, value in vars(expected).items():
            assert getattr(state, name) == value

    holds(check)
    assert state == fresh_state()


def test_a_list_can_grow_while_it_is_iterated_over():
    work = [3]

    def walk():
        for number in work:
            if number:
                work.append(number - 1)
        assert work == [3, 2, 1, 0]

    holds(walk)
    assert work == [3]


class Source:
    def __init__(self):
        self.iterator = iter([1, 2, 3])

    def __iter__(self):
        return self.iterator


@pytest.mark.parametrize(
    "make",
    [
        lambda: iter([1, 2, 3]),
        lambda: iter({1: 0, 2: 0, 3: 0}),
        lambda: map(abs, iter([-1, -2, -3])),
        lambda: itertools.count(1),
        Source,
    ],
)
def test_the_callers_iterators_are_read_but_not_advanced(make):
    def take(source):
        assert next(iter(source)) == 1
        for item in source:
            assert item == 2
            break
        assert list(itertools.islice(source, 1)) == [3]

    source = make()
    holds(take, source)
    assert next(iter(source)) == 1


def test_the_callers_generator_is_left_alone_and_the_report_says_so():
    batches = (np.ones(2) for _ in range(3))
    report = sot.explain(lambda: [batch + 1 for batch in batches] + [next(batches)])()
    assert len(list(batches)) == 3
    assert not report.complete
    assert "generator" in report.fallbacks[0].message


def test_output_files_and_processes_are_reported_and_not_run(tmp_path, capfd, caplog):
    def noisy(x):
        print("step")
        logging.getLogger("noisy").error("step")
        warnings.warn("step", stacklevel=1)
        sys.stdout.write("step")
        with open(tmp_path / "a", "w") as file:
            file.write("step")
        (tmp_path / "b").write_text("step")
        os.mkdir(tmp_path / "c")
        np.save(tmp_path / "d", x)
        subprocess.run(["touch", tmp_path / "e"])
        threading.Thread(target=(tmp_path / "f").touch).start()
        return x

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        report = holds(noisy, np.ones(2))
    first = noisy.__code__.co_firstlineno
    assert {found.line - first for found in report.breaks} >= {1, 2, 3, 4, 5, 7, 8, 10}
    assert list(tmp_path.iterdir()) == []
    assert capfd.readouterr() == ("", "")
    assert caplog.records == []


def test_arrays_and_random_state_are_untouched():
    values, generator, python = np.arange(4.0), np.random.default_rng(0), random.Random(0)

    def states():
        shared = random.getstate(), str(np.random.get_state())
        return shared, generator.bit_generator.state, python.getstate()

    def scramble(x):
        x += np.random.rand(4) + generator.normal(size=4) + random.random() + python.gauss(0, 1)
        x[0] = random.choice([1, 2])
        np.add(x, 1, out=x)
        x.fill(0)
        np.random.shuffle(x)
        np.random.seed(0)
        random.seed(0)

    before = states()
    holds(scramble, values)
    assert states() == before
    assert values.tolist() == [0, 1, 2, 3]


def test_context_variables_locks_and_caches_are_virtual():
    variable, lock = contextvars.ContextVar("variable", default=0), threading.Lock()
    cached = functools.lru_cache(lambda size: np.ones(size))

    def use():
        token = variable.set(1)
        assert variable.get() == 1
        variable.reset(token)
        assert variable.get() == 0
        variable.set(2)
        lock.acquire()
        assert cached(3) is cached(3)

    holds(use)
    assert (variable.get(), lock.locked()) == (0, False)
    assert cached.cache_info()[:2] == (0, 0)


def test_what_the_run_leaves_behind_has_no_effects_later():
    events = []

    class Resource:
        def __del__(self):
            events.append("del")

    @contextlib.contextmanager
    def manager():
        try:
            yield
        finally:
            events.append("finally")

    def leave():
        resource = Resource()
        weakref.finalize(resource, events.append, "finalize")
        return weakref.ref(resource, events.append), manager().__enter__()

    holds(leave)
    gc.collect()
    assert events == []


def test_no_builtin_runs_the_users_code_or_changes_a_native_object():
    calls, numbers = [], array.array("i", [1])

    class Loud:
        def __repr__(self):
            calls.append("repr")
            return "loud"

        def __array__(self, *args, **kwargs):
            calls.append("array")
            return np.ones(1)

        @property
        def value(self):
            calls.append("value")

    def use(loud, numbers, x):
        numbers += numbers
        numbers[0] = 5
        Loud.value.__get__(loud)
        np.apply_along_axis(calls.append, 0, x)
        np.fromfunction(lambda i: calls.append(i), (2,))
        return repr([loud]), "%s" % (loud,), np.asarray(loud)  # noqa: UP031

    sot.explain(use)(Loud(), numbers, np.ones((2, 2)))
    assert (calls, numbers.tolist()) == ([], [1])


def test_a_class_can_be_defined_and_used():
    def define():
        scale = 2

        class Key(Plain):
            def __init__(self):
                super().__init__()

            def __hash__(self):
                return scale

        assert len({Key(), Key()}) == 2
        assert collections.namedtuple("Pair", "a b", defaults=[2])(1).b == 2

    holds(define)


def test_a_spent_budget_stops_the_path_and_runs_nothing_natively():
    calls = []

    def forever():
        try:
            while True:
                calls.append(1)
        finally:
            calls.append(2)

    report = sot.explain(forever, max_instructions=1000)()
    assert calls == []
    assert not report.complete


def test_it_adds_nothing_to_the_report_of_traced_code():
    sot.explain(lambda x: print(x))(np.ones(1))
    assert sot.report().calls == 0


def test_numpy_opens_no_file(tmp_path):
    file = tmp_path / "features.npy"
    np.save(file, np.arange(3))
    sot.explain(lambda: np.lib.format.open_memmap(str(file), mode="w+", shape=(2,)))()
    assert np.load(file).tolist() == [0, 1, 2]


def test_trials_on_made_up_data_warn_of_nothing():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        before = warnings.filters[:]
        holds(lambda x: x[x > 100].mean(), np.full(3, 200.0))
        assert warnings.filters == before


def test_formatting_adds_no_key_to_a_dict_with_defaults():
    fields = collections.defaultdict(lambda: "?")

    def fill():
        assert "%(a)s" % fields + "{b}".format_map(fields) == "??"  # noqa: UP031
        assert list(fields) == ["a", "b"]

    holds(fill)
    assert not fields


class Counted:
    def __init__(self, value):
        self.value, self.uses = value, 0

    def __index__(self):
        self.uses += 1
        return self.value

    def __lt__(self, other):
        return self.__index__() < other.value

    def __repr__(self):
        return str(self.__index__())


@pytest.mark.parametrize(
    "claim",
    [
        "list(range(two)) == [0, 1]",
        "[5, 6, 7][two] == 7",
        "'a' * two == 'aa'",
        "np.ones((3, 4))[two].shape == (4,)",
        "list(itertools.islice('abc', two)) == ['a', 'b']",
        "(0, one) < (0, two) and not [two] < [one]",
        "heapq.heappush(heap, one) is None and heap[0] is one and heapq.heappop(heap) is one",
        "str(ValueError(two)) is not None",
    ],
)
def test_builtins_do_not_really_call_special_methods(claim):
    one, two = Counted(1), Counted(2)
    names = {**globals(), "one": one, "two": two, "heap": [two]}
    exec(f"def check():\n    assert {claim}", names)
    holds(names["check"])
    assert (one.uses, two.uses, names["heap"]) == (0, 0, [two])


def test_what_the_garbage_collector_runs_meanwhile_is_real(tmp_path, monkeypatch):
    done = []

    @sot.trace
    def numbers():
        try:
            yield 1
        finally:
            done.append("generator")

    @sot.trace
    def finalize(self):
        done.append("finalizer")

    class Litter:
        __del__ = finalize

    def collects():
        import collecting  # noqa: F401  (a first import runs for real)

    (tmp_path / "collecting.py").write_text("import gc; gc.collect()")
    monkeypatch.syspath_prepend(tmp_path)
    gc.disable()
    try:
        litter = Litter()
        litter.cycle, litter.numbers = litter, numbers()
        next(litter.numbers)
        del litter
        report = holds(collects)
    finally:
        gc.enable()
        sys.modules.pop("collecting", None)
    assert sorted(done) == ["finalizer", "generator"]
    assert not report.exceptions
