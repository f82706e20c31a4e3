"""The observer that notes what a run depends on."""

from __future__ import annotations

import copy
import operator
import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from sot.decode import NULL
from sot.engine.protocols import Observer
from sot.engine.run import Run
from sot.errors.reasons import DataDependencyBreak
from sot.libraries.adapter import adapters_in_use
from sot.libraries.callees import Callee
from sot.observers.guards.arms import Arms
from sot.observers.guards.definitions import methods_of
from sot.observers.guards.reads import Reads
from sot.observers.guards.tree import Read, is_key
from sot.records.breaks import Break
from sot.simulator import Frame, Keywords, Reader, Route, this_thread
from sot.simulator.program import Program
from sot.targets.syntax import is_discarded

if TYPE_CHECKING:
    from sot.observers.guards.uses import Uses


def _methods(*names: str) -> list[Any]:
    classes = (dict, list, tuple, OrderedDict, defaultdict, deque)
    return [vars(cls)[name] for cls in classes for name in names if name in vars(cls)]


# What a builtin does with a container that is its first argument. Any other may read it all.
_IGNORES, _MEASURES, _READS_ITEM, _SEEKS, _WRITES_ITEM, _WRITES_ATTRIBUTE = range(6)
_READS_NAMESPACE, _READS_DEEPLY, _READS_ALL, _PUSHES, _APPENDS = range(6, 11)
_USES = {
    id(function): use
    for use, functions in {
        _IGNORES: [isinstance, type, id, callable],
        _MEASURES: [len, bool, operator.truth, *_methods("__len__")],
        _READS_ITEM: [operator.getitem, dict.get, *_methods("__getitem__")],
        _SEEKS: [operator.contains, dict.__contains__],
        _WRITES_ITEM: [operator.setitem, *_methods("__setitem__")],
        _READS_DEEPLY: [
            *(copy.deepcopy, repr, str, format, str.format, sorted, min, max),
            *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
            *_methods("index", "count"),
        ],
        _PUSHES: [deque.append, deque.appendleft],
        _APPENDS: [list.append],
        _READS_NAMESPACE: [vars],
        _WRITES_ATTRIBUTE: [setattr, delattr, object.__setattr__, type.__setattr__],
    }.items()
    for function in functions
}
_DOTTED_FIELD = re.compile(r"{[^{}:!]*\.")
_USES_BY_NAME = {
    "is_tensor": _IGNORES,
    "__getattr__": _IGNORES,  # what it reads, it says itself
    **dict.fromkeys(("array", "asarray", "tensor", "as_tensor", "to_tensor"), _READS_DEEPLY),
}


class Dependencies(Observer, Reader):
    """Notes all that a run depends on, from which a guard is built.

    It is the run's reader, so that the simulator calls it with nothing in between.
    """

    def __init__(
        self, run: Run, arms: Arms, began_with: Mapping[Hashable, object], logs_uses: bool
    ) -> None:
        Observer.__init__(self, run)
        Reader.__init__(self)
        run.reader, self._arms = self, arms
        self.began_with = began_with
        """The libraries' state that earlier guards found changed when this call began."""
        self.roots: tuple[Read, ...] = ()
        """The function, its arguments and its keywords."""
        self.answers: dict[tuple[str, object, tuple[object, ...]], Read] = {}
        """By a name, a function and its arguments, what the libraries said of their settings."""
        self.uses: Uses | None = None
        if logs_uses:
            from sot.observers.guards import uses  # few programs need it

            self.uses = run.instruments[uses.Uses] = uses.Uses(run.graph)

    def on_call(self, function: object, args: Sequence[object], kwargs: Keywords) -> None:
        self.reads = Reads(self.tracked, self.run.arrays, self.run.target.recompiling)
        self.run.safely(None, self._read_inputs, function, args, kwargs)

    def _read_inputs(self, function: object, args: object, kwargs: object) -> None:
        reads = self.reads
        roots = tuple(reads.read(None, value, 0) for value in (function, args, kwargs))
        for container in (args, kwargs):
            reads.whole(None, container, reads.nodes[id(container)])
        self.modes = [(adapter, adapter.modes()) for adapter in adapters_in_use()]
        self.settings: Any = self.run.target.model.settings()
        self.roots = roots

    def instrumented(self, program: Program) -> Program:
        return self.uses.applied_to(program) if self.uses else program

    def on_return(self) -> None:
        if this_thread.machine is not None:
            kinds = list(this_thread.machine.kinds.values())
            self.reads.methods += methods_of(kinds, self.reads.entered)

    def on_break(self, found: Break, frame: Frame) -> None:
        # The result of a clock, a file or a draw is as unknown to guards as an array's data.
        is_unknown = isinstance(found.reason, DataDependencyBreak) or not is_discarded(frame)
        if is_unknown and frame.machine.world is self.run:  # a dry run takes both arms
            self._arms.depends_on_data(frame)

    def on_finish(self) -> None:
        self.tracked.clear()

    def read_attribute(self, frame: Frame, owner: object, name: str) -> object:
        try:  # `safely`, spelt out for speed
            self.reads.attribute(frame, owner, name)
        except Exception as fault:
            self.run.fault(frame, fault)
        return NULL

    def has_attribute(self, frame: Frame, owner: object, name: str) -> bool:
        return bool(self.run.safely(frame, self.reads.has_attribute, frame, owner, name))

    def read_member(self, frame: Frame, owner: object, attribute: str, key: str) -> None:
        if id(owner) in self.tracked:
            try:
                self.reads.member(frame, owner, attribute, key)
            except Exception as fault:
                self.run.fault(frame, fault)

    def relied_on(self, frame: Frame, owner: object, test: Callable[[Any], bool]) -> None:
        node = self.reads.nodes.get(id(owner))
        if node is not None and id(owner) in self.tracked:
            node.test = test

    def imported(self, frame: Frame, module: object) -> None:
        if type(module) is ModuleType:
            self.run.safely(frame, self.reads.read, None, module, 0)

    def read_global(self, frame: Frame, name: str) -> dict[str, Any]:
        namespace = frame.globals
        node = self.reads.nodes.get(id(namespace))
        if node and type(namespace) is dict:
            if name in namespace:
                self.run.safely(frame, self.reads.item, frame, namespace, node, name)
            else:  # a builtin
                node.items[name] = None
        return namespace

    def around_op(self, callee: Callee, route: Route) -> Route:
        """Note the answer of an op that only tells of its library's settings."""
        adapter = callee.adapter
        if not (adapter and adapter.questions and adapter.questions.fullmatch(callee.name)):
            return route

        def ask(frame: Frame, function: object, args: list[Any], kwargs: Keywords) -> object:
            result = route(frame, function, args, kwargs)
            if not kwargs:
                self.run.safely(
                    frame, self._answered, frame, callee.name, function, (*args,), result
                )
            return result

        return ask

    def _answered(
        self, frame: Frame, name: str, function: object, args: tuple[object, ...], result: object
    ) -> None:
        # A hook like `__get__` takes the library's own objects, which are safe to keep.
        kept = [result] if name.endswith("__") else [result, *args]
        if result is not None and all(map(self._is_constant, kept)):
            self.answers.setdefault((name, function, args), self.reads.state(frame, result))

    def _is_constant(self, value: object) -> bool:
        self.run.arrays.describer(type(value))
        return is_key(value) or id(type(value)) in self.run.arrays.constants

    def around_route(
        self, function: Any, route: Route | None, is_dry: bool = False
    ) -> Route | None:
        """Note what a native callee reads or writes of the containers that it is given."""
        if type(function) is FunctionType:
            self.reads.function(function)
        if route is None:
            return None
        is_named = type(function) is FunctionType or type(function) is BuiltinFunctionType
        use = _USES.get(
            id(function), _USES_BY_NAME.get(function.__name__ if is_named else "", _READS_ALL)
        )
        if use == _IGNORES or (is_dry and use in (_WRITES_ITEM, _WRITES_ATTRIBUTE, _PUSHES)):
            return route
        safely = self.run.safely
        tracked: Container[int] = self.reads.containers
        if use in (_WRITES_ATTRIBUTE, _READS_NAMESPACE):
            tracked = self.tracked
        elif use == _READS_DEEPLY:  # also those of which only the outer level is known
            tracked = self.reads.nodes

        def note_and_call(
            frame: Frame, function: object, args: list[object], kwargs: Keywords
        ) -> object:
            for value in args:
                if id(value) in tracked:
                    safely(frame, self._used, frame, value, use, args)
            if kwargs:
                for value in kwargs.values():
                    if id(value) in tracked:
                        safely(frame, self._used, frame, value, _READS_ALL, [None])
            value = None
            return route(frame, function, args, kwargs)

        return note_and_call

    def around_dry_route(self, function: object, route: Route | None) -> Route | None:
        return self.around_route(function, route, is_dry=True)

    def _used(self, frame: Frame, value: Any, use: int, args: list[object]) -> None:
        reads = self.reads
        if value is not args[0] and use != _READS_DEEPLY:
            if use in (_WRITES_ITEM, _WRITES_ATTRIBUTE, _PUSHES, _APPENDS):
                return  # it is only stored
            use = _READS_ALL
        key = args[1] if len(args) > 1 else NULL
        if use == _WRITES_ATTRIBUTE:
            if type(key) is str:
                reads.write_attribute(frame, value, key)
            return
        if use == _READS_NAMESPACE:
            reads.attribute(frame, value, "__dict__")
            return
        if use == _READS_DEEPLY and type(args[0]) is str and _DOTTED_FIELD.search(args[0]):
            reads.unguarded = "an attribute that `str.format` reads"
        if use == _READS_DEEPLY and type(value) is SimpleNamespace and id(value) in self.tracked:
            reads.attribute(frame, value, "__dict__")  # C reads its attributes, unseen
            value = vars(value)
        node = reads.nodes.get(id(value))
        if node is None or node.container is None or node.cls() is not type(value):
            return
        is_open = id(value) in reads.containers
        if is_open and use not in (_MEASURES, _PUSHES, _APPENDS):
            reads.use(frame, value, node, key if use == _READS_ITEM else NULL)
        if use == _READS_DEEPLY or (use == _SEEKS and node.container is not dict):
            reads.deep(frame, value)
        elif not is_open:
            return
        elif use in (_MEASURES, _APPENDS):
            reads.size(frame, value, node)
        elif use == _PUSHES:
            reads.push(frame, value, node)
        elif use == _READS_ALL or node.spare is not None or not is_key(key):
            reads.whole(frame, value, node)
        elif node.container is dict and use == _WRITES_ITEM:
            reads.write_item(value, node, key)
        elif use == _SEEKS:
            reads.seek(frame, value, node, key)
        elif node.container is dict or (use == _READS_ITEM and type(key) is int):
            reads.item(frame, value, node, key)
        else:
            reads.whole(frame, value, node)
