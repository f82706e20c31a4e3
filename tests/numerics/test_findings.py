import gc
import json
import os
import pickle
import random
import subprocess
import sys
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import sot
from tests.numerics.checking import made

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NAN, INF = float("nan"), float("inf")


def array(*values, dtype="float32"):
    return np.array(values, dtype)


def check(function, *args, numerics=True, **options):
    traced = sot.trace(function, numerics=numerics, **options)
    traced(*args)
    report = sot.report(traced)
    assert report.complete, report
    return report


def overflows(x):
    y = np.exp(x)
    z = y - y.max()
    return (z * 2).sum()


def test_only_the_op_that_first_makes_a_bad_value_is_a_finding():
    report = check(overflows, array(1, 100))
    (found,) = report.numerics
    assert (found.kind, found.op, found.origin) == ("overflow", "numpy.exp", "op")
    assert (found.file, found.line) == (__file__, overflows.__code__.co_firstlineno + 1)
    (given,), (result,) = found.inputs, found.outputs
    assert (given.shape, given.dtype, given.max, given.min) == ((2,), "float32", 100, 1)
    assert (given.mean, result.nan_count, result.inf_count) == (50.5, 0, 1)
    assert not report.clean
    assert check(overflows, array(1, 2)).clean


def test_a_nan_does_not_mask_an_inf():
    assert made(lambda x: np.exp(np.sqrt(x)), array(-1, 1e6)) == [
        ("nan", "sqrt"),
        ("overflow", "exp"),
    ]
    assert made(lambda x: np.log(x), array(-1, 0)) == [("nan", "log"), ("overflow", "log")]
    rows = array([-1, 1], [1e38, 1e38])
    assert made(lambda x: np.sqrt(x) @ np.full((2, 1), 1e30, "f"), rows) == [
        ("nan", "sqrt"),
        ("overflow", "matmul"),
    ]


def test_an_inf_does_not_mask_another_in_a_different_element():
    assert made(lambda x: np.exp(1 / x), array(0, 0.001)) == [
        ("overflow", "truediv"),
        ("overflow", "exp"),
    ]


def test_float16_saturation():
    assert made(lambda x: x * 2 * 2, array(32752, dtype="float16")) == [("saturation", "mul")]
    assert made(lambda x: x * 2, array(32736, dtype="float16")) == []
    assert made(lambda x: x * 2, array(32752)) == []


@dataclass
class Batch:
    parts: dict


def test_bad_arguments_are_named():
    def step(x, batch, scale):
        return (x + batch.parts["a"][1]) * scale

    batch = Batch({"a": [array(1), array(INF)]})
    report = check(step, array(NAN), batch, NAN)
    assert [(f.origin, f.kind, f.name) for f in report.numerics] == [
        ("argument", "nan", "x"),
        ("argument", "overflow", "batch.parts['a'][1]"),
        ("argument", "nan", "scale"),
    ]


class Layer:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, x):
        return x * self.weight


class Net:
    def __init__(self, *weights):
        self.layers = [Layer(array(weight)) for weight in weights]

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def test_a_finding_has_the_path_of_its_module():
    assert [f.module for f in check(Net(1, 1e30, 1e30, 2), array(1)).numerics] == ["layers.2"]


def test_a_bad_weight_is_named_and_no_op_is_blamed():
    (found,) = check(Net(1, NAN, 2), array(1)).numerics
    assert (found.origin, found.name) == ("outside", "layers.1.weight")


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize("numerics", [True, "float16"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("lowest", [lambda t: -INF, lambda t: np.finfo(t).min])
def test_masks_are_no_findings(lowest, dtype, numerics):
    keep, scores = np.tri(3, dtype=bool), np.full((3, 3), -40, dtype)
    mask = np.where(keep, 0, lowest(dtype)).astype(dtype)

    def written(x):
        x = x.copy()
        x[~keep] = lowest(dtype)
        return softmax(x)

    for function in (
        lambda x: softmax(np.where(keep, x, lowest(dtype))),
        lambda x: softmax(x + np.triu(np.full((3, 3), lowest(dtype), dtype), 1)),
        lambda x: softmax(x + mask + mask),
        written,
    ):
        assert made(function, scores, numerics=numerics) == []
    assert made(lambda x, mask: softmax(x + mask), scores, mask, numerics=numerics) == []


def test_a_mask_excuses_only_its_own_elements():
    mask = array(0, -INF)
    assert made(lambda x: (x + mask) * 1e30, array(-1e30, 1)) == [("overflow", "mul")]
    assert made(lambda x: softmax(x + mask[1]), array(1, 2)) == [("nan", "sub")]


def test_a_mask_that_gets_into_a_total_is_a_finding():
    mask = array(0, -INF)
    assert made(lambda x: -(x + mask).mean(), array(1, 2)) == [("overflow", "mean")]
    assert made(lambda x: np.exp(x + mask).sum() + (x + mask).max(), array(1, 2)) == []


def test_an_array_from_outside_is_named_whatever_else_the_call_has_made():
    weight = array(NAN, 1)

    def beside_a_discarded_value(x):
        large = np.exp(x)
        scaled = weight * 2
        return np.where(x < 0, large, x), scaled

    def rows(x):
        return [row * 2 for row in np.full((2, 2), NAN)]

    x = array(100, 100)
    assert made(lambda x: (np.full(2, NAN), weight * 2), x) == [("nan", "weight")]
    assert made(beside_a_discarded_value, x) == [("nan", "weight")]
    assert made(rows, x) == []


def test_a_bad_python_number_is_deliberate_only_as_a_filling():
    x = array(1)
    assert made(lambda x: np.full_like(x, NAN) + np.where(x > 0, INF, x), x) == []
    assert made(lambda x: (x * -INF, -x * INF), x) == []
    assert made(lambda x: (np.ones(2) * INF, np.zeros(2) + NAN), x) == []
    assert made(lambda x: (x + NAN) * 2, x) == [("nan", "add")]
    assert made(lambda x: x * (1e308 * 10), x) == [("overflow", "mul")]
    assert made(lambda x: x * float(np.sqrt(-x)[0]), x) == [("nan", "sqrt")]


def test_what_where_discards_is_no_finding():
    def bucket(x):
        large = 8 + (np.log(x / 8) * 4).astype(int)
        return np.where(x < 8, x, np.minimum(large, np.full_like(large, 15)))

    def cleaned(x):
        y = np.log(x)
        y[~np.isfinite(y)] = 0
        return y

    def compared(x):
        y = np.log(x)
        y[y == -INF] = 0
        return y

    x = array(0, 1, 20)
    assert made(bucket, x) == made(cleaned, x) == made(compared, x) == []
    assert made(lambda x: np.select([x > 9, x > 0], [x, np.log(x)], 0), x) == []
    assert made(lambda x: np.where(x > 0, x * np.log(x), 0), x) == []
    assert made(lambda x: np.where(x[:, None] > 0, np.log(x)[:, None], 0), x) == []
    assert made(lambda x: np.where(x.sum() < 0, np.log(x.min()), 0), x) == []


def test_what_where_lets_through_or_what_goes_elsewhere_is_one():
    kept = []

    def stored(x):
        kept.append(np.log(x))
        return np.where(x > 0, kept[0], 0)

    def read(x):
        y = np.log(x)
        return np.where(x > 0, y, 0), float(y.sum())

    def listed(x):
        y = np.log(x)
        return y.tolist(), np.where(x > 0, y, 0)

    for function in (
        stored,
        listed,
        lambda x: np.select([x > 0, x < 5], [x, np.log(x)], 0),
        read,
        lambda x: np.where(x < 5, np.log(x), 0),
        lambda x: np.where(x > 5, 0, np.log(x).astype(int)),
        lambda x: np.log(x).argmin(),
        lambda x: np.exp(np.log(x)),
    ):
        assert made(function, array(0, 1, 20)) == [("overflow", "log")]


def test_in_place_ops_are_judged_by_what_their_target_held_before():
    def scale(x):
        x *= 1e30
        x *= 1e30
        x += 1

    (found,) = check(scale, array(1)).numerics
    assert (found.line, found.inputs[0].inf_count) == (scale.__code__.co_firstlineno + 2, 0)
    assert made(lambda x: np.exp(x, x), array(100)) == [("overflow", "exp")]
    assert made(lambda x: np.exp(x, out=np.full(1, NAN, "f")), array(1)) == []

    def narrow(x):
        y = np.zeros(3, "float16")
        y[1:] = x
        return [row * 2 for row in y]

    assert made(narrow, array(1, 1e6)) == [("overflow", "setitem")]


def test_memory_that_is_not_written_yet_is_not_read():
    def fill(x):
        np.full(64, NAN)
        out = np.empty(64)
        for index in range(64):
            out[index] = x[0]
        return out

    assert made(fill, array(1)) == []


@pytest.mark.parametrize("dtype", ["float16", ">f4", "float64", "longdouble", "complex64"])
def test_every_float_type_and_empty_arrays(dtype):
    (found,) = check(
        lambda x, e: np.concatenate([x / x, e]), array(0, 1, dtype=dtype), array()
    ).numerics
    assert (found.kind, found.outputs[0].nan_count, found.outputs[0].mean) == ("nan", 1, 1)
    assert made(lambda x: x.sum() / x.size, array(dtype=dtype)) == [("nan", "truediv")]


def test_other_arrays_are_left_alone():
    def mixed(x):
        hidden = np.ma.masked_invalid(np.full(2, NAN)) + 1
        return np.array(["a"]).repeat(2), np.array([None, NAN], object)[::-1], hidden, x // 2

    assert made(mixed, array(1, dtype=int)) == []


def test_the_programs_error_state_and_arrays_are_its_own():
    seen = []

    def step(x):
        with np.errstate(over="ignore"):
            y = np.exp(x)
        seen.append(weakref.ref(y))
        return y.size

    gc.disable()
    try:
        with np.errstate(all="raise"):
            assert made(step, array(100)) == [("overflow", "exp")]
        assert seen[0]() is None
    finally:
        gc.enable()


def test_every_call_is_checked_and_hits_add_up():
    traced = sot.trace(overflows, numerics=True)
    for value in (1, 1, 100, 1, 200):
        traced(array(value))
    report = sot.report(traced)
    (found,) = report.numerics
    assert (report.traces, found.count, found.inputs[0].max) == (5, 2, 100)
    assert sot.report().numerics == [found]


def test_a_checked_function_is_checked_inside_an_unchecked_one():
    inner = sot.trace(overflows, numerics=True)
    outer = sot.trace(lambda x: inner(x) + 1)
    for value in (1, 1, 100):
        outer(array(value))
    for report in (sot.report(inner), sot.report(outer), sot.report()):
        assert [(found.op, found.count) for found in report.numerics] == [("numpy.exp", 1)]


def test_a_finding_outlasts_an_exception_and_a_generator_is_checked():
    def failing(x):
        raise KeyError(np.exp(x).size)

    def yielding(x):
        yield x
        yield np.exp(x)

    with pytest.raises(KeyError):
        sot.trace(failing, numerics=True)(array(100))
    list(sot.trace(yielding, numerics=True)(array(100)))
    assert len(sot.report().numerics) == 2


def test_a_finding_is_a_breakpoint():
    events = []
    with sot.breakpoint_on(sot.NumericsError, action=events.append):
        (found,) = check(overflows, array(100)).numerics
        assert made(lambda x: np.where(x > 0, np.log(x), 0), array(0)) == []
        assert made(lambda x: np.where(x < 1, np.log(x), 0), array(0)) == [("overflow", "log")]
    assert [event.kind for event in events] == ["numerics", "numerics"]
    assert (events[0].place.line, list(events[0].locals)) == (found.line, ["x"])
    assert events[0].exception.finding == found


def test_strict_raises_after_the_call():
    with pytest.raises(sot.NumericsError, match=r"`numpy\.exp` makes inf") as raised:
        sot.trace(overflows, numerics=True, strict=True)(array(100))
    assert pickle.loads(pickle.dumps(raised.value)).finding.op == "numpy.exp"


def three(x):
    a = np.exp(x)
    b = np.cosh(x)
    return a, b, np.sinh(x)


def test_the_first_findings_are_shown_and_saved_once(tmp_path):
    traced = sot.trace(three, numerics=True, max_findings=2, save_arrays=tmp_path / "arrays")
    traced(array(1, 100))
    traced(array(200))
    report = sot.report(traced)
    assert [(len(f.outputs), len(f.saved), f.count) for f in report.numerics] == [
        (1, 2, 2),
        (1, 2, 2),
        (0, 0, 2),
    ]
    assert len(list(tmp_path.rglob("*.npy"))) == 4
    given, result = map(np.load, report.numerics[0].saved)
    assert (given.tolist(), result[1]) == ([1, 100], INF)
    assert str(report).count("numerics[overflow]") == 2
    assert "`numpy.sinh` makes inf (2 times)" in str(report)


def test_a_folder_that_cannot_be_made_does_not_stop_the_call(tmp_path):
    (tmp_path / "file").touch()
    (found,) = check(overflows, array(100), save_arrays=tmp_path / "file" / "below").numerics
    assert "could not be saved" in found.notes[0]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"numerics": "fp16"}, "one of float16, bfloat16"),
        ({"numerics": 1}, "numerics must be"),
        ({"save_arrays": "out"}, "needs numerics"),
        ({"numerics": True, "save_arrays": True}, "path of a folder"),
        ({"numerics": True, "save_arrays": __file__}, "is a file"),
        ({"max_findings": 0}, "positive"),
        ({"profile": "yes"}, "True or False"),
    ],
)
def test_bad_options_are_refused(options, text):
    with pytest.raises((TypeError, ValueError), match=text):
        sot.trace(**options)


def test_findings_are_in_every_format(tmp_path):
    report = check(Net(1e30, 1e30), array(1))
    for name in ("r.json", "r.html", "r.md", "r.sarif"):
        report.save(tmp_path / name)
        assert "layers.1" in (tmp_path / name).read_text()
    assert sot.Report.load(tmp_path / "r.json").numerics == report.numerics
    (result,) = json.loads((tmp_path / "r.sarif").read_text())["runs"][0]["results"]
    assert result["ruleId"] == "numerics/overflow"
    assert "1 numerics finding" in str(report).partition("\n")[0]


@pytest.mark.parametrize(
    ("name", "largest"),
    [("float16", 65504), ("bfloat16", 3.3895313892515355e38), ("float8_e4m3fn", 448)],
)
def test_a_forecast_finds_the_first_value_past_the_range(name, largest):
    def step(x):
        return (x * 2 + 1 - 1).sum()

    assert made(lambda x: x * 2, array(largest / 2), numerics=name) == []
    past = np.nextafter(array(largest / 2), array(INF))
    assert made(step, past, numerics=name) == [("forecast", "mul")]
    assert made(lambda x: x - 1, past * 2, numerics=name) == [("forecast", "x")]


def widen(x):
    return x.astype(np.float32, copy=False)


def test_a_cast_to_float32_stays_wide_until_it_is_cast_back():
    def norm(x):
        given = x.dtype
        h = x.astype("float32", copy=False)
        return (h / np.sqrt((h * h).mean())).astype(given)

    def named(x):
        wide = np.float32
        return np.asarray(x, dtype=wide) ** 2

    def both(x):
        a, b = widen(x), widen(x)
        return np.square(a), b * b

    def back(x):
        return (widen(x) ** 2).astype(x.dtype, copy=False)

    def beside(x):
        h = widen(x)
        return h * h, np.square(x)

    x = array(1000, 2000)
    for function in (norm, named, both, lambda x: np.square(x, dtype=np.float32).sum()):
        assert made(function, x, numerics="float16") == []
    assert made(back, x, numerics="float16") == [("forecast", "astype")]
    assert made(beside, x, numerics="float16") == [("forecast", "square")]
    assert made(lambda x: x.astype(x.dtype) ** 2, x, numerics="float16") == [("forecast", "pow")]


def test_a_cast_that_does_nothing_is_followed_through_names():
    box, table = Batch({}), {}

    def widened(x):
        x = x.astype(np.float32, copy=False)
        return x

    def renamed(x):
        y = widened(x)
        z = y
        return z * z

    def enclosed(x):
        y = widened(x)
        return (lambda: y * y)(), [y * y for _ in range(2)]

    def keep(x):
        box.wide = widened(x)
        table["wide"] = widened(x)

    def stored(x):
        keep(x)
        return box.wide**2, table["wide"] ** 2

    def original(x):
        keep(x)
        y = widened(x)
        z = x
        return y * y, np.square(z)

    x = array(1000, 2000)
    for function in (lambda x: widened(x) ** 2, renamed, enclosed, stored):
        assert made(function, x, numerics="float16") == []
    assert made(original, x, numerics="float16") == [("forecast", "square")]


def test_masks_that_fit_the_narrow_type_too_are_not_forecast():
    def halved(x):
        return np.where(x > 1, np.finfo(x.dtype).min / 2, x)

    assert made(halved, array(1, 2), numerics="float16") == []
    assert made(lambda x: (x > 1) * -1e9, array(1, 2), numerics="float16") == []


@pytest.mark.parametrize("seed", range(5))
def test_findings_are_the_steps_that_spoil_a_sound_element(seed):
    rng = random.Random(seed)
    for _ in range(20):
        steps = rng.sample([np.exp, np.log, np.sqrt, np.square, np.reciprocal, np.sinh], 4)
        x = array(*rng.choices([-3, 0, 0.5, 1, 50, 1e20], k=4))
        expected, y = [], x
        for step in steps:
            sound, y = np.isfinite(y), step(y)
            kinds = {"nan": np.isnan(y), "overflow": np.isinf(y)}
            expected += [(kind, step.__name__) for kind in kinds if (kinds[kind] & sound).any()]

        def chain(x, steps=steps):
            for step in steps:
                x = step(x)
            return x

        assert made(chain, x) == expected


def test_neither_feature_is_imported_when_it_is_off():
    script = "import sys, sot, numpy; sot.trace(numpy.exp)(numpy.ones(1)); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    words = ("numerics", "times", "timed", "checked", "probes")
    assert [name for name in loaded if name[:4] == "sot." and any(w in name for w in words)] == []


def test_the_command_checks_and_times_a_program(tmp_path):
    (tmp_path / "job.py").write_text(
        "import numpy as np\ndef step(x):\n    return x * x\nstep(np.full(2, 300.0))\n"
    )

    def run(*options):
        command = [sys.executable, "-m", "sot", "run", "--trace", "job:step", *options, "job.py"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    saving = ["--save-arrays", "arrays", "-o", "t.csv", "-o", "t.trace.json"]
    done = run("--forecast", "float16", "--profile", *saving)
    assert done.returncode == 0, done.stderr
    assert "numerics[forecast]: `operator.mul`" in done.stderr
    assert "Time by line" in done.stderr
    assert {"arrays", "t.csv", "t.trace.json"} <= set(os.listdir(tmp_path))
    assert "needs --profile" in run("--numerics", "-o", "t.csv").stderr
