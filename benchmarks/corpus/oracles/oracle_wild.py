"""Ground truth for third-party code: where Dynamo breaks in each workload of a set.

    python -m benchmarks.corpus.oracles.oracle_wild SET [--only PATTERN...]

writes the set's labels. A workload on which the compiler crashes or is too slow is listed under
"skipped". With --only, the other labels are kept.
"""

import json
import re
import time
from functools import partial
from typing import Any

from .. import wild
from ..wild import sites
from ..wild.forking import Failed, forked
from . import oracle_torch


def scrub(text: str) -> str:
    """Drop what differs between machines and runs: folders and addresses."""
    text = re.sub(r"/[^\s'\"]*/(site-packages|lib/python3\.\d+)/", "", text)
    text = re.sub(r"(?<![\w.])/(?:[\w.-]+/)+(?=[\w.-]+\.py)", "", text)
    return re.sub(r" at 0x[0-9a-f]+", "", text)[:240]


def observe(build: wild.Builder) -> dict[str, Any]:
    """The first break at each site of one workload, and the CPU time of its first call."""
    fn, args, kwargs = build()
    start = time.process_time()
    breaks = oracle_torch.real_breaks(fn, args, kwargs)
    seconds = time.process_time() - start
    labels: dict[str, dict[str, str]] = {}
    for real in breaks:
        file, line = real["stack"][-1] if real["stack"] else ("", 0)
        context = re.search(r"Developer debug context: (.*)", real["message"])
        label = {
            "class": real["reason"],
            "reason": scrub(real["type"]),
            "detail": scrub(context[1] if context else real["message"].partition("\n")[0]),
        }
        if sites.site(file, line) == sites.NOWHERE:
            label["inside"] = scrub(f"{file}:{line}")
        labels.setdefault(sites.innermost(real["stack"]), label)
    return {"cpu_seconds": round(seconds, 3), "sites": labels}


def main() -> None:
    options = wild.command_line(__doc__).parse_args()
    workloads = wild.load(options.set, options.only)
    path = wild.labels_file(options.set)
    truth: dict[str, dict[str, Any]] = {"workloads": {}, "skipped": {}}
    if options.only != ["*"] and path.exists():
        truth = json.loads(path.read_text())
    observe(wild.warm_up)  # children inherit Dynamo's one-off set-up
    for name, build in workloads.items():
        try:
            label = truth["workloads"][name] = forked(partial(observe, build), options.timeout)
            truth["skipped"].pop(name, None)
            print(f"{name}: {len(label['sites'])} sites, {label['cpu_seconds']} s", flush=True)
        except Failed as error:
            truth["skipped"][name] = scrub(str(error))
            truth["workloads"].pop(name, None)
            print(f"{name}: left out: {error}", flush=True)
        path.write_text(json.dumps(truth, indent=1) + "\n")


if __name__ == "__main__":
    main()
