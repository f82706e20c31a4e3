"""From the reads of a run to a function that checks them, and to facts in the user's words.

The check is generated Python, one function for each object with attributes. Layers that were
read alike share their source, so a deep model compiles no more than a shallow one.
"""

from __future__ import annotations

import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Container, Hashable
from enum import Enum
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from sot.arrays.adapter import adapters_in_use
from sot.decode import NULL
from sot.simulator.frame import cell_contents
from sot.targets.recompiling import Cause, Fact, Origin
from sot.tracing.guards import reads
from sot.tracing.guards.names import Signature
from sot.tracing.guards.reads import ABSENT_LEAF, Leaf, Node, Read
from sot.tracing.guards.run import GuardedRun

Check = Callable[[Any, tuple[Any, ...], dict[str, Any]], bool]

# Models keep their parts in these, and users write them as attributes.
_REGISTRIES = ("_modules", "_sub_layers", "_parameters", "_buffers")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")


class Named(str):
    """Describes an object in a message; unlike a text value, it is shown with no quotes."""


def _loosened(signature: tuple[Any, ...], free: tuple[int, ...]) -> tuple[Any, ...]:
    shape = [min(size, 2) if axis in free else size for axis, size in enumerate(signature[0])]
    return (shape, *signature[1:])


_HELPERS = {
    "NULL": NULL, "OrderedDict": OrderedDict, "FunctionType": FunctionType,
    "slot_of": reads.slot_of, "class_attribute": reads.class_attribute,
    "cell_contents": cell_contents, "loosened": _loosened, "attribute": object.__getattribute__,
}  # fmt: skip


@lru_cache(maxsize=1024)
def _compile(source: str) -> Callable[..., Any]:
    namespace: dict[str, Any] = {**_HELPERS}
    exec(compile(source, "<sot guard>", "exec"), namespace)
    factory: Callable[..., Any] = namespace["make"]
    return factory


class _Function:
    """The text of one checking function, and the values that it compares with."""

    def __init__(self, parameters: str) -> None:
        self.parameters = parameters
        self.lines: list[str] = []
        self.constants: list[Any] = []

    def constant(self, value: Any) -> str:
        self.constants.append(value)
        return f"c[{len(self.constants) - 1}]"

    def variable(self, expression: str) -> str:
        if expression.isidentifier():
            return expression
        self.lines.append(f"v{len(self.lines)} = {expression}")
        return f"v{len(self.lines) - 1}"

    def fail_if(self, condition: str) -> None:
        self.lines.append(f"if {condition}: return False")

    def build(self) -> Any:
        body = "\n  ".join([*self.lines, "return True"])
        source = f"def make(c):\n def check({self.parameters}):\n  {body}\n return check"
        return _compile(source)(tuple(self.constants))


class _Path(NamedTuple):
    root: Hashable
    text: str
    origin: Origin
    site: tuple[CodeType, int] | None
    compiled: bool

    def step(self, text: str, read: Read | None, origin: Origin | None = None) -> _Path:
        if read is None or read[1] is None:
            return _Path(self.root, text, origin or self.origin, self.site, self.compiled)
        return _Path(self.root, text, origin or self.origin, (read[1], read[2]), read[3])


class Guard:
    """`facts` is all that the run depended on. `check` tests those that are not `loose`."""

    def __init__(self, run: GuardedRun, signature: Signature, loose: Container[Hashable]) -> None:
        assert run.reads is not None
        self.facts: dict[Hashable, Fact] = {}
        self._loose = loose
        self._models = tuple(a.model_type for a in adapters_in_use() if a.model_type)
        self._numbers: dict[Node, int] = {}
        edges = [*run.roots]
        for node in run.reads.nodes.values():
            edges += filter(None, (*node.items.values(), *node.parts.values()))
        self._ways_in = Counter(edge[0] for edge in edges if type(edge[0]) is Node)

        out = _Function("function, args, kwargs")
        out.lines.append("seen = {}")
        self._inputs(out, run, signature)
        for adapter, modes in run.modes:
            if modes:
                out.fail_if(f"{out.constant(adapter.modes)}() != {out.constant(modes)}")
            for name, mode in zip(adapter.mode_names, modes, strict=True):
                self._fact(_Path("mode", name, "mode", signature.start, True), "mode", mode)
        for reference, name, node in list(run.reads.roots.values()):
            root = reference()
            if root is not None and node not in self._numbers and (node.items or node.parts):
                self._root(out, reference, name, node, signature)
        self.check: Check = out.build()

    def _inputs(self, out: _Function, run: GuardedRun, signature: Signature) -> None:
        function, args, kwargs = (read[0] for read in run.roots)
        assert type(args) is Node and type(kwargs) is Node
        start = _Path("call", "the arguments", "argument", signature.start, True)
        out.fail_if(f"len(args) != {args.length}")
        out.fail_if(f"[*kwargs] != {out.constant(kwargs.keys)}" if kwargs.length else "kwargs")
        self._fact(start, "length", Named(signature.spell(args.length or 0, kwargs.keys or [])))
        for variable, node in (("args", args), ("kwargs", kwargs)):
            for key, read in node.items.items():
                name, site, used = signature.parameter(key)
                if read is not None and used:
                    path = _Path("call", name, "argument", site, True)
                    self._value(out, f"{variable}[{key!r}]", read[0], path)
        self._value(out, "function", function, start._replace(root="function", text="self"))

    def _root(self, out: _Function, reference: Any, name: Any, node: Node, at: Signature) -> None:
        root = reference()
        if isinstance(root, type):
            text = root.__name__
        else:
            text = "" if name == at.module or not name else name.rpartition(".")[2]
        path = _Path(name or id(root), text, "global", at.start, True)
        inner = _Function("v, seen")
        self._numbers[node] = -1
        self._contents(inner, "v", node, path)
        # Whatever has died since was the run's own.
        check = f"{out.constant(inner.build())}(root, seen)"
        out.fail_if(f"(root := {out.constant(reference)}()) is not None and not {check}")

    def _fact(
        self, path: _Path, cause: Cause, value: Any, suffix: str = "", declared: bool = False
    ) -> bool:
        """Note a fact, and say whether to check it."""
        key = path.root, path.text + suffix
        self.facts[key] = Fact(
            key[1], cause, value, path.origin, path.site, path.compiled, declared
        )
        return key not in self._loose

    def _value(self, out: _Function, expression: str, found: Node | Leaf, path: _Path) -> None:
        if type(found) is not Node:
            self._leaf(out, expression, *found, path)  # type: ignore[misc, call-arg]
            return
        if found in self._numbers:
            if self._numbers[found] >= 0 and (found.items or found.parts):
                out.fail_if(f"{expression} is not seen.get({out.constant(self._numbers[found])})")
            return
        cls = found.cls()
        label = f"a {cls.__name__ if cls else 'local class'}"
        if found.code is not None:
            label = f"{found.code.co_qualname} (line {found.code.co_firstlineno})"
        if not self._fact(path, "object", Named(label)):
            return
        if cls is not None and issubclass(cls, self._models):
            path = path.step(path.text, None, "model")
        if "__dict__" in found.parts:
            inner = _Function("v, seen")
            self._node(inner, "v", found, path)
            out.fail_if(f"not {out.constant(inner.build())}({expression}, seen)")
        else:
            self._node(out, out.variable(expression), found, path)

    def _node(self, out: _Function, variable: str, node: Node, path: _Path) -> None:
        self._numbers[node] = number = len(self._numbers)
        if self._ways_in[node] > 1:
            out.lines.append(f"seen[{out.constant(number)}] = {variable}")
        if node.code is not None:
            code = out.constant(node.code)
            out.fail_if(
                f"type({variable}) is not FunctionType or {variable}.__code__ is not {code}"
            )
        else:
            out.fail_if(f"type({variable}) is not {_class(out, node.cls)}")
        if node.test is not None:
            out.fail_if(f"not {out.constant(node.test)}({variable})")
        self._contents(out, variable, node, path)

    def _contents(self, out: _Function, variable: str, node: Node, path: _Path) -> None:
        for part, read in node.parts.items():
            if read is not None:
                self._part(out, variable, node, part, read, path)
        base = node.container.__name__ if node.container else ""
        exact = node.cls() is node.container
        if node.length is not None:
            sized = path.step(f"len({path.text})", node.size_read)
            if not self._fact(sized, "length", node.length):
                return
            length = f"len({variable})" if exact else f"{base}.__len__({variable})"
            out.fail_if(f"{length} != {node.length}")
            keys = Named(", ".join(map(repr, node.keys or ())))
            if node.keys and self._fact(
                sized.step(f"the keys of {path.text}", None), "object", keys
            ):
                out.fail_if(f"[*dict.keys({variable})] != {out.constant(node.keys)}")
        for key, read in node.items.items():
            if read is not None:
                self._item(out, variable, node, key, read, path)

    def _part(
        self, out: _Function, variable: str, node: Node, part: Any, read: Read, path: _Path
    ) -> None:
        found = read[0]
        if part in ("__dict__", "__globals__") and type(found) is Node:
            if found not in self._numbers:
                cls: Any = node.cls()
                plain = cls is not None and cls.__getattribute__ is object.__getattribute__
                namespace = f"{variable}.{part}" if plain else f"attribute({variable}, {part!r})"
                namespace = out.variable(namespace)
                self._numbers[found] = number = len(self._numbers)
                if self._ways_in[found] > 1:
                    out.lines.append(f"seen[{out.constant(number)}] = {namespace}")
                self._contents(out, namespace, found, path.step(f"{path.text}.", None))
        elif type(part) is int:
            contents = found.parts.get("cell_contents") if type(found) is Node else None
            if contents is not None and node.code is not None:
                name = node.code.co_freevars[part]
                origin: Origin = "closure" if path.origin == "argument" else path.origin
                path = path._replace(root=(path.root, path.text)).step(name, contents, origin)
                self._value(
                    out, f"cell_contents({variable}.__closure__[{part}])", contents[0], path
                )
        elif part in ("__self__", "__func__"):
            path = path if part == "__self__" else path._replace(root=(path.root, part))
            self._value(out, f"{variable}.{part}", found, path)
        else:
            path = path.step(f"{path.text}.{part}", read)
            self._value(out, f"slot_of({variable}, {part!r})", found, path)

    def _item(
        self, out: _Function, variable: str, node: Node, key: Any, read: Read, path: _Path
    ) -> None:
        literal = repr(key) if type(key) in (str, int) else out.constant(key)
        exact = node.cls() is node.container
        text = path.text
        origin: Origin | None = None
        registry = next((name for name in _REGISTRIES if text.endswith(f".{name}")), None)
        if registry is not None and path.origin == "model":
            path = path._replace(root=(path.root, registry)) if read[0] is ABSENT_LEAF else path
            text = text.removesuffix(registry)
            origin = "weight" if registry in _REGISTRIES[2:] else None
        if node.container is None:
            expression, text = f"class_attribute({variable}, {literal})", f"{text}."
        elif node.container is not dict:
            base = node.container.__name__
            expression = f"{variable}[{key}]" if exact else f"{base}.__getitem__({variable}, {key})"
        elif exact and read[0] is not ABSENT_LEAF:
            expression = f"{variable}[{literal}]"
        else:
            expression = f"dict.get({variable}, {literal}, NULL)"
        if read[0] is ABSENT_LEAF and text.endswith(".") and registry is None:
            path = path._replace(root=(path.root, "own"))  # the attribute may be found elsewhere
        path = path.step(_spell(text, key), read, origin)
        if read[0] is ABSENT_LEAF and exact and node.container is dict:
            if self._fact(path, "object", Named("missing")):
                out.fail_if(f"{literal} in {variable}")
        else:
            self._value(out, expression, read[0], path)

    def _leaf(self, out: _Function, expression: str, tag: int, payload: Any, path: _Path) -> None:
        if tag == reads.VALUE:
            exact = self._fact(path, "value", payload)
            if payload is None or type(payload) is bool:
                out.fail_if(f"{expression} is not {payload}" if exact else "False")
                return
            condition = f"type(v_ := {expression}) is not {out.constant(type(payload))}"
            out.fail_if(f"{condition} or v_ != {out.constant(payload)}" if exact else condition)
        elif tag == reads.ARRAY:
            self._array(out, expression, payload, path)
        elif tag == reads.EMPTY:
            self._fact(path.step(f"len({path.text})", None), "length", 0)
            if self._fact(path, "object", Named("a OrderedDict")):
                out.fail_if(f"type(v_ := {expression}) is not OrderedDict or v_")
        elif tag == reads.ABSENT:
            if self._fact(path, "object", Named("missing")):
                out.fail_if(f"{expression} is not NULL")
        elif tag == reads.SAME:
            if self._fact(path, "object", Named(_name_of(payload()))):
                out.fail_if(f"{expression} is not {out.constant(payload)}()")
        elif self._fact(path, "object", Named(f"a {_name_of(payload())}")):
            out.fail_if(f"type({expression}) is not {out.constant(payload)}()")

    def _array(self, out: _Function, expression: str, payload: Any, path: _Path) -> None:
        cls, adapter, signature, declared = payload
        if not self._fact(path, "object", Named(f"a {_name_of(cls())}")):
            return
        shape = signature[0] or ()
        if adapter.parameter_type and cls() and issubclass(cls(), adapter.parameter_type):
            path = path.step(path.text, None, "weight")
        checked = [self._fact(path, "layout", len(shape), ".ndim")]
        for name, trait in zip(adapter.signature_names[1:], signature[1:], strict=True):
            checked.append(self._fact(path, "layout", trait, f".{name}"))
        sizes = [
            self._fact(path, "size", size, f".shape[{axis}]", axis in declared)
            for axis, size in enumerate(shape)
        ]
        condition = f"type(v_ := {expression}) is not {out.constant(cls)}()"
        found = f"{out.constant(adapter.signature)}(v_)"
        if not all(sizes):
            free = tuple(axis for axis, exact in enumerate(sizes) if not exact)
            found, signature = f"loosened({found}, {free})", _loosened(signature, free)
        out.fail_if(
            f"{condition} or {found} != {out.constant(signature)}" if all(checked) else condition
        )


def _class(out: _Function, reference: Any) -> str:
    cls = reference()
    return (
        cls.__name__
        if cls is dict or cls is list or cls is tuple
        else f"{out.constant(reference)}()"
    )


def _name_of(value: Any) -> str:
    if value is None:
        return "something since freed"
    name: str = value._name_ if issubclass(type(value), Enum) else value.__name__
    return name


def _spell(text: str, key: Any) -> str:
    """The item `key` of `text`; after a final dot, its attribute."""
    if text.endswith(".") and type(key) is str:
        if _IDENTIFIER.fullmatch(key):
            return text.lstrip(".") + key
        return f"{text[:-1]}[{key if key.isdigit() else repr(key)}]"
    return f"{text}[{key!r}]"
