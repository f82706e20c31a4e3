"""Notes what builtins do to arrays outside of ops, so that export can replay it or refuse."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from sot.graph.places import Site
from sot.graph.recorder import Recorder
from sot.simulator import Frame, Keywords, Route
from sot.simulator.callbacks import ITERATING, roles_of
from sot.simulator.native import run_native

SiteOf = Callable[[Frame], Site]

_ATTRIBUTE_WRITERS = (setattr, object.__setattr__)
# One writes unseen. The other begins to iterate later, and must not be made to do so now.
_BORROWERS = (memoryview, itertools.chain)
_EAGER_ITERATOR = type(iter(()))
WATCHED = frozenset(map(id, (*_ATTRIBUTE_WRITERS, *_BORROWERS, *ITERATING, iter, sorted)))
"""The builtins that `watching` has a route for."""
_HARMLESS_MODULES = frozenset(
    """
    abc builtins collections contextvars functools gc hashlib heapq itertools logging math operator
    pickle queue sys time types warnings weakref
    """.split()  # noqa: SIM905
)


def may_change_arrays(module: str) -> bool:
    """Whether a function of this module may write to an array that it is given."""
    return module.partition(".")[0].lstrip("_") not in _HARMLESS_MODULES


class _Rows:
    """An array's own lazy iterator, which tells the graph of each row that it gives."""

    def __init__(self, graph: Recorder, array: object, rows: Iterator[object], site: Site) -> None:
        self._graph, self._array, self._rows, self._site = graph, array, rows, site
        self._index = 0

    def __iter__(self) -> _Rows:
        return self

    def __next__(self) -> object:
        row = next(self._rows)
        _note_row(self._graph, self._array, self._index, row, self._site)
        self._index += 1
        return row

    def __length_hint__(self) -> int:
        return operator.length_hint(self._rows)

    def __reduce__(self) -> Any:
        return self._rows.__reduce__()


def _note_row(graph: Recorder, array: object, index: int, row: object, site: Site) -> None:
    if graph.takes_replay_steps:
        graph.add_replay_step("operator.getitem", [array, index], None, graph.results(row), site)


def watching(graph: Recorder, site_of: SiteOf, plain: Route) -> Route:
    """`plain`, the route of a `WATCHED` builtin, with notes of what it does to arrays."""

    def route(frame: Frame, function: object, args: list[object], kwargs: Keywords) -> Any:
        for value in args:
            if describers.get(id(type(value)), True) and graph.is_array(value):
                return _call_on_arrays(graph, site_of(frame), plain, frame, function, args, kwargs)
        value = None
        return plain(frame, function, args, kwargs)

    describers = graph.describers
    return route


def _call_on_arrays(
    graph: Recorder,
    site: Site,
    plain: Route,
    frame: Frame,
    function: object,
    args: list[Any],
    kwargs: Keywords,
) -> Any:
    if function in _ATTRIBUTE_WRITERS:
        result = plain(frame, function, args, kwargs)
        is_data = hasattr(type(frame.machine.kind(type(args[0])).lookup(args[1])), "__set__")
        if is_data and graph.is_array(args[0]):
            graph.add_replay_step("setattr", args, None, args[:1], site)
        return result
    if function in _BORROWERS:
        graph.gap(f"`{function.__name__}` is given an array", site)
        return plain(frame, function, args, kwargs)
    roles = "i" if function is iter or function is sorted else roles_of(function, len(args))
    args = list(args)
    for position, (role, array) in enumerate(zip(roles, args, strict=False)):
        value = graph.value_of(array) if role == "i" else None
        if value is None or not value.shape or (function is iter and len(args) > 1):
            continue
        rows = args[position] = run_native(frame, iter, [array])
        if type(rows) is _EAGER_ITERATOR:
            for index, row in enumerate(rows.__reduce__()[1][0]):
                _note_row(graph, array, index, row, site)
        elif function is iter and "CALL" in frame.program.listing.opname(frame.at):
            # An iterator that the user holds must be the library's own.
            graph.gap("rows are taken through `iter`", site)
        else:
            args[position] = _Rows(graph, array, rows, site)
    return plain(frame, function, args, kwargs)
