"""NumPy has no shape inference, so each op is tried on made-up data, at a small size."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from types import BuiltinFunctionType, MethodType
from typing import Any

import numpy as np

from sot.libraries.callees import Callee, names
from sot.libraries.silence import no_warnings
from sot.libraries.standins import (
    Answer,
    NoInference,
    OwnOperand,
    Question,
    Sketch,
    StandIns,
    Treatment,
    attempt,
    leaves_of,
    made_up,
    map_leaves,
    map_sketches,
    sketches_in,
    standins_for,
)
from sot.simulator.thrown import own
from sot.simulator.trees import rebuild

_SMALL = 1 << 16
"""Elements up to which an op is tried at its true size."""
_TRIAL_LIMIT = 1 << 24
_KNOWN = 256
"""Elements up to which an array made from constants keeps its values."""
_LARGE_SIDE = 32
_PRIMES = ((37, 41, 43, 47, 53, 59), (61, 73, 67, 83, 71, 79))
_EFFECTS = names("""
    save savez savez_compressed savetxt load loadtxt genfromtxt fromfile fromregex memmap tofile
    dump info show_config show_runtime test seterr seterrcall setbufsize seed shuffle setflags
    nditer frombuffer from_dlpack as_strided frompyfunc __enter__ __exit__ __setstate__ __dlpack__
    spawn advance add_docstring add_newdoc openfile fromtextfile
""")
_ABOUT_FILES = ("format", "npyio", "datasource", "memmap", "f2py", "ctypeslib", "testing")
"""Parts of the names of the modules that work on files, or on the process."""
_VIEWS = names("""
    reshape transpose swapaxes moveaxis squeeze expand_dims broadcast_to split array_split T mT
    shape ndim size len asarray asanyarray nbytes itemsize dtype real flip view setitem
    isscalar iscomplexobj isrealobj result_type
""")
_GROWING = ("repeat", "tile", "pad", "resize")
_SQUARING = names("eye identity tri tril_indices triu_indices diag diagflat vander cov corrcoef")
_UNEQUAL = ("broadcast", "mismatch", "aligned", "must match")
_ABOUT_SHAPES = (*_UNEQUAL, "shape", "dimension", "axis", "size", "indices", "square")
# The classes whose methods may be tried with no array; a random generator is swapped first.
_STATELESS = ("", "ufunc", "dtype", "RandomState", "Generator", "nd_grid", "AxisConcatenator")
_UNSET = ("empty", "empty_like", "ndarray")
_GENERATORS = (np.random.RandomState, np.random.Generator)


def _hollow(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """All of its elements share one place in memory."""
    one = np.zeros(1, dtype)
    if one.dtype.hasobject:
        return np.broadcast_to(one.reshape(()), shape)
    return np.ndarray(shape, dtype, one, 0, (0,) * len(shape))


def _private(value: Any) -> object:
    """A random generator, or its method, swapped for one that nobody else draws from."""
    if type(value) in (BuiltinFunctionType, MethodType):
        if isinstance(value.__self__, _GENERATORS):
            return getattr(_private(value.__self__), value.__name__)
    elif isinstance(value, np.random.RandomState):
        return np.random.RandomState(0)
    elif isinstance(value, np.random.Generator):
        return np.random.default_rng(0)
    return value


class NumPyStandIns(StandIns):
    """`Sketch.extra` is whether the array is a scalar, and `values` are its bytes."""

    def spec(
        self, shape: tuple[int, ...], dtype: Any, device: object, requires_grad: bool
    ) -> object:
        if device not in (None, "cpu") or requires_grad:
            raise ValueError("a NumPy array is on the CPU, and has no gradient")
        return _hollow(shape, np.dtype(dtype))

    def sketch(self, array: object, home: object = None) -> Sketch:
        if not isinstance(array, np.generic):
            shape, dtype = np.ndarray.shape.__get__(array), np.ndarray.dtype.__get__(array)
            return Sketch("numpy", shape, dtype, "cpu", False)
        # Integer scalars are mostly sizes from a configuration.
        value = array.tobytes() if isinstance(array, np.integer) else None
        return Sketch("numpy", (), array.dtype, "cpu", True, value)

    def is_immutable(self, sketch: Sketch) -> bool:
        return bool(sketch.extra)

    def make(self, sketch: Sketch) -> object:
        if sketch.extra or sketch.values is not None:
            return self.filled(sketch, 0)
        return _hollow(sketch.shape, sketch.dtype)

    def filled(self, sketch: Sketch, variant: int) -> object:
        if sketch.values is not None:
            array = np.frombuffer(sketch.values, sketch.dtype).reshape(sketch.shape).copy()
        elif sketch.size > _TRIAL_LIMIT:
            array = _hollow(sketch.shape, sketch.dtype)
        else:
            array = made_up(sketch.shape, sketch.dtype, variant)
            if array.ndim >= 2 and array.dtype.kind in "fc" and array.size:  # to have an inverse
                side = np.arange(min(sketch.shape[-2:]))
                array[..., side, side] += 4
        return array[()] if sketch.extra else array

    def treatment(self, callee: Callee, function: object, on_arrays: bool) -> Treatment:
        parts = callee.name.split(".")
        if parts[-1] in _EFFECTS or parts[-1].startswith(("set_", "_set_")):
            return "skip"
        if any(part in callee.module for part in _ABOUT_FILES):
            return "skip"
        if "vectorize" in callee.name and not callee.name.endswith("__init__"):
            return "skip"  # it calls the user's function, as does a ufunc from `frompyfunc`
        owner = getattr(function, "__qualname__", "").rpartition(".")[0]
        if parts[-1] == "__init__" or not (on_arrays or owner in _STATELESS):
            return "enter" if callee.is_python else "skip"
        return "op"

    def attribute(self, array: object, sketch: Sketch, name: str) -> object:
        return sketch.dtype if name == "dtype" else NotImplemented

    def infer(self, question: Question) -> Answer:
        name, fill = question.name, question.filled
        given = question.function, question.args, question.kwargs
        function, args, kwargs = map_leaves(_private, given)
        if name == "choice":  # made-up probabilities would not add up
            args, kwargs = args[:4], {key: kwargs[key] for key in kwargs if key != "p"}
        operands = sketches_in((args, kwargs))
        from_data = "random" in question.callee.name or name in _UNSET
        from_data |= any(s.library != "numpy" or s.values is None for s in operands)
        keep = None if from_data else _keep_values

        def call(*args: object, **kwargs: object) -> object:
            with np.errstate(all="ignore"), no_warnings():
                return function(*args, **kwargs)

        def hollow(sketch: Sketch) -> object:
            return self.make(sketch) if sketch.library == "numpy" else fill(sketch)

        if _is_view(name, args):
            result, from_data = attempt(call, args, kwargs, hollow, keep), False
        elif sides := _large_sides(name, args, kwargs, operands):
            result, from_data = _at_full_size(call, (args, kwargs), fill, sides), True
        else:
            try:
                result = attempt(call, args, kwargs, fill, keep)
            except own(IndexError, ValueError) as error:  # the made-up data may be to blame
                try:
                    result = attempt(call, args, kwargs, lambda s: _zeroed(fill(s), s), keep)
                except own(IndexError, ValueError):
                    if from_data and not any(word in str(error) for word in _ABOUT_SHAPES):
                        raise NoInference(f"a trial on made-up data failed: {error}") from None
                    raise error from None
        writes = result is None or type(result) is OwnOperand
        return Answer(result if keep else _forgetting(result), from_data, writes=writes)


def _zeroed(array: object, sketch: Sketch) -> object:
    return array if sketch.library != "numpy" or sketch.values else np.zeros_like(array)


def _is_view(name: str, args: Any) -> bool:
    """Whether the op costs nothing on an array of one repeated element."""
    if name == "getitem":
        return not sketches_in(args[1:])
    if name == "setitem":
        return args[0].size <= _SMALL and not sketches_in(args[1])
    return name in _VIEWS and not sketches_in(args[1:])


def _forgetting(result: object) -> object:
    return map_sketches(lambda s: s._replace(values=None) if s.library == "numpy" else s, result)


def _keep_values(sketch: Sketch, real: Any) -> Sketch:
    """Small arrays of constants are often sizes, as in `int(np.prod(x.shape))`."""
    # There are only two boolean scalars, so one cannot be told from another.
    kinds = "iufc" if isinstance(real, np.generic) else "biufc"
    keeps = sketch.library == "numpy" and 0 < real.size <= _KNOWN and real.dtype.kind in kinds
    return sketch._replace(values=real.tobytes()) if keeps else sketch


def _large_sides(name: str, args: object, kwargs: object, operands: list[Sketch]) -> list[int]:
    """The sizes to shrink for the trial; none if the op is cheap as it is."""
    numbers = [leaf for leaf in leaves_of((args, kwargs)) if type(leaf) is int]
    sides = [side for sketch in operands for side in sketch.shape]
    largest = max((sketch.size for sketch in operands), default=0)
    # Broadcasting and outer products multiply the sizes of the operands.
    worst = math.prod(sorted(sketch.size for sketch in operands)[-2:])
    if (not operands or name in _GROWING) and len(numbers) <= len(_PRIMES[0]):
        worst *= math.prod(abs(number) or 1 for number in numbers)
        sides += numbers
    if name in _SQUARING:
        worst = max([worst, *(side * side for side in sides)])
    if largest <= _SMALL and worst <= _TRIAL_LIMIT:
        return []
    return sorted({side for side in sides if side > _LARGE_SIDE})


def _at_full_size(
    call: Callable[..., object], given: object, fill: Callable[[Sketch], object], sides: list[int]
) -> object:
    """Try the op with two sets of small primes for the large sides, and scale its result back."""
    if len(sides) > len(_PRIMES[0]):
        raise NoInference("it has too many different large sizes to try at a small scale")
    trials = []
    for primes in _PRIMES:
        small = dict(zip(sides, primes, strict=False))

        def shrink(leaf: object, small: dict[int, int] = small) -> object:
            if type(leaf) is Sketch:
                shape = tuple(small.get(side, side) for side in leaf.shape)
                if math.prod(shape) > _TRIAL_LIMIT:
                    raise NoInference("it is too large to try")
                library = standins_for(leaf.library)
                return leaf if shape == leaf.shape else library.resized(leaf, shape)
            return small.get(leaf, leaf) if type(leaf) is int else leaf

        try:
            args, kwargs = map_leaves(shrink, given)
            trials.append(attempt(call, args, kwargs, fill))
        except own(ValueError, IndexError) as error:
            raise _at_true_size(error, small) from None
    return _forgetting(_scaled(trials[0], trials[1], sides))


def _at_true_size(error: Exception, small: dict[int, int]) -> Exception:
    """Unequal sizes stay unequal when shrunk, but their sums and products are not kept."""
    text = str(error)
    if not any(word in text for word in _UNEQUAL):
        return NoInference(f"a trial at a small scale failed: {text}")
    true = {str(prime): str(side) for side, prime in small.items()}
    pieces = ("".join(run) for _, run in itertools.groupby(text, str.isdigit))
    return type(error)("".join(true.get(piece, piece) for piece in pieces))


def _formulas(count: int) -> Iterator[Callable[[Sequence[int]], int]]:
    yield lambda sides: 0
    for factor, a in itertools.product(range(1, 65), range(count)):
        yield lambda sides, factor=factor, a=a: factor * sides[a]  # type: ignore[misc]
    for a, b in itertools.combinations_with_replacement(range(count), 2):
        yield lambda sides, a=a, b=b: sides[a] + sides[b]  # type: ignore[misc]
        yield lambda sides, a=a, b=b: sides[a] * sides[b]  # type: ignore[misc]


def _scaled(first: object, second: Any, sides: list[int]) -> Any:
    def scale(one: int, other: int) -> int:
        for formula in _formulas(len(sides)):
            rest = one - formula(_PRIMES[0])
            if rest == other - formula(_PRIMES[1]) and abs(rest) <= 4 * _LARGE_SIDE:
                return formula(sides) + rest
        raise NoInference("the size of its result does not follow from a trial at a small scale")

    if type(first) is OwnOperand:
        return first._replace(sketch=_scaled(first.sketch, second.sketch, sides))
    if type(first) is Sketch:
        return first._replace(shape=tuple(map(scale, first.shape, second.shape)))
    if isinstance(first, tuple | list):
        if len(first) != len(second):
            raise NoInference("it gives too many results")
        return rebuild(first, [_scaled(*pair, sides) for pair in zip(first, second, strict=True)])
    return first


STANDINS = NumPyStandIns()
