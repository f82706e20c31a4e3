"""What a run read of the objects that were there before it, as a tree that holds none of them.

Only objects reached from the call's arguments, the function, globals and classes are tracked, so
the run's own temporaries cost one failed lookup each.
"""

from __future__ import annotations

import math
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Container, Hashable
from enum import Enum
from functools import partial
from itertools import islice
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from sot.arrays.adapter import ArrayTypes
from sot.decode import NULL
from sot.simulator import Frame
from sot.simulator.frame import cell_contents
from sot.simulator.kinds import SCALARS, Kind, mro_of, namespace_of
from sot.simulator.world import WHOLE
from sot.targets.recompiling import Recompiling
from sot.tracing.guards.names import unpacked_in_vain
from sot.tracing.guards.traits import DEFAULTS, VALUES, Trait, traits_of
from sot.tracing.sites import user_frame

MAX_DEPTH = 64
"""How many steps from the call's arguments a value may be and still be guarded."""
MAX_TEXT = 4096
MAX_ITEMS = 2048
"""How many items of one container are guarded. Each costs a line of generated code."""
_EAGER_ITEMS = 256
_MAX_UNNAMED_ITEMS = 64
_ARGUMENT_DEPTH = 3  # an item of an argument

# A leaf is (one of these, its payload).
ABSENT, VALUE, SAME, TYPE, ARRAY, EMPTY = range(6)
Leaf = tuple[int, Any]
Read = tuple["Node | Leaf", CodeType | None, int, bool]
"""What was found; the code and offset that read it; and whether the compiler would."""

ABSENT_LEAF: Leaf = (ABSENT, None)
_EMPTY: Leaf = (EMPTY, None)
_ROOTS, _CONTAINERS = (type, ModuleType), (dict, list, tuple)
_PER_THREAD = threading.local.__getattribute__
_NOT_OWN: Read = (ABSENT_LEAF, None, 0, True)
_PARTS = {
    id(MethodType): ("__self__", "__func__"),
    id(partial): ("func", "args", "keywords"),
    id(staticmethod): ("__func__",),
    id(classmethod): ("__func__",),
}


class Node:
    """An object that was reached, and what was read of it."""

    length: int | None = None
    keys: list[Any] | None = None
    """All keys of a dict, if their order was seen."""
    code: CodeType | None = None
    container: type | None = None
    """dict, list or tuple, if the object is one."""
    changed = False
    """Whether the run has added or removed items, so that the length is no longer the caller's."""
    size_read: Read | None = None
    used: set[int] | None = None
    """Of a sequence that is an argument, the items known to be used, if any use was seen."""
    own: Node | None = None
    """The node of its `__dict__`."""
    test: Callable[[Any], bool] | None = None
    """What a shortcut found to hold of the object."""

    def __init__(self, value: Any, depth: int) -> None:
        self.cls = weakref.ref(type(value))
        self.address = id(value)
        self.depth = depth
        self.items: dict[Any, Read | None] = {}
        """None stands for an item that the run wrote before it read it."""
        self.parts: dict[Any, Read | None] = {}
        """By name: `__dict__`, slots, a method's halves. By number: cells. Or by `Trait`."""

    @property
    def is_exact(self) -> bool:
        """Whether a container is of no subclass."""
        return self.cls() is self.container


def is_key(key: Any) -> bool:
    """Whether a dict key can be kept, and looked up again with no code of the user's."""
    cls = type(key)
    return id(cls) in SCALARS or (cls is tuple and SCALARS.issuperset(map(id, map(type, key))))


class Reads:
    def __init__(
        self, tracked: dict[int, Container[Any]], arrays: ArrayTypes, policy: Recompiling
    ) -> None:
        self._declared_axes = policy.declared_axes
        self._tracked: dict[int, Any] = tracked
        self._arrays = arrays
        self._traits: dict[int, tuple[Trait, ...]] = {}
        self.containers: set[int] = set()
        """The ids of the dicts, lists and tuples of which not all is known yet."""
        self.nodes: dict[int, Node] = {}
        self.roots: dict[int, tuple[weakref.ref[Any], Hashable, Node]] = {}
        """Modules, classes and functions, which are found again by identity."""

    def read(self, frame: Frame | None, value: Any, depth: int) -> Read:
        if value is NULL:
            found: Node | Leaf = ABSENT_LEAF
        elif value is None or type(value) is bool or type(value) is int:
            found = VALUE, value
        else:
            found = self._reach(value, depth + 1)
        if frame is None:
            return found, None, 0, True
        site = frame if frame.program.is_users else user_frame(frame) or frame
        return found, site.code, site.at, not frame.context.eager_only

    def _reach(self, value: Any, depth: int) -> Node | Leaf:
        cls = type(value)
        node = self.nodes.get(id(value))
        if node is not None and id(value) not in self.roots:
            return node
        if cls is dict and depth <= MAX_DEPTH:
            return self._node(value, depth)
        if self._arrays.adapters.get(id(cls)) and depth > _ARGUMENT_DEPTH:  # a model's weights
            adapter: Any = self._arrays.adapters[id(cls)]
            return ARRAY, (weakref.ref(cls), adapter, adapter.signature(value), ())
        if id(cls) in SCALARS:
            if cls is float and value != value:
                node = Node(value, depth)
                node.test = math.isnan
                return node
            too_long = (cls is str or cls is bytes) and len(value) > MAX_TEXT
            return (TYPE, weakref.ref(cls)) if too_long or value != value else (VALUE, value)
        if cls is OrderedDict and not value:  # each module has a handful, for its hooks
            return _EMPTY
        if cls is ModuleType or issubclass(cls, _ROOTS):
            self._root(value, value.__name__ if cls is ModuleType else "")
            return SAME, weakref.ref(value)
        if node is not None:
            return node
        if cls is not FunctionType:
            adapter = self._arrays.adapter_of(value)
            if adapter is not None:
                declared = self._declared_axes(value) if depth <= _ARGUMENT_DEPTH else ()
                return ARRAY, (weakref.ref(cls), adapter, adapter.signature(value), declared)
            if id(cls) in self._arrays.constants or cls is object:  # the latter, a sentinel
                return VALUE, value
            if issubclass(cls, Enum) and value._name_ in cls._member_map_:
                # a member may allow no weak reference
                return SAME, partial(_member, weakref.ref(cls), value._name_)
            if cls is BuiltinFunctionType and _is_unbound(value):
                return SAME, weakref.ref(value)
        return (TYPE, weakref.ref(cls)) if depth > MAX_DEPTH else self._node(value, depth)

    def _node(self, value: Any, depth: int) -> Node:
        cls = type(value)
        node = self.nodes[id(value)] = Node(value, depth)
        if cls is dict or cls is list:
            node.container = cls
            self._tracked[id(value)] = node.items
            self.containers.add(id(value))
            return node
        self._tracked[id(value)] = set()
        if cls is FunctionType:
            node.code = value.__code__
            for number, cell in enumerate(value.__closure__ or ()):
                node.parts[number] = self.read(None, cell, depth)
            if "<" in node.code.co_qualname:  # one code object, for many functions
                self._note_traits(value, node, DEFAULTS)
                self.deep(None, value.__kwdefaults__, 1)
        elif id(cls) in _PARTS:
            for name in _PARTS[id(cls)]:
                node.parts[name] = self.read(None, getattr(value, name), depth)
            if cls is partial:
                self.deep(None, value.keywords, 1)
        elif issubclass(cls, _CONTAINERS):
            node.container = next(base for base in _CONTAINERS if issubclass(cls, base))
            self.containers.add(id(value))
            # The simulator reads tuples in several ways without asking.
            if node.container is tuple and tuple.__len__(value) <= _EAGER_ITEMS:
                self.whole(None, value, node)
                if depth <= _ARGUMENT_DEPTH:
                    self.containers.add(id(value))  # to hear of `use`
        elif not issubclass(cls, _ROOTS):
            traits = self._traits.get(id(cls))
            if traits is None:  # the run's `ArrayTypes` keeps the class, and so its id
                traits = self._traits[id(cls)] = traits_of(value)
            if traits:
                self._note_traits(value, node, traits)
        return node

    def _note_traits(self, value: Any, node: Node, traits: tuple[Trait, ...]) -> None:
        for trait in traits:
            node.parts[trait] = self.read(None, trait.of(value), node.depth)

    def _root(self, value: Any, name: Hashable) -> Node:
        if id(value) not in self.roots:
            node = self.nodes.get(id(value)) or self._node(value, 0)
            self.roots[id(value)] = weakref.ref(value), name, node
        return self.roots[id(value)][2]

    def function(self, function: FunctionType) -> None:
        """The run enters `function`, and may read its globals."""
        namespace = function.__globals__
        if id(namespace) not in self.nodes:
            name = dict.get(namespace, "__name__")
            module = sys.modules.get(name) if type(name) is str else None
            if type(module) is ModuleType and vars(module) is namespace:
                self._root(module, name).parts["__dict__"] = self.read(None, namespace, 0)
            else:
                self._root(function, "").parts["__globals__"] = self.read(None, namespace, 0)

    def attribute(self, frame: Frame, owner: Any, name: str) -> None:
        node, seen = self.nodes[id(owner)], self._tracked[id(owner)]
        cls, machine = type(owner), frame.machine
        if type(seen) is not set or node.cls() is not cls:
            return
        seen.add(name)
        kind = machine.kinds.get(id(cls)) or machine.kind(cls)
        if kind.getattribute is _PER_THREAD:
            if kind.lookup(name) is NULL and type(kind.lookup("__init__")) is not FunctionType:
                node.parts[name] = self.read(frame, slot_of(owner, name), node.depth)
            return
        own = node.own or self._own(owner, node, kind)
        if own is not None:
            if name == "__dict__":
                return
            value = kind.dict_getter(owner).get(name, NULL)  # type: ignore[misc]
            if name not in own.items:
                # What is found instead, in the class or by its hook, says where it was read.
                inherited = value is NULL and name in kind.stored_names
                own.items[name] = _NOT_OWN if inherited else self.read(frame, value, own.depth)
            if value is not NULL:
                return
        elif cls is CellType:
            node.parts[name] = self.read(frame, cell_contents(owner), node.depth)
            return
        elif issubclass(cls, type):
            kind = machine.kind(owner)
        if kind.is_builtin:
            return
        root = self.roots.get(id(kind.cls))
        shared = root[2] if root else self._root(kind.cls, "")
        if not shared.items:  # calling an instance reads this without asking
            shared.items["__call__"] = self.read(None, kind.lookup("__call__"), 0)
        if name not in shared.items:
            found = kind.lookup(name)
            if type(found) is MemberDescriptorType and kind.cls is cls:
                node.parts[name] = self.read(frame, slot_of(owner, name), node.depth)
            else:
                shared.items[name] = self.read(frame, found, 0)

    def member(self, frame: Frame, owner: Any, attribute: str, key: str) -> None:
        node = self.nodes[id(owner)]
        own = node.own if node.cls() is type(owner) else None
        if own is not None:
            members = owner.__dict__[attribute]
            if attribute not in own.items:
                inner = self.nodes.get(id(members)) or self._node(members, own.depth + 1)
                own.items[attribute] = inner, None, 0, True
            known = self.nodes.get(id(members)) if own.items[attribute] else None
            if known is not None and key not in known.items:
                known.items[key] = self.read(frame, members.get(key, NULL), known.depth)

    def _own(self, owner: Any, node: Node, kind: Kind) -> Node | None:
        """The node of the object's `__dict__`."""
        namespace = kind.dict_getter and kind.dict_getter(owner)
        if type(namespace) is dict and kind.shows_its_dict:
            node.own = self.nodes.get(id(namespace)) or self._node(namespace, node.depth)
            node.parts["__dict__"] = node.own, None, 0, True
        return node.own

    def write_attribute(self, frame: Frame, owner: Any, name: str) -> None:
        node, seen = self.nodes[id(owner)], self._tracked[id(owner)]
        if type(seen) is set and node.cls() is type(owner):
            seen.add(name)
            if issubclass(type(owner), type):
                node.items.setdefault(name, None)
                return
            kind = frame.machine.kind(type(owner))
            if own := node.own or self._own(owner, node, kind):
                self.write_item(kind.instance_dict(owner), own, name)

    def item(self, frame: Frame, container: Any, node: Node, key: Any) -> None:
        if len(node.items) >= MAX_ITEMS:
            return
        if node.container is dict:
            if key not in node.items:
                node.items[key] = self.read(frame, dict.get(container, key, NULL), node.depth)
            return
        self.size(frame, container, node)
        base: Any = node.container
        if node.length is not None and -node.length <= key < node.length:
            key %= node.length
            if key not in node.items:
                node.items[key] = self.read(frame, base.__getitem__(container, key), node.depth)

    def use(self, frame: Frame, container: Any, node: Node, key: Any) -> None:
        """A batch often has names or ids beside its arrays, which compilers do not look at."""
        if node.depth > _ARGUMENT_DEPTH or node.container is dict or node.changed:
            return
        length = node.container.__len__(container)  # type: ignore[union-attr]
        if type(key) is int and length:
            used = {key % length}
        else:
            used = set(range(min(length, MAX_ITEMS))) - unpacked_in_vain(frame)
        node.used = used | (node.used or set())

    def write_item(self, container: Any, node: Node, key: Any) -> None:
        node.items.setdefault(key, None)
        if node.container is dict:
            old = dict.get(container, key, NULL)
            node.changed |= old is NULL
            # Its container, this function and the call hold it: it is about to die.
            if id(old) in self._tracked and sys.getrefcount(old) <= 3:
                self._forget(self.nodes[id(old)])

    def _forget(self, dying: Node) -> None:
        """Stop tracking what may die, since a new object can then take its id."""
        doomed, pending = {dying}, [dying]
        while pending:
            node = pending.pop()
            for read in (*node.items.values(), *node.parts.values()):
                if read and type(read[0]) is Node and read[0].depth >= node.depth:
                    pending += {read[0]} - doomed
                    doomed.add(read[0])
        for node in doomed:
            self._tracked.pop(node.address, None)
            self.containers.discard(node.address)

    def size(self, frame: Frame | None, container: Any, node: Node) -> None:
        if node.length is None and not node.changed:
            base: Any = node.container
            node.length = base.__len__(container)
            node.size_read = self.read(frame, None, 0)

    def whole(self, frame: Frame | None, container: Any, node: Node) -> None:
        """Every item may be read, or changed. Nothing more is to be learnt of the container."""
        self.size(frame, container, node)
        pairs: Any = dict.items(container) if node.container is dict else None
        if pairs is None:
            pairs = enumerate(node.container.__iter__(container))  # type: ignore[union-attr]
        elif node.changed or dict.__len__(container) > MAX_ITEMS:
            pass
        elif all(map(is_key, dict.keys(container))):
            node.keys = list(dict.keys(container))
        elif dict.__len__(container) <= _MAX_UNNAMED_ITEMS:
            node.parts[VALUES] = self._values(frame, container, node.depth), None, 0, True
        for key, value in list(islice(pairs, MAX_ITEMS)):
            if is_key(key) and key not in node.items:
                node.items[key] = self.read(frame, value, node.depth)
        self.containers.discard(id(container))
        seen = self._tracked.get(id(container))
        if type(seen) is set:
            seen.add(WHOLE)
        else:
            self._tracked.pop(id(container), None)

    def deep(self, frame: Frame | None, value: Any, levels: int = MAX_DEPTH) -> None:
        """`whole`, for a tracked container and for so many `levels` of those inside it."""
        node = self.nodes.get(id(value))
        if node is None or node.container is None or node.cls() is not type(value):
            return
        if id(value) in self.containers:
            self.whole(frame, value, node)
            base: Any = node.container
            items = dict.values(value) if base is dict else base.__iter__(value)
            for item in list(islice(items, MAX_ITEMS)) if levels > 1 else ():
                self.deep(frame, item, levels - 1)

    def _values(self, frame: Frame | None, mapping: Any, depth: int) -> Node:
        """By position, for a dict with keys that cannot be kept, like classes and enums."""
        node = Node((), depth)
        node.container = tuple
        for index, value in enumerate(list(dict.values(mapping))):
            node.items[index] = (self.read(frame, value, depth)[0], None, 0, False)
        return node


def _member(enum: weakref.ref[Any], name: str) -> Any:
    return getattr(enum(), "_member_map_", {}).get(name)


def _is_unbound(builtin: Any) -> bool:
    return builtin.__self__ is None or type(builtin.__self__) is ModuleType


def slot_of(owner: Any, name: str) -> Any:
    getter: Any = (
        _PER_THREAD if issubclass(type(owner), threading.local) else object.__getattribute__
    )
    try:
        return getter(owner, name)
    except AttributeError:
        return NULL


def class_attribute(cls: type, name: str) -> Any:
    for base in mro_of(cls):
        namespace = namespace_of(base)
        if name in namespace:
            return namespace[name]
    return NULL
