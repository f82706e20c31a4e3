"""Things done to Python's own objects that Dynamo's models of them leave out."""

from __future__ import annotations

import gc
import sys
from itertools import islice
from types import FunctionType, GeneratorType, MappingProxyType
from typing import TYPE_CHECKING, Any

from sot.errors.reasons import BuiltinFunctionBreak, UnsupportedOperationBreak
from sot.libraries.adapter import library_of
from sot.libraries.callees import Callee
from sot.simulator import Frame, Keywords
from sot.simulator.kinds import is_class, namespace_of
from sot.targets.dynamo import values
from sot.targets.events import Call
from sot.targets.identities import own_attributes
from sot.targets.model import CompilerModel
from sot.targets.rule import Rule, under

if TYPE_CHECKING:
    from sot.targets.dynamo.model import Dynamo

_SAMPLE = 16
"""How many items of a set are looked at, since each `add` to it asks again."""


def _outermost(frame: Frame) -> Frame:
    own = (caller for caller in frame.callers() if library_of(caller.code.co_filename) is None)
    return [frame, *own][-1]


def _on_exception(model: CompilerModel, args: list[Any], kwargs: Keywords) -> bool:
    return bool(args) and issubclass(type(args[0]), BaseException)


def _sets_special(model: CompilerModel, args: list[Any], kwargs: Keywords) -> bool:
    if len(args) != 3 or type(args[1]) is not str:
        return False
    return type(args[0]) is FunctionType or args[1] == "__class__"


def _is_given_function(call: Call) -> bool:
    """Not one that the traced code has defined, of which Dynamo keeps its own copy."""
    scope = call.args[0].__code__.co_qualname.rpartition("<locals>.")[0]
    return bool(_outermost(call.frame).code.co_qualname.startswith(scope))


def _is_from_the_user(callee: Callee) -> bool:
    """And is no function: so, a class or a callable object."""
    is_standard = callee.module.partition(".")[0] in sys.stdlib_module_names
    return not (callee.is_python or callee.adapter or is_standard)


def _has_optional_keys(call: Call) -> bool:
    return is_class(call.function) and bool(namespace_of(call.function).get("__optional_keys__"))


def _on_view(model: CompilerModel, args: list[Any], kwargs: Keywords) -> bool:
    return bool(args) and type(args[0]) is MappingProxyType


def _views_written_dict(call: Call[Dynamo]) -> bool:
    view, written = call.args[0], call.model.written_dicts
    is_stale = any(written.get(id(table)) == call.graph.cuts for table in gc.get_referents(view))
    return is_stale and id(view) not in call.model.made


def _on_set(model: CompilerModel, args: list[Any], kwargs: Keywords) -> bool:
    return bool(args) and type(args[0]) is set


def _is_given_set_of_tensors(call: Call) -> bool:
    """Given as a global, an argument or a free variable, or as an attribute of one."""
    if not any(call.library(item) == "torch" for item in islice(call.args[0], _SAMPLE)):
        return False
    top = _outermost(call.frame)
    outer = {*top.code.co_varnames[: top.program.named], *top.code.co_freevars}
    given = [value for name, value in top.variables().items() if name in outer]
    given += [dict.get(call.frame.globals, name) for name in call.frame.code.co_names]
    given += [value for owner in given for value in own_attributes(owner).values()]
    return id(call.args[0]) in map(id, given)


def _on_generator(model: CompilerModel, args: list[Any], kwargs: Keywords) -> bool:
    return bool(args) and type(args[0]) is GeneratorType


def _guards_against_recursion(call: Call) -> bool:
    """The `__repr__` of a dataclass does, by asking for the thread's id."""
    lookup = call.frame.machine.kind(type(call.args[0])).lookup
    if call.name == "str" and lookup("__str__") is not object.__str__:
        return False
    method = lookup("__repr__")
    is_wrapper = type(method) is FunctionType and "get_ident" in method.__code__.co_names
    return is_wrapper and call.is_written_call


_SKIP = "class Skip(Exception):\n    def __init__(self, reason):\n        "
_CATCHES = (
    "\n\ndef f(x):\n    try:\n        raise Skip('empty')\n    except Skip:\n        return x * 2"
)
_STATES = "class Cold:\n    scale = 1\n\nclass Warm:\n    scale = 2\n\nstate = Cold()\n\n"
_VIEW = "table = {}\nview = types.MappingProxyType(table)\n\ndef f(x):\n    table['scale'] = 2\n"
_CONFIG = "@dataclasses.dataclass\nclass Config:\n    depth: int = 2\n\ndef f(x):\n    "
_OPTIONS = "    scale: int\n\ndef f(x):\n    return x * Options(scale=2)['scale']"
_TIED = "weight = torch.ones(4)\n"

RULES = (
    Rule(
        name="exception-base-init",
        reason=UnsupportedOperationBreak,
        on=lambda callee: callee.module == "builtins" and callee.name.endswith(".__init__"),
        screen=_on_exception,
        when=lambda call: call.is_written_call and call.frame.code.co_name == "__init__",
        message="torch.compile cannot trace `{source}`, the `__init__` of a built-in exception",
        help="leave the call out: the arguments of the class become `args` without it",
        before=_SKIP + "super().__init__(reason)" + _CATCHES,
        after=_SKIP + "self.reason = reason" + _CATCHES,
    ),
    Rule(
        name="exception-keywords",
        reason=UnsupportedOperationBreak,
        on="ImportError ModuleNotFoundError AttributeError NameError",
        screen=values.has_keywords,
        message="torch.compile cannot make an exception with keywords, as `{source}` does",
        help="put them in the message",
        before='return x * len(ImportError("missing", name="fused").args)',
        after='return x * len(ImportError("missing: fused").args)',
    ),
    Rule(
        name="change-class",
        reason=UnsupportedOperationBreak,
        on="setattr",
        screen=_sets_special,
        when=lambda call: call.args[1] == "__class__",
        message="torch.compile cannot change an object's class as `{source}` does",
        help="keep the state in an attribute of a plain object",
        before=_STATES + "def f(x):\n    state.__class__ = Warm\n    return x * state.scale",
        after=_STATES + "def f(x):\n    state.scale = Warm.scale\n    return x * state.scale",
    ),
    Rule(
        name="set-on-function",
        reason=UnsupportedOperationBreak,
        on="setattr",
        screen=_sets_special,
        when=lambda call: type(call.args[0]) is FunctionType and _is_given_function(call),
        message="torch.compile cannot change a function as `{source}` does",
        help="keep the state in a dict, or in an attribute of a plain object",
        before="def count():\n    pass\n\ndef f(x):\n    count.calls = 1\n    return x * 2",
        after='count = {}\n\ndef f(x):\n    count["calls"] = 1\n    return x * 2',
    ),
    Rule(
        name="typed-dict-with-optional-keys",
        reason=UnsupportedOperationBreak,
        on=_is_from_the_user,
        when=_has_optional_keys,
        message="torch.compile cannot make a `TypedDict` that has optional keys",
        help="write a dict display, and annotate it with the class",
        before="class Options(typing.TypedDict, total=False):\n" + _OPTIONS,
        after="return x * {'scale': 2}['scale']",
    ),
    Rule(
        name="view-of-changed-dict",
        reason=UnsupportedOperationBreak,
        on="operator.getitem operator.contains " + under("mappingproxy", "get items keys values"),
        screen=_on_view,
        when=_views_written_dict,
        message="`{source}` reads a `MappingProxyType` of a dict that this graph has changed",
        help="read the dict itself",
        before=_VIEW + "    return x * view['scale']",
        after=_VIEW + "    return x * table['scale']",
    ),
    Rule(
        name="set-of-tensors",
        reason=UnsupportedOperationBreak,
        on="operator.contains len iter list " + under("set", "add discard remove update"),
        screen=_on_set,
        when=_is_given_set_of_tensors,
        message="torch.compile cannot be given the set of tensors in `{source}`",
        help="use a list or a tuple, and compare with `is`",
        before=_TIED + "tied = {weight}\n\ndef f(x):\n    return x * len(tied)",
        after=_TIED + "tied = [weight]\n\ndef f(x):\n    return x * len(tied)",
    ),
    Rule(
        name="math-on-generator",
        reason=UnsupportedOperationBreak,
        on="math.*",
        screen=_on_generator,
        message="torch.compile cannot give a generator to `{callee}`",
        help="use a list comprehension",
        before="return x * math.fsum(side - 1 for side in x.shape)",
        after="return x * math.fsum([side - 1 for side in x.shape])",
    ),
    Rule(
        name="dataclass-to-text",
        reason=BuiltinFunctionBreak,
        # Being on the wrappers has the simulator leave them to the builtins.
        on="str repr dataclasses._recursive_repr.<locals>.wrapper "
        "reprlib.recursive_repr.<locals>.decorating_function.<locals>.wrapper",
        when=_guards_against_recursion,
        enters=True,
        message="torch.compile cannot trace the generated `__repr__` that `{source}` calls",
        help="format the fields",
        before=_CONFIG + "return x * 2, repr(Config())",
        after=_CONFIG + 'return x * 2, f"Config(depth={Config().depth})"',
    ),
)
