"""Builtins that look at their caller's frame, answered from the simulated one."""

from __future__ import annotations
import __future__

import builtins
import gc
import operator
import sys
import types
from inspect import CO_OPTIMIZED
from typing import Any

from sot.decode import NULL, versions
from sot.simulator import recursion
from sot.simulator.callables import simulates
from sot.simulator.frame import Frame, cell_contents
from sot.simulator.kinds import is_class
from sot.simulator.mirror import real_frame, run_mirrored
from sot.simulator.native import Keywords, run_native, run_plain
from sot.simulator.thrown import raised

_HEADROOM = 32
"""The host frames that the simulator needs, however low the user sets the recursion limit."""
_FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag


def local_namespace(frame: Frame) -> Any:
    """What `locals()` returns in `frame`."""
    variables = frame.variables()
    if frame.names is not None:
        if not variables:
            return frame.names
        return variables if versions.LOCALS_ARE_SNAPSHOTS else {**frame.names, **variables}
    if versions.LOCALS_ARE_SNAPSHOTS:
        return variables
    if frame.extra_locals is None:
        frame.extra_locals = {}
    for name in frame.program.listing.slot_names:
        if name not in variables:
            frame.extra_locals.pop(name, None)
    frame.extra_locals.update(variables)
    return frame.extra_locals


@simulates(locals, vars, dir, globals)
def _namespace(frame: Frame, builtin: object, args: list[object], kwargs: Keywords) -> object:
    if args or kwargs:
        return frame.machine.native(frame, builtin, args, kwargs)
    if builtin is globals or builtin is locals:
        frame.machine.native(frame, builtin, [])  # for the world to see
    if builtin is globals:
        return frame.globals
    namespace = local_namespace(frame)
    if builtin is dir:
        return run_native(frame, eval, ("dir()", {}, namespace))
    return namespace


@simulates(super)
def call_super(frame: Frame, builtin: Any, args: list[object], kwargs: Keywords) -> object:
    if args or kwargs:
        return run_plain(frame, super, args, kwargs)
    code = frame.code
    if not code.co_argcount:
        raise raised(RuntimeError("super(): no arguments"))
    instance = frame.locals[0]
    if type(instance) is types.CellType and code.co_varnames[0] in code.co_cellvars:
        instance = cell_contents(instance)
    if instance is NULL:
        raise raised(RuntimeError("super(): arg[0] deleted"))
    slot = frame.program.listing.class_slot
    if slot is None:
        raise raised(RuntimeError("super(): __class__ cell not found"))
    cls = cell_contents(frame.locals[slot])
    if cls is NULL:
        raise raised(RuntimeError("super(): empty __class__ cell"))
    if not issubclass(type(cls), type):
        raise raised(RuntimeError(f"super(): __class__ is not a type ({type(cls).__name__})"))
    return run_plain(frame, super, (cls, instance))


def run_body(frame: Frame, function: types.FunctionType, namespace: object) -> object:
    """Run the code of a class, a module or `eval` with `namespace` as its locals."""
    machine = frame.machine
    body = machine.call(frame, function, []) if machine.inlines(function) else None
    if type(body) is not Frame:
        return NULL
    if not function.__code__.co_flags & CO_OPTIMIZED:
        body.names = namespace
    return machine.execute(body)


@simulates(eval, exec)
def _evaluate(frame: Frame, builtin: Any, args: list[Any], kwargs: Keywords) -> object:
    kwargs = dict(kwargs or {})
    if not 1 <= len(args) <= 3:
        return run_native(frame, builtin, args, kwargs)
    source, *spaces = args + [None] * (3 - len(args))
    for index, name in enumerate(("globals", "locals")):
        if versions.EVAL_TAKES_KEYWORDS and len(args) <= index + 1:
            spaces[index] = kwargs.pop(name, None)
    global_space, local_space = spaces
    if global_space is None:
        global_space = frame.globals
        local_space = local_namespace(frame) if local_space is None else local_space
    elif local_space is None:
        local_space = global_space
    args = [source, global_space, local_space]

    frame.machine.native(frame, builtin, ["None", {}])  # for the world to see
    # Running nothing lets CPython check the namespaces, and add `__builtins__`.
    run_native(frame, builtin, ["None", *args[1:]])
    code = source
    if issubclass(type(source), str | bytes) and not kwargs:
        if builtin is eval:
            source = source.lstrip(" \t" if isinstance(source, str) else b" \t")
        flags = frame.code.co_flags & _FUTURE_FLAGS
        code = run_native(frame, compile, (source, "<string>", builtin.__name__, flags, True))
    if type(code) is types.CodeType and not (kwargs or code.co_freevars or code.co_argcount):
        result = run_body(frame, types.FunctionType(code, global_space), local_space)
        if result is not NULL:
            return result if builtin is eval else None
        args[0] = code
    return frame.machine.native(frame, builtin, args, kwargs)


@simulates(builtins.__build_class__)
def _build_class(frame: Frame, builtin: object, args: list[Any], kwargs: Keywords) -> Any:
    machine = frame.machine
    if len(args) < 2 or not machine.inlines(args[0]) or type(args[1]) is not str:
        return machine.native(frame, builtin, args, kwargs)
    body, name, *rest = args
    written_bases = tuple(rest)
    bases = run_native(frame, types.resolve_bases, [written_bases])
    metaclass, namespace, keywords = _prepare_class(frame, name, bases, kwargs)
    cell = run_body(frame, body, namespace)
    if bases is not written_bases:
        machine.invoke(frame, operator.setitem, [namespace, "__orig_bases__", written_bases])
    cls = machine.invoke(frame, metaclass, [name, bases, namespace], keywords)
    if is_class(cls) and type(cell) is types.CellType:
        seen = cell_contents(cell)
        defining = f"defining {name!r} as {cls!r}" if seen is not cls else ""
        if seen is NULL:
            question = "Was __classcell__ propagated to type.__new__?"
            raise raised(RuntimeError(f"__class__ not set {defining}. {question}"))
        if seen is not cls:
            raise raised(TypeError(f"__class__ set to {seen!r} {defining}"))
    return cls


def _prepare_class(
    frame: Frame, name: str, bases: object, kwargs: Keywords
) -> tuple[Any, Any, Any]:
    metaclass, namespace, keywords = run_native(frame, types.prepare_class, (name, bases, kwargs))
    if frame.machine.kind(type(namespace)).lookup("__getitem__") is NULL:
        owner = metaclass.__name__ if is_class(metaclass) else "<metaclass>"
        found = type(namespace).__name__
        raise raised(TypeError(f"{owner}.__prepare__() must return a mapping, not {found}"))
    return metaclass, namespace, keywords


@simulates(sys._getframe)
def _getframe(frame: Frame, builtin: object, args: list[Any], kwargs: Keywords) -> object:
    if kwargs or len(args) > 1 or (args and type(args[0]) is not int):
        return run_mirrored(frame, builtin, args, kwargs)
    if frame.machine.is_real:
        frame.machine.native(frame, builtin, [])  # so that the world hears of it
    found = real_frame(frame, max(0, args[0]) if args else 0)
    if found is None:
        raise raised(ValueError("call stack is not deep enough"))
    return found


@simulates(*filter(None, [getattr(sys, "_getframemodulename", None)]))
def _module_name(frame: Frame, builtin: object, args: list[object], kwargs: Keywords) -> object:
    return run_mirrored(frame, builtin, args, kwargs)


@simulates(sys.getrecursionlimit, sys.setrecursionlimit)
def _recursion_limit(frame: Frame, builtin: object, args: list[object], kwargs: Keywords) -> object:
    if builtin is sys.getrecursionlimit:
        run_native(frame, builtin, args, kwargs)  # checks the arguments
        return recursion.users_limit()
    if kwargs or len(args) != 1 or type(args[0]) is not int or args[0] < 1:
        return run_native(frame, builtin, args, kwargs)
    if args[0] <= frame.depth:
        where = f"to {args[0]} at the recursion depth {frame.depth}"
        problem = f"cannot set the recursion limit {where}: the limit is too low"
        raise raised(RecursionError(problem))
    if frame.machine.is_real:
        frame.machine.ensure_room(_HEADROOM)
        run_plain(frame, recursion.set_users_limit, args)
    frame.machine.depth_limit = args[0]
    return None


@simulates(gc.collect)
def _collect(frame: Frame, builtin: object, args: list[object], kwargs: Keywords) -> object:
    frame.machine.forget()
    return frame.machine.native(frame, builtin, args, kwargs)
