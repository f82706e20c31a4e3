"""What only some releases break on, nearly all of them older ones. The table says which."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from sot.errors import reasons
from sot.graph.stretches import Cost
from sot.libraries.adapter import library_of, module_of
from sot.libraries.callees import Callee
from sot.simulator import Frame
from sot.targets import patterns, syntax
from sot.targets.dynamo import frames, releases, values
from sot.targets.dynamo.rules.training import requires_grad
from sot.targets.dynamo.settings import SCALARS
from sot.targets.events import Call
from sot.targets.identities import is_exactly
from sot.targets.model import Outcome
from sot.targets.rule import Rule, words

if TYPE_CHECKING:
    from sot.targets.dynamo.model import Dynamo

STATEMENT = Callee("sot.statement", "sot", "sot", None, True)
_UPGRADE = "use a later release of PyTorch, or "
_OPERATORS = words("add sub mul truediv matmul getitem", "operator.")
_INLINED = ("all", "any", "sum")
_SCOPE = "@contextlib.contextmanager\ndef scope():\n    yield\n\n"
_ROWS = (
    "def rows(x):\n    for row in x:\n        yield row * row.max(){}\n\n"
    "def f(x):\n    return sum(rows(x))"
)
_UNFIT = "class Unfit(Exception):\n    pass\n\n"
_LAYER = "layer = nn.Linear(4, 4)\n\n"


def _is_computed(call: Call[Dynamo]) -> bool:
    tensor = call.args[0]
    return call.library(tensor) == "torch" and not values.is_input(call, call.value(tensor))


def _changes_requires_grad(call: Call) -> bool:
    return requires_grad(call, call.args[0]) is not call.argument(1, "requires_grad", True)


def _is_op_or_operator(callee: Callee) -> bool:
    return values.is_op(callee) or callee.name in _OPERATORS


def _is_of_subclass(call: Call[Dynamo], value: object) -> bool:
    """Of the user's, and not one that wraps other tensors by `__torch_dispatch__`."""
    if call.library(value) != "torch" or module_of(type(value)).partition(".")[0] == "torch":
        return False
    call.model.is_wary = True
    dispatch = call.frame.machine.kind(type(value)).lookup("__torch_dispatch__")
    return type(dispatch) is not classmethod


def _is_untraced(call: Call[Dynamo]) -> bool:
    """`typing_extensions` has `typing` call it back, where Dynamo is not looking."""
    is_patch = dict.get(call.frame.globals, "__name__") == "typing_extensions"
    return call.callee.name in call.model.release.untraced and call.is_written_call and not is_patch


def _has_many_quantiles(call: Call) -> bool:
    return not is_exactly(call.argument(1, "q"), int, float)


def is_failed_conversion(frame: Frame, error: BaseException) -> bool:
    is_conversion = type(error) is ValueError and syntax.is_call(frame)
    return is_conversion and syntax.called_global(frame) in ("int", "float")


def _is_plain_manager(call: Call) -> bool:
    return bool(call.function.__module__ != "torch.nn.attention")


def is_unsupported_raise(frame: Frame, error: BaseException) -> bool:
    operands = syntax.operands_of_raise(frame)
    return operands == 2 or (operands == 1 and module_of(type(error)) != "builtins")


def _consumer_of_generator(call: Call) -> Frame | None:
    """The frame whose `with`, `sum` or the like runs the generator that the call is made in.

    Dynamo inlines those, and some releases then name them and not the break itself.
    """
    generator = None
    for frame in call.frame.callers():
        if library_of(frame.code.co_filename):
            continue
        if frames.is_generator(frame):
            generator = generator or frame
        elif generator is not None:
            is_inlined = syntax.enters_with(frame) or syntax.called_global(frame) in _INLINED
            return frame if is_inlined and frame.line != generator.line else None
    return None


def hide_in_generator(call: Call, outcome: Outcome) -> bool:
    """Whether the break is hidden behind one at what runs its generator, which is then added."""
    consumer = _consumer_of_generator(call)
    if consumer is not None:
        hider = Cost(f"{os.path.basename(consumer.code.co_filename)}:{consumer.line}")
        outcome.hidden_by = hider
        outcome.notes.append(f"torch.compile reports this at {hider.label}")
        event = call.model.event(STATEMENT, None, [], None, consumer)
        outcome.consequences.append((BROKEN_GENERATOR, event))
    return consumer is not None


RAISE = Rule(
    name="raise-statement",
    reason=reasons.UnsupportedOperationBreak,
    on="",
    message="this release of torch.compile can raise only a builtin exception with no cause",
    help=_UPGRADE + "test for the condition, and raise nothing",
    before=_UNFIT + "def f(x):\n    try:\n        raise Unfit()\n    except Unfit:\n"
    "        return x * 2",
    after="return x * 2",
)

FAILED_CONVERSION = Rule(
    name="failed-conversion",
    reason=reasons.BuiltinFunctionBreak,
    on="",
    message="this release of torch.compile cannot catch the error of `{source}`",
    help=_UPGRADE + "parse the text in the caller",
    before='try:\n    scale = float("auto")\nexcept ValueError:\n    scale = 2\nreturn x * scale',
    after="return x * 2",
)

BROKEN_GENERATOR = Rule(
    name=releases.GENERATOR_RULE,
    reason=reasons.UnsupportedIteratorBreak,
    on="",
    message="`{source}` runs a generator that has a graph break in it",
    help="fix the hidden break in the generator",
    before=_ROWS.format(".item()"),
    after=_ROWS.format(""),
)

RULES = (
    RAISE,
    FAILED_CONVERSION,
    BROKEN_GENERATOR,
    Rule(
        name="change-requires-grad",
        reason=reasons.UnsupportedTorchAPIBreak,
        on="torch.Tensor.requires_grad_",
        when=_changes_requires_grad,
        message="this release of torch.compile cannot change whether a tensor needs a gradient",
        help=_UPGRADE + "make the tensor in the caller",
        before="return x.clone().requires_grad_().sin().detach()",
        after="def f(x):\n    return x.sin().detach()\n\n"
        "def main(x):\n    return f(x.clone().requires_grad_())",
    ),
    Rule(
        name="hook-on-intermediate",
        reason=reasons.UnsupportedTorchAPIBreak,
        on="torch.Tensor.register_hook",
        when=_is_computed,
        message="this release of torch.compile cannot put a hook on a tensor of the graph's making",
        help=_UPGRADE + "return the tensor, and add the hook in the caller",
        changes="the hook then misses the gradient from uses inside the function",
        before=_LAYER + "def f(x):\n    y = layer(x)\n    y.register_hook(lambda grad: -grad)\n"
        "    return y * 2",
        after=_LAYER + "def f(x):\n    return layer(x)\n\ndef main(x):\n    y = f(x)\n"
        "    y.register_hook(lambda grad: -grad)\n    return y * 2",
    ),
    Rule(
        name="fill-with-array",
        reason=reasons.DataDependencyOperationBreak,
        on="torch.full",
        when=lambda call: values.is_unknown_scalar(call, call.argument(1, "fill_value")),
        culprit=lambda call: call.argument(1, "fill_value"),
        lifted_by=SCALARS,
        message="`{source}` reads its fill value into Python",
        help=_UPGRADE + "use `expand`, and `clone` if the result is written to",
        before="return torch.full((2,), x.min())",
        after="return x.min().expand(2)",
    ),
    Rule(
        name="operand-of-subclass",
        reason=reasons.UnsupportedOperationBreak,
        on=_is_op_or_operator,
        screen=values.unusual,
        when=lambda call: any(_is_of_subclass(call, operand) for operand in call.args),
        message="this release of torch.compile does not trace the tensor subclass in `{source}`",
        help=_UPGRADE + "pass a plain tensor",
        changes="the result is a plain tensor too",
        before="class Image(torch.Tensor):\n    pass\n\n"
        "gain = torch.ones(4).as_subclass(Image)\n\ndef f(x):\n    return torch.mul(x, gain)",
        after="gain = torch.ones(4)\n\ndef f(x):\n    return torch.mul(x, gain)",
    ),
    Rule(
        name="set-on-tensor",
        reason=reasons.BuiltinFunctionBreak,
        on="setattr",
        screen=patterns.on_array,
        when=lambda call: _is_computed(call) and call.args[1] not in ("grad", "data"),
        message="this release of torch.compile cannot set an attribute of a tensor that it made",
        help=_UPGRADE + "keep the value beside the tensor",
        before="y = x * 2\ny.scale = 2\nreturn y * y.scale",
        after="y, scale = x * 2, 2\nreturn y * scale",
    ),
    Rule(
        name="class-pattern",
        reason=reasons.UnsupportedOperationBreak,
        on="isinstance",
        when=lambda call: syntax.matches_a_class(call.frame),
        message="this release of torch.compile cannot trace a class in a `match` statement",
        help=_UPGRADE + "test with `isinstance`",
        before="match x:\n    case torch.Tensor():\n        return x * 2",
        after="if isinstance(x, torch.Tensor):\n    return x * 2",
    ),
    Rule(
        name="generator-manager",
        reason=reasons.InlineCallBreak,
        on="contextlib.contextmanager.<locals>.helper",
        when=_is_plain_manager,
        message="this release of torch.compile cannot trace a `contextmanager`",
        help=_UPGRADE + "put the `with` around the compiled function",
        before=_SCOPE + "def f(x):\n    with scope():\n        return x * 2",
        after=_SCOPE + "def f(x):\n    return x * 2\n\n"
        "def main(x):\n    with scope():\n        return f(x)",
    ),
    Rule(
        name="single-dispatch",
        reason=reasons.InlineCallBreak,
        on="functools.singledispatch.<locals>.wrapper",
        message="this release of torch.compile does not enter a `singledispatch` function",
        help=_UPGRADE + "test with `isinstance`",
        before="@functools.singledispatch\ndef double(x):\n    return x * 2\n\n"
        "double(torch.ones(1))\n\ndef f(x):\n    return double(x) + 1",
        after="return x * 2 + 1",
    ),
    Rule(
        name="several-quantiles",
        reason=reasons.UnsupportedNumPyAPIBreak,
        on="numpy.percentile numpy.quantile",
        when=_has_many_quantiles,
        message="this release of torch.compile reads the quantiles of `{source}` to check them",
        help=_UPGRADE + "ask for each in a call of its own",
        before="return torch.as_tensor(np.percentile(x.numpy(), [1, 99]))",
        after="both = [np.percentile(x.numpy(), q) for q in (1, 99)]\n"
        "return torch.as_tensor(np.stack(both))",
    ),
    Rule(
        name=releases.UNTRACED_RULE,
        reason=reasons.UnsupportedOperationBreak,
        on=lambda callee: callee.name in releases.VARYING,  # unnamed, so that others look too
        when=_is_untraced,
        message="this release of torch.compile cannot trace `{callee}`, though others can",
        help="call it outside the compiled function, and pass the result in; or write it out",
        before="return x * len(list(itertools.permutations(range(3))))",
        after="orders = list(itertools.permutations(range(3)))\n\n"
        "def f(x):\n    return x * len(orders)",
    ),
)
