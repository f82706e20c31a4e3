"""Ground truth for cost: how many graphs Dynamo compiles for one call of each case.

    python -m benchmarks.corpus.oracles.oracle_graphs OUT.json FILE_OR_MODEL...

A FILE is a case file, and a MODEL is like `led:eval`. Counts that OUT.json has are kept.
"""

from __future__ import annotations

import contextlib
import io
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch._dynamo.utils import counters

from .. import silence
from ..scorers.score_graphs import named_cases


def real_graphs(
    fn: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> int:
    torch._dynamo.reset()
    counters.clear()
    with contextlib.redirect_stdout(io.StringIO()):
        torch.compile(fn, backend="eager")(*args, **kwargs)
    return int(counters["stats"]["unique_graphs"])


def main(out: Path, sources: Sequence[str]) -> None:
    counts = json.loads(out.read_text())["graphs"] if out.exists() else {}
    for source in sources:
        known = counts.setdefault(Path(source).name, {})
        for name, build in named_cases(source).items():
            if name not in known:
                try:
                    known[name] = real_graphs(*build())
                except Exception as error:
                    print(f"{source} {name} left out: {type(error).__name__}", flush=True)
        out.write_text(json.dumps({"torch": torch.__version__, "graphs": counts}, indent=0) + "\n")


if __name__ == "__main__":
    silence()
    main(Path(sys.argv[1]), sys.argv[2:])
