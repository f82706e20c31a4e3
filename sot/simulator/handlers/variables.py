"""The stack, locals, cells, globals and names."""

import operator
from types import CellType
from typing import Any

from sot.decode import NULL
from sot.simulator.frame import Frame
from sot.simulator.operators import item
from sot.simulator.program import Stack, handler
from sot.simulator.thrown import Thrown, raised


@handler
def pop_top(frame: Frame, stack: Stack, _: object) -> None:
    """(value -- )"""
    del stack[-1]


@handler
def copy(frame: Frame, stack: Stack, depth: int) -> None:
    """(value, ... -- value, ..., value)"""
    stack.append(stack[-depth])


@handler
def swap(frame: Frame, stack: Stack, depth: int) -> None:
    """(low, ..., top -- top, ..., low)"""
    stack[-1], stack[-depth] = stack[-depth], stack[-1]


@handler
def load_const(frame: Frame, stack: Stack, value: object) -> None:
    """( -- value)"""
    stack.append(value)


def _unbound(frame: Frame, slot: int) -> Thrown:
    names = frame.program.listing.slot_names
    name = names[slot]
    ending = "where it is not associated with a value"
    if slot < len(names) - len(frame.code.co_freevars):
        return raised(UnboundLocalError(f"cannot access local variable '{name}' {ending}"))
    message = f"cannot access free variable '{name}' {ending} in enclosing scope"
    return raised(NameError(message, name=name))


def _undefined(name: str) -> Thrown:
    return raised(NameError(f"name '{name}' is not defined", name=name))


@handler
def load_fast(frame: Frame, stack: Stack, slot: int) -> None:
    """( -- value)"""
    value = frame.locals[slot]
    if value is NULL:
        raise _unbound(frame, slot)
    stack.append(value)


@handler
def load_closure(frame: Frame, stack: Stack, slot: int) -> None:
    """( -- cell)"""
    stack.append(frame.locals[slot])


@handler
def load_fast_and_clear(frame: Frame, stack: Stack, slot: int) -> None:
    """( -- value or NULL)"""
    stack.append(frame.locals[slot])
    frame.locals[slot] = NULL


@handler
def store_fast(frame: Frame, stack: Stack, slot: int) -> None:
    """(value -- )"""
    frame.locals[slot] = stack.pop()


@handler
def delete_fast(frame: Frame, stack: Stack, slot: int) -> None:
    """( -- )"""
    if frame.locals[slot] is NULL:
        raise _unbound(frame, slot)
    frame.locals[slot] = NULL


@handler
def make_cell(frame: Frame, stack: Stack, slot: int) -> None:
    """( -- )"""
    value = frame.locals[slot]
    frame.locals[slot] = CellType() if value is NULL else CellType(value)


@handler
def copy_free_vars(frame: Frame, stack: Stack, count: int) -> None:
    """( -- )"""
    frame.locals[-count:] = frame.function.__closure__ or ()


@handler
def load_deref(frame: Frame, stack: Stack, slot: int) -> None:
    """( -- value)"""
    cell, value = frame.locals[slot], NULL
    seen = frame.machine.tracked.get(id(cell))
    if seen is not None and "cell_contents" not in seen:
        value = frame.machine.reader.read_attribute(frame, cell, "cell_contents")
    if value is NULL:
        try:
            stack.append(cell.cell_contents)
            return
        except ValueError:
            pass
        raise _unbound(frame, slot)
    stack.append(value)


@handler
def store_deref(frame: Frame, stack: Stack, slot: int) -> None:
    """(value -- )"""
    cell, machine = frame.locals[slot], frame.machine
    if machine.is_real and id(cell) not in machine.tracked:
        cell.cell_contents = stack.pop()
    else:
        machine.native(frame, setattr, [cell, "cell_contents", stack.pop()])


@handler
def delete_deref(frame: Frame, stack: Stack, slot: int) -> None:
    """( -- )"""
    load_deref(frame, [], slot)
    frame.machine.native(frame, delattr, [frame.locals[slot], "cell_contents"])


def _look_up(frame: Frame, namespace: object, name: str) -> object:
    if type(namespace) is dict and id(namespace) not in frame.machine.tracked:
        return namespace.get(name, NULL)
    try:
        return frame.machine.finish(item(frame, operator.getitem, [namespace, name]))
    except Thrown as thrown:
        if not thrown.matches(KeyError):
            raise
    return NULL


@handler
def load_global(frame: Frame, stack: Stack, name: str) -> None:
    """( -- value)"""
    namespace = frame.globals
    seen = frame.machine.tracked.get(id(namespace))
    if seen is not None and name not in seen:
        namespace = frame.machine.reader.read_global(frame, name)
    if type(namespace) is not dict:
        value = _look_up(frame, namespace, name)
    elif name in namespace:
        stack.append(namespace[name])
        return
    else:
        function: Any = frame.function
        builtins = function.__builtins__
        value = builtins.get(name, NULL) if type(builtins) is dict else NULL
    stack.append(_builtin(frame, name) if value is NULL else value)


def find_builtin(frame: Frame, name: str) -> object:
    function: Any = frame.function
    space = function.__builtins__
    return space.get(name, NULL) if type(space) is dict else _look_up(frame, space, name)


def _builtin(frame: Frame, name: str) -> object:
    value = find_builtin(frame, name)
    if value is NULL:
        raise _undefined(name)
    return value


@handler
def load_build_class(frame: Frame, stack: Stack, _: object) -> None:
    """( -- builtins.__build_class__)"""
    stack.append(find_builtin(frame, "__build_class__"))
    if stack[-1] is NULL:
        raise raised(NameError("__build_class__ not found"))


@handler
def store_global(frame: Frame, stack: Stack, name: str) -> None:
    """(value -- )"""
    frame.machine.native(frame, dict.__setitem__, [frame.globals, name, stack.pop()])


@handler
def delete_global(frame: Frame, stack: Stack, name: str) -> None:
    """( -- )"""
    if not frame.machine.native(frame, dict.__contains__, [frame.globals, name]):
        raise _undefined(name)
    frame.machine.native(frame, dict.__delitem__, [frame.globals, name])


def _namespace(frame: Frame) -> object:
    # A function made from a module's or a class's code has its globals as its locals.
    return frame.globals if frame.names is None else frame.names


@handler
def load_locals(frame: Frame, stack: Stack, _: object) -> None:
    """( -- namespace)"""
    stack.append(_namespace(frame))


@handler
def load_name(frame: Frame, stack: Stack, name: str) -> None:
    """( -- value)"""
    value = _look_up(frame, _namespace(frame), name)
    if value is NULL:
        value = frame.machine.native(frame, dict.get, [frame.globals, name, NULL])
    stack.append(_builtin(frame, name) if value is NULL else value)


@handler
def load_from_dict_or_globals(frame: Frame, stack: Stack, name: str) -> None:
    """(namespace -- value)"""
    stack[-1] = _look_up(frame, stack[-1], name)
    if stack[-1] is NULL:
        del stack[-1]
        load_global(frame, stack, name)


@handler
def load_from_dict_or_deref(frame: Frame, stack: Stack, slot: int) -> None:
    """(namespace -- value)"""
    stack[-1] = _look_up(frame, stack[-1], frame.program.listing.slot_names[slot])
    if stack[-1] is NULL:
        del stack[-1]
        load_deref(frame, stack, slot)


@handler
def store_name(frame: Frame, stack: Stack, name: str) -> None:
    """(value -- )"""
    frame.machine.finish(item(frame, operator.setitem, [_namespace(frame), name, stack.pop()]))


@handler
def delete_name(frame: Frame, stack: Stack, name: str) -> None:
    """( -- )"""
    try:
        frame.machine.finish(item(frame, operator.delitem, [_namespace(frame), name]))
        return
    except Thrown as thrown:
        if not thrown.matches(Exception) or thrown.error is frame.machine.fatal:
            raise
    raise _undefined(name)


@handler
def setup_annotations(frame: Frame, stack: Stack, _: object) -> None:
    """( -- )"""
    if _look_up(frame, _namespace(frame), "__annotations__") is NULL:
        store_name(frame, [{}], "__annotations__")
