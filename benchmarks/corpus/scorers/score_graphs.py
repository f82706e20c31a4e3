"""Score sot's count of graphs against the counts that `oracle_graphs` has saved.

    python -m benchmarks.corpus.scorers.score_graphs [--need SHARE] [--counts JSON] [SOURCE...]

A SOURCE is a case file, or a model like `led:eval`. The default is all that have counts.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

import sot

from .. import cases, silence

COUNTS = Path(cases.__file__).parent / "torch" / "graph_counts.json"
Example = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


def _model(source: str) -> Example:
    from ..cases.torch import hf_models

    name, mode = source.split(":")
    model, inputs = hf_models.build(name, train=mode == "train")
    return model, (), inputs


def _seeded(make: Callable[[], Any]) -> Callable[[], Example]:
    """So that the compiler and sot take the same arms."""

    def build() -> Example:
        torch.manual_seed(0)
        function, args = make()
        return function, args, {}

    return build


def named_cases(source: str) -> dict[str, Callable[[], Example]]:
    if not source.endswith(".py"):
        return {"forward": lambda: _model(source)}
    path = Path(source) if Path(source).exists() else COUNTS.with_name(source)
    return {name: _seeded(make) for name, make in cases.load(path).items()}


def predicted_graphs(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    traced = sot.trace(fn, target="dynamo")
    with contextlib.redirect_stdout(io.StringIO()):
        traced(*args, **kwargs)
    return sot.report(traced).graphs


def compare(counts: Path, sources: Iterable[str] = ()) -> Iterator[tuple[int, int]]:
    """The real and the predicted count of each case. Prints those that differ."""
    truth = json.loads(counts.read_text())["graphs"]
    for source in sources or truth:
        builds = named_cases(source)
        for name, real in truth[Path(source).name].items():
            said = predicted_graphs(*builds[name]())
            if said != real:
                print(f"{Path(source).name} {name}: {real} graphs, but sot says {said}")
            yield real, said


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*")
    parser.add_argument("--counts", type=Path, default=COUNTS)
    parser.add_argument("--need", type=float, default=0.0, help="exit 1 below this share")
    options = parser.parse_args()
    silence()

    pairs = list(compare(options.counts, options.sources))
    equal = sum(real == said for real, said in pairs)
    near = sum(abs(real - said) <= 1 for real, said in pairs)
    split = [real == said for real, said in pairs if real != 1]
    print(
        f"equal {equal / len(pairs):.3f}: {equal}/{len(pairs)}; within one {near}/{len(pairs)};"
        f" equal where Dynamo has not just one graph {sum(split)}/{len(split)}"
    )
    return 0 if equal >= options.need * len(pairs) else 1


if __name__ == "__main__":
    sys.exit(main())
