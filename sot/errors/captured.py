"""The mirror of Python's exception tree, in which the user's exceptions are reported."""

from __future__ import annotations

import builtins
import threading
import weakref
from functools import partial
from typing import Any, ClassVar, TypeGuard

from sot.errors.exceptions import SotErrorBase

PREFIX = "SotCaptured"

# Read through the slots of the base classes, which no subclass or metaclass can override.
_name_of = vars(type)["__name__"].__get__
_mro_of = vars(type)["__mro__"].__get__
_bases_of = vars(type)["__bases__"].__get__
_STATE = [
    vars(BaseException)[name]
    # Setting the cause also sets the flag, so the flag comes after it.
    for name in ("args", "__cause__", "__context__", "__suppress_context__", "__traceback__")
]


class _Mirror(type):
    _mirrored: weakref.ref[type[BaseException]]

    def mro(cls) -> list[type]:
        # Python's own merge can fail once the bases that are not exceptions are left out.
        ancestors = vars(cls).get("_ancestors")
        return [cls, *ancestors, *SotErrorBase.__mro__] if ancestors else super().mro()

    def __subclasscheck__(cls, other: type) -> bool:
        """Also follows what an abstract exception class has registered."""
        mine, theirs = mirrored_by(cls), mirrored_by(other)
        if mine is None or theirs is None:
            return super().__subclasscheck__(other)
        return issubclass(theirs, mine)

    def __instancecheck__(cls, instance: object) -> bool:
        return issubclass(type(instance), cls)


class SotCapturedBaseException(SotErrorBase, metaclass=_Mirror):
    """An exception of the user's, as `sot` saw it. Mirrors `BaseException`."""

    __module__ = "sot"
    _mirrored: ClassVar[object] = weakref.ref(BaseException)
    original: BaseException | None = None
    tracked_args: object = None

    def __str__(self) -> str:
        return super().__str__() if self.original is None else str(self.original)

    def __reduce__(self) -> str | tuple[object, ...]:
        if self.original is None:
            return super().__reduce__()
        return SotCapturedExceptionFactory.create, (self.original, self.tracked_args)


# By id, because a metaclass can make classes equal or unhashable.
_mirrors: dict[int, type[SotCapturedBaseException]] = {id(BaseException): SotCapturedBaseException}
_lock = threading.RLock()


def mirrored_by(mirror: type) -> type[BaseException] | None:
    """The class that `mirror` stands for; None if that is gone, or if this is no mirror."""
    reference = vars(mirror).get("_mirrored") if type(mirror) is _Mirror else None
    return reference() if reference else None


def is_exception_class(value: object) -> TypeGuard[type[BaseException]]:
    return issubclass(type(value), type) and issubclass(value, BaseException)  # type: ignore[arg-type]


def _mirrors_of(classes: tuple[type, ...]) -> tuple[type, ...]:
    return tuple(map(SotCapturedExceptionFactory.get, filter(is_exception_class, classes)))


def _new_mirror(cls: type[BaseException]) -> Any:
    name = _name_of(cls)
    namespace = {
        "__doc__": f"Mirrors `{name}`.",
        "__module__": "sot" if vars(builtins).get(name) is cls else __name__,
        "_mirrored": weakref.ref(cls, partial(_mirrors.pop, id(cls))),
        "_ancestors": _mirrors_of(_mro_of(cls)[1:]),
    }
    return _Mirror(PREFIX + name, _mirrors_of(_bases_of(cls)), namespace)


class SotCapturedExceptionFactory:
    """Makes the mirrors: `issubclass(get(A), get(B))` exactly when `issubclass(A, B)`."""

    @staticmethod
    def get(exception_type: type[BaseException]) -> type[SotCapturedBaseException]:
        """The mirror of an exception class. That of a mirror is itself."""
        if not is_exception_class(exception_type):
            raise TypeError(f"get needs an exception class, not {exception_type!r:.60}")
        if issubclass(type(exception_type), _Mirror):
            return exception_type  # type: ignore[return-value]
        with _lock:
            key = id(exception_type)
            return _mirrors.get(key) or _mirrors.setdefault(key, _new_mirror(exception_type))

    @staticmethod
    def create(exception: BaseException, tracked_args: object = None) -> SotCapturedBaseException:
        """An instance of the exception's mirror, with its arguments, chain and traceback."""
        if not issubclass(type(exception), BaseException):
            raise TypeError(f"create needs an exception instance, not {exception!r:.60}")
        captured = SotCapturedExceptionFactory.get(type(exception))()
        for slot in _STATE:
            slot.__set__(captured, slot.__get__(exception))
        captured.original = exception
        if type(exception) is type(captured):
            captured.original = exception.original
            tracked_args = exception.tracked_args if tracked_args is None else tracked_args
        captured.tracked_args = tracked_args
        return captured


def builtin_mirror(name: str) -> type[SotCapturedBaseException] | None:
    """The mirror with a name like `SotCapturedKeyError`, made on first use."""
    cls = vars(builtins).get(name.removeprefix(PREFIX)) if name.startswith(PREFIX) else None
    return SotCapturedExceptionFactory.get(cls) if is_exception_class(cls) else None


def builtin_mirror_names() -> list[str]:
    found = vars(builtins).items()
    return [PREFIX + name for name, cls in found if is_exception_class(cls) and name[0] != "_"]
