import abc
import ast
import builtins
import gc
import pickle
import random
import threading
import weakref
from itertools import product
from pathlib import Path

import pytest

import sot
from sot.errors.captured import is_exception_class

get, create = sot.SotCapturedExceptionFactory.get, sot.SotCapturedExceptionFactory.create
BUILTIN = {n: c for n, c in vars(builtins).items() if is_exception_class(c) and n[0] != "_"}


def assert_mirror_law(classes):
    for a, b in product(classes, repeat=2):
        assert issubclass(get(a), get(b)) == issubclass(a, b), (a.__mro__, b)


def test_builtin_exceptions_are_mirrored_exactly():
    assert_mirror_law(BUILTIN.values())
    assert get(Exception) is sot.SotCapturedException
    assert get(BaseException) is sot.SotCapturedBaseException
    assert not issubclass(sot.SotCapturedKeyboardInterrupt, sot.SotCapturedException)
    assert issubclass(sot.SotCapturedKeyboardInterrupt, sot.SotErrorBase)


@pytest.mark.parametrize("seed", range(30))
def test_random_class_trees_are_mirrored_exactly(seed):
    rng = random.Random(seed)
    roots = [BaseException, Exception, ExceptionGroup, *rng.sample(list(BUILTIN.values()), 6)]
    classes = [*roots, *(type("Mixin", (), {}) for _ in range(3))]
    for _ in range(120):
        bases = rng.sample(classes[-15:] if rng.random() < 0.5 else classes, rng.randint(1, 3))
        try:
            classes.append(type(rng.choice("ABC"), tuple(bases), {}))
        except TypeError:  # Python has no order or layout for these bases
            continue
    exceptions = list(filter(is_exception_class, classes))
    rng.shuffle(exceptions)
    assert len(exceptions) > 30
    assert_mirror_law(exceptions)
    for cls in exceptions:
        real = [get(base) for base in cls.__mro__ if is_exception_class(base)]
        assert list(get(cls).__mro__[: len(real)]) == real


def test_metaclasses_do_not_confuse_the_mirror():
    class Alike(type):
        def __eq__(cls, other):
            return True

    class Abstract(Exception, metaclass=abc.ABCMeta):
        pass

    Abstract.register(KeyError)
    first, second = Alike("Same", (ValueError,), {}), Alike("Same", (OSError,), {})
    assert get(first) is not get(second)
    assert_mirror_law([first, second, ValueError, OSError])
    assert_mirror_law([Abstract, KeyError, LookupError, Exception])


def test_get_is_idempotent_and_thread_safe():
    classes = [type("Late", (KeyError,), {}) for _ in range(200)]
    barrier, results = threading.Barrier(4), []

    def work():
        barrier.wait()
        results.append([get(cls) for cls in classes])

    threads = [threading.Thread(target=work) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert results == [[get(get(cls)) for cls in classes]] * 4
    assert len(set(results[0])) == 200


def test_no_user_class_is_kept_alive():
    base = type("Base", (ValueError,), {})
    child = type("Child", (base,), {})
    mirror, references = get(child), [weakref.ref(base), weakref.ref(child)]
    del base, child
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert issubclass(mirror, sot.SotCapturedValueError)
    reference = weakref.ref(mirror)
    del mirror
    gc.collect()
    assert reference() is None


def test_builtin_mirrors_import_by_name_and_type_checkers_see_them():
    stub = ast.parse(
        Path(sot.__file__).with_name("errors").joinpath("builtin_mirrors.pyi").read_text()
    )
    declared = {
        node.name: [base.id for base in node.bases]
        for node in stub.body
        if isinstance(node, ast.ClassDef)
    }
    for name, cls in BUILTIN.items():
        mirror = getattr(sot, f"SotCaptured{name}")
        assert mirror is get(cls) is pickle.loads(pickle.dumps(mirror))
        assert f"SotCaptured{name}" in dir(sot)
        if cls is not BaseException:
            assert declared[mirror.__name__] == [base.__name__ for base in mirror.__bases__]
    assert not hasattr(sot, "SotCapturedint")


class Unusual(Exception):
    def __new__(cls, *, code):
        return super().__new__(cls)

    def __init__(self, *, code):
        super().__init__("unusual", code)

    def __setattr__(self, name, value):
        raise AssertionError("frozen")


@pytest.mark.parametrize(
    "make",
    [
        lambda: Unusual(code=3),
        lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        lambda: OSError(2, "missing", "file"),
        lambda: ExceptionGroup("many", [KeyError(1)]),
        KeyboardInterrupt,
    ],
)
@pytest.mark.parametrize("cause", [None, KeyError("cause")])
def test_create_keeps_everything(make, cause):
    try:
        try:
            raise ZeroDivisionError
        except ZeroDivisionError:
            if cause is None:
                raise make()  # noqa: B904
            raise make() from cause
    except BaseException as caught:
        error = caught
    captured = create(error, tracked_args=["x"])
    assert type(captured) is get(type(error))
    assert (captured.original, captured.tracked_args, str(captured)) == (error, ["x"], str(error))
    for name in ("args", "__cause__", "__context__", "__suppress_context__", "__traceback__"):
        assert getattr(captured, name) == getattr(error, name)
    assert create(captured).original is error


def test_a_captured_exception_can_be_pickled():
    copy = pickle.loads(pickle.dumps(create(KeyError("k"), [1])))
    assert (type(copy), copy.args, copy.tracked_args) == (sot.SotCapturedKeyError, ("k",), [1])


def test_bad_input_is_named():
    with pytest.raises(TypeError, match=r"exception class, not KeyError\(\)"):
        get(KeyError())
    with pytest.raises(TypeError, match="exception instance, not <class 'KeyError'>"):
        create(KeyError)
