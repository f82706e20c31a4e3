"""Python that needs the value of a tracer."""

from __future__ import annotations

import string
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any

from sot.errors import reasons
from sot.simulator.kinds import SCALARS
from sot.simulator.thrown import own
from sot.targets import syntax
from sot.targets.events import Call
from sot.targets.jax.numbers import parts_of
from sot.targets.jax.tracers import TracedValue, View, tracers_in
from sot.targets.rule import Rule, under

if TYPE_CHECKING:
    from sot.targets.jax.model import Jit

_TRUTH = "operator.truth operator.not_ bool"
_SUBSCRIPTS = under("operator", "getitem setitem delitem")
_MAX_PARTS = 4096
_SEARCHES = ("contains", "index", "count", "remove")
_SEQUENCES = (list, tuple, str, bytes, range)


def view(call: Call[Jit]) -> View:
    return call.model.view(call)


def holds_tracer(value: object) -> bool:
    return any(True for _ in tracers_in(value))


def static_example(parameter: str, body: str, value: str) -> dict[str, Any]:
    """A rule's `before` and `after`, where the fix is to make a parameter static."""
    rest = f"def f(x, {parameter}):\n    {body}\n\ndef main(x):\n    return f(x, {value})"
    static = f'@functools.partial(jax.jit, static_argnames="{parameter}")'
    return {"before": f"@jax.jit\n{rest}", "after": f"{static}\n{rest}"}


MAKE_STATIC = "name the argument that it comes from in `static_argnames`"
RECOMPILES = "each new value is compiled anew"


def _first_is_traced(call: Call[Jit]) -> bool:
    return type(view(call).args[0]) is TracedValue


def _any_is_traced(call: Call[Jit]) -> bool:
    return any(
        type(value) is TracedValue for value in (*view(call).args, *view(call).kwargs.values())
    )


def _is_scalar_argument(call: Call[Jit]) -> bool:
    first = view(call).args[0]
    if type(first) is not TracedValue:
        return False
    return first.kind == "number" or getattr(first.value, "example", None) is not None


def _compares_tracers(call: Call[Jit]) -> bool:
    args, name = view(call).args, call.name
    if name in ("any", "all"):
        return type(args[0]) is not TracedValue and holds_tracer(args[0])
    if name in ("min", "max", "sorted", "sort"):
        items = args[0] if len(args) == 1 else args
        is_plain = call.keyword("key") is None and type(items) in (list, tuple)
        return is_plain and _orders_tracers(items)
    if call.callee.module in ("_bisect", "_heapq"):
        is_plain = call.keyword("key") is None and type(args[0]) in (list, tuple)
        return is_plain and _orders_tracers([*args[0], *args[1:2]])
    left, right = args[:2]
    if name in _SEARCHES:
        if call.library(call.args[0]) == "jax":  # even the items of a constant are traced
            return name == "contains"
        if type(left) is TracedValue or type(left) is range:
            return name == "contains" and holds_tracer(args)
        return type(left) in (list, tuple) and _needs_comparing(left, [right] * len(left), name)
    return _sequences_need_comparing(left, right, name)


def _orders_tracers(items: Any) -> bool:
    return any(
        _sequences_need_comparing(left, right, "lt")
        if type(left) in (list, tuple)
        else holds_tracer([left, right])
        for left, right in pairwise(items)
    )


def _sequences_need_comparing(left: Any, right: Any, name: str) -> bool:
    if type(left) not in (list, tuple) or type(right) is not type(left):
        return False
    is_settled = name in ("eq", "ne") and type(left) is list and len(left) != len(right)
    return not is_settled and _needs_comparing(left, right, name)


def _needs_comparing(lefts: Any, rights: Any, name: str) -> bool:
    for left, right in zip(lefts, rights, strict=False):
        is_same = type(left) is type(right) is TracedValue and left.value is right.value
        if is_same and (left.kind != "number" or left.sources == right.sources):
            if name in ("contains", "index", "remove"):
                return False  # identity decides first
            continue
        differ = id(type(left)) in SCALARS and id(type(right)) in SCALARS and left != right
        if differ and name not in _SEARCHES:
            return False  # the first difference decides
        comparable = not any(side is None or type(side) is str for side in (left, right))
        if comparable and holds_tracer([left, right]):
            return True
    return False


def _is_used_as_index(call: Call[Jit]) -> bool:
    args = view(call).args
    if call.callee.module == "operator" and call.name.endswith("item"):
        is_index = type(args[1]) is TracedValue or type(args[1]) is slice
        return issubclass(type(call.args[0]), _SEQUENCES) and is_index and holds_tracer(args[1])
    if call.name in ("mul", "imul"):
        return any(type(value) in (str, bytes) for value in args) and _any_is_traced(call)
    if call.name in ("enumerate", "round", "pop", "insert"):
        return type(args[1] if len(args) > 1 else view(call).kwargs.get("start")) is TracedValue
    if call.callee.module == "itertools":
        return any(type(value) is TracedValue for value in args[1:])
    return _any_is_traced(call)


def _is_hashed(call: Call[Jit]) -> bool:
    args = view(call).args
    if call.name in ("hash", "set", "frozenset"):
        return holds_tracer(args[0])
    if not call.callee.name.startswith(("operator.", "dict.", "set.")):  # a cached function
        return bool(view(call).tracers)
    return issubclass(type(call.args[0]), dict | set | frozenset) and holds_tracer(args[1])


def _repeats_sequence(call: Call[Jit]) -> bool:
    return any(type(value) in (list, tuple) for value in call.args) and _any_is_traced(call)


def _conversions(call: Call[Jit]) -> list[str]:
    """The format types, or whole specifications, that are applied to tracers."""
    args, kwargs, _ = view(call)
    if call.callee.name == "format":
        return [args[1]] if len(args) > 1 and args[1] and type(args[0]) is TracedValue else []
    if type(args[0]) is not str or not view(call).tracers:
        return []
    if call.name == "mod":
        values = args[1] if type(args[1]) is tuple else (args[1],)
        fields = args[0].replace("%%", "").split("%")[1:]
        kinds = (field.lstrip("#0123456789-+ .*hlL")[:1] for field in fields)
        pairs = zip(kinds, values, strict=False)
        return [
            f"%{kind}" for kind, value in pairs if type(value) is TracedValue and kind not in "sra"
        ]
    try:
        parts = [part[1:] for part in string.Formatter().parse(args[0]) if part[1] is not None]
    except own(ValueError):  # the call itself will say so
        return []
    given = {**{str(number): value for number, value in enumerate(args[1:])}, **kwargs}
    return [
        spec
        for number, (name, spec, conversion) in enumerate(parts)
        if spec and not conversion and type(given.get(name or str(number))) is TracedValue
    ]


def _reaches_tracer(call: Call[Jit]) -> bool:
    """Also inside dicts, which a view does not look into."""
    jit = call.model
    pending = list(jit.host.contents(call.args))
    for value in islice(pending, _MAX_PARTS):
        if jit.tracers.of(value) or any(jit.steps.heap.within(value)):
            return True
        pending += parts_of(value)
    return bool(view(call).tracers)


def _lacks_attribute(call: Call[Jit]) -> bool:
    name = call.args[1]
    is_lacking = len(call.args) == 2 and type(name) is str and call.model.lacks(name)
    return is_lacking and _first_is_traced(call)


UNTRACEABLE_ARGUMENT = Rule(
    name="untraceable-argument",
    reason=reasons.UnsupportedOperationBreak,
    on="",
    message="the argument {callee}, which jax.jit cannot trace",
    help="name the argument in `static_argnames`, or make the value a static field of its pytree",
    changes=RECOMPILES,
    **static_example("mode", 'return x.sum() if mode == "sum" else x.mean()', '"sum"'),
)
UNTRACEABLE_RESULT = Rule(
    name="untraceable-result",
    reason=reasons.UnsupportedOperationBreak,
    on="",
    message="{callee}, which a jitted function cannot return",
    help="return only pytrees of arrays and numbers, and add the rest outside the function",
    before='return {"name": "total", "value": x.sum()}',
    after="def f(x):\n    return x.sum()\n\n"
    'def main(x):\n    return {"name": "total", "value": f(x)}',
)

FAILED_TYPE_CHECK = Rule(
    name="type-check-on-tracer",
    reason=reasons.UnsupportedOperationBreak,
    on="",
    message="this check fails under jax.jit, which passes a tracer in place of the value",
    help=f"{MAKE_STATIC}, or check in the caller",
    changes=RECOMPILES,
    **static_example("power", "assert isinstance(power, int)\n    return x**power", "2"),
)

RULES = (
    FAILED_TYPE_CHECK,
    Rule(
        name="branch-on-argument",
        reason=reasons.DataDependencyControlFlowBreak,
        on=_TRUTH,
        when=_is_scalar_argument,
        message="branch depends on `{source}`, a Python number that jax.jit traces",
        help=f"{MAKE_STATIC}, or select with `jnp.where`",
        changes=RECOMPILES,
        **static_example("training", "return x * 0.9 if training else x", "True"),
    ),
    Rule(
        name="assert-on-array",
        reason=reasons.DataDependencyControlFlowBreak,
        on=_TRUTH,
        when=lambda call: _first_is_traced(call) and syntax.guards_an_error(call.frame),
        message="a check depends on the values in `{source}`",
        help="check on the host through `jax.debug.callback`, or use `checkify`",
        changes="the error comes when the compiled code runs",
        before="assert jnp.isfinite(x).all()\nreturn x * 2",
        after="def check(finite):\n    assert finite\n\n"
        "def f(x):\n    jax.debug.callback(check, jnp.isfinite(x).all())\n    return x * 2",
    ),
    Rule(
        name="loop-on-array",
        reason=reasons.DataDependencyControlFlowBreak,
        on=_TRUTH,
        when=lambda call: _first_is_traced(call) and syntax.decides_a_loop(call.frame),
        message="whether the loop goes on depends on the values in `{source}`",
        help="write the loop with `lax.while_loop`",
        changes="it cannot be differentiated in reverse mode",
        before="while x.max() > 1:\n    x = x / 2\nreturn x",
        after="return lax.while_loop(lambda x: x.max() > 1, lambda x: x / 2, x)",
    ),
    Rule(
        name="branch-on-array",
        reason=reasons.DataDependencyControlFlowBreak,
        on=_TRUTH,
        when=_first_is_traced,
        message="branch depends on the values in `{source}`",
        help="select with `jnp.where`, or branch with `lax.cond`",
        changes="both sides are traced, and must give the same shapes",
        before="return x / 2 if x.max() > 1 else x",
        after="return jnp.where(x.max() > 1, x / 2, x)",
    ),
    Rule(
        name="comparison-in-python",
        reason=reasons.DataDependencyControlFlowBreak,
        on="min max sorted any all list.sort _bisect.* _heapq.* "
        + under("operator", "contains eq ne lt le gt ge")
        + " "
        + under("list tuple", "index count remove"),
        when=_compares_tracers,
        message="`{source}` compares traced values, and branches on the outcome",
        help="use `jnp.minimum`, `jnp.maximum`, `jnp.sort`, `jnp.isin` or their like",
        before="return x * min(1.0, 1 / x.max())",
        after="return x * jnp.minimum(1.0, 1 / x.max())",
    ),
    Rule(
        name="array-to-python",
        reason=reasons.DataDependencyOperationBreak,
        on="int float complex "
        + under("jax.Array numpy.ndarray numpy.generic", "item tolist tobytes"),
        when=_first_is_traced,
        message="`{source}` needs a Python value, but jax.jit has only a tracer",
        help="keep it as an array, with `astype` to convert it, and read it outside the function",
        before="return x / float(x.max())",
        after="return x / x.max().astype(float)",
    ),
    Rule(
        name="math-on-array",
        reason=reasons.DataDependencyOperationBreak,
        on="math.* cmath.*",
        when=lambda call: call.name != "prod" and bool(view(call).tracers),
        message="`{callee}` needs a Python number, but jax.jit has only a tracer",
        help="use the function of the same name in `jax.numpy`",
        changes="it is computed in the array's precision",
        before="return x / math.sqrt(x.sum())",
        after="return x / jnp.sqrt(x.sum())",
    ),
    Rule(
        name="array-as-index",
        reason=reasons.DataDependencyOperationBreak,
        on=f"range hex oct bin chr enumerate round list.pop list.insert {_SUBSCRIPTS} "
        + under("operator", "index mul imul")
        + " random.Random.randint random.Random.randrange time.sleep _struct.pack "
        + under("str", "zfill ljust rjust center split")
        + " "
        + under("itertools", "combinations permutations"),
        when=_is_used_as_index,
        message="`{source}` needs a Python integer, but jax.jit has only a tracer",
        help=f"loop with `lax.fori_loop`, index an array and not a list, or {MAKE_STATIC}",
        before="for _ in range(x.argmax()):\n    x = jnp.tanh(x)\nreturn x",
        after="return lax.fori_loop(0, x.argmax(), lambda _, x: jnp.tanh(x), x)",
    ),
    Rule(
        name="format-as-integer",
        reason=reasons.UnsupportedOperationBreak,
        on="operator.mod",
        when=lambda call: any(kind[1:] in "diuxXoc" for kind in _conversions(call)),
        message="`{source}` formats a tracer as an integer",
        help="print with `jax.debug.print`",
        changes="the output comes when the compiled code runs",
        before='print("best %d" % x.argmax())\nreturn x',
        after='jax.debug.print("best {}", x.argmax())\nreturn x',
    ),
    Rule(
        name="format-array",
        reason=reasons.DataDependencyOperationBreak,
        on="format str.format operator.mod",
        when=_conversions,
        message="`{source}` formats the value of a tracer",
        help="print with `jax.debug.print`, which takes the same format",
        changes="the output comes when the compiled code runs",
        before='print(f"mean {x.mean():.3f}")\nreturn x',
        after='jax.debug.print("mean {:.3f}", x.mean())\nreturn x',
    ),
    Rule(
        name="tracer-as-key",
        reason=reasons.UnsupportedOperationBreak,
        on=f"hash operator.contains set.add {_SUBSCRIPTS} {under('dict', 'get pop setdefault')}"
        " set frozenset functools._lru_cache_wrapper.*",
        when=_is_hashed,
        message="`{source}` uses a tracer as a key, and tracers have no hash",
        help=MAKE_STATIC,
        changes=RECOMPILES,
        **static_example("level", "return x * {0: 8, 1: 16}[level]", "1"),
    ),
    Rule(
        name="tracer-as-count",
        reason=reasons.UnsupportedOperationBreak,
        on="operator.mul operator.imul itertools.islice itertools.repeat",
        when=lambda call: (
            _repeats_sequence(call)
            if call.callee.module == "operator"
            else any(type(value) is TracedValue for value in view(call).args[1:])
        ),
        message="`{source}` makes as many items as a tracer says",
        help=MAKE_STATIC,
        changes=RECOMPILES,
        **static_example("copies", "return jnp.stack([x] * copies)", "2"),
    ),
    Rule(
        name="not-on-tracers",
        reason=reasons.UnsupportedOperationBreak,
        on="getattr",
        when=_lacks_attribute,
        message="`{source}` exists only on concrete values, and jax.jit has a tracer",
        help="use it outside the function, on the result",
        before="return (x @ x).block_until_ready()",
        after="def f(x):\n    return x @ x\n\ndef main(x):\n    return f(x).block_until_ready()",
    ),
    Rule(
        name="serialised-array",
        reason=reasons.UnsupportedOperationBreak,
        on="""
            json.dumps json.dump _pickle.dumps _pickle.dump random.Random.seed statistics.*
            datetime.timedelta decimal.Decimal fractions.Fraction.__new__ bytes memoryview
            _hashlib.*
        """,
        when=_reaches_tracer,
        message="`{callee}` needs Python values, but jax.jit has only tracers",
        help="return the values and use them outside, or pass them to `jax.debug.callback`",
        before="def f(x, step):\n    print(json.dumps([step]))\n    return x\n\n"
        "def main(x):\n    return f(x, 3)",
        after="def f(x):\n    return x\n\n"
        "def main(x):\n    print(json.dumps([3]))\n    return f(x)",
    ),
    UNTRACEABLE_ARGUMENT,
    UNTRACEABLE_RESULT,
)
