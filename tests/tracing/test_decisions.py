"""Of an input that keeps changing, guards check what it decides; and they say when they cannot."""

import collections
import contextlib
import itertools
import math
import random
import types
import weakref

import numpy as np
import pytest

import sot

X = np.ones(3)
MILESTONES = {30, 250}


def drive(function, arguments, **options):
    traced = sot.trace(function, **options)
    for args in arguments:
        traced(*args)
    return sot.report(traced)


def breaks_if(condition):
    return X.tolist() if condition else X


def is_due(step, *, every):
    return not step % every


def through_keywords(**kwargs):
    return is_due(kwargs["step"], every=250)


def unless_it_divides(step):
    try:
        return 1 / (step - 250) > 9
    except ZeroDivisionError:
        return True


TABLE = np.ones(250)


def look_up(step):
    return TABLE[step]


def caught_by_the_caller(step):
    try:
        look_up(step)
    except IndexError:
        return True


@contextlib.contextmanager
def forgiving():
    try:  # noqa: SIM105
        yield
    except IndexError:
        pass


def fails_under(manager, step):
    with manager:
        look_up(step)
        return False
    return True


def stores(step):
    try:
        TABLE[step] = 1
    except IndexError:
        return True


class Clock:
    def __init__(self, now):
        self.now = now

    def __bool__(self):
        return self.now == 250

    @property
    def epoch(self):
        return self.now // 250


# Each is false below 250, at least for the values that are traced first.
SETTLING = {
    "remainder": lambda i: i % 251 == 250,
    "threshold": lambda i: i >= 250,
    "truth": lambda i: i // 250,
    "keywords": lambda i: i > 0 and through_keywords(step=i),
    "attribute": lambda i: types.SimpleNamespace(step=i + 1).step > 250,
    "property": lambda i: Clock(i).epoch,
    "special method": lambda i: Clock(i),
    "list": lambda i: [0, i][1] == 250,
    "tuples": lambda i: (i, 0) >= (250, 0),
    "divmod": lambda i: divmod(i, 250)[0] > 0,
    "float": lambda i: math.cos(i / 250 * math.pi / 2) < 1e-9,
    "minimum": lambda i: min(1.0, i / 250) == 1.0,
    "member": lambda i: i > 99 and i in MILESTONES,
    "index": lambda i: [False, True][i // 250],
    "key": lambda i: {1: True}.get(i // 250),
    "squeezed": lambda i: np.ones((abs(251 - i), 2)).squeeze().ndim == 1,
    "text": lambda i: f"step {i}".endswith("250"),
    "any": lambda i: any([0, i // 250]),
    "error": unless_it_divides,
    "window": lambda i: i in range(250, 260),
}
UNSETTLED = {
    "range": lambda i: 249 in range(i),
    "bound method": lambda i: any(map(i.__eq__, [250])),
    "error in a callee": caught_by_the_caller,
    "suppressed error": lambda i: fails_under(contextlib.suppress(IndexError), i),
    "error in a manager's generator": lambda i: fails_under(forgiving(), i),
    "error of a store": stores,
    "loop over an array": lambda i: bool([None for _ in np.arange(249, i)]),
    "another array's size": lambda i: len(np.convolve(TABLE, np.ones(i + 1), "same")) > 250,
    "pieces": lambda i: len(np.split(np.ones(500), i // 250 + 1)) > 1,
    "generator": lambda i: max(n for n in (i, 0)) >= 250,
    "mapped": lambda i: "250" in list(map(str, [i])),
    "key function": lambda i: min([0, 1], key=lambda n: abs(i - 499 * n)),
    "stored key": lambda i: 250 in {i: None},
    "native object": lambda i: len(collections.deque([0] * 300, i)) >= 250,
}


@pytest.mark.parametrize("name", SETTLING)
def test_a_counter_stays_cheap_and_its_new_path_is_seen(name):
    decides = SETTLING[name]
    early = drive(lambda i: breaks_if(decides(i)), zip(range(250)))
    whole = drive(lambda i: breaks_if(decides(i)), zip(range(300)))
    assert early.complete and not [b for b in early.breaks if "tolist" in b.source]
    assert whole.complete and [b for b in whole.breaks if "tolist" in b.source]
    assert whole.traces <= 16


@pytest.mark.parametrize("name", UNSETTLED)
def test_what_cannot_be_replayed_is_never_called_clean(name):
    report = drive(lambda i: breaks_if(UNSETTLED[name](i)), zip(range(300)))
    assert report.breaks or not report.complete


def test_a_counter_in_an_object_and_a_growing_list_settle():
    state = types.SimpleNamespace(step=0, losses=[])

    def step(x):
        state.step += 1
        state.losses.append(x.sum().item() / state.step)
        if state.step % 100 == 0:
            print(f"step {state.step}: {state.losses and x.max().item():.2f}")
        if len(state.losses) == 250:
            x.tolist()

    report = drive(step, [(X * n,) for n in range(400)])
    assert report.complete and report.traces <= 16
    assert {"tolist", "print"} <= {
        w for b in report.breaks for w in ("tolist", "print") if w in b.source
    }


def test_a_layer_s_index_is_not_taken_for_the_counter():
    layers = [np.tanh] * 80

    def step(x, i):
        for index in range(len(layers)):
            x = layers[index](x) + (index == 40)
        return x * min(i / 100, 1.0)

    report = drive(step, ((X, i) for i in range(300)))
    assert report.clean and report.traces <= 12


SIZES = {
    "shape": lambda x: x.shape[0] > 64,
    "length": lambda x: len(x) % 65 == 0,
    "of a result": lambda x: (x * 2).T.shape[-1] > 64,
    "of a step": lambda x: len(x[::64]) > 1,
    "of a clamp": lambda x: x[:64].shape != x.shape,
    "of a new array": lambda x: np.zeros(len(x) + 1).shape[0] > 65,
}


@pytest.mark.parametrize("name", SIZES)
def test_a_branch_on_a_changing_size_is_seen(name):
    def step(x):
        return breaks_if(SIZES[name](x))

    assert drive(step, ((np.ones((n, 2)),) for n in range(2, 65))).clean
    report = drive(step, ((np.ones((n, 2)),) for n in range(2, 100)))
    assert report.breaks and report.complete and report.traces <= 14


@pytest.mark.parametrize(
    "decides",
    [
        lambda x: x.size > 400,
        lambda x: len(np.arange(0, len(x), 200)) > 1,
        lambda x: len(np.diagonal(np.ones((len(x), 200)))) < len(x),
        lambda x: sum(1 for _ in x) > 200,
    ],
)
def test_a_size_that_cannot_be_followed_is_never_called_clean(decides):
    report = drive(lambda x: breaks_if(decides(x)), ((np.ones((n, 2)),) for n in range(2, 230)))
    assert not report.clean


def test_the_state_of_a_counting_iterator_is_guarded():
    steps = itertools.count()
    report = drive(lambda: breaks_if(next(steps) == 250), [()] * 300)
    assert report.complete and report.traces <= 14
    assert [b for b in report.breaks if "tolist" in b.source]


@pytest.mark.parametrize("make", [iter, itertools.cycle, lambda flags: (f for f in flags)])
def test_no_guard_vouches_for_another_iterator(make):
    def run(calls):
        flags = make([False] * 3 + [True] + [False] * 200)
        return drive(lambda: breaks_if(next(flags)), [()] * calls)

    assert [b for b in run(5).breaks if "tolist" in b.source]
    assert any("the state of a" in fallback.message for fallback in run(200).fallbacks)


def test_what_is_behind_a_proxy_is_never_called_clean():
    clock = Clock(False)
    proxy = weakref.proxy(clock)
    traced = sot.trace(lambda: breaks_if(proxy.now))
    traced(), traced()
    clock.now = True
    traced()
    assert not sot.report(traced).clean


def test_objects_past_the_depth_of_guards_are_simulated():
    def last(node):
        while type(node) is types.SimpleNamespace:
            node = node.next
        return breaks_if(node)

    def chain(end):
        for _ in range(100):
            end = types.SimpleNamespace(next=end)
        return (end,)

    assert drive(last, map(chain, (False, False, True))).breaks


def quiet(*_, loud=False):
    return breaks_if(loud)


def test_replaced_special_methods_and_defaults_are_traced_again(monkeypatch):
    class Base:
        __add__ = __neg__ = method = quiet

    class Model(Base):
        def method(self):
            return super().method()

    model = Model()
    traced = sot.trace(lambda: (model + 1, -model, model.method()))
    changes = [
        lambda: None,
        lambda: setattr(Base, "__add__", lambda *_: X),
        lambda: setattr(Model, "__neg__", lambda _: X),
        lambda: setattr(Base, "method", lambda _: quiet()),
        lambda: monkeypatch.setitem(quiet.__kwdefaults__, "loud", True),
    ]
    for count, change in enumerate(changes, 1):
        change(), traced(), traced()
        assert sot.report(traced).traces == count
    assert sot.report(traced).breaks


def expression(rng, depth):
    if not depth:
        return rng.choice(["i", "n", "len(x)", "state.step", str(rng.randint(0, 12))])
    left, right, number = expression(rng, depth - 1), expression(rng, depth - 1), rng.randint(2, 90)
    forms = [
        *(f"({left} {sign} {right})" for sign in "+-*"),
        *(f"({left} {sign} {number})" for sign in ("%", "//")),
        f"min({left}, {number})",
        f"max([{left}, {right}])",
        f"[{left}, {right}][{rng.randint(0, 1)}]",
        f"({left} if {right} > {number} else {number})",
        f"len(x[:{number}])",
        f"len(str({left}))",
    ]
    return rng.choice(forms)


@pytest.mark.parametrize("seed", range(40))
def test_a_complete_report_has_every_break_that_ran(seed):
    rng = random.Random(seed)
    lines = ["def step(x, i, n, state, ran):", "    state.step += 1"]
    for _ in range(3):
        test = f"{expression(rng, 2)} {rng.choice(['==', '>', '<'])} {rng.randint(0, 99)}"
        lines += [f"    if {test}:", f"        ran.append({len(lines) + 2}); x.tolist()"]
    space = {}
    exec(compile("\n".join(lines), "generated.py", "exec"), space)
    state, ran = types.SimpleNamespace(step=rng.randint(0, 3)), []
    calls = [(np.ones(2 + i * (seed % 2)), i, i // 40, state, ran) for i in range(130)]
    report = drive(space["step"], calls)
    assert not report.complete or {found.line for found in report.breaks} >= set(ran)


def test_an_object_that_is_also_in_a_set_settles():
    clock = Clock(False)
    members, table = {clock}, {clock: 2}
    report = drive(lambda: X * table[clock] * clock.now * (clock in members), [()] * 70)
    assert report.complete and report.traces <= 2


def test_a_field_that_a_format_reads_is_never_called_clean():
    report = drive(lambda o: breaks_if(str.format("{.now}", o) == "1"), zip(map(Clock, (0, 0, 1))))
    assert report.breaks
