"""The names of a traced function's arguments, and the lines that first use them."""

from __future__ import annotations

import inspect
from types import FunctionType, MethodType
from typing import Any

from sot.decode import flow
from sot.records.places import Place
from sot.simulator.kinds import Kind
from sot.simulator.program import program_for
from sot.tracing.sites import Site, definition_of

_MAX_WRAPPERS = 16


def _python_function(function: Any) -> tuple[FunctionType | None, int]:
    """The function that receives a callable's arguments, and how many come before them."""
    bound = 0
    if type(function) is MethodType:
        function, bound = function.__func__, 1
    elif type(function) is not FunctionType:
        kind = Kind(type(function))
        methods = (kind.lookup(name) for name in ("forward", "__call__"))
        function, bound = next((m for m in methods if type(m) is FunctionType), None), 1
    return (function, bound) if type(function) is FunctionType else (None, 0)


def definition_place(function: Any) -> Place:
    found = _python_function(function)[0]
    return definition_of(found.__code__) if found else Place(file="<the traced call>", line=0)


class Signature:
    def __init__(self, function: Any) -> None:
        outer, self._bound = _python_function(function)
        inner = outer
        for _ in range(_MAX_WRAPPERS):
            if inner is not None and type(vars(inner).get("__wrapped__")) is FunctionType:
                inner = vars(inner)["__wrapped__"]
        # Only when the function is called directly can an argument be known to go unused.
        self._direct = inner is outer and type(function) in (FunctionType, MethodType)
        self._code = code = (inner or inspect.unwrap).__code__
        self._known = inner is not None
        self.module = inner.__module__ if inner else None
        listing = program_for(code).listing
        steps = sorted(flow.reachable(listing, 0), key=lambda step: step[2])
        self._direct &= not code.co_exceptiontable and not {"locals", "vars", "eval", "exec"} & set(
            code.co_names
        )
        self._uses: dict[str, int] = {}
        for op, arg, offset in steps:
            if op in ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE"):
                self._uses.setdefault(listing.slot_names[arg], offset)
        self.start: Site | None = (code, 0) if self._known else None

    def parameter(self, key: int | str) -> tuple[str, Site | None, bool]:
        """An argument's name and first use, and whether it may be used at all."""
        code = self._code
        names = code.co_varnames[self._bound : code.co_argcount] if self._known else ()
        if isinstance(key, int) and key >= len(names):
            return f"args[{key - len(names)}]", self.start, True
        name = names[key] if isinstance(key, int) else key
        if self._known and name in self._uses:
            return name, (code, self._uses[name]), True
        declared = name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return name, self.start, not (self._direct and declared)

    def spell(self, positional: int, keywords: list[str]) -> str:
        names = [self.parameter(index)[0] for index in range(positional)]
        return f"({', '.join([*names, *(f'{name}=' for name in keywords)])})"
