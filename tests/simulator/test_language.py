"""Each `case_` function is run natively and traced, and the two must agree."""

import asyncio
import collections
import contextlib
import inspect
import logging
import sys
import traceback
import types
import warnings
import weakref
from unittest import mock

import pytest

from tests.simulator.differential import assert_same, attempt, compiled


def case_argument_binding(log):
    def full(a, b=2, /, c=3, *rest, d, e=5, **more):
        return a, b, c, rest, d, e, more

    def bare(a, b):
        return a, b

    for function in (full, bare):
        for args in ((), (1,), (1, 2), (1, 2, 3, 4)):
            for kwargs in ({}, {"d": 1}, {"a": 1, "d": 2}, {"c": 1, "d": 1}, {"b": 0}, {1: 2}):
                attempt(log, lambda: function(*args, **kwargs))  # noqa: B023
    attempt(log, lambda: bare(*1))
    attempt(log, lambda: bare(**1))
    attempt(log, lambda: bare(a=1, **{"a": 2}))
    attempt(log, lambda: bare(**collections.UserDict(a=1, b=2)))


def case_descriptors_and_hooks(log):
    class Plain:
        def __get__(self, owner, cls):
            log("get", owner is None, cls.__name__)
            return 1

    class Data(Plain):
        def __set__(self, owner, value):
            log("set", value)

    class Meta(type):
        shadow = Data()

        def __getattr__(cls, name):
            return name

        def __call__(cls, *args):
            log("meta call")
            return super().__call__(*args)

    class Owner(metaclass=Meta):
        plain, data, shadow = Plain(), Data(), 0

        @property
        def broken(self):
            return self.absent

        def __getattr__(self, name):
            log("fallback", name)
            raise AttributeError(name)

    class Slotted:
        __slots__ = ("one",)
        __class__ = __dict__ = property(lambda self: int)

    owner = Owner()
    vars(owner).update(plain=2, data=2)
    owner.data = 3
    log(owner.plain, owner.data, Owner.plain, Owner.shadow, Owner.anything)
    log(Slotted.__class__, type(Slotted.__dict__), Slotted().__class__)
    attempt(log, delattr, owner, "data")
    attempt(log, setattr, owner, "broken", 1)
    attempt(log, lambda: Slotted().one)
    attempt(log, setattr, Slotted(), "two", 1)
    try:
        log(owner.broken)
    except AttributeError as error:
        log(error, error.name, error.obj is owner)


def case_a_lazy_module_attribute_that_fails(log):
    def load(name):
        raise ImportError(name)

    loaded, lazy = types.ModuleType("loaded"), types.ModuleType("lazy")
    loaded.part, lazy.__getattr__ = 1, load
    for module in (loaded, loaded, lazy):
        attempt(log, lambda: module.part)  # noqa: B023


def case_classes(log):
    class Meta(type):
        @classmethod
        def __prepare__(cls, name, bases, **options):
            return collections.UserDict(given=options)

        def __new__(cls, name, bases, namespace, **options):
            return super().__new__(cls, name, bases, dict(namespace), **options)

    class Base(metaclass=Meta):
        def __init_subclass__(cls, **options):
            log(cls.__name__, options)

        def __class_getitem__(cls, item):
            return cls.__name__, item

        def who(self):
            return ["base"]

    class Left(Base, side=1):
        log(given, sorted(locals()))  # noqa: F821

        def who(self):
            return ["left", *super().who()]

    class Right(Base):
        def who(self):
            return ["right", *super().who()]

    class Both(Left, Right):
        def __init__(self, result=None):
            return result

    log(Both().who(), Both[int])
    attempt(log, Both, 1)
    attempt(log, lambda: super())


def case_iteration_and_truth_fallbacks(log):
    class Indexed:
        def __getitem__(self, index):
            log(index)
            return (5, 6, 7)[index]

    class Sized:
        def __init__(self, size):
            self.size = size

        def __len__(self):
            return self.size

    def unpack(values):
        first, second = values
        return first, second

    first, *rest = Indexed()
    log(first, rest, 6 in Indexed(), 9 in Indexed(), {*Indexed(), *range(40, 0, -8)})
    for values in (Indexed(), 1, [1], [1, 2, 3], iter("abc"), {1: 2}):
        attempt(log, unpack, values)
    for size in (0, 2, -1, "a", 1 << 70):
        attempt(log, lambda: 1 if Sized(size) else 0)  # noqa: B023


def case_namespaces(log):
    one, two = 1, 2
    log(sorted(locals()), globals()["__name__"], dir(), eval("one + two"))
    space = {}
    exec("def f(): return y\ny = 3\nfrom os.path import *\nz: int = f()", space)
    log(space["z"], "join" in space)
    exec("one = 5")
    log(one, two)
    for source in ("1 +", "absent", "import absent_module", "from os import absent"):
        attempt(log, exec, source, {})

    class Body:
        sys._getframe().f_locals["written"] = 1

    log(Body.written)


def case_the_stack(log):
    def inner(marker):
        frame = sys._getframe(1)
        log(frame.f_code.co_name, frame.f_lineno, frame.f_locals["local"])
        log([(entry.name, entry.lineno) for entry in traceback.extract_stack()[-3:]])
        log(inspect.currentframe().f_locals["marker"])

    local = "seen"
    inner(local)
    log(collections.namedtuple("Pair", "a b").__module__)


def case_warnings_and_log_records(log):
    def deprecated():
        warnings.warn("old", DeprecationWarning, stacklevel=2)

    deprecated()
    warnings.warn("here", stacklevel=1)
    logger = logging.Logger("case")
    logger.handle = lambda record: log(record.pathname, record.lineno, record.funcName)
    logger.error("logged")


def case_exception_state(log):
    def chained():
        try:
            {}["key"]
        except KeyError as error:
            log(eval(compile("sys.exc_info()[0]", "", "eval")), traceback.format_exc())
            try:
                raise ValueError from error
            finally:
                log(sys.exception())

    attempt(log, chained)
    log(sys.exception())
    chained()


def case_exception_groups(log):
    try:
        raise ExceptionGroup("all", [KeyError(1), ExceptionGroup("some", [OSError(), TypeError()])])
    except* KeyError as group:
        log(group, sys.exception())
    except* OSError:
        raise ValueError  # noqa: B904


def case_generators(log):
    def inner():
        try:
            log((yield 1))
            yield 2
        except KeyError:
            return "caught"
        finally:
            log("inner ends", sys.exception())

    def outer():
        try:
            raise OSError
        except OSError:
            log((yield from inner()))
            yield sys.exception()

    for error in (KeyError, ValueError, GeneratorExit, StopIteration):
        generator = outer()
        log(next(generator), generator.send("sent"), sys.exception())
        with contextlib.suppress(GeneratorExit):
            attempt(log, generator.throw, error)
        generator.close()
    attempt(log, outer().send, 1)


def case_a_resumers_exception_stays_its_own(log):
    def helper():
        with contextlib.suppress(KeyError):
            raise KeyError

    def watching():
        while True:
            helper()
            yield sys.exception()

    generator = watching()
    try:
        raise OSError
    except OSError:
        log(next(generator))
    log(next(generator))


def case_coroutines(log):
    @contextlib.asynccontextmanager
    async def managed():
        try:
            yield "entered"
        finally:
            await asyncio.sleep(0)
            log("left", sys.exception())

    async def numbers():
        for number in range(3):
            await asyncio.sleep(0)
            log((yield number))

    async def waits():
        async with managed():
            await asyncio.Event().wait()

    async def main():
        async with managed() as value:
            log(value, [number async for number in numbers()], await anext(numbers()))
        task = asyncio.create_task(waits())
        await asyncio.sleep(0)
        task.cancel()
        log(await asyncio.gather(task, return_exceptions=True))
        await 1

    attempt(log, asyncio.run, main())


def case_a_coroutine_that_ignores_closing(log):
    async def stubborn():
        try:
            await asyncio.sleep(0)
        except GeneratorExit:
            await asyncio.sleep(0)

    coroutine = stubborn()
    coroutine.send(None)
    attempt(log, coroutine.close)
    attempt(log, coroutine.send, None)


def case_patterns(log):
    Point = collections.namedtuple("Point", "x y")
    for subject in (Point(0, 1), [1, 2, 3], {"k": 1, "z": 2}, collections.UserDict(k=2), "s", 2.5):
        match subject:
            case Point(0, y=y):
                log(y)
            case [first, *rest]:
                log(first, rest)
            case {"k": value, **others}:
                log(value, others)
            case str(text):
                log(text)
            case float(one, two):
                log(one, two)


def case_objects_die_on_time(log):
    class Mortal:
        def __init__(self, name):
            weakref.finalize(self, log, name)

        def __add__(self, other):
            return Mortal("sum")

        def __getattr__(self, name):
            raise AttributeError(name)

    def drops(value):
        del value
        log("dropped")

    def ends():
        first, second = Mortal("first"), Mortal("second")  # noqa: F841

    def fails(value):
        raise KeyError

    def holds(value):
        yield
        yield

    drops(Mortal("argument"))
    ends()
    log(hasattr(Mortal("asked") + 1, "absent"))
    try:
        fails(Mortal("in a traceback"))
    except KeyError:
        log("caught")
    log("handled")
    next(holds(Mortal("in a generator")))
    log(len(list(holds(Mortal("in a spent generator")))))
    for _ in [Mortal("iterated")]:
        del _
    log(sys._getframe().f_lineno, len(sorted([Mortal("sorted")], key=lambda mortal: 0)))


def case_patched_builtins(log):
    with mock.patch("builtins.iter", None), mock.patch("builtins.zip", None):
        values = [number for number in (1, 2) if dict(key=number)]  # noqa: C408
    log(values)


CASES = [value for name, value in globals().copy().items() if name.startswith("case_")]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__.removeprefix("case_"))
def test_a_traced_call_behaves_as_the_plain_one(case):
    assert assert_same(case)["effects"]


NEWER_SYNTAX = {
    (3, 12): """
def main(log):
    type Pair[T] = tuple[T, T]
    def first[T: int, *Ts, **P](value: T) -> T: return value
    class Box[T: (int, str)]:
        size = 2
        type Inner = list[T, size]
    x = "outer"
    log([x for x in range(2)], x, [lambda: x for x in "ab"][0]())
    log(Pair.__value__, first.__type_params__[0].__bound__, Box.Inner.__value__, Box[int])
""",
    (3, 13): """
def main(log):
    class Box[T = int]: pass
    log(Box.__type_params__[0].__default__, locals() is locals(), eval("x", globals={"x": 1}))
""",
    (3, 14): """
def main(log):
    def lazy(value: later) -> int: pass
    class Record:
        field: later
    later = str
    log(t"a{later!r:>{3}}b{1 + 1}", lazy.__annotations__, Record.__annotations__)
    log(lazy.__annotate__.__qualname__)
    exec("x: int = 1\\nif x:\\n    y: str", space := {})
    log(space["__annotate__"](1))
""",
}


@pytest.mark.parametrize("since", [since for since in NEWER_SYNTAX if since <= sys.version_info])
def test_newer_syntax(since):
    outcome = assert_same(compiled(NEWER_SYNTAX[since]))
    assert outcome["ending"] == "None"
