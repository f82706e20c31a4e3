"""Uses of builtins and containers that only older releases break on. The table says which."""

from __future__ import annotations

from collections import ChainMap, OrderedDict, defaultdict
from collections.abc import Callable
from enum import EnumType, Flag
from functools import partial
from types import FunctionType

from sot.errors.reasons import BuiltinFunctionBreak
from sot.libraries.adapter import module_of
from sot.simulator import Keywords
from sot.simulator.kinds import SCALARS, is_class
from sot.targets.dynamo import values
from sot.targets.events import Call
from sot.targets.identities import is_exactly, is_instance
from sot.targets.rule import Rule, Screen

_KEYS = type({0: 0}.keys())


def _rule(name: str, what: str, instead: str) -> Callable[..., Rule]:
    return partial(
        Rule,
        name=name,
        reason=BuiltinFunctionBreak,
        message=f"this release of torch.compile cannot trace {what}",
        help=f"use a later release of PyTorch, or {instead}",
    )


def _on(cls: type) -> Screen:
    def screen(model: object, args: list[object], kwargs: Keywords) -> bool:
        return bool(args) and issubclass(type(args[0]), cls)

    return screen


def _is_own_dict(call: Call) -> bool:
    """Dynamo has long had a model of the outputs of Hugging Face."""
    mapping = call.args[0]
    return not (
        is_exactly(mapping, dict, OrderedDict, defaultdict)
        or is_instance(mapping, "transformers", "ModelOutput")
        or is_instance(mapping, "diffusers", "BaseOutput")
    )


def _lacks_key(call: Call) -> bool:
    mapping, key = call.args[:2]
    return id(type(key)) in SCALARS and not dict.__contains__(mapping, key)


def _calls_missing_hook(call: Call) -> bool:
    hook = call.frame.machine.kind(type(call.args[0])).lookup("__missing__")
    return callable(hook) and not issubclass(type(call.args[0]), defaultdict) and _lacks_key(call)


def _has_python_key(call: Call) -> bool:
    key = call.keyword("key")
    given = key.args[0] if type(key) is partial and key.args else key  # as the simulator passes it
    return type(given) is FunctionType


def _is_plain_object(call: Call) -> bool:
    subject = call.argument(0)
    is_builtin = module_of(type(subject)) in ("builtins", "collections")
    return not (is_builtin or is_class(subject) or call.is_array(subject))


_FIELDS = "class Fields(dict):\n    pass\n\nfields = Fields()\n\n"
_STAGES = 'Stage = enum.{}("Stage", "SCALE SHIFT")\n\ndef f(x):\n    '
_OPTIONS = "class Options:\n    scale = 2\n\noptions = Options()\n\ndef f(x):\n    "

# A rule that is also on a special method has the simulator leave that to its operator.
RULES = (
    _rule("set-on-class", "an assignment to a class", "keep the state in an instance or a dict")(
        on="setattr",
        screen=_on(type),
        before="class Stats:\n    calls = 0\n\ndef f(x):\n    Stats.calls += 1\n    return x * 2",
        after='stats = {"calls": 0}\n\ndef f(x):\n    stats["calls"] += 1\n    return x * 2',
    ),
    _rule("store-in-dict-subclass", "a store into a subclass of `dict`", "use a plain dict")(
        on="operator.setitem",
        screen=_on(dict),
        when=_is_own_dict,
        before=_FIELDS + 'def f(x):\n    fields["y"] = x * 2\n    return x * 2',
        after='fields = {}\n\ndef f(x):\n    fields["y"] = x * 2\n    return x * 2',
    ),
    _rule("missing-key-hook", "the `__missing__` of a dict", "use `get` with a default")(
        on="operator.getitem collections.Counter.__missing__",
        screen=_on(dict),
        when=_calls_missing_hook,
        before='counts = collections.Counter()\n\ndef f(x):\n    return x + counts["a"]',
        after='counts = {}\n\ndef f(x):\n    return x + counts.get("a", 0)',
    ),
    _rule("number-by-default", "a `defaultdict` of numbers", "use `get` with a default")(
        on="collections.defaultdict",
        when=lambda call: call.argument(0) is int or call.argument(0) is float,
        before='return x + collections.defaultdict(int)["a"]',
        after='return x + {}.get("a", 0)',
    ),
    _rule("chain-map", "a look-up in a `ChainMap`", "merge the dicts with `{**a, **b}`")(
        on="operator.getitem collections.ChainMap.__getitem__",
        screen=_on(ChainMap),
        before='options = collections.ChainMap({"a": 2})\n\ndef f(x):\n    return x * options["a"]',
        after='options = {"a": 2}\n\ndef f(x):\n    return x * options["a"]',
    ),
    _rule("dict-union", "`|` on dicts", "write `{**a, **b}`")(
        on="operator.or_ operator.ior",
        screen=_on(dict),
        before='return ({"a": x} | {"b": 2})["a"] * 2',
        after='return {**{"a": x}, **{"b": 2}}["a"] * 2',
    ),
    _rule("difference-of-keys", "`-` on the keys of a dict", "write a comprehension")(
        on="operator.sub",
        screen=_on(_KEYS),
        before='return x * len({"a": 1}.keys() - {"b"})',
        after='return x * len([key for key in {"a": 1} if key != "b"])',
    ),
    _rule("delete-from-list", "`del` on a list", "use `pop`, or take a slice")(
        on="operator.delitem",
        screen=_on(list),
        before="parts = [x, -x]\ndel parts[0]\nreturn parts[0]",
        after="parts = [x, -x]\nparts.pop(0)\nreturn parts[0]",
    ),
    _rule("flag-membership", "`in` on an `enum.Flag`", "compare with `is`, or pass a bool")(
        on="operator.contains enum.Flag.__contains__",
        screen=_on(Flag),
        before=_STAGES.format("Flag") + "return x * (Stage.SCALE in Stage.SCALE)",
        after=_STAGES.format("Flag") + "return x * (Stage.SCALE is Stage.SCALE)",
    ),
    _rule("loop-over-enum", "a loop over an `Enum`", "make a tuple of its members beforehand")(
        on="iter list tuple enum.EnumType.__iter__",
        screen=_on(EnumType),
        enters=True,
        before=_STAGES.format("Enum")
        + "for stage in Stage:\n        x = x * stage.value\n    return x",
        after=_STAGES.format("Enum").replace("\n\n", "\nSTAGES = tuple(Stage)\n\n")
        + "for stage in STAGES:\n        x = x * stage.value\n    return x",
    ),
    _rule("union-of-classes", "`|` on classes", "write a tuple of them")(
        on="operator.or_",
        screen=_on(type),
        before="return x * isinstance(len(x), int | float)",
        after="return x * isinstance(len(x), (int, float))",
    ),
    _rule("copy-of-object", "`copy.copy` on an object", "make a new one")(
        on="copy.copy",
        when=_is_plain_object,
        before=_OPTIONS + "return x * copy.copy(options).scale",
        after=_OPTIONS + "return x * Options().scale",
    ),
    _rule("next-with-default", "`next` with a default", "make a list, and test its length")(
        on="next",
        when=lambda call: len(call.args) == 2,
        before="return x * next(iter([2]), 1)",
        after="found = [2]\nreturn x * (found[0] if found else 1)",
    ),
    _rule(
        "min-or-max-with-key",
        "`{callee}` with a `key` written in Python",
        "take an end of `sorted`",
    )(
        on="min max",
        screen=values.has_keywords,
        when=_has_python_key,
        before="return x * max(x.shape, key=lambda side: -side)",
        after="return x * sorted(x.shape, key=lambda side: -side)[-1]",
    ),
    _rule("product-with-repeat", "`product` with `repeat`", "pass the iterable several times")(
        on="itertools.product",
        screen=values.has_keywords,
        before="return x * len(list(itertools.product([1, 2], repeat=2)))",
        after="return x * len(list(itertools.product([1, 2], [1, 2])))",
    ),
)
