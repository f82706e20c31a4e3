"""Puts the examples to the installed release. `update` runs this in each environment."""

from __future__ import annotations

import ast
import contextlib
import gc
import io
import json
import linecache
import logging
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
import torch._dynamo

from sot.libraries.callees import identify
from sot.targets import target_named
from sot.targets.dynamo.releases import BREAKS, TRACES

from . import probes

TARGET = target_named("dynamo")


class Example(NamedTuple):
    source: str
    """Like a rule's `before`."""
    needs: str = ""


def run(example: Example, wrap: Callable[[Any], Any]) -> object:
    """Run it afresh, with `wrap(f)` in place of its `f`."""
    source = TARGET.script(example.source) + "\n"
    file = f"/examples/{hash(source):x}.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    module = sys.modules["example"] = ModuleType("example")  # Dynamo imports a function's module
    torch.manual_seed(0)
    x, names = torch.randn(4, 4), vars(module)
    with (
        torch._dynamo.config.patch({example.needs: True} if example.needs else {}),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        exec(compile(source, file, "exec"), names)
        names["f"] = wrap(names["f"])
        return names.get("main", names["f"])(x)


def _raising_on_a_break(f: Any) -> Any:
    """`fullgraph` came to capture more than the default mode once there was another way."""
    strictly = getattr(torch._dynamo, "error_on_graph_break", None)
    compiled = torch.compile(f, backend="eager", fullgraph=strictly is None)

    def call(*args: object, **kwargs: object) -> object:
        with strictly(True) if strictly else contextlib.nullcontext():
            return compiled(*args, **kwargs)

    return call


def breaks(example: Example) -> bool:
    """Any error counts, so an example that cannot run here leaves its rule in force."""
    torch._dynamo.reset()
    try:
        run(example, _raising_on_a_break)
    except Exception:
        return True
    finally:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
    return False


def _callee_of(statement: str) -> str | None:
    """The rules' name for what the outermost call calls; None if this release lacks it."""
    call = next(node for node in ast.walk(ast.parse(statement)) if isinstance(node, ast.Call))
    names: dict[str, Any] = {}
    exec(TARGET.script(probes.around(statement)), names)
    names["x"] = torch.ones(4, 4)
    try:
        function = eval(ast.unparse(call.func), names)
    except AttributeError:
        return None
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, type | ModuleType):
        function = getattr(type(owner), function.__name__, function)
    function = function.__func__ if type(function) is MethodType else function
    if isinstance(function, type) and type(function.__init__) is FunctionType:
        function = function.__init__  # the simulator enters it, and makes no call of the class
    callee = identify(function)
    is_wrapper = callee.adapter is not None and "<locals>" in callee.name
    return (identify(function, by_code=False) if is_wrapper else callee).name


def all_examples() -> dict[str, dict[str, Example]]:
    """By part of the table, and by name."""
    callees = {_callee_of(statement): statement for statement in probes.CALLS}
    rules = [rule for rule in TARGET.rules if rule.breaks and rule.before and not rule.needs_gpu]
    return {
        "rules": {rule.name: Example(rule.before, rule.needs) for rule in rules},
        "lifted": {r.name: Example(r.before, r.lifted_by) for r in rules if r.lifted_by},
        "abilities": {name: Example(source) for name, source in probes.ABILITIES.items()},
        "callees": {name: Example(probes.around(call)) for name, call in callees.items() if name},
    }


def main(file: Path, only: list[str]) -> None:
    logging.disable(logging.CRITICAL)
    known, examples = json.loads(file.read_text()), all_examples()
    if unknown := set(only).difference(*examples.values()):
        sys.exit(f"no example is named {', '.join(sorted(unknown))}")
    gc.freeze()  # Dynamo collects after each compile
    column: dict[str, dict[str, str]] = {part: {} for part in examples}
    for part, some in examples.items():
        for name, example in some.items():
            mark = known.get(part, {}).get(name)
            if name in only if only else mark is None:
                mark = BREAKS if breaks(example) else TRACES
            if mark:
                column[part][name] = mark
    file.write_text(json.dumps(column))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
