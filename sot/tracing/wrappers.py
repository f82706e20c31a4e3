"""What `sot.trace` returns: something that passes for the original, but traces its calls."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from sot.engine.options import Options
from sot.engine.run import Run
from sot.engine.special import when_simulated
from sot.libraries.adapter import adapters_in_use
from sot.simulator import Frame, Keywords
from sot.simulator.mirror import strip_scaffolding
from sot.tracing.tracer import Tracer

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# Python looks for these on the class, so a proxy's class must have them if the original's has.
_PASSED_ON = (
    "__len__", "__iter__", "__reversed__", "__contains__", "__getitem__", "__setitem__",
    "__delitem__", "__bool__", "__enter__", "__exit__", "__add__", "__mul__", "__rmul__",
    "__next__",
)  # fmt: skip
_OWN = frozenset(
    (
        "__call__",
        "__reduce_ex__",
        "__deepcopy__",
        "__copy__",
        "__get__",
        "_sot_original",
        "_sot_tracer",
    )
)


def _call_within(
    run: Run, frame: Frame, traced: object, args: list[object], kwargs: Keywords
) -> object:
    tracer, original = parts_of(traced) or parts_of(args.pop(0))  # type: ignore[misc]
    return tracer.call_within(run, frame, original, args, kwargs)


def _wrap_call(tracer: Tracer, function: object) -> Callable[..., Any]:
    @when_simulated(_call_within)
    def traced(*args: object, **kwargs: object) -> object:
        try:
            return tracer.call(function, args, kwargs)
        except BaseException as error:
            strip_scaffolding(error)
            raise  # a bare `raise` adds no line to the traceback

    return traced


_TRACED_CODE = _wrap_call(None, None).__code__  # type: ignore[arg-type]


def parts_of(traced: Any) -> tuple[Tracer, Any] | None:
    """The tracer and the original behind what `sot.trace` returned; None for anything else."""
    if type(traced) is FunctionType and traced.__code__ is _TRACED_CODE:
        cells = dict(zip(_TRACED_CODE.co_freevars, traced.__closure__ or (), strict=True))
        return cells["tracer"].cell_contents, cells["function"].cell_contents
    if issubclass(type(traced), Proxy):
        return traced._sot_tracer, traced._sot_original
    return None


def wrap(tracer: Tracer, original: object) -> Any:
    # `inspect` tells generators and coroutines by their code, which only a proxy can lend.
    if type(original) is FunctionType and not original.__code__.co_flags & _RESUMABLE:
        return functools.wraps(original)(_wrap_call(tracer, original))
    cls = type(original)
    passed_on = tuple(name for name in _PASSED_ON if hasattr(cls, name))
    proxy = object.__new__(_proxy_class(passed_on, cls is FunctionType))
    object.__setattr__(proxy, "_sot_tracer", tracer)
    object.__setattr__(proxy, "_sot_original", original)
    return proxy


def as_function(traced: object) -> Any:
    """A traced method or object as a plain function, which a copy of its holder shares."""
    parts = parts_of(traced)
    if parts is None or type(parts[1]) is FunctionType:
        return traced
    return functools.wraps(parts[1], updated=())(_wrap_call(*parts))


class Proxy:
    """Stands for a model or another callable object, and has no state of its own."""

    __slots__ = ("__weakref__", "_sot_original", "_sot_tracer")
    _sot_original: Any
    _sot_tracer: Tracer

    @when_simulated(_call_within)
    def __call__(self, /, *args: object, **kwargs: object) -> object:
        try:
            return self._sot_tracer.call(self._sot_original, args, kwargs)
        except BaseException as error:
            strip_scaffolding(error)
            raise

    def __getattribute__(self, name: str) -> object:
        if name in _OWN:
            return super().__getattribute__(name)  # the one spelling that Dynamo can follow
        original = self._sot_original
        if name == "__wrapped__" and not hasattr(original, name):
            return original
        value = getattr(original, name)
        if name.startswith("__") or not _is_method(original, name, value):
            return value
        if _manages_model(original, name):
            return _keeping_proxy(self, value)
        return functools.wraps(value)(_wrap_call(self._sot_tracer.for_method(name), value))

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._sot_original, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._sot_original, name)

    def __dir__(self) -> list[str]:
        return dir(self._sot_original)

    def __repr__(self) -> str:
        return repr(self._sot_original)

    def __str__(self) -> str:
        return str(self._sot_original)

    def __copy__(self) -> object:
        return _rewrap(self._sot_tracer.options, copy.copy(self._sot_original))

    def __deepcopy__(self, memo: dict[int, object]) -> object:
        return _rewrap(self._sot_tracer.options, copy.deepcopy(self._sot_original, memo))

    def __reduce_ex__(self, protocol: object) -> Any:
        original = self._sot_original
        module = inspect.getmodule(original) if type(original) is FunctionType else None
        if module is not None and vars(module).get(original.__qualname__) is self:
            return original.__qualname__  # a decorated function: the name is the proxy's now
        return _rewrap, (self._sot_tracer.options, original)


def _rewrap(options: Options, original: object) -> Any:
    return wrap(Tracer(options), original)


def _is_method(original: object, name: str, value: object) -> bool:
    bound = type(value) is MethodType and value.__self__ is original
    return bound or (name == "forward" and callable(value))


def _manages_model(original: object, name: str) -> bool:
    """Whether a method is the framework's own, like `eval` or `state_dict`."""
    bases = (adapter.model_type for adapter in adapters_in_use())
    return name != "forward" and any(
        base and isinstance(original, base) and hasattr(base, name) for base in bases
    )


def _keeping_proxy(proxy: Proxy, method: Any) -> object:
    """So that `model = sot.trace(model).eval()` is still traced."""

    @functools.wraps(method.__func__)
    def call(self: Proxy, /, *args: object, **kwargs: object) -> object:
        result = method(*args, **kwargs)
        return self if result is self._sot_original else result

    return MethodType(call, proxy)


@functools.cache
def _proxy_class(passed_on: tuple[str, ...], binds: bool) -> type[Proxy]:
    def passing_on(name: str) -> object:
        return lambda self, *args: getattr(self._sot_original, name)(*args)

    namespace: dict[str, object] = {name: passing_on(name) for name in passed_on}
    if binds:
        namespace["__get__"] = lambda self, owner, cls=None: (
            self if owner is None else MethodType(self, owner)
        )
    return type("Traced", (Proxy,), {**namespace, "__slots__": ()})
