"""The arms that only torch.compile takes are examined without being run."""

import contextlib
import copy
import dataclasses
import functools
import subprocess
import sys
import types

import pytest
import torch
from torch import nn
from torch.compiler import is_compiling

import sot

FLAG = False


def is_tracing(tensor=None):
    tracing = is_compiling() or torch.jit.is_tracing()
    tracing |= tensor is not None and tensor.is_meta
    return tracing


def reads(x):
    return x + 1 if x.sum() > 0 else x


def plain(x):
    return x * 3


def if_set(x, act, flag):
    return act(x) if flag else x


@dataclasses.dataclass
class Options:
    fast: bool = False

    @property
    def compiling(self):
        return is_compiling()

    def run(self, x, act):
        return act(x) if self.fast else x


class Slotted:
    __slots__ = ("fast",)


class Layer(nn.Module):
    fast = False

    def forward(self, x, act, mask=None):
        return act(x) if self.fast or mask is not None else x


def case_and(x, act):
    if is_compiling() and act(x) is not None:
        x = x + 1
    return x * 2


def case_or_not(x, act):
    return x if not is_compiling() or act(x) is None else -x


def case_early_return(x, act):
    if not is_tracing(x):
        return x
    return act(x + 1)


def case_after_an_eager_return(x, act):
    if not is_tracing() and x.all():
        return x
    return act(x)


def case_local(x, act):
    slow = not is_compiling()
    x = x + 1
    return x if slow else act(x)


def case_argument(x, act):
    return if_set(x, act, flag=is_compiling())


def case_cell(x, act):
    fast = is_compiling()
    return (lambda: act(x) if fast else x)()


def case_parameter_in_a_cell(x, act):
    def outer(fast):
        return (lambda: act(x) if fast else x)()

    return outer(is_compiling())


def case_attribute(x, act, options=Options()):  # noqa: B008
    options.fast = is_compiling()
    return options.run(x, act)


def case_attribute_set_in_the_arm(x, act):
    options = Options()
    if is_compiling():
        options.fast = True
    return options.run(x, act)


def case_attribute_cleared_in_the_eager_arm(x, act):
    options = Options(True)
    if not is_compiling():
        options.fast = False
    return options.run(x, act)


def case_item_removed_in_the_eager_arm(x, act):
    steps = [act]
    if not is_compiling():
        steps.clear()
    for step in steps:
        x = step(x)
    return x


def case_attribute_cleared_by_an_eager_call(x, act):
    options = Options(True)
    if not is_compiling():
        options.__init__()
    return options.run(x, act)


def case_variables_cleared_by_an_eager_call(x, act):
    global FLAG
    FLAG, fast, options = True, True, Options(True)

    def slow_down():
        global FLAG
        nonlocal fast
        FLAG = fast = options.fast = False

    if not is_compiling():
        slow_down()
    return act(x) if FLAG and fast and options.fast else x


def case_attribute_by_name(x, act):
    options = Options()
    options.fast = is_compiling()
    return act(x) if getattr(options, "fast", None) else x


def case_attribute_of_a_module(x, act, layer=Layer()):  # noqa: B008
    layer.fast = is_compiling()
    return layer(x, act)


def case_slot(x, act, holder=Slotted()):  # noqa: B008
    holder.fast = is_compiling()
    return act(x) if holder.fast else x


def case_constructor(x, act):
    return Options(is_compiling()).run(x, act)


def case_property(x, act):
    return act(x) if Options().compiling else x


def case_global(x, act):
    global FLAG
    FLAG = is_compiling()
    return (lambda: act(x) if FLAG else x)()


def case_dict_display(x, act):
    state = {"fast": is_compiling(), "other": 1}
    return act(x) if state["fast"] else x


def case_dict_item(x, act):
    state = {}
    state["fast"] = is_compiling()
    return (lambda key: act(x) if state.get(key) else x)("fast")


def case_list(x, act):
    flags = []
    flags.append(is_compiling())
    return act(x) if any(flags) else x


def case_keywords(x, act):
    return if_set(x, act, **{"flag": is_compiling()})


def case_index(x, act):
    return (plain, act)[is_compiling()](x)


def case_picked_function(x, act):
    chosen = act if is_compiling() else reads
    return chosen(x + 1)


def case_returned_function(x, act):
    def pick():
        if is_compiling():
            return act
        return plain

    return pick()(x)


def case_picked_number(x, act):
    turns = 2 if is_compiling() else 0
    for _ in range(turns):
        x = act(x)
    return x


def case_picked_mask(x, act, layer=Layer()):  # noqa: B008
    mask = torch.ones_like(x) if is_compiling() else None
    return layer(x, act, mask=mask)


def case_try(x, act):
    try:
        if is_compiling():
            raise KeyError
    except KeyError:
        x = act(x)
    finally:
        x = x + 1
    return x


def case_with(x, act):
    with torch.no_grad(), contextlib.nullcontext():
        if is_compiling():
            return act(x)
    return x


def case_loop(x, act):
    for turn in range(4):
        if is_compiling() and turn == 2:
            x = act(x)
            continue
        x = x + turn
    return x


def case_loop_left_when_eager(x, act):
    for turn in [0, 1, 2]:
        if not is_compiling():
            break
        x = act(x) if turn == 2 else x
    return x


def case_while(x, act):
    turn = 0
    while turn < 3:
        turn += 1
        if turn == 3 and is_compiling():
            x = act(x)
    return x


def case_comprehension(x, act):
    return torch.stack([act(x) if is_compiling() else x + n for n in range(3)])


def case_filter(x, act):
    return torch.stack([x, *[act(x) for _ in range(2) if is_compiling()]])


def case_generator(x, act):
    def items():
        for _ in range(2):
            if is_compiling():
                yield act(x)
            else:
                yield x

    return sum(items())


def case_large_arrays(x, act):
    big = x.new_ones(300, 300, 3)
    if is_compiling():
        big = act(big @ torch.ones(3, 3))
    return big.sum(0)


def case_wrapper(x, act):
    def timed(x):
        print(end="")
        return act(x)

    return act(x) if is_compiling() else timed(x)


def case_another_self(x, act, layers=(Options(), Options(), Options(True))):  # noqa: B008
    for layer in layers:
        if is_compiling():
            x = layer.run(x, act)
    return x


def case_rank(x, act):
    y = x.unsqueeze(0) if is_compiling() else x
    return act(x) if (y + 1).dim() == 2 else x


def case_shape(x, act):
    if is_compiling():
        x = nn.functional.pad(x, (0, 6))
    return act(x) if x.shape[0] == len(x) == x.numel() == 9 else reads(x) if is_compiling() else x


def case_strides(x, act):
    y = torch.outer(x, x)
    y = y.t() if is_compiling() else y
    return x if y.is_contiguous() else act(x)


def case_detached(x, act, weight=torch.ones(3, requires_grad=True)):  # noqa: B008
    y = x * weight
    if is_compiling():
        y = y.detach()
    return x if y.requires_grad else act(x)


@functools.cache
def cached_answer():
    return is_compiling()


def case_cached_answer(x, act):
    cached_answer()
    return act(x) if cached_answer() else x


def case_grad_mode(x, act):
    with torch.set_grad_enabled(not is_compiling()):
        x = x if torch.is_grad_enabled() else act(x)
    return x if torch.is_grad_enabled() else reads(x)


def case_picked_block(x, act):
    with torch.no_grad() if is_compiling() else contextlib.nullcontext():
        x = x if torch.is_grad_enabled() else act(x)
    return x if torch.is_grad_enabled() else reads(x)


def case_block_picked_when_eager(x, act):
    for _ in range(2):
        with contextlib.nullcontext() if is_compiling() else torch.no_grad():
            x = act(x) if torch.is_grad_enabled() else x
    return x


def case_autocast(x, act):
    with torch.autocast("cpu", enabled=is_compiling()):
        y = x[None] @ x[:, None]
    return act(x) if y.dtype is torch.bfloat16 else x


class Features:
    def __contains__(self, name):
        return is_compiling()


def case_contains(x, act, features=Features()):  # noqa: B008
    return act(x) if "fast" in features else x


def case_any(x, act):
    return act(x) if any(asks() for asks in (torch.jit.is_tracing, is_compiling)) else x


def case_all(x, act):
    return x if all(not asks() for asks in (is_compiling, torch.jit.is_tracing)) else act(x)


def case_cleared_deep_in_an_eager_call(x, act):
    global FLAG
    FLAG, outer = True, Options()
    outer.inner, outer.steps, outer.table = Options(True), [act], {"on": True}

    def slow_down():
        global FLAG
        FLAG = outer.inner.fast = outer.table["on"] = False
        outer.steps.clear()

    if not is_compiling():
        (lambda: (lambda: slow_down())())()
    return outer.steps[0](x) if FLAG and outer.inner.fast and outer.table["on"] else x


CASES = [case for name, case in list(globals().items()) if name.startswith("case_")]


def traced_report(function, *args):
    traced = sot.trace(function)
    traced(*args)
    return sot.report(traced)


def compiles_whole(function, *args):
    torch._dynamo.reset()
    try:
        torch.compile(function, backend="eager", fullgraph=True)(*args)
    except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError):
        return False
    return True


@pytest.mark.parametrize("act", [plain, reads])
@pytest.mark.parametrize("case", CASES)
def test_the_verdict_is_the_compilers(case, act):
    x = torch.ones(3)
    traced = sot.trace(case)
    assert torch.equal(traced(x, act), case(x, act))
    report = sot.report(traced)
    assert not report.fallbacks and not report.unexamined
    assert {found.function for found in report.breaks} == ({"reads"} if act is reads else set())
    assert compiles_whole(case, x, act) == (act is plain)


def test_both_sides_of_a_branch_on_data_are_examined_and_each_break_counts_once():
    def step(x):
        if is_compiling():
            if x.sum() > 0:
                print("up")
            else:
                x = x * x.max().item()
        return x

    report = traced_report(step, torch.ones(3))
    lines = sorted((b.line - step.__code__.co_firstlineno, b.count) for b in report.breaks)
    assert lines == [(2, 1), (3, 1), (5, 1)] and report.complete


def test_the_arm_changes_nothing(capsys, tmp_path):
    def step(x, state, items, turns):
        kept = [n for n in range(3) if is_compiling()]
        if is_compiling():
            x.add_(1)
            state.count += 1
            items.append(next(turns))
            print("compiled")
            (tmp_path / "file").write_text("compiled")
        return kept

    given = torch.ones(3), types.SimpleNamespace(count=0), [], iter([1, 2])
    assert sot.trace(step)(*given) == []
    assert (given[0].sum(), given[1].count, given[2], list(given[3])) == (3, 0, [], [1, 2])
    assert not capsys.readouterr().out and not list(tmp_path.iterdir())


def test_a_clean_arm_leaves_the_graph_as_it_is():
    def step(x):
        if is_compiling():
            x = x.sin().cos()
        return x + 1

    report = traced_report(step, torch.ones(3))
    assert report.clean and (report.ops, report.graphs) == (1, 1)


def raises(x):
    if is_compiling():
        raise ValueError
    return x


def never_ends(x):
    while is_compiling():
        pass
    return x


def raises_when_eager(x):
    def check():
        if not is_compiling():
            raise ValueError

    with contextlib.suppress(ValueError):
        check()
        return reads(x)


def yields_the_answer(x):
    return reads(x) if sum(is_compiling() for _ in range(1)) else x


def leaves_another_mode(x):
    def switch():
        torch.set_grad_enabled(not is_compiling())

    with torch.enable_grad():
        switch()
        return x if torch.is_grad_enabled() else reads(x)


@functools.cache
def slow_when_uncached(turns):
    for _ in range(turns):
        pass
    print(end="")


def long_behind_a_cache(x):
    slow_when_uncached(1_000_000)
    return x


@pytest.mark.parametrize(
    "step",
    [
        raises,
        never_ends,
        raises_when_eager,
        yields_the_answer,
        leaves_another_mode,
        long_behind_a_cache,
    ],
)
def test_what_cannot_be_examined_to_its_end_is_incomplete(step):
    fallbacks = traced_report(step, torch.ones(3)).fallbacks
    assert {fallback.error for fallback in fallbacks} == {"ConditionalFallbackError"}


@pytest.mark.parametrize(
    ("is_on", "switch"),
    [
        (lambda net: net.debug, lambda net: setattr(net, "debug", True)),
        (lambda net: net.inner.fast, lambda net: setattr(net.inner, "fast", True)),
        (lambda net: net.table["debug"], lambda net: net.table.update(debug=True)),
        (lambda net: len(net.items), lambda net: net.items.append(1)),
        (None, lambda net: setattr(net, "debug", True)),
    ],
)
def test_what_the_arm_reads_is_guarded(is_on, switch):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.debug, self.inner, self.table, self.items = False, Layer(), {"debug": False}, []

        def forward(self, x):
            if is_compiling() and (is_on(self) if is_on else self.debug):
                print(end="")
            return x + 1

    net = Net()
    traced = sot.trace(net)
    for _ in range(4):
        traced(torch.ones(3))
    assert sot.report(traced).clean and sot.report(traced).traces == 1
    switch(net)
    traced(torch.ones(3))
    assert sot.report(traced).breaks and not compiles_whole(copy.copy(net), torch.ones(3))


@pytest.mark.parametrize("needs_a_dry_run", [False, True])
def test_a_counter_that_only_the_arm_tests_is_guarded(needs_a_dry_run):
    def step(x, turn):
        if is_compiling() and (abs(turn) if needs_a_dry_run else turn) % 50 == 49:
            print(end="")
        return x + 1

    traced = sot.trace(step)
    for turn in range(49):
        traced(torch.ones(3), turn)
    assert sot.report(traced).clean and sot.report(traced).traces < 20
    traced(torch.ones(3), 49)
    assert sot.report(traced).breaks


def test_a_cached_function_is_examined_for_each_of_its_arguments():
    @functools.cache
    def scale(is_loud):
        if is_loud:
            print(end="")
        return 2

    def step(x):
        return x * scale(False) * scale(True)

    step(torch.ones(3))
    assert traced_report(step, torch.ones(3)).breaks and not compiles_whole(step, torch.ones(3))


def test_a_module_with_hooks_is_traced_for_real():
    layer = nn.LazyLinear(3)
    report = traced_report(layer, torch.ones(2, 4))
    assert report.complete and report.ops


def test_arms_that_only_move_flags_load_no_dry_run():
    program = """if True:
        import sys, types, torch, sot
        class State:
            on = False
        def step(x, state):
            if torch.compiler.is_compiling():
                state.on = True
            return x if state.on or x.all() else x
        traced = sot.trace(step)
        traced(torch.ones(3), State())
        hooked = torch.nn.ReLU()
        hooked.register_forward_hook(lambda *call: None)
        sot.trace(hooked)(torch.ones(3))
        assert sot.report().clean
        assert not {"sot.symbolic.executor", "torch._dynamo"} & set(sys.modules)
    """
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
