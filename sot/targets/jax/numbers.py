"""Python numbers that `jax.jit` would trace. They stay numbers, and marks follow them.

Marks move through frames by themselves. This module carries them through lists, dictionaries,
attributes and closures, by noting which number was put where.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, Final

from sot.simulator import Frame
from sot.simulator.marks import Mark, pass_marks
from sot.simulator.trees import Walker
from sot.targets.identities import field_names

ANY: Final = object()
"""In place of a key that is not known."""
_SOMEWHERE: Final = object()
_NUMBERS = frozenset(map(id, (bool, int, float, complex)))
_MAX_NESTING, _MAX_SOURCES = 8, 3
TREES = Walker(derived=(tuple, list, dict, partial), dataclasses=True, depth=_MAX_NESTING)
_ARITHMETIC = frozenset(
    id(getattr(operator, name))
    for name in """
        add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor iadd isub imul itruediv
        ifloordiv imod ipow ilshift irshift iand ior ixor neg pos invert abs lt le eq ne gt ge
    """.split()  # noqa: SIM905
) | frozenset(map(id, (abs, round, divmod, pow)))

Sources = tuple[str, ...]
"""The arguments of the traced function that a value was computed from."""
Marked = tuple[Any, "Number"]
Operand = tuple[Any, "Number | None"]


def is_number(value: object) -> bool:
    return id(type(value)) in _NUMBERS


def joined(parts: Sequence[Sources]) -> Sources:
    if len(parts) == 1:
        return parts[0]
    return tuple(dict.fromkeys(name for part in parts for name in part))[:_MAX_SOURCES]


class Number(Mark):
    def __init__(self, sources: Sources) -> None:
        self.sources = sources

    def derive(
        self, frame: Frame, function: object, args: Sequence[object], marks: Sequence[Mark | None]
    ) -> Mark | None:
        if function is operator.getitem and marks[0] is self and type(args[0]) is tuple:
            return self
        if id(function) not in _ARITHMETIC or not all(map(is_number, args)):
            return None
        return Number(joined([mark.sources for mark in marks if type(mark) is Number]))

    def item(self, key: Any) -> Mark | None:
        return self  # of the pair from `divmod`


class Heap:
    """Where traced numbers are kept. An entry counts only while that very number is there."""

    def __init__(self) -> None:
        self.held: dict[int, dict[object, Marked]] = {}
        self._containers: list[object] = []

    def put(self, container: Any, key: object, value: object, mark: Number | None) -> None:
        if mark is None and id(container) not in self.held:
            return
        if id(container) not in self.held:
            self._containers.append(container)  # keeps its id from being used again
        entries = self.held.setdefault(id(container), {})
        is_exact = type(key) is int or type(key) is str
        if mark is not None:
            entries[key if is_exact else (ANY, id(value))] = value, mark
            entries[_SOMEWHERE, id(value)] = value, mark
        elif is_exact:
            entries[key] = ANY, _PLAIN

    def get(self, container: Any, key: object, value: object) -> Number | None:
        """The mark of `value`, which has been taken from `container`."""
        entries = self.held.get(id(container))
        if entries is None or not is_number(value):
            return None
        if type(key) is str or (type(key) is int and (key >= 0 or type(container) is dict)):
            entry = entries.get(key) or entries.get((ANY, id(value)))
        else:
            entry = entries.get((_SOMEWHERE, id(value)))
        return entry[1] if entry is not None and entry[0] is value else None

    def shuffled(self, container: Any) -> None:
        """The items of a list have moved."""
        if any(type(key) is int for key in islice(self.held.get(id(container), ()), 1)):
            numbers = list(self.within(container))
            self.held[id(container)].clear()
            self.share(container, numbers)

    def inherit(self, part: object, whole: object) -> None:
        """`part` is a new sequence of items of `whole`, like a slice or a pair from `zip`."""
        for value in parts_of(part):
            if type(value) is tuple and id(value) not in self.held:
                self.inherit(value, whole)
            elif (mark := self.get(whole, ANY, value)) is not None:
                self.put(part, ANY, value, mark)

    def share(self, container: Any, numbers: Sequence[Marked]) -> None:
        """Any of `numbers` may be in `container`."""
        for value, mark in numbers:
            self.put(container, ANY, value, mark)

    def copy(self, source: Any, twin: object) -> None:
        """`twin` is a sequence with the items of `source`."""
        fields = field_names(twin)
        for index, value in enumerate(parts_of(twin) if id(source) in self.held else ()):
            for key in (index, *fields[index : index + 1]):
                self.put(twin, key, value, self.get(source, index, value))

    def spread(self, tree: object, numbers: Sequence[Marked], nesting: int = _MAX_NESTING) -> None:
        """Like `share`, to any depth."""
        marks = {id(value): mark for value, mark in numbers}
        level = [tree]
        for _ in range(nesting + 1):
            pairs = [(node, part) for node in level for part in parts_of(node)]
            for node, part in pairs:
                if id(part) in marks:
                    self.put(node, ANY, part, marks[id(part)])
            level = list({id(part): part for _, part in pairs}.values())

    def within(self, value: object) -> Iterator[Marked]:
        entries = self.held.get(id(value), {}).items()
        return (entry for key, entry in entries if type(key) is tuple and key[0] is _SOMEWHERE)

    def below(self, value: object, nesting: int = _MAX_NESTING) -> Iterator[Marked]:
        """Like `within`, to any depth."""
        yield from self.within(value)
        for part in parts_of(value) if nesting and self.held else ():
            if not is_number(part):
                yield from self.below(part, nesting - 1)

    def clear(self) -> None:
        self.held.clear()
        self._containers.clear()


_PLAIN = Number(())


def parts_of(value: Any) -> Sequence[Any]:
    """What a container, a partial function or a dataclass holds, got without running its code."""
    return [*(TREES.parts(value) or ())]


def begin_marked(
    frame: Frame, function: object, given: list[Operand], named: dict[str, Operand]
) -> object:
    """Begin a call with these arguments and their marks."""
    kwargs = {name: value for name, (value, _) in named.items()}
    begun = frame.machine.call(frame, function, [value for value, _ in given], kwargs)
    if type(begun) is Frame:
        pass_marks(begun, given, dict(named))
    return begun
