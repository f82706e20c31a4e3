"""Builtins that Dynamo can only work out for constants, and objects that it cannot see through."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from enum import Enum
from types import CellType, ModuleType
from typing import TYPE_CHECKING
from weakref import ProxyTypes

from sot.errors.reasons import BuiltinFunctionBreak, UnsupportedOperationBreak
from sot.libraries.adapter import module_of
from sot.simulator import Frame, Keywords
from sot.simulator.frame import cell_contents
from sot.simulator.kinds import SCALARS, is_class
from sot.targets.events import Call
from sot.targets.model import CompilerModel
from sot.targets.rule import Rule

if TYPE_CHECKING:
    from sot.targets.dynamo.model import Dynamo

_DICTS = frozenset(map(id, (dict, OrderedDict, defaultdict)))
_SEQUENCES = (tuple, list, set, frozenset)
_CONSTANTS = (type, Enum, ModuleType, int, float, str)
_MAX_PARTS = 1000
_INHERITS = (
    "class Base:\n    {}def size(self):\n        return 3\n\n"
    "class Child(Base):\n    def scale(self, x):\n        return x * super().size{}\n\n"
    "child = Child()\n\ndef f(x):\n    return child.scale(x)"
)
_USES_STAGE = (
    "class Stage:\n    depth = 2\n\n    def __repr__(self):\n        return 'stage'\n\n"
    "stage = Stage()\n\ndef f(x):\n    "
)


def _parts(call: Call, value: object) -> Iterable[object] | None:
    """None for what is no container."""
    if id(type(value)) in _DICTS:
        return [part for item in dict.items(call.model.host.contents(value)) for part in item]
    base = next((base for base in _SEQUENCES if issubclass(type(value), base)), None)
    return base and base.__iter__(call.model.host.contents(value))


def objects_in(call: Call, values: Iterable[object]) -> list[object]:
    """The arrays and instances, at any depth, that keep `values` from being constants."""
    pending, found = list(values), []
    for value, _ in zip(pending, range(_MAX_PARTS), strict=False):
        cls = type(value)
        if id(cls) in SCALARS:
            continue
        if (parts := _parts(call, value)) is not None:
            pending += parts
        elif call.is_array(value) or issubclass(cls, BaseException):
            found.append(value)
        elif not (call.frame.machine.kind(cls).is_builtin or issubclass(cls, _CONSTANTS)):
            found += [] if module_of(cls).startswith("sot.") else [value]  # an unknown of `explain`
    return found


def _on_text(model: CompilerModel, args: list[object], kwargs: Keywords) -> bool:
    return len(args) == 2 and type(args[0]) is str and id(type(args[1])) not in SCALARS


def _on_object(model: CompilerModel, args: list[object], kwargs: Keywords) -> bool:
    return len(args) == 1 and id(type(args[0])) not in SCALARS


def _converts_object(call: Call) -> bool:
    if call.name == "str" and _parts(call, call.args[0]) is None:
        return False
    return bool(objects_in(call, call.args))


def _needs_the_value(call: Call) -> bool:
    """Dynamo can pass it on, store it, and test it as if it were the property itself."""
    return call.name not in ("truth", "isinstance", "append", "setattr")


def _is_proxy(value: object) -> bool:
    return issubclass(type(value), ProxyTypes)


def is_metaclass_call(frame: Frame) -> bool:
    """Whether it is the `__call__` of a metaclass, and hands on to that of `type`."""
    code = frame.code
    is_call = code.co_name == "__call__" and "super" in code.co_names and bool(frame.locals)
    owner = frame.locals[0] if is_call else None
    return is_class(cell_contents(owner) if type(owner) is CellType else owner)


def _is_called_by_eager_code(call: Call[Dynamo]) -> bool:
    parent = call.frame.parent
    is_eager = parent is not None and call.model.ledger(parent).lost_to is not None
    return is_eager and is_metaclass_call(call.frame)


_BUILT = (
    "class Checked(type):\n    def __call__(cls, y):\n        return super().__call__(y)\n\n"
    "class Scale(metaclass=Checked):\n    def __init__(self, y):\n        self.by = y.max(){}\n\n"
    "def f(x):\n    return x * Scale(x).by"
)
METACLASS_CALL = Rule(
    name="metaclass-call",
    reason=UnsupportedOperationBreak,
    on="object.__new__",  # the simulator makes the instance, with no call of `type.__call__`
    screen=lambda model, args, kwargs: args and type(args[0]) is not type,
    when=_is_called_by_eager_code,
    message="after another break, torch.compile starts on this `__call__` of a metaclass by "
    "itself, and cannot trace `{source}`",
    help="fix the break in or around the making of the object",
    before=_BUILT.format(".item()"),
    after=_BUILT.format(""),
)

ORDERED = Rule(
    name="order-objects",
    reason=BuiltinFunctionBreak,
    on="",
    message="torch.compile can order only constants, and `{source}` is given other objects",
    help="sort with a `key` that gives numbers or texts; for `min` and `max`, take an end of that",
    before=_USES_STAGE + "return x * sorted([(2, stage), (1, stage)])[0][0]",
    after=_USES_STAGE + "return x * sorted([(2, stage), (1, stage)], key=lambda p: p[0])[0][0]",
)

INHERITED_PROPERTY = Rule(
    name="property-through-super",
    reason=UnsupportedOperationBreak,
    on="",
    when=_needs_the_value,
    resumes=False,
    message="`{source}` uses a property that was read through `super()`, which torch.compile "
    "does not work out",
    help="move the base class's code to a method, and call that",
    before=_INHERITS.format("@property\n    ", ""),
    after=_INHERITS.format("", "()"),
)

RULES = (
    ORDERED,
    METACLASS_CALL,
    INHERITED_PROPERTY,
    Rule(
        name="object-in-template",
        reason=BuiltinFunctionBreak,
        on="operator.mod operator.imod str.format_map",
        screen=_on_text,
        when=lambda call: objects_in(call, call.args[1:]),
        message="torch.compile can fill in `{source}` only with constants",
        help="use an f-string",
        before=_USES_STAGE + 'return x * 2, "in %s" % stage',
        after=_USES_STAGE + 'return x * 2, f"in {stage}"',
    ),
    Rule(
        name="arrays-to-text",
        reason=BuiltinFunctionBreak,
        on="str repr",
        screen=_on_object,
        when=lambda call: any(map(call.is_array, objects_in(call, call.args))),
        message="`{source}` formats the array data in a container",
        help="use an f-string, which is formatted after the graph has run",
        before="return x * 2, repr([x])",
        after='return x * 2, f"{[x]}"',
    ),
    Rule(
        name="object-to-text",
        reason=BuiltinFunctionBreak,
        on="str hex oct bin chr",
        screen=_on_object,
        when=_converts_object,
        message="torch.compile can work out `{source}` only for constants",
        help="use an f-string, or pass the number itself",
        before=_USES_STAGE + "return x * 2, str([stage])",
        after=_USES_STAGE + 'return x * 2, f"{[stage]}"',
    ),
    Rule(
        name="weak-proxy",
        reason=UnsupportedOperationBreak,
        on="sot.watched setattr copy.copy copy.deepcopy",
        screen=lambda model, args, kwargs: args and _is_proxy(args[0]),
        when=lambda call: any(map(_is_proxy, [call.function, *call.args[:2]])),
        message="torch.compile cannot see through the `weakref.proxy` in `{source}`",
        help="use the object itself, or a `weakref.ref`",
        before=_USES_STAGE.replace("def f", "weak = weakref.proxy(stage)\n\ndef f")
        + "return x * weak.depth",
        after=_USES_STAGE.replace("def f", "weak = weakref.ref(stage)\n\ndef f")
        + "return x * weak().depth",
    ),
)
