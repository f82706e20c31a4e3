"""Imports. A module's own code runs natively: no compiler traces it either."""

import builtins
import operator
from types import ModuleType
from typing import Any

from sot.decode import NULL
from sot.simulator.attributes import optional_attribute
from sot.simulator.frame import Frame
from sot.simulator.handlers.containers import take
from sot.simulator.handlers.variables import find_builtin
from sot.simulator.native import run_instruction, run_native
from sot.simulator.operators import item
from sot.simulator.program import Stack, handler
from sot.simulator.thrown import raised


@handler
def import_name(frame: Frame, stack: Stack, name: str) -> None:
    """(level, names -- module)"""
    level, names = take(stack, 2)
    importer = find_builtin(frame, "__import__")
    if importer is NULL:
        raise raised(ImportError("__import__ not found"))
    stack.append(run_native(frame, importer, (name, frame.globals, frame.names, names, level)))
    frame.machine.reader.imported(frame, stack[-1])


@handler
def import_from(frame: Frame, stack: Stack, name: str) -> None:
    """(module -- module, value)"""
    module = stack[-1]
    stored = type(module) is ModuleType and name in vars(module)
    value = optional_attribute(frame, module, name) if stored else NULL
    if value is NULL:
        value = run_instruction(frame, [module], "IMPORT_FROM", name, 1, 2)[1]
    stack.append(value)


@handler
def import_star(frame: Frame, stack: Stack, _: object) -> None:
    """(module -- )"""
    module, imported = stack.pop(), dict[str, Any]()
    hooks = {"__builtins__": {**vars(builtins), "__import__": lambda *args: module}}
    run_native(frame, exec, ("from module import *", hooks, imported))
    namespace = frame.globals if frame.names is None else frame.names
    for name, value in imported.items():
        frame.machine.finish(item(frame, operator.setitem, [namespace, name, value]))
