"""`sot.verify` beside Dynamo's `explain`: `./in-venv dev -m benchmarks.verify_call [MODEL...]`.

Each figure is the CPU time of one call on one thread, once Dynamo is loaded and warm. It also
checks that the lines that `verify` confirms are those that the oracle finds.
"""

import gc
import sys
import time

import torch

import sot
from benchmarks.corpus import silence
from benchmarks.corpus.cases.torch import hf_models
from benchmarks.corpus.oracles.oracle_torch import real_breaks

MODELS = "bert:4", "llama:4", "jetmoe:2", "longformer:2"


def timed(action, *args, **kwargs):
    torch._dynamo.reset()
    start = time.process_time()
    return action(*args, **kwargs), time.process_time() - start


def main(models):
    silence()
    torch.set_num_threads(1)
    torch._dynamo.explain(torch.nn.functional.relu)(torch.ones(2))
    _, once = timed(sot.verify(torch.nn.ReLU()), torch.ones(2))
    print(f"proving the listener, once in a process: {once:.2f} s")
    gc.freeze()
    for name, _, layers in (model.partition(":") for model in models):
        model, inputs = hf_models.build(name, int(layers))
        real = {hf_models.site(found["stack"]) for found in real_breaks(model, (), inputs)}
        report, ours = timed(sot.verify(model), **inputs)
        _, theirs = timed(torch._dynamo.explain(model), **inputs)
        lines = {hf_models.site([(b.file, b.line)]) for b in report.breaks if b.verified}
        print(
            f"{name}:{layers}: verify {ours:.2f} s, explain {theirs:.2f} s; {len(lines)} lines,"
            f" {'as the oracle' if lines == real else f'but {sorted(lines ^ real)} differ'}"
        )


if __name__ == "__main__":
    main(sys.argv[1:] or MODELS)
