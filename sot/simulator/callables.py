"""Calling things other than Python functions: builtins, classes and callable objects."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import chain
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, TypeVar

from sot.decode import NULL
from sot.simulator.frame import Frame
from sot.simulator.kinds import is_class, is_subclass, namespace_of
from sot.simulator.native import Keywords, Route, run_native, run_plain
from sot.simulator.thrown import raised

_R = TypeVar("_R", bound=Route)
_SIMULATED: dict[int, Route] = {}
_BUILTINS = frozenset(
    map(id, (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType))
) | {id(ClassMethodDescriptorType)}
_BOUND_BUILTINS = frozenset(
    map(id, (BuiltinFunctionType, *BuiltinFunctionType.__subclasses__(), MethodWrapperType))
)
_TYPE_CALL = vars(type)["__call__"]
_PARTIAL_CALL = vars(partial)["__call__"]
_STATIC_CALL = vars(staticmethod)["__call__"]


def simulates(*builtins: object) -> Callable[[_R], _R]:
    """Register the route of builtins that call back into Python or look at their caller.

    The route of a C type's `__call__` is that of each of its instances.
    """

    def register(route: _R) -> _R:
        _SIMULATED.update(dict.fromkeys(map(id, builtins), route))
        return route

    return register


def call_object(frame: Frame, function: Any, args: list[object], kwargs: Keywords) -> object:
    machine = frame.machine
    cls = type(function)
    if id(cls) in _BUILTINS or id(function) in _SIMULATED:
        route = _SIMULATED.get(id(function)) or machine.native_route(function)
        return machine.remember(machine.routes, function, route)(frame, function, args, kwargs)
    if cls is MethodType:
        return machine.call(frame, function, args, kwargs)

    method = (machine.kinds.get(id(cls)) or machine.kind(cls)).lookup("__call__")
    if type(method) is FunctionType:
        args.insert(0, function)
        return machine.call(frame, method, args, kwargs)
    if method is _TYPE_CALL:
        return _instantiate(frame, function, args, kwargs)
    if method is _STATIC_CALL:
        return machine.call(frame, function.__func__, args, kwargs)
    if id(method) in _SIMULATED:
        return _SIMULATED[id(method)](frame, function, args, kwargs)
    if method is _PARTIAL_CALL and not _has_placeholder(function):
        keywords = {**function.keywords, **(kwargs or {})}
        return machine.call(frame, function.func, [*function.args, *args], keywords)
    if method is not NULL and type(method) is not WrapperDescriptorType:
        return call_special(frame, method, function, args, kwargs)
    route = (machine.world.route(function) if machine.simulating else None) or run_native
    return route(frame, function, args, kwargs)


def _has_placeholder(function: Any) -> bool:
    return any(type(arg).__name__ == "_PlaceholderType" for arg in function.args)


def descriptor_of(frame: Frame, method: Any) -> object:
    """The C method that `method` binds, which unlike `method` is one object for all calls."""
    owner = method.__self__ if id(type(method)) in _BOUND_BUILTINS else None
    if owner is None or type(owner) is ModuleType:
        return None
    name = method.__name__
    if type(method) is MethodWrapperType:
        return namespace_of(method.__objclass__).get(name)
    if owner is chain and name == "from_iterable":
        return vars(chain)[name]
    kind = frame.machine.kinds.get(id(type(owner))) or frame.machine.kind(type(owner))
    known = kind.descriptors.get(name)
    if known is not None and known.__get__(owner, kind.cls) == method:
        return known
    for namespace in kind.namespaces:
        found = namespace.get(name)
        if (
            type(found) is MethodDescriptorType
            and is_subclass(kind.cls, found.__objclass__)
            and found.__get__(owner, kind.cls) == method
        ):
            kind.descriptors[name] = found
            return found
    return None


def bind_special(frame: Frame, method: object, owner: object) -> Any:
    """Bind what was found on the owner's class, as CPython does for special methods."""
    if type(method) is FunctionType and owner is not None:
        return MethodType(method, owner)
    getter = frame.machine.kind(type(method)).lookup("__get__")
    if getter is NULL:
        return method
    if type(getter) is WrapperDescriptorType:
        return run_native(frame, getter, (method, owner, type(owner)))
    return frame.machine.invoke(frame, getter, [method, owner, type(owner)])


def call_special(
    frame: Frame, method: object, owner: object, args: list[object], kwargs: Keywords = None
) -> Any:
    cls = type(method)
    if cls is FunctionType or cls is WrapperDescriptorType or cls is MethodDescriptorType:
        args.insert(0, owner)
    else:
        method = bind_special(frame, method, owner)
    return frame.machine.call(frame, method, args, kwargs)


def python_method(frame: Frame, owner: Any, name: str) -> Any:
    """The special method `name` of `owner`, if the simulator would enter it; else None."""
    machine = frame.machine
    kind = machine.kinds.get(id(type(owner))) or machine.kind(type(owner))
    if kind.is_builtin:
        return None
    method = kind.lookup(name)
    return method if machine.inlines(method) else None


@simulates(_TYPE_CALL)
def _type_call(frame: Frame, function: object, args: list[Any], kwargs: Keywords) -> object:
    if args and is_class(args[0]) and _is_built_in_python(frame, args[0]):
        return _construct(frame, args[0], args[1:], kwargs)
    return frame.machine.native(frame, function, args, kwargs)


def _is_built_in_python(frame: Frame, cls: type) -> bool:
    kind = frame.machine.kind(cls)
    return not kind.is_builtin and (
        type(kind.lookup("__init__")) is FunctionType
        or type(kind.lookup("__new__")) is staticmethod
    )


def _instantiate(frame: Frame, cls: type, args: list[Any], kwargs: Keywords) -> object:
    machine = frame.machine
    if _is_built_in_python(frame, cls):
        return _construct(frame, cls, args, kwargs)
    if machine.kind(cls).is_builtin:
        machine.remember(machine.routes, cls, machine.native_route(cls))
    return machine.native(frame, cls, args, kwargs)


def _construct(frame: Frame, cls: type, args: list[object], kwargs: Keywords) -> object:
    machine = frame.machine
    new = run_plain(frame, getattr, (cls, "__new__"))
    instance = machine.invoke(frame, new, [cls, *args], kwargs and dict(kwargs))
    if not is_subclass(type(instance), cls):
        return instance

    def initialised(result: object, error: BaseException | None = None) -> object:
        if result is not None:
            name = type(result).__name__
            raise raised(TypeError(f"__init__() should return None, not '{name}'"))
        return instance

    init = machine.kind(type(instance)).lookup("__init__")
    return then(call_special(frame, init, instance, args, kwargs), initialised)


def then(begun: object, on_exit: Callable[[object, BaseException | None], object]) -> Any:
    """Pass the result of a call that has begun through `on_exit`, without waiting for it."""
    if type(begun) is not Frame:
        return on_exit(begun, None)
    earlier = begun.on_exit
    if earlier is None:
        begun.on_exit = on_exit
    else:
        begun.on_exit = lambda result, error: on_exit(earlier(result, error), error)
    return begun
