"""Native calls under `explain`: on shadows and copies, on examples, or not at all."""

from __future__ import annotations

import operator
import sys
from collections import defaultdict
from functools import partial
from types import FunctionType, MappingProxyType
from typing import Any

from sot.decode import NULL
from sot.libraries.callees import Callee, identify, names
from sot.simulator import Frame, Keywords, Route
from sot.simulator.callables import python_method
from sot.simulator.callbacks import consumable
from sot.simulator.consumers import as_dict
from sot.simulator.iteration import callback
from sot.simulator.kinds import SCALARS, is_class
from sot.simulator.native import run_plain
from sot.simulator.operators import Returning
from sot.symbolic import allowlist, conversions, imitations, iterators
from sot.symbolic.overlay import CONTAINERS
from sot.symbolic.path import SymbolicPath
from sot.symbolic.proxies import VIEWS, behind
from sot.symbolic.unknowns import derive, is_unknown, leaves, unknown

# These take the items out of an iterable, and do not look at them.
_COLLECTS_FIRST = names("""
    list tuple set frozenset enumerate reversed sorted collections.deque itertools.islice
    itertools.cycle itertools.permutations itertools.combinations itertools.pairwise itertools.tee
    itertools.groupby itertools.accumulate dict dict.fromkeys
    collections.OrderedDict collections.OrderedDict.fromkeys
""")
_COLLECTS_ALL = names("zip itertools.chain itertools.zip_longest itertools.product")
_COLLECTS_REST = names("""
    map filter itertools.starmap itertools.filterfalse itertools.takewhile itertools.dropwhile
    itertools.chain.from_iterable tuple.__new__ frozenset.__new__
""")
_COLLECTING_METHODS = names("extend extendleft update __init__ __iadd__ iadd union reduce")
_MAPPING_TAKERS = names("""
    dict dict.update dict.__init__ collections.OrderedDict collections.OrderedDict.update
    collections.OrderedDict.__init__
""")
# These compute with the items.
_FOLDS = {"sum": 0, "min": 0, "max": 0, "math.prod": 0, "math.fsum": 0, "str.join": 1}
# These look at the first argument and at keys, but not at items.
_SHALLOW = names("""
    len truth bool getitem setitem delitem __getitem__ __setitem__ __delitem__ __len__ get pop
    popitem popleft setdefault append appendleft insert add discard clear copy __copy__ reverse sort
    keys values items __iter__ __reversed__ __next__ move_to_end rotate hash dir __reduce_ex__
    __reduce__ __hash__ send throw close next __get__ __init_subclass__ __subclasshook__
""")
_KEYED = names("getitem __getitem__ get pop setitem __setitem__ delitem __delitem__ insert")
_LOOKUPS = ("getitem", "missing")
_COUNTED = names("getitem setitem mul imul islice")
_VIEWS = names("keys values items __iter__ __reversed__ reversed")
_JOINS = names("add iadd mul imul or_ ior concat __add__ __mul__ __rmul__ __iadd__ __or__")
_SPECIAL_NAMES = {"truth": "__bool__", "ascii": "__repr__", "getattr": "__getattribute__"}
_IN_PLACE = {f"__i{name}__" for name in names("add sub mul matmul truediv floordiv mod pow and or")}
_IN_PLACE |= {"__ixor__", "__ilshift__", "__irshift__"}
_TEXT = names("repr str ascii format mod __repr__ __str__ __format__ __mod__ format_map")
_KEEP_THEIR_ARGUMENTS = names("fromkeys reduce min max repeat")
_PAIR_TAKERS = names("ior __ior__ defaultdict")
_ASKED = "getitem contains len iter reversed str truth bool or ror get keys values items copy "
# What a read-only view of a mapping, and what a weak proxy, passes on.
_FORWARDED = names(_ASKED), names(_ASKED + "setitem delitem int float index abs bytes next")
_MAKERS = names("__new__ copy __copy__ fromkeys sorted allocate_lock")


def route_for(path: SymbolicPath, function: object) -> Route:
    callee = identify(function)
    imitation = imitations.find(callee, function)
    if imitation is not None:
        return partial(imitation, path)
    access = allowlist.access_of(callee, function)
    if access == "skipped":
        return path.skip
    return _Native(path, callee, access, function).call


class _Native:
    """The route of a native function that is safe to call, on shadows and copies."""

    def __init__(self, path: SymbolicPath, callee: Callee, access: str, function: Any) -> None:
        self.path, self.callee, self.access = path, callee, access
        name = callee.name
        if is_class(function):
            name = identify(allowlist.native_base(function)).name
        self.name, self.method = name, name.rpartition(".")[2]
        is_protocol = "." not in name or (callee.module == "operator" and "hint" not in name)
        default = f"__{self.method.strip('_')}__"
        self.special = _SPECIAL_NAMES.get(self.method, default) if is_protocol else None
        self.makes = is_class(function) or self.method in _MAKERS
        self.needs_own = access != "writes" and allowlist.needs_own_object(callee, function)
        self.iterables = (
            slice(0, 1) if name in _COLLECTS_FIRST
            else slice(0, None) if name in _COLLECTS_ALL
            else slice(1, None) if name in _COLLECTS_REST
            else slice(1, 2) if self.method in _COLLECTING_METHODS and access != "holds"
            else None
        )  # fmt: skip
        self.is_lookup = name == "dict.get"
        self.is_shallow = self.method in _SHALLOW and name != "operator.add"

    def call(self, frame: Frame, function: object, args: list[object], kwargs: Keywords) -> Any:
        path, overlay = self.path, self.path.overlay
        if self.is_lookup and len(args) > 1 and type(args[0]) is dict and not is_unknown(args[1]):
            table = overlay.shadows.get(id(args[0]), args[0])  # the commonest call of all
            found = run_plain(frame, function, [table, *args[1:]], kwargs)
            return args[0] if found is table else found
        if self.needs_own and args and not iterators.is_own(path, args[0]):
            if self.method != "__init__":
                return imitations.on_foreign(path, frame, function, args, kwargs)
            return None
        if self.method == "throw":
            overlay.will_raise(args[-1])
        if self.access == "holds":
            result = run_plain(frame, function, args, kwargs)
            return overlay.adopt(result) if self.makes and not is_class(result) else result
        first: Any = args[0] if args else None
        cls = type(first)
        if id(cls) in VIEWS and (found := self._through_view(frame, function, args, kwargs)):
            return found[0]
        if cls is Returning and is_unknown(first.result):
            return path.decide(frame, first.result) if function is bool else first.result
        if self.method in _COUNTED and len(args) > 1 and self._takes_an_index(first):
            args = [first, conversions.converted(frame, args[1], "__index__"), *args[2:]]
        if id(cls) not in SCALARS and cls is not dict and cls is not list and cls is not tuple:
            found = self._on_object(frame, function, args, kwargs)
            if found is not NULL:
                return found
        if self.name in ("sorted", "list.sort") and not kwargs and id(first) in overlay.shadows:
            # The simulator judged by the real list whether it has to watch the comparisons.
            return frame.machine.invoke(frame, function, [overlay.shadows[id(first)], *args[1:]])
        args = list(args)
        if self.method in _KEYED and len(args) > 1 and id(type(args[1])) not in SCALARS:
            found = self._with_odd_key(frame, args)
            if found is not NULL:
                return found
        if self.iterables is not None and (self.method != "iadd" or issubclass(cls, CONTAINERS)):
            args[self.iterables] = [self._iterable(frame, value) for value in args[self.iterables]]
        elif not self.is_shallow and not self._only_moves_items(frame, args, kwargs):
            found = self._on_contents(frame, function, args, kwargs)
            if found is not NULL:
                return found
        if self.name == "itertools.accumulate" and len(args) == 1 and "func" not in (kwargs or ()):
            args.append(callback(operator.add))  # or it would add stand-ins natively
        if kwargs and type(kwargs.get("key")) is FunctionType:
            kwargs = {**kwargs, "key": callback(kwargs["key"])}
        if self.access == "writes" or self.method in _VIEWS:
            target = overlay.writable(first) if id(cls) not in SCALARS else None
            if target is not None:
                args[0] = target
            elif self.method.endswith("item") and cls is not tuple and id(cls) not in SCALARS:
                return path.skip(frame, function, args, kwargs)
        elif args:
            args[0] = overlay.shadows.get(id(args[0]), args[0])
        kwargs = self._protect(frame, args, kwargs)
        box = [run_plain(frame, function, args, kwargs)]
        is_unshared, result = sys.getrefcount(box[0]) == 2, box[0]
        if args and result is args[0]:
            return first
        if id(type(result)) in SCALARS or self.method == "reduce":
            return result
        finds = (self.is_shallow and self.method not in _VIEWS) or self.name in _FOLDS
        is_new = self.makes or (not finds and allowlist.has_state(frame, result))
        return overlay.adopt(result) if is_new and is_unshared else result

    def _through_view(
        self, frame: Frame, function: object, args: list[object], kwargs: Keywords
    ) -> Any:
        """In a list, the result of asking the object behind `args[0]`; None if the view answers."""
        inner, invoke = behind(args[0]), frame.machine.invoke
        is_proxy = type(args[0]) is not MappingProxyType
        if inner is args[0] or self.method.strip("_") not in _FORWARDED[is_proxy]:
            return None
        if self.special is None:
            function, args = invoke(frame, getattr, [inner, self.method]), args[1:]
            return [invoke(frame, function, args, kwargs)]
        return [invoke(frame, function, [inner, *args[1:]], kwargs)]

    def _protect(self, frame: Frame, args: list[object], kwargs: Keywords) -> Keywords:
        """Swap the caller's iterators and contexts for copies, where a call may change them."""

        def protect(value: Any, is_pairs: bool = False) -> object:
            if is_pairs and type(value := self.path.overlay.contents(value)) in (list, tuple):
                return [protect(part) for part in value]
            if self.callee.module.endswith("decimal") and not iterators.is_own(self.path, value):
                context = sys.modules["_decimal"].Context  # which notes each rounding
                value = context.copy(value) if issubclass(type(value), context) else value
            return iterators.protected(self.path, frame, value)

        if self.method.strip("_") == "setitem" and len(args) == 3 and type(args[1]) is slice:
            args[2] = iterators.safe_to_consume(self.path, frame, args[2])
        if self.is_shallow or self.method in _KEEP_THEIR_ARGUMENTS:
            return kwargs
        takes_pairs = self.method in _PAIR_TAKERS
        start = 1 if takes_pairs or self.access == "writes" else 0
        args[start:] = [protect(value, takes_pairs) for value in args[start:]]
        if not kwargs or takes_pairs or self.name in _MAPPING_TAKERS:
            return kwargs
        return {name: protect(value) for name, value in kwargs.items()}

    def _takes_an_index(self, first: object) -> bool:
        if self.method.endswith("mul"):
            return type(first) in (str, bytes, list, tuple)
        return self.method == "islice" or self.path.arrays.adapter_of(first) is not None

    def _on_object(self, frame: Frame, function: object, args: list[Any], kwargs: Keywords) -> Any:
        """The first argument is no plain value, so the function may not run natively on it."""
        path, first = self.path, args[0]
        if is_unknown(first):
            if function is operator.truth:
                return path.decide(frame, first)
            if self.access == "writes" and self.method.endswith("item"):
                return None
            return (
                NULL
                if self.iterables or self.name in _FOLDS
                else self._infer(frame, function, args, kwargs)
            )
        if path.arrays.adapter_of(first) is not None:
            if function is operator.truth:
                return path.decide(
                    frame, path.ops.infer(self.callee, frame, function, args, None), first
                )
            is_blind = self.iterables or self.name in _FOLDS or function in (hash, dir)
            return NULL if is_blind else path.ops.infer(self.callee, frame, function, args, kwargs)
        if self.special is not None:
            method = frame.machine.kind(type(first)).lookup(self.special)
            if type(method) is FunctionType and path.is_users(method):
                return path.enter_quietly(frame, method, list(args), kwargs)
            is_foreign = method is not NULL and self.special in _IN_PLACE
            if is_foreign and path.overlay.writable(first) is None:
                return path.skip(frame, function, args, kwargs)
        if issubclass(type(first), defaultdict) and self.method.strip("_") in _LOOKUPS:
            key, now = args[-1], path.overlay.shadows.get(id(first), first)
            if first.default_factory is not None and not run_plain(frame, now.__contains__, [key]):
                value = frame.machine.invoke(frame, first.default_factory, [])
                run_plain(frame, dict.__setitem__, [path.overlay.writable(first), key, value])
                return value
        return NULL

    def _iterable(self, frame: Frame, value: object) -> Any:
        value = behind(value)
        if self.name in _MAPPING_TAKERS and hasattr(type(value), "keys"):
            value = as_dict(frame, value)
            return self.path.overlay.shadows.get(id(value), value)
        if self.name == "reversed" and python_method(frame, value, "__getitem__"):
            invoke = frame.machine.invoke
            indices = range(run_plain(frame, operator.index, [invoke(frame, len, [value])]))
            return [invoke(frame, operator.getitem, [value, index]) for index in indices]
        value = iterators.safe_to_consume(self.path, frame, consumable(frame, value))
        if self.method == "from_iterable":
            return run_plain(frame, map, [callback(iter), value])
        if self.method == "starmap":
            return run_plain(frame, map, [callback(tuple), value])
        if self.name in _MAPPING_TAKERS:
            parts = run_plain(frame, list, [value])
            return [iterators.safe_to_consume(self.path, frame, part) for part in parts]
        return value

    def _only_moves_items(self, frame: Frame, args: list[Any], kwargs: Keywords) -> bool:
        if self.name in ("min", "max") and kwargs and "key" in kwargs:
            if len(args) == 1:
                args[0] = iterators.safe_to_consume(self.path, frame, args[0])
            return True
        if self.method in _JOINS and any(issubclass(type(a), list | tuple | dict) for a in args):
            for index, value in enumerate(args):
                if is_unknown(value) and self.method.strip("_").endswith("mul"):
                    args[index] = 2  # bounded, like a loop
                elif is_unknown(value):
                    args[index] = type(args[not index])(iter(value))
                elif self.path.arrays.adapter_of(value) is not None:
                    return False
                else:
                    args[index] = self.path.overlay.shadows.get(id(value), value)
            return True
        if args and type(args[0]) in (set, frozenset) and self.method.strip("_") != "contains":
            args[1:] = [iterators.safe_to_consume(self.path, frame, value) for value in args[1:]]
            return self.name not in ("repr", "str", "format")
        if self.method.strip("_") == "contains" and len(args) == 2:
            is_hashed = issubclass(type(args[0]), dict | set | frozenset)
            return is_hashed and not is_unknown(args[1])
        return False

    def _on_contents(
        self, frame: Frame, function: object, args: list[object], kwargs: Keywords
    ) -> Any:
        """For a function that looks into its arguments, unless all in them is known."""
        found = (
            NULL if kwargs else conversions.ordered(self.path, frame, self.callee, function, args)
        )
        if found is not NULL:
            return found
        position = _FOLDS.get(self.name, len(args))
        if position < len(args) and (self.name not in ("min", "max") or len(args) == 1):
            source = iterators.safe_to_consume(self.path, frame, args[position])
            args[position] = run_plain(frame, list, [source])
        for index, value in enumerate(args):
            if id(type(value)) not in SCALARS:
                if index or self.method not in ("mod", "imod"):
                    value = conversions.harmless(self.path, frame, self.callee, value)
                args[index] = iterators.protected(
                    self.path, frame, self.path.overlay.contents(value)
                )
        is_symbolic = self.path.is_symbolic
        if self.method in _TEXT and (
            any(map(allowlist.prints_itself, leaves((args, kwargs))))
            or conversions.reaches_inside(self.path, self.callee, args, kwargs)
        ):
            return self.path.unknown(frame, "1", "2")
        if not any(map(is_symbolic, leaves((args, kwargs)))):
            return NULL
        if self.access == "writes" and issubclass(type(args[0]), CONTAINERS):
            has_arrays = any(map(self.path.arrays.adapter_of, leaves(args)))
            if has_arrays and self.callee.module in ("_heapq", "_bisect"):
                raise self.path.stop(frame, f"`{self.callee.name}` would compare array data")
            return NULL if self.method != "remove" else None
        return self._infer(frame, function, args, kwargs)

    def _infer(self, frame: Frame, function: object, args: list[object], kwargs: Keywords) -> Any:
        path = self.path
        args = path.overlay.contents(args)
        if any(path.arrays.adapter_of(leaf) for leaf in leaves((args, kwargs))):
            return path.ops.infer(self.callee, frame, function, args, kwargs)
        return derive(function, args, kwargs)

    def _with_odd_key(self, frame: Frame, args: list[object]) -> Any:
        """A subscript of a builtin container, whose key may depend on data."""
        path, container = self.path, self.path.overlay.shadows.get(id(args[0]), args[0])
        is_mapping = issubclass(type(container), dict)

        def number(key: object) -> Any:
            if is_mapping:
                return key
            if path.arrays.adapter_of(key) is None:
                return conversions.converted(frame, key, "__index__")
            return path.ops.infer(identify(operator.index), frame, operator.index, [key], None)

        key = args[1]
        if type(key) is slice:
            bounds = map(number, (key.start, key.stop, key.step))  # as wide as they could be
            args[1] = slice(*(None if is_unknown(bound) else bound for bound in bounds))
            return NULL
        key = args[1] = number(key)
        if not is_unknown(key) or (is_mapping and (key in container or "set" in self.method)):
            return NULL
        if not issubclass(type(container), dict | list | tuple | range | str):
            return unknown(key.sot_origin)
        keys = list(container) if is_mapping else range(len(container))
        if not keys or self.method == "insert":
            args[1] = key if is_mapping else 0
            return NULL
        items = [container[each] for each in keys[:1000]]
        if "get" in self.method and all(id(type(item)) in SCALARS for item in items):
            return unknown(key.sot_origin, (items[0], items[-1]))
        args[1] = keys[path.pick_item(frame, items, key)]
        return NULL
