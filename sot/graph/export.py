"""Segments as DOT, and as Python functions that compute the same again."""

from __future__ import annotations

import builtins
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from keyword import iskeyword
from typing import Any, NamedTuple

from sot.errors.exceptions import ExportError
from sot.graph.nodes import Graph, Op, Opaque, Segment, Value
from sot.graph.replay import Replays, where

_RUN = '''\
def run(op, /, *args, **kwargs):
    """The arrays that an op returns, or if it returns nothing, those that it changes."""
    result = op(*args, **kwargs)
    result = args[0] if result is None else result
    parts = result if isinstance(result, (tuple, list)) else [result]
    return [part for part in parts if hasattr(part, "shape") and hasattr(part, "dtype")]
'''
_JAX_TRANSFORMED = ("jax.jit", "jax.transformed")
_LITERALS = (bool, int, str, bytes, type(None), type(...))


class Exported(NamedTuple):
    source: str
    """A module that defines `segment`, and does not need `sot`."""
    function: Callable[..., tuple[Any, ...]]
    inputs: list[Value]
    """What its arguments stand for, in order of first use."""
    outputs: list[Value]
    """What it returns: the values that a later segment uses or that no op does, and then those
    that the traced function returns."""


def _segment(graph: Graph, index: int) -> Segment:
    count = len(graph.segments)
    if not -count <= index < count:
        raise ExportError(f"there is no segment {index}: the graph has {count}")
    if graph.truncated and index % count == count - 1:
        raise ExportError(f"segment {index} may lack ops, as the trace had more than max_ops")
    return graph.segments[index]


def _inputs(segment: Segment) -> list[Value]:
    made = {value for op in segment.ops for value in op.outputs}
    return [*dict.fromkeys(v for op in segment.ops for v in op.inputs if v not in made)]


def _described(value: Value) -> str:
    shape = "?" if value.shape is None else ", ".join(map(str, value.shape))
    return f"{str(value.dtype).rpartition('.')[2]}[{shape}]"


def to_dot(graph: Graph, index: int) -> str:
    """One segment, for Graphviz."""
    return "\n".join(_dot_lines(_segment(graph, index))) + "\n"


def _dot_lines(segment: Segment) -> Iterator[str]:
    def label(*lines: str) -> str:
        escaped = (
            line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines
        )
        return 'label="' + "\\n".join(escaped) + '"'

    nodes = {value: f"x{number}" for number, value in enumerate(_inputs(segment))}
    yield "digraph segment {"
    yield '  node [shape=box, fontname="monospace"];'
    for value, name in nodes.items():
        yield f"  {name} [shape=ellipse, {label(name, _described(value))}];"
    for number, op in enumerate(segment.ops):
        results = " ".join(map(_described, op.outputs))
        yield f"  op{number} [{label(op.name, results, where(op))}];"
        yield from (f"  {nodes[value]} -> op{number};" for value in op.inputs)
        nodes.update(dict.fromkeys(op.outputs, f"op{number}"))
    yield "}"


def to_python(graph: Graph, index: int) -> Exported:
    """One segment as a function of its input arrays. Python values are as they were traced."""
    _segment(graph, index)
    replays = Replays(graph)
    steps, inputs, outputs, gap = replays.of(index)
    writer = _Writer(inputs, replays.value)
    lines = ["def segment("]
    lines += [f"    {writer.names[value]},  # {_described(value)}" for value in inputs]
    lines += ["):", *(f"    {writer.statement(op)}  # {where(op)}" for op in steps)]
    if gap is not None:
        raise ExportError(
            f"cannot export segment {index}: {gap.what} at {where(gap)},"
            " and the graph does not have what that makes or changes"
        )
    lines.append(f"    return {writer.literal(tuple(outputs))}")
    imports = "".join(f"import {module}\n" for module in sorted(writer.modules))
    source = "\n\n".join(filter(None, [imports, _RUN, "\n".join(lines)])) + "\n"
    namespace: dict[str, Any] = {}
    exec(compile(source, f"<segment {index}>", "exec"), namespace)
    return Exported(source, namespace["segment"], inputs, outputs)


class _Writer:
    def __init__(self, inputs: list[Value], known_as: Callable[[Value], Value]) -> None:
        self._known_as = known_as
        self.names = {value: f"x{number}" for number, value in enumerate(inputs)}
        self.modules: set[str] = set()

    def statement(self, op: Op) -> str:
        name, is_update = op.name.rpartition(".")[2], op.name.startswith("jax.Array.at.")
        try:
            if op.name in _JAX_TRANSFORMED:
                raise ExportError("it calls a function that the graph does not keep")
            owner, function = self._resolve(op.name.partition(".at.")[0] if is_update else op.name)
            arguments = self._arguments(op)
            if isinstance(owner, type) and not (op.args and type(op.args[0]) is Value):
                raise ExportError("it is a method of an object that the graph does not keep")
        except ExportError as error:
            raise ExportError(f"cannot export `{op.name}` at {where(op)}: {error}") from None
        for value in op.outputs:
            self.names.setdefault(self._known_as(value), f"v{len(self.names)}")
        results = ", ".join(map(self.literal, op.outputs))
        if inspect.isdatadescriptor(function):
            return f"{results} = {arguments[0]}.{name}"
        if is_update:
            arguments[:2] = [f"{arguments[0]}.at[{arguments[1]}].{name}"]
        elif op.name.startswith("jax.Array."):  # the class has only abstract methods
            arguments[0] += f".{name}"
        else:
            arguments.insert(0, op.name)
        call = f"run({', '.join(arguments)})"
        return f"[{results}] = {call}" if results else call

    def _arguments(self, op: Op) -> list[str]:
        arguments = [self.literal(arg) for arg in op.args]
        for name, value in (op.kwargs or {}).items():
            text, is_plain = self.literal(value), name.isidentifier() and not iskeyword(name)
            arguments.append(f"{name}={text}" if is_plain else f"**{{{name!r}: {text}}}")
        return arguments

    def _resolve(self, name: str) -> tuple[object, object]:
        """What has this dotted name, after what holds it. Notes the import that it needs."""
        parts = name.split(".")
        owner: object = None
        found: object = builtins if len(parts) == 1 else None
        for count, part in enumerate(parts, 1):
            module = ".".join(parts[:count])
            owner, found = found, getattr(found, part, None) if found else sys.modules.get(module)
            if found is None or part == "__main__" or not part.isidentifier():
                raise ExportError(f"`{name}` cannot be imported")
            if count < len(parts) and found is sys.modules.get(module):
                self.modules.add(module)
        return owner, found

    def literal(self, value: Any) -> str:
        cls = type(value)
        if cls is Value:
            return self.names[self._known_as(value)]
        if cls is Opaque:
            raise ExportError(f"the graph does not keep its argument of type {value.type_name}")
        if cls in _LITERALS or (cls is float and math.isfinite(value)):
            return repr(value)
        if cls is float or cls is complex:
            return f"{cls.__name__}({repr(value)!r})"
        if cls is slice:
            return f"slice{self.literal((value.start, value.stop, value.step))}"
        if cls is tuple or cls is list:
            items = ", ".join(map(self.literal, value))
            return f"[{items}]" if cls is list else f"({items}{',' * (len(value) == 1)})"
        if isinstance(value, type):
            name = f"{value.__module__}.{value.__qualname__}".removeprefix("builtins.")
            self._resolve(name)
            return name
        return self._constant(value)

    def _constant(self, value: object) -> str:
        """A dtype, a device or the like, whose `repr` or `str` is the way to write it."""
        package = type(value).__module__.partition(".")[0]
        for shown in (repr(value), str(value)):
            text = f"{package}.{shown.removeprefix(package + '.')}"
            with suppress(Exception):  # whatever went wrong, that is not the way
                if eval(text, {package: sys.modules[package]}) == value:
                    self.modules.add(package)
                    return text
        raise ExportError(f"{value!r:.60} cannot be written as source")
