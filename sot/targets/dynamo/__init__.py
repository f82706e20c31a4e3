"""What `torch.compile` breaks on."""

from functools import cache

from sot.targets.dynamo.model import Dynamo
from sot.targets.dynamo.recompiles import RECOMPILING
from sot.targets.dynamo.rules import (
    assertions,
    branches,
    containers,
    decorators,
    distributed,
    errors,
    gpu,
    language,
    methods,
    models,
    numbers,
    numpy_advice,
    numpy_api,
    objects,
    older,
    older_python,
    python,
    randomness,
    reads,
    registered_ops,
    shapes,
    skipped,
    subclasses,
    torch_api,
    training,
)
from sot.targets.rule import Target

_QUESTIONS = (
    "torch.compiler.is_compiling",
    "torch.compiler.is_dynamo_compiling",
    "torch._utils.is_compiling",
    "torch._dynamo.external_utils.is_compiling",
)
_TABLES = (
    assertions,
    errors,
    subclasses,
    decorators,
    distributed,
    gpu,
    branches,
    containers,
    randomness,
    shapes,
    reads,
    numbers,
    training,
    models,
    torch_api,
    numpy_api,
    methods,
    python,
    objects,
    language,
    registered_ops,
    skipped,
    older_python,
    older,
)

TARGET = Target(
    name="dynamo",
    compiler="torch.compile",
    rules=tuple(numpy_advice.added(rule) for table in _TABLES for rule in table.RULES),
    model=Dynamo,
    recompiling=RECOMPILING,
    answers=dict.fromkeys(_QUESTIONS, True),
    calls_natively=(isinstance, format, str.format, type(cache(len))),
    imports={
        "np": "import numpy as np",
        "torch": "import torch",
        "F": "import torch.nn.functional as F",
        "nn": "from torch import nn",
        "dist": "import torch.distributed as dist",
        "FakeStore": "from torch.testing._internal.distributed.fake_pg import FakeStore",
        "fully_shard": "from torch.distributed.fsdp import fully_shard",
        "init_device_mesh": "from torch.distributed.device_mesh import init_device_mesh",
        "triton": "import triton",
        "tl": "import triton.language as tl",
        "checkpoint": "from torch.utils.checkpoint import checkpoint",
    },
)
