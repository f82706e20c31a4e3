"""Arrays without data, and the shapes that ops give them: one module for each library."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, NamedTuple, Protocol

from sot.libraries.adapter import adapter_for, module_of
from sot.libraries.callees import Callee
from sot.simulator import Frame, Keywords
from sot.simulator.kinds import mro_of
from sot.simulator.trees import Walker

STANDINS = {
    "jax": "sot.libraries.jax.standins",
    "numpy": "sot.libraries.numpy.standins",
    "torch": "sot.libraries.torch.standins",
    "paddle": "sot.libraries.paddle.standins",
}
"""The module with the `STANDINS` of each library."""

Treatment = Literal["op", "enter", "run", "skip"]
"""Infer the result; simulate the Python code; really call it; or leave the result unknown."""


class Sketch(NamedTuple):
    """All that inference may know of an array."""

    library: str
    shape: tuple[int, ...]
    dtype: Any
    device: Any
    extra: Any = None
    """Whatever else the library's ops depend on. It must be hashable."""


class Operand(NamedTuple):
    """In a result: the op's own array operand of this number, as it is afterwards."""

    number: int
    sketch: Sketch


_OPERANDS = Walker((dict, slice), (tuple, list), but=(Sketch, Operand))
leaves_of, map_leaves = _OPERANDS.leaves, _OPERANDS.map_leaves


class Question(NamedTuple):
    """A call with a `Sketch` in place of each array."""

    callee: Callee
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    modes: Hashable
    variant: int = 0
    """If data has to be made up, which of two different fillings (0 or 1) to use."""
    light: bool = False
    """Whether to give up rather than import more of the library."""


class Answer(NamedTuple):
    result: Any
    """With a `Sketch` or an `Operand` in place of each array."""
    from_data: bool = False
    """Whether it came from made-up data, so that its numbers and sizes are only examples."""
    symbolic_error: Exception | None = None
    """What the library raises on symbols, if only real arrays can do this."""
    writes: bool = False
    """Whether the op may change the values of an operand."""


class NoInference(Exception):
    """The library cannot tell what an op gives without running it."""


class NeedsNumbers(NoInference):
    """The op reads the arrays of these numbers as integers. Ask again with integers there."""

    def __init__(self, message: str, operands: tuple[int, ...]) -> None:
        super().__init__(message, operands)
        self.operands = operands


class Host(Protocol):
    """What the run offers to the routes of a library."""

    settings: dict[Hashable, Any]
    """The global and per-thread state that the simulated code believes it has set."""
    substitutes: dict[int, tuple[object, object]]
    """By id, objects and what a function that is examined ahead gets in their place."""
    home: Any
    """The device of the call's first array that is on a real one, or None."""

    def sketch_of(self, array: object) -> Sketch | None: ...
    def stand_in(self, sketch: Sketch) -> Any: ...
    def contents(self, value: object) -> Any: ...
    def unknown(self, frame: Frame, *examples: object) -> Any: ...
    def adopt(self, made: object) -> Any: ...
    def arrays_met(self) -> list[object]: ...
    def store(self, frame: Frame, owner: object, name: str, value: object) -> None: ...


HostRoute = Callable[[Host, Frame, Any, list[Any], Keywords], Any]


class StandIns:
    routes: Mapping[str, HostRoute] = {}
    """By name, the functions that are imitated: transforms, and what has effects.

    A route may return NotImplemented, to have the call treated like any other.
    """
    has_python_composites = False
    """Whether to simulate an op that is written in Python when it cannot be inferred whole."""
    harmless_routes: tuple[str, ...] = ()
    """How the names end of the adapter's own routes that never really call anything."""

    def spec(
        self, shape: tuple[int, ...], dtype: object, device: object, requires_grad: bool
    ) -> object:
        """The array that `sot.spec` returns."""
        raise NotImplementedError

    def sketch(self, array: object, home: object = None) -> Sketch | None:
        """None if the array has no shape. One without a device is taken to be on `home`."""
        raise NotImplementedError

    def make(self, sketch: Sketch) -> Any:
        """A new array that holds no data, for the simulated code."""
        raise NotImplementedError

    def update(self, stand_in: Any, sketch: Sketch) -> None:
        """An op has changed the metadata of an array from `make`."""

    def resized(self, sketch: Sketch, shape: tuple[int, ...]) -> Sketch:
        return self.without_values(sketch)._replace(shape=shape)

    def without_values(self, sketch: Sketch) -> Sketch:
        """For a library that keeps the values of small constants: once they may have changed."""
        return sketch

    def filled(self, sketch: Sketch, variant: int) -> Any:
        """A real array of made-up data, for another library's op."""
        raise NotImplementedError

    def treatment(self, callee: Callee, function: object, on_arrays: bool) -> Treatment:
        raise NotImplementedError

    def route_for(self, callee: Callee) -> HostRoute | None:
        return self.routes.get(callee.name)

    def modes(self, host: Host) -> Hashable:
        """The settings that results depend on."""
        return None

    def attribute(self, array: object, sketch: Sketch, name: str) -> Any:
        """A computed attribute that needs no inference, or NotImplemented."""
        return NotImplemented

    def passes_for(self, sketch: Sketch, cls: object) -> bool:
        """Whether the real array is an instance of `cls`, although one from `make` is not."""
        return False

    def assigned(self, sketch: Sketch, name: str, value: object) -> Sketch | None:
        """The array after `array.name = value`, if that changes it. An array comes sketched."""
        return None

    def infer(self, question: Question) -> Answer:
        """Raises what the real op would raise, or `NoInference`."""
        raise NotImplementedError


def standins_for(library: str) -> StandIns:
    module = STANDINS[library]
    found: StandIns = (sys.modules.get(module) or importlib.import_module(module)).STANDINS
    return found


def sketches_in(tree: object) -> list[Sketch]:
    return [leaf for leaf in leaves_of(tree) if type(leaf) is Sketch]


def _sketch_any(value: object) -> Sketch | None:
    for base in mro_of(type(value))[:-1]:
        adapter = adapter_for(module_of(base).partition(".")[0])
        if adapter is not None and issubclass(type(value), adapter.array_types):
            sketch = standins_for(adapter.name).sketch(value)
            if sketch is None:
                raise NoInference("its result has no shape")
            return sketch
    return None


def attempt(
    function: Any,
    args: object,
    kwargs: object,
    make: Callable[[Sketch], object],
    keep: Callable[[Sketch, object], Sketch] | None = None,
) -> Any:
    """Call `function` on throwaway arrays from `make`, and sketch the arrays of its result.

    `keep` may add the values of a resulting array to its sketch.
    """
    operands: list[object] = []

    def fill(leaf: Any) -> object:
        if type(leaf) is Sketch:
            leaf = make(leaf)
            operands.append(leaf)
        return leaf

    def read(leaf: Any) -> object:
        sketch = None if type(leaf) in (int, float, bool) else _sketch_any(leaf)
        if sketch is None:
            return leaf
        sketch = keep(sketch, leaf) if keep else sketch
        same = (number for number, operand in enumerate(operands) if operand is leaf)
        number = next(same, None)
        return sketch if number is None else Operand(number, sketch)

    args, kwargs = map_leaves(fill, (args, kwargs))
    return map_leaves(read, function(*args, **kwargs))


def first_values(size: int, variant: int) -> list[int]:
    """Made-up data is these, then zeros. The variants differ in count, sum, maximum and range."""
    return ([1, 1] if not variant else [2, 1, 1] if size > 2 else [3, 0] if size == 2 else [2])[
        :size
    ]
