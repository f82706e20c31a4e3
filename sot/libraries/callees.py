"""Names for the things that simulated code calls, by which rules know them."""

from __future__ import annotations

from types import BuiltinFunctionType, ClassMethodDescriptorType, FunctionType
from typing import Any, NamedTuple

from sot.libraries.adapter import Adapter, adapter_for, library_of, module_of
from sot.simulator.kinds import is_class, mro_of, namespace_of

_PUBLIC_MODULES = {
    "_operator": "operator", "_functools": "functools", "_collections": "collections",
    "_warnings": "warnings", "_io": "io", "posix": "os", "nt": "os",
}  # fmt: skip


class Callee(NamedTuple):
    """A callable by its public name, so that a rule can name it without importing it."""

    name: str
    """Like `print`, `list.append`, `operator.add`, `logging.Logger.info`, `torch.Tensor.item`."""
    module: str
    library: str | None
    """An array library, the standard one, or None."""
    adapter: Adapter | None
    is_python: bool

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _text(value: object) -> str:
    return value if type(value) is str else ""


def class_method_behind(function: object) -> object:
    """The descriptor of a bound class method that is written in C; else None."""
    if type(function) is BuiltinFunctionType and is_class(function.__self__):
        for base in mro_of(function.__self__):
            found = namespace_of(base).get(function.__name__)
            if type(found) is ClassMethodDescriptorType:
                return found
    return None


def _module_and_name(function: Any) -> tuple[str, str]:
    if is_class(function):
        return module_of(function), vars(type)["__qualname__"].__get__(function)
    function = class_method_behind(function) or function
    cls = type(function)
    if cls is BuiltinFunctionType:
        owner = function.__self__
        if is_class(owner):
            return module_of(owner), f"{owner.__qualname__}.{function.__name__}"
        if owner is not None and function.__module__ is None:
            return module_of(type(owner)), f"{type(owner).__qualname__}.{function.__name__}"
        return _text(function.__module__) or "builtins", function.__name__
    if cls.__name__ == "cython_function_or_method":
        return _text(function.__module__), function.__name__
    if module_of(cls) == "builtins" and is_class(getattr(function, "__objclass__", None)):
        owner = function.__objclass__
        # A type made in C may name no module. It then goes by the class that wraps it.
        module = module_of(owner) or next(map(module_of, type.__subclasses__(owner)), "")
        return module, f"{owner.__qualname__}.{function.__name__}"
    module = module_of(cls)
    if adapter_for(module.partition(".")[0]) and type(getattr(function, "__name__", 0)) is str:
        return _text(getattr(function, "__module__", module)) or module, function.__name__
    return module, f"{cls.__qualname__}.__call__"


def identify(function: Any, by_code: bool = True) -> Callee:
    """A Python function is named for its code, or else for what it says that it wraps."""
    is_python = type(function) is FunctionType
    if not is_python:
        module, name = _module_and_name(function)
    elif by_code:
        module = _text(dict.get(function.__globals__, "__name__"))
        name = function.__code__.co_qualname
    else:
        module, name = _text(function.__module__), function.__qualname__
        name = function.__name__ if "<locals>" in name else name
    module = _PUBLIC_MODULES.get(module, module)
    library = library_of(function.__code__.co_filename) if is_python else module.partition(".")[0]
    adapter = adapter_for(library or "")
    name = name if module == "builtins" else f"{module}.{name}"
    if adapter is not None:
        return Callee(adapter.public_name(name), module, library, adapter, is_python)
    return Callee(name, module, library if is_python else None, None, is_python)
