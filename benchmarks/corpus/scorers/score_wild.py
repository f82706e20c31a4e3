"""Score sot's findings on third-party code against what torch.compile does.

    python -m benchmarks.corpus.scorers.score_wild SET [--explain] [--need F1] [--only PATTERN...]

Findings are counted as in `score.py`, and each broken workload weighs the same. Without --explain
the traced call must also leave what a plain call leaves under the same seed: its result, its
arguments, the weights of its model and the random state.
"""

import contextlib
import io
import json
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

import sot

from .. import wild
from ..wild.forking import Failed, forked
from ..wild.sites import site
from . import score


def contents(value: Any, depth: int = 8) -> Any:
    """The data in a value, in a form that `==` compares bit for bit."""
    inner = partial(contents, depth=depth - 1)
    if isinstance(value, torch.Tensor):
        dense = value.as_subclass(torch.Tensor).detach().to_dense()
        data = dense.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
        return type(value), value.dtype, value.shape, value.requires_grad, data.numpy().tobytes()
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if value is None or isinstance(value, int | float | str | np.generic):
        return repr(value)
    if hasattr(type(value), "tobytes"):  # an image
        return value.tobytes()
    if depth == 0:
        return None
    if isinstance(value, torch.nn.Module):
        return inner(dict(value.named_parameters()) | dict(value.named_buffers()))
    # Some classes claim to be mappings, and iterate over their tensors.
    if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value.keys()):  # noqa: SIM118
        return [(inner(key), inner(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    return type(value).__name__, inner(getattr(value, "__dict__", None))


def aftermath(result: Any, fn: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    owner = getattr(fn, "__self__", fn)
    return {
        "result": contents(result),
        "arguments": contents([args, kwargs]),
        "weights": contents(owner) if isinstance(owner, torch.nn.Module) else None,
        "random state": contents([torch.get_rng_state(), np.random.get_state(), random.random()]),
    }


def plain(build: wild.Builder) -> dict[str, Any]:
    fn, args, kwargs = build()
    return aftermath(fn(*args, **kwargs), fn, args, kwargs)


def trace(build: wild.Builder) -> tuple[dict[str, Any], list[str]]:
    """The report of a traced call, and the parts in which it differs from a plain one."""
    fn, args, kwargs = build()
    sot.reset()
    traced = sot.trace(fn, target="dynamo")
    got = aftermath(traced(*args, **kwargs), fn, args, kwargs)
    report, want = sot.report(traced).to_dict(), plain(build)
    differs = [part for part in want if got[part] != want[part]]
    # A part in which two plain calls differ proves nothing.
    return report, [part for part in differs if plain(build)[part] == want[part]]


def judge(case: score.Case, explain: bool) -> tuple[Counter[str], str]:
    """The counts of one workload, and the lines that say what is wrong in it."""
    report, differs = (score.diagnose(case, explain), []) if explain else trace(case.build)
    with contextlib.redirect_stdout(io.StringIO()) as lines:
        counts = score.compare(case, report, explain)
        if differs:
            print(f"{case.name}: differs from a plain call in: {', '.join(differs)}")
    return counts + Counter(differs=bool(differs)), lines.getvalue()


def summary(counts: Counter[str]) -> str:
    return f"{score.summary(counts)}, {counts['differs']} wrong results"


def main() -> int:
    parser = wild.command_line(__doc__)
    parser.add_argument("--explain", action="store_true", help="score sot.explain, not sot.trace")
    parser.add_argument(
        "--need",
        type=float,
        default=0.0,
        metavar="F1",
        help="exit 1 unless F1 reaches this, with no crash and no wrong result",
    )
    options = parser.parse_args()
    workloads = wild.load(options.set, options.only)
    labels = json.loads(wild.labels_file(options.set).read_text())["workloads"]
    # Children inherit the one-off set-up.
    score.diagnose(score.Case("warm-up", "dynamo", wild.warm_up, {}, site), options.explain)

    libraries: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name in filter(labels.__contains__, workloads):
        expected = {place: label["class"] for place, label in labels[name]["sites"].items()}
        case = score.Case(name, "dynamo", workloads[name], expected, site, 1 / (len(expected) or 1))
        try:
            counts, lines = forked(partial(judge, case, options.explain), options.timeout)
            print(lines, end="", flush=True)
        except Failed as error:
            counts = score.crashed(case, str(error))
        libraries[name.partition("/")[0]] += counts

    for library, counts in libraries.items():
        print(f"{library:24} {summary(counts)}")
    total: Counter[str] = sum(libraries.values(), Counter())
    print(summary(total))
    return int(score.f1(total) < options.need or total["crashed"] + total["differs"] > 0)


if __name__ == "__main__":
    sys.exit(main())
