"""The statements and expressions of Python that SOT cannot simulate."""

from __future__ import annotations

from functools import partial
from types import GeneratorType
from typing import Any

from sot.errors import reasons
from sot.libraries.adapter import library_of
from sot.targets import syntax
from sot.targets.events import Call
from sot.targets.paddle.frames import FallbackRule, ShutdownRule
from sot.targets.paddle.values import can_iterate, first_is_not, kind_of, special_method
from sot.targets.rule import Rule, under

_SAFE_TO_TEST = ("list", "tuple", "dict", "range", "scalar", "unknown")


def _is_caught(call: Call) -> bool:
    """An error that nothing catches ends the call, compiled or not."""
    return any(
        syntax.is_in_try(frame)
        for frame in call.frame.callers()
        if library_of(frame.code.co_filename) is None
    )


def _is_sized_object(call: Call) -> bool:
    value = call.args[0]
    return kind_of(value) not in _SAFE_TO_TEST and bool(special_method(call, value, "__len__"))


def _lacks_the_key(call: Call) -> bool:
    if len(call.args) != 2 or kind_of(call.args[1]) != "constant":
        return False
    return not dict.__contains__(call.model.host.contents(call.args[0]), call.args[1])


def _searches_an_iterator(call: Call) -> bool:
    container = call.args[0]
    return kind_of(container) == "view" or bool(special_method(call, container, "__next__"))


def _on_stale(kind: type[Rule] = Rule, /, **fields: Any) -> Rule:
    return kind(
        message="`{source}` uses a shape or dict view from before this graph began, which Paddle "
        "SOT cannot look into",
        help="make a list of it where it is read, or read it again after the break",
        **fields,
    )


def _given_a_shape(body: str) -> dict[str, str]:
    source = f"def f(x, shape):\n    {body}\n\ndef main(x):\n    return f(x, {{}})"
    return {"before": source.format("x.shape"), "after": source.format("list(x.shape)")}


_gives_up = partial(FallbackRule, reason=reasons.UnsupportedOperationBreak)

RULES = (
    _gives_up(
        name="import-statement",
        on="statement.import",
        message="Paddle SOT gives up at an `import` inside a function",
        help="import at the top of the module",
        before="import cmath\nreturn x * cmath.pi",
        after="return x * cmath.pi",
    ),
    _gives_up(
        name="class-statement",
        on="statement.class",
        message="Paddle SOT gives up at a `class` inside a function",
        help="define the class at the top of the module",
        before="class Options:\n    scale = 2\nreturn x * Options.scale",
        after="class Options:\n    scale = 2\n\ndef f(x):\n    return x * Options.scale",
    ),
    _gives_up(
        name="with-statement",
        on="statement.with",
        message="Paddle SOT gives up at a `with`",
        help="move the block around the call of the converted function; for `paddle.no_grad()`, "
        "decorate the function with it",
        before="def frozen(x):\n    with paddle.no_grad():\n        return x * 2\n\n"
        "def f(x):\n    return frozen(x) + x",
        after="@paddle.no_grad()\ndef frozen(x):\n    return x * 2\n\n"
        "def f(x):\n    return frozen(x) + x",
    ),
    _gives_up(
        name="set-display",
        on="statement.set",
        message="Paddle SOT gives up at a set display or comprehension",
        help="use a tuple, a list or the keys of a dict",
        changes="a tuple or list keeps duplicates",
        before="return x * 2 if x.ndim in {len(x), 2} else x",
        after="return x * 2 if x.ndim in (len(x), 2) else x",
    ),
    _gives_up(
        name="match-statement",
        on="statement.match",
        message="Paddle SOT gives up at a pattern other than a literal",
        help="test with `if`, `len` and `isinstance`",
        before="match tuple(x.shape):\n    case (rows, _):\n        return x / rows\nreturn x",
        after="if len(x.shape) == 2:\n    return x / x.shape[0]\nreturn x",
    ),
    _gives_up(
        name="raise-and-catch",
        on="statement.raise",
        when=_is_caught,
        message="Paddle SOT gives up at a `raise`, even if the error is caught",
        help="return a value that says so, in place of raising",
        before="def scale():\n    try:\n        raise LookupError\n    except LookupError:\n"
        "        return 2\n\ndef f(x):\n    return x * scale()",
        after="def scale():\n    return 2\n\ndef f(x):\n    return x * scale()",
    ),
    ShutdownRule(
        name="caught-error",
        reason=reasons.UnsupportedOperationBreak,
        on="statement.error",
        when=_is_caught,
        message="Paddle SOT gives up when `{source}` raises an error, even if that is caught",
        help="test first, in place of catching",
        before='def scale(options):\n    try:\n        return options["scale"]\n'
        "    except KeyError:\n        return 2\n\ndef f(x):\n    return x * scale({})",
        after='def scale(options):\n    return options["scale"] if "scale" in options else 2\n\n'
        "def f(x):\n    return x * scale({})",
    ),
    ShutdownRule(
        name="get-without-default",
        reason=reasons.UnsupportedOperationBreak,
        on="call.dict.get call.collections.OrderedDict.get",
        when=_lacks_the_key,
        message="in Paddle SOT, `{source}` is a KeyError when the key is missing, and it gives up",
        help="pass the default, `None`, yourself",
        before='return x * ({}.get("scale") or 2)',
        after='return x * ({}.get("scale", None) or 2)',
    ),
    _gives_up(
        name="format-object",
        on="statement.format",
        when=first_is_not("constant"),
        message="Paddle SOT gives up at an f-string field that is no plain number or text",
        help="format the numbers one by one, or build the text outside",
        before='return x * 2, f"{tuple(x.shape)}"',
        after='return x * 2, f"({x.shape[0]}, {x.shape[1]})"',
    ),
    _gives_up(
        name="and-or-of-object",
        on="statement.and-or",
        when=first_is_not("list", "tuple", "dict"),
        message="Paddle SOT gives up when `and` or `or` gives a value, and starts with an object",
        help="write a conditional expression with `is None`",
        before="def f(x, act=F.gelu):\n    act = act or F.relu\n    return act(x)",
        after="def f(x, act=F.gelu):\n    act = F.relu if act is None else act\n    return act(x)",
    ),
    Rule(
        name="truth-of-container",
        reason=reasons.BuiltinFunctionBreak,
        on="statement.test",
        when=_is_sized_object,
        message="Paddle SOT cannot tell whether `{source}` is empty",
        help="test `is not None`, or for a container of layers, `len(...) > 0`",
        before="ACTS = nn.LayerList([nn.ReLU()])\n\n"
        "def f(x):\n    return ACTS[0](x) if ACTS else x",
        after="ACTS = nn.LayerList([nn.ReLU()])\n\n"
        "def f(x):\n    return ACTS[0](x) if len(ACTS) > 0 else x",
    ),
    Rule(
        name="foreign-iterator",
        reason=reasons.UnsupportedIteratorBreak,
        on="statement.iterate",
        when=lambda call: not can_iterate(call, call.args[0]),
        message="Paddle SOT cannot follow this iteration",
        help="loop over a list, tuple, range or dict; for `itertools`, write the loops out",
        before="for row, column in itertools.product(range(2), range(2)):\n"
        "    x = x + x[row, column]\nreturn x",
        after="for row in range(2):\n    for column in range(2):\n"
        "        x = x + x[row, column]\nreturn x",
    ),
    _on_stale(
        FallbackRule,
        name="write-to-outside-shape",
        reason=reasons.UnsupportedOperationBreak,
        on="stale.operator.setitem",
        **_given_a_shape("shape[0] = -1\n    return x.reshape(shape)"),
    ),
    _on_stale(
        name="shape-from-outside",
        reason=reasons.BuiltinFunctionBreak,
        on="stale.operator.* stale.list.* stale.math.* "
        + under("stale", "len list tuple sum min max reversed spread test"),
        when=lambda call: call.name != "contains",
        **_given_a_shape("return x / shape[0]"),
    ),
    _on_stale(
        name="loop-over-outside-shape",
        reason=reasons.UnsupportedIteratorBreak,
        on=under("stale", "iterate zip enumerate"),
        **_given_a_shape("for size in shape:\n        x = x / size\n    return x"),
    ),
    _on_stale(
        name="unpack-outside-shape",
        reason=reasons.UnsupportedOperationBreak,
        on=under("stale", "unpack unpack-rest star-arguments"),
        **_given_a_shape("rows, columns = shape\n    return x / rows"),
    ),
    Rule(
        name="search-in-view",
        reason=reasons.UnsupportedIteratorBreak,
        on="call.operator.contains",
        when=_searches_an_iterator,
        message="Paddle SOT cannot search a dict's view, or an iterator",
        help="search the dict itself, or a list of its values",
        before='scales = {"x": 2}\nreturn x * 2 if "x" in scales.keys() else x',
        after='scales = {"x": 2}\nreturn x * 2 if "x" in scales else x',
    ),
    Rule(
        name="unpack-iterator",
        reason=reasons.UnsupportedOperationBreak,
        on="statement.unpack statement.star-arguments",
        when=lambda call: (
            not can_iterate(call, call.args[0])
            if call.name == "unpack"
            else type(call.args[0]) is GeneratorType
        ),
        message="Paddle SOT cannot unpack this iterable",
        help="unpack a list or a tuple",
        before="return paddle.add(*(row * 2 for row in x[:2]))",
        after="return paddle.add(*[row * 2 for row in x[:2]])",
    ),
    _gives_up(
        name="starred-target",
        on="statement.unpack-rest",
        when=first_is_not("list", "tuple", "tensor"),
        message="Paddle SOT gives up at a starred assignment from this iterable",
        help="make a list of it first",
        before="first, *rest = range(3)\nreturn x * rest[-1] + first",
        after="first, *rest = list(range(3))\nreturn x * rest[-1] + first",
    ),
    Rule(
        name="starred-item",
        reason=reasons.BuiltinFunctionBreak,
        on="statement.spread",
        when=first_is_not("list", "tuple", "dict", "range"),
        message="Paddle SOT can spread only a list, tuple, dict or range",
        help="make a list of it first; for a tensor, use `unbind()`",
        before="return paddle.stack([*x, x[0]])",
        after="return paddle.stack([*x.unbind(), x[0]])",
    ),
)
