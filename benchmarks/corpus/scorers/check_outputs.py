"""Check that traced models give exactly their eager outputs and gradients.

python -m benchmarks.corpus.scorers.check_outputs MODELS.json
"""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import sot

from .. import silence
from ..cases.torch import hf_models


def tensors_from(model, inputs, train):
    torch.manual_seed(1)
    np.random.seed(1)
    outputs = [leaf for leaf in tree_leaves(model(**inputs)) if torch.is_tensor(leaf)]
    if train and outputs[0].requires_grad:
        outputs[0].square().mean().backward()
    return outputs + [p.grad for p in model.parameters() if p.grad is not None]


def main(path):
    silence()
    keys, failures = list(json.loads(Path(path).read_text())["models"]), 0
    for key in keys:
        name, mode = key.split(":")
        model, inputs = hf_models.build(name, train=mode == "train")
        traced = sot.trace(copy.deepcopy(model))
        eager = tensors_from(model, inputs, mode == "train")
        try:
            got = tensors_from(traced, inputs, mode == "train")
            torch.testing.assert_close(got, eager, rtol=0, atol=0, equal_nan=True)
            assert sot.report(traced).complete, sot.report(traced).fallbacks[0]
        except Exception as error:
            failures += 1
            print(f"{key}: {type(error).__name__}: {str(error)[:300]}", flush=True)
    print(f"{len(keys) - failures}/{len(keys)} complete and identical to eager")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
