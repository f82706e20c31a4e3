"""Advice in NumPy's words, for the rules whose own advice needs PyTorch."""

from __future__ import annotations

from typing import NamedTuple

from attrs import evolve

from sot.targets.rule import Rule


class _Advice(NamedTuple):
    help: str
    changes: str
    before: str
    after: str


_ADVICE = {
    "branch-on-array": _Advice(
        "compute both sides and select with `np.where`",
        "both sides then run",
        "if x.max() > 1:\n    return x / 2\nreturn x",
        "return np.where(x.max() > 1, x / 2, x)",
    ),
    "branch-on-nan": _Advice(
        "to repair the values, call `np.nan_to_num` or `np.clip` without the test; to learn of "
        "them, return the flag and test it in the caller",
        "the repair then always runs",
        "if np.isnan(x).any():\n    x = np.nan_to_num(x)\nreturn x",
        "return np.nan_to_num(x)",
    ),
    "branch-on-random-array": _Advice(
        "run the step, and keep or drop its result with `np.where`",
        "a dropped step then still takes time",
        "if np.random.rand(1) < 2:\n    x = x / 2\nreturn x",
        "return np.where(np.random.rand(1) < 2, x / 2, x)",
    ),
    "check-on-array": _Advice(
        "return the flag with the result, and raise in the caller",
        "the error then comes after the rest of the function has run",
        'if (x > 9).any():\n    raise ValueError("too large")\nreturn x * 2',
        "def f(x):\n    return x * 2, (x > 9).any()\n\ndef main(x):\n"
        "    y, too_large = f(x.numpy())\n    if too_large:\n"
        '        raise ValueError("too large")\n    return y',
    ),
    "loop-on-array": _Advice(
        "loop a fixed number of times, and hold finished values with `np.where`",
        "every round then runs",
        "for _ in range(4):\n    if x.max() < 1:\n        break\n    x = x / 2\nreturn x",
        "for _ in range(4):\n    x = np.where(x.max() < 1, x, x / 2)\nreturn x",
    ),
    "array-to-python": _Advice(
        "keep the value as an array, and read it after the compiled function returns",
        "",
        "return x / x.max().item()",
        "return x / x.max()",
    ),
    "array-to-list": _Advice(
        "compute on the whole array, and make the list after the compiled function returns",
        "",
        "return x * max(x[0].tolist())",
        "return x * x[0].max()",
    ),
    "math-on-array": _Advice(
        "use NumPy's function of the same name",
        "",
        "return x * math.fabs(x.min())",
        "return x * np.fabs(x.min())",
    ),
    "compare-whole-arrays": _Advice(
        "use `(a == b).all()` or `np.isclose(a, b).all()`, which stay arrays",
        "",
        "return x * np.array_equal(x, x.T)",
        "return x * (x == x.T).all()",
    ),
    "array-as-slice-bound": _Advice(
        "keep the full size, and mask with `np.arange(size) < bound`",
        "the masked elements are then computed too",
        "return x[: (x[:, 0] > 0).sum()].sum(0)",
        "return (x * (np.arange(len(x)) < (x[:, 0] > 0).sum())[:, None]).sum(0)",
    ),
    "boolean-mask": _Advice(
        "keep the shape, and blank out the other elements with `np.where`",
        "",
        "return x[x > 0].max()",
        "return np.where(x > 0, x, 0).max()",
    ),
    "data-dependent-shape": _Advice(
        "work on all elements, and mask the result with `np.where(condition, a, b)`",
        "the masked elements are then computed too",
        "return x[np.nonzero(x > 0)].max()",
        "return np.where(x > 0, x, 0).max()",
    ),
    "distinct-values": _Advice(
        "count into a table of fixed size, by comparing with `np.arange(size)`",
        "values that do not occur get a count of zero",
        "return np.bincount(x.argmax(1), minlength=4)",
        "return (x.argmax(1)[:, None] == np.arange(4)).sum(0)",
    ),
}


def _on_ndarray(example: str) -> str:
    return example if "def main(" in example else f"x = x.numpy()\n{example}"


def added(rule: Rule) -> Rule:
    advice = _ADVICE.get(rule.name)
    if advice is None:
        return rule
    before, after = _on_ndarray(advice.before), _on_ndarray(advice.after)
    variant = evolve(rule, help=advice.help, changes=advice.changes, before=before, after=after)
    return evolve(rule, on_numpy=variant)
