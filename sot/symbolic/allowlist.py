"""Which native functions `explain` may call. What is not listed here is not called."""

from __future__ import annotations

from enum import Enum
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
)
from typing import Any, Literal

from sot.decode import NULL
from sot.libraries.adapter import adapters_in_use, library_of, module_of
from sot.libraries.callees import Callee, identify, names
from sot.simulator import Frame
from sot.simulator.kinds import flags_of, is_class, mro_of, namespace_of
from sot.symbolic.overlay import CONTAINERS

Access = Literal["holds", "reads", "writes", "skipped"]
"""What a function does with its arguments: passes them on; looks into them; changes the first."""

_HEAP_TYPE = 1 << 9


_HOLDERS = names("""
    type id callable super slice property classmethod staticmethod issubclass isinstance object
    method function cell mappingproxy operator.is_ operator.is_not functools.partial
    functools.cmp_to_key functools.KeyWrapper.__call__
    functools._lru_cache_wrapper operator.itemgetter operator.attrgetter
    operator.methodcaller types.SimpleNamespace types.GenericAlias itertools.repeat
    _contextvars.ContextVar _thread.allocate_lock _thread.RLock _thread.lock _thread._local
    _thread.get_ident sys.exc_info sys.exception _abc._abc_instancecheck _abc._abc_subclasscheck
    _abc.get_cache_token _abc._abc_init _typing._idfunc __import__
""")
_READERS = names("""
    abs aiter all anext any ascii bin chr compile dir divmod enumerate filter format hash hex iter
    len map max min next oct ord pow range repr reversed round sorted sum zip os.fspath
    sys.intern sys.getsizeof sys.getdefaultencoding sys.getfilesystemencoding sys.is_finalizing
    sys.gettrace sys.getprofile functools.reduce collections.deque collections.OrderedDict
    collections.defaultdict collections._tuplegetter _weakref.getweakrefcount os._path_normpath
    os._path_splitroot_ex
""")
_READING_MODULES = names("""
    operator math cmath itertools _sre re _struct _string unicodedata _bisect _codecs binascii
    _hashlib _md5 _sha1 _sha2 _sha256 _sha512 _blake2 _sha3 zlib decimal _decimal _statistics
    datetime _datetime _json _stat typing _typing _weakref weakref
""")
_IMPURE = names("""
    now utcnow today setcontext localcontext clear_flags clear_traps register register_error
    unregister pack_into _remove_dead_weakref
""")
_VALUE_TYPES = names("""
    object type int float complex bool str bytes tuple frozenset range slice NoneType ellipsis
    dict_keys dict_values dict_items odict_keys odict_values odict_items mappingproxy property
    function method classmethod staticmethod code builtin_function_or_method method_descriptor
    wrapper_descriptor getset_descriptor member_descriptor
""")
_CONTAINER_READERS = names("""
    __getitem__ __contains__ __len__ __iter__ __reversed__ __eq__ __ne__ __lt__ __le__ __gt__
    __ge__ __add__ __mul__ __rmul__ __or__ __ror__ __and__ __sub__ __xor__ __repr__ __new__
    __reduce__ __class_getitem__ __copy__ get keys values items copy index count fromkeys union
    intersection difference symmetric_difference issubset issuperset isdisjoint decode hex
""")
_CONTAINER_NAMES = {cls.__name__ for cls in CONTAINERS}
_WRITERS = names("""
    operator.setitem operator.delitem operator.iadd operator.isub operator.imul operator.ior
    operator.iand operator.ixor operator.iconcat _heapq.heappush _heapq.heappop _heapq.heapify
    _heapq.heapreplace _heapq.heappushpop _heapq._heapify_max _heapq._heapreplace_max
    _heapq._heappop_max _bisect.insort_left _bisect.insort_right collections._count_elements
""")
_NEVER_ON_VALUES = names("__setattr__ __delattr__ __set__ __delete__ __call__ __set_name__")
# These change their object, which is harmless only if the path made it.
_STATEFUL = names("""
    __next__ __init__ __setstate__ update send throw close with_traceback add_note
    compress decompress flush asend athrow aclose __anext__
""")
_IMMUTABLE_TYPES = names("""
    Pattern Match Struct Decimal date time datetime timedelta timezone tzinfo UCD ReferenceType
    TypeVar TypeVarTuple ParamSpec TypeAliasType Generic Union GenericAlias
    odict_keys odict_items odict_values
""")
_STATE_READERS = names("copy __copy__ digest hexdigest __length_hint__ __sizeof__")
_OUTSIDE = (
    "subprocess.", "socket.", "ssl.", "shutil.", "tempfile.", "urllib.request.", "http.",
    "multiprocessing.", "concurrent.", "asyncio.", "importlib.metadata.", "traceback.print",
    "threading.Thread.start", "threading.Thread.join", "threading.Condition.wait", "pdb.",
    "logging.Logger._log", "logging.Logger.handle", "logging.basicConfig", "warnings.",
    "tqdm.std.tqdm.refresh", "tqdm.std.tqdm.close", "tqdm.std.tqdm.update", "linecache.",
    "torch.serialization.", "torch.distributed.distributed_c10d.init", "torch.hub.",
)  # fmt: skip
_SYSTEM = ("genericpath.", "pathlib.", "os.", "glob.", "platform.", "uuid.", "json.", "random.")
_IMPORTS = names("importlib.import_module importlib.util.find_spec importlib.__import__")


def callee_of(function: object) -> Callee:
    """Also knows the static methods of arrays, which do not say whose they are."""
    callee = identify(function)
    if type(function) is BuiltinFunctionType and function.__module__ is None:
        for adapter in adapters_in_use():
            cls = adapter.array_types[0]
            if getattr(cls, function.__name__, None) is function:
                name = f"{adapter.name}.{cls.__name__}.{function.__name__}"
                return Callee(name, adapter.name, adapter.name, adapter, False)
    return callee


def reaches_outside(callee: Callee) -> bool:
    """Whether a Python function is all about files, sockets, processes or output."""
    return callee.name.startswith(_OUTSIDE)


def asks_the_system(function: FunctionType) -> bool:
    """Whether a Python function's result may come from natives that are not called."""
    name = f"{function.__globals__.get('__name__')}.{function.__code__.co_qualname}"
    is_special = name.endswith("__") and not name.endswith(("__init__", "__exit__"))
    return name.startswith(_OUTSIDE + _SYSTEM) and not is_special


def has_code(value: object) -> bool:
    """Whether `value` is a function or an object that the user wrote."""
    if type(value) is FunctionType:
        return library_of(value.__code__.co_filename) is None
    if type(value) is MethodType or issubclass(type(value), partial | MethodWrapperType):
        return True
    if issubclass(type(value), BuiltinFunctionType):  # like the `append` of the user's list
        callee = identify(value)
        return callee.adapter is None and callee.module not in ("math", "cmath")
    if is_class(value) or issubclass(type(value), Enum | int | float | str):
        return False
    methods = (item for base in mro_of(type(value)) for item in namespace_of(base).values())
    return any(type(method) is FunctionType and has_code(method) for method in methods)


def prints_itself(value: object) -> bool:
    """Whether making text of `value` would run the user's code."""
    if issubclass(type(value), BaseException):
        parts = vars(BaseException)["args"].__get__(value)
        if any(prints_itself(part) for part in parts if part is not value):
            return True
    methods = (getattr(type(value), name) for name in ("__repr__", "__str__", "__format__"))
    return any(type(method) is FunctionType and has_code(method) for method in methods)


def imports(callee: Callee) -> bool:
    return callee.name in _IMPORTS


def native_base(cls: type) -> type:
    """The class whose C code makes the instances of `cls`."""
    bases = (base for base in mro_of(cls) if "__new__" in vars(base) or base is object)
    made_in_c = (base for base in bases if type(vars(base)["__new__"]) is not staticmethod)
    return next(made_in_c) if flags_of(cls) & _HEAP_TYPE else cls


def _is_immutable(cls: type) -> bool:
    return module_of(cls) == "builtins" or cls.__name__ in _IMMUTABLE_TYPES


def has_state(frame: Frame, value: object) -> bool:
    """Whether `value` is a native object that its own methods may change."""
    kind = frame.machine.kind(type(value))
    return kind.lookup("__next__") is not NULL or not _is_immutable(native_base(kind.cls))


def needs_own_object(callee: Callee, function: object) -> bool:
    """Whether a method may change its object. Of a library's class, any may that is not listed."""
    method = callee.name.rpartition(".")[2]
    if "." in callee.name and method in _STATEFUL:
        return True
    if type(function) is not MethodDescriptorType or method in _STATE_READERS:
        return False
    cls = function.__objclass__
    return not (_is_immutable(cls) or issubclass(cls, CONTAINERS))


def access_of(callee: Callee, function: Any) -> Access:
    if is_class(function) or callee.name.endswith(".__new__"):
        return _class_access(function if is_class(function) else function.__self__)
    name = callee.name
    owner, _, method = name.rpartition(".")
    if name in _HOLDERS or name in ("object.__init__", "property.setter", "type.__init__"):
        return "holds"
    if name in _WRITERS:
        return "writes"
    if name in _READERS:
        return "reads"
    if owner.removeprefix("collections.") in _CONTAINER_NAMES:
        return "reads" if method in _CONTAINER_READERS else "writes"
    cls: Any = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if is_class(cls) and (issubclass(cls, BaseException) or method == "__init__"):
        return "holds" if _class_access(cls) != "skipped" else "skipped"
    if method in _NEVER_ON_VALUES and owner != "weakref.ReferenceType":
        return "skipped"
    if callee.module == "builtins":
        is_iterator = (is_class(cls) and "__next__" in vars(cls)) or owner.endswith("coroutine")
        return "reads" if owner in _VALUE_TYPES or is_iterator else "skipped"
    return "reads" if callee.module in _READING_MODULES and method not in _IMPURE else "skipped"


def _class_access(cls: type) -> Access:
    base = native_base(cls)
    module = module_of(base).lstrip("_")
    name = base.__qualname__ if module == "builtins" else f"{module}.{base.__qualname__}"
    if issubclass(base, BaseException) or name in _HOLDERS or f"_{name}" in _HOLDERS:
        return "holds"
    is_value = name in _VALUE_TYPES or name in _READERS or base in CONTAINERS
    return "reads" if is_value or module in _READING_MODULES else "skipped"
